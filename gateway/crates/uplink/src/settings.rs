//! The `[[uplink]]` entries of the config.

use std::collections::BTreeMap;
use std::path::Path;

use millrace_model::settings::{Period, Problems, Secret, Size};
use millrace_model::{Selector, check_name, quote};
use millrace_net::mqtt::Version;
use millrace_net::{ClientTls, Login};
use serde::Deserialize;
use url::Url;

use super::line;
use super::sink::Sink;

/// What an uplink can send: the stream's kinds of event, and rows of the hourly table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cargo {
    Reading,
    Waveform,
    Sensor,
    Tombstone,
    Alert,
    Hourly,
}

/// Where an uplink begins that has no cursor yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Oldest,
    Now,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Sasl {
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    #[default]
    Snappy,
    Gzip,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Kafka,
    Mqtt,
    Influx,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UplinkSettings {
    /// Its identity: the cursor is kept under it.
    pub name: String,
    pub url: Url,
    /// The name that records carry. The default is the host's.
    pub gateway: Option<String>,
    #[serde(default)]
    pub sensors: Selector,
    pub kinds: Option<Vec<Cargo>>,
    /// Goes before every sensor's name, to keep the gateways of a fleet apart.
    #[serde(default)]
    pub sensor_prefix: String,
    #[serde(default)]
    pub start: Start,
    /// The least time between sends, once it has caught up.
    #[serde(default = "default_interval")]
    pub interval: Period,
    #[serde(default = "default_hourly_interval")]
    pub hourly_interval: Period,
    pub bytes_per_second: Option<Size>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<ClientTls>,

    pub token: Option<Secret>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,

    pub client_id: Option<String>,
    pub version: Option<Version>,

    /// More brokers to start from, as `HOST:PORT`.
    #[serde(default)]
    pub brokers: Vec<String>,
    pub sasl: Option<Sasl>,
    pub compression: Option<Codec>,
    /// For the topics that the uplink has to create.
    pub partitions: Option<u16>,
}

fn default_interval() -> Period {
    Period::millis(100)
}

fn default_hourly_interval() -> Period {
    Period::secs(15 * 60)
}

impl UplinkSettings {
    /// Checks the whole list; keys start with an entry's index.
    pub fn check_all(uplinks: &[UplinkSettings], problems: &mut Problems) {
        for (index, uplink) in uplinks.iter().enumerate() {
            problems.within(index, |problems| uplink.check(&uplinks[..index], problems));
        }
    }

    fn check(&self, earlier: &[UplinkSettings], problems: &mut Problems) {
        let plain = |name: &str| (1..=64).contains(&name.len()) && !name.contains(char::is_control);
        for (key, name) in
            [("name", Some(&self.name)), ("gateway", self.gateway.as_ref()), ("client_id", self.client_id.as_ref())]
        {
            if name.is_some_and(|name| !plain(name)) {
                problems.add(key, "must have 1 to 64 bytes, without control characters");
            }
        }
        if earlier.iter().any(|other| other.name == self.name) {
            problems.add("name", format!("there is already an uplink named {}", quote(&self.name)));
        }
        if let Err(error) = check_name(&format!("{}x", self.sensor_prefix)) {
            problems.add("sensor_prefix", error.to_string());
        }
        if self.kinds.as_ref().is_some_and(Vec::is_empty) {
            problems.add("kinds", "name at least one kind, or leave the key out");
        }
        if self.bytes_per_second == Some(Size(0)) {
            problems.add("bytes_per_second", "must be above 0; leave the key out for no cap");
        }
        if self.partitions == Some(0) {
            problems.add("partitions", "must be at least 1");
        }
        if let Err(error) = line::tag_set(&self.tags) {
            problems.add("tags", error);
        }
        let tls_was_good = problems.within("tls", |problems| {
            let before = problems.0.len();
            self.tls.iter().for_each(|tls| tls.check(problems));
            problems.0.len() == before
        });
        match self.protocol() {
            Ok(protocol) => self.check_keys_fit(protocol, problems),
            Err(error) => return problems.add("url", error),
        }
        if tls_was_good && let Err(error) = Sink::new(self, "", "") {
            problems.add("url", error);
        }
    }

    fn check_keys_fit(&self, protocol: Protocol, problems: &mut Problems) {
        for (key, is_set, owner) in [
            ("token", self.token.is_some(), Protocol::Influx),
            ("tags", !self.tags.is_empty(), Protocol::Influx),
            ("client_id", self.client_id.is_some(), Protocol::Mqtt),
            ("version", self.version.is_some(), Protocol::Mqtt),
            ("brokers", !self.brokers.is_empty(), Protocol::Kafka),
            ("sasl", self.sasl.is_some(), Protocol::Kafka),
            ("compression", self.compression.is_some(), Protocol::Kafka),
            ("partitions", self.partitions.is_some(), Protocol::Kafka),
        ] {
            if is_set && owner != protocol {
                problems.add(key, format!("is for {owner:?} uplinks only"));
            }
        }
        let catalog = |cargo: &Cargo| matches!(cargo, Cargo::Sensor | Cargo::Tombstone);
        if protocol == Protocol::Influx && self.kinds.iter().flatten().any(catalog) {
            problems.add("kinds", "line protocol has no form for `sensor` and `tombstone`");
        }
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        self.tls.iter_mut().for_each(|tls| tls.resolve_paths(base));
    }

    pub(super) fn protocol(&self) -> Result<Protocol, String> {
        match self.url.scheme() {
            "kafka" | "kafkas" => Ok(Protocol::Kafka),
            "mqtt" | "mqtts" => Ok(Protocol::Mqtt),
            "http" | "https" => Ok(Protocol::Influx),
            other => Err(format!("the scheme {} is none of kafka, kafkas, mqtt, mqtts, http and https", quote(other))),
        }
    }

    pub(super) fn sends(&self, cargo: Cargo) -> bool {
        match (&self.kinds, cargo) {
            (Some(kinds), _) => kinds.contains(&cargo),
            (None, Cargo::Reading | Cargo::Alert) => true,
            (None, Cargo::Sensor | Cargo::Tombstone) => self.protocol() != Ok(Protocol::Influx),
            (None, Cargo::Waveform | Cargo::Hourly) => false,
        }
    }

    pub(super) fn login(&self) -> Option<Login> {
        Login::of(&self.url, self.username.as_deref(), self.password.as_ref())
    }

    /// What the topics start with: the URL's path.
    pub(super) fn topic_prefix(&self) -> Result<String, String> {
        let prefix = percent_encoding::percent_decode_str(self.url.path().trim_matches('/')).decode_utf8_lossy();
        if prefix.is_empty() || self.url.query().is_some() || self.url.fragment().is_some() {
            return Err(format!(
                "the URL must end in the topics' prefix, as in {}://HOST:PORT/plant-a",
                self.url.scheme()
            ));
        }
        Ok(prefix.into_owned())
    }
}
