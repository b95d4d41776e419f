//! A rule's `message`: the site's own words, with `{{field}}` where the alert's facts go.
//!
//! What is filled in is never looked at again, so a sensor's name or text cannot bring a field of its own.

use millrace_model::settings::Problems;
use millrace_model::text::printable;
use millrace_model::{SensorInfo, nearest, quote};

use super::words::amount;
use super::{Finding, RuleSettings};

const TEMPLATE_BYTES_MAX: usize = 1000;
const MESSAGE_BYTES_MAX: usize = 2000;
const FIELDS: [&str; 10] =
    ["sensor", "machine", "description", "rule", "severity", "value", "unit", "limit", "state", "message"];

/// The template in pieces: some text, and the field after it if there is one.
fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(template);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let field = text.split_once("{{").and_then(|(before, inner)| Some((before, inner.split_once("}}")?)));
        let Some((before, (name, after))) = field else { return Some((text, None)) };
        rest = Some(after);
        Some((before, Some(name.trim())))
    })
}

/// The keys of the tags that it shows.
pub fn tags(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|(_, field)| field?.strip_prefix("tags."))
}

pub fn check(template: &str, problems: &mut Problems) {
    if template.trim().is_empty() || template.len() > TEMPLATE_BYTES_MAX {
        problems.add("message", format!("`message` must have 1 to {TEMPLATE_BYTES_MAX} bytes"));
        return;
    }
    for (text, field) in pieces(template) {
        if text.contains("{{") {
            problems.add("message", "`message` has a {{ without its }}");
        }
        if let Some(name) = field.filter(|name| !FIELDS.contains(name) && !name.starts_with("tags.")) {
            let advice = match nearest(name, FIELDS) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("choose from {} and tags.KEY", FIELDS.join(", ")),
            };
            problems.add("message", format!("`message` has no field {}; {advice}", quote(name)));
        }
    }
}

/// The message of a finding on that sensor. A field that has no value leaves nothing.
pub fn render(template: &str, rule: &RuleSettings, sensor: &SensorInfo, finding: &Finding) -> String {
    let number = |number: Option<f64>| number.map(|number| amount(number, None));
    let mut message = String::new();
    for (text, field) in pieces(template) {
        message.push_str(text);
        let value = match field.unwrap_or_default() {
            "sensor" => Some(sensor.name.to_string()),
            "machine" => Some(sensor.machine().to_owned()),
            "description" => sensor.meta.description.clone().or_else(|| Some(sensor.name.to_string())),
            "rule" => Some(rule.name.clone()),
            "severity" => serde_json::json!(finding.severity).as_str().map(str::to_owned),
            "value" => number(finding.value).or_else(|| finding.state.clone()),
            "unit" => finding.unit.clone(),
            "limit" => number(finding.limit),
            "state" => finding.state.clone().or_else(|| number(finding.value)),
            "message" => Some(finding.message.clone()),
            other => other.strip_prefix("tags.").and_then(|key| sensor.meta.tags.get(key).cloned()),
        };
        message.push_str(&printable(&value.unwrap_or_default()));
    }
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
    message
}
