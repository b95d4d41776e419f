//! A waveform's usual level at each speed: the median of its first windows near that speed, in decibels.
//!
//! Speeds are sorted into narrow steps. Each keeps a few levels, spread evenly over its windows, and stops learning once
//! the machine has run there for the rule's `learn`. So wear that takes months never becomes the usual.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::settings::Period;
use serde::{Deserialize, Serialize};

use super::baseline::middle;
use super::learning::LearningClock;

/// One step of speed is this many times the one below.
const SPEED_STEP: f64 = 1.04;
/// A level is compared with those from this many steps to each side, which is 10% in all.
const STEPS_POOLED: i32 = 2;
/// Enough for a top speed of 150 times the lowest.
const STEPS_MAX: usize = 128;
const SAMPLES_MAX: usize = 16;
/// Fewer have no median to speak of.
const SAMPLES_MIN: usize = 3;
const SAVED_AT_WINDOWS: [u64; 3] = [SAMPLES_MIN as u64, 16, 256];
const SAMPLES_PER_DB: f64 = 100.0;

/// The stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedLevels {
    /// In order of speed.
    speeds: Vec<Speed>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Speed {
    /// The power of [`SPEED_STEP`] that its rpm is. A fixed speed is 0.
    step: i32,
    learned: Period,
    windows: u64,
    /// Every so many windows give a sample.
    stride: u64,
    /// In hundredths of a decibel over the sensor's unit.
    samples: Vec<i32>,
}

#[derive(Clone, Debug, Default)]
pub struct Levels {
    /// Shared, since a copy of the levels is made for each commit and few windows change them.
    speeds: Arc<BTreeMap<i32, Speed>>,
    clock: LearningClock,
    /// Some speed has been learned so much better that it is worth a write, however little time that took.
    has_news: bool,
}

fn step_of(rpm: Option<f64>) -> i32 {
    rpm.map_or(0, |rpm| rpm.max(1.0).log(SPEED_STEP).round() as i32)
}

impl Levels {
    pub fn restore(stored: &LearnedLevels, previous: Option<Duration>) -> Levels {
        let learned = stored.speeds.iter().map(|speed| speed.learned.0).sum();
        let speeds = stored.speeds.iter().map(|speed| (speed.step, speed.clone())).collect();
        Levels { speeds: Arc::new(speeds), clock: LearningClock::restored(learned, previous), has_news: false }
    }

    /// What to store, when enough has been learned since the last time to be worth a write.
    pub fn save(&mut self, learn: Duration) -> Option<LearnedLevels> {
        let is_due = self.clock.take_save(learn);
        let has_news = std::mem::take(&mut self.has_news);
        (is_due || has_news).then(|| LearnedLevels { speeds: self.speeds.values().cloned().collect() })
    }

    /// At all speeds together.
    pub fn learned(&self) -> Duration {
        self.clock.learned()
    }

    /// In the sensor's unit. `None` if too few windows have been seen near that speed.
    pub fn usual(&self, rpm: Option<f64>) -> Option<f64> {
        let step = step_of(rpm);
        let near = self.speeds.range(step - STEPS_POOLED..=step + STEPS_POOLED);
        let mut samples = Vec::from_iter(near.flat_map(|(_, speed)| &speed.samples).map(|&sample| f64::from(sample)));
        if samples.len() < SAMPLES_MIN {
            return None;
        }
        let median = middle(&mut samples)?;
        Some(10f64.powf(median / SAMPLES_PER_DB / 20.0))
    }

    /// The time until the next window is no time spent learning.
    pub fn pause(&mut self) {
        self.clock.pause();
    }

    pub fn learn(&mut self, learn: Duration, time: Duration, rpm: Option<f64>, level: f64) {
        let step = step_of(rpm);
        let is_done = match self.speeds.get(&step) {
            Some(speed) => speed.learned.0 >= learn && speed.samples.len() >= SAMPLES_MIN,
            None => self.speeds.len() >= STEPS_MAX,
        };
        if is_done || level <= 0.0 {
            return self.pause();
        }
        let speed =
            Arc::make_mut(&mut self.speeds).entry(step).or_insert(Speed { step, stride: 1, ..Speed::default() });
        speed.learned.0 += self.clock.advance(learn, time);
        if speed.windows.is_multiple_of(speed.stride) {
            if speed.samples.len() == SAMPLES_MAX {
                speed.samples = speed.samples.iter().copied().step_by(2).collect();
                speed.stride *= 2;
            }
            speed.samples.push((20.0 * level.log10() * SAMPLES_PER_DB).round() as i32);
        }
        speed.windows += 1;
        self.has_news |= SAVED_AT_WINDOWS.contains(&speed.windows);
    }
}
