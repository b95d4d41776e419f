//! How each machine is, at present or at a past moment, and which is worst.
//!
//! Every sensor and every open alert is a concern of its machine, and a machine is as bad as its worst concern. Of two
//! at one level, the unacknowledged is worse, and then the one that is further beyond its limit.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use millrace_derive::rules::RuleKind;
use millrace_model::{Alert, Condition, Quality, Reason, Selector, SensorInfo, Severity, Tags, Time, machine_of};
use serde::Serialize;
use utoipa::ToSchema;

use super::{AlertQuery, Answer, Page, Queried, Reader, ReadingRow};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = MachineLevel)]
pub enum Level {
    #[default]
    Ok,
    /// An alert of that severity, or one that is shelved, or has cleared and is unacknowledged.
    Info,
    Uncertain,
    /// Retention has taken a sensor's reading of that moment.
    Unknown,
    /// A sensor has stopped reporting, or has never begun.
    Silent,
    Bad,
    Warning,
    Critical,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct MachineRow {
    pub machine: String,
    pub level: Level,
    /// The sensor that shows what is worst about it. Null if it is `ok`.
    pub sensor: Option<String>,
    /// The id of the alert that gives it its level, if one does.
    pub alert: Option<u64>,
    /// How far that alert's sensor is beyond its limit, as a share of the limit.
    pub excess: Option<f64>,
    pub sensors: usize,
    /// Of its sensors: those that are silent, have never reported, or are unknown.
    pub silent: usize,
    pub bad: usize,
    /// Its open alerts, with that of a source which stands for its sensors.
    pub open: usize,
    /// Those that are neither acknowledged nor shelved.
    pub unacknowledged: usize,
    /// Its sensors' tags. Null where they differ.
    pub tags: BTreeMap<String, Option<String>>,
    /// Its sensors, if it was asked for by name. At a past time, those that had reported, even if deleted since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub names: Option<Vec<String>>,
    /// Whether its worst concern is an alert that waits for a person.
    #[serde(skip)]
    is_waiting: bool,
}

#[derive(Clone, Copy, Default)]
struct Urgency {
    level: Level,
    is_waiting: bool,
    excess: Option<f64>,
}

impl Urgency {
    fn compare(self, other: Urgency) -> Ordering {
        let excess = |urgency: Urgency| urgency.excess.unwrap_or(0.0);
        let coarse = (self.level, self.is_waiting).cmp(&(other.level, other.is_waiting));
        coarse.then(excess(self).total_cmp(&excess(other)))
    }
}

impl MachineRow {
    fn urgency(&self) -> Urgency {
        Urgency { level: self.level, is_waiting: self.is_waiting, excess: self.excess }
    }

    fn consider(&mut self, urgency: Urgency, sensor: &str, alert: Option<u64>) {
        // An alert says more than a reading that is as bad.
        let order = urgency.compare(self.urgency()).then(alert.is_some().cmp(&self.alert.is_some()));
        if order.is_gt() {
            self.level = urgency.level;
            self.is_waiting = urgency.is_waiting;
            self.excess = urgency.excess;
            self.sensor = Some(sensor.to_owned());
            self.alert = alert;
        }
    }

    fn add_sensor(&mut self, sensor: &SensorInfo, level: Level) {
        self.sensors += 1;
        self.silent += usize::from(matches!(level, Level::Silent | Level::Unknown));
        self.bad += usize::from(level == Level::Bad);
        for (key, value) in sensor.meta.tags.iter() {
            let shared = self.tags.entry(key.clone()).or_insert_with(|| Some(value.clone()));
            shared.take_if(|shared| shared.as_str() != value.as_str());
        }
        self.consider(Urgency { level, ..Urgency::default() }, &sensor.name, None);
    }

    fn add_alert(&mut self, alert: &Alert, sensor: &str, value: Option<f64>) {
        let is_waiting = !alert.acknowledged && !alert.shelved;
        self.open += 1;
        self.unacknowledged += usize::from(is_waiting);
        let level = match alert.severity {
            _ if !alert.active || alert.shelved => Level::Info,
            Severity::Info => Level::Info,
            Severity::Warning => Level::Warning,
            Severity::Critical => Level::Critical,
        };
        self.consider(Urgency { level, is_waiting, excess: excess(alert, value) }, sensor, Some(alert.id));
    }
}

fn excess(alert: &Alert, value: Option<f64>) -> Option<f64> {
    let limit = alert.limit.filter(|_| alert.active)?;
    let beyond = match alert.condition {
        Condition::Low | Condition::LowLow => limit - value?,
        _ => value? - limit,
    };
    let share = if limit == 0.0 { beyond } else { beyond / limit.abs() };
    Some(share.clamp(0.0, f64::MAX))
}

fn level_of(row: &ReadingRow) -> Level {
    match row.reading.quality {
        // A feature that needs the shaft's speed cannot be had of a machine at rest, which says nothing of the sensor.
        Quality::Bad(Reason::Stopped | Reason::NoSpeed | Reason::Resolution) if row.sensor.feature && !row.silent => {
            Level::Ok
        }
        Quality::Bad(_) if !row.sensor.feature || !row.silent => Level::Bad,
        _ if row.silent => Level::Silent,
        Quality::Uncertain(_) => Level::Uncertain,
        _ => Level::Ok,
    }
}

#[derive(Default)]
struct Machines(BTreeMap<String, MachineRow>);

impl Machines {
    fn row(&mut self, machine: &str) -> &mut MachineRow {
        let new = || MachineRow { machine: machine.to_owned(), ..MachineRow::default() };
        self.0.entry(machine.to_owned()).or_insert_with(new)
    }
}

impl Reader {
    /// The catalog's sensors that have no reading.
    fn unheard(&self, selector: &Selector) -> Queried<Vec<Arc<SensorInfo>>> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        let unheard = selection.rows_from(&state.tables, "").filter(|row| row.is_live() && row.latest().is_none());
        Ok(unheard.map(|row| row.info.clone()).collect())
    }

    fn open_alerts_at(&self, selector: &Selector, at: Option<Time>) -> Queried<Vec<Alert>> {
        let query = AlertQuery { selector: selector.clone(), at, all: false, during: None };
        let mut alerts = Vec::new();
        let mut cursor = None;
        loop {
            let page = self.alerts(&query, &Page::new(Some(Page::LIMIT_MAX), cursor))?;
            alerts.extend(page.rows);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(alerts);
            }
        }
    }

    /// Every machine or `only` one, worst first and then by name, in one page. The present comes from memory.
    pub fn machines(
        &self,
        selector: &Selector,
        only: Option<&str>,
        at: Option<Time>,
        now: Time,
    ) -> Queried<Answer<MachineRow>> {
        let (readings, unheard) = match at {
            Some(_) => (self.snapshot_with_silence(selector, at, None, now)?, Vec::new()),
            None => (self.latest(selector)?, self.unheard(selector)?),
        };
        let mut machines = Machines::default();
        let mut sensors = HashMap::<&str, (&SensorInfo, Option<f64>)>::new();
        for row in &readings.rows {
            machines.row(row.sensor.machine()).add_sensor(&row.sensor, level_of(row));
            sensors.insert(&*row.sensor.name, (&*row.sensor, row.reading.value()));
        }
        let mut lacking = Vec::from_iter(unheard.into_iter().map(|sensor| (sensor, Level::Silent)));
        for name in readings.unknown.iter().flatten() {
            lacking.extend(self.sensor(name)?.map(|row| (row.info, Level::Unknown)));
        }
        for (sensor, level) in &lacking {
            machines.row(sensor.machine()).add_sensor(sensor, *level);
            sensors.insert(&*sensor.name, (&**sensor, None));
        }

        // Other rules hold something else than the reading itself against their limit, such as its rate.
        let settings = self.shared_state.settings.lock().clone();
        let direct = settings.rules.iter().filter(|rule| matches!(rule.kind, RuleKind::Threshold | RuleKind::Iso20816));
        let direct = HashSet::<&str>::from_iter(direct.map(|rule| rule.name.as_str()));
        for alert in &self.open_alerts_at(selector, at)? {
            if alert.condition.is_of_source() {
                let names = alert.stands_for.iter().flat_map(|stood_for| &stood_for.names);
                let behind = names.filter_map(|name| sensors.get(name.as_str()));
                let by_machine = BTreeMap::from_iter(behind.map(|(sensor, _)| (sensor.machine(), &sensor.name)));
                for (machine, sensor) in by_machine {
                    machines.row(machine).add_alert(alert, sensor, None);
                }
                continue;
            }
            let own = sensors.get(alert.sensor.as_str());
            let machine = own.map_or_else(|| machine_of(&alert.sensor, Tags::NONE), |(sensor, _)| sensor.machine());
            let shown = alert.evidence.as_ref().map_or(&alert.sensor, |evidence| &evidence.sensor);
            let reading = own.and_then(|(_, value)| *value).filter(|_| direct.contains(alert.rule.as_str()));
            machines.row(machine).add_alert(alert, shown, reading.or(alert.value));
        }

        let mut rows = Vec::from_iter(machines.0.into_values());
        if let Some(only) = only {
            rows.retain(|row| row.machine == only);
            let own = sensors.iter().filter(|(_, (sensor, _))| sensor.machine() == only);
            let mut names = Vec::from_iter(own.map(|(name, _)| (*name).to_owned()));
            names.sort_unstable();
            if let Some(row) = rows.first_mut() {
                row.names = Some(names);
            }
        }
        rows.sort_by(|a, b| b.urgency().compare(a.urgency()));
        let mut answer = Answer::at(readings.stream_id, readings.offset, rows);
        answer.complete_from = readings.complete_from;
        answer.gaps = readings.gaps.clone();
        Ok(answer)
    }
}
