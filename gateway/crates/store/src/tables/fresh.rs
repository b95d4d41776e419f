//! The hourly rows folded since the last checkpoint.
//!
//! A part of a row is in one of three places: its sensor's open hour, a map of bounded size, or a packed list that the
//! map was emptied into. So a commit of any size takes about as much memory here as its own frame.

use foldhash::HashMap;
use millrace_model::{Offset, SensorId, SensorMap, Time};

use super::hourly::{HourKey, Hourly};
use super::packed::PackedHours;
use crate::stream::{Amendment, Amendments};

/// The map then takes under 4 MiB.
const UNPACKED_ROWS_MAX: usize = 56_000;

#[derive(Debug, Default)]
pub struct FreshHours {
    /// By sensor number. Most readings fall in the hour of the one before, and this spares them a lookup.
    open: SensorMap<(i32, Hourly)>,
    closed: HashMap<HourKey, Hourly>,
    /// Each with an offset above which amendments have yet to be applied to it.
    packed: Vec<(Offset, PackedHours)>,
    /// The offset of the last of `amendments`, or 0.
    amended_up_to: Offset,
    /// They also apply to all rows that were taken earlier.
    amendments: Amendments,
}

impl FreshHours {
    #[inline(always)]
    pub fn add(&mut self, sensor: SensorId, time: Time, value: f64) {
        let hour = time.hour();
        let part = Hourly::of(time, value);
        match self.open.get_mut(sensor.index()) {
            Some((open, row)) if *open == hour => row.merge(&part),
            _ => self.open_hour(sensor, hour, part),
        }
    }

    fn open_hour(&mut self, sensor: SensorId, hour: i32, part: Hourly) {
        let Some(open) = self.open.get_mut(sensor.index()) else {
            return self.open.insert(sensor.index(), (hour, part));
        };
        let (closed, row) = std::mem::replace(open, (hour, part));
        self.closed.entry((closed, sensor)).and_modify(|kept| kept.merge(&row)).or_insert(row);
        if self.closed.len() >= UNPACKED_ROWS_MAX {
            self.packed.push((self.amended_up_to, PackedHours::from_parts(self.closed.drain().collect())));
        }
    }

    /// `rows` replace what the amendment erases. The erasing waits until the parts are read, so that this stays cheap.
    pub fn amend(&mut self, amendment: Amendment, rows: PackedHours) {
        self.pack();
        self.amendments.add(amendment);
        self.amended_up_to = amendment.offset;
        self.packed.push((amendment.offset, rows));
    }

    fn pack(&mut self) {
        let unpacked = PackedHours::from_parts(self.unpacked().collect());
        if !unpacked.is_empty() {
            self.packed.push((self.amended_up_to, unpacked));
        }
        self.open = SensorMap::default();
        self.closed = HashMap::default();
    }

    /// The parts that are not in [`FreshHours::packed`]. A key may come twice.
    pub fn unpacked(&self) -> impl Iterator<Item = (HourKey, Hourly)> {
        let open = self.open.entries_from(0).map(|(number, &(hour, row))| ((hour, SensorId(number as u32)), row));
        open.chain(self.closed.iter().map(|(key, row)| (*key, *row)))
    }

    /// Each list with the offset above which later amendments apply to it.
    pub fn packed(&self) -> &[(Offset, PackedHours)] {
        &self.packed
    }

    /// How many parts there are, besides one for each sensor.
    pub fn count(&self) -> usize {
        self.closed.len() + self.packed.iter().map(|(_, rows)| rows.len()).sum::<usize>()
    }

    /// The rows, and the amendments that came among them.
    pub fn take(&mut self) -> (PackedHours, Amendments) {
        self.pack();
        let FreshHours { packed, amendments, .. } = std::mem::take(self);
        let lists = packed.into_iter().map(|(offset, rows)| rows.amended(&amendments, offset)).collect();
        (PackedHours::merged(lists), amendments)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn rows_beyond_the_bound_are_packed_and_come_back_merged() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut fresh = FreshHours::default();
        let mut wanted = BTreeMap::<HourKey, (u64, f64)>::new();
        for _ in 0..3 * UNPACKED_ROWS_MAX {
            let key = (random.i32(-1000..1000), SensorId(random.u32(..100)));
            let value = f64::from(random.u8(..));
            fresh.add(key.1, Time::from_hour(key.0), value);
            let (count, max) = wanted.entry(key).or_default();
            *count += 1;
            *max = max.max(value);
        }
        assert!(fresh.unpacked().count() < UNPACKED_ROWS_MAX + 100);
        let (rows, _) = fresh.take();
        assert!(rows.memory_bytes() < 16 * rows.len());
        assert!(rows.iter().map(|(key, row)| (key, (row.count, row.extremes.max.value))).eq(wanted));
        assert!(fresh.take().0.is_empty());
    }
}
