//! JSON Lines as a table: a column for each key, and for each key of an object inside.

use std::io::{self, Read};
use std::ops::ControlFlow;

use encoding_rs::Encoding;
use foldhash::HashMap;

use super::row::{Form, Row, Source};
use super::survey::COLUMNS_MAX;
use crate::json::{self, Json, Kind};
use crate::plain::{TIME_KEYS, is_phases};
use crate::sink::count_lines;
use crate::text::{Lines, legacy_text};

/// Of a line, and of a file that is one document. It must fit into one request beside what came before it.
pub const JSON_BYTES_MAX: usize = millrace_model::MESSAGE_BYTES_MAX - (2 << 20);

/// Gives `visit` each line with its number, or the whole of an indented document. `None` is a line that is too long.
pub fn json_texts(
    input: impl Read,
    encoding: Option<&'static Encoding>,
    mut visit: impl FnMut(u64, Option<&str>) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut lines = Lines::new(input, encoding, JSON_BYTES_MAX)?;
    let head = lines.peek(4096)?;
    if head.contains(&b'\n') && json::is_indented(head) {
        let document = lines.peek(JSON_BYTES_MAX + 1)?;
        if document.len() > JSON_BYTES_MAX {
            let why = "one JSON document may reach 14 MiB: write a record on each line, as `jq -c '.[]'` does";
            return Err(io::Error::other(why));
        }
        let _ = visit(1, Some(&legacy_text(document)));
        return Ok(());
    }
    while let Some(line) = lines.next_line()? {
        let text = line.bytes.map(legacy_text);
        let text = text.as_deref().map(|text| text.trim_matches(['\u{feff}', '\u{1a}', ' ', '\t']));
        if text != Some("") && visit(line.number, text).is_break() {
            break;
        }
    }
    Ok(())
}

/// `F` opens the file at its start.
pub struct JsonRecords<F> {
    open: F,
    encoding: Option<&'static Encoding>,
    columns: HashMap<String, usize>,
}

impl<R: Read, F: FnMut() -> io::Result<R>> JsonRecords<F> {
    /// `None` if the file is messages rather than a table: it has waveforms, lists, or several keys for the time.
    pub fn new(mut open: F, encoding: Option<&'static Encoding>) -> io::Result<Option<JsonRecords<F>>> {
        let mut columns = HashMap::default();
        let mut is_table = true;
        let mut time_key = None;
        let mut path = String::new();
        each_record(open()?, encoding, |_, record| {
            let Some(record) = record else { return ControlFlow::Continue(()) };
            let own_key = record.members().filter_map(|(key, _)| TIME_KEYS.iter().position(|name| *name == key)).min();
            is_table &= own_key.is_none_or(|key| *time_key.get_or_insert(key) == key);
            leaves(record, &mut path, &mut |path, value| {
                is_table &= value.kind() != Kind::Array && path != "sample_rate_hz" && columns.len() < COLUMNS_MAX;
                if is_table && !columns.contains_key(path) {
                    columns.insert(path.to_owned(), columns.len());
                }
            });
            if is_table { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok((is_table && columns.len() > 1).then_some(JsonRecords { open, encoding, columns }))
    }
}

impl<R: Read, F: FnMut() -> io::Result<R>> Source for JsonRecords<F> {
    fn scan(&mut self, visit: &mut dyn FnMut(&Row) -> ControlFlow<()>) -> io::Result<()> {
        let mut row = Row::default();
        self.columns.iter().for_each(|(path, &column)| row.set(column, path, None));
        if visit(&row).is_break() {
            return Ok(());
        }
        let mut path = String::new();
        each_record((self.open)()?, self.encoding, |line, record| {
            row.start(line);
            let Some(record) = record else {
                row.error = Some("this is not a JSON object of at most 14 MiB");
                return visit(&row);
            };
            leaves(record, &mut path, &mut |path, value| {
                if let (Some(&column), Some(text)) = (self.columns.get(path), value.text()) {
                    row.set(column, text, value.number());
                }
            });
            if row.width() == 0 { ControlFlow::Continue(()) } else { visit(&row) }
        })
    }

    fn form(&self) -> Form {
        Form::Records
    }
}

/// Gives `visit` each object with its line, and `None` for whatever else stands in its place.
fn each_record(
    input: impl Read,
    encoding: Option<&'static Encoding>,
    mut visit: impl FnMut(u64, Option<Json<'_>>) -> ControlFlow<()>,
) -> io::Result<()> {
    json_texts(input, encoding, |mut line, text| {
        let Some((text, document)) = text.and_then(|text| Some((text, json::single_document(text)?))) else {
            return visit(line, None);
        };
        let mut counted = 0;
        for record in document.items().chain((document.kind() != Kind::Array).then_some(document)) {
            let start = record.place_in(text).start;
            line += count_lines(&text.as_bytes()[counted..start]);
            counted = start;
            visit(line, (record.kind() == Kind::Object).then_some(record))?;
        }
        ControlFlow::Continue(())
    })
}

/// Visits each value under its path, as the default mapping names it. Lists of words are passed over.
fn leaves<'a>(value: Json<'a>, path: &mut String, visit: &mut impl FnMut(&str, Json<'a>)) {
    let parent_bytes = path.len();
    let mut descend = |key: &str, member: Json<'a>, path: &mut String| {
        path.extend([if parent_bytes == 0 { "" } else { "/" }, crate::sink::clipped(key)]);
        leaves(member, path, visit);
        path.truncate(parent_bytes);
    };
    match value.kind() {
        Kind::Object => value.members().for_each(|(key, member)| descend(&key, member, path)),
        Kind::Array if path != "samples" && is_phases(value) => {
            value.items().zip(1..).for_each(|(item, number)| descend(&number.to_string(), item, path));
        }
        Kind::Array if value.items().next().is_none_or(|first| first.kind() == Kind::Text) => {}
        _ => visit(path, value),
    }
}
