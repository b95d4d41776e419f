//! What happens to a waveform before the writer sees it: it is placed in time, checked for being a repeat, packed, and
//! joined into windows for its features.
//!
//! A batch takes two passes. The first reads the store and may fail. The second moves the windows and cannot fail the
//! batch, so a batch that must be sent again has left no trace in them.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_derive::{BlockInput, Feature, Moment, Settings, Signals};
use millrace_memory::{Purpose, Reservation};
use millrace_model::settings::Size;
use millrace_model::{Batch, Counter, Item, Meta, NewReading, NewWaveform, Panic, Time, WaveBlock, catch_panic};

use super::in_flight::{BlockIdentity, InFlightBatch, InFlightBlocks};
use super::placement::Placement;
use super::search::{CountedSearch, TimedSearch};
use super::speeds::BatchSpeeds;
use crate::engine::admission::{AdmissionError, Layers, effective_meta};
use crate::engine::clock::Clock;
use crate::engine::failpoints::{self, Failpoint};
use crate::engine::inlet::StoreError;
use crate::engine::maintenance::closed;
use crate::engine::shared::Shared;
use crate::query::Reader;
use crate::stream::{Entry, Scanner, Visitor, hash_samples, pack};
use crate::tables::{SensorRow, SharedState};

/// Past this many clockless channels the anchors are dropped, and found again in the store as they are needed.
const PLACEMENTS_MAX: usize = 10_000;
/// In one message. At a low sample rate, the features of a window outweigh its samples many times.
const WINDOWS_MAX: usize = 25_000;

#[derive(Debug)]
pub struct NewBlock {
    /// The writer sets its offset and location.
    pub block: WaveBlock,
    pub packed: Vec<u8>,
    pub peak: NewReading,
    pub features: Vec<Feature>,
}

/// The verdict on one waveform.
#[derive(Debug)]
pub enum Wave {
    New(Box<NewBlock>),
    Repeat,
    Rejected(AdmissionError),
}

/// What the signal stage made of a batch. It is kept until the batch's commit has ended.
pub struct Prepared {
    waves: Result<Vec<Wave>, StoreError>,
    pub in_flight: InFlightBatch,
    /// Of the store, when the batch was prepared.
    pub generation: u64,
}

impl Prepared {
    /// A verdict on each waveform of the batch, in order, or why the batch must be sent again.
    pub fn waves(&self) -> Result<&[Wave], StoreError> {
        if self.in_flight.depends_on_an_abandoned_one() {
            return Err(StoreError::Unavailable("an earlier message with the same samples was not stored".to_owned()));
        }
        self.waves.as_deref().map_err(StoreError::clone)
    }
}

/// What is left for one batch to use.
struct Allowance {
    windows: usize,
    packed_bytes: u64,
}

/// After the store fails it must be replaced, since blocks that it has seen may not have been stored.
pub struct SignalStage {
    shared: Arc<Shared>,
    generation: u64,
    settings: Arc<Settings>,
    signals: Signals,
    windows_memory: Reservation,
    clock: Clock,
    scanner: Scanner,
    /// For the readings of speed sensors.
    reader: Reader,
    placements: HashMap<String, Placement>,
    in_flight_blocks: InFlightBlocks,
}

fn row(shared_state: &SharedState, name: &str) -> Option<SensorRow> {
    let state = shared_state.read()?;
    state.tables.names.get(name).map(|id| state.tables.sensors[id.index()].clone())
}

/// The unit and tags that the sensor will have once this item is admitted.
fn meta_after(settings: &Settings, item: &Item<'_>, known: Option<&SensorRow>) -> Meta {
    let info = known.filter(|row| row.is_live()).map(|row| &row.info);
    let hint = item.hint();
    let reported = if hint.unit.is_some() { Some(Arc::new(hint)) } else { info.and_then(|info| info.reported.clone()) };
    let layers = Layers { declared: info.and_then(|info| info.declared.clone()), reported, feature: false };
    effective_meta(settings, item.sensor(), &layers)
}

fn waveforms(batch: &Batch) -> impl Iterator<Item = (Item<'_>, &NewWaveform)> {
    batch.items().filter_map(|item| Some((item, item.waveform()?)))
}

impl SignalStage {
    pub fn new(shared: &Arc<Shared>) -> SignalStage {
        let generation = shared.generation();
        let settings = shared.settings.lock().clone();
        let last_arrival = shared.shared_state.read().map_or(Time(0), |state| state.tables.last_arrival);
        SignalStage {
            shared: shared.clone(),
            generation,
            signals: Signals::new(settings.clone()),
            windows_memory: shared.shared_state.memory.charge(Purpose::Rules, 0),
            settings,
            clock: Clock::new(last_arrival, shared.now(), shared.limits.max_future),
            scanner: Scanner::new(&shared.shared_state.volume),
            reader: Reader::new(shared.shared_state.clone()),
            placements: HashMap::default(),
            in_flight_blocks: InFlightBlocks::default(),
        }
    }

    /// Of the store that it works for.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn configure(&mut self, settings: &Arc<Settings>) {
        if !Arc::ptr_eq(settings, &self.settings) {
            self.signals.reconfigure(settings.clone());
            self.settings = settings.clone();
        }
    }

    /// Adds the features of the windows that silence has ended or whose speed has come, or without `now` of all that are open.
    pub fn flush(&mut self, now: Option<Moment>, features: &mut Vec<Feature>) {
        self.signals.flush(now.map(|now| now.uptime), &self.reader, features);
        self.windows_memory.resize(self.signals.memory_bytes());
    }

    /// `now` is when the batch reached the edge.
    pub fn prepare(&mut self, batch: &Batch, now: Moment) -> Prepared {
        let mut in_flight = self.in_flight_blocks.begin();
        self.clock.advance(now);
        // All that can fail to be read comes first, so that a batch which must be sent again has moved no window.
        let mut waves = self.judge_all(batch, now, &mut in_flight).map_err(StoreError::repeats_unknown);
        match &mut waves {
            Ok(waves) => self.analyse_all(batch, now, waves, &in_flight),
            Err(_) => in_flight.abandon(),
        }
        Prepared { waves, in_flight, generation: self.generation }
    }

    fn judge_all(&mut self, batch: &Batch, now: Moment, in_flight: &mut InFlightBatch) -> io::Result<Vec<Wave>> {
        let mut left = Allowance { windows: WINDOWS_MAX, packed_bytes: self.packed_bytes_max() };
        let mut waves = Vec::new();
        for (item, waveform) in waveforms(batch) {
            let judged = catch_panic(|| self.judge(&item, waveform, batch.is_backfill, now, &mut left, in_flight));
            let wave = match judged {
                Ok(wave) => wave?,
                Err(panic) => self.reject_after(panic, &item),
            };
            waves.push(wave);
        }
        Ok(waves)
    }

    /// Gives each new block the features of the windows that it completes.
    fn analyse_all(&mut self, batch: &Batch, now: Moment, waves: &mut [Wave], in_flight: &InFlightBatch) {
        debug_assert_eq!(waves.len(), waveforms(batch).count(), "each waveform has one verdict");
        let speeds = BatchSpeeds::new(&self.reader, batch, &self.clock);
        for ((item, waveform), wave) in waveforms(batch).zip(waves) {
            let Wave::New(new) = wave else { continue };
            let analysed = catch_panic(|| {
                failpoints::hit(Failpoint::Features, || item.sensor());
                let meta = meta_after(&self.settings, &item, row(&self.shared.shared_state, item.sensor()).as_ref());
                let input = BlockInput {
                    sensor: item.sensor(),
                    unit: meta.unit.as_deref(),
                    tags: &meta.tags,
                    time: new.block.time,
                    sample_rate_hz: waveform.sample_rate_hz,
                    scale: waveform.scale,
                    samples: &waveform.samples,
                    is_backfill: batch.is_backfill,
                };
                self.signals.block(input, now.uptime, &speeds, &mut new.features);
            });
            if let Err(panic) = analysed {
                *wave = self.reject_after(panic, &item);
                in_flight.abandon();
            }
        }
    }

    fn reject_after(&self, panic: Panic, item: &Item<'_>) -> Wave {
        self.shared.count_panic();
        Wave::Rejected(AdmissionError::WaveformPanicked { sensor: item.sensor().to_owned(), panic })
    }

    fn packed_bytes_max(&self) -> u64 {
        self.shared.limits.waveforms_bytes / 4
    }

    fn judge(
        &mut self,
        item: &Item<'_>,
        waveform: &NewWaveform,
        is_backfill: bool,
        now: Moment,
        left: &mut Allowance,
        in_flight: &mut InFlightBatch,
    ) -> io::Result<Wave> {
        let windows = self.signals.windows_in(item.sensor(), waveform);
        if windows > left.windows {
            return Ok(Wave::Rejected(AdmissionError::TooManyWindows { windows_max: WINDOWS_MAX }));
        }
        left.windows -= windows;

        let timing = self.clock.time(waveform.time);
        if is_backfill && let Some(claimed) = timing.claimed {
            return Ok(Wave::Rejected(AdmissionError::BackfillTime { sensor: item.sensor().to_owned(), claimed }));
        }
        let mut block = WaveBlock {
            time: timing.time,
            claimed: timing.claimed,
            counter: waveform.counter.filter(|_| waveform.time.is_none()),
            sample_rate_hz: waveform.sample_rate_hz,
            scale: waveform.scale,
            count: waveform.samples.len() as u32,
            hash: hash_samples(waveform),
            ..WaveBlock::ORIGIN
        };

        // Blocks in flight come first: one that lands meanwhile is then found in the store.
        let sensor = item.sensor().to_owned();
        let identity = BlockIdentity { sensor, time: waveform.time, counter: block.counter, hash: block.hash };
        if self.in_flight_blocks.depend_if_in_flight(&identity, in_flight) {
            return Ok(Wave::Repeat);
        }
        let known = row(&self.shared.shared_state, item.sensor());
        let is_repeat = match (waveform.time, block.counter) {
            (Some(given), _) => self.holds_timed(known.as_ref(), given, block.hash)?,
            (None, Some(counter)) => !self.place(item.sensor(), known.as_ref(), &mut block, counter, now)?,
            // With neither time nor counter, equal samples may well be a new block.
            (None, None) => false,
        };
        if is_repeat {
            return Ok(Wave::Repeat);
        }

        failpoints::hit(Failpoint::Packing, || item.sensor());
        let packed = pack(&waveform.samples);
        let packed_bytes = packed.len() as u64;
        if packed_bytes > left.packed_bytes {
            return Ok(Wave::Rejected(AdmissionError::TooManySamples { limit: Size(self.packed_bytes_max()) }));
        }
        left.packed_bytes -= packed_bytes;

        if waveform.time.is_some() || block.counter.is_some() {
            self.in_flight_blocks.add(identity, in_flight);
        }
        let peak = NewReading::new(None, waveform.samples.peak() * waveform.scale.abs());
        let peak = NewReading { quality: timing.qualify(peak.quality), ..peak };
        Ok(Wave::New(Box::new(NewBlock { block, packed, peak, features: Vec::new() })))
    }

    fn search(&mut self, known: Option<&SensorRow>, search: &mut impl Visitor<WaveBlock>) -> io::Result<()> {
        let Some(known) = known else { return Ok(()) };
        let parts = self.shared.shared_state.read().ok_or_else(closed)?.parts.clone();
        let scanned = parts.iter().rev().try_for_each(|part| self.scanner.scan(part, known.info.id, search));
        self.scanner.rest();
        match scanned {
            // What was evicted just now is the oldest, so nothing retained has been missed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn holds_timed(&mut self, known: Option<&SensorRow>, given: Time, hash: u64) -> io::Result<bool> {
        let may_hold = known.filter(|row| row.times.may_hold(given) || row.claims.contains(given));
        let mut search = TimedSearch::new(given, hash);
        self.search(may_hold, &mut search)?;
        Ok(search.found)
    }

    /// Times a block that has a counter. Returns whether it is new.
    fn place(
        &mut self,
        sensor: &str,
        known: Option<&SensorRow>,
        block: &mut WaveBlock,
        counter: Counter,
        now: Moment,
    ) -> io::Result<bool> {
        let mut placement = self.placements.get(sensor).copied().filter(|placement| placement.applies(block, counter));
        if placement.is_none_or(|placement| !placement.is_ahead(counter)) {
            let mut search = CountedSearch::new(counter);
            self.search(known, &mut search)?;
            let stored =
                search.newest_of_boot.and_then(|newest| Some(Placement::at(&newest, newest.counter?, now.uptime)));
            placement = match search.same_place {
                Some(same) if same.hash == block.hash => return Ok(false),
                // Other samples at the same count: the device has restarted without counting its boots.
                Some(_) => None,
                None => placement.or(stored.filter(|placement| placement.applies(block, counter))),
            };
        }

        let placement = match placement {
            Some(mut placement) => {
                placement.place(block, counter, now.uptime, self.shared.limits.max_future);
                placement
            }
            None => Placement::at(block, counter, now.uptime),
        };
        if self.placements.len() >= PLACEMENTS_MAX {
            self.placements.clear();
        }
        self.placements.insert(sensor.to_owned(), placement);
        Ok(true)
    }
}
