//! Readings in: the gateway's own route, and InfluxDB's write API.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use millrace_decode::calendar::{DateOrder, Style};
use millrace_decode::csv::{self, DecimalMark};
use millrace_decode::{self as decode, Message, Precision};
use millrace_model::{Batch, Receipt, Time};
use millrace_net::access::Role;
use millrace_status::{self as status, SourceKind};

use super::decoding::{self, Decode, Decoded};
use super::influx::{InfluxError, InfluxErrorV2};
use super::routes::{Routes, route};
use super::{Api, ApiError, Caller, Params, Payload};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Ingest, post_readings);
    route!(routes, Role::Ingest, influx_write);
    route!(routes, Role::Ingest, influx_write_v2);
}

/// Store readings and waveforms
///
/// The answer comes once they are on disk.
#[utoipa::path(post, path = "/api/v1/readings",
    params(
        ("sensor" = Option<String>, Query, description = "Stands in for the MQTT topic in the default mapping"),
        ("topic" = Option<String>, Query, description = "Read the body as an MQTT message on this topic, maps included"),
        ("history" = Option<bool>, Query, description = "Run no rules, and reject wrong times. CSV is always history"),
        ("evict" = Option<bool>, Query, description = "Let history evict newer readings, instead of a 507"),
        ("timezone" = Option<String>, Query, description = "For CSV: the zone of times that name none"),
        ("date_order" = Option<String>, Query, description = "For CSV: dmy, mdy or ymd, where that is ambiguous"),
        ("time_format" = Option<String>, Query, description = "For CSV: a strptime pattern, or `excel`"),
        ("time_unit" = Option<String>, Query, description = "For CSV: the unit of epoch numbers"),
        ("delimiter" = Option<String>, Query, description = "For CSV: one character, or `tab`"),
        ("decimal" = Option<String>, Query, description = "For CSV: `point` or `comma`"),
        ("header_row" = Option<u64>, Query, description = "For CSV: the line of the titles, or 0"),
        ("time_column" = Option<Vec<String>>, Query, description = "For CSV: a column's title, or its number from 1"),
        ("name_column" = Option<Vec<String>>, Query, description = "For CSV: a part of the sensor's name, or `none`"),
        ("value_column" = Option<Vec<String>>, Query, description = "For CSV: the only columns of values to read"),
        ("quality_column" = Option<String>, Query, description = "For CSV: the column of qualities, or `none`"),
        ("good_quality" = Option<Vec<String>>, Query, description = "For CSV: the quality codes that mean good"),
        ("encoding" = Option<String>, Query, description = "For CSV: a label such as windows-1250"),
    ),
    request_body(description = "A number, JSON, JSON Lines, binary frames, SenML or CSV, up to 16 MiB; may be gzipped",
        content((Object = "application/json"), (Object = "application/senml+json"), (String = "text/csv"), ("application/octet-stream"))),
    responses(
        (status = 200, description = "All is stored", body = Receipt),
        (status = 422, description = "Some was rejected, and the rest is stored", body = Receipt),
    ))]
async fn post_readings(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    headers: HeaderMap,
    payload: Payload,
) -> Result<(StatusCode, Json<Receipt>), ApiError> {
    let sensor = params.text("sensor")?.map(str::to_owned);
    let history = params.flag("history")?;
    let format = BodyFormat::of(&headers, &params)?;
    let topic = params.text("topic")?.or(sensor.as_deref()).map(str::to_owned);
    let shown_topic = topic.clone().unwrap_or_else(|| "/api/v1/readings".to_owned());
    let now = Time::now();
    let until = decode::backfill_until(now, api.max_future);
    let is_backfill = history || matches!(format, BodyFormat::Table(_));
    let evict = params.flag("evict")?;
    let setup = api.setup();
    let decode = move |content: &[u8], batch: &mut Batch| {
        batch.evict = evict;
        let message = Message { topic: topic.as_deref().unwrap_or_default(), payload: content, replayed: false, now };
        match &format {
            BodyFormat::Mapped => setup.decoder.decode_body(message, history.then_some(until), batch),
            BodyFormat::Senml => decode::senml_pack(message, history.then_some(until), batch),
            BodyFormat::Table(options) => decode::csv_table(content, (**options).clone(), until, batch),
            BodyFormat::Default if history => decode::backfill(content, sensor.as_deref(), until, batch),
            BodyFormat::Default => decode::default_mapping(content, sensor.as_deref(), batch),
        }
    };
    let receipt = store(&api, &caller, shown_topic, payload, is_backfill, decode).await?;
    Ok((if receipt.rejected == 0 { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY }, Json(receipt)))
}

/// How a body of readings is read.
enum BodyFormat {
    Default,
    /// As an MQTT message on the request's `topic`.
    Mapped,
    Senml,
    Table(Box<csv::Options>),
}

impl BodyFormat {
    fn of(headers: &HeaderMap, params: &Params) -> Result<BodyFormat, ApiError> {
        let stated = params.choice("format", &[("json", "application/json"), ("csv", "text/csv")])?;
        if params.parse("topic", decode::topic::check_name)?.is_some() {
            if stated.is_some() || params.text("sensor")?.is_some() {
                return Err(ApiError::bad_request("with `topic` the maps decide: leave out `sensor` and `format`"));
            }
            return Ok(BodyFormat::Mapped);
        }
        let sent = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        Ok(match &*stated.or(sent).unwrap_or_default().trim().to_ascii_lowercase() {
            "text/csv" | "text/tab-separated-values" => BodyFormat::Table(Box::new(table_options(params)?)),
            "application/senml+json" | "application/sensml+json" => BodyFormat::Senml,
            _ => BodyFormat::Default,
        })
    }
}

fn table_options(params: &Params) -> Result<csv::Options, ApiError> {
    let orders = [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy), ("ymd", DateOrder::Ymd)];
    let style = Style {
        zone: params.parse("timezone", str::parse)?,
        date_order: params.choice("date_order", &orders)?,
        epoch_unit: params.parse("time_unit", str::parse)?,
        format: params.text("time_format")?.map(str::to_owned),
    };
    let all = |name| params.all(name).map(str::to_owned).collect();
    let choices = csv::Choices {
        time_column: all("time_column"),
        name_column: all("name_column"),
        value_column: all("value_column"),
        quality_column: params.text("quality_column")?.map(str::to_owned),
        good_quality: params.all("good_quality").flat_map(|codes| codes.split(',')).map(str::to_owned).collect(),
        header_row: params.parse("header_row", str::parse)?,
    };
    Ok(csv::Options {
        sensor: params.text("sensor")?.unwrap_or_default().to_owned(),
        style,
        delimiter: params.parse("delimiter", str::parse)?,
        decimal: params.choice("decimal", &[("point", DecimalMark::Point), ("comma", DecimalMark::Comma)])?,
        encoding: params.parse("encoding", decode::text::encoding)?,
        choices,
        asked_by: csv::Asker::Request,
        ..csv::Options::default()
    })
}

/// InfluxDB 1.x write API
#[utoipa::path(post, path = "/write",
    params(("precision" = Option<String>, Query, description = "ns, us, ms, s, m or h; left out, told from the size")),
    request_body(description = "Line protocol, up to 16 MiB; may be gzipped", content((String = "text/plain"))),
    responses(
        (status = 204, description = "All is on disk"),
        (status = 400, description = "Some lines were rejected, and the rest are stored", body = InfluxError),
    ))]
async fn influx_write(State(api): State<Arc<Api>>, caller: Caller, params: Params, payload: Payload) -> Response {
    write_lines(&api, &caller, &params, payload).await.map(|()| StatusCode::NO_CONTENT).into_response()
}

/// InfluxDB 2.x write API
#[utoipa::path(post, path = "/api/v2/write",
    params(("precision" = Option<String>, Query, description = "ns, us, ms or s; left out, told from the size")),
    request_body(description = "Line protocol, up to 16 MiB; may be gzipped", content((String = "text/plain"))),
    responses(
        (status = 204, description = "All is on disk"),
        (status = 400, description = "Some lines were rejected, and the rest are stored", body = InfluxErrorV2),
    ))]
async fn influx_write_v2(api: State<Arc<Api>>, caller: Caller, params: Params, payload: Payload) -> Response {
    influx_write(api, caller, params, payload).await
}

async fn write_lines(api: &Api, caller: &Caller, params: &Params, payload: Payload) -> Result<(), ApiError> {
    // InfluxDB's Go client sends the parameter even when it is empty.
    let precision =
        params.parse("precision", |text| (!text.is_empty()).then(|| text.parse::<Precision>()).transpose())?;
    // The `$` keeps a map for all MQTT topics from matching.
    let database = params.all("db").chain(params.all("bucket")).next().unwrap_or_default();
    let topic = format!("$write/{database}");
    let setup = api.setup();
    let now = Time::now();
    let decode = move |content: &[u8], batch: &mut Batch| {
        let message = Message { topic: &topic, payload: content, replayed: false, now };
        setup.decoder.decode_write(message, precision.flatten(), batch)
    };
    let receipt = store(api, caller, "/write".to_owned(), payload, false, decode).await?;
    let Some(first) = receipt.errors.first() else { return Ok(()) };
    // A client sends the batch again for ever unless it finds InfluxDB's words for a bad line.
    let line = first.line.map(|line| format!("line {line}: unable to parse: ")).unwrap_or_default();
    let message = format!("partial write: {line}{} dropped={}", first.message, receipt.rejected);
    Err(ApiError::new(StatusCode::BAD_REQUEST, "invalid", message))
}

/// Decodes a body, and waits until what it holds is on disk.
async fn store(
    api: &Api,
    caller: &Caller,
    topic: String,
    payload: Payload,
    is_backfill: bool,
    decode: impl Decode,
) -> Result<Receipt, ApiError> {
    let source = api.status.source(SourceKind::Http, &caller.name());
    source.set_state(status::State::Up);
    let inlet = api.engine.ingest().inlet(source.clone(), api.setup().settings.source_sensors_max);
    let report = |error: &ApiError| source.error(&error.message);
    let Decoded { batch, reservation, content_bytes, rejection } =
        decoding::decode(api, payload, is_backfill, decode).await.inspect_err(report)?;
    source.saw(1, content_bytes as u64);
    if let Some((excerpt, reason)) = rejection {
        source.show_rejected(&topic, &excerpt, &reason);
    }
    caller.grant.confine(&batch, 0).map_err(ApiError::forbidden).inspect_err(report)?;
    let unreadable = batch.receipt.errors.len();
    let ticket = inlet.submit_reserved(batch, reservation).await;
    let receipt = ticket.await?;
    let untaken = receipt.untaken_text.as_deref().and_then(|text| Some((&text.text, text.rejection.as_ref()?)));
    if let Some((text, reason)) = untaken {
        source.show_rejected(&topic, text.as_bytes(), reason);
    }
    let mut refused = receipt.errors.iter().skip(unreadable);
    if let Some(refused) = refused.find(|error| untaken.is_none_or(|(_, reason)| *reason != error.message)) {
        source.error(format!("{topic}: {}", refused.message));
    }
    Ok(receipt)
}
