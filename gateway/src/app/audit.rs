//! What the audit trail says of a reload: which sections differ, and the rules that do, as they were and as they are.
//!
//! Other sections are only named, since they may hold secrets and every reader can see the trail.

use std::collections::BTreeMap;

use millrace_model::{AuditAction, AuditRecord, Note};
use serde_json::{Value, json};

use crate::config::Config;

pub(super) fn reload_record(old: &Config, new: &Config, author: Note) -> AuditRecord {
    let sections = [
        ("http", old.http != new.http),
        ("mqtt", old.mqtt != new.mqtt),
        ("modbus", old.modbus != new.modbus),
        ("modbus_server", old.modbus_server != new.modbus_server),
        #[cfg(feature = "opcua")]
        ("opcua", old.opcua != new.opcua),
        ("sensor", old.sensor != new.sensor),
        ("bearing", old.bearing != new.bearing),
        ("rule", old.rule != new.rule),
        ("notify", old.notify != new.notify),
        ("heartbeat", old.heartbeat != new.heartbeat),
        ("uplink", old.uplink != new.uplink),
        ("token", old.token != new.token),
    ];
    let changed = Vec::from_iter(sections.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name));
    AuditRecord::new(AuditAction::Reload, "config", author)
        .before(json!({ "rules": rules_only_in(old, new) }))
        .after(json!({ "changed": changed, "rules": rules_only_in(new, old) }))
}

fn rules_only_in<'a>(config: &'a Config, other: &Config) -> BTreeMap<&'a str, Value> {
    let own = config.rule.iter().filter(|rule| !other.rule.contains(rule));
    own.map(|rule| (rule.name.as_str(), rule.to_json())).collect()
}
