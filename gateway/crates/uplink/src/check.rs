//! Checks the `[[uplink]]` entries. It makes each entry's sink, without connecting, so that what passes can start.

use millrace_model::settings::{Problems, Size};
use millrace_model::{check_name, quote};

use crate::line;
use crate::settings::{Protocol, RecordKind, UplinkSettings};
use crate::sink::Sink;

impl UplinkSettings {
    /// Checks the whole list; keys start with an entry's index.
    pub fn check_all(uplinks: &[UplinkSettings], problems: &mut Problems) {
        for (index, uplink) in uplinks.iter().enumerate() {
            problems.within(index, |problems| uplink.check(&uplinks[..index], problems));
        }
    }

    fn check(&self, earlier: &[UplinkSettings], problems: &mut Problems) {
        let plain = |name: &str| (1..=64).contains(&name.len()) && !name.contains(char::is_control);
        let names =
            [("name", Some(&self.name)), ("gateway", self.gateway.as_ref()), ("client_id", self.client_id.as_ref())];
        for (key, name) in names {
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
            ("retain", self.retain.is_some(), Protocol::Mqtt),
            ("brokers", !self.brokers.is_empty(), Protocol::Kafka),
            ("sasl", self.sasl.is_some(), Protocol::Kafka),
            ("compression", self.compression.is_some(), Protocol::Kafka),
            ("partitions", self.partitions.is_some(), Protocol::Kafka),
        ] {
            if is_set && owner != protocol {
                problems.add(key, format!("is for {owner:?} uplinks only"));
            }
        }
        let catalog = |kind: &RecordKind| matches!(kind, RecordKind::Sensor | RecordKind::Tombstone);
        if protocol == Protocol::Influx && self.kinds.iter().flatten().any(catalog) {
            problems.add("kinds", "line protocol has no form for `sensor` and `tombstone`");
        }
    }
}
