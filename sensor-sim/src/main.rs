//! The `millrace-sim` command: arguments in, results to standard output, and progress to standard error.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use millrace_sim::load::Load;
use millrace_sim::plant::{Plant, Ports, Site};
use millrace_sim::replay::Replay;
use millrace_sim::verify::Verify;
use millrace_sim::{Broker, Error, Seconds, Speed};
use tokio::signal::unix::{SignalKind, signal};

/// A test rig for a Millrace gateway
#[derive(Parser)]
#[command(name = "millrace-sim", version)]
enum Command {
    /// Run simulated machines that report over MQTT and Modbus
    Plant(PlantArgs),
    /// Play a CSV, WAV or raw recording, or forward a stream of frames, over MQTT
    Replay(Replay),
    /// Send readings as fast as they are acknowledged, and report rate and latency
    Load {
        #[command(flatten)]
        load: Load,
        /// Report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a scenario, keep a ledger of what was acknowledged, and check the gateway's answers against it
    Verify(Verify),
}

#[derive(Args)]
struct PlantArgs {
    /// A scenario file [default: the plant of `millrace demo`]
    scenario: Option<PathBuf>,
    #[command(flatten)]
    broker: Broker,
    #[command(flatten)]
    ports: Ports,
    /// Write the gateway config for this plant here, before starting
    #[arg(long, value_name = "FILE")]
    write_config: Option<PathBuf>,
    /// Times real time, or `max`; above 1 the run needs a duration, and starts in the past
    #[arg(long, default_value = "1")]
    speed: Speed,
    /// Replaces the scenario's duration
    #[arg(long, value_name = "TIME")]
    duration: Option<Seconds>,
    /// Replaces the scenario's seed
    #[arg(long)]
    seed: Option<u64>,
}

impl PlantArgs {
    async fn run(self) -> Result<u64, Error> {
        let mut scenario = self.scenario.as_deref().map_or_else(Site::demo, Site::load)?;
        scenario.duration = self.duration.or(scenario.duration);
        scenario.seed = self.seed.unwrap_or(scenario.seed);
        let plant = Plant::bind_site(scenario, &self.ports)?;
        if let Some(path) = &self.write_config {
            std::fs::write(path, plant.gateway_config()).map_err(|error| Error::file(path, error))?;
        }
        plant.run(&self.broker, self.speed).await
    }
}

impl Command {
    async fn run(self) -> Result<String, Error> {
        match self {
            Command::Plant(plant) => until_stopped(plant.run()).await,
            Command::Replay(replay) => until_stopped(replay.run()).await,
            Command::Verify(verify) => verify.run().await,
            Command::Load { load, json } => {
                let report = load.run().await?;
                Ok(if json { serde_json::json!(report).to_string() } else { report.to_string() })
            }
        }
    }
}

/// A plant or a serial line may have no end of its own, so being stopped is no failure.
async fn until_stopped(sending: impl Future<Output = Result<u64, Error>>) -> Result<String, Error> {
    let listen = |kind| signal(kind).map_err(|error| Error::Failed(format!("cannot listen for signals: {error}")));
    let (mut term, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    tokio::select! {
        messages = sending => return Ok(format!("{} messages acknowledged", messages?)),
        _ = term.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok("stopped".to_owned())
}

fn run(command: Command) -> Result<String, Error> {
    // One thread, which leaves the other cores to a gateway on the same machine.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::Failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(command.run());
    // A read from a pipe may never return.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_ansi(false).init();
    match run(command) {
        Ok(result) => writeln!(std::io::stdout(), "{result}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}
