//! What each rule is doing about each sensor, and why, for whoever wonders that an alert has not come.
//!
//! It is worked out on request from the state that judging uses, so it cannot disagree with what the rule does.

use std::ops::Bound;
use std::time::Duration;

use millrace_model::{BearingFault, Quality, Reason, SensorInfo, quote};
use serde::Serialize;
use utoipa::ToSchema;

use super::attach::WATCH_WEIGHT_MAX;
use super::deriver::{Sensor, Watch};
use super::timeline::Timeline;
use super::{Deriver, Moment};
use crate::rules::{GateState, Limits, RuleKind, RuleSettings, pair_key, unit_mismatch};

/// One straggler does not make a rule blind.
const LATE_MESSAGES_TOLERATED: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleState {
    Judging,
    Learning,
    /// Held back on purpose: by its gate, a silence, or a machine that stands still.
    Gated,
    /// It should judge, and cannot.
    Blind,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct WatchRow {
    pub rule: String,
    pub sensor: String,
    pub kind: RuleKind,
    pub state: RuleState,
    pub reason: Option<String>,
    /// The id of its open alert.
    pub alert: Option<u64>,
    pub limits: Option<Limits>,
}

impl Deriver {
    /// The rows of the selected sensors whose names come after `after`, a sensor at a time.
    pub fn report<'a>(
        &'a self,
        selects: impl Fn(&SensorInfo) -> bool,
        after: Option<&'a str>,
        now: Moment,
    ) -> impl Iterator<Item = Vec<WatchRow>> {
        let names = self.ids.range::<str, _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let sensors = names.map(|(_, id)| &self.sensors[id.index()]);
        sensors.filter_map(move |sensor| {
            let info = sensor.info.as_ref().filter(|info| selects(info))?;
            Some(self.rows_of(sensor, info, now.uptime))
        })
    }

    fn rows_of(&self, sensor: &Sensor, info: &SensorInfo, uptime: Duration) -> Vec<WatchRow> {
        let row = |rule: &RuleSettings, (state, reason), limits| {
            let alert = self.ledger.open_alerts.by_key(&pair_key(&rule.name, &info.name)).map(|alert| alert.id);
            let kind = rule.kind;
            let rule = rule.name.clone();
            let sensor = info.name.to_string();
            WatchRow { rule, sensor, kind, state, reason, alert, limits }
        };
        // A bearing rule on `*` is not blind to every thermometer.
        let concerns = |rule: &RuleSettings| {
            let may_be_waveform = rule.pattern.is_exact() || self.waveforms.contains(&info.name);
            rule.kind != RuleKind::Bearing || (may_be_waveform && !info.feature)
        };
        let mut rows = Vec::new();
        for watch in sensor.watches.iter().filter(|watch| concerns(&watch.judge.rule)) {
            let state = self.state_of(watch, sensor, info, uptime);
            let refused =
                watch.judge.rule.kind == RuleKind::Iso20816 && unit_mismatch(info.meta.unit.as_deref()).is_some();
            rows.push(row(&watch.judge.rule, state, watch.judge.limits().filter(|_| !refused)));
        }
        for rule in self.index.rules_for(&info.name).filter(|rule| sensor.crowded && concerns(rule)) {
            if !rows.iter().any(|row| row.rule == rule.name) {
                let why = format!("the gateway judges at most {WATCH_WEIGHT_MAX} pairs of a rule and a sensor");
                rows.push(row(rule, (RuleState::Blind, Some(why)), None));
            }
        }
        rows.sort_by(|a, b| a.rule.cmp(&b.rule));
        rows
    }

    fn state_of(
        &self,
        watch: &Watch,
        sensor: &Sensor,
        info: &SensorInfo,
        uptime: Duration,
    ) -> (RuleState, Option<String>) {
        let rule = &watch.judge.rule;
        let timeline = sensor.timeline.as_deref();
        let latest = timeline.and_then(|timeline| Some((timeline.front()?, timeline.position())));
        let gate_state = watch.gate(&self.gates).map_or(GateState::Missing, |gate| match latest {
            Some((reading, position)) if rule.kind != RuleKind::Stale => {
                gate.at(reading.time, position.measured, self.message)
            }
            _ => gate.now(uptime),
        });
        let gate_says = rule.gate.as_ref().and_then(|gate| match gate.sensor_for(&info.meta.tags) {
            Ok(name) => gate_state.in_words(&name),
            Err(tag) => Some(format!("the gate is unknown: the sensor has no tag {}", quote(tag))),
        });
        if sensor.silenced
            && let Some(silence) = self.silences().filter(|it| it.scope.covers(info)).max_by_key(|it| it.term.until)
        {
            return (RuleState::Gated, Some(format!("silenced until {}", silence.term.until)));
        }
        if gate_state.holds_back() {
            return (RuleState::Gated, gate_says);
        }
        let blind = |why| (RuleState::Blind, why);
        let obstacle = match rule.kind {
            _ if watch.failed => Some(blind("an internal error in judging its last reading; see the log".to_owned())),
            RuleKind::Stale => None,
            RuleKind::Bearing => self.bearing_obstacle(&info.name),
            RuleKind::Iso20816 => unit_mismatch(info.meta.unit.as_deref()).or_else(|| unusable(timeline)).map(blind),
            _ => unusable(timeline).map(blind),
        };
        let obstacle = obstacle.or_else(|| Some((RuleState::Learning, watch.judge.learning()?)));
        obstacle.map_or((RuleState::Judging, gate_says), |(state, why)| (state, Some(why)))
    }

    fn bearing_obstacle(&self, waveform: &str) -> Option<(RuleState, String)> {
        let machine = self.settings.machine(waveform);
        let scores = self.timeline(&format!("{waveform}/{}", BearingFault::OuterRace.score_feature()));
        if let Some(why) = scores.and_then(only_late) {
            return Some((RuleState::Blind, why));
        }
        let score = scores.and_then(Timeline::front);
        let why = match score.map(|score| score.quality) {
            _ if machine.bearing.is_none() => "no [[sensor]] entry gives its `bearing`",
            _ if machine.speed.is_none() => "no [[sensor]] entry gives its `rpm`",
            None => "no window has been scored yet",
            Some(Quality::Good | Quality::Uncertain(_)) => return None,
            Some(Quality::Bad(reason)) => match reason {
                Reason::Stopped => return Some((RuleState::Gated, "the machine is stopped".to_owned())),
                Reason::Clipped => "sensor fault: the waveform is clipped",
                Reason::Flat => "sensor fault: the waveform is flat",
                Reason::NoSpeed => "its speed sensor is missing, bad or too old",
                Reason::Resolution => "the window is too short, or the sample rate too low, for this speed",
                Reason::Crowded => "other channels take all the room for open windows",
                _ => "sensor fault: the samples are not finite",
            },
        };
        Some((RuleState::Blind, why.to_owned()))
    }
}

fn only_late(timeline: &Timeline) -> Option<String> {
    let messages = timeline.late_messages();
    let front = timeline.front().filter(|_| messages > LATE_MESSAGES_TOLERATED)?;
    Some(format!("its last {messages} messages were late: dated before its reading of {}", front.time))
}

fn unusable(timeline: Option<&Timeline>) -> Option<String> {
    if let Some(why) = timeline.and_then(only_late) {
        return Some(why);
    }
    let Some(reading) = timeline.and_then(Timeline::front) else { return Some("it has no reading".to_owned()) };
    let Quality::Bad(reason) = reading.quality else { return None };
    Some(format!("its latest reading is bad: {}", reason.as_str()))
}
