//! A seeded life of the store: messages, maintenance and faults in any order, with the promises checked after each fault.

use std::io;
use std::pin::pin;
use std::time::Duration;

use millrace_model::{
    Batch, Body, Definition, DefinitionKind, Hint, Kinds, Meta, NewReading, NewText, NewWaveform, Offset, Reading,
    Reason, Reporting, Selector, Span, Time,
};

use super::model::{Checked, Model, UNANSWERED, same, unanswered};
use super::senders::{Expected, Senders, Sent};
use super::world::{World, at, poll, waveform};
use crate::disk::WriteFault;
use crate::engine::admission::Admission;
use crate::engine::clock::whole_millis;
use crate::engine::{Limits, StoreSettings, Urgency};
use crate::query::{EventQuery, EventRow};

const SENSORS: [&str; 6] = ["a/temp", "b/temp", "c", "d", "e", "lot"];
/// The one that is of type text.
pub const LOT: &str = SENSORS[5];
pub const FAULTS: [WriteFault; 4] = [WriteFault::Dead, WriteFault::Once, WriteFault::Dead, WriteFault::Full];
const CURSOR: &str = "uplink";

pub struct Run {
    pub world: World,
    pub model: Model,
    pub senders: Senders,
    /// One source of chance for the script, so that it is the same wherever the fault falls, and one for the rest.
    script: fastrand::Rng,
    pub chance: fastrand::Rng,
    sent: Vec<(&'static str, NewReading)>,
    /// The cursor is at least the first, and at most the second.
    cursor: (Option<Offset>, Option<Offset>),
    /// A checkpoint that must survive a power cut. After a fault it need not: the table file may be rebuilt.
    pub checkpointed: Option<Offset>,
    pub faults: u64,
}

fn given(row: &EventRow) -> Option<Sent> {
    let Body::Reading(_, reading) = row.event.body else { return None };
    let name = row.sensor_name().filter(|name| SENSORS.contains(name))?;
    Some(as_sent(name, &reading))
}

fn as_sent(sensor: &str, reading: &Reading) -> Sent {
    (
        sensor.to_owned(),
        reading.claimed.unwrap_or(reading.time),
        (!reading.quality.is_bad()).then_some(reading.raw.to_bits()),
    )
}

impl Run {
    pub fn new(seed: u64, variant: u64) -> Run {
        let mut limits = Limits::new(&StoreSettings::default());
        limits.wave_file_bytes_max = 1500;
        limits.inline_bytes_max = 400;
        limits.fresh_hours_max = 40;
        limits.merged_at_once = 2 + seed as usize % 3;
        if seed.is_multiple_of(3) {
            limits.hour_bytes_max = 1200;
        }
        let mixed = seed.wrapping_mul(1_000_003) ^ variant;
        Run {
            world: World::new(mixed, limits),
            model: Model::default(),
            script: fastrand::Rng::with_seed(seed),
            chance: fastrand::Rng::with_seed(!mixed),
            sent: Vec::new(),
            senders: Senders::default(),
            cursor: (None, None),
            checkpointed: Some(0),
            faults: 0,
        }
    }

    pub fn start(&mut self) -> Checked {
        self.world.recover().or_else(|_| self.after_fault())
    }

    pub fn check(&mut self) -> Checked {
        self.model.check(&self.world, &mut self.chance)
    }

    pub fn check_cursor(&self) -> Checked {
        let cursor = self.world.engine.outlet().cursors().map_err(|error| error.to_string())?.get(CURSOR);
        same("the cursor is the last one saved", self.cursor.0 <= cursor && cursor <= self.cursor.1, true)
    }

    /// One step of the script, and the recovery if a fault strikes in it.
    pub fn step(&mut self) -> Checked {
        match self.act() {
            Ok(checked) => checked,
            Err(_) if self.world.disk.has_failed() => self.after_fault(),
            Err(error) => Err(format!("an error without a fault: {error}")),
        }
    }

    /// The outer error is the store's own, which a fault may excuse. The inner one is a broken promise.
    pub fn act(&mut self) -> io::Result<Checked> {
        self.world.pass(Duration::from_secs(self.script.u64(0..20)));
        let choice = self.script.u8(..100);
        match choice {
            0..33 => return self.send(choice.is_multiple_of(3), Urgency::Awaited),
            33..45 => return self.send(choice.is_multiple_of(3), Urgency::Lazy),
            45..49 => {
                let selector = Selector::one(SENSORS[self.script.usize(..6)]);
                self.call(move |admission| admission.delete(&selector));
            }
            49..52 => {
                let meta = Meta { unit: Some(format!("u{}", self.script.u8(..3))), ..Meta::default() };
                self.call(|admission| admission.describe(&Selector::one("c"), meta).unwrap());
            }
            52..54 => self.step_clock(),
            54..56 => return self.pin(),
            56..60 => {
                let offset = self.model.offset();
                let shared_state = self.world.maintenance.lock().shared_state.clone();
                self.cursor.1 = Some(offset);
                shared_state.read().unwrap().cursors.set(CURSOR, offset)?;
                self.cursor.0 = Some(offset);
            }
            60..76 => {
                self.allow_orphaned_samples();
                self.world.rotate()?;
            }
            76..87 => {
                self.allow_orphaned_samples();
                self.world.maintain()?;
                self.world.merge()?;
            }
            87..90 => self.world.maintenance.lock().attempt(|maintenance| maintenance.checkpoint())?,
            90..96 => self.world.evict_segment()?,
            _ => {
                let oldest = self.world.maintenance.lock().oldest_wave_file();
                self.model.samples_evicted_up_to =
                    self.model.samples_evicted_up_to.max(oldest.map_or(0, |(_, last)| last));
                self.world.evict_waves()?;
            }
        }
        let stored = self.world.engine.shared_state().read().unwrap().tables.checkpointed;
        self.checkpointed = self.checkpointed.map(|_| stored);
        self.settle()
    }

    /// As an operator's request does. What it adds is learned from the stream.
    fn call<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Admission) -> T + Send + 'static) {
        let engine = self.world.engine.clone();
        poll(pin!(engine.call(work)));
        self.world.turn();
    }

    /// Takes in what has been answered and committed.
    pub fn settle(&mut self) -> io::Result<Checked> {
        if let Err(broken) = self.senders.listen() {
            return Ok(Err(broken));
        }
        self.world.health()?;
        if self.senders.forget_refused() > 0 {
            return Err(io::Error::other("a batch is refused"));
        }
        match self.learn() {
            Err(failure) if failure.starts_with(UNANSWERED) => Err(io::Error::other(failure)),
            learned => Ok(learned),
        }
    }

    /// Maintenance takes the samples whose events are gone.
    fn allow_orphaned_samples(&mut self) {
        self.model.samples_evicted_up_to =
            self.model.samples_evicted_up_to.max(self.world.reader.evicted_up_to().unwrap());
    }

    /// By a second to ten years, either way, or back to about the right time.
    pub fn step_clock(&mut self) {
        let size = Duration::from_secs_f64(10f64.powf(self.script.f64() * 8.5));
        let now = &mut self.world.now;
        let right = at(86_400).plus(now.uptime);
        now.arrived = [right.plus(size), right.minus(size), right][self.script.usize(..3)];
        now.arrived = whole_millis(now.arrived);
    }

    /// Pins the blocks to come.
    fn pin(&mut self) -> io::Result<Checked> {
        if !self.model.pinned.is_empty() {
            return Ok(Ok(()));
        }
        let from = at(self.model.samples.len() as i64 * 5);
        let body = Some(serde_json::json!({ "id": 1, "sensor": "v", "from": from, "to": at(1 << 20) }));
        let pin = Definition { kind: DefinitionKind::Pin, name: "1".to_owned(), body };
        self.call(|admission| admission.define(pin));
        self.world.health()?;
        self.model.pinned = Span::between(Some(from), None);
        self.settle()
    }

    fn reading(&mut self) -> (&'static str, NewReading) {
        let random = &mut self.script;
        let now = self.world.now.arrived;
        if !self.sent.is_empty() && random.u8(..4) == 0 {
            return self.sent[random.usize(..self.sent.len())];
        }
        let time = Some(match random.u8(..20) {
            0 => Time::from_secs(random.i64(..1000).rem_euclid(1000)),
            1..8 => now,
            _ => at(random.i64(0..200) * 100),
        });
        let reading = match random.u8(..12) {
            0 => NewReading::bad(time, Reason::Timeout),
            1 => NewReading::new(time, random.f64() * 100.0),
            _ => NewReading::new(time, f64::from(random.u8(70..90))),
        };
        self.sent.push((SENSORS[random.usize(..6)], reading));
        self.sent[self.sent.len() - 1]
    }

    /// One batch of a few messages, with repeats among them.
    pub fn send(&mut self, with_waveform: bool, urgency: Urgency) -> io::Result<Checked> {
        let mut batch = Batch::new();
        let mut expected = Expected::default();
        self.compose(&mut batch, &mut expected, with_waveform);
        self.deliver(&batch, expected, urgency)
    }

    pub fn deliver(&mut self, batch: &Batch, expected: Expected, urgency: Urgency) -> io::Result<Checked> {
        // Both ways to the writer meet every fault.
        let submit = if batch.len().is_multiple_of(2) { World::submit } else { World::submit_to_idle };
        let ticket = submit(&mut self.world, batch, urgency);
        self.senders.add(expected, ticket);
        self.world.turn();
        self.settle()
    }

    /// Adds messages to a batch.
    pub fn compose(&mut self, batch: &mut Batch, expected: &mut Expected, with_waveform: bool) {
        let evicted = self.world.reader.evicted_up_to().unwrap();
        let mut retained = Vec::new();
        for known in self.model.history(Offset::MAX).into_iter().filter(|known| known.reading.offset > evicted) {
            retained.push(as_sent(&known.sensor, &known.reading));
            // A rescaled reading is also repeated by what it was sent as.
            retained.extend((known.original.0 == known.sensor).then(|| as_sent(&known.sensor, &known.original.1)));
        }
        for _ in 0..self.script.usize(1..14) {
            let (sensor, reading) = self.reading();
            let raw = if sensor == LOT {
                let text = format!("LOT-{}", reading.value as u8 % 3);
                let hint = Hint { reporting: Reporting { is_text: true, ..Reporting::UNKNOWN }, ..Hint::NONE };
                batch
                    .text(sensor, NewText { quality: reading.quality, ..NewText::new(reading.time, &text) }, hint)
                    .unwrap();
                Reading::fingerprint(&text)
            } else {
                batch.reading(sensor, reading, Hint::NONE).unwrap();
                reading.value
            };
            let bits = (!reading.quality.is_bad()).then_some(raw.to_bits());
            let sent = (sensor.to_owned(), reading.time.unwrap(), bits);
            if retained.contains(&sent) || self.senders.has_sent(&sent) || expected.new.contains(&sent) {
                expected.repeats += 1
            } else {
                expected.new.push(sent)
            }
            if self.script.u8(..4) == 0 {
                batch.end_message();
            }
        }
        if with_waveform {
            let time = at(self.model.samples.len() as i64 * 5);
            let samples = (0..self.script.usize(1..400)).map(|_| self.script.i32(-999..999)).collect();
            let block = waveform(Some(time), samples);
            self.model.samples.insert(time, block.samples.clone());
            batch.waveform("v", block, Hint::NONE).unwrap();
        }
        let newest_block = self.model.blocks().filter(|block| block.offset > evicted).last();
        if let Some(old) = newest_block.filter(|_| self.script.bool()) {
            let time = old.claimed.unwrap_or(old.time);
            let samples = self.model.samples[&time].clone();
            batch.waveform("v", NewWaveform { samples, ..waveform(Some(time), Vec::new()) }, Hint::NONE).unwrap();
            expected.repeats += 1;
        }
    }

    /// Takes the stream's new events into the model, if they are what was sent.
    pub fn learn(&mut self) -> Checked {
        self.senders.listen()?;
        let query = EventQuery { kinds: Kinds::ALL, selector: Selector::all(), limit: 100_000 };
        let mut rows = Vec::new();
        let mut reached = self.model.offset();
        while reached < self.world.reader.offset().map_err(unanswered)? {
            let events = self.world.reader.read(reached, &query).map_err(unanswered)?;
            same("gaps in the stream", &events.gaps[..], &[])?;
            reached = events.reached;
            rows.extend(events.rows);
        }
        self.senders.compare(&rows.iter().filter_map(given).collect::<Vec<_>>(), reached)?;
        self.model.events.extend(rows);
        Ok(())
    }
}
