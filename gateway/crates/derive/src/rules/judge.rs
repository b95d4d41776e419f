//! One rule's judgement of one sensor: what each kind remembers, what it makes of a reading, and how it says so.
//!
//! A reading goes through three steps. The rule's kind assesses which condition it shows, if any. The [`Latch`] decides
//! whether that has lasted long enough to count. If so, the result is a [`Ruling`], with its message in words.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::text::printable;
use millrace_model::{Condition, Reason, Severity, Text, Time};

use super::baseline::{Baseline, Normal};
use super::bearing::BearingWatch;
use super::drift::Drift;
use super::latch::{Latch, Sighting};
use super::levels::Levels;
use super::slope::Slope;
use super::unbalance::UnbalanceWatch;
use super::words::{amount, duration, estimate, progress};
use super::{Finding, Learned, Limits, RuleKind, RuleSettings, Ruling, WindowPart, iso};

/// A reading that is not bad.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// As its clock gave it, which may be wrong.
    pub time: Time,
    /// On the sensor's timeline, which is steady. Every delay and window is measured in this.
    pub elapsed: Duration,
    /// NaN for text.
    pub value: f64,
    /// Its text, or the label of its value.
    pub label: Option<&'a Text>,
    pub reason: Option<Reason>,
    pub unit: Option<&'a str>,
    /// Set if the reading is not the judged sensor's own, but one of its window's features.
    pub part: Option<WindowPart>,
    /// Under a silence it may clear an alert, but raises none and teaches nothing.
    pub silenced: bool,
}

#[derive(Clone, Debug)]
pub struct Judge {
    pub rule: Arc<RuleSettings>,
    latch: Latch,
    memory: Memory,
    /// A silence kept the last reading from counting, and its end must make up for that.
    pub is_passed_over: bool,
}

#[derive(Clone, Debug)]
enum Memory {
    Nothing,
    Rate(Slope),
    Stale {
        heard: Duration,
    },
    /// The state of the last reading, and the one that the active alert names, in words.
    State {
        last: Option<Text>,
        raised: Option<Text>,
    },
    Flat {
        since: Option<(Duration, f64)>,
    },
    Baseline(Box<Baseline>),
    Bearing(Box<BearingWatch>),
    Unbalance(Box<UnbalanceWatch>),
    Anomaly(Box<Drift>),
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
            RuleKind::Threshold | RuleKind::Iso20816 | RuleKind::Source => Memory::Nothing,
            RuleKind::State => Memory::State { last: None, raised: None },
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
            RuleKind::Unbalance => Memory::Unbalance(Box::default()),
            RuleKind::Anomaly => Memory::Anomaly(Box::default()),
        };
        Judge { rule, latch: Latch::new(standing), memory, is_passed_over: false }
    }

    /// Whether it judges by that rule, or by an earlier form of it.
    pub fn is_of(&self, rule: &RuleSettings) -> bool {
        self.rule.name == rule.name && self.rule.kind == rule.kind
    }

    /// What its active alert says.
    pub fn standing(&self) -> Option<Condition> {
        self.latch.standing
    }

    pub fn latch(&self) -> &Latch {
        &self.latch
    }

    /// Ends the delay that is running.
    pub fn interrupt(&mut self) {
        self.latch.interrupt();
    }

    /// Drops whatever a judgement that broke off may have left half done.
    pub fn start_over(&mut self, standing: Option<Condition>, uptime: Duration) {
        self.latch = Latch::new(standing);
        self.hold(uptime);
    }

    /// Goes on under new settings of the same kind, with what it remembers. Returns whether that broke off a delay.
    pub fn amend(&mut self, rule: Arc<RuleSettings>) -> bool {
        let breaks_delay = self.latch.is_pending() && rule != self.rule;
        if breaks_delay {
            self.latch.interrupt();
        }
        self.rule = rule;
        breaks_delay
    }

    /// Goes on where a judge of the same rule and sensor left off, `outage` ago. What its own alert says stands.
    pub fn resume(&mut self, earlier: Judge, outage: Duration) {
        if earlier.rule == self.rule && earlier.latch.standing == self.latch.standing {
            self.latch = earlier.latch;
            self.latch.postpone(outage);
        }
        self.memory = match earlier.memory {
            Memory::Stale { heard } => Memory::Stale { heard: heard + outage },
            other => other,
        };
    }

    /// A reading came while the gate was shut. No delay, rate or flat line reaches across it.
    pub fn hold(&mut self, uptime: Duration) {
        self.latch.interrupt();
        self.is_passed_over = false;
        match &mut self.memory {
            Memory::State { .. } => {}
            Memory::Rate(slope) => *slope = Slope::default(),
            Memory::Stale { heard } => *heard = uptime,
            Memory::Flat { since } => *since = None,
            Memory::Baseline(baseline) => baseline.pause(),
            Memory::Bearing(bearing) => bearing.healthy.pause(),
            Memory::Unbalance(unbalance) => unbalance.usual.pause(),
            Memory::Anomaly(drift) => drift.pause(),
            Memory::Nothing => {}
        }
    }

    pub fn reading(&mut self, sample: &Sample<'_>, uptime: Duration) -> Option<Ruling> {
        if sample.value.is_nan() && !self.rule.kind.takes_text() {
            return None;
        }
        let (seen, measure) = self.assess(sample, uptime)?;
        let eases = self.latch.eases(seen);
        let is_muted = sample.silenced && !eases;
        self.is_passed_over = is_muted && seen != self.latch.standing;
        if is_muted {
            self.latch.interrupt();
            return None;
        }
        let Sample { time, elapsed, value, .. } = *sample;
        let has_changed = self.latch.step(&self.rule, Sighting { seen, time, elapsed, uptime, value, measure });
        let is_standing = seen.is_some() && seen == self.latch.standing;
        let has_escalated = is_standing && self.bearing().is_some_and(BearingWatch::has_escalated);
        (has_changed || has_escalated || self.is_in_another_state(seen))
            .then(|| self.ruling(seen, eases, measure, sample))
    }

    /// Ends a delay that the clock has run out. Gives the ruling, and the time at which the delay was over.
    pub fn complete(&mut self, uptime: Duration, unit: Option<&str>) -> Option<(Ruling, Time)> {
        let eases = !self.latch.is_worsening();
        let Sighting { seen, time, elapsed, value, measure, .. } = self.latch.complete(&self.rule, uptime)?;
        let sample = Sample { time, elapsed, value, label: None, reason: None, unit, part: None, silenced: false };
        Some((self.ruling(seen, eases, measure, &sample), time))
    }

    /// Whoever acknowledged "tripped" has not seen "overheated".
    fn is_in_another_state(&mut self, seen: Option<Condition>) -> bool {
        let Memory::State { last: Some(last), raised } = &mut self.memory else { return false };
        // After a restart, the first reading stands in for the one that raised the alert.
        seen.is_some() && seen == self.latch.standing && raised.get_or_insert_with(|| last.clone()) != last
    }

    fn ruling(&mut self, seen: Option<Condition>, eases: bool, measure: f64, sample: &Sample<'_>) -> Ruling {
        if let Memory::State { last, raised } = &mut self.memory {
            raised.clone_from(last);
        }
        if let Memory::Bearing(bearing) = &mut self.memory {
            bearing.announce();
        }
        match seen {
            None => Ruling::Clear,
            Some(condition) if eases => Ruling::Ease(self.finding(condition, measure, sample)),
            Some(condition) => Ruling::Raise(self.finding(condition, measure, sample)),
        }
    }

    /// The uptime at which a stale rule's patience ends, unless its alert is active already.
    #[inline]
    pub fn stale_due(&self) -> Option<Duration> {
        let Memory::Stale { heard } = self.memory else { return None };
        self.latch.standing.is_none().then(|| heard + self.rule.after() + self.rule.on_delay())
    }

    /// Raises a stale rule that is [`Judge::stale_due`].
    pub fn time_out(&mut self) -> Ruling {
        self.latch = Latch::new(Some(Condition::Stale));
        let message = format!("no usable reading for {}", duration(self.rule.after() + self.rule.on_delay()));
        Ruling::Raise(Finding::in_words(Condition::Stale, self.rule.severity, message))
    }

    /// In the sensor's unit. Kinds that compare something else have none.
    pub fn limits(&self) -> Option<Limits> {
        let rule = &self.rule;
        match (&self.memory, rule.kind) {
            (Memory::Baseline(baseline), _) => Some(baseline.normal(rule)?.limits(rule)),
            (_, RuleKind::Threshold) => Some(Limits::of(rule)),
            (_, RuleKind::Iso20816) => Some(Limits { zones: Some(iso::zones(rule)), ..Limits::default() }),
            _ => None,
        }
    }

    /// How far a rule that cannot judge yet has come.
    pub fn learning(&self) -> Option<String> {
        let rule = &self.rule;
        match &self.memory {
            Memory::Baseline(baseline) if baseline.normal(rule).is_none() => {
                Some(progress(baseline.learned(), rule.learn()))
            }
            Memory::Unbalance(unbalance) => unbalance.learning(rule),
            Memory::Anomaly(drift) => drift.learning(rule),
            _ => None,
        }
    }

    pub fn save_baseline(&mut self) -> Option<Learned> {
        let rule = &self.rule;
        match &mut self.memory {
            Memory::Baseline(baseline) => baseline.save(rule).map(Learned::Baseline),
            Memory::Bearing(bearing) => bearing.healthy.save(rule.learn()).map(Learned::Levels),
            Memory::Unbalance(unbalance) => unbalance.usual.save(rule.learn()).map(Learned::Levels),
            Memory::Anomaly(drift) => drift.save(rule).map(Learned::Drift),
            _ => None,
        }
    }

    /// What a rule of the same name and another kind has learned is of no use, and is passed over.
    pub fn restore_baseline(&mut self, stored: &Learned, previous: Option<Duration>) {
        match (&mut self.memory, stored) {
            (Memory::Baseline(baseline), Learned::Baseline(stored)) => **baseline = Baseline::restore(stored, previous),
            (Memory::Bearing(bearing), Learned::Levels(stored)) => bearing.healthy = Levels::restore(stored, previous),
            (Memory::Unbalance(rotor), Learned::Levels(stored)) => rotor.usual = Levels::restore(stored, previous),
            (Memory::Anomaly(drift), Learned::Drift(stored)) => **drift = Drift::restore(stored, previous),
            _ => {}
        }
    }

    pub fn bearing(&self) -> Option<&BearingWatch> {
        if let Memory::Bearing(bearing) = &self.memory { Some(bearing) } else { None }
    }

    pub fn drift(&self) -> Option<&Drift> {
        if let Memory::Anomaly(drift) = &self.memory { Some(drift) } else { None }
    }

    /// See [`Drift::learn`].
    pub fn learn_drift(&mut self, is_abnormal: bool, score: Option<f64>) {
        if let Memory::Anomaly(drift) = &mut self.memory {
            drift.learn(&self.rule, is_abnormal, score);
        }
    }

    /// For an anomaly rule, whose finding is of the whole machine: in place of [`Judge::reading`].
    pub fn conclude(&mut self, sighting: Sighting, finding: Option<Finding>) -> Option<Ruling> {
        let Memory::Anomaly(drift) = &mut self.memory else { return None };
        drift.finding = finding.clone().map(Box::new);
        self.latch.step(&self.rule, sighting).then(|| finding.map_or(Ruling::Clear, Ruling::Raise))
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
                return Some((Limits::of(rule).classify(rate, standing, rule.deadband()), rate));
            }
            Memory::Stale { heard } => {
                *heard = uptime;
                None
            }
            Memory::State { last, .. } => {
                let wanted = rule.equals.as_deref().unwrap_or_default();
                let is_wanted = wanted.iter().any(|state| state.matches(value, sample.label.map(|label| &**label)));
                *last = is_wanted.then(|| sample.label.cloned().unwrap_or_else(|| amount(value, None).into()));
                is_wanted.then_some(Condition::State)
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
            Memory::Bearing(bearing) => return bearing.assess(rule, &self.latch, sample),
            Memory::Unbalance(unbalance) => return unbalance.assess(rule, standing.is_some(), sample),
            Memory::Anomaly(drift) => {
                drift.observe(rule, sample);
                return None;
            }
        };
        Some((seen, value))
    }

    fn finding(&self, condition: Condition, measure: f64, sample: &Sample<'_>) -> Finding {
        let rule = &self.rule;
        let mut unit = sample.unit.map(str::to_owned);
        let limits = self.limits().unwrap_or(Limits::of(rule));
        let (side, limit) = limits.crossed(condition);
        let read = amount(measure, sample.unit);
        let the_limit = if condition.milder().is_some() { "the critical limit" } else { "the limit" };
        let mut state = None;
        let message = match &self.memory {
            Memory::Bearing(bearing) => return bearing.finding(rule, condition, sample.unit),
            Memory::Unbalance(unbalance) => return unbalance.finding(rule, measure, sample.unit),
            Memory::Anomaly(drift) if let Some(finding) = &drift.finding => return (**finding).clone(),
            Memory::Rate(_) => {
                let per = format!("{} per {}", sample.unit.unwrap_or_default(), rule.per());
                let per = unit.insert(per.trim_start().to_owned());
                format!("changing by {}, {side} {the_limit} of {}", estimate(measure, Some(per)), amount(limit, None))
            }
            Memory::State { last, .. } => {
                format!("its state is {}", state.insert(printable(last.as_deref().unwrap_or_default()).into_owned()))
            }
            Memory::Flat { since: Some((start, _)) } => {
                format!("stuck at {read} for {}", duration(sample.elapsed.saturating_sub(*start)))
            }
            Memory::Baseline(_) => {
                let [limit, normal] = [limit, limits.normal.unwrap_or_default()].map(|it| amount(it, sample.unit));
                format!("{read}, {side} the learned limit of {limit}; normal is {normal}")
            }
            _ if rule.kind == RuleKind::Iso20816 => {
                let zone = if condition == Condition::ZoneD { "D" } else { "C" };
                let velocity = estimate(measure, Some("mm/s"));
                format!("{velocity} RMS, in ISO 20816 zone {zone}, which starts at {limit} mm/s")
            }
            _ => format!("{read}, {side} {the_limit} of {}", amount(limit, sample.unit)),
        };
        let severity = if condition.milder().is_some() { Severity::Critical } else { rule.severity };
        let limit = match condition {
            Condition::Flat | Condition::State => None,
            _ => Some(limit),
        };
        let value = (!measure.is_nan()).then_some(measure);
        Finding { condition, severity, value, unit, message, limit, state, stage: None }
    }
}
