//! The open alerts joined with the present: each with its sensor's machine and latest reading, or counted by machine.

use std::collections::BTreeMap;

use millrace_model::{Alert, DefinitionKind, Matcher, Selector, Severity, Tags, machine_of};
use serde::Serialize;
use utoipa::ToSchema;

use super::{AlertQuery, Answer, Page, Queried, Reader, ReadingRow};
use crate::tables::Tables;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AlertRow {
    #[serde(flatten)]
    pub alert: Alert,
    /// Of a held alert, or with `present=true`: the latest reading of the sensor whose trend shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub present: Option<ReadingRow>,
}

/// The open alerts of one machine.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct MachineAlerts {
    /// For the alert of a source, its name.
    pub machine: String,
    pub open: usize,
    pub active: usize,
    pub unacknowledged: usize,
    pub shelved: usize,
    pub held: usize,
    /// The highest among those that are active and not shelved.
    pub severity: Option<Severity>,
    /// The highest among those that are neither acknowledged nor shelved.
    pub unacknowledged_severity: Option<Severity>,
}

impl MachineAlerts {
    fn add(&mut self, alert: &Alert) {
        self.open += 1;
        self.active += usize::from(alert.active);
        self.unacknowledged += usize::from(!alert.acknowledged);
        self.shelved += usize::from(alert.shelved);
        self.held += usize::from(alert.held);
        let severity = (!alert.shelved).then_some(alert.severity);
        self.severity = self.severity.max(severity.filter(|_| alert.active));
        self.unacknowledged_severity = self.unacknowledged_severity.max(severity.filter(|_| !alert.acknowledged));
    }
}

fn machine<'a>(tables: &'a Tables, alert: &'a Alert) -> &'a str {
    match tables.names.get(&*alert.sensor) {
        _ if alert.condition.is_of_source() => &alert.sensor,
        Some(id) => tables.sensors[id.index()].info.machine(),
        None => machine_of(&alert.sensor, Tags::NONE),
    }
}

impl Reader {
    /// As [`Reader::alerts`], with what their sensors read at present: for the open alerts that are held, or `for_each`.
    pub fn alert_rows(&self, query: &AlertQuery, for_each: bool, page: &Page) -> Queried<Answer<AlertRow>> {
        let Answer { stream_id, offset, rows, next, complete_from, gaps, .. } = self.alerts(query, page)?;
        let tables = &self.state()?.tables;
        let present = |alert: &Alert| {
            let sensor = alert.evidence.as_ref().map_or(&alert.sensor, |evidence| &evidence.sensor);
            let id = tables.names.get(&**sensor).filter(|_| !alert.condition.is_of_source())?;
            ReadingRow::latest(&tables.sensors[id.index()])
        };
        let is_wanted = |alert: &Alert| for_each || (alert.held && !query.all && query.at.is_none());
        let rows = rows
            .into_iter()
            .map(|alert| AlertRow { present: is_wanted(&alert).then(|| present(&alert)).flatten(), alert });
        Ok(Answer { next, complete_from, gaps, ..Answer::at(stream_id, offset, rows.collect()) })
    }

    /// By machine, in one page. From memory.
    pub fn alerts_by_machine(&self, selector: &Selector) -> Queried<Answer<MachineAlerts>> {
        let sensors = Matcher::new(selector);
        let open = Vec::from_iter(self.state()?.tables.open_alerts.values().map(|(_, event)| event.clone()));
        let chosen = Vec::from_iter(open.iter().map(|event| &event.alert).filter(|it| sensors.matches(&it.sensor)));
        let state = self.state()?;
        let mut machines = BTreeMap::<&str, MachineAlerts>::new();
        for alert in chosen {
            machines.entry(machine(&state.tables, alert)).or_default().add(alert);
        }
        let rows = machines.into_iter().map(|(name, counts)| MachineAlerts { machine: name.to_owned(), ..counts });
        Ok(Answer::new(&state, rows.collect()))
    }

    /// Differs from before whenever a rule or an override has been set or dropped. From memory.
    pub fn rules_version(&self) -> Queried<String> {
        let mut in_force = self.definitions(DefinitionKind::Rule)?.rows;
        in_force.extend(self.definitions(DefinitionKind::Override)?.rows);
        let newest = in_force.iter().map(|(offset, _)| *offset).max().unwrap_or_default();
        Ok(format!("{newest}-{}", in_force.len()))
    }
}
