//! How a command fails, and the exit status that says so.

use std::fmt::Display;
use std::process::ExitCode;

use millrace_model::text::printable;

use crate::config::ConfigError;

#[derive(Debug)]
pub enum Failure {
    /// Exit status 2.
    Usage(String),
    /// Exit status 2.
    Config(ConfigError),
    /// Exit status 1.
    Other(String),
}

impl Failure {
    pub fn usage(message: impl Display) -> Failure {
        Failure::Usage(message.to_string())
    }

    pub fn other(message: impl Display) -> Failure {
        Failure::Other(message.to_string())
    }

    /// For `map_err` on work with a file: `Failure::file("read", path)`.
    pub fn file<E: Display>(verb: &str, path: &std::path::Path) -> impl Fn(E) -> Failure {
        move |error| Failure::Other(format!("cannot {verb} {}: {error}", path.display()))
    }

    pub(super) fn report(self) -> ExitCode {
        let (text, status) = match self {
            Failure::Usage(message) => (format!("error: {message}"), 2),
            Failure::Config(report) => (report.to_string(), 2),
            Failure::Other(message) => (format!("error: {message}"), 1),
        };
        // It may repeat what a file or the gateway said.
        eprintln!("{}", printable(&text));
        ExitCode::from(status)
    }
}

impl From<ConfigError> for Failure {
    fn from(report: ConfigError) -> Failure {
        Failure::Config(report)
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Failure {
        Failure::Other(message)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Failure {
        Failure::other(error)
    }
}
