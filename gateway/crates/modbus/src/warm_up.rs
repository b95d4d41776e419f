//! Finds out whether a device ignores what it is asked just after connecting, as some dongles do.
//!
//! A timeout costs the connection, so such a device would never be read. A unit that was silent on a young connection
//! is therefore asked next when the connection has aged. A dead unit looks the same, so nothing waits on a link whose
//! other end is known to answer at once.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

const WARM_UP: Duration = Duration::from_secs(2);
/// An answer to a request made this soon shows that the other end needs no time.
const PROMPT: Duration = Duration::from_millis(200);
/// The other end may be replaced, so its promptness is believed only for this long.
const PROMPTNESS_LASTS: Duration = Duration::from_secs(600);
/// The unit may merely have been dead for a while. After this many waits it is asked at once again.
const WAITS_MAX: u32 = 100;

#[derive(Default)]
pub struct WarmUp {
    answered_promptly_at: Option<Instant>,
    /// The units to wait for, each with the number of waits that it has left.
    slow_units: BTreeMap<u8, u32>,
}

impl WarmUp {
    /// How long to wait before asking a unit, on a connection of that age.
    pub fn take_wait(&mut self, unit_id: u8, age: Duration) -> Duration {
        match self.slow_units.get_mut(&unit_id) {
            Some(waits_left @ 1..) if age < WARM_UP => {
                *waits_left -= 1;
                WARM_UP - age
            }
            _ => Duration::ZERO,
        }
    }

    pub fn suspects(&self, unit_id: u8) -> bool {
        self.slow_units.contains_key(&unit_id)
    }

    /// `age` is the connection's when the request was made.
    pub fn note_answer(&mut self, age: Duration) {
        if age < PROMPT {
            self.answered_promptly_at = Some(Instant::now());
            self.slow_units.clear();
        }
    }

    pub fn note_silence(&mut self, unit_id: u8, age: Duration) {
        let is_prompt = self.answered_promptly_at.is_some_and(|at| at.elapsed() < PROMPTNESS_LASTS);
        if age < WARM_UP && !is_prompt {
            self.slow_units.insert(unit_id, WAITS_MAX);
        }
    }
}
