//! `while`: a rule judges a sensor only while another sensor says that it should.
//!
//! A [`Gate`] remembers that other sensor's newest readings, and gives a [`GateState`] for any time. It fails open.

use std::time::Duration;

use millrace_model::settings::{Period, Problems};
use millrace_model::{Pattern, Reading, SensorInfo, Time};
use serde::{Deserialize, Serialize};

use super::template;
use super::words::{amount, duration};

const MAX_AGE_DEFAULT: Period = Period::secs(900);

/// What becomes of an active alert while its rule's gate is false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenGated {
    /// It stays as it is.
    #[default]
    Hold,
    /// Readings may clear or ease it.
    Clear,
    /// It clears at once, whatever the value.
    Reset,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GateSettings {
    /// `{machine}` stands for the judged sensor's machine, and any other `{key}` for its tag.
    pub sensor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle: Option<Period>,
}

impl GateSettings {
    pub fn check(&self, problems: &mut Problems) {
        template::check(&self.sensor, "sensor", problems);
        for (key, limit) in [("above", self.above), ("below", self.below)] {
            if limit.is_some_and(|limit| !limit.is_finite()) {
                problems.add(key, format!("`{key}` must be a finite number"));
            }
        }
        if self.above.zip(self.below).is_some_and(|(above, below)| above >= below) {
            problems.add("below", "a gate with both limits is open between them, so `below` must exceed `above`");
        }
    }

    /// The gate's sensor for a judged sensor, or the tag that it lacks.
    pub fn sensor_for(&self, judged: &SensorInfo) -> Result<String, &str> {
        template::fill_for(&self.sensor, judged.machine(), &judged.meta.tags)
    }

    /// The keys of the tags that a judged sensor needs.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        template::tags(&self.sensor)
    }

    /// Matches every sensor that could be this gate for some tags.
    pub fn pattern(&self) -> Pattern {
        template::pattern(&self.sensor)
    }

    fn is_true(&self, value: f64) -> bool {
        match (self.above, self.below) {
            (None, None) => value != 0.0,
            (above, below) => above.is_none_or(|limit| value > limit) && below.is_none_or(|limit| value < limit),
        }
    }
}

/// What a gate says at one time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GateState {
    Open {
        lasted: Duration,
    },
    /// `left` is how long it takes to grow too old.
    Closed {
        value: f64,
        left: Option<Duration>,
    },
    Settling {
        left: Duration,
    },
    Missing,
    Bad,
    TooOld {
        age: Duration,
    },
    /// Its source is down or gone.
    Lost,
}

impl GateState {
    /// A gate that is unknown holds nothing back: a dead speed sensor must not switch off a machine's protection.
    pub fn holds_back(self) -> bool {
        matches!(self, GateState::Closed { .. } | GateState::Settling { .. })
    }

    /// How long it holds back if no reading comes. `None` is for ever, or not at all.
    pub fn holds_back_for(self) -> Option<Duration> {
        match self {
            GateState::Closed { left, .. } => left,
            GateState::Settling { left } => Some(left),
            _ => None,
        }
    }

    pub fn in_words(self, sensor: &str) -> Option<String> {
        Some(match self {
            GateState::Open { .. } => return None,
            GateState::Closed { value, .. } => format!("{sensor} is {}", amount(value, None)),
            GateState::Settling { left } => format!("{sensor} is settling for another {}", duration(left)),
            GateState::Missing => format!("the gate is unknown: {sensor} has no reading"),
            GateState::Bad => format!("the gate is unknown: {sensor} is bad"),
            GateState::TooOld { age } => format!("the gate is unknown: {sensor} is {} old", duration(age)),
            GateState::Lost => format!("the gate is unknown: the source of {sensor} is down or gone"),
        })
    }
}

/// One sensor as one gate sees it.
///
/// Its clock and the judged sensor's may disagree by any amount. So a reading's age, and how long the gate has been
/// true, are each taken by event time and by the monotonic clock, and the longer counts.
#[derive(Clone, Debug)]
pub struct Gate {
    pub settings: GateSettings,
    /// Its sensor is declared to report only changes, so its reading never grows too old.
    pub never_expires: bool,
    /// Its sensor's source is down or gone, and would not tell of a change.
    pub is_lost: bool,
    /// The readings of the last message that had any, in order of time.
    readings: Vec<GateReading>,
    message: u64,
    heard: Duration,
}

#[derive(Clone, Copy, Debug)]
struct GateReading {
    time: Time,
    value: Option<f64>,
    true_since: Option<Onset>,
}

/// When a gate turned true.
#[derive(Clone, Copy, Debug)]
struct Onset {
    time: Time,
    heard: Duration,
}

impl Gate {
    pub fn new(settings: GateSettings) -> Gate {
        Gate { settings, never_expires: false, is_lost: false, readings: Vec::new(), message: 0, heard: Duration::ZERO }
    }

    /// Takes in a reading that is not late, in the message with that number.
    pub fn reading(&mut self, reading: &Reading, message: u64, uptime: Duration) {
        let before = self.readings.last().copied();
        if self.message != message || before.is_some_and(|before| before.time > reading.time) {
            self.readings.clear();
            self.readings.shrink_to(4);
        }
        let earlier = before.and_then(|before| before.true_since);
        let onset = earlier.unwrap_or(Onset { time: reading.time, heard: uptime });
        let true_since = match reading.value() {
            Some(value) => {
                self.settings.is_true(value).then_some(Onset { time: onset.time.min(reading.time), ..onset })
            }
            None => earlier,
        };
        self.readings.push(GateReading { time: reading.time, value: reading.value(), true_since });
        self.message = message;
        self.heard = uptime;
        self.is_lost = false;
    }

    /// Takes in a reading from before the gate began. If that is true, it has been settling since it was taken, `age` ago.
    pub fn restore(&mut self, reading: &Reading, message: u64, uptime: Duration, age: Duration) {
        self.reading(reading, message, uptime);
        let settled = age.min(self.settings.settle.unwrap_or_default().0);
        if let Some(onset) = self.readings.last_mut().and_then(|reading| reading.true_since.as_mut()) {
            onset.time = onset.time.minus(settled);
        }
    }

    /// For a reading in that message, dated `time` and measured at about that uptime. If the message holds a run of the
    /// gate's readings, each covers its time.
    pub fn at(&self, time: Time, measured: Duration, message: u64) -> GateState {
        let covering = self.readings.partition_point(|reading| reading.time <= time).saturating_sub(1);
        let reading = if self.message == message { self.readings.get(covering) } else { self.readings.last() };
        self.state_at(reading, time, measured)
    }

    /// For a timer, which has no event time: the gate's own clock is taken to have run on since it was last heard.
    /// `judged_time` is the present by the judged sensor's clock, if that counts too.
    pub fn now(&self, uptime: Duration, judged_time: Option<Time>) -> GateState {
        let last = self.readings.last();
        let silent_for = uptime.saturating_sub(self.heard);
        let time = last.map_or(Time::MIN, |last| last.time.plus(silent_for));
        self.state_at(last, judged_time.map_or(time, |judged| judged.max(time)), uptime)
    }

    fn state_at(&self, reading: Option<&GateReading>, time: Time, uptime: Duration) -> GateState {
        let Some(reading) = reading else { return GateState::Missing };
        let age = time.since(reading.time).max(uptime.saturating_sub(self.heard));
        let lasted = reading.true_since.map(|onset| time.since(onset.time).max(uptime.saturating_sub(onset.heard)));
        let settle = self.settings.settle.unwrap_or_default().0;
        let max_age = (!self.never_expires).then(|| self.settings.max_age.unwrap_or(MAX_AGE_DEFAULT).0);
        match (reading.value, lasted) {
            (None, _) => GateState::Bad,
            _ if self.is_lost => GateState::Lost,
            _ if max_age.is_some_and(|max_age| age > max_age) => GateState::TooOld { age },
            (Some(value), None) => GateState::Closed { value, left: max_age.map(|max_age| max_age - age) },
            (_, Some(lasted)) if lasted < settle => GateState::Settling { left: settle - lasted },
            (_, Some(lasted)) => GateState::Open { lasted },
        }
    }
}
