//! From decoded messages to events: sensors are found or created, clocks judged, repeats dropped, alerts derived.
//!
//! [`Admission`] is the writer's memory. It starts as a copy of the tables and runs ahead of them by the events in its
//! pending frame. Every event takes the next offset, and a message's derived events follow it in the same frame, so they
//! commit together. Nothing here writes, and no reader sees any of it before the commit.
//!
//! | Module | Job |
//! |---|---|
//! | `sensors`, `deletion` | The events of a sensor's life |
//! | `correction` | The events of a correction |
//! | `catalog` | Which sensors exist, and whether another has room |
//! | `text` | Whether an item is stored as text or as a number |
//! | `repeats` | Whether a reading is stored already |
//! | `routine` | The readings that need only be appended |
//! | `backfill` | Whether an import would evict live data |
//! | `pending` | The events that wait for the commit |

mod backfill;
mod catalog;
mod correction;
mod deletion;
mod error;
mod pending;
mod repeats;
mod routine;
mod sensors;
mod text;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::{Deriver, Feature, Moment, Settings};
use millrace_memory::{Purpose, Reservation};
use millrace_model::{
    Batch, Body, Changelog, Definition, Event, Item, LabelText, NewReading, Offset, Reading, Receipt, SensorId, Text,
    Time,
};
use millrace_status::Throttle;

use self::backfill::Backfill;
use self::catalog::Catalog;
pub use self::catalog::{Layers, effective_meta};
pub use self::error::AdmissionError;
pub use self::pending::PendingFrame;
use self::repeats::{Candidate, Repeats, key};
use crate::engine::clock::Clock;
use crate::engine::failpoints::{self, Failpoint};
use crate::engine::inlet::StoreError;
use crate::engine::maintenance::{Budget, SpaceNeeded};
use crate::engine::signal::{NewBlock, Wave};
use crate::stream::WaveFile;
use crate::tables::{SharedState, State, Tables};

/// One attempt to admit a batch. A panic leads to another, without the message that met it.
pub struct BatchAttempt<'a> {
    pub batch: &'a Batch,
    /// The signal stage's verdict on each waveform of the batch, in order.
    pub waves: &'a [Wave],
    /// The items that an earlier attempt could not admit, and why.
    pub left_out: &'a [(Range<usize>, AdmissionError)],
    /// Counts down the sensors that the batch's source may still create.
    pub quota: u64,
    /// The item in hand, which tells after a panic whose message met the bug.
    pub item: Option<usize>,
}

/// What is worked out once for each label of a batch.
#[derive(Clone, Copy)]
struct ResolvedLabel {
    /// `None` if the sensor was not known when the batch began.
    id: Option<SensorId>,
    /// Of the unit and tags in the payload, if it has any.
    hint_hash: Option<u64>,
    /// Whether its sensor is, or will be, of type text.
    is_text: bool,
    /// When the batch began, no stored reading of its sensor had or claimed a later time.
    newest: Time,
}

/// What became of an item that was not rejected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Admitted {
    New,
    Repeat,
    /// Text for a sensor of numbers.
    Untaken,
}

pub struct Admission {
    pub pending: PendingFrame,
    /// The waveform file being filled, which also holds the samples of the pending frame.
    pub waves: Option<WaveFile>,
    pub repeats: Repeats,
    pub catalog: Catalog,
    budget: Arc<Budget>,
    pub deriver: Deriver,
    rules_memory: Reservation,
    clock: Clock,
    now: Moment,
    /// The offset at which the current message began.
    message: Offset,
    /// Where the deriver puts its events. It is empty between messages.
    derived: Vec<Changelog>,
}

/// Gives the rules what they knew at the end of the stream. It derives nothing, so a start raises no alert.
fn restore_deriver(tables: &Tables, settings: Arc<Settings>, max_future: Duration, now: Moment) -> Deriver {
    let mut deriver = Deriver::new(settings, max_future);
    let live_sensors = || tables.sensors.iter().filter(|row| row.is_live());
    for row in live_sensors() {
        deriver.restore(&Changelog::Sensor(row.info.clone()), now);
    }
    for (_, change) in tables.standing() {
        deriver.restore(&change, now);
    }
    for row in live_sensors() {
        if let Some(reading) = row.latest() {
            deriver.restore_latest(row.info.id, reading, row.last_text.as_ref());
        }
    }
    for row in tables.sensors.iter().filter(|row| !row.is_live()) {
        deriver.restore_deleted(&row.info.name);
    }
    deriver
}

impl Admission {
    pub fn new(
        shared_state: &SharedState,
        state: &State,
        settings: Arc<Settings>,
        budget: &Arc<Budget>,
        now: Moment,
    ) -> Admission {
        let limits = &budget.limits;
        let tables = &state.tables;
        let deriver = restore_deriver(tables, settings.clone(), limits.max_future, now);
        Admission {
            pending: PendingFrame::new(tables.offset),
            waves: None,
            repeats: Repeats::new(shared_state, tables.offset, limits.log_readings_max),
            catalog: Catalog::new(tables, settings, limits, &shared_state.memory),
            budget: budget.clone(),
            rules_memory: shared_state.memory.charge(Purpose::Rules, deriver.memory_bytes()),
            deriver,
            clock: Clock::new(tables.last_arrival, now, limits.max_future),
            now,
            message: tables.offset + 1,
            derived: Vec::new(),
        }
    }

    /// All that has been admitted is on disk.
    pub fn committed(&mut self) {
        debug_assert!(self.pending.is_empty(), "the commit takes the whole pending frame");
        self.repeats.committed();
        self.deriver.committed();
        self.rules_memory.resize(self.deriver.memory_bytes());
    }

    /// What the next commit would write: to the log, and to the waveform file.
    pub fn need(&self) -> SpaceNeeded {
        let waves = self.waves.as_ref().filter(|_| self.pending.has_samples);
        SpaceNeeded {
            frame_bytes: self.pending.frame.bytes() as u64,
            sample_bytes: waves.map_or(0, WaveFile::waiting_bytes),
        }
    }

    /// Sets the arrival time of what follows.
    pub fn advance(&mut self, now: Moment) {
        self.now = now;
        self.clock.advance(now);
    }

    /// A refusal concerns this batch alone, and comes before anything of it is added to the pending frame.
    pub fn batch(&mut self, shared_state: &SharedState, attempt: &mut BatchAttempt<'_>) -> Result<Receipt, StoreError> {
        let batch = attempt.batch;
        let labels = Vec::from_iter(batch.labels().map(|text| self.resolve(text)));
        let stored = self.find_stored(shared_state, batch, &labels).map_err(StoreError::repeats_unknown)?;
        let is_stored = |index: usize| stored.get(index) == Some(&true);
        if let Some(backfill) = Backfill::of(batch, attempt.waves, |index| !is_stored(index)) {
            backfill.check(shared_state, &self.budget, self.need(), self.clock.earliest_present(self.now))?;
        }

        let mut receipt = batch.receipt.clone();
        let mut waves = attempt.waves.iter();
        let mut next = 0;
        loop {
            let index = self.routine_items(attempt, &labels, &stored, next);
            receipt.accepted += (index - next) as u64;
            next = index + 1;
            let Some(item) = batch.items_from(index).next() else { break };
            let quota = &mut attempt.quota;
            // Taken even for an item that is left out, so that the verdicts stay in step with the waveforms.
            let wave = if item.waveform().is_some() { waves.next() } else { None };
            if let Some((_, reason)) = attempt.left_out.iter().find(|(items, _)| items.contains(&index)) {
                receipt.reject(None, reason);
                continue;
            }
            attempt.item = Some(index);
            failpoints::hit(Failpoint::Admission, || item.sensor());

            let mut label = labels[item.label.index()];
            // An earlier item may have purged this one's deleted sensor, and with it the original of a repeat.
            let unpurged = label.id.filter(|id| self.catalog.sensors.contains(id.index()));
            label.id = unpurged.or_else(|| self.catalog.find(item.sensor()));

            let outcome = match (text::reading_of(&item, label), wave) {
                (Some(_), _) if unpurged.is_some() && is_stored(index) => Ok(Admitted::Repeat),
                (Some(reading), _) => self.reading(&item, label, reading, batch.is_backfill, quota),
                (None, Some(Wave::New(block))) => self.waveform(&item, label, block, quota),
                (None, Some(Wave::Repeat)) => Ok(Admitted::Repeat),
                (None, Some(Wave::Rejected(reason))) => Err(reason.clone()),
                (None, None) if item.new_text().is_some() => Ok(Admitted::Untaken),
                (None, None) => Err(AdmissionError::NotPrepared),
            };
            match outcome {
                Ok(Admitted::New) => receipt.accepted += 1,
                Ok(Admitted::Untaken) => text::count_untaken(&item, &mut receipt),
                Ok(Admitted::Repeat) => match self.repeat(shared_state, &item, label, quota) {
                    Ok(()) => receipt.repeats += 1,
                    Err(reason) => receipt.reject(None, reason),
                },
                Err(reason) => receipt.reject(None, reason),
            }
            if item.ends_message {
                self.end_message(batch.is_backfill);
                failpoints::hit(Failpoint::Judging, || item.sensor());
            }
        }
        attempt.item = None;

        // In the same frame as the readings, so that the source neither skips nor repeats any after a crash.
        if let Some(cursor) = &batch.source_cursor {
            self.define(cursor.clone());
        }
        Ok(Receipt { offset: self.pending.last, ..receipt })
    }

    #[inline]
    fn resolve(&self, text: LabelText<'_>) -> ResolvedLabel {
        let hint = text.hint();
        let hint_hash = (!hint.is_empty()).then(|| self.catalog.hash_hint(hint));
        let id = self.catalog.find(text.sensor());
        let newest = id.map_or(Time::MIN, |id| self.catalog.sensors[id.index()].newest());
        ResolvedLabel { id, hint_hash, is_text: self.catalog.is_text(id, hint_hash, text), newest }
    }

    /// For each item, whether it repeats a committed reading; empty if none can.
    fn find_stored(
        &mut self,
        shared_state: &SharedState,
        batch: &Batch,
        labels: &[ResolvedLabel],
    ) -> io::Result<Vec<bool>> {
        let sensors = &self.catalog.sensors;
        let first = routine::count_newest(batch, labels);
        let mut candidates = batch.items_from(first).zip(first as u32..).filter_map(|(item, index)| {
            let label = labels[item.label.index()];
            let sensor = label.id?;
            let reading = text::reading_of(&item, label)?;
            let given = reading.time?;
            let may_be_stored = sensors[sensor.index()].may_hold(given);
            may_be_stored.then(|| Candidate { sensor, key: key(given, &reading), index })
        });

        let mut stored = Vec::new();
        loop {
            let mut group = Vec::new();
            candidates.by_ref().take(Candidate::GROUP_MAX).for_each(|candidate| group.push(candidate));
            if group.is_empty() {
                return Ok(stored);
            }
            let retained = shared_state.read().map(|state| (state.parts.clone(), state.tables.amendments.clone()));
            let (parts, amendments) = retained.unwrap_or_default();
            stored.resize(batch.len(), false);
            if !amendments.is_empty() {
                let may_be_amended = |Candidate { sensor, key: (given, _), .. }: &mut Candidate| {
                    // A reading whose time was not believed is stored at another.
                    let is_claimed = sensors[sensor.index()].claims.contains(*given);
                    amendments.involving(*sensor).any(|step| is_claimed || step.span.contains(*given))
                };
                let mut amended = Vec::from_iter(group.extract_if(.., may_be_amended));
                self.repeats.find_amended(&parts, &amendments, &mut amended, &mut stored)?;
            }
            let cut_short = self.repeats.find(&parts, sensors.count(), &mut group, &mut stored)?;
            if let Some(id) = cut_short {
                warn_of_repeating_clock(&sensors[id.index()].info.name);
            }
        }
    }

    #[inline]
    fn reading(
        &mut self,
        item: &Item<'_>,
        label: ResolvedLabel,
        reading: NewReading,
        is_backfill: bool,
        quota: &mut u64,
    ) -> Result<Admitted, AdmissionError> {
        let timing = self.clock.time(reading.time);
        if is_backfill && let Some(claimed) = timing.claimed {
            return Err(AdmissionError::BackfillTime { sensor: item.sensor().to_owned(), claimed });
        }
        if let Some(id) = label.id
            && let Some(given) = reading.time
            && self.catalog.sensors[id.index()].may_hold(given)
            && self.repeats.is_uncommitted(id, key(given, &reading))
        {
            return Ok(Admitted::Repeat);
        }

        let text = if label.is_text { text::checked_text(item)? } else { None };
        let id = self.sensor(item, label, quota)?;
        let quality = timing.qualify(reading.quality);
        self.append_reading(id, timing.time, timing.claimed, NewReading { quality, ..reading }, text);
        Ok(Admitted::New)
    }

    /// A waveform is its block, then its peak as a reading of the same sensor, then its features.
    fn waveform(
        &mut self,
        item: &Item<'_>,
        label: ResolvedLabel,
        new: &NewBlock,
        quota: &mut u64,
    ) -> Result<Admitted, AdmissionError> {
        let id = self.sensor(item, label, quota)?;
        let mut block = Box::new(new.block);
        block.offset = self.pending.last + 1;
        let file = self.waves.get_or_insert_with(|| WaveFile::new(self.pending.after));
        file.add(id, &mut block, &new.packed);
        self.pending.has_samples = true;
        self.push(Body::Waveform(id, block));

        self.append_reading(id, new.block.time, new.block.claimed, new.peak, None);
        for feature in &new.features {
            self.feature(feature);
        }
        Ok(Admitted::New)
    }

    /// Features of windows that silence has ended. They make a message of their own.
    pub fn features(&mut self, features: &[Feature]) {
        for feature in features {
            self.feature(feature);
        }
        self.end_message(false);
    }

    /// A feature for which there is no room is left out: the waveform is worth more, and it can be worked out again.
    fn feature(&mut self, feature: &Feature) {
        static LOG: Throttle = Throttle::new();
        let Some(parent) = self.catalog.live(self.catalog.find(&feature.parent)) else { return };
        let parent_meta = parent.info.meta.clone();
        let id = self.feature_sensor(feature, &parent_meta);
        let reading = NewReading { time: None, value: feature.value, quality: feature.quality }.normalized();
        match id {
            Ok(id) => self.append_reading(id, feature.time, None, reading, None),
            Err(reason) => {
                if let Some(suppressed) = LOG.allow() {
                    tracing::warn!(reason = reason.to_string(), suppressed, "a feature is not stored");
                }
            }
        }
    }

    /// With `text`, the value is its fingerprint.
    #[inline(always)]
    fn append_reading(&mut self, id: SensorId, time: Time, claimed: Option<Time>, new: NewReading, text: Option<Text>) {
        let reading = Reading { offset: self.pending.last + 1, time, raw: new.value, quality: new.quality, claimed };
        let entry = &mut self.catalog.sensors[id.index()];
        entry.hidden = false;
        entry.times.include(time);
        if let Some(claimed) = claimed {
            entry.claims.include(claimed);
        }

        self.repeats.admitted(id, &reading);
        self.deriver.reading(id, &reading, self.now);
        self.pending.last += 1;
        match text {
            None => self.pending.frame.push_reading(id, &reading, self.now.arrived, self.message),
            Some(text) => {
                self.deriver.text(id, &reading, &text);
                self.push_text(id, reading, text);
            }
        }
    }

    /// Appends a change that the rules must know of.
    fn change(&mut self, change: Changelog) {
        self.deriver.change(&change, self.now);
        self.push(Body::Change(change));
    }

    fn push(&mut self, body: Body) {
        self.pending.last += 1;
        self.pending.frame.push(&Event {
            offset: self.pending.last,
            arrived: self.now.arrived,
            message: self.message,
            body,
            text: None,
        });
    }

    #[inline]
    fn end_message(&mut self, is_backfill: bool) {
        self.pending.has_backfill |= is_backfill;
        self.derive(|deriver, now, next_offset, out| deriver.end_message(is_backfill, now, next_offset, out));
    }

    /// Lets the deriver add events, and ends the message with them.
    #[inline]
    pub fn derive<T>(&mut self, work: impl FnOnce(&mut Deriver, Moment, Offset, &mut Vec<Changelog>) -> T) -> T {
        debug_assert!(self.derived.is_empty(), "derived events belong to the message that caused them");
        let result = work(&mut self.deriver, self.now, self.pending.last + 1, &mut self.derived);
        if !self.derived.is_empty() {
            for change in std::mem::take(&mut self.derived) {
                self.pending.has_alert |= matches!(change, Changelog::Alert(_));
                self.push(Body::Change(change));
            }
        }
        self.message = self.pending.last + 1;
        result
    }

    /// Stores a definition as a message of its own. Returns the event's offset.
    pub fn define(&mut self, definition: Definition) -> Offset {
        self.change(Changelog::Definition(Arc::new(definition)));
        let offset = self.pending.last;
        self.end_message(false);
        offset
    }

    /// Brings the catalog and the rules in line with the config. Only what differs is written.
    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.catalog.settings = settings.clone();
        if let Err(reason) = self.apply_configured_meta() {
            tracing::warn!(reason = reason.to_string(), "the config's units and tags are not applied in full");
        }
        self.derive(|deriver, now, next_offset, out| deriver.reconfigure(settings, now, next_offset, out));
    }
}

fn warn_of_repeating_clock(sensor: &str) {
    static LOG: Throttle = Throttle::new();
    if let Some(suppressed) = LOG.allow() {
        tracing::warn!(sensor, suppressed, "its clock keeps giving the same times: only recent repeats are found");
    }
}
