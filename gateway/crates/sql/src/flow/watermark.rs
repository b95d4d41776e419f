//! Watermarks: how far in event time each sensor has come. No sensor's clock speaks for another's.
//!
//! A watermark only rises, unless a clock turns out to have been wrong: then it falls to where the sensor now is, so
//! that no error keeps the sensor's readings late for good.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_model::Time;

use super::record::Stamp;
use crate::footprint::tree_bytes;
use crate::stored_fields;
use crate::value::Value;

/// A sensor whose time has not moved for longer than this is taken to go on at the pace of the gateway's clock.
const QUIET_AFTER: Duration = Duration::from_secs(2);
/// A time that is no further ahead of the gateway's clock raises no doubt.
const LEAD_TOLERATED: Duration = Duration::from_secs(1);
/// A sensor that has gone on from an earlier time for this long, and for so many readings, has had its clock set back.
const SETBACK_BELIEVED_AFTER: Duration = Duration::from_secs(60);
const SETBACK_READINGS_MIN: u32 = 3;
/// Times within the first of these agree with the gateway's clock, and those behind the second are of a wrong clock.
const PUNCTUAL_WITHIN: Duration = Duration::from_secs(3600);
const LAGGING_BEYOND: Duration = Duration::from_secs(24 * 3600);

/// Whether a reading shows that `mark` came from a clock that was ahead: the mark has not come yet, and the reading is
/// nearer to the present than to the mark.
pub(super) fn disproves(stamp: &Stamp, mark: Time) -> bool {
    let lead = mark.since(stamp.arrived);
    lead > LEAD_TOLERATED && stamp.time.since(stamp.arrived) < lead / 2
}

pub(super) fn is_punctual(time: Time, arrived: Time) -> bool {
    time.since(arrived).max(arrived.since(time)) <= PUNCTUAL_WITHIN
}

#[derive(Debug, Default)]
struct Watermark {
    /// The sensor's greatest time, and when that arrived.
    time: Time,
    heard: Time,
    /// Boxed, since it is rare and every group has room for eleven watermarks.
    setback: Option<Box<Setback>>,
}
stored_fields!(Watermark: time, heard);

/// Readings in a row whose times rise, but lie before their sensor's greatest.
#[derive(Debug)]
struct Setback {
    first_arrival: Time,
    time: Time,
    readings: u32,
}

impl Watermark {
    fn at(stamp: &Stamp) -> Watermark {
        Watermark { time: stamp.time, heard: stamp.arrived, setback: None }
    }

    /// Its time, moved on by as long as the sensor has been quiet.
    fn reached(&self, now: Time) -> Time {
        self.time.plus(now.since(self.heard.plus(QUIET_AFTER)))
    }

    fn lags(&self) -> bool {
        self.heard.since(self.time) > LAGGING_BEYOND
    }

    fn note_earlier(&mut self, stamp: &Stamp) {
        match &mut self.setback {
            Some(setback) if stamp.time >= setback.time => {
                setback.time = stamp.time;
                setback.readings = setback.readings.saturating_add(1);
            }
            _ => self.setback = Some(Box::new(Setback { first_arrival: stamp.arrived, time: stamp.time, readings: 1 })),
        }
    }

    fn stays_back(&self, now: Time) -> bool {
        self.setback.as_ref().is_some_and(|setback| {
            setback.readings >= SETBACK_READINGS_MIN && now.since(setback.first_arrival) >= SETBACK_BELIEVED_AFTER
        })
    }
}

/// How far a sensor had come before a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PreviousWatermark {
    Reached(Time),
    /// That was by a wrong clock, and counts no longer.
    Void,
}

#[derive(Debug, Default)]
pub(super) struct Watermarks {
    sensors: BTreeMap<Value, Watermark>,
}
stored_fields!(Watermarks: sensors);

impl Watermarks {
    /// Takes a reading into account, and says where its sensor stood before it.
    pub fn note(&mut self, stamp: &Stamp) -> PreviousWatermark {
        let Some(sensor) = self.sensors.get_mut(&stamp.sensor) else {
            self.sensors.insert(stamp.sensor.clone(), Watermark::at(stamp));
            return PreviousWatermark::Reached(Time::MIN);
        };
        let before = sensor.time;
        if stamp.time > before {
            *sensor = Watermark::at(stamp);
        } else if stamp.time < before {
            sensor.note_earlier(stamp);
            if disproves(stamp, before) || sensor.stays_back(stamp.arrived) {
                *sensor = Watermark::at(stamp);
                return PreviousWatermark::Void;
            }
        }
        PreviousWatermark::Reached(before)
    }

    /// Brings back to a reading every sensor whose time it disproves.
    pub fn fall_back(&mut self, stamp: &Stamp) {
        let ahead = self.sensors.values_mut().filter(|sensor| disproves(stamp, sensor.time));
        ahead.for_each(|sensor| *sensor = Watermark::at(stamp));
    }

    /// After the gateway's clock has stepped back, a sensor's silence counts from now.
    pub fn follow_clock(&mut self, now: Time) {
        self.sensors.values_mut().for_each(|sensor| sensor.heard = sensor.heard.min(now));
    }

    pub fn forget(&mut self, sensor: &Value) {
        self.sensors.remove(sensor);
    }

    /// Whether every sensor has reached `due`.
    pub fn has_reached(&self, due: Time, now: Time) -> bool {
        self.sensors.values().all(|sensor| sensor.reached(now) >= due)
    }

    /// As [`Watermarks::has_reached`], with the gateway's clock in place of each that lags far behind it.
    pub fn has_reached_but_for_laggards(&self, due: Time, now: Time) -> bool {
        self.sensors.values().all(|sensor| if sensor.lags() { now >= due } else { sensor.reached(now) >= due })
    }

    /// How far the sensors that lag have come, if another sensor shows that the fault is theirs.
    pub fn laggards_reached(&self, now: Time) -> Option<Time> {
        let laggards = self.sensors.values().filter(|sensor| sensor.lags());
        let furthest = laggards.map(|sensor| sensor.reached(now)).max()?;
        self.sensors.values().any(|sensor| is_punctual(sensor.time, sensor.heard)).then_some(furthest)
    }

    pub fn bytes(&self) -> usize {
        tree_bytes::<(Value, Watermark)>(self.sensors.len())
    }
}

/// It saturates, since a sensor may claim any time.
pub(super) fn shifted(time: Time, nanos: i64) -> Time {
    Time(time.0.saturating_add(nanos))
}
