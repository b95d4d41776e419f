//! The disk as a ring: the oldest data goes, in the order of arrival.
//!
//! The base is the fold of all that has been evicted, so the base and the retained stream together rebuild the tables.
//! A segment is therefore folded into the base, and the base saved, before the segment is removed. Likewise, pinned
//! blocks are copied out of a waveform file before it goes. A crash in between leaves a spare file, and loses nothing.

use std::io;
use std::sync::Arc;

use millrace_derive::Moment;
use millrace_model::{DefinitionKind, Event, Gap, Kinds, Offset, PinDefinition, Span};
use millrace_status::Throttle;

use super::SpaceNeeded;
use super::{Maintenance, closed};
use crate::stream::files::Name;
use crate::stream::{Head, Parts, PinnedFile, Scanner, Segment};
use crate::tables::{Base, Retention, RetentionCutoff};

impl Maintenance {
    pub(super) fn evict(&mut self, now: Moment, need: SpaceNeeded) -> io::Result<()> {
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
        let volume = &shared_state.volume;
        let limits = &budget.limits;
        loop {
            let state = shared_state.read().ok_or_else(closed)?;
            // Room for the rest of the active log too, so that the writer seldom has to wait for it.
            let rest_of_log = limits.log_bytes_max.saturating_sub(state.log_bytes).min(limits.log_bytes_max / 2);
            let coming = need.frame_bytes.max(rest_of_log);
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
        let is_over_budget = volume.usage().readings > limits.readings_bytes;
        if is_over_budget && LOG.allow().is_some() {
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
            // Samples whose events are gone cannot be asked for, so they go even with room to spare.
            let is_orphaned = shared_state.read().is_some_and(|state| last <= state.parts.after);
            let coming = need.sample_bytes.max(budget.samples_kept_free());
            if !is_orphaned && budget.waveforms_excess(volume, coming) == 0 {
                break;
            }
            self.evict_waves(number)?;
        }
        Ok(())
    }

    /// Folds the oldest `count` segments into the base, gives it these cut-offs, and removes the segments.
    pub fn rebase(&mut self, count: usize, cutoff: RetentionCutoff) -> io::Result<()> {
        let parts = self.shared_state.read().ok_or_else(closed)?.parts.clone();
        let up_to = parts.segments[..count].last().map_or(parts.after, |segment| segment.outline.last);
        self.rebase_at(up_to, cutoff)
    }

    /// Moves the base on to `up_to`. If that lies within a segment, the rest of it becomes a segment of its own.
    fn rebase_at(&mut self, up_to: Offset, cutoff: RetentionCutoff) -> io::Result<()> {
        let (shared_state, budget) = self.shared();
        let volume = &shared_state.volume;
        let state = shared_state.read().ok_or_else(closed)?;
        let parts = state.parts.clone();
        let retention = state.retention.clone();
        let checkpointed = state.tables.checkpointed;
        drop(state);
        debug_assert!(up_to >= parts.after, "the base never moves back");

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

        let mut base = self.load_base(parts.after, &retention)?;
        let mut scanner = Scanner::new(volume);
        while base.tables.offset < up_to {
            base.tables.replay(&mut scanner, &parts, up_to)?;
            base.collect_rollups(&cutoff);
        }
        drop(scanner);
        self.contain_damage(&mut base);
        base.cutoff = cutoff;
        let merged_archives = self.fit_archives(&mut base)?;
        // From here on, a recovery takes the leaving segments for leftovers.
        let retention = Arc::new(base.save(volume, budget.limits.inline_bytes_max)?);

        let mut state = shared_state.write().ok_or_else(closed)?;
        Arc::make_mut(&mut state.parts.segments).splice(..count, rest);
        state.parts.after = up_to;
        state.tables.forget_amendments(up_to);
        state.retention = retention;
        drop(state);

        for name in merged_archives {
            volume.remove(&name.to_string())?;
        }
        self.remove_segments(leaving)
    }

    /// One in which damage has been met is set aside instead.
    pub(super) fn remove_segments(&self, segments: &[Arc<Segment>]) -> io::Result<()> {
        let volume = &self.shared_state.volume;
        for segment in segments {
            let name = segment.name().to_string();
            if segment.is_damaged() {
                volume.quarantine(&name)?;
            } else {
                volume.remove(&name)?;
            }
        }
        Ok(())
    }

    /// The stored base, which ends at `offset`. If it is damaged, an empty one that reports all before as a gap.
    fn load_base(&self, offset: Offset, retention: &Retention) -> io::Result<Base> {
        let volume = &self.shared_state.volume;
        let max_future = self.budget.limits.max_future;
        if let Ok(base) = Base::load(volume, max_future)? {
            return Ok(base);
        }

        let mut base = Base::empty(max_future);
        base.tables.offset = offset;
        base.archives = retention.archives.clone();
        // Before the first eviction there is no base to lose.
        if offset > 0 {
            tracing::error!("the base is damaged: what eviction had left of its events cannot be rebuilt");
            base.tables.gaps.push(Gap::new(1, offset, Span::ALL));
            let name = Name::Base.to_string();
            if volume.open_if_present(&name)?.is_some() {
                volume.quarantine(&name)?;
            }
        }
        Ok(base)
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
    fn contain_damage(&self, base: &mut Base) {
        let Some(state) = self.shared_state.read() else { return };
        let tables = &mut base.tables;
        // The live tables may still know a sensor whose description the stream has lost.
        for live in state.tables.sensors.iter() {
            let nameless = tables.sensors.get(live.info.id.index()).is_none_or(|row| row.info_offset == 0);
            if nameless && (1..=tables.offset).contains(&live.info_offset) {
                tables.describe(live.info.clone(), live.info_offset);
            }
        }
        // Nothing lost was dated much later than the arrivals that followed it.
        let horizon = state.tables.last_arrival.max(tables.last_arrival).plus(tables.max_future);
        for gap in &mut tables.gaps {
            gap.to.get_or_insert(horizon);
        }
    }

    /// The number of the oldest file that the writer is done with, and the last offset that points into it.
    pub fn oldest_wave_file(&self) -> Option<(Offset, Offset)> {
        let state = self.shared_state.read()?;
        let active = state.waves.active.map(|(number, _)| number);
        let (&number, &last) = state.waves.files.iter().find(|(number, _)| Some(**number) != active)?;
        Some((number, last))
    }

    /// Removes a waveform file, keeping its pinned blocks. Past `pins_size`, the oldest pinned files go too.
    pub fn evict_waves(&mut self, number: Offset) -> io::Result<()> {
        let (shared_state, budget) = self.shared();
        let volume = &shared_state.volume;
        let state = shared_state.read().ok_or_else(closed)?;
        let mut pins = Vec::new();
        for (_, definition) in state.tables.definitions.values().filter(|(_, it)| it.kind == DefinitionKind::Pin) {
            match PinDefinition::read(definition) {
                Ok(pin) => pins.extend(pin),
                Err(error) => tracing::error!("waveforms are evicted without regard to one pin: {error}"),
            }
        }
        let mut pinned = state.waves.pinned.clone();
        drop(state);

        // A crash may have come between the extraction and the removal.
        let is_extracted = pinned.iter().any(|file| file.number == number);
        if !pins.is_empty() && !is_extracted {
            let extracted = PinnedFile::extract(volume, number, budget.pinned_file_bytes_max(), |sensor, block| {
                let name = shared_state
                    .read()
                    .and_then(|state| Some(state.tables.sensors.get(sensor.index())?.info.name.clone()));
                name.is_some_and(|name| pins.iter().any(|pin| pin.covers(&name, block)))
            })?;
            pinned.extend(extracted.map(Arc::new));
        }

        let bytes = |file: &Arc<PinnedFile>| volume.allocated_bytes(&file.name().to_string());
        let mut excess = pinned.iter().map(bytes).sum::<u64>().saturating_sub(budget.limits.pins_bytes);
        let mut leaving = vec![Name::Waves(number)];
        while excess > 0 && pinned.len() > 1 {
            let oldest = pinned.remove(0);
            excess = excess.saturating_sub(bytes(&oldest));
            leaving.push(oldest.name());
        }

        // Readers stop looking for the files before they go.
        let mut state = shared_state.write().ok_or_else(closed)?;
        state.waves.files.remove(&number);
        state.waves.pinned = pinned;
        drop(state);
        leaving.iter().try_for_each(|name| volume.remove(&name.to_string()))
    }
}
