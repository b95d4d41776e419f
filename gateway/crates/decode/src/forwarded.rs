//! Knows another gateway's records that are no readings. Read as payloads, an alert's value would join its sensor's
//! history, and its id and counts would become sensors.

use millrace_model::quote;

use super::json::{Json, Kind};

/// A key that every such record has one of, and that few other payloads have.
pub(super) fn is_mark(key: &str) -> bool {
    key == "stream_id" || key == "raised_at"
}

/// For an uplink's record, a webhook's body or a published alert.
pub(super) fn check_record(record: Json<'_>) -> Result<(), String> {
    let text = |name: &str| {
        let (_, member) = record.members().find(|(key, member)| key == name && member.kind() == Kind::Text)?;
        member.text()
    };
    let has = |names: &[&str]| names.iter().all(|name| text(name).is_some());
    match text("kind").filter(|_| has(&["stream_id", "gateway"])) {
        Some(kind) if kind == "reading" || kind == "waveform" => Ok(()),
        Some(kind) => Err(refusal(&kind)),
        None if has(&["rule", "sensor", "severity", "raised_at"]) => Err(refusal("alert")),
        None => Ok(()),
    }
}

/// For a line that an uplink wrote.
pub(super) fn check_measurement(measurement: &str) -> Result<(), String> {
    match measurement.strip_prefix("millrace_") {
        Some(kind @ ("alert" | "correction")) => Err(refusal(kind)),
        _ => Ok(()),
    }
}

fn refusal(kind: &str) -> String {
    format!("this is another gateway's {} record, and no reading: send it elsewhere, or ignore its topic", quote(kind))
}
