//! Checkpoints: the fold's changes go into the table file, and rollups are cut to their share of the budget.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::keeper::{Keeper, closed};
use crate::derive::Moment;
use crate::model::{Offset, Time};
use crate::tables::{Checkpoint, Floors, History, TableError, TableSnapshot};

/// A checkpoint follows each sealing. This one is for a quiet gateway, whose log takes weeks to fill.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(900);
const FRESH_ALERTS_MAX: usize = 512;

impl Keeper {
    pub(super) fn checkpoint_is_due(&self, now: Moment) -> bool {
        self.published.read().is_some_and(|state| {
            let tables = &state.tables;
            tables.fresh_hour_count() >= self.budget.limits.fresh_hours_max
                || tables.fresh_alerts.len() >= FRESH_ALERTS_MAX
                || (tables.offset > tables.checkpointed && now.uptime >= self.checkpointed_at + CHECKPOINT_INTERVAL)
        })
    }

    pub(super) fn checkpoint(&mut self) -> io::Result<()> {
        let mut state = self.published.write().ok_or_else(closed)?;
        let checkpoint = Arc::new(state.tables.checkpoint());
        state.flushing = Some(checkpoint.clone());
        let (file, old) = (state.file.clone(), state.retention.floors);
        drop(state);

        let planned = file.snapshot().and_then(|stored| self.floors_for(&stored, &checkpoint, old));
        let floors = planned.map_err(|error| self.published.report(error))?;
        if floors != old {
            // The base is told first, so that a rebuild drops the same rows.
            self.rebase(0, floors)?;
        }
        file.write(&checkpoint, &floors).map_err(|error| self.published.report(error))?;
        self.published.write().ok_or_else(closed)?.flushing = None;
        self.has_checkpointed = true;
        Ok(())
    }

    /// Where to cut history so that it fits its share. It is cut to three quarters, so that this is seldom needed.
    fn floors_for(
        &self,
        stored: &TableSnapshot,
        checkpoint: &Checkpoint,
        mut floors: Floors,
    ) -> Result<Floors, TableError> {
        let (History { hours, alerts }, limits) = (&checkpoint.history, &self.budget.limits);
        if stored.hour_bytes + hours.len() as u64 * History::HOUR_ROW_BYTES > limits.hour_bytes_max {
            let (mut by_hour, mut kept) = (stored.bytes_by_hour()?, 0);
            hours.iter().for_each(|((hour, _), _)| *by_hour.entry(*hour).or_default() += History::HOUR_ROW_BYTES);
            let overflowing = by_hour.iter().rev().skip(1).find(|(_, bytes)| {
                kept += **bytes;
                kept > limits.hour_bytes_max / 4 * 3
            });
            floors.hour = overflowing.map_or(floors.hour, |(hour, _)| floors.hour.max(hour + 1));
        }
        if stored.alert_bytes + alerts.len() as u64 * History::ALERT_ROW_BYTES > limits.alert_bytes_max {
            let (after, mut kept) = (floors.alerts_offset, 0);
            let mut weigh = |offset: Offset, at: Time, bytes: u64| {
                kept += bytes;
                if kept > limits.alert_bytes_max / 4 * 3 {
                    (floors.alerts_offset, floors.alerts_time) =
                        (floors.alerts_offset.max(offset), floors.alerts_time.max(at));
                }
            };
            alerts.iter().rev().for_each(|(offset, event)| weigh(*offset, event.at, History::ALERT_ROW_BYTES));
            stored.alerts(after, |stored| {
                weigh(stored.offset, stored.at, stored.bytes);
                Ok(())
            })?;
        }
        Ok(floors)
    }
}
