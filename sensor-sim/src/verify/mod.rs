//! An acceptance test for a running gateway: it must hold exactly what it acknowledged, and answer accordingly.
//!
//! Only machines that publish take part, since a Modbus poll is never acknowledged.

mod answers;
mod check;
mod fold;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use answers::{Answers, RULE};
use check::Tally;
use serde::de::IgnoredAny;

use crate::api::Api;
use crate::clock::now_ns;
use crate::ledger::Ledger;
use crate::plant::{Plant, Ports, Site};
use crate::publisher::Publisher;
use crate::{Broker, Error, Seconds, Speed};

const DIFFERENCES_SHOWN_MAX: usize = 20;

#[derive(Clone, clap::Args)]
pub struct Verify {
    /// A scenario file [default: three hours of overheating, repeats, reordering, dropouts and a wrong clock]
    pub scenario: Option<PathBuf>,
    #[command(flatten)]
    pub broker: Broker,
    /// The gateway's HTTP address
    #[arg(long, default_value = "http://127.0.0.1:8080")]
    pub url: String,
    /// Times real time, or `max`
    #[arg(long, default_value = "max")]
    pub speed: Speed,
    /// Replaces the scenario's duration
    #[arg(long, value_name = "TIME")]
    pub duration: Option<Seconds>,
    /// Keep the ledger in this new file
    #[arg(long, value_name = "FILE")]
    pub ledger: Option<PathBuf>,
    /// Send nothing, and check the ledger of an earlier run: after a power cut, an upgrade or a restore
    #[arg(long, requires = "ledger", conflicts_with_all = ["scenario", "duration"])]
    pub check_only: bool,
}

impl Verify {
    /// Says what was checked. Any difference is an error.
    pub async fn run(self) -> Result<String, Error> {
        let api = Api::new(&self.url, &self.broker)?;
        // Before anything is sent, so that a wrong address or token does not waste a long run.
        let api =
            blocking(move || api.get::<IgnoredAny>("/api/v1/latest", &[("sensor", "verify")]).map(|_| api)).await?;
        let ledger = match &self.ledger {
            Some(path) if self.check_only => Ledger::read(path)?,
            _ => self.send().await?,
        };
        blocking(move || check(&api, &ledger)).await
    }

    async fn send(&self) -> Result<Ledger, Error> {
        let plant = Plant::bind_site(self.scenario()?, &Ports::free())?;
        let mut publisher = Publisher::new(&self.broker)?;
        publisher.ledger = Some(Ledger::default());
        let create = |path| File::create_new(path).map(|file| (path, file)).map_err(|error| Error::file(path, error));
        let file = self.ledger.as_deref().map(create).transpose()?;
        let sent = plant.run_through(&mut publisher, self.speed).await;
        let ledger = publisher.ledger.take().unwrap_or_default();
        if let Some((path, file)) = file {
            ledger.write(file).map_err(|error| Error::file(path, error))?;
        }
        sent.map(|_| ledger)
    }

    fn scenario(&self) -> Result<Site, Error> {
        let built_in = || Site::parse(include_str!("../../scenarios/verify.toml"));
        let mut scenario = self.scenario.as_deref().map_or_else(built_in, Site::load)?;
        let endless = || Error::Usage("the scenario has no duration: give --duration".to_owned());
        scenario.duration = Some(self.duration.or(scenario.duration).ok_or_else(endless)?);
        scenario.machines.retain(|machine| !machine.via.is_modbus());
        // Names of its own, so that nothing else on the gateway counts as a difference.
        let prefix = format!("verify-{}", now_ns() / 1_000_000);
        scenario.machines.iter_mut().for_each(|machine| machine.name = format!("{prefix}/{}", machine.name));
        tracing::info!("sending under {prefix}/");
        Ok(scenario)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::failed("the check stopped", error))?
}

fn check(api: &Api, ledger: &Ledger) -> Result<String, Error> {
    if ledger.entries.is_empty() {
        return Err(Error::Failed("the ledger is empty, so there is nothing to check".to_owned()));
    }
    let mut sensors = BTreeMap::<&str, Vec<_>>::new();
    ledger.entries.iter().for_each(|entry| sensors.entry(&entry.sensor).or_default().push(entry));
    let mut tally = Tally::default();
    for (sensor, entries) in &sensors {
        tally.check(&Answers { api, sensor }, entries)?;
    }
    let Tally { readings, repeats, blocks, hours, snapshots, backtested_raises, live_raises, differences } = tally;
    if !differences.is_empty() {
        let shown = differences[..differences.len().min(DIFFERENCES_SHOWN_MAX)].join("\n");
        return Err(Error::Failed(format!("differences from the ledger: {}\n{shown}", differences.len())));
    }
    let unchecked = || format!("live alerts not checked, since the gateway has no rule named {RULE:?}");
    Ok(format!(
        "no difference from the ledger\n\
         history: {readings} readings of {} sensors, {repeats} repeats stored once, {blocks} waveform blocks\n\
         tables: latest, {hours} hourly rows, {snapshots} snapshots\n\
         alerts: {backtested_raises} raised by backtest; {}",
        sensors.len(),
        live_raises.map_or_else(unchecked, |raises| format!("{raises} raised live")),
    ))
}
