//! LIKE: `%` stands for any text, and `_` for one character.

/// On a mismatch it goes back only to the last `%`, so no pattern takes exponential time.
pub(super) fn like(text: &str, pattern: &str, escape: Option<char>) -> bool {
    let mut text = text.chars();
    let mut pattern = pattern.chars();
    // What was left of both at the last `%`.
    let mut retry = None;
    loop {
        let matched = match pattern.next() {
            mark @ Some(_) if mark == escape => {
                let literal = pattern.next();
                literal.is_some() && text.next() == literal
            }
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            None if text.as_str().is_empty() => return true,
            literal => text.next() == literal,
        };
        if !matched {
            // That `%` takes one more character, if there is one.
            let Some((text_left, pattern_left)) = &mut retry else { return false };
            if text_left.next().is_none() {
                return false;
            }
            text = text_left.clone();
            pattern = pattern_left.clone();
        }
    }
}
