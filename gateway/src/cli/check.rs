//! `millrace check`: reads a config as `run` would, and starts nothing. Or it shows the config of a running gateway.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use millrace_decode::{self as decode, Message, topic};
use millrace_http::{ConfigInForce, ConfigPart};
use millrace_modbus as modbus;
use millrace_model::text::printable;
use millrace_model::{Batch, MESSAGE_BYTES_MAX, Otherwise, SensorType, Time, quote};

use super::Failure;
use super::client::Remote;
use crate::config::{Config, Overrides};

#[derive(clap::Args)]
pub struct Check {
    /// The config file; without one, show the config in force in a running gateway, with its fragments and overrides
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Show each part of the config with the file that it is in; secrets are hidden
    #[arg(long)]
    show: bool,
    /// With --payload-file: show what a message on this topic would become
    #[arg(long, requires_all = ["payload_file", "config"], value_parser = |name: &str| topic::check_name(name).map(|()| name.to_owned()))]
    topic: Option<String>,
    /// The message's bytes
    #[arg(long, value_name = "FILE", requires = "topic")]
    payload_file: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        let Some(path) = &self.config else { return show_in_force(&self.remote) };
        let config = Config::load(Some(path), &Overrides::default())?;
        if let (Some(topic), Some(file)) = (&self.topic, &self.payload_file) {
            return dry_run(&config, topic, file);
        }
        if self.show {
            config.parts().iter().try_for_each(show_part)?;
        }
        config.included.iter().try_for_each(|file| writeln!(std::io::stdout(), "Includes {}", file.display()))?;
        config.modbus.iter().try_for_each(|link| write!(std::io::stdout(), "{}", modbus::describe(link)))?;
        config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(writeln!(std::io::stdout(), "{} is valid", path.display())?)
    }
}

/// Fails if a fragment is disabled.
fn show_in_force(remote: &Remote) -> Result<(), Failure> {
    let in_force: ConfigInForce = remote.client()?.get("api/v1/config", &[])?.json()?;
    in_force.parts.iter().try_for_each(show_part)?;
    in_force.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    let reports = in_force.fragments.iter().filter_map(|fragment| {
        Some(format!("the fragment {} is disabled\n{}", quote(&fragment.name), fragment.error.as_ref()?))
    });
    match Vec::from_iter(reports).join("\n\n") {
        reports if reports.is_empty() => Ok(writeln!(std::io::stdout(), "This is the config in force")?),
        reports => Err(Failure::Other(reports)),
    }
}

/// As TOML, under a comment that says where it came from.
fn show_part(part: &ConfigPart) -> Result<(), Failure> {
    let line = part.line.map(|line| format!(":{line}")).unwrap_or_default();
    let by = part.by.as_ref().map(|by| format!(", by {by}")).unwrap_or_default();
    let origin = serde_json::json!(part.origin);
    let mut text = format!("# {} {}{line}{by}\n", origin.as_str().unwrap_or_default(), part.source);
    match part.section.as_str() {
        "" => {}
        section if part.is_entry => text += &format!("[[{section}]]\n"),
        section => text += &format!("[{section}]\n"),
    }
    for (key, value) in &part.settings {
        let value = toml::Value::try_from(value).map_err(Failure::other)?;
        text += &format!("{key} = {value}\n");
    }
    Ok(writeln!(std::io::stdout(), "{}", printable(&text))?)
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
