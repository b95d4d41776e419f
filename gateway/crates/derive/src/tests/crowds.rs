//! More alerts at once than one commit should hold, and a rule that panics.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Changelog, Quality, Reading, SensorId, SensorInfo, Time, Transition};

use crate::ledger::TURN_EVENTS_MAX;
use crate::{Deriver, Moment, RuleState};

const SENSORS: usize = 2 * TURN_EVENTS_MAX + 7;

struct Plant {
    deriver: Deriver,
    now: Moment,
    next_offset: u64,
}

impl Plant {
    fn new(keys: &str, sensors: usize) -> Plant {
        let settings = Arc::new(super::settings(&format!("rule = [{{ name = 'r', match = '*', {keys} }}]")));
        let now = Moment { arrived: Time::GATEWAY_CLOCK_MIN, uptime: Duration::ZERO };
        let mut deriver = Deriver::new(settings, Duration::from_secs(600));
        for id in (0..sensors as u32).map(SensorId) {
            let name = format!("s{}", id.0).into();
            let info = SensorInfo {
                id,
                name,
                meta: Arc::default(),
                declared: None,
                reported: None,
                feature: false,
                unit_changes: None,
            };
            deriver.change(&Changelog::Sensor(Arc::new(info)), now);
        }
        Plant { deriver, now, next_offset: 1 }
    }

    /// The transitions of the message that has been taken in, or else of a tick a second later.
    fn turn(&mut self) -> Vec<(Transition, String)> {
        let mut events = Vec::new();
        self.deriver.end_message(false, self.now, self.next_offset, &mut events);
        if events.is_empty() {
            self.now.uptime += Duration::from_secs(1);
            self.deriver.tick(self.now, self.next_offset, &mut events);
        }
        assert!(events.len() <= TURN_EVENTS_MAX, "{} events in one turn", events.len());
        self.next_offset += events.len() as u64;
        let transition = |change| match change {
            Changelog::Alert(event) => (event.transition, event.alert.sensor.clone()),
            other => panic!("{other:?}"),
        };
        events.into_iter().map(transition).collect()
    }

    fn assert_each_sensor_is(&mut self, wanted: Transition) {
        let transitions: Vec<_> = (0..5).flat_map(|_| self.turn()).collect();
        assert!(transitions.iter().all(|(transition, _)| *transition == wanted));
        let sensors: BTreeSet<_> = transitions.iter().map(|(_, sensor)| sensor).collect();
        assert_eq!((transitions.len(), sensors.len()), (SENSORS, SENSORS));
    }

    fn read(&mut self, id: usize, raw: f64) {
        let reading = Reading { offset: 1, time: self.now.arrived, raw, quality: Quality::Good, claimed: None };
        self.deriver.reading(SensorId(id as u32), &reading, self.now);
    }

    fn delete_all(&mut self) {
        (0..SENSORS as u32).for_each(|id| self.deriver.change(&Changelog::Tombstone(SensorId(id)), self.now));
    }
}

#[test]
fn a_whole_plant_falls_silent_and_is_deleted_in_bounded_turns_with_no_alert_missed() {
    let mut plant = Plant::new("kind = 'stale', after = '1s'", SENSORS);
    plant.assert_each_sensor_is(Transition::Raised);
    plant.delete_all();
    plant.assert_each_sensor_is(Transition::Cleared);
}

#[test]
fn a_withdrawal_that_waits_does_not_clear_a_new_alert() {
    let mut plant = Plant::new("kind = 'threshold', above = 80", SENSORS);
    for id in 0..SENSORS {
        plant.read(id, 90.0);
        plant.turn();
    }
    plant.delete_all();
    plant.turn();
    plant.read(SENSORS - 1, 95.0);
    let last = format!("s{}", SENSORS - 1);
    assert_eq!(plant.turn(), [(Transition::Cleared, last.clone()), (Transition::Raised, last.clone())]);
    assert!((0..5).flat_map(|_| plant.turn()).all(|(_, sensor)| sensor != last));
}

#[test]
fn a_rule_that_panics_is_blind_until_it_judges_again() {
    let mut plant = Plant::new("kind = 'threshold', above = 80", 1);
    let state = |plant: &Plant| plant.deriver.report(|_| true, None, plant.now).next().unwrap()[0].state;
    plant.read(0, 20.0);
    plant.turn();
    let ruling = plant.deriver.sensors[0].watches[0].contain::<()>(Duration::ZERO, |_| panic!("a bug"));
    assert_eq!((ruling, state(&plant)), (None, RuleState::Blind));
    plant.read(0, 90.0);
    assert_eq!(plant.turn(), [(Transition::Raised, "s0".to_owned())]);
    assert_eq!(state(&plant), RuleState::Judging);
}
