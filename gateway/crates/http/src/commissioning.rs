//! What the API asks of the program around it: to change the config, and to try devices.
//!
//! The config and the other edges lie beyond this crate, so the program hands in a [`Commissioning`]. Its questions and
//! answers are the bodies of the routes in `config` and `probes`.

use futures_util::future::BoxFuture;
use millrace_model::settings::Period;
use millrace_model::{Note, Offset, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::ApiError;

/// After an error, nothing has changed.
pub trait Commissioning: Send + Sync {
    /// Reads the config file again.
    fn reload(&self, author: Note) -> BoxFuture<'_, Result<(), ApiError>>;

    fn change_fragment(&self, change: FragmentChange) -> BoxFuture<'_, Result<FragmentChanged, ApiError>>;

    /// Without the overrides, which the store knows. It blocks.
    fn config_in_force(&self) -> ConfigInForce;

    fn probe_modbus(&self, probe: ModbusProbe) -> BoxFuture<'_, Result<Value, ApiError>>;

    fn probe_opcua(&self, probe: OpcuaProbe) -> BoxFuture<'_, Result<Value, ApiError>>;

    /// It blocks.
    fn preview_map(&self, trial: &MapTrial, payload: &[u8]) -> Result<MapPreview, ApiError>;
}

pub struct FragmentChange {
    pub name: String,
    /// `None` deletes it.
    pub toml: Option<String>,
    pub author: Note,
    /// The offset that the fragment must have, or 0 if there must be none of that name.
    pub replaces: Option<Offset>,
    pub dry_run: bool,
}

#[derive(Serialize, ToSchema)]
pub struct FragmentChanged {
    /// Of the event that stored the change. A dry run has none.
    pub offset: Option<u64>,
    /// What is valid and yet looks like a mistake, and did not before.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ConfigInForce {
    /// In the order in which they apply.
    pub parts: Vec<ConfigPart>,
    /// By name, also those that are disabled.
    pub fragments: Vec<FragmentRow>,
    pub warnings: Vec<String>,
}

/// A section, or one entry of a list such as `[[rule]]`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConfigPart {
    /// Such as `http` or `mqtt.map`. It is empty for the top-level keys.
    pub section: String,
    pub is_entry: bool,
    pub origin: PartOrigin,
    /// The file, the fragment, the flag, or the rule that is overridden.
    pub source: String,
    pub line: Option<usize>,
    pub by: Option<String>,
    /// The keys as they were written, with `…` for what may be a secret.
    #[schema(value_type = Object)]
    pub settings: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartOrigin {
    File,
    Include,
    Flag,
    Fragment,
    Override,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FragmentRow {
    pub name: String,
    pub toml: String,
    /// Of the event that stored it.
    pub offset: u64,
    pub by: Option<String>,
    pub comment: Option<String>,
    pub enabled: bool,
    /// Why it is disabled.
    pub error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModbusProbe {
    /// As in `[[modbus]]`.
    pub url: String,
    /// 1 if left out.
    pub unit_id: Option<u8>,
    /// The first register or bit, such as `40001`.
    #[serde(rename = "ref")]
    pub reference: String,
    /// Left out, 4, or 2 or 1 if the device refuses that.
    pub count: Option<u16>,
    /// Up to `10s`; `1s` if left out.
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Period>,
}

/// The keys of the connection are those of `[[opcua]]` that a fragment may have.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OpcuaProbe {
    pub url: Option<String>,
    pub connection: Option<String>,
    pub security: Option<String>,
    pub mode: Option<String>,
    #[serde(default)]
    pub trust: Vec<String>,
    /// A path or a node id; `Objects` if left out.
    pub browse: Option<String>,
    /// How many levels to go down; 1 if left out.
    pub depth: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MapTrial {
    pub topic: String,
    /// Left out, the latest that arrived on the topic.
    pub payload: Option<String>,
    /// A fragment, whose maps are tried together with those in force.
    #[serde(default)]
    pub toml: String,
    /// The fragment that it would replace.
    pub name: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct MapPreview {
    /// How the topic is read, in words that follow "is".
    pub route: String,
    /// The first 1,000.
    pub readings: Vec<PreviewedReading>,
    pub count: usize,
    pub rejections: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct PreviewedReading {
    pub sensor: String,
    /// Null where it would get the time of its arrival.
    pub time: Option<Time>,
    pub value: Option<f64>,
    pub text: Option<String>,
    /// How many a waveform has.
    pub samples: Option<usize>,
    pub unit: Option<String>,
    /// Why it would be no good reading, or none at all.
    pub remark: Option<String>,
}
