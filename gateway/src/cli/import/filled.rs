//! The sensors that an import has filled, and the span of each.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_model::{Item, Time};

/// Sensors past these are not listed.
const SENSORS_MAX: usize = 10_000;
/// A gateway rejects a time that lies further ahead, unless its `max_future` says otherwise.
const FUTURE_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Readings,
    Samples,
    Texts,
}

struct Tally {
    count: u64,
    bad: u64,
    first: Time,
    last: Time,
    rate_hz: Option<f64>,
}

pub struct Filled {
    sensors: BTreeMap<String, BTreeMap<Kind, Tally>>,
    is_cut_short: bool,
    until: Time,
    pub texts: u64,
}

impl Filled {
    pub fn new() -> Filled {
        let until = millrace_decode::backfill_until(Time::now(), FUTURE_MAX);
        Filled { sensors: BTreeMap::new(), is_cut_short: false, until, texts: 0 }
    }

    pub fn count(&mut self, item: Item<'_>) {
        let (kind, time, count) = match (item.reading(), item.waveform()) {
            (Some(reading), _) => (Kind::Readings, reading.time, 1),
            (_, Some(waveform)) => (Kind::Samples, waveform.time, waveform.samples.len() as u64),
            _ => (Kind::Texts, item.new_text().and_then(|text| text.time), 1),
        };
        let Some(time) = time.filter(|time| (Time::DEVICE_CLOCK_MIN..=self.until).contains(time)) else { return };
        self.texts += u64::from(kind == Kind::Texts);
        let is_full = self.sensors.len() == SENSORS_MAX;
        let kinds = match self.sensors.get_mut(item.sensor()) {
            Some(kinds) => kinds,
            None if is_full => return self.is_cut_short = true,
            None => self.sensors.entry(item.sensor().to_owned()).or_default(),
        };
        let rate_hz = item.waveform().map(|waveform| waveform.sample_rate_hz);
        let length = rate_hz.and_then(|rate| Duration::try_from_secs_f64((count - 1) as f64 / rate).ok());
        let tally = kinds.entry(kind).or_insert(Tally { count: 0, bad: 0, first: time, last: time, rate_hz });
        tally.count += count;
        tally.bad += u64::from(item.reading().is_some_and(|reading| reading.quality.is_bad()));
        tally.first = tally.first.min(time);
        tally.last = tally.last.max(time.plus(length.unwrap_or_default()));
    }

    /// A line for each sensor. Text is left out if the gateway is known to have kept none.
    pub fn lines(&self, lists_texts: bool) -> impl Iterator<Item = String> {
        let all =
            self.sensors.iter().flat_map(|(name, kinds)| kinds.iter().map(move |(kind, tally)| (name, *kind, tally)));
        let lines = all.filter(move |(_, kind, _)| lists_texts || *kind != Kind::Texts).map(|(name, kind, tally)| {
            let Tally { count, bad, first, last, rate_hz } = *tally;
            let plural = if count == 1 { "" } else { "s" };
            let what = match kind {
                Kind::Readings if bad > 0 => format!("reading{plural}, {bad} bad"),
                Kind::Readings => format!("reading{plural}"),
                Kind::Samples => format!("sample{plural} at {} Hz", rate_hz.unwrap_or_default()),
                Kind::Texts => format!("text{plural}, if its type is text"),
            };
            format!("{name}: {count} {what}, from {first} to {last}")
        });
        lines.chain(self.is_cut_short.then(|| format!("and more sensors than these {SENSORS_MAX}")))
    }
}
