//! Promise 5: neither budget is passed at any moment, which the simulated disk checks after every write.

use std::time::Duration;

use millrace_model::settings::Size;
use millrace_model::{Batch, Definition, DefinitionKind, Hint, Selector, Span};

use super::world::{World, at, everything, readings, waveform};
use crate::disk::SimulatedDisk;
use crate::engine::{Limits, StoreSettings};
use crate::tables::TableFile;

/// Below what the config allows, so that the ring turns many times in a short test.
const BUDGET: u64 = 2 << 20;

fn small() -> World {
    World::started_with(&StoreSettings {
        readings_size: Size(BUDGET),
        waveforms_size: Size(BUDGET),
        ..StoreSettings::default()
    })
}

fn assert_within_budget(world: &World) {
    let peak = world.disk.peak();
    assert!(peak.readings <= BUDGET && peak.waveforms <= BUDGET, "{peak:?}");
    assert!(world.reader.evicted_up_to().unwrap() > 0);
}

#[test]
fn the_forecast_names_about_the_day_on_which_eviction_begins() {
    const HOUR: Duration = Duration::from_secs(3600);
    let size = Size(4 * BUDGET);
    let mut world =
        World::started_with(&StoreSettings { readings_size: size, waveforms_size: size, ..StoreSettings::default() });
    let mut random = fastrand::Rng::with_seed(1);
    let oldest_file = |world: &World| world.engine.shared_state().read().unwrap().waves.files.keys().next().copied();
    assert_eq!(world.engine.stats().readings_forecast, None);

    let mut early = None;
    let (mut readings_full, mut waveforms_full) = (None, None);
    for hour in 0..1000 {
        world.pass(HOUR);
        let time = world.now.arrived;
        let times = (0..2000).map(|n| time.minus(Duration::from_secs(2000 - n)));
        let mut batch = readings(times.map(|time| ("a", Some(time), random.f64())));
        batch.waveform("v", waveform(Some(time), (0..8000).map(|_| random.i32(..)).collect()), Hint::NONE).unwrap();
        world.send(&batch);
        world.maintain().unwrap();
        let stats = world.engine.stats();
        if hour == 100 {
            early = Some((stats.readings_forecast.unwrap(), stats.waveforms_forecast.unwrap(), oldest_file(&world)));
        }
        let Some((_, _, first_file)) = early else { continue };
        let days = f64::from(hour - 100) / 24.0;
        readings_full = readings_full.or((stats.evicted_up_to > 0).then_some(days));
        waveforms_full = waveforms_full.or((oldest_file(&world) != first_file).then_some(days));
        if readings_full.is_some() && waveforms_full.is_some() {
            break;
        }
    }
    let (of_readings, of_waveforms, _) = early.unwrap();
    for (forecast, came_after) in [(of_readings, readings_full.unwrap()), (of_waveforms, waveforms_full.unwrap())] {
        assert!((0.75..1.25).contains(&(forecast.days_until_full / came_after)), "{forecast:?}, {came_after}");
    }
}

#[test]
fn dense_readings_and_pinned_waveforms_stay_within_budget() {
    let mut world = small();
    let mut random = fastrand::Rng::with_seed(1);
    let body = Some(serde_json::json!({"sensor": "*", "every": "5s", "for": "1s"}));
    world.writer().admission.define(Definition { kind: DefinitionKind::Pin, name: "keep".to_owned(), body });
    for second in 0..150 {
        let mut batch = readings((0..2000).map(|n| (["a", "b", "c"][n % 3], Some(at(second)), random.f64())));
        batch
            .waveform("v", waveform(Some(at(second)), (0..8000).map(|_| random.i32(..)).collect()), Hint::NONE)
            .unwrap();
        world.send(&batch);
    }
    assert_within_budget(&world);
    let hourly = world.reader.hourly(&Selector::one("a"), Span::ALL, &everything()).unwrap();
    assert_eq!((hourly.rows[0].count, hourly.complete_from), (150 * 667, None));
}

#[test]
fn sparse_readings_drop_their_oldest_hours_and_rebuild_alike() {
    let mut world = small();
    let mut random = fastrand::Rng::with_seed(2);
    let names: Vec<String> = (0..40).map(|n| format!("s{n}")).collect();
    for day in -150..0 {
        let hours = (day * 24..day * 24 + 24)
            .flat_map(|hour| names.iter().map(move |name| (name.as_str(), Some(at(hour * 3600)))));
        world.send(&readings(hours.map(|(name, time)| (name, time, random.f64()))));
    }
    assert_within_budget(&world);
    let hourly = |world: &World| world.reader.hourly(&Selector::all(), Span::ALL, &everything()).unwrap();
    let before = hourly(&world);
    let hours_kept = at(0).hour() - before.complete_from.unwrap().hour();
    assert!(hours_kept > 48 && before.rows.len() == hours_kept as usize * 40);
    world.kill();
    world.volume().remove(TableFile::NAME).unwrap();
    world.recover().unwrap();
    assert!(hourly(&world).rows == before.rows);
}

#[test]
fn a_disk_smaller_than_the_budget_becomes_the_ring() {
    let settings =
        StoreSettings { readings_size: Size(16 << 20), waveforms_size: Size(1 << 30), ..StoreSettings::default() };
    let mut world = World::new(1, Limits { wave_file_bytes_max: 1 << 20, ..Limits::new(&settings) });
    world.disk = SimulatedDisk::new(1, 28 << 20);
    world.restart();
    let mut random = fastrand::Rng::with_seed(3);
    for second in 0..80 {
        let mut batch = Batch::new();
        let mut block = waveform(Some(at(second * 100)), Vec::new());
        block.samples = millrace_model::Samples::F64((0..65_536).map(|_| random.f64()).collect());
        block.sample_rate_hz = 1e6;
        batch.waveform("v", block, Hint::NONE).unwrap();
        assert_eq!(world.send(&batch).accepted, 1);
        world.maintain().unwrap();
    }
    assert!(world.volume().usage().waveforms > 14 << 20);
}
