//! Which units are accelerations.

pub const STANDARD_GRAVITY: f64 = 9.80665;

/// How many m/s² one of `unit` is, if it is an acceleration.
pub fn metres_per_second_squared(unit: &str) -> Option<f64> {
    match unit.trim() {
        "g" | "G" | "gn" => Some(STANDARD_GRAVITY),
        "mg" | "mG" => Some(STANDARD_GRAVITY / 1000.0),
        "m/s²" | "m/s2" | "m/s^2" | "m/s/s" => Some(1.0),
        "mm/s²" | "mm/s2" | "mm/s^2" => Some(0.001),
        _ => None,
    }
}
