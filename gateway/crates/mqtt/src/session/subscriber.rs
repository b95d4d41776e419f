//! What a client subscribes to, and sending it what matches.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Instant;

use millrace_model::quote;
use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{self, DisconnectReasonCode as Code, SubscribeAckReason as Reason, UnsubscribeAckReason};

use super::Session;
use crate::hub::{Delivery, Outgoing, Route, split_share};
use crate::rights::may_subscribe;
use crate::wire::{self, ProtocolError, Step};

/// Messages stay in the hub's queue, where they are accounted for, until the socket has less than this to take.
const AHEAD_BYTES_MAX: usize = 16 << 10;
/// A larger payload is shared, not copied for each subscriber.
const COPIED_BYTES_MAX: usize = 4 << 10;

impl Session {
    pub(super) fn subscribe(&mut self, subscribe: v5::Subscribe) -> Result<(), ProtocolError> {
        if subscribe.topic_filters.iter().any(|(filter, options)| options.no_local && split_share(filter).0.is_some()) {
            return Err(ProtocolError::new(Code::ProtocolError, "a shared subscription cannot have No Local"));
        }
        self.listens = true;
        let mut status = Vec::new();
        for (filter, options) in subscribe.topic_filters {
            let outcome = if may_subscribe(&self.grant, &filter) {
                self.shared.hub.lock().subscribe(self.handle, &filter, Route { options, subscription_id: subscribe.id })
            } else {
                Err(Reason::NotAuthorized)
            };
            if let Err(reason) = outcome {
                let why = match reason {
                    Reason::NotAuthorized => "it reaches beyond what the token may subscribe to",
                    Reason::TopicFilterInvalid => "the filter is not valid, or too long",
                    Reason::QuotaExceeded => "there are too many filters",
                    _ => "the connection has been replaced",
                };
                self.source.error(format!("the subscription to {} was refused: {why}", quote(&filter)));
            }
            let granted = [Reason::GrantedQos0, Reason::GrantedQos1, Reason::GrantedQos2][options.qos as usize];
            status.push(outcome.err().unwrap_or(granted));
        }
        let packet_id = subscribe.packet_id;
        self.send(v5::SubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status }.into());
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, unsubscribe: v5::Unsubscribe) {
        let remove = |filter: &str| match self.shared.hub.lock().unsubscribe(self.handle, filter) {
            true => UnsubscribeAckReason::Success,
            false => UnsubscribeAckReason::NoSubscriptionExisted,
        };
        let status = unsubscribe.topic_filters.iter().map(|filter| remove(filter)).collect();
        let packet_id = unsubscribe.packet_id;
        self.send(v5::UnsubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status }.into());
    }

    pub(super) fn received(&mut self, id: u16) {
        if let Some(state) = self.shared.hub.lock().session_state(self.handle) {
            state.outbox.received(id);
        }
        wire::encode_step(self.version, Step::Release, id, 0, &mut self.output.tail);
    }

    pub(super) fn delivered(&mut self, id: u16) {
        if let Some(state) = self.shared.hub.lock().session_state(self.handle) {
            state.outbox.finish(id);
        }
    }

    /// Moves what the hub holds for this client to its output, as far as there is room.
    pub fn collect_deliveries(&mut self, now: Instant) {
        if !self.listens || self.output.len() >= AHEAD_BYTES_MAX {
            return;
        }
        let mut hub = self.shared.hub.lock();
        let Some(state) = hub.session_state(self.handle) else { return };
        let version = self.version;
        let output = &mut self.output;
        while output.len() < AHEAD_BYTES_MAX {
            let send = |outgoing: Outgoing<'_>| {
                let (delivery, head) = match outgoing {
                    Outgoing::Publish { delivery, id, again } => (delivery, head_of(delivery, id, again, now)),
                    Outgoing::Release(id) => {
                        wire::encode_step(version, Step::Release, id, 0, &mut output.tail);
                        return true;
                    }
                };
                let payload = &delivery.shared.message.payload;
                let head = wire::encode_head(version, head, payload.len());
                let Some(head) = head.filter(|head| head.len() + payload.len() <= self.packet_bytes_max) else {
                    self.source.count("dropped", 1);
                    return false;
                };
                output.tail.extend_from_slice(&head);
                if payload.len() <= COPIED_BYTES_MAX {
                    output.tail.extend_from_slice(payload);
                } else {
                    output.push_shared(delivery.shared.shared_payload());
                }
                true
            };
            let has_sent = state.outbox.send_next(self.window, now, send);
            if !has_sent {
                break;
            }
        }
    }
}

fn head_of(delivery: &Delivery, id: u16, again: bool, now: Instant) -> Publish {
    let mut head = delivery.shared.message.head();
    let properties = head.properties.get_or_insert_default();
    properties.subscription_ids.clone_from(&delivery.subscription_ids);
    properties.message_expiry_interval = delivery.shared.expires.map(|expires| {
        // What is left of its lifetime, which MQTT cannot give as 0.
        let seconds_left = expires.duration_since(now).as_secs_f64().ceil() as u32;
        NonZeroU32::new(seconds_left).unwrap_or(NonZeroU32::MIN)
    });
    Publish { dup: again, retain: delivery.retain, qos: delivery.qos, packet_id: NonZeroU16::new(id), ..head }
}
