//! `records`: where in a payload the records are. Each `*` in it stands for every member of one level.

use std::borrow::Cow;

use super::Map;
use super::template::{Place, Scope, Start};
use crate::json::{Json, Kind, Pointer};
use crate::sink::Sink;

/// The pointer's parts between its stars. The last leads to a list of records.
pub(super) struct Records(Vec<Pointer>);

impl Records {
    pub const STARS_MAX: usize = 8;

    /// The payload is itself the list.
    pub fn whole() -> Records {
        Records(vec![Pointer::default()])
    }

    pub fn parse(text: &str) -> Result<Records, String> {
        let parts = Pointer::parse(text.strip_prefix('$').unwrap_or(text))?.split_at_stars();
        if parts.len() - 1 > Records::STARS_MAX {
            return Err(format!("`records` may hold `*` at most {} times", Records::STARS_MAX));
        }
        Ok(Records(parts))
    }

    pub fn stars(&self) -> usize {
        self.0.len() - 1
    }
}

/// The members of an array or object, each with its index or name.
fn children(list: Json<'_>) -> impl Iterator<Item = (Cow<'_, str>, Json<'_>)> {
    let items = list.items().enumerate().map(|(index, item)| (Cow::Owned(index.to_string()), item));
    items.chain(list.members())
}

/// The way down to one list of records.
pub(super) struct Descent<'a> {
    map: &'a Map,
    whole: Scope<'a>,
    /// What each `*` so far stands for.
    keys: Vec<Cow<'a, str>>,
    envelope: Vec<(&'a Place, Json<'a>)>,
}

impl<'a> Descent<'a> {
    pub fn new(map: &'a Map, whole: Scope<'a>) -> Descent<'a> {
        Descent { map, whole, keys: Vec::new(), envelope: Vec::new() }
    }

    /// Gives `read` every record below `parent`, which is the payload or what the latest `*` stands for.
    pub fn visit(
        &mut self,
        records: &Records,
        parent: Json<'a>,
        sink: &mut Sink<'_>,
        read: &mut impl FnMut(Scope<'_>, &mut Sink<'_>),
    ) {
        let depth = self.keys.len();
        let Some(list) = records.0[depth].find(parent) else { return };
        if !matches!(list.kind(), Kind::Array | Kind::Object) {
            // A `*` also meets what stands beside the records, such as their common time.
            if !self.envelope.iter().any(|(_, shared)| shared.is(list)) {
                sink.reject(format!("the records are {}, and must be an array or an object", list.quoted()));
            }
            return;
        }
        let shared_above = self.envelope.len();
        let map = self.map;
        self.envelope.extend(map.places().filter_map(|place| place.find_shared(Start::Level(depth), parent)));
        if depth == records.stars() {
            self.read_list(list, sink, read);
        } else {
            for (key, child) in children(list) {
                self.keys.push(key);
                self.visit(records, child, sink, read);
                self.keys.pop();
            }
        }
        self.envelope.truncate(shared_above);
    }

    fn read_list(&self, list: Json<'a>, sink: &mut Sink<'_>, read: &mut impl FnMut(Scope<'_>, &mut Sink<'_>)) {
        let around = Scope { envelope: Some(&self.envelope), keys_above: &self.keys, ..self.whole };
        let mut digits = itoa::Buffer::new();
        for (index, record) in list.items().enumerate() {
            read(Scope { record: Some(record), key: digits.format(index), ..around }, sink);
        }
        for (key, record) in list.members() {
            read(Scope { record: Some(record), key: &key, ..around }, sink);
        }
    }
}
