//! The readings of speed sensors, as the signal thread sees them: those that are stored, and those in the batch in hand.

use std::cell::{Ref, RefCell};

use foldhash::HashMap;
use millrace_derive::{SpeedReadings, SpeedSensors};
use millrace_model::{Batch, Reading, Span, Time};

use crate::engine::clock::Clock;
use crate::query::Reader;
use crate::stream::Entry;

/// A speed that came in the same batch as a waveform is not in the tables yet.
pub struct BatchSpeeds<'a> {
    stored: &'a Reader,
    batch: &'a Batch,
    clock: &'a Clock,
    /// The batch's readings of each sensor that has been asked for, in order of time.
    found: RefCell<HashMap<String, Vec<Reading>>>,
}

impl<'a> BatchSpeeds<'a> {
    pub fn new(stored: &'a Reader, batch: &'a Batch, clock: &'a Clock) -> BatchSpeeds<'a> {
        BatchSpeeds { stored, batch, clock, found: RefCell::default() }
    }

    fn in_batch(&self, sensor: &str) -> Ref<'_, Vec<Reading>> {
        if !self.found.borrow().contains_key(sensor) {
            let items = self.batch.items().filter(|item| item.sensor() == sensor);
            let mut readings = Vec::from_iter(items.filter_map(|item| item.reading()).map(|new| {
                let new = new.normalized();
                Reading {
                    time: self.clock.time(new.time).time,
                    raw: new.value,
                    quality: new.quality,
                    ..Reading::ORIGIN
                }
            }));
            readings.sort_by_key(|reading| reading.time);
            self.found.borrow_mut().insert(sensor.to_owned(), readings);
        }
        Ref::map(self.found.borrow(), |found| &found[sensor])
    }
}

impl SpeedSensors for BatchSpeeds<'_> {
    fn newest(&self, sensor: &str) -> Option<Time> {
        self.in_batch(sensor).newest(sensor).max(self.stored.newest(sensor))
    }

    fn around(&self, sensor: &str, span: Span) -> SpeedReadings {
        let stored = self.stored.around(sensor, span);
        // Of two readings with one time the first counts, and the batch's is the newer.
        let readings = [SpeedReadings::nearest(&self.in_batch(sensor), span), &stored.readings].concat();
        SpeedReadings { readings, ..stored }
    }
}
