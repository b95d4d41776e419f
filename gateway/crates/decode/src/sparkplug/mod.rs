//! Sparkplug B: births, data by name or alias, and deaths, as sensors named `GROUP/NODE[/DEVICE]/METRIC`.
//!
//! The gateway listens and asks for rebirths. It is no primary host: it publishes no `STATE` and sends no other command.

mod compression;
mod death;
mod metrics;
mod state;
mod value;
mod wire;

use std::sync::OnceLock;
use std::time::Duration;

use death::Recall;
pub use death::StoredMetric;
use foldhash::HashMap;
use metrics::{Reader, time_from_ms};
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
    recall: Option<&'a Recall>,
}

#[derive(Default)]
pub(super) struct Sparkplug {
    nodes: Mutex<Nodes>,
    pub recall: OnceLock<Box<Recall>>,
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
        let (header, unpacked) = open(message.payload).map_err(|why| sink.reject(why)).ok()?;
        let message = Message { payload: unpacked.as_deref().unwrap_or(message.payload), ..message };
        let name = format!("{group}/{node}");
        let recall = self.recall.get().map(|recall| &**recall);
        let envelope = Envelope { message, verb, node: &name, device, header, default_rate_hz, recall };
        let asks = self.nodes.lock().with(&name, |node| envelope.apply(node, sink));
        let now_ms = message.now.0.max(0) as u64 / 1_000_000;
        asks.then(|| (format!("{NAMESPACE}{group}/NCMD/{node}"), wire::rebirth_request(now_ms)))
    }
}

/// A payload's own fields, and if it was compressed, the payload that it held.
fn open(payload: &[u8]) -> Result<(wire::Payload, Option<Vec<u8>>), String> {
    let outer: wire::Payload = wire::decode(payload)?;
    let unpacked = (outer.uuid == compression::MARK).then(|| compression::unpack(payload)).transpose()?;
    let content = unpacked.as_deref().unwrap_or(payload);
    let has = |field| wire::repeated(content, field).next().is_some();
    if !has(wire::METRICS_FIELD) && has(wire::BODY_FIELD) {
        return Err("the payload has no metrics, only a body in an encoding of its own".to_owned());
    }
    if unpacked.is_none() {
        return Ok((outer, None));
    }
    let mut inner: wire::Payload = wire::decode(content)?;
    inner.timestamp_ms = inner.timestamp_ms.or(outer.timestamp_ms);
    inner.seq = inner.seq.or(outer.seq);
    Ok((inner, unpacked))
}

impl Envelope<'_> {
    /// Returns whether to ask for a rebirth.
    fn apply(&self, node: &mut Node, sink: &mut Sink<'_>) -> bool {
        let now = self.message.now;
        let mut missed = false;
        if self.verb == Verb::Birth && !node.was_born {
            // The birth must undo a death that came before the gateway started.
            let deaths = self.stored(self.device).into_iter().filter(|metric| metric.is_offline);
            node.died = node.died.max(deaths.map(|metric| metric.time).max());
        }
        match (self.verb, self.device) {
            (Verb::Death, "") => {
                self.node_death(node, sink);
                return false;
            }
            (Verb::Birth, "") => {
                // Each device has a birth of its own to come. The node's metrics are replaced as this one is read.
                node.units
                    .iter_mut()
                    .filter(|(device, _)| !device.is_empty())
                    .for_each(|(_, unit)| unit.forget_metrics());
                node.units.retain(|device, unit| device.is_empty() || unit.died.is_some());
                node.weight = node.units.values().map(Unit::weight).sum();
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
            None => Unit { died: node.died, ..Unit::default() },
        };
        let mut clock = sent;
        let mut needs_birth = false;
        if self.verb == Verb::Death {
            clock = self.device_death(node, &mut unit, sink);
        } else {
            let mut left_out = HashMap::default();
            if self.verb == Verb::Birth {
                left_out = std::mem::take(&mut unit.metrics);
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
            left_out.retain(|name, _| !unit.metrics.contains_key(name));
            if !left_out.is_empty() && !self.message.replayed {
                self.mark_offline(self.device, &left_out, clock, sink);
                unit.died = unit.died.max(clock);
            }
        }
        if node.weight < NODE_METRICS_MAX {
            node.weight += unit.weight();
            node.units.insert(self.device.to_owned(), unit);
        }
        node.heard = self.message.now;
        node.clock = clock;
        needs_birth
    }

    fn session(&self) -> Option<u64> {
        let metric = wire::metric_named(self.message.payload, "bdSeq")?;
        metric.long.or(metric.int.map(u64::from))
    }
}
