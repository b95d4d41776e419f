//! Corrections: among the script's messages, evictions and faults against the model, and one by one at the edges.

use std::pin::pin;

use millrace_model::{Batch, Hint, NewText, Selector, Span};

use super::crashes::from_environment;
use super::model::Checked;
use super::people::ada;
use super::script::{LOT, Run};
use super::world::{World, at, everything, poll, readings};
use crate::engine::{Corrected, EditError, StoreSettings, verify_volume};
use crate::query::QueryError;
use crate::tables::Correction;

pub fn over(sensor: &str, from: i64, to: i64) -> Correction {
    Correction { from: Some(at(from)), to: Some(at(to)), ..all_of(sensor) }
}

fn all_of(sensor: &str) -> Correction {
    Correction { sensor: sensor.to_owned(), note: ada("checked"), ..Correction::default() }
}

pub fn renamed(correction: Correction, name: &str) -> Correction {
    Correction { rename: Some(name.to_owned()), ..correction }
}

impl World {
    pub fn correct(&mut self, correction: Correction) -> Result<Corrected, EditError> {
        let plan = self.engine.plan_correction(correction)?;
        self.ask(async |engine| engine.commit_correction(plan).await)
    }

    fn write(&mut self, sensor: &str, points: &[(i64, f64)]) -> u64 {
        self.send(&readings(points.iter().map(|(second, value)| (sensor, Some(at(*second)), *value)))).accepted
    }

    /// Each row's sensor, maximum and count.
    fn hours(&self) -> Vec<(String, f64, u64)> {
        let rows = self.reader.hourly(&Selector::all(), Span::ALL, &everything()).unwrap().rows;
        rows.into_iter().map(|row| (row.sensor.to_string(), row.max, row.count)).collect()
    }

    fn problems(&self) -> Vec<String> {
        verify_volume(&self.volume(), &StoreSettings::default(), &mut |_, _| {}).unwrap().problems
    }
}

impl Run {
    fn any_correction(&mut self) -> Correction {
        let random = &mut self.chance;
        let names = ["a/temp", "b/temp", "d", "e", LOT];
        let sensor = names[random.usize(..5)];
        // A new name takes over the old one's type, and the script sends each sensor one type.
        let other = if sensor == LOT { "other-lot" } else { names[random.usize(..4)] };
        let from = [random.i64(0..20_000), 86_400 + random.i64(0..600)][random.usize(..2)];
        let range = over([sensor, "*/temp"][random.usize(..4) / 3], from, from + random.i64(1..12_000));
        match random.u8(..8) {
            0..3 => range,
            3..5 => Correction { scale: Some([-2.0, 0.5][random.usize(..2)]), bias: Some(1.0), ..range },
            5..7 => renamed(range, other),
            _ => renamed(all_of(sensor), other),
        }
    }

    /// The stream moves on between the plan and its commit. Returns whether it was acknowledged.
    fn correct(&mut self) -> Result<bool, String> {
        let correction = self.any_correction();
        let Ok(plan) = self.world.engine.plan_correction(correction) else { return Ok(false) };
        (0..self.chance.u8(..3)).try_for_each(|_| self.step())?;

        let engine = self.world.engine.clone();
        let mut commit = pin!(engine.commit_correction(plan));
        poll(commit.as_mut());
        self.world.turn();
        let outcome = poll(commit).expect("one turn answers a correction");
        self.settle().unwrap_or_else(|_| self.after_fault())?;
        match outcome {
            Ok(corrected) => self.model.check_count(corrected).map(|()| true),
            Err(_) => Ok(false),
        }
    }
}

/// Returns how many corrections were made.
fn corrected_life(seed: u64) -> Result<usize, String> {
    let mut run = Run::new(seed, 0);
    live(&mut run, seed % 2 == 1).map_err(|failure| {
        let evicted = run.world.reader.evicted_up_to().ok();
        format!("{failure}\nevicted up to {evicted:?} of:\n{}", run.model.story())
    })
}

fn live(run: &mut Run, is_stormy: bool) -> Result<usize, String> {
    run.start()?;
    let mut made = 0;
    for _ in 0..20 {
        (0..3).try_for_each(|_| run.step())?;
        if is_stormy {
            run.arm(12);
        }
        made += usize::from(run.correct()?);
        if is_stormy { run.cut_power() } else { run.check() }?;
    }
    run.cut_power()?;
    super::model::same("what verify finds", run.world.problems(), Vec::new())?;
    run.world.rebuild();
    run.check().map(|()| made)
}

/// `MILLRACE_CRASH_POINTS` makes it longer, and `MILLRACE_SEED` says where to start.
#[test]
fn corrected_answers_equal_a_naive_model_through_eviction_faults_and_a_rebuild() {
    let first = from_environment("MILLRACE_SEED", 0);
    let seeds = first..first + from_environment("MILLRACE_CRASH_POINTS", 0) / 20 + 10;
    let made = seeds.map(|seed| corrected_life(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}")));
    assert!(made.sum::<usize>() > 30, "the script should make corrections");
}

/// Lives in which a correction meets a deletion, or a step of the clock, near the edge of retention.
#[test]
fn the_latest_reading_is_right_where_corrections_meet_deletions_and_clock_steps() {
    for seed in [28, 35, 81, 98] {
        corrected_life(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    }
}

#[test]
fn a_bad_range_is_refused_with_its_cause_and_changes_nothing() -> Checked {
    let mut world = World::started();
    world.write("t", &[(0, 1.0)]);
    world.evict_all();
    world.write("t", &[(60, 1e308)]);
    let offset = world.reader.offset().unwrap();
    for (correction, cause) in [
        (over("t", 70, 70), "is empty"),
        (over("t", 70, 90), "is empty"),
        (over("t", 90, 30), "is reversed"),
        (over("t", 0, 90), "behind retention"),
        (Correction { scale: Some(2.0), ..all_of("t") }, "behind retention"),
        (Correction { scale: Some(2.0), ..over("t", 30, 90) }, "too large"),
        (all_of("t"), "needs both"),
        (over("u", 30, 90), "no sensor matches"),
        (renamed(all_of("t"), "u*"), "must each end in"),
    ] {
        let error = world.correct(correction).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    super::model::same("offset", world.reader.offset().unwrap(), offset)
}

#[test]
fn an_hour_that_eviction_has_begun_on_keeps_its_evicted_share() {
    let mut world = World::started();
    world.write("t", &[(0, 7.0), (10, 5.0)]);
    world.evict_all();
    world.write("t", &[(60, 3276.7), (70, 900.0)]);
    world.correct(over("t", 60, 61)).unwrap();
    world.correct(over("t", 70, 71)).unwrap();
    for event in [World::seal, World::rebuild, World::evict_all, World::rebuild] {
        assert_eq!((world.hours(), world.latest("t")), (vec![("t".to_owned(), 7.0, 2)], Some(5.0)));
        event(&mut world);
    }
}

#[test]
fn a_rename_takes_along_text_notes_and_the_rows_in_archives_and_can_be_taken_back() {
    let mut world = World::started();
    let sensor = toml::from_str("match = '*/batch'\ntype = 'text'").unwrap();
    world.settings = millrace_derive::Settings { sensors: vec![sensor], ..Default::default() }.into();
    world.limits.inline_bytes_max = 0;
    world.restart();
    world.write("pmup/t", &[(0, 40.0), (3600, 41.0)]);
    world.ask(async |engine| engine.add_note("pmup/t".into(), at(5), "new probe".into(), None).await).unwrap();
    world.evict_all();
    let mut batch = Batch::new();
    for (sensor, second, text) in [("pump/batch", 0, "A"), ("pmup/batch", 1, "B"), ("pump/batch", 2, "C")] {
        batch.text(sensor, NewText::new(Some(at(second)), text), Hint::NONE).unwrap();
    }
    world.send(&batch);

    for (old, new) in [("pmup", "pump"), ("pump", "pmup")] {
        world.correct(renamed(all_of(&format!("{old}/*")), &format!("{new}/*"))).unwrap();
        let name = format!("{new}/t");
        for event in [World::seal, World::rebuild] {
            event(&mut world);
            assert!(world.all_readings().iter().map(|row| row.text.as_deref().unwrap()).eq(["A", "B", "C"]));
            assert_eq!(world.hours(), [(name.clone(), 40.0, 1), (name.clone(), 41.0, 1)]);
            assert_eq!(
                (world.latest(&name), world.reader.latest(&Selector::all()).unwrap().rows.len()),
                (Some(41.0), 2)
            );
            assert_eq!(world.reader.notes(&Selector::one(&name), Span::ALL, &everything()).unwrap().rows.len(), 1);
            assert!(
                world.reader.readings(&Selector::one(&name), Span::ALL, &everything()).unwrap().complete_from.is_some()
            );
        }
    }
    world.evict_all();
    world.rebuild();
    assert_eq!((world.hours()[1].0.as_str(), world.problems()), ("pmup/t", Vec::new()));
}

#[test]
fn a_rename_never_relabels_a_unit() {
    let mut world = World::started();
    let mut batch = Batch::new();
    for (sensor, unit) in [("old", "psi"), ("new", "bar")] {
        batch.reading(sensor, millrace_model::NewReading::new(Some(at(0)), 58.0), Hint::unit(Some(unit))).unwrap();
    }
    world.send(&batch);
    assert!(matches!(world.correct(renamed(all_of("old"), "new")), Err(EditError::Invalid(_))));
    world.correct(renamed(all_of("old"), "other")).unwrap();
    let units = world.all_readings().into_iter().map(|row| row.sensor.unit_at(row.reading.offset).map(str::to_owned));
    assert!(units.flatten().eq(["bar", "psi"]));
}

#[test]
fn feeds_are_told_of_corrected_rows() {
    let mut world = World::started();
    world.write("t", &[(0, 1.0), (3600, 2.0), (86_000, 3.0)]);
    world.write("u", &[(-500 * 86_400, 1.0), (0, 1.0)]);
    let (all, since) = (Selector::all(), world.reader.offset().unwrap());
    let since_first = world.correct(over("t", 86_000, 86_001)).unwrap().offset;
    let latest = world.reader.latest_changes(&all, since).unwrap().changes;
    assert!(latest.iter().map(|change| change.row.as_ref().unwrap().reading.raw).eq([2.0]));
    let hourly = world.reader.hourly_changes(&all, Span::ALL, since).unwrap().changes;
    assert!(hourly.iter().map(|change| (change.key.1, change.row.is_some())).eq([(at(82_800), false)]));

    world.correct(renamed(all_of("u"), "t")).unwrap();
    assert!(matches!(world.reader.hourly_changes(&all, Span::ALL, since_first), Err(QueryError::Evicted { .. })));
}
