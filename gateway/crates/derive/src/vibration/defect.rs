//! Faults of the sensor rather than of the machine: clipping, and a line that has gone flat.

use millrace_model::Reason;

/// A window is clipped when at least this many samples, and one in a thousand, sit on a rail.
const RAIL_SAMPLES_MIN: usize = 8;
/// A rail holds this many times the samples of the next level in. A true peak, even one that recurs, does not.
const PILE_UP: usize = 3;
/// Values this close, as a share of the window's range, are one level: floats that should be equal often are not.
const LEVEL_WIDTH: f64 = 1e-6;
/// A converter's top code lies a little under its nominal full scale.
const FULL_SCALE_SHARE: f64 = 0.995;
const FLAT_SAMPLES_MIN: usize = 64;

/// For finite samples that run from `low` to a greater `high`.
pub fn find(samples: &[f64], low: f64, high: f64, full_scale: Option<f64>) -> Option<Reason> {
    debug_assert!(low < high);
    let enough = RAIL_SAMPLES_MIN.max(samples.len() / 1000);
    let width = (high - low) * LEVEL_WIDTH;
    let count_near = |level: f64| samples.iter().filter(|&&sample| (sample - level).abs() <= width).count();
    let is_rail = |extreme: f64| {
        let count = count_near(extreme);
        if count < enough {
            return false;
        }
        let inside = samples.iter().copied().filter(|sample| (sample - extreme).abs() > width);
        let next = inside.min_by(|a, b| (a - extreme).abs().total_cmp(&(b - extreme).abs()));
        // With two levels only, the rarer is the signal and the other no rail.
        next.is_some_and(|next| next != low && next != high && count > PILE_UP * count_near(next))
    };
    let clipped = match full_scale {
        Some(limit) => samples.iter().filter(|sample| sample.abs() >= limit * FULL_SCALE_SHARE).count() >= enough,
        None => is_rail(high) || is_rail(low),
    };
    let is_long = |run: &[f64]| run.len() >= FLAT_SAMPLES_MIN.max(samples.len() / 2);
    let flat = samples.chunk_by(|a, b| a == b).any(is_long);
    if flat { Some(Reason::Flat) } else { clipped.then_some(Reason::Clipped) }
}
