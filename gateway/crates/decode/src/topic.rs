//! MQTT topic names and filters: which are valid, and which match.

use millrace_model::quote;

/// MQTT's limit on any string.
const BYTES_MAX: usize = 65_535;

fn check_text(what: &str, text: &str) -> Result<(), String> {
    if text.is_empty() {
        Err(format!("the {what} is empty"))
    } else if text.len() > BYTES_MAX || text.contains('\0') {
        Err(format!("the {what} {} is longer than {BYTES_MAX} bytes or holds a NUL", quote(text)))
    } else {
        Ok(())
    }
}

/// Whether a message may be published under this name.
pub fn check_name(topic: &str) -> Result<(), String> {
    check_text("topic", topic)?;
    match memchr::memchr2(b'+', b'#', topic.as_bytes()) {
        Some(_) => Err(format!("the topic {} holds a wildcard, `+` or `#`", quote(topic))),
        None => Ok(()),
    }
}

/// Whether this may be subscribed to.
pub fn check_filter(filter: &str) -> Result<(), String> {
    check_text("topic filter", filter)?;
    let mut levels = filter.split('/').peekable();
    while let Some(level) = levels.next() {
        if level.len() > 1 && level.contains(['+', '#']) {
            return Err(format!("in the topic filter {}, `+` and `#` must each fill a whole level", quote(filter)));
        } else if level == "#" && levels.peek().is_some() {
            return Err(format!("in the topic filter {}, `#` must come last", quote(filter)));
        }
    }
    Ok(())
}

/// Whether a valid filter covers a topic. A leading wildcard does not cover `$SYS` and its like.
pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            ("+", Some(_)) => {}
            (wanted, Some(level)) if wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_match_as_the_standard_says() {
        for (filter, topic, expected) in [
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/#", "ab", false),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("a/+", "a/b/c", false),
            ("+/+", "/a", true),
            ("+", "/a", false),
            ("#", "$SYS/up", false),
            ("+/up", "$SYS/up", false),
            ("$SYS/#", "$SYS/up", true),
            ("#", "Öl/temp", true),
            ("a", "A", false),
        ] {
            assert_eq!(matches(filter, topic), expected, "{filter} on {topic}");
        }
    }

    #[test]
    fn wildcards_stand_only_where_they_may() {
        for filter in ["#", "+", "a/+/b/#", "/", "ü/+"] {
            assert_eq!(check_filter(filter), Ok(()));
        }
        for filter in ["", "a#", "a/#/b", "a/b+", "a\0"] {
            assert!(check_filter(filter).is_err(), "{filter}");
        }
        assert_eq!(check_name("a/b c"), Ok(()));
        assert!(check_name("a/+").is_err() && check_name("").is_err());
    }
}
