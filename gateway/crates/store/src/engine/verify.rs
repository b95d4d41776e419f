//! The two jobs for a stopped gateway's folder: checking all of it, and rebuilding its tables.
//!
//! A check reads the folder as a recovery would, but repairs nothing. It folds the stream from the base, and compares
//! that with the table file where it passes the checkpoint's offset.

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use millrace_model::{Body, Kinds, Offset, SensorId, StreamId, WaveBlock};

use super::maintenance::Maintenance;
use super::maintenance::{FolderContents, OpenError, Progress};
use super::settings::{Limits, StoreSettings};
use crate::disk::{Folder, Volume};
use crate::stream::files::Name;
use crate::stream::{Amendments, Finding, Parts, PinnedFile, Scanner, StoredSamples, WaveReader};
use crate::tables::{Base, Hourly, RetentionCutoff, Rollups, TableError, TableFile, Tables};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub events: u64,
    pub readings: u64,
    pub waveform_blocks: u64,
    /// What a start deals with by itself, at no loss.
    pub notes: Vec<String>,
    /// What is damaged. The store is sound if nothing is, and nothing is unreadable.
    pub problems: Vec<String>,
    /// The files that could not be read, each with its error. Their bytes may be intact.
    pub unreadable: Vec<String>,
}

/// Locks a folder that must hold a store.
fn open_store(data_dir: &Path) -> Result<Volume, OpenError> {
    let volume = Volume::new(Arc::new(Folder::existing(data_dir)?));
    let is_store = |name: &String| name == crate::stream::files::IDENTITY || Name::parse(name).is_some();
    if !volume.survey()?.iter().any(is_store) {
        return Err(OpenError::Refused(format!("{} is not a Millrace data folder", data_dir.display())));
    }
    Ok(volume)
}

/// Throws the tables away and folds them afresh from the base and the stream. Returns the offset reached.
pub fn rebuild(data_dir: &Path, settings: &StoreSettings, progress: Progress<'_>) -> Result<Offset, OpenError> {
    let mut maintenance = Maintenance::new(open_store(data_dir)?, Limits::new(settings));
    // A recovery rebuilds tables that are marked as damaged.
    maintenance.shared_state.tables_damaged().store(true, std::sync::atomic::Ordering::Relaxed);
    maintenance.recover(Offset::MAX, progress)?;
    Ok(maintenance.shared_state.replace(None).map_or(0, |state| state.tables.offset))
}

/// Reads and checks every stored byte that an answer can depend on, and the tables against a fold. Writes nothing.
pub fn verify(data_dir: &Path, settings: &StoreSettings, progress: Progress<'_>) -> Result<Verdict, OpenError> {
    verify_volume(&open_store(data_dir)?, settings, progress)
}

/// As [`verify`], on any disk.
pub fn verify_volume(volume: &Volume, settings: &StoreSettings, progress: Progress<'_>) -> Result<Verdict, OpenError> {
    // One unreadable file must not hide the state of the others.
    volume.give_up_at_once();
    let mut verdict = check_files(volume, settings, progress)?;
    for (name, error) in volume.unreadable() {
        // What stood in for its pages failed their checksums, which says nothing of the file.
        verdict.problems.retain(|problem| !problem.starts_with(&name));
        verdict.notes.retain(|note| !note.starts_with(&name));
        verdict.unreadable.push(error);
    }
    Ok(verdict)
}

fn check_files(volume: &Volume, settings: &StoreSettings, progress: Progress<'_>) -> Result<Verdict, OpenError> {
    let mut contents = FolderContents::read(volume, settings.max_future.0, Offset::MAX)?;
    let mut check = Check {
        volume,
        scanner: Scanner::new(volume),
        samples: WaveReader::new(volume),
        cutoff: contents.base.cutoff,
        hourly_count: 0,
        amendments: Amendments::default(),
        damaged_files: BTreeSet::new(),
        verdict: Verdict::default(),
    };
    check.folder(&contents);
    let stored = check.open_stored_tables(contents.stream_id, settings)?;
    if let Some(stored) = &stored {
        check.amendments = stored.tables.amendments.filtered(|step| step.offset > contents.base.tables.offset);
    }
    check.base(&mut contents.base)?;

    let parts = &contents.survey.parts;
    check.stream(contents.base.tables, parts, stored.as_ref(), progress)?;
    check.pinned_files(&contents.names)?;
    Ok(check.finish(parts, stored.as_ref()))
}

/// The table file, and the checkpoint in it.
struct StoredTables {
    file: TableFile,
    tables: Tables,
}

impl StoredTables {
    /// How many readings its hourly rows stand for.
    fn hourly_count(&self, cutoff: &RetentionCutoff) -> Result<u64, TableError> {
        // Purged sensors' hourly rows are there too.
        let sensors = Vec::from_iter((0..self.tables.sensors.end() as u32).map(SensorId));
        let mut count = 0;
        let add = |(hour, _), row: Hourly| {
            if cutoff.keeps(hour) {
                count += row.count;
            }
            ControlFlow::Continue(())
        };
        self.file.snapshot()?.hours(cutoff.hour..=i32::MAX, &sensors, add)?;
        Ok(count)
    }
}

/// A check under way.
struct Check<'a> {
    volume: &'a Volume,
    scanner: Scanner,
    samples: WaveReader,
    cutoff: RetentionCutoff,
    /// How many readings the hourly rows folded so far stand for.
    hourly_count: u64,
    /// Those of the stored checkpoint that the base has not folded. What they erase later is not counted.
    amendments: Amendments,
    damaged_files: BTreeSet<Name>,
    verdict: Verdict,
}

impl Check<'_> {
    /// Reports what a recovery would find.
    fn folder(&mut self, contents: &FolderContents) {
        let base_is_unreadable = self.volume.is_given_up(&Name::Base.to_string());
        for finding in &contents.survey.findings {
            match finding {
                // Without the base, what has been evicted cannot be told from what is missing.
                Finding::Damage { .. } if base_is_unreadable => {}
                Finding::Leftover(_) | Finding::TornTail { .. } => self.verdict.notes.push(finding.to_string()),
                _ => self.verdict.problems.push(finding.to_string()),
            }
        }
        for name in contents.files.iter().filter(|name| name.ends_with(".damaged")) {
            self.verdict.notes.push(format!("{name} was set aside earlier"));
        }
        if contents.base_is_damaged {
            self.verdict.problems.push(format!("{} is damaged", Name::Base));
        }
    }

    /// `None` if there is no checkpoint to compare with. The verdict then says why.
    fn open_stored_tables(
        &mut self,
        stream_id: Option<StreamId>,
        settings: &StoreSettings,
    ) -> io::Result<Option<StoredTables>> {
        let name = TableFile::NAME;
        let is_present = self.volume.open_if_present(name)?.is_some();
        let Some(stream_id) = stream_id.filter(|_| is_present) else {
            self.verdict.notes.push(format!("{name} will be built at the next start"));
            return Ok(None);
        };
        match TableFile::open(&self.volume.overlay(), stream_id, settings.max_future.0) {
            Ok((file, Some(tables))) => return Ok(Some(StoredTables { file, tables })),
            Ok((_, None)) => self.verdict.notes.push(format!("{name} will be built again at the next start")),
            Err(TableError::Damaged(cause)) => {
                self.verdict.problems.push(format!("{name} is damaged ({cause}); the next start rebuilds it"))
            }
            Err(TableError::Io(_)) if self.volume.is_given_up(name) => {}
            Err(TableError::Io(error)) => return Err(error),
        }
        Ok(None)
    }

    /// Reads the base's archives, and counts the rollups of all that has been evicted.
    fn base(&mut self, base: &mut Base) -> io::Result<()> {
        for &name in &base.archives {
            match Base::read_archive(self.volume, name, &base.tables.amendments)? {
                Ok(archive) => self.count_hours(&archive.rollups, base.tables.offset),
                Err(_) => self.verdict.problems.push(format!("{name} is damaged or missing")),
            }
        }
        self.count_hours(&base.whole().rollups, base.tables.offset);
        base.tables.forget_amendments(base.tables.offset);
        Ok(())
    }

    fn count_hours(&mut self, rollups: &Rollups, folded_up_to: Offset) {
        for ((hour, _), row) in rollups.hours.amended(&self.amendments, folded_up_to).iter() {
            if self.cutoff.keeps(hour) {
                self.hourly_count += row.count;
            }
        }
    }

    /// Folds the retained stream into the base's tables, with a stop at the stored checkpoint.
    fn stream(
        &mut self,
        mut tables: Tables,
        parts: &Parts,
        stored: Option<&StoredTables>,
        progress: Progress<'_>,
    ) -> io::Result<()> {
        let first = tables.offset;
        let last = parts.last();
        loop {
            let mut stop = last;
            match stored {
                Some(stored) if stored.tables.offset == tables.offset => self.compare(stored, &tables),
                Some(stored) if stored.tables.offset > tables.offset => stop = stored.tables.offset,
                _ => {}
            }
            if tables.offset >= last {
                return Ok(());
            }
            self.fold_some(&mut tables, parts, stop)?;
            progress(tables.offset - first, last - first);
        }
    }

    /// Folds the next events, no further than `stop`, and reads the samples that they point to.
    fn fold_some(&mut self, tables: &mut Tables, parts: &Parts, stop: Offset) -> io::Result<()> {
        let mut blocks = Vec::new();
        tables.offset = self.scanner.replay(parts, (tables.offset, stop), Kinds::ALL, &|_| true, |event| {
            tables.apply(&event);
            self.verdict.events += 1;
            match event.body {
                Body::Reading(..) => self.verdict.readings += 1,
                Body::Waveform(_, block) => blocks.push(block),
                Body::Change(_) => {}
            }
        })?;
        self.count_hours(&tables.take_rollups(), tables.offset);

        for block in blocks {
            self.verdict.waveform_blocks += 1;
            self.read_samples(Name::Waves(block.location.file), &block)?;
        }
        Ok(())
    }

    fn compare(&mut self, stored: &StoredTables, folded: &Tables) {
        debug_assert_eq!(stored.tables.offset, folded.offset, "tables compare only at one offset");
        let agrees = stored.tables.sensors == folded.sensors
            && stored.tables.standing().eq(folded.standing())
            && self.amendments == *folded.amendments
            && stored.tables.journal == folded.journal
            && stored.hourly_count(&self.cutoff).is_ok_and(|count| count == self.hourly_count);
        // A fold that has missed events is bound to differ, and a rebuild would not help.
        let fold_is_whole =
            self.scanner.gaps.is_empty() && folded.gaps.is_empty() && self.volume.unreadable().is_empty();
        if !agrees && fold_is_whole {
            let name = TableFile::NAME;
            self.verdict.problems.push(format!("{name} differs from the fold of the stream: run `millrace rebuild`"));
        }
    }

    fn pinned_files(&mut self, names: &[Name]) -> io::Result<()> {
        for &name in names {
            let Name::PinnedFile(number) = name else { continue };
            for (_, block) in PinnedFile::new(number).blocks(self.volume)? {
                self.read_samples(name, &block)?;
            }
        }
        Ok(())
    }

    fn read_samples(&mut self, file: Name, block: &WaveBlock) -> io::Result<()> {
        let samples = self.samples.read(file, block)?;
        if samples == StoredSamples::Damaged {
            self.damaged_files.insert(file);
        }
        Ok(())
    }

    /// Reports the damage that the reading has met.
    fn finish(mut self, parts: &Parts, stored: Option<&StoredTables>) -> Verdict {
        let damaged_segments = parts.segments.iter().filter(|segment| segment.is_damaged());
        self.damaged_files.extend(damaged_segments.map(|segment| segment.name()));
        for name in &self.damaged_files {
            self.verdict.problems.push(format!("{name} is damaged"));
        }

        let all_was_read = self.volume.unreadable().is_empty();
        for gap in &self.scanner.gaps {
            let events = format!("events between offsets {} and {}", gap.first_offset, gap.last_offset);
            if all_was_read {
                self.verdict.problems.push(format!("{events} are lost"));
            } else {
                self.verdict.notes.push(format!("{events} could not be checked"));
            }
        }

        let last = parts.last();
        let checkpointed = stored.map_or(0, |stored| stored.tables.offset);
        if checkpointed > last {
            self.verdict.problems.push(format!("the stream ends at offset {last}, but had reached {checkpointed}"));
        }
        self.verdict
    }
}
