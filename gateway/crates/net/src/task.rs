//! A spawned edge that can be asked to stop.

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it asks too, without waiting.
pub struct Task {
    stop: DropGuard,
    handle: JoinHandle<()>,
}

impl Task {
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(run: impl FnOnce(CancellationToken) -> F) -> Task {
        let stop = CancellationToken::new();
        Task { handle: tokio::spawn(run(stop.clone())), stop: stop.drop_guard() }
    }

    /// Waits for it to finish.
    pub async fn stop(self) {
        drop(self.stop);
        // A panic has been logged already.
        let _ = self.handle.await;
    }
}
