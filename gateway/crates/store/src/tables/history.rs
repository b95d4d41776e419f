//! The tables that grow with time, hourly rows and alert transitions, as a piece on its way to a file.

use std::sync::Arc;

use super::floors::Floors;
use super::packed::PackedHours;
use crate::stream::{get_change, put_change};
use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{AlertEvent, Changelog, Offset};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Each is a part of its hour, to be merged with the other parts.
    pub hours: PackedHours,
    pub alerts: Vec<(Offset, Arc<AlertEvent>)>,
}

impl History {
    /// About what a stored row takes, for planning.
    pub const HOUR_ROW_BYTES: u64 = 32;
    pub const ALERT_ROW_BYTES: u64 = 600;

    pub fn merge(&mut self, later: History) {
        self.alerts.extend(later.alerts);
        self.hours = PackedHours::merged(vec![std::mem::take(&mut self.hours), later.hours]);
    }

    pub fn cut(&mut self, floors: &Floors) {
        if floors.dropped().next().is_some() {
            self.hours = self.hours.filtered(|hour| floors.keeps(hour));
        }
        self.alerts.retain(|(offset, _)| *offset > floors.alerts_offset);
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        self.hours.put(out);
        out.count(self.alerts.len());
        for (offset, event) in &self.alerts {
            out.varint(*offset);
            put_change(&Changelog::Alert(event.clone()), out);
        }
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<History> {
        let hours = PackedHours::get(input)?;
        let alerts = input.list(|input| match (input.varint()?, get_change(input)?) {
            (offset, Changelog::Alert(event)) => Ok((offset, event)),
            _ => Err(Corrupt),
        })?;
        Ok(History { hours, alerts })
    }
}
