//! The config in force, part by part, with where each came from.
//!
//! It is made from the texts as they were read, so a variable shows as its name. In a section that may hold a
//! credential, text is hidden unless its key is known to be harmless: a key that is added later starts out hidden.

use millrace_http::{ConfigInForce, ConfigPart, FragmentRow, PartOrigin};
use serde_json::{Map, Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::report::{PLAIN_KEYS, PRIVATE_SECTIONS};
use super::{Assembly, Config};

const HIDDEN: &str = "…";
const SECRET_KEYS: [&str; 2] = ["secret", "password"];
/// Harmless in a valid config, as are [`PLAIN_KEYS`] in any.
const SHOWN_KEYS: [&str; 9] =
    ["publish", "subscribe", "kinds", "format", "version", "from", "to", "after", "group_wait"];

impl Assembly {
    pub fn describe(&self) -> ConfigInForce {
        let mut parts = self.files.parts();
        let mut fragments = Vec::new();
        for (stored, error) in &self.outcomes {
            let (name, toml, note) = (stored.record.name.clone(), stored.record.toml.clone(), &stored.record.note);
            let (by, comment, enabled) = (note.by.clone(), note.comment.clone(), error.is_none());
            if enabled {
                let own = parts_of(&toml, PartOrigin::Fragment, &name).into_iter();
                parts.extend(own.map(|part| ConfigPart { by: by.clone(), ..part }));
            }
            let (offset, error) = (stored.offset, error.clone());
            fragments.push(FragmentRow { name, toml, offset, by, comment, enabled, error });
        }
        ConfigInForce { parts, fragments, warnings: self.config.warnings() }
    }
}

impl Config {
    /// Those of its files, and then the flags that overrule them.
    pub fn parts(&self) -> Vec<ConfigPart> {
        let mut parts = Vec::new();
        for (index, (path, text)) in self.texts.iter().enumerate() {
            let origin = if index == 0 { PartOrigin::File } else { PartOrigin::Include };
            parts.extend(parts_of(text.expose(), origin, &path.display().to_string()));
        }
        let flags = [
            ("--data-dir", "", "data_dir", self.flags.data_dir.as_ref().map(|folder| json!(folder.to_string_lossy()))),
            ("--allow-anonymous", "", "allow_anonymous", self.flags.allow_anonymous.then_some(json!(true))),
            ("--http", "http", "listen", self.flags.http.map(|address| json!(address))),
            ("--mqtt", "mqtt", "listen", self.flags.mqtt.map(|address| json!(address))),
        ];
        parts.extend(flags.into_iter().filter_map(|(flag, section, key, value)| {
            let (section, source) = (section.to_owned(), flag.to_owned());
            let settings = Map::from_iter([(key.to_owned(), value?)]);
            Some(ConfigPart {
                section,
                is_entry: false,
                origin: PartOrigin::Flag,
                source,
                line: None,
                by: None,
                settings,
            })
        }));
        parts
    }
}

/// A table of the text, with its section, whether it is an entry of a list, and its position.
type Found = (String, bool, usize, Map<String, Value>);

/// In the order of the text, which has been parsed before.
fn parts_of(text: &str, origin: PartOrigin, source: &str) -> Vec<ConfigPart> {
    let mut found = Vec::new();
    if let Ok(table) = DeTable::parse(text) {
        split("", table.get_ref(), &mut found);
    }
    found.sort_by_key(|(_, _, position, _)| *position);
    let line_ends = Vec::from_iter(text.match_indices('\n').map(|(at, _)| at));
    let part = |(section, is_entry, position, settings): Found| {
        let line = Some(line_ends.partition_point(|end| *end < position) + 1);
        ConfigPart { section, is_entry, origin, source: source.to_owned(), line, by: None, settings }
    };
    found.into_iter().map(part).collect()
}

/// Takes the sections and lists of tables out of the top level or a section. What is left is one part.
fn split(section: &str, table: &DeTable<'_>, found: &mut Vec<Found>) {
    let mut own = Map::new();
    let mut first = usize::MAX;
    for (key, value) in table {
        let name = key.get_ref().as_ref();
        let path = if section.is_empty() { name.to_owned() } else { format!("{section}.{name}") };
        match value.get_ref() {
            DeValue::Table(inner) if section.is_empty() => split(&path, inner, found),
            DeValue::Array(list) if list.iter().any(|entry| entry.get_ref().is_table()) => {
                for entry in list.iter() {
                    let keys = entry.get_ref().as_table().into_iter().flatten();
                    let settings = keys.map(|(key, value)| shown(&path, key.get_ref(), value)).collect();
                    found.push((path.clone(), true, entry.span().start, settings));
                }
            }
            _ => {
                first = first.min(key.span().start);
                own.extend([shown(section, name, value)]);
            }
        }
    }
    if !own.is_empty() {
        found.push((section.to_owned(), false, first, own));
    }
}

fn shown(section: &str, key: &str, value: &Spanned<DeValue<'_>>) -> (String, Value) {
    let is_private = PRIVATE_SECTIONS.iter().any(|private| section.starts_with(private));
    let is_harmless = PLAIN_KEYS.contains(&key) || SHOWN_KEYS.contains(&key);
    let value = match value.get_ref() {
        DeValue::String(url) if is_private && key == "url" => {
            let url = url.parse().ok().filter(url::Url::has_host);
            url.map_or(HIDDEN.to_owned(), |url| format!("{}/{HIDDEN}", millrace_net::origin(&url))).into()
        }
        other => to_json(other, SECRET_KEYS.contains(&key) || (is_private && !is_harmless)),
    };
    (key.to_owned(), value)
}

fn to_json(value: &DeValue<'_>, hides_text: bool) -> Value {
    let inner = |value: &Spanned<DeValue<'_>>| to_json(value.get_ref(), hides_text);
    match value {
        DeValue::String(_) if hides_text => HIDDEN.into(),
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map_or_else(|_| number.to_string().into(), Value::from)
        }
        DeValue::Float(number) => {
            let finite = number.as_str().parse::<f64>().ok().filter(|number| number.is_finite());
            finite.map_or_else(|| number.as_str().into(), Value::from)
        }
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(list) => list.iter().map(inner).collect(),
        DeValue::Table(table) => table.iter().map(|(key, value)| (key.get_ref().to_string(), inner(value))).collect(),
    }
}
