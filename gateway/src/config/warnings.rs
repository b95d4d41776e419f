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
        sources.extend(self.modbus_server.iter().map(modbus::ServerSettings::label));
        let tags = devices().flat_map(|device| device.tags.keys().cloned()).collect();
        let plant = Plant { sensors, tags, sources };
        #[cfg(feature = "opcua")]
        let plant = self.with_opcua(plant, only_polls);
        plant
    }

    #[cfg(feature = "opcua")]
    fn with_opcua(&self, mut plant: Plant, only_polls: bool) -> Plant {
        for server in &self.opcua {
            plant.sources.push(server.name.clone());
            plant.tags.extend(server.tags.keys().cloned());
            plant.sensors.extend(server.nodes.iter().map(|node| format!("{}/{}", server.name, node.name)));
        }
        // What browsing will find is not known.
        if !only_polls || self.opcua.iter().any(|server| !server.browse.is_empty()) {
            plant.sensors.clear();
        }
        plant
    }
}
