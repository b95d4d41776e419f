//! Checkpoints: the fold's changes go into the table file, and rollups are cut to their share of the budget.
//!
//! A checkpoint only saves a recovery some folding: the stream already holds all that is in it. While one is being
//! written, its rows stay in `flushing`, where readers find them, and the writer goes on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Moment;
use millrace_memory::Purpose;
use millrace_model::{Offset, Time};

use super::{Maintenance, closed};
use crate::tables::{Present, RetentionCutoff, Rollups, TableError, TableSnapshot};

/// A checkpoint follows each sealing. This one is for a quiet gateway, whose log takes weeks to fill.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(900);
const FRESH_ALERTS_MAX: usize = 512;

impl Maintenance {
    pub(super) fn checkpoint_is_due(&self, now: Moment) -> bool {
        self.shared_state.read().is_some_and(|state| {
            let tables = &state.tables;
            tables.fresh_hour_count() >= self.budget.limits.fresh_hours_max
                || tables.fresh_alerts.len() >= FRESH_ALERTS_MAX
                || (tables.offset > tables.checkpointed && now.uptime >= self.checkpointed_at + CHECKPOINT_INTERVAL)
        })
    }

    pub(super) fn is_amid_checkpoint(&self) -> bool {
        self.shared_state.read().is_none_or(|state| state.flushing.is_some())
    }

    pub fn cutoff(&self) -> io::Result<RetentionCutoff> {
        Ok(self.shared_state.read().ok_or_else(closed)?.retention.cutoff)
    }

    pub(super) fn present(&self) -> io::Result<Present> {
        let last_arrival = self.shared_state.read().ok_or_else(closed)?.tables.last_arrival;
        Ok(Present::new(last_arrival, self.budget.limits.max_future))
    }

    pub fn checkpoint(&mut self) -> io::Result<()> {
        let mut state = self.shared_state.write().ok_or_else(closed)?;
        let checkpoint = Arc::new(state.tables.checkpoint());
        state.flushing = Some(checkpoint.clone());
        let file = state.file.clone();
        let old = state.retention.cutoff;
        drop(state);

        // The rows of a large import outlast its own reservation, and the next import should wait for them.
        let hours = &checkpoint.rollups.hours;
        let is_large = hours.len() > 2 * self.budget.limits.fresh_hours_max;
        let _memory = is_large.then(|| self.shared_state.memory.charge(Purpose::Imports, hours.memory_bytes() as _));

        let cutoff = self.cutoff_for(&checkpoint.rollups, old)?;
        if cutoff != old {
            // The base is told first, so that a rebuild drops the same rows.
            self.rebase(0, cutoff)?;
        }
        file.write(&checkpoint, &cutoff).map_err(|error| self.shared_state.report(error))?;
        self.shared_state.write().ok_or_else(closed)?.flushing = None;
        self.has_checkpointed = true;
        Ok(())
    }

    /// Where to cut the rollups so that they fit their share with `coming` added.
    pub(super) fn cutoff_for(&self, coming: &Rollups, mut cutoff: RetentionCutoff) -> io::Result<RetentionCutoff> {
        let present = self.present()?;
        let file = self.shared_state.read().ok_or_else(closed)?.file.clone();
        let planned = file.snapshot().and_then(|stored| {
            self.cut_hours(&stored, coming, present, &mut cutoff)?;
            self.cut_alerts(&stored, coming, present, &mut cutoff)
        });
        planned.map_err(|error| self.shared_state.report(error))?;
        Ok(cutoff)
    }

    fn cut_hours(
        &self,
        stored: &TableSnapshot,
        coming: &Rollups,
        present: Present,
        cutoff: &mut RetentionCutoff,
    ) -> Result<(), TableError> {
        let share = self.budget.limits.hour_bytes_max;
        if stored.hour_bytes + coming.hours.len() as u64 * Rollups::HOUR_ROW_BYTES <= share {
            return Ok(());
        }
        let mut bytes_by_hour = stored.bytes_by_hour()?;
        for ((hour, _), _) in coming.hours.iter() {
            *bytes_by_hour.entry(hour).or_default() += Rollups::HOUR_ROW_BYTES;
        }
        cutoff.cut_hours(bytes_by_hour, cut_size(share), present);
        cutoff.hour_bytes_max = share;
        Ok(())
    }

    /// Transitions go in the order of their offsets, which no clock can disturb.
    fn cut_alerts(
        &self,
        stored: &TableSnapshot,
        coming: &Rollups,
        present: Present,
        cutoff: &mut RetentionCutoff,
    ) -> Result<(), TableError> {
        let share = self.budget.limits.alert_bytes_max;
        if stored.alert_bytes + coming.alerts.len() as u64 * Rollups::ALERT_ROW_BYTES <= share {
            return Ok(());
        }
        let after = cutoff.alerts_offset;
        let mut newer_bytes = 0;
        let mut weigh = |offset: Offset, at: Time, bytes: u64| {
            newer_bytes += bytes;
            if newer_bytes > cut_size(share) {
                cutoff.drop_alert(offset, at, present);
            }
        };
        // Newest first, so that what is past the share is the oldest.
        for (offset, event) in coming.alerts.iter().rev() {
            weigh(*offset, event.at, Rollups::ALERT_ROW_BYTES);
        }
        stored.alerts(after, |stored| {
            weigh(stored.offset, stored.at, stored.bytes);
            Ok(())
        })
    }
}

/// Rollups are cut to three quarters of their share, so that this is seldom needed.
fn cut_size(share: u64) -> u64 {
    share / 4 * 3
}
