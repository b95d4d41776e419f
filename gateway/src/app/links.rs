//! Edges that run one task for each entry of the config. A reload restarts only the entries that changed.

use futures_util::future::join_all;
use millrace_net::Task;

pub(super) struct Links<Settings>(Vec<(Settings, Task)>);

impl<Settings> Default for Links<Settings> {
    fn default() -> Links<Settings> {
        Links(Vec::new())
    }
}

impl<Settings: Clone + PartialEq> Links<Settings> {
    /// Old tasks end before new ones start, since a changed entry may need the same serial port or session.
    pub async fn reconcile(&mut self, wanted: &[Settings], start: impl Fn(&Settings) -> Task) {
        let (mut old, mut kept) = (std::mem::take(&mut self.0), Vec::new());
        for settings in wanted {
            kept.push(old.iter().position(|(running, _)| running == settings).map(|at| old.swap_remove(at)));
        }
        Links(old).stop().await;
        let links = wanted.iter().zip(kept);
        self.0 = links.map(|(settings, kept)| kept.unwrap_or_else(|| (settings.clone(), start(settings)))).collect();
    }

    pub async fn stop(self) {
        join_all(self.0.into_iter().map(|(_, task)| task.stop())).await;
    }
}
