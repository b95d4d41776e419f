//! Runs work that blocks or takes long off the threads that serve connections, a few jobs at a time.

use std::any::Any;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::ApiError;

type AnyOutcome = Box<dyn Any + Send>;

#[derive(Clone)]
pub struct Workers(Arc<Semaphore>);

impl Workers {
    pub(super) fn new(jobs_max: usize) -> Workers {
        Workers(Arc::new(Semaphore::new(jobs_max)))
    }

    /// A job that has started runs to its end, and counts, even if its client leaves.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let outcome = self.run_boxed(Box::new(|| Box::new(job()))).await?;
        *outcome.downcast().expect("an outcome has the type of its job")
    }

    /// Not generic, since tokio's code for a task would be compiled again for each kind of job.
    async fn run_boxed(&self, job: Box<dyn FnOnce() -> AnyOutcome + Send>) -> Result<AnyOutcome, ApiError> {
        let slot = self.0.clone().acquire_owned().await.ok();
        let counted_job = move || {
            let _slot = slot;
            job()
        };
        match tokio::task::spawn_blocking(counted_job).await {
            // It goes on to `routes`, which counts it and refuses the request, or to `server` if an answer has begun.
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            outcome => Ok(outcome?),
        }
    }
}
