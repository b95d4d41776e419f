//! The `[store]` section, and the limits that follow from it.
//!
//! [`StoreSettings`] is what a person writes. [`Limits`] is what the engine works with, and tests set it directly.

use std::time::Duration;

use millrace_memory::Memory;
use millrace_model::Batch;
use millrace_model::settings::{Period, Problems, Size};
use serde::Deserialize;

use super::admission::AdmissionError;

const BUDGET_MIN: Size = Size(16 << 20);
const MEMORY_MIN: Size = Size(64 << 20);
const LOG_AGE_MAX: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// Everything on disk but waveform samples.
    pub readings_size: Size,
    pub waveforms_size: Size,
    /// The part of `waveforms_size` that pinned waveforms may take. A tenth by default.
    pub pins_size: Option<Size>,
    /// The part of `readings_size` that the rows of SQL views may take. A sixteenth by default.
    pub views_size: Option<Size>,
    /// One ceiling for all that bodies, answers, queries, feeds and per-sensor state hold at once.
    pub memory_size: Size,
    /// How long after their arrival events are evicted, even with room to spare.
    pub max_age: Option<Period>,
    /// The longest that a reading which nobody waits for stays uncommitted.
    pub sync_interval: Period,
    /// How many commits smaller than a page may be made each second, on average.
    pub small_syncs_per_second: f64,
    /// How far ahead of the gateway's clock a device's time is believed.
    pub max_future: Period,
    pub sensors_max: u32,
    /// Refuse to start if the data folder is on the root file system.
    pub require_mount: bool,
}

impl Default for StoreSettings {
    fn default() -> StoreSettings {
        StoreSettings {
            readings_size: Size(2 << 30),
            waveforms_size: Size(4 << 30),
            pins_size: None,
            views_size: None,
            memory_size: Size(Memory::SIZE_DEFAULT),
            max_age: None,
            sync_interval: Period::secs(1),
            small_syncs_per_second: 100.0,
            max_future: Period::secs(600),
            sensors_max: 100_000,
            require_mount: false,
        }
    }
}

impl StoreSettings {
    pub fn check(&self, problems: &mut Problems) {
        for (key, size) in [("readings_size", self.readings_size), ("waveforms_size", self.waveforms_size)] {
            if size < BUDGET_MIN {
                problems.add(key, format!("{key} is {size}, and must be at least {BUDGET_MIN}"));
            }
        }
        if let Some(pins) = self.pins_size.filter(|pins| pins.0 > self.waveforms_size.0 / 2) {
            problems.add("pins_size", format!("pins_size is {pins}, and may be at most half of waveforms_size"));
        }
        if let Some(views) = self.views_size.filter(|views| views.0 > self.readings_size.0 / 2) {
            problems.add("views_size", format!("views_size is {views}, and may be at most half of readings_size"));
        }
        if self.memory_size < MEMORY_MIN {
            let size = self.memory_size;
            problems.add("memory_size", format!("memory_size is {size}, and must be at least {MEMORY_MIN}"));
        }
        if self.max_age.is_some_and(|age| age < Period::secs(1)) {
            problems.add("max_age", "max_age must be at least 1s; leave it out to keep data as long as there is room");
        }
        if self.sync_interval > Period::secs(3600) {
            problems.add("sync_interval", "sync_interval may be at most 1h");
        }
        if !(self.small_syncs_per_second > 0.0 && self.small_syncs_per_second.is_finite()) {
            problems.add("small_syncs_per_second", "small_syncs_per_second must be a number above 0");
        }
        if self.sensors_max == 0 {
            problems.add("sensors_max", "sensors_max must be at least 1");
        }
    }
}

/// How the two budgets are shared out. `docs/operate/storage.md` explains the shares.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub readings_bytes: u64,
    pub waveforms_bytes: u64,
    pub pins_bytes: u64,
    pub views_bytes: u64,
    pub memory_bytes: u64,
    /// A log is sealed at this size, or at `log_readings_max`.
    pub log_bytes_max: u64,
    pub log_readings_max: u64,
    /// So many small segments become one, if they have at most `merged_bytes_max` together.
    pub merged_at_once: usize,
    pub merged_bytes_max: u64,
    pub wave_file_bytes_max: u64,
    pub hour_bytes_max: u64,
    pub alert_bytes_max: u64,
    pub catalog_bytes_max: u64,
    /// Rollups beyond this move from the base to an archive.
    pub inline_bytes_max: u64,
    /// A checkpoint is due with this many hourly rows in memory.
    pub fresh_hours_max: usize,
    pub max_age: Option<Duration>,
    pub max_future: Duration,
    pub sensors_max: usize,
}

impl Limits {
    pub fn new(settings: &StoreSettings) -> Limits {
        let readings = settings.readings_size.0;
        let waveforms = settings.waveforms_size.0;
        Limits {
            readings_bytes: readings,
            waveforms_bytes: waveforms,
            pins_bytes: settings.pins_size.map_or(waveforms / 10, |size| size.0),
            views_bytes: settings.views_size.map_or(readings / 16, |size| size.0),
            memory_bytes: settings.memory_size.0,
            log_bytes_max: (readings / 16).min(8 << 20),
            log_readings_max: (readings / 64).min(600_000),
            merged_at_once: 8,
            merged_bytes_max: (readings / 32).min(64 << 20),
            wave_file_bytes_max: (waveforms / 16).min(16 << 20),
            hour_bytes_max: readings / 12,
            alert_bytes_max: (readings / 64).min(64 << 20),
            catalog_bytes_max: readings / 16,
            inline_bytes_max: (readings / 128).min(1 << 20),
            fresh_hours_max: (readings >> 11).min(50_000) as usize,
            max_age: settings.max_age.map(|age| age.0),
            max_future: settings.max_future.0,
            sensors_max: settings.sensors_max as usize,
        }
    }

    /// Under `max_age`, a log is sealed at this age.
    pub(super) fn log_age_max(&self) -> Option<Duration> {
        self.max_age.map(|age| (age / 8).min(LOG_AGE_MAX))
    }

    /// Whether a batch can be stored within the budget at all. It commits whole, so its log and its segment must both fit.
    pub(super) fn check_batch(&self, batch: &Batch) -> Result<(), AdmissionError> {
        let readings_max = self.readings_bytes / 64;
        if batch.len() as u64 > readings_max {
            return Err(AdmissionError::TooManyReadings { readings_max });
        }
        Ok(())
    }
}
