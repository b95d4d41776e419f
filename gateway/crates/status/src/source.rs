//! One link, device, client, uplink or notifier, as an engineer looking for trouble sees it.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use millrace_model::{Receipt, Time, UntakenText, quote};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::Throttle;
use super::condition::{Condition, SourceCondition};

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
    ModbusServer,
    OpcuaServer,
    HttpListener,
    Http,
    View,
    Uplink,
    Notifier,
    /// A config fragment. It is listed only while it is disabled.
    Fragment,
}

impl SourceKind {
    /// As the API spells it.
    fn as_str(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    /// Whether the config or an SQL statement names it, and it should therefore always work. Clients come and go.
    pub fn is_configured(self) -> bool {
        !matches!(self, SourceKind::MqttListener | SourceKind::MqttClient | SourceKind::HttpListener | SourceKind::Http)
    }

    /// Whether others send it messages, in which there may be no reading.
    fn takes_messages(self) -> bool {
        matches!(self, SourceKind::MqttClient | SourceKind::MqttSubscription | SourceKind::Http)
    }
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
    /// Where the MQTT listener listens, such as `mqtts://0.0.0.0:8883`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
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
    kind: SourceKind,
    key: Arc<str>,
    report: Mutex<SourceReport>,
    /// Locked before `report`.
    condition: Mutex<Condition>,
    error_log: Throttle,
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
            url: None,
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
        let key = format!("{}:{}", kind.as_str(), report.name).into();
        Source { kind, key, report: Mutex::new(report), condition: Mutex::default(), error_log: Throttle::new() }
    }

    pub fn report(&self) -> SourceReport {
        self.report.lock().clone()
    }

    pub(super) fn last_seen(&self) -> Time {
        let report = self.report.lock();
        report.last_seen.unwrap_or(report.since)
    }

    /// Its kind and name, which tell it from every other source, also after a restart.
    pub fn key(&self) -> &Arc<str> {
        &self.key
    }

    pub fn kind(&self) -> SourceKind {
        self.kind
    }

    pub fn set_url(&self, url: String) {
        self.report.lock().url = Some(url);
    }

    pub fn set_state(&self, state: State) {
        self.change_condition(|condition| condition.set(state));
    }

    /// It works only in part. The cause is recorded as an error once, however often it is found again.
    pub fn degrade(&self, why: impl ToString) {
        let why = why.to_string();
        let report = self.report.lock();
        let is_known = report.state == State::Degraded && report.last_error == Some(excerpt(why.as_bytes()));
        drop(report);
        if !is_known {
            self.error(why);
        }
        self.set_state(State::Degraded);
    }

    /// It is a device that is reached through that link.
    pub fn set_link(&self, link: &Source) {
        self.condition.lock().link = Some(link.key.clone());
    }

    pub(super) fn condition(&self) -> SourceCondition {
        let condition = self.condition.lock();
        let report = self.report.lock();
        let is_in_trouble = matches!(report.state, State::Down | State::Degraded) && report.kind.is_configured();
        SourceCondition {
            key: self.key.clone(),
            kind: report.kind,
            state: report.state,
            link: condition.link.clone(),
            reason: report.last_error.as_ref().filter(|_| is_in_trouble).cloned(),
            changed: condition.changed,
            confirmed: condition.confirmed,
        }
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
        let state = condition.state();
        let mut report = self.report.lock();
        if report.state != state {
            (report.state, report.since) = (state, Time::now());
            condition.note_change();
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
    pub fn settle(&self, receipt: &Receipt) {
        if let Some(UntakenText { sensor, text, .. }) = receipt.untaken_text.as_deref() {
            self.count("text_ignored", receipt.text_ignored);
            let (sensor, text) = (excerpt(sensor.as_bytes()), excerpt(text.as_bytes()));
            self.report.lock().ignored_text = Some(IgnoredText { time: Time::now(), sensor, text });
        }
        let mut report = self.report.lock();
        let counters = &mut report.counters;
        counters.accepted += receipt.accepted;
        counters.repeats += receipt.repeats;
        counters.rejected += receipt.rejected;
        let messages = counters.messages;
        drop(report);
        if self.kind.takes_messages() {
            self.judge_messages(receipt, messages);
        }
    }

    /// A sender whose messages give no reading is degraded, until one does.
    fn judge_messages(&self, receipt: &Receipt, messages: u64) {
        let mut is_barren = false;
        self.change_condition(|condition| {
            is_barren = condition.note_messages(messages, receipt.accepted + receipt.repeats > 0);
        });
        if !is_barren {
            return;
        }
        let mut report = self.report.lock();
        let rejection = receipt.errors.first().map(|error| error.message.as_str());
        let why = match (rejection.or(report.rejected_payloads.front().map(|it| &*it.reason)), &report.ignored_text) {
            (Some(reason), _) if receipt.rejected > 0 => reason.to_owned(),
            (_, Some(ignored)) if receipt.text_ignored > 0 => {
                format!("they hold text, and {} is not of type text", quote(&ignored.sensor))
            }
            _ => "they hold no value that a map or the default mapping reads".to_owned(),
        };
        report.last_error = Some(excerpt(format!("its messages give no reading: {why}").as_bytes()));
        report.last_error_at = Some(Time::now());
    }

    /// So many of its messages were not meant to give a reading, and do not make it degraded.
    pub fn excuse(&self, messages: u64) {
        if messages > 0 {
            self.condition.lock().excused += messages;
        }
    }

    pub fn count_created(&self, sensors: u64) {
        if sensors > 0 {
            self.report.lock().counters.sensors_created += sensors;
        }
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
