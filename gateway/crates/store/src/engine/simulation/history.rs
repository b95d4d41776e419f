//! The model's corrections: each is carried out on a plain list of readings, from nothing but what its author asked.

use millrace_model::{Body, Changelog, DefinitionKind, Offset, Pattern, Reading, Span, Time};

use super::model::{Checked, Model, same};
use crate::engine::Corrected;
use crate::query::EventRow;
use crate::tables::{Correction, CorrectionRecord};

#[derive(Clone, Debug)]
pub struct Known {
    pub sensor: String,
    pub reading: Reading,
    pub arrived: Time,
    /// The sensor and the reading that it was stored as.
    pub original: (String, Reading),
}

fn correction(row: &EventRow) -> Option<Correction> {
    let Body::Change(Changelog::Definition(definition)) = &row.event.body else { return None };
    let record = (definition.kind == DefinitionKind::Correction).then(|| definition.read::<CorrectionRecord>())?;
    Some(record.unwrap().unwrap().correction)
}

impl Model {
    /// The readings as they were known at an offset, in the order of the stream.
    pub fn history(&self, up_to: Offset) -> Vec<Known> {
        self.history_and_count(up_to).0
    }

    /// With how many readings the last correction changed.
    fn history_and_count(&self, up_to: Offset) -> (Vec<Known>, u64) {
        let mut history = Vec::new();
        let mut count = 0;
        // A sensor whose first selected reading came while a correction was planned is no part of it.
        let mut amended = Vec::new();
        for row in self.events.iter().filter(|row| row.event.offset <= up_to) {
            match (&row.event.body, row.sensor_name()) {
                (Body::Reading(_, reading), Some(name)) => {
                    let (sensor, reading) = (name.to_owned(), *reading);
                    history.push(Known {
                        original: (sensor.clone(), reading),
                        sensor,
                        reading,
                        arrived: row.event.arrived,
                    });
                }
                (Body::Change(Changelog::Definition(it)), _) if it.kind == DefinitionKind::Amendment => {
                    amended.push(&it.name)
                }
                _ => {}
            }
            let Some(Correction { sensor, from, to, scale, bias, rename, .. }) = correction(row) else { continue };
            let (pattern, span) = (Pattern(sensor), Span::between(from, to));
            count = 0;
            history.retain_mut(|known| {
                let is_selected = pattern.matches(&known.sensor) && amended.contains(&&known.sensor);
                if !is_selected
                    || !span.contains(known.reading.time)
                    || (scale.is_some() && known.reading.value().is_none())
                {
                    return true;
                }
                count += 1;
                match (&rename, scale) {
                    (Some(name), _) => known.sensor.clone_from(name),
                    (None, Some(scale)) => known.reading.raw = known.reading.raw * scale + bias.unwrap_or(0.0),
                    (None, None) => return false,
                }
                true
            });
            amended.clear();
        }
        (history, count)
    }

    /// The events that decide a sensor's latest reading, one a line, for whoever looks into a failure.
    pub fn story(&self) -> String {
        let line = |row: &EventRow| {
            let what = match &row.event.body {
                Body::Reading(_, it) => format!("{} at {}, claimed {:?}", row.sensor_name()?, it.time, it.claimed),
                Body::Change(Changelog::Tombstone(_)) => format!("{} is deleted", row.sensor_name()?),
                Body::Change(Changelog::Definition(it)) if it.kind == DefinitionKind::Revival => {
                    format!("{} is revived", it.name)
                }
                Body::Change(Changelog::Definition(it)) => {
                    let Correction { sensor, from, to, scale, rename, .. } =
                        CorrectionRecord::of_sensor(it)?.correction;
                    format!("{sensor} is corrected from {from:?} to {to:?}: scale {scale:?}, rename {rename:?}")
                }
                _ => return None,
            };
            Some(format!("{} {}: {what}\n", row.event.offset, row.event.arrived))
        };
        self.events.iter().filter_map(line).collect()
    }

    pub fn is_corrected(&self) -> bool {
        self.events.iter().any(|row| correction(row).is_some())
    }

    /// An acknowledged correction is in the stream. A rename of a whole sensor does not count its evicted readings.
    pub fn check_count(&self, corrected: Corrected) -> Checked {
        let row = self.events.iter().find(|row| row.event.offset == corrected.offset);
        let asked = row.and_then(correction).ok_or("an acknowledged correction is missing")?;
        let (_, count) = self.history_and_count(corrected.offset);
        if asked.from.is_none() {
            return same("it counts no more readings than it moved", corrected.readings <= count, true);
        }
        same("corrected readings", corrected.readings, count)
    }
}
