//! Turns a map's settings into a [`Map`], and reports everything that is wrong with them.

use millrace_model::settings::Problems;
use millrace_model::{Meta, check_name, quote};

use super::records::Records;
use super::settings::{Literal, MapSettings, PayloadFormat};
use super::template::{Place, Template, TopicPattern};
use super::units::{self, Conversion};
use super::{Amount, Content, Map, Reads, SampleSource, Status, Wave};
use crate::calendar::Style;
use crate::point::{Format, Scaling};

const TIME_KEYS: &str = "time_unit time_format timezone date_order";
const RECORD_KEYS: &str = "sensor records when time unit tags status good uncertain status_missing";

impl Map {
    /// `None` if a problem was added.
    pub fn compile(settings: &MapSettings, problems: &mut Problems) -> Option<Map> {
        let problems_before = problems.0.len();
        check_keys(settings, problems);
        let topic = TopicPattern::parse(&settings.topic).map_err(|why| problems.add("topic", why)).ok()?;
        let source = settings.samples.as_deref().or(settings.value.as_deref()).unwrap_or_default();
        let reads = match settings.format {
            PayloadFormat::Json if settings.encoding.is_some() && source.is_empty() && settings.records.is_none() => {
                Reads::Bytes
            }
            PayloadFormat::Json => Reads::Json,
            PayloadFormat::Csv => Reads::Csv,
            PayloadFormat::Senml => Reads::Senml,
            PayloadFormat::Line => Reads::Line,
            PayloadFormat::Sparkplug => Reads::Sparkplug { sample_rate_hz: fixed_rate(settings, problems) },
        };
        let records = settings.records.as_deref().map(Records::parse);
        let records = records.and_then(|parsed| parsed.map_err(|why| problems.add("records", why)).ok());
        let stars = records.as_ref().map_or(0, Records::stars);
        let mut keys = Keys { settings, topic: &topic, reads_json: matches!(reads, Reads::Json), stars, problems };
        // A line's status is named by its key, and takes no compiling.
        let status = settings.status.as_ref().filter(|_| settings.format != PayloadFormat::Line);
        let when = settings.when.iter().filter_map(|(at, wanted)| Some((keys.place("when", at)?, wanted.clone())));
        let when = when.collect();
        let tags = settings.tags.iter().filter_map(|(key, text)| Some((key.clone(), keys.template("tags", text)?)));
        let tags = tags.collect();
        let map = Map {
            reads,
            sensor: settings.sensor.as_ref().and_then(|text| keys.template("sensor", text)),
            records,
            when,
            content: keys.content(),
            scale: settings.scale.as_ref().and_then(|scale| keys.amount("scale", scale)),
            scaling: Scaling::new(fixed(&settings.scale).unwrap_or(1.0), settings.bias.unwrap_or(0.0)),
            unit: settings.unit.as_ref().and_then(|text| keys.template("unit", text)),
            from_unit: settings.from_unit.as_ref().and_then(|text| keys.template("from_unit", text)),
            tags,
            time: settings.time.as_ref().and_then(|text| keys.place("time", text)),
            style: Style {
                zone: settings.timezone.clone(),
                date_order: settings.date_order,
                epoch_unit: settings.time_unit,
                format: settings.time_format.clone(),
            },
            status: status.and_then(|text| keys.status(text)),
            settings: settings.clone(),
            filter: topic.filter,
        };
        map.check_values(problems);
        (problems.0.len() == problems_before).then_some(map)
    }

    fn check_values(&self, problems: &mut Problems) {
        let settings = &self.settings;
        if let Some(Err(why)) = settings.sensor.as_ref().map(|text| check_name(text)) {
            problems.add("sensor", why.to_string());
        }
        if let Err(why) = Meta::new(settings.unit.clone(), settings.tags.clone()).check() {
            problems.add(if settings.tags.is_empty() { "unit" } else { "tags" }, why.to_string());
        }
        if fixed(&settings.scale).is_some_and(|scale| !scale.is_finite() || scale == 0.0) {
            problems.add("scale", "scale must be a finite number other than 0");
        }
        if settings.bias.is_some_and(|bias| !bias.is_finite()) {
            problems.add("bias", "bias must be a finite number");
        }
        if fixed(&settings.sample_rate_hz).is_some_and(|rate| !(1e-3..=1e9).contains(&rate)) {
            problems.add("sample_rate_hz", "sample_rate_hz must lie between 0.001 and 1e9");
        }
        if let Some(from) = &self.from_unit {
            let checked = match (from.constant(), self.unit.as_ref().and_then(Template::constant)) {
                (Some(from), Some(to)) => Conversion::between(from, to).map(drop),
                (Some(unit), None) | (None, Some(unit)) => units::find(unit).map(drop),
                (None, None) => Ok(()),
            };
            checked.unwrap_or_else(|why| problems.add("from_unit", why));
        }
    }
}

fn fixed(amount: &Option<Literal>) -> Option<f64> {
    if let Some(Literal::Number(number)) = amount { Some(*number) } else { None }
}

fn fixed_rate(settings: &MapSettings, problems: &mut Problems) -> Option<f64> {
    if let Some(Literal::Text(text)) = &settings.sample_rate_hz {
        problems.add("sample_rate_hz", format!("{} is not a number, which Sparkplug needs here", quote(text)));
    }
    fixed(&settings.sample_rate_hz)
}

/// A key that would have no effect is an error, and so is one without its partner.
fn check_keys(settings: &MapSettings, problems: &mut Problems) {
    let (kind, allowed): (&str, &[&str]) = match settings.format {
        PayloadFormat::Csv => {
            let columns = "header_row time_column name_column value_column quality_column good_quality";
            ("CSV", &[TIME_KEYS, "sensor delimiter decimal", columns])
        }
        PayloadFormat::Senml => ("SenML", &["sensor"]),
        PayloadFormat::Line => ("line protocol", &["sensor time_unit omit_tags status good uncertain status_missing"]),
        PayloadFormat::Sparkplug => ("Sparkplug", &["sample_rate_hz"]),
        PayloadFormat::Json if settings.samples.is_some() => {
            let own = "samples sample_rate_hz scale from_unit boot sample_index encoding sample_type order first_byte";
            ("a waveform", &[RECORD_KEYS, TIME_KEYS, own])
        }
        PayloadFormat::Json if settings.encoding.is_some() || !settings.points.is_empty() => {
            ("binary points", &[RECORD_KEYS, TIME_KEYS, "value encoding order points"])
        }
        PayloadFormat::Json => ("JSON values", &[RECORD_KEYS, TIME_KEYS, "value words invalid scale bias from_unit"]),
    };
    let is_allowed = |key: &str| allowed.iter().flat_map(|keys| keys.split(' ')).any(|allowed| allowed == key);
    let has = |key: &str| settings.keys().any(|given| given == key);
    for key in settings.keys().filter(|key| !is_allowed(key)) {
        problems.add(key, format!("`{key}` has no effect in a map for {kind}"));
    }
    let encoded = if has("samples") { "sample_type" } else { "points" };
    for (key, partner) in [
        ("samples", "sample_rate_hz"),
        ("points", "encoding"),
        ("encoding", encoded),
        ("sample_type", "encoding"),
        ("first_byte", "encoding"),
        ("order", "encoding"),
        ("from_unit", "unit"),
        ("status", "good"),
        ("good", "status"),
        ("uncertain", "status"),
        ("status_missing", "status"),
        ("boot", "sample_index"),
        ("sample_index", "boot"),
    ] {
        if is_allowed(key) && has(key) && !has(partner) {
            problems.add(key, format!("`{key}` needs `{partner}` beside it"));
        }
    }
}

/// Reads single keys. Each gives `None` after adding a problem.
struct Keys<'a> {
    settings: &'a MapSettings,
    topic: &'a TopicPattern,
    reads_json: bool,
    /// How many `records` has.
    stars: usize,
    problems: &'a mut Problems,
}

impl Keys<'_> {
    fn place(&mut self, key: &str, text: &str) -> Option<Place> {
        if !self.reads_json && !text.is_empty() {
            self.problems.add(key, format!("{} needs a JSON payload to point into", quote(text)));
            return None;
        }
        Place::parse(text, self.stars).map_err(|why| self.problems.add(key, why)).ok()
    }

    fn template(&mut self, key: &str, text: &str) -> Option<Template> {
        Template::parse(text, self.topic, self.reads_json, self.stars).map_err(|why| self.problems.add(key, why)).ok()
    }

    fn amount(&mut self, key: &str, amount: &Literal) -> Option<Amount> {
        match amount {
            Literal::Number(number) => Some(Amount::Fixed(*number)),
            Literal::Text(text) => self.place(key, text).map(Amount::At),
        }
    }

    fn status(&mut self, text: &str) -> Option<Status> {
        match self.settings.points.iter().position(|point| point.name == text) {
            Some(index) => Some(Status::Point(index)),
            None if self.settings.points.is_empty() || text.starts_with(['/', '$']) => {
                self.place("status", text).map(Status::At)
            }
            None => {
                self.problems.add("status", format!("{} is neither a point's name nor a JSON Pointer", quote(text)));
                None
            }
        }
    }

    fn content(&mut self) -> Content {
        let settings = self.settings;
        if let Some(wave) = settings.samples.as_ref().and_then(|samples| self.wave(samples)) {
            return Content::Wave(Box::new(wave));
        }
        let value = settings.value.as_ref().filter(|text| !text.is_empty()).and_then(|text| self.place("value", text));
        if settings.points.is_empty() {
            return Content::Values(value);
        }
        let formats = settings.points.iter().enumerate().map(|(index, point)| {
            self.problems.within(format_args!("points.{index}"), |problems| {
                if settings.points[..index].iter().any(|other| other.name == point.name) {
                    problems.add("name", format!("two points are called {}", quote(&point.name)));
                }
                point.compile(settings.order.unwrap_or_default(), problems)
            })
        });
        Content::Points(value, formats.collect())
    }

    fn wave(&mut self, samples: &str) -> Option<Wave> {
        let settings = self.settings;
        let starred = samples.strip_suffix("/*").map(|list| (list, "")).or_else(|| {
            let at = samples.find("/*/")?;
            Some((&samples[..at], &samples[at + 2..]))
        });
        let (place, source) = match (settings.sample_type, starred) {
            (Some(kind), _) => (samples, SampleSource::Packed(Format::plain(kind, settings.order.unwrap_or_default()))),
            (None, Some((list, each))) => (list, SampleSource::Scattered(self.place("samples", each)?)),
            (None, None) => (samples, SampleSource::Array),
        };
        let place = self.place("samples", place);
        let boot = settings.boot.as_ref().and_then(|text| self.place("boot", text));
        let sample_index = settings.sample_index.as_ref().and_then(|text| self.place("sample_index", text));
        let rate = self.amount("sample_rate_hz", settings.sample_rate_hz.as_ref()?)?;
        Some(Wave { place: place?, source, rate, counter: boot.zip(sample_index) })
    }
}
