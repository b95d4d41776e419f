//! Tries a device or a map for the API. A probe may reach what a fragment may, and nothing more.

use std::sync::Arc;
use std::time::Duration;

use millrace_decode::{self as decode, Message};
use millrace_http::{ApiError, MapPreview, MapTrial, ModbusProbe, OpcuaProbe, PreviewedReading};
use millrace_modbus::{self as modbus, Endpoint, Extent};
use millrace_model::{Batch, Item, Otherwise, SensorType, Time};
use serde_json::{Value, json};

use crate::config::{Assembly, Config, Plugged};

const MODBUS_TIMEOUT: Duration = Duration::from_secs(1);
const MODBUS_TIMEOUT_MAX: Duration = Duration::from_secs(10);
const ROWS_MAX: usize = 1000;
/// For what one payload's readings may take, which a map can multiply.
const PREVIEW_BYTES_MAX: usize = 4 << 20;

pub(super) async fn modbus(probe: ModbusProbe, config: Arc<Config>) -> Result<Value, ApiError> {
    let endpoint: Endpoint = probe.url.parse().map_err(ApiError::bad_request)?;
    let unit_id = probe.unit_id.unwrap_or(1);
    endpoint.check_unit_id(unit_id).and_then(|()| endpoint.check_terminal(false)).map_err(ApiError::bad_request)?;
    let (table, address) = modbus::parse_ref(&probe.reference).map_err(ApiError::bad_request)?;
    let wanted = Extent::to_probe(table, address, probe.count).map_err(ApiError::bad_request)?;
    let timeout = probe.timeout.map_or(MODBUS_TIMEOUT, |timeout| timeout.0);
    if timeout.is_zero() || timeout > MODBUS_TIMEOUT_MAX {
        return Err(ApiError::bad_request("the timeout must be above 0, and 10s at most"));
    }
    // RTU replies carry no number, so the poller could take the probe's reply for its own.
    let mut polled = config.modbus.iter().filter_map(|link| link.endpoint().ok());
    if endpoint.is_rtu() && polled.any(|polled| polled.to_string() == endpoint.to_string()) {
        let remedy = "add the device with the registers that its datasheet gives";
        return Err(ApiError::conflict(format!("the gateway polls {endpoint}, and a bus has one master: {remedy}")));
    }
    let probed = modbus::probe(endpoint, unit_id, &wanted, timeout).await;
    probed.map(|probed| json!(probed)).map_err(|error| ApiError::device("probe_failed", error))
}

#[cfg(not(feature = "opcua"))]
pub(super) async fn opcua(_: OpcuaProbe, _: Arc<Config>) -> Result<Value, ApiError> {
    Err(ApiError::bad_request("this gateway was built without OPC UA"))
}

#[cfg(feature = "opcua")]
pub(super) async fn opcua(probe: OpcuaProbe, files: Arc<Config>) -> Result<Value, ApiError> {
    use millrace_model::settings::Problems;
    use millrace_opcua::{ClientError, ProbeQuery, ServerSettings};

    let mut server = ServerSettings {
        connection: probe.connection,
        security: serde_json::from_value(json!(probe.security)).map_err(ApiError::bad_request)?,
        mode: serde_json::from_value(json!(probe.mode)).map_err(ApiError::bad_request)?,
        trust: probe.trust,
        ..ServerSettings::new("probe", &probe.url.unwrap_or_default())
    };
    let mut problems = Problems::default();
    files.confine_server(&mut server, &mut problems);
    server.check_connection(&mut problems);
    if let Some(problem) = problems.0.first() {
        return Err(ApiError::bad_request(&problem.message));
    }
    let start = probe.browse.unwrap_or_else(|| "Objects".to_owned());
    let query = ProbeQuery { start, depth: probe.depth.or(Some(1)), variables_max: ROWS_MAX };
    match millrace_opcua::probe(&server, &files.data_dir.0.join(millrace_opcua::FOLDER), &query).await {
        Ok(listing) => Ok(json!(listing)),
        Err(error @ ClientError::Untrusted { .. }) => Err(ApiError::device("untrusted", error)),
        Err(error) => Err(ApiError::device("probe_failed", error)),
    }
}

pub(super) fn preview_map(trial: &MapTrial, payload: &[u8], in_force: &Assembly) -> Result<MapPreview, ApiError> {
    let others = trial.name.as_deref().map(|name| in_force.without(name));
    let name = trial.name.as_deref().unwrap_or("preview");
    let config = others.as_ref().unwrap_or(in_force).try_adding(name, &trial.toml, Plugged::Sometime);
    let config = config.map_err(ApiError::bad_config)?;

    let decoder = config.mqtt.decoder();
    let mut batch = Batch::new();
    batch.limit_to(PREVIEW_BYTES_MAX);
    decoder.decode(Message { topic: &trial.topic, payload, replayed: false, now: Time::now() }, &mut batch);
    let settings = config.derive();
    let plausible = Time::DEVICE_CLOCK_MIN..=decode::backfill_until(Time::now(), config.store.max_future.0);
    let readings = batch.items().take(ROWS_MAX).map(|item| {
        let meta = settings.meta(item.sensor());
        let mut row = previewed(item, meta.kind == Some(SensorType::Text));
        row.unit = meta.unit.or(row.unit);
        if row.time.is_some_and(|time| !plausible.contains(&time)) {
            row.remark.get_or_insert_with(|| "its clock is wrong, so it would get the time of its arrival".to_owned());
        }
        row
    });
    let rejections = batch.receipt.errors.iter().map(|rejection| rejection.message.clone()).collect();
    Ok(MapPreview { route: decoder.route(&trial.topic), readings: readings.collect(), count: batch.len(), rejections })
}

fn previewed(item: Item<'_>, keeps_text: bool) -> PreviewedReading {
    let (sensor, unit) = (item.sensor().to_owned(), item.hint().unit);
    let mut row = PreviewedReading { sensor, unit, time: None, value: None, text: None, samples: None, remark: None };
    let text = item.new_text();
    if let Some(reading) = item.reading().filter(|_| !keeps_text || text.is_none()) {
        row.time = reading.time;
        row.value = (!reading.quality.is_bad()).then_some(reading.value);
        row.remark = reading.quality.reason().map(|why| format!("{} ({})", reading.quality.as_str(), why.as_str()));
    } else if let Some(new) = text {
        row.time = new.time;
        row.text = Some(new.text.to_owned());
        row.remark = match new.otherwise {
            _ if keeps_text => None,
            Otherwise::Reject { why, .. } => Some(format!("rejected: {why}")),
            _ => Some("not stored, since its sensor's type is not text".to_owned()),
        };
    } else if let Some(waveform) = item.waveform() {
        row.time = waveform.time;
        row.samples = Some(waveform.samples.len());
    }
    row
}
