//! When to measure a flow's state. Measuring walks all of it, so a large one is measured rarely, unless it grows quickly.

/// It is measured again before it has grown by this share of itself, at the pace last seen.
const GROWTH_SHARE: u64 = 8;
/// A state that stands still may begin to grow.
const BYTES_PER_WORK_MIN: u64 = 64;
const WORK_BETWEEN_MIN: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct StateGauge {
    /// These two are as of the last measurement.
    work: u64,
    bytes: u64,
    due_at_work: u64,
}

impl StateGauge {
    pub fn is_due(&self, work: u64) -> bool {
        work >= self.due_at_work
    }

    pub fn note(&mut self, work: u64, bytes: u64) {
        let bytes_per_work = bytes.saturating_sub(self.bytes) / work.saturating_sub(self.work).max(1);
        let work_between = bytes / GROWTH_SHARE / bytes_per_work.max(BYTES_PER_WORK_MIN);
        *self = StateGauge { work, bytes, due_at_work: work + WORK_BETWEEN_MIN + work_between };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_state_is_caught_soon_after_it_passes_its_limit() {
        let limit = 64 << 20;
        for bytes_per_row in [10, 800, 20_000] {
            let mut gauge = StateGauge::default();
            let mut measurements = 0;
            while gauge.bytes <= limit {
                gauge.note(gauge.due_at_work, gauge.due_at_work * bytes_per_row);
                measurements += 1;
            }
            assert!(gauge.bytes < limit / 4 * 5 && measurements < 400, "{gauge:?} after {measurements}");
        }
    }
}
