//! Settles how a file's dates are read, from all of them.
//!
//! An order is out if some date cannot be read in it. Among the rest, rows run on in time: where the date changes, the
//! right order makes a step of minutes, and a wrong one a leap of a month or a year.

use millrace_model::Time;

use super::Options;
use crate::calendar::{DateOrder, ReadTimeError, Style};

const HOUR_NS: u64 = Time::HOUR_NS as u64;

#[derive(Clone, Copy, Default)]
struct Tally {
    is_out: bool,
    /// Changes of date that are at most six hours from the row before, and those that are at most a week from it.
    midnights: u64,
    short_steps: u64,
    latest: Time,
    /// Of all its dates, to tell whether two orders ever differ.
    sum: i64,
}

pub struct OrderEvidence {
    /// For each of [`DateOrder::ALL`], a style that reads in it.
    styles: [Style; 3],
    tallies: [Tally; 3],
    /// For each of the table's clocks, its last time.
    last: Vec<String>,
    /// The first date whose order matters, and the first that cannot be read without one, with their lines.
    example: Option<(u64, String)>,
    doubtful: Option<(u64, String)>,
}

/// The order, and whether it is only the usual one, which the user should be told.
pub type Settled = (Option<DateOrder>, bool);

impl OrderEvidence {
    pub fn new(style: &Style, clocks: usize) -> OrderEvidence {
        let styles =
            DateOrder::ALL.map(|order| Style { date_order: Some(order), zone: "UTC".parse().ok(), ..style.clone() });
        OrderEvidence {
            styles,
            tallies: Default::default(),
            last: vec![String::new(); clocks],
            example: None,
            doubtful: None,
        }
    }

    pub fn see(&mut self, clock: usize, text: &str, line: u64) {
        let starts_with_year = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
        if starts_with_year || text.is_empty() {
            return;
        }
        if date_of(text) != date_of(&self.last[clock]) && !self.see_change(clock, text, line) {
            return;
        }
        text.clone_into(&mut self.last[clock]);
    }

    /// Returns whether the text is a date at all.
    fn see_change(&mut self, clock: usize, text: &str, line: u64) -> bool {
        let read = |text: &str| self.styles.each_ref().map(|style| style.exact(text).ok());
        let times = read(text);
        let times_before = read(&self.last[clock]);
        if times.iter().all(|time| *time == times[0]) {
            return times[0].is_some();
        }
        self.example.get_or_insert_with(|| (line, text.to_owned()));
        if (Style { date_order: None, ..self.styles[0].clone() }).read(text) == Err(ReadTimeError::NeedsDateOrder) {
            self.doubtful.get_or_insert_with(|| (line, text.to_owned()));
        }
        for ((tally, time), before) in self.tallies.iter_mut().zip(times).zip(times_before) {
            let Some(time) = time else {
                tally.is_out = true;
                continue;
            };
            let step = before.map_or(u64::MAX, |before| before.0.abs_diff(time.0));
            tally.midnights += u64::from(step <= 6 * HOUR_NS);
            tally.short_steps += u64::from(step <= 7 * 24 * HOUR_NS);
            tally.latest = tally.latest.max(time);
            tally.sum = tally.sum.wrapping_mul(31).wrapping_add(time.0);
        }
        true
    }

    /// `stated` is the order that the heading spells out. `style` has the file's zone.
    pub fn settle(&self, stated: Option<DateOrder>, style: &Style, options: &Options) -> Result<Settled, String> {
        let Some(example) = self.example.as_ref().filter(|_| options.style.date_order.is_none()) else {
            return Ok((options.style.date_order, false));
        };
        let mut open = Vec::from_iter(DateOrder::ALL.into_iter().zip(self.tallies).filter(|(_, tally)| !tally.is_out));
        if stated.is_some_and(|stated| open.iter().any(|(order, _)| *order == stated)) {
            return Ok((stated, false));
        }
        let midnights = open.iter().map(|(_, tally)| tally.midnights).max().unwrap_or(0);
        open.retain(|(_, tally)| tally.midnights * 2 >= midnights);
        if let [others @ .., (DateOrder::Ymd, year_first)] = &open[..]
            && let Some(steps) = others.iter().map(|(_, tally)| tally.short_steps).max()
        {
            let is_future = options.now.is_some_and(|now| year_first.latest > now);
            // Only dashes often follow a short year. Otherwise it is believed where it makes the file the more recent.
            let is_older =
                !example.1.contains('-') && others.iter().any(|(_, tally)| tally.latest >= year_first.latest);
            if year_first.short_steps > steps && !is_future && !is_older {
                return Ok((Some(DateOrder::Ymd), false));
            } else if year_first.short_steps < steps || is_future || is_older && year_first.short_steps == steps {
                open.pop();
            }
        }
        let has_dots = date_of(&example.1).contains('.');
        let has_short_year = !self.tallies[2].is_out;
        match open[..] {
            [] if self.doubtful.is_none() => Ok((None, false)),
            [(order, first), ..] if open.iter().all(|(_, tally)| tally.sum == first.sum) => {
                Ok((Some(order), has_short_year && first.short_steps == 0))
            }
            // With dots the day comes first wherever they are used.
            [(DateOrder::Dmy, _), (DateOrder::Mdy, _)] if has_dots => Ok((Some(DateOrder::Dmy), has_short_year)),
            _ => Err(ask(self.doubtful.as_ref().unwrap_or(example), style, options)),
        }
    }
}

fn ask((line, text): &(u64, String), style: &Style, options: &Options) -> String {
    let decided = Style { date_order: Some(DateOrder::Dmy), ..style.clone() };
    let zone = match decided.read(text) {
        Err(ReadTimeError::NeedsZone) => format!("; it also has no zone: give {}", options.setting("timezone")),
        _ => String::new(),
    };
    format!("line {line}: {}{zone}", ReadTimeError::NeedsDateOrder.explain(text, options.asked_by))
}

/// A time without its time of day, where that follows the date.
fn date_of(text: &str) -> &str {
    let before_colon = text.split(':').next().unwrap_or_default();
    Some(before_colon.trim_end_matches(|c: char| c.is_ascii_digit()))
        .filter(|date| !date.is_empty() && text.contains(':'))
        .unwrap_or(text)
}
