//! Whether the disk has room: what the files hold, plus what the work already promised may add, against each budget.
//!
//! The budgets hold at every instant, also while a log and its segment, or two bases, stand side by side. So the room
//! for such work is kept free beforehand. This module only estimates, and errs high. `eviction` makes the room.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::disk::{PAGE_BYTES, Usage, Volume};
use crate::engine::settings::Limits;
use crate::stream::files::Name;
use crate::tables::{Rollups, SharedState, State, TableFile};

/// For the folder itself, small files, and redb's own pages.
const SLACK_BYTES: u64 = 384 << 10;
/// For the headers of waveform files.
const WAVEFORMS_SLACK_BYTES: u64 = 16 << 10;
/// However full the disk, the store may keep this much of each kind.
const CEILING_BYTES_MIN: u64 = 16 << 20;

/// What a commit is about to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpaceNeeded {
    pub frame_bytes: u64,
    pub sample_bytes: u64,
}

#[derive(Debug)]
pub struct Budget {
    pub limits: Limits,
    /// Set while the disk is nearly full: the store then stops growing, and the ring turns where it is.
    ceiling: Mutex<Option<Usage>>,
    base_name: String,
    /// What a journal is about to write.
    pub promised_bytes: AtomicU64,
}

fn sealed_bytes(volume: &Volume, state: &State) -> u64 {
    volume.usage().readings.saturating_sub(state.log_bytes + state.frozen_log_bytes)
}

impl Budget {
    pub fn new(limits: Limits) -> Budget {
        Budget { limits, ceiling: Mutex::new(None), base_name: Name::Base.to_string(), promised_bytes: 0.into() }
    }

    /// The ceiling never falls. If it did, another program that fills the disk would evict everything.
    pub fn watch_free_space(&self, volume: &Volume) -> io::Result<()> {
        let Limits { log_bytes_max, wave_file_bytes_max, .. } = self.limits;
        let margin = 8 * log_bytes_max + 2 * wave_file_bytes_max;
        let free = volume.free_bytes()?;
        let usage = volume.usage();

        let mut ceiling = self.ceiling.lock();
        if free < margin && ceiling.is_none() {
            tracing::warn!(
                free_bytes = free,
                "the disk is nearly full: the store stops growing and evicts its oldest data"
            );
            let readings = usage.readings.max(CEILING_BYTES_MIN);
            let waveforms = usage.waveforms.max(CEILING_BYTES_MIN);
            *ceiling = Some(Usage { readings, waveforms, ..usage });
        } else if free > 2 * margin {
            *ceiling = None;
        }
        Ok(())
    }

    pub fn disk_is_nearly_full(&self) -> bool {
        self.ceiling.lock().is_some()
    }

    pub fn fits(&self, shared_state: &SharedState, need: SpaceNeeded) -> bool {
        let volume = &shared_state.volume;
        shared_state.read().is_some_and(|state| self.readings_excess(volume, &state, need.frame_bytes) == 0)
            && (need.sample_bytes == 0 || self.waveforms_excess(volume, need.sample_bytes) == 0)
    }

    /// By how much `readings_size` could be passed if the log grew by `frame_bytes`.
    pub fn readings_excess(&self, volume: &Volume, state: &State, frame_bytes: u64) -> u64 {
        self.excess(volume, state, frame_bytes, 0)
    }

    /// The most that maintenance will want to evict once such a frame is committed, with so many new hourly rows.
    pub fn readings_excess_after(&self, volume: &Volume, state: &State, frame_bytes: u64, hour_rows: u64) -> u64 {
        self.excess(volume, state, frame_bytes + self.limits.log_bytes_max / 2, hour_rows)
    }

    /// Each eviction rewrites the base, so it should free several times as much.
    pub fn bytes_to_evict(&self, volume: &Volume, excess: u64) -> u64 {
        if excess > 0 { excess.max(2 * volume.allocated_bytes(&self.base_name)) } else { 0 }
    }

    /// What eviction leaves free for the samples to come.
    pub fn samples_kept_free(&self) -> u64 {
        self.limits.wave_file_bytes_max / 2
    }

    /// By how much the segments can still grow before the oldest is evicted.
    pub fn readings_room(&self, volume: &Volume, state: &State) -> u64 {
        // Eviction keeps room for half a log.
        let peak = self.peak(volume, state, self.limits.log_bytes_max / 2, 0);
        let in_budget = self.limits.readings_bytes.saturating_sub(peak);
        let under = |ceiling: Usage| ceiling.readings.saturating_sub(sealed_bytes(volume, state));
        in_budget.min(self.ceiling.lock().map_or(u64::MAX, under))
    }

    /// The same for the samples.
    pub fn waveforms_room(&self, volume: &Volume) -> u64 {
        let held = volume.usage().waveforms;
        let peak = held + self.samples_kept_free() + self.waveforms_working_bytes();
        let in_budget = self.limits.waveforms_bytes.saturating_sub(peak);
        in_budget.min(self.ceiling.lock().map_or(u64::MAX, |ceiling| ceiling.waveforms.saturating_sub(held)))
    }

    /// `later_rows` are hourly rows that a checkpoint will have stored by the time that the room is needed.
    fn excess(&self, volume: &Volume, state: &State, frame_bytes: u64, later_rows: u64) -> u64 {
        let over_budget = self.peak(volume, state, frame_bytes, later_rows).saturating_sub(self.limits.readings_bytes);
        let sealed = sealed_bytes(volume, state);
        let over_ceiling = self.ceiling.lock().map_or(0, |ceiling| sealed.saturating_sub(ceiling.readings));
        over_budget.max(over_ceiling)
    }

    /// The most of `readings_size` that the files and the promised work can take.
    fn peak(&self, volume: &Volume, state: &State, frame_bytes: u64, later_rows: u64) -> u64 {
        let limits = &self.limits;
        let usage = volume.usage();
        let written_logs = state.log_bytes + state.frozen_log_bytes;

        // Quarantined files are never deleted, so they are not allowed to crowd out everything else.
        let quarantined = usage.damaged.min(limits.readings_bytes / 4);
        let held = usage.readings + quarantined + frame_bytes + self.promised_bytes.load(Relaxed);
        // A segment is written before its log goes, and is at worst a little larger.
        let logs = written_logs + frame_bytes;
        let sealing = logs + logs / 4;
        let checkpoint = self.checkpoint_bytes(volume, state, frame_bytes, later_rows);
        // The new base stands beside the old, and a segment's hourly rows may outweigh it.
        let eviction = volume.allocated_bytes(&self.base_name) + self.rollups_bytes_max().min(8 * limits.log_bytes_max);
        held + sealing + checkpoint + eviction + SLACK_BYTES
    }

    /// By how much the next checkpoint may grow the table file. redb copies each page that it changes, and fills pages
    /// by half.
    fn checkpoint_bytes(&self, volume: &Volume, state: &State, frame_bytes: u64, later_rows: u64) -> u64 {
        let tables = &state.tables;
        let rollups_max = self.rollups_bytes_max();
        let table_bytes = volume.allocated_bytes(TableFile::NAME);

        let flushing_hours = state.flushing.as_ref().map_or(0, |checkpoint| checkpoint.rollups.hours.len());
        let fresh_hours = (tables.fresh_hour_count() + flushing_hours) as u64;
        // At worst, every four bytes of the frame are a reading in an hour of its own.
        let hour_bytes = (fresh_hours + frame_bytes / 4) * Rollups::HOUR_ROW_BYTES;
        let alert_bytes = tables.fresh_alerts.len() as u64 * Rollups::ALERT_ROW_BYTES;
        let new_rows = (hour_bytes + alert_bytes).min(rollups_max);

        let room_to_grow = (2 * rollups_max).saturating_sub(table_bytes);
        let grown = (2 * later_rows * Rollups::HOUR_ROW_BYTES).min(room_to_grow);
        // Moving staged hours and cutting old ones each change a page of every sensor.
        let changed_pages = fresh_hours + later_rows + 2 * tables.sensors.count() as u64;
        let copied = (table_bytes + grown).min(2 * rollups_max).min(changed_pages * PAGE_BYTES);

        3 * tables.catalog_bytes + 2 * (new_rows + tables.fresh_journal_bytes as u64) + copied + grown
    }

    fn rollups_bytes_max(&self) -> u64 {
        self.limits.hour_bytes_max + self.limits.alert_bytes_max
    }

    /// The most that is pinned out of one waveform file.
    pub fn pinned_file_bytes_max(&self) -> u64 {
        self.limits.pins_bytes.min(2 * self.limits.wave_file_bytes_max)
    }

    /// Pinned blocks are copied out of a waveform file before it goes.
    fn waveforms_working_bytes(&self) -> u64 {
        self.pinned_file_bytes_max() + WAVEFORMS_SLACK_BYTES
    }

    /// By how much `waveforms_size` could be passed if the samples grew by `sample_bytes`.
    pub fn waveforms_excess(&self, volume: &Volume, sample_bytes: u64) -> u64 {
        let held = volume.usage().waveforms;
        let peak = held + sample_bytes + self.waveforms_working_bytes();
        let over_budget = peak.saturating_sub(self.limits.waveforms_bytes);
        let over_ceiling = self.ceiling.lock().map_or(0, |ceiling| held.saturating_sub(ceiling.waveforms));
        over_budget.max(over_ceiling)
    }
}
