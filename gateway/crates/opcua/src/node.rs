//! One node and its sensor: where it stands with the server, and the time that each of its readings gets.
//!
//! A subscription says each change once, so every notification must become its sensor's latest reading. The source's
//! time is kept unless it would prevent that. After an outage, for one, the server repeats a value with the time of its
//! last change, which lies before the bad reading that marks the outage.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Batch, Hint, NewReading, NewText, Reason, Reporting, Time};
use opcua::types::{ExpandedNodeId, NodeId};

use crate::value::{Shape, Value};

/// A change may be this much older than the latest reading merely through delay, or a small difference of the clocks.
const LAG_MAX: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is to be monitored.
    Wanted,
    Monitored,
    /// The server lacks it or refuses it. It is asked for again soon.
    Missing,
    /// Its value would end the session. It is tried again at each rescan, on another connection.
    Undecodable,
    /// Browsing found it, and no sensor can hold it.
    Skipped,
    /// Browsing no longer finds it, or the config no longer names it.
    Gone,
}

/// What the config says of a node in `nodes`.
pub struct Listed {
    pub id: ExpandedNodeId,
    /// Before scaling.
    pub deadband: Option<f64>,
    pub has_unit: bool,
}

pub struct Node {
    pub sensor: Arc<str>,
    /// `None` for one that browsing found.
    pub listed: Option<Box<Listed>>,
    /// On the server, as of the last survey.
    pub id: Option<NodeId>,
    /// Its monitored item in this session.
    pub item: Option<u32>,
    pub standing: Standing,
    pub shape: Shape,
    pub unit: Option<String>,
    /// Unknown until its first value. The store then keeps what it knew.
    reporting: Reporting,
    /// The time of its sensor's latest reading.
    latest: Option<Time>,
    /// That reading's value, unless it is a waveform or from before the start.
    last: Option<Value>,
    /// Its next notification is no change, but the value that it had when its item was made.
    pub awaits_first: bool,
}

impl Node {
    pub fn new(sensor: Arc<str>) -> Node {
        Node {
            sensor,
            listed: None,
            id: None,
            item: None,
            standing: Standing::Wanted,
            shape: Shape::PLAIN,
            unit: None,
            reporting: Reporting::UNKNOWN,
            latest: None,
            last: None,
            awaits_first: true,
        }
    }

    /// Takes note of the reading that the store has from before the start.
    pub fn recall(&mut self, time: Time, bad: Option<Reason>) {
        if self.latest.is_none() {
            self.latest = Some(time);
            self.last = bad.map(Value::Bad);
        }
    }

    pub fn has_reported(&self) -> bool {
        self.latest.is_some()
    }

    pub fn is_bad(&self) -> bool {
        matches!(self.last, Some(Value::Bad(_)))
    }
}

/// One message in the making.
pub struct Message<'a> {
    pub batch: Batch,
    pub tags: Vec<(&'a str, &'a str)>,
    pub now: Time,
    /// How many readings did not keep their source's time.
    pub redated: u64,
}

impl Message<'_> {
    /// Adds a reading, unless it is the bad one that the sensor has already.
    pub fn add(&mut self, node: &mut Node, value: Value, source_time: Option<Time>) {
        let is_first = std::mem::take(&mut node.awaits_first);
        if matches!(value, Value::Bad(_)) && node.last.as_ref() == Some(&value) {
            return;
        }
        let time = match (source_time, node.latest) {
            // An old block is no news, and must not be analysed as if it were.
            _ if matches!(value, Value::Waveform(_)) => source_time,
            // The store replaces such a time by the arrival, and keeps what was claimed.
            (Some(time), _) if time < Time::DEVICE_CLOCK_MIN => source_time,
            (Some(time), Some(latest)) if time <= latest => {
                self.redated += 1;
                (!is_first && latest.since(time) <= LAG_MAX).then(|| latest.plus(STEP))
            }
            _ => source_time,
        };
        self.push(node, value, time);
    }

    /// Says the node's last value again, since the store may have missed it.
    pub fn repeat(&mut self, node: &mut Node) {
        if let Some(value) = node.last.take() {
            self.push(node, value, None);
        }
    }

    fn push(&mut self, node: &mut Node, value: Value, time: Option<Time>) {
        if let Value::Number(..) | Value::Text(..) = value {
            node.reporting =
                Reporting { on_change: true, is_text: matches!(value, Value::Text(..)), ..Reporting::UNKNOWN };
        }
        let dated = time.filter(|&time| time >= Time::DEVICE_CLOCK_MIN).unwrap_or(self.now.plus(STEP));
        let is_block = matches!(value, Value::Waveform(_));
        node.latest = if is_block { node.latest.max(Some(dated)) } else { Some(dated) };
        node.last = (!is_block).then(|| value.clone());
        let hint = Hint { unit: node.unit.as_deref(), tags: &self.tags, reporting: node.reporting };
        let added = match value {
            Value::Number(value, quality) => {
                self.batch.reading(&node.sensor, NewReading { time, value, quality }, hint)
            }
            Value::Text(text, quality) => {
                self.batch.text(&node.sensor, NewText { quality, ..NewText::new(time, &text) }, hint)
            }
            Value::Waveform(block) => self.batch.waveform(&node.sensor, *block, hint),
            Value::Bad(reason) => self.batch.reading(&node.sensor, NewReading::bad(time, reason), hint),
        };
        if let Err(error) = added {
            self.batch.reject(None, error);
        }
    }
}
