//! Deleted sensors: their return, and the room that they give back.

use millrace_memory::Purpose;
use millrace_model::{Batch, Hint, Kind, Kinds, Meta, Pattern, Selector, Span};

use super::world::{World, at, everything, readings, waveform};
use crate::engine::admission::Admission;
use crate::engine::{Limits, StoreSettings};
use crate::query::AlertQuery;
use crate::tables::{Matches, TableFile};

impl Admission {
    pub fn delete(&mut self, selector: &Selector) -> usize {
        self.delete_matching(&Matches::new(selector))
    }

    pub fn describe(&mut self, selector: &Selector, meta: Meta) -> Result<usize, String> {
        self.describe_matching(selector, &Matches::new(selector), meta).map_err(|error| error.to_string())
    }
}

fn delete(world: &mut World, pattern: &str) {
    world.writer().admission.delete(&Selector::one(pattern));
    world.commit().unwrap();
}

fn rebuild(world: &mut World) {
    world.kill();
    world.volume().remove(TableFile::NAME).unwrap();
    world.recover().unwrap();
}

fn started(adjust: impl FnOnce(&mut Limits)) -> World {
    let mut limits = Limits::new(&StoreSettings::default());
    adjust(&mut limits);
    let mut world = World::new(1, limits);
    world.recover().unwrap();
    world
}

/// Twenty sensors, whose readings have the job's number as their value.
fn job(number: u32) -> Batch {
    let names = Vec::from_iter((0..20).map(|sensor| format!("job{number}/{sensor}/temp")));
    readings(names.iter().map(|name| (&**name, Some(at(0)), f64::from(number))))
}

fn known_sensors(world: &World) -> usize {
    world.reader.sensors_from(0).unwrap().len()
}

#[test]
fn a_repeat_brings_a_deleted_sensor_back_and_is_not_stored_again() {
    let mut world = World::started();
    let hot = readings([("a/temp", Some(at(0)), 99.0)]);
    world.send(&hot);
    let interludes: [fn(&mut World); 4] = [
        |_| {},
        |world| world.seal(),
        |world| world.restart(),
        |world| assert_eq!(world.writer().admission.describe(&Selector::one("a/temp"), Meta::default()), Ok(1)),
    ];
    for interlude in interludes {
        delete(&mut world, "a/*");
        interlude(&mut world);
        world.commit().unwrap();
        let hidden_at = world.reader.offset().unwrap();
        assert_eq!(world.latest("a/temp"), None);

        assert_eq!(world.send(&hot).repeats, 1);
        assert_eq!((world.latest("a/temp"), world.all_readings().len()), (Some(99.0), 1));
        let changes = world.reader.latest_changes(&Selector::all(), hidden_at).unwrap().changes;
        assert!(matches!(&changes[..], [change] if change.row.is_some()));
        let rows_at = |offset| world.reader.snapshot(&Selector::all(), None, offset).unwrap().rows.len();
        assert_eq!((rows_at(Some(hidden_at)), rows_at(None)), (0, 1));
        assert!(world.reader.alerts(&AlertQuery::default(), &everything()).unwrap().rows[0].active);
    }
    world.seal();
    for reopen in [World::restart, rebuild] {
        reopen(&mut world);
        assert_eq!(world.latest("a/temp"), Some(99.0));
    }
}

#[test]
fn a_repeated_waveform_brings_its_deleted_sensor_back() {
    let mut world = World::started();
    let mut batch = Batch::new();
    batch.waveform("v", waveform(Some(at(0)), vec![2, -4]), Hint::NONE).unwrap();
    world.send(&batch);
    delete(&mut world, "v");
    assert_eq!(world.send(&batch).repeats, 1);
    assert_eq!(world.latest("v"), Some(2.0));
}

#[test]
fn deleted_sensors_give_way_oldest_first_and_no_reading_changes_its_name() {
    let mut world = started(|limits| limits.catalog_bytes_max = 4000);
    world.send(&readings([("pump", Some(at(0)), -1.0)]));
    for number in 70..100 {
        assert_eq!(world.send(&job(number)).accepted, 20, "job {number}");
        delete(&mut world, &format!("job{number}/*"));
        match number % 5 {
            0 => world.seal(),
            1 => world.restart(),
            2 => rebuild(&mut world),
            3 if number > 85 => world.evict_segment().unwrap(),
            _ => {}
        }
        assert!(known_sensors(&world) <= 5000 / 64, "{} sensors", known_sensors(&world));

        let all = Selector::all();
        let is_own =
            |name: &str, value: f64| name.starts_with(&format!("job{value}/")) || name == "pump" && value < 0.0;
        assert!(world.all_readings().iter().all(|row| is_own(&row.sensor.name, row.reading.raw)));
        let hours = world.reader.hourly(&all, Span::ALL, &everything()).unwrap().rows;
        assert!(hours.iter().all(|row| is_own(&row.sensor, row.max) && row.count == 1));
        let newest = hours.iter().filter(|row| row.max == f64::from(number));
        assert_eq!(newest.count(), 20, "the sensors deleted last keep their history");
        for row in world.reader.events(None, Kinds::of(&[Kind::Reading]), &all, &everything()).unwrap().rows {
            let (name, millrace_model::Body::Reading(_, reading)) = (row.sensor_name().unwrap(), &row.event.body)
            else {
                unreachable!()
            };
            assert!(is_own(name, reading.raw) || name.starts_with("purged/"), "{name} {reading:?}");
        }
    }
    assert_eq!(world.latest("pump"), Some(-1.0));
    let open_alerts = world.reader.alerts(&AlertQuery::default(), &everything()).unwrap().rows.len();
    assert!((20..=known_sensors(&world)).contains(&open_alerts), "{open_alerts} alerts are open");
    assert_eq!(world.send(&job(70)).accepted, 20, "a purged sensor's reading is new");
}

#[test]
fn a_sensor_that_its_own_batch_purges_is_made_anew() {
    let mut world = started(|limits| limits.catalog_bytes_max = 3200);
    for number in [1, 2] {
        world.send(&job(number));
        delete(&mut world, "*");
    }
    let names = Vec::from_iter([3, 1].into_iter().flat_map(|job| (0..20).map(move |it| format!("job{job}/{it}/temp"))));
    let receipt = world.send(&readings(names.iter().map(|name| (&**name, Some(at(0)), 1.0))));
    assert_eq!((receipt.accepted + receipt.repeats, receipt.rejected), (40, 0));
    assert!(receipt.accepted > 20);
    assert_eq!(world.reader.latest(&Selector::all()).unwrap().rows.len(), 40);
}

#[test]
fn sensors_are_refused_when_memory_is_full_and_admitted_after_a_deletion() {
    let mut world = started(|limits| limits.memory_bytes = 512 << 10);
    let names = Vec::from_iter((0..1000).map(|number| format!("s{number}")));
    let receipt = world.send(&readings(names.iter().map(|name| (&**name, Some(at(0)), 1.0))));
    assert!(receipt.accepted > 100 && receipt.rejected > 100, "{receipt:?}");
    assert!(format!("{receipt:?}").contains("memory_size"), "{receipt:?}");

    let late = readings([("s0", Some(at(1)), 2.0), ("new", Some(at(1)), 2.0)]);
    world.restart();
    assert_eq!(world.send(&late).accepted, 1);
    delete(&mut world, "s1*");
    assert_eq!(world.send(&late).accepted, 1);
    assert_eq!(world.latest("new"), Some(2.0));
    let memory = world.reader.memory();
    assert!(memory.try_reserve(Purpose::Sensors, memory.share(Purpose::Sensors) / 2).is_err());
}

#[test]
fn a_selector_that_is_asked_again_sees_the_sensors_made_since() {
    let mut world = World::started();
    let selectors = [&["*/b"][..], &["a*", "a/b", "a/*", "c"], &["*b*", "a*1", "d/*", "*/c", "*1/*", "x*y"], &["**"]];
    let selectors = selectors.map(|patterns| Selector(patterns.iter().map(|it| Pattern((*it).into())).collect()));
    let mut names = Vec::new();
    for name in ["a/b", "c", "a", "cb", "d/1", "a1", "b1/c", "xy", "z/b", "d"] {
        world.send(&readings([(name, Some(at(0)), 1.0)]));
        names.push(name);
        names.sort_unstable();
        for selector in &selectors {
            let rows = world.reader.latest(selector).unwrap().rows;
            let wanted = Vec::from_iter(names.iter().copied().filter(|name| selector.matches(name)));
            assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row.sensor.name)), wanted, "{selector:?}");
        }
    }
}
