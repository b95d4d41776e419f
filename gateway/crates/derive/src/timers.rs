//! What happens with no reading to cause it: delays end, gates change, stale rules fall due, and terms run out.
//!
//! A sensor has at most one entry in the queue of timers: the earliest uptime at which any of its rules may have
//! something to do. A visit does whatever is due and books the next, so one that comes early harms nothing, and a
//! reading that only puts something off need not touch the queue. Waiting costs nothing, however many wait.
//!
//! A whole plant may fall silent at once. A turn then emits a bounded share, and leaves the rest to the next ones.

use std::time::Duration;

use millrace_model::{Changelog, DefinitionKind, Offset, Reading, SensorId, Transition};

use super::deriver::Sensor;
use super::watch::{Mark, Placed, Recheck};
use super::{Deriver, Moment, Turn};
use crate::rules::{RuleKind, WhenGated, pair_key};

/// How often a stale rule that is overdue but held back looks again.
pub(super) const RECHECK: Duration = Duration::from_secs(1);
/// A mark outlasts its delay by this long, so that a value that wavers about its limit does not write one each time.
const MARK_LINGERS_SECS: u32 = 60;
/// Beyond this many, a restart forgets a delay until the sensor's next reading.
const MARKS_MAX: usize = 20_000;
const AT_ONCE: Duration = Duration::ZERO;

impl Deriver {
    /// Runs the timers. With none due, it emits nothing.
    pub fn tick(&mut self, now: Moment, next_offset: Offset, out: &mut Vec<Changelog>) {
        let turn = &mut Turn { now, next_offset, events: out };
        self.last_tick = now.uptime;
        self.expire(turn);
        // Sources come first: one that is down stands for its sensors.
        self.judge_sources(turn);
        self.revisit_due(now.uptime, turn);
        self.miss_absent_sensors(turn);
        self.ledger.withdraw_deferred(turn);
    }

    /// No sensor's rules have anything to do before this uptime.
    pub(super) fn next_due(&self) -> Duration {
        self.timers.first().map_or(Duration::MAX, |(due, _)| *due)
    }

    #[inline]
    pub(super) fn revisit_at(&mut self, id: SensorId, due: Duration) {
        let booked = &mut self.sensors[id.index()].due;
        if booked.is_some_and(|booked| booked <= due) {
            return;
        }
        if let Some(later) = booked.replace(due) {
            self.timers.remove(&(later, id));
        }
        self.timers.insert((due, id));
    }

    /// Before the message or the action in hand ends.
    pub(super) fn revisit_at_once(&mut self, id: SensorId) {
        self.revisit_at(id, AT_ONCE);
        self.has_urgent_visits = true;
    }

    pub(super) fn cancel_visit(&mut self, id: SensorId) {
        if let Some(due) = self.sensors.get_mut(id.index()).and_then(|sensor| sensor.due.take()) {
            self.timers.remove(&(due, id));
        }
    }

    /// What a full turn has no room for is left to the next tick.
    pub(super) fn revisit_urgent(&mut self, turn: &mut Turn<'_>) {
        if std::mem::take(&mut self.has_urgent_visits) {
            self.revisit_due(AT_ONCE, turn);
        }
    }

    fn revisit_due(&mut self, up_to: Duration, turn: &mut Turn<'_>) {
        while !self.ledger.is_full(turn)
            && let Some(&(due, id)) = self.timers.first()
            && due <= up_to
        {
            self.cancel_visit(id);
            for index in 0..self.sensors[id.index()].watches.len() {
                self.revisit(id, index, turn);
            }
        }
    }

    fn revisit(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) {
        self.complete_delay(id, index, turn);
        let gate_due = self.follow_gates(id, index, turn);
        self.recheck(id, index, turn);
        let stale_due = self.time_out(id, index, turn);
        self.show_hold(id, index, turn);
        let mark_due = self.keep_mark(id, index, turn);

        let judge = &self.sensors[id.index()].watches[index].judge;
        let delay_due = judge.latch().due(&judge.rule);
        if let Some(due) = [delay_due, gate_due, stale_due, mark_due].into_iter().flatten().min() {
            // Never within this turn, or the turn would not end.
            self.revisit_at(id, due.max(turn.now.uptime + Duration::from_nanos(1)));
        }
    }

    /// Ends the watch's delay if the clock has run it out. A gate that closed meanwhile has broken it off already.
    pub(super) fn complete_delay(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) {
        let uptime = turn.now.uptime;
        let Sensor { watches, silenced, .. } = &mut self.sensors[id.index()];
        let judge = &mut watches[index].judge;
        if *silenced && judge.latch().is_worsening() {
            judge.interrupt();
            judge.is_passed_over = true;
        }
        if judge.latch().due(&judge.rule).is_none_or(|due| due > uptime) {
            return;
        }
        self.log_undo(id);
        let Sensor { info: Some(info), watches, .. } = &mut self.sensors[id.index()] else { return };
        let watch = &mut watches[index];
        if let Some((ruling, time)) = watch.contain(uptime, |judge| judge.complete(uptime, info.meta.unit.as_deref())) {
            let rule = watch.judge.rule.clone();
            let info = info.clone();
            self.record_ruling(&rule, &info, ruling, time, turn);
        }
    }

    /// Does what the opening or closing of its gates asks. Gives the uptime at which they may open by themselves.
    fn follow_gates(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) -> Option<Duration> {
        let uptime = turn.now.uptime;
        let sensor = &self.sensors[id.index()];
        let info = sensor.info.clone()?;
        let verdict = self.gate_verdict(sensor, &sensor.watches[index], uptime);
        let is_source_lost = self.is_source_lost(id);
        let watch = &mut self.sensors[id.index()].watches[index];
        let closed = verdict.filter(|verdict| verdict.state.holds_back());
        let was_gated = std::mem::replace(&mut watch.is_gated, closed.is_some());

        let Some(closed) = closed else {
            // Other sensors' next reading is of the running machine, and their last one is not. And a gate that is
            // lost together with the sensor's own source says nothing of that sensor.
            if was_gated && info.meta.is_on_change() && (verdict.is_none() || !is_source_lost) {
                watch.ask(Recheck::Change);
            }
            return None;
        };
        let when_gated = watch.judge.rule.when_gated.unwrap_or_default();
        if when_gated != WhenGated::Clear || watch.judge.latch().is_worsening() {
            watch.judge.interrupt();
        }
        if when_gated == WhenGated::Reset && watch.judge.standing().is_some() {
            watch.judge.start_over(None, uptime);
            self.ledger.withdraw(&pair_key(&watch.judge.rule.name, &info.name), turn);
        }
        let awaits_opening = watch.judge.standing().is_some() || info.meta.is_on_change();
        closed.state.holds_back_for().filter(|_| awaits_opening).map(|left| uptime + left)
    }

    /// Judges the sensor's latest reading again, if something has asked for that.
    fn recheck(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) {
        let Sensor { watches, silenced, timeline: Some(timeline), is_history, .. } = &mut self.sensors[id.index()]
        else {
            return;
        };
        let watch = &mut watches[index];
        if !*silenced && std::mem::take(&mut watch.judge.is_passed_over) {
            watch.ask(Recheck::Change);
        }
        let Some(why) = watch.recheck.take().filter(|_| watch.judge.rule.kind.is_memoryless()) else { return };
        let Some(latest) = timeline.front().filter(|reading| !reading.quality.is_bad()) else { return };
        // A delay that is running has seen this reading, under these limits.
        if watch.judge.latch().is_pending() || (*is_history && why != Recheck::Override) {
            return;
        }
        let time = if why == Recheck::Restart { latest.time } else { turn.now.arrived };
        let reading = Reading { time, ..latest };
        let position = timeline.position_at(turn.now.uptime);
        let is_gated = watch.is_gated;
        let text = self.text_of(id, &latest);
        if latest.is_text() == text.is_some() {
            let placed = Placed { reading: &reading, text: text.as_ref(), position, part: None };
            self.judge_one(id, index, placed, is_gated, turn);
        }
    }

    /// Raises a stale rule that is due. Gives the uptime at which to look again.
    fn time_out(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) -> Option<Duration> {
        let uptime = turn.now.uptime;
        let sensor = &self.sensors[id.index()];
        let watch = &sensor.watches[index];
        let due = watch.judge.stale_due()?;
        if due > uptime {
            return Some(due);
        }
        let is_gated = self.gates.hold_back_stale(&watch.judge.rule, &watch.gates, uptime);
        if sensor.silenced || is_gated || self.is_stood_for(id) {
            return Some(uptime + RECHECK);
        }
        let info = sensor.info.clone()?;
        let judge = &mut self.sensors[id.index()].watches[index].judge;
        let ruling = judge.time_out();
        let rule = judge.rule.clone();
        debug_assert_eq!(rule.kind, RuleKind::Stale);
        self.record_ruling(&rule, &info, ruling, turn.now.arrived, turn);
        None
    }

    /// Has an active alert say whether it is held.
    fn show_hold(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) {
        let sensor = &self.sensors[id.index()];
        let watch = &sensor.watches[index];
        let rule = &watch.judge.rule;
        let Some(info) = sensor.info.as_ref().filter(|_| watch.judge.standing().is_some()) else { return };
        let alert = self.ledger.open_alerts.by_key(&pair_key(&rule.name, &info.name));
        let Some(mut alert) = alert.filter(|alert| alert.active && alert.held != watch.is_gated).cloned() else {
            return;
        };
        let verdict = self.gate_verdict(sensor, watch, turn.now.uptime).filter(|_| watch.is_gated);
        alert.held = watch.is_gated;
        alert.held_reason = verdict.and_then(|verdict| verdict.in_words(rule, info));
        let transition = if alert.held { Transition::Held } else { Transition::Resumed };
        self.ledger.emit_alert(transition, turn.now.arrived, alert, turn);
    }

    /// Keeps a mark in the stream while the watch is waiting. Gives the uptime at which to drop one that lingers.
    pub(super) fn keep_mark(&mut self, id: SensorId, index: usize, turn: &mut Turn<'_>) -> Option<Duration> {
        let Sensor { info: Some(info), watches, is_history, .. } = &mut self.sensors[id.index()] else { return None };
        let watch = &mut watches[index];
        let seconds = u32::try_from(turn.now.uptime.as_secs()).unwrap_or(u32::MAX);
        let mark = match watch.mark {
            // A restart must not judge history, or a reading that a gate has held back.
            _ if *is_history => Mark::Absent,
            _ if watch.is_waiting() => Mark::Needed,
            _ if watch.is_gated => Mark::Absent,
            Mark::Needed => Mark::Lingers(seconds.saturating_add(MARK_LINGERS_SECS)),
            Mark::Lingers(until) if seconds < until => watch.mark,
            Mark::Lingers(_) | Mark::Absent => Mark::Absent,
        };
        let before = std::mem::replace(&mut watch.mark, mark);
        if (before == Mark::Absent) != (mark == Mark::Absent) {
            let key = pair_key(&watch.judge.rule.name, &info.name);
            if mark == Mark::Absent {
                self.ledger.unmark(&key, turn);
            } else if self.ledger.marks.len() < MARKS_MAX {
                self.ledger.define(DefinitionKind::Delay, &key, serde_json::Map::new(), turn);
            }
        }
        if let Mark::Lingers(until) = mark { Some(Duration::from_secs(until.into())) } else { None }
    }
}
