//! `millrace check`: reads a config as `run` would, and starts nothing.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use millrace_decode::{self as decode, Message, topic};
use millrace_modbus as modbus;
use millrace_model::{Batch, MESSAGE_BYTES_MAX, Otherwise, SensorType, Time, quote};

use super::Failure;
use crate::config::{Config, Overrides};

#[derive(clap::Args)]
pub struct Check {
    /// The config file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// With --payload-file: show what a message on this topic would become
    #[arg(long, requires = "payload_file", value_parser = |name: &str| topic::check_name(name).map(|()| name.to_owned()))]
    topic: Option<String>,
    /// The message's bytes
    #[arg(long, value_name = "FILE", requires = "topic")]
    payload_file: Option<PathBuf>,
}

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        let config = Config::load(Some(&self.config), &Overrides::default())?;
        if let (Some(topic), Some(file)) = (&self.topic, &self.payload_file) {
            return dry_run(&config, topic, file);
        }
        config.included.iter().try_for_each(|file| writeln!(std::io::stdout(), "Includes {}", file.display()))?;
        config.modbus.iter().try_for_each(|link| write!(std::io::stdout(), "{}", modbus::describe(link)))?;
        config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(writeln!(std::io::stdout(), "{} is valid", self.config.display())?)
    }
}

/// Prints what one MQTT message would become, and fails if any of it would be rejected.
fn dry_run(config: &Config, topic: &str, file: &Path) -> Result<(), Failure> {
    let mut payload = Vec::new();
    let mut batch = Batch::new();
    let decoder = config.mqtt.decoder();
    let read = File::open(file).and_then(|file| file.take(MESSAGE_BYTES_MAX as u64 + 1).read_to_end(&mut payload));
    if read.map_err(Failure::file("read", file))? > MESSAGE_BYTES_MAX {
        return Err(Failure::other(format!("{} is larger than the 16 MiB that a payload may have", file.display())));
    }
    let now = Time::now();
    let outcome = decoder.decode(Message { topic, payload: &payload, replayed: false, now }, &mut batch);
    eprintln!("{} is {}", quote(topic), decoder.route(topic));
    decode::describe(&batch).try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?;
    let mut times =
        batch.items().filter_map(|item| item.reading().map_or_else(|| item.waveform()?.time, |one| one.time));
    let plausible = Time::DEVICE_CLOCK_MIN..=decode::backfill_until(now, config.store.max_future.0);
    if let Some(time) = times.find(|time| !plausible.contains(time)) {
        eprintln!("note: {time} is taken for a wrong clock: the reading would be kept under its arrival, as uncertain");
    }
    let settings = config.derive();
    let untaken = batch.items().find_map(|item| match item.new_text()?.otherwise {
        Otherwise::Reject { why, .. } if settings.sensor_type(item.sensor()) != Some(SensorType::Text) => Some(why),
        _ => None,
    });
    match outcome.rejection.or(untaken.map(str::to_owned)) {
        Some(why) => return Err(Failure::Other(why)),
        None if batch.is_empty() => eprintln!("note: it gives no reading"),
        None => {}
    }
    Ok(())
}
