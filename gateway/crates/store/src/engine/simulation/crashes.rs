//! Promises 1 to 3 under faults: at every operation of a script, and at random in long ones.

use std::panic::catch_unwind;

use super::model::Checked;
use super::script::{FAULTS, Run};
use crate::disk::sync_sites::{SEEN, SKIPPED};

pub fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The sweeps try every case once `MILLRACE_CRASH_POINTS` is set, as it is in CI. A quick run tries one in `stride`.
fn sweep_step(stride: usize) -> usize {
    if std::env::var_os("MILLRACE_CRASH_POINTS").is_some() { 1 } else { stride }
}

/// Faults at random distances. Returns how many struck.
fn stormy(seed: u64, steps: usize) -> Result<u64, String> {
    let mut run = Run::new(seed, 0);
    run.start()?;
    let mut armed_for = None;
    for _ in 0..steps {
        if armed_for != Some(run.faults) || run.world.disk.has_failed() {
            run.arm(40);
            armed_for = Some(run.faults);
        }
        run.step()?;
    }
    run.cut_power().map(|()| run.faults)
}

fn calm_until_cut(seed: u64) -> Checked {
    let mut run = Run::new(seed, 0);
    run.start().and_then(|()| (0..30).try_for_each(|_| run.step())).and_then(|()| run.cut_power())
}

fn struck_twice(seed: u64) -> Checked {
    let mut run = Run::new(seed, 1);
    run.start().and_then(|()| run.strike_twice())
}

#[test]
fn a_power_cut_close_behind_another_fault_loses_nothing() {
    (0..100).for_each(|seed| struck_twice(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}")));
}

#[test]
fn tables_and_snapshots_equal_a_naive_fold() {
    for seed in 0..12 {
        let mut run = Run::new(seed, 0);
        let steps = |run: &mut Run| (0..15).try_for_each(|_| run.step()).and_then(|()| run.check());
        let outcome = run.start().and_then(|()| (0..8).try_for_each(|_| steps(&mut run)));
        outcome.unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    }
}

#[test]
fn every_operation_of_a_script_may_fail() {
    let seed = from_environment("MILLRACE_SEED", 3);
    // The stride is odd, so that each kind of fault has its turn.
    for nth in (1..).step_by(sweep_step(11)) {
        let mut run = Run::new(seed, nth);
        run.world.disk.fail(nth, FAULTS[nth as usize % 4]);
        let mut script = || -> Checked {
            run.start()?;
            let mut steps_after = 0;
            for _ in 0..40 {
                run.step()?;
                steps_after += u64::from(run.faults > 0);
                if steps_after == 3 {
                    break;
                }
            }
            Ok(())
        };
        let outcome = script();
        let untouched = run.faults == 0 && !run.world.disk.has_failed();
        let evicted = run.world.reader.evicted_up_to();
        outcome
            .and_then(|()| run.cut_power())
            .unwrap_or_else(|failure| panic!("seed {seed}, operation {nth}: {failure}"));
        if untouched {
            assert!(
                std::env::var("MILLRACE_SEED").is_ok() || evicted.unwrap() > 0,
                "the script should reach an eviction"
            );
            return println!("seed {seed}: the script ends before operation {nth}");
        }
    }
}

/// `MILLRACE_CRASH_POINTS` makes it longer, and `MILLRACE_SEED` says where to start.
#[test]
fn faults_at_random_lose_nothing_acknowledged() {
    let first = from_environment("MILLRACE_SEED", 0);
    let wanted = from_environment("MILLRACE_CRASH_POINTS", 60);
    let mut seed = first;
    let mut faults = 0;
    while faults < wanted {
        faults += stormy(seed, 100).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        seed += 1;
    }
    println!("{faults} crash points, seeds {first} to {}: nothing lost", seed - 1);
}

#[test]
fn a_snapshot_between_a_deletion_and_its_revival_admits_what_eviction_took() {
    stormy(84, 100).unwrap();
}

#[test]
fn leaving_out_any_one_sync_is_noticed() {
    (0..3).for_each(|seed| assert!(stormy(seed, 100).unwrap() > 0));
    let sites = SEEN.take();
    assert!(sites.len() >= 10, "{sites:?}");
    for site in sites.into_iter().step_by(sweep_step(4)) {
        SKIPPED.set(Some(site));
        let trial = |seed: u64| match seed % 200 {
            0 => stormy(seed, 100).map(drop),
            1..5 => calm_until_cut(seed),
            _ => struck_twice(seed),
        };
        let fails = |seed: &u64| !matches!(catch_unwind(|| trial(*seed)), Ok(Ok(())));
        let seed = (0..10_000).find(fails).unwrap_or_else(|| panic!("nothing fails without the sync at {site}"));
        SKIPPED.set(None);
        trial(seed).unwrap_or_else(|failure| panic!("seed {seed} fails with every sync in place: {failure}"));
        println!("without the sync at {site}, seed {seed} fails");
    }
}
