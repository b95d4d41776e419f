//! What a webhook is told: an alert's transition, with a few fields worked out for people.

use millrace_model::{AlertEvent, Offset, StreamId, Time, Transition};
use serde_json::{Value, json};

pub fn transition(stream_id: StreamId, offset: Offset, event: &AlertEvent) -> Value {
    let remark = event.alert.remarks.last().filter(|it| (it.action, it.time) == (event.transition, event.at));
    let mut fields = json!(event);
    fields["stream_id"] = json!(stream_id);
    fields["offset"] = json!(offset);
    fields["by"] = json!(remark.and_then(|remark| remark.by.as_ref()));
    fields["comment"] = json!(remark.and_then(|remark| remark.comment.as_ref()));
    fields["summary"] = json!(summary(&fields, event.transition));
    fields
}

/// Of the last transition of an alert that nobody has acknowledged.
pub fn reminder(mut fields: Value, now: Time) -> Value {
    fields["transition"] = json!("reminder");
    fields["at"] = json!(now);
    fields["by"] = Value::Null;
    fields["comment"] = Value::Null;
    let state = if fields["active"] == true { "still active" } else { "cleared" };
    fields["summary"] = json!(format!("Not acknowledged, {state}: {}", summary(&fields, Transition::Raised)));
    fields
}

fn summary(fields: &Value, transition: Transition) -> String {
    let text = |name: &str| fields[name].as_str().unwrap_or_default();
    let lead = |name: &str, before: &str| fields[name].as_str().map(|it| format!("{before}{it}")).unwrap_or_default();
    let subject = format!("{} on {}", text("rule"), text("sensor"));
    match transition {
        Transition::Raised => format!("[{}] {subject}: {}", text("severity"), text("message")),
        Transition::Eased => format!("[eased] {subject}: {}", text("message")),
        _ => format!("[{}{}] {subject}{}", text("transition"), lead("by", " by "), lead("comment", ": ")),
    }
}
