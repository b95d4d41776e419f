//! The plant behind `millrace demo`.
//!
//! It notes the scenario's zero in the data folder. A later run there carries the same story on: what it sends
//! again is a repeat, and the rest fills the gap.

use std::net::SocketAddr;
use std::path::Path;

use super::{Plant, Ports, Site, Timeline};
use crate::clock::{NS_PER_SECOND, now_ns};
use crate::publisher::{Broker, Publisher};
use crate::{Error, Seconds, Speed};

const ZERO_FILE: &str = "demo-started";

impl Site {
    pub fn demo() -> Result<Site, Error> {
        Site::parse(include_str!("../../scenarios/demo.toml"))
    }
}

/// Call [`Demo::bind`], start a gateway with [`Demo::gateway_config`], then spawn [`Demo::run`].
pub struct Demo(Plant);

impl Demo {
    /// Takes a free loopback port for Modbus TCP. It needs no runtime.
    pub fn bind() -> Result<Demo, Error> {
        Plant::bind_site(Site::demo()?, &Ports::free()).map(Demo)
    }

    /// TOML with the `[[modbus]]`, `[[sensor]]` and `[[rule]]` sections for this plant.
    pub fn gateway_config(&self) -> String {
        self.0.gateway_config()
    }

    /// Sends a day of history to the listener at `mqtt`, then goes on live. Drop the future to stop it.
    pub async fn run(self, mqtt: SocketAddr, data_dir: &Path) -> Result<(), Error> {
        let now = now_ns() / NS_PER_SECOND;
        let zero = recall_zero(&data_dir.join(ZERO_FILE), now)?;
        let broker = Broker { patience: Seconds(3600.0), ..Broker::new(mqtt) };
        self.0
            .play(&mut Publisher::new(&broker)?, Timeline { zero, start: now - zero, speed: Speed::REAL_TIME })
            .await
            .map(drop)
    }
}

fn recall_zero(path: &Path, now: i64) -> Result<i64, Error> {
    let noted = std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok());
    match noted.filter(|zero| (0..=now).contains(zero)) {
        Some(zero) => Ok(zero),
        None => std::fs::write(path, format!("{now}\n")).map(|()| now).map_err(|error| Error::file(path, error)),
    }
}
