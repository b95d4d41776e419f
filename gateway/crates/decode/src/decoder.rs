//! Chooses how an MQTT message is read: not at all, by the maps that match its topic, or by the default mapping.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::settings::Problems;
use millrace_model::{Batch, Time};

use super::map::{Map, MapSettings, Reads};
use super::sink::Sink;
use super::sparkplug::{self, Sparkplug, StoredMetric};
use super::{Precision, backfill_until, csv, json, line_protocol, plain, senml, topic};

/// Of a message that is to be read. Sensors' names are made from topics, and are shorter still.
const TOPIC_BYTES_MAX: usize = 1024;
/// How far ahead of its arrival a row of a CSV message may be dated.
const CSV_FUTURE_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// A retained message, replayed on subscribing: only what carries its own time is a reading.
    pub replayed: bool,
    pub now: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Why the message, or its first unreadable part, was rejected.
    pub rejection: Option<String>,
    /// Topics and payloads to publish where the message came from, at QoS 0 and not retained.
    pub replies: Vec<(String, Vec<u8>)>,
}

/// Shared by all connections.
#[derive(Default)]
pub struct Decoder {
    maps: Vec<Map>,
    ignore: Vec<String>,
    sparkplug: Arc<Sparkplug>,
}

impl Decoder {
    /// The settings must have passed their checks; a map that has not is left out.
    pub fn new(maps: &[MapSettings], ignore: &[String]) -> Decoder {
        let maps = maps.iter().filter_map(|map| Map::compile(map, &mut Problems::default())).collect();
        Decoder { maps, ignore: ignore.to_vec(), sparkplug: Arc::default() }
    }

    /// With other settings, and all that Sparkplug births have told this one.
    pub fn remapped(&self, maps: &[MapSettings], ignore: &[String]) -> Decoder {
        Decoder { sparkplug: self.sparkplug.clone(), ..Decoder::new(maps, ignore) }
    }

    /// Gives Sparkplug a way to ask which metrics are stored under the start of a name. Only the first call counts.
    pub fn recall_with(&self, recall: impl Fn(&str) -> Vec<StoredMetric> + Send + Sync + 'static) {
        self.sparkplug.recall.get_or_init(|| Box::new(recall));
    }

    /// How a topic is read, in words that follow "is".
    pub fn route(&self, topic: &str) -> String {
        let numbers = (1..).zip(&self.maps).filter(|(_, map)| map.matches(topic)).map(|(number, _)| number.to_string());
        match Vec::from_iter(numbers).join(", ") {
            _ if self.ignores(topic) => "ignored".to_owned(),
            numbers if !numbers.is_empty() => format!("read by [[mqtt.map]] number {numbers}"),
            _ if topic.starts_with(sparkplug::NAMESPACE) => "read as Sparkplug B".to_owned(),
            _ => "matched by no [[mqtt.map]], and read by the default mapping".to_owned(),
        }
    }

    /// For a Sparkplug topic, what the names of its sensors start with: `GROUP/NODE/` or `GROUP/NODE/DEVICE/`.
    pub fn sparkplug_prefix(&self, topic: &str) -> Option<String> {
        let reads_sparkplug = |map: &Map| matches!(map.reads, Reads::Sparkplug { .. }) && map.matches(topic);
        if !topic.starts_with(sparkplug::NAMESPACE) && !self.maps.iter().any(reads_sparkplug) {
            return None;
        }
        let mut levels = topic.splitn(4, '/');
        let group = levels.nth(1).unwrap_or_default();
        let node_and_device = levels.nth(1).unwrap_or_default();
        Some(format!("{group}/{node_and_device}/"))
    }

    fn ignores(&self, topic: &str) -> bool {
        self.ignore.iter().any(|filter| topic::matches(filter, topic))
    }

    /// Whether nothing is amiss if the message gives no reading: it is ignored, empty or replayed, or Sparkplug's own.
    pub fn may_give_nothing(&self, Message { topic, payload, replayed, .. }: Message<'_>) -> bool {
        replayed || payload.is_empty() || topic.starts_with(sparkplug::NAMESPACE) || self.ignores(topic)
    }

    /// Appends one message to the batch, and counts its rejections there.
    pub fn decode(&self, message: Message<'_>, batch: &mut Batch) -> Outcome {
        let Message { topic, payload, .. } = message;
        // An empty payload is how a retained message is deleted.
        if payload.is_empty() && !topic.starts_with(sparkplug::NAMESPACE) || self.ignores(topic) {
            return Outcome::default();
        }
        let mut sink = Sink::new(batch);
        let mut replies = Vec::new();
        sink.keeps_untimed = !message.replayed;
        sink.contain(|sink| self.read(message, sink, &mut replies));
        Outcome { rejection: sink.finish(), replies }
    }

    /// Reads a request's body as a message on its topic. With `backfill_until`, the batch becomes a backfill.
    ///
    /// Returns the reason for the first rejection.
    pub fn decode_body(&self, message: Message<'_>, backfill_until: Option<Time>, batch: &mut Batch) -> Option<String> {
        let mut sink = Sink::for_body(batch, message.payload, backfill_until);
        sink.contain(|sink| self.read(message, sink, &mut Vec::new()));
        sink.finish()
    }

    /// Reads the body of an InfluxDB write, by the first line protocol map that matches its topic, if one does.
    ///
    /// Returns the reason for the first rejection.
    pub fn decode_write(
        &self,
        message: Message<'_>,
        precision: Option<Precision>,
        batch: &mut Batch,
    ) -> Option<String> {
        let Some(map) = self.maps.iter().find(|map| matches!(map.reads, Reads::Line) && map.matches(message.topic))
        else {
            return line_protocol(message.payload, precision, batch);
        };
        let mut sink = Sink::new(batch);
        sink.contain(|sink| map.apply_to_lines(message, precision, &mut String::new(), sink));
        sink.finish()
    }

    fn read(&self, message: Message<'_>, sink: &mut Sink<'_>, replies: &mut Vec<(String, Vec<u8>)>) {
        let Message { topic, payload, .. } = message;
        match self.maps.iter().position(|map| map.matches(topic)) {
            _ if topic.len() > TOPIC_BYTES_MAX => {
                sink.reject(format!("the topic is longer than {TOPIC_BYTES_MAX} bytes"))
            }
            Some(first) => self.apply_maps(&self.maps[first..], message, sink, replies),
            None if topic.starts_with(sparkplug::NAMESPACE) => {
                replies.extend(self.sparkplug.decode(message, None, sink));
            }
            None => plain::decode(payload, Some(topic), sink),
        }
    }

    fn apply_maps(&self, maps: &[Map], message: Message<'_>, sink: &mut Sink<'_>, out: &mut Vec<(String, Vec<u8>)>) {
        let Message { topic, payload, .. } = message;
        let matching = || maps.iter().filter(|map| map.matches(topic));
        let mut reads_json = false;
        let mut name = String::new();
        for map in matching() {
            sink.line = None;
            match map.reads {
                Reads::Json => reads_json = true,
                Reads::Bytes => map.apply(message, None, &mut name, sink),
                Reads::Csv => {
                    let until = sink.backfill_until.replace(backfill_until(message.now, CSV_FUTURE_MAX));
                    csv::decode(payload, map.csv_options(message), sink);
                    sink.backfill_until = until;
                }
                Reads::Senml => senml::decode(message, map.prefix(message, &mut name), sink),
                Reads::Line => map.apply_to_lines(message, None, &mut name, sink),
                Reads::Sparkplug { sample_rate_hz } => out.extend(self.sparkplug.decode(message, sample_rate_hz, sink)),
            }
        }
        // Once for all maps, so that broken JSON is one rejection.
        if reads_json {
            let words = json::bare_words(payload).filter(|_| matching().any(Map::reads_bare_value));
            let quoted = words.map(|(words, _)| serde_json::Value::from(words).to_string());
            let payload = quoted.as_ref().map_or(payload, String::as_bytes);
            json::for_each_document(payload, sink, |document, sink| {
                for map in matching().filter(|map| matches!(map.reads, Reads::Json)) {
                    map.apply(message, Some(document), &mut name, sink);
                }
            });
        }
    }
}
