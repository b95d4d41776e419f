//! Routine readings: good numbers of known sensors, whose times are believed, and which repeat no other.
//!
//! Nearly all are, and there is nothing to do but append them. The loops here do that for as long as they last. They
//! reach no verdict that [`Admission::batch`] would not reach by itself, and leave every other item to it.

use millrace_model::{Batch, Item, NewReading, Quality, SensorId, Time};

use super::repeats::key;
use super::{Admission, BatchAttempt, ResolvedLabel};
use crate::engine::failpoints::{self, Failpoint};

/// How many of the first items are numbers that are newer than all that is stored of their sensors.
pub(super) fn count_newest(batch: &Batch, labels: &[ResolvedLabel]) -> usize {
    let is_newest = |item: &Item<'_>| {
        let newest = labels[item.label.index()].newest;
        item.number().is_some_and(|number| number.time.is_none_or(|given| given > newest))
    };
    batch.items().take_while(is_newest).count()
}

impl Admission {
    /// Whether the batch holds only live numbers of known sensors, at times that need no search for repeats.
    pub fn is_routine(&self, batch: &Batch) -> bool {
        let is_routine = |item: Item<'_>| {
            let entry = self.catalog.live(self.catalog.find(item.sensor()));
            entry.zip(item.reading()).is_some_and(|(entry, reading)| entry.is_new(&reading))
        };
        !batch.is_backfill && batch.items().all(is_routine)
    }

    /// Admits the routine items from index `first` on. Returns the index of the next that is not.
    #[inline(never)]
    pub(super) fn routine_items(
        &mut self,
        attempt: &mut BatchAttempt<'_>,
        labels: &[ResolvedLabel],
        stored: &[bool],
        first: usize,
    ) -> usize {
        let batch = attempt.batch;
        if !attempt.left_out.is_empty() {
            return first;
        }
        for (item, index) in batch.items_from(first).zip(first..) {
            let is_stored = || stored.get(index) == Some(&true);
            let Some((id, time, value)) = self.routine_reading(&item, &labels[item.label.index()], is_stored) else {
                return index;
            };
            attempt.item = Some(index);
            failpoints::hit(Failpoint::Admission, || item.sensor());
            self.append_reading(id, time, None, NewReading { time: None, value, quality: Quality::Good }, None);
            if item.ends_message {
                self.end_message(batch.is_backfill);
                failpoints::hit(Failpoint::Judging, || item.sensor());
            }
        }
        batch.len()
    }

    #[inline(always)]
    fn routine_reading(
        &mut self,
        item: &Item<'_>,
        label: &ResolvedLabel,
        is_stored: impl FnOnce() -> bool,
    ) -> Option<(SensorId, Time, f64)> {
        let id = label.id.filter(|_| !label.is_text)?;
        let reading = item.number().filter(|reading| reading.quality == Quality::Good)?;
        let entry = self.catalog.sensors.get(id.index()).filter(|entry| entry.is_up_to_date(label.hint_hash))?;
        let timing = Some(self.clock.time(reading.time)).filter(|timing| !timing.doubtful)?;
        // A reading that may be a repeat has a time of its own, and that has been believed.
        let is_repeat =
            !entry.is_new(&reading) && (is_stored() || self.repeats.is_uncommitted(id, key(timing.time, &reading)));
        (!is_repeat).then_some((id, timing.time, reading.value))
    }
}
