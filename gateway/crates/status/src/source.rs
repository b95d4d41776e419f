//! One link, device, client, uplink or notifier, as an engineer looking for trouble sees it.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use millrace_model::{Receipt, Time, UntakenText};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::Throttle;

const REJECTED_KEPT_MAX: usize = 10;
const REFUSED_KEPT_MAX: usize = 50;
const EXCERPT_BYTES_MAX: usize = 512;

/// Shared by all sources, since clients can invent new ones at will.
static REJECTION_LOG: Throttle = Throttle::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    MqttListener,
    MqttClient,
    MqttSubscription,
    ModbusLink,
    ModbusDevice,
    HttpListener,
    Http,
    View,
    Uplink,
    Notifier,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Connecting,
    Up,
    /// Working in part.
    Degraded,
    /// Should work and does not.
    Down,
    /// A client that has left.
    Closed,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Counters {
    pub messages: u64,
    pub bytes: u64,
    pub accepted: u64,
    pub repeats: u64,
    pub rejected: u64,
    pub errors: u64,
    pub sensors_created: u64,
    /// Counters and gauges of the source's own kind, such as `overruns` or `lag`.
    #[serde(flatten)]
    pub more: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RejectedPayload {
    pub time: Time,
    pub topic: String,
    pub reason: String,
    /// The payload's start: as text if it is UTF-8, else in hex.
    pub payload: String,
}

/// A client that a listener did not let in. The names are what it claimed, if it came so far.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RefusedClient {
    /// Of its last try.
    pub time: Time,
    pub address: String,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub reason: String,
    pub tries: u64,
}

/// Text that was not stored, since its sensor is not of type text.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct IgnoredText {
    pub time: Time,
    pub sensor: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SourceReport {
    pub kind: SourceKind,
    pub name: String,
    pub state: State,
    pub since: Time,
    pub last_seen: Option<Time>,
    pub counters: Counters,
    pub last_error: Option<String>,
    pub last_error_at: Option<Time>,
    #[schema(value_type = Vec<RejectedPayload>)]
    pub rejected_payloads: VecDeque<RejectedPayload>,
    /// Of the MQTT listener, newest first.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    #[schema(value_type = Vec<RefusedClient>, required = false)]
    pub refused_clients: VecDeque<RefusedClient>,
    /// A recent example of what the counter `text_ignored` counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignored_text: Option<IgnoredText>,
}

/// Names and errors are shown to every reader: keep secrets out of them.
#[derive(Debug)]
pub struct Source {
    report: Mutex<SourceReport>,
    /// Locked before `report`.
    condition: Mutex<Condition>,
    error_log: Throttle,
}

/// What the state that is shown follows from.
#[derive(Debug, Default)]
struct Condition {
    own: State,
    outages: usize,
}

/// While it lives, its source is down, whatever the source's other parts report.
#[derive(Debug)]
#[must_use]
pub struct Outage(Arc<Source>);

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.change_condition(|condition| condition.outages -= 1);
    }
}

impl Source {
    pub(super) fn new(kind: SourceKind, name: &str) -> Source {
        let report = SourceReport {
            kind,
            name: excerpt(name.as_bytes()),
            state: State::default(),
            since: Time::now(),
            last_seen: None,
            counters: Counters::default(),
            last_error: None,
            last_error_at: None,
            rejected_payloads: VecDeque::new(),
            refused_clients: VecDeque::new(),
            ignored_text: None,
        };
        Source { report: Mutex::new(report), condition: Mutex::default(), error_log: Throttle::new() }
    }

    pub fn report(&self) -> SourceReport {
        self.report.lock().clone()
    }

    pub(super) fn last_seen(&self) -> Time {
        let report = self.report.lock();
        report.last_seen.unwrap_or(report.since)
    }

    pub fn set_state(&self, state: State) {
        self.change_condition(|condition| condition.own = state);
    }

    /// Records an error that keeps the source from working until the outage is dropped.
    pub fn outage(self: &Arc<Self>, error: impl ToString) -> Outage {
        self.error(error);
        self.change_condition(|condition| condition.outages += 1);
        Outage(self.clone())
    }

    fn change_condition(&self, change: impl FnOnce(&mut Condition)) {
        let mut condition = self.condition.lock();
        change(&mut condition);
        let state = if condition.outages > 0 { State::Down } else { condition.own };
        let mut report = self.report.lock();
        if report.state != state {
            (report.state, report.since) = (state, Time::now());
        }
    }

    /// Counts traffic. Call it once for a run of messages, not for each.
    pub fn saw(&self, messages: u64, bytes: u64) {
        let mut report = self.report.lock();
        report.counters.messages += messages;
        report.counters.bytes += bytes;
        report.last_seen = Some(Time::now());
    }

    pub fn count(&self, counter: &'static str, by: u64) {
        *self.report.lock().counters.more.entry(counter).or_default() += by;
    }

    pub fn gauge(&self, gauge: &'static str, value: u64) {
        self.report.lock().counters.more.insert(gauge, value);
    }

    /// The writer's account of a batch from this source.
    pub fn settle(&self, receipt: &Receipt, sensors_created: u64) {
        if let Some(UntakenText { sensor, text, rejection }) = receipt.untaken_text.as_deref() {
            self.count("text_ignored", receipt.text_ignored);
            if let Some(reason) = rejection {
                self.show_rejected(sensor, text.as_bytes(), reason);
            }
            let (sensor, text) = (excerpt(sensor.as_bytes()), excerpt(text.as_bytes()));
            self.report.lock().ignored_text = Some(IgnoredText { time: Time::now(), sensor, text });
        }
        let counters = &mut self.report.lock().counters;
        counters.accepted += receipt.accepted;
        counters.repeats += receipt.repeats;
        counters.rejected += receipt.rejected;
        counters.sensors_created += sensors_created;
    }

    pub fn sensors_created(&self) -> u64 {
        self.report.lock().counters.sensors_created
    }

    /// Records and logs an error. The state stays as it is.
    pub fn error(&self, error: impl ToString) {
        let error = excerpt(error.to_string().as_bytes());
        let mut report = self.report.lock();
        if let Some(suppressed) = self.error_log.allow() {
            tracing::warn!(kind = ?report.kind, source = ?report.name, ?error, suppressed, "source error");
        }
        report.counters.errors += 1;
        (report.last_error, report.last_error_at) = (Some(error), Some(Time::now()));
    }

    /// Keeps a refused client in view. One that keeps trying takes one place.
    pub fn show_refused(&self, address: IpAddr, client_id: Option<&str>, user: Option<&str>, reason: &str) {
        let [client_id, user] = [client_id, user].map(|name| name.map(|name| excerpt(name.as_bytes())));
        let (address, reason) = (address.to_string(), excerpt(reason.as_bytes()));
        let listed = &mut self.report.lock().refused_clients;
        let is_same = |old: &RefusedClient| old.address == address && old.client_id == client_id && old.user == user;
        let earlier = listed.iter().position(is_same).and_then(|index| listed.remove(index));
        let tries = earlier.map_or(0, |earlier| earlier.tries) + 1;
        listed.truncate(REFUSED_KEPT_MAX - 1);
        listed.push_front(RefusedClient { time: Time::now(), address, client_id, user, reason, tries });
    }

    /// Keeps a payload in view with the reason it was refused. Counting it is [`Source::settle`]'s job.
    pub fn show_rejected(&self, topic: &str, payload: &[u8], reason: &str) {
        let (topic, reason) = (excerpt(topic.as_bytes()), excerpt(reason.as_bytes()));
        let mut report = self.report.lock();
        if let Some(suppressed) = REJECTION_LOG.allow() {
            tracing::warn!(source = ?report.name, ?topic, ?reason, suppressed, "payload rejected");
        }
        report.rejected_payloads.truncate(REJECTED_KEPT_MAX - 1);
        let payload = excerpt(payload);
        report.rejected_payloads.push_front(RejectedPayload { time: Time::now(), topic, reason, payload });
    }
}

fn excerpt(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(EXCERPT_BYTES_MAX)];
    let cut = start.len() < bytes.len();
    let text = match std::str::from_utf8(start) {
        Err(error) if error.error_len().is_some() || !cut => hex::encode(start),
        _ => String::from_utf8_lossy(start).into_owned(),
    };
    if cut { text + "…" } else { text }
}
