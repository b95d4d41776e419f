//! A shaft's stated speed during one window: the config's number, or its speed sensor's readings of that time.
//!
//! Readings are joined by straight lines. A window is never judged at the speed of another time: a reading from before
//! it counts until it is too old, and one from after it only if it is close.

use std::time::Duration;

use millrace_model::{Reading, Span, Time};

use crate::vibration::Rotation;

/// A drive takes about this long to go from one speed to quite another.
const RAMP: Duration = Duration::from_secs(10);
/// With no reading from before a window, one from this soon after it stands in.
const AFTER_MAX: Duration = Duration::from_secs(30);
/// Readings this close together trace a speed while it changes.
const TRACING_PACE: Duration = Duration::from_secs(3);
/// A smaller step from one reading to the next is the sensor's noise, and smears no line.
const STEADY_SHARE: f64 = 0.003;

/// Where the readings of speed sensors are looked up.
pub trait SpeedSensors {
    /// The time of the sensor's newest reading. It must be cheap, since a window that waits asks again and again.
    fn newest(&self, sensor: &str) -> Option<Time>;

    /// At least what [`SpeedReadings::nearest`] keeps of all the sensor's readings.
    fn around(&self, sensor: &str, span: Span) -> SpeedReadings;
}

/// One sensor's readings, in order of time, under any name.
impl SpeedSensors for Vec<Reading> {
    fn newest(&self, _: &str) -> Option<Time> {
        self.last().map(|reading| reading.time)
    }

    fn around(&self, _: &str, span: Span) -> SpeedReadings {
        SpeedReadings { readings: SpeedReadings::nearest(self, span).to_vec(), on_change: false }
    }
}

#[derive(Clone, Debug, Default)]
pub struct SpeedReadings {
    pub readings: Vec<Reading>,
    /// The sensor reports only changes, so a reading holds until the next, however long that takes.
    pub on_change: bool,
}

impl SpeedReadings {
    /// Of readings in order of time: those in the span, two before it and one after it.
    pub fn nearest(readings: &[Reading], span: Span) -> &[Reading] {
        let first = readings.partition_point(|reading| reading.time < span.min).saturating_sub(2);
        let end = readings.partition_point(|reading| reading.time <= span.max) + 1;
        &readings[first..end.min(readings.len())]
    }
}

/// The stated speed over one span of time.
#[derive(Clone, Debug)]
pub struct StatedSpeed {
    span: Span,
    /// Seconds from the span's start, and rpm, in order. Empty if the speed is not known.
    points: Vec<(f64, f64)>,
    /// The sensor's last two readings, the newest first.
    newest: [Option<Reading>; 2],
}

impl StatedSpeed {
    pub(crate) fn fixed(span: Span, rpm: Option<f64>) -> StatedSpeed {
        StatedSpeed { span, points: Vec::from_iter(rpm.map(|rpm| (0.0, rpm))), newest: [None; 2] }
    }

    pub(crate) fn reported(span: Span, reported: SpeedReadings, max_age: Duration) -> StatedSpeed {
        let SpeedReadings { mut readings, on_change } = reported;
        readings.sort_by_key(|reading| reading.time);
        readings.dedup_by_key(|reading| reading.time);
        let readings = SpeedReadings::nearest(&readings, span);
        let newest = [1, 2].map(|back| readings.len().checked_sub(back).map(|index| readings[index]));

        let (before, later) = readings.split_at(readings.partition_point(|reading| reading.time <= span.min));
        let before = before.last().filter(|reading| on_change || span.min.since(reading.time) <= max_age);
        let reach = if before.is_some_and(|reading| reading.value().is_some()) { max_age } else { AFTER_MAX };
        let later = later.iter().filter(|reading| reading.time.since(span.max) <= reach);
        let mut points: Vec<(f64, f64)> = Vec::new();
        for reading in before.into_iter().chain(later) {
            let Some(rpm) = reading.value() else { continue };
            let seconds = reading.time.since(span.min).as_secs_f64() - span.min.since(reading.time).as_secs_f64();
            let change_began = seconds - TRACING_PACE.as_secs_f64();
            if let Some(&(_, held)) = points.last().filter(|(earlier, _)| on_change && *earlier < change_began) {
                points.push((change_began, held));
            }
            points.push((seconds, rpm.abs()));
        }
        StatedSpeed { span, points, newest }
    }

    /// `None` if the speed is not known.
    pub fn rotation(&self) -> Option<Rotation> {
        (!self.points.is_empty()).then(|| Rotation::new(self.seconds(), |seconds| self.rpm_at(seconds) / 60.0))
    }

    /// In the middle of the span.
    pub fn rpm(&self) -> Option<f64> {
        (!self.points.is_empty()).then(|| self.rpm_at(self.seconds() / 2.0))
    }

    /// By what share the speed may be off, because it changed at some time between two readings that are far apart.
    pub(crate) fn doubt(&self) -> f64 {
        let middle = self.seconds() / 2.0;
        let Some([(from, before), (to, after)]) = self.points_around(middle) else { return 0.0 };
        let ramps = (middle - from).min(to - middle) / RAMP.as_secs_f64();
        (after - before).abs() * ramps.min(1.0) / self.rpm_at(middle).max(f64::MIN_POSITIVE)
    }

    /// The time of the sensor's newest reading.
    pub(crate) fn newest(&self) -> Option<Time> {
        self.newest[0].map(|reading| reading.time)
    }

    /// Whether the sensor has said nothing about this time yet.
    pub(crate) fn is_unreported(&self) -> bool {
        self.newest().is_none_or(|newest| self.span.min.since(newest) > RAMP)
    }

    /// Whether the sensor was tracing a change of speed, and has not reached the end of the span.
    pub(crate) fn is_changing(&self) -> bool {
        let [Some(newest), Some(before)] = self.newest else { return false };
        let differs = newest.value().zip(before.value()).is_some_and(|(a, b)| (a - b).abs() > STEADY_SHARE * a.abs());
        differs && newest.time < self.span.max && newest.time.since(before.time) <= TRACING_PACE
    }

    fn seconds(&self) -> f64 {
        self.span.max.since(self.span.min).as_secs_f64()
    }

    fn points_around(&self, seconds: f64) -> Option<[(f64, f64); 2]> {
        let next = self.points.partition_point(|(at, _)| *at <= seconds);
        Some([self.points[next.checked_sub(1)?], *self.points.get(next)?])
    }

    fn rpm_at(&self, seconds: f64) -> f64 {
        match self.points_around(seconds) {
            Some([(from, before), (to, after)]) => before + (after - before) * ((seconds - from) / (to - from)),
            None if seconds < self.points[0].0 => self.points[0].1,
            None => self.points[self.points.len() - 1].1,
        }
    }
}
