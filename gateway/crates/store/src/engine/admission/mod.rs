//! From decoded messages to events: sensors are found or created, clocks judged, repeats dropped, alerts derived.
//!
//! What comes out waits in a pending frame. Nothing here writes, and no reader sees any of it before the commit.

mod backfill;
mod catalog;
mod deletion;
mod pending;
mod repeats;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use millrace_derive::{Deriver, Feature, Moment, Settings};
use millrace_memory::{Purpose, Reservation};
use millrace_model::{
    Batch, Body, Changelog, Definition, Event, Item, LabelText, Meta, NewReading, Offset, Reading, Receipt, Selector,
    SensorId, SensorInfo, Time, check_name, quote,
};
use millrace_status::Throttle;

use self::backfill::Backfill;
use self::catalog::{Catalog, CatalogEntry, NoRoom};
pub use self::catalog::{Layers, effective_meta};
pub use self::pending::PendingFrame;
use self::repeats::{Candidate, Repeats, key};
use crate::engine::clock::{Clock, wrong_time_in_backfill};
use crate::engine::failpoints::{self, Failpoint};
use crate::engine::inlet::StoreError;
use crate::engine::maintenance::{Budget, SpaceNeeded};
use crate::engine::signal::{NewBlock, Wave};
use crate::stream::WaveFile;
use crate::tables::{Matches, SharedState, State};

/// A batch as it is put before admission.
pub struct BatchAttempt<'a> {
    pub batch: &'a Batch,
    /// The signal stage's verdict on each waveform of the batch, in order.
    pub waves: &'a [Wave],
    /// The items that an earlier attempt could not admit, and why.
    pub left_out: &'a [(Range<usize>, String)],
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
    hint_hash: Option<u64>,
}

pub struct Admission {
    pub pending: PendingFrame,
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
    derived: Vec<Changelog>,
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
        let (tables, mut deriver) = (&state.tables, Deriver::new(settings.clone(), limits.max_future));
        let live = || tables.sensors.iter().filter(|row| row.is_live());
        let sensors = live().map(|row| Changelog::Sensor(row.info.clone()));
        sensors.chain(tables.standing().map(|(_, change)| change)).for_each(|change| deriver.restore(&change, now));
        live()
            .filter_map(|row| Some((row.info.id, row.latest()?)))
            .for_each(|(id, reading)| deriver.restore_latest(id, reading, now));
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
        let (batch, quota) = (attempt.batch, &mut attempt.quota);
        let mut receipt = batch.receipt.clone();
        let mut waves = attempt.waves.iter();
        let find = |text: LabelText<'_>| ResolvedLabel {
            id: self.catalog.find(text.sensor()),
            hint_hash: (!text.hint().is_empty()).then(|| self.catalog.hash_hint(text.hint())),
        };
        let labels: Vec<ResolvedLabel> = batch.labels().map(find).collect();
        let stored = self.find_stored(shared_state, batch, &labels).map_err(StoreError::repeats_unknown)?;
        if let Some(backfill) = Backfill::of(batch, attempt.waves, |index| stored.get(index) != Some(&true)) {
            backfill.check(shared_state, &self.budget, self.need(), self.now.arrived)?;
        }
        for (index, item) in batch.items().enumerate() {
            let wave = item.waveform().and_then(|_| waves.next());
            if let Some((_, reason)) = attempt.left_out.iter().find(|(items, _)| items.contains(&index)) {
                receipt.reject(None, reason);
                continue;
            }
            attempt.item = Some(index);
            failpoints::pass(Failpoint::Admission, || item.sensor());
            let mut found = labels[item.label.index()];
            // An earlier item may have purged this one's deleted sensor, and with it the original of a repeat.
            let unpurged = found.id.filter(|id| self.catalog.sensors.contains(id.index()));
            found.id = unpurged.or_else(|| self.catalog.find(item.sensor()));
            let outcome = match item.reading() {
                Some(_) if unpurged.is_some() && stored.get(index) == Some(&true) => Ok(false),
                Some(reading) => self.reading(&item, found, reading, batch.is_backfill, quota),
                None => match wave {
                    Some(Wave::New(block)) => self.waveform(&item, found, block, quota).map(|()| true),
                    Some(Wave::Repeat) => Ok(false),
                    Some(Wave::Rejected(reason)) => Err(reason.clone()),
                    None => Err("the waveform has not passed the signal stage".to_owned()),
                },
            };
            match outcome {
                Ok(true) => receipt.accepted += 1,
                Ok(false) => match self.repeat(shared_state, &item, found, quota) {
                    Ok(()) => receipt.repeats += 1,
                    Err(reason) => receipt.reject(None, reason),
                },
                Err(reason) => receipt.reject(None, reason),
            }
            if item.ends_message {
                self.end_message(batch.is_backfill);
                failpoints::pass(Failpoint::Judging, || item.sensor());
            }
        }
        attempt.item = None;
        if let Some(cursor) = &batch.source_cursor {
            self.define(cursor.clone());
        }
        Ok(Receipt { offset: self.pending.last, ..receipt })
    }

    /// For each item, whether it repeats a committed reading; empty if none can.
    fn find_stored(
        &mut self,
        shared_state: &SharedState,
        batch: &Batch,
        labels: &[ResolvedLabel],
    ) -> io::Result<Vec<bool>> {
        static LOG: Throttle = Throttle::new();
        let known = &self.catalog.sensors;
        let mut candidates = batch.items().zip(0..).filter_map(|(item, index)| {
            let (sensor, reading) = (labels[item.label.index()].id?, item.reading()?);
            let given = reading.time.filter(|&given| known[sensor.index()].may_hold(given))?;
            Some(Candidate { sensor, key: key(given, &reading), index })
        });
        let mut stored = Vec::new();
        loop {
            let mut group = Vec::from_iter(candidates.by_ref().take(Candidate::GROUP_MAX));
            if group.is_empty() {
                return Ok(stored);
            }
            let parts = shared_state.read().map(|state| state.parts.clone()).unwrap_or_default();
            stored.resize(batch.len(), false);
            if let Some(id) = self.repeats.find(&parts, known.count(), &mut group, &mut stored)?
                && let Some(suppressed) = LOG.allow()
            {
                let sensor = &*known[id.index()].info.name;
                tracing::warn!(
                    sensor,
                    suppressed,
                    "its clock keeps giving the same times: only recent repeats are found"
                );
            }
        }
    }

    /// Whether it is new.
    #[inline]
    fn reading(
        &mut self,
        item: &Item<'_>,
        found: ResolvedLabel,
        reading: NewReading,
        is_backfill: bool,
        quota: &mut u64,
    ) -> Result<bool, String> {
        let timing = self.clock.time(reading.time);
        if let Some(claimed) = timing.claimed.filter(|_| is_backfill) {
            return Err(wrong_time_in_backfill(item.sensor(), claimed));
        }
        if let Some((id, given)) = found.id.zip(reading.time)
            && self.catalog.sensors[id.index()].may_hold(given)
            && self.repeats.is_uncommitted(id, key(given, &reading))
        {
            return Ok(false);
        }
        let id = self.sensor(item, found, quota)?;
        self.append_reading(
            id,
            timing.time,
            timing.claimed,
            NewReading { quality: timing.qualify(reading.quality), ..reading },
        );
        Ok(true)
    }

    fn waveform(
        &mut self,
        item: &Item<'_>,
        found: ResolvedLabel,
        new: &NewBlock,
        quota: &mut u64,
    ) -> Result<(), String> {
        let (id, mut block) = (self.sensor(item, found, quota)?, Box::new(new.block));
        block.offset = self.pending.last + 1;
        self.waves.get_or_insert_with(|| WaveFile::new(self.pending.after)).add(id, &mut block, &new.packed);
        self.pending.has_samples = true;
        self.push(Body::Waveform(id, block));
        self.append_reading(id, new.block.time, new.block.claimed, new.peak);
        new.features.iter().for_each(|feature| self.feature(feature));
        Ok(())
    }

    /// Features of windows that silence has ended. They make a message of their own.
    pub fn features(&mut self, features: &[Feature]) {
        features.iter().for_each(|feature| self.feature(feature));
        self.end_message(false);
    }

    /// A feature for which there is no room is left out: the waveform is worth more, and it can be worked out again.
    fn feature(&mut self, feature: &Feature) {
        static LOG: Throttle = Throttle::new();
        let Some(parent) = self.catalog.live(self.catalog.find(&feature.parent)) else { return };
        let (tags, found) = (&parent.info.meta.tags, self.catalog.find(&feature.name));
        let reported = self.catalog.live(found).and_then(|known| known.info.reported.as_ref());
        let id = match found.filter(|_| reported.is_some_and(|meta| meta.unit == feature.unit && meta.tags == *tags)) {
            Some(id) => Ok(id),
            None => {
                let reported = Some(Arc::new(Meta { unit: feature.unit.clone(), tags: tags.clone() }));
                let layers = Layers { reported, feature: true, ..self.catalog.layers(found) };
                check_name(&feature.name)
                    .map_err(|error| error.to_string())
                    .and_then(|()| self.set(&feature.name, layers))
            }
        };
        let reading = NewReading { time: None, value: feature.value, quality: feature.quality }.normalized();
        match id {
            Ok(id) => self.append_reading(id, feature.time, None, reading),
            Err(reason) => {
                if let Some(suppressed) = LOG.allow() {
                    tracing::warn!(reason, suppressed, "a feature is not stored");
                }
            }
        }
    }

    /// The item's sensor, created or brought up to date with what the payload says of it.
    #[inline]
    fn sensor(&mut self, item: &Item<'_>, found: ResolvedLabel, quota: &mut u64) -> Result<SensorId, String> {
        let is_current =
            |known: &CatalogEntry| known.live && found.hint_hash.is_none_or(|hash| hash == known.hint_hash);
        match found.id {
            Some(id) if is_current(&self.catalog.sensors[id.index()]) => Ok(id),
            _ => self.update_sensor(item, found, quota),
        }
    }

    #[cold]
    fn update_sensor(&mut self, item: &Item<'_>, found: ResolvedLabel, quota: &mut u64) -> Result<SensorId, String> {
        let ResolvedLabel { id, hint_hash } = found;
        let live = id.filter(|id| self.catalog.sensors[id.index()].live);
        if live.is_none() && *quota == 0 {
            let sensor = quote(item.sensor());
            return Err(format!("{sensor} would be a new sensor, and its source has made as many as it may"));
        }
        let mut layers = self.catalog.layers(id);
        if hint_hash.is_some() {
            let (hint, mut merged) = (item.hint(), layers.reported.as_deref().cloned().unwrap_or_default());
            merged.overlay(&hint);
            layers.reported = Some(Arc::new(if merged.check().is_ok() { merged } else { hint }));
        }
        // A known sensor's reading is worth more than its new tags.
        let id = self.set(item.sensor(), layers).or_else(|reason| live.ok_or(reason))?;
        self.catalog.sensors[id.index()].hint_hash = hint_hash.unwrap_or(0);
        *quota -= u64::from(live.is_none());
        Ok(id)
    }

    fn set(&mut self, name: &str, layers: Layers) -> Result<SensorId, String> {
        loop {
            match self.catalog.set(name, layers.clone()) {
                Ok((id, changed)) => {
                    changed.into_iter().for_each(|info| self.change(Changelog::Sensor(info)));
                    return Ok(id);
                }
                Err(NoRoom::HeldByDeleted(sensors)) => self.purge(sensors),
                Err(refusal) => return Err(refusal.to_string()),
            }
        }
    }

    #[inline(always)]
    fn append_reading(&mut self, id: SensorId, time: Time, claimed: Option<Time>, new: NewReading) {
        let reading = Reading { offset: self.pending.last + 1, time, raw: new.value, quality: new.quality, claimed };
        let known = &mut self.catalog.sensors[id.index()];
        known.hidden = false;
        known.times.include(time);
        claimed.into_iter().for_each(|claimed| known.claims.include(claimed));
        self.repeats.admitted(id, &reading);
        self.deriver.reading(id, &reading, self.now);
        self.pending.last += 1;
        self.pending.frame.push_reading(id, &reading, self.now.arrived, self.message);
    }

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
        });
    }

    #[inline]
    fn end_message(&mut self, is_backfill: bool) {
        self.derive(|deriver, now, next_offset, out| deriver.end_message(is_backfill, now, next_offset, out));
    }

    /// Lets the deriver add events, and ends the message with them.
    #[inline]
    pub fn derive<T>(&mut self, work: impl FnOnce(&mut Deriver, Moment, Offset, &mut Vec<Changelog>) -> T) -> T {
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

    fn live_sensors(&self, selects: impl Fn(&SensorInfo) -> bool) -> Vec<Arc<SensorInfo>> {
        let live = self.catalog.sensors.iter().filter(|known| known.live && selects(&known.info));
        live.map(|known| known.info.clone()).collect()
    }

    /// Sets what `PUT` says of the selected sensors, creating those named without `*`. Returns how many there are.
    pub fn describe_matching(&mut self, selector: &Selector, matches: &Matches, meta: Meta) -> Result<usize, String> {
        meta.check()?;
        let selected = self.live_sensors(|info| matches.includes(info));
        let mut names = Vec::from_iter(selected.into_iter().map(|info| info.name.clone()));
        for pattern in selector.0.iter().filter(|pattern| pattern.is_exact()) {
            check_name(&pattern.0).map_err(|error| error.to_string())?;
            names.push(pattern.0.as_str().into());
        }
        names.sort();
        names.dedup();
        let declared = (meta != Meta::default()).then(|| Arc::new(meta));
        let outcome = names.iter().try_for_each(|name| {
            self.set(name, Layers { declared: declared.clone(), ..self.catalog.layers(self.catalog.find(name)) })
                .map(drop)
        });
        self.end_message(false);
        outcome.map(|()| names.len())
    }

    /// Returns the event's offset.
    pub fn define(&mut self, definition: Definition) -> Offset {
        self.change(Changelog::Definition(Arc::new(definition)));
        let offset = self.pending.last;
        self.end_message(false);
        offset
    }

    /// Brings the catalog and the rules in line with the config. Only what differs is written.
    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.catalog.settings = settings.clone();
        for info in self.live_sensors(|_| true) {
            if let Err(reason) = self.set(&info.name, self.catalog.layers(Some(info.id))) {
                tracing::warn!(reason, "the config's units and tags are not applied in full");
                break;
            }
        }
        self.derive(|deriver, now, next_offset, out| deriver.reconfigure(settings, now, next_offset, out));
    }
}
