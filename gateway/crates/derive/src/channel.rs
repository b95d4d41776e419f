//! One waveform's windows on their way to features, in order.
//!
//! A window's levels are given at once. Its orders and scores need the speed of its own time, which a speed sensor may
//! send just after the waveform. So a window waits a moment in two cases: it begins a burst and the sensor has not
//! spoken of that time yet, or the sensor is tracing a change of speed and has not reached the window's end.

use std::collections::VecDeque;
use std::time::Duration;

use millrace_model::{Quality, Reason, Span, Time};

use crate::features::{Feature, Features, Origin};
use crate::speed::{SpeedSensors, StatedSpeed};
use crate::vibration::{Analyser, Signal, Track, Window};

/// After this long, a window is judged at the speed that is known.
const SPEED_WAIT: Duration = Duration::from_secs(5);
/// A shorter window has no spectrum, so some of its features would be missing without a word.
const CROWDED_WINDOW_MIN: Duration = Duration::from_millis(100);

/// What a channel works with, and where its features go.
pub(crate) struct Work<'a> {
    pub analyser: &'a mut Analyser,
    pub speeds: &'a dyn SpeedSensors,
    pub uptime: Duration,
    /// How many bytes this channel's waiting windows may hold. With none, nothing waits.
    pub waiting_bytes_max: usize,
    pub out: &'a mut Vec<Feature>,
}

pub(crate) struct Channel {
    pub origin: Origin,
    pub track: Track,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    /// The speed sensor's newest reading when a wait last ran out. Nothing waits for the one after it again.
    gave_up_at: Option<Time>,
}

/// A window that has given its levels.
struct Waiting {
    span: Span,
    signal: Signal,
    follows: bool,
    until: Duration,
}

impl Waiting {
    fn bytes(&self) -> usize {
        size_of::<Waiting>() + self.signal.memory_bytes()
    }
}

impl Channel {
    pub fn new(origin: Origin) -> Channel {
        Channel { origin, track: Track::default(), waiting: VecDeque::new(), waiting_bytes: 0, gave_up_at: None }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn describe(&mut self, window: &Window, work: &mut Work<'_>) {
        let machine = &self.origin.machine;
        let signal = Signal::new(window, machine.full_scale);
        let span = Span { min: window.time, max: window.end() };
        let stated = machine.stated_speed(span, work.speeds);
        let mut features = Features { origin: &self.origin, time: window.time, signal: &signal, out: work.out };
        features.add_levels(work.analyser, stated.rpm());
        if !machine.has_orders() {
            return;
        }
        let is_changing = stated.is_changing() && stated.newest() != self.gave_up_at;
        let is_unreported = !window.follows && machine.speed_sensor().is_some() && stated.is_unreported();
        let window = Waiting { span, signal, follows: window.follows, until: work.uptime + SPEED_WAIT };
        if is_changing || is_unreported || !self.waiting.is_empty() {
            self.waiting_bytes += window.bytes();
            self.waiting.push_back(window);
            self.release(work);
        } else {
            self.judge(&window, &stated, work);
        }
    }

    /// For a window that was cut short for lack of room. What it still yields is uncertain, and the rest is bad.
    pub fn describe_crowded(&mut self, window: &Window, work: &mut Work<'_>) {
        debug_assert!(work.waiting_bytes_max == 0 && self.waiting.is_empty(), "what follows is this window's alone");
        let length = window.end().since(window.time);
        if window.is_too_short() || length < CROWDED_WINDOW_MIN {
            return self.origin.describe_as_missing(window.time, length, work.out);
        }
        let first = work.out.len();
        self.describe(window, work);
        for feature in &mut work.out[first..] {
            feature.quality = match feature.quality {
                Quality::Good => Quality::Uncertain(Reason::Crowded),
                Quality::Bad(Reason::Resolution) => Quality::Bad(Reason::Crowded),
                other => other,
            };
        }
    }

    /// Judges the waiting windows whose speed has come, or that have run out of time or room.
    pub fn release(&mut self, work: &mut Work<'_>) {
        if self.waiting.is_empty() {
            return;
        }
        let newest = self.origin.machine.speed_sensor().and_then(|sensor| work.speeds.newest(sensor));
        while let Some(window) = self.waiting.pop_front() {
            let has_come = newest.is_some_and(|newest| newest >= window.span.max);
            let has_run_out = work.uptime >= window.until;
            if !has_come && !has_run_out && self.waiting_bytes <= work.waiting_bytes_max {
                return self.waiting.push_front(window);
            }
            if !has_come && has_run_out {
                self.gave_up_at = newest;
            }
            self.waiting_bytes -= window.bytes();
            let stated = self.origin.machine.stated_speed(window.span, work.speeds);
            self.judge(&window, &stated, work);
        }
        self.waiting.shrink_to_fit();
    }

    fn judge(&mut self, window: &Waiting, stated: &StatedSpeed, work: &mut Work<'_>) {
        if !window.follows {
            self.track = Track::default();
        }
        let mut features =
            Features { origin: &self.origin, time: window.span.min, signal: &window.signal, out: work.out };
        features.add_orders(work.analyser, stated, &mut self.track);
    }
}
