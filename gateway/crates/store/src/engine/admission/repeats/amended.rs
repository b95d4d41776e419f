//! Looking for repeats where a correction has been at work.
//!
//! The filters and caches know readings as they are stored, so they are passed by. A candidate repeats a reading that is
//! its sensor's after the corrections, either with the value that it has there or with the one that it came with. So a
//! reading that has been withdrawn, or moved to another sensor, can be sent again.

use std::io;

use millrace_model::Reading;

use super::lookup::within;
use super::{Candidate, Repeats, stored_key};
use crate::stream::{Amendments, Extent, Parts, Visitor};

struct Marking<'a, F> {
    /// One sensor's, sorted.
    candidates: &'a [Candidate],
    stored: &'a mut [bool],
    counts: F,
}

impl<F: Fn(&Reading) -> bool> Visitor<Reading> for Marking<'_, F> {
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        let mut near = [extent.times, extent.claims].into_iter().flat_map(|span| within(self.candidates, span));
        near.any(|candidate| !self.stored[candidate.index as usize])
    }

    fn visit(&mut self, readings: &[Reading]) {
        for reading in readings {
            let key = stored_key(reading);
            let onwards = &self.candidates[self.candidates.partition_point(|candidate| candidate.key < key)..];
            for candidate in onwards.iter().take_while(|candidate| candidate.key == key) {
                self.stored[candidate.index as usize] |= (self.counts)(reading);
            }
        }
    }
}

impl Repeats {
    /// As [`Repeats::find`], for candidates that an amendment may concern.
    pub fn find_amended(
        &mut self,
        parts: &Parts,
        amendments: &Amendments,
        candidates: &mut [Candidate],
        stored: &mut [bool],
    ) -> io::Result<()> {
        candidates.sort_unstable();
        let mut search = || {
            for part in parts.iter() {
                for candidates in candidates.chunk_by(|a, b| a.sensor == b.sensor) {
                    let sensor = candidates[0].sensor;
                    let stays = |it: &Reading| amendments.trace(sensor, *it).is_some_and(|(owner, _)| owner == sensor);
                    let mut as_stored = Marking { candidates, stored: &mut *stored, counts: stays };
                    if !as_stored.wants(&part.facts()) {
                        continue;
                    }
                    let outcome = self.scanner.scan_stored(part, sensor, &mut as_stored).and_then(|()| {
                        let mut as_amended = Marking { candidates, stored: &mut *stored, counts: |_: &Reading| true };
                        self.scanner.scan_amended(amendments, part, sensor, &mut as_amended)
                    });
                    match outcome {
                        // A segment evicted just now holds nothing that is retained.
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        other => other?,
                    }
                }
            }
            Ok(())
        };
        let outcome = search();
        self.scanner.rest();
        outcome
    }
}
