//! What a recovery of the writer keeps: delays, windows and timers, as they stood at the last commit.
//!
//! None of that is in the stream, so the deriver that is replaced hands it on. It may have run ahead of the disk.
//! So before a sensor's rules first change after a commit, a copy of them is put in an undo log.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{AlertEvent, Reading, SensorId};

use super::origin::SourceId;
use super::timeline::Timeline;
use super::{Deriver, Moment};
use crate::rules::{Gate, Judge};

/// What the rules remember of one sensor, once they have seen `latest`.
pub(super) struct RuleMemory {
    latest: Option<Reading>,
    timeline: Option<Timeline>,
    is_history: bool,
    judges: Vec<Judge>,
    gates: Vec<Gate>,
}

/// What the rules remembered at the last commit, of the sensors that have had readings since.
pub(super) type UndoLog = HashMap<SensorId, RuleMemory>;

/// An undo log that grew beyond this many sensors gives its memory back.
const UNDO_LOG_CAPACITY_MAX: usize = 1024;

impl Deriver {
    /// Everything taken in so far is on disk.
    pub fn committed(&mut self) {
        self.undo_log.clear();
        self.undo_log.shrink_to(UNDO_LOG_CAPACITY_MAX);
    }

    /// Holds an alert's committed transition as the tables do, in place of its own copy. They must come in order.
    pub fn share_alert(&mut self, event: &Arc<AlertEvent>) {
        self.ledger.open_alerts.apply(event);
    }

    /// Takes over the delays, windows and timers of the deriver that a failure ended, as far as the store bears them
    /// out. To be called after [`Deriver::reconfigure`], and before any reading.
    pub fn resume_delays(&mut self, mut earlier: Deriver, now: Moment) {
        // No reading was let in meanwhile, which is not held against a sensor.
        let outage = now.uptime.saturating_sub(earlier.last_tick);
        for index in self.sensors.numbers().into_iter().filter(|index| earlier.sensors.contains(*index)) {
            let id = SensorId(index as u32);
            let stored = self.slots[index].latest;
            // A commit that reported a failure may have reached the disk all the same.
            let candidates = [earlier.undo_log.remove(&id), Some(earlier.rule_memory(id))];
            if let Some(memory) = candidates.into_iter().flatten().find(|memory| memory.latest == stored) {
                self.resume(id, memory, outage);
                self.revisit_at_once(id);
            }
            if earlier.slots[index].origin != SourceId::NONE {
                self.slots[index].origin = earlier.slots[index].origin;
            }
        }
        self.message = earlier.message;
        self.last_tick = now.uptime;
        self.absent.resume(&earlier.absent, outage);
        self.resume_sources(std::mem::take(&mut earlier.sources));
        self.ledger.silences.keep_deadlines(&earlier.ledger.silences);
        self.ledger.shelves.keep_deadlines(&earlier.ledger.shelves);
    }

    /// To be called before a reading changes what the rules remember of the sensor.
    pub(super) fn log_undo(&mut self, id: SensorId) {
        if !self.undo_log.contains_key(&id) {
            let memory = self.rule_memory(id);
            self.undo_log.insert(id, memory);
        }
    }

    fn rule_memory(&self, id: SensorId) -> RuleMemory {
        let sensor = &self.sensors[id.index()];
        let gates =
            sensor.info.as_ref().filter(|_| sensor.is_gate).and_then(|info| self.gates.by_sensor.get(&info.name));
        RuleMemory {
            latest: self.slots[id.index()].latest,
            timeline: sensor.timeline.as_deref().cloned(),
            is_history: sensor.is_history,
            judges: sensor.watches.iter().map(|watch| watch.judge.clone()).collect(),
            gates: gates.cloned().unwrap_or_default(),
        }
    }

    fn resume(&mut self, id: SensorId, memory: RuleMemory, outage: Duration) {
        let sensor = &mut self.sensors[id.index()];
        // Delays and windows are measured on the timeline, and mean nothing without it.
        let Some((timeline, earlier)) = sensor.timeline.as_deref_mut().zip(memory.timeline) else { return };
        *timeline = earlier;
        sensor.is_history = memory.is_history;
        for judge in memory.judges {
            if let Some(watch) = sensor.watches.iter_mut().find(|watch| watch.judge.is_of(&judge.rule)) {
                watch.judge.resume(judge, outage);
            }
        }
        let Some(gates) = sensor.info.as_ref().and_then(|info| self.gates.by_sensor.get_mut(&info.name)) else {
            return;
        };
        for earlier in memory.gates {
            if let Some(gate) = gates.iter_mut().find(|gate| gate.settings == earlier.settings) {
                *gate = earlier;
            }
        }
    }
}
