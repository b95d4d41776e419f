//! A request's query parameters, read so that an error names the one at fault.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use millrace_model::{Kind, Kinds, Offset, Pattern, Selector, Span, Time, quote};
use utoipa::IntoParams;

use super::ApiError;

pub struct Params {
    pairs: Vec<(String, String)>,
    /// One moment for every relative time of the request.
    now: Time,
}

/// Describes `sensor=` in the OpenAPI document.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `Params::selector` reads")]
pub struct SensorFilter {
    /// A name, in which `*` matches any run of characters. May be repeated; left out, it means all.
    pub sensor: Option<Vec<String>>,
}

/// Describes `kind=` in the OpenAPI document.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `Params::kinds` reads")]
pub struct KindFilter {
    /// reading, waveform, sensor, tombstone, alert or definition. May be repeated; left out, it means all.
    pub kind: Option<Vec<String>>,
}

/// `from=` and `to=`.
#[derive(Clone, Copy, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TimeRange {
    /// Included. RFC 3339, an epoch number, `now`, or a distance from now such as `-15m`.
    #[param(value_type = Option<String>)]
    pub from: Option<Time>,
    /// Not included.
    #[param(value_type = Option<String>)]
    pub to: Option<Time>,
}

impl TimeRange {
    pub fn span(self) -> Span {
        Span::between(self.from, self.to)
    }
}

impl Params {
    pub fn of(uri: &Uri) -> Params {
        let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Params { pairs, now: Time::now() }
    }

    /// Adds the fields of a form, which take the place of parameters of the same name.
    pub fn overlay_form(&mut self, form: &[u8]) {
        let fields = Vec::from_iter(url::form_urlencoded::parse(form).into_owned());
        let names = std::collections::HashSet::<&String>::from_iter(fields.iter().map(|(name, _)| name));
        self.pairs.retain(|(name, _)| !names.contains(name));
        self.pairs.extend(fields);
    }

    /// What `now` means in this request.
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().map(|(name, _)| name.as_str())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.pairs.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A parameter that may be given once.
    pub fn text<'a>(&'a self, name: &'a str) -> Result<Option<&'a str>, ApiError> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(ApiError::bad_parameter(name, "it is given more than once")),
        }
    }

    pub fn required<'a>(&'a self, name: &'a str) -> Result<&'a str, ApiError> {
        self.text(name)?.ok_or_else(|| ApiError::bad_parameter(name, "it is required"))
    }

    pub fn parse<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ApiError> {
        self.text(name)?.map(|text| parse(text).map_err(|cause| ApiError::bad_parameter(name, cause))).transpose()
    }

    pub fn time(&self, name: &str) -> Result<Option<Time>, ApiError> {
        // A `+` that was not escaped arrives as a space, as in `09:15:00 01:00`.
        let parse = |text: &str| Time::parse_relative(text, self.now);
        self.parse(name, |text| {
            parse(text).or_else(|error| match text.rsplit_once(' ') {
                Some((time, zone)) => parse(&format!("{time}+{zone}")).map_err(|_| error),
                None => Err(error),
            })
        })
    }

    pub fn number<T>(&self, name: &str, allowed: std::ops::RangeInclusive<T>) -> Result<Option<T>, ApiError>
    where
        T: FromStr + PartialOrd + Display,
    {
        self.parse(name, |text| {
            let number = text.parse().ok().filter(|number| allowed.contains(number));
            number.ok_or_else(|| {
                format!("{} is not a whole number from {} to {}", quote(text), allowed.start(), allowed.end())
            })
        })
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, ApiError> {
        self.parse(name, |text| choose(text, choices))
    }

    pub fn flag(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.choice(name, &[("true", true), ("false", false), ("1", true), ("0", false)])?.unwrap_or(false))
    }

    pub fn selector(&self) -> Result<Selector, ApiError> {
        const PATTERNS_MAX: usize = 1000;
        let patterns: Vec<Pattern> = self.all("sensor").map(|text| Pattern(text.to_owned())).collect();
        if patterns.len() > PATTERNS_MAX {
            Err(ApiError::bad_parameter("sensor", format!("it is given more than {PATTERNS_MAX} times")))
        } else if patterns.iter().any(|pattern| pattern.0.is_empty()) {
            Err(ApiError::bad_parameter("sensor", "it is empty"))
        } else {
            Ok(Selector(patterns))
        }
    }

    pub fn kinds(&self) -> Result<Kinds, ApiError> {
        let choices = Kind::ALL.map(|kind| (kind.as_str(), kind));
        let kinds = self.all("kind").flat_map(|list| list.split(',')).map(|word| choose(word, &choices));
        let kinds: Vec<Kind> =
            kinds.collect::<Result<_, _>>().map_err(|cause| ApiError::bad_parameter("kind", cause))?;
        Ok(if kinds.is_empty() { Kinds::ALL } else { Kinds::of(&kinds) })
    }

    pub fn offset(&self, name: &str) -> Result<Option<Offset>, ApiError> {
        self.number(name, 0..=1 << 53)
    }

    pub fn range(&self) -> Result<TimeRange, ApiError> {
        match (self.time("from")?, self.time("to")?) {
            (Some(from), Some(to)) if from > to => {
                Err(ApiError::bad_parameter("from", format!("{from} is later than `to`, which is {to}")))
            }
            (from, to) => Ok(TimeRange { from, to }),
        }
    }
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
    chosen.ok_or_else(|| {
        format!("{} is not one of {}", quote(text), Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", "))
    })
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Params, Self::Rejection> {
        Ok(Params::of(&parts.uri))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn params(query: &str) -> Params {
        Params::of(&format!("/?{query}").parse().unwrap())
    }

    #[test]
    fn an_unescaped_plus_in_a_zone_is_understood() {
        let time = params("at=2026-03-02T10:00:00+01:00").time("at").unwrap().unwrap();
        assert_eq!(time.to_string(), "2026-03-02T09:00:00Z");
    }

    #[test]
    fn errors_name_the_parameter_and_the_word() {
        for (error, expected) in [
            (params("at=teatime").time("at").unwrap_err(), "parameter `at`: \"teatime\" is not a time"),
            (params("n=0").number("n", 1..=9).unwrap_err(), "parameter `n`: \"0\" is not a whole number from 1 to 9"),
            (params("all=yes").flag("all").unwrap_err(), "parameter `all`: \"yes\" is not one of true, false"),
            (params("at=1&at=2").time("at").unwrap_err(), "parameter `at`: it is given more than once"),
            (params("from=now&to=-1h").range().err().unwrap(), "parameter `from`: "),
        ] {
            assert!(error.message.starts_with(expected), "{}", error.message);
        }
    }
}
