//! The `bearing` rule on one waveform: which part is damaged, and how far that has gone.
//!
//! A score says how clear a line is, and nothing of the damage's size. That is read from the window's RMS, against what
//! it was at this speed while no part scored. A stage is never taken back while its alert is active.

use std::time::Duration;

use millrace_model::{BearingFault, Condition, Severity, Stage, Time};

use super::latch::Latch;
use super::levels::Levels;
use super::scores::{ByWindow, Scores};
use super::words::estimate;
use super::{Finding, RuleSettings, Sample, WindowPart};

/// Each stage beyond the first, and how many times the healthy level it begins at.
const STAGES: [(Stage, f64); 2] = [(Stage::Doubled, 2.0), (Stage::Quadrupled, 4.0)];
/// The longest pause between windows is forgotten at this rate for each window.
const PAUSE_DECAY: f64 = 0.98;

#[derive(Clone, Debug, Default)]
pub struct BearingWatch {
    scores: Scores,
    rms: ByWindow,
    envelope_rms: ByWindow,
    stated_rpm: ByWindow,
    pub healthy: Levels,
    /// The last window's RMS and the healthy one at its speed, if both are known.
    level: Option<(f64, f64)>,
    /// For each of [`STAGES`], how many windows running have reached it.
    runs: [u32; 2],
    stage: Stage,
    /// The stage of the last ruling.
    announced: Option<Stage>,
    /// Unless the last window showed no damage.
    pub heard: Option<Heard>,
    last_window: Option<Duration>,
    /// About the longest pause between windows of late, which tells an hourly sensor from one that has gone silent.
    pub pause: Duration,
}

/// Damage, as one sensor hears it.
#[derive(Clone, Copy, Debug)]
pub struct Heard {
    pub condition: Condition,
    /// Of the last window.
    pub time: Time,
    pub loudness: f64,
    /// These are of the last window in which its line stood out.
    pub hz: f64,
    pub db: f64,
    pub stated_rpm: Option<f64>,
}

impl BearingWatch {
    /// The condition that a window shows and its score, once the window's last feature has come.
    pub fn assess(
        &mut self,
        rule: &RuleSettings,
        latch: &Latch,
        sample: &Sample<'_>,
    ) -> Option<(Option<Condition>, f64)> {
        let part = sample.part?;
        match part {
            WindowPart::Rms => self.rms.add(sample),
            WindowPart::EnvelopeRms => self.envelope_rms.add(sample),
            WindowPart::StatedRpm => self.stated_rpm.add(sample),
            _ => {}
        }
        if !self.scores.add(part, sample) {
            return None;
        }
        let rms = self.rms.take(sample.time);
        let loudness = self.envelope_rms.take(sample.time).or(rms).unwrap_or_default();
        let stated_rpm = self.stated_rpm.take(sample.time);
        let since_last = self.last_window.replace(sample.elapsed).map(|last| sample.elapsed.saturating_sub(last));
        self.pause = self.pause.mul_f64(PAUSE_DECAY).max(since_last.unwrap_or_default());

        let healthy = self.healthy.usual(stated_rpm);
        self.level = rms.zip(healthy);
        self.follow_stage(rule, latch.standing.is_some());
        // Damage that has spread strikes less cleanly, and is no better for that.
        let seen = self.scores.classify(rule, latch).or(latch.standing.filter(|_| self.runs[0] > 0));

        // With no healthy past at this speed, growth is counted from the level at which the damage was first heard.
        let is_healthy = seen.or(latch.standing).is_none();
        if let Some(rms) = rms.filter(|_| !sample.silenced && (is_healthy || healthy.is_none())) {
            self.healthy.learn(rule.learn(), sample.elapsed, stated_rpm, rms);
        }
        if !is_healthy || sample.silenced {
            self.healthy.pause();
        }

        self.heard = seen.map(|condition| {
            let fault = condition.fault().unwrap_or(self.scores.highest());
            let (hz, db) = (self.scores.hz(fault), self.scores.db(fault));
            let now = Heard { condition, time: sample.time, loudness, hz, db, stated_rpm };
            let clearer = self.heard.filter(|earlier| earlier.condition == condition && db < rule.score_limit_db());
            clearer.map_or(now, |earlier| Heard { time: sample.time, loudness, ..earlier })
        });
        Some((seen, self.heard.map_or(0.0, |heard| heard.db)))
    }

    fn follow_stage(&mut self, rule: &RuleSettings, is_raised: bool) {
        if !is_raised {
            self.stage = Stage::Named;
        }
        for (run, (stage, times)) in self.runs.iter_mut().zip(STAGES) {
            let is_reached = self.level.is_some_and(|(rms, healthy)| rms >= times * healthy);
            *run = if is_reached { run.saturating_add(1) } else { 0 };
            if *run >= rule.readings_to_raise() {
                self.stage = self.stage.max(stage);
            }
        }
    }

    /// Whether the damage has reached a stage that no ruling has told of.
    pub fn has_escalated(&self) -> bool {
        self.stage > self.announced.unwrap_or_default()
    }

    pub fn announce(&mut self) {
        self.announced = Some(self.stage);
    }

    pub fn finding(&self, rule: &RuleSettings, condition: Condition, unit: Option<&str>) -> Finding {
        let (hz, db) = self.heard.map_or((0.0, 0.0), |heard| (heard.hz, heard.db));
        let part = condition.fault().map_or("a damaged bearing, part unknown", BearingFault::in_words);
        let mut message = format!("{part}, {hz:.1} Hz and 2 harmonics, {db:.0} dB above the floor");
        let has_healthy_past = !self.healthy.learned().is_zero();
        if let Some((rms, usual)) = self.level.filter(|_| has_healthy_past || self.stage > Stage::Named) {
            let earlier = if has_healthy_past { "healthy" } else { "first" };
            let [now, usual_words] = [rms, usual].map(|level| estimate(level, unit));
            message += &format!("; RMS {now}, {:.1} times its {earlier} {usual_words}", rms / usual);
        }
        Finding {
            value: Some(db),
            unit: Some("dB".to_owned()),
            limit: Some(rule.score_limit_db()),
            stage: Some(self.stage),
            ..Finding::in_words(condition, severity_at(self.stage, rule), message)
        }
    }
}

pub fn severity_at(stage: Stage, rule: &RuleSettings) -> Severity {
    match stage {
        Stage::Named => rule.severity,
        Stage::Doubled => rule.severity.max(Severity::Warning),
        Stage::Quadrupled => Severity::Critical,
    }
}
