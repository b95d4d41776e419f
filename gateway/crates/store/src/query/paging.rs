//! Cutting a long answer into pages.
//!
//! A page token names the last row given, so pages neither skip nor repeat, and the gateway keeps nothing between them.
//! The API gives it out as `next` and takes it back as `cursor`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_model::codec::{Decoded, Input, Put, append_checksum, checked};
use millrace_model::{Offset, Time, quote};

use super::{Answer, Queried, QueryError};

/// Where a page begins, in a form that a client can hand back: its fields and a checksum, in URL-safe base64.
///
/// The checksum catches a token that was cut or mistyped. It is no signature.
pub trait PageToken: Sized {
    fn put_fields(&self, out: &mut Vec<u8>);
    fn get_fields(input: &mut Input<'_>) -> Decoded<Self>;

    fn to_token(&self) -> String {
        let mut bytes = Vec::new();
        self.put_fields(&mut bytes);
        append_checksum(&mut bytes, 0);
        URL_SAFE_NO_PAD.encode(bytes)
    }

    fn from_token(text: &str) -> Queried<Self> {
        let invalid = || QueryError::Invalid(format!("cursor: {} is not the `next` of an answer", quote(text)));
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| invalid())?;
        let mut input = checked(&bytes).map_err(|_| invalid())?;
        Self::get_fields(&mut input).map_err(|_| invalid())
    }
}

/// The page that a request asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// At least 1.
    pub(super) limit: usize,
    token: Option<String>,
}

/// The last row of the page before, and the offset that the first page reflected.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PageStart {
    pub up_to: Offset,
    pub time: Time,
    pub offset: Offset,
    pub sensor: String,
}

impl PageToken for PageStart {
    fn put_fields(&self, out: &mut Vec<u8>) {
        out.varint(self.up_to);
        out.time(self.time, Time(0));
        out.varint(self.offset);
        out.blob(self.sensor.as_bytes());
    }

    fn get_fields(input: &mut Input<'_>) -> Decoded<PageStart> {
        Ok(PageStart {
            up_to: input.varint()?,
            time: input.time(Time(0))?,
            offset: input.varint()?,
            sensor: input.text()?.to_owned(),
        })
    }
}

impl Page {
    pub const LIMIT_DEFAULT: usize = 10_000;
    /// A larger limit is lowered to this; `next` still leads to the rest.
    pub const LIMIT_MAX: usize = 250_000;

    /// `token` is the `next` of the page before.
    pub fn new(limit: Option<usize>, token: Option<String>) -> Page {
        Page { limit: limit.unwrap_or(Self::LIMIT_DEFAULT).clamp(1, Self::LIMIT_MAX), token }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// `None` for the first page.
    pub(super) fn start(&self) -> Queried<Option<PageStart>> {
        self.token.as_deref().map(PageStart::from_token).transpose()
    }
}

impl Default for Page {
    fn default() -> Page {
        Page::new(None, None)
    }
}

impl PageStart {
    /// The time and offset after which a sensor's rows resume: the very start for a later sensor, none for an earlier.
    pub fn resume(start: &Option<PageStart>, sensor: &str) -> Option<(Time, Offset)> {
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
        debug_assert!(limit > 0, "a token names the last row of its page");
        if self.rows.len() > limit {
            self.rows.truncate(limit);
            let (sensor, time, offset) = key(&self.rows[limit - 1]);
            let start = PageStart { up_to: self.offset, time, offset, sensor: sensor.to_owned() };
            self.next = Some(start.to_token());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clients hold tokens over an upgrade.
    #[test]
    fn a_token_keeps_its_text_and_a_changed_one_is_refused() {
        let start = PageStart { up_to: 9, time: Time::from_secs(1), offset: 7, sensor: "a/b".to_owned() };
        let token = "CQoHA2EvYsSssA4";
        assert_eq!(start.to_token(), token);
        assert_eq!(PageStart::from_token(token).unwrap(), start);
        for wrong in ["", "not base64", &token[..12], &token.replacen('C', "D", 1)] {
            assert!(matches!(PageStart::from_token(wrong), Err(QueryError::Invalid(_))), "{wrong}");
        }
    }
}
