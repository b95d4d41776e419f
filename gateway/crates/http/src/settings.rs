//! The `[http]` section of the config.

use std::net::SocketAddr;
use std::path::Path;

use millrace_model::quote;
use millrace_model::settings::{Period, Problems};
use millrace_net::ServerTls;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    #[serde(deserialize_with = "millrace_net::deserialize_address")]
    pub listen: SocketAddr,
    pub tls: Option<ServerTls>,
    /// Names under which a gateway without tokens may be addressed, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
    pub connections_max: usize,
    /// For the TLS handshake, for a request's head, and for each pause in its body.
    pub request_timeout: Period,
    /// For a connection between requests, and for a client that takes nothing of what it is sent.
    pub idle_timeout: Period,
    /// Sensors that one token, or without tokens one address, may create while the gateway runs.
    pub source_sensors_max: u64,
}

impl Default for HttpSettings {
    fn default() -> HttpSettings {
        HttpSettings {
            listen: ([127, 0, 0, 1], 8080).into(),
            tls: None,
            hosts: Vec::new(),
            connections_max: 1024,
            request_timeout: Period::secs(10),
            idle_timeout: Period::secs(75),
            source_sensors_max: 100_000,
        }
    }
}

impl HttpSettings {
    pub fn check(&self, problems: &mut Problems) {
        if let Some(tls) = &self.tls {
            problems.within("tls", |problems| tls.check(problems));
        }
        for (index, host) in self.hosts.iter().enumerate() {
            if host.is_empty() || host.contains(['/', ':', '*', ' ']) {
                problems
                    .add(format!("hosts.{index}"), format!("{} is not a plain name, as in edge.local", quote(host)));
            }
        }
        for (key, is_zero) in [
            ("connections_max", self.connections_max == 0),
            ("request_timeout", self.request_timeout.0.is_zero()),
            ("idle_timeout", self.idle_timeout.0.is_zero()),
        ] {
            if is_zero {
                problems.add(key, "must be more than 0");
            }
        }
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        self.tls.iter_mut().for_each(|tls| tls.resolve_paths(base));
    }
}
