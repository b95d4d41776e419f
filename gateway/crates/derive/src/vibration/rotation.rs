//! How a shaft turned during one window, by its stated speed, and signals resampled from time to that angle.
//!
//! In angle, whatever strikes so many times a turn keeps its place in a spectrum while the speed changes.

/// The speed is taken as steady over each of this many equal parts of a window.
const PARTS: usize = 256;

#[derive(Clone, Debug)]
pub struct Rotation {
    /// How far the shaft had turned at the start of each part, and at the end of the last.
    turns: Vec<f64>,
    seconds: f64,
    pub slowest_hz: f64,
    pub fastest_hz: f64,
}

/// The step of angle that a window ended in, which the next window completes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OpenStep {
    turns: f64,
    sum: f64,
    samples: f64,
}

impl Rotation {
    /// `hz_at` gives the speed, never negative, so many seconds into the window.
    pub fn new(seconds: f64, hz_at: impl Fn(f64) -> f64) -> Rotation {
        let part_seconds = seconds / PARTS as f64;
        let mut rotation = Rotation { turns: vec![0.0], seconds, slowest_hz: f64::INFINITY, fastest_hz: 0.0 };
        for part in 0..PARTS {
            let hz = hz_at((part as f64 + 0.5) * part_seconds);
            rotation.turns.push(rotation.turns[part] + hz * part_seconds);
            rotation.slowest_hz = rotation.slowest_hz.min(hz);
            rotation.fastest_hz = rotation.fastest_hz.max(hz);
        }
        rotation
    }

    pub fn revolutions(&self) -> f64 {
        self.turns[PARTS]
    }

    /// The mean speed.
    pub fn hz(&self) -> f64 {
        // A steady speed comes back exactly as it was stated.
        if self.slowest_hz == self.fastest_hz { self.fastest_hz } else { self.revolutions() / self.seconds }
    }

    /// The mean of the window's `samples` over each step of angle, for at most `steps_max` steps.
    pub(super) fn resample(&self, samples: &[f32], per_turn: usize, steps_max: usize, open: &mut OpenStep) -> Vec<f32> {
        let step_turns = 1.0 / per_turn as f64;
        let samples_per_part = samples.len() as f64 / PARTS as f64;
        let mut integral = Integral { samples, whole: 0, sum: 0.0 };
        let mut means = Vec::new();
        let mut part = 0;
        // Where the step in hand began. An open one began before this window.
        let mut start_turns = -open.turns;
        let mut start = -open.samples;
        let mut start_sum = -open.sum;
        while start_turns + step_turns <= self.revolutions() && means.len() < steps_max {
            let end_turns = start_turns + step_turns;
            while self.turns[part + 1] < end_turns {
                part += 1;
            }
            let part_turns = (self.turns[part + 1] - self.turns[part]).max(f64::MIN_POSITIVE);
            let end = (part as f64 + (end_turns - self.turns[part]).max(0.0) / part_turns) * samples_per_part;
            let end_sum = integral.up_to(end);
            means.push(((end_sum - start_sum) / (end - start).max(f64::MIN_POSITIVE)) as f32);
            (start_turns, start, start_sum) = (end_turns, end, end_sum);
        }
        let end = samples.len() as f64;
        let turns = (self.revolutions() - start_turns).min(step_turns);
        *open = OpenStep { turns, sum: integral.up_to(end) - start_sum, samples: end - start };
        means
    }
}

/// The sum of the samples before a position that only moves on, and may lie within a sample.
struct Integral<'a> {
    samples: &'a [f32],
    whole: usize,
    sum: f64,
}

impl Integral<'_> {
    fn up_to(&mut self, position: f64) -> f64 {
        let within = (position as usize).min(self.samples.len() - 1);
        while self.whole < within {
            self.sum += f64::from(self.samples[self.whole]);
            self.whole += 1;
        }
        self.sum + (position - self.whole as f64) * f64::from(self.samples[self.whole])
    }
}
