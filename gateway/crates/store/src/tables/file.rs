//! The tables in redb, with the offset that they reflect. Keys are integers, and values are checksummed bytes.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | `meta` | a constant | the stream, the offset and the sizes; the hours that were cut |
//! | `sensors` | a sensor's number | its row |
//! | `standing` | an event's offset | an open alert, a definition in force, or an entry of the journal |
//! | `alerts` | an event's offset | a transition |
//!
//! A checkpoint is one transaction, so the file always reflects one offset. The hourly rows are in `hour_tables`.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use millrace_model::codec::{Corrupt, Input, Put, append_checksum, checked};
use millrace_model::{AlertEvent, Changelog, Offset, SensorId, StreamId, Time};
use redb::{CompactionMode, Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::backend::{Revoker, open_database};
use super::cutoff::RetentionCutoff;
use super::error::{Stored, guarded};
use super::fold::{Checkpoint, Tables};
use super::hour_tables::{HourReader, HourWriter};
use super::hourly::{HourKey, Hourly};
use super::rollups::Rollups;
use crate::disk::Volume;
use crate::stream::files::FORMAT;
use crate::stream::{get_change, put_change};

pub(super) type Bytes = &'static [u8];
const META: TableDefinition<u64, Bytes> = TableDefinition::new("meta");
const SENSORS: TableDefinition<u64, Bytes> = TableDefinition::new("sensors");
const STANDING: TableDefinition<u64, Bytes> = TableDefinition::new("standing");
const ALERTS: TableDefinition<u64, Bytes> = TableDefinition::new("alerts");

const CACHE_BYTES: usize = 2 << 20;
/// Above this, each commit saves redb's allocator, so that recovery need not read the whole file.
const QUICK_REPAIR_BYTES_MIN: u64 = 32 << 20;
/// What redb adds to each value.
pub(super) const ENTRY_BYTES: u64 = 12;
/// In `meta`: the [`Meta`].
const META_KEY: u64 = 0;
/// In `meta`: the hours that were not kept at the last write. Only a change of them calls for a cut.
const DROPPED_HOURS_KEY: u64 = 1;

/// Returns by how many bytes the table grew.
pub(super) fn insert(table: &mut Table<'_, u64, Bytes>, key: u64, put: impl FnOnce(&mut Vec<u8>)) -> Stored<i64> {
    let mut value = Vec::with_capacity(256);
    put(&mut value);
    append_checksum(&mut value, 0);
    let growth = match table.insert(key, value.as_slice())? {
        Some(replaced) => value.len() as i64 - replaced.value().len() as i64,
        None => value.len() as i64 + ENTRY_BYTES as i64,
    };
    Ok(growth)
}

/// Returns how many bytes went.
fn remove_below(table: &mut Table<'_, u64, Bytes>, key: u64) -> Stored<u64> {
    let mut bytes = 0;
    if table.first()?.is_some_and(|(first, _)| first.value() < key) {
        table.retain_in(..key, |_, value| {
            bytes += value.len() as u64 + ENTRY_BYTES;
            false
        })?;
    }
    Ok(bytes)
}

#[derive(Debug)]
pub struct TableFile {
    database: Database,
    revoker: Revoker,
    volume: Volume,
    stream_id: StreamId,
}

impl TableFile {
    pub const NAME: &str = "tables.redb";

    /// Opens the file and loads its last checkpoint, if it has one of this stream.
    pub fn open(volume: &Volume, stream_id: StreamId, max_future: Duration) -> Stored<(TableFile, Option<Tables>)> {
        guarded(|| {
            let (database, revoker) = open_database(volume, Self::NAME, CACHE_BYTES)?;
            let file = TableFile { database, revoker, volume: volume.clone(), stream_id };
            let tables = file.load(max_future).inspect_err(|_| file.revoke())?;
            Ok((file, tables))
        })
    }

    /// The stream that the file belongs to, if it says. Writes nothing.
    pub fn owner(volume: &Volume) -> Stored<Option<StreamId>> {
        guarded(|| {
            let (database, _) = open_database(&volume.overlay(), Self::NAME, CACHE_BYTES)?;
            let meta = Meta::read(&database.begin_read()?.open_table(META)?)?;
            Ok(meta.and_then(|meta| meta.owner).map(|(_, stream_id)| stream_id))
        })
    }

    /// If not, only opening the file again helps.
    pub fn is_usable(&self) -> bool {
        self.revoker.is_usable()
    }

    fn load(&self, max_future: Duration) -> Stored<Option<Tables>> {
        let read = self.database.begin_read()?;
        let meta = match read.open_table(META) {
            Err(redb::TableError::TableDoesNotExist(_)) => None,
            other => Meta::read(&other?)?,
        };
        // Every earlier format can be read as it is.
        let is_ours = |(format, stream_id)| format <= FORMAT && stream_id == self.stream_id;
        let Some(meta) = meta.filter(|meta| meta.owner.is_some_and(is_ours)) else { return Ok(None) };

        let mut tables = Tables::new(max_future);
        tables.load_progress(Input(&meta.progress))?;
        for entry in read.open_table(SENSORS)?.iter()? {
            let (_, row) = entry?;
            tables.load_sensor(checked(row.value())?)?;
        }
        for entry in read.open_table(STANDING)?.iter()? {
            let (offset, change) = entry?;
            tables.load_standing(offset.value(), checked(change.value())?)?;
        }
        Ok(Some(tables))
    }

    /// Stores a checkpoint in one transaction, and drops the rollups that `cutoff` does not keep.
    pub fn write(&self, checkpoint: &Checkpoint, cutoff: &RetentionCutoff) -> Stored<()> {
        self.write_checkpoint(checkpoint, cutoff)?;
        guarded(|| {
            while HourReader::open(&self.database.begin_read()?)?.has_too_many_staged()? {
                self.move_staged_hours()?;
            }
            Ok(())
        })
    }

    fn begin_write(&self) -> Stored<redb::WriteTransaction> {
        let mut write = self.database.begin_write()?;
        write.set_quick_repair(self.volume.allocated_bytes(Self::NAME) >= QUICK_REPAIR_BYTES_MIN);
        Ok(write)
    }

    fn move_staged_hours(&self) -> Stored<()> {
        let write = self.begin_write()?;
        {
            let mut hours = HourWriter::open(&write)?;
            hours.move_staged()?;
            let mut table = write.open_table(META)?;
            let mut meta = Meta::read(&table)?.ok_or(Corrupt)?;
            meta.hour_bytes = meta.hour_bytes.saturating_add_signed(hours.growth());
            insert(&mut table, META_KEY, |out| meta.put(out))?;
        }
        Ok(write.commit()?)
    }

    fn write_checkpoint(&self, checkpoint: &Checkpoint, cutoff: &RetentionCutoff) -> Stored<()> {
        guarded(|| {
            let write = self.begin_write()?;
            {
                write_sensors(&mut write.open_table(SENSORS)?, checkpoint)?;
                write_standing(&mut write.open_table(STANDING)?, checkpoint)?;

                let mut table = write.open_table(META)?;
                let mut meta = Meta::read(&table)?.unwrap_or_default();
                let hours = write_hours(HourWriter::open(&write)?, &mut table, &checkpoint.rollups, cutoff)?;
                let alerts = write_alerts(&mut write.open_table(ALERTS)?, &checkpoint.rollups, cutoff)?;
                meta.hour_bytes = meta.hour_bytes.saturating_add_signed(hours);
                meta.alert_bytes = meta.alert_bytes.saturating_add_signed(alerts);
                // Rollups alone, as a rebuild loads them from the base's archives, do not make the file usable yet.
                if !checkpoint.progress.is_empty() {
                    meta.owner = Some((FORMAT, self.stream_id));
                    meta.offset = checkpoint.offset;
                    meta.progress = checkpoint.progress.clone();
                }
                insert(&mut table, META_KEY, |out| meta.put(out))?;
            }
            Ok(write.commit()?)
        })
    }

    pub fn snapshot(&self) -> Stored<TableSnapshot> {
        guarded(|| {
            let read = self.database.begin_read()?;
            let Meta { offset, hour_bytes, alert_bytes, .. } = Meta::read(&read.open_table(META)?)?.ok_or(Corrupt)?;
            Ok(TableSnapshot { read, offset, hour_bytes, alert_bytes })
        })
    }

    /// Gives back the room of freed pages.
    pub fn compact(&mut self) -> Stored<()> {
        guarded(|| Ok(self.database.compact(CompactionMode::Maximum).map(drop)?))
    }

    /// After this the file can be opened again, and this handle can neither read nor change it.
    pub fn revoke(&self) {
        self.revoker.revoke();
    }
}

fn write_sensors(table: &mut Table<'_, u64, Bytes>, checkpoint: &Checkpoint) -> Stored<()> {
    for (sensor, row) in checkpoint.sensors.iter() {
        insert(table, sensor.0.into(), |out| out.raw(row))?;
    }
    for id in &checkpoint.purged {
        table.remove(u64::from(id.0))?;
    }
    Ok(())
}

fn write_standing(table: &mut Table<'_, u64, Bytes>, checkpoint: &Checkpoint) -> Stored<()> {
    for (offset, change) in &checkpoint.standing {
        insert(table, *offset, |out| out.raw(change))?;
    }
    for offset in &checkpoint.superseded {
        table.remove(offset)?;
    }
    Ok(())
}

/// Returns by how many bytes the tables grew.
fn write_hours(
    mut hours: HourWriter<'_>,
    meta: &mut Table<'_, u64, Bytes>,
    rollups: &Rollups,
    cutoff: &RetentionCutoff,
) -> Stored<i64> {
    let mut dropped = Vec::new();
    for range in cutoff.dropped() {
        dropped.signed(range.start.into());
        dropped.signed(range.end.into());
    }
    let is_cut_already = match meta.get(DROPPED_HOURS_KEY)? {
        Some(stored) => checked(stored.value()).is_ok_and(|Input(stored)| stored == dropped),
        None => dropped.is_empty(),
    };
    if !is_cut_already {
        hours.cut(cutoff)?;
        insert(meta, DROPPED_HOURS_KEY, |out| out.raw(&dropped))?;
    }
    hours.amend(&rollups.amendments)?;
    hours.add(&rollups.hours, cutoff)?;
    Ok(hours.growth())
}

/// Returns by how many bytes the table grew.
fn write_alerts(table: &mut Table<'_, u64, Bytes>, rollups: &Rollups, cutoff: &RetentionCutoff) -> Stored<i64> {
    let mut growth = -(remove_below(table, cutoff.alerts_offset + 1)? as i64);
    for (offset, event) in rollups.alerts.iter().filter(|(offset, _)| *offset > cutoff.alerts_offset) {
        growth += insert(table, *offset, |out| {
            // The id and the time lead, so that a query can pass over a transition without parsing it.
            out.varint(event.alert.id);
            out.time(event.at, Time(0));
            put_change(&Changelog::Alert(event.clone()), out);
        })?;
    }
    Ok(growth)
}

#[derive(Default)]
struct Meta {
    /// The format and the stream; `None` until a whole checkpoint has been stored.
    owner: Option<(u32, StreamId)>,
    offset: Offset,
    hour_bytes: u64,
    alert_bytes: u64,
    progress: Vec<u8>,
}

impl Meta {
    fn put(&self, out: &mut Vec<u8>) {
        let (format, id) = self.owner.unwrap_or((0, StreamId(0)));
        for number in [format.into(), id.0, self.offset, self.hour_bytes, self.alert_bytes] {
            out.varint(number);
        }
        out.blob(&self.progress);
    }

    fn read(table: &impl ReadableTable<u64, Bytes>) -> Stored<Option<Meta>> {
        let Some(value) = table.get(META_KEY)? else { return Ok(None) };
        let mut input = checked(value.value())?;
        let format: u32 = input.narrow()?;
        let stream_id = StreamId(input.varint()?);
        Ok(Some(Meta {
            owner: (format > 0).then_some((format, stream_id)),
            offset: input.varint()?,
            hour_bytes: input.varint()?,
            alert_bytes: input.varint()?,
            progress: input.blob()?.to_vec(),
        }))
    }
}

/// A stored transition, whose row is parsed only if it is wanted.
pub struct StoredAlert<'a> {
    pub offset: Offset,
    pub id: u64,
    pub at: Time,
    pub bytes: u64,
    event: Input<'a>,
}

impl StoredAlert<'_> {
    pub fn event(mut self) -> Stored<Arc<AlertEvent>> {
        match get_change(&mut self.event)? {
            Changelog::Alert(event) => Ok(event),
            _ => Err(Corrupt.into()),
        }
    }
}

/// The file as of one checkpoint. Hold it briefly: it keeps redb from reusing pages.
pub struct TableSnapshot {
    read: ReadTransaction,
    pub offset: Offset,
    pub hour_bytes: u64,
    pub alert_bytes: u64,
}

impl TableSnapshot {
    /// Visits the parts of the rows of `sensors` within `hours`.
    ///
    /// A few come first in no order. The rest come by sensor, in the order given, and then by hour, and `Break` passes
    /// over that sensor's later hours.
    pub fn hours(
        &self,
        hours: RangeInclusive<i32>,
        sensors: &[SensorId],
        visit: impl FnMut(HourKey, Hourly) -> ControlFlow<()>,
    ) -> Stored<()> {
        guarded(|| HourReader::open(&self.read)?.visit(hours, sensors, visit))
    }

    /// How many bytes each hour takes.
    pub fn bytes_by_hour(&self) -> Stored<BTreeMap<i32, u64>> {
        guarded(|| HourReader::open(&self.read)?.bytes_by_hour())
    }

    /// Visits the transitions above `after`, newest first.
    pub fn alerts(&self, after: Offset, mut visit: impl FnMut(StoredAlert<'_>) -> Stored<()>) -> Stored<()> {
        guarded(|| {
            for entry in self.read.open_table(ALERTS)?.range(after + 1..)?.rev() {
                let (key, value) = entry?;
                let bytes = value.value().len() as u64 + ENTRY_BYTES;
                let mut event = checked(value.value())?;
                let id = event.varint()?;
                let at = event.time(Time(0))?;
                visit(StoredAlert { offset: key.value(), id, at, bytes, event })?;
            }
            Ok(())
        })
    }
}
