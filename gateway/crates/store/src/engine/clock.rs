//! Which time a reading is kept under, when the device's clock or the gateway's may be wrong.
//!
//! A device's time is believed unless it is before 2000 or more than `max_future` ahead. Otherwise the reading takes the
//! present, and keeps what the device claimed. While the gateway's clock is not set, the present is counted on from the
//! last known time by the monotonic clock.

use std::time::Duration;

use millrace_derive::Moment;
use millrace_model::{Quality, Reason, Time};

/// A step ahead of more than this is a leap, and no mere correction.
const LEAP: Duration = Duration::from_secs(3600);
/// For how long a leap is taken to be possibly wrong.
const LEAP_DOUBTED: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub time: Time,
    /// The device's time, if it was not believed.
    pub claimed: Option<Time>,
    /// Whether a wrong clock had a part in it.
    pub doubtful: bool,
}

impl Timing {
    /// A reading with a doubtful time is uncertain, unless it is bad already.
    pub fn qualify(&self, quality: Quality) -> Quality {
        if self.doubtful && !quality.is_bad() { Quality::Uncertain(Reason::Clock) } else { quality }
    }
}

#[derive(Debug)]
pub struct Clock {
    max_future: Duration,
    /// The last moment at which the time was known.
    known: Moment,
    /// The best guess at the present.
    present: Time,
    is_set: bool,
    /// The last moment before a leap ahead that is still doubted.
    before_leap: Option<Moment>,
}

/// Arrival times are kept to the millisecond: finer digits are noise that would cost ten bits a reading.
pub fn whole_millis(time: Time) -> Time {
    Time(time.0.div_euclid(1_000_000) * 1_000_000)
}

/// The time at `now` by the clock of an earlier moment.
fn counted_on(earlier: Moment, now: Moment) -> Time {
    earlier.arrived.plus(now.uptime.saturating_sub(earlier.uptime))
}

impl Clock {
    pub fn new(last_arrival: Time, now: Moment, max_future: Duration) -> Clock {
        // Until the clock is set, time goes on from where the stream ended.
        let after_last_arrival = last_arrival.plus(Duration::from_millis(1));
        let arrived = after_last_arrival.max(now.arrived.min(Time::GATEWAY_CLOCK_MIN));
        Clock { max_future, known: Moment { arrived, ..now }, present: arrived, is_set: false, before_leap: None }
    }

    pub fn advance(&mut self, now: Moment) {
        self.before_leap.take_if(|before| now.uptime >= before.uptime + LEAP_DOUBTED);
        if self.is_set && now.arrived > counted_on(self.known, now).plus(LEAP) {
            self.before_leap.get_or_insert(self.known);
        }
        self.is_set = now.arrived >= Time::GATEWAY_CLOCK_MIN;
        if self.is_set {
            self.known = now;
        }
        self.present = whole_millis(counted_on(self.known, now));
    }

    /// The earliest that it may be. Ages measured from this are not stretched by a recent leap of the clock.
    pub fn earliest_present(&self, now: Moment) -> Time {
        self.before_leap.map_or(now.arrived, |before| counted_on(before, now).min(now.arrived))
    }

    #[inline]
    pub fn time(&self, given: Option<Time>) -> Timing {
        match given {
            Some(time) if self.believes(time) => Timing { time, claimed: None, doubtful: false },
            claimed => Timing { time: self.present, claimed, doubtful: claimed.is_some() || !self.is_set },
        }
    }

    #[inline]
    fn believes(&self, time: Time) -> bool {
        time >= Time::DEVICE_CLOCK_MIN
            && (time <= self.present || !self.is_set || time <= self.present.plus(self.max_future))
    }
}
