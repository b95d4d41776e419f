//! One sensor's part in an `anomaly` rule: how far it has moved from its normal, as its share of the machine's score.
//!
//! Readings are smoothed, and a share is the smoothed value's squared distance from its mean, over its variance. On
//! noise, shares average 1. A sensor that wanders has shown fewer independent values than readings, and its variance is
//! widened for that. Everything counts in readings, so it holds at any pace. The machine is judged in `anomaly`.

use std::time::Duration;

use millrace_model::Reason;
use millrace_model::settings::Period;
use serde::{Deserialize, Serialize};

use super::learning::LearningClock;
use super::words::{estimate, progress};
use super::{Finding, RuleSettings, Sample};

/// A machine is abnormal when its score has been high for this many readings of each sensor.
pub const ROUNDS: usize = 15;
/// The smoothed value moves by this share of the way to each reading.
const SMOOTHING: f64 = 0.2;
/// Fewer readings give no variance to rely on, however long they took.
const READINGS_MIN: u64 = 30;
/// A variance from n readings is widened by this over n, for the error of the mean and its own.
const ESTIMATE_DOUBT: f64 = 25.0;
/// Noise never scores more. A start-up while the rule learns must not leave it deaf.
const SCORE_LEARNED_MAX: f64 = 20.0;
/// However short the rule's `memory`, the normal rests on some hundreds of readings.
const WEIGHT_MAX: f64 = 0.003;
const WANDER_MAX: f64 = 0.99;
/// A reading counts as at most this many deviations off, so that one wild value has faded within [`ROUNDS`].
const SPIKE_DEVIATIONS: f64 = 30.0;
/// A sensor that has never moved is given this share of its value as its deviation.
const STILL_SHARE: f64 = 0.01;
const DEVIATION_MIN: f64 = 1e-12;
/// Beyond this, squares would overflow.
const VALUE_MAX: f64 = 1e100;
const SHARE_MAX: f64 = 1e6;

/// The stored form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedDrift {
    learned: Period,
    raw: Moments,
    smoothed: Moments,
    /// Of the steps from one reading to the next.
    steps: Moments,
    /// Of the machine's score, which varies more if its sensors move together.
    score: Moments,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Moments {
    count: u64,
    mean: f64,
    variance: f64,
}

impl Moments {
    /// All values count alike, until each would have less than `weight_min`.
    fn add(&mut self, value: f64, weight_min: f64) {
        self.count += 1;
        let weight = (1.0 / self.count as f64).max(weight_min);
        let distance = value - self.mean;
        self.mean += weight * distance;
        self.variance = (1.0 - weight) * (self.variance + weight * distance * distance);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Drift {
    /// What readings are held against. Once it is ready, it lags [`ROUNDS`] readings or more behind what is learned, so
    /// that the start of a change can be forgotten when it turns out to be one.
    normal: LearnedDrift,
    next_normal: LearnedDrift,
    draft: LearnedDrift,
    clock: LearningClock,
    last: Option<Last>,
    /// Of its last readings, the newest first. Only the first `share_count` are set.
    shares: [f32; ROUNDS],
    share_count: usize,
    /// Under a silence it may help to clear an alert, but raises none.
    pub is_muted: bool,
    /// What the machine's alert says, if this sensor carries it.
    pub finding: Option<Box<Finding>>,
}

#[derive(Clone, Copy, Debug)]
struct Last {
    elapsed: Duration,
    value: f64,
    /// The value, held within reach of the normal.
    bounded: f64,
    smoothed: f64,
    step: Option<f64>,
    is_faulty: bool,
}

impl Drift {
    pub fn restore(stored: &LearnedDrift, previous: Option<Duration>) -> Drift {
        let clock = LearningClock::restored(stored.learned.0, previous);
        Drift { normal: *stored, next_normal: *stored, draft: *stored, clock, ..Drift::default() }
    }

    /// What to store, when enough has been learned since the last time to be worth a write.
    pub fn save(&mut self, rule: &RuleSettings) -> Option<LearnedDrift> {
        let learned = Period(self.clock.learned());
        self.clock.take_save(rule.learn()).then_some(LearnedDrift { learned, ..self.normal })
    }

    pub fn is_ready(&self, rule: &RuleSettings) -> bool {
        self.clock.learned() >= rule.learn() && self.normal.raw.count >= READINGS_MIN
    }

    /// How far it has come, unless it is ready.
    pub fn learning(&self, rule: &RuleSettings) -> Option<String> {
        if self.clock.learned() < rule.learn() {
            return Some(progress(self.clock.learned(), rule.learn()));
        }
        (!self.is_ready(rule)).then(|| format!("{} of {READINGS_MIN} readings learned", self.normal.raw.count))
    }

    /// The machine has stopped. What follows is a run of its own.
    pub fn pause(&mut self) {
        self.clock.pause();
        self.last = None;
        self.share_count = 0;
    }

    pub fn observe(&mut self, rule: &RuleSettings, sample: &Sample<'_>) {
        let raw = self.normal.raw;
        let reach = if self.is_ready(rule) { SPIKE_DEVIATIONS * self.deviation() } else { VALUE_MAX };
        let bounded = sample.value.clamp(raw.mean - reach, raw.mean + reach).clamp(-VALUE_MAX, VALUE_MAX);
        let before = self.last.map(|last| last.smoothed).unwrap_or(if raw.count > 0 { raw.mean } else { bounded });
        let smoothed = before + SMOOTHING * (bounded - before);
        let step = self.last.map(|last| bounded - last.bounded);
        let is_faulty = matches!(sample.reason, Some(Reason::Clipped | Reason::Flat));
        self.last = Some(Last { elapsed: sample.elapsed, value: sample.value, bounded, smoothed, step, is_faulty });
        self.is_muted = sample.silenced;
        if raw.count >= READINGS_MIN {
            self.shares.rotate_right(1);
            self.shares[0] = ((smoothed - self.normal.smoothed.mean).powi(2) / self.spread()).min(SHARE_MAX) as f32;
            self.share_count = (self.share_count + 1).min(ROUNDS);
        }
    }

    /// Learns from the reading that it has just observed, given how its machine stands.
    pub fn learn(&mut self, rule: &RuleSettings, is_abnormal: bool, score: Option<f64>) {
        let Some(last) = self.last else { return };
        let was_ready = self.is_ready(rule);
        // What is abnormal must not become the normal. A sensor that has no normal yet has nothing to lose.
        if is_abnormal && was_ready {
            self.draft = self.normal;
            self.next_normal = self.normal;
            return self.clock.pause();
        }
        if last.is_faulty || self.is_muted {
            return self.clock.pause();
        }
        let weight_min = self.clock.advance(rule.learn(), last.elapsed).div_duration_f64(rule.memory()).min(WEIGHT_MAX);
        self.draft.raw.add(last.bounded, weight_min);
        self.draft.smoothed.add(last.smoothed, weight_min);
        if let Some(step) = last.step {
            self.draft.steps.add(step, weight_min);
        }
        if let Some(score) = score.filter(|score| !is_abnormal && *score <= SCORE_LEARNED_MAX) {
            self.draft.score.add(score, weight_min);
        }
        if !was_ready {
            self.normal = self.draft;
            self.next_normal = self.draft;
        } else if self.draft.raw.count >= self.next_normal.raw.count + ROUNDS as u64 {
            self.normal = std::mem::replace(&mut self.next_normal, self.draft);
        }
    }

    /// The newest first.
    pub fn shares(&self) -> &[f32] {
        &self.shares[..self.share_count]
    }

    pub fn score_variance(&self) -> f64 {
        self.normal.score.variance
    }

    /// Where it stands against its normal, in words.
    pub fn movement(&self, unit: Option<&str>) -> String {
        let normal = self.normal.raw.mean;
        let (value, smoothed) = self.last.map_or((normal, normal), |last| (last.value, last.smoothed));
        let direction = if smoothed > normal { "up" } else { "down" };
        format!("{direction} to {} from {}", estimate(value, unit), estimate(normal, None))
    }

    fn deviation(&self) -> f64 {
        let Moments { mean, variance, .. } = self.normal.raw;
        let deviation = if variance > 0.0 { variance.sqrt() } else { STILL_SHARE * mean.abs() };
        deviation.max(DEVIATION_MIN)
    }

    /// The variance that the smoothed value is held against.
    fn spread(&self) -> f64 {
        let LearnedDrift { raw, smoothed, steps, .. } = &self.normal;
        // Smoothing leaves at least this much of plain noise, and the readings' own variance is the better known.
        let of_noise = self.deviation().powi(2) * SMOOTHING / (2.0 - SMOOTHING);
        let mean_squared_step = steps.variance + steps.mean.powi(2);
        let wander = if raw.variance > 0.0 { 1.0 - mean_squared_step / (2.0 * raw.variance) } else { 0.0 };
        let wander = wander.clamp(0.0, WANDER_MAX);
        smoothed.variance.max(of_noise) * (1.0 + wander) / (1.0 - wander) * (1.0 + ESTIMATE_DOUBT / raw.count as f64)
    }
}
