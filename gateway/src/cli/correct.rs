//! `millrace correct`: withdraws, rescales or renames a running gateway's readings, or lists what has been corrected.

use std::io::Write;

use millrace_model::Time;
use millrace_model::text::{printable, printable_json};
use millrace_store::tables::{Correction, CorrectionRecord};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Failure;
use super::client::{Client, Remote};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(group = clap::ArgGroup::new("selection").args(["name", "sensor"]))]
pub struct Correct {
    /// The sensor's name, in which * matches any run of characters. Left out, the corrections so far are listed
    #[arg(value_name = "SENSOR")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    sensor: Option<String>,
    /// Only readings from this time: RFC 3339, an epoch number, or a distance such as -7d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "selection")]
    from: Option<String>,
    /// Only readings before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "selection")]
    to: Option<String>,
    /// Multiply each value by this. Without --scale, --bias or --rename, the readings are withdrawn
    #[arg(long, value_name = "NUMBER", value_parser = finite, requires = "selection")]
    scale: Option<f64>,
    /// Add this to each value, after --scale
    #[arg(long, value_name = "NUMBER", value_parser = finite, requires = "selection")]
    bias: Option<f64>,
    /// Move the readings to this sensor. Where both names end in *, a prefix is replaced
    #[arg(long, value_name = "NAME", conflicts_with_all = ["scale", "bias"], requires = "selection")]
    rename: Option<String>,
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT", requires = "selection")]
    comment: Option<String>,
    /// Say how many readings it would change, and change none
    #[arg(long, requires = "selection")]
    dry_run: bool,
    /// Print JSON instead of sentences
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

/// JSON would carry any other number as null, and without a scale the readings would be withdrawn.
fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it must be a finite number")
}

impl Correct {
    pub fn run(self) -> Result<(), Failure> {
        let client = self.remote.client()?;
        let Some(sensor) = self.name.clone().or(self.sensor.clone()) else { return self.list(&client) };
        for (flag, text) in [("--from", &self.from), ("--to", &self.to)] {
            if let Some(Err(error)) = text.as_ref().map(|text| Time::parse_relative(text, Time::now())) {
                return Err(Failure::usage(format!("{flag}: {error}")));
            }
        }
        let Correct { from, to, scale, bias, rename, comment, dry_run, .. } = self;
        let request = json!({
            "sensor": sensor, "from": from, "to": to, "scale": scale, "bias": bias, "rename": rename,
            "comment": comment, "dry_run": dry_run,
        });
        let answer: Value =
            client.post("api/v1/corrections", &[], "application/json", request.to_string().as_bytes())?.json()?;

        let mut out = std::io::stdout().lock();
        if self.json {
            return Ok(writeln!(out, "{answer}")?);
        }
        let counted =
            |key: &str| format!("{} {}", answer[key], if answer[key] == 1 { &key[..key.len() - 1] } else { key });
        let effect = effect(&Correction { scale, bias, rename, ..Correction::default() });
        let effect = if dry_run { format!("would be {effect}; nothing has changed") } else { effect };
        Ok(writeln!(out, "{} of {} {}", counted("readings"), counted("sensors"), printable(&effect))?)
    }

    fn list(&self, client: &Client) -> Result<(), Failure> {
        // The gateway keeps fewer than one page holds.
        let answer: Value = client.get("api/v1/corrections", &[("limit", "250000")])?.json()?;
        let mut out = std::io::stdout().lock();
        if self.json {
            return Ok(writeln!(out, "{}", printable_json(&answer.to_string()))?);
        }
        for record in Vec::<CorrectionRecord>::deserialize(&answer["rows"]).map_err(Failure::other)? {
            writeln!(out, "{}", line(&record).replace(char::is_control, " "))?;
        }
        Ok(())
    }
}

fn effect(correction: &Correction) -> String {
    match (&correction.rename, correction.scale, correction.bias) {
        (Some(name), ..) => format!("moved to {name}"),
        (None, None, None) => "withdrawn".to_owned(),
        (None, scale, bias) => format!("rescaled by × {} + {}", scale.unwrap_or(1.0), bias.unwrap_or(0.0)),
    }
}

fn line(CorrectionRecord { correction, time, readings }: &CorrectionRecord) -> String {
    let Correction { sensor, from, to, note, .. } = correction;
    let from = from.map_or(String::new(), |time| format!(" from {time}"));
    let to = to.map_or(String::new(), |time| format!(" to {time}"));
    let by = note.by.as_deref().unwrap_or("-");
    let comment = note.comment.as_ref().map_or(String::new(), |comment| format!("  {comment}"));
    format!("{time}  {by}  {sensor}{from}{to}: {readings} {}{comment}", effect(correction))
}
