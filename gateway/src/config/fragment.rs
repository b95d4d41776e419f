//! Fragments: pieces of config that arrive over the API and are kept in the stream.
//!
//! Each is read by itself, added to the config so far, and checked with it. They apply after the files, in order of
//! name. One that fails is left out whole, and harms no other.
//!
//! Whoever may send a fragment has no account on the machine. So a fragment never passes `resolve_paths`, sees no
//! environment, and gets a login or a profile only from an entry of the files, which has read it already.

use std::sync::Arc;

use millrace_decode::MapSettings;
use millrace_derive::SensorSettings;
use millrace_derive::rules::RuleSettings;
use millrace_modbus::{self as modbus, LinkSettings};
use millrace_model::settings::{Problem, Problems};
use millrace_model::{ConfigFragment, quote};
use millrace_store::query::{Reader, Recorded};
use serde::Deserialize;

use super::{Config, ConfigError, file};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fragment {
    modbus: Vec<LinkSettings>,
    #[cfg(feature = "opcua")]
    opcua: Vec<millrace_opcua::ServerSettings>,
    mqtt: Maps,
    sensor: Vec<SensorSettings>,
    rule: Vec<RuleSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Maps {
    map: Vec<MapSettings>,
}

/// Whether a fragment's serial ports must be there. A stored one waits for its adapter, as a link in a file does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plugged {
    Now,
    Sometime,
}

/// The files' config with the fragments added.
pub struct Assembly {
    pub files: Arc<Config>,
    pub config: Arc<Config>,
    /// By name, each with the report of why it is disabled, if it is.
    pub outcomes: Vec<(Recorded<ConfigFragment>, Option<String>)>,
}

impl Assembly {
    pub fn new(files: Arc<Config>, mut fragments: Vec<Recorded<ConfigFragment>>) -> Assembly {
        fragments.sort_by(|one, other| one.record.name.cmp(&other.record.name));
        let mut assembly = Assembly { config: files.clone(), files, outcomes: Vec::new() };
        for fragment in fragments {
            let added = assembly.try_adding(&fragment.record.name, &fragment.record.toml, Plugged::Sometime);
            let error = added.map(|config| assembly.config = Arc::new(config)).err();
            assembly.outcomes.push((fragment, error.map(|report| report.to_string())));
        }
        assembly
    }

    /// The same files with the store's fragments, or with its own while the store cannot be read.
    pub fn with_stored(&self, reader: &Reader) -> Assembly {
        Assembly::new(self.files.clone(), reader.fragments().unwrap_or_else(|_| self.fragments()))
    }

    pub fn without(&self, name: &str) -> Assembly {
        let mut others = self.fragments();
        others.retain(|other| other.record.name != name);
        Assembly::new(self.files.clone(), others)
    }

    pub fn fragments(&self) -> Vec<Recorded<ConfigFragment>> {
        self.outcomes.iter().map(|(fragment, _)| fragment.clone()).collect()
    }

    /// Their names and reports.
    pub fn disabled(&self) -> impl Iterator<Item = (&str, &str)> {
        self.outcomes.iter().filter_map(|(fragment, error)| Some((fragment.record.name.as_str(), error.as_deref()?)))
    }

    /// The config with one more fragment at its end. A clash with anything else is therefore shown in its text.
    pub fn try_adding(&self, name: &str, toml: &str, plugged: Plugged) -> Result<Config, ConfigError> {
        let mut config = Config::clone(&self.config);
        file::parse_fragment(&format!("config/{name}"), toml, |fragment: &mut Fragment, problems| {
            fragment.confine(&self.files, plugged, problems);
            let places = std::mem::take(fragment).append_to(&mut config);
            // A file that the rest names may have gone since it was read, which is not this fragment's fault.
            let earlier = std::cell::LazyCell::new(|| check_sections(&self.config));
            for problem in check_sections(&config) {
                match places.in_fragment(&problem.key) {
                    Some(key) => problems.add(key, problem.message),
                    None if earlier.contains(&problem) => {}
                    None => problems.add("", format!("it does not fit the rest of the config: {}", problem.message)),
                }
            }
        })?;
        Ok(config)
    }
}

/// Checks the sections that a fragment can add to.
fn check_sections(config: &Config) -> Vec<Problem> {
    let mut problems = Problems::default();
    problems.within("modbus", |problems| modbus::check(&config.modbus, problems));
    #[cfg(feature = "opcua")]
    problems.within("opcua", |problems| millrace_opcua::check(&config.opcua, problems));
    for (index, map) in config.mqtt.map.iter().enumerate() {
        problems.within(format_args!("mqtt.map.{index}"), |problems| map.check(problems));
    }
    config.derive().check(&mut problems);
    problems.0
}

impl Fragment {
    /// Refuses what names a secret or a file, and fills in what refers to the files' entries.
    fn confine(&mut self, files: &Config, plugged: Plugged, problems: &mut Problems) {
        for (index, link) in self.modbus.iter_mut().enumerate() {
            problems.within(format_args!("modbus.{index}"), |problems| confine_link(link, files, plugged, problems));
        }
        #[cfg(feature = "opcua")]
        for (index, server) in self.opcua.iter_mut().enumerate() {
            problems.within(format_args!("opcua.{index}"), |problems| files.confine_server(server, problems));
        }
    }

    fn append_to(self, config: &mut Config) -> Places {
        let mut places = Places::default();
        for (index, link) in self.modbus.into_iter().enumerate() {
            // A bus has one master, and many a TCP device takes one connection.
            if let Some(host) = config.modbus.iter().position(|earlier| link.can_join(earlier)) {
                let (joined, own) = (format!("modbus.{host}.device"), format!("modbus.{index}.device"));
                places.append(&mut config.modbus[host].devices, link.devices, &joined, &own);
            } else {
                places.0.push((format!("modbus.{}", config.modbus.len()), format!("modbus.{index}")));
                config.modbus.push(link);
            }
        }
        #[cfg(feature = "opcua")]
        places.append(&mut config.opcua, self.opcua, "opcua", "opcua");
        places.append(&mut config.mqtt.map, self.mqtt.map, "mqtt.map", "mqtt.map");
        places.append(&mut config.sensor, self.sensor, "sensor", "sensor");
        places.append(&mut config.rule, self.rule, "rule", "rule");
        places
    }
}

fn confine_link(link: &mut LinkSettings, files: &Config, plugged: Plugged, problems: &mut Problems) {
    if let Ok(Err(error)) = link.endpoint().map(|endpoint| endpoint.check_terminal(plugged == Plugged::Sometime)) {
        problems.add("url", error);
    }
    let profiles = link.devices.iter_mut().filter_map(|device| device.profile.as_mut());
    for profile in profiles.filter(|profile| profile.content.is_err()) {
        let mut read = files.modbus.iter().flat_map(|link| &link.devices).filter_map(|device| device.profile.as_ref());
        profile.content = read.find(|read| read.name == profile.name).map_or_else(
            || {
                let known = "is neither built in nor used by a device in the config file";
                Err(format!("a fragment reads no file, and the profile {} {known}", quote(&profile.name)))
            },
            |read| read.content.clone(),
        );
    }
}

#[cfg(feature = "opcua")]
impl Config {
    /// For an `[[opcua]]` that came over the API. What is refused is taken out, since checking it would read the file.
    pub fn confine_server(&self, server: &mut millrace_opcua::ServerSettings, problems: &mut Problems) {
        let private_keys = Vec::from_iter(server.private_keys());
        for key in &private_keys {
            let remedy = "put it in an [[opcua]] of the config file, and give that entry's name as `connection`";
            problems.add(*key, format!("only a config file may name a secret or a file: {remedy}"));
        }
        if !private_keys.is_empty() {
            (server.trust, server.cert, server.key, server.password) = (Vec::new(), None, None, None);
        }
        server.take_connection(&self.opcua, problems);
    }
}

/// The key of each of a fragment's entries in the whole config, and in its own text.
#[derive(Default)]
struct Places(Vec<(String, String)>);

impl Places {
    fn append<T>(&mut self, list: &mut Vec<T>, entries: Vec<T>, whole_key: &str, own_key: &str) {
        for (index, entry) in entries.into_iter().enumerate() {
            self.0.push((format!("{whole_key}.{}", list.len()), format!("{own_key}.{index}")));
            list.push(entry);
        }
    }

    /// From the end, since a device may have joined a link of the same fragment.
    fn in_fragment(&self, key: &str) -> Option<String> {
        self.0.iter().rev().find_map(|(whole, own)| {
            let rest = key.strip_prefix(whole).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
            Some(format!("{own}{rest}"))
        })
    }
}
