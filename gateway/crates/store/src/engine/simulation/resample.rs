//! Resampling against a naive step function, which asks for each second what was in force.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Settings;
use millrace_model::{Batch, Every, Hint, NewReading, NewText, Reason, Selector, Time};

use super::corrections::{over, renamed};
use super::world::{World, at, readings};
use crate::engine::EditError;
use crate::query::{Answer, Basis, BucketRow, Cell, Page, Queried, ResampleQuery};
use crate::tables::Correction;

const SENSORS: [&str; 4] = ["bit", "level", "lot", "wraps"];
const COUNTER_MAX: f64 = 99.0;
const HOUR: i64 = 3600;

#[derive(Clone, Debug, PartialEq)]
enum Content {
    Number(f64),
    Text(String),
    Bad,
}

#[derive(Default)]
struct Sent {
    /// In the order in which they were stored.
    readings: Vec<(&'static str, i64, Content)>,
    /// What rescaled readings were sent as, which the store would not take again.
    repeats: Vec<(&'static str, i64, Content)>,
    sensors: BTreeSet<&'static str>,
}

fn world() -> World {
    let mut world = World::started();
    let sensors = ["match = 'wraps'\ncounter_max = 99", "match = 'lot'\ntype = 'text'"];
    let sensors = sensors.map(|text| toml::from_str(text).unwrap()).into();
    world.settings = Arc::new(Settings { sensors, ..Settings::default() });
    world.restart();
    world
}

impl Sent {
    /// Readings near `present`, some of them late, bad, or at the same second as another.
    fn send(&mut self, world: &mut World, present: i64, random: &mut fastrand::Rng) {
        let mut batch = Batch::new();
        for _ in 0..random.usize(1..120) {
            let sensor = SENSORS[random.usize(..4)];
            let lateness = if random.u8(..60) == 0 { 3 * HOUR } else { HOUR };
            let second = (present - random.i64(0..lateness)) / 30 * 30;
            let content = match sensor {
                _ if random.u8(..8) == 0 => Content::Bad,
                "bit" => Content::Number(random.u8(..2).into()),
                "level" => Content::Number(f64::from(random.i8(..)) / 4.0),
                "lot" => Content::Text(format!("00{}", random.u8(..3))),
                _ => Content::Number(random.u8(..100).into()),
            };
            let time = Some(at(second));
            let reading = (sensor, second, content);
            match &reading.2 {
                _ if self.readings.contains(&reading) || self.repeats.contains(&reading) => continue,
                Content::Number(value) => batch.reading(sensor, NewReading::new(time, *value), Hint::NONE),
                Content::Text(text) => batch.text(sensor, NewText::new(time, text), Hint::NONE),
                Content::Bad => batch.reading(sensor, NewReading::bad(time, Reason::Timeout), Hint::NONE),
            }
            .unwrap();
            self.readings.push(reading);
            self.sensors.insert(sensor);
        }
        assert_eq!(world.send(&batch).accepted, batch.len() as u64);
    }

    /// Withdraws, rescales or moves readings near `present`. Returns how many.
    fn correct(&mut self, world: &mut World, present: i64, random: &mut fastrand::Rng) -> u64 {
        let from = present - random.i64(1..3 * HOUR);
        let range = from..from + random.i64(1..HOUR);
        let kind = random.u8(..3);
        let sensor = [SENSORS[random.usize(..4)], "level", "bit"][usize::from(kind)];
        let asked = over(sensor, range.start, range.end);
        let asked = match kind {
            0 => asked,
            1 => Correction { scale: Some(-2.0), bias: Some(1000.125), ..asked },
            _ => renamed(asked, "level"),
        };
        let corrected = match world.correct(asked) {
            Err(EditError::NotFound(_) | EditError::Evicted(_)) => return 0,
            outcome => outcome.unwrap(),
        };
        let mut count = 0;
        self.readings.retain_mut(|(name, second, content)| {
            if *name != sensor || !range.contains(second) {
                return true;
            }
            match (kind, &mut *content) {
                (0, _) => {}
                (1, Content::Number(value)) => {
                    self.repeats.push((*name, *second, Content::Number(*value)));
                    *value = *value * -2.0 + 1000.125;
                }
                (1, _) => return true,
                _ => *name = "level",
            }
            count += 1;
            kind != 0
        });
        assert_eq!(corrected.readings, count);
        self.sensors.extend((kind == 2).then_some("level"));
        count
    }

    fn row(&self, sensor: &str, (start, end): (i64, i64), query: &ResampleQuery) -> BucketRow {
        let mut own = Vec::from_iter(self.readings.iter().filter(|it| it.0 == sensor).map(|it| (it.1, &it.2)));
        own.sort_by_key(|(second, _)| *second);
        let in_force = |second: i64| {
            let (since, content) = own[..own.partition_point(|(time, _)| *time <= second)].last()?;
            let holds = query.hold.is_none_or(|hold| second - since < hold.as_secs() as i64) && at(second) < query.now;
            Some(*content).filter(|content| holds && **content != Content::Bad)
        };
        let number = |content: &Content| if let Content::Number(number) = content { Some(*number) } else { None };
        let mean = |all: &[f64]| (!all.is_empty()).then(|| all.iter().sum::<f64>() / all.len() as f64);

        let inside = own.iter().filter(|(second, content)| (start..end).contains(second) && **content != Content::Bad);
        let values = Vec::from_iter(inside.clone().filter_map(|(_, content)| number(content)));
        let seconds = Vec::from_iter((start..end).filter_map(in_force));
        let held = Vec::from_iter(seconds.iter().filter_map(|content| number(content)));
        let numbers = Vec::from_iter(own.iter().filter_map(|(second, content)| Some((*second, number(content)?))));
        let steps =
            numbers.windows(2).filter(|pair| (start..end).contains(&pair[1].0)).map(|pair| (pair[0].1, pair[1].1));
        let gain = |(before, after): (f64, f64)| match sensor {
            _ if after >= before => after - before,
            "wraps" => (after - before).rem_euclid(COUNTER_MAX + 1.0),
            _ => after,
        };
        let is_numeric = sensor != "lot";
        BucketRow {
            sensor: sensor.into(),
            time: at(start),
            count: Some(inside.count() as u64),
            min: values.iter().copied().reduce(f64::min),
            max: values.iter().copied().reduce(f64::max),
            mean: mean(&values),
            first: values.first().copied(),
            last: values.last().copied(),
            value: in_force(start).and_then(number),
            text: if let Some(Content::Text(text)) = in_force(start) { Some(text.as_str().into()) } else { None },
            covered_s: Some(seconds.len() as f64),
            time_avg: mean(&held),
            on_s: is_numeric.then(|| held.iter().filter(|value| **value != 0.0).count() as f64),
            starts: is_numeric
                .then(|| steps.clone().filter(|(before, after)| *before == 0.0 && *after != 0.0).count() as u64),
            increase: is_numeric.then(|| steps.map(gain).sum()),
            ..BucketRow::default()
        }
    }
}

fn query(from: i64, to: i64, every: i64) -> ResampleQuery {
    let every = Every::Fixed(Duration::from_secs(every as u64));
    ResampleQuery {
        selector: Selector::all(),
        from: at(from),
        to: at(to),
        every,
        timezone: None,
        hold: None,
        now: Time::MAX,
    }
}

fn paged<R>(limit: usize, ask: impl Fn(&Page) -> Queried<Answer<R>>) -> Vec<R> {
    let mut answer = ask(&Page::new(Some(limit), None)).unwrap();
    let mut rows = std::mem::take(&mut answer.rows);
    while answer.next.is_some() {
        answer = ask(&Page::new(Some(limit), answer.next)).unwrap();
        rows.append(&mut answer.rows);
    }
    rows
}

/// A row that says it lacks something may have nulls. What it does give must be right.
fn assert_agrees(got: &BucketRow, wanted: &BucketRow, context: &str) {
    for (cell, wanted_cell) in got.cells().zip(BucketRow { basis: got.basis, ..wanted.clone() }.cells()) {
        let agrees = match (&cell, &wanted_cell) {
            (Cell::Number(got), Cell::Number(wanted)) => (got - wanted).abs() < 1e-9,
            (Cell::Null, _) if got.basis != Basis::Readings => true,
            _ => cell == wanted_cell,
        };
        assert!(agrees, "{context}\ngot {got:?}\nwanted {wanted:?}");
    }
}

/// Returns the basis of each row that it compared.
fn compare(world: &World, sent: &Sent, random: &mut fastrand::Rng, seed: u64) -> Vec<Basis> {
    let every = [450, 1000, HOUR, 2 * HOUR][random.usize(..4)];
    let from = if random.bool() { random.i64(-3..8) * HOUR } else { random.i64(-HOUR..8 * HOUR) };
    let to = from + random.i64(1..6 * HOUR);
    let hold = random.bool().then(|| Duration::from_secs(random.u64(1..600)));
    let query = ResampleQuery { hold, now: at(random.i64(4 * HOUR..14 * HOUR)), ..query(from, to, every) };
    let limit = [3, 10_000][random.usize(..2)];
    let rows = paged(limit, |page| world.reader.resample(&query, page));

    let starts = Vec::from_iter((from..to).step_by(every as usize));
    let sensors = &sent.sensors;
    assert_eq!(rows.len(), sensors.len() * starts.len(), "seed {seed}");
    let buckets = sensors.iter().flat_map(|sensor| starts.iter().map(move |&start| (sensor, start)));
    for (got, (sensor, start)) in rows.iter().zip(buckets) {
        assert_agrees(
            got,
            &sent.row(sensor, (start, to.min(start + every)), &query),
            &format!("seed {seed}: {query:?}"),
        );
    }

    let shown = "time_avg".parse().unwrap();
    let wide = paged(limit, |page| world.reader.resample_wide(&query, shown, page));
    let by_sensor =
        (0..sensors.len()).flat_map(|column| wide.iter().map(move |row| (row.time, row.cells[column].clone())));
    assert!(by_sensor.eq(rows.iter().map(|row| (row.time, shown.of(row)))), "seed {seed}");
    rows.iter().map(|row| row.basis).collect()
}

/// A life of ten hours, with a comparison after each.
fn live(seed: u64, evicts: bool, corrects: bool) -> Vec<Basis> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = world();
    let mut sent = Sent::default();
    let mut bases = Vec::new();
    let mut corrected = 0;
    for hour in 1..=10 {
        if random.u8(..4) > 0 {
            sent.send(&mut world, hour * HOUR, &mut random);
        }
        if random.bool() {
            world.seal();
        }
        if corrects {
            corrected += sent.correct(&mut world, hour * HOUR, &mut random);
        }
        if evicts && random.u8(..3) == 0 {
            world.evict_segment().unwrap();
        }
        bases.extend(compare(&world, &sent, &mut random, seed));
    }
    assert!(corrected > 0 || evicts || !corrects, "seed {seed} should correct some readings");
    bases
}

#[test]
fn rows_are_those_of_a_naive_step_function() {
    for seed in 0..8 {
        assert!(live(seed, false, false).iter().all(|basis| *basis == Basis::Readings), "seed {seed}");
    }
}

#[test]
fn behind_retention_a_row_is_right_or_says_what_it_lacks() {
    let bases = Vec::from_iter((100..112).flat_map(|seed| live(seed, true, false)));
    for basis in [Basis::Readings, Basis::Hourly, Basis::Incomplete] {
        assert!(bases.contains(&basis), "no row was {basis:?}");
    }
}

#[test]
fn rows_follow_withdrawn_rescaled_and_moved_readings_also_behind_retention() {
    for seed in 200..206 {
        assert!(live(seed, false, true).iter().all(|basis| *basis == Basis::Readings), "seed {seed}");
        live(seed + 100, true, true);
    }
}

#[test]
fn hourly_rows_stand_in_for_evicted_readings_and_the_last_of_those_is_carried_in() {
    let mut world = world();
    world.send(&readings([("bit", Some(at(10)), 0.0), ("bit", Some(at(HOUR + 10)), 1.0)]));
    world.seal();
    while !world.all_readings().is_empty() {
        world.evict_segment().unwrap();
    }
    world.send(&readings([("bit", Some(at(2 * HOUR + 600)), 0.0)]));
    let answer = world.reader.resample(&query(0, 4 * HOUR, 2 * HOUR), &Page::default()).unwrap();
    let rows = Vec::from_iter(answer.rows.iter().map(|row| (row.basis, row.count, row.mean, row.on_s)));
    assert_eq!(rows, [(Basis::Hourly, Some(2), Some(0.5), None), (Basis::Readings, Some(1), Some(0.0), Some(600.0))]);
    assert_eq!(answer.complete_from, Some(Time(at(HOUR + 10).0 + 1)));
}

#[test]
fn later_pages_keep_the_first_ones_range_sensors_and_readings() {
    let mut world = world();
    world.send(&readings([("b", Some(at(0)), 1.0)]));
    let shown = "value".parse().unwrap();
    let first = world.reader.resample_wide(&query(0, 20, 10), shown, &Page::new(Some(1), None)).unwrap();
    world.send(&readings([("a", Some(at(0)), 5.0), ("b", Some(at(5)), 2.0)]));
    let second = world.reader.resample_wide(&query(3, 23, 10), shown, &Page::new(Some(1), first.next)).unwrap();
    assert_eq!((second.rows[0].time, &second.rows[0].cells[..], second.next), (at(10), &[Cell::Number(1.0)][..], None));
}

#[test]
fn the_largest_numbers_have_a_mean_and_a_bucket_of_two_units_has_none() {
    let mut world = world();
    let mut batch = Batch::new();
    for (second, value, unit) in [(0, f64::MAX, "psi"), (15, f64::MAX, "bar")] {
        batch.reading("p", NewReading::new(Some(at(second)), value), Hint::unit(Some(unit))).unwrap();
    }
    world.send(&batch);
    let rows = world.reader.resample(&query(0, 30, 10), &Page::default()).unwrap().rows;
    assert!(rows.iter().all(|row| row.time_avg == Some(f64::MAX)));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.unit.as_deref())), [Some("psi"), None, Some("bar")]);
}
