//! Cutting a long answer into pages. A cursor names the last row given, so pages neither skip nor repeat.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_model::codec::{Decoded, Input, Put, append_checksum, checked};
use millrace_model::{Offset, Time, quote};

use super::{Answer, Queried, QueryError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub(super) limit: usize,
    cursor: Option<String>,
}

/// The last row of the page before, and the offset that the first page reflected.
pub(super) struct Start {
    pub up_to: Offset,
    pub sensor: String,
    pub time: Time,
    pub offset: Offset,
}

impl Page {
    pub const LIMIT_DEFAULT: usize = 10_000;
    /// A larger limit is lowered to this; `next` still leads to the rest.
    pub const LIMIT_MAX: usize = 250_000;

    /// `cursor` is the `next` of the page before.
    pub fn new(limit: Option<usize>, cursor: Option<String>) -> Page {
        Page { limit: limit.unwrap_or(Self::LIMIT_DEFAULT).clamp(1, Self::LIMIT_MAX), cursor }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn start(&self) -> Queried<Option<Start>> {
        let read = |bytes: &[u8]| -> Decoded<Start> {
            let mut input: Input<'_> = checked(bytes)?;
            let (up_to, time, offset) = (input.varint()?, input.time(Time(0))?, input.varint()?);
            Ok(Start { up_to, time, offset, sensor: input.text()?.to_owned() })
        };
        let start = self.cursor.as_deref().map(|text| {
            let start = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| read(&bytes).ok());
            start.ok_or_else(|| QueryError::Invalid(format!("cursor: {} is not the `next` of an answer", quote(text))))
        });
        start.transpose()
    }
}

impl Default for Page {
    fn default() -> Page {
        Page::new(None, None)
    }
}

impl Start {
    /// The time and offset after which a sensor's rows resume: the very start for a later sensor, none for an earlier.
    pub fn resume(start: &Option<Start>, sensor: &str) -> Option<(Time, Offset)> {
        match start {
            Some(start) if sensor < &*start.sensor => None,
            Some(start) if sensor == start.sensor => Some((start.time, start.offset)),
            _ => Some((Time::MIN, 0)),
        }
    }
}

impl<R> Answer<R> {
    /// Keeps `limit` rows, and sets `next` if there were more.
    pub(super) fn cut(&mut self, limit: usize, key: impl Fn(&R) -> (&str, Time, Offset)) {
        if self.rows.len() > limit {
            self.rows.truncate(limit);
            self.next = self.rows.last().map(|last| cursor(self.offset, key(last)));
        }
    }
}

pub(super) fn cursor(up_to: Offset, (sensor, time, offset): (&str, Time, Offset)) -> String {
    let mut bytes = Vec::new();
    bytes.varint(up_to);
    bytes.time(time, Time(0));
    bytes.varint(offset);
    bytes.blob(sensor.as_bytes());
    append_checksum(&mut bytes, 0);
    URL_SAFE_NO_PAD.encode(bytes)
}
