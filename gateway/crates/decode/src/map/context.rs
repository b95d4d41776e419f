//! What all the readings of one record share: the sensor's name, the time, the quality, the unit and the tags.

use std::borrow::Cow;
use std::time::Duration;

use millrace_model::{NewReading, NewText, Quality, Reason, Time};

use super::settings::Literal;
use super::template::{Place, Scope, Template};
use super::units::Conversion;
use super::{Amount, Map, Status};
use crate::calendar::{Asker, Resolved};
use crate::json::Json;
use crate::plain::{self, Fields};

/// A local time that came twice is taken as live if it is this near its arrival.
const LIVE_WITHIN: Duration = Duration::from_secs(30 * 60);

pub struct Context<'a> {
    pub time: Option<Time>,
    pub quality: Quality,
    pub unit: Option<Cow<'a, str>>,
    pub conversion: Conversion,
    tags: Vec<(&'a str, Cow<'a, str>)>,
}

impl Context<'_> {
    pub fn tags(&self) -> Vec<(&str, &str)> {
        self.tags.iter().map(|(key, value)| (*key, &**value)).collect()
    }

    pub fn reading(&self, value: Result<f64, Reason>) -> NewReading {
        match value {
            Ok(value) => NewReading { time: self.time, value, quality: self.quality },
            Err(reason) => NewReading::bad(self.time, reason),
        }
    }

    pub fn text<'t>(&self, text: &'t str) -> NewText<'t> {
        NewText { quality: self.quality, ..NewText::new(self.time, text) }
    }

    /// Keeps the worse of the two.
    pub fn lower_quality(&mut self, quality: Quality) {
        if self.quality == Quality::Good || quality.is_bad() {
            self.quality = quality;
        }
    }
}

impl Map {
    /// Writes the sensor's name to `name`. `own` is what the record says of itself, where the map leaves that open.
    pub(super) fn context<'a>(
        &'a self,
        scope: &Scope<'a>,
        own: &Fields<'a>,
        name: &mut String,
    ) -> Result<Context<'a>, String> {
        match &self.sensor {
            Some(sensor) => sensor.write(scope, name)?,
            None => own.sensor.as_deref().unwrap_or(scope.message.topic).clone_into(name),
        }
        let unit = self.unit.as_ref().and_then(|unit| unit.render(scope).ok());
        let conversion = match &self.from_unit {
            Some(from) => Conversion::between(&from.render(scope)?, unit.as_deref().unwrap_or_default())?,
            None => Conversion::NONE,
        };
        let tags = self.tags.iter().filter_map(|(key, value)| Some((&**key, value.render(scope).ok()?))).collect();
        let mut context = Context { time: None, quality: own.quality.unwrap_or_default(), unit, conversion, tags };
        if let Some(time) = self.time.as_ref().map_or(own.time, |place| place.find(scope)) {
            let (time, quality) = match own.is_time_inferred && self.time.is_none() {
                true => (plain::time(time)?, Quality::Good),
                false => self.read_time(time, scope.message.now)?,
            };
            context.time = Some(time);
            context.lower_quality(quality);
        }
        if let Some(Status::At(place)) = &self.status {
            context.lower_quality(match place.find(scope) {
                Some(status) => self.judge(|code| code.equals(status)),
                None => self.settings.status_missing.unwrap_or_default().quality(),
            });
        }
        Ok(context)
    }

    /// Whether the record has a status, and it is a bad one.
    pub(super) fn has_bad_status(&self, scope: &Scope<'_>) -> bool {
        let status = if let Some(Status::At(place)) = &self.status { place.find(scope) } else { None };
        status.is_some_and(|status| self.judge(|code| code.equals(status)).is_bad())
    }

    pub(super) fn judge(&self, is_status: impl Fn(&Literal) -> bool) -> Quality {
        if self.settings.good.iter().any(&is_status) {
            Quality::Good
        } else if self.settings.uncertain.iter().any(&is_status) {
            Quality::Uncertain(Reason::Status)
        } else {
            Quality::Bad(Reason::Status)
        }
    }

    fn read_time(&self, value: Json<'_>, now: Time) -> Result<(Time, Quality), String> {
        let doubtful = Quality::Uncertain(Reason::Clock);
        let is_live = |time: &Time| time.since(now).max(now.since(*time)) <= LIVE_WITHIN;
        let text = value.text().unwrap_or_default();
        Ok(match self.style.read(&text).map_err(|error| error.explain(&text, Asker::Map))? {
            Resolved::Exact(time) => (time, Quality::Good),
            Resolved::Skipped(time) => (time, doubtful),
            Resolved::Twice { first, second } => {
                [first, second].into_iter().find(is_live).map_or((first, doubtful), |time| (time, Quality::Good))
            }
        })
    }

    /// The pointers to what describes a record's values, and so is no reading itself.
    pub(super) fn context_places(&self) -> impl Iterator<Item = &Place> {
        let templates = [&self.sensor, &self.unit, &self.from_unit].into_iter().flatten();
        let templates = templates.chain(self.tags.iter().map(|(_, value)| value));
        let status = if let Some(Status::At(place)) = &self.status { Some(place) } else { None };
        let single = [self.time.as_ref(), status, self.scale.as_ref().and_then(Amount::place)].into_iter().flatten();
        templates.flat_map(Template::places).chain(single).chain(self.when.iter().map(|(place, _)| place))
    }
}

impl Amount {
    pub(super) fn place(&self) -> Option<&Place> {
        if let Amount::At(place) = self { Some(place) } else { None }
    }

    /// `suffixes` are the units that may follow a number in text, with their factors.
    pub(super) fn read(&self, key: &str, suffixes: &[(&str, f64)], scope: &Scope<'_>) -> Result<f64, String> {
        let place = match self {
            Amount::Fixed(number) => return Ok(*number),
            Amount::At(place) => place,
        };
        let found = place.find(scope).ok_or_else(|| format!("the payload has no {key} at {place}"))?;
        let with_unit = || {
            let text = found.text()?.trim().to_ascii_lowercase();
            let (number, factor) =
                suffixes.iter().find_map(|(unit, factor)| Some((text.strip_suffix(unit)?, factor)))?;
            Some(number.trim().parse::<f64>().ok()? * factor)
        };
        found.number().or_else(with_unit).ok_or_else(|| format!("{key} is {}, not a number", found.quoted()))
    }
}
