//! What the edges report into, and `/sources` and `/metrics` read: each link's state, counters and recent trouble.
//!
//! Nothing here is stored or part of the stream.

mod condition;
mod payloads;
mod source;
mod throttle;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use condition::{SourceCondition, state_changes};
use parking_lot::Mutex;
pub use payloads::{PayloadSample, RecentPayloads};
pub use source::{Counters, Outage, RefusedClient, RejectedPayload, Source, SourceKind, SourceReport, State};
pub use throttle::Throttle;

/// Sources that nobody holds any more are kept for inspection, up to this many.
const DEPARTED_MAX: usize = 256;

static LOST_LOG_LINES: AtomicU64 = AtomicU64::new(0);

pub fn count_lost_log_lines(lines: u64) {
    LOST_LOG_LINES.fetch_add(lines, Relaxed);
}

/// Since the process started.
pub fn lost_log_lines() -> u64 {
    LOST_LOG_LINES.load(Relaxed)
}

type Registry = BTreeMap<(SourceKind, String), Arc<Source>>;

/// The registry of sources. Clones share it.
#[derive(Clone, Default)]
pub struct Status(Arc<Mutex<Registry>>, Arc<RecentPayloads>);

impl Status {
    /// The source of that kind and name, which keeps its counters across reconnections.
    pub fn source(&self, kind: SourceKind, name: &str) -> Arc<Source> {
        let mut sources = self.0.lock();
        let key = (kind, name.to_owned());
        if let Some(source) = sources.get(&key) {
            return source.clone();
        }
        let departed = || sources.iter().filter(|(_, source)| Arc::strong_count(source) == 1);
        if departed().count() >= DEPARTED_MAX
            && let Some(oldest) = departed().min_by_key(|(_, source)| source.last_seen()).map(|(key, _)| key.clone())
        {
            sources.remove(&oldest);
        }
        sources.entry(key).or_insert_with(|| Arc::new(Source::new(kind, name))).clone()
    }

    /// Forgets a source that the config no longer names.
    pub fn remove(&self, kind: SourceKind, name: &str) {
        self.0.lock().remove(&(kind, name.to_owned()));
    }

    pub fn payloads(&self) -> &RecentPayloads {
        &self.1
    }

    /// What the rules need to know of each source.
    pub fn conditions(&self) -> Vec<SourceCondition> {
        let mut conditions = Vec::from_iter(self.0.lock().values().map(|source| source.condition()));
        condition::excuse_untried_devices(&mut conditions);
        conditions
    }

    pub fn reports(&self) -> Vec<SourceReport> {
        self.0.lock().values().map(|source| source.report()).collect()
    }
}
