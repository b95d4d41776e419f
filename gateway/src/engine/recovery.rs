//! Opening the store from what is on disk: at a start, and after any error, when nothing in memory is trusted.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::keeper::Keeper;
use crate::disk::{FolderError, Volume};
use crate::model::{Gap, Offset, Span, StreamId};
use crate::stream::files::{IdentityError, Name, read_identity, upgrade_identity, write_identity};
use crate::stream::{Cursors, Kept, Ring, Scanner, Survey};
use crate::tables::{Base, Retention, State, TableError, TableFile, Tables, WaveFiles};

/// Written and removed to learn whether the disk takes writes again.
const PROBE: &str = "probe";
const PROBE_BYTES: usize = 256 << 10;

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
pub(super) struct Found {
    pub files: Vec<String>,
    pub names: Vec<Name>,
    pub stream_id: Option<StreamId>,
    pub base: Base,
    pub base_is_damaged: bool,
    pub survey: Survey,
}

impl Found {
    pub fn read(volume: &Volume, max_future: std::time::Duration, up_to: Offset) -> Result<Found, OpenError> {
        let files = volume.survey()?;
        let names: Vec<Name> = files.iter().filter_map(|name| Name::parse(name)).collect();
        let stream_id = read_identity(volume, &names)?;
        let loaded = Base::load(volume, max_future)?.ok();
        let base_is_damaged = loaded.is_none() && names.contains(&Name::Base);
        let base = loaded.unwrap_or_else(|| {
            // Without its base the stream begins with a gap, but the archives from before it still hold.
            let starts = names.iter().filter_map(|name| match name {
                Name::Segment(after, _) | Name::Log(after) => Some(*after),
                _ => None,
            });
            let first = starts.min().unwrap_or(Offset::MAX);
            let archives =
                names.iter().filter(|name| matches!(name, Name::Hours(at, _) | Name::Alerts(at) if *at <= first));
            Base { archives: archives.copied().collect(), ..Base::empty(max_future) }
        });
        let survey = Survey::take(volume, &files, base.tables.offset, up_to)?;
        Ok(Found { files, names, stream_id, base, base_is_damaged, survey })
    }
}

impl Keeper {
    /// Whether the disk takes a write. It is cheap to ask, unlike a recovery that fails halfway.
    pub(super) fn probe(&self) -> io::Result<()> {
        let volume = &self.published.volume;
        let written =
            volume.draft(PROBE).and_then(|file| file.write_at(0, &vec![0xA5; PROBE_BYTES]).and_then(|()| file.sync()));
        written.and(volume.remove(&format!("{PROBE}{}", Volume::TEMPORARY)))
    }

    /// Opens the store afresh, taking no event beyond `up_to`. If only writing fails, it is still opened for reading.
    pub fn recover(&mut self, up_to: Offset, progress: Progress<'_>) -> Result<(), OpenError> {
        self.failure.get_or_insert((io::ErrorKind::Other, "the store is being recovered".to_owned()));
        let (published, budget) = self.shared();
        let volume = &published.volume;
        let Found { names, stream_id, base, base_is_damaged, mut survey, .. } =
            Found::read(volume, budget.limits.max_future, up_to)?;
        let stream_id = stream_id.map_or_else(|| write_identity(volume), |id| upgrade_identity(volume, id))?;
        if base_is_damaged {
            volume.set_aside(&Name::Base.to_string())?;
        }
        let earlier = published.read().map(|state| (state.file.clone(), state.stream_id, state.cursors.clone()));
        earlier.iter().for_each(|(file, ..)| file.revoke());
        let cursors = match earlier {
            Some((_, id, cursors)) if id == stream_id => cursors,
            _ => Cursors::open(volume, stream_id)?,
        };

        let mut retention = base.retention();
        let (file, mut tables) =
            self.open_tables(stream_id, base, &mut retention).map_err(|error| published.report(error))?;
        survey.reach(tables.offset);
        let repaired = survey.repair(volume).and_then(|()| {
            let orphans = names
                .iter()
                .filter(|name| matches!(name, Name::Hours(..) | Name::Alerts(_)) && !retention.archives.contains(name));
            orphans.into_iter().try_for_each(|name| volume.remove(&name.to_string()))
        });

        let (parts, mut scanner, first) = (survey.parts, Scanner::new(volume), tables.offset);
        let last = parts.last();
        while tables.offset < last {
            tables.replay(&mut scanner, &parts, last)?;
            progress(tables.offset - first, last - first);
            let due = tables.fresh_hour_count() >= budget.limits.fresh_hours_max || tables.offset == last;
            if due && repaired.is_ok() {
                file.write(&tables.checkpoint(), &retention.floors).map_err(|error| published.report(error))?;
            }
        }
        published.replace(Some(State {
            stream_id,
            parts,
            log_bytes: 0,
            frozen_log_bytes: 0,
            ring: Ring::default(),
            waves: wave_files(&names, last),
            retention: Arc::new(retention),
            tables,
            flushing: None,
            file: Arc::new(file),
            cursors,
        }));
        repaired?;
        self.failure = None;
        Ok(())
    }

    /// The table file and its checkpoint. One that is missing, damaged or behind the base is started again from the base.
    fn open_tables(
        &self,
        stream_id: StreamId,
        mut base: Base,
        retention: &mut Retention,
    ) -> Result<(TableFile, Tables), TableError> {
        let (volume, max_future) = (&self.published.volume, self.budget.limits.max_future);
        if !self.published.tables_damaged().load(Relaxed) {
            match TableFile::open(volume, stream_id, max_future) {
                Ok((file, Some(tables))) if tables.offset >= base.tables.offset => return Ok((file, tables)),
                Ok((file, _)) => file.revoke(),
                Err(TableError::Damaged(cause)) => {
                    tracing::warn!(cause, "the table file is damaged, and is rebuilt from the stream")
                }
                Err(error) => return Err(error),
            }
        }
        volume.remove(TableFile::NAME)?;
        self.published.tables_damaged().store(false, Relaxed);
        let (file, _) = TableFile::open(volume, stream_id, max_future)?;
        for &name in &base.archives {
            match Base::read_archive(volume, name)? {
                Ok(history) => file.write(&history, &base.floors)?,
                Err(_) => {
                    tracing::error!(file = %name, "an archive is damaged or missing: its history cannot be rebuilt");
                    Gap::new(1, base.tables.offset, Span { min: crate::model::Time::MIN, ..retention.times })
                        .add_to(&mut base.tables.gaps);
                }
            }
        }
        file.write(&base.whole(), &base.floors)?;
        Ok((file, base.tables))
    }
}

fn wave_files(names: &[Name], mut last: Offset) -> WaveFiles {
    let mut waves = WaveFiles::default();
    for name in names.iter().rev() {
        match *name {
            Name::Waves(number) if number < last => {
                waves.files.extend([(number, std::mem::replace(&mut last, number))])
            }
            Name::Kept(number) => waves.kept.push(Arc::new(Kept::new(number))),
            _ => {}
        }
    }
    waves.kept.reverse();
    waves
}
