//! The compacted base: the fold's state where the retained stream begins. Base and retained stream give every table.
//!
//! The base file is rewritten at each eviction, so history that has piled up in it moves on to archive files, which
//! are written once.

use std::io;
use std::time::Duration;

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Gap, Offset, Reading, SensorMap, Span};

use super::coverage::Coverage;
use super::cutoff::RetentionCutoff;
use super::fold::{Checkpoint, Tables};
use super::rollups::Rollups;
use crate::disk::Volume;
use crate::stream::files::{Name, read_doubled, write_doubled};

/// What eviction has taken of one sensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evicted {
    pub last_seen: Option<Reading>,
    pub times: Coverage,
}

/// What stays in memory of the base, so that an answer can say what retention took.
#[derive(Clone, Debug, Default)]
pub struct Retention {
    pub offset: Offset,
    pub cutoff: RetentionCutoff,
    pub archives: Vec<Name>,
    pub gaps: Vec<Gap>,
    /// By sensor number.
    pub sensors: SensorMap<Evicted>,
    /// Of all evicted readings.
    pub times: Span,
}

#[derive(Debug)]
pub struct Base {
    pub tables: Tables,
    pub cutoff: RetentionCutoff,
    pub archives: Vec<Name>,
    /// What has not yet moved to an archive.
    pub rollups: Rollups,
}

impl Base {
    /// The base of a stream that has lost nothing.
    pub fn empty(max_future: Duration) -> Base {
        Base {
            tables: Tables::new(max_future),
            cutoff: RetentionCutoff::default(),
            archives: Vec::new(),
            rollups: Rollups::default(),
        }
    }

    /// A missing file is corrupt too.
    pub fn load(volume: &Volume, max_future: Duration) -> io::Result<Decoded<Base>> {
        Ok(read_doubled(volume, Name::Base)?.and_then(|bytes| {
            let (input, mut tables) = (&mut Input(&bytes), Tables::new(max_future));
            tables.load_progress(Input(input.blob()?))?;
            input.list(|input| tables.load_sensor(Input(input.blob()?)))?;
            input.list(|input| tables.load_standing(input.varint()?, Input(input.blob()?)))?;
            let mut cutoff = RetentionCutoff::get(input)?;
            let archives = input.list(|input| Name::parse(input.text()?).ok_or(Corrupt))?;
            let rollups = Rollups::get(input)?;
            cutoff.get_extension(input)?;
            Ok(Base { tables, cutoff, archives, rollups })
        }))
    }

    /// Keeps the memory that a long fold takes in bounds, by dropping what is below the floors as it goes.
    pub fn collect_rollups(&mut self, cutoff: &RetentionCutoff) {
        self.rollups.merge(self.tables.take_rollups());
        self.rollups.cut(cutoff);
    }

    /// Everything in it, as the first checkpoint of a rebuild.
    pub fn whole(&mut self) -> Checkpoint {
        self.tables.checkpointed = 0;
        self.collect_rollups(&self.cutoff.clone());
        Checkpoint { rollups: std::mem::take(&mut self.rollups), superseded: Vec::new(), ..self.tables.checkpoint() }
    }

    /// Stores it. History beyond `inline_bytes_max` moves to an archive, and archives below the floors go.
    pub fn save(mut self, volume: &Volume, inline_bytes_max: u64) -> io::Result<Retention> {
        let Checkpoint { offset, progress, sensors, standing, mut rollups, .. } = self.whole();
        // A name is never used twice, so the stored base's archives stay whole until this one replaces it.
        let unarchived =
            !self.archives.iter().any(|name| matches!(name, Name::Hours(at, _) | Name::Alerts(at) if *at == offset));
        let mut archive = |name: Name, part: Rollups| {
            let mut bytes = Vec::new();
            part.put(&mut bytes);
            self.archives.push(name);
            write_doubled(volume, name, &bytes)
        };
        if unarchived && rollups.hours.len() as u64 * Rollups::HOUR_ROW_BYTES > inline_bytes_max {
            let newest = rollups.hours.newest_hour().map_or(0, |hour| hour.max(0) as u64);
            archive(
                Name::Hours(offset, newest),
                Rollups { hours: std::mem::take(&mut rollups.hours), alerts: Vec::new() },
            )?;
        }
        if unarchived && rollups.alerts.len() as u64 * Rollups::ALERT_ROW_BYTES > inline_bytes_max {
            archive(
                Name::Alerts(offset),
                Rollups { alerts: std::mem::take(&mut rollups.alerts), ..Rollups::default() },
            )?;
        }
        let cutoff = self.cutoff;
        let spent: Vec<Name> = (self.archives)
            .extract_if(.., |name| match *name {
                Name::Hours(_, newest) => (newest as i32) < cutoff.hour,
                Name::Alerts(newest) => newest <= cutoff.alerts_offset,
                _ => false,
            })
            .collect();

        let mut out = Vec::new();
        out.blob(&progress);
        out.count(sensors.len());
        sensors.into_iter().for_each(|(_, row)| out.blob(&row));
        out.count(standing.len());
        for (offset, change) in standing {
            out.varint(offset);
            out.blob(&change);
        }
        cutoff.put(&mut out);
        out.count(self.archives.len());
        self.archives.iter().for_each(|name| out.blob(name.to_string().as_bytes()));
        rollups.put(&mut out);
        cutoff.put_extension(&mut out);
        write_doubled(volume, Name::Base, &out)?;
        spent.iter().try_for_each(|name| volume.remove(&name.to_string()))?;
        Ok(self.retention())
    }

    pub fn retention(&self) -> Retention {
        let rows = &self.tables.sensors;
        Retention {
            offset: self.tables.offset,
            cutoff: self.cutoff,
            archives: self.archives.clone(),
            gaps: self.tables.gaps.clone(),
            sensors: rows
                .entries_from(0)
                .map(|(id, row)| (id, Evicted { last_seen: row.last_seen, times: row.times }))
                .collect(),
            times: rows.iter().fold(Span::EMPTY, |times, row| times.union(row.times.span)),
        }
    }

    /// An archive's history, as a checkpoint that holds nothing else.
    pub fn read_archive(volume: &Volume, name: Name) -> io::Result<Decoded<Checkpoint>> {
        let rollups = read_doubled(volume, name)?.and_then(|bytes| Rollups::get(&mut Input(&bytes)));
        Ok(rollups.map(|rollups| Checkpoint { rollups, ..Checkpoint::default() }))
    }
}
