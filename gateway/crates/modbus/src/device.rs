//! One device's readings: which of a poll's values are worth storing, and handing them to the writer.
//!
//! It never waits for the store. What the store lost must be said again, or a deadband or a single bad reading would
//! leave an old value standing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use millrace_decode as decode;
use millrace_model::settings::Problems;
use millrace_model::{Batch, Hint, NewReading, NewText, Reason, Reporting, Tags};
use millrace_outbox::Outbox;
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::{Ingest, Urgency};
use tokio::time::{Instant, timeout};

use super::LinkSettings;
use super::cycle::Cycle;
use super::error::PollError;
use super::link::Link;
use super::point::{Point, Value};
use super::settings::DeviceSettings;

/// A reload does not wait longer than this for a store that takes nothing.
const RETIREMENT_WAIT_MAX: Duration = Duration::from_secs(3);

pub struct Device {
    points: Vec<Point>,
    /// For each point, the index of its exponent.
    exponents: Vec<Option<usize>>,
    tags: Tags,
    interval: Duration,
    /// What was last stored for each point, where that decides what is stored next.
    stored: Vec<Option<Stored>>,
    cycle: Cycle,
    outbox: Outbox,
}

enum Stored {
    /// A bad reading, for a point that could not be read.
    Missing,
    Value(Value, Instant),
}

impl Device {
    pub fn new(link: &LinkSettings, settings: &DeviceSettings, outbox: Outbox) -> Device {
        let source = outbox.source();
        let (limits, points) = settings.compile(&mut Problems::default());
        // A counter is shown from the start, and not only once it has counted something.
        for counter in ["polls", "overruns", "timeouts", "exceptions", "corrupt_replies"] {
            source.count(counter, 0);
        }
        let cycle = Cycle::new(link, settings.unit_id, &points, limits, source.clone());
        let stored = points.iter().map(|_| None).collect();
        let indexes = BTreeMap::from_iter(points.iter().enumerate().map(|(index, point)| (&point.sensor, index)));
        let exponents = points.iter().map(|point| indexes.get(point.exponent.as_ref()?).copied()).collect();
        Device { points, exponents, tags: settings.tags.clone(), interval: settings.interval.0, stored, cycle, outbox }
    }

    pub fn source(&self) -> &Arc<Source> {
        self.outbox.source()
    }

    /// Reads every point, and stores them as one message. On an error the caller decides whom to mark as down.
    pub async fn poll(&mut self, link: &mut Link, retries: u32) -> Result<(), PollError> {
        let started = Instant::now();
        self.source().count("polls", 1);
        self.cycle.run(link, retries).await?;
        self.source().gauge("poll_microseconds", started.elapsed().as_micros() as u64);
        let whole = self.cycle.cells.iter().all(|cells| cells.missing.is_none());
        if whole && self.gives_only_invalid_codes() {
            self.source().degrade("it answers, but every point holds an invalid code or no number");
        } else {
            self.source().set_state(if whole { State::Up } else { State::Degraded });
        }
        self.store(None);
        Ok(())
    }

    /// Of the last poll. It stops at the first point that has a value.
    fn gives_only_invalid_codes(&self) -> bool {
        let mut points = self.points.iter().zip(&self.cycle.cells);
        let is_bad = |point: &Point, bytes| matches!(decode::contain(|| point.decode(bytes)), Ok(Value::Bad(_)));
        !self.points.is_empty() && points.all(|(point, cells)| is_bad(point, &cells.bytes))
    }

    /// Makes every point bad that is not so already.
    pub fn mark_down(&mut self, error: &PollError) {
        self.source().set_state(State::Down);
        self.source().error(error);
        self.store(Some(error.reason()));
    }

    fn store(&mut self, all_missing: Option<Reason>) {
        if self.outbox.take_loss() {
            self.stored.fill_with(|| None);
        }
        let mut batch = Batch::new();
        let now = Instant::now();
        let tags = self.tags.pairs();
        for (index, point) in self.points.iter().enumerate() {
            let value = match (all_missing.or(self.cycle.cells[index].missing), &self.stored[index]) {
                (Some(_), Some(Stored::Missing)) => continue,
                (Some(reason), _) => {
                    self.stored[index] = Some(Stored::Missing);
                    Value::Bad(reason)
                }
                (None, last) => {
                    let mut value = self.decode(index, &mut batch);
                    if let Some(exponent) = self.exponents[index] {
                        value = value.times_ten_to(&self.decode(exponent, &mut batch));
                    }
                    if let (Some(deadband), Some(Stored::Value(last, at))) = (point.deadband, last)
                        && now - *at < point.heartbeat
                        && within(deadband, last, &value)
                    {
                        continue;
                    }
                    self.stored[index] = point.deadband.map(|_| Stored::Value(value.clone(), now));
                    value
                }
            };
            let reporting = Reporting {
                on_change: point.deadband.is_some(),
                is_text: point.is_text(),
                poll_interval: Some(self.interval),
                ..Reporting::UNKNOWN
            };
            add(&mut batch, &point.sensor, value, Hint { unit: point.unit.as_deref(), tags: &tags, reporting });
        }
        if !batch.is_empty() {
            batch.received = Some(now.into_std());
            self.outbox.post(batch);
        }
    }

    /// What the last poll brought for a point, before its exponent.
    fn decode(&self, index: usize, batch: &mut Batch) -> Value {
        let (point, cells) = (&self.points[index], &self.cycle.cells[index]);
        if let Some(reason) = cells.missing {
            return Value::Bad(reason);
        }
        decode::contain(|| trip(point.decode(&cells.bytes))).unwrap_or_else(|panicked| {
            self.source().show_rejected(&point.sensor, &cells.bytes, &panicked.to_string());
            batch.reject(None, panicked);
            Value::Bad(Reason::Corrupt)
        })
    }
}

/// Gives a bad reading to each point with a deadband that is among the links `before` and not among those `after`.
///
/// Such a point's value holds until its next reading, and none will come. Call it once the old links have stopped.
pub async fn retire(before: &[LinkSettings], after: &[LinkSettings], ingest: &Ingest) {
    let points = |links: &[LinkSettings]| {
        let devices = links.iter().flat_map(|link| &link.devices);
        Vec::from_iter(devices.flat_map(|device| device.compile(&mut Problems::default()).1))
    };
    let polled = BTreeSet::from_iter(points(after).into_iter().map(|point| point.sensor));
    let mut batch = Batch::new();
    for point in points(before).iter().filter(|point| point.deadband.is_some() && !polled.contains(&point.sensor)) {
        add(&mut batch, &point.sensor, Value::Bad(Reason::Offline), Hint::NONE);
    }
    if !batch.is_empty() {
        // Their devices may have left `/sources`, so this source is listed nowhere. It may create no sensor.
        let inlet = ingest.inlet(Status::default().source(SourceKind::ModbusDevice, "retired"), 0);
        drop(timeout(RETIREMENT_WAIT_MAX, inlet.submit(batch, Urgency::Awaited)).await);
    }
}

fn within(deadband: f64, last: &Value, value: &Value) -> bool {
    match (last, value) {
        // The margin is for rounding: in binary, 36.5 - 36.4 is a little over 0.1.
        (Value::Number(last), Value::Number(value)) => (value - last).abs() <= deadband * (1.0 + 1e-9),
        _ => last == value,
    }
}

fn add(batch: &mut Batch, sensor: &str, value: Value, hint: Hint<'_>) {
    let added = match value {
        Value::Number(number) => batch.reading(sensor, NewReading::new(None, number), hint),
        Value::Text(text) => batch.text(sensor, NewText::new(None, &text), hint),
        Value::Bad(reason) => batch.reading(sensor, NewReading::bad(None, reason), hint),
        Value::Waveform(waveform) => batch.waveform(sensor, *waveform, hint),
    };
    if let Err(error) = added {
        batch.reject(None, error);
    }
}

/// In unit tests, decoding this value panics.
#[cfg(test)]
pub const TRIPWIRE: f64 = 7_654_321_987.0;

fn trip(value: Value) -> Value {
    #[cfg(test)]
    assert!(value != Value::Number(TRIPWIRE), "tripped");
    value
}
