//! Rows on their way to a client. Their text is several times their size, so it is made a chunk at a time, as the
//! client takes it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use millrace_memory::Reservation;
use millrace_model::{Alert, Body, Changelog, Samples};
use millrace_store::query::{Answer, CatalogRow, EventRow, HourlyRow, ReadingRow, WaveformRow};

use super::ApiError;
use super::budget::{Allowance, with_reservation};
use super::csv::{self, Row};

const CHUNK_BYTES: usize = 128 << 10;
/// The chunks in the socket's buffer, and the state of gzip.
const SENDING_BYTES: usize = 512 << 10;

/// What a kind of row costs in memory.
pub trait MemoryCost: Row {
    /// Rows of any size are turned into text all at once, away from the threads that serve connections.
    const MAY_BE_HUGE: bool = false;
    /// So many are turned into text before the chunk's size is looked at.
    const ROWS_PER_STEP: usize = 64;

    /// What a query holds while it gathers a page of that many rows.
    fn working_bytes(rows: usize) -> usize
    where
        Self: Sized,
    {
        rows * size_of::<Self>() * 4
    }

    /// What the row alone points to.
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl MemoryCost for ReadingRow {
    fn heap_bytes(&self) -> usize {
        // Rows with the same text share it.
        self.text.as_ref().map_or(0, |text| text.len().div_ceil(Arc::strong_count(text)))
    }
}

impl MemoryCost for HourlyRow {}
impl MemoryCost for CatalogRow {}

impl MemoryCost for Alert {
    fn working_bytes(rows: usize) -> usize {
        rows * 600
    }

    fn heap_bytes(&self) -> usize {
        let stood_for = self.stands_for.iter().flat_map(|behind| &behind.names).map(|name| name.len() + 32);
        self.rule.len() + self.sensor.len() + self.message.len() + 64 + stood_for.sum::<usize>()
    }
}

impl MemoryCost for EventRow {
    fn heap_bytes(&self) -> usize {
        match &self.event.body {
            Body::Reading(..) => self.event.text.as_ref().map_or(0, |text| text.len()),
            Body::Change(Changelog::Tombstone(_)) => 0,
            Body::Waveform(..) => 128,
            Body::Change(_) => 640,
        }
    }
}

impl MemoryCost for WaveformRow {
    const MAY_BE_HUGE: bool = true;

    /// A page ends at two million samples, which with their text take about this much.
    fn working_bytes(rows: usize) -> usize {
        rows.saturating_mul(256 << 10).min(48 << 20)
    }

    fn heap_bytes(&self) -> usize {
        self.samples.as_ref().map_or(0, Samples::memory_bytes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Json,
    Csv,
}

pub(super) struct RowEncoder<R> {
    format: Format,
    /// Made and not yet sent.
    text: Vec<u8>,
    rows: std::vec::IntoIter<R>,
    has_begun: bool,
    /// What follows the last row.
    ending: Vec<u8>,
}

impl<R: MemoryCost> RowEncoder<R> {
    /// The answer as JSON, with other text around it.
    pub fn json(before: &str, mut answer: Answer<R>, after: &str) -> Result<RowEncoder<R>, ApiError> {
        const ROWS: &str = "\"rows\":[";
        let rows = std::mem::take(&mut answer.rows);
        let envelope = serde_json::to_string(&answer).map_err(ApiError::internal)?;
        let (start, end) = envelope.split_once(ROWS).ok_or_else(|| ApiError::internal("an answer has no rows"))?;
        Ok(RowEncoder {
            format: Format::Json,
            text: [before, start, ROWS].concat().into_bytes(),
            rows: trimmed(rows),
            has_begun: false,
            ending: [end, after].concat().into_bytes(),
        })
    }

    pub fn csv(rows: Vec<R>, with_header: bool) -> Result<RowEncoder<R>, ApiError> {
        let text = if with_header { csv::header(rows.first())? } else { Vec::new() };
        Ok(RowEncoder { format: Format::Csv, text, rows: trimmed(rows), has_begun: false, ending: Vec::new() })
    }

    /// Makes the first chunk, and asks for the room to keep the rest. It ends the job that found the rows.
    pub fn settle(mut self, allowance: &mut Allowance) -> Result<RowEncoder<R>, ApiError> {
        self.fill(if R::MAY_BE_HUGE { usize::MAX } else { CHUNK_BYTES })?;
        self.text.shrink_to_fit();
        let rows = self.rows.as_slice();
        let rows_bytes = size_of_val(rows) + rows.iter().map(R::heap_bytes).sum::<usize>();
        let sending_bytes = if self.is_whole() && self.text.len() <= CHUNK_BYTES { 0 } else { SENDING_BYTES };
        allowance.keep(self.text.len() + self.ending.len() + rows_bytes + sending_bytes)?;
        Ok(self)
    }

    fn is_whole(&self) -> bool {
        self.rows.len() == 0
    }

    fn fill(&mut self, bytes: usize) -> Result<(), ApiError> {
        while !self.is_whole() && self.text.len() < bytes {
            let count = self.rows.len().min(R::ROWS_PER_STEP);
            let rows = &self.rows.as_slice()[..count];
            match self.format {
                Format::Csv => self.text.append(&mut csv::encode(rows)?),
                Format::Json => {
                    for row in rows {
                        if self.has_begun {
                            self.text.push(b',');
                        }
                        self.has_begun = true;
                        row.write_json(&mut self.text).map_err(ApiError::internal)?;
                    }
                }
            }
            self.rows.nth(count - 1);
        }
        if self.is_whole() {
            self.text.append(&mut self.ending);
            self.rows = Vec::new().into_iter();
        }
        Ok(())
    }

    /// The body of a response. A short one has a `Content-Length`.
    pub fn into_body(self, reservation: Reservation) -> axum::body::Body {
        if self.is_whole() {
            return with_reservation(self.text, reservation).into();
        }
        let chunks = self.into_chunks(reservation).map_err(|error| error.message);
        axum::body::Body::from_stream(chunks)
    }

    pub fn into_chunks(self, reservation: Reservation) -> impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static {
        stream::try_unfold(Some((self, reservation)), async |state| {
            let Some((mut encoder, mut reservation)) = state else { return Ok(None) };
            encoder.fill(CHUNK_BYTES)?;
            let chunk = std::mem::take(&mut encoder.text);
            if encoder.is_whole() {
                reservation.resize(chunk.len());
                return Ok(Some((with_reservation(chunk, reservation), None)));
            }
            // A client that takes everything at once must not keep the thread to itself.
            tokio::task::yield_now().await;
            Ok(Some((chunk.into(), Some((encoder, reservation)))))
        })
    }
}

fn trimmed<R>(mut rows: Vec<R>) -> std::vec::IntoIter<R> {
    rows.shrink_to_fit();
    rows.into_iter()
}
