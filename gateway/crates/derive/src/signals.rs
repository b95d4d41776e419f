//! Waveform blocks in, features out. The maths is `vibration`'s; this keeps what each channel needs between blocks.
//!
//! All of that is bounded, and a channel that has its share keeps it until it falls silent:
//!
//! | What is kept | A channel that finds no room |
//! |---|---|
//! | The open window | Cannot join its blocks, and its features say so |
//! | Windows that wait for their speed | Has them judged at once |
//! | The last revolutions and the mean spectra | Has each window judged alone, like a burst |

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{NewWaveform, Samples, Span, Tags, Time};

use super::Settings;
use super::channel::{Channel, Work};
use super::features::{Feature, Origin};
use super::speed::SpeedSensors;
use crate::vibration::{Analyser, Joiner, Track, Window};

/// Open windows hold at most this many samples in all (32 MiB).
const SAMPLES_HELD_MAX: usize = 4 << 20;
const WAITING_BYTES_MAX: usize = 8 << 20;
const TRACK_BYTES_MAX: usize = 16 << 20;
const CHANNELS_MAX: usize = 4096;
/// A window ends when no block has come for this long beyond the length of the last one.
const SILENCE: Duration = Duration::from_secs(2);
/// An unbroken signal may arrive in lumps, so a silent channel is remembered for this long.
const MEMORY: Duration = Duration::from_secs(120);
/// How often the speed is looked up to see whether the window must grow, in the waveform's time.
const LENGTH_REVIEW: Duration = Duration::from_secs(1);
/// A window with this many bands counts twice against a message's limit, for the memory of its features.
const BANDS_PER_WINDOW: usize = 16;

/// A block that is no repeat and has been placed in time.
#[derive(Clone, Copy, Debug)]
pub struct BlockInput<'a> {
    pub sensor: &'a str,
    pub unit: Option<&'a str>,
    pub tags: &'a Tags,
    pub time: Time,
    pub sample_rate_hz: f64,
    pub scale: f64,
    pub samples: &'a Samples,
    /// Its features must come with it, or rules would take them for live ones.
    pub is_backfill: bool,
}

pub struct Signals {
    settings: Arc<Settings>,
    analyser: Analyser,
    channels: HashMap<Arc<str>, Entry>,
    /// What the entries in `channels` hold together: samples of room, and bytes.
    samples_held: usize,
    waiting_bytes: usize,
    track_bytes: usize,
}

struct Entry {
    channel: Channel,
    tags: Tags,
    joiner: Joiner,
    heard: Duration,
    /// In samples. It is kept between one window and the next, so that the same channel loses out each time.
    room: usize,
    /// The length of a full window, and the time of the block that it was worked out for.
    length: Option<(Duration, Time)>,
}

impl Entry {
    fn is_silent(&self, uptime: Duration, patience: Duration) -> bool {
        uptime.saturating_sub(self.heard) > self.joiner.last_block() + patience
    }

    /// Ends the open window early, and gives up its room.
    fn end_window(&mut self, work: &mut Work<'_>) {
        self.room = 0;
        if let Some(window) = self.joiner.end() {
            self.channel.describe(&window, work);
        }
    }

    /// For a channel that will not be kept.
    fn end(mut self, work: &mut Work<'_>) {
        work.waiting_bytes_max = 0;
        self.channel.release(work);
        self.end_window(work);
    }
}

impl Signals {
    pub fn new(settings: Arc<Settings>) -> Signals {
        let channels = HashMap::default();
        Signals { settings, analyser: Analyser::default(), channels, samples_held: 0, waiting_bytes: 0, track_bytes: 0 }
    }

    /// What the channels hold.
    pub fn memory_bytes(&self) -> usize {
        self.samples_held * size_of::<f64>() + self.waiting_bytes + self.track_bytes
    }

    pub fn reconfigure(&mut self, settings: Arc<Settings>) {
        for (sensor, entry) in &mut self.channels {
            let machine = settings.machine(sensor, &entry.tags);
            if machine != entry.channel.origin.machine {
                // Its revolutions were counted at another speed, or its spectra taken of another band.
                self.track_bytes -= std::mem::take(&mut entry.channel.track).memory_bytes();
                entry.channel.origin.machine = machine;
                entry.length = None;
            }
        }
        self.settings = settings;
    }

    /// How many windows a block counts as, so that a message can be refused before its features take the memory.
    pub fn windows_in(&self, sensor: &str, waveform: &NewWaveform) -> usize {
        let machine = self.settings.machine(sensor, Tags::NONE);
        let windows = waveform.samples.len() / Window::samples_in(machine.window(None), waveform.sample_rate_hz);
        windows + windows * machine.bands.len() / BANDS_PER_WINDOW
    }

    /// Adds the features of every window that the block ends or completes.
    pub fn block(
        &mut self,
        input: BlockInput<'_>,
        uptime: Duration,
        speeds: &dyn SpeedSensors,
        out: &mut Vec<Feature>,
    ) {
        let earlier = self.take(input.sensor);
        let mut work = self.work(uptime, speeds, out);
        let earlier = match earlier {
            Some(entry) if entry.channel.origin.unit.as_deref() != input.unit => {
                entry.end(&mut work);
                None
            }
            same => same,
        };
        let mut entry = earlier.unwrap_or_else(|| self.new_entry(&input));
        if entry.tags != *input.tags {
            entry.tags.clone_from(input.tags);
            entry.channel.origin.machine = self.settings.machine(input.sensor, input.tags);
        }
        entry.heard = uptime;
        let length = self.window_length(&mut entry, &input, speeds);

        let samples = input.samples.scaled(input.scale);
        let mut work = self.work(uptime, speeds, out);
        if input.is_backfill {
            work.waiting_bytes_max = 0;
        }
        entry.channel.release(&mut work);
        let Entry { joiner, channel, .. } = &mut entry;
        joiner.push(input.time, input.sample_rate_hz, &samples, length, |window| channel.describe(&window, &mut work));
        if entry.joiner.samples_held() > 0 {
            entry.room = entry.joiner.samples_held();
        } else if samples.len().is_multiple_of(Window::samples_in(length, input.sample_rate_hz)) {
            // A channel whose blocks are whole windows needs no room.
            entry.room = 0;
        }

        // Those with no open window lose least by being forgotten, so they leave places for the others.
        let channels_max = if entry.room == 0 { CHANNELS_MAX / 2 } else { CHANNELS_MAX };
        if self.samples_held + entry.room <= SAMPLES_HELD_MAX && self.channels.len() < channels_max {
            return self.put(entry);
        }
        let mut work = Work { waiting_bytes_max: 0, ..self.work(uptime, speeds, out) };
        entry.channel.release(&mut work);
        let open = entry.joiner.into_open();
        if !open.samples.is_empty() && !open.follows {
            entry.channel.describe_crowded(&open, &mut work);
        }
    }

    /// Ends the windows of channels that have fallen silent, and the waits that are over. With `None`, it ends all.
    pub fn flush(&mut self, uptime: Option<Duration>, speeds: &dyn SpeedSensors, out: &mut Vec<Feature>) {
        let is_silent = |entry: &Entry, patience| uptime.is_none_or(|now| entry.is_silent(now, patience));
        let is_due = |entry: &&Entry| {
            entry.channel.waiting_bytes() > 0 || is_silent(entry, if entry.room > 0 { SILENCE } else { MEMORY })
        };
        let mut sensors =
            Vec::from_iter(self.channels.values().filter(is_due).map(|it| it.channel.origin.sensor.clone()));
        // The map has no order, and the same input must give the same stream.
        sensors.sort();
        for sensor in &sensors {
            let Some(mut entry) = self.take(sensor) else { continue };
            let mut work = self.work(uptime.unwrap_or_default(), speeds, out);
            if is_silent(&entry, MEMORY) {
                entry.end(&mut work);
                continue;
            }
            entry.channel.release(&mut work);
            if is_silent(&entry, SILENCE) {
                entry.end_window(&mut work);
            }
            self.put(entry);
        }
    }

    fn new_entry(&self, input: &BlockInput<'_>) -> Entry {
        let machine = self.settings.machine(input.sensor, input.tags);
        let channel =
            Channel::new(Origin { sensor: input.sensor.into(), unit: input.unit.map(str::to_owned), machine });
        let tags = input.tags.clone();
        Entry { channel, tags, joiner: Joiner::default(), heard: Duration::ZERO, room: 0, length: None }
    }

    /// A window grows only within half of the room, so that slow machines crowd no other channel out.
    fn window_length(&self, entry: &mut Entry, input: &BlockInput<'_>, speeds: &dyn SpeedSensors) -> Duration {
        let is_recent = |at: Time| (at..at.plus(LENGTH_REVIEW)).contains(&input.time);
        if let Some((length, _)) = entry.length.filter(|(_, at)| is_recent(*at)) {
            return length;
        }
        let machine = &entry.channel.origin.machine;
        let wanted = machine.window(machine.stated_speed(Span::at(input.time), speeds).rpm());
        let samples = Window::samples_in(wanted, input.sample_rate_hz);
        let has_room = samples <= entry.room || self.samples_held + samples <= SAMPLES_HELD_MAX / 2;
        let length = if has_room { wanted } else { machine.window(None) };
        entry.length = Some((length, input.time));
        length
    }

    /// For a channel that has been taken out of the map.
    fn work<'a>(&'a mut self, uptime: Duration, speeds: &'a dyn SpeedSensors, out: &'a mut Vec<Feature>) -> Work<'a> {
        let waiting_bytes_max = WAITING_BYTES_MAX.saturating_sub(self.waiting_bytes);
        Work { analyser: &mut self.analyser, speeds, uptime, waiting_bytes_max, out }
    }

    /// A channel is worked on outside the map, so that one which meets a bug is dropped.
    fn take(&mut self, sensor: &str) -> Option<Entry> {
        let entry = self.channels.remove(sensor)?;
        debug_assert!(entry.room <= self.samples_held, "a channel's room is counted while it is in the map");
        self.samples_held -= entry.room;
        self.waiting_bytes -= entry.channel.waiting_bytes();
        self.track_bytes -= entry.channel.track.memory_bytes();
        Some(entry)
    }

    fn put(&mut self, mut entry: Entry) {
        if self.track_bytes + entry.channel.track.memory_bytes() > TRACK_BYTES_MAX {
            entry.channel.track = Track::default();
        }
        self.samples_held += entry.room;
        self.waiting_bytes += entry.channel.waiting_bytes();
        self.track_bytes += entry.channel.track.memory_bytes();
        self.channels.insert(entry.channel.origin.sensor.clone(), entry);
    }
}
