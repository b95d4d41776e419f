//! The two jobs for a stopped gateway's folder: checking all of it, and rebuilding its tables.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use millrace_model::{Body, Kinds, Offset, SensorId, StreamId};

use super::maintenance::Maintenance;
use super::maintenance::{FolderContents, OpenError, Progress};
use super::settings::{Limits, StoreSettings};
use crate::disk::{Folder, Volume};
use crate::stream::files::Name;
use crate::stream::{Finding, PinnedFile, Scanner, StoredSamples, WaveReader};
use crate::tables::{Base, Hourly, RetentionCutoff, TableError, TableFile, Tables};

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
    let mut verdict = check_files(volume.clone(), settings, progress)?;
    for (name, error) in volume.unreadable() {
        // What stood in for its pages failed their checksums, which says nothing of the file.
        verdict.problems.retain(|problem| !problem.starts_with(&name));
        verdict.notes.retain(|note| !note.starts_with(&name));
        verdict.unreadable.push(error);
    }
    Ok(verdict)
}

fn check_files(volume: Volume, settings: &StoreSettings, progress: Progress<'_>) -> Result<Verdict, OpenError> {
    let max_future = settings.max_future.0;
    let FolderContents { files, names, stream_id, mut base, base_is_damaged, survey } =
        FolderContents::read(&volume, max_future, Offset::MAX)?;
    let mut verdict = Verdict::default();
    for finding in &survey.findings {
        if matches!(finding, Finding::Damage { .. }) && volume.is_given_up(&Name::Base.to_string()) {
            // Without the base, what has been evicted cannot be told from what is missing.
            continue;
        }
        let harmless = matches!(finding, Finding::Leftover(_) | Finding::TornTail { .. });
        if harmless { &mut verdict.notes } else { &mut verdict.problems }.push(finding.to_string());
    }
    verdict.notes.extend(
        files.iter().filter(|name| name.ends_with(".damaged")).map(|name| format!("{name} was set aside earlier")),
    );
    if base_is_damaged {
        verdict.problems.push(format!("{} is damaged", Name::Base));
    }
    let stored = stored_tables(&volume, stream_id, settings, &mut verdict)?;
    let (cutoff, mut hourly_count) = (base.cutoff, 0);
    let counted = |history: crate::tables::Rollups| -> u64 {
        history.hours.iter().filter(|((hour, _), _)| cutoff.keeps(*hour)).map(|(_, row)| row.count).sum()
    };
    for &name in &base.archives {
        match Base::read_archive(&volume, name)? {
            Ok(archive) => hourly_count += counted(archive.rollups),
            Err(_) => verdict.problems.push(format!("{name} is damaged or missing")),
        }
    }
    hourly_count += counted(base.whole().rollups);

    let (mut tables, parts) = (base.tables, survey.parts);
    let (first, last, mut scanner, mut samples) =
        (tables.offset, parts.last(), Scanner::new(&volume), WaveReader::new(&volume));
    let mut damaged_files = std::collections::BTreeSet::new();
    loop {
        if let Some((stored, stored_count)) = stored.as_ref().filter(|(stored, _)| stored.offset == tables.offset) {
            let agrees = stored.sensors == tables.sensors
                && stored.standing().eq(tables.standing())
                && stored_count(&cutoff).is_ok_and(|count| count == hourly_count);
            if !agrees && scanner.gaps.is_empty() && tables.gaps.is_empty() && volume.unreadable().is_empty() {
                verdict
                    .problems
                    .push(format!("{} differs from the fold of the stream: run `millrace rebuild`", TableFile::NAME));
            }
        }
        if tables.offset >= last {
            break;
        }
        let stop =
            stored.as_ref().map(|(stored, _)| stored.offset).filter(|&offset| offset > tables.offset).unwrap_or(last);
        let mut blocks = Vec::new();
        tables.offset = scanner.replay(&parts, (tables.offset, stop), Kinds::ALL, &|_| true, |event| {
            tables.apply(&event);
            verdict.events += 1;
            match event.body {
                Body::Reading(..) => verdict.readings += 1,
                Body::Waveform(_, block) => blocks.push(block),
                Body::Change(_) => {}
            }
        })?;
        hourly_count += counted(tables.take_rollups());
        for block in blocks {
            verdict.waveform_blocks += 1;
            if samples.read(Name::Waves(block.location.file), &block)? == StoredSamples::Damaged {
                damaged_files.insert(Name::Waves(block.location.file));
            }
        }
        progress(tables.offset - first, last - first);
    }
    for name in names {
        if let Name::PinnedFile(number) = name {
            for (_, block) in PinnedFile::new(number).blocks(&volume)? {
                damaged_files.extend((samples.read(name, &block)? == StoredSamples::Damaged).then_some(name));
            }
        }
    }
    damaged_files.extend(parts.segments.iter().filter(|segment| segment.is_damaged()).map(|segment| segment.name()));
    verdict.problems.extend(damaged_files.into_iter().map(|name| format!("{name} is damaged")));
    let all_was_read = volume.unreadable().is_empty();
    for gap in &scanner.gaps {
        let events = format!("events between offsets {} and {}", gap.first_offset, gap.last_offset);
        if all_was_read {
            verdict.problems.push(format!("{events} are lost"));
        } else {
            verdict.notes.push(format!("{events} could not be checked"));
        }
    }
    if let Some((stored, _)) = stored.filter(|(stored, _)| stored.offset > last) {
        verdict.problems.push(format!("the stream ends at offset {last}, but had reached {}", stored.offset));
    }
    Ok(verdict)
}

type HourlyCount = Box<dyn Fn(&RetentionCutoff) -> io::Result<u64>>;

/// The checkpoint in the table file, and a way to count the readings in its hourly rows.
fn stored_tables(
    volume: &Volume,
    stream_id: Option<StreamId>,
    settings: &StoreSettings,
    verdict: &mut Verdict,
) -> io::Result<Option<(Tables, HourlyCount)>> {
    let name = TableFile::NAME;
    let (Some(_), Some(stream_id)) = (volume.open_if_present(name)?, stream_id) else {
        verdict.notes.push(format!("{name} will be built at the next start"));
        return Ok(None);
    };
    match TableFile::open(&volume.overlay(), stream_id, settings.max_future.0) {
        Ok((file, Some(tables))) => {
            // Purged sensors' hourly rows are there too.
            let sensors: Vec<SensorId> = (0..tables.sensors.end() as u32).map(SensorId).collect();
            let count = move |cutoff: &RetentionCutoff| {
                let mut count = 0;
                let add = |(hour, _), row: Hourly| {
                    count += if cutoff.keeps(hour) { row.count } else { 0 };
                    ControlFlow::Continue(())
                };
                let counted = file.snapshot().and_then(|stored| stored.hours(cutoff.hour..=i32::MAX, &sensors, add));
                counted.map(|()| count).map_err(io::Error::other)
            };
            return Ok(Some((tables, Box::new(count))));
        }
        Ok((_, None)) => verdict.notes.push(format!("{name} will be built again at the next start")),
        Err(TableError::Damaged(cause)) => {
            verdict.problems.push(format!("{name} is damaged ({cause}); the next start rebuilds it"))
        }
        Err(TableError::Io(_)) if volume.is_given_up(name) => {}
        Err(TableError::Io(error)) => return Err(error),
    }
    Ok(None)
}
