//! The simple model: every event ever committed, in a list, and tables made from it in the most obvious way.

use std::collections::BTreeMap;

use millrace_model::{
    Alert, Body, Changelog, Gap, Kinds, Offset, Quality, Reading, Reason, Samples, Selector, Span, Text, Time,
    WaveBlock,
};

use super::history::Known;
use super::world::{World, at, everything};
use crate::query::{AlertQuery, Answer, EventRow, Page, Queried, ReadingRow};
use crate::stream::each_record;
use crate::tables::CorrectionRecord;

pub type Checked = Result<(), String>;

pub fn same<T: PartialEq + std::fmt::Debug>(what: &str, got: T, wanted: T) -> Checked {
    if got == wanted { Ok(()) } else { Err(format!("{what}: got {got:?}\nwanted {wanted:?}")) }
}

/// Starts the failure of a check that got an error for an answer. A failing read excuses that, but no wrong answer.
pub const UNANSWERED: &str = "no answer";

pub fn unanswered(error: impl std::fmt::Display) -> String {
    format!("{UNANSWERED}: {error}")
}

/// Every page of an answer.
fn paged<R>(limit: usize, ask: impl Fn(&Page) -> Queried<Answer<R>>) -> Result<Vec<R>, String> {
    let mut rows = Vec::new();
    let mut cursor = None;
    loop {
        let answer = ask(&Page::new(Some(limit), cursor)).map_err(unanswered)?;
        same("gaps", &answer.gaps, &Vec::new())?;
        rows.extend(answer.rows);
        cursor = answer.next;
        if cursor.is_none() {
            return Ok(rows);
        }
    }
}

/// A row's text must be the one that its fingerprint was made from, which the model holds to what was sent.
fn check_texts<'a>(what: &str, rows: impl IntoIterator<Item = (&'a Reading, &'a Option<Text>)>) -> Checked {
    rows.into_iter().try_for_each(|(reading, text)| {
        let fingerprint = text.as_deref().map(|text| Reading::fingerprint(text).to_bits());
        same(
            &format!("{what}: {text:?} at {}", reading.offset),
            fingerprint,
            reading.is_text().then(|| reading.raw.to_bits()),
        )
    })
}

fn with_text(row: &ReadingRow) -> (&Reading, &Option<Text>) {
    (&row.reading, &row.text)
}

#[derive(Default)]
pub struct Model {
    pub events: Vec<EventRow>,
    /// What was sent, by the block's time.
    pub samples: BTreeMap<Time, Samples>,
    /// Samples at or before this offset may be gone, unless they are pinned.
    pub samples_evicted_up_to: Offset,
    pub pinned: Span,
}

impl Model {
    pub fn offset(&self) -> Offset {
        self.events.last().map_or(0, |row| row.event.offset)
    }

    pub fn readings(&self) -> impl Iterator<Item = (&str, Reading)> {
        self.events.iter().filter_map(|row| match row.event.body {
            Body::Reading(_, reading) => Some((row.sensor_name()?, reading)),
            _ => None,
        })
    }

    pub fn blocks(&self) -> impl Iterator<Item = WaveBlock> {
        self.events.iter().filter_map(|row| match &row.event.body {
            Body::Waveform(_, block) => Some(**block),
            _ => None,
        })
    }

    /// By sensor, the offset of the deletion that is in force. A revival takes back those since the last reading.
    /// Readings that move to a sensor take back all of its, and no revival puts those in force again.
    fn hidden(&self, at: Time, up_to: Offset) -> BTreeMap<String, Offset> {
        let mut deletions = Vec::<(String, Offset)>::new();
        let mut by_then = BTreeMap::new();
        for row in self.events.iter().filter(|row| row.event.offset <= up_to) {
            let offset = row.event.offset;
            let (name, deletion) = match &row.event.body {
                Body::Change(Changelog::Tombstone(_)) => (row.sensor_name().unwrap_or_default().to_owned(), offset),
                Body::Change(Changelog::Definition(it)) if it.kind == millrace_model::DefinitionKind::Revival => {
                    let last = self.history(offset).into_iter().rfind(|known| known.sensor == it.name);
                    let last = last.map_or(0, |known| known.reading.offset);
                    let in_force = deletions.iter().rfind(|(name, deletion)| *name == it.name && *deletion < last);
                    (it.name.clone(), in_force.map_or(0, |(_, deletion)| *deletion))
                }
                Body::Change(Changelog::Definition(it)) => {
                    let Some(name) = CorrectionRecord::of_sensor(it).and_then(|it| it.correction.rename) else {
                        continue;
                    };
                    (name, 0)
                }
                _ => continue,
            };
            deletions.push((name.clone(), deletion));
            if row.event.arrived <= at {
                by_then.insert(name, deletion);
            }
        }
        by_then
    }

    fn snapshot(&self, at: Time, up_to: Offset) -> BTreeMap<String, Reading> {
        let mut latest = BTreeMap::<String, Reading>::new();
        let hidden = self.hidden(at, up_to);
        for Known { sensor, reading, arrived, .. } in self.history(up_to) {
            if reading.time > at || hidden.get(&sensor).is_some_and(|up_to| reading.offset < *up_to) {
                continue;
            }
            let held = latest.entry(sensor).or_insert(reading);
            let is_set = arrived >= Time::GATEWAY_CLOCK_MIN;
            let is_guessed = !is_set && reading.quality == Quality::Uncertain(Reason::Clock);
            let is_dated_on_arrival = reading.time == arrived || reading.claimed.is_some() || is_guessed;
            let held_is_far_ahead = is_set && held.time.0 > arrived.0 + 600 * Time::SECOND_NS;
            if reading.time >= held.time || is_dated_on_arrival || held_is_far_ahead {
                *held = reading;
            }
        }
        latest
    }

    /// Compares every kind of answer with the model's.
    pub fn check(&self, world: &World, random: &mut fastrand::Rng) -> Checked {
        let reader = &world.reader;
        let all = &Selector::all();
        let evicted = reader.evicted_up_to().map_err(unanswered)?;
        let limit = [7, 50, 10_000][random.usize(..3)];
        same("offset", reader.offset().unwrap(), self.offset())?;

        let events = paged(limit * 9, |page| reader.events(None, Kinds::ALL, all, page))?;
        let retained = self.events.iter().map(|row| &row.event).filter(|event| event.offset > evicted);
        same("events", events.iter().map(|row| &row.event).collect::<Vec<_>>(), retained.collect())?;

        let readings = events.iter().filter_map(|row| match &row.event.body {
            Body::Reading(_, reading) => Some((reading, &row.event.text)),
            _ => None,
        });
        check_texts("events", readings)?;

        let all_readings = paged(limit * 3, |page| reader.readings(all, Span::ALL, page))?;
        let history = self.history(Offset::MAX);
        let known = history.iter().map(|known| (&*known.sensor, known.reading));
        let mut wanted: Vec<_> = known.filter(|(_, reading)| reading.offset > evicted).collect();
        wanted.sort_by_key(|(name, reading)| (*name, reading.time, reading.offset));
        same("history", all_readings.iter().map(|row| (&*row.sensor.name, row.reading)).collect(), wanted)?;

        check_texts("history", all_readings.iter().map(with_text))?;

        let latest = reader.latest(all).unwrap().rows;
        check_texts("latest", latest.iter().map(with_text))?;
        let latest = latest.into_iter().map(|row| (row.sensor.name.to_string(), row.reading));
        same("latest", latest.collect(), self.snapshot(Time::MAX, Offset::MAX))?;
        (0..3).try_for_each(|_| self.check_snapshot(world, evicted, random))?;
        self.check_hourly(world, limit)?;
        self.check_alerts(world, limit)?;
        self.check_waveforms(world, evicted)?;
        self.check_sample_files(world)
    }

    /// Samples of a commit that never finished must be gone, or a pin would bring them to light.
    fn check_sample_files(&self, world: &World) -> Checked {
        let volume = world.volume();
        let mut strays = Vec::new();
        for name in volume.survey().map_err(unanswered)?.iter().filter(|name| name.ends_with(".samples")) {
            let file = volume.open(name).map_err(unanswered)?;
            let visit = |_, stored: WaveBlock, _: &[u8]| {
                let known = self.blocks().any(|block| (block.offset, block.hash) == (stored.offset, stored.hash));
                strays.extend((!known).then_some(stored));
                Ok(())
            };
            each_record(&file, file.size().map_err(unanswered)?, visit).map_err(unanswered)?;
        }
        same("samples without an event", strays, Vec::new())
    }

    fn check_snapshot(&self, world: &World, evicted: Offset, random: &mut fastrand::Rng) -> Checked {
        let times = [at(random.i64(0..20_000)), world.now.arrived, at(86_400 + random.i64(0..300))];
        let at = random.bool().then(|| times[random.usize(..3)]);
        let offset = (at.is_none() || random.bool()).then(|| random.u64(evicted..=self.offset()));
        let answer = world.reader.snapshot(&Selector::all(), at, offset).map_err(unanswered)?;
        let mut wanted = self.snapshot(at.unwrap_or(Time::MAX), offset.unwrap_or(Offset::MAX));
        for name in answer.unknown.unwrap() {
            let has_lost = self.readings().any(|(sensor, reading)| {
                // A correction may have brought it another sensor's readings.
                (sensor == &*name || self.is_corrected()) && reading.offset <= evicted
            });
            same("an unknown sensor has lost a reading", has_lost, true)?;
            wanted.remove(&*name);
        }
        check_texts("snapshot", answer.rows.iter().map(with_text))?;
        let got = answer.rows.into_iter().map(|row| (row.sensor.name.to_string(), row.reading));
        same(&format!("snapshot at {at:?}, offset {offset:?}"), got.collect(), wanted)
    }

    fn check_hourly(&self, world: &World, limit: usize) -> Checked {
        let first_page = world.reader.hourly(&Selector::all(), Span::ALL, &Page::new(Some(1), None));
        let first_page = first_page.map_err(unanswered)?;
        let complete_from = first_page.complete_from.unwrap_or(Time::MIN);
        // Hours ahead of the clock may be cut, if the answer names them. No other gap is excused.
        let skipped =
            world.engine.shared_state().read().ok_or_else(|| unanswered("closed"))?.retention.cutoff.skipped();
        let skipped = Span::between(Some(Time::from_hour(skipped.start)), Some(Time::from_hour(skipped.end)));
        let named: Vec<Span> = first_page.gaps.iter().map(Gap::times).collect();
        same("gaps in hourly rows", named, Vec::from_iter((!skipped.is_empty()).then_some(skipped)))?;

        let mut hours = BTreeMap::<(&str, Time), Vec<Reading>>::new();
        let is_whole = |time: Time| time >= complete_from && !skipped.contains(time);
        let history = self.history(Offset::MAX);
        for (name, reading) in history
            .iter()
            .map(|known| (&*known.sensor, known.reading))
            .filter(|(_, reading)| reading.value().is_some() && is_whole(reading.time))
        {
            hours.entry((name, Time::from_hour(reading.time.hour()))).or_default().push(reading);
        }
        let mut rows = paged(limit, |page| {
            let answer = world.reader.hourly(&Selector::all(), Span::ALL, page)?;
            Ok(Answer { gaps: Vec::new(), ..answer })
        })?;
        rows.retain(|row| row.hour >= complete_from);
        same(
            "hours",
            rows.iter().map(|row| (&*row.sensor, row.hour)).collect::<Vec<_>>(),
            hours.keys().copied().collect(),
        )?;
        rows.iter().zip(hours.values()).try_for_each(|(row, points)| {
            let values = || points.iter().map(|reading| reading.raw);
            let max = values().fold(f64::MIN, f64::max);
            let min = values().fold(f64::MAX, f64::min);
            let max_time = points.iter().filter(|reading| reading.raw == max).map(|reading| reading.time).min();
            let mean_is_close = (row.mean - values().sum::<f64>() / points.len() as f64).abs() < 1e-9;
            let got = (row.max, Some(row.max_time), row.min, row.count, mean_is_close);
            same(&format!("{row:?}"), got, (max, max_time, min, points.len() as u64, true))
        })
    }

    fn check_alerts(&self, world: &World, limit: usize) -> Checked {
        let mut wanted = BTreeMap::<u64, Alert>::new();
        for row in &self.events {
            if let Body::Change(Changelog::Alert(event)) = &row.event.body {
                wanted.insert(event.alert.id, event.alert.clone());
            }
        }
        let rows = paged(limit, |page| world.reader.alerts(&AlertQuery { all: true, ..AlertQuery::default() }, page))?;
        same("alerts", rows.into_iter().map(|alert| (alert.id, alert)).collect(), wanted)
    }

    fn check_waveforms(&self, world: &World, evicted: Offset) -> Checked {
        let answer = world.reader.waveform(&Selector::all(), Span::ALL, &everything()).map_err(unanswered)?;
        same("gaps in waveforms", answer.gaps, Vec::new())?;
        let got: BTreeMap<_, _> = answer.rows.into_iter().map(|row| (row.block.offset, row.samples)).collect();
        self.blocks().try_for_each(|block| match got.get(&block.offset) {
            Some(Some(samples)) => same("samples", samples, &self.samples[&block.claimed.unwrap_or(block.time)]),
            row => {
                // A block whose event is evicted is listed again once its pinned samples have moved to their own file.
                let excused = match row {
                    Some(_) => block.offset <= self.samples_evicted_up_to && !self.pinned.contains(block.time),
                    None => block.offset <= evicted,
                };
                same(&format!("{block:?} may be {row:?}, with {:?} pinned", self.pinned), excused, true)
            }
        })
    }
}
