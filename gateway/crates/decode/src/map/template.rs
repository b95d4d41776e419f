//! How a map refers to parts of a message: captures in its topic, places in its payload, and text made of both.

use std::borrow::Cow;
use std::fmt;

use millrace_model::quote;

use crate::json::{Json, Pointer};
use crate::{Message, topic};

/// One record of one message.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub message: Message<'a>,
    /// `None` where the payload is not JSON.
    pub root: Option<Json<'a>>,
    pub record: Option<Json<'a>>,
    /// The record's name in its object, or its index in its array.
    pub key: &'a str,
    /// What each `*` in `records` stands for.
    pub keys_above: &'a [Cow<'a, str>],
    /// What the map's `$` pointers found, so that the payload is searched once and not for every record.
    pub envelope: Option<&'a [(&'a Place, Json<'a>)]>,
}

impl<'a> Scope<'a> {
    pub fn whole(message: Message<'a>, root: Option<Json<'a>>) -> Scope<'a> {
        Scope { message, root, record: root, key: "", keys_above: &[], envelope: None }
    }
}

/// Where a pointer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Record,
    /// Level 0 is the whole payload, and level N what the Nth `*` in `records` stands for.
    Level(usize),
}

/// A JSON Pointer into the record; after `$`, into the whole payload; or after `$1`, `$2`…, into a level above the record.
#[derive(Clone, Debug)]
pub struct Place {
    start: Start,
    pointer: Pointer,
}

/// Checks that `{key2}` or `$2` has a second `*` to refer to.
fn star_number(digits: &str, written: &str, stars: usize) -> Result<usize, String> {
    let number = digits.parse().ok().filter(|number| (1..=stars).contains(number));
    number.ok_or_else(|| format!("{} refers to `*` number {digits} of `records`, which has {stars}", quote(written)))
}

impl Place {
    /// `stars` is how many `records` has.
    pub fn parse(text: &str, stars: usize) -> Result<Place, String> {
        let Some(rest) = text.strip_prefix('$') else {
            return Ok(Place { start: Start::Record, pointer: Pointer::parse(text)? });
        };
        let (digits, pointer) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let level = if digits.is_empty() { 0 } else { star_number(digits, text, stars)? };
        Ok(Place { start: Start::Level(level), pointer: Pointer::parse(pointer)? })
    }

    pub fn find<'a>(&self, scope: &Scope<'a>) -> Option<Json<'a>> {
        match (self.start, scope.envelope) {
            (Start::Record, _) => self.pointer.find(scope.record?),
            (_, Some(found)) => found.iter().find(|(place, _)| std::ptr::eq(*place, self)).map(|(_, value)| *value),
            (_, None) => self.pointer.find(scope.root?),
        }
    }

    /// The null that it points to, if it does. The envelope keeps none.
    pub fn find_null<'a>(&self, scope: &Scope<'a>) -> Option<Json<'a>> {
        let start = match self.start {
            Start::Record => scope.record,
            Start::Level(_) => scope.root.filter(|_| scope.envelope.is_none()),
        };
        self.pointer.follow(start?).filter(|found| found.non_null().is_none())
    }

    /// For [`Scope::envelope`]: its value, if it starts at this level and is not too long to read again for every record.
    pub fn find_shared<'a>(&'a self, start: Start, level: Json<'a>) -> Option<(&'a Place, Json<'a>)> {
        const BYTES_MAX: usize = 1024;
        let value = (self.start == start).then(|| self.pointer.find(level))??;
        (value.bytes() <= BYTES_MAX).then_some((self, value))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pointer.fmt(out)
    }
}

/// A topic filter in which `{name}` stands for `+` and `{name#}` for `#`.
pub struct TopicPattern {
    pub filter: String,
    captures: Vec<(String, Part)>,
}

impl TopicPattern {
    pub fn parse(text: &str) -> Result<TopicPattern, String> {
        let mut levels = Vec::new();
        let mut captures = Vec::<(String, Part)>::new();
        for (index, level) in text.split('/').enumerate() {
            if !level.contains(['{', '}']) {
                levels.push(level);
                continue;
            }
            let inside = level.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
            let (name, wildcard, part) = match inside.strip_suffix('#') {
                Some(name) => (name, "#", Part::Tail(index)),
                None => (inside, "+", Part::Level(index)),
            };
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') {
                return Err(format!("{} is no capture: write {{name}} or {{name#}} as a whole level", quote(level)));
            } else if captures.iter().any(|(other, _)| other == name) {
                return Err(format!("the capture {} stands twice", quote(name)));
            }
            levels.push(wildcard);
            captures.push((name.to_owned(), part));
        }
        let filter = levels.join("/");
        topic::check_filter(&filter)?;
        Ok(TopicPattern { filter, captures })
    }
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Level(usize),
    /// This level and all after it.
    Tail(usize),
    Key,
    /// An index into [`Scope::keys_above`].
    KeyAbove(usize),
    Place(Place),
}

/// Text with `{capture}`, `{topic}`, `{key}`, `{key1}` and `{/pointer}` in it.
#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

impl Template {
    /// `reads_json` says whether there is a payload for pointers to point into.
    pub fn parse(text: &str, topic: &TopicPattern, reads_json: bool, stars: usize) -> Result<Template, String> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) =
                after.split_once('}').ok_or_else(|| format!("{} has a `{{` with no `}}`", quote(text)))?;
            let is_pointer = name.starts_with(['/', '$']);
            let star = name.strip_prefix("key").filter(|digits| digits.parse::<usize>().is_ok());
            let part = match topic.captures.iter().find(|(capture, _)| capture == name.trim_end_matches('#')) {
                Some((_, part)) => part.clone(),
                None if name == "topic" => Part::Tail(0),
                None if name == "key" && reads_json => Part::Key,
                None if let Some(digits) = star => Part::KeyAbove(star_number(digits, name, stars)? - 1),
                None if is_pointer && reads_json => Part::Place(Place::parse(name, stars)?),
                None if is_pointer => return Err(format!("{} needs a JSON payload to point into", quote(name))),
                None => return Err(format!("{} is not a capture of the topic, nor a JSON Pointer", quote(name))),
            };
            parts.extend([Part::Text(before.to_owned()), part]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Template(parts))
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.0.iter().filter_map(|part| if let Part::Place(place) = part { Some(place) } else { None })
    }

    pub fn constant(&self) -> Option<&str> {
        if let [Part::Text(text)] = &self.0[..] { Some(text) } else { None }
    }

    /// Replaces the content of `out`.
    pub fn write(&self, scope: &Scope<'_>, out: &mut String) -> Result<(), String> {
        out.clear();
        for part in &self.0 {
            out.push_str(&part.text(scope)?);
        }
        Ok(())
    }

    /// Allocates only if there are several parts.
    pub fn render<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, str>, String> {
        match &self.0[..] {
            [part] => part.text(scope),
            parts => parts.iter().map(|part| part.text(scope)).collect::<Result<String, _>>().map(Cow::Owned),
        }
    }
}

impl Part {
    fn text<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, str>, String> {
        let topic = scope.message.topic;
        Ok(Cow::Borrowed(match self {
            Part::Text(text) => text,
            Part::Level(index) => topic.split('/').nth(*index).unwrap_or_default(),
            Part::Tail(index) => topic.splitn(index + 1, '/').nth(*index).unwrap_or_default(),
            Part::Key => scope.key,
            Part::KeyAbove(index) => scope.keys_above.get(*index).map_or("", |key| key),
            Part::Place(place) => {
                let text = place.find(scope).and_then(Json::text).filter(|text| !text.is_empty());
                return text.ok_or_else(|| format!("the payload has no text or number at {place}"));
            }
        }))
    }
}
