//! A speed sensor's stored readings around a window, for the signal thread and for spectra alike.

use std::time::Duration;

use millrace_derive::{SpeedReadings, SpeedSensors};
use millrace_model::{Reading, Selector, Span, Time};

use super::{Page, Queried, Reader};

/// Of one window. Beyond them, the speed is joined by a straight line to the first reading after the window.
const READINGS_MAX: usize = 4096;
const INSTANT: Duration = Duration::from_nanos(1);

/// Where the store cannot be read the speed is not known, and the window's features say so.
impl SpeedSensors for Reader {
    fn newest(&self, sensor: &str) -> Option<Time> {
        Some(self.sensor(sensor).ok()??.latest()?.time)
    }

    fn around(&self, sensor: &str, span: Span) -> SpeedReadings {
        self.speeds_around(sensor, span).unwrap_or_default()
    }
}

impl Reader {
    fn speeds_around(&self, sensor: &str, span: Span) -> Queried<SpeedReadings> {
        let Some(row) = self.sensor(sensor)?.filter(|row| row.is_live()) else { return Ok(SpeedReadings::default()) };
        let mut readings = Vec::new();
        let mut before = span.min;
        while readings.len() < 2
            && let Some(reading) = self.reading_at(sensor, before.minus(INSTANT))?
        {
            before = reading.time;
            readings.push(reading);
        }
        if row.times.span.max >= span.min {
            readings.extend(self.first_readings(sensor, span, READINGS_MAX)?);
        }
        if row.times.span.max > span.max {
            readings.extend(self.first_readings(sensor, Span { min: span.max.plus(INSTANT), max: Time::MAX }, 1)?);
        }
        Ok(SpeedReadings { readings, on_change: row.info.meta.is_on_change() })
    }

    fn first_readings(&self, sensor: &str, span: Span, count: usize) -> Queried<Vec<Reading>> {
        let answer = self.readings(&Selector::one(sensor), span, &Page::new(Some(count), None))?;
        Ok(answer.rows.iter().map(|row| row.reading).collect())
    }
}
