//! Whether an item is stored as text, as a number, or not at all. Its sensor's type decides.

use std::borrow::Cow;

use millrace_model::{Body, Event, Item, NewReading, Otherwise, Reading, Receipt, SensorId, Text};

use super::{Admission, AdmissionError, ResolvedLabel};

/// What a sensor of type text gets of an item: a reading with the fingerprint for its value, and the text unless it is
/// bad. `None` for a waveform.
#[cold]
pub(super) fn as_text<'a>(item: &Item<'a>) -> Option<(NewReading, Option<Cow<'a, str>>)> {
    let (time, quality, text) = match item.new_text() {
        Some(new) => (new.time, new.quality, Cow::Borrowed(new.text)),
        None => item.reading().map(|number| (number.time, number.quality, number.value.to_string().into()))?,
    };
    if quality.is_bad() {
        return Some((NewReading { time, value: 0.0, quality }, None));
    }
    Some((NewReading { time, value: Reading::fingerprint(&text), quality }, Some(text)))
}

/// The reading that an item would be stored as, if any.
#[inline]
pub(super) fn reading_of(item: &Item<'_>, label: ResolvedLabel) -> Option<NewReading> {
    if label.is_text { as_text(item).map(|(reading, _)| reading) } else { item.reading() }
}

/// Accounts for an item that offers only text to a sensor of numbers.
#[cold]
pub(super) fn count_untaken(item: &Item<'_>, receipt: &mut Receipt) {
    let Some(new) = item.new_text() else { return };
    let mut rejection = None;
    if let Otherwise::Reject { line, why } = new.otherwise {
        receipt.reject(line, why);
        rejection = Some(why);
    }
    receipt.ignore_text(item.sensor(), new.text, rejection);
}

/// The text to store with an item of a sensor of type text.
#[cold]
pub(super) fn checked_text(item: &Item<'_>) -> Result<Option<Text>, AdmissionError> {
    match as_text(item).and_then(|(_, text)| text) {
        Some(text) if text.len() > Reading::TEXT_BYTES_MAX => {
            Err(AdmissionError::TextTooLong { sensor: item.sensor().to_owned() })
        }
        text => Ok(text.map(Text::from)),
    }
}

impl Admission {
    /// Puts a text reading into the pending frame.
    #[cold]
    pub(super) fn push_text(&mut self, id: SensorId, reading: Reading, text: Text) {
        let (arrived, message) = (self.now.arrived, self.message);
        let body = Body::Reading(id, reading);
        self.pending.frame.push(&Event { offset: reading.offset, arrived, message, body, text: Some(text) });
    }
}
