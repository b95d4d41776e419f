//! Opening the store from what is on disk: at a start, and after any error, when nothing in memory is trusted.
//!
//! A read that fails ends the attempt, and the runner makes another; `disk` decides when a file has failed for good.
//! A store that cannot be repaired, as on a card that has turned read-only, is still opened for reading.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use millrace_model::{Gap, Offset, Span, StreamId, Time};

use super::{Maintenance, closed};
use crate::disk::{FolderError, Unreadable, Volume};
use crate::stream::files::{IDENTITY, IdentityError, Name, new_stream_id, read_identity, upgrade_identity};
use crate::stream::{Cursors, PinnedFile, Ring, Scanner, Survey};
use crate::tables::{Base, RecentArrivals, Retention, State, TableError, TableFile, Tables, WaveFiles};

/// Tables that are rebuilt in memory leave out the archives if those are larger than this, and report a gap.
const ARCHIVE_BYTES_IN_MEMORY_MAX: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    ReadWrite,
    /// Nothing on disk changes: logs stay unsealed, and what redb writes stays in memory.
    ReadOnly,
}

/// Told how much of a long job is done, and how much there is.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Folder(#[from] FolderError),
    /// Nothing has been touched.
    #[error("{0}")]
    Refused(String),
    #[error("the store cannot be used: {0}")]
    Io(#[from] io::Error),
}

impl From<IdentityError> for OpenError {
    fn from(error: IdentityError) -> OpenError {
        match error {
            IdentityError::Io(error) => OpenError::Io(error),
            newer => OpenError::Refused(newer.to_string()),
        }
    }
}

/// A folder's files and base, as found. Reading them writes nothing.
pub struct FolderContents {
    pub files: Vec<String>,
    pub names: Vec<Name>,
    pub stream_id: Option<StreamId>,
    pub base: Base,
    pub base_is_damaged: bool,
    pub survey: Survey,
}

impl FolderContents {
    pub fn read(volume: &Volume, max_future: Duration, up_to: Offset) -> Result<FolderContents, OpenError> {
        let files = volume.survey()?;
        let names: Vec<Name> = files.iter().filter_map(|name| Name::parse(name)).collect();
        let stream_id = read_identity(volume, &names)?;
        let loaded = Base::load(volume, max_future)?.ok();
        let base_is_damaged = loaded.is_none() && names.contains(&Name::Base);
        let base = loaded.unwrap_or_else(|| base_from_archives(&names, max_future));
        let survey = Survey::take(volume, &files, base.tables.offset, up_to)?;
        Ok(FolderContents { files, names, stream_id, base, base_is_damaged, survey })
    }
}

/// Without its base the stream begins with a gap, but the archives from before it still hold.
fn base_from_archives(names: &[Name], max_future: Duration) -> Base {
    let starts = names.iter().filter_map(|name| match name {
        Name::Segment(after, _) | Name::Log(after) => Some(*after),
        _ => None,
    });
    let first = starts.min().unwrap_or(Offset::MAX);
    let is_earlier_archive = |name: &Name| matches!(name, Name::Hours(at, _) | Name::Alerts(at) if *at <= first);
    let archives = names.iter().copied().filter(is_earlier_archive).collect();
    Base { archives, ..Base::empty(max_future) }
}

impl Maintenance {
    /// Whether a recovery is worth trying. It is cheap to ask, unlike a recovery that fails halfway.
    pub fn probe(&self) -> io::Result<()> {
        if !self.tables_are_usable() || self.shared_state.tables_damaged().load(Relaxed) {
            // Even without a write, it may get the store open for reading.
            return Ok(());
        }
        self.shared_state.volume.probe()
    }

    /// Opens the store afresh, taking no event beyond `up_to`. If only writing fails, it is still opened for reading.
    pub fn recover(&mut self, up_to: Offset, progress: Progress<'_>) -> Result<(), OpenError> {
        if self.failure.is_none() && !self.tables_are_usable() {
            // A query met the error, so nothing has counted it yet.
            self.count_blocked_by(TableFile::NAME);
        }
        self.failure.get_or_insert((io::ErrorKind::Other, "the store is being recovered".to_owned()));
        self.shared_state.volume.retry_unreadable(|_| Duration::ZERO);
        // The repair takes their files for leftovers.
        self.retired.clear();
        let error = match self.open(Access::ReadWrite, up_to, progress) {
            Ok(()) => {
                self.failure = None;
                return Ok(self.attempt(Maintenance::fit_to_budget)?);
            }
            Err(OpenError::Io(error)) => error,
            Err(refusal) => return Err(refusal),
        };

        let unreadable_file = |error: &io::Error| Unreadable::of(error).map(|unreadable| unreadable.file.clone());
        let mut blocker = unreadable_file(&error);
        if !self.tables_are_usable() {
            // Readers have nothing to go on with, so give them what can be had without a write.
            let read_only = self.open(Access::ReadOnly, up_to, progress);
            if let Err(OpenError::Io(error)) = read_only {
                blocker = blocker.or(unreadable_file(&error));
            }
        }
        if let Some(file) = blocker {
            self.count_blocked_by(&file);
        }
        Err(error.into())
    }

    /// Reads the folder, repairs it, folds what the checkpoint lacks, and only then shows the result to readers.
    fn open(&self, access: Access, up_to: Offset, progress: Progress<'_>) -> Result<(), OpenError> {
        let (shared_state, budget) = self.shared();
        let volume = &shared_state.volume;
        let FolderContents { names, stream_id, base, base_is_damaged, mut survey, .. } =
            FolderContents::read(volume, budget.limits.max_future, up_to)?;
        let stream_id = match stream_id {
            Some(id) => id,
            None if access == Access::ReadOnly && names.is_empty() => return Err(closed().into()),
            None => self.replacement_stream_id()?,
        };
        if access == Access::ReadWrite {
            upgrade_identity(volume, stream_id)?;
            // One that is only unreadable stays, and serves again if it reads before eviction writes the next.
            let base_name = Name::Base.to_string();
            if base_is_damaged && !volume.is_given_up(&base_name) {
                volume.quarantine(&base_name)?;
            }
        }

        // redb must have the table file to itself.
        let earlier_file = shared_state.read().map(|state| state.file.clone());
        if let Some(file) = earlier_file {
            file.revoke();
        }
        // Followers hold clones of the cursors, so those of the same stream stay in use.
        let earlier_cursors =
            shared_state.read().filter(|state| state.stream_id == stream_id).map(|state| state.cursors.clone());
        let cursors = match earlier_cursors {
            Some(cursors) => cursors,
            None => Cursors::open(volume, stream_id)?,
        };

        let retention = base.retention();
        let (file, mut tables) =
            self.open_tables(access, stream_id, base, &retention).map_err(|error| shared_state.report(error))?;
        survey.reach(tables.offset);
        if up_to < Offset::MAX {
            // Readers have seen the stream go that far.
            survey.reach(up_to);
        }
        if access == Access::ReadWrite {
            survey.repair(volume)?;
            for name in &names {
                let is_archive = matches!(name, Name::Hours(..) | Name::Alerts(_));
                // One that the base does not list is left from an eviction that was cut short.
                if is_archive && !retention.archives.contains(name) {
                    volume.remove(&name.to_string())?;
                }
            }
        }

        let parts = survey.parts;
        tables.forget_amendments(parts.after);
        let mut scanner = Scanner::new(volume);
        let first = tables.offset;
        let last = parts.last();
        while tables.offset < last {
            tables.replay(&mut scanner, &parts, last)?;
            progress(tables.offset - first, last - first);
            if tables.fresh_hour_count() >= budget.limits.fresh_hours_max || tables.offset == last {
                file.write(&tables.checkpoint(), &retention.cutoff).map_err(|error| shared_state.report(error))?;
            }
        }
        debug_assert_eq!(tables.offset, last, "the tables are the fold of the whole stream");

        shared_state.replace(Some(State {
            stream_id,
            parts,
            log_bytes: 0,
            frozen_log_bytes: 0,
            ring: Ring::default(),
            arrivals: RecentArrivals::default(),
            waves: wave_files(&names, last),
            retention: Arc::new(retention),
            tables,
            flushing: None,
            file: Arc::new(file),
            cursors,
        }));
        Ok(())
    }

    /// For a folder whose identity says nothing. If that is only unreadable, this is still the same stream.
    fn replacement_stream_id(&self) -> io::Result<StreamId> {
        let volume = &self.shared_state.volume;
        if !volume.is_given_up(IDENTITY) {
            return Ok(new_stream_id());
        }
        if let Some(state) = self.shared_state.read() {
            return Ok(state.stream_id);
        }
        match TableFile::owner(volume) {
            Ok(Some(id)) => Ok(id),
            Err(TableError::Io(error)) if !volume.is_given_up(TableFile::NAME) => Err(error),
            _ => Ok(new_stream_id()),
        }
    }

    /// The table file and its checkpoint. One that is missing, damaged, given up or behind the base is started again
    /// from the base.
    fn open_tables(
        &self,
        access: Access,
        stream_id: StreamId,
        mut base: Base,
        retention: &Retention,
    ) -> Result<(TableFile, Tables), TableError> {
        let volume = &self.shared_state.volume;
        let max_future = self.budget.limits.max_future;
        let home = if access == Access::ReadWrite { volume.clone() } else { volume.overlay() };
        if !self.shared_state.tables_damaged().load(Relaxed) && !volume.is_given_up(TableFile::NAME) {
            match TableFile::open(&home, stream_id, max_future) {
                Ok((file, Some(tables))) if tables.offset >= base.tables.offset => return Ok((file, tables)),
                Ok((file, _)) => file.revoke(),
                Err(TableError::Damaged(cause)) => {
                    // redb may take a failed read for damage, and the file may hold rows that nothing else does.
                    if let Some(error) = volume.read_error(TableFile::NAME) {
                        return Err(error.into());
                    }
                    tracing::warn!(cause, "the table file is damaged, and is rebuilt from the stream")
                }
                Err(error) => return Err(error),
            }
        }

        home.remove(TableFile::NAME)?;
        self.shared_state.tables_damaged().store(false, Relaxed);
        let (file, _) = TableFile::open(&home, stream_id, max_future)?;
        let lost_rollups = Gap::new(1, base.tables.offset, Span { min: Time::MIN, ..retention.times });
        let archive_bytes: u64 = base.archives.iter().map(|name| volume.allocated_bytes(&name.to_string())).sum();
        if access == Access::ReadOnly && archive_bytes > ARCHIVE_BYTES_IN_MEMORY_MAX {
            base.archives.clear();
            lost_rollups.add_to(&mut base.tables.gaps);
        }
        for &name in &base.archives {
            match Base::read_archive(volume, name, &base.tables.amendments)? {
                Ok(archive) => file.write(&archive, &base.cutoff)?,
                Err(_) => {
                    tracing::error!(file = %name, "an archive is damaged or missing: its history cannot be rebuilt");
                    lost_rollups.add_to(&mut base.tables.gaps);
                }
            }
        }
        file.write(&base.whole(), &base.cutoff)?;
        Ok((file, base.tables))
    }
}

/// A waveform file is numbered by the offset after which it began, so the next one tells how far events point into it.
fn wave_files(names: &[Name], mut last: Offset) -> WaveFiles {
    let mut waves = WaveFiles::default();
    for name in names.iter().rev() {
        match *name {
            Name::Waves(number) if number < last => {
                waves.files.insert(number, last);
                last = number;
            }
            Name::PinnedFile(number) => waves.pinned.push(Arc::new(PinnedFile::new(number))),
            _ => {}
        }
    }
    waves.pinned.reverse();
    waves
}
