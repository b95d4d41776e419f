//! Where every decoder puts what it finds: one message's share of a batch.

use millrace_model::{Batch, Hint, Item, ItemError, NewReading, NewText, NewWaveform, Otherwise, Time};

use super::panics;

pub(super) struct Sink<'a> {
    batch: &'a mut Batch,
    /// Off for a replayed retained message, which says nothing about the present.
    pub keeps_untimed: bool,
    /// The line being read, where the payload has lines.
    pub line: Option<u64>,
    /// Set while reading a backfill, where a time that is missing, before 2000 or after this is rejected.
    pub backfill_until: Option<Time>,
    first_rejection: Option<String>,
}

impl<'a> Sink<'a> {
    pub fn new(batch: &'a mut Batch) -> Sink<'a> {
        Sink { batch, keeps_untimed: true, line: None, backfill_until: None, first_rejection: None }
    }

    pub fn for_backfill(batch: &'a mut Batch, until: Time) -> Sink<'a> {
        batch.is_backfill = true;
        Sink { backfill_until: Some(until), ..Sink::new(batch) }
    }

    /// For a request, which unlike an MQTT message has no reason to be empty.
    pub fn for_body(batch: &'a mut Batch, payload: &[u8], backfill_until: Option<Time>) -> Sink<'a> {
        let mut sink = match backfill_until {
            Some(until) => Sink::for_backfill(batch, until),
            None => Sink::new(batch),
        };
        if payload.trim_ascii().is_empty() {
            sink.reject("the payload is empty".to_owned());
        }
        sink
    }

    pub fn reading(&mut self, sensor: &str, reading: NewReading, hint: Hint<'_>) {
        self.add_reading(reading, |batch| batch.reading(clipped(sensor), reading, hint));
    }

    /// Offers text, which the store keeps if the sensor is of type text.
    pub fn text(&mut self, sensor: &str, text: NewText<'_>, hint: Hint<'_>) {
        // A remark in a record is no reason for one more rejection.
        if text.otherwise == Otherwise::Ignore && self.check_time(text.time).is_err() {
            return self.batch.receipt.ignore_text(sensor, text.text, None);
        }
        self.add_item(text.time, |batch| batch.text(clipped(sensor), text, hint));
    }

    /// Adds what a sensor of numbers gets, and offers the text that it was written as to a sensor of type text.
    #[inline]
    pub fn reading_or_text(
        &mut self,
        sensor: &str,
        reading: Option<NewReading>,
        text: Option<NewText<'_>>,
        hint: Hint<'_>,
    ) {
        match (reading, text) {
            (Some(reading), None) => self.reading(sensor, reading, hint),
            (Some(reading), Some(text)) => {
                self.text(sensor, NewText { otherwise: Otherwise::Reading(reading), ..text }, hint)
            }
            (None, Some(text)) => self.text(sensor, text, hint),
            (None, None) => {}
        }
    }

    /// Offers text where a number was expected. For a sensor of numbers, the store rejects it with `why`.
    pub fn text_or_reject(&mut self, sensor: &str, text: NewText<'_>, why: &str, hint: Hint<'_>) {
        self.text(sensor, NewText { otherwise: Otherwise::Reject { line: self.line, why }, ..text }, hint);
    }

    /// Lets `add` put the reading into the batch, if its time is acceptable.
    #[inline]
    pub fn add_reading(&mut self, reading: NewReading, add: impl FnOnce(&mut Batch) -> Result<(), ItemError>) {
        #[cfg(test)]
        panics::trip(reading.value);
        self.add_item(reading.time, add);
    }

    #[inline]
    fn add_item(&mut self, time: Option<Time>, add: impl FnOnce(&mut Batch) -> Result<(), ItemError>) {
        if time.is_none() && !self.keeps_untimed {
            return;
        }
        if let Err(why) = self.check_time(time) {
            return self.reject(why);
        }
        if let Err(error) = add(self.batch) {
            self.reject(error.to_string());
        }
    }

    pub fn reserve(&mut self, items: usize) {
        self.batch.reserve(items);
    }

    /// A place in the batch, for [`Sink::items_since`].
    pub fn mark(&self) -> usize {
        self.batch.len()
    }

    pub fn items_since(&self, mark: usize) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.batch.items_from(mark)
    }

    pub fn waveform(&mut self, sensor: &str, waveform: NewWaveform, hint: Hint<'_>) {
        self.add_item(waveform.time, |batch| batch.waveform(sensor, waveform, hint));
    }

    #[inline]
    pub fn check_time(&self, time: Option<Time>) -> Result<(), String> {
        match (self.backfill_until, time) {
            (Some(_), None) => Err("there is no time, which history must have".to_owned()),
            (Some(_), Some(time)) if time < Time::DEVICE_CLOCK_MIN => Err(format!("the time {time} lies before 2000")),
            (Some(until), Some(time)) if time > until => Err(format!("the time {time} lies in the future")),
            _ => Ok(()),
        }
    }

    pub fn reject(&mut self, why: String) {
        if self.first_rejection.is_none() {
            self.first_rejection = Some(self.line.map_or_else(|| why.clone(), |line| format!("line {line}: {why}")));
        }
        self.batch.reject(self.line, why);
    }

    /// Reads a part that stands or falls as one: on an error, what it added is taken back and it is rejected.
    pub fn attempt(&mut self, read: impl FnOnce(&mut Self) -> Result<(), String>) {
        let before = self.batch.len();
        if let Err(why) = read(self) {
            self.batch.truncate(before);
            self.reject(why);
        }
    }

    /// Reads a whole message. If that panics, all that came of it is taken back, and it counts as one rejection.
    pub fn contain(&mut self, read: impl FnOnce(&mut Self)) {
        let items = self.batch.len();
        let rejected = self.batch.receipt.rejected;
        let listed = self.batch.receipt.errors.len();
        let Err(panicked) = panics::contain(|| read(self)) else { return };
        self.batch.truncate(items);
        self.batch.receipt.rejected = rejected;
        self.batch.receipt.errors.truncate(listed);
        self.first_rejection = None;
        self.reject(panicked.to_string());
    }

    /// Ends the message, and gives the reason for its first rejection.
    pub fn finish(self) -> Option<String> {
        self.batch.end_message();
        self.first_rejection
    }
}

/// A name that is too long stays too long, but no longer costs its length for every reading under it.
#[inline]
pub(super) fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(260)]
}

/// A payload as text, without a byte order mark or the NUL that C firmware often sends along.
#[inline]
pub(super) fn text(payload: &[u8]) -> Result<&str, String> {
    match std::str::from_utf8(payload) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\0')),
        Err(error) => Err(format!("byte {} is not UTF-8 text", error.valid_up_to() + 1)),
    }
}

/// Gives `read` each run of whole lines that is UTF-8, with its first line's number, and rejects the lines between.
pub(super) fn text_runs(payload: &[u8], sink: &mut Sink<'_>, mut read: impl FnMut(&str, u64, &mut Sink<'_>)) {
    let mut rest = payload;
    let mut line = 1;
    loop {
        if let Ok(run) = text(rest) {
            return read(run, line, sink);
        }
        let valid_bytes = rest.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
        let (run, after) = rest.split_at(memchr::memrchr(b'\n', &rest[..valid_bytes]).map_or(0, |at| at + 1));
        read(text(run).unwrap_or_default(), line, sink);
        line += count_lines(run);
        sink.line = Some(line);
        sink.reject("this is not UTF-8 text".to_owned());
        let Some(end) = memchr::memchr(b'\n', after) else { return };
        rest = &after[end + 1..];
        line += 1;
    }
}

pub(super) fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// `parent/child` in `buffer`, or whichever of the two is not empty.
pub(super) fn join<'a>(buffer: &'a mut String, parent: &str, child: &str) -> &'a str {
    buffer.clear();
    buffer.push_str(clipped(parent));
    if !parent.is_empty() && !child.is_empty() {
        buffer.push('/');
    }
    buffer.push_str(child);
    buffer
}
