//! Fitting the tables to what has changed since they were cut: the budget, or the gateway's clock.
//!
//! Hours that were not kept are kept again when `readings_size` has been raised, or when the present lies among them.
//! Their rows are then folded anew from the archives and the retained stream, as a rebuild would. They go into the
//! table file first, where the old cut-offs hide them, and the base is told last. After a crash in between, the next
//! checkpoint drops them again.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use millrace_model::{Body, Changelog, Gap, Kind, Kinds, Offset, Span, Time};

use super::ages::Ages;
use super::{Maintenance, closed};
use crate::disk::Unreadable;
use crate::stream::files::Name;
use crate::stream::{Amendment, Amendments, Parts, Scanner};
use crate::tables::{AmendmentEvent, Base, Checkpoint, FreshHours, PackedHours, Retention, RetentionCutoff, TableFile};

/// The hours that `new` keeps and `old` does not.
fn reopened(old: &RetentionCutoff, new: &RetentionCutoff) -> Vec<Range<i32>> {
    let skipped = new.skipped();
    let after_cutoff = old.dropped().map(|hours| hours.start.max(new.hour)..hours.end);
    let around_skipped = after_cutoff
        .flat_map(|hours| [hours.start..hours.end.min(skipped.start), hours.start.max(skipped.end)..hours.end]);
    around_skipped.filter(|hours| !hours.is_empty()).collect()
}

fn times_of(hours: &Range<i32>) -> Span {
    Span::between(Some(Time::from_hour(hours.start)), Some(Time::from_hour(hours.end)))
}

/// The hour after the last of `hours` in which a reading may have been evicted.
fn after_last_evicted(retention: &Retention, hours: &Range<i32>) -> Option<i32> {
    let times = times_of(hours);
    let overlapping = retention.sensors.iter().filter(|evicted| evicted.times.span.overlaps(times));
    let newest = overlapping.map(|evicted| evicted.times.newest_up_to(times.max)).max()?;
    (newest >= times.min).then(|| newest.hour() + 1)
}

impl Maintenance {
    /// Ends a recovery: the budget may not be the one that the files were written under.
    pub(super) fn fit_to_budget(&mut self) -> io::Result<()> {
        let (shared_state, budget) = self.shared();
        let state = shared_state.read().ok_or_else(closed)?;
        self.ages.get_or_insert_with(|| Ages::new(state.tables.offset));
        self.is_shrinking = budget.readings_excess(&shared_state.volume, &state, budget.limits.log_bytes_max / 2) > 0;
        let shares = budget.limits.hour_bytes_max + budget.limits.alert_bytes_max + state.tables.catalog_bytes;
        drop(state);
        if self.is_shrinking && shared_state.volume.allocated_bytes(TableFile::NAME) > 2 * shares {
            self.shrink_tables()?;
        }
        match self.use_raised_budget() {
            // The store can do without those rows, and eviction tries again.
            Err(error)
                if Unreadable::of(&error).is_some() && self.tables_are_usable() && !self.is_amid_checkpoint() =>
            {
                tracing::warn!("hourly rows are not restored yet: {error}");
                Ok(())
            }
            other => other,
        }
    }

    /// Cuts the tables to their shares and gives the room back, so that no reading is evicted for their sake.
    fn shrink_tables(&mut self) -> io::Result<()> {
        self.checkpoint()?;
        let shared_state = self.shared_state.clone();
        let mut state = shared_state.write().ok_or_else(closed)?;
        let stored = state.file.snapshot().map_err(|error| shared_state.report(error))?;
        let content_bytes = stored.hour_bytes + stored.alert_bytes + state.tables.catalog_bytes;
        drop(stored);
        // redb fills pages by half at worst.
        let has_free_pages = shared_state.volume.allocated_bytes(TableFile::NAME) > 2 * content_bytes;
        if !has_free_pages {
            return Ok(());
        }
        // A file that a reader holds cannot be compacted, and the store works without that.
        let Some(file) = Arc::get_mut(&mut state.file) else { return Ok(()) };
        if let Err(error) = file.compact() {
            tracing::warn!(%error, "the table file is not compacted");
        }
        Ok(())
    }

    /// Brings back the hourly rows for which a larger `readings_size` has room.
    pub(super) fn use_raised_budget(&mut self) -> io::Result<()> {
        let share = self.budget.limits.hour_bytes_max;
        self.reopen_hours(|cutoff| cutoff.opened_for(share))
    }

    /// Makes sure that live readings get hourly rows, wherever the clock stood when hours were last cut.
    pub(super) fn keep_present_hours(&mut self) -> io::Result<()> {
        let present = self.present()?;
        self.reopen_hours(|cutoff| cutoff.opened_at(present))
    }

    /// If `open` gives cut-offs that keep more, takes them and restores the rows of those hours.
    fn reopen_hours(&mut self, open: impl Fn(&RetentionCutoff) -> Option<RetentionCutoff>) -> io::Result<()> {
        if open(&self.cutoff()?).is_none() {
            return Ok(());
        }
        // What follows this checkpoint waits in memory, where no cut-off has cut it.
        self.checkpoint()?;
        let shared_state = self.shared_state.clone();
        let state = shared_state.read().ok_or_else(closed)?;
        let parts = state.parts.clone();
        let retention = state.retention.clone();
        let checkpointed = state.tables.checkpointed;
        drop(state);
        let old = retention.cutoff;
        let Some(mut new) = open(&old) else { return Ok(()) };
        let wanted = reopened(&old, &new);
        tracing::info!("restoring hourly rows that there is room for again");

        self.restore_from_archives(&retention, &wanted, &old, &mut new)?;
        let gaps = self.restore_from_stream(&parts, checkpointed, &wanted, &old, &mut new)?;

        // An hour that has lost readings to eviction, and had no row then, cannot be whole again.
        let incomplete = reopened(&old, &new).iter().filter_map(|hours| after_last_evicted(&retention, hours)).max();
        new.complete_hour = new.complete_hour.max(incomplete.unwrap_or(i32::MIN));
        let mut state = shared_state.write().ok_or_else(closed)?;
        for gap in gaps {
            gap.add_to(&mut state.tables.gaps);
        }
        drop(state);
        self.rebase(0, new)
    }

    fn restore_from_archives(
        &mut self,
        retention: &Retention,
        wanted: &[Range<i32>],
        old: &RetentionCutoff,
        new: &mut RetentionCutoff,
    ) -> io::Result<()> {
        for &name in &retention.archives {
            let Name::Hours(_, newest) = name else { continue };
            if wanted.iter().all(|hours| hours.start > newest as i32) {
                continue;
            }
            match Base::read_archive(&self.shared_state.volume, name, &retention.archive_amendments)? {
                Ok(archive) => self.restore((archive.rollups.hours, Amendments::default()), old, new)?,
                Err(_) => tracing::error!(file = %name, "an archive is damaged: its hourly rows are not restored"),
            }
        }
        Ok(())
    }

    /// Folds the readings up to `checkpointed` once more. Returns the gaps that it met.
    fn restore_from_stream(
        &mut self,
        parts: &Parts,
        checkpointed: Offset,
        wanted: &[Range<i32>],
        old: &RetentionCutoff,
        new: &mut RetentionCutoff,
    ) -> io::Result<Vec<Gap>> {
        let mut scanner = Scanner::new(&self.shared_state.volume);
        let mut fresh = FreshHours::default();
        for outline in parts.iter().map(|part| part.outline(Clone::clone)) {
            // A later part may correct these hours, though it has no reading in them.
            let mut kinds = Kinds::of(&[Kind::Definition]);
            if wanted.iter().any(|hours| outline.facts.times.overlaps(times_of(hours))) {
                kinds = kinds.with(Kind::Reading);
            }
            let up_to = outline.last.min(checkpointed);
            let mut after = outline.after;
            while after < up_to {
                after = scanner.replay(parts, (after, up_to), kinds, &|_| true, |event| match event.body {
                    Body::Reading(sensor, reading) => {
                        reading.value().into_iter().for_each(|value| fresh.add(sensor, reading.time, value))
                    }
                    Body::Change(Changelog::Definition(definition)) => AmendmentEvent::read(&definition)
                        .into_iter()
                        .for_each(|event| fresh.amend(event.amendment, event.hours)),
                    _ => {}
                })?;
                if fresh.count() >= self.budget.limits.fresh_hours_max {
                    self.restore(fresh.take(), old, new)?;
                }
            }
        }
        self.restore(fresh.take(), old, new)?;
        Ok(std::mem::take(&mut scanner.gaps))
    }

    /// Stores those of `parts` that `old` has dropped. If they overflow the share, the new cut-off rises towards the old.
    fn restore(
        &mut self,
        (parts, amendments): (PackedHours, Amendments),
        old: &RetentionCutoff,
        new: &mut RetentionCutoff,
    ) -> io::Result<()> {
        let mut piece = Checkpoint::default();
        piece.rollups.hours = parts.filtered(|hour| new.keeps(hour) && !old.keeps(hour));
        // The rows that `old` keeps have been amended already.
        let within_dropped = |step: &Amendment| {
            let step = *step;
            old.dropped().map(|hours| times_of(&hours)).map(move |times| {
                let span = step.span.intersection(times);
                Amendment { span, ..step }
            })
        };
        piece.rollups.amendments =
            amendments.iter().flat_map(within_dropped).filter(|step| !step.span.is_empty()).collect();
        if piece.rollups.hours.is_empty() && piece.rollups.amendments.is_empty() {
            return Ok(());
        }
        // Readers still rely on every hour that the old cut-offs keep.
        new.hour = self.cutoff_for(&piece.rollups, *new)?.hour.min(old.hour);
        let file = self.shared_state.read().ok_or_else(closed)?.file.clone();
        file.write(&piece, new).map_err(|error| self.shared_state.report(error))
    }
}
