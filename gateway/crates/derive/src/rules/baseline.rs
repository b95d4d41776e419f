//! A sensor's learned normal: the median and spread of a small sample of its past, spaced evenly in time.
//!
//! The sample starts dense and is thinned as it fills, until it spans the rule's `memory`; from then on the oldest
//! value makes way for the newest. Which readings deserve learning is the judge's business.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use millrace_model::settings::Period;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::learning::LearningClock;
use super::settings::Direction;
use super::{Limits, RuleSettings};

const SAMPLES_MAX: usize = 256;
/// Turns the median absolute deviation of Gaussian noise into its standard deviation.
const MEDIAN_TO_SIGMA: f64 = 1.4826;
/// Nine tenths of Gaussian noise lie within this many standard deviations.
const NINTH_DECILE_SIGMAS: f64 = 1.645;

/// The stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LearnedBaseline {
    learned: Period,
    spacing: Period,
    /// Little-endian `f64`s in base64, oldest first.
    samples: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normal {
    pub median: f64,
    pub spread: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    /// Shared, since a copy of the baseline is made for each commit and few readings change them.
    samples: Arc<Vec<f64>>,
    spacing: Duration,
    clock: LearningClock,
    next_sample_at: Duration,
    normal: Option<Normal>,
}

impl Baseline {
    pub fn restore(stored: &LearnedBaseline, previous: Option<Duration>) -> Baseline {
        let bytes = STANDARD.decode(&stored.samples).unwrap_or_default();
        let samples: Vec<f64> = bytes.as_chunks().0.iter().map(|&sample| f64::from_le_bytes(sample)).collect();
        let learned = stored.learned.0;
        let spacing = stored.spacing.0;
        let normal = Normal::of(&samples);
        let samples = Arc::new(samples);
        Baseline {
            samples,
            spacing,
            clock: LearningClock::restored(learned, previous),
            next_sample_at: learned,
            normal,
        }
    }

    /// What to store, when enough has been learned since the last time to be worth a write.
    pub fn save(&mut self, rule: &RuleSettings) -> Option<LearnedBaseline> {
        if !self.clock.take_save(rule.learn()) {
            return None;
        }
        let bytes: Vec<u8> = self.samples.iter().flat_map(|sample| sample.to_le_bytes()).collect();
        Some(LearnedBaseline {
            learned: Period(self.learned()),
            spacing: Period(self.spacing),
            samples: STANDARD.encode(bytes),
        })
    }

    pub fn learned(&self) -> Duration {
        self.clock.learned()
    }

    /// `None` while it is still learning.
    pub fn normal(&self, rule: &RuleSettings) -> Option<Normal> {
        self.normal.filter(|_| self.learned() >= rule.learn())
    }

    /// The time until the next reading is no time spent learning.
    pub fn pause(&mut self) {
        self.clock.pause();
    }

    pub fn learn(&mut self, rule: &RuleSettings, time: Duration, value: f64) {
        self.clock.advance(rule.learn(), time);
        if self.learned() < self.next_sample_at {
            return;
        }
        self.spacing = self.spacing.max(rule.learn() / SAMPLES_MAX as u32).min(rule.memory() / SAMPLES_MAX as u32);
        if self.samples.len() >= SAMPLES_MAX {
            self.make_room(rule);
        }
        Arc::make_mut(&mut self.samples).push(value);
        self.normal = Normal::of(&self.samples);
        self.next_sample_at = self.learned() + self.spacing.mul_f64(0.5 + scatter(self.learned().as_nanos() as u64));
    }

    /// Thins the samples while their spacing can still grow, and after that drops the oldest.
    fn make_room(&mut self, rule: &RuleSettings) {
        let widest = rule.memory() / SAMPLES_MAX as u32;
        if self.spacing >= widest {
            Arc::make_mut(&mut self.samples).remove(0);
            return;
        }
        let wanted = (2 * self.spacing).max(self.learned() / (SAMPLES_MAX as u32 / 2));
        self.spacing = wanted.min(widest);
        let kept = (SAMPLES_MAX as f64 / 2.0 * wanted.div_duration_f64(self.spacing)).min(SAMPLES_MAX as f64 - 1.0);
        let stride = self.samples.len() as f64 / kept.floor();
        let pick = |index: usize| self.samples.get(((index as f64 + scatter(index as u64)) * stride) as usize).copied();
        self.samples = Arc::new((0..kept as usize).filter_map(pick).collect());
    }
}

/// From 0 up to 1, the same for the same seed. Sampling at an exact pace would see only one phase of a cycle.
fn scatter(seed: u64) -> f64 {
    (xxh3_64(&seed.to_le_bytes()) >> 11) as f64 / (1u64 << 53) as f64
}

impl Normal {
    fn of(samples: &[f64]) -> Option<Normal> {
        let mut values = samples.to_vec();
        let median = middle(&mut values)?;
        values.iter_mut().for_each(|value| *value = (*value - median).abs());
        let mut spread = MEDIAN_TO_SIGMA * middle(&mut values)?;
        if spread == 0.0 {
            spread = coarse_spread(&mut values).unwrap_or(median.abs() / 100.0);
        }
        Some(Normal { median, spread })
    }

    pub fn limits(self, rule: &RuleSettings) -> Limits {
        let reach = rule.sigma() * self.spread;
        let below = (rule.direction != Some(Direction::Above)).then_some(self.median - reach);
        let above = (rule.direction != Some(Direction::Below)).then_some(self.median + reach);
        Limits { normal: Some(self.median), ..Limits::between(below, above) }
    }
}

/// For a sensor that mostly repeats one value: from its wider swings, or from a step that it is known to take.
fn coarse_spread(deviations: &mut [f64]) -> Option<f64> {
    debug_assert!(!deviations.is_empty(), "they are deviations from a median");
    deviations.sort_by(f64::total_cmp);
    let swing = deviations[(deviations.len() - 1) * 9 / 10] / NINTH_DECILE_SIGMAS;
    let steps = &deviations[deviations.partition_point(|&deviation| deviation == 0.0)..];
    let step = steps.first_chunk().filter(|[least, next]| *next < 1.5 * least).map_or(0.0, |[least, _]| *least);
    Some(swing.max(step / 2.0)).filter(|&spread| spread > 0.0)
}

pub(super) fn middle(values: &mut [f64]) -> Option<f64> {
    if values.is_empty() {
        return None;
    }
    let (_, middle, _) = values.select_nth_unstable_by(values.len() / 2, f64::total_cmp);
    Some(*middle)
}
