//! The events that have been admitted since the last commit.

use millrace_model::Offset;

use crate::stream::{FrameBuilder, FrameMark, WaveFile};

#[derive(Debug)]
pub struct PendingFrame {
    pub frame: FrameBuilder,
    /// The offset of the last committed event.
    pub after: Offset,
    pub last: Offset,
    pub has_alert: bool,
    pub has_samples: bool,
}

/// A place in a draft, and in the waveform file that holds its samples.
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
        PendingFrame { frame: FrameBuilder::new(after), after, last: after, has_alert: false, has_samples: false }
    }

    pub fn is_empty(&self) -> bool {
        self.last == self.after
    }

    pub fn mark(&self, waves: Option<&WaveFile>) -> Savepoint {
        Savepoint {
            frame: self.frame.mark(),
            last: self.last,
            has_alert: self.has_alert,
            has_samples: self.has_samples,
            sample_bytes: waves.map(WaveFile::waiting_bytes),
        }
    }

    /// Takes back the events and samples since the mark. There has been no commit in between.
    pub fn cut_back(&mut self, mark: Savepoint, waves: &mut Option<WaveFile>) {
        assert!(mark.last >= self.after, "a committed event cannot be taken back");
        self.frame.cut_back(mark.frame);
        self.last = mark.last;
        self.has_alert = mark.has_alert;
        self.has_samples = mark.has_samples;
        match (waves.as_mut(), mark.sample_bytes) {
            (Some(file), Some(bytes)) => file.cut_back(bytes),
            _ => *waves = None,
        }
    }
}
