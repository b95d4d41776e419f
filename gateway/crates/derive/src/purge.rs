//! Forgetting deleted sensors for good.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_model::{Note, SensorId};

use super::{Action, Deriver, Turn};

impl Deriver {
    /// Their deletion has cleared their alerts. Those that nobody has acknowledged since are closed, or they would
    /// pile up without a bound.
    pub fn purge(&mut self, sensors: &[SensorId], names: &[Arc<str>], turn: &mut Turn<'_>) {
        for (id, name) in sensors.iter().zip(names) {
            self.cancel_visit(*id);
            self.slots.remove(id.index());
            self.sensors.remove(id.index());
            if self.ids.get(name) == Some(id) {
                self.ids.remove(name);
                self.waveforms.remove(name);
            }
        }
        let gone = BTreeSet::from_iter(names.iter().map(|name| &**name));
        let left_open = self.ledger.open_alerts.open().filter(|alert| !alert.active && gone.contains(&*alert.sensor));
        let note = Note { by: Some("millrace".to_owned()), comment: Some("its deleted sensor was purged".to_owned()) };
        for alert in Vec::from_iter(left_open.cloned()) {
            self.act(alert, Action::Acknowledge, &note, turn).expect("an open alert can be acknowledged");
        }
    }
}
