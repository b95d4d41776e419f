//! What a client publishes, and the acknowledgements that it gets once that is on disk.
//!
//! A QoS 2 message is remembered by its packet id until the client releases it, so that a repeat is not passed on again.

use std::time::Instant;

use millrace_model::Time;
use millrace_store::engine::StoreError;
use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{DisconnectReasonCode as Code, PublishAck2Reason, PublishAckReason as Reason};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Session;
use crate::hub::{Message, Stage, Unreleased};
use crate::intake::Intake;
use crate::relay::Sender;
use crate::wire::{self, Head, ProtocolError, Step};

/// An acknowledgement that is owed. Only [`Session::answered`] sends it.
#[derive(Clone, Copy, Debug)]
pub struct Ack {
    id: u16,
    step: Step,
    reason: Reason,
}

/// What one read leaves for the writer.
pub struct Work {
    /// There whenever there was a message.
    pub intake: Option<Box<Intake>>,
    pub acks: Vec<Ack>,
    /// When the session was given the input.
    pub now: Instant,
    time: Time,
}

impl Work {
    pub(super) fn new(now: Instant, time: Time) -> Work {
        Work { intake: None, acks: Vec::new(), now, time }
    }

    fn owe(&mut self, head: Head<'_>, reason: Reason) {
        match head.qos {
            QoS::AtMostOnce => {}
            QoS::AtLeastOnce => self.acks.push(Ack { id: head.id, step: Step::Ack, reason }),
            QoS::ExactlyOnce => self.acks.push(Ack { id: head.id, step: Step::Received, reason }),
        }
    }
}

impl Session {
    fn intake<'a>(&self, work: &'a mut Work) -> &'a mut Intake {
        work.intake.get_or_insert_with(|| self.shared.intake(&self.source, work.time))
    }

    pub(super) fn refuse_oversized(&self, head: Head<'_>, start: &[u8], payload_bytes: usize, work: &mut Work) {
        self.intake(work).refuse_oversized(head.topic, start, payload_bytes);
        work.owe(head, Reason::QuotaExceeded);
    }

    pub(super) fn publish(&mut self, head: Head<'_>, payload: &[u8], work: &mut Work) -> Result<(), ProtocolError> {
        let properties = head.properties()?;
        wire::check_topic(head.topic)?;
        let intake = self.intake(work);
        let digest = (head.qos == QoS::ExactlyOnce).then(|| xxh3_64_with_seed(payload, xxh3_64(head.topic.as_bytes())));
        let seen = digest.and_then(|digest| self.stage_of(head, digest));

        // What an earlier connection left unanswered is stored again, since it may not have been.
        let is_duplicate = seen.is_some_and(|stage| match stage {
            Stage::Storing(by) => by == self.handle,
            Stage::Stored | Stage::Restored => true,
        });
        if !is_duplicate {
            let is_allowed = intake.take_from(&self.grant, head.topic, payload);
            if !is_allowed {
                work.owe(head, Reason::NotAuthorized);
                return Ok(());
            }
        }
        work.owe(head, Reason::Success);

        let mut hub = self.shared.hub.lock();
        if let Some(digest) = digest
            && !is_duplicate
            && let Some(state) = hub.session_state(self.handle)
        {
            state
                .unreleased
                .insert(head.id, Unreleased { stage: Stage::Storing(self.handle), digest, since: work.now });
        }
        if seen.is_none() && (head.retain || hub.has_subscribers()) {
            let message = || Message { properties, ..Message::new(head.topic, payload, head.qos, head.retain) };
            let sender = Sender { grant: &self.grant, source: &self.source, session: Some(self.handle.session) };
            self.shared.relay(&mut hub, sender, head.topic, head.retain, message, work.now);
        }
        Ok(())
    }

    /// How far a QoS 2 message has come, if it has been here before.
    fn stage_of(&self, head: Head<'_>, digest: u64) -> Option<Stage> {
        let earlier = *self.shared.hub.lock().session_state(self.handle)?.unreleased.get(&head.id)?;
        let is_same = earlier.stage != Stage::Restored || (head.dup && earlier.digest == digest);
        is_same.then_some(earlier.stage)
    }

    pub(super) fn announce_replies(&self, work: &mut Work) {
        for (topic, payload) in work.intake.iter_mut().flat_map(|intake| intake.replies.drain(..)) {
            self.shared.hub.lock().announce(&topic, &payload, work.now);
        }
    }

    pub(super) fn release(&mut self, id: u16) {
        let known = self.shared.hub.lock().session_state(self.handle).and_then(|state| state.unreleased.remove(&id));
        let reason = if known.is_some() { PublishAck2Reason::Success } else { PublishAck2Reason::PacketIdNotFound };
        wire::encode_step(self.version, Step::Complete, id, reason as u8, &mut self.output.tail);
    }

    /// Takes the writer's answer. MQTT can say "send it again" only by closing the connection.
    pub fn answered(&mut self, answer: Result<(), StoreError>, acks: Vec<Ack>) {
        match answer {
            Ok(()) => self.output.tail.reserve(4 * acks.len()),
            Err(error) if acks.is_empty() => return self.source.error(error),
            Err(error) => return self.fail(ProtocolError::new(Code::ServerBusy, error.to_string())),
        }
        for ack in acks {
            if ack.step == Step::Received {
                self.shared.hub.lock().stored(self.handle, ack.id);
            }
            wire::encode_step(self.version, ack.step, ack.id, ack.reason as u8, &mut self.output.tail);
        }
    }
}
