//! One damaged bearing is one alert, however many sensors hear it.
//!
//! Sensors are neighbours if they have the same `machine` tag or, without one, the same parent path. When a bearing rule
//! is about to raise, it looks for neighbours that hear the same part at the same frequency. It gives way to one that is
//! louder and about to raise too, or that has the alert already. Otherwise its alert lists them.
//!
//! It never gives way to a neighbour from which no alert would reach a person: one that is silent, faulty, gated,
//! silenced or shelved. A sensor that has given way asks again after its next windows.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Alert, BearingFault, Condition, Note, Reading, SensorId, SensorInfo, Time};

use super::{Action, Deriver, Turn};
use crate::features::{ENVELOPE_RMS, STATED_RPM};
use crate::rules::{Finding, Heard, RuleSettings, duration, pair_key, severity_at};

const SAME_FREQUENCY: f64 = 0.01;
/// An alert moves only to a sensor that is this many times as loud, so that it does not go back and forth.
const TAKEOVER: f64 = 1.25;
/// A neighbour has gone silent when it is this many pauses behind.
const PAUSES_MISSED: u32 = 3;
const PAUSE_MIN: Duration = Duration::from_secs(1);
/// One that has the alert is given this long at least, since a restart forgets how often it reports.
const ALERT_PATIENCE: Duration = Duration::from_secs(6 * 3600);
const LISTED_MAX: usize = 8;

/// Another sensor that hears the same damage.
struct Neighbour {
    id: SensorId,
    index: usize,
    name: Arc<str>,
    loudness: f64,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Its alert is active, and has this id.
    Alerting(u64),
    Pending,
    /// No alert is to be expected of it.
    Witness,
}

fn are_neighbours(one: &SensorInfo, other: &SensorInfo) -> bool {
    fn parent(info: &SensorInfo) -> Option<&str> {
        Some(info.name.rsplit_once('/')?.0)
    }
    match [one, other].map(|info| info.meta.tags.get("machine").filter(|machine| !machine.is_empty())) {
        [None, None] => parent(one).is_some() && parent(one) == parent(other),
        [one, other] => one == other,
    }
}

/// Under a drive, two windows may be of different speeds, so their orders are compared.
fn is_same_damage(one: &Heard, other: &Heard) -> bool {
    let is_near = |ratio: f64| (ratio - 1.0).abs() <= SAME_FREQUENCY;
    let speeds = one.stated_rpm.zip(other.stated_rpm).map_or(1.0, |(one, other)| one / other);
    let is_same_part =
        one.condition == other.condition || [one, other].iter().any(|it| it.condition == Condition::Bearing);
    is_same_part && (is_near(one.hz / other.hz) || is_near(one.hz / other.hz / speeds))
}

impl Deriver {
    /// Completes what a bearing rule is about to raise. Returns whether it is to be raised after all.
    pub(super) fn settle_bearing(
        &mut self,
        rule: &RuleSettings,
        sensor: &SensorInfo,
        finding: &mut Finding,
        time: Time,
        turn: &mut Turn<'_>,
    ) -> bool {
        let Some(index) = self.watch_index(sensor.id, rule) else { return true };
        let Some(bearing) = self.sensors[sensor.id.index()].watches[index].judge.bearing() else { return true };
        let Some(heard) = bearing.heard else { return true };
        let neighbours = self.neighbours(rule, sensor, &heard, bearing.pause);

        if let Some(alert) = self.active_alert(rule, &sensor.name) {
            // After a restart the judge finds the stage anew, and the alert has it already.
            let stage = alert.stage.unwrap_or_default();
            if alert.condition == finding.condition && finding.stage <= Some(stage) {
                return false;
            }
            if finding.stage > Some(stage) {
                finding.message += &format!(", {} after it was named", duration(time.since(alert.raised_at)));
            }
            finding.stage = finding.stage.max(Some(stage));
            finding.severity = finding.severity.max(severity_at(stage, rule));
        } else {
            let goes_first = |neighbour: &Neighbour| match neighbour.role {
                Role::Alerting(_) => heard.loudness <= TAKEOVER * neighbour.loudness,
                Role::Pending => neighbour.loudness > heard.loudness,
                Role::Witness => false,
            };
            if neighbours.iter().any(goes_first) {
                self.sensors[sensor.id.index()].watches[index].judge.start_over(None, turn.now.uptime);
                return false;
            }
            for neighbour in &neighbours {
                self.take_over(rule, neighbour, &sensor.name, turn);
            }
        }
        if !neighbours.is_empty() {
            let names = Vec::from_iter(neighbours.iter().take(LISTED_MAX).map(|neighbour| &*neighbour.name));
            finding.message += &format!("; also heard by {}", names.join(", "));
        }
        if neighbours.len() > LISTED_MAX {
            finding.message += &format!(" and {} more", neighbours.len() - LISTED_MAX);
        }
        true
    }

    /// The loudest first.
    fn neighbours(&self, rule: &RuleSettings, sensor: &SensorInfo, heard: &Heard, pause: Duration) -> Vec<Neighbour> {
        let others = self.waveforms.iter().filter_map(|name| self.info(name));
        let others = others.filter(|other| other.id != sensor.id && are_neighbours(sensor, other));
        let mut neighbours = Vec::from_iter(others.filter_map(|other| self.neighbour(rule, other, heard, pause)));
        neighbours.sort_by(|a, b| b.loudness.total_cmp(&a.loudness));
        neighbours
    }

    fn neighbour(&self, rule: &RuleSettings, info: &SensorInfo, own: &Heard, own_pause: Duration) -> Option<Neighbour> {
        let index = self.watch_index(info.id, rule)?;
        let sensor = &self.sensors[info.id.index()];
        let watch = &sensor.watches[index];
        let bearing = watch.judge.bearing()?;
        let alert = self.active_alert(rule, &info.name);
        let heard = bearing.heard.or_else(|| self.heard_before_restart(alert?))?;
        let patience = own_pause.max(bearing.pause).max(PAUSE_MIN).saturating_mul(PAUSES_MISSED);
        let patience = if alert.is_some() { patience.max(ALERT_PATIENCE) } else { patience };
        if !is_same_damage(own, &heard) || own.time.since(heard.time) > patience {
            return None;
        }
        let is_scored = self.feature(&info.name, BearingFault::OuterRace.score_feature()).is_some();
        let is_shelved = self.ledger.shelves.get(&pair_key(&rule.name, &info.name)).is_some();
        let role = match alert {
            _ if !is_scored || is_shelved || sensor.silenced || watch.is_gated || watch.failed => Role::Witness,
            Some(alert) => Role::Alerting(alert.id),
            None if watch.judge.latch().is_worsening() => Role::Pending,
            None => Role::Witness,
        };
        Some(Neighbour { id: info.id, index, name: info.name.clone(), loudness: heard.loudness, role })
    }

    /// For an alert whose sensor has had no window since the start: what its stored features say.
    fn heard_before_restart(&self, alert: &Alert) -> Option<Heard> {
        let value = |feature| self.feature(&alert.sensor, feature).map(|reading| reading.raw);
        let db = |fault: &BearingFault| value(fault.score_feature()).unwrap_or_default();
        let fault = alert.fault.or_else(|| BearingFault::ALL.into_iter().max_by(|a, b| db(a).total_cmp(&db(b))))?;
        let line = self.feature(&alert.sensor, fault.features()[0])?;
        Some(Heard {
            condition: alert.condition,
            time: line.time,
            loudness: value(ENVELOPE_RMS).unwrap_or_default(),
            hz: line.raw,
            db: db(&fault),
            stated_rpm: value(STATED_RPM),
        })
    }

    /// Closes a quieter neighbour's alert, and says where it went.
    fn take_over(&mut self, rule: &RuleSettings, neighbour: &Neighbour, louder: &str, turn: &mut Turn<'_>) {
        let Role::Alerting(id) = neighbour.role else { return };
        self.log_undo(neighbour.id);
        self.sensors[neighbour.id.index()].watches[neighbour.index].judge.start_over(None, turn.now.uptime);
        self.ledger.withdraw(&pair_key(&rule.name, &neighbour.name), turn);
        if let Some(alert) = self.open_alert(id).cloned() {
            let comment = format!("{louder} hears the same damage louder, and has the alert");
            let note = Note { by: Some("millrace".to_owned()), comment: Some(comment) };
            self.act(alert, Action::Acknowledge, &note, turn).expect("an open alert can be acknowledged");
        }
    }

    fn watch_index(&self, id: SensorId, rule: &RuleSettings) -> Option<usize> {
        self.sensors[id.index()].watches.iter().position(|watch| watch.judge.is_of(rule))
    }

    fn active_alert(&self, rule: &RuleSettings, sensor: &str) -> Option<&Alert> {
        let key = pair_key(&rule.name, sensor);
        self.ledger.standing(&key).and(self.ledger.open_alerts.by_key(&key))
    }

    /// The latest reading of one of a waveform's features, if that has a value.
    pub(super) fn feature(&self, waveform: &str, feature: &str) -> Option<Reading> {
        let id = self.ids.get(format!("{waveform}/{feature}").as_str())?;
        self.slots[id.index()].latest.filter(|reading| reading.value().is_some())
    }
}
