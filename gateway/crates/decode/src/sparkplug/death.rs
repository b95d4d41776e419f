//! Marks metrics offline: at the death of their node or device, or when a new birth leaves them out.
//!
//! A metric is reported only when it changes, so nothing else would ever end its last value. Births are held in memory,
//! and a death may follow one that came before the gateway started. So the store is asked too what lies under the name.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use millrace_model::{NewReading, Reason, Reporting, Time};

use super::Envelope;
use super::metrics::{hint, mark_bad, time_from_ms};
use super::state::{Known, Node, Unit};
use crate::sink::{Sink, join};

/// The latest reading of a sensor that Sparkplug has written.
#[derive(Clone, Debug)]
pub struct StoredMetric {
    pub sensor: Arc<str>,
    pub time: Time,
    pub is_offline: bool,
}

impl StoredMetric {
    /// What every reading of a metric says of its sensor.
    pub const REPORTING: Reporting = Reporting { on_change: true, ..Reporting::UNKNOWN };
}

/// Gives the stored metrics whose names start with a text.
pub type Recall = dyn Fn(&str) -> Vec<StoredMetric> + Send + Sync;

impl Envelope<'_> {
    /// The stored metrics of the node, or of one of its devices.
    pub fn stored(&self, device: &str) -> Vec<StoredMetric> {
        let prefix = format!("{}/", join(&mut String::new(), self.node, device));
        let mut stored = self.recall.map(|recall| recall(&prefix)).unwrap_or_default();
        stored.retain(|metric| metric.sensor.starts_with(&prefix));
        stored
    }

    pub fn node_death(&self, node: &mut Node, sink: &mut Sink<'_>) {
        let sent = self.header.timestamp_ms.map(time_from_ms);
        // The will of an old session can arrive after the birth of the next. But a node that takes its leave may
        // already have counted on to its next session, as PySparkplug does.
        let is_farewell = |dead: u64, living: u64| (dead as u8).wrapping_sub(living as u8) == 1 && sent > node.clock;
        let is_other = |(dead, living)| dead != living && !is_farewell(dead, living);
        if self.message.replayed || self.session().zip(node.session).is_some_and(is_other) {
            return;
        }
        let stored = self.stored("");
        // A will is written on connecting, so its own timestamp is usually long past.
        let time = node.clock_at(self.message.now).or_else(|| just_after(&stored)).max(sent);
        let first_item = sink.mark();
        let mut units: Vec<_> = node.units.iter_mut().collect();
        units.sort_by_key(|(device, _)| *device);
        for (device, unit) in units {
            self.bury(device, unit, time, sink);
        }
        mark_stored(stored, first_item, time, sink);
        node.died = node.died.max(time);
        node.weight = node.units.len();
        node.seq = None;
    }

    /// For a unit that has been taken out of its node. Returns the time of the death.
    pub fn device_death(&self, node: &Node, unit: &mut Unit, sink: &mut Sink<'_>) -> Option<Time> {
        let mut stored = self.stored(self.device);
        // The node may have metrics of its own in a folder of the device's name.
        if let Some(own) = node.units.get("") {
            stored.retain(|metric| !own.metrics.contains_key(&metric.sensor[self.node.len() + 1..]));
        }
        let sent = self.header.timestamp_ms.map(time_from_ms);
        let time = match node.clock {
            None => just_after(&stored).max(sent),
            clock if sent > clock => sent,
            Some(_) => node.clock_at(self.message.now),
        };
        let first_item = sink.mark();
        self.bury(self.device, unit, time, sink);
        mark_stored(stored, first_item, time, sink);
        time
    }

    fn bury(&self, device: &str, unit: &mut Unit, time: Option<Time>, sink: &mut Sink<'_>) {
        self.mark_offline(device, &unit.metrics, time, sink);
        unit.died = time.or(unit.died);
        unit.forget_metrics();
    }

    pub fn mark_offline(
        &self,
        device: &str,
        metrics: &HashMap<Arc<str>, Known>,
        time: Option<Time>,
        sink: &mut Sink<'_>,
    ) {
        let mut prefix = String::new();
        join(&mut prefix, self.node, device);
        let mut metrics: Vec<_> = metrics.iter().collect();
        metrics.sort_by_key(|(name, _)| *name);
        for (name, known) in metrics {
            mark_bad(&prefix, name, known, self.default_rate_hz, (time, Reason::Offline), sink);
        }
    }
}

/// For a node whose clock is not known. A death at this time follows its values and precedes its next birth.
fn just_after(stored: &[StoredMetric]) -> Option<Time> {
    stored.iter().map(|metric| metric.time.plus(Duration::from_millis(1))).max()
}

/// Marks the stored metrics that are not offline yet, nor among the items from `first_item` on.
fn mark_stored(mut stored: Vec<StoredMetric>, first_item: usize, time: Option<Time>, sink: &mut Sink<'_>) {
    let items = Vec::from_iter(sink.items_since(first_item));
    let marked = HashSet::from_iter(items.iter().map(|item| item.sensor()));
    stored.retain(|metric| !metric.is_offline && !marked.contains(&*metric.sensor));
    for metric in stored {
        sink.reading(&metric.sensor, NewReading::bad(time, Reason::Offline), hint(None));
    }
}
