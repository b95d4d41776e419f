//! The disk as a ring. A segment is folded into the base before it goes, and a waveform file gives up what is pinned.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::budget::Need;
use super::keeper::{Keeper, closed};
use crate::derive::Moment;
use crate::model::{Gap, Offset, SharedSort, Span, Time};
use crate::status::Throttle;
use crate::stream::files::Name;
use crate::stream::{Kept, Parts, Pin, Scanner};
use crate::tables::{Base, Floors};

/// A clock that jumps years ahead must not age the whole store away, so no step of it counts for more than this.
const AGE_STEP_MAX: Duration = Duration::from_secs(2 * 86_400);

/// How many of the oldest segments had their last arrival more than `max_age` ago.
fn expired(parts: &Parts, now: Moment, max_age: Duration) -> usize {
    if now.arrived < Time::GATEWAY_CLOCK_MIN {
        return 0;
    }
    // A long silence is real if the process has been there to see it.
    let (mut later, mut step_max, mut age) = (now.arrived, AGE_STEP_MAX.max(now.uptime), Duration::ZERO);
    let mut older = parts.segments.len() + parts.heads.len();
    for part in parts.iter().rev() {
        if let Some(arrived) = part.outline(|outline| (!outline.arrivals.is_empty()).then_some(outline.last_arrival)) {
            age += later.since(arrived).min(step_max);
            (later, step_max) = (arrived, AGE_STEP_MAX);
            if age > max_age && now.arrived.since(arrived) > max_age {
                break;
            }
        }
        older -= 1;
    }
    older.min(parts.segments.len())
}

impl Keeper {
    pub(super) fn evict(&mut self, now: Moment, need: Need) -> io::Result<()> {
        static LOG: Throttle = Throttle::new();
        let (published, budget) = self.shared();
        let (volume, limits) = (&published.volume, &budget.limits);
        loop {
            let state = published.read().ok_or_else(closed)?;
            // Room for the rest of the active log too, so that the writer seldom has to wait for it.
            let coming = need
                .frame_bytes
                .max(limits.log_bytes_max.saturating_sub(state.log_bytes).min(limits.log_bytes_max / 2));
            let excess = budget.readings_excess(volume, &state, coming);
            // Each eviction rewrites the base, so it should free several times as much.
            let mut wanted =
                if excess > 0 { excess.max(2 * volume.allocated_bytes(&Name::Base.to_string())) } else { 0 };
            let for_room = state.parts.segments.iter().take_while(|segment| {
                let still_wanted = wanted > 0;
                wanted = wanted.saturating_sub(volume.allocated_bytes(&segment.name().to_string()));
                still_wanted
            });
            let count = for_room.count().max(limits.max_age.map_or(0, |age| expired(&state.parts, now, age)));
            let floors = state.retention.floors;
            drop(state);
            if count > 0 {
                self.rebase(count, floors)?;
                continue;
            }
            if volume.usage().readings > limits.readings_bytes && LOG.allow().is_some() {
                tracing::warn!("nothing is left to evict, and the data folder is over readings_size: raise it");
            }
            break;
        }
        while let Some((number, last)) = self.oldest_wave_file() {
            let orphaned = published.read().is_some_and(|state| last <= state.parts.after);
            if !orphaned && budget.waveforms_excess(volume, need.sample_bytes.max(limits.wave_file_bytes_max / 2)) == 0
            {
                break;
            }
            self.evict_waves(number)?;
        }
        Ok(())
    }

    /// Folds the oldest `count` segments into the base, gives it these floors, and removes the segments.
    pub(super) fn rebase(&mut self, count: usize, floors: Floors) -> io::Result<()> {
        let (published, budget) = self.shared();
        let (volume, limits) = (&published.volume, &budget.limits);
        let state = published.read().ok_or_else(closed)?;
        let (parts, retention, checkpointed) =
            (state.parts.clone(), state.retention.clone(), state.tables.checkpointed);
        drop(state);
        let leaving = &parts.segments[..count];
        let up_to = leaving.last().map_or(parts.after, |segment| segment.outline.last);
        if checkpointed < up_to {
            // Otherwise the next start would have to rebuild the tables. It may move the floors.
            self.checkpoint()?;
            let floors = published.read().ok_or_else(closed)?.retention.floors;
            return self.rebase(count, floors);
        }

        let mut base = Base::load(volume, limits.max_future)?.or_else(|_| {
            let mut base = Base::empty(limits.max_future);
            (base.tables.offset, base.archives) = (parts.after, retention.archives.clone());
            if parts.after > 0 {
                tracing::error!("the base is damaged: what eviction had left of its events cannot be rebuilt");
                base.tables.gaps.push(Gap::new(1, parts.after, Span::ALL));
                volume
                    .open_if_present(&Name::Base.to_string())?
                    .map(|_| volume.set_aside(&Name::Base.to_string()))
                    .transpose()?;
            }
            io::Result::Ok(base)
        })?;
        let mut scanner = Scanner::new(volume);
        while base.tables.offset < up_to {
            base.tables.replay(&mut scanner, &parts, up_to)?;
            base.set_history_aside(&floors);
        }
        drop(scanner);
        self.mend(&mut base);
        base.floors = self.within_archive_share(&base.archives, floors);
        let retention = Arc::new(base.save(volume, limits.inline_bytes_max)?);

        let mut state = published.write().ok_or_else(closed)?;
        Arc::make_mut(&mut state.parts.segments).drain(..count);
        (state.parts.after, state.retention) = (up_to, retention);
        drop(state);
        leaving.iter().try_for_each(|segment| match segment.name().to_string() {
            name if segment.is_damaged() => volume.set_aside(&name),
            name => volume.remove(&name),
        })
    }

    /// Limits the harm of damage before the base keeps it for good.
    fn mend(&self, base: &mut Base) {
        let (tables, Some(state)) = (&mut base.tables, self.published.read()) else { return };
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

    /// Archives may hold several parts of one hour, so they can outgrow the table that they are a copy of.
    fn within_archive_share(&self, archives: &[Name], mut floors: Floors) -> Floors {
        let newest_hours = archives.iter().filter_map(|name| match name {
            Name::Hours(_, newest) => Some((*newest as i32, self.published.volume.allocated_bytes(&name.to_string()))),
            _ => None,
        });
        let (mut files, mut kept) = (newest_hours.collect::<Vec<_>>(), 0);
        files.shared_sort();
        for (newest, bytes) in files.into_iter().rev() {
            kept += bytes;
            if kept > 2 * self.budget.limits.hour_bytes_max {
                floors.hour = floors.hour.max(newest + 1);
            }
        }
        floors
    }

    /// The number of the oldest file that the writer is done with, and the last offset that points into it.
    pub(super) fn oldest_wave_file(&self) -> Option<(Offset, Offset)> {
        let state = self.published.read()?;
        state
            .waves
            .files
            .iter()
            .map(|(number, last)| (*number, *last))
            .find(|(number, _)| state.waves.active.is_none_or(|(active, _)| active != *number))
    }

    pub(super) fn evict_waves(&mut self, number: Offset) -> io::Result<()> {
        let (published, budget) = self.shared();
        let volume = &published.volume;
        let state = published.read().ok_or_else(closed)?;
        let definitions = state.tables.definitions.values().filter(|(_, definition)| definition.kind == Pin::KIND);
        let pins: Vec<Pin> =
            definitions.filter_map(|(_, pin)| serde_json::from_value(pin.body.clone()?).ok()).collect();
        let mut kept = state.waves.kept.clone();
        drop(state);

        if !pins.is_empty() && kept.iter().all(|file| file.number != number) {
            let extracted = Kept::extract(volume, number, budget.kept_file_bytes_max(), |sensor, block| {
                let name = published
                    .read()
                    .and_then(|state| Some(state.tables.sensors.get(sensor.index())?.info.name.clone()));
                name.is_some_and(|name| pins.iter().any(|pin| pin.covers(block) && pin.sensor.matches(&name)))
            })?;
            kept.extend(extracted.map(Arc::new));
        }
        let bytes = |file: &Arc<Kept>| volume.allocated_bytes(&file.name().to_string());
        let mut excess = kept.iter().map(bytes).sum::<u64>().saturating_sub(budget.limits.pins_bytes);
        let mut doomed = vec![Name::Waves(number)];
        while excess > 0 && kept.len() > 1 {
            let oldest = kept.remove(0);
            excess = excess.saturating_sub(bytes(&oldest));
            doomed.push(oldest.name());
        }
        let mut state = published.write().ok_or_else(closed)?;
        state.waves.files.remove(&number);
        state.waves.kept = kept;
        drop(state);
        doomed.iter().try_for_each(|name| volume.remove(&name.to_string()))
    }
}
