//! Numbers as a person wants to read them in a message.

use std::time::Duration;

/// Six significant digits at most, and the unit if there is one.
pub fn amount(value: f64, unit: Option<&str>) -> String {
    digits(value, 6, unit)
}

/// Three significant digits, for what was estimated rather than read or configured.
pub fn estimate(value: f64, unit: Option<&str>) -> String {
    digits(value, 3, unit)
}

fn digits(value: f64, count: usize, unit: Option<&str>) -> String {
    let rounded: f64 = format!("{value:.*e}", count - 1).parse().unwrap_or(value);
    let plain = rounded == 0.0 || (1e-6..1e12).contains(&rounded.abs());
    let number = if plain { rounded.to_string() } else { format!("{rounded:e}") };
    unit.map_or(number.clone(), |unit| format!("{number} {unit}"))
}

pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    let units = [("days", 86_400.0), ("h", 3600.0), ("min", 60.0)];
    let (unit, size) = units.into_iter().find(|(_, size)| seconds >= 2.0 * size).unwrap_or(("s", 1.0));
    estimate(seconds / size, Some(unit))
}

pub fn progress(learned: Duration, learn: Duration) -> String {
    format!("{} of {} learned", duration(learned), duration(learn))
}
