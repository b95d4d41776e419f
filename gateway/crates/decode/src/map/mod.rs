//! `[[mqtt.map]]`: which parts of a payload are the sensor, the time, the quality and the value or samples.
//!
//! A record that lacks its value gives nothing. One that has it, and cannot be read in full, is rejected whole.

mod compile;
mod content;
mod context;
mod records;
mod settings;
mod template;
mod units;

use millrace_model::quote;
use records::{Descent, Records};
pub use settings::MapSettings;
use settings::{Literal, MissingStatus};
use template::{Place, Scope, Template};

use super::calendar::Style;
use super::json::{Json, Kind};
use super::line::{self, LineRules, LineStatus};
use super::point::{Format, Scaling};
use super::sink::Sink;
use super::{Message, Precision, csv, topic};

/// Which decoder a map calls for.
pub(super) enum Reads {
    Json,
    /// The whole payload is the bytes, or their encoding.
    Bytes,
    Csv,
    Senml,
    Line,
    Sparkplug {
        sample_rate_hz: Option<f64>,
    },
}

pub(super) struct Map {
    pub reads: Reads,
    filter: String,
    sensor: Option<Template>,
    records: Option<Records>,
    when: Vec<(Place, Literal)>,
    content: Content,
    scale: Option<Amount>,
    /// Of the bias, and of the scale if that is fixed.
    scaling: Scaling,
    unit: Option<Template>,
    from_unit: Option<Template>,
    tags: Vec<(String, Template)>,
    time: Option<Place>,
    style: Style,
    status: Option<Status>,
    /// For the keys that need no compiling.
    settings: MapSettings,
}

/// Without a place, the content is the whole record.
enum Content {
    Values(Option<Place>),
    /// With a format for each of the settings' points.
    Points(Option<Place>, Vec<Format>),
    Wave(Box<Wave>),
}

struct Wave {
    place: Place,
    source: SampleSource,
    rate: Amount,
    /// `boot` and `sample_index`.
    counter: Option<(Place, Place)>,
}

enum SampleSource {
    Array,
    /// One sample at this place in each member of a list.
    Scattered(Place),
    Packed(Format),
}

enum Amount {
    Fixed(f64),
    At(Place),
}

enum Status {
    At(Place),
    Point(usize),
}

/// Says which of several records is at fault.
fn in_record(scope: &Scope<'_>, why: String) -> String {
    let path = Vec::from_iter(scope.keys_above.iter().map(|key| &**key).chain([scope.key])).join("/");
    if path.is_empty() { why } else { format!("record {}: {why}", quote(&path)) }
}

impl Map {
    /// Whether it takes the whole payload for one value, so that this may be words without quotes.
    pub fn reads_bare_value(&self) -> bool {
        matches!(self.content, Content::Values(None)) && self.records.is_none() && self.when.is_empty()
    }

    pub fn matches(&self, topic: &str) -> bool {
        topic::matches(&self.filter, topic)
    }

    /// What `sensor` puts before the names in a format that has its own; empty without it.
    pub fn prefix<'a>(&self, message: Message<'_>, buffer: &'a mut String) -> &'a str {
        let scope = Scope::whole(message, None);
        match self.sensor.as_ref().map(|sensor| sensor.write(&scope, buffer)) {
            Some(Ok(())) => buffer,
            _ => "",
        }
    }

    /// Without `sensor`, the topic stands before the columns' names.
    pub fn csv_options(&self, message: Message<'_>) -> csv::Options {
        let mut sensor = message.topic.to_owned();
        self.prefix(message, &mut sensor);
        let MapSettings { delimiter, decimal, header_row, .. } = self.settings;
        let choices = csv::Choices {
            time_column: self.settings.time_column.clone(),
            name_column: self.settings.name_column.clone(),
            value_column: self.settings.value_column.clone(),
            quality_column: self.settings.quality_column.clone(),
            good_quality: self.settings.good_quality.clone(),
            header_row,
        };
        csv::Options {
            sensor,
            style: self.style.clone(),
            delimiter,
            decimal,
            choices,
            asked_by: csv::Asker::Map,
            ..csv::Options::default()
        }
    }

    /// `root` is the payload, if it is JSON. `name` is a buffer.
    pub fn apply(&self, message: Message<'_>, root: Option<Json<'_>>, name: &mut String, sink: &mut Sink<'_>) {
        let whole = Scope::whole(message, root);
        let mut read = |scope: Scope<'_>, sink: &mut Sink<'_>| {
            sink.attempt(|sink| self.record(&scope, name, sink).map_err(|why| in_record(&scope, why)));
        };
        match (&self.records, root) {
            (Some(records), Some(root)) => Descent::new(self, whole).visit(records, root, sink, &mut read),
            (None, Some(root)) if self.is_list(root) => {
                Descent::new(self, whole).visit(&Records::whole(), root, sink, &mut read)
            }
            _ => read(whole, sink),
        }
    }

    /// `precision` is the request's, which beats the map's. `name` is a buffer.
    pub fn apply_to_lines(
        &self,
        message: Message<'_>,
        precision: Option<Precision>,
        name: &mut String,
        sink: &mut Sink<'_>,
    ) {
        let judge = |status: Option<LineStatus<'_>>| match status {
            Some(status) => self.judge(|code| code.equals_in_line(status)),
            None => self.settings.status_missing.unwrap_or_default().quality(),
        };
        let rules = LineRules {
            prefix: self.prefix(message, name),
            precision: precision.or(self.settings.time_unit),
            omit_tags: &self.settings.omit_tags,
            status: self.settings.status.as_deref().map(|key| (key, &judge as line::Judge<'_>)),
        };
        line::decode(message.payload, rules, sink);
    }

    /// Every pointer that is followed for a record.
    fn places(&self) -> impl Iterator<Item = &Place> {
        let content = match &self.content {
            Content::Values(place) | Content::Points(place, _) => [place.as_ref(), None, None, None],
            Content::Wave(wave) => {
                let (boot, index) = wave.counter.as_ref().map(|(boot, index)| (boot, index)).unzip();
                [Some(&wave.place), wave.rate.place(), boot, index]
            }
        };
        content.into_iter().flatten().chain(self.context_places())
    }

    /// An array of objects is a list of records, unless the map's own pointer goes through it by index or `*`.
    fn is_list(&self, root: Json<'_>) -> bool {
        let pointer = self.settings.samples.as_deref().or(self.settings.value.as_deref()).unwrap_or_default();
        let goes_through = || pointer.split('/').nth(1).is_some_and(|key| key == "*" || key.parse::<usize>().is_ok());
        root.items().next().is_some_and(|first| first.kind() == Kind::Object) && !goes_through()
    }

    /// A record without the value may be another map's, but a null beside a bad status is this sensor saying that it
    /// has none. A device that leaves out a good status, as OPC UA does, leaves out such a null too.
    fn stated_lack<'a>(&self, place: Option<&Place>, scope: &Scope<'a>) -> Option<Json<'a>> {
        let omits_defaults = self.settings.status_missing == Some(MissingStatus::Good);
        let null = place?.find_null(scope).or(omits_defaults.then_some(Json::NULL));
        null.filter(|_| self.has_bad_status(scope))
    }

    fn record(&self, scope: &Scope<'_>, name: &mut String, sink: &mut Sink<'_>) -> Result<(), String> {
        if !self.when.iter().all(|(place, wanted)| place.find(scope).is_some_and(|found| wanted.equals(found))) {
            return Ok(());
        }
        let find = |place: &Option<Place>| place.as_ref().map_or(scope.record, |place| place.find(scope));
        match &self.content {
            Content::Values(place) => match find(place).and_then(Json::non_null) {
                Some(value) => self.values(value, place.as_ref(), scope, name, sink),
                None => match self.stated_lack(place.as_ref(), scope) {
                    Some(null) => self.values(null, place.as_ref(), scope, name, sink),
                    None => Ok(()),
                },
            },
            Content::Points(place, formats) => match self.bytes(find(place), scope)? {
                Some(bytes) => self.points(&bytes, formats, scope, name, sink),
                None => Ok(()),
            },
            Content::Wave(wave) => self.wave(wave, scope, name, sink),
        }
    }
}
