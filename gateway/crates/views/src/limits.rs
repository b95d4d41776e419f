//! What queries and views may take, in time, memory and number.

use std::time::{Duration, Instant};

use millrace_sql::Halt;
use tokio_util::sync::CancellationToken;

/// For a pull query, a push query's snapshot, and any one step of a push query or a view.
const RUNNING_TIME_MAX: Duration = Duration::from_secs(60);
pub(super) const QUERY_STATE_BYTES_MAX: usize = 64 << 20;
pub(super) const VIEW_STATE_BYTES_MAX: usize = 32 << 20;
pub(super) const PUSH_QUERIES_MAX: usize = 32;
pub(super) const VIEWS_MAX: usize = 256;
pub(super) const MATERIALIZED_VIEWS_MAX: usize = 32;

/// What a flow asks whether to go on. The time limit starts now.
pub(super) fn watchdog(cancel: &CancellationToken) -> impl Fn() -> Result<(), Halt> + Clone + Send + Sync + 'static {
    let cancel = cancel.clone();
    let started = Instant::now();
    move || {
        if cancel.is_cancelled() {
            Err(Halt::Cancelled)
        } else if started.elapsed() > RUNNING_TIME_MAX {
            let seconds = RUNNING_TIME_MAX.as_secs();
            Err(Halt::Limit(format!("the query ran for more than {seconds} s: narrow it by sensor or time")))
        } else {
            Ok(())
        }
    }
}
