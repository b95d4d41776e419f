//! Tells the rules how the sources are, the store among them.
//!
//! The writer looks for itself, between jobs, so what it sees is never older than a reading that it has admitted.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::{Health, Origin, STORE, SourceState, Turn};
use millrace_status::{Source, SourceCondition, SourceKind, State, state_changes};

use super::Runner;

/// However often clients come and go, a look at all sources is taken no more often than this.
const PAUSE_MIN: Duration = Duration::from_millis(20);
/// Not every change is counted: a source may be removed, or a file become unreadable.
const PAUSE_MAX: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SourceWatch {
    /// The uptime of the last look, and the count of changes before it.
    looked: Option<(Duration, u64)>,
    /// The uptime at which the store failed and why, until an alert of that is on disk or none is due.
    outage: Option<(Duration, String)>,
    is_outage_told: bool,
}

impl SourceWatch {
    pub fn note_failure(&mut self, uptime: Duration, error: &io::Error) {
        self.outage.get_or_insert_with(|| (uptime, error.to_string()));
        self.is_outage_told = false;
    }

    pub fn note_commit(&mut self) {
        if self.is_outage_told {
            self.outage = None;
        }
    }
}

pub(super) fn origin_of(source: &Source, is_backfill: bool) -> Origin {
    match source.kind() {
        _ if is_backfill => Origin::Unchanged,
        SourceKind::MqttClient => Origin::Client(source.key().clone()),
        kind if kind.is_configured() => Origin::Configured(source.key().clone()),
        _ => Origin::Request,
    }
}

fn state_of(source: SourceCondition) -> Option<SourceState> {
    let health = match source.state {
        State::Connecting => Health::Unknown,
        State::Up => Health::Up,
        State::Degraded => Health::Degraded,
        State::Down => Health::Down,
        State::Closed => return None,
    };
    let name = source.key.split_once(':').filter(|_| source.kind.is_configured()).map(|(_, name)| Arc::from(name));
    Some(SourceState { key: source.key, name, link: source.link, health, reason: source.reason })
}

impl Runner {
    /// Looks at the sources if one has changed, or it is time to.
    pub(super) fn observe_sources(&mut self) {
        let Some(status) = self.shared.status.get() else { return };
        let Some(writer) = self.writer.as_mut().filter(|writer| writer.admission.deriver.needs_sources()) else {
            return;
        };
        let changes = state_changes();
        let uptime = self.reached.uptime;
        let is_recent =
            |(at, known): (Duration, u64)| uptime < at + if known == changes { PAUSE_MAX } else { PAUSE_MIN };
        if self.source_watch.looked.is_some_and(is_recent) {
            return;
        }
        self.source_watch.looked = Some((uptime, changes));

        let mut states = Vec::from_iter(status.conditions().into_iter().filter_map(state_of));
        let reason = self.shared.shared_state.volume.unreadable().into_values().next();
        let health = if reason.is_some() { Health::Degraded } else { Health::Up };
        states.push(SourceState { key: STORE.into(), name: Some(STORE.into()), link: None, health, reason });
        writer.admission.deriver.observe_sources(&states, self.reached);
    }

    /// After a recovery.
    pub(super) fn tell_of_outage(&mut self) {
        let SourceWatch { outage, is_outage_told, looked } = &mut self.source_watch;
        let (Some(writer), Some((since, reason))) = (&mut self.writer, &*outage) else { return };
        let has_raised = writer.admission.derive(|deriver, now, next_offset, events| {
            deriver.store_was_down(now.uptime.saturating_sub(*since), reason, &mut Turn { now, next_offset, events });
            !events.is_empty()
        });
        *looked = None;
        *is_outage_told = true;
        if !has_raised {
            *outage = None;
        }
    }
}
