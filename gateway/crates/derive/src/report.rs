//! What each rule is doing about each sensor, and why, for whoever wonders that an alert has not come.
//!
//! It is worked out on request from the state that judging uses, so it cannot disagree with what the rule does.

use std::ops::Bound;
use std::time::Duration;

use millrace_model::{BearingFault, Quality, Reason, SensorInfo};
use serde::Serialize;
use utoipa::ToSchema;

use super::anomaly::MEMBERS_MAX;
use super::attach::WATCH_WEIGHT_MAX;
use super::deriver::Sensor;
use super::timeline::Timeline;
use super::watch::Watch;
use super::{Deriver, Health, Moment, Speed};
use crate::features::{ORDERS, SHAFT_RPM, STATED_RPM};
use crate::rules::{Limits, RuleKind, RuleSettings, StateValue, pair_key, unit_mismatch};

/// One straggler does not make a rule blind.
const LATE_MESSAGES_TOLERATED: u32 = 1;
/// A stated speed that is off by more than this share is worth correcting.
const SPEED_OFF_NOTED: f64 = 0.01;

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
    /// Those in force, with every override.
    pub limits: Option<Limits>,
    /// A person has set an override for this rule and sensor.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub overridden: bool,
}

type StateAndReason = (RuleState, Option<String>);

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

    /// The rows of what is no sensor: sources, and sensors that have never reported.
    pub fn report_unlisted(&self, selects: impl Fn(&str) -> bool) -> Vec<WatchRow> {
        let judging = |why: Option<&str>| (RuleState::Judging, why.map(str::to_owned));
        let mut rows = Vec::new();
        for absent in self.absent.by_name.values().filter(|absent| selects(&absent.info.name)) {
            let state = self.silence_of(&absent.info).unwrap_or_else(|| judging(Some("it has never reported")));
            rows.extend(absent.rules.iter().map(|(rule, _)| self.row(rule, &absent.info.name, state.clone(), None)));
        }
        for source in self.sources.named.values().filter(|source| selects(&source.info.name)) {
            let state = self.silence_of(&source.info).unwrap_or_else(|| match source.health {
                _ if self.is_behind_dead_link(source) => (RuleState::Gated, Some("its link is down".to_owned())),
                Health::Unknown => judging(Some("it has not been tried yet")),
                _ => judging(None),
            });
            rows.extend(source.watches.iter().map(|(rule, _)| self.row(rule, &source.info.name, state.clone(), None)));
        }
        rows
    }

    fn row(&self, rule: &RuleSettings, name: &str, state: StateAndReason, limits: Option<Limits>) -> WatchRow {
        WatchRow {
            rule: rule.name.clone(),
            sensor: name.to_owned(),
            kind: rule.kind,
            state: state.0,
            reason: state.1,
            alert: self.ledger.open_alerts.by_key(&pair_key(&rule.name, name)).map(|alert| alert.id),
            limits,
            overridden: self.ledger.overrides.covers(&rule.name, name),
        }
    }

    fn silence_of(&self, info: &SensorInfo) -> Option<StateAndReason> {
        let silence = self.longest_silence(info)?;
        Some((RuleState::Gated, Some(format!("silenced until {}", silence.term.until))))
    }

    fn rows_of(&self, sensor: &Sensor, info: &SensorInfo, uptime: Duration) -> Vec<WatchRow> {
        let row = |rule: &RuleSettings, state, limits| self.row(rule, &info.name, state, limits);
        // A bearing rule on `*` is not blind to every thermometer.
        let concerns = |rule: &RuleSettings| {
            let may_be_waveform = rule.pattern.is_exact() || self.waveforms.contains(&info.name);
            !rule.kind.judges_windows() || (may_be_waveform && !info.feature)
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

    fn state_of(&self, watch: &Watch, sensor: &Sensor, info: &SensorInfo, uptime: Duration) -> StateAndReason {
        let rule = &watch.judge.rule;
        let timeline = sensor.timeline.as_deref();
        let verdict = self.gate_verdict(sensor, watch, uptime);
        let gate_says = verdict.and_then(|verdict| verdict.in_words(rule, info));
        if sensor.silenced
            && let Some(silenced) = self.silence_of(info)
        {
            return silenced;
        }
        if verdict.is_some_and(|verdict| verdict.state.holds_back()) {
            return (RuleState::Gated, gate_says);
        }
        let blind = |why| (RuleState::Blind, why);
        let obstacle = match rule.kind {
            _ if watch.failed => Some(blind("an internal error in judging its last reading; see the log".to_owned())),
            RuleKind::Stale if self.is_stood_for(info.id) => {
                Some((RuleState::Gated, "its source is down, and that alert stands for it".to_owned()))
            }
            RuleKind::Stale => None,
            kind if info.meta.is_text() && !kind.takes_text() => Some(blind("its readings are text".to_owned())),
            RuleKind::State if lacks_labels(rule, info) => {
                Some(blind("it is not of type text, and has none of the rule's labels".to_owned()))
            }
            RuleKind::Bearing | RuleKind::Unbalance => self.window_obstacle(rule.kind, info),
            RuleKind::Anomaly if watch.machine.is_none() => {
                Some(blind(format!("a machine is judged by at most {MEMBERS_MAX} sensors")))
            }
            RuleKind::Iso20816 => unit_mismatch(info.meta.unit.as_deref()).or_else(|| unusable(timeline)).map(blind),
            _ => unusable(timeline).map(blind),
        };
        let obstacle = obstacle.or_else(|| Some((RuleState::Learning, watch.judge.learning()?)));
        let speed_says = rule.kind.judges_windows().then(|| self.speed_note(info)).flatten();
        let notes = [gate_says, speed_says].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
        obstacle.map_or((RuleState::Judging, notes), |(state, why)| (state, Some(why)))
    }

    /// Says so if the shaft does not turn at the stated speed.
    fn speed_note(&self, waveform: &SensorInfo) -> Option<String> {
        let measured = self.feature(&waveform.name, SHAFT_RPM)?;
        let stated = match self.settings.machine(&waveform.name, &waveform.meta.tags).speed? {
            Speed::Fixed(rpm) => rpm,
            Speed::Sensor(_) => self.feature(&waveform.name, STATED_RPM)?.raw,
        };
        let off = measured.raw / stated - 1.0;
        let side = if off > 0.0 { "above" } else { "below" };
        let turns = format!(
            "turns at {:.0} rpm, {:.1}% {side} the stated speed of {stated:.0} rpm",
            measured.raw,
            100.0 * off.abs()
        );
        if measured.quality.reason() == Some(Reason::NoSpeed) {
            return Some(format!("a shaft {turns}, which is too far off to name a part: check `rpm`"));
        }
        (off.abs() > SPEED_OFF_NOTED).then(|| format!("the shaft {turns}; the measured speed is used"))
    }

    fn window_obstacle(&self, kind: RuleKind, waveform: &SensorInfo) -> Option<(RuleState, String)> {
        let machine = self.settings.machine(&waveform.name, &waveform.meta.tags);
        let feature = if kind == RuleKind::Bearing { BearingFault::OuterRace.score_feature() } else { ORDERS[0] };
        let scores = self.timeline(&format!("{}/{feature}", waveform.name));
        if let Some(why) = scores.and_then(only_late) {
            return Some((RuleState::Blind, why));
        }
        let score = scores.and_then(Timeline::front);
        let why = match score.map(|score| score.quality) {
            _ if kind == RuleKind::Bearing && machine.bearing.is_none() => "no [[sensor]] entry gives its `bearing`",
            _ if machine.speed.is_none() => "no [[sensor]] entry gives its `rpm`",
            None => "no window has been scored yet",
            Some(Quality::Good | Quality::Uncertain(_)) => return None,
            Some(Quality::Bad(reason)) => match reason {
                Reason::Stopped => return Some((RuleState::Gated, "the machine is stopped".to_owned())),
                Reason::Clipped => "sensor fault: the waveform is clipped",
                Reason::Flat => "sensor fault: the waveform is flat",
                Reason::NoSpeed => {
                    "its speed sensor is missing, bad or too old, or changed too much between two readings"
                }
                Reason::Resolution => "the window is too short, or the sample rate too low, for this speed",
                Reason::Crowded => "other channels take all the room for open windows",
                _ => "sensor fault: the samples are not finite",
            },
        };
        Some((RuleState::Blind, why.to_owned()))
    }
}

fn lacks_labels(rule: &RuleSettings, info: &SensorInfo) -> bool {
    let labels = || info.meta.states.iter().flat_map(|states| states.0.values());
    let is_lacking = |state: &StateValue| match state {
        StateValue::Words(words) => !labels().any(|label| **label == **words),
        StateValue::Flag(_) | StateValue::Number(_) => false,
    };
    !info.meta.is_text() && rule.equals.as_deref().unwrap_or_default().iter().all(is_lacking)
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
