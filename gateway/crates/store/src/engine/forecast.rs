//! How long the disk budgets last at the present rate.
//!
//! Rates go by arrival, which no device's clock can bend. They are estimates: the growth of hourly rows and of views,
//! which have shares of their own, counts only once it has happened.

use std::time::Duration;

use millrace_model::{Offset, Span, Time};
use serde::Serialize;
use utoipa::ToSchema;

use super::maintenance::Budget;
use crate::disk::Volume;
use crate::stream::files::Name;
use crate::tables::State;

const DAY_SECONDS: f64 = 86_400.0;
/// A shorter run says little about a day.
const OBSERVED_MIN: Duration = Duration::from_secs(10 * 60);
/// The rate follows the plant by looking no further back.
const OBSERVED_MAX: Duration = Duration::from_secs(7 * 86_400);
/// What a reading is taken to cost until a segment has shown it: the size of one that uses every bit.
const UNSEALED_READING_BYTES: f64 = 7.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Forecast {
    /// By how much what is retained grows, before eviction.
    pub bytes_per_day: f64,
    /// Until the oldest data is evicted to make room.
    pub days_until_full: f64,
    /// How far back the data reaches in the long run. `max_age` limits it.
    pub days_held: f64,
}

impl Forecast {
    fn new(bytes_per_day: f64, held_bytes: f64, room_bytes: u64, max_age: Option<Duration>) -> Option<Forecast> {
        if bytes_per_day <= 0.0 {
            return None;
        }
        let days_until_full = room_bytes as f64 / bytes_per_day;
        let days_max = max_age.map_or(f64::INFINITY, days);
        let days_held = (held_bytes / bytes_per_day + days_until_full).min(days_max);
        Some(Forecast { bytes_per_day, days_until_full, days_held })
    }

    pub(super) fn of_readings(budget: &Budget, volume: &Volume, state: &State) -> Option<Forecast> {
        let mut stretches = Vec::new();
        let mut sealed_readings = 0;
        for segment in state.parts.segments.iter() {
            let bytes = volume.allocated_bytes(&segment.name().to_string()) as f64;
            stretches.push(Stretch::new(bytes, segment.outline.arrivals));
            sealed_readings += segment.outline.readings;
        }
        let sealed_bytes: f64 = stretches.iter().map(|stretch| stretch.bytes).sum();
        // A small segment is mostly headers.
        let is_known = sealed_readings >= budget.limits.log_readings_max / 10;
        let reading_bytes =
            if is_known { sealed_bytes / sealed_readings.max(1) as f64 } else { UNSEALED_READING_BYTES };
        for head in &state.parts.heads {
            let outline = &head.read().outline;
            stretches.push(Stretch::new(outline.readings as f64 * reading_bytes, outline.arrivals));
        }
        let held_bytes = stretches.iter().map(|stretch| stretch.bytes).sum();
        let room_bytes = budget.readings_room(volume, state);
        Forecast::new(usual_bytes_per_day(&stretches)?, held_bytes, room_bytes, budget.limits.max_age)
    }

    pub(super) fn of_waveforms(budget: &Budget, volume: &Volume, state: &State) -> Option<Forecast> {
        let files = &state.waves.files;
        let since = arrival_after(state, *files.keys().next()?)?;
        let newest = state.parts.iter().map(|part| part.outline(|outline| outline.arrivals.max)).max()?;
        let observed = Some(newest.since(since)).filter(|observed| *observed >= OBSERVED_MIN)?;
        let bytes: u64 = files.keys().map(|&number| volume.allocated_bytes(&Name::Waves(number).to_string())).sum();
        let bytes = bytes as f64;
        Forecast::new(bytes / days(observed), bytes, budget.waveforms_room(volume), budget.limits.max_age)
    }
}

fn days(duration: Duration) -> f64 {
    duration.as_secs_f64() / DAY_SECONDS
}

/// About when the next event arrived, if its part filled evenly.
fn arrival_after(state: &State, offset: Offset) -> Option<Time> {
    state.parts.holding_next(offset)?.outline(|outline| {
        let arrivals = Some(outline.arrivals).filter(|arrivals| !arrivals.is_empty())?;
        let share = offset.saturating_sub(outline.after) as f64 / (outline.last - outline.after).max(1) as f64;
        Some(arrivals.min.plus(arrivals.max.since(arrivals.min).mul_f64(share)))
    })
}

/// What one part of the stream holds, and how long that took to arrive.
#[derive(Clone, Copy)]
struct Stretch {
    bytes: f64,
    took: Duration,
}

impl Stretch {
    fn new(bytes: f64, arrivals: Span) -> Stretch {
        Stretch { bytes, took: if arrivals.is_empty() { Duration::ZERO } else { arrivals.max.since(arrivals.min) } }
    }

    fn bytes_per_day(&self) -> f64 {
        self.bytes / days(self.took)
    }
}

/// The median over time, so that an import, which fills many parts in minutes, does not pass for the plant's rate.
fn usual_bytes_per_day(oldest_first: &[Stretch]) -> Option<f64> {
    let mut recent = Vec::new();
    let mut observed = Duration::ZERO;
    for stretch in oldest_first.iter().rev().filter(|stretch| !stretch.took.is_zero()) {
        recent.push(stretch);
        observed += stretch.took;
        if observed >= OBSERVED_MAX {
            break;
        }
    }
    if observed < OBSERVED_MIN {
        return None;
    }
    recent.sort_by(|a, b| a.bytes_per_day().total_cmp(&b.bytes_per_day()));
    let mut passed = Duration::ZERO;
    for stretch in recent {
        passed += stretch.took;
        if passed >= observed / 2 {
            return Some(stretch.bytes_per_day());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stretches(count: usize, bytes: f64, seconds: u64) -> Vec<Stretch> {
        vec![Stretch { bytes, took: Duration::from_secs(seconds) }; count]
    }

    #[test]
    fn the_rate_is_the_plants_recent_one_and_not_an_imports() {
        let live = stretches(4, 1e6, 6 * 3600);
        assert_eq!(usual_bytes_per_day(&live), Some(4e6));
        assert_eq!(usual_bytes_per_day(&[live.clone(), stretches(300, 2e6, 2)].concat()), Some(4e6));
        assert_eq!(usual_bytes_per_day(&[live, stretches(1, 5e6, 0)].concat()), Some(4e6));
        assert_eq!(usual_bytes_per_day(&[stretches(90, 1e6, 86_400), stretches(5, 9e6, 86_400)].concat()), Some(9e6));
        assert_eq!(usual_bytes_per_day(&stretches(3, 1e6, 60)), None);
        assert_eq!(usual_bytes_per_day(&[]), None);
    }

    #[test]
    fn the_days_follow_from_the_room_and_stop_at_max_age() {
        let forecast = |max_age| Forecast::new(10.0, 50.0, 200, max_age).unwrap();
        assert_eq!((forecast(None).days_until_full, forecast(None).days_held), (20.0, 25.0));
        assert_eq!(forecast(Some(Duration::from_secs(3 * 86_400))).days_held, 3.0);
        assert_eq!(Forecast::new(0.0, 0.0, 200, None), None);
    }
}
