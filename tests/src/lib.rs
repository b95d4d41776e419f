//! Drives the real binaries from outside, as devices and users do. Everything listens on 127.0.0.1.
//!
//! The tests are in `tests/system`. They are a target of the `millrace` package, so cargo builds the binary first.
//! Anything unexpected panics, which fails the test.

mod gateway;
mod http;
mod mqtt;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

pub use gateway::Gateway;
pub use http::{Client, Event, Feed, Reply};
pub use mqtt::Device;

/// How long anything may take. A passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(300);
/// 2026-03-02T09:00:00Z, in seconds.
pub const START: i64 = 1_772_442_000;

/// Asks until the probe has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(Instant::now() < give_up, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A binary of the build that made this test.
pub fn binary(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let found = test.ancestors().skip(1).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo build --workspace`"))
}

/// `millrace`, without the settings that the developer's shell may hold for it.
pub fn command() -> Command {
    let mut command = Command::new(binary("millrace"));
    for variable in ["MILLRACE_URL", "MILLRACE_TOKEN", "MILLRACE_CA", "MILLRACE_LOG", "NOTIFY_SOCKET"] {
        command.env_remove(variable);
    }
    command
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn failed(self, status: i32, naming: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(naming), "{self:?}");
    }
}

/// Runs `millrace` to its end.
pub fn millrace(arguments: &[&str]) -> Finished {
    let output = command().args(arguments).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
