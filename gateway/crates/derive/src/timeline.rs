//! One sensor's time as its rules see it: a time that never steps back and never stands still.
//!
//! Rules measure delays and windows in event time, and pass over late readings. Either would let a wrong clock
//! switch them off. So a timeline follows event time while that is credible, and the monotonic clock across each error:
//!
//! | The readings | Are taken for | And are |
//! |---|---|---|
//! | are dated on arrival, and the system clock has stepped | the present | judged |
//! | keep one time | a frozen clock | judged |
//! | return from a time ahead, or from one that was not believed | a clock that is right again | judged |
//! | stay behind the newest, and keep pace with the monotonic clock | a clock that was set back | judged, from the third message |
//! | are behind the newest in any other way | late | not judged |
//!
//! It changes no stored time, and has no say in `latest`.

use std::time::Duration;

use millrace_model::{Reading, Time};

use super::Moment;

/// Clocks that differ by less than this agree. It allows for times in whole seconds.
const JITTER: Duration = Duration::from_secs(1);
/// The same for the system clock. Arrivals are kept to the millisecond.
const ARRIVAL_JITTER: Duration = Duration::from_millis(2);
/// A reading dated more than this after its arrival is ahead.
const AHEAD: Duration = Duration::from_secs(5);
/// A reading dated at most this long before its arrival is of the present. A feature is as old as its window is long.
const PRESENT: Duration = Duration::from_secs(60);
/// A clock that is ahead for more readings than this is taken to be set that way.
const EXCURSION_READINGS_MAX: u8 = 3;
/// It takes this many messages, over this long, to tell a wrong clock from a straggler or a corrected value.
const PROOF_MESSAGES: u32 = 3;
const PROOF_TIME: Duration = Duration::from_secs(2);
/// A device's clock runs slow by one part in this at worst.
const DRIFT_PARTS: u32 = 1000;

/// How a reading came in.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub now: Moment,
    /// The number of its message.
    pub message: u64,
    pub is_backfill: bool,
    /// Whether it became its sensor's latest.
    pub is_latest: bool,
}

/// Where a reading lies on its timeline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    /// Since the timeline began. Delays and windows are measured in this.
    pub elapsed: Duration,
    /// About the uptime at which it was measured, which compares across sensors whose clocks disagree.
    pub measured: Duration,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    /// The last reading that was not late.
    front: Option<Reading>,
    front_is_dated_on_arrival: bool,
    /// The uptime at which the front arrived.
    heard: Duration,
    position: Position,
    stamp: Stamp,
    excursion: Option<Excursion>,
    late: Option<Box<LateRun>>,
}

/// When the front's time was first seen, and in how many readings since.
#[derive(Clone, Copy, Debug)]
struct Stamp {
    elapsed: Duration,
    uptime: Duration,
    readings: u32,
}

/// The newest readings are ahead, or their times were not believed.
#[derive(Clone, Copy, Debug)]
struct Excursion {
    /// The time of the reading before them.
    left_at: Option<Time>,
    readings_ahead: u8,
}

/// Messages that brought nothing but late readings.
#[derive(Clone, Copy, Debug)]
struct LateRun {
    messages: u32,
    last_message: u64,
    /// The reading that the pace is measured from, and how many messages ago it came.
    from_time: Time,
    from_uptime: Duration,
    messages_measured: u32,
}

impl Timeline {
    /// `latest` is the sensor's reading from before the timeline began.
    pub fn new(latest: Option<Reading>, now: Moment) -> Timeline {
        let mut timeline = Timeline {
            front: None,
            front_is_dated_on_arrival: false,
            heard: now.uptime,
            position: Position { elapsed: Duration::ZERO, measured: now.uptime },
            stamp: Stamp { elapsed: Duration::ZERO, uptime: now.uptime, readings: 1 },
            excursion: None,
            late: None,
        };
        if let Some(reading) = latest {
            timeline.note_excursion(&reading, now);
            timeline.front = latest;
        }
        timeline
    }

    /// The last reading that was not late.
    pub fn front(&self) -> Option<Reading> {
        self.front
    }

    /// Of the front.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The present by the sensor's clock, which is taken to have run on since it was last heard.
    pub fn present(&self, uptime: Duration) -> Option<Time> {
        Some(self.front?.time.plus(uptime.saturating_sub(self.heard)))
    }

    /// Where a reading measured at that uptime would lie.
    pub fn position_at(&self, uptime: Duration) -> Position {
        Position { elapsed: self.position.elapsed + uptime.saturating_sub(self.heard), measured: uptime }
    }

    /// How many messages running have brought only late readings.
    pub fn late_messages(&self) -> u32 {
        self.late.as_ref().map_or(0, |run| run.messages)
    }

    /// Takes in a reading. `None` if it is late.
    pub fn place(&mut self, reading: &Reading, arrival: Arrival) -> Option<Position> {
        let is_current = arrival.is_latest || (!arrival.is_backfill && self.follows_front(reading, arrival.now));
        if !is_current {
            if arrival.is_backfill {
                return None;
            }
            let run = self.late.get_or_insert_with(|| Box::new(LateRun::new(reading.time, arrival)));
            let clock_was_set_back = run.extend(reading.time, arrival);
            if !clock_was_set_back {
                return None;
            }
        }
        self.advance(reading, arrival.now);
        Some(self.position)
    }

    /// Whether a reading that did not become the latest is the sensor's newest all the same.
    fn follows_front(&self, reading: &Reading, now: Moment) -> bool {
        let Some(front) = self.front else { return true };
        if reading.time >= front.time {
            return true;
        }
        if is_ahead(reading.time, now) {
            return false;
        }
        let is_present = now.arrived.since(reading.time) <= PRESENT;
        match self.excursion {
            Some(excursion) if excursion.readings_ahead > EXCURSION_READINGS_MAX => false,
            Some(excursion) => excursion.left_at.map_or(is_present, |left_at| reading.time >= left_at),
            // The front was not ahead when it came. If it is now, the system clock has stepped back.
            None => is_present && is_ahead(front.time, now),
        }
    }

    fn advance(&mut self, reading: &Reading, now: Moment) {
        let waited = now.uptime.saturating_sub(self.stamp.uptime);
        let before = self.position;
        let is_dated_on_arrival = reading.is_dated_on_arrival(now.arrived);
        match self.front {
            Some(front) if front.time == reading.time => {
                self.stamp.readings = self.stamp.readings.saturating_add(1);
                let may_be_correction = !is_dated_on_arrival && self.stamp.readings < PROOF_MESSAGES;
                let is_frozen = waited >= PROOF_TIME && !may_be_correction;
                if is_frozen {
                    self.position.elapsed += now.uptime.saturating_sub(self.heard);
                }
            }
            front => {
                let step = front.map_or(Duration::ZERO, |front| self.step(&front, reading, waited, now));
                self.position.elapsed = before.elapsed.max(self.stamp.elapsed.saturating_add(step));
                self.stamp = Stamp { elapsed: self.position.elapsed, uptime: now.uptime, readings: 1 };
            }
        }
        self.position.measured = if is_dated_on_arrival {
            now.uptime
        } else {
            // A backlog arrives at once, but was not measured at once.
            debug_assert!(self.position.elapsed >= before.elapsed, "a timeline never steps back");
            let step = self.position.elapsed - before.elapsed;
            now.uptime.min(before.measured + step + step / DRIFT_PARTS)
        };
        self.note_excursion(reading, now);
        self.front = Some(*reading);
        self.front_is_dated_on_arrival = is_dated_on_arrival;
        self.heard = self.heard.max(now.uptime);
        self.late = None;
    }

    /// How much time passed between two readings that arrived `waited` apart.
    fn step(&self, front: &Reading, reading: &Reading, waited: Duration, now: Moment) -> Duration {
        if reading.time < front.time {
            return waited;
        }
        let dated_apart = reading.time.since(front.time);
        let by_system_clock = self.front_is_dated_on_arrival && reading.is_dated_on_arrival(now.arrived);
        let disbelieved = front.claimed.is_some() || reading.claimed.is_some();
        let jumped_ahead = self.excursion.is_none() && is_ahead(reading.time, now);
        let disagreement = dated_apart.abs_diff(waited);
        let system_clock_stepped = by_system_clock && disagreement > ARRIVAL_JITTER;
        let device_clock_stepped = (disbelieved || jumped_ahead) && disagreement > JITTER;
        if system_clock_stepped || device_clock_stepped { waited } else { dated_apart }
    }

    /// To be called before `reading` becomes the front.
    fn note_excursion(&mut self, reading: &Reading, now: Moment) {
        let is_ahead = is_ahead(reading.time, now);
        if !is_ahead && reading.claimed.is_none() {
            self.excursion = None;
            return;
        }
        let left_at = self.front.map(|front| front.time);
        let excursion = self.excursion.get_or_insert(Excursion { left_at, readings_ahead: 0 });
        excursion.readings_ahead = excursion.readings_ahead.saturating_add(is_ahead.into());
    }
}

fn is_ahead(time: Time, now: Moment) -> bool {
    now.arrived >= Time::GATEWAY_CLOCK_MIN && time.since(now.arrived) > AHEAD
}

impl LateRun {
    fn new(time: Time, arrival: Arrival) -> LateRun {
        LateRun {
            messages: 1,
            last_message: arrival.message,
            from_time: time,
            from_uptime: arrival.now.uptime,
            messages_measured: 1,
        }
    }

    /// Takes in a late reading. Returns whether the run has proved to be live: a backlog comes faster than it was
    /// measured, and stragglers come in no order.
    fn extend(&mut self, time: Time, arrival: Arrival) -> bool {
        if arrival.message == self.last_message {
            return false;
        }
        self.last_message = arrival.message;
        self.messages = self.messages.saturating_add(1);
        self.messages_measured = self.messages_measured.saturating_add(1);
        let waited = arrival.now.uptime.saturating_sub(self.from_uptime);
        if time >= self.from_time {
            if self.messages_measured < PROOF_MESSAGES || waited < PROOF_TIME {
                return false;
            }
            let dated_apart = time.since(self.from_time);
            let is_frozen = dated_apart.is_zero();
            let keeps_pace = dated_apart.abs_diff(waited) <= JITTER.max(waited / 4);
            if is_frozen || keeps_pace {
                return true;
            }
        }
        *self = LateRun { messages: self.messages, ..LateRun::new(time, arrival) };
        false
    }
}
