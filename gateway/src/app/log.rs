//! The log, which may lose lines but never holds anybody up.
//!
//! Lines go into a bounded queue, and one thread writes them to stderr. If stderr is blocked, as by a pipe that nobody
//! reads, only that thread waits. What finds no room is counted, and the log says how much once it moves again.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};
use std::panic::PanicHookInfo;
use std::sync::Arc;
use std::time::Duration;

use millrace_status::{self as status, Throttle};
use parking_lot::{Condvar, Mutex};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const QUEUE_BYTES_MAX: usize = 256 << 10;
const FLUSH_WAIT_MAX: Duration = Duration::from_secs(2);

/// A device may be able to cause the same panic with every message.
static PANIC_LOG: Throttle = Throttle::new();

#[derive(Default)]
struct Lines {
    text: Vec<u8>,
    /// How many came after `text` and found no room.
    dropped: u64,
    is_being_written: bool,
}

impl Lines {
    fn is_empty(&self) -> bool {
        self.text.is_empty() && self.dropped == 0
    }
}

#[derive(Default)]
struct Queue {
    lines: Mutex<Lines>,
    changed: Condvar,
}

/// Each write is one whole entry of the log.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = self.lines.lock();
        if lines.text.len() < QUEUE_BYTES_MAX {
            lines.text.extend_from_slice(line);
        } else {
            lines.dropped += 1;
            status::count_lost_log_lines(1);
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Queue {
    /// Waits for lines, and writes all that there are.
    fn write_next(&self, out: &mut impl Write) {
        let mut lines = self.lines.lock();
        self.changed.wait_while(&mut lines, |lines| lines.is_empty());
        let taken = std::mem::replace(&mut *lines, Lines { is_being_written: true, ..Lines::default() });
        drop(lines);
        let mut text = taken.text;
        if taken.dropped > 0 {
            text.extend(format!("{} lines of the log were dropped, because it was not read\n", taken.dropped).bytes());
        }
        // Line by line, since a pipe that others write to keeps only short writes whole.
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            if out.write_all(line).is_err() {
                status::count_lost_log_lines(1);
            }
        }
        self.lines.lock().is_being_written = false;
        self.changed.notify_all();
    }

    /// Returns whether all was written in time.
    fn drain(&self, patience: Duration) -> bool {
        let is_pending = |lines: &mut Lines| lines.is_being_written || !lines.is_empty();
        !self.changed.wait_while_for(&mut self.lines.lock(), is_pending, patience).timed_out()
    }
}

/// Dropping it gives the last lines a moment to be written.
pub(super) struct Log(Arc<Queue>);

impl Log {
    /// Takes over `tracing` and the report of panics.
    pub fn start() -> io::Result<Log> {
        let queue = Arc::new(Queue::default());
        let for_writer = queue.clone();
        std::thread::Builder::new().name("log".to_owned()).spawn(move || {
            loop {
                for_writer.write_next(&mut io::stderr());
            }
        })?;
        let layer = tracing_subscriber::fmt::layer().with_writer(queue.clone()).with_ansi(io::stderr().is_terminal());
        // Its own errors would go straight to stderr.
        let layer = layer.with_target(false).log_internal_errors(false);
        let filter = filter(&std::env::var("MILLRACE_LOG").unwrap_or_default());
        tracing_subscriber::registry().with(layer).with(filter).init();
        std::panic::set_hook(Box::new(log_panic));
        Ok(Log(queue))
    }

    /// Returns whether stderr has taken every line. If not, writing to it would block.
    pub fn flush(&self) -> bool {
        self.0.drain(FLUSH_WAIT_MAX)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    let Some(suppressed) = PANIC_LOG.allow() else { return };
    let thread = std::thread::current();
    let location = panic.location().map(ToString::to_string).unwrap_or_default();
    let cause = panic.payload_as_str().unwrap_or_default();
    tracing::error!(?cause, suppressed, "thread '{}' panicked at {location}", thread.name().unwrap_or_default());
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        tracing::error!("stack backtrace:\n{backtrace}");
    }
}

/// Users name a module as the `millrace` library exports it, but its lines carry the name of the crate that holds it.
fn target_of(module: &str) -> String {
    let Some(path) = module.strip_prefix("millrace::") else { return module.to_owned() };
    match path.split("::").next().unwrap_or_default() {
        "app" | "cli" | "config" => module.to_owned(),
        "disk" | "stream" | "tables" | "engine" | "query" => format!("millrace_store::{path}"),
        "rules" | "vibration" => format!("millrace_derive::{path}"),
        "access" => format!("millrace_net::{path}"),
        _ => format!("millrace_{path}"),
    }
}

/// A word that is no level is taken for a module's name, so a misspelt level must not silence all other modules.
fn filter(wanted: &str) -> Targets {
    let filter = Some(wanted).filter(|wanted| !wanted.is_empty()).and_then(|wanted| wanted.parse::<Targets>().ok());
    let filter = filter.unwrap_or_default();
    let level = filter.default_level().unwrap_or(LevelFilter::INFO);
    let filter = Targets::from_iter(filter.iter().map(|(module, level)| (target_of(module), level)));
    // tokio-modbus logs a line for each byte of a corrupt frame, and rskafka and async-opcua one for each attempt to
    // connect. The edges report the same faults, rate-limited.
    let quiet = ["tokio_modbus::codec", "rskafka", "opcua"];
    filter.with_default(level).with_targets(quiet.map(|quiet| (quiet, LevelFilter::OFF)))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn the_log_is_as_detailed_as_asked_and_a_misspelt_level_hides_nothing() {
        for (wanted, module, last) in [
            ("", "millrace_http", Some(Level::INFO)),
            ("warn", "millrace_http", Some(Level::WARN)),
            ("warning", "millrace_http", Some(Level::INFO)),
            ("millrace=loud", "millrace_http", Some(Level::INFO)),
            ("warn,millrace::modbus=debug", "millrace_modbus::link", Some(Level::DEBUG)),
            ("warn,millrace::engine=debug", "millrace_store::engine::recovery", Some(Level::DEBUG)),
            ("warn,millrace::engine=debug", "millrace_store::disk", Some(Level::WARN)),
            ("warn,millrace=debug", "millrace_mqtt", Some(Level::DEBUG)),
            ("debug", "rskafka::client", None),
        ] {
            let mut levels = [Level::TRACE, Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR].into_iter();
            assert_eq!(levels.find(|level| filter(wanted).would_enable(module, level)), last, "{wanted}");
        }
    }

    #[test]
    fn lines_that_nobody_reads_are_bounded_and_counted_and_the_log_goes_on() {
        let queue = Queue::default();
        let line = [[b'x'; 1023].as_slice(), b"\n"].concat();
        for _ in 0..QUEUE_BYTES_MAX / line.len() + 7 {
            (&queue).write_all(&line).unwrap();
        }
        assert!(!queue.drain(Duration::ZERO));
        assert!(status::lost_log_lines() >= 7);

        let mut written = Vec::new();
        queue.write_next(&mut written);
        (&queue).write_all(b"later\n").unwrap();
        queue.write_next(&mut written);
        assert_eq!(&written[QUEUE_BYTES_MAX..], b"7 lines of the log were dropped, because it was not read\nlater\n");
        assert!(queue.drain(Duration::ZERO));
    }
}
