//! What a materialized view does when readings that it has already taken in are corrected.
//!
//! An aggregate cannot take a reading back, so the view goes over the retained stream again. That would lose the rows
//! whose readings have been evicted. Those rows are kept as they are, and if the correction reaches into them, the view
//! has a gap there. A published view never goes back: what it has written are readings of their own.

use millrace_model::{Gap, Offset, Span, Time};
use millrace_sql::{Plan, stored_fields};

use crate::file::Changes;
use crate::table::Losses;

/// It is stored with the view's state.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rework {
    /// The view reflects the corrections up to here. It reads no further before it has looked for later ones.
    pub known: Offset,
    /// Windows that start earlier are left from before a rework, and change no more.
    kept_before: Option<Time>,
    /// How far the view had read before that rework.
    had_reached: Offset,
    /// Whether eviction has taken readings before the view read them. It then holds rows from before its `complete_from`.
    pub was_overtaken: bool,
}
stored_fields!(Rework: known, kept_before, had_reached, was_overtaken);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    /// The retained readings give all that the view holds.
    StartOver,
    /// They give the windows that start at this time or later.
    RedoFrom(Time),
    /// They give none of the rows that are wrong.
    None,
}

impl Rework {
    /// `complete_from` is that of the view's readings, and `starts` are those of its oldest and newest window.
    ///
    /// Rows that the remedy leaves wrong are noted in `losses`.
    pub fn remedy(
        &self,
        plan: &Plan,
        corrected: Gap,
        complete_from: Option<Time>,
        starts: Option<(Time, Time)>,
        losses: &mut Losses,
    ) -> Remedy {
        let (oldest_start, newest_start) = starts.unzip();
        let holds_evicted = |from: &Time| {
            Some(*from) > losses.complete_from
                || (self.was_overtaken && oldest_start.is_some_and(|start| start < *from))
        };
        let Some(from) = complete_from.filter(holds_evicted) else { return Remedy::StartOver };
        let times = corrected.times();
        let Some(window_ns) = plan.fixed_window_ns().filter(|_| newest_start >= Some(from) && times.max >= from) else {
            losses.add(None, &[corrected]);
            return Remedy::None;
        };
        // Fixed windows start at the same times for all sensors, but one that starts just before `from` lasts beyond it.
        let kept_until = Time(from.0.saturating_add(window_ns));
        if times.min < kept_until {
            let stale = Span { max: times.max.min(kept_until), ..times };
            losses.add(None, &[Gap::new(corrected.first_offset, corrected.last_offset, stale)]);
        }
        Remedy::RedoFrom(from)
    }

    pub fn keeping(self, before: Time, had_reached: Offset) -> Rework {
        Rework { kept_before: Some(before), had_reached, ..self }
    }

    /// A step goes over events again or over new ones, never both.
    pub fn step_end(&self, cursor: Offset) -> Offset {
        if cursor < self.had_reached { self.had_reached } else { self.known }
    }

    /// Leaves out the changes to kept windows, which rest on a part of their readings. `start` is where the step began.
    pub fn spare_kept(&self, mut changes: Changes, start: Offset, losses: &mut Losses) -> Changes {
        let Some(before) = self.kept_before else { return changes };
        let later = changes.split_off(&(before, Vec::new()));
        if let Some((oldest, _)) = changes.keys().next().filter(|_| start >= self.had_reached) {
            // One gap for all such readings, which widens with them.
            let earlier =
                losses.gaps.extract_if(.., |gap| [gap.first_offset, gap.last_offset] == [self.had_reached; 2]);
            let times = earlier.fold(Span::between(Some(*oldest), Some(before)), |times, gap| times.union(gap.times()));
            losses.add(None, &[Gap::new(self.had_reached, self.had_reached, times)]);
        }
        later
    }
}
