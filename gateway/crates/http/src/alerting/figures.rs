//! How the alarm system is doing: the alerts' episodes, and the open alerts counted by machine.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use millrace_model::Alert;
use millrace_net::access::Role;
use millrace_store::query::{AlertQuery, AlertRow, Episode, MachineAlerts};

use crate::answer::{Delivery, respond};
use crate::csv::Row;
use crate::encoder::MemoryCost;
use crate::routes::{Routes, route};
use crate::schemas::Table;
use crate::{Api, ApiError, Params, SensorFilter, TimeRange};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, episodes);
    route!(routes, Role::Read, machines);
}

impl Row for AlertRow {
    const COLUMNS: &[&str] = Alert::COLUMNS;
}

impl MemoryCost for AlertRow {
    fn working_bytes(rows: usize) -> usize {
        Alert::working_bytes(rows)
    }

    fn heap_bytes(&self) -> usize {
        self.alert.heap_bytes()
    }
}

#[rustfmt::skip]
impl Row for Episode {
    const COLUMNS: &[&str] = &[
        "id", "alert", "rule", "sensor", "raised_at", "cleared_at", "severity", "condition", "value", "unit", "limit",
        "message", "shelved", "acknowledged_at", "acknowledged_by",
    ];
}

impl MemoryCost for Episode {
    fn working_bytes(rows: usize) -> usize {
        Alert::working_bytes(rows)
    }

    fn heap_bytes(&self) -> usize {
        self.rule.len() + self.sensor.len() + self.message.len() + 64
    }
}

impl Row for MachineAlerts {
    const COLUMNS: &[&str] =
        &["machine", "open", "active", "unacknowledged", "shelved", "held", "severity", "unacknowledged_severity"];
}

impl MemoryCost for MachineAlerts {
    fn heap_bytes(&self) -> usize {
        self.machine.len()
    }
}

/// Each time that an alert was active, with its own times, severity and value
#[utoipa::path(get, path = "/api/v1/alerts/episodes",
    params(
        SensorFilter,
        ("at" = Option<String>, Query, description = "The episodes as they stood at this time"),
        TimeRange,
        Delivery,
    ),
    responses((status = 200, description = "Those that overlap the range, by sensor and time", body = Table<Episode>)))]
async fn episodes(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let during = Some(params.range()?.span());
    let query = AlertQuery { selector: params.selector()?, at: params.time("at")?, all: true, during };
    respond(&api, &api.scans, &params, move |reader, page| reader.alert_episodes(&query, page)).await
}

/// The open alerts, counted by machine
#[utoipa::path(get, path = "/api/v1/alerts/machines", params(SensorFilter, Delivery),
    responses((status = 200, description = "Every machine that has one, in one page", body = Table<MachineAlerts>)))]
async fn machines(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    respond(&api, &api.lookups, &params, move |reader, _| reader.alerts_by_machine(&selector)).await
}
