//! What a statement answers, and its JSON.

use millrace_model::{Gap, Offset, StreamId, Time};
use millrace_sql::{Allowance, Halt, Row, Type, Value, printed_row_bytes, row_bytes, stored_fields};
use millrace_store::query::Answer;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// What an answer may lack.
#[derive(Clone, Debug, Default)]
pub(super) struct Losses {
    pub complete_from: Option<Time>,
    pub gaps: Vec<Gap>,
    /// Rows that came too late for a window.
    pub late: u64,
    /// Sensors whose past row retention has taken.
    pub unknown: Vec<std::sync::Arc<str>>,
}
stored_fields!(Losses: complete_from, gaps);

impl Losses {
    pub fn add(&mut self, complete_from: Option<Time>, gaps: &[Gap]) {
        self.complete_from = self.complete_from.max(complete_from);
        for gap in gaps {
            gap.add_to(&mut self.gaps);
        }
    }

    pub fn answer(self, stream_id: StreamId, offset: Offset, columns: Vec<(String, Type)>, rows: Vec<Row>) -> Table {
        let Losses { complete_from, gaps, late, unknown } = self;
        let unknown = (!unknown.is_empty()).then_some(unknown);
        let answer = Answer { complete_from, gaps, unknown, ..Answer::at(stream_id, offset, rows) };
        Table { columns, answer, late, keys: None, _allowance: None }
    }
}

#[derive(Debug)]
pub struct Table {
    pub columns: Vec<(String, Type)>,
    pub answer: Answer<Row>,
    pub late: u64,
    /// In a push query's snapshot, each row's key.
    pub(super) keys: Option<Vec<Key>>,
    pub(super) _allowance: Option<Allowance>,
}

impl Table {
    /// Counts its rows, and the text that is about to be made of them, against the memory budget until it is dropped.
    pub(super) fn covered_by(self, mut allowance: Allowance) -> Result<Table, Halt> {
        let names = names_bytes(&self.columns);
        allowance.cover(self.answer.rows.iter().map(|row| row_bytes(row) + printed_row_bytes(row) + names).sum())?;
        Ok(Table { _allowance: Some(allowance), ..self })
    }
}

/// What the names add to each row in JSON.
pub(super) fn names_bytes(columns: &[(String, Type)]) -> usize {
    columns.iter().map(|(name, _)| name.len() + 4).sum()
}

/// A row as an object, by column name.
pub struct Named<'a>(pub &'a [(String, Type)], pub &'a [Value]);

impl Serialize for Named<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, _)| name).zip(self.1))
    }
}

/// One value stands alone; any other number of them is an array.
#[derive(Debug)]
pub struct Key(pub(super) Row);

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.serialize(serializer),
            all => all.serialize(serializer),
        }
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Table { columns, answer, late, keys, .. } = self;
        let mut map = serializer.serialize_map(None)?;
        let described = columns.iter().map(|(name, kind)| serde_json::json!({"name": name, "type": kind.name()}));
        map.serialize_entry("stream_id", &answer.stream_id)?;
        map.serialize_entry("offset", &answer.offset)?;
        map.serialize_entry("columns", &Vec::from_iter(described))?;
        map.serialize_entry("rows", &Vec::from_iter(answer.rows.iter().map(|row| Named(columns, row))))?;
        if let Some(keys) = keys {
            map.serialize_entry("keys", keys)?;
        }
        if let Some(next) = &answer.next {
            map.serialize_entry("next", next)?;
        }
        if let Some(time) = &answer.complete_from {
            map.serialize_entry("complete_from", time)?;
        }
        if let Some(sensors) = &answer.unknown {
            map.serialize_entry("unknown", sensors)?;
        }
        if !answer.gaps.is_empty() {
            map.serialize_entry("gaps", &answer.gaps)?;
        }
        if *late > 0 {
            map.serialize_entry("late", late)?;
        }
        map.end()
    }
}

pub(super) fn heading(plan: &millrace_sql::Plan) -> Vec<(String, Type)> {
    plan.columns.iter().map(|column| (column.name.clone(), column.kind)).collect()
}
