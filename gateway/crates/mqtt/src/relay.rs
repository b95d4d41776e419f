//! Passes on to subscribers what a client has published or left as its will, as far as its token reaches.
//!
//! A token's prefix confines sensors, and a device may well name its sensors on a topic outside it, such as one that a
//! LoRaWAN server or a whole fleet shares. Such readings are stored. But the topic is not the device's own, so:
//!
//! | The topic | Sent to subscribers | Retained |
//! |---|---|---|
//! | is under the prefix, or the token has none | yes | yes |
//! | is under another token's prefix, or holds a retained message | no | no |
//! | is nobody's | yes | no |

use std::time::Instant;

use millrace_model::{Time, quote};
use millrace_net::access::Grant;
use millrace_status::Source;
use millrace_store::engine::Urgency;

use super::hub::{Hub, Message, SessionId, Will};
use super::shared::Shared;

/// Who sends a message.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub grant: &'a Grant,
    pub source: &'a Source,
    /// `None` for a will.
    pub session: Option<SessionId>,
}

impl Shared {
    /// A will is a message like any other: it goes to the subscribers, and its readings are stored.
    pub async fn publish_will(&self, will: Will) {
        let Will { message, grant, source, .. } = will;
        if grant.revoked.is_cancelled() {
            return;
        }
        let mut intake = self.intake(&source, Time::now());
        let is_allowed = intake.take_from(&grant, &message.topic, &message.payload);
        if is_allowed {
            let sender = Sender { grant: &grant, source: &source, session: None };
            self.relay(
                &mut self.hub.lock(),
                sender,
                &message.topic,
                message.retain,
                || message.clone(),
                Instant::now(),
            );
        }
        // Its client is gone, so nobody waits for the writer's answer.
        drop(intake.submit(&self.inlet(&source), Urgency::Lazy, Instant::now(), None).await);
    }

    /// For a message that the intake has taken. `message` is called only if somebody wants it.
    pub(super) fn relay(
        &self,
        hub: &mut Hub,
        sender: Sender<'_>,
        topic: &str,
        mut retain: bool,
        message: impl FnOnce() -> Message,
        now: Instant,
    ) {
        let Sender { grant, source, session } = sender;
        if !self.is_own(grant, topic) {
            if hub.retains(topic, now) || self.access.is_under_a_prefix(topic) {
                source.count("withheld", 1);
                source.error(format!("a message was not passed on: the topic {} belongs to others", quote(topic)));
                return;
            }
            if retain {
                source.count("not_retained", 1);
                source.error(format!("a message was not retained: {} is outside the token's prefix", quote(topic)));
                retain = false;
            }
        }
        let had_room = hub.publish(session, (topic, retain), message, now);
        if !had_room {
            source.error("a message was not retained: `mqtt.retained_size` is used up, or an eighth of `memory_size`");
        }
    }

    fn is_own(&self, grant: &Grant, topic: &str) -> bool {
        let Some(prefix) = &grant.prefix else { return true };
        let sparkplug = self.mapping.read().decoder.sparkplug_prefix(topic);
        sparkplug.as_deref().unwrap_or(topic).starts_with(prefix)
    }
}
