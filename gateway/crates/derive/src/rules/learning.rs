//! What the rules that learn have in common: how the time spent learning is counted, and when and how it is stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::baseline::LearnedBaseline;
use super::drift::LearnedDrift;
use super::levels::LearnedLevels;

/// A pause between readings counts for at most this share of `learn`, so an outage cannot stand in for data.
/// Learning is also saved this many times on its way.
const LEARNING_STEPS: u32 = 8;
const SAVE_INTERVAL_MAX: Duration = Duration::from_secs(86_400);

/// The body of a `baseline` definition. Its keys tell which kind of rule learned it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Learned {
    Baseline(LearnedBaseline),
    Levels(LearnedLevels),
    Drift(LearnedDrift),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LearningClock {
    /// Event time spent learning.
    learned: Duration,
    learned_when_saved: Duration,
    previous: Option<Duration>,
}

impl LearningClock {
    /// `previous` is where the sensor's last reading lies on its timeline.
    pub fn restored(learned: Duration, previous: Option<Duration>) -> LearningClock {
        LearningClock { learned, learned_when_saved: learned, previous }
    }

    pub fn learned(&self) -> Duration {
        self.learned
    }

    /// The time until the next reading is no time spent learning.
    pub fn pause(&mut self) {
        self.previous = None;
    }

    /// Counts up to a reading at `time`. Gives how long that was.
    pub fn advance(&mut self, learn: Duration, time: Duration) -> Duration {
        let since_previous =
            self.previous.replace(time).map_or(Duration::ZERO, |previous| time.saturating_sub(previous));
        let step = since_previous.min(learn.div_f64(LEARNING_STEPS.into()));
        self.learned = self.learned.saturating_add(step);
        step
    }

    /// Whether enough has been learned since the last save to be worth a write. If so, it counts as saved.
    pub fn take_save(&mut self, learn: Duration) -> bool {
        let beyond_learning = self.learned_when_saved.saturating_sub(learn);
        let interval = (beyond_learning / 2).min(SAVE_INTERVAL_MAX).max(learn / LEARNING_STEPS);
        let just_ready = self.learned_when_saved < learn && self.learned >= learn;
        let is_due = just_ready || self.learned > self.learned_when_saved + interval;
        if is_due {
            self.learned_when_saved = self.learned;
        }
        is_due
    }
}
