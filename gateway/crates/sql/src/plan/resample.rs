//! Plans `resample(sensors, from, to, every [, zone [, hold]])`: a table that the store works out from its arguments.

use std::time::Duration;

use millrace_model::settings::parse_duration;
use millrace_model::{Buckets, Every, Pattern, ResampleQuery, Selector, TimeZone, quote};

use super::bind::Scope;
use super::planner::{Planner, Subplan};
use super::schema::Relation;
use crate::error::StatementError;
use crate::syntax::{Name, Terms};
use crate::value::Value;

const NAME: &str = "resample";

impl Planner<'_> {
    pub(super) fn table_function(&mut self, name: &Name, arguments: &[Terms]) -> Result<Subplan, StatementError> {
        if name.text != NAME {
            return Err(StatementError::unknown(name.at, "table function", &name.text, [NAME]));
        }
        let mut constants = Vec::new();
        for terms in arguments {
            // With no columns in scope, it is a constant.
            let bound = self.bind(terms, Scope::of(&[]))?.without_aggregates(NAME)?;
            constants.push((bound.at(), bound.expr.evaluate(&[], &mut Vec::new())));
        }
        let ([sensors, from, to, every, optional @ ..], ..=6) = (&constants[..], constants.len()) else {
            return Err(StatementError::new(name.at, "write resample(sensors, from, to, every [, zone [, hold]])"));
        };
        self.pull_only("resample(…) is worked out once, and belongs in a pull query");
        if self.unanswered.is_some() {
            // An argument may await a subquery. The query is planned again once that has run.
            return self.source(name.at, Relation::Resample, Relation::Resample.columns());
        }
        let given = |index: usize| optional.get(index).filter(|(_, value)| !value.is_null());
        let resampling = ResampleQuery {
            selector: parsed(sensors, selector)?,
            from: self.time(from.0, &from.1)?,
            to: self.time(to.0, &to.1)?,
            every: parsed(every, |text| text.parse::<Every>().map_err(|error| error.to_string()))?,
            timezone: given(0).map(|zone| parsed(zone, time_zone)).transpose()?,
            hold: given(1).map(|length| parsed(length, hold)).transpose()?,
            now: self.clock.now,
        };
        let buckets = Buckets::new(resampling.from, resampling.to, resampling.every, TimeZone::UTC);
        buckets.map_err(|error| StatementError::new(from.0, error.to_string()))?;

        let rows = self.source(name.at, Relation::Resample, Relation::Resample.columns())?;
        self.plan.sources[rows.first_source].resampling = Some(resampling);
        Ok(rows)
    }
}

/// Reads an argument that is text in quotes.
fn parsed<T>((at, value): &(usize, Value), parse: impl Fn(&str) -> Result<T, String>) -> Result<T, StatementError> {
    let text =
        value.as_str().ok_or_else(|| "resample takes text in quotes here, such as 'pump-*/rpm' or '1h'".to_owned());
    text.and_then(parse).map_err(|why| StatementError::new(*at, why))
}

fn selector(text: &str) -> Result<Selector, String> {
    if text.is_empty() {
        return Err("the sensor's name is empty: '*' means all".to_owned());
    }
    Ok(Selector(vec![Pattern(text.to_owned())]))
}

fn time_zone(text: &str) -> Result<TimeZone, String> {
    let zone = TimeZone::get(text).or_else(|_| jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text));
    zone.map_err(|_| format!("{} is not a time zone: write one such as Europe/Berlin, UTC or +01:00", quote(text)))
}

fn hold(text: &str) -> Result<Duration, String> {
    let hold = parse_duration(text).map_err(|error| error.to_string())?;
    if hold.is_zero() { Err("the hold must be above zero".to_owned()) } else { Ok(hold) }
}
