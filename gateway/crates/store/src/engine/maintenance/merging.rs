//! Small segments are merged: those that restarts leave, and those whose sensors are so many that each has few readings.
//!
//! The merged segment is durable before the others go, and a recovery prefers it. The others' files stay until no
//! reader holds them, so a merge fails no query. It works in the room that the budget keeps for an eviction.

use std::io;
use std::sync::Arc;

use super::{Maintenance, closed};
use crate::disk::Unreadable;
use crate::stream::Segment;

/// Below this, a column's index entry and trends outweigh its readings.
const COLUMN_READINGS_MIN: u64 = 64;

impl Maintenance {
    /// Merges one run of small segments, if there is one.
    pub fn merge(&mut self) -> io::Result<()> {
        self.remove_unread()?;
        let has_spare_room = self.retired.is_empty() && !self.is_shrinking && !self.budget.disk_is_nearly_full();
        if !has_spare_room || self.awaits_rereading {
            return Ok(());
        }
        let segments = self.shared_state.read().ok_or_else(closed)?.parts.segments.clone();
        let Some(first) = self.first_to_merge(&segments) else { return Ok(()) };
        let places = first..first + self.budget.limits.merged_at_once;

        let merged = match Segment::merge(&self.shared_state.volume, &segments[places.clone()]) {
            Ok(Some(merged)) => Arc::new(merged),
            Ok(None) => return Ok(()),
            Err(error) if Unreadable::of(&error).is_some() => {
                tracing::warn!("merging waits: {error}");
                self.awaits_rereading = true;
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        drop(segments);

        let mut state = self.shared_state.write().ok_or_else(closed)?;
        self.retired = Arc::make_mut(&mut state.parts.segments).splice(places, [merged]).collect();
        drop(state);
        self.remove_unread()
    }

    fn first_to_merge(&self, segments: &[Arc<Segment>]) -> Option<usize> {
        // The check for repeats searches the newest segment whole, by the filter of its log.
        let (_, older) = segments.split_last()?;
        let limits = &self.budget.limits;
        older.windows(limits.merged_at_once).position(|run| {
            run.iter().all(|segment| self.is_small(segment))
                && run.iter().all(|segment| self.fits_in_a_merge(segment))
                && self.expire_together(run)
        })
    }

    fn is_small(&self, segment: &Segment) -> bool {
        let outline = &segment.outline;
        let events = outline.last - outline.after;
        let log_events = self.budget.limits.log_readings_max;
        let has_short_columns = outline.readings < COLUMN_READINGS_MIN * segment.columns();
        // What has been merged for its short columns is not merged again: a replay decodes all of it at each step.
        let is_small = events < log_events / 8 || (has_short_columns && events < 2 * log_events);
        is_small && outline.gaps.is_empty() && !segment.is_damaged()
    }

    fn fits_in_a_merge(&self, segment: &Segment) -> bool {
        let limits = &self.budget.limits;
        let bytes = self.shared_state.volume.allocated_bytes(&segment.name().to_string());
        bytes <= limits.merged_bytes_max / limits.merged_at_once as u64 && segment.has_little_text()
    }

    /// `max_age` evicts whole segments, so a merged one may span no longer than a log does.
    fn expire_together(&self, run: &[Arc<Segment>]) -> bool {
        let Some(age_max) = self.budget.limits.log_age_max() else { return true };
        let arrivals = run.iter().map(|segment| segment.outline.arrivals).reduce(|all, next| all.union(next));
        arrivals.is_some_and(|arrivals| !arrivals.is_empty() && arrivals.max.since(arrivals.min) <= age_max)
    }

    /// Removes the files of merged segments that no reader holds any more.
    fn remove_unread(&mut self) -> io::Result<()> {
        let unread = Vec::from_iter(self.retired.extract_if(.., |segment| Arc::strong_count(segment) == 1));
        self.remove_segments(&unread)
    }
}
