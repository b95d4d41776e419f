//! What happens with no reading to cause it: stale rules fall due, and silences and shelves run out.
//!
//! A whole plant may fall silent at once. A tick then emits a bounded share, and leaves the rest to the next ones.

use std::time::Duration;

use millrace_model::{Changelog, Offset};

use super::deriver::Sensor;
use super::{Deriver, Moment, Turn};
use crate::rules::{Gate, GateState};

/// How often a stale rule that is overdue but held back looks again.
const RECHECK: Duration = Duration::from_secs(1);

impl Deriver {
    /// Runs the timers. With none due, it emits nothing.
    pub fn tick(&mut self, now: Moment, next_offset: Offset, out: &mut Vec<Changelog>) {
        let turn = &mut Turn { now, next_offset, events: out };
        self.last_tick = now.uptime;
        self.expire(turn);
        if now.uptime >= self.stale_due {
            self.time_out_sensors(turn);
        }
        self.ledger.withdraw_deferred(turn);
    }

    /// Starts where the last full turn stopped, so that no sensor waits for ever behind others.
    fn time_out_sensors(&mut self, turn: &mut Turn<'_>) {
        self.stale_due = Duration::MAX;
        let mut numbers = self.sensors.numbers();
        let passed = numbers.partition_point(|number| *number < self.stale_resumes_at);
        numbers.rotate_left(passed);
        self.stale_resumes_at = 0;
        for sensor in numbers {
            if self.ledger.is_full(turn) {
                self.stale_resumes_at = sensor;
                self.stale_due = turn.now.uptime;
                return;
            }
            self.time_out(sensor, turn);
        }
    }

    fn time_out(&mut self, sensor: usize, turn: &mut Turn<'_>) {
        let uptime = turn.now.uptime;
        for index in 0..self.sensors[sensor].watches.len() {
            let Sensor { info: Some(info), watches, silenced, .. } = &mut self.sensors[sensor] else { return };
            let watch = &mut watches[index];
            let Some(due) = watch.judge.due() else { continue };
            // A sensor that sleeps with its machine gets its full time to wake up.
            let held_back = |gate: &Gate| match gate.now(uptime) {
                GateState::Open { lasted } => lasted < watch.judge.rule.after(),
                gate_state => gate_state.holds_back(),
            };
            if due > uptime {
                self.stale_due = self.stale_due.min(due);
            } else if *silenced || watch.gate(&self.gates).is_some_and(held_back) {
                self.stale_due = self.stale_due.min(uptime + RECHECK);
            } else {
                let ruling = watch.judge.time_out();
                let rule = watch.judge.rule.clone();
                let info = info.clone();
                self.record_ruling(&rule, &info, ruling, turn.now.arrived, turn);
            }
        }
    }
}
