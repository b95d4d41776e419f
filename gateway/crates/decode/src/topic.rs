//! MQTT topic names and filters: which are valid, and which match.

use std::fmt::Write;

use millrace_model::quote;

/// MQTT's limit on any string.
const BYTES_MAX: usize = 65_535;
/// Brokers limit the levels of a topic: Mosquitto to 200.
const LEVELS_MAX: usize = 128;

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
    // Every message comes here, and this test of a usual name has no branch.
    let is_plain = topic.bytes().fold(true, |is_plain, byte| is_plain & (byte > b'+'));
    if is_plain && (1..=BYTES_MAX).contains(&topic.len()) {
        return Ok(());
    }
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

/// Whether every topic that the valid filter `inner` covers is covered by `outer` too.
pub fn includes(outer: &str, inner: &str) -> bool {
    if inner.starts_with('$') && outer.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = inner.split('/');
    let covers = |wanted, level| level != "#" && (wanted == "+" || wanted == level);
    for wanted in outer.split('/') {
        if wanted == "#" {
            return true;
        } else if !levels.next().is_some_and(|level| covers(wanted, level)) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Whether a topic is `prefix` itself, or lies below it.
#[inline]
pub fn is_within(topic: &str, prefix: &str) -> bool {
    topic.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a valid filter matches some topic below `prefix`.
pub fn reaches_below(filter: &str, prefix: &str) -> bool {
    if prefix.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut wanted = filter.split('/');
    for level in prefix.split('/') {
        match wanted.next() {
            Some("#") => return true,
            Some(name) if name == "+" || name == level => {}
            _ => return false,
        }
    }
    wanted.next().is_some()
}

/// A name as topic levels. What a topic cannot hold is percent-encoded; the payload has the name as it is.
pub fn levels_of(name: &str) -> String {
    let mut topic = String::with_capacity(name.len());
    let mut levels = 0;
    for c in name.chars() {
        levels += usize::from(c == '/');
        let noncharacter = matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE;
        if matches!(c, '+' | '#') || noncharacter || (c == '/' && levels >= LEVELS_MAX) {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(topic, "%{byte:02X}");
            }
        } else {
            topic.push(c);
        }
    }
    topic
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sensor_name_makes_a_topic_that_brokers_take() {
        assert_eq!(levels_of("Öl/L1+L2/#3\u{FFFF}"), "Öl/L1%2BL2/%233%EF%BF%BF");
        assert_eq!(levels_of(&"/".repeat(255)).split('/').count(), LEVELS_MAX);
    }

    #[test]
    fn a_filter_includes_only_what_cannot_reach_beyond_it() {
        for (outer, inner) in [("a/#", "a"), ("a/#", "a/#"), ("a/#", "a/+/b"), ("+/b", "+/b"), ("+/b", "a/b")] {
            assert!(includes(outer, inner), "{outer} {inner}");
        }
        for (outer, inner) in [("a/#", "#"), ("a/#", "+/b"), ("a/+", "a/#"), ("a/+", "a"), ("a", "a/b"), ("#", "$a")] {
            assert!(!includes(outer, inner), "{outer} {inner}");
        }
    }

    #[test]
    fn a_prefix_is_whole_levels() {
        assert_eq!(["a/b", "a/b/c", "a/bc", "a"].map(|topic| is_within(topic, "a/b")), [true, true, false, false]);
        for filter in ["#", "a/#", "+/+/c", "a/b/#", "a/b/+/d"] {
            assert!(reaches_below(filter, "a/b"), "{filter}");
        }
        for (filter, prefix) in [("a/b", "a/b"), ("a/+", "a/b"), ("a/c/#", "a/b"), ("#", "$a")] {
            assert!(!reaches_below(filter, prefix), "{filter}");
        }
    }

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
