//! Keeps a fault that repeats from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const BURST: u32 = 5;
const WINDOW: Duration = Duration::from_secs(60);

/// Lets five log lines through a minute.
#[derive(Debug, Default)]
pub struct Throttle(Mutex<Window>);

#[derive(Debug, Default)]
struct Window {
    started: Option<Instant>,
    lines: u32,
    suppressed: u64,
}

impl Throttle {
    pub const fn new() -> Throttle {
        Throttle(Mutex::new(Window { started: None, lines: 0, suppressed: 0 }))
    }

    /// If a line may be written now, how many were held back since the last.
    pub fn allow(&self) -> Option<u64> {
        let mut window = self.0.lock();
        if window.started.is_none_or(|started| started.elapsed() >= WINDOW) {
            (window.started, window.lines) = (Some(Instant::now()), 0);
        }
        if window.lines == BURST {
            window.suppressed += 1;
            return None;
        }
        window.lines += 1;
        Some(std::mem::take(&mut window.suppressed))
    }
}
