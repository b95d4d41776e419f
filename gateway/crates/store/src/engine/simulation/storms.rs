//! Failing reads, steps of the clock and panics, at random among the script's steps, beside a polled PLC.
//!
//! Whatever strikes, nothing acknowledged is lost, no answer is wrong, and the PLC's alert comes on time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Settings;
use millrace_model::{Batch, Hint, Kinds, NewReading, Selector};

use super::crashes::from_environment;
use super::model::{Checked, UNANSWERED, same, unanswered};
use super::script::Run;
use super::senders::Expected;
use super::world::{everything, readings, waveform};
use crate::disk::{Reach, ReadFault};
use crate::engine::failpoints::{ARMED, Failpoint};
use crate::engine::{OpenError, Urgency};
use crate::query::AlertQuery;
use crate::stream::files::IDENTITY;

/// Every kind of file that the engine reads.
const FILE_ENDINGS: [&str; 9] =
    [".log", ".segment", ".samples", ".redb", ".hours", ".alerts", "base.state", "cursors.state", IDENTITY];
const PLC: &str = "plc/oil";
/// Longer than a few steps, so that faults fall within it.
const ON_DELAY: Duration = Duration::from_secs(45);
const POISON: &str = "poison";
/// Enough for every wait that precedes giving a file up.
const ROUNDS_TO_GIVE_UP_MAX: usize = 120;

/// How many faults struck, by kind.
type Tally = BTreeMap<String, u64>;

struct Storm {
    run: Run,
    /// The process, and the uptime, since which every poll has been hot.
    hot_since: Option<(u64, Duration)>,
    tally: Tally,
}

impl Storm {
    fn start(seed: u64) -> Result<Storm, String> {
        let mut run = Run::new(seed, 2);
        let rule =
            format!("name = 'oil'\nmatch = '{PLC}'\nkind = 'threshold'\nabove = 80\nfor = '{}s'", ON_DELAY.as_secs());
        let mut rules = run.world.settings.rules.clone();
        rules.push(toml::from_str(&rule).unwrap());
        run.world.settings = Arc::new(Settings { rules, ..Settings::default() });
        run.world.new_process();
        run.start()?;
        Ok(Storm { run, hot_since: None, tally: Tally::new() })
    }

    fn count(&mut self, kind: String) {
        *self.tally.entry(kind).or_default() += 1;
    }

    fn round(&mut self) -> Checked {
        self.run.step()?;
        match self.run.chance.u8(..10) {
            0..5 => self.fail_reads()?,
            5..7 => {
                self.run.step_clock();
                self.count("clock steps".to_owned());
            }
            7..9 => self.poison_a_message()?,
            _ => self.panic_in_the_store()?,
        }
        self.poll_plc()
    }

    /// A reading without a time must become the latest and be judged, whatever came before.
    fn poll_plc(&mut self) -> Checked {
        let is_hot = self.run.chance.u8(..8) > 0;
        let value = if is_hot { 120.0 } else { 40.0 } + self.run.chance.f64();
        let polled = self.run.deliver(&readings([(PLC, None, value)]), Expected::default(), Urgency::Awaited);
        polled.map_err(|error| format!("a poll is refused: {error}"))??;
        let world = &self.run.world;
        same("the latest poll", world.latest(PLC), Some(value))?;

        let query = AlertQuery { selector: Selector::one(PLC), ..AlertQuery::default() };
        let is_raised = world.reader.alerts(&query, &everything()).map_err(unanswered)?.rows.iter().any(|it| it.active);
        if !is_hot {
            self.hot_since = None;
            return same("the alert of a PLC that has cooled", is_raised, false);
        }
        // Delays are kept in memory, so only a new process may begin one again.
        self.hot_since.take_if(|(process, _)| *process != world.process);
        let (_, since) = *self.hot_since.get_or_insert((world.process, world.now.uptime));
        let hot_for = world.now.uptime - since;
        same(&format!("the alert of a PLC that has been hot for {hot_for:?}"), is_raised || hot_for < ON_DELAY, true)
    }

    fn arm_read_fault(&mut self, reach: Reach) -> &'static str {
        let chance = &mut self.run.chance;
        let names = self.run.world.volume().survey().unwrap();
        let present = FILE_ENDINGS.into_iter().filter(|ending| names.iter().any(|name| name.ends_with(ending)));
        let name_ending = chance.choice(present.collect::<Vec<_>>()).unwrap();
        let after_reads = [0, 0, 1, 2, chance.u64(..12)][chance.usize(..5)];
        self.run.world.disk.fail_reads(ReadFault { name_ending, after_reads, reach });
        name_ending
    }

    /// A file is unreadable for a while, but not for so long that the store gives it up. It must cost nothing.
    fn fail_reads(&mut self) -> Checked {
        let passing = Reach::Passing(self.run.chance.u64(1..8));
        let reach = [passing, passing, Reach::Page, Reach::File, Reach::Inode][self.run.chance.usize(..5)];
        let ending = self.arm_read_fault(reach);
        self.run.checkpointed = None;
        for _ in 0..3 {
            if !self.use_despite_failing_reads()? {
                break;
            }
        }
        if self.run.world.disk.heal_reads().is_some() {
            self.count(format!("{} read faults on {ending}", if reach == passing { "passing" } else { "lasting" }));
        }

        self.run.senders.listen()?;
        if self.run.chance.u8(..4) == 0 {
            return self.run.cut_power();
        }
        self.run.carry_on().map_err(|error| format!("it does not recover from {reach:?} on {ending}: {error}"))?;
        self.run.check_recovered()
    }

    /// Does something that reads. It may fail, but must not go wrong. Returns whether the store still works.
    fn use_despite_failing_reads(&mut self) -> Result<bool, String> {
        let checked = match self.run.chance.u8(..4) {
            0 => self.run.act().unwrap_or_else(|error| Err(unanswered(error))),
            1 => self.run.check(),
            choice => {
                self.run.senders.listen()?;
                match choice {
                    2 => self.run.world.disk.kill_process(),
                    _ => self.run.world.disk.cut_power(),
                }
                self.run.world.new_process();
                match self.run.world.recover() {
                    Ok(()) => self.run.check_recovered(),
                    Err(OpenError::Io(error)) => Err(unanswered(error)),
                    Err(refusal) => Err(refusal.to_string()),
                }
            }
        };
        match checked {
            Err(failure) if failure.starts_with(UNANSWERED) && self.run.world.disk.has_failed_a_read() => Ok(false),
            checked => checked.map(|()| true),
        }
    }

    /// One message in the middle of a batch meets a bug. The others are stored, and the store does not so much as blink.
    fn poison_a_message(&mut self) -> Checked {
        let failpoint = [Failpoint::Packing, Failpoint::Features, Failpoint::Admission, Failpoint::Judging]
            [self.run.chance.usize(..4)];
        let is_on_signal_thread = matches!(failpoint, Failpoint::Packing | Failpoint::Features);
        let mut batch = Batch::new();
        let mut expected = Expected::default();
        let with_waveform = self.run.chance.bool();
        self.run.compose(&mut batch, &mut expected, with_waveform);
        batch.end_message();
        if !is_on_signal_thread {
            // No script sends this value, so the model would notice it in the stream.
            batch.reading("e", NewReading::new(Some(self.run.world.now.arrived), -1.0), Hint::NONE).unwrap();
            expected.rejected += 1;
        }
        batch.waveform(POISON, waveform(None, vec![7; 100]), Hint::NONE).unwrap();
        expected.rejected += 1;
        batch.end_message();
        self.run.compose(&mut batch, &mut expected, false);

        let generation = self.run.world.engine.shared.generation();
        let panics = self.run.world.engine.stats().internal_errors;
        ARMED.set(Some((failpoint, POISON)));
        let delivered = self.run.deliver(&batch, expected, Urgency::Awaited);
        ARMED.set(None);
        delivered.map_err(|error| format!("a panic in {failpoint:?} cost more than its message: {error}"))??;
        same("the store's generation", self.run.world.engine.shared.generation(), generation)?;
        same("the panics counted", self.run.world.engine.stats().internal_errors, panics + 1)?;
        same("the poisoned sensor", self.run.world.latest(POISON), None)?;
        self.count(format!("panics in {failpoint:?}"));
        self.run.check()
    }

    /// A bug that no one message is to blame for fails the store, which comes back by itself.
    fn panic_in_the_store(&mut self) -> Checked {
        let failpoint = [Failpoint::Tick, Failpoint::Commit, Failpoint::Maintenance][self.run.chance.usize(..3)];
        self.run.world.pass(Duration::from_secs(1));
        ARMED.set(Some((failpoint, "")));
        let failed = match failpoint {
            Failpoint::Maintenance => self.run.world.maintain().is_err(),
            _ => self.run.send(true, Urgency::Awaited).is_err(),
        };
        ARMED.set(None);
        same(&format!("a panic in {failpoint:?} is noticed"), failed, true)?;
        self.count(format!("panics in {failpoint:?}"));
        self.run.checkpointed = None;
        self.run.carry_on().map_err(|error| format!("it does not recover from a panic in {failpoint:?}: {error}"))?;
        self.run.check_recovered()
    }

    /// A file never reads again. The store must go on by itself, keep the file, and say what it has lost.
    fn lose_a_file_for_good(&mut self) -> Checked {
        self.run.world.commit().unwrap();
        self.run.learn()?;
        let reach = [Reach::Page, Reach::File, Reach::Inode][self.run.chance.usize(..3)];
        let ending = self.arm_read_fault(reach);
        let evicted = self.run.world.reader.evicted_up_to().unwrap();
        let Run { world, model, .. } = &mut self.run;
        world.kill();
        let _ = world.recover();

        let mut events = Err(unanswered("it was never healthy"));
        for _ in 0..ROUNDS_TO_GIVE_UP_MAX {
            if world.health().is_ok() {
                events = world.reader.events(None, Kinds::ALL, &Selector::all(), &everything()).map_err(unanswered);
            }
            world.pass(Duration::from_secs(10));
            let _ = world.maintain();
            world.turn();
            if events.is_ok() && world.health().is_ok() {
                break;
            }
        }
        let events = events.map_err(|failure| format!("with {reach:?} on {ending}: {failure}"))?;
        for wanted in model.events.iter().map(|row| &row.event).filter(|event| event.offset > evicted) {
            let is_in_gap = events.gaps.iter().any(|gap| (gap.first_offset..=gap.last_offset).contains(&wanted.offset));
            match events.rows.iter().find(|row| row.event.offset == wanted.offset) {
                // Arrivals are stored apart from the events, and may be lost without them.
                Some(row) if is_in_gap => same("an event keeps its offset", &row.event.body, &wanted.body)?,
                Some(row) => same("an event keeps its offset", &row.event, wanted)?,
                None => same(&format!("{wanted:?} is missing, with a gap said"), events.gaps.is_empty(), false)?,
            }
        }
        let receipt = world.try_send(&readings([("new", None, 1.0)])).map_err(|error| error.to_string())?;
        same(
            &format!("with {reach:?} on {ending}, offsets are not used again"),
            receipt.offset > model.offset() + 1,
            true,
        )?;
        same("what was sent after the loss", world.latest("new"), Some(1.0))?;
        if let Some(name) = world.disk.heal_reads() {
            same(&format!("the unreadable {ending} is kept"), name.is_some() || ending == ".redb", true)?;
            self.count(format!("read faults for good on {ending}"));
        }
        Ok(())
    }
}

fn storm(seed: u64) -> Result<Tally, String> {
    let mut storm = Storm::start(seed)?;
    for _ in 0..[10, 25, 60][seed as usize % 3] {
        storm.round()?;
    }
    storm.lose_a_file_for_good()?;
    Ok(storm.tally)
}

#[test]
fn events_whose_arrivals_are_lost_come_with_a_gap() {
    for seed in [530, 1048, 1082, 1306, 1489, 1927, 2483, 2794, 3518] {
        storm(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    }
}

/// `MILLRACE_FAULTS` makes it longer, and `MILLRACE_SEED` says where to start.
#[test]
fn failing_reads_wrong_clocks_and_panics_lose_nothing() {
    let first = from_environment("MILLRACE_SEED", 0);
    let wanted = from_environment("MILLRACE_FAULTS", 60);
    let mut tally = Tally::new();
    let mut failures = Vec::new();
    let mut seeds = first..;
    while tally.values().sum::<u64>() < wanted && failures.len() < 10 {
        let seed = seeds.next().unwrap();
        match storm(seed) {
            Ok(struck) => struck.into_iter().for_each(|(kind, count)| *tally.entry(kind).or_default() += count),
            Err(failure) => failures.push(format!("seed {seed}: {failure}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{} faults, seeds {first} to {}: nothing lost\n{tally:#?}", tally.values().sum::<u64>(), seeds.start - 1);
}
