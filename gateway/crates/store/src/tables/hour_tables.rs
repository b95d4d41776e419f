//! Hourly rows in redb, in two tables. A row is its parts in both, merged.
//!
//! Live data adds one hour of every sensor, while queries and imports take many hours of one. No single order suits
//! both, so rows are kept **by sensor**, and thin slices are first **staged** by hour, where they change a few
//! neighbouring pages. Once many hours are staged they are moved over together, which costs about a page a sensor.
//!
//! A file of format 1 or 2 has only the staged table, however long, and is moved over in the same way.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use itertools::Itertools;
use millrace_model::SensorId;
use millrace_model::codec::{Decoded, checked};
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};

use super::cutoff::RetentionCutoff;
use super::error::Stored;
use super::file::{Bytes, ENTRY_BYTES, insert};
use super::hourly::{HourKey, Hourly};
use super::packed::{PackedHours, merge_parts};
use crate::stream::{Amendments, Effect};

const STAGED: TableDefinition<u64, Bytes> = TableDefinition::new("hourly");
const BY_SENSOR: TableDefinition<u64, Bytes> = TableDefinition::new("hourly_by_sensor");

/// So many neighbouring rows share a value, which halves the file and the work of a checkpoint.
const ROWS_PER_VALUE: u32 = 32;
/// A sensor with so many rows in one checkpoint is worth a page of its own, so they are not staged.
const UNSTAGED_ROWS_MIN: usize = 16;
/// Every query reads its sensors' neighbours in this many hours.
const STAGED_HOURS_MAX: usize = 64;
/// One transaction moves no more, which bounds its memory and the pages that it holds twice.
const MOVED_HOURS_MAX: usize = 256;
/// How many rows of a checkpoint are decoded at a time.
const CHUNK_ROWS: usize = 1 << 16;

type Row = (HourKey, Hourly);

/// The hour as a number that sorts as it does.
fn unsigned(hour: i32) -> u32 {
    hour as u32 ^ 1 << 31
}

fn signed(hour: u32) -> i32 {
    (hour ^ 1 << 31) as i32
}

/// A key is one of hour and sensor, then the other divided by [`ROWS_PER_VALUE`]. The remainder leads each row.
#[derive(Clone, Copy)]
enum Order {
    ByHour,
    BySensor,
}

impl Order {
    fn major_and_minor(self, (hour, sensor): HourKey) -> (u32, u32) {
        match self {
            Order::ByHour => (unsigned(hour), sensor.0),
            Order::BySensor => (sensor.0, unsigned(hour)),
        }
    }

    fn key(self, row: HourKey) -> u64 {
        let (major, minor) = self.major_and_minor(row);
        u64::from(major) << 32 | u64::from(minor / ROWS_PER_VALUE)
    }

    fn row_key(self, key: u64, remainder: u8) -> HourKey {
        let major = (key >> 32) as u32;
        let minor = (key as u32).wrapping_mul(ROWS_PER_VALUE).wrapping_add(remainder.into());
        match self {
            Order::ByHour => (signed(major), SensorId(minor)),
            Order::BySensor => (signed(minor), SensorId(major)),
        }
    }

    fn encode(self, rows: &[Row], out: &mut Vec<u8>) {
        for (key, row) in rows {
            let (_, minor) = self.major_and_minor(*key);
            out.push((minor % ROWS_PER_VALUE) as u8);
            row.put(key.0, out);
        }
    }

    /// Appends a value's rows to `rows`.
    fn decode(self, key: u64, value: &[u8], rows: &mut Vec<Row>) -> Decoded<()> {
        let mut input = checked(value)?;
        while !input.is_empty() {
            let row_key = self.row_key(key, input.byte()?);
            rows.push((row_key, Hourly::get(row_key.0, &mut input)?));
        }
        Ok(())
    }
}

/// Up to `count` of the staged hours, oldest first.
fn staged_hours(table: &impl ReadableTable<u64, Bytes>, count: usize) -> Stored<Vec<i32>> {
    let mut hours = Vec::new();
    let mut seek = 0;
    while hours.len() < count
        && let Some(entry) = table.range(seek..)?.next()
    {
        let (hour, _) = Order::ByHour.row_key(entry?.0.value(), 0);
        hours.push(hour);
        seek = Order::ByHour.key((hour, SensorId(u32::MAX))) + 1;
    }
    Ok(hours)
}

/// One of the two tables, being changed.
struct OrderedTable<'a> {
    table: Table<'a, u64, Bytes>,
    order: Order,
    /// By how many bytes it has grown.
    growth: i64,
}

impl OrderedTable<'_> {
    fn keys(&self, first: HourKey, last: HourKey) -> Stored<Vec<u64>> {
        let entries = self.table.range(self.order.key(first)..=self.order.key(last))?;
        entries.map(|entry| Ok(entry?.0.value())).collect()
    }

    fn rows(&self, key: u64) -> Stored<Vec<Row>> {
        let mut rows = Vec::new();
        if let Some(value) = self.table.get(key)? {
            self.order.decode(key, value.value(), &mut rows)?;
        }
        Ok(rows)
    }

    fn set(&mut self, key: u64, rows: &[Row]) -> Stored<()> {
        let order = self.order;
        self.growth += insert(&mut self.table, key, |out| order.encode(rows, out))?;
        Ok(())
    }

    fn remove(&mut self, keys: RangeInclusive<u64>) -> Stored<()> {
        let growth = &mut self.growth;
        Ok(self.table.retain_in(keys, |_, value| {
            *growth -= value.len() as i64 + ENTRY_BYTES as i64;
            false
        })?)
    }

    /// `parts` are in this table's order.
    fn add(&mut self, parts: &[Row]) -> Stored<()> {
        debug_assert!(parts.is_sorted_by_key(|(key, _)| self.order.major_and_minor(*key)));
        let order = self.order;
        for parts in parts.chunk_by(|a, b| order.key(a.0) == order.key(b.0)) {
            let key = order.key(parts[0].0);
            let both = self.rows(key)?.into_iter().merge_by(parts.iter().copied(), |a, b| a.0 <= b.0);
            self.set(key, &merge_parts(both).collect_vec())?;
        }
        Ok(())
    }

    /// The rows from `first` to `last`.
    fn rows_between(&self, first: HourKey, last: HourKey) -> Stored<Vec<Row>> {
        let wanted = self.order.major_and_minor(first)..=self.order.major_and_minor(last);
        let mut rows = Vec::new();
        for key in self.keys(first, last)? {
            rows.extend(
                self.rows(key)?.into_iter().filter(|(row, _)| wanted.contains(&self.order.major_and_minor(*row))),
            );
        }
        Ok(rows)
    }

    /// Drops the rows from `first` to `last`. Only the values at the two ends can hold others too.
    fn drop_rows(&mut self, first: HourKey, last: HourKey) -> Stored<()> {
        let order = self.order;
        let first_key = order.key(first);
        let last_key = order.key(last);
        let dropped = order.major_and_minor(first)..=order.major_and_minor(last);
        if self.table.range(first_key..=last_key)?.next().is_none() {
            return Ok(());
        }
        for key in [first_key, last_key] {
            let mut rows = self.rows(key)?;
            let stored = rows.len();
            rows.retain(|(row, _)| !dropped.contains(&order.major_and_minor(*row)));
            match rows.len() {
                left if left == stored => {}
                0 => self.remove(key..=key)?,
                _ => self.set(key, &rows)?,
            }
        }
        if first_key + 1 < last_key {
            self.remove(first_key + 1..=last_key - 1)?;
        }
        Ok(())
    }
}

pub(super) struct HourWriter<'a> {
    staged: OrderedTable<'a>,
    by_sensor: OrderedTable<'a>,
}

impl HourWriter<'_> {
    pub fn open(write: &WriteTransaction) -> Stored<HourWriter<'_>> {
        Ok(HourWriter {
            staged: OrderedTable { table: write.open_table(STAGED)?, order: Order::ByHour, growth: 0 },
            by_sensor: OrderedTable { table: write.open_table(BY_SENSOR)?, order: Order::BySensor, growth: 0 },
        })
    }

    /// By how many bytes the tables have grown.
    pub fn growth(&self) -> i64 {
        self.staged.growth + self.by_sensor.growth
    }

    pub fn add(&mut self, parts: &PackedHours, cutoff: &RetentionCutoff) -> Stored<()> {
        let kept = parts.iter().filter(|((hour, _), _)| cutoff.keeps(*hour));
        for chunk in &kept.chunks(CHUNK_ROWS) {
            let mut rows = chunk.collect_vec();
            sort(&mut rows, Order::BySensor);
            let mut thin = Vec::new();
            for of_sensor in rows.chunk_by(|((_, a), _), ((_, b), _)| a == b) {
                if of_sensor.len() >= UNSTAGED_ROWS_MIN {
                    self.by_sensor.add(of_sensor)?;
                } else {
                    thin.extend_from_slice(of_sensor);
                }
            }
            sort(&mut thin, Order::ByHour);
            self.staged.add(&thin)?;
        }
        Ok(())
    }

    /// Erases the rows that the amendments replace, and moves those of merged sensors.
    pub fn amend(&mut self, amendments: &Amendments) -> Stored<()> {
        if amendments.is_empty() {
            return Ok(());
        }
        let staged = staged_hours(&self.staged.table, usize::MAX)?;
        for step in amendments.iter().filter(|step| !step.span.is_empty()).sorted_by_key(|step| step.offset) {
            let hours = step.hours();
            let mut taken = Vec::new();
            let mut take = |table: &mut OrderedTable<'_>, first: i32, last: i32| {
                if let Effect::Merge(target) = step.effect {
                    let rows = table.rows_between((first, step.sensor), (last, step.sensor))?;
                    taken.extend(rows.into_iter().map(|((hour, _), row)| ((hour, target), row)));
                }
                table.drop_rows((first, step.sensor), (last, step.sensor))
            };
            take(&mut self.by_sensor, *hours.start(), *hours.end())?;
            for &hour in staged.iter().filter(|hour| hours.contains(*hour)) {
                take(&mut self.staged, hour, hour)?;
            }
            sort(&mut taken, Order::BySensor);
            self.by_sensor.add(&taken)?;
        }
        Ok(())
    }

    /// Drops what the cut-off does not keep. It visits every sensor.
    pub fn cut(&mut self, cutoff: &RetentionCutoff) -> Stored<()> {
        for hours in cutoff.dropped() {
            let first = hours.start;
            let last = hours.end - 1;
            self.staged.drop_rows((first, SensorId(0)), (last, SensorId(u32::MAX)))?;
            let mut seek = 0;
            while let Some(sensor) = self.first_sensor_from(seek)? {
                self.by_sensor.drop_rows((first, sensor), (last, sensor))?;
                seek = Order::BySensor.key((i32::MAX, sensor)) + 1;
            }
        }
        Ok(())
    }

    fn first_sensor_from(&self, key: u64) -> Stored<Option<SensorId>> {
        let entry = self.by_sensor.table.range(key..)?.next().transpose()?;
        Ok(entry.map(|(key, _)| Order::BySensor.row_key(key.value(), 0).1))
    }

    /// Moves the oldest staged hours over to their sensors.
    pub fn move_staged(&mut self) -> Stored<()> {
        let Some(&last_hour) = staged_hours(&self.staged.table, MOVED_HOURS_MAX)?.last() else { return Ok(()) };
        let last = (last_hour, SensorId(u32::MAX));
        let mut keys = self.staged.keys((i32::MIN, SensorId(0)), last)?;
        // A key's low half names a group of neighbouring sensors. One group at a time is in memory.
        let group_of = |key: &u64| *key as u32;
        keys.sort_by_key(group_of);
        for group in keys.chunk_by(|a, b| group_of(a) == group_of(b)) {
            let mut rows = Vec::new();
            for &key in group {
                rows.extend(self.staged.rows(key)?);
            }
            sort(&mut rows, Order::BySensor);
            self.by_sensor.add(&rows)?;
        }
        self.staged.remove(0..=Order::ByHour.key(last))
    }
}

fn sort(rows: &mut [Row], order: Order) {
    rows.sort_unstable_by_key(|(key, _)| order.major_and_minor(*key));
}

pub(super) struct HourReader {
    staged: ReadOnlyTable<u64, Bytes>,
    /// A file of an earlier format has none until its next checkpoint.
    by_sensor: Option<ReadOnlyTable<u64, Bytes>>,
}

impl HourReader {
    pub fn open(read: &ReadTransaction) -> Stored<HourReader> {
        let by_sensor = match read.open_table(BY_SENSOR) {
            Err(redb::TableError::TableDoesNotExist(_)) => None,
            other => Some(other?),
        };
        Ok(HourReader { staged: read.open_table(STAGED)?, by_sensor })
    }

    pub fn has_too_many_staged(&self) -> Stored<bool> {
        Ok(staged_hours(&self.staged, STAGED_HOURS_MAX + 1)?.len() > STAGED_HOURS_MAX)
    }

    /// See [`TableSnapshot::hours`](super::TableSnapshot::hours).
    pub fn visit(
        &self,
        hours: RangeInclusive<i32>,
        sensors: &[SensorId],
        mut visit: impl FnMut(HourKey, Hourly) -> ControlFlow<()>,
    ) -> Stored<()> {
        if hours.is_empty() {
            return Ok(());
        }
        self.visit_staged(&hours, sensors, &mut visit)?;
        sensors.iter().try_for_each(|&sensor| self.visit_sensor(&hours, sensor, &mut visit))
    }

    fn visit_staged(
        &self,
        hours: &RangeInclusive<i32>,
        sensors: &[SensorId],
        visit: &mut impl FnMut(HourKey, Hourly) -> ControlFlow<()>,
    ) -> Stored<()> {
        let order = Order::ByHour;
        let sensors = sensors.iter().copied().sorted().collect_vec();
        let Some(&first) = sensors.first() else { return Ok(()) };
        // The first wanted key at or after `key`.
        let wanted = |key: u64| {
            let (hour, lowest) = order.row_key(key, 0);
            match sensors.get(sensors.partition_point(|&sensor| sensor < lowest)) {
                Some(&sensor) => order.key((hour, sensor)),
                None => hour.checked_add(1).map_or(u64::MAX, |next| order.key((next, first))),
            }
        };
        let end = order.key((*hours.end(), SensorId(u32::MAX)));
        let mut seek = order.key((*hours.start(), first));
        let mut rows = Vec::new();
        'seek: while seek <= end {
            for entry in self.staged.range(seek..=end)? {
                let (key, value) = entry?;
                seek = wanted(key.value());
                if seek > key.value() {
                    continue 'seek;
                }
                order.decode(key.value(), value.value(), &mut rows)?;
                for (key, row) in rows.drain(..).filter(|((_, sensor), _)| sensors.binary_search(sensor).is_ok()) {
                    // There are few, and other sensors' rows follow.
                    let _ = visit(key, row);
                }
            }
            break;
        }
        Ok(())
    }

    fn visit_sensor(
        &self,
        hours: &RangeInclusive<i32>,
        sensor: SensorId,
        visit: &mut impl FnMut(HourKey, Hourly) -> ControlFlow<()>,
    ) -> Stored<()> {
        let Some(table) = &self.by_sensor else { return Ok(()) };
        let order = Order::BySensor;
        let mut rows = Vec::new();
        for entry in table.range(order.key((*hours.start(), sensor))..=order.key((*hours.end(), sensor)))? {
            let (key, value) = entry?;
            order.decode(key.value(), value.value(), &mut rows)?;
            for (key, row) in rows.drain(..).filter(|((hour, _), _)| hours.contains(hour)) {
                if visit(key, row).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// How many bytes each hour takes, with each value shared evenly among its rows.
    pub fn bytes_by_hour(&self) -> Stored<BTreeMap<i32, u64>> {
        let mut hours = BTreeMap::new();
        let mut rows = Vec::new();
        let by_sensor = self.by_sensor.iter().map(|table| (table, Order::BySensor));
        for (table, order) in by_sensor.chain([(&self.staged, Order::ByHour)]) {
            for entry in table.iter()? {
                let (key, value) = entry?;
                order.decode(key.value(), value.value(), &mut rows)?;
                let row_bytes = (value.value().len() as u64 + ENTRY_BYTES).div_ceil(rows.len().max(1) as u64);
                for ((hour, _), _) in rows.drain(..) {
                    *hours.entry(hour).or_default() += row_bytes;
                }
            }
        }
        Ok(hours)
    }
}
