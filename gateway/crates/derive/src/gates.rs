//! The gates at work, by the name of their sensor, and which sensors' rules depend on each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{SensorId, SensorInfo, quote};

use super::Deriver;
use super::deriver::Sensor;
use super::watch::Watch;
use crate::rules::{Gate, GateState, RuleKind, RuleSettings};

#[derive(Default)]
pub(super) struct Gates {
    /// One for each `while` that the sensor may be.
    pub by_sensor: HashMap<Arc<str>, Vec<Gate>>,
    dependants: HashMap<Arc<str>, BTreeSet<SensorId>>,
}

impl Gates {
    /// For each of the rule's gates, the name of its sensor, unless the judged one lacks a tag for that.
    pub fn names(rule: &RuleSettings, judged: &SensorInfo) -> Box<[Option<Arc<str>>]> {
        rule.gates().iter().map(|gate| gate.sensor_for(judged).ok().map(Arc::from)).collect()
    }

    /// Each of the rule's gates, unless there is no such sensor.
    #[inline]
    pub fn of<'a>(
        &'a self,
        rule: &'a RuleSettings,
        names: &'a [Option<Arc<str>>],
    ) -> impl Iterator<Item = Option<&'a Gate>> {
        names.iter().zip(rule.gates()).map(|(name, settings)| {
            self.by_sensor.get(name.as_deref()?)?.iter().find(|gate| gate.settings == *settings)
        })
    }

    /// Whether a stale rule must wait. A sensor that sleeps with its machine gets its full time to wake up.
    pub fn hold_back_stale(&self, rule: &RuleSettings, names: &[Option<Arc<str>>], uptime: Duration) -> bool {
        self.of(rule, names).flatten().any(|gate| match gate.now(uptime, None) {
            GateState::Open { lasted } => lasted < rule.after(),
            state => state.holds_back(),
        })
    }

    pub fn add_dependant(&mut self, id: SensorId, watch: &Watch) {
        for name in watch.gates.iter().flatten() {
            self.dependants.entry(name.clone()).or_default().insert(id);
        }
    }

    pub fn remove_dependant(&mut self, id: SensorId, watch: &Watch) {
        for name in watch.gates.iter().flatten() {
            let Some(dependants) = self.dependants.get_mut(name) else { continue };
            dependants.remove(&id);
            if dependants.is_empty() {
                self.dependants.remove(name);
            }
        }
    }
}

/// What all of a rule's gates say together.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    /// Of a gate that holds back, else of one that is unknown.
    pub state: GateState,
    /// Which of the rule's gates that is.
    gate: usize,
}

impl Verdict {
    pub fn in_words(self, rule: &RuleSettings, judged: &SensorInfo) -> Option<String> {
        match rule.gates().get(self.gate)?.sensor_for(judged) {
            Ok(name) => self.state.in_words(&name),
            Err(tag) => Some(format!("the gate is unknown: the sensor has no tag {}", quote(tag))),
        }
    }
}

impl Deriver {
    /// At present. `None` if every gate is true.
    pub(super) fn gate_verdict(&self, sensor: &Sensor, watch: &Watch, uptime: Duration) -> Option<Verdict> {
        let rule = &watch.judge.rule;
        let timeline = sensor.timeline.as_deref().filter(|_| rule.kind != RuleKind::Stale);
        let judged_time = timeline.and_then(|timeline| timeline.present(uptime));
        let states = self.gates.of(rule, &watch.gates).map(|gate| Some(gate?.now(uptime, judged_time)));
        let verdicts = (0..).zip(states).map(|(gate, it)| Verdict { state: it.unwrap_or(GateState::Missing), gate });
        let not_open = verdicts.filter(|verdict| !matches!(verdict.state, GateState::Open { .. }));
        not_open.min_by_key(|verdict| !verdict.state.holds_back())
    }

    /// What that sensor says as a gate has changed.
    pub(super) fn revisit_dependants(&mut self, gate: &str) {
        for id in self.gates.dependants.get(gate).cloned().unwrap_or_default() {
            self.revisit_at_once(id);
        }
    }
}
