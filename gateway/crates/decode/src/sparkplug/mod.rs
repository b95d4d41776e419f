//! Sparkplug B: births, data by name or alias, and deaths, as sensors named `GROUP/NODE[/DEVICE]/METRIC`.
//!
//! The gateway listens and asks for rebirths. It is no primary host: it publishes no `STATE` and sends no other command.

mod metrics;
mod state;
mod value;
mod wire;

use std::time::Duration;

use metrics::{Reader, mark_offline, time_from_ms};
use millrace_model::quote;
use parking_lot::Mutex;
use state::{NODE_METRICS_MAX, Node, Nodes, Unit};

use super::Message;
use super::sink::{Sink, join};

pub(super) const NAMESPACE: &str = "spBv1.0/";
/// Between requests to one node, when its data cannot be read without a birth.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(5);
/// And when messages were missed, which a subscription to only some of its devices causes all the time.
const MISSED_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Birth,
    Data,
    Death,
}

/// One message, with its topic taken apart.
struct Envelope<'a> {
    message: Message<'a>,
    verb: Verb,
    /// `GROUP/NODE`.
    node: &'a str,
    /// Empty in a node's own message.
    device: &'a str,
    header: wire::Payload,
    default_rate_hz: Option<f64>,
}

#[derive(Default)]
pub(super) struct Sparkplug {
    nodes: Mutex<Nodes>,
}

impl Sparkplug {
    /// Returns a rebirth request to publish, if one is due. With `default_rate_hz`, every array is a waveform.
    pub fn decode(
        &self,
        message: Message<'_>,
        default_rate_hz: Option<f64>,
        sink: &mut Sink<'_>,
    ) -> Option<(String, Vec<u8>)> {
        let mut levels = message.topic.splitn(5, '/').skip(1);
        let [group, kind, node, device] = std::array::from_fn(|_| levels.next().unwrap_or_default());
        let is_named = !group.is_empty() && !node.is_empty() && message.topic.len() < 256;
        let verb = match (kind, device.is_empty()) {
            _ if group == "STATE" => return None,
            ("NCMD" | "DCMD", _) => return None,
            ("NBIRTH", true) | ("DBIRTH", false) if is_named => Verb::Birth,
            ("NDATA", true) | ("DDATA", false) if is_named => Verb::Data,
            ("NDEATH", true) | ("DDEATH", false) if is_named => Verb::Death,
            _ => {
                let topic = quote(message.topic);
                sink.reject(format!("{topic} is not spBv1.0/GROUP/TYPE/NODE[/DEVICE] in under 256 bytes"));
                return None;
            }
        };
        let header = wire::decode(message.payload).map_err(|why| sink.reject(why)).ok()?;
        let name = format!("{group}/{node}");
        let envelope = Envelope { message, verb, node: &name, device, header, default_rate_hz };
        let asks = self.nodes.lock().with(&name, |node| envelope.apply(node, sink));
        let now_ms = message.now.0.max(0) as u64 / 1_000_000;
        asks.then(|| (format!("{NAMESPACE}{group}/NCMD/{node}"), wire::rebirth_request(now_ms)))
    }
}

impl Envelope<'_> {
    /// Returns whether to ask for a rebirth.
    fn apply(&self, node: &mut Node, sink: &mut Sink<'_>) -> bool {
        let now = self.message.now;
        let mut missed = false;
        match (self.verb, self.device) {
            (Verb::Death, "") => {
                self.node_death(node, sink);
                return false;
            }
            (Verb::Birth, "") => {
                node.units.values_mut().for_each(Unit::forget_metrics);
                node.units.retain(|_, unit| unit.died.is_some());
                node.weight = node.units.len();
                node.session = self.session();
                node.was_born = true;
            }
            _ => {
                let step = node.seq.zip(self.header.seq).map(|(last, seq)| (seq as u8).wrapping_sub(last));
                // A step back is a redelivery.
                missed = step.is_some_and(|step| (2..128).contains(&step));
            }
        }
        node.seq = self.header.seq.map(|seq| seq as u8);
        let unreadable = self.apply_to_unit(node, sink);
        (unreadable && node.may_ask(now, UNREADABLE_PAUSE)) || (missed && node.may_ask(now, MISSED_PAUSE))
    }

    /// Returns whether some of the data needs a birth to be read.
    fn apply_to_unit(&self, node: &mut Node, sink: &mut Sink<'_>) -> bool {
        let mut prefix = String::new();
        let sent = self.header.timestamp_ms.map(time_from_ms);
        let prefix = join(&mut prefix, self.node, self.device);
        let mut unit = match node.units.remove(self.device) {
            Some(unit) => {
                // Its weight is counted again when it is put back.
                node.weight -= unit.weight();
                unit
            }
            None => Default::default(),
        };
        let mut clock = sent;
        let mut needs_birth = false;
        if self.verb == Verb::Death {
            let time = if sent > node.clock { sent } else { node.clock_at(self.message.now) };
            mark_offline(prefix, &mut unit, time, self.default_rate_hz, sink);
            clock = time;
        } else {
            if self.verb == Verb::Birth {
                unit.forget_metrics();
            }
            let mut reader = Reader {
                prefix,
                unit: &mut unit,
                weight_max: NODE_METRICS_MAX.saturating_sub(node.weight),
                is_birth: self.verb == Verb::Birth,
                sent,
                default_rate_hz: self.default_rate_hz,
                clock,
                needs_birth,
                sensor: String::new(),
            };
            reader.read(self.message.payload, "", sent, 0, sink);
            clock = reader.clock;
            needs_birth = reader.needs_birth;
        }
        if node.weight < NODE_METRICS_MAX {
            node.weight += unit.weight();
            node.units.insert(self.device.to_owned(), unit);
        }
        node.heard = self.message.now;
        node.clock = clock;
        needs_birth
    }

    fn node_death(&self, node: &mut Node, sink: &mut Sink<'_>) {
        let sent = self.header.timestamp_ms.map(time_from_ms);
        // The will of an old session can arrive after the birth of the next. But a node that takes its leave may
        // already have counted on to its next session, as PySparkplug does.
        let is_farewell = |dead: u64, living: u64| (dead as u8).wrapping_sub(living as u8) == 1 && sent > node.clock;
        let is_other = |(dead, living)| dead != living && !is_farewell(dead, living);
        if self.message.replayed || self.session().zip(node.session).is_some_and(is_other) {
            return;
        }
        // A will is written on connecting, so its own timestamp is usually long past.
        let time = node.clock_at(self.message.now).max(sent);
        let mut units: Vec<_> = node.units.iter_mut().collect();
        units.sort_by_key(|(device, _)| *device);
        for (device, unit) in units {
            mark_offline(join(&mut String::new(), self.node, device), unit, time, self.default_rate_hz, sink);
        }
        node.weight = node.units.len();
        node.seq = None;
    }

    fn session(&self) -> Option<u64> {
        let metrics = wire::repeated(self.message.payload, wire::METRICS_FIELD);
        let metric =
            metrics.filter_map(|bytes| wire::decode::<wire::Metric>(bytes).ok()).find(|m| m.name == "bdSeq")?;
        metric.long.or(metric.int.map(u64::from))
    }
}
