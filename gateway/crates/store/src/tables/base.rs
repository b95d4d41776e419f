//! The compacted base: the fold's state where the retained stream begins. Base and retained stream give every table.
//!
//! The base file is rewritten at each eviction, so rollups that have piled up in it move on to archive files, which
//! are written once. When to evict, and where the cut-off lies, is left to `engine`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Gap, Offset, Reading, SensorMap, Span, Text};

use super::coverage::Coverage;
use super::cutoff::RetentionCutoff;
use super::fold::{Checkpoint, Tables};
use super::rollups::Rollups;
use crate::disk::Volume;
use crate::stream::Amendments;
use crate::stream::files::{Name, read_doubled, write_doubled};

/// What eviction has taken of one sensor.
#[derive(Clone, Debug, Default)]
pub struct Evicted {
    pub last_seen: Option<Reading>,
    pub last_text: Option<Text>,
    pub times: Coverage,
    /// A correction has taken `last_seen` away, and the reading before it is gone.
    pub last_is_unknown: bool,
    /// Corrections have changed what `last_seen` was compared with, and the arrivals that would decide anew are gone.
    pub last_is_disputed: bool,
    /// No evicted reading that is stored under this sensor has a later offset.
    pub changed: Offset,
}

/// What stays in memory of the base, so that an answer can say what retention took.
#[derive(Clone, Debug, Default)]
pub struct Retention {
    /// The base reflects the stream up to here.
    pub offset: Offset,
    pub cutoff: RetentionCutoff,
    pub archives: Vec<Name>,
    /// What [`Base::read_archive`] needs.
    pub archive_amendments: Arc<Amendments>,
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
        let content = read_doubled(volume, Name::Base)?;
        Ok(content.and_then(|bytes| Base::get(&mut Input(&bytes), max_future)))
    }

    fn get(input: &mut Input<'_>, max_future: Duration) -> Decoded<Base> {
        let mut tables = Tables::new(max_future);
        tables.load_progress(Input(input.blob()?))?;
        input.list(|input| tables.load_sensor(Input(input.blob()?)))?;
        input.list(|input| tables.load_standing(input.varint()?, Input(input.blob()?)))?;
        let mut cutoff = RetentionCutoff::get(input)?;
        let archives = input.list(|input| Name::parse(input.text()?).ok_or(Corrupt))?;
        let rollups = Rollups::get(input)?;
        cutoff.get_extension(input)?;
        Ok(Base { tables, cutoff, archives, rollups })
    }

    /// `whole` is what [`Base::whole`] gave, less what has been archived.
    fn put(&self, whole: &Checkpoint, out: &mut Vec<u8>) {
        out.blob(&whole.progress);
        out.count(whole.sensors.iter().len());
        for (_, row) in whole.sensors.iter() {
            out.blob(row);
        }
        out.count(whole.standing.len());
        for (offset, change) in &whole.standing {
            out.varint(*offset);
            out.blob(change);
        }
        self.cutoff.put(out);
        out.count(self.archives.len());
        for name in &self.archives {
            out.blob(name.to_string().as_bytes());
        }
        whole.rollups.put(out);
        self.cutoff.put_extension(out);
    }

    /// Moves the fresh rollups out of the tables and drops what `cutoff` does not keep, which bounds a long fold's memory.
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

    /// Stores it. Rollups beyond `inline_bytes_max` move to an archive, and archives wholly below the cut-off go.
    pub fn save(mut self, volume: &Volume, inline_bytes_max: u64) -> io::Result<Retention> {
        self.forget_spent_amendments();
        let mut whole = self.whole();
        self.archive_large_rollups(volume, &mut whole, inline_bytes_max)?;
        let expired = self.take_expired_archives();

        let mut bytes = Vec::new();
        self.put(&whole, &mut bytes);
        // A large catalog should not be held a third time while it is compressed.
        drop(whole);
        write_doubled(volume, Name::Base, &bytes)?;

        // Only from here on does no stored base name them.
        for name in expired {
            volume.remove(&name.to_string())?;
        }
        Ok(self.retention())
    }

    /// An archive never changes, so an amendment is kept for as long as one that it may concern.
    fn forget_spent_amendments(&mut self) {
        let needed = self.tables.amendments.filtered(|step| {
            let first_hour = *step.hours().start();
            self.archives
                .iter()
                .any(|name| matches!(*name, Name::Hours(at, newest) if at < step.offset && newest as i32 >= first_hour))
        });
        self.tables.amendments = Arc::new(needed);
    }

    fn archive_large_rollups(
        &mut self,
        volume: &Volume,
        whole: &mut Checkpoint,
        inline_bytes_max: u64,
    ) -> io::Result<()> {
        let offset = whole.offset;
        // A name is never used twice, so the stored base's archives stay whole until this one replaces it.
        if self.archives.iter().any(|name| matches!(name, Name::Hours(at, _) | Name::Alerts(at) if *at == offset)) {
            return Ok(());
        }
        let Rollups { hours, alerts, .. } = &mut whole.rollups;
        if hours.len() as u64 * Rollups::HOUR_ROW_BYTES > inline_bytes_max {
            let newest = hours.newest_hour().map_or(0, |hour| hour.max(0) as u64);
            let archive = Rollups { hours: std::mem::take(hours), ..Rollups::default() };
            self.write_archive(volume, Name::Hours(offset, newest), &archive)?;
        }
        if alerts.len() as u64 * Rollups::ALERT_ROW_BYTES > inline_bytes_max {
            let archive = Rollups { alerts: std::mem::take(alerts), ..Rollups::default() };
            self.write_archive(volume, Name::Alerts(offset), &archive)?;
        }
        Ok(())
    }

    fn write_archive(&mut self, volume: &Volume, name: Name, rollups: &Rollups) -> io::Result<()> {
        let mut bytes = Vec::new();
        rollups.put(&mut bytes);
        self.archives.push(name);
        write_doubled(volume, name, &bytes)
    }

    fn take_expired_archives(&mut self) -> Vec<Name> {
        let cutoff = self.cutoff;
        let is_expired = |name: &mut Name| match *name {
            Name::Hours(_, newest) => (newest as i32) < cutoff.hour,
            Name::Alerts(newest) => newest <= cutoff.alerts_offset,
            _ => false,
        };
        self.archives.extract_if(.., is_expired).collect()
    }

    pub fn retention(&self) -> Retention {
        let rows = &self.tables.sensors;
        Retention {
            offset: self.tables.offset,
            cutoff: self.cutoff,
            archives: self.archives.clone(),
            archive_amendments: self.tables.amendments.clone(),
            gaps: self.tables.gaps.clone(),
            sensors: rows
                .entries_from(0)
                .map(|(id, row)| {
                    (
                        id,
                        Evicted {
                            last_seen: row.last_seen,
                            last_text: row.last_text.clone(),
                            times: row.times,
                            changed: row.changed,
                            ..Evicted::default()
                        },
                    )
                })
                .collect(),
            times: rows.iter().fold(Span::EMPTY, |times, row| times.union(row.times.span)),
        }
    }

    /// An archive's rollups under its base's amendments, as a checkpoint that holds nothing else.
    pub fn read_archive(volume: &Volume, name: Name, amendments: &Amendments) -> io::Result<Decoded<Checkpoint>> {
        let mut rollups = read_doubled(volume, name)?.and_then(|bytes| Rollups::get(&mut Input(&bytes)));
        if let (Ok(rollups), Name::Hours(folded_up_to, _)) = (&mut rollups, name) {
            rollups.hours = rollups.hours.amended(amendments, folded_up_to);
        }
        Ok(rollups.map(|rollups| Checkpoint { rollups, ..Checkpoint::default() }))
    }
}
