//! The disk as a ring. A segment is folded into the base before it goes, and a waveform file gives up what is pinned.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use millrace_derive::Moment;
use millrace_model::{Event, Gap, Kinds, Offset, Span};
use millrace_status::Throttle;

use super::SpaceNeeded;
use super::{Maintenance, closed};
use crate::stream::files::Name;
use crate::stream::{Head, Parts, Pin, PinnedFile, Scanner, Segment};
use crate::tables::{Base, RetentionCutoff};

impl Maintenance {
    pub fn evict(&mut self, now: Moment, need: SpaceNeeded) -> io::Result<()> {
        self.evict_readings(now, need)?;
        self.evict_samples(need)?;
        if need.frame_bytes == 0 {
            // No commit waits for this, and none should.
            self.use_raised_budget()?;
            self.keep_present_hours()?;
        }
        Ok(())
    }

    fn evict_readings(&mut self, now: Moment, need: SpaceNeeded) -> io::Result<()> {
        static LOG: Throttle = Throttle::new();
        let (shared_state, budget) = self.shared();
        let (volume, limits) = (&shared_state.volume, &budget.limits);
        loop {
            let state = shared_state.read().ok_or_else(closed)?;
            // Room for the rest of the active log too, so that the writer seldom has to wait for it.
            let coming = need
                .frame_bytes
                .max(limits.log_bytes_max.saturating_sub(state.log_bytes).min(limits.log_bytes_max / 2));
            let excess = budget.readings_excess(volume, &state, coming);
            let parts = state.parts.clone();
            let cutoff = state.retention.cutoff;
            drop(state);

            let expired = match (&mut self.ages, limits.max_age) {
                (Some(ages), Some(max_age)) => ages.expired(&parts, now, max_age),
                _ => 0,
            };
            let up_to = if expired > 0 {
                parts.segments[expired - 1].outline.last
            } else {
                self.offset_that_frees(&parts, budget.bytes_to_evict(volume, excess))
            };
            if up_to == parts.after {
                break;
            }
            self.rebase_at(up_to, cutoff)?;
        }
        self.is_shrinking = false;
        if volume.usage().readings > limits.readings_bytes && LOG.allow().is_some() {
            tracing::warn!("nothing is left to evict, and the data folder is over readings_size: raise it");
        }
        Ok(())
    }

    /// How far to evict for `wanted` bytes. Segments go whole, unless they were sealed under a larger budget: one of
    /// those may be as large as all that the present one holds.
    fn offset_that_frees(&self, parts: &Parts, mut wanted: u64) -> Offset {
        let mut up_to = parts.after;
        for segment in parts.segments.iter() {
            if wanted == 0 {
                break;
            }
            let outline = &segment.outline;
            let bytes = self.shared_state.volume.allocated_bytes(&segment.name().to_string());
            let is_oversized = self.is_shrinking && bytes > self.budget.limits.log_bytes_max;
            if is_oversized && wanted < bytes && outline.gaps.is_empty() {
                // At least an eighth, so that a few rounds end it.
                let leaving = wanted.max(bytes / 8);
                return outline.after + ((outline.last - outline.after) * leaving).div_ceil(bytes);
            }
            wanted = wanted.saturating_sub(bytes);
            up_to = outline.last;
        }
        up_to
    }

    fn evict_samples(&mut self, need: SpaceNeeded) -> io::Result<()> {
        let (shared_state, budget) = self.shared();
        let volume = &shared_state.volume;
        while let Some((number, last)) = self.oldest_wave_file() {
            let orphaned = shared_state.read().is_some_and(|state| last <= state.parts.after);
            if !orphaned && budget.waveforms_excess(volume, need.sample_bytes.max(budget.samples_kept_free())) == 0 {
                break;
            }
            self.evict_waves(number)?;
        }
        Ok(())
    }

    /// Folds the oldest `count` segments into the base, gives it these cut-offs, and removes the segments.
    pub fn rebase(&mut self, count: usize, cutoff: RetentionCutoff) -> io::Result<()> {
        let parts = self.shared_state.read().ok_or_else(closed)?.parts.clone();
        self.rebase_at(parts.segments[..count].last().map_or(parts.after, |segment| segment.outline.last), cutoff)
    }

    /// Moves the base on to `up_to`. If that lies within a segment, the rest of it becomes a segment of its own.
    fn rebase_at(&mut self, up_to: Offset, cutoff: RetentionCutoff) -> io::Result<()> {
        let (shared_state, budget) = self.shared();
        let (volume, limits) = (&shared_state.volume, &budget.limits);
        let state = shared_state.read().ok_or_else(closed)?;
        let (parts, retention, checkpointed) =
            (state.parts.clone(), state.retention.clone(), state.tables.checkpointed);
        drop(state);
        let count = parts.segments.partition_point(|segment| segment.outline.after < up_to);
        let leaving = &parts.segments[..count];
        if checkpointed < up_to {
            // Otherwise the next start would have to rebuild the tables. It may move the cut-offs.
            self.checkpoint()?;
            return self.rebase_at(up_to, self.cutoff()?);
        }
        let rest = match leaving.last().filter(|segment| segment.outline.last > up_to) {
            Some(segment) => match self.seal_rest(&parts, up_to, segment.outline.last)? {
                Some(rest) => Some(Arc::new(rest)),
                None => return self.rebase_at(segment.outline.last, cutoff),
            },
            None => None,
        };

        let mut base = Base::load(volume, limits.max_future)?.or_else(|_| {
            let mut base = Base::empty(limits.max_future);
            (base.tables.offset, base.archives) = (parts.after, retention.archives.clone());
            if parts.after > 0 {
                tracing::error!("the base is damaged: what eviction had left of its events cannot be rebuilt");
                base.tables.gaps.push(Gap::new(1, parts.after, Span::ALL));
                volume
                    .open_if_present(&Name::Base.to_string())?
                    .map(|_| volume.quarantine(&Name::Base.to_string()))
                    .transpose()?;
            }
            io::Result::Ok(base)
        })?;
        let mut scanner = Scanner::new(volume);
        while base.tables.offset < up_to {
            base.tables.replay(&mut scanner, &parts, up_to)?;
            base.collect_rollups(&cutoff);
        }
        drop(scanner);
        self.mend(&mut base);
        base.cutoff = cutoff;
        let dissolved = self.fit_archives(&mut base)?;
        let retention = Arc::new(base.save(volume, limits.inline_bytes_max)?);

        let mut state = shared_state.write().ok_or_else(closed)?;
        Arc::make_mut(&mut state.parts.segments).splice(..count, rest);
        (state.parts.after, state.retention) = (up_to, retention);
        drop(state);
        dissolved.iter().try_for_each(|name| volume.remove(&name.to_string()))?;
        leaving.iter().try_for_each(|segment| match segment.name().to_string() {
            name if segment.is_damaged() => volume.quarantine(&name),
            name => volume.remove(&name),
        })
    }

    /// Copies the end of a segment, unless it is damaged. Until the base has moved, recovery takes it for a leftover.
    fn seal_rest(&self, parts: &Parts, after: Offset, last: Offset) -> io::Result<Option<Segment>> {
        let volume = &self.shared_state.volume;
        let mut scanner = Scanner::new(volume);
        let mut head = Head::new(after);
        let mut reached = after;
        while reached < last {
            reached = scanner.replay(parts, (reached, last), Kinds::ALL, &|_| true, |event| {
                // The cut may fall within a message, whose arrival must then be noted again.
                head.push(&Event { message: event.message.max(after + 1), ..event });
            })?;
        }
        let is_whole = scanner.gaps.is_empty() && head.outline.last == last;
        is_whole.then(|| Segment::seal(volume, &head)).transpose()
    }

    /// Limits the harm of damage before the base keeps it for good.
    fn mend(&self, base: &mut Base) {
        let (tables, Some(state)) = (&mut base.tables, self.shared_state.read()) else { return };
        for live in state.tables.sensors.iter() {
            let nameless = tables.sensors.get(live.info.id.index()).is_none_or(|row| row.info_offset == 0);
            if nameless && (1..=tables.offset).contains(&live.info_offset) {
                tables.describe(live.info.clone(), live.info_offset);
            }
        }
        // Nothing lost was dated much later than the arrivals that followed it.
        let horizon = state.tables.last_arrival.max(tables.last_arrival).plus(tables.max_future);
        tables.gaps.iter_mut().for_each(|gap| gap.to = gap.to.or(Some(horizon)));
    }

    /// Archives may hold several parts of one hour, so they can outgrow the table that they are a copy of. Then the
    /// cut-offs move. Returns the archives that the base has taken back, to be removed once it is saved.
    fn fit_archives(&self, base: &mut Base) -> io::Result<Vec<Name>> {
        let share = self.budget.limits.hour_bytes_max;
        let room = 2 * share;
        let mut dissolved = Vec::new();
        if self.archive_bytes_by_newest_hour(base).values().sum::<u64>() > room {
            // The oldest may be mostly below the cut-off, which is no reason to lose the rest of it.
            let oldest = hour_archives(base).into_iter().filter(|(newest, _)| base.cutoff.keeps(*newest)).min();
            if let Some((_, name)) = oldest.filter(|_| base.cutoff.hour > i32::MIN) {
                dissolved.extend(self.dissolve(base, name)?);
            }
            let uncut = base.cutoff;
            base.cutoff.cut_hours(self.archive_bytes_by_newest_hour(base), room, self.present()?);
            if base.cutoff != uncut {
                base.cutoff.hour_bytes_max = share;
            }
        }
        // One row from a clock that was ahead would otherwise keep its whole archive until that time has come.
        for (newest, name) in hour_archives(base) {
            if base.cutoff.skipped().contains(&newest) {
                dissolved.extend(self.dissolve(base, name)?);
            }
        }
        Ok(dissolved)
    }

    fn archive_bytes_by_newest_hour(&self, base: &Base) -> BTreeMap<i32, u64> {
        let mut bytes = BTreeMap::new();
        for (newest, name) in hour_archives(base).into_iter().filter(|(newest, _)| base.cutoff.keeps(*newest)) {
            *bytes.entry(newest).or_default() += self.shared_state.volume.allocated_bytes(&name.to_string());
        }
        bytes
    }

    /// Takes the rows of an archive that are still kept back into the base, unless all are, or it is damaged.
    fn dissolve(&self, base: &mut Base, name: Name) -> io::Result<Option<Name>> {
        let Ok(mut archive) = Base::read_archive(&self.shared_state.volume, name)? else { return Ok(None) };
        let rows = archive.rollups.hours.len();
        archive.rollups.cut(&base.cutoff);
        // A new archive at the same offset could take the name of this one while the stored base still needs it.
        let is_at_base = matches!(name, Name::Hours(offset, _) if offset == base.tables.offset);
        if archive.rollups.hours.len() == rows || is_at_base {
            return Ok(None);
        }
        base.rollups.merge(archive.rollups);
        base.archives.retain(|kept| *kept != name);
        Ok(Some(name))
    }

    /// The number of the oldest file that the writer is done with, and the last offset that points into it.
    pub fn oldest_wave_file(&self) -> Option<(Offset, Offset)> {
        let state = self.shared_state.read()?;
        state
            .waves
            .files
            .iter()
            .map(|(number, last)| (*number, *last))
            .find(|(number, _)| state.waves.active.is_none_or(|(active, _)| active != *number))
    }

    pub fn evict_waves(&mut self, number: Offset) -> io::Result<()> {
        let (shared_state, budget) = self.shared();
        let volume = &shared_state.volume;
        let state = shared_state.read().ok_or_else(closed)?;
        let definitions = state.tables.definitions.values().filter(|(_, definition)| definition.kind == Pin::KIND);
        let pins: Vec<Pin> =
            definitions.filter_map(|(_, pin)| serde_json::from_value(pin.body.clone()?).ok()).collect();
        let mut kept = state.waves.pinned.clone();
        drop(state);

        if !pins.is_empty() && kept.iter().all(|file| file.number != number) {
            let extracted = PinnedFile::extract(volume, number, budget.pinned_file_bytes_max(), |sensor, block| {
                let name = shared_state
                    .read()
                    .and_then(|state| Some(state.tables.sensors.get(sensor.index())?.info.name.clone()));
                name.is_some_and(|name| pins.iter().any(|pin| pin.covers(block) && pin.sensor.matches(&name)))
            })?;
            kept.extend(extracted.map(Arc::new));
        }
        let bytes = |file: &Arc<PinnedFile>| volume.allocated_bytes(&file.name().to_string());
        let mut excess = kept.iter().map(bytes).sum::<u64>().saturating_sub(budget.limits.pins_bytes);
        let mut doomed = vec![Name::Waves(number)];
        while excess > 0 && kept.len() > 1 {
            let oldest = kept.remove(0);
            excess = excess.saturating_sub(bytes(&oldest));
            doomed.push(oldest.name());
        }
        let mut state = shared_state.write().ok_or_else(closed)?;
        state.waves.files.remove(&number);
        state.waves.pinned = kept;
        drop(state);
        doomed.iter().try_for_each(|name| volume.remove(&name.to_string()))
    }
}

/// Each with its newest hour.
fn hour_archives(base: &Base) -> Vec<(i32, Name)> {
    let with_newest = |&name: &Name| match name {
        Name::Hours(_, newest) => Some((newest as i32, name)),
        _ => None,
    };
    base.archives.iter().filter_map(with_newest).collect()
}
