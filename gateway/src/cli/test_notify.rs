//! `millrace test-notify`: has a running gateway send a test message, with its own secrets and over its own network.

use std::io::Write;

use millrace_model::text::printable;
use serde::Deserialize;

use super::Failure;
use super::client::Remote;

#[derive(clap::Args)]
pub struct TestNotify {
    /// The name of one notifier. Left out, all are tested
    name: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Tests {
    rows: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    error: Option<String>,
}

impl TestNotify {
    pub fn run(self) -> Result<(), Failure> {
        let query = Vec::from_iter(self.name.as_deref().map(|name| ("name", name)));
        let tests: Tests =
            self.remote.client()?.post("api/v1/notifiers/test", &query, "application/json", b"")?.json()?;
        let mut failures = Vec::new();
        for Test { name, error } in tests.rows {
            match error {
                None => writeln!(std::io::stdout(), "{}: delivered", printable(&name))?,
                Some(error) => failures.push(format!("{name}: {error}")),
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(Failure::Other(failures.join("\n"))) }
    }
}
