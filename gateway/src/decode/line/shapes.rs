//! A body names the same series over and over. A line that differs from an earlier one only in its values and time
//! takes that line's labels, and its names are not read again.

use std::ops::Range;

use foldhash::HashMap;

use super::cursor::Cursor;
use crate::decode::epoch::Precision;
use crate::decode::sink::Sink;
use crate::model::{Label, NewReading};

/// Lines beyond these are read in full.
const FIELDS_MAX: usize = 1 << 15;

/// The bytes between a value and the one before it, or the opening; and the label that it is stored under.
struct Field<'a> {
    lead: &'a [u8],
    label: Label,
}

#[derive(Default)]
pub struct Shapes<'a> {
    by_opening: HashMap<&'a [u8], Range<u32>>,
    fields: Vec<Field<'a>>,
    values: Vec<f64>,
}

/// A line's series and its first field's key; with escapes, perhaps only a part of those.
#[inline]
fn opening(line: &[u8]) -> Option<&[u8]> {
    let space = memchr::memchr2(b' ', b'\n', line).filter(|&at| line[at] == b' ')?;
    let equals = line[space..].iter().position(|&byte| byte == b'=' || byte == b'\n')?;
    Some(&line[..=space + equals])
}

impl<'a> Shapes<'a> {
    /// Remembers the line at the start of `text` by the bytes before each of its values, and their labels.
    pub fn learn(&mut self, text: &'a [u8], mut fields: impl ExactSizeIterator<Item = (&'a [u8], Label)>) {
        let start = self.fields.len();
        if start + fields.len() <= FIELDS_MAX
            && let Some(opening) = opening(text)
            && let Some((first, label)) = fields.next()
            && let Some(lead) = first.get(opening.len()..)
        {
            self.fields.push(Field { lead, label });
            self.fields.extend(fields.map(|(lead, label)| Field { lead, label }));
            self.by_opening.insert(opening, start as u32..self.fields.len() as u32);
        }
    }

    /// Reads a sound line of a known shape, and gives its end. With any other line it does nothing.
    #[inline]
    pub fn read(&mut self, mut cursor: Cursor<'a>, precision: Option<Precision>, sink: &mut Sink<'_>) -> Option<usize> {
        if self.fields.is_empty() {
            return None;
        }
        let opening = opening(cursor.rest())?;
        let known = self.by_opening.get(opening)?;
        let fields = &self.fields[known.start as usize..known.end as usize];
        cursor.at += opening.len();
        self.values.clear();
        for Field { lead, .. } in fields {
            if !lead.is_empty() && !cursor.rest().starts_with(lead) {
                return None;
            }
            cursor.at += lead.len();
            self.values.push(cursor.value().ok()?);
        }
        let time = cursor.ending(precision).ok()?;
        for (field, value) in fields.iter().zip(&self.values) {
            sink.labelled_reading(field.label, NewReading::new(time, *value));
        }
        Some(cursor.at)
    }
}
