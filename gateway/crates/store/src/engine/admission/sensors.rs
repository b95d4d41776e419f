//! Creating sensors and changing their units and tags, as payloads, `PUT` and the config ask.
//!
//! The catalog decides what a sensor's row is and whether it has room. Each row that differs becomes an event here.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_derive::Feature;
use millrace_model::{
    AuditAction, AuditRecord, Changelog, Item, Meta, Note, Selector, SensorId, SensorInfo, check_name,
};

use super::catalog::{Layers, NoRoom};
use super::{Admission, AdmissionError, ResolvedLabel};
use crate::tables::Matches;

/// A record in the audit trail shows the unit and tags of this many sensors.
const AUDITED_SENSORS_MAX: usize = 20;

impl Admission {
    /// The item's sensor, created or brought up to date with what the payload says of it.
    #[inline]
    pub(super) fn sensor(
        &mut self,
        item: &Item<'_>,
        label: ResolvedLabel,
        quota: &mut u64,
    ) -> Result<SensorId, AdmissionError> {
        match label.id {
            Some(id) if self.catalog.sensors[id.index()].is_up_to_date(label.hint_hash) => Ok(id),
            _ => self.update_sensor(item, label, quota),
        }
    }

    #[cold]
    fn update_sensor(
        &mut self,
        item: &Item<'_>,
        label: ResolvedLabel,
        quota: &mut u64,
    ) -> Result<SensorId, AdmissionError> {
        let live_id = label.id.filter(|id| self.catalog.sensors[id.index()].live);
        let is_new = live_id.is_none();
        if is_new && *quota == 0 {
            return Err(AdmissionError::SourceQuota { sensor: item.sensor().to_owned() });
        }

        let mut layers = self.catalog.layers(label.id);
        if label.hint_hash.is_some() {
            let hint = item.hint();
            let mut merged = layers.reported.as_deref().cloned().unwrap_or_default();
            merged.overlay(&hint);
            // Tags that have piled up beyond the limit give way to the latest ones.
            let reported = if merged.check().is_ok() { merged } else { hint };
            layers.reported = Some(Arc::new(reported));
        }
        let id = match self.set_sensor(item.sensor(), layers) {
            Ok(id) => id,
            // A known sensor's reading is worth more than its new tags.
            Err(no_room) => live_id.ok_or(no_room)?,
        };

        self.catalog.sensors[id.index()].hint_hash = label.hint_hash.unwrap_or(0);
        if is_new {
            *quota -= 1;
        }
        Ok(id)
    }

    /// The sensor that holds a feature's readings. It has the feature's unit and its parent's tags.
    pub(super) fn feature_sensor(&mut self, feature: &Feature, parent: &Meta) -> Result<SensorId, AdmissionError> {
        let id = self.catalog.find(&feature.name);
        if let Some(entry) = self.catalog.live(id)
            && let Some(reported) = &entry.info.reported
            && reported.unit == feature.unit
            && reported.tags == parent.tags
        {
            return Ok(entry.info.id);
        }
        check_name(&feature.name)?;
        let reported = Meta::new(feature.unit.clone(), parent.tags.clone());
        let layers = Layers { reported: Some(Arc::new(reported)), feature: true, ..self.catalog.layers(id) };
        Ok(self.set_sensor(&feature.name, layers)?)
    }

    /// Lets `work` change the selected sensors on somebody's behalf, and records that if it did.
    pub fn change_catalog<T>(
        &mut self,
        selector: &Selector,
        matches: &Matches,
        author: Note,
        work: impl FnOnce(&mut Admission) -> T,
    ) -> T {
        let described = |admission: &Admission| {
            let sensors = admission.live_sensors(|info| matches.includes(info));
            let shown = sensors.iter().take(AUDITED_SENSORS_MAX).map(|info| (&*info.name, &*info.meta));
            (!sensors.is_empty())
                .then(|| serde_json::json!({ "count": sensors.len(), "sensors": BTreeMap::from_iter(shown) }))
        };
        let before = described(self);
        let last = self.pending.last;
        let outcome = work(self);
        if self.pending.last > last {
            let record = AuditRecord::new(AuditAction::Catalog, selector.to_string(), author);
            self.audit(record.before(before).after(described(self)));
        }
        outcome
    }

    /// Sets what `PUT` says of the selected sensors, creating those named without `*`. Returns how many there are.
    pub fn describe_matching(
        &mut self,
        selector: &Selector,
        matches: &Matches,
        meta: Meta,
    ) -> Result<usize, AdmissionError> {
        meta.check()?;
        let selected = self.live_sensors(|info| matches.includes(info));
        let mut names = Vec::from_iter(selected.into_iter().map(|info| info.name.clone()));
        for pattern in selector.0.iter().filter(|pattern| pattern.is_exact()) {
            check_name(&pattern.0)?;
            names.push(pattern.0.as_str().into());
        }
        names.sort();
        names.dedup();

        let declared = (meta != Meta::default()).then(|| Arc::new(meta));
        let outcome = names.iter().try_for_each(|name| {
            let id = self.catalog.find(name);
            let layers = Layers { declared: declared.clone(), ..self.catalog.layers(id) };
            self.set_sensor(name, layers).map(drop)
        });
        // Also after a refusal, since the sensors before it have changed.
        self.end_message(false);
        outcome?;
        Ok(names.len())
    }

    /// Works out each sensor's unit and tags anew under the catalog's settings. It stops where room runs out.
    pub(super) fn apply_configured_meta(&mut self) -> Result<(), NoRoom> {
        for info in self.live_sensors(|_| true) {
            let layers = self.catalog.layers(Some(info.id));
            self.set_sensor(&info.name, layers)?;
        }
        Ok(())
    }

    pub(super) fn live_sensors(&self, selects: impl Fn(&SensorInfo) -> bool) -> Vec<Arc<SensorInfo>> {
        let selected = self.catalog.sensors.iter().filter(|entry| entry.live && selects(&entry.info));
        selected.map(|entry| entry.info.clone()).collect()
    }

    /// Purges deleted sensors for as long as they hold the room that this one needs.
    pub(super) fn set_sensor(&mut self, name: &str, layers: Layers) -> Result<SensorId, NoRoom> {
        loop {
            match self.catalog.set(name, layers.clone()) {
                Ok((id, changed)) => {
                    if let Some(info) = changed {
                        self.change(Changelog::Sensor(info));
                    }
                    return Ok(id);
                }
                Err(NoRoom::HeldByDeleted(sensors)) => self.purge(sensors),
                Err(no_room) => return Err(no_room),
            }
        }
    }
}
