//! Sends readings as fast as a gateway acknowledges them, or at a set rate, and reports rate and latency.
//!
//! It does not read anything back: that is `verify`'s job.

mod http;
mod mqtt;
mod pace;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use pace::Pace;
use serde::Serialize;
use source::Source;
use tokio::task::JoinSet;

use crate::clock::{TIME_NS_MIN, now_ns};
use crate::{Broker, Error, Seconds};

#[derive(Clone, clap::Args)]
pub struct Load {
    #[command(flatten)]
    pub broker: Broker,
    /// Post line protocol to this gateway, instead of publishing over MQTT
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
    /// Readings in all; over MQTT each is a message at QoS 1
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    pub count: u64,
    /// Sensors, shared out among the clients
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub sensors: u32,
    /// Connections; at most one per sensor
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub clients: u32,
    /// MQTT messages that each client keeps unacknowledged
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub inflight: u32,
    /// The most readings in one HTTP request or one write to an MQTT socket
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub batch: u32,
    /// Readings a second, over all clients [default: as many as are acknowledged]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// The order in which sensors report within each round
    #[arg(long, value_enum, default_value_t = Order::Fixed)]
    pub order: Order,
    /// How each sensor's random walk is written
    #[arg(long, value_enum, default_value_t = Values::Decimal)]
    pub values: Values,
    /// The MQTT payload
    #[arg(long, value_enum, default_value_t = Payload::Json)]
    pub payload: Payload,
    /// Event time between a sensor's readings; the last ones are dated about now
    #[arg(long, value_name = "TIME", default_value = "1s")]
    pub interval: Seconds,
    /// Sensors are named PREFIX/0, PREFIX/1 and so on
    #[arg(long, default_value = "load")]
    pub prefix: String,
    /// The same seed gives the same values in the same order
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Order {
    Fixed,
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Values {
    /// Two decimal places
    Decimal,
    /// Every bit of an f64
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Payload {
    /// An object with a time and a value
    Json,
    /// The shim's binary frame
    Frames,
    /// A number alone, timed by its arrival
    Bare,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub acknowledged: u64,
    pub seconds: f64,
    pub per_second: f64,
    /// From when a reading was due to be sent until it was acknowledged.
    pub latency_ms: Percentiles,
}

#[derive(Clone, Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { acknowledged, seconds, per_second, latency_ms: Percentiles { p50, p90, p99, p999, max } } = self;
        writeln!(f, "{acknowledged} readings acknowledged in {seconds:.2} s: {per_second:.0} a second")?;
        write!(f, "latency in ms: p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, p99.9 {p999:.2}, max {max:.2}")
    }
}

/// Microseconds, with one entry per acknowledged reading.
struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Latencies {
        Latencies(Histogram::new(2).expect("two significant digits are allowed"))
    }

    fn record(&mut self, latency: Duration, readings: u64) {
        // It grows to fit any value.
        let _ = self.0.record_n(latency.as_micros() as u64, readings);
    }

    fn report(&self, elapsed: Duration) -> Report {
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(|q| self.0.value_at_quantile(q) as f64 / 1e3);
        let (acknowledged, seconds) = (self.0.len(), elapsed.as_secs_f64());
        let latency_ms = Percentiles { p50, p90, p99, p999, max };
        Report { acknowledged, seconds, per_second: acknowledged as f64 / seconds, latency_ms }
    }
}

impl Load {
    pub async fn run(self) -> Result<Report, Error> {
        let first_ns = self.first_time_ns()?;
        let load = Arc::new(self);
        let mut connected = Vec::new();
        for client in 0..load.clients {
            let connection = if load.url.is_some() { None } else { Some(mqtt::connect(&load.broker).await?) };
            connected.push((Source::new(&load, client, first_ns), connection));
        }
        let (started, mut clients) = (Instant::now(), JoinSet::new());
        for ((source, connection), client) in connected.into_iter().zip(0..) {
            let (pace, load) = (Pace::new(&load, client, source.remaining(), started), load.clone());
            match connection {
                Some(connection) => clients.spawn(mqtt::send(load, connection, source, pace)),
                None => clients.spawn(http::send(load, source, pace)),
            };
        }
        let mut all = Latencies::new();
        while let Some(client) = clients.join_next().await {
            all.0 += client.map_err(|error| Error::failed("a client stopped", error))??.0;
        }
        Ok(all.report(started.elapsed()))
    }

    /// Checks the flags against each other, and dates the first round.
    fn first_time_ns(&self) -> Result<i64, Error> {
        let usage = |message: &str| Err(Error::Usage(message.to_owned()));
        let rounds = i64::try_from(self.count.div_ceil(self.sensors.into())).unwrap_or(i64::MAX);
        let first_ns = (now_ns() / 1_000_000 * 1_000_000).saturating_sub(rounds.saturating_mul(self.interval.ns()));
        if self.clients > self.sensors {
            usage("--clients is more than --sensors")
        } else if self.prefix.len() > 200 || !self.prefix.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c)) {
            usage("--prefix takes up to 200 letters, digits and -_./")
        } else if self.interval.ns() <= 0 {
            usage("--interval must be positive")
        } else if first_ns < TIME_NS_MIN {
            usage("the first reading would be dated before 2000: lower --count or --interval")
        } else {
            Ok(first_ns)
        }
    }
}
