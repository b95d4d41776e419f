//! What is valid in a config and yet looks like a mistake, for `millrace check` to point out.

use millrace_derive::Plant;
use millrace_modbus as modbus;
use millrace_model::quote;
use millrace_model::settings::Problems;
use millrace_notify::{HeartbeatSettings, NotifySettings};

use super::Config;

impl Config {
    /// One line each, which names the rule and its key.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Problems::default();
        self.derive().warn(&self.plant(), &mut warnings);
        let in_words = |key: &str| {
            let (index, key) = key.strip_prefix("rule.")?.split_once('.')?;
            Some(format!("rule {}, {key}", quote(&self.rule.get(index.parse::<usize>().ok()?)?.name)))
        };
        let lines = warnings.0.into_iter().map(|it| format!("{}: {}", in_words(&it.key).unwrap_or(it.key), it.message));
        lines.collect()
    }

    fn plant(&self) -> Plant {
        let only_polls = self.mqtt.map.is_empty() && self.mqtt.subscribe.is_empty();
        let sensors = self.modbus.iter().filter(|_| only_polls).flat_map(modbus::sensor_names).collect();
        let devices = || self.modbus.iter().flat_map(|link| &link.devices);
        let mut sources = Vec::from_iter(devices().map(|device| device.name.clone()));
        sources.extend(self.modbus.iter().filter_map(|link| Some(link.endpoint().ok()?.to_string())));
        sources.extend(self.mqtt.named_subscriptions().map(|(name, _)| name));
        sources.extend(self.uplink.iter().map(|uplink| uplink.name.clone()));
        sources.extend(self.notify.iter().map(NotifySettings::label));
        sources.extend(self.heartbeat.iter().map(|_| HeartbeatSettings::LABEL.to_owned()));
        Plant { sensors, tags: Vec::new(), sources }
    }
}
