//! The end of a sensor's life: it is deleted, and then either comes back or is purged to make room.
//!
//! A deletion is a tombstone: it hides the sensor and keeps its readings. Only a purge forgets the sensor's name.

use std::sync::Arc;

use millrace_derive::Turn;
use millrace_model::{Body, CatalogChange, Changelog, Item, SensorId};
use millrace_status::Throttle;

use super::{Admission, AdmissionError, ResolvedLabel};
use crate::tables::{Matches, SharedState};

impl Admission {
    /// Writes a tombstone for each selected sensor. Returns how many there were.
    pub fn delete_matching(&mut self, matches: &Matches) -> usize {
        let selected = self.live_sensors(|info| matches.includes(info));
        for info in &selected {
            self.change(Changelog::Tombstone(info.id));
            self.catalog.delete(info.id, self.pending.last);
        }
        self.end_message(false);
        selected.len()
    }

    /// A repeat is not stored again, but it shows that its sensor is there: a deleted one returns, and so does its
    /// latest reading.
    #[inline]
    pub(super) fn repeat(
        &mut self,
        shared_state: &SharedState,
        item: &Item<'_>,
        label: ResolvedLabel,
        quota: &mut u64,
    ) -> Result<(), AdmissionError> {
        if label.id.is_some_and(|id| !self.catalog.sensors[id.index()].hidden) {
            return Ok(());
        }
        // If there is no such sensor, the original was refused, and so is this.
        let id = self.sensor(item, label, quota)?;
        if self.catalog.sensors[id.index()].hidden {
            self.revive(shared_state, id, item.sensor());
        }
        Ok(())
    }

    #[cold]
    fn revive(&mut self, shared_state: &SharedState, id: SensorId, name: &str) {
        self.catalog.sensors[id.index()].hidden = false;
        self.catalog_change(&CatalogChange::Revival(name));
        // The deletion cleared its alerts, so the rules judge that reading anew.
        let row = shared_state.read().and_then(|state| state.tables.sensors.get(id.index()).cloned());
        if let Some((reading, text)) = row.and_then(|row| Some((row.last_seen?, row.last_text))) {
            self.deriver.reading(id, &reading, self.now);
            if let Some(text) = text {
                self.deriver.text(id, &reading, &text);
            }
        }
    }

    /// For deleted sensors. It happens within the message that needs their room.
    #[cold]
    pub(super) fn purge(&mut self, sensors: Vec<SensorId>) {
        static LOG: Throttle = Throttle::new();
        debug_assert!(!sensors.is_empty(), "a purge must free some room, or its caller would ask for ever");
        let mut names = Vec::with_capacity(sensors.len());
        for &id in &sensors {
            names.push(self.catalog.purge(id));
            self.repeats.forget(id);
        }
        if let Some(suppressed) = LOG.allow() {
            let count = names.len();
            let first = &*names[0];
            tracing::warn!(count, first, suppressed, "deleted sensors and their history are purged to make room");
        }

        let mut events = Vec::new();
        let turn = &mut Turn { now: self.now, next_offset: self.pending.last + 1, events: &mut events };
        self.deriver.purge(&sensors, &names, turn);
        for change in events {
            self.push(Body::Change(change));
        }
        self.catalog_change(&CatalogChange::Purge(sensors));
    }

    fn catalog_change(&mut self, change: &CatalogChange<'_>) {
        self.push(Body::Change(Changelog::Definition(Arc::new(change.to_definition()))));
    }
}
