//! What an uplink carries: records that are ready for the wire, in batches that may each move a cursor.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use millrace_model::Offset;
use millrace_status::Source;
use millrace_store::follow::DurableCursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Readings,
    Waveforms,
    Sensors,
    Alerts,
    Hourly,
    Gaps,
    Corrections,
}

impl Topic {
    pub fn as_str(self) -> &'static str {
        ["readings", "waveforms", "sensors", "alerts", "hourly", "gaps", "corrections"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub topic: Topic,
    /// The sensor's name as it goes out; for a gap, the gateway's.
    pub key: Arc<str>,
    pub offset: Offset,
    /// JSON, or lines of line protocol.
    pub body: Bytes,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has a null value"))]
    pub is_tombstone: bool,
}

#[derive(Debug)]
pub struct RecordBatch {
    /// There may be none, so that a cursor moves once all earlier batches are acknowledged.
    pub records: Vec<Record>,
    /// Where a cursor stands once the far end has all of them.
    pub through: Option<(DurableCursor, Offset)>,
}

/// Records that the far end will never take.
#[derive(Debug)]
pub struct SetAside {
    /// The record, or the first of the run that they are in, if the far end does not say which they are.
    record: Record,
    count: u64,
    reason: String,
}

impl SetAside {
    pub fn one(record: &Record, reason: impl Display) -> SetAside {
        SetAside { record: record.clone(), count: 1, reason: format!("offset {}: {reason}", record.offset) }
    }

    pub fn among(first: &Record, last: &Record, count: u64, reason: impl Display) -> SetAside {
        let reason = format!("{count} among offsets {} to {}: {reason}", first.offset, last.offset);
        SetAside { record: first.clone(), count, reason }
    }

    pub fn report(&self, source: &Source) {
        source.count("set_aside", self.count);
        source.show_rejected(&self.record.key, &self.record.body, &self.reason);
    }
}
