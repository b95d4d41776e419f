//! `millrace backtest`: asks a running gateway what the rules in a file would have raised.

use std::io::Write;
use std::path::PathBuf;

use millrace_derive::Settings;
use millrace_derive::rules::RuleSettings;
use millrace_model::text::printable_json;
use millrace_model::{Alert, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Failure;
use super::client::Remote;
use crate::config::read_file;

#[derive(clap::Args)]
pub struct Backtest {
    /// A file of [[rule]] entries; anything else in it is ignored
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,
    /// Only readings from this time: RFC 3339, an epoch number, or a distance such as -7d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Only readings before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Acknowledge each alert as it clears, so that every episode is listed
    #[arg(long)]
    acknowledge: bool,
    /// Print the gateway's answer instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct RulesFile {
    #[serde(default)]
    rule: Vec<RuleSettings>,
}

impl Backtest {
    pub fn run(self) -> Result<(), Failure> {
        let file = read_file(&self.rules, |file: &mut RulesFile, _, problems| {
            Settings { rules: file.rule.clone(), ..Settings::default() }.check(problems);
        })?;
        if file.rule.is_empty() {
            return Err(Failure::usage(format!("{} has no [[rule]] entry", self.rules.display())));
        }
        for (flag, text) in [("--from", &self.from), ("--to", &self.to)] {
            let parsed = text.as_ref().map(|text| Time::parse_relative(text, Time::now())).transpose();
            parsed.map_err(|error| Failure::usage(format!("{flag}: {error}")))?;
        }
        let request = json!({"rules": file.rule, "from": self.from, "to": self.to, "acknowledge": self.acknowledge});
        let answer =
            self.remote.client()?.post("api/v1/backtest", &[], "application/json", request.to_string().as_bytes())?;
        let (answer, mut out): (Value, _) = (answer.json()?, std::io::stdout().lock());
        if self.json {
            return Ok(writeln!(out, "{}", printable_json(&answer.to_string()))?);
        }
        let alerts = Vec::<Alert>::deserialize(&answer["rows"]).map_err(Failure::other)?;
        write!(out, "{}", table(&alerts))?;
        eprintln!(
            "alerts: {}, raised {} times in all",
            alerts.len(),
            alerts.iter().map(|alert| alert.count).sum::<u64>()
        );
        if let Some(from) = answer["complete_from"].as_str() {
            eprintln!("warning: retention has taken readings before {from}");
        }
        if answer["gaps"].is_array() {
            eprintln!("warning: part of the range is damaged; --json says which");
        }
        Ok(())
    }
}

fn table(alerts: &[Alert]) -> String {
    if alerts.is_empty() {
        return String::new();
    }
    let mut rows = vec![["sensor", "rule", "severity", "raised", "cleared", "times", "message"].map(str::to_owned)];
    for alert in alerts {
        let Alert { sensor, rule, raised_at, count, message, .. } = alert.clone();
        let cleared = alert.cleared_at.map_or("-".to_owned(), |at| at.to_string());
        let severity = format!("{:?}", alert.severity).to_lowercase();
        // A message holds a unit, which a device may have chosen.
        let message = message.replace(char::is_control, " ");
        rows.push([sensor, rule, severity, raised_at.to_string(), cleared, count.to_string(), message]);
    }
    let widths: [usize; 7] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; 7]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
