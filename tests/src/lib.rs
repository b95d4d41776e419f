//! Drives the real binaries from outside, as devices and users do. Everything listens on 127.0.0.1.
//!
//! The tests are in `tests/system`. They are a target of the `millrace` package, so cargo builds the binary first.
//! Anything unexpected panics, which fails the test.
//!
//! Every wait has a deadline. A failing test usually waits for something that never comes, so that deadline,
//! [`PATIENCE`], is short. Only a request or a command that is still at work gets longer.

mod gateway;
mod http;
mod mqtt;
mod server;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use gateway::Gateway;
pub use http::{Client, Event, Feed, Reply};
pub use mqtt::Device;
pub use server::{Request, serve_http};

/// How long a test waits for something that should follow at once. A passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long one request or command may work. The largest import a million readings in a debug build.
const WORK_MAX: Duration = Duration::from_secs(180);
/// 2026-03-02T09:00:00Z, in seconds.
pub const START: i64 = 1_772_442_000;

/// Asks until the probe has an answer, for as long as [`PATIENCE`] lasts.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

/// As [`wait_for`], for something that is known to take long.
#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + limit;
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what} after {limit:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A child that is killed when dropped, so that a failing test leaves none behind.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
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
    for variable in ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"] {
        command.env_remove(variable).env_remove(variable.to_lowercase());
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
#[track_caller]
pub fn millrace(arguments: &[&str]) -> Finished {
    finish(command().args(arguments))
}

/// Runs a command to its end. Its output goes to files, which unlike pipes never fill while nobody reads.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    let stdout = tempfile::tempfile().unwrap();
    let stderr = tempfile::tempfile().unwrap();
    command.stdin(Stdio::null()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut process = Process(command.spawn().unwrap());
    let status = wait_within(WORK_MAX, "the command to end", || process.0.try_wait().unwrap());
    Finished { status: status.code(), stdout: text_of(stdout), stderr: text_of(stderr) }
}

fn text_of(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
