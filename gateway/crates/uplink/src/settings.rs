//! The `[[uplink]]` entries of the config.

use std::collections::BTreeMap;
use std::path::Path;

use millrace_model::settings::{Period, Secret, Size};
use millrace_model::{Selector, quote};
use millrace_net::mqtt::Version;
use millrace_net::{ClientTls, Login};
use serde::Deserialize;
use url::Url;

/// What an uplink can send: the stream's kinds of event, and rows of the hourly table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKind {
    Reading,
    Waveform,
    Sensor,
    Tombstone,
    Alert,
    Hourly,
    Correction,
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
    /// Its identity: its cursors are stored under it.
    pub name: String,
    pub url: Url,
    /// The name that records carry. The default is the host's.
    pub gateway: Option<String>,
    #[serde(default)]
    pub sensors: Selector,
    pub kinds: Option<Vec<RecordKind>>,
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
    /// Whether the status is retained. The default is yes, unless the broker says that it offers none.
    pub retain: Option<bool>,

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

    pub(super) fn sends(&self, kind: RecordKind) -> bool {
        match (&self.kinds, kind) {
            (Some(kinds), _) => kinds.contains(&kind),
            (None, RecordKind::Reading | RecordKind::Alert) => true,
            (None, RecordKind::Sensor | RecordKind::Tombstone) => self.protocol() != Ok(Protocol::Influx),
            (None, RecordKind::Waveform | RecordKind::Hourly | RecordKind::Correction) => false,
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
