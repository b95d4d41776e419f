//! Users' text stays text: it neither steers a terminal nor runs in a spreadsheet.
//!
//! Units and tags lose their control characters on the way in. Each way out guards itself all the same, since older
//! stores, comments and SQL can hold any text.

use std::borrow::Cow;

/// A unit or a tag as it is kept. A control character becomes a space, and at either end nothing: there it is the
/// line end or the NUL padding that firmware leaves in a field.
#[inline]
pub fn cleaned(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.trim_matches(char::is_control).replace(char::is_control, " ").into()
}

/// For a terminal, a CSV cell or a plain message: control characters other than the line feed become spaces.
#[inline]
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| character.is_control() && character != '\n';
    if text.contains(steers) { text.replace(steers, " ").into() } else { text.into() }
}

/// The same JSON value, with escapes for the control characters that JSON allows bare: DEL and the C1 set.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let is_bare_control = |character: char| ('\u{7f}'..='\u{9f}').contains(&character);
    if !json.contains(is_bare_control) {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_bare_control(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Whether a spreadsheet might run this cell. Some trim it first, and East Asian ones take the full-width signs.
///
/// Leading apostrophes are looked past, so that guarding a cell with one more can always be undone.
#[inline]
pub fn looks_like_formula(cell: &str) -> bool {
    let start = cell.trim_start_matches(|character: char| character == '\'' || character.is_whitespace());
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_passes_and_all_other_text_does() {
        for character in ('\0'..'\u{3000}').filter(|character| *character != '\n') {
            let text = format!("a{character}b");
            let expected = if character.is_control() { "a b" } else { &text };
            assert_eq!([cleaned(&text), printable(&text)], [expected; 2]);

            let json = serde_json::to_string(&text).unwrap();
            let json = printable_json(&json);
            assert!(!json.contains(char::is_control));
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }

    #[test]
    fn a_label_is_one_line_without_its_padding() {
        assert_eq!(["°C\r\n", "bar\0\0\0", "a\nb", "\0", " K "].map(cleaned), ["°C", "bar", "a b", "", " K "]);
        assert_eq!(printable("a\r\nb"), "a \nb");
    }
}
