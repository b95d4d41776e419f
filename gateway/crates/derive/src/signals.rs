//! Waveform blocks in, features out. The maths is `vibration`'s; this keeps each channel's open window.
//!
//! The room for open windows is limited. A channel that has its share keeps it until it falls silent. One that finds
//! none left cannot join its blocks, and its features say so.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{NewWaveform, Samples, Time};

use super::Settings;
use super::features::{Feature, Latest, Origin};
use crate::vibration::{Analyser, Joiner, Window};

/// Open windows hold at most this many samples in all (32 MiB).
const SAMPLES_HELD_MAX: usize = 4 << 20;
const CHANNELS_MAX: usize = 4096;
/// A window ends when no block has come for this long beyond the length of the last one.
const SILENCE: Duration = Duration::from_secs(2);

/// A block that is no repeat and has been placed in time.
#[derive(Clone, Copy, Debug)]
pub struct BlockInput<'a> {
    pub sensor: &'a str,
    pub unit: Option<&'a str>,
    pub time: Time,
    pub sample_rate_hz: f64,
    pub scale: f64,
    pub samples: &'a Samples,
}

pub struct Signals {
    settings: Arc<Settings>,
    analyser: Analyser,
    /// Only those that have room for an open window.
    channels: HashMap<Arc<str>, Channel>,
    samples_held: usize,
}

struct Channel {
    origin: Origin,
    joiner: Joiner,
    heard: Duration,
    /// In samples. It is kept between one window and the next, so that the same channel loses out each time.
    room: usize,
}

impl Signals {
    pub fn new(settings: Arc<Settings>) -> Signals {
        Signals { settings, analyser: Analyser::default(), channels: HashMap::default(), samples_held: 0 }
    }

    /// What open windows hold.
    pub fn memory_bytes(&self) -> usize {
        self.samples_held * size_of::<f64>()
    }

    pub fn reconfigure(&mut self, settings: Arc<Settings>) {
        for (sensor, channel) in &mut self.channels {
            channel.origin.machine = settings.machine(sensor);
        }
        self.settings = settings;
    }

    /// How many windows a block fills, so that a message can be refused before its features take the memory.
    pub fn windows_in(&self, sensor: &str, waveform: &NewWaveform) -> usize {
        waveform.samples.len() / Window::samples_in(self.settings.machine(sensor).window, waveform.sample_rate_hz)
    }

    /// Adds the features of every window that the block ends or completes.
    pub fn block(&mut self, input: BlockInput<'_>, uptime: Duration, latest: Latest<'_>, out: &mut Vec<Feature>) {
        if self.channels.get(input.sensor).is_some_and(|channel| channel.origin.unit.as_deref() != input.unit) {
            self.end(input.sensor, latest, out);
        }
        let mut channel = self.take(input.sensor).unwrap_or_else(|| {
            let unit = input.unit.map(str::to_owned);
            let machine = self.settings.machine(input.sensor);
            let origin = Origin { sensor: input.sensor.into(), unit, machine };
            Channel { origin, joiner: Joiner::default(), heard: uptime, room: 0 }
        });
        let origin = &channel.origin;
        let samples = input.samples.scaled(input.scale);
        channel.joiner.push(input.time, input.sample_rate_hz, &samples, origin.machine.window, |window| {
            origin.describe(&window, &mut self.analyser, latest, out);
        });
        channel.heard = uptime;
        let window_samples = Window::samples_in(channel.origin.machine.window, input.sample_rate_hz);
        if channel.joiner.samples_held() > 0 {
            channel.room = channel.joiner.samples_held();
        } else if channel.room == 0 || samples.len().is_multiple_of(window_samples) {
            // Nothing is open, and a channel whose blocks are whole windows needs no room.
            return;
        }
        if self.samples_held + channel.room <= SAMPLES_HELD_MAX && self.channels.len() < CHANNELS_MAX {
            self.samples_held += channel.room;
            self.channels.insert(channel.origin.sensor.clone(), channel);
        } else {
            channel.origin.describe_crowded(&channel.joiner.into_open(), &mut self.analyser, latest, out);
        }
    }

    /// Ends the windows of channels that have fallen silent, or with `None`, all of them.
    pub fn flush(&mut self, uptime: Option<Duration>, latest: Latest<'_>, out: &mut Vec<Feature>) {
        let silent = |channel: &&Channel| {
            uptime.is_none_or(|now| now.saturating_sub(channel.heard) > channel.joiner.last_block() + SILENCE)
        };
        let mut sensors: Vec<_> = self.channels.values().filter(silent).map(|it| it.origin.sensor.clone()).collect();
        // The map has no order, and the same input must give the same stream.
        sensors.sort();
        for sensor in &sensors {
            self.end(sensor, latest, out);
        }
    }

    fn take(&mut self, sensor: &str) -> Option<Channel> {
        let channel = self.channels.remove(sensor)?;
        debug_assert!(channel.room <= self.samples_held, "a channel's room is counted while it is in the map");
        self.samples_held -= channel.room;
        Some(channel)
    }

    fn end(&mut self, sensor: &str, latest: Latest<'_>, out: &mut Vec<Feature>) {
        if let Some(mut channel) = self.take(sensor)
            && let Some(window) = channel.joiner.end()
        {
            channel.origin.describe(&window, &mut self.analyser, latest, out);
        }
    }
}
