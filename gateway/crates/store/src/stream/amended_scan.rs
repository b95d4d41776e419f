//! Scanning a sensor's readings as its amendments leave them.
//!
//! They may be stored under several sensors. Each of those is scanned in turn, and the visitor is shown what traces to
//! its sensor. An amendment changes no time and no offset, so a column's bounds hold as they are. Its values do not.

use std::io;
use std::ops::RangeInclusive;

use millrace_model::{Offset, SensorId, Time};

use super::amendments::{Amendments, Effect};
use super::outline::Extent;
use super::parts::Part;
use super::scan::{Scanned, Scanner, Visitor};

/// Readings of several origins are put in order so many offsets at a time, which takes 6 MiB at most.
const MERGED_OFFSETS_MAX: u64 = 1 << 17;

/// Stands between the columns of `origin` and the visitor of `sensor`.
struct Amending<'a, T, V> {
    visitor: &'a mut V,
    lineage: &'a Amendments,
    sensor: SensorId,
    origin: SensorId,
    offsets: RangeInclusive<Offset>,
    /// Whether `traced` waits for the other origins' readings.
    merges: bool,
    traced: Vec<T>,
}

impl<T, V> Amending<'_, T, V> {
    fn may_lead_to_sensor(&self, extent: &Extent) -> bool {
        let mut steps = self.lineage.of(self.origin).iter().filter(|step| step.may_cover(extent)).peekable();
        if steps.peek().is_some_and(|first| first.effect == Effect::Withdraw && first.covers_all(extent)) {
            return false;
        }
        self.origin == self.sensor || steps.any(|step| step.effect.target().is_some())
    }
}

impl<T: Scanned, V: Visitor<T>> Visitor<T> for Amending<'_, T, V> {
    const NEWEST_FIRST: bool = V::NEWEST_FIRST;
    const IN_OFFSET_ORDER: bool = V::IN_OFFSET_ORDER;

    fn wants(&mut self, extent: &Extent) -> bool {
        let is_due = extent.first <= *self.offsets.end() && extent.last >= *self.offsets.start();
        is_due && self.visitor.wants(extent) && self.may_lead_to_sensor(extent)
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        self.offsets.contains(&offset) && self.visitor.keeps(offset, time)
    }

    fn visit(&mut self, entries: &[T]) {
        let extent = Extent::of(entries);
        let near = self.lineage.filtered(|step| step.may_cover(&extent));
        let (origin, sensor) = (self.origin, self.sensor);
        let trace = |reading| near.trace(origin, reading).filter(|(owner, _)| *owner == sensor).map(|(_, it)| it);
        self.traced.extend(entries.iter().filter_map(|entry| entry.amended(trace)));
        if !self.merges {
            self.visitor.visit(&self.traced);
            self.traced.clear();
        }
    }
}

impl Scanner {
    /// As [`Scanner::scan`], under these amendments.
    pub fn scan_amended<T: Scanned, V: Visitor<T>>(
        &mut self,
        amendments: &Amendments,
        part: Part<'_>,
        sensor: SensorId,
        visitor: &mut V,
    ) -> io::Result<()> {
        let facts = part.facts();
        let lineage = &amendments.lineage(sensor, |step| step.may_cover(&facts));
        if lineage.is_empty() {
            return self.scan_stored(part, sensor, visitor);
        }

        let origins = lineage.origins(sensor);
        let merges = V::IN_OFFSET_ORDER && origins.len() > 1;
        let stride = if merges { MERGED_OFFSETS_MAX } else { facts.last - facts.first + 1 };
        let mut amending =
            Amending { visitor, lineage, sensor, origin: sensor, offsets: 0..=0, merges, traced: Vec::new() };
        for window in 0..=(facts.last - facts.first) / stride {
            let first = facts.first + window * stride;
            amending.offsets = first..=first + (stride - 1);
            for &origin in &origins {
                amending.origin = origin;
                self.scan_stored(part, origin, &mut amending)?;
            }
            if !amending.traced.is_empty() {
                amending.traced.sort_by_key(T::offset);
                amending.visitor.visit(&amending.traced);
                amending.traced.clear();
            }
        }
        Ok(())
    }
}
