//! Rewrites the local times in a file's JSON as exact ones, which is all that the default mapping reads.

use std::borrow::Cow;

use super::calendar::Style;
use super::json::{self, Kind};
use super::panics::contain;
use super::plain::Fields;

/// Text that is not JSON comes back as it is, to be rejected by whoever reads it next.
pub fn with_exact_times<'a>(text: &'a str, style: &Style) -> Result<Cow<'a, str>, String> {
    contain(|| restamp(text, style)).map_err(|panicked| panicked.to_string())?
}

fn restamp<'a>(text: &'a str, style: &Style) -> Result<Cow<'a, str>, String> {
    let Some(document) = json::single_document(text) else { return Ok(text.into()) };
    let mut out = String::new();
    let mut copied = 0;
    let records = document.items().chain((document.kind() == Kind::Object).then_some(document));
    for written in records.filter_map(|record| Fields::of(record).time) {
        let time = style.exact(&written.text().unwrap_or_default())?;
        let place = written.place_in(text);
        out.extend([&text[copied..place.start], "\"", &time.to_string(), "\""]);
        copied = place.end;
    }
    Ok((out + &text[copied..]).into())
}
