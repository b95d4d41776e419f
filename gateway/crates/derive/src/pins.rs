//! Which stretches of waveform should outlive eviction. Keeping them, within `pins_size`, is the store's job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::{
    Alert, BearingFault, Condition, DefinitionKind, Evidence, Note, PeriodicPin, Pin, PinDefinition, SensorInfo, Time,
    quote,
};

use super::{Deriver, Refusal, Settings, Turn};
use crate::features::{ORDERS, RMS};
use crate::rules::RuleSettings;

/// Past this, the oldest pin that an alert made is dropped.
const ALERT_PINS_MAX: usize = 1000;
/// Past this, a person must drop one first.
const MANUAL_PINS_MAX: usize = 1000;
/// How many of its machine's waveforms an alert on some other sensor pins.
const NEIGHBOURS_MAX: usize = 8;

#[derive(Debug, Default)]
pub struct Pins {
    ranges: BTreeMap<u64, Pin>,
    /// The ids of the ranges that alerts made. Ids are offsets, so the first is the oldest.
    by_alerts: BTreeSet<u64>,
    /// By the names of their definitions.
    pub periodic: BTreeMap<String, PeriodicPin>,
}

impl Pins {
    /// Replaces or drops the pin whose definition has that name.
    pub fn set(&mut self, name: &str, pin: Option<PinDefinition>) {
        self.periodic.remove(name);
        if let Some(id) = PinDefinition::range_id(name) {
            self.ranges.remove(&id);
            self.by_alerts.remove(&id);
        }
        match pin {
            Some(PinDefinition::Range(pin)) => {
                if pin.alert.is_some() {
                    self.by_alerts.insert(pin.id);
                }
                self.ranges.insert(pin.id, pin);
            }
            Some(PinDefinition::Periodic(pin)) => {
                self.periodic.insert(name.to_owned(), pin);
            }
            None => {}
        }
    }

    /// The pins that the config's `keep` keys stand for.
    pub fn periodic_of(settings: &Settings) -> BTreeMap<String, PeriodicPin> {
        let mut pins = BTreeMap::new();
        for entry in &settings.sensors {
            let Some(keep) = entry.keep else { continue };
            let pin = PeriodicPin { sensor: entry.pattern.clone(), every: keep.every, length: keep.length };
            pins.insert(pin.name(), pin);
        }
        pins
    }
}

impl Deriver {
    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.ledger.pins.ranges.values()
    }

    pub fn pin(
        &mut self,
        sensor: String,
        from: Time,
        to: Time,
        note: Note,
        turn: &mut Turn<'_>,
    ) -> Result<Pin, Refusal> {
        note.check()?;
        let pins = &self.ledger.pins;
        if from >= to {
            return Err(Refusal::Invalid(format!("`from` ({from}) must lie before `to` ({to})")));
        }
        if !self.ids.contains_key(sensor.as_str()) {
            return Err(Refusal::NotFound(format!("there is no sensor {}", quote(&sensor))));
        }
        if pins.ranges.len() - pins.by_alerts.len() >= MANUAL_PINS_MAX {
            return Err(Refusal::Conflict(format!("there are {MANUAL_PINS_MAX} pins already: delete one first")));
        }
        let pin = Pin { id: turn.offset(), sensor, from, to, alert: None, note };
        self.ledger.define(DefinitionKind::Pin, &pin.id.to_string(), &pin, turn);
        Ok(pin)
    }

    pub fn unpin(&mut self, id: u64, turn: &mut Turn<'_>) -> Result<Pin, Refusal> {
        let pin = self.ledger.pins.ranges.get(&id).cloned();
        let pin = pin.ok_or_else(|| Refusal::NotFound(format!("there is no pin {id}")))?;
        self.ledger.undefine(DefinitionKind::Pin, &id.to_string(), turn);
        Ok(pin)
    }

    /// Where to look for an alert on `sensor`: its own waveform, or failing that, those of its machine.
    pub(super) fn evidence(&self, alert: &Alert, sensor: &SensorInfo, time: Time) -> Evidence {
        let parent = sensor.name.rsplit_once('/').map_or("", |(parent, _)| parent);
        let own = [&*sensor.name, parent].into_iter().find(|name| self.waveforms.contains(*name));
        let on_machine = |name: &&Arc<str>| self.info(name).is_some_and(|it| it.machine() == sensor.machine());
        let waveforms = match own {
            Some(name) => vec![name.to_owned()],
            None => self.waveforms.iter().filter(on_machine).take(NEIGHBOURS_MAX).map(|it| it.to_string()).collect(),
        };
        let feature = match alert.condition {
            Condition::Unbalance => Some(ORDERS[0]),
            Condition::Bearing => Some(RMS),
            _ => alert.fault.map(BearingFault::score_feature),
        };
        let score = feature.map(|feature| format!("{}/{feature}", sensor.name));
        Evidence { sensor: score.unwrap_or_else(|| sensor.name.to_string()), time, waveforms }
    }

    pub(super) fn pin_evidence(&mut self, alert: u64, evidence: Evidence, rule: &RuleSettings, turn: &mut Turn<'_>) {
        let from = evidence.time.minus(rule.pin());
        let to = evidence.time.plus(rule.pin());
        if from >= to {
            // `pin = "0s"` switches pinning off.
            return;
        }
        for sensor in evidence.waveforms {
            let by_alerts = &self.ledger.pins.by_alerts;
            if by_alerts.len() >= ALERT_PINS_MAX
                && let Some(oldest) = by_alerts.first()
            {
                self.ledger.undefine(DefinitionKind::Pin, &oldest.to_string(), turn);
            }
            let pin = Pin { id: turn.offset(), sensor, from, to, alert: Some(alert), note: Note::default() };
            self.ledger.define(DefinitionKind::Pin, &pin.id.to_string(), &pin, turn);
        }
    }
}
