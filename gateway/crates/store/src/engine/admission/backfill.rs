//! Backfill must not push out live data: a forecast of what a batch of old readings would evict.
//!
//! The ring evicts in the order of arrival, so a long import would otherwise take the newest live readings first. The
//! forecast errs towards refusing, since `evict` overrides a refusal and nothing undoes an eviction.

use std::time::Duration;

use millrace_model::codec::Put;
use millrace_model::{Batch, NewReading, Offset, Time};

use crate::engine::inlet::StoreError;
use crate::engine::maintenance::{Budget, SpaceNeeded};
use crate::engine::signal::Wave;
use crate::stream::Outline;
use crate::stream::files::Name;
use crate::tables::{SharedState, State};

/// Readings that arrived within this are guarded.
const GUARDED: Duration = Duration::from_secs(86_400);
/// What a reading takes in a frame besides its time and value.
const READING_OVERHEAD_BYTES: u64 = 3;
/// What a text reading takes there besides those and its text.
const FINGERPRINT_BYTES: u64 = 10;
/// About what a waveform takes there, with its peak and features.
const BLOCK_BYTES: u64 = 256;

/// What a batch would add to the store.
#[derive(Debug)]
pub struct Backfill {
    need: SpaceNeeded,
    hour_rows: u64,
    oldest: Time,
}

impl Backfill {
    /// `None` if it needs no check. `is_new` picks the readings that are no repeats, by their place in the batch.
    pub fn of(batch: &Batch, waves: &[Wave], is_new: impl Fn(usize) -> bool) -> Option<Backfill> {
        if !batch.is_backfill || batch.evict {
            return None;
        }
        let mut backfill = Backfill { need: SpaceNeeded::default(), hour_rows: 0, oldest: Time::MAX };
        let mut hour_by_label = vec![None; batch.labels().count()];
        let mut previous = Time(0);
        let mut encoded = Vec::new();
        for (index, item) in batch.items().enumerate() {
            if !is_new(index) {
                continue;
            }
            let text = item.new_text();
            let reading = item.reading().or_else(|| text.map(|text| NewReading::new(text.time, 0.0)));
            let Some(NewReading { time: Some(time), value, .. }) = reading else { continue };
            backfill.need.frame_bytes += text.map_or(0, |text| text.text.len() as u64 + FINGERPRINT_BYTES);
            encoded.clear();
            encoded.time(time, previous);
            encoded.value(value);
            backfill.need.frame_bytes += encoded.len() as u64 + READING_OVERHEAD_BYTES;

            // An upper bound: a sensor that comes back to an hour counts again.
            let earlier_hour = hour_by_label[item.label.index()].replace(time.hour());
            backfill.hour_rows += u64::from(earlier_hour != Some(time.hour()));
            backfill.oldest = backfill.oldest.min(time);
            previous = time;
        }
        for wave in waves {
            if let Wave::New(new) = wave {
                backfill.need.frame_bytes += BLOCK_BYTES;
                backfill.need.sample_bytes += new.packed.len() as u64;
                backfill.oldest = backfill.oldest.min(new.block.time);
            }
        }
        (backfill.oldest < Time::MAX).then_some(backfill)
    }

    /// Refuses it if newer readings or samples that arrived in the last day would have to go. `waiting` is what the
    /// next commit holds already.
    pub fn check(
        mut self,
        shared_state: &SharedState,
        budget: &Budget,
        waiting: SpaceNeeded,
        now: Time,
    ) -> Result<(), StoreError> {
        self.need.frame_bytes += waiting.frame_bytes;
        if self.need.sample_bytes > 0 {
            self.need.sample_bytes += waiting.sample_bytes;
        }
        let Some(state) = shared_state.read() else { return Ok(()) };
        let refuse = |what: &str, key: &str| {
            Err(StoreError::WouldEvict(format!(
                "this history would evict newer {what} that arrived in the last day: raise {key}, or allow it with evict=true"
            )))
        };
        let readings_up_to = self.readings_evicted_up_to(shared_state, budget, &state);
        if self.guards_any_up_to(&state, readings_up_to, now) {
            return refuse("readings", "readings_size");
        }
        let samples_up_to = self.samples_evicted_up_to(shared_state, budget, &state);
        if self.guards_any_up_to(&state, samples_up_to, now) {
            return refuse("waveforms", "waveforms_size");
        }
        Ok(())
    }

    fn readings_evicted_up_to(&self, shared_state: &SharedState, budget: &Budget, state: &State) -> Offset {
        let volume = &shared_state.volume;
        let excess = budget.readings_excess_after(volume, state, self.need.frame_bytes, self.hour_rows);
        let mut wanted = budget.bytes_to_evict(volume, excess);
        let mut up_to = 0;
        for segment in state.parts.segments.iter() {
            if wanted == 0 {
                break;
            }
            wanted = wanted.saturating_sub(volume.allocated_bytes(&segment.name().to_string()));
            up_to = segment.outline.last;
        }
        // The logs go too, once they are sealed.
        if wanted > 0 { state.tables.offset } else { up_to }
    }

    fn samples_evicted_up_to(&self, shared_state: &SharedState, budget: &Budget, state: &State) -> Offset {
        if self.need.sample_bytes == 0 {
            return 0;
        }
        let volume = &shared_state.volume;
        let mut wanted = budget.waveforms_excess(volume, self.need.sample_bytes + budget.samples_kept_free());
        let mut up_to = 0;
        for (&number, &last) in &state.waves.files {
            if wanted == 0 {
                break;
            }
            wanted = wanted.saturating_sub(volume.allocated_bytes(&Name::Waves(number).to_string()));
            up_to = last;
        }
        up_to
    }

    /// Whether evicting up to this offset would take recent arrivals that are newer than the batch.
    fn guards_any_up_to(&self, state: &State, up_to: Offset, now: Time) -> bool {
        let is_guarded = |outline: &Outline| {
            // What arrived while the clock was not set may have come a minute ago.
            let is_recent = outline.arrivals.is_empty() || now.since(outline.arrivals.max) < GUARDED;
            outline.after < up_to && is_recent && outline.facts.times.max > self.oldest
        };
        up_to > 0 && state.parts.iter().any(|part| part.outline(is_guarded))
    }
}
