//! What happens to a waveform before the writer sees it: it is placed in time, checked for being a repeat, packed, and
//! joined into windows for its features. All of it is too slow for the writer's thread.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};

use super::clock::{Clock, wrong_time_in_history};
use super::keeper::closed;
use super::placement::Placement;
use super::roster::{Layers, effective};
use super::settings::Limits;
use crate::derive::{BlockInput, Feature, Moment, Settings, Signals};
use crate::model::settings::Size;
use crate::model::{Batch, Block, Counter, Item, NewReading, NewWaveform, Point, Span, Time};
use crate::stream::{Entry, Extent, Scanner, Visitor, hash_samples, pack};
use crate::tables::{Published, SensorRow};

/// How far back a block with a counter is looked for, in blocks of its sensor.
const COUNTED_BLOCKS_SEARCHED_MAX: usize = 100_000;
/// Past this many clockless channels the anchors are dropped, and found again in the store as they are needed.
const PLACEMENTS_MAX: usize = 10_000;
/// In one message. At a low sample rate, the features of a window outweigh its samples many times.
const WINDOWS_MAX: usize = 25_000;

#[derive(Debug)]
pub struct NewBlock {
    /// The writer sets its offset and location.
    pub block: Block,
    pub packed: Vec<u8>,
    pub peak: NewReading,
    pub features: Vec<Feature>,
}

#[derive(Debug)]
pub enum Wave {
    New(Box<NewBlock>),
    Repeat,
    Rejected(String),
}

/// Kept with a prepared batch until its commit has ended. While it lives, the batch's blocks are in no file yet.
pub type InFlight = Arc<()>;

/// What makes two blocks the same: the sensor, the device's own time or counter, and the content.
type Identity = (String, Option<Time>, Option<Counter>, u64);

/// After the store fails it must be replaced, since blocks that it has seen may not have been stored.
pub struct SignalStage {
    published: Arc<Published>,
    limits: Limits,
    settings: Arc<Settings>,
    signals: Signals,
    clock: Clock,
    scanner: Scanner,
    placements: HashMap<String, Placement>,
    flights: VecDeque<(Weak<()>, Vec<Identity>)>,
    in_flight: HashSet<Identity>,
}

fn row(published: &Published, name: &str) -> Option<SensorRow> {
    let state = published.read()?;
    state.tables.names.get(name).map(|id| state.tables.sensors[id.index()].clone())
}

fn latest(published: &Published, name: &str) -> Option<Point> {
    row(published, name)?.latest().copied()
}

impl SignalStage {
    pub fn new(published: Arc<Published>, limits: Limits, settings: Arc<Settings>, now: Moment) -> SignalStage {
        let last_arrival = published.read().map_or(Time(0), |state| state.tables.last_arrival);
        let (clock, scanner) = (Clock::new(last_arrival, now, limits.max_future), Scanner::new(&published.volume));
        let (signals, (placements, flights, in_flight)) = (Signals::new(settings.clone()), Default::default());
        SignalStage { published, limits, settings, signals, clock, scanner, placements, flights, in_flight }
    }

    pub fn configure(&mut self, settings: &Arc<Settings>) {
        if !Arc::ptr_eq(settings, &self.settings) {
            self.signals.reconfigure(settings.clone());
            self.settings = settings.clone();
        }
    }

    pub fn forget_windows(&mut self) {
        self.signals = Signals::new(self.settings.clone());
    }

    /// The features of the windows that silence has ended, or without `now` of all that are open.
    pub fn flush(&mut self, now: Option<Moment>) -> Vec<Feature> {
        let mut features = Vec::new();
        self.signals.flush(now.map(|now| now.uptime), &|name| latest(&self.published, name), &mut features);
        features
    }

    /// A verdict on each waveform of the batch, in order.
    pub fn prepare(&mut self, batch: &Batch, now: Moment) -> io::Result<(Vec<Wave>, InFlight)> {
        // Before the store is looked at, so that a block is never missed in both places.
        while let Some((_, landed)) = self.flights.pop_front_if(|(flight, _)| flight.strong_count() == 0) {
            for identity in &landed {
                self.in_flight.remove(identity);
            }
        }
        self.clock.advance(now);
        let flight = InFlight::default();
        self.flights.push_back((Arc::downgrade(&flight), Vec::new()));
        let (mut waves, mut windows, mut room) = (Vec::new(), 0, self.limits.waveforms_bytes / 4);
        // A speed that came in the same batch is not in the tables yet.
        let mut alongside: HashMap<&str, Point> = HashMap::default();
        for item in batch.items() {
            if let Some(reading) = item.reading() {
                let time = self.clock.time(reading.time).time;
                alongside.insert(
                    item.sensor(),
                    Point { time, raw: reading.value, quality: reading.quality, ..Point::ORIGIN },
                );
            }
        }
        for (item, waveform) in batch.items().filter_map(|item| Some((item, item.waveform()?))) {
            windows += self.signals.windows_in(item.sensor(), waveform);
            if windows > WINDOWS_MAX {
                let advice = "send it in parts, or set a longer `window`";
                waves.push(Wave::Rejected(format!("a message's samples may fill {WINDOWS_MAX} windows: {advice}")));
                continue;
            }
            let known = row(&self.published, item.sensor());
            let mut wave = self.judge(&item, waveform, known.as_ref(), (batch.history, now), &mut room)?;
            if let Wave::New(new) = &mut wave {
                let (sensor, NewWaveform { sample_rate_hz, scale, samples, .. }) = (item.sensor(), waveform);
                let unit = self.unit(&item, known.as_ref());
                let input = BlockInput {
                    sensor,
                    unit: unit.as_deref(),
                    time: new.block.time,
                    sample_rate_hz: *sample_rate_hz,
                    scale: *scale,
                    samples,
                };
                let latest = |name: &str| alongside.get(name).copied().or_else(|| latest(&self.published, name));
                self.signals.block(input, now.uptime, &latest, &mut new.features);
            }
            waves.push(wave);
        }
        Ok((waves, flight))
    }

    /// The unit that the sensor will have once this item is admitted.
    fn unit(&self, item: &Item<'_>, known: Option<&SensorRow>) -> Option<String> {
        let (info, hint) = (known.filter(|row| row.is_live()).map(|row| &row.info), item.hint());
        let reported =
            if hint.unit.is_some() { Some(Arc::new(hint)) } else { info.and_then(|info| info.reported.clone()) };
        let layers = Layers { declared: info.and_then(|info| info.declared.clone()), reported, feature: false };
        effective(&self.settings, item.sensor(), &layers).unit
    }

    fn judge(
        &mut self,
        item: &Item<'_>,
        waveform: &NewWaveform,
        known: Option<&SensorRow>,
        (history, now): (bool, Moment),
        room: &mut u64,
    ) -> io::Result<Wave> {
        let timing = self.clock.time(waveform.time);
        if let Some(claimed) = timing.claimed.filter(|_| history) {
            return Ok(Wave::Rejected(wrong_time_in_history(item.sensor(), claimed)));
        }
        let mut block = Block {
            time: timing.time,
            claimed: timing.claimed,
            counter: waveform.counter.filter(|_| waveform.time.is_none()),
            sample_rate_hz: waveform.sample_rate_hz,
            scale: waveform.scale,
            count: waveform.samples.len() as u32,
            hash: hash_samples(waveform),
            ..Block::ORIGIN
        };
        let identity = (item.sensor().to_owned(), waveform.time, block.counter, block.hash);
        let is_repeat = self.in_flight.contains(&identity)
            || match (waveform.time, block.counter) {
                (Some(given), _) => self.holds_timed(known, given, block.hash)?,
                (None, Some(counter)) => !self.place(item.sensor(), known, &mut block, counter, now)?,
                (None, None) => false,
            };
        if is_repeat {
            return Ok(Wave::Repeat);
        }
        let packed = pack(&waveform.samples);
        let Some(left) = room.checked_sub(packed.len() as u64) else {
            let limit = Size(self.limits.waveforms_bytes / 4);
            return Ok(Wave::Rejected(format!("a message's samples may take a quarter of waveforms_size, {limit}")));
        };
        *room = left;
        if let Some((_, flight)) =
            self.flights.back_mut().filter(|_| waveform.time.is_some() || block.counter.is_some())
        {
            flight.push(identity.clone());
            self.in_flight.insert(identity);
        }
        let peak = NewReading::new(None, waveform.samples.peak() * waveform.scale.abs());
        let peak = NewReading { quality: timing.qualify(peak.quality), ..peak };
        Ok(Wave::New(Box::new(NewBlock { block, packed, peak, features: Vec::new() })))
    }

    fn search(&mut self, known: Option<&SensorRow>, search: &mut impl Visitor<Block>) -> io::Result<()> {
        let Some(known) = known else { return Ok(()) };
        let parts = self.published.read().ok_or_else(closed)?.parts.clone();
        let scanned = parts.iter().rev().try_for_each(|part| self.scanner.scan(part, known.info.id, search));
        self.scanner.rest();
        // What was evicted just now is the oldest, so nothing retained has been missed.
        scanned.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn holds_timed(&mut self, known: Option<&SensorRow>, given: Time, hash: u64) -> io::Result<bool> {
        let mut search = TimedSearch { given, hash, found: false };
        self.search(known.filter(|row| row.times.may_hold(given) || row.claims.contains(given)), &mut search)?;
        Ok(search.found)
    }

    /// Times a block that has a counter. Returns whether it is new.
    fn place(
        &mut self,
        sensor: &str,
        known: Option<&SensorRow>,
        block: &mut Block,
        counter: Counter,
        now: Moment,
    ) -> io::Result<bool> {
        let mut placement = self.placements.get(sensor).copied().filter(|placement| placement.applies(block, counter));
        if placement.is_none_or(|placement| !placement.is_ahead(counter)) {
            let mut search =
                CountedSearch { counter, left: COUNTED_BLOCKS_SEARCHED_MAX, newest_of_boot: None, same_place: None };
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
        match &mut placement {
            Some(placement) => placement.place(block, counter, now.uptime, self.limits.max_future),
            None => placement = Some(Placement::at(block, counter, now.uptime)),
        }
        if self.placements.len() >= PLACEMENTS_MAX {
            self.placements.clear();
        }
        self.placements.extend(placement.map(|placement| (sensor.to_owned(), placement)));
        Ok(true)
    }
}

struct TimedSearch {
    given: Time,
    hash: u64,
    found: bool,
}

impl Visitor<Block> for TimedSearch {
    fn wants(&mut self, extent: &Extent) -> bool {
        !self.found && extent.may_hold_given(Span::at(self.given))
    }

    fn visit(&mut self, blocks: &[Block]) {
        self.found |=
            blocks.iter().any(|block| block.claimed.unwrap_or(block.time) == self.given && block.hash == self.hash);
    }
}

struct CountedSearch {
    counter: Counter,
    left: usize,
    newest_of_boot: Option<Block>,
    same_place: Option<Block>,
}

impl Visitor<Block> for CountedSearch {
    const NEWEST_FIRST: bool = true;

    fn wants(&mut self, _: &Extent) -> bool {
        self.left > 0 && self.same_place.is_none()
    }

    fn visit(&mut self, blocks: &[Block]) {
        self.left = self.left.saturating_sub(blocks.len());
        let of_boot = || {
            blocks.iter().rev().filter(|block| block.counter.is_some_and(|counter| counter.boot == self.counter.boot))
        };
        self.newest_of_boot = self.newest_of_boot.or(of_boot().next().copied());
        self.same_place = of_boot().find(|block| block.counter == Some(self.counter)).copied();
    }
}
