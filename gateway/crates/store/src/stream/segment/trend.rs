//! Runs of integers made small and alike before they are packed: a trend is taken out, and a common unit divided out.
//!
//! Doing this per column is what lets the short columns of different sensors be packed together. All arithmetic
//! wraps, so any run comes back exactly.

use millrace_model::Time;
use millrace_model::codec::{Corrupt, Decoded, Input, Put};

/// A trend is chosen on this many of a run's steps.
const SAMPLES_MAX: usize = 48;

/// How the next number is foreseen. Its residual is by how much it differs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Shape {
    /// A step on from the last forecast: noise around a level or a slope.
    #[default]
    Line = 0,
    /// A step on from the last number.
    Walk = 1,
    /// As a line, but following jumps of whole steps: a jittery clock whose sensor skips a beat now and then.
    Grid = 2,
}

impl Shape {
    /// What the forecast moves by, besides its step.
    #[inline(always)]
    fn correction(self, residual: i64, step: i64) -> i64 {
        match self {
            Shape::Walk => residual,
            Shape::Grid if step > 0 && residual.unsigned_abs() > step.unsigned_abs() / 2 => {
                residual.wrapping_add(step / 2).div_euclid(step).wrapping_mul(step)
            }
            Shape::Line | Shape::Grid => 0,
        }
    }

    /// Gives a number's residual, and moves the forecast on to the next.
    #[inline(always)]
    fn residual(self, number: i64, forecast: &mut i64, step: i64) -> i64 {
        let residual = number.wrapping_sub(*forecast);
        *forecast = forecast.wrapping_add(step).wrapping_add(self.correction(residual, step));
        residual
    }

    #[inline(always)]
    fn leave_residuals(self, numbers: &mut [i64], mut forecast: i64, step: i64) {
        numbers.iter_mut().for_each(|number| *number = self.residual(*number, &mut forecast, step));
    }
}

/// The first forecast is `first`. Steps and residuals count in `unit`s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trend {
    first: i64,
    unit: i64,
    step: i64,
    shape: Shape,
}

/// How many bits its magnitude takes.
pub fn bits(residual: i64) -> u32 {
    64 - residual.unsigned_abs().leading_zeros()
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// Divides the multiples of one number by multiplying, which takes a tenth of the time on many processors.
#[derive(Clone, Copy)]
struct Divisor {
    twos: u32,
    /// Of the odd part, modulo 2^64.
    inverse: u64,
    quotient_max: u64,
}

impl Divisor {
    fn new(unit: u64) -> Divisor {
        debug_assert!(unit > 0);
        let twos = unit.trailing_zeros();
        let odd = unit >> twos;
        // An odd number is its own inverse to three bits, and each of Newton's steps doubles those.
        let inverse = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
        Divisor { twos, inverse, quotient_max: u64::MAX / unit }
    }

    fn divides(self, number: i64) -> bool {
        number.unsigned_abs().wrapping_mul(self.inverse).rotate_right(self.twos) <= self.quotient_max
    }

    fn quotient(self, multiple: i64) -> i64 {
        (multiple >> self.twos).wrapping_mul(self.inverse as i64)
    }
}

/// Divides the numbers by their greatest common divisor, and gives that.
fn divide_out_unit(numbers: &mut [i64]) -> i64 {
    let mut rest = numbers.iter().skip_while(|number| **number == 0);
    let mut unit = rest.next().map_or(1, |first| first.unsigned_abs());
    while unit > 1 {
        let divisor = Divisor::new(unit);
        match (rest.find(|number| !divisor.divides(**number)), i64::try_from(unit)) {
            (Some(misfit), _) => unit = gcd(misfit.unsigned_abs(), unit),
            (None, Ok(unit)) => {
                numbers.iter_mut().for_each(|number| *number = divisor.quotient(*number));
                return unit;
            }
            (None, Err(_)) => break,
        }
    }
    1
}

/// By how much each number is larger than the one before it, if that is always the same.
fn even_rise(numbers: &[i64]) -> Option<i64> {
    let mut steps = numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
    steps.next().filter(|first| *first > 0 && steps.all(|step| step == *first))
}

/// Where a sample of a run's steps start. The golden ratio spreads them evenly, and in time with no rhythm in the run.
fn sampled(steps: usize) -> Vec<usize> {
    let spread = |at: usize| ((u64::from((at as u32).wrapping_mul(0x9E37_79B9)) * steps as u64) >> 32) as usize;
    (0..steps.min(SAMPLES_MAX)).map(|at| if steps > SAMPLES_MAX { spread(at) } else { at }).collect()
}

/// A candidate for a run's trend.
#[derive(Clone, Copy, Default)]
struct Fit {
    shape: Shape,
    /// The first forecast.
    start: i64,
    step: i64,
}

impl Fit {
    /// About what residual the number after `at` would get, without going through the run up to it.
    fn residual_after(self, numbers: &[i64], at: usize) -> i64 {
        let mut forecast = self.start.wrapping_add(self.step.wrapping_mul(at as i64));
        self.shape.residual(numbers[at], &mut forecast, self.step);
        self.shape.residual(numbers[at + 1], &mut forecast, self.step)
    }
}

/// How many steps of `usual_step` the run covers, counting those that were skipped.
fn count_beats(numbers: &[i64], usual_step: i64) -> i64 {
    let pace = 1.0 / usual_step as f64;
    let steps = numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
    steps.fold(0i64, |beats, step| beats.wrapping_add((step as f64 * pace + 0.5) as i64))
}

/// The fit that leaves the smallest residuals.
fn best_fit(numbers: &[i64]) -> Fit {
    debug_assert_eq!(numbers.first(), Some(&0), "the last number is taken for the run's whole rise");
    let step_count = numbers.len() - 1;
    let rise = numbers[step_count] as f64;
    let sample = sampled(step_count);
    let mut steps: Vec<i64> = sample.iter().map(|&at| numbers[at + 1].wrapping_sub(numbers[at])).collect();
    steps.sort_unstable();
    let Some(&usual_step) = steps.get(steps.len() / 2) else { return Fit::default() };

    // Starts the forecast where the residuals average zero.
    let centred = |shape: Shape, step: i64| {
        let from_zero = Fit { shape, start: 0, step };
        let residuals = sample.iter().map(|&at| from_zero.residual_after(numbers, at));
        let offsets = residuals.map(|residual| residual.wrapping_sub(shape.correction(residual, step)) as f64);
        Fit { shape, start: (offsets.sum::<f64>() / sample.len() as f64) as i64, step }
    };
    let line = centred(Shape::Line, (rise / step_count as f64).round() as i64);
    let walk = Fit { shape: Shape::Walk, start: 0, step: usual_step };

    // A grid takes a pass over the whole run, so it is tried only on steady steps that a line does not fit.
    let is_steady = usual_step > 8 && steps[steps.len() / 4] > usual_step / 4 * 3;
    let strays = |&at: &usize| line.residual_after(numbers, at).unsigned_abs() > usual_step as u64 / 4;
    let grid = (is_steady && sample.iter().any(strays)).then(|| {
        let beats = count_beats(numbers, usual_step).max(1);
        centred(Shape::Grid, (rise / beats as f64).round() as i64)
    });

    let cost = |fit: &Fit| -> u32 { sample.iter().map(|&at| bits(fit.residual_after(numbers, at))).sum() };
    [line, walk].into_iter().chain(grid).min_by_key(cost).unwrap_or(line)
}

impl Trend {
    /// Turns `numbers` into their residuals.
    pub fn extract(numbers: &mut [i64]) -> Trend {
        let Some(&first) = numbers.first() else { return Trend::default() };
        // The offsets and times of a polled sensor lie on a line, and need no search for one.
        if let Some(step) = even_rise(numbers) {
            numbers.fill(0);
            return Trend { first, unit: step, step: 1, shape: Shape::Line };
        }
        numbers.iter_mut().for_each(|number| *number = number.wrapping_sub(first));
        let unit = divide_out_unit(numbers);
        let Fit { shape, start, step } = best_fit(numbers);
        // A loop for each shape, as in `restore`.
        match shape {
            Shape::Line => Shape::Line.leave_residuals(numbers, start, step),
            Shape::Walk => Shape::Walk.leave_residuals(numbers, start, step),
            Shape::Grid => Shape::Grid.leave_residuals(numbers, start, step),
        }
        Trend { first: first.wrapping_add(start.wrapping_mul(unit)), unit, step, shape }
    }

    /// The step that a residual holds for each beat that was skipped.
    pub fn beat(&self) -> Option<i64> {
        (self.step > 0 && self.shape != Shape::Line).then_some(self.step)
    }

    /// Turns residuals back into numbers.
    pub fn restore(&self, residuals: &mut [i64]) {
        // A loop for each shape, so that none asks which it is.
        match self.shape {
            Shape::Line => self.restore_as(Shape::Line, residuals),
            Shape::Walk => self.restore_as(Shape::Walk, residuals),
            Shape::Grid => self.restore_as(Shape::Grid, residuals),
        }
    }

    #[inline(always)]
    fn restore_as(&self, shape: Shape, residuals: &mut [i64]) {
        let Trend { first, unit, step, .. } = *self;
        let mut forecast = 0i64;
        for slot in residuals {
            let residual = *slot;
            *slot = first.wrapping_add(forecast.wrapping_add(residual).wrapping_mul(unit));
            forecast = forecast.wrapping_add(step).wrapping_add(shape.correction(residual, step));
        }
    }

    pub fn put(&self, previous: &Trend, out: &mut Vec<u8>) {
        let new_pace = (self.unit, self.step) != (previous.unit, previous.step);
        out.push(u8::from(new_pace) << 2 | self.shape as u8);
        if new_pace {
            out.signed(self.unit);
            out.signed(self.step);
        }
        out.time(Time(self.first), Time(previous.first));
    }

    pub fn get(previous: &Trend, input: &mut Input<'_>) -> Decoded<Trend> {
        let flags = input.byte()?;
        let (unit, step) =
            if flags & 4 == 0 { (previous.unit, previous.step) } else { (input.signed()?, input.signed()?) };
        let shape = *[Shape::Line, Shape::Walk, Shape::Grid].get(usize::from(flags & 3)).ok_or(Corrupt)?;
        Ok(Trend { first: input.time(Time(previous.first))?.0, unit, step, shape })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greatest_common_unit_is_divided_out() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let unit = random.i64(1..1 << 40) >> random.u32(..40) << random.u32(..12);
            let numbers = Vec::from_iter((0..random.usize(..6)).map(|_| unit * random.i64(-999..999)));
            let expected = numbers.iter().fold(0, |unit, number| gcd(number.unsigned_abs(), unit)).max(1) as i64;
            let mut divided = numbers.clone();
            assert_eq!(divide_out_unit(&mut divided), expected);
            assert_eq!(Vec::from_iter(divided.iter().map(|number| number * expected)), numbers);
        }
        assert_eq!(divide_out_unit(&mut [0, i64::MIN]), 1);
    }
}
