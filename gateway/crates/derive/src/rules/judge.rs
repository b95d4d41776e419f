//! One rule's judgement of one sensor: what each kind remembers, what it makes of a reading, and how it says so.
//!
//! A reading goes through three steps. The rule's kind assesses which condition it shows, if any. The [`Latch`] decides
//! whether that has lasted long enough to count. If so, the result is a [`Ruling`], with its message in words.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Condition, Reason, Severity, Time};

use super::baseline::{Baseline, Normal};
use super::latch::Latch;
use super::scores::Scores;
use super::slope::Slope;
use super::words::{amount, duration, estimate};
use super::{Finding, Learned, Limits, RuleKind, RuleSettings, Ruling, ScorePart, iso};

/// A reading that is not bad.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// As its clock gave it, which may be wrong.
    pub time: Time,
    /// On the sensor's timeline, which is steady. Every delay and window is measured in this.
    pub elapsed: Duration,
    pub value: f64,
    pub reason: Option<Reason>,
    pub unit: Option<&'a str>,
    /// Set if the reading is not the judged sensor's own, but one of its bearing scores.
    pub part: Option<ScorePart>,
    /// Under a silence it may clear an alert, but raises none and teaches nothing.
    pub silenced: bool,
}

#[derive(Clone, Debug)]
pub struct Judge {
    pub rule: Arc<RuleSettings>,
    latch: Latch,
    memory: Memory,
}

#[derive(Clone, Debug)]
enum Memory {
    Nothing,
    Rate(Slope),
    Stale { heard: Duration },
    Flat { since: Option<(Duration, f64)> },
    Baseline(Box<Baseline>),
    Bearing(Box<Scores>),
}

impl Judge {
    /// `standing` is what its active alert says, and `latest` the elapsed time and value of the reading before it began.
    pub fn new(
        rule: Arc<RuleSettings>,
        standing: Option<Condition>,
        latest: Option<(Duration, f64)>,
        uptime: Duration,
    ) -> Judge {
        let memory = match rule.kind {
            RuleKind::Threshold | RuleKind::Iso20816 => Memory::Nothing,
            RuleKind::Rate => {
                let mut slope = Slope::default();
                if let Some((time, value)) = latest {
                    slope.step(time, value, Duration::ZERO);
                }
                Memory::Rate(slope)
            }
            RuleKind::Stale => Memory::Stale { heard: uptime },
            RuleKind::Flatline => Memory::Flat { since: latest },
            RuleKind::Baseline => Memory::Baseline(Box::default()),
            RuleKind::Bearing => Memory::Bearing(Box::default()),
        };
        Judge { rule, latch: Latch::new(standing), memory }
    }

    /// Whether it judges by that rule, or by an earlier form of it.
    pub fn is_of(&self, rule: &RuleSettings) -> bool {
        self.rule.name == rule.name && self.rule.kind == rule.kind
    }

    /// What its active alert says.
    pub fn standing(&self) -> Option<Condition> {
        self.latch.standing
    }

    /// Drops whatever a judgement that broke off may have left half done.
    pub fn start_over(&mut self, standing: Option<Condition>, uptime: Duration) {
        self.latch = Latch::new(standing);
        self.hold(uptime);
    }

    /// Goes on under new settings of the same kind, with what it remembers.
    pub fn amend(&mut self, rule: Arc<RuleSettings>) {
        if rule != self.rule {
            self.latch.interrupt();
        }
        self.rule = rule;
    }

    /// Goes on where a judge of the same rule and sensor left off, `outage` ago. What its own alert says stands.
    pub fn resume(&mut self, earlier: Judge, outage: Duration) {
        if earlier.rule == self.rule && earlier.latch.standing == self.latch.standing {
            self.latch = earlier.latch;
        }
        self.memory = match earlier.memory {
            Memory::Stale { heard } => Memory::Stale { heard: heard + outage },
            other => other,
        };
    }

    /// A reading came while the gate was shut. No delay, rate or flat line reaches across it.
    pub fn hold(&mut self, uptime: Duration) {
        self.latch.interrupt();
        match &mut self.memory {
            Memory::Rate(slope) => *slope = Slope::default(),
            Memory::Stale { heard } => *heard = uptime,
            Memory::Flat { since } => *since = None,
            Memory::Baseline(baseline) => baseline.pause(),
            Memory::Nothing | Memory::Bearing(_) => {}
        }
    }

    pub fn reading(&mut self, sample: &Sample<'_>, uptime: Duration) -> Option<Ruling> {
        let (seen, measure) = self.assess(sample, uptime)?;
        let eases = self.latch.eases(seen);
        if sample.silenced && !eases {
            self.latch.interrupt();
            return None;
        }
        let has_changed = self.latch.step(&self.rule, seen, sample.elapsed);
        if !has_changed {
            return None;
        }
        Some(match seen {
            None => Ruling::Clear,
            Some(condition) if eases => Ruling::Ease(self.finding(condition, measure, sample)),
            Some(condition) => Ruling::Raise(self.finding(condition, measure, sample)),
        })
    }

    /// The uptime at which a stale rule's patience ends, unless its alert is active already.
    pub fn due(&self) -> Option<Duration> {
        let Memory::Stale { heard } = self.memory else { return None };
        self.latch.standing.is_none().then(|| heard + self.rule.after() + self.rule.on_delay())
    }

    /// Raises a stale rule that is [`Judge::due`].
    pub fn time_out(&mut self) -> Ruling {
        self.latch = Latch::new(Some(Condition::Stale));
        let message = format!("no usable reading for {}", duration(self.rule.after() + self.rule.on_delay()));
        Ruling::Raise(Finding {
            condition: Condition::Stale,
            severity: self.rule.severity,
            value: None,
            unit: None,
            message,
        })
    }

    /// In the sensor's unit. Kinds that compare something else have none.
    pub fn limits(&self) -> Option<Limits> {
        let rule = &self.rule;
        match (&self.memory, rule.kind) {
            (Memory::Baseline(baseline), _) => Some(baseline.normal(rule)?.limits(rule)),
            (_, RuleKind::Threshold) => Some(Limits::between(rule.below, rule.above)),
            (_, RuleKind::Iso20816) => Some(Limits { zones: Some(iso::zones(rule)), ..Limits::default() }),
            _ => None,
        }
    }

    /// How far a baseline that cannot judge yet has come.
    pub fn learning(&self) -> Option<String> {
        let Memory::Baseline(baseline) = &self.memory else { return None };
        let progress = || format!("{} of {} learned", duration(baseline.learned()), duration(self.rule.learn()));
        baseline.normal(&self.rule).is_none().then(progress)
    }

    pub fn save_baseline(&mut self) -> Option<Learned> {
        let Memory::Baseline(baseline) = &mut self.memory else { return None };
        baseline.save(&self.rule)
    }

    pub fn restore_baseline(&mut self, stored: &Learned, previous: Option<Duration>) {
        self.memory = Memory::Baseline(Box::new(Baseline::restore(stored, previous)));
    }

    /// The condition that the reading shows and the number that shows it, or `None` if it allows no judgement.
    fn assess(&mut self, sample: &Sample<'_>, uptime: Duration) -> Option<(Option<Condition>, f64)> {
        let rule = &*self.rule;
        let standing = self.latch.standing;
        let Sample { elapsed: time, value, .. } = *sample;
        let seen = match &mut self.memory {
            Memory::Nothing if rule.kind == RuleKind::Iso20816 && iso::unit_mismatch(sample.unit).is_some() => {
                return None;
            }
            Memory::Nothing => self.limits()?.classify(value, standing, self.rule.deadband()),
            Memory::Rate(slope) => {
                let per_second = slope.step(time, value, rule.over.unwrap_or_default().0)?;
                let rate = (per_second * rule.per().0.as_secs_f64()).clamp(f64::MIN, f64::MAX);
                return Some((Limits::between(rule.below, rule.above).classify(rate, standing, rule.deadband()), rate));
            }
            Memory::Stale { heard } => {
                *heard = uptime;
                None
            }
            Memory::Flat { since } => match *since {
                Some((start, level)) if start <= time && (value - level).abs() <= rule.deadband() => {
                    (standing.is_some() || time - start >= rule.after()).then_some(Condition::Flat)
                }
                earlier => {
                    *since = Some((time, value));
                    // The first reading shows neither a flat line nor a moving one.
                    earlier?;
                    None
                }
            },
            Memory::Baseline(baseline) => {
                let classify =
                    |normal: Normal| normal.limits(rule).classify(value, standing, rule.deadband() * normal.spread);
                let seen = baseline.normal(rule).map(classify);
                let faulty = matches!(sample.reason, Some(Reason::Clipped | Reason::Flat));
                let alarming = standing.or(seen.flatten()).is_some() && seen.is_some();
                // What is abnormal must not become the normal.
                if alarming || faulty || sample.silenced {
                    baseline.pause()
                } else {
                    baseline.learn(rule, time, value)
                }
                seen?
            }
            Memory::Bearing(scores) => {
                let is_complete = scores.add(sample.part?, sample.time, value);
                if !is_complete {
                    return None;
                }
                scores.classify(rule, &self.latch)
            }
        };
        Some((seen, value))
    }

    fn finding(&self, condition: Condition, mut measure: f64, sample: &Sample<'_>) -> Finding {
        let rule = &self.rule;
        let mut unit = sample.unit.map(str::to_owned);
        let limits = self.limits().unwrap_or(Limits::between(rule.below, rule.above));
        let (side, limit) = limits.crossed(condition);
        let read = amount(measure, sample.unit);
        let message = match (&self.memory, condition.fault()) {
            (Memory::Bearing(scores), Some(fault)) => {
                measure = scores.db(fault);
                unit = Some("dB".to_owned());
                let part = fault.in_words();
                let hz = scores.hz(fault);
                format!("{part}, {hz:.1} Hz and 2 harmonics, {measure:.0} dB above the floor")
            }
            (Memory::Rate(_), _) => {
                let per = format!("{} per {}", sample.unit.unwrap_or_default(), rule.per());
                let per = unit.insert(per.trim_start().to_owned());
                format!("changing by {}, {side} the limit of {}", estimate(measure, Some(per)), amount(limit, None))
            }
            (Memory::Flat { since: Some((start, _)) }, _) => {
                format!("stuck at {read} for {}", duration(sample.elapsed.saturating_sub(*start)))
            }
            (Memory::Baseline(_), _) => {
                let [limit, normal] = [limit, limits.normal.unwrap_or_default()].map(|it| amount(it, sample.unit));
                format!("{read}, {side} the learned limit of {limit}; normal is {normal}")
            }
            _ if rule.kind == RuleKind::Iso20816 => {
                let zone = if condition == Condition::ZoneD { "D" } else { "C" };
                let velocity = estimate(measure, Some("mm/s"));
                format!("{velocity} RMS, in ISO 20816 zone {zone}, which starts at {limit} mm/s")
            }
            _ => format!("{read}, {side} the limit of {}", amount(limit, sample.unit)),
        };
        let severity = if condition == Condition::ZoneD { Severity::Critical } else { rule.severity };
        Finding { condition, severity, value: Some(measure), unit, message }
    }
}
