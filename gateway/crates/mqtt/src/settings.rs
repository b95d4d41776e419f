//! The `[mqtt]` section of the config.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use millrace_decode::{Decoder, MapSettings, topic};
use millrace_model::quote;
use millrace_model::settings::{Period, Problems, Secret, Size};
use millrace_net::mqtt::{Remote, Version};
use millrace_net::{ClientTls, Login, ServerTls, origin, parse_address};
use serde::{Deserialize, Deserializer, de};
use url::Url;

use super::hub::Limits;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MqttSettings {
    /// `None`, written `false`, turns the built-in broker off.
    #[serde(deserialize_with = "address_or_false")]
    pub listen: Option<SocketAddr>,
    pub tls: Option<ServerTls>,
    pub clients_max: usize,
    /// How many sensors one client or subscription may create.
    pub source_sensors_max: u64,
    /// For the messages that wait for one subscriber.
    pub queue_size: Size,
    pub retained_size: Size,
    /// The longest that a persistent session outlives its connection.
    pub session_expiry: Period,
    /// The most that a crash can take of what happened to sessions and retained messages.
    pub save_interval: Period,
    /// The prefix of the topics that carry latest values and open alerts.
    pub publish: Option<String>,
    pub ignore: Vec<String>,
    pub subscribe: Vec<SubscribeSettings>,
    pub map: Vec<MapSettings>,
}

impl Default for MqttSettings {
    fn default() -> MqttSettings {
        MqttSettings {
            listen: Some(([127, 0, 0, 1], 1883).into()),
            tls: None,
            clients_max: 2000,
            source_sensors_max: 20_000,
            queue_size: Size(8 << 20),
            retained_size: Size(16 << 20),
            session_expiry: Period::secs(7 * 86_400),
            save_interval: Period::secs(5),
            publish: None,
            ignore: Vec::new(),
            subscribe: Vec::new(),
            map: Vec::new(),
        }
    }
}

impl MqttSettings {
    pub fn check(&self, problems: &mut Problems) {
        if let Some(tls) = &self.tls {
            problems.within("tls", |problems| tls.check(problems));
        }
        if !(1..=100_000).contains(&self.clients_max) {
            problems.add("clients_max", "must be from 1 to 100000");
        }
        for (key, size) in [("queue_size", self.queue_size), ("retained_size", self.retained_size)] {
            if size > Size(512 << 20) {
                problems.add(key, format!("{size} is held in memory, and may be 512MiB at most"));
            }
        }
        if !(100..=3_600_000).contains(&self.save_interval.0.as_millis()) {
            problems.add("save_interval", "must be from 100ms to 1h");
        }
        if let Some(Err(error)) = self.publish.as_deref().map(|prefix| self.check_prefix(prefix)) {
            problems.add("publish", error);
        }
        for (index, subscribe) in self.subscribe.iter().enumerate() {
            problems
                .within(format!("subscribe.{index}"), |problems| subscribe.check(&self.subscribe[..index], problems));
        }
        check_filters("ignore", &self.ignore, problems);
        for (index, map) in self.map.iter().enumerate() {
            problems.within(format!("map.{index}"), |problems| map.check(problems));
        }
    }

    fn check_prefix(&self, prefix: &str) -> Result<(), String> {
        topic::check_name(prefix)?;
        if self.listen.is_none() {
            return Err("these topics are on the built-in broker, which `listen = false` turns off".to_owned());
        }
        if prefix.len() > 255 || prefix.ends_with('/') || prefix.split('/').next() == Some("$share") {
            return Err("a prefix has up to 255 bytes and no `/` at its end, as in \"millrace\", and is not `$share`"
                .to_owned());
        }
        Ok(())
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        self.tls.iter_mut().for_each(|tls| tls.resolve_paths(base));
        self.subscribe.iter_mut().flat_map(|subscribe| &mut subscribe.tls).for_each(|tls| tls.resolve_paths(base));
    }

    /// What `map` and `ignore` make of a message.
    pub fn decoder(&self) -> Decoder {
        Decoder::new(&self.map, &self.ignore)
    }

    pub(super) fn limits(&self) -> Limits {
        Limits {
            clients: self.clients_max,
            queue_bytes: self.queue_size.0 as usize,
            retained_bytes: self.retained_size.0 as usize,
            session_expiry: self.session_expiry.0,
            save_interval: self.save_interval.0,
        }
    }

    /// Each subscription under its name in `/sources`: the broker's address, numbered from the second on.
    pub fn named_subscriptions(&self) -> impl Iterator<Item = (String, &SubscribeSettings)> {
        self.subscribe.iter().enumerate().map(|(index, subscribe)| {
            let name = origin(&subscribe.url);
            match self.subscribe[..index].iter().filter(|earlier| origin(&earlier.url) == name).count() {
                0 => (name, subscribe),
                earlier => (format!("{name} #{}", earlier + 1), subscribe),
            }
        })
    }
}

/// An existing broker to read from.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubscribeSettings {
    pub url: Url,
    pub topics: Vec<String>,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<ClientTls>,
    pub version: Option<Version>,
}

impl SubscribeSettings {
    fn check(&self, earlier: &[SubscribeSettings], problems: &mut Problems) {
        if let Err(error) = self.remote() {
            problems.add(if self.tls.is_some() { "tls" } else { "url" }, error);
        } else if !matches!(self.url.path(), "" | "/") || self.url.fragment().is_some() {
            problems.add("url", "a broker's URL has no path: topics go in `topics`");
        }
        if self.topics.is_empty() {
            problems.add("topics", "name at least one topic filter, such as \"plant/#\"");
        }
        check_filters("topics", &self.topics, problems);
        let Some(id) = &self.client_id else { return };
        let is_same_session =
            |other: &SubscribeSettings| other.client_id == self.client_id && origin(&other.url) == origin(&self.url);
        if !(1..=255).contains(&id.len()) || id.contains(char::is_control) {
            problems.add("client_id", "a client id has 1 to 255 bytes, without control characters");
        } else if earlier.iter().any(is_same_session) {
            problems.add("client_id", format!("{} is used twice on this broker", quote(id)));
        }
    }

    pub(super) fn remote(&self) -> Result<Remote, String> {
        let login = Login::of(&self.url, self.username.as_deref(), self.password.as_ref());
        Remote::new(&self.url, login, self.tls.as_ref(), self.version)
    }
}

pub(super) fn check_filters(key: &str, filters: &[String], problems: &mut Problems) {
    for (index, filter) in filters.iter().enumerate() {
        if let Err(error) = topic::check_filter(filter) {
            problems.add(format!("{key}.{index}"), error);
        }
    }
}

fn address_or_false<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    struct Listen;
    impl de::Visitor<'_> for Listen {
        type Value = Option<SocketAddr>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an address and a port, as in \"127.0.0.1:1883\", or false")
        }

        fn visit_bool<E: de::Error>(self, on: bool) -> Result<Self::Value, E> {
            Ok(MqttSettings::default().listen.filter(|_| on))
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            parse_address(text).map(Some).map_err(E::custom)
        }
    }
    deserializer.deserialize_any(Listen)
}
