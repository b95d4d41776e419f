//! Reads a length of time, as windows, joins and INTERVAL write it.

use millrace_model::settings::parse_duration;
use millrace_model::{Time, quote};

use super::lexer::Token;
use super::tokens::Tokens;
use crate::error::StatementError;

/// A hundred years. Two of these still add up within an `i64`.
const DURATION_NS_MAX: f64 = 36_500.0 * 24.0 * Time::HOUR_NS as f64;

const UNITS_NS: [(&str, f64); 8] = [
    ("nanosecond", 1.0),
    ("microsecond", 1e3),
    ("millisecond", 1e6),
    ("second", 1e9),
    ("minute", 6e10),
    ("hour", 3.6e12),
    ("day", 8.64e13),
    ("week", 6.048e14),
];

/// In nanoseconds: `15 MINUTES`, `'15' MINUTE`, `'15 minutes'` or `'15m'`.
pub(super) fn duration(tokens: &mut Tokens<'_>) -> Result<i64, StatementError> {
    let at = tokens.at();
    let Token::Literal(amount) = tokens.peek(0) else {
        return Err(tokens.unexpected("a length of time such as 30 SECONDS"));
    };
    let mut written = amount.to_string().to_lowercase();
    tokens.skip(1);

    let lacks_unit = written.parse::<f64>().is_ok();
    if lacks_unit && let Token::Word(unit) = tokens.peek(0) {
        written = format!("{written} {unit}");
        tokens.skip(1);
    }

    let Some(nanos) = in_words(&written).or_else(|| abbreviated(&written)) else {
        if written.contains("month") || written.contains("year") {
            let advice = "its length varies. Group by date_trunc('month', time), or count in DAYS";
            return Err(StatementError::unsupported(at, "An interval of months or years", advice));
        }
        let units = "MILLISECONDS, SECONDS, MINUTES, HOURS, DAYS or WEEKS";
        return Err(StatementError::new(at, format!("{} is not a number of {units}", quote(tokens.since(at)))));
    };
    if !(0.0..=DURATION_NS_MAX).contains(&nanos) {
        return Err(StatementError::new(at, "a length of time is from 0 to 36500 days"));
    }
    Ok(nanos.round() as i64)
}

pub(super) fn positive_duration(tokens: &mut Tokens<'_>) -> Result<i64, StatementError> {
    let at = tokens.at();
    match duration(tokens)? {
        0 => Err(StatementError::new(at, "this must be longer than 0")),
        nanos => Ok(nanos),
    }
}

/// `15 minutes`.
fn in_words(written: &str) -> Option<f64> {
    let (amount, unit) = written.split_once(' ')?;
    let singular = unit.strip_suffix('s').unwrap_or(unit);
    let (_, unit_ns) = UNITS_NS.iter().find(|(name, _)| *name == singular)?;
    Some(amount.parse::<f64>().ok()? * unit_ns)
}

/// `15m`, as in the config.
fn abbreviated(written: &str) -> Option<f64> {
    Some(parse_duration(written).ok()?.as_nanos() as f64)
}
