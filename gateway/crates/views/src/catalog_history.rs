//! Every version of the sensors' catalog rows, for a join that takes readings as columns.
//!
//! A reading meets its sensor's row as it was at the reading's offset. Such rows seldom change, so a run of readings
//! is cut where its sensor's did, and each piece is joined once.

use std::sync::Arc;

use millrace_model::{Body, Changelog, Kind, Kinds, Matcher, Offset, Reading, Selector, SensorInfo, SensorMap, Span};
use millrace_sql::Allowance;
use millrace_store::query::{QueryError, Reader};

use crate::error::SqlResult;

/// About what a version takes.
const VERSION_BYTES: usize = 400;

pub(super) struct CatalogHistory {
    /// By number, each sensor's versions and the offsets that they hold from, in order.
    versions: SensorMap<Vec<(Offset, Arc<SensorInfo>)>>,
    _allowance: Allowance,
}

impl CatalogHistory {
    /// Of the selected sensors, for the readings above `after` and up to `up_to`.
    pub fn read(
        reader: &Reader,
        selector: &Selector,
        (after, up_to): (Offset, Offset),
        mut allowance: Allowance,
    ) -> SqlResult<CatalogHistory> {
        let tables = reader.fold_at(after)?;
        if tables.offset > after {
            return Err(QueryError::Evicted { up_to: tables.offset }.into());
        }
        let matcher = Matcher::new(selector);
        let mut versions = SensorMap::<Vec<_>>::default();
        let mut count = 0;
        let mut found = Vec::from_iter(tables.sensors.iter().map(|row| (after, row.info.clone())));
        let mut reached = after;
        loop {
            for (offset, info) in found.drain(..).filter(|(_, info)| matcher.matches(&info.name)) {
                count += 1;
                match versions.get_mut(info.id.index()) {
                    Some(earlier) => earlier.push((offset, info)),
                    None => versions.insert(info.id.index(), vec![(offset, info)]),
                }
            }
            allowance.cover(count * VERSION_BYTES)?;
            if reached >= up_to {
                return Ok(CatalogHistory { versions, _allowance: allowance });
            }
            let stretch =
                reader.replay((reached, up_to), Kinds::of(&[Kind::Sensor]), (&|_| false, Span::ALL), |event| {
                    if let Body::Change(Changelog::Sensor(info)) = event.body {
                        found.push((event.offset, info));
                    }
                })?;
            reached = stretch.reached.max(reached + 1);
        }
    }

    /// Cuts a run, which is in offset order, and gives each piece with its version.
    pub fn pieces<'a>(
        &'a self,
        sensor: &'a SensorInfo,
        mut run: &'a [Reading],
    ) -> impl Iterator<Item = (&'a SensorInfo, &'a [Reading])> {
        let versions = self.versions.get(sensor.id.index()).map_or(&[][..], Vec::as_slice);
        std::iter::from_fn(move || {
            let offset = run.first()?.offset;
            let (earlier, later) = versions.split_at(versions.partition_point(|(from, _)| *from < offset));
            let until = later.first().map_or(Offset::MAX, |(from, _)| *from);
            let (piece, rest) = run.split_at(run.partition_point(|reading| reading.offset <= until));
            run = rest;
            // A reading is older than its sensor's first version only after a rename, or damage.
            Some((earlier.last().map_or(sensor, |(_, version)| version), piece))
        })
    }
}
