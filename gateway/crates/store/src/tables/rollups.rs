//! The tables that grow with time, hourly rows and alert transitions, as a piece on its way to a file.
//!
//! A piece holds what was folded between two offsets. A checkpoint carries one into redb, and the base and its archives
//! hold those of evicted events.

use std::sync::Arc;

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{AlertEvent, Changelog, Offset};

use super::cutoff::RetentionCutoff;
use super::packed::PackedHours;
use crate::stream::{Amendments, get_change, put_change};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollups {
    /// Each is a part of its hour, to be merged with the other parts.
    pub hours: PackedHours,
    /// They apply to the hours of earlier pieces, before this one's are added. A base or an archive holds none.
    pub amendments: Amendments,
    pub alerts: Vec<(Offset, Arc<AlertEvent>)>,
}

impl Rollups {
    /// About what a stored row takes, for planning.
    pub const HOUR_ROW_BYTES: u64 = 32;
    pub const ALERT_ROW_BYTES: u64 = 600;

    pub fn merge(&mut self, later: Rollups) {
        self.alerts.extend(later.alerts);
        self.hours = PackedHours::merged(vec![self.hours.amended(&later.amendments, 0), later.hours]);
    }

    pub fn cut(&mut self, cutoff: &RetentionCutoff) {
        if cutoff.dropped().next().is_some() {
            self.hours = self.hours.filtered(|hour| cutoff.keeps(hour));
        }
        self.alerts.retain(|(offset, _)| *offset > cutoff.alerts_offset);
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        self.hours.put(out);
        out.count(self.alerts.len());
        for (offset, event) in &self.alerts {
            out.varint(*offset);
            put_change(&Changelog::Alert(event.clone()), out);
        }
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<Rollups> {
        let hours = PackedHours::get(input)?;
        let alerts = input.list(|input| match (input.varint()?, get_change(input)?) {
            (offset, Changelog::Alert(event)) => Ok((offset, event)),
            _ => Err(Corrupt),
        })?;
        Ok(Rollups { hours, alerts, amendments: Amendments::default() })
    }
}
