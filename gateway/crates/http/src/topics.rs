//! What has lately arrived over MQTT, as it arrived: the material for writing a map.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use millrace_decode::topic;
use millrace_model::Time;
use millrace_net::access::Role;
use millrace_status::PayloadSample;
use serde::Serialize;
use utoipa::ToSchema;

use super::routes::{Routes, route};
use super::{Api, ApiError, Params};

pub(super) fn routes(routes: &mut Routes) {
    // Payloads may hold anything, also on topics that a reader's token may not subscribe to.
    route!(routes, Role::Admin, mqtt_topics);
}

#[derive(Serialize, ToSchema)]
struct TopicSample {
    topic: String,
    /// When the payload arrived.
    time: Time,
    /// The size of the whole payload.
    bytes: usize,
    /// `text` if the payload is UTF-8, else `hex`.
    encoding: &'static str,
    payload: String,
    /// Whether `payload` is only the first 32 KiB.
    truncated: bool,
}

impl TopicSample {
    fn new(sample: &PayloadSample) -> TopicSample {
        let PayloadSample { topic, time, bytes, start } = sample;
        let truncated = start.len() < *bytes;
        let (encoding, payload) = match str::from_utf8(start) {
            // The cut may have split a character.
            Err(error) if error.error_len().is_some() || !truncated => ("hex", hex::encode(start)),
            _ => ("text", String::from_utf8_lossy(start).into_owned()),
        };
        TopicSample { topic: topic.to_string(), time: *time, bytes: *bytes, encoding, payload, truncated }
    }
}

#[derive(Serialize, ToSchema)]
struct TopicSamples {
    rows: Vec<TopicSample>,
}

/// The latest payload of up to 1,000 MQTT topics that were heard since the start
#[utoipa::path(get, path = "/api/v1/mqtt/topics",
    params(("topic" = Option<String>, Query, description = "An MQTT topic filter; left out, it means all")),
    responses((status = 200, description = "By topic", body = TopicSamples)))]
async fn mqtt_topics(State(api): State<Arc<Api>>, params: Params) -> Result<Json<TopicSamples>, ApiError> {
    let filter = params.parse("topic", |filter| topic::check_filter(filter).map(|()| filter.to_owned()))?;
    let mut samples = api.status.payloads().samples();
    samples.retain(|sample| filter.as_ref().is_none_or(|filter| topic::matches(filter, &sample.topic)));
    Ok(Json(TopicSamples { rows: samples.iter().map(|sample| TopicSample::new(sample)).collect() }))
}
