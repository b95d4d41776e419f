//! A simulated plant: the machines of a [`Site`], reporting over real MQTT and Modbus.
//!
//! It never dates a reading ahead of the wall clock unless a fault says so: a fast run starts in the past.

mod demo;
mod gateway_config;
mod link;
mod machine;
mod modbus;
mod scenario;
mod schedule;
mod site;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

pub use demo::Demo;
use modbus::{Devices, Server};
pub use scenario::{Machine, Scenario};
use schedule::Schedule;
pub use site::{Asset, Drive, Fault, FaultKind, History, Site, Via};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::clock::{NS_PER_SECOND, now_ns};
use crate::message::{Body, Encoding, Message};
use crate::publisher::{Broker, Publisher};
use crate::{Error, Seconds, Speed};

const LAG_SECONDS_MAX: i64 = 120;

/// Where the Modbus machines answer.
#[derive(Clone, Debug, clap::Args)]
pub struct Ports {
    /// Where to serve Modbus TCP; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5020")]
    pub modbus: SocketAddr,
    /// The serial port for Modbus RTU, at 19200 8N1 [default: a new pseudo-terminal]
    #[arg(long, value_name = "DEVICE")]
    pub serial: Option<String>,
}

impl Ports {
    /// A free loopback port, and a new pseudo-terminal.
    pub fn free() -> Ports {
        Ports { modbus: ([127, 0, 0, 1], 0).into(), serial: None }
    }
}

pub struct Plant {
    scenario: Arc<Site>,
    servers: Vec<Server>,
}

/// How the scenario's seconds lie against the wall clock.
#[derive(Clone, Copy)]
struct Timeline {
    /// The scenario's zero, in seconds since 1970.
    zero: i64,
    /// The first second of the live run.
    start: i64,
    speed: Speed,
}

impl Plant {
    /// [`Plant::bind_site`] for plain machines.
    pub fn bind(scenario: Scenario, ports: &Ports) -> Result<Plant, Error> {
        Plant::bind_site(scenario.into(), ports)
    }

    /// Opens the ports that the scenario needs. A serial port needs a Tokio runtime to be current.
    pub fn bind_site(scenario: Site, ports: &Ports) -> Result<Plant, Error> {
        scenario.check()?;
        let uses = |via| scenario.machines.iter().any(|machine| machine.via == via);
        let tcp = uses(Via::ModbusTcp).then(|| Server::tcp(ports.modbus));
        let rtu = uses(Via::ModbusRtu).then(|| Server::rtu(ports.serial.as_deref()));
        Ok(Plant { servers: tcp.into_iter().chain(rtu).collect::<Result<_, _>>()?, scenario: Arc::new(scenario) })
    }

    /// TOML with the `[[modbus]]`, `[[sensor]]` and `[[rule]]` sections for this plant.
    pub fn gateway_config(&self) -> String {
        gateway_config::render(&self.scenario, &self.servers)
    }

    /// Returns how many messages were acknowledged.
    pub async fn run(self, broker: &Broker, speed: Speed) -> Result<u64, Error> {
        self.run_through(&mut Publisher::new(broker)?, speed).await
    }

    pub(crate) async fn run_through(self, publisher: &mut Publisher, speed: Speed) -> Result<u64, Error> {
        if speed > Speed::REAL_TIME && self.scenario.duration.is_none() {
            return Err(Error::Usage("a run faster than real time needs a duration".to_owned()));
        }
        let zero = speed.start_ns(self.scenario.duration.unwrap_or_default()) / NS_PER_SECOND;
        self.play(publisher, Timeline { zero, start: 0, speed }).await
    }

    async fn play(self, publisher: &mut Publisher, timeline: Timeline) -> Result<u64, Error> {
        let second = Arc::new(AtomicI64::new(timeline.start));
        let mut servers = JoinSet::new();
        for server in self.servers {
            let devices = Devices { scenario: self.scenario.clone(), via: server.via, second: second.clone() };
            servers.spawn(server.serve(devices));
        }
        tokio::select! {
            sent = send_all(&self.scenario, publisher, timeline, &second) => sent,
            Some(Ok(error)) = servers.join_next() => Err(error),
        }
    }
}

async fn send_all(
    scenario: &Site,
    publisher: &mut Publisher,
    Timeline { zero, start, speed }: Timeline,
    current_second: &AtomicI64,
) -> Result<u64, Error> {
    let (started, mut schedule) = (Instant::now(), Schedule::new(scenario, zero));
    // History comes first, because rules judge only a sensor's newest reading.
    if let Some(history) = &scenario.history {
        for second in start - history.length.whole()..start {
            for (message, encoding) in schedule.messages(second, Some(history)) {
                // The gateway judges a waveform by the speed that it has stored, so that must not still be in flight.
                if matches!(message.body, Body::Waveform { .. }) {
                    publisher.flush().await?;
                }
                publisher.publish(&message, encoding).await?;
            }
        }
        let messages = publisher.flush().await?;
        tracing::info!("the plant sent its history: {messages} messages in {:.1?}", started.elapsed());
    }
    let endless_and_live = scenario.duration.is_none() && speed == Speed::REAL_TIME;
    let mut anchor = (started, start);
    let mut seconds = start..scenario.duration.map_or(i64::MAX, |duration| start + duration.whole());
    while let Some(second) = seconds.next() {
        // After the computer has slept, go on from the present instead of staying behind for good.
        let present = now_ns() / NS_PER_SECOND - zero;
        if endless_and_live && present - second > LAG_SECONDS_MAX {
            (anchor, seconds.start) = ((Instant::now(), present), present);
            continue;
        }
        current_second.store(second, Ordering::Relaxed);
        // A second is reported once it is over, as a sampled block must be.
        publisher.pause_until(speed.due(anchor.0, Seconds((second + 1 - anchor.1) as f64))).await?;
        send(publisher, schedule.messages(second, None)).await?;
    }
    send(publisher, schedule.stragglers()).await?;
    publisher.flush().await
}

async fn send(publisher: &mut Publisher, messages: Vec<(Message, Encoding)>) -> Result<(), Error> {
    for (message, encoding) in messages {
        publisher.publish(&message, encoding).await?;
    }
    Ok(())
}
