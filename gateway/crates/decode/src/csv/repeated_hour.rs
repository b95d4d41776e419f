//! Places the local times of the hour that comes twice when summer time ends, by the order of a file's rows.
//!
//! A sensor's rows are in one pass through that hour until their time turns back, and from then on in the other.

use foldhash::HashMap;
use millrace_model::Time;

const SENSORS_MAX: usize = 100_000;

/// Sensors are known by the hash of their name.
#[derive(Default)]
pub struct RepeatedHour {
    /// The sensors whose last row lay in the repeated hour.
    sensors: HashMap<u64, LastRow>,
    last_exact: Option<(u64, Time)>,
    /// Whether rows share a time elsewhere in the file, so that an equal time is no sign of the change.
    repeats_times: bool,
}

#[derive(Clone, Copy)]
struct LastRow {
    /// The earlier of the two instants that its time may mean.
    first: Time,
    has_turned_back: bool,
}

impl RepeatedHour {
    /// Takes note of a row whose time means one instant only.
    pub fn exact(&mut self, sensor: u64, time: Time) {
        self.repeats_times |= self.last_exact == Some((sensor, time));
        self.last_exact = Some((sensor, time));
        if !self.sensors.is_empty() {
            self.sensors.remove(&sensor);
        }
    }

    /// Which of the two instants a row's time means.
    pub fn choose(&mut self, sensor: u64, first: Time, second: Time, is_newest_first: bool) -> Time {
        let has_turned_back = self.sensors.get(&sensor).is_some_and(|last| {
            let is_same_night = last.first.0.abs_diff(first.0) <= second.0.abs_diff(first.0);
            let turns = if first == last.first { !self.repeats_times } else { (first < last.first) != is_newest_first };
            is_same_night && (last.has_turned_back || turns)
        });
        if self.sensors.len() == SENSORS_MAX {
            self.sensors.clear();
        }
        self.sensors.insert(sensor, LastRow { first, has_turned_back });
        if has_turned_back != is_newest_first { second } else { first }
    }
}
