//! The usual ways to write a date and a time of day, without a pattern to say which.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use super::{DateOrder, ReadTimeError, Written};

/// English, German, French, Spanish, Italian, Dutch and Portuguese. Three letters or more of a name will do.
const MONTHS: [&str; 12] = [
    "january januar jänner janvier enero gennaio januari janeiro",
    "february februar février febrero febbraio februari fevereiro",
    "march märz mrz maerz mars marzo maart mrt março",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
];
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday \
    montag dienstag mittwoch donnerstag freitag samstag sonntag";
/// Words inside a date that say nothing: `2nd of March at`, `2 de marzo`, the `T` of ISO 8601.
const FILLERS: [&str; 9] = ["t", "st", "nd", "rd", "th", "of", "at", "de", "um"];
/// Only names that mean one offset the world over.
const ZONE_HOURS: [(&str, i32); 6] = [("utc", 0), ("gmt", 0), ("cet", 1), ("mez", 1), ("cest", 2), ("mesz", 2)];

pub(super) fn parse(text: &str, order: Option<DateOrder>) -> Result<Written, ReadTimeError> {
    if text.len() > 80 {
        return Err(ReadTimeError::NotATime);
    }
    let Some(colon) = text.find(':') else {
        // A time of day without colons: 091500 or 09.15.00.
        let timed = text.rsplit_once(['T', ' ', '_']).and_then(|(day, clock)| Some((day, bare_clock(clock)?)));
        let (day, (clock, offset)) = timed.unwrap_or((text, (Time::midnight(), None)));
        return Ok((date(day, None, order)?.to_datetime(clock), offset));
    };
    let day = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    // Meters end their day at 24:00.
    if let Some(minutes) = text[day.len()..].strip_prefix("24:") {
        let (midnight, offset) = parse(&format!("{day}00:{minutes}"), order)?;
        let next = midnight.tomorrow().ok().filter(|_| midnight.time() == Time::midnight());
        return Ok((next.ok_or(ReadTimeError::NotATime)?, offset));
    }
    let (clock, rest) = time_of_day(&text[day.len()..]).ok_or(ReadTimeError::NotATime)?;
    // `date` and `ctime` put the year last, and a few loggers the whole date.
    let (day, rest, year) = match rest.rsplit_once(' ').unwrap_or(("", rest)) {
        _ if day.is_empty() => (rest, "", None),
        (zone, year) if year.len() == 4 && number(year).is_some() => (day, zone, Some(year)),
        _ => (day, rest, None),
    };
    let offset = if rest.is_empty() { None } else { Some(offset(rest).ok_or(ReadTimeError::NotATime)?) };
    Ok((date(day, year, order)?.to_datetime(clock), offset))
}

/// 20260302, 202603020915 or 20260302091500, none of which is an epoch number of this century.
pub(super) fn digits_only(text: &str) -> Option<DateTime> {
    if !matches!(text.len(), 8 | 12 | 14) || !text.starts_with("20") {
        return None;
    }
    let part = |at: usize| text.get(at..at + 2).map_or(Some(0), number).map(|part| part as i8);
    DateTime::new(number(text.get(..4)?)? as i16, part(4)?, part(6)?, part(8)?, part(10)?, part(12)?, 0).ok()
}

fn number(digits: &str) -> Option<i32> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word)).map(|(_, rest)| rest)
}

/// `9:15`, `09:15:00,25` or `9:15 PM`, and what follows it.
fn time_of_day(text: &str) -> Option<(Time, &str)> {
    let (hour, rest) = split_digits(text);
    let (minute, rest) = split_digits(rest.strip_prefix(':')?);
    let (second, rest) = rest.strip_prefix(':').map_or(("00", rest), split_digits);
    let (fraction, rest) = match rest.strip_prefix(['.', ',', ':']).map(split_digits) {
        Some((fraction, rest)) if !fraction.is_empty() => (&fraction[..fraction.len().min(9)], rest),
        _ => ("0", rest),
    };
    if hour.len() > 2 || minute.len() > 2 || second.len() > 2 {
        return None;
    }
    let mut hour = number(hour)?;
    let mut rest = rest.trim_start();
    for (word, add) in [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12), ("a", 0), ("p", 12)] {
        if let Some(after) = strip_word(rest, word).filter(|after| hour <= 12 && (word.len() > 1 || after.is_empty())) {
            hour = hour % 12 + add;
            rest = after;
        }
    }
    let nanos = number(fraction)? * 10i32.pow(9 - fraction.len() as u32);
    let time = Time::new(hour as i8, number(minute)? as i8, number(second)? as i8, nanos).ok()?;
    Some((time, strip_word(rest, "uhr").unwrap_or(rest).trim()))
}

fn bare_clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let spelled = match text.as_bytes() {
        [_, _, b'.' | b'-', _, _, b'.' | b'-', _, _, ..] => text.replacen(['.', '-'], ":", 2),
        _ if split_digits(text).0.len() == 6 => format!("{}:{}:{}", &text[..2], &text[2..4], &text[4..]),
        _ => return None,
    };
    let (time, rest) = time_of_day(&spelled)?;
    Some((time, if rest.is_empty() { None } else { Some(offset(rest)?) }))
}

/// `Z`, `UTC`, `CEST`, `+01:00`, `+0100`, `GMT+1`; a zone's name after an offset adds nothing.
pub(super) fn offset(text: &str) -> Option<Offset> {
    let named = ZONE_HOURS.iter().chain(&[("z", 0)]).find_map(|&(name, hours)| Some((hours, strip_word(text, name)?)));
    let (hours, rest) = named.map_or((0, text), |(hours, rest)| (hours, rest.trim_start()));
    let Some(size) = rest.strip_prefix(['+', '-']).filter(|_| hours == 0) else {
        return Offset::from_seconds(hours * 3600).ok().filter(|_| named.is_some() && rest.is_empty());
    };
    let size = size.split([' ', '[']).next()?;
    let (hours, minutes) = match size.split_once(':') {
        Some(parts) => parts,
        None if size.len() == 4 => size.split_at_checked(2)?,
        None => (size, "0"),
    };
    let hours = number(hours).filter(|&h| h < 24)?;
    let minutes = number(minutes).filter(|&m| m < 60)?;
    Offset::from_seconds((hours * 3600 + minutes * 60) * if rest.starts_with('-') { -1 } else { 1 }).ok()
}

fn month(word: &str) -> Option<i32> {
    let fits = |names: &str| word.chars().count() >= 3 && names.split(' ').any(|name| name.starts_with(word));
    let mut found = (1..).zip(MONTHS).filter(|(_, names)| fits(names));
    found.next().filter(|_| found.next().is_none()).map(|(month, _)| month)
}

fn date(text: &str, late_year: Option<&str>, order: Option<DateOrder>) -> Result<Date, ReadTimeError> {
    let mut named_month = None;
    for word in text.split(|c: char| !c.is_alphabetic()).filter(|word| !matches!(*word, "" | "T" | "年" | "月" | "日"))
    {
        let word = word.to_lowercase();
        let is_weekday = word.len() >= 2 && WEEKDAYS.split(' ').any(|day| day.starts_with(&word));
        match month(&word) {
            Some(month) if named_month.is_none() => named_month = Some(month),
            None if is_weekday || FILLERS.contains(&&*word) => {}
            _ => return Err(ReadTimeError::NotATime),
        }
    }
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).chain(late_year);
    let make = |year: &str, month: Option<i32>, day: &str| {
        let year = match (number(year)?, year.len()) {
            (year @ ..70, 2) => 2000 + year,
            (year, 2) => 1900 + year,
            (year, 4) => year,
            _ => return None,
        };
        Date::new(year as i16, month?.try_into().ok()?, number(day)?.try_into().ok()?).ok()
    };
    let date = match (std::array::from_fn(|_| numbers.next()), named_month) {
        ([Some(all), None, None, None], None) if all.len() == 8 => make(&all[..4], number(&all[4..6]), &all[6..]),
        ([Some(year), Some(day), None, None], Some(_)) if year.len() == 4 => make(year, named_month, day),
        ([Some(day), Some(year), None, None], Some(_)) => make(year, named_month, day),
        ([Some(year), Some(month), Some(day), None], None) if year.len() == 4 => make(year, number(month), day),
        ([Some(a), Some(b), Some(c), None], None) => {
            let read = |order| match order {
                DateOrder::Dmy => make(c, number(b), a),
                DateOrder::Mdy => make(c, number(a), b),
                DateOrder::Ymd => make(a, number(b), c),
            };
            // With dots the day comes first wherever they are used, and with slashes the year comes last.
            let orders = match &order {
                Some(order) => std::slice::from_ref(order),
                None if text.contains('.') && read(DateOrder::Dmy).is_some() => &DateOrder::ALL[..1],
                None if text.contains('-') => &DateOrder::ALL[..],
                None => &DateOrder::ALL[..2],
            };
            let mut dates = orders.iter().copied().filter_map(read);
            let first = dates.next();
            if dates.any(|other| Some(other) != first) {
                return Err(ReadTimeError::NeedsDateOrder);
            }
            first
        }
        _ => None,
    };
    date.ok_or(ReadTimeError::NotATime)
}
