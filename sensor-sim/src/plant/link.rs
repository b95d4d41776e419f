//! What a bad link does to one machine's messages: it loses, repeats, delays and misdates them.

use super::machine::Moment;
use super::site::FaultKind;
use crate::message::Message;

#[derive(Default)]
pub(super) struct Link {
    /// Waits for the next messages to overtake it.
    held: Vec<Message>,
}

impl Link {
    /// What arrives now, when a machine sends `messages` at `moment`.
    pub fn carry(&mut self, moment: &Moment<'_>, mut messages: Vec<Message>) -> Vec<Message> {
        if messages.is_empty() || moment.strikes(FaultKind::Dropouts).is_some() {
            return Vec::new();
        }
        if let Some(by) = moment.strikes(FaultKind::WrongClock).and_then(|fault| fault.by) {
            messages.iter_mut().for_each(|message| message.time_ns += by.ns());
        }
        if moment.strikes(FaultKind::Repeats).is_some() {
            messages.extend_from_within(..);
        }
        if self.held.is_empty() && moment.strikes(FaultKind::Reordering).is_some() {
            std::mem::swap(&mut self.held, &mut messages);
        } else {
            messages.append(&mut self.held);
        }
        messages
    }

    /// What is still held when the run ends.
    pub fn drain(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.held)
    }
}
