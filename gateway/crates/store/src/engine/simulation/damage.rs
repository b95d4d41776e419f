//! One test for each way in which files can be found torn, damaged, lost or too new.

use millrace_model::{Batch, Hint, Kinds, Selector, Span};

use super::world::{World, at, everything, readings, waveform};
use crate::engine::OpenError;
use crate::query::QueryError;
use crate::stream::files::{IDENTITY, Name};
use crate::tables::TableFile;

type Harm = fn(&mut Vec<u8>);

const COMMIT_READINGS: i64 = 500;

/// Sends readings whose values count on from `500 * commits.start`, in turn to five sensors.
fn fill(world: &mut World, commits: std::ops::Range<i64>) {
    for commit in commits {
        let numbers = commit * COMMIT_READINGS..(commit + 1) * COMMIT_READINGS;
        let noisy = |n: i64| (["a", "b", "c", "d", "e"][n as usize % 5], Some(at(n)), n as f64 + (n as f64).sin());
        world.send(&readings(numbers.map(noisy)));
    }
}

fn filled(commits: i64) -> World {
    let mut world = World::started();
    fill(&mut world, 0..commits);
    world
}

fn files(world: &World, ending: &str) -> Vec<String> {
    world.volume().survey().unwrap().into_iter().filter(|name| name.ends_with(ending)).collect()
}

/// Ends the process, and changes the first file with this ending.
fn tamper(world: &mut World, ending: &str, change: impl FnOnce(&mut Vec<u8>)) {
    world.kill();
    let name = &files(world, ending)[0];
    let mut bytes = world.volume().read(name).unwrap().unwrap();
    change(&mut bytes);
    world.volume().replace(name, &[&bytes]).unwrap();
}

fn flip_middle(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 0x10;
}

fn drop_tables(world: &mut World) {
    world.kill();
    world.volume().remove(TableFile::NAME).unwrap();
    world.recover().unwrap();
}

fn hourly_count(world: &World) -> (u64, bool) {
    let answer = world.reader.hourly(&Selector::all(), Span::ALL, &everything()).unwrap();
    (answer.rows.iter().map(|row| row.count).sum(), answer.gaps.is_empty())
}

/// How many readings the store has, and whether the answer claims to be whole.
fn history_count(world: &World) -> (usize, bool) {
    let answer = world.reader.readings(&Selector::all(), Span::ALL, &everything()).unwrap();
    (answer.rows.len(), answer.gaps.is_empty())
}

#[test]
fn a_torn_or_zeroed_tail_is_cut_without_a_gap() {
    let tears: [(Harm, usize); 3] = [
        (|log| log.truncate(log.len() - 9), 1000),
        (|log| log.extend([0; 5000]), 1500),
        (|log| log.extend([7; 30]), 1500),
    ];
    for (tear, left) in tears {
        let mut world = filled(3);
        tamper(&mut world, ".log", tear);
        world.recover().unwrap();
        assert_eq!((history_count(&world), files(&world, ".damaged").len()), ((left, true), 0));
    }
}

#[test]
fn an_empty_log_and_a_temporary_file_are_removed() {
    let mut world = filled(1);
    world.seal();
    world.volume().create(&Name::Log(world.reader.offset().unwrap()).to_string()).unwrap();
    world.volume().create_temporary("base.state").unwrap();
    world.restart();
    assert_eq!((files(&world, ".log"), files(&world, ".tmp"), history_count(&world)), (vec![], vec![], (500, true)));
}

#[test]
fn damage_in_the_middle_of_a_log_costs_one_commit_and_is_set_aside() {
    let mut world = filled(5);
    tamper(&mut world, ".log", |log| flip_middle(log));
    world.recover().unwrap();
    fill(&mut world, 5..6);
    for _ in 0..2 {
        assert_eq!((history_count(&world), hourly_count(&world)), ((2500, false), (2500, false)));
        assert!(!world.reader.snapshot(&Selector::all(), Some(at(1200)), None).unwrap().gaps.is_empty());
        let events = |after| world.reader.events(Some(after), Kinds::ALL, &Selector::all(), &everything()).unwrap();
        assert_eq!((events(0).gaps.len(), events(2000).gaps.len()), (1, 0));
        assert_eq!(files(&world, ".log.damaged").len(), 1);
        drop_tables(&mut world);
    }
}

#[test]
fn a_last_commit_that_rots_after_a_checkpoint_is_a_gap_and_its_offsets_are_not_reused() {
    let mut world = filled(2);
    world.maintenance.lock().checkpoint().unwrap();
    let offset = world.reader.offset().unwrap();
    tamper(&mut world, ".log", |log| *log.last_mut().unwrap() ^= 1);
    world.recover().unwrap();
    assert_eq!((world.reader.offset().unwrap(), history_count(&world)), (offset, (500, false)));
}

#[test]
fn a_damaged_block_of_a_segment_costs_only_itself_and_is_set_aside_at_eviction() {
    let mut world = filled(5);
    world.seal();
    tamper(&mut world, ".segment", |segment| flip_middle(segment));
    world.recover().unwrap();
    assert_eq!((history_count(&world), hourly_count(&world)), ((2000, false), (2500, true)));
    assert!(world.reader.readings(&Selector::one("a"), Span::ALL, &everything()).unwrap().gaps.is_empty());
    world.evict_segment().unwrap();
    drop_tables(&mut world);
    assert_eq!((hourly_count(&world), files(&world, ".segment.damaged").len()), ((2000, false), 1));
}

#[test]
fn a_segment_survives_losing_its_front_or_its_end() {
    let harms: [Harm; 2] = [|segment| segment[..150].fill(0), |segment| segment.truncate(segment.len() - 150)];
    for harm in harms {
        let mut world = filled(5);
        world.seal();
        tamper(&mut world, ".segment", harm);
        drop_tables(&mut world);
        assert_eq!((history_count(&world), world.latest("a").is_some()), ((2500, true), true));
    }
}

#[test]
fn a_lost_segment_is_a_gap_between_its_neighbours() {
    let mut world = World::started();
    for commit in 0..3 {
        fill(&mut world, commit..commit + 1);
        world.seal();
    }
    world.volume().remove(&files(&world, ".segment")[1]).unwrap();
    world.restart();
    assert_eq!(history_count(&world), (1000, false));
    (0..3).for_each(|_| world.evict_segment().unwrap());
    assert!(matches!(world.reader.snapshot(&Selector::all(), None, Some(5)), Err(QueryError::Evicted { .. })));
}

#[test]
fn a_damaged_table_file_is_rebuilt_with_the_same_answers() {
    let harms: [Harm; 4] = [
        |file| file.clear(),
        |file| file.truncate(5000),
        |file| file[..64].fill(0xFF),
        |file| file.iter_mut().skip(4096).step_by(61).for_each(|byte| *byte ^= 1),
    ];
    for harm in harms {
        let mut world = filled(3);
        world.seal();
        world.evict_segment().unwrap();
        fill(&mut world, 3..4);
        world.seal();
        let answers = |world: &World| {
            let hourly = world.reader.hourly(&Selector::all(), Span::ALL, &everything()).unwrap();
            (hourly.rows, hourly.gaps, world.reader.latest(&Selector::all()).unwrap().rows)
        };
        let before = answers(&world);
        tamper(&mut world, ".redb", harm);
        world.recover().unwrap();
        assert_eq!(answers(&world), before);
    }
}

#[test]
fn the_base_survives_one_damaged_place_and_names_survive_its_loss() {
    let mut world = filled(1);
    world.seal();
    world.evict_segment().unwrap();
    fill(&mut world, 1..2);
    tamper(&mut world, "base.state", |base| base[20] ^= 1);
    drop_tables(&mut world);
    assert_eq!(hourly_count(&world), (1000, true));

    tamper(&mut world, "base.state", |base| base.fill(0));
    world.recover().unwrap();
    assert_eq!((history_count(&world), files(&world, "base.state.damaged").len()), ((500, false), 1));
    world.evict_segment().unwrap();
    drop_tables(&mut world);
    assert_eq!((hourly_count(&world), world.latest("a").is_some()), ((500, false), true));
}

#[test]
fn damaged_samples_are_null_with_a_gap() {
    let mut world = World::started();
    for second in 0..3 {
        let mut batch = Batch::new();
        batch.waveform("v", waveform(Some(at(second)), (0..1000).map(|n| n * n % 977).collect()), Hint::NONE).unwrap();
        world.send(&batch);
    }
    tamper(&mut world, ".samples", |samples| flip_middle(samples));
    world.recover().unwrap();
    let answer = world.reader.waveform(&Selector::all(), Span::ALL, &everything()).unwrap();
    assert_eq!(
        (answer.rows.iter().map(|row| row.samples.is_some()).collect(), answer.gaps.len()),
        (vec![true, false, true], 1)
    );
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut world = filled(1);
    tamper(&mut world, IDENTITY, |text| *text = String::from_utf8_lossy(text).replace("format ", "format 999").into());
    let written = world.volume().bytes_written();
    assert!(matches!(world.recover(), Err(OpenError::Refused(cause)) if cause.contains("format 999")));
    assert_eq!((world.volume().bytes_written(), files(&world, ".log").len()), (written, 1));
}
