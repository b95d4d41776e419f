//! How `views_size` is shared out, and what a view says when its share is too small for its RETENTION.
//!
//! While all fit, nothing is dropped. Then the largest view loses its oldest windows, so a small one is never crowded out.

use std::time::Duration;

use millrace_model::Time;
use millrace_model::settings::{Period, Size};

use crate::file_writer::FileWriter;
use crate::layout::FileResult;
use crate::running::RunningView;

/// For the pages that redb needs however little it holds.
const FILE_OVERHEAD_BYTES: u64 = 128 << 10;
/// Below this, a view's size says more about whole pages than about its rows.
const FORECAST_BYTES_MIN: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    pub views_size: u64,
}

/// What a view has in the file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    pub row_bytes: u64,
    /// The starts of its oldest and its newest window.
    pub starts: (Time, Time),
    /// Whether it is for lack of room that it has no older one.
    pub is_trimmed: bool,
    pub retention_ns: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Shortage {
    pub message: String,
    /// Whether windows that its RETENTION asks for are being dropped.
    pub breaks_retention: bool,
}

impl Room {
    /// What rows and states may add up to. The rest is for redb's own pages, and for the blocks that are being replaced.
    pub fn bytes_max(self) -> u64 {
        (self.views_size / 8 * 7).saturating_sub(FILE_OVERHEAD_BYTES).max(self.views_size / 3)
    }

    /// By one transaction.
    pub fn replaced_bytes_max(self) -> u64 {
        (self.views_size / 32).max(FILE_OVERHEAD_BYTES / 2)
    }

    /// What the views that run may take, beside those that have stopped and keep their rows.
    pub fn beside(self, stopped_bytes: u64) -> u64 {
        match self.bytes_max().checked_sub(stopped_bytes) {
            Some(rest) => rest.max(self.bytes_max() / 8),
            // views_size has been lowered, and only a view that runs can be cut to fit.
            None => self.bytes_max() / 2,
        }
    }

    /// `used_bytes` is what all views take.
    pub fn shortage(self, holding: Holding, used_bytes: u64) -> Option<Shortage> {
        let Holding { row_bytes, starts: (oldest, newest), is_trimmed, retention_ns } = holding;
        let size = Size(self.views_size);
        // With plenty of room left, the loss is a thing of the past.
        let is_losing = is_trimmed && used_bytes > self.bytes_max() / 3 * 2;
        let loss = format!("views_size ({size}) is full, so the windows before {oldest} have been dropped");
        let Some(retention_ns) = retention_ns else {
            return is_losing.then_some(Shortage { message: loss, breaks_retention: false });
        };

        let retention = Duration::from_nanos(retention_ns.unsigned_abs());
        let growth = retention.div_duration_f64(newest.since(oldest).max(Duration::from_nanos(1)));
        let needed_bytes = used_bytes.saturating_sub(row_bytes) as f64 + row_bytes as f64 * growth;
        let needed = Size(((needed_bytes + FILE_OVERHEAD_BYTES as f64) * 8.0 / 7.0) as u64);
        let need = format!("its RETENTION of {} needs a views_size of about {needed}", Period(retention));
        if is_losing {
            return Some(Shortage { message: format!("{loss}: {need}"), breaks_retention: true });
        }
        let is_foreseen = row_bytes >= FORECAST_BYTES_MIN
            && oldest < newest
            && growth > 1.0
            && needed_bytes > self.bytes_max() as f64;
        is_foreseen
            .then(|| Shortage { message: format!("at its present pace, {need}, not {size}"), breaks_retention: false })
    }
}

/// Drops the largest view's oldest windows until all fit in `bytes_max`.
///
/// Returns what each view's rows then take. `None` is for a view that had nothing left to drop, and is gone from the file.
pub(super) fn make_fit(
    views: &mut [RunningView],
    writer: &mut FileWriter<'_>,
    bytes_max: u64,
) -> FileResult<Vec<Option<u64>>> {
    let sizes = views.iter().map(|running| writer.row_bytes(running.view.id).map(Some));
    let mut sizes = sizes.collect::<FileResult<Vec<_>>>()?;
    loop {
        // With its state, its index, and its rows alone.
        let totals = sizes
            .iter()
            .enumerate()
            .filter_map(|(index, size)| size.map(|rows| (rows + views[index].state_room(), index, rows)));
        let excess = totals.clone().map(|(bytes, ..)| bytes).sum::<u64>().saturating_sub(bytes_max);
        let Some((_, index, row_bytes)) = totals.max().filter(|_| excess > 0) else { return Ok(sizes) };
        let largest = &mut views[index];
        let id = largest.view.id;
        // A quarter at a time, since another view may then be the largest.
        sizes[index] = if let Some(cutoff) = writer.cutoff_to_free(id, excess.min(row_bytes / 4))? {
            largest.trim_to(cutoff);
            writer.drop_windows(id, Time::MIN..cutoff)?;
            Some(writer.row_bytes(id)?)
        } else {
            largest.view.visible.lock().withdraw();
            writer.drop_view(id)?;
            None
        };
    }
}
