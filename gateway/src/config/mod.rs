//! Gathers the settings that each module declares, and checks them together before anything starts.
//!
//! A new section is a field of [`Config`], a line in [`Config::check`], and one in `resolve_paths` if it names files.

mod document;
mod expand;
mod file;
mod fragment;
mod include;
mod parts;
mod report;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use file::{ConfigError, Origins, read_file};
pub use fragment::{Assembly, Plugged};
use millrace_decode::calendar::Zone;
use millrace_derive::rules::RuleSettings;
use millrace_derive::vibration::BearingSettings;
use millrace_derive::{self as derive, SensorSettings};
use millrace_http::HttpSettings;
use millrace_modbus::{self as modbus, LinkSettings};
use millrace_model::settings::{Problems, Secret};
use millrace_mqtt::MqttSettings;
use millrace_net::access::TokenSettings;
use millrace_net::parse_address;
use millrace_notify::{HeartbeatSettings, NotifySettings};
use millrace_store::engine::StoreSettings;
use millrace_uplink::UplinkSettings;
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data_dir: DataDir,
    /// Patterns of further files, which have been read into the other fields.
    pub include: Vec<String>,
    /// The files that they matched.
    #[serde(skip)]
    pub included: Vec<PathBuf>,
    /// The files as they were read, and the flags, to show where each part came from.
    #[serde(skip)]
    pub texts: Arc<Vec<(PathBuf, Secret)>>,
    #[serde(skip)]
    pub flags: Overrides,
    /// Lets listeners face the network although there are no tokens.
    pub allow_anonymous: bool,
    /// The plant's, for calendar buckets, mail and reports.
    pub timezone: Option<Zone>,
    pub store: StoreSettings,
    pub http: HttpSettings,
    pub mqtt: MqttSettings,
    pub modbus: Vec<LinkSettings>,
    pub modbus_server: Option<modbus::ServerSettings>,
    #[cfg(feature = "opcua")]
    pub opcua: Vec<millrace_opcua::ServerSettings>,
    pub sensor: Vec<SensorSettings>,
    /// By the names that sensors call them by.
    pub bearing: BTreeMap<String, BearingSettings>,
    pub rule: Vec<RuleSettings>,
    pub notify: Vec<NotifySettings>,
    pub heartbeat: Option<HeartbeatSettings>,
    pub uplink: Vec<UplinkSettings>,
    pub token: Vec<TokenSettings>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct DataDir(pub PathBuf);

impl Default for DataDir {
    fn default() -> DataDir {
        DataDir("data".into())
    }
}

/// What the command line sets over the file.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Overrides {
    /// The data folder
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where to serve HTTP [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub http: Option<SocketAddr>,
    /// Where the MQTT broker listens [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub mqtt: Option<SocketAddr>,
    /// Let the listeners face the network although there are no tokens
    #[arg(long)]
    pub allow_anonymous: bool,
}

impl Config {
    /// Without a file, every setting has its default.
    pub fn load(path: Option<&Path>, overrides: &Overrides) -> Result<Config, ConfigError> {
        match path {
            Some(path) => {
                read_file(path, |config: &mut Config, origins, found| config.finish(origins, overrides, found))
            }
            None => Config::from_text("", overrides),
        }
    }

    /// A config that is no file. It sees no environment variables, and its paths start at the working folder.
    pub fn from_text(text: &str, overrides: &Overrides) -> Result<Config, ConfigError> {
        let finish =
            |config: &mut Config, origins: &Origins<'_>, found: &mut Problems| config.finish(origins, overrides, found);
        file::parse(text, Path::new("millrace.toml"), &|_| None, finish)
    }

    pub fn derive(&self) -> derive::Settings {
        derive::Settings {
            rules: self.rule.clone(),
            sensors: self.sensor.clone(),
            bearings: self.bearing.clone(),
            timezone: self.timezone.clone().map(Into::into),
        }
    }

    fn finish(&mut self, origins: &Origins<'_>, overrides: &Overrides, problems: &mut Problems) {
        self.included = origins.included();
        self.texts = Arc::new(origins.texts());
        self.flags = overrides.clone();
        self.resolve_paths(origins);
        #[cfg(feature = "opcua")]
        for index in 0..self.opcua.len() {
            let (earlier, rest) = self.opcua.split_at_mut(index);
            problems.within(format!("opcua.{index}"), |problems| rest[0].take_connection(earlier, problems));
        }
        if let Some(folder) = &overrides.data_dir {
            self.data_dir.0.clone_from(folder);
        }
        self.http.listen = overrides.http.unwrap_or(self.http.listen);
        self.mqtt.listen = overrides.mqtt.or(self.mqtt.listen);
        self.allow_anonymous |= overrides.allow_anonymous;
        self.check(problems);
    }

    /// Each relative path starts at the file that it is written in.
    fn resolve_paths(&mut self, origins: &Origins<'_>) {
        fn each<T>(entries: &mut [T], key: &str, origins: &Origins<'_>, resolve: impl Fn(&mut T, &Path)) {
            for (index, entry) in entries.iter_mut().enumerate() {
                resolve(entry, origins.folder(&format!("{key}.{index}")));
            }
        }
        self.data_dir.0 = origins.folder("data_dir").join(&self.data_dir.0);
        self.http.resolve_paths(origins.folder("http.tls"));
        each(&mut self.notify, "notify", origins, NotifySettings::resolve_paths);
        self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.resolve_paths(origins.folder("heartbeat.tls")));
        // These are made absolute, so that the rest of `[mqtt]`, which may lie in another file, leaves them alone.
        each(&mut self.mqtt.subscribe, "mqtt.subscribe", origins, |subscribe, folder| {
            let folder = std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.to_owned());
            subscribe.tls.iter_mut().for_each(|tls| tls.resolve_paths(&folder));
        });
        self.mqtt.resolve_paths(origins.folder("mqtt.tls"));
        each(&mut self.uplink, "uplink", origins, UplinkSettings::resolve_paths);
        each(&mut self.modbus, "modbus", origins, LinkSettings::resolve_paths);
        #[cfg(feature = "opcua")]
        each(&mut self.opcua, "opcua", origins, millrace_opcua::ServerSettings::resolve_paths);
    }

    fn check(&self, problems: &mut Problems) {
        problems.within("store", |problems| self.store.check(problems));
        problems.within("http", |problems| self.http.check(problems));
        problems.within("mqtt", |problems| self.mqtt.check(problems));
        problems.within("token", |problems| millrace_mqtt::check_topic_rights(&self.token, problems));
        problems.within("modbus", |problems| modbus::check(&self.modbus, problems));
        problems
            .within("modbus_server", |problems| self.modbus_server.iter().for_each(|server| server.check(problems)));
        #[cfg(feature = "opcua")]
        problems.within("opcua", |problems| millrace_opcua::check(&self.opcua, problems));
        self.derive().check(problems);
        problems.within("notify", |problems| NotifySettings::check_all(&self.notify, problems));
        problems.within("heartbeat", |problems| self.heartbeat.iter().for_each(|beat| beat.check(problems)));
        problems.within("uplink", |problems| UplinkSettings::check_all(&self.uplink, problems));
        problems.within("token", |problems| TokenSettings::check_all(&self.token, problems));
        self.check_exposure("http.listen", self.http.listen, problems);
        if let Some(address) = self.mqtt.listen {
            self.check_exposure("mqtt.listen", address, problems);
        }
    }

    fn check_exposure(&self, key: &str, address: SocketAddr, problems: &mut Problems) {
        if self.token.is_empty() && !self.allow_anonymous && !address.ip().to_canonical().is_loopback() {
            let remedy = "add a [[token]], or put `allow_anonymous = true` at the top of the config";
            problems.add(key, format!("{address} would let anyone on the network read and write: {remedy}"));
        }
    }
}
