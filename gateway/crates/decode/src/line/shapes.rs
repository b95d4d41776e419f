//! Senders name the same series over and over, mostly in the same order. A line that differs from an earlier one only
//! in its values and time takes that line's labels, and its names are not read or checked again.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use millrace_model::{Item, Label, Labels, NewReading, Quality};
use parking_lot::Mutex;

use super::cursor::Cursor;
use crate::epoch::Precision;
use crate::sink::Sink;

/// Lines beyond this are read in full, and the next body starts afresh.
const MEMORY_BYTES_MAX: usize = 2 << 20;
const SPARES_MAX: usize = 2;

/// What earlier bodies taught. It changes how fast a body is read, never what comes of it.
static SPARES: Mutex<Vec<Shapes>> = Mutex::new(Vec::new());

struct Field {
    /// The bytes between its value and the one before it, or the opening.
    lead: Range<u32>,
    label: Label,
    /// The number of the last body that had it, and its label in that body's batch.
    in_batch: (u64, Label),
}

struct Shape {
    opening: Range<u32>,
    fields: Range<u32>,
    /// The shape that followed it last time.
    next: u32,
}

#[derive(Default)]
pub struct Shapes {
    bytes: Vec<u8>,
    labels: Labels,
    fields: Vec<Field>,
    shapes: Vec<Shape>,
    /// By the opening's hash.
    index: HashMap<u64, u32>,
    last: u32,
    body: u64,
    values: Vec<f64>,
}

/// A line's series and its first field's key; with escapes, perhaps only a part of those.
#[inline]
fn opening(line: &[u8]) -> Option<&[u8]> {
    let space = memchr::memchr2(b' ', b'\n', line).filter(|&at| line[at] == b' ')?;
    let equals = line[space..].iter().position(|&byte| byte == b'=' || byte == b'\n')?;
    Some(&line[..=space + equals])
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl Shapes {
    /// Lends shapes for one body whose names take no prefix.
    pub fn with_spare(read: impl FnOnce(&mut Shapes)) {
        let mut shapes = SPARES.lock().pop().unwrap_or_default();
        shapes.body += 1;
        read(&mut shapes);
        let mut spares = SPARES.lock();
        if spares.len() < SPARES_MAX && !shapes.is_full() {
            spares.push(shapes);
        }
    }

    fn is_full(&self) -> bool {
        let tables = size_of_val(&*self.fields) + 2 * size_of_val(&*self.shapes);
        self.bytes.len() + self.labels.memory_bytes() + tables >= MEMORY_BYTES_MAX
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<u32> {
        self.bytes.extend_from_slice(bytes);
        (self.bytes.len() - bytes.len()) as u32..self.bytes.len() as u32
    }

    /// Remembers the line at the start of `text` by the bytes before each of its values, and the items that they gave.
    pub fn learn<'a>(&mut self, text: &[u8], fields: impl Iterator<Item = (&'a [u8], Item<'a>)>) {
        let Some(opening) = opening(text) else { return };
        let first = self.fields.len();
        let mut skipped = opening.len();
        for (lead, item) in fields {
            // Only the first lead begins with the opening.
            let lead = lead.get(skipped..);
            skipped = 0;
            let Some(lead) = lead.filter(|_| !self.is_full()) else {
                return self.fields.truncate(first);
            };
            let lead = self.keep(lead);
            let label = self.labels.copy(item.text());
            self.fields.push(Field { lead, label, in_batch: (self.body, item.label) });
        }
        if self.fields.len() > first {
            let number = self.shapes.len() as u32;
            let fields = first as u32..self.fields.len() as u32;
            self.index.insert(self.index.hasher().hash_one(opening), number);
            let opening = self.keep(opening);
            self.shapes.push(Shape { opening, fields, next: number });
            self.follow(number);
        }
    }

    #[inline]
    fn follow(&mut self, number: u32) {
        self.shapes[std::mem::replace(&mut self.last, number) as usize].next = number;
    }

    #[inline]
    fn find(&self, line: &[u8]) -> Option<u32> {
        let opens = |number: &u32| line.starts_with(&self.bytes[widen(&self.shapes[*number as usize].opening)]);
        let expected = Some(self.shapes.get(self.last as usize)?.next).filter(opens);
        expected.or_else(|| self.index.get(&self.index.hasher().hash_one(opening(line)?)).copied().filter(opens))
    }

    /// Reads lines for as long as they are sound and of known shapes. Gives the first word of the next, or the end.
    #[inline(never)]
    pub fn read_known<'a>(
        &mut self,
        mut cursor: Cursor<'a>,
        precision: Option<Precision>,
        sink: &mut Sink<'_>,
    ) -> Cursor<'a> {
        while cursor.at < cursor.text.len() {
            sink.line = Some(cursor.line);
            cursor.skip_blanks();
            let Some(end) = self.read(cursor, precision, sink) else { break };
            cursor.at = end + 1;
            cursor.line += 1;
        }
        cursor
    }

    /// Reads a sound line of a known shape, and gives its end. With any other line it does nothing.
    #[inline(always)]
    fn read(&mut self, mut cursor: Cursor<'_>, precision: Option<Precision>, sink: &mut Sink<'_>) -> Option<usize> {
        let number = self.find(cursor.rest())?;
        let shape = &self.shapes[number as usize];
        let fields = &mut self.fields[widen(&shape.fields)];
        cursor.at += shape.opening.len();
        self.values.clear();
        for Field { lead, .. } in &*fields {
            if !lead.is_empty() && !cursor.rest().starts_with(&self.bytes[widen(lead)]) {
                return None;
            }
            cursor.at += lead.len();
            self.values.push(cursor.value().ok()?);
        }
        let time = cursor.ending(precision).ok()?;
        for (field, value) in fields.iter_mut().zip(&self.values) {
            let reading = NewReading { time, value: *value, quality: Quality::Good };
            if field.in_batch.0 == self.body {
                sink.add_reading(reading, |batch| batch.labelled_reading(field.in_batch.1, reading));
            } else {
                sink.add_reading(reading, |batch| {
                    field.in_batch = (self.body, batch.checked_reading(self.labels.get(field.label), reading)?);
                    Ok(())
                });
            }
        }
        self.follow(number);
        Some(cursor.at)
    }
}
