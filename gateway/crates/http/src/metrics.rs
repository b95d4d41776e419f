//! `/metrics`, in Prometheus's text format. Each scrape reads the store's and the sources' own counters.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use millrace_memory::MemoryUse;
use millrace_model::Time;
use millrace_net::access::Role;
use millrace_status::{self as status, SourceKind, SourceReport};
use millrace_store::engine::Stats;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::routes::{Routes, route};
use super::{Api, ApiError};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, metrics);
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics",
    responses((status = 200, description = "OpenMetrics text", content_type = "application/openmetrics-text")))]
async fn metrics(State(api): State<Arc<Api>>) -> Result<impl IntoResponse, ApiError> {
    let engine = api.engine.clone();
    let status = api.status.clone();
    let encode = move || {
        let mut registry = Registry::default();
        let mut page = String::new();
        let device_bytes_written = engine.shared_state().volume.device_bytes_written();
        let scrape = Scrape {
            device_bytes_written,
            is_healthy: engine.health().is_ok(),
            store: engine.stats(),
            sources: status.reports(),
        };
        registry.register_collector(Box::new(scrape));
        text::encode(&mut page, &registry).map_err(ApiError::internal)?;
        Ok(page)
    };
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], api.lookups.run(encode).await?))
}

#[derive(Debug)]
struct Scrape {
    is_healthy: bool,
    store: Stats,
    device_bytes_written: Option<u64>,
    sources: Vec<SourceReport>,
}

type Labels = Vec<(&'static str, String)>;
type Sample = (Labels, f64);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut emit = |name: &str, kind: MetricType, help: &str, samples: Vec<Sample>| {
            let name = format!("millrace_{name}");
            let mut metric = encoder.encode_descriptor(&name, help, None, kind)?;
            let mut sums = BTreeMap::<Labels, f64>::new();
            samples.into_iter().for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
            sums.iter().try_for_each(|(labels, value)| {
                let encode = |metric: &mut prometheus_client::encoding::MetricEncoder| match kind {
                    Counter => metric.encode_counter::<NoLabelSet, _, f64>(value, None),
                    _ => metric.encode_gauge(value),
                };
                if labels.is_empty() { encode(&mut metric) } else { encode(&mut metric.encode_family(labels)?) }
            })
        };
        self.store_metrics(&mut emit)?;
        self.memory_metrics(&mut emit)?;
        self.source_metrics(&mut emit)
    }
}

type Emit<'a> = &'a mut dyn FnMut(&str, MetricType, &str, Vec<Sample>) -> fmt::Result;

impl Scrape {
    fn store_metrics(&self, emit: Emit<'_>) -> fmt::Result {
        let store = &self.store;
        let count = |number: u64| Some(number as f64);
        let seconds = |time: Option<Time>| time.map(|time| time.0 as f64 / 1e9);
        let span = store.retained_from.zip(store.retained_to).map(|(from, to)| to.since(from).as_secs_f64());
        for (name, kind, value, help) in [
            ("healthy", Gauge, count(self.is_healthy.into()), "1 while able to store"),
            ("uptime_seconds", Gauge, Some(store.uptime_seconds), "Time since the start"),
            ("resident_bytes", Gauge, resident_bytes(), "Memory that the process holds"),
            ("offset", Gauge, count(store.offset), "The newest durable event"),
            ("evicted_offset", Gauge, count(store.evicted_up_to), "Events up to here are evicted"),
            ("sensors", Gauge, count(store.sensors as u64), "Sensors in the catalog"),
            ("open_alerts", Gauge, count(store.open_alerts as u64), "Alerts that are active or unacknowledged"),
            ("segments", Gauge, count(store.segments as u64), "Sealed segments"),
            ("retained_readings", Gauge, count(store.readings_retained), "Readings on disk"),
            ("retained_from_seconds", Gauge, seconds(store.retained_from), "Arrival of the oldest retained event"),
            ("retained_span_seconds", Gauge, span.or(Some(0.0)), "From that arrival to the newest"),
            ("damaged_bytes", Gauge, count(store.damaged_bytes), "Damaged files that were set aside"),
            ("unreadable_files", Gauge, count(store.unreadable.len() as u64), "Files whose reads are failing"),
            ("gaps", Gauge, count(store.gaps.len() as u64), "Stretches of the stream lost to damage"),
            ("written_bytes", Counter, count(store.bytes_written), "Written to the device, with the journal's part"),
            (
                "device_written_bytes",
                Counter,
                self.device_bytes_written.and_then(count),
                "The kernel's count, for all programs",
            ),
            ("syncs", Counter, count(store.syncs), "Calls to fsync"),
            ("log_lines_lost", Counter, count(status::lost_log_lines()), "Lines that stderr did not take"),
            ("internal_errors", Counter, count(store.internal_errors), "Bugs that the store met and contained"),
            ("commits", Counter, count(store.commits), "Group commits"),
        ] {
            emit(name, kind, help, Vec::from_iter(value.map(|value| (Labels::new(), value))))?;
        }
        let by_budget = |readings: u64, waveforms: u64| {
            let budgets = [("readings", readings), ("waveforms", waveforms)];
            budgets.map(|(budget, bytes)| (vec![("budget", budget.to_owned())], bytes as f64)).into()
        };
        emit("disk_bytes", Gauge, "Disk in use", by_budget(store.readings_bytes, store.waveforms_bytes))?;
        emit("disk_budget_bytes", Gauge, "Disk allowed", by_budget(store.readings_size, store.waveforms_size))
    }

    fn memory_metrics(&self, emit: Emit<'_>) -> fmt::Result {
        let by_purpose = |pick: fn(&MemoryUse) -> u64| {
            let sample = |used: &MemoryUse| (vec![("purpose", used.purpose.to_owned())], pick(used) as f64);
            self.store.memory.iter().map(sample).collect()
        };
        emit("memory_budget_bytes", Gauge, "memory_size", vec![(Labels::new(), self.store.memory_size as f64)])?;
        emit("memory_bytes", Gauge, "Memory reserved within the budget", by_purpose(|used| used.bytes))?;
        emit("memory_waits", Counter, "Times that work waited for memory", by_purpose(|used| used.waits))?;
        emit("memory_refusals", Counter, "Times that memory was refused", by_purpose(|used| used.refusals))
    }

    fn source_metrics(&self, emit: Emit<'_>) -> fmt::Result {
        type Pick = fn(&SourceReport) -> u64;
        let metrics: [(&str, MetricType, Pick, &str); 8] = [
            ("source_up", Gauge, |source| (source.state == status::State::Up).into(), "Sources that work in full"),
            ("source_down", Gauge, |source| (source.state == status::State::Down).into(), "Sources that do not work"),
            ("source_messages", Counter, |source| source.counters.messages, "Messages seen"),
            ("source_bytes", Counter, |source| source.counters.bytes, "Payload bytes seen"),
            ("source_accepted", Counter, |source| source.counters.accepted, "Readings and waveforms stored"),
            ("source_repeats", Counter, |source| source.counters.repeats, "Repeats, which are not stored"),
            ("source_rejected", Counter, |source| source.counters.rejected, "Rejected payloads and readings"),
            ("source_errors", Counter, |source| source.counters.errors, "Errors"),
        ];
        for (name, kind, pick, help) in metrics {
            emit(name, kind, help, self.sources.iter().map(|source| (labels(source), pick(source) as f64)).collect())?;
        }
        let details = self.sources.iter().flat_map(|source| {
            let labelled = |detail: &str| labels(source).into_iter().chain([("detail", detail.to_owned())]).collect();
            source.counters.more.iter().map(move |(detail, value)| (labelled(detail), *value as f64))
        });
        emit("source_detail", Gauge, "Figures of a source's own kind, such as overruns or lag", details.collect())
    }
}

/// Clients choose their own names, so they are summed by kind: each name would be a series for ever.
fn labels(source: &SourceReport) -> Labels {
    let kind = serde_json::to_value(source.kind).ok().and_then(|kind| kind.as_str().map(str::to_owned));
    let is_client = matches!(source.kind, SourceKind::MqttClient | SourceKind::Http);
    vec![("kind", kind.unwrap_or_default()), ("name", if is_client { "*".to_owned() } else { source.name.clone() })]
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}
