//! One rule on one sensor, from a reading to a stored ruling: its gates, its judge, and the alert that follows.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Condition, DefinitionKind, Reading, SensorId, SensorInfo, Text, Time, Transition, catch_panic};

use super::deriver::Sensor;
use super::timeline::Position;
use super::{Deriver, Turn};
use crate::rules::{Judge, RuleKind, RuleSettings, Ruling, Sample, WhenGated, WindowPart, message, pair_key};

pub(super) struct Watch {
    pub judge: Judge,
    /// For each of the rule's gates, the name of its sensor, unless the judged one lacks a tag for that.
    pub gates: Box<[Option<Arc<str>>]>,
    /// Judging its last reading panicked.
    pub failed: bool,
    /// A gate held it back when that was last looked at.
    pub is_gated: bool,
    /// A stale rule has been given its full time again for its source's sake, since the last reading.
    pub is_excused: bool,
    pub recheck: Option<Recheck>,
    pub mark: Mark,
    /// The machine that an anomaly rule judges it with, if there was room.
    pub machine: Option<Arc<str>>,
}

/// Why the sensor's latest reading is to be judged again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Recheck {
    /// A delay may have been running when the gateway stopped.
    Restart,
    /// The rule has changed, or what held it back has ended.
    Change,
    /// A person has changed its limits. This alone judges imported history too.
    Override,
}

/// Whether the stream holds a `delay` definition for it, which brings about [`Recheck::Restart`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Absent,
    Needed,
    /// Not needed at present, and dropped at this uptime, in seconds.
    Lingers(u32),
}

impl Watch {
    pub fn new(judge: Judge) -> Watch {
        let gates = Box::default();
        Watch {
            judge,
            gates,
            failed: false,
            is_gated: false,
            is_excused: false,
            recheck: None,
            mark: Mark::Absent,
            machine: None,
        }
    }

    /// Confines a bug in judging to this rule, this sensor and this reading.
    pub fn contain<T>(&mut self, uptime: Duration, work: impl FnOnce(&mut Judge) -> Option<T>) -> Option<T> {
        let standing = self.judge.standing();
        let outcome = catch_panic(|| work(&mut self.judge));
        self.failed = outcome.is_err();
        if self.failed {
            self.judge.start_over(standing, uptime);
        }
        outcome.ok().flatten()
    }

    pub fn ask(&mut self, recheck: Recheck) {
        self.recheck = self.recheck.max(Some(recheck));
    }

    /// Whether an alert could be missed if no further reading came, and the gateway forgot this one.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        (self.judge.latch().is_pending() || self.judge.is_passed_over) && self.judge.rule.kind.is_memoryless()
    }
}

/// A reading that is not bad, on its way to a sensor's rules.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a> {
    pub reading: &'a Reading,
    pub text: Option<&'a Text>,
    pub position: Position,
    /// Set if it is not the sensor's own, but one of its window's features.
    pub part: Option<WindowPart>,
}

impl Deriver {
    /// Puts a reading before the sensor's rules: its own before most kinds, a feature before those that judge windows.
    pub(super) fn judge(&mut self, id: SensorId, placed: Placed<'_>, turn: &mut Turn<'_>) {
        debug_assert!(!placed.reading.quality.is_bad(), "a bad reading has no value to judge");
        for index in 0..self.sensors[id.index()].watches.len() {
            let watch = &self.sensors[id.index()].watches[index];
            if watch.judge.rule.kind.judges_windows() != placed.part.is_some() {
                continue;
            }
            let is_gated = self
                .gates
                .of(&watch.judge.rule, &watch.gates)
                .flatten()
                .any(|gate| gate.at(placed.reading.time, placed.position.measured, self.message).holds_back());
            // The next tick would have ended this delay, had it come sooner. A backtest must agree.
            if watch.judge.latch().is_pending() {
                self.complete_delay(id, index, turn);
            }
            let has_ruled = self.judge_one(id, index, placed, is_gated, turn);
            self.judge_machine(id, index, placed.reading.time, turn);
            let watch = &self.sensors[id.index()].watches[index];
            if watch.is_waiting() && watch.mark != Mark::Needed {
                // It commits with its reading, however full the turn is.
                self.keep_mark(id, index, turn);
            }

            let watch = &mut self.sensors[id.index()].watches[index];
            watch.recheck = None;
            watch.is_excused = false;
            let has_news = has_ruled && !watch.gates.is_empty() || is_gated != watch.is_gated;
            if has_news || watch.is_waiting() != (watch.mark == Mark::Needed) {
                self.revisit_at_once(id);
            } else if let Some(due) = watch.judge.latch().due(&watch.judge.rule).or(watch.judge.stale_due()) {
                self.revisit_at(id, due);
            }
        }
    }

    /// Returns whether an alert has changed.
    pub(super) fn judge_one(
        &mut self,
        id: SensorId,
        index: usize,
        Placed { reading, text, position, part }: Placed<'_>,
        is_gated: bool,
        turn: &mut Turn<'_>,
    ) -> bool {
        let Sensor { info: Some(info), watches, silenced, .. } = &mut self.sensors[id.index()] else { return false };
        let watch = &mut watches[index];
        let may_clear = || watch.judge.rule.when_gated == Some(WhenGated::Clear) && watch.judge.standing().is_some();
        if is_gated && !may_clear() {
            watch.judge.hold(turn.now.uptime);
            return false;
        }
        let sample = Sample {
            time: reading.time,
            elapsed: position.elapsed,
            value: reading.raw,
            label: text.or_else(|| info.state(reading)),
            reason: reading.quality.reason(),
            unit: info.meta.unit.as_deref(),
            part,
            silenced: *silenced || is_gated,
        };
        let ruling = watch.contain(turn.now.uptime, |judge| judge.reading(&sample, turn.now.uptime));
        // What a false gate has passed over is not made up for.
        watch.judge.is_passed_over &= !is_gated;
        if let Some(learned) = watch.judge.save_baseline() {
            let key = pair_key(&watch.judge.rule.name, &info.name);
            self.ledger.define(DefinitionKind::Baseline, &key, learned, turn);
        }
        let Some(ruling) = ruling else { return false };
        let rule = watch.judge.rule.clone();
        let info = info.clone();
        self.record_ruling(&rule, &info, ruling, reading.time, turn);
        true
    }

    /// Turns a ruling into an alert's transition, and pins the evidence of what is new.
    pub(super) fn record_ruling(
        &mut self,
        rule: &RuleSettings,
        sensor: &SensorInfo,
        mut ruling: Ruling,
        time: Time,
        turn: &mut Turn<'_>,
    ) {
        if let (RuleKind::Bearing, Ruling::Raise(finding)) = (rule.kind, &mut ruling)
            && !self.settle_bearing(rule, sensor, finding, time, turn)
        {
            return;
        }
        if let (Ruling::Raise(finding) | Ruling::Ease(finding), Some(template)) = (&mut ruling, &rule.message) {
            finding.message = message::render(template, rule, sensor, finding);
        }
        let mut alert = self.ledger.row(&rule.name, &sensor.name, time, turn);
        // An alert may be raised by one clock and cleared by another that lags, or by the same one set back.
        let at = time.max(alert.raised_at);
        let before = alert.evidence.is_some().then_some((alert.condition, alert.stage));
        let transition = ruling.apply(&mut alert, at);
        let mut evidence = None;
        if transition == Transition::Raised && rule.kind == RuleKind::Source {
            let stands_for = self.stands_for(&sensor.name, alert.condition);
            alert.stands_for = stands_for.map(Box::new).or(alert.stands_for);
        } else if transition == Transition::Raised && before != Some((alert.condition, alert.stage)) {
            // What explains a silence is the time before it began.
            let last_heard = self.timeline(&sensor.name).and_then(|timeline| timeline.front());
            let shown_at = last_heard.filter(|_| alert.condition == Condition::Stale).map_or(time, |last| last.time);
            evidence = Some(self.evidence(&alert, sensor, shown_at));
            alert.evidence.clone_from(&evidence);
        }
        let id = alert.id;
        self.ledger.emit_alert(transition, at, alert, turn);
        if let Some(evidence) = evidence {
            self.pin_evidence(id, evidence, rule, turn);
        }
    }
}
