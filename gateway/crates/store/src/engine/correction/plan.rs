//! All that a correction's events must carry, worked out at one offset and then brought up to the end of the stream.
//!
//! It reads only the hours that the range touches, and each sensor's last readings, so its cost does not grow with the
//! store. The sensors that it changes are those that had a selected reading when it began.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use millrace_memory::{Purpose, Reservation};
use millrace_model::{
    Body, Changelog, DefinitionKind, Event, Kinds, Offset, Selector, SensorId, SensorInfo, SensorNote, Span, Time,
    quote,
};

use super::Corrected;
use super::subject::{Subject, Target};
use crate::engine::{EditError, Limits};
use crate::query::{Page, ReadSnapshot, Reader};
use crate::stream::{Amendment, Effect};
use crate::tables::{Correction, LastSeen};

const SENSORS_MAX: usize = 5000;
/// In the retained stream. Each is a sensor's part in a correction.
const AMENDMENTS_MAX: usize = 20_000;
/// A correction's events take no more than this, nor more than a sixteenth of `readings_size`.
const EVENT_BYTES_MAX: u64 = 4 << 20;
/// About what an hourly row and an amendment take in an event, and what each takes here.
const ROW_BYTES: usize = 44;
const AMENDMENT_BYTES: usize = 400;
const ROW_MEMORY_BYTES: usize = 128;
const SUBJECT_MEMORY_BYTES: usize = 256;

/// A sensor's latest reading under the correction.
#[derive(Debug)]
pub struct Latest {
    pub last_seen: LastSeen,
    /// A deletion hides the readings up to here.
    pub hidden_up_to: Offset,
}

#[derive(Debug)]
pub struct CorrectionPlan {
    pub correction: Correction,
    pub subjects: BTreeMap<SensorId, Subject>,
    /// Of the subjects and their targets.
    pub latest: BTreeMap<SensorId, Latest>,
    /// The notes on names that go, each under its new name.
    pub notes: Vec<SensorNote>,
    /// It reflects the stream up to here.
    reached: Offset,
    max_future: Duration,
    bytes_max: usize,
    reservation: Reservation,
}

fn whole_hours(span: Span) -> Span {
    Span::between(Some(Time::from_hour(span.min.hour())), Some(Time::from_hour(span.max.hour() + 1))).union(span)
}

impl CorrectionPlan {
    pub(super) fn new(reader: &Reader, correction: Correction, limits: &Limits) -> Result<CorrectionPlan, EditError> {
        correction.check()?;
        let mut snapshot = reader.read_snapshot(&Selector::one(&correction.sensor))?;
        let mut plan = CorrectionPlan {
            correction,
            subjects: BTreeMap::new(),
            latest: BTreeMap::new(),
            notes: Vec::new(),
            reached: snapshot.offset,
            max_future: limits.max_future,
            bytes_max: EVENT_BYTES_MAX.min(limits.readings_bytes / 16) as usize,
            reservation: reader.memory().charge(Purpose::Queries, 0),
        };
        plan.select(reader, &mut snapshot)?;
        if !plan.correction.renames_all() {
            plan.check_retained(&snapshot)?;
        }
        plan.read(&mut snapshot)?;
        plan.check_subjects(snapshot.amendments().len())?;
        if plan.correction.renames_all() {
            plan.move_notes(reader)?;
        } else {
            plan.add_evicted_parts(reader, &snapshot)?;
        }
        plan.find_latest(reader, &mut snapshot)?;
        plan.catch_up(reader)?;
        Ok(plan)
    }

    pub fn extent(&self) -> Corrected {
        let readings = self.subjects.values().map(|subject| subject.readings).sum();
        Corrected { offset: self.reached, readings, sensors: self.subjects.len() }
    }

    /// Makes a subject of each selected sensor, and leaves only those in the snapshot.
    fn select(&mut self, reader: &Reader, snapshot: &mut ReadSnapshot) -> Result<(), EditError> {
        let mut targets = BTreeMap::<String, Target>::new();
        for (info, times) in &snapshot.sensors {
            let row = reader.sensor(&info.name)?.ok_or(EditError::Overtaken)?;
            let new_name = self.correction.new_name(&info.name)?;
            // The first is a name that has gone already, and the second is the right one among the mistyped.
            if (!row.is_live() && row.last_seen.is_none()) || new_name.as_deref() == Some(&*info.name) {
                continue;
            }
            let target = new_name.map(|name| find_target(reader, &mut targets, name, info)).transpose()?;
            let effect = match &target {
                Some(target) if self.correction.renames_all() => Effect::Merge(target.id),
                Some(target) => Effect::Move(target.id),
                None => self.correction.effect_in_place(),
            };
            let mut subject = Subject::new(info.clone(), effect, target);
            if let (Effect::Merge(_), Some(target)) = (effect, &subject.target) {
                // Its hourly rows move even if no reading is left to compare.
                subject.check_units(info.meta.unit.as_deref(), target.described_by.meta.unit.as_deref())?;
                subject.times = *times;
            }
            self.subjects.insert(info.id, subject);
        }
        snapshot.sensors.retain(|(info, _)| self.subjects.contains_key(&info.id));
        if self.subjects.is_empty() {
            return Err(EditError::NotFound(format!("no sensor matches {}", quote(&self.correction.sensor))));
        }
        Ok(())
    }

    fn check_retained(&self, snapshot: &ReadSnapshot) -> Result<(), EditError> {
        for subject in self.subjects.values() {
            if let Some(evicted) = evicted_within(snapshot, subject.info.id, self.correction.span()) {
                let complete_from = snapshot.complete_from(Span::ALL).unwrap_or(evicted.max);
                return Err(behind_retention(&subject.info, complete_from));
            }
        }
        Ok(())
    }

    fn read(&mut self, snapshot: &mut ReadSnapshot) -> Result<(), EditError> {
        let span = self.correction.span();
        let ids = Vec::from_iter(snapshot.sensors.iter().map(|(info, _)| info.id));
        // A sensor that turns out to have no selected reading holds the rows at the two ends of the range.
        let rows_max = self.bytes_max / ROW_BYTES + 2 * ids.len();
        let mut rows = 0;
        let mut outcome = Ok(());
        snapshot.scan(whole_hours(span), |index, readings| {
            let subject = self.subjects.get_mut(&ids[index]).expect("the snapshot holds only subjects");
            rows -= subject.row_count();
            outcome = readings.iter().try_for_each(|reading| subject.take(reading, span));
            rows += subject.row_count();
            if outcome.is_ok() && rows > rows_max {
                outcome = Err(self.too_large());
            }
            let memory_bytes = rows * ROW_MEMORY_BYTES + ids.len() * SUBJECT_MEMORY_BYTES;
            if let Err(exhausted) = self.reservation.try_resize(memory_bytes.next_multiple_of(64 << 10)) {
                outcome = Err(EditError::Memory(exhausted));
            }
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        let keeps_all = self.correction.renames_all();
        self.subjects.retain(|_, subject| keeps_all || subject.readings > 0);
        outcome
    }

    fn too_large(&self) -> EditError {
        let limit = format!("{SENSORS_MAX} sensors, and about {} hourly rows", self.bytes_max / ROW_BYTES);
        EditError::Invalid(format!(
            "one correction may change {limit}: take fewer sensors or a shorter range at a time"
        ))
    }

    fn check_subjects(&self, amendments: usize) -> Result<(), EditError> {
        let Correction { sensor, note, .. } = &self.correction;
        if self.subjects.is_empty() {
            let what =
                if self.correction.scale.or(self.correction.bias).is_some() { "numeric readings" } else { "readings" };
            return Err(EditError::NotFound(format!("the range is empty: {} has no {what} in it", quote(sensor))));
        }
        let amendment_bytes = AMENDMENT_BYTES + note.comment.as_ref().map_or(0, String::len);
        let bytes: usize =
            self.subjects.values().map(|subject| amendment_bytes + subject.row_count() * ROW_BYTES).sum();
        if bytes > self.bytes_max || self.subjects.len() > SENSORS_MAX {
            return Err(self.too_large());
        }
        if amendments + self.subjects.len() > AMENDMENTS_MAX {
            let limit = format!("{AMENDMENTS_MAX} corrections, counted once for each sensor");
            return Err(EditError::Full(format!("the retained stream may hold {limit}")));
        }
        let mut targets = self.subjects.values().filter_map(|subject| subject.target.as_ref());
        match targets.find(|target| self.subjects.contains_key(&target.id)) {
            Some(target) => {
                Err(EditError::Invalid(format!("{} is both an old name and a new one", quote(&target.name))))
            }
            None => Ok(()),
        }
    }

    /// The hours at the two ends of the range may have lost other readings to eviction. Their share stays in the rows.
    fn add_evicted_parts(&mut self, reader: &Reader, snapshot: &ReadSnapshot) -> Result<(), EditError> {
        let span = self.correction.span();
        let mut keys = BTreeSet::new();
        for (&id, subject) in &self.subjects {
            for end in [span.min, span.max] {
                let Some(evicted) = evicted_within(snapshot, id, whole_hours(Span::at(end))) else { continue };
                // The base has that share as it was before any correction that is still retained.
                if snapshot.amendments().involving(id).any(|step| step.span.overlaps(evicted)) {
                    return Err(behind_retention(&subject.info, Time::from_hour(end.hour() + 1)));
                }
                keys.insert((end.hour(), id));
            }
        }
        for ((hour, id), part) in reader.evicted_hours(snapshot, &keys)? {
            let subject = self.subjects.get_mut(&id).expect("only subjects' rows were asked for");
            subject.kept.entry(hour).and_modify(|row| row.merge(&part)).or_insert(part);
        }
        Ok(())
    }

    fn move_notes(&mut self, reader: &Reader) -> Result<(), EditError> {
        let renamed = self.subjects.values().filter_map(|it| Some((&*it.info.name, &*it.target.as_ref()?.name)));
        let new_names = BTreeMap::from_iter(renamed);
        let selector = Selector::one(&self.correction.sensor);
        for note in reader.notes(&selector, Span::ALL, &Page::new(Some(Page::LIMIT_MAX), None))?.rows {
            self.notes
                .extend(new_names.get(&*note.sensor).map(|name| SensorNote { sensor: (*name).to_owned(), ..note }));
        }
        Ok(())
    }

    fn find_latest(&mut self, reader: &Reader, snapshot: &mut ReadSnapshot) -> Result<(), EditError> {
        let (offset, span) = (self.reached + 1, self.correction.span());
        let step = |it: &Subject| Amendment { offset, known_at: offset, sensor: it.info.id, span, effect: it.effect };
        snapshot.suppose(self.subjects.values().map(step));

        // By sensor, the rows whose readings it may have afterwards. A subject's own comes first.
        let mut origins = BTreeMap::<SensorId, Vec<_>>::new();
        for (&id, subject) in &self.subjects {
            let row = reader.sensor(&subject.info.name)?.ok_or(EditError::Overtaken)?;
            if let Some(target) = &subject.target {
                let rows = origins.entry(target.id).or_default();
                if rows.is_empty() {
                    rows.extend(reader.sensor(&target.name)?);
                }
                rows.push(row.clone());
            }
            origins.entry(id).or_default().push(row);
        }
        for (id, rows) in origins {
            let subject = self.subjects.get(&id);
            // Readings that move to a sensor take back its deletions.
            let tombstones = if subject.is_some() { &rows[0].tombstones[..] } else { &[] };
            let is_merged = subject.is_some_and(|subject| matches!(subject.effect, Effect::Merge(_)));
            let last_seen =
                if is_merged { None } else { snapshot.last_seen(id, &rows, tombstones, self.max_future)? };
            let hidden_up_to = tombstones.last().map_or(0, |tombstone| tombstone.hides_up_to);
            self.latest.insert(id, Latest { last_seen, hidden_up_to });
        }
        Ok(())
    }

    /// Takes in the events that have been committed since.
    pub(super) fn catch_up(&mut self, reader: &Reader) -> Result<(), EditError> {
        let newest = reader.offset()?;
        let involved = BTreeSet::from_iter(self.latest.keys().copied());
        let selects = |id: SensorId| involved.contains(&id);
        while self.reached < newest {
            let mut outcome = Ok(());
            let stretch = reader.replay((self.reached, newest), Kinds::ALL, (&selects, Span::ALL), |event| {
                if outcome.is_ok() {
                    outcome = self.take(event);
                }
            })?;
            outcome?;
            self.reached = stretch.reached.max(self.reached + 1);
        }
        Ok(())
    }

    fn take(&mut self, event: Event) -> Result<(), EditError> {
        let (id, reading) = match &event.body {
            Body::Reading(id, reading) => (*id, *reading),
            Body::Change(Changelog::Tombstone(id)) if self.latest.contains_key(id) => return Err(EditError::Overtaken),
            Body::Change(Changelog::Definition(definition)) => {
                use DefinitionKind::{Amendment, Purge, Revival};
                let may_interfere = matches!(definition.kind, Amendment | Purge | Revival);
                return if may_interfere { Err(EditError::Overtaken) } else { Ok(()) };
            }
            _ => return Ok(()),
        };
        let span = self.correction.span();
        let mut amended = Some((id, reading));
        if let Some(subject) = self.subjects.get_mut(&id) {
            subject.take(&reading, span)?;
            if span.contains(reading.time) {
                amended = subject.effect.apply(reading).map(|it| (subject.effect.target().unwrap_or(id), it));
            }
        }

        let Some((owner, reading)) = amended else { return Ok(()) };
        let Some(Latest { last_seen, hidden_up_to }) = self.latest.get_mut(&owner) else { return Ok(()) };
        let current = last_seen.as_ref().map(|(current, _)| current).filter(|current| current.offset > *hidden_up_to);
        if current.is_none_or(|current| reading.supersedes(current, event.arrived, self.max_future)) {
            *last_seen = Some((reading, event.text));
        }
        Ok(())
    }
}

fn find_target(
    reader: &Reader,
    targets: &mut BTreeMap<String, Target>,
    name: String,
    source: &Arc<SensorInfo>,
) -> Result<Target, EditError> {
    if let Some(target) = targets.get(&name) {
        return Ok(target.clone());
    }
    let row = reader.sensor(&name)?;
    let target = Target {
        name: name.as_str().into(),
        id: row.as_ref().map_or(SensorId(u32::MAX - targets.len() as u32), |row| row.info.id),
        exists: row.is_some(),
        described_by: row.filter(|row| row.is_live()).map_or_else(|| source.clone(), |row| row.info),
    };
    targets.insert(name, target.clone());
    Ok(target)
}

/// The part of `span` in which eviction may have taken readings of a sensor.
fn evicted_within(snapshot: &ReadSnapshot, sensor: SensorId, span: Span) -> Option<Span> {
    let times = snapshot.evicted(sensor)?.times;
    let within = Span { min: span.min.max(times.span.min), max: times.newest_up_to(span.max) };
    (!within.is_empty()).then_some(within)
}

fn behind_retention(sensor: &SensorInfo, from: Time) -> EditError {
    let lost = format!("readings of {} before {from} have been evicted", quote(&sensor.name));
    EditError::Evicted(format!("the range reaches behind retention: {lost}, so `from` may be no earlier"))
}
