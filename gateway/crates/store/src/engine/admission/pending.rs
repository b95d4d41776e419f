//! The events that have been admitted since the last commit.
//!
//! They have the offsets after `after`, up to `last`, and become one frame of the log. A savepoint lets the writer take
//! back the events of one job that has panicked, and keep those of the jobs before it.

use millrace_model::Offset;

use crate::stream::{FrameBuilder, FrameMark, WaveFile};

#[derive(Debug)]
pub struct PendingFrame {
    pub frame: FrameBuilder,
    /// The offset of the last committed event.
    pub after: Offset,
    /// The offset of the last admitted event.
    pub last: Offset,
    /// An alert is committed at once.
    pub has_alert: bool,
    pub has_samples: bool,
    pub has_backfill: bool,
}

/// A place in a pending frame, and in the waveform file that holds its samples.
pub struct Savepoint {
    frame: FrameMark,
    last: Offset,
    has_alert: bool,
    has_samples: bool,
    /// `None` if no waveform file had been begun.
    sample_bytes: Option<u64>,
}

impl PendingFrame {
    pub fn new(after: Offset) -> PendingFrame {
        PendingFrame {
            frame: FrameBuilder::new(after),
            after,
            last: after,
            has_alert: false,
            has_samples: false,
            has_backfill: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.last == self.after
    }

    pub fn savepoint(&self, waves: Option<&WaveFile>) -> Savepoint {
        Savepoint {
            frame: self.frame.mark(),
            last: self.last,
            has_alert: self.has_alert,
            has_samples: self.has_samples,
            sample_bytes: waves.map(WaveFile::waiting_bytes),
        }
    }

    /// Takes back the events and samples since the savepoint. There has been no commit in between.
    pub fn roll_back(&mut self, savepoint: Savepoint, waves: &mut Option<WaveFile>) {
        assert!(savepoint.last >= self.after, "a committed event cannot be taken back");
        self.frame.cut_back(savepoint.frame);
        self.last = savepoint.last;
        self.has_alert = savepoint.has_alert;
        self.has_samples = savepoint.has_samples;
        match (waves.as_mut(), savepoint.sample_bytes) {
            (Some(file), Some(bytes)) => file.cut_back(bytes),
            _ => *waves = None,
        }
    }
}
