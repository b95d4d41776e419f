//! Places the local times of the hour that comes twice, by the order of a file's rows.

use foldhash::HashMap;
use millrace_model::Time;

const SENSORS_MAX: usize = 100_000;

#[derive(Default)]
pub struct Folds {
    /// By the hash of a row's sensor: its last time in the doubled hour, and whether the clock has gone back yet.
    sensors: HashMap<u64, (Time, bool)>,
    last_exact: Option<(u64, Time)>,
    /// Whether rows share a time elsewhere in the file, so that an equal time is no sign of the change.
    repeats_times: bool,
}

impl Folds {
    pub fn exact(&mut self, sensor: u64, time: Time) {
        self.repeats_times |= self.last_exact.replace((sensor, time)) == Some((sensor, time));
        if !self.sensors.is_empty() {
            self.sensors.remove(&sensor);
        }
    }

    /// A sensor's rows are in one pass through the hour until their time turns back, and then in the other.
    pub fn choose(&mut self, sensor: u64, first: Time, second: Time, is_newest_first: bool) -> Time {
        let has_turned = self.sensors.get(&sensor).is_some_and(|&(last, has_turned)| {
            let is_same_night = last.0.abs_diff(first.0) <= second.0.abs_diff(first.0);
            let turns = if first == last { !self.repeats_times } else { (first < last) != is_newest_first };
            is_same_night && (has_turned || turns)
        });
        if self.sensors.len() == SENSORS_MAX {
            self.sensors.clear();
        }
        self.sensors.insert(sensor, (first, has_turned));
        if has_turned != is_newest_first { second } else { first }
    }
}
