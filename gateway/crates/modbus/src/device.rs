//! One device's readings: which of a poll's values are worth storing, and handing them to the writer.
//!
//! It never waits for the store. What the store lost must be said again, or a deadband or a single bad reading would
//! leave an old value standing.

use std::sync::Arc;

use millrace_decode as decode;
use millrace_model::settings::Problems;
use millrace_model::{Batch, Hint, NewReading, Reason};
use millrace_status::{Source, State};
use tokio::time::Instant;

use super::LinkSettings;
use super::cycle::Cycle;
use super::error::PollError;
use super::link::Link;
use super::outbox::Outbox;
use super::point::{Point, Value};
use super::settings::DeviceSettings;

pub struct Device {
    points: Vec<Point>,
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
        Device { points, stored, cycle, outbox }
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
        for ((point, cells), stored) in self.points.iter().zip(&self.cycle.cells).zip(&mut self.stored) {
            let value = match (all_missing.or(cells.missing), &*stored) {
                (Some(_), Some(Stored::Missing)) => continue,
                (Some(reason), _) => {
                    *stored = Some(Stored::Missing);
                    Value::Bad(reason)
                }
                (None, last) => {
                    let value = decode::contain(|| trip(point.decode(&cells.bytes))).unwrap_or_else(|panicked| {
                        self.outbox.source().show_rejected(&point.sensor, &cells.bytes, &panicked.to_string());
                        batch.reject(None, panicked);
                        Value::Bad(Reason::Corrupt)
                    });
                    if let (Some(deadband), Some(Stored::Value(last, at))) = (point.deadband, last)
                        && now - *at < point.heartbeat
                        && within(deadband, last, &value)
                    {
                        continue;
                    }
                    *stored = point.deadband.map(|_| Stored::Value(value.clone(), now));
                    value
                }
            };
            add(&mut batch, point, value);
        }
        if !batch.is_empty() {
            batch.received = Some(now.into_std());
            self.outbox.post(batch);
        }
    }
}

fn within(deadband: f64, last: &Value, value: &Value) -> bool {
    match (last, value) {
        // The margin is for rounding: in binary, 36.5 - 36.4 is a little over 0.1.
        (Value::Number(last), Value::Number(value)) => (value - last).abs() <= deadband * (1.0 + 1e-9),
        _ => last == value,
    }
}

fn add(batch: &mut Batch, point: &Point, value: Value) {
    let hint = Hint::unit(point.unit.as_deref());
    let added = match value {
        Value::Number(number) => batch.reading(&point.sensor, NewReading::new(None, number), hint),
        Value::Bad(reason) => batch.reading(&point.sensor, NewReading::bad(None, reason), hint),
        Value::Waveform(waveform) => batch.waveform(&point.sensor, *waveform, hint),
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
