//! A block of readings: the columns of one or more sensors, each as five runs of integers.
//!
//! A column's readings are sorted by time. Each of its runs loses its own trend, and the residuals of all the block's
//! columns are then packed together, a run at a time. Whose column it is, only the index says.

use millrace_model::codec::{Corrupt, Decoded, Input, Put, decimal, is_f32, scale};
use millrace_model::{Quality, Reading, Time};

use super::residuals::Packer;
use super::trend::Trend;
use crate::stream::entry::{flags_of, from_flags};
use crate::stream::form::Form;

const OFFSETS: usize = 0;
const TIMES: usize = 1;
const VALUES: usize = 2;
/// See [`flags_of`].
const FLAGS: usize = 3;
const CLAIMS: usize = 4;

/// Appends the values as integers of the first form that holds them all exactly, and gives that form.
fn put_values(readings: &[Reading], numbers: &mut Vec<i64>) -> Form {
    let start = numbers.len();
    let values = || readings.iter().map(|reading| reading.raw);
    // Tries as many decimal places as the first value has, and more whenever a value needs them.
    let mut places = decimal(values().next().unwrap_or(0.0)).map(|(_, places)| places);
    while let Some(exponent) = places {
        let mut exact = true;
        numbers.extend(values().map(|value| {
            let (whole, fits) = scale(value, exponent);
            exact &= fits;
            whole
        }));
        if exact {
            return Form(exponent as u8);
        }
        numbers.truncate(start);
        let misfit = values().find(|value| !scale(*value, exponent).1);
        places = misfit.and_then(decimal).map(|(_, places)| places).filter(|places| *places > exponent);
    }
    if values().all(is_f32) {
        numbers.extend(values().map(Form::f32_bits));
        Form::F32_BITS
    } else {
        numbers.extend(values().map(Form::f64_bits));
        Form::F64_BITS
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Column {
    start: usize,
    count: usize,
    form: Form,
    /// Whether any reading is not good or claims a time. If none does, the last two runs are all zero.
    has_flags: bool,
    trends: [Trend; 5],
}

impl Column {
    fn runs(&self) -> usize {
        if self.has_flags { 5 } else { 3 }
    }
}

/// A block being built, or one that has been read.
#[derive(Debug, Default)]
pub struct ColumnBlock {
    columns: Vec<Column>,
    runs: [Vec<i64>; 5],
    packers: [Packer; 5],
}

impl ColumnBlock {
    pub fn readings(&self) -> usize {
        self.runs[OFFSETS].len()
    }

    /// Adds a column, and returns its slot.
    pub fn push(&mut self, readings: &[Reading]) -> u32 {
        let start = self.readings();
        let has_flags = readings.iter().any(|reading| flags_of(reading) != 0);
        let [offsets, times, values, flags, claims] = &mut self.runs;
        offsets.extend(readings.iter().map(|reading| reading.offset as i64));
        times.extend(readings.iter().map(|reading| reading.time.0));
        let form = put_values(readings, values);
        flags.resize(start + readings.len(), 0);
        claims.resize(start + readings.len(), 0);
        if has_flags {
            // What a reading lacks repeats its neighbour's, which costs next to nothing.
            let mut value = 0;
            let mut claim = 0;
            for (reading, at) in readings.iter().zip(start..) {
                value = if reading.quality.is_bad() { value } else { values[at] };
                claim = reading.claimed.map_or(claim, |claimed| claimed.0);
                values[at] = value;
                flags[at] = flags_of(reading) as i64;
                claims[at] = claim;
            }
        }
        debug_assert!(self.runs.iter().all(|run| run.len() == start + readings.len()), "the runs keep in step");

        let mut column = Column { start, count: readings.len(), form, has_flags, trends: Default::default() };
        for run in 0..column.runs() {
            column.trends[run] = Trend::extract(&mut self.runs[run][start..]);
        }
        self.columns.push(column);
        self.columns.len() as u32 - 1
    }

    /// Writes the block and empties it.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        out.count(self.columns.len());
        let mut previous = Column::default();
        for column in self.columns.drain(..) {
            out.count(column.count << 5 | usize::from(column.has_flags) << 4 | usize::from(column.form.0));
            for run in 0..column.runs() {
                column.trends[run].put(&previous.trends[run], out);
            }
            previous = column;
        }
        for ((run, packer), trend) in self.runs.iter_mut().zip(&mut self.packers).zip(previous.trends) {
            packer.put(run, trend.beat(), out);
            run.clear();
        }
    }

    /// Replaces the content with a stored block's, reusing the memory.
    pub fn load(&mut self, mut input: Input<'_>) -> Decoded<()> {
        let mut previous = Column::default();
        self.columns = input.list(|input| {
            let lead: usize = input.narrow()?;
            let mut column = Column {
                start: previous.start + previous.count,
                count: lead >> 5,
                has_flags: lead & 16 != 0,
                form: Form(lead as u8 & 15),
                trends: Default::default(),
            };
            for run in 0..column.runs() {
                column.trends[run] = Trend::get(&previous.trends[run], input)?;
            }
            previous = column;
            Ok(column)
        })?;
        let runs = self.columns.iter().map(Column::runs).max().unwrap_or(0);
        for (index, run) in self.runs[..runs].iter_mut().enumerate() {
            self.packers[index].get(&mut input, previous.start + previous.count, run)?;
            for column in self.columns.iter().filter(|column| index < column.runs()) {
                column.trends[index].restore(&mut run[column.start..][..column.count]);
            }
        }
        Ok(())
    }

    /// Appends the readings of a loaded column whose offset and time `keeps` accepts, or only the last of them.
    pub fn read(
        &self,
        slot: u32,
        keeps: impl Fn(u64, Time) -> bool,
        only_last: bool,
        readings: &mut Vec<Reading>,
    ) -> Decoded<()> {
        let column = self.columns.get(slot as usize).ok_or(Corrupt)?;
        let run = |run: usize| &self.runs[run][column.start..][..column.count];
        let offsets = run(OFFSETS);
        let times = run(TIMES);
        let values = run(VALUES);
        let is_kept = &|index: usize| keeps(offsets[index] as u64, Time(times[index]));
        let good = |((offset, time), value): ((&i64, &i64), &i64)| Reading {
            offset: *offset as u64,
            time: Time(*time),
            raw: column.form.value(*value),
            quality: Quality::Good,
            claimed: None,
        };
        // What a long scan meets most, in a loop without branches.
        if !only_last && !column.has_flags && (0..column.count).all(is_kept) {
            readings.extend(offsets.iter().zip(times).zip(values).map(good));
            return Ok(());
        }
        let mut kept = (0..column.count).filter(|&index| is_kept(index));
        let mut add = |index: usize| {
            let mut reading = good(((&offsets[index], &times[index]), &values[index]));
            if column.has_flags {
                let (quality, is_claimed) = from_flags(run(FLAGS)[index] as u64)?;
                reading.quality = quality;
                reading.claimed = is_claimed.then(|| Time(run(CLAIMS)[index]));
                // A bad reading was stored with its neighbour's value.
                if reading.quality.is_bad() {
                    reading.raw = 0.0;
                }
            }
            readings.push(reading);
            Ok(())
        };
        if only_last { kept.next_back().map_or(Ok(()), add) } else { kept.try_for_each(&mut add) }
    }
}

#[cfg(test)]
mod tests {
    use millrace_model::Reason;

    use super::*;

    fn column(random: &mut fastrand::Rng) -> Vec<Reading> {
        let (style, pace, flaws) = (random.u8(..6), random.u8(..3), random.bool());
        let mut offset = random.u64(..1 << 52);
        let readings = (0..random.i64(1..200)).map(|index| {
            offset += random.u64(1..50);
            let time = [index * Time::SECOND_NS, index * 1000 + random.i64(..) % 7, random.i64(..)][usize::from(pace)];
            let raw = match style {
                0 => f64::from(random.i32(-9999..9999)) / 100.0,
                1 => (random.f32() - 0.5).into(),
                2 => random.f64() * 1e300 - 5e299,
                3 => [0.0, -0.0, 1e14, 0.001][random.usize(..4)],
                4 => [1e14, 0.5, 1e-9][random.usize(..3)],
                _ => 7.0,
            };
            let reading = Reading { offset, time: Time(time), raw, quality: Quality::Good, claimed: None };
            match random.u8(..if flaws { 4 } else { 1 }) {
                1 => Reading { raw: 0.0, quality: Quality::Bad(Reason::Timeout), ..reading },
                2 => Reading {
                    quality: Quality::Uncertain(Reason::Clock),
                    claimed: Some(Time(random.i64(..))),
                    ..reading
                },
                _ => reading,
            }
        });
        readings.collect()
    }

    #[test]
    fn any_columns_come_back_bit_for_bit() {
        let (mut block, mut loaded) = (ColumnBlock::default(), ColumnBlock::default());
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let columns: Vec<_> = (0..random.usize(1..5)).map(|_| column(&mut random)).collect();
            let slots: Vec<_> = columns.iter().map(|readings| block.push(readings)).collect();
            let mut bytes = Vec::new();
            block.drain_into(&mut bytes);
            loaded.load(Input(&bytes)).unwrap();
            for (slot, sent) in slots.into_iter().zip(columns) {
                let mut got = Vec::new();
                loaded.read(slot, |_, _| true, false, &mut got).unwrap();
                assert_eq!(format!("{got:?}"), format!("{sent:?}"), "seed {seed}");
            }
        }
    }
}
