//! The hourly rows folded since the last checkpoint.
//!
//! A part of a row is in one of three places: its sensor's open hour, a map of bounded size, or a packed list that the
//! map was emptied into. So a commit of any size takes about as much memory here as its own frame.

use foldhash::HashMap;
use millrace_model::{SensorId, SensorMap, Time};

use super::hourly::{HourKey, Hourly};
use super::packed::PackedHours;

/// The map then takes under 4 MiB.
const UNPACKED_ROWS_MAX: usize = 56_000;

#[derive(Debug, Default)]
pub struct FreshHours {
    /// By sensor number. Most readings fall in the hour of the one before, and this spares them a lookup.
    open: SensorMap<(i32, Hourly)>,
    closed: HashMap<HourKey, Hourly>,
    packed: Vec<PackedHours>,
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
            self.packed.push(PackedHours::from_parts(self.closed.drain().collect()));
        }
    }

    /// The parts that are not in [`FreshHours::packed`]. A key may come twice.
    pub fn unpacked(&self) -> impl Iterator<Item = (HourKey, Hourly)> {
        let open = self.open.entries_from(0).map(|(number, &(hour, row))| ((hour, SensorId(number as u32)), row));
        open.chain(self.closed.iter().map(|(key, row)| (*key, *row)))
    }

    pub fn packed(&self) -> &[PackedHours] {
        &self.packed
    }

    /// How many parts there are, besides one for each sensor.
    pub fn count(&self) -> usize {
        self.closed.len() + self.packed.iter().map(PackedHours::len).sum::<usize>()
    }

    pub fn take(&mut self) -> PackedHours {
        let mut lists = std::mem::take(&mut self.packed);
        lists.push(PackedHours::from_parts(self.unpacked().collect()));
        self.open = SensorMap::default();
        self.closed = HashMap::default();
        PackedHours::merged(lists)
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
        let rows = fresh.take();
        assert!(rows.memory_bytes() < 16 * rows.len());
        assert!(rows.iter().map(|(key, row)| (key, (row.count, row.extremes.max.value))).eq(wanted));
        assert!(fresh.take().is_empty());
    }
}
