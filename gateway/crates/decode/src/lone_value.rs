//! The commonest JSON of all, read in one pass: a `value`, with an epoch time or without, and nothing else.
//!
//! It changes how fast a message is read, never what comes of it. Anything unusual is left to `plain`.

use millrace_model::NewReading;

use super::digits::{leading_decimal, leading_whole};
use super::epoch;
use super::plain::TIME_KEYS;

#[inline]
fn without_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}

/// What follows `"key":`, if the text starts with that.
#[inline]
fn after_key<'a>(text: &'a [u8], key: &str) -> Option<&'a [u8]> {
    text.strip_prefix(b"\"")?.strip_prefix(key.as_bytes())?.strip_prefix(b"\":").map(without_spaces)
}

pub(super) fn reading(payload: &[u8]) -> Option<NewReading> {
    let mut rest = payload.strip_prefix(b"{")?;
    let mut time = None;
    let mut value = None;
    loop {
        let member = without_spaces(rest);
        if let Some(text) = after_key(member, "value") {
            let (number, length) = leading_decimal(text).filter(|_| value.is_none())?;
            value = Some(number);
            rest = &text[length..];
        } else {
            let text = TIME_KEYS.iter().find_map(|key| after_key(member, key))?;
            let (whole, length) = leading_whole(text).filter(|_| time.is_none())?;
            time = Some(epoch::from_whole(whole, None));
            rest = &text[length..];
        }
        match without_spaces(rest) {
            [b',', more @ ..] => rest = more,
            b"}" => return Some(NewReading::new(time, value?)),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use millrace_model::Batch;

    use super::*;

    fn decoded(payload: &str) -> String {
        let mut batch = Batch::new();
        let rejection = crate::default_mapping(payload.as_bytes(), Some("a"), &mut batch);
        let items = batch.items().map(|item| (item.sensor(), item.hint(), item.reading(), item.new_text()));
        format!("{rejection:?} {:?}", Vec::from_iter(items))
    }

    #[test]
    fn what_it_reads_is_what_the_default_mapping_would() {
        let keys = ["value", "value", "value", "ts", "time", "timestamp", "Time", "values", "unit"];
        let numbers = "41.5 -0 .5 5. 007 1e3 1772442000 1772442000250 1772442000.25 1234567890123456 - null \"7\"";
        let numbers = Vec::from_iter(numbers.split(' '));
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let count = random.usize(..4);
            let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
            let spaces = ["", "", " "];
            let member = |_| format!("{}\"{}\":{}{}", pick(&spaces), pick(&keys), pick(&spaces), pick(&numbers));
            let payload = format!("{{{}{}", Vec::from_iter((0..count).map(member)).join(","), pick(&["}", " }", ",}"]));
            if reading(payload.as_bytes()).is_some() {
                // A space in front means nothing, and leaves it to the full reader.
                assert_eq!(decoded(&payload), decoded(&format!(" {payload}")), "{payload}");
                taken += 1;
            }
        }
        assert!(taken > 500, "{taken}");
    }
}
