//! How a rule on a waveform sees a window: as features that arrive one by one, each a sensor of its own.

use std::collections::VecDeque;

use millrace_model::{BearingFault, Condition, Reason, Time};

use super::latch::Latch;
use super::{RuleSettings, Sample};
use crate::features::{ENVELOPE_RMS, ORDERS, RMS, STATED_RPM};

/// A fault that is being called gives way only to one that scores this much higher, so two real faults cannot take
/// turns and keep each other from ever lasting.
const LEAD_DB: f64 = 3.0;
/// Levels run ahead of scores while windows wait for their speed. This many are remembered.
const WINDOWS_AHEAD_MAX: usize = 64;

/// Which feature of its waveform a sensor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowPart {
    Hz(BearingFault),
    Db(BearingFault),
    Rms,
    EnvelopeRms,
    StatedRpm,
    FirstOrder,
}

impl WindowPart {
    /// Each with its feature's name.
    pub fn all() -> impl Iterator<Item = (&'static str, WindowPart)> {
        let scores = BearingFault::ALL
            .into_iter()
            .flat_map(|fault| fault.features().into_iter().zip([WindowPart::Hz(fault), WindowPart::Db(fault)]));
        scores.chain([
            (RMS, WindowPart::Rms),
            (ENVELOPE_RMS, WindowPart::EnvelopeRms),
            (STATED_RPM, WindowPart::StatedRpm),
            (ORDERS[0], WindowPart::FirstOrder),
        ])
    }

    /// The waveform that a sensor of this name would be a part of, and which.
    pub fn of(sensor: &str) -> Option<(&str, WindowPart)> {
        let (waveform, feature) = sensor.rsplit_once('/')?;
        WindowPart::all().find(|(name, _)| *name == feature).map(|(_, part)| (waveform, part))
    }
}

/// One feature's values, until the windows that they belong to are judged.
#[derive(Clone, Debug, Default)]
pub struct ByWindow(VecDeque<(Time, f64)>);

impl ByWindow {
    pub fn add(&mut self, sample: &Sample<'_>) {
        if self.0.len() == WINDOWS_AHEAD_MAX {
            self.0.pop_front();
        }
        self.0.push_back((sample.time, sample.value));
    }

    /// That window's value. Those of the windows before it are dropped.
    pub fn take(&mut self, window: Time) -> Option<f64> {
        let index = self.0.iter().rposition(|(time, _)| *time == window)?;
        self.0.drain(..=index).next_back().map(|(_, value)| value)
    }
}

/// The frequency and score of each fault in one window.
#[derive(Clone, Debug, Default)]
pub struct Scores {
    window: Time,
    hz: [Option<f64>; 3],
    db: [Option<f64>; 3],
    /// The speed was not sure enough to say that the line is this part's.
    is_ambiguous: [bool; 3],
}

impl Scores {
    /// Whether this completes the window.
    pub fn add(&mut self, part: WindowPart, sample: &Sample<'_>) -> bool {
        let (WindowPart::Hz(fault) | WindowPart::Db(fault)) = part else { return false };
        if sample.time != self.window || self.is_complete() {
            *self = Scores { window: sample.time, ..Scores::default() };
        }
        let values = if part == WindowPart::Hz(fault) { &mut self.hz } else { &mut self.db };
        values[fault as usize] = Some(sample.value);
        self.is_ambiguous[fault as usize] |= sample.reason == Some(Reason::NoSpeed);
        self.is_complete()
    }

    fn is_complete(&self) -> bool {
        self.hz.iter().chain(&self.db).all(Option::is_some)
    }

    pub fn hz(&self, fault: BearingFault) -> f64 {
        self.hz[fault as usize].unwrap_or_default()
    }

    pub fn db(&self, fault: BearingFault) -> f64 {
        self.db[fault as usize].unwrap_or_default()
    }

    pub fn highest(&self) -> BearingFault {
        BearingFault::ALL.into_iter().max_by(|&a, &b| self.db(a).total_cmp(&self.db(b))).expect("a bearing has parts")
    }

    pub fn classify(&self, rule: &RuleSettings, latch: &Latch) -> Option<Condition> {
        let limit = rule.score_limit_db();
        let highest = self.highest();
        let best = Some(highest).filter(|&fault| self.db(fault) >= limit);
        let named = best.filter(|&fault| !self.is_ambiguous[fault as usize]);
        let holds = |condition: Option<Condition>, least_db: f64| {
            condition.filter(|condition| match condition.fault() {
                Some(fault) => {
                    self.db(fault) >= least_db && best.is_none_or(|best| self.db(best) - self.db(fault) <= LEAD_DB)
                }
                None => named.is_none() && self.db(highest) >= least_db,
            })
        };
        // A line that could be any part's says nothing against the part that is named already.
        let unnamed = best.map(|_| latch.standing.unwrap_or(Condition::Bearing));
        // Every window that leads to a part being named must be sure of that part.
        let is_sure = |condition: &Condition| condition.fault().is_none_or(|fault| !self.is_ambiguous[fault as usize]);
        let held = holds(latch.standing, limit - rule.deadband()).or(holds(latch.rising().filter(is_sure), limit));
        held.or(named.map(Condition::from)).or(unnamed)
    }
}
