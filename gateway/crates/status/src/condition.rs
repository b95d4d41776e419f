//! What a source's state follows from: what its task says, outages of its other parts, and what its messages give.
//!
//! Changes are numbered by one counter, so that the rules can tell cheaply that something has changed, and in what
//! order a link and its devices did.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{SourceKind, State};

/// A sender that has given readings is degraded once this many messages running have given none.
const BARREN_MESSAGES_MIN: u64 = 5;

static STATE_CHANGES: AtomicU64 = AtomicU64::new(0);

/// Rises whenever a source changes its state, or finds its trouble confirmed.
pub fn state_changes() -> u64 {
    STATE_CHANGES.load(Relaxed)
}

fn next_change() -> u64 {
    STATE_CHANGES.fetch_add(1, Relaxed) + 1
}

#[derive(Debug, Default)]
pub(super) struct Condition {
    own: State,
    pub outages: usize,
    /// The key of the link through which it is reached.
    pub link: Option<Arc<str>>,
    /// How many messages it had had when the last of them gave a reading.
    last_fruitful: Option<u64>,
    /// The messages that were not meant to give a reading, and are left out of that count.
    pub excused: u64,
    is_barren: bool,
    /// The number of its last change.
    pub changed: u64,
    /// The number of its last change, or of the last time that it was found to be down.
    pub confirmed: u64,
}

impl Condition {
    pub fn state(&self) -> State {
        match self.own {
            _ if self.outages > 0 => State::Down,
            State::Up if self.is_barren => State::Degraded,
            own => own,
        }
    }

    pub fn set(&mut self, state: State) {
        self.own = state;
        if state == State::Down {
            self.confirmed = next_change();
        }
    }

    pub fn note_change(&mut self) {
        self.changed = next_change();
        self.confirmed = self.changed;
    }

    /// `messages` counts all that it has had. Returns whether they give no reading.
    pub fn note_messages(&mut self, messages: u64, gave_reading: bool) -> bool {
        let messages = messages.saturating_sub(self.excused);
        if gave_reading {
            self.last_fruitful = Some(messages);
        }
        self.is_barren =
            self.last_fruitful.map_or(messages > 0, |last| messages.saturating_sub(last) >= BARREN_MESSAGES_MIN);
        self.is_barren
    }
}

/// A source as the rules see it.
#[derive(Clone, Debug)]
pub struct SourceCondition {
    /// See [`Source::key`](super::Source::key).
    pub key: Arc<str>,
    pub kind: SourceKind,
    pub state: State,
    /// The key of a device's link.
    pub link: Option<Arc<str>>,
    /// Why it is down or degraded.
    pub reason: Option<String>,
    pub(super) changed: u64,
    pub(super) confirmed: u64,
}

/// A device that went down with its link says so until its next poll. Once the link is back, that is not known.
pub(super) fn excuse_untried_devices(conditions: &mut [SourceCondition]) {
    let working = conditions.iter().filter(|source| source.kind.is_configured() && source.state == State::Up);
    let up_since: HashMap<_, _> = working.map(|source| (source.key.clone(), source.changed)).collect();
    for device in conditions.iter_mut().filter(|source| source.state == State::Down) {
        let link_up_since = device.link.as_ref().and_then(|link| up_since.get(link));
        if link_up_since.is_some_and(|since| *since > device.confirmed) {
            device.state = State::Connecting;
        }
    }
}

#[cfg(test)]
mod tests {
    use millrace_model::Receipt;

    use super::*;
    use crate::Status;

    #[test]
    fn a_device_is_not_down_between_the_return_of_its_link_and_its_next_poll() {
        let status = Status::default();
        let link = status.source(SourceKind::ModbusLink, "bus");
        let device = status.source(SourceKind::ModbusDevice, "pump");
        let seen = || status.conditions().into_iter().find(|source| source.link.is_some()).unwrap().state;
        device.set_link(&link);
        link.set_state(State::Down);
        device.set_state(State::Down);
        assert_eq!(seen(), State::Down);
        link.set_state(State::Up);
        assert_eq!(seen(), State::Connecting);
        device.set_state(State::Down);
        assert_eq!(seen(), State::Down);
    }

    #[test]
    fn a_sender_is_degraded_while_its_messages_give_no_reading() {
        let client = Status::default().source(SourceKind::MqttClient, "plc");
        client.set_state(State::Up);
        let send = |accepted| {
            client.saw(1, 10);
            client.settle(&Receipt { accepted, ..Receipt::default() });
            client.report().state == State::Degraded
        };
        assert_eq!([0, 1, 0, 0, 0, 0, 0, 1].map(send), [true, false, false, false, false, false, true, false]);
        assert!(client.report().last_error.unwrap().starts_with("its messages give no reading: "));
    }
}
