//! A planned correction as events: new sensors, the amendments, the correction itself, and the end of the old names.
//!
//! They make one message. No rule judges a corrected reading.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{AuditAction, AuditRecord, Changelog, Definition, DefinitionKind, SensorId};

use super::{Admission, Layers};
use crate::engine::correction::CorrectionPlan;
use crate::engine::{Corrected, EditError};
use crate::stream::{Amendment, Effect};
use crate::tables::{AmendmentEvent, Correction, CorrectionRecord};

impl Admission {
    /// The plan has caught up with all that has been admitted.
    pub(in crate::engine) fn correct(&mut self, plan: CorrectionPlan) -> Result<Corrected, EditError> {
        let extent = plan.extent();
        assert_eq!(extent.offset, self.pending.last, "an amendment covers every reading before it");
        let numbers = self.create_targets(&plan)?;
        let number = |planned: SensorId| numbers.get(&planned).copied().unwrap_or(planned);

        let time = self.now.arrived;
        let known_at = self.pending.last + plan.subjects.len() as u64 + 1;
        for (&sensor, subject) in &plan.subjects {
            let effect = match subject.effect {
                Effect::Move(target) => Effect::Move(number(target)),
                Effect::Merge(target) => Effect::Merge(number(target)),
                in_place => in_place,
            };
            let amendment = Amendment { offset: self.pending.last + 1, known_at, sensor, span: subject.times, effect };
            let involved = std::iter::once(sensor).chain(subject.effect.target());
            let last_seen = involved.map(|id| (number(id), plan.latest[&id].last_seen.clone())).collect();
            let event = AmendmentEvent { amendment, last_seen, hours: subject.hours(effect.target()) };

            let rename = subject.target.as_ref().map(|target| target.name.to_string());
            let correction = Correction { sensor: subject.info.name.to_string(), rename, ..plan.correction.clone() };
            self.add_definition(event.to_definition(&CorrectionRecord {
                correction,
                time,
                readings: subject.readings,
            }));
            self.widen_target(&amendment);
        }
        let record = CorrectionRecord { correction: plan.correction.clone(), time, readings: extent.readings };
        self.add_definition(Definition::set(DefinitionKind::Correction, "", &record));
        debug_assert_eq!(self.pending.last, known_at, "the amendments come into force at their correction");

        if plan.correction.renames_all() {
            plan.subjects.keys().for_each(|&sensor| self.delete_if_live(sensor));
        }
        for note in &plan.notes {
            self.add_definition(note.to_definition());
        }
        for (&planned, latest) in &plan.latest {
            let id = number(planned);
            let Some(entry) = self.catalog.sensors.get_mut(id.index()) else { continue };
            entry.hidden = latest.last_seen.as_ref().is_some_and(|(reading, _)| reading.offset <= latest.hidden_up_to);
            if let Some((reading, text)) = latest.last_seen.as_ref().filter(|_| !entry.hidden) {
                self.deriver.restore_latest(id, reading, text.as_ref());
            }
        }
        self.audit(audit_record(record));
        Ok(Corrected { offset: known_at, ..extent })
    }

    fn add_definition(&mut self, definition: Definition) {
        self.change(Changelog::Definition(Arc::new(definition)));
    }

    /// Brings each target into the catalog, or none. Gives their numbers, by those that the plan knows them by.
    fn create_targets(&mut self, plan: &CorrectionPlan) -> Result<BTreeMap<SensorId, SensorId>, EditError> {
        let targets = BTreeMap::from_iter(plan.subjects.values().flat_map(|it| &it.target).map(|it| (it.id, it)));
        if targets.values().any(|target| self.catalog.find(&target.name) != target.exists.then_some(target.id)) {
            return Err(EditError::Overtaken);
        }
        let mut created = BTreeMap::new();
        for target in targets.into_values() {
            if self.catalog.live(self.catalog.find(&target.name)).is_some() {
                continue;
            }
            let info = &target.described_by;
            let layers =
                Layers { declared: info.declared.clone(), reported: info.reported.clone(), feature: info.feature };
            match self.set_sensor(&target.name, layers) {
                Ok(id) => drop(created.insert(target.id, id)),
                Err(no_room) => {
                    created.into_values().for_each(|id| self.delete_if_live(id));
                    self.end_message(false);
                    return Err(EditError::Full(no_room.to_string()));
                }
            }
        }
        Ok(created)
    }

    /// A reading that is sent to the target may repeat one that has moved there.
    fn widen_target(&mut self, amendment: &Amendment) {
        let sensors = &mut self.catalog.sensors;
        let (times, claims) = sensors.get(amendment.sensor.index()).map(|it| (it.times, it.claims)).unwrap_or_default();
        if let Some(target) = amendment.effect.target().and_then(|target| sensors.get_mut(target.index())) {
            target.times.absorb(&times, amendment.span);
            target.claims = target.claims.union(claims);
        }
    }

    fn delete_if_live(&mut self, id: SensorId) {
        if self.catalog.sensors.get(id.index()).is_some_and(|entry| entry.live) {
            self.change(Changelog::Tombstone(id));
            self.catalog.delete(id, self.pending.last);
        }
    }
}

fn audit_record(record: CorrectionRecord) -> AuditRecord {
    let mut after = serde_json::json!(record);
    if let Some(fields) = after.as_object_mut() {
        // The audit record has these itself.
        fields.retain(|key, _| !["by", "comment", "time"].contains(&key.as_str()));
    }
    AuditRecord::new(AuditAction::Correction, record.correction.sensor, record.correction.note).after(after)
}
