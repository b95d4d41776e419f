//! The plant at a glance: every machine, worst first.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use millrace_net::access::Role;
use millrace_store::follow::{CatalogFeed, TableFeed};
use millrace_store::query::MachineRow;

use super::answer::{Delivery, respond_within};
use super::csv::Row;
use super::encoder::MemoryCost;
use super::routes::{Routes, route};
use super::schemas::Table;
use super::{Api, ApiError, Params, SensorFilter};

/// For a sensor's reading, its place in a map, and a machine of its own.
const SENSOR_BYTES: usize = 512;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, machine_states);
}

impl Row for MachineRow {
    const COLUMNS: &[&str] =
        &["machine", "level", "sensor", "alert", "excess", "sensors", "silent", "bad", "open", "unacknowledged"];
}

impl MemoryCost for MachineRow {
    fn heap_bytes(&self) -> usize {
        let tags = self.tags.iter().map(|(key, value)| 64 + key.len() + value.as_ref().map_or(0, String::len));
        let names = self.names.iter().flatten().chain(&self.sensor).map(|name| 24 + name.len());
        self.machine.len() + tags.chain(names).sum::<usize>()
    }
}

/// How each machine is, by its alerts and by whether its sensors report
#[utoipa::path(get, path = "/api/v1/machines",
    params(
        SensorFilter,
        ("machine" = Option<String>, Query, description = "Only this one, with the `names` of its sensors"),
        ("at" = Option<String>, Query, description = "As they were at this time"),
        Delivery,
    ),
    responses((status = 200, description = "Worst first and then by name, in one page", body = Table<MachineRow>)))]
async fn machine_states(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let only = params.text("machine")?.map(str::to_owned);
    let at = params.time("at")?;
    let now = params.now();
    let workers = if at.is_some() { &api.scans } else { &api.lookups };
    respond_within(&api, workers, &params, move |reader, _, allowance| {
        allowance.need(CatalogFeed(selector.clone()).changes_max(reader, 0)? * SENSOR_BYTES)?;
        Ok(reader.machines(&selector, only.as_deref(), at, now)?)
    })
    .await
}
