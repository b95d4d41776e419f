//! Text with `{{field}}` in it. A field's value is escaped for the place that it goes to, so it stays text.

use millrace_model::text::printable;
use millrace_model::{nearest, quote};
use serde_json::Value;

const FIELDS: [&str; 23] = [
    "summary",
    "details",
    "alerts",
    "link",
    "transition",
    "at",
    "id",
    "rule",
    "sensor",
    "severity",
    "message",
    "value",
    "unit",
    "condition",
    "fault",
    "count",
    "raised_at",
    "cleared_at",
    "active",
    "acknowledged",
    "shelved",
    "by",
    "comment",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    Json,
    Form,
    Markup,
    Header,
    Plain,
}

impl Escape {
    pub fn for_content_type(content_type: &str) -> Escape {
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let endings =
            [("json", Escape::Json), ("urlencoded", Escape::Form), ("xml", Escape::Markup), ("html", Escape::Markup)];
        endings.into_iter().find(|(ending, _)| essence.ends_with(ending)).map_or(Escape::Plain, |(_, escape)| escape)
    }

    fn text(self, text: &str) -> String {
        match self {
            Escape::Json => {
                let quoted = Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Escape::Form => url::form_urlencoded::byte_serialize(text.as_bytes()).collect(),
            Escape::Markup => {
                let escape = |character: char| match character {
                    '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(character)),
                    _ if character.is_control() && character != '\n' => " ".to_owned(),
                    _ => character.to_string(),
                };
                text.chars().map(escape).collect()
            }
            Escape::Header => text.replace(char::is_control, " "),
            Escape::Plain => printable(text).into_owned(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Template {
    parts: Vec<Part>,
    escape: Escape,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    /// In JSON, a field outside quotes is written as a whole value, with quotes of its own or as `null`.
    Field {
        name: String,
        whole: bool,
    },
}

impl Template {
    pub fn parse(text: &str, escape: Escape) -> Result<Template, String> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = text;
        let mut in_quotes = false;
        let mut after_backslash = false;
        while let Some(character) = rest.chars().next() {
            if let Some((name, after)) = placeholder(rest) {
                if !FIELDS.contains(&name) {
                    let advice = nearest(name, FIELDS).map(|meant| format!("; did you mean {meant}?"));
                    return Err(format!("an alert has no field {}{}", quote(name), advice.unwrap_or_default()));
                }
                parts.push(Part::Text(std::mem::take(&mut literal)));
                parts.push(Part::Field { name: name.to_owned(), whole: escape == Escape::Json && !in_quotes });
                rest = after;
            } else {
                in_quotes ^= character == '"' && !after_backslash;
                after_backslash = character == '\\' && !after_backslash;
                literal.push(character);
                rest = &rest[character.len_utf8()..];
            }
        }
        parts.push(Part::Text(literal));
        let template = Template { parts, escape };
        if escape == Escape::Json {
            let example = FIELDS.into_iter().map(|name| (name, "\"")).collect();
            let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&template.render(&example));
            parsed.map_err(|error| format!("it does not give JSON ({error}): for text, set content_type"))?;
        }
        Ok(template)
    }

    pub fn render(&self, fields: &Value) -> String {
        let render = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Field { name, whole: true } => fields[name].to_string(),
            Part::Field { name, whole: false } => match &fields[name] {
                Value::Null => String::new(),
                Value::String(text) => self.escape.text(text),
                other => self.escape.text(&other.to_string()),
            },
        };
        self.parts.iter().map(render).collect()
    }
}

/// The name in a `{{name}}` at the start of the text, and what follows it.
fn placeholder(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix("{{")?.trim_start();
    let (name, rest) = inside.split_at(inside.find(|it: char| !it.is_alphanumeric() && !"_.".contains(it))?);
    Some((name, rest.trim_start().strip_prefix("}}")?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_stays_text_wherever_it_goes() {
        let fields = json!({"sensor": "a\"<b>&\n{{id}}", "value": 1.5});
        for (content_type, template, expected) in [
            ("application/json", r#"{"t":"\"{{sensor}}{{unit}}"}"#, r#"{"t":"\"a\"<b>&\n{{id}}"}"#),
            ("application/json", r#"[{{ value }},{"u":{{unit}}},{{sensor}}]"#, r#"[1.5,{"u":null},"a\"<b>&\n{{id}}"]"#),
            ("application/x-www-form-urlencoded", "t={{sensor}}", "t=a%22%3Cb%3E%26%0A%7B%7Bid%7D%7D"),
            ("Text/HTML; charset=utf-8", "<p>{{sensor}}", "<p>a&#34;&#60;b&#62;&#38;\n{{id}}"),
            ("text/plain", "{{sensor}} {{value}}", "a\"<b>&\n{{id}} 1.5"),
        ] {
            let template = Template::parse(template, Escape::for_content_type(content_type)).unwrap();
            assert_eq!(template.render(&fields), expected);
        }
        assert_eq!(Template::parse("{{sensor}}", Escape::Header).unwrap().render(&fields), "a\"<b>& {{id}}");
    }

    #[test]
    fn a_wrong_template_is_refused() {
        let error = |text| Template::parse(text, Escape::Json).unwrap_err();
        assert_eq!(error("\"{{sensr}}\""), "an alert has no field \"sensr\"; did you mean sensor?");
        assert!(error("{{sensor}} is hot").starts_with("it does not give JSON"));
    }
}
