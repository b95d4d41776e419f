//! The alerts table: now, at a past moment, or all of its history.
//!
//! An alert is a series of transitions, each of which carries its whole row, so the table at any moment is each alert's
//! last transition by then. Recent transitions are in memory and older ones in redb. Nothing here judges a rule.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use millrace_model::{Alert, AlertEvent, Matcher, Offset, Selector, Span, Time};

use super::paging::PageStart;
use super::{Answer, Page, Queried, Reader};

#[derive(Clone, Debug, Default)]
pub struct AlertQuery {
    pub selector: Selector,
    /// The rows as they stood at this time.
    pub at: Option<Time>,
    /// Closed alerts too.
    pub all: bool,
    /// Only alerts that were active at some time in this span.
    pub during: Option<Span>,
}

impl AlertQuery {
    fn matches(&self, alert: &Alert, sensors: &Matcher) -> bool {
        let end = alert.cleared_at.filter(|_| !alert.active).unwrap_or(Time::MAX);
        let life = Span { min: alert.raised_at.min(end), max: end.max(alert.raised_at) };
        (self.all || alert.is_open())
            && sensors.matches(&alert.sensor)
            && self.during.is_none_or(|span| span.overlaps(life))
    }
}

impl Reader {
    /// Visits the retained transitions, newest first, that `wants` picks by the alert's id and the transition's time.
    pub(super) fn transitions(
        &self,
        after: Offset,
        mut wants: impl FnMut(u64, Time) -> bool,
        mut visit: impl FnMut(Offset, Arc<AlertEvent>),
    ) -> Queried<Answer<Alert>> {
        let state = self.state()?;
        let cutoff = state.retention.cutoff;
        let mut answer = Answer::new(&state, Vec::new());
        if cutoff.alerts_offset > 0 {
            answer.complete_from = Some(Time(cutoff.alerts_time.0.saturating_add(1)));
        }
        answer.add_gaps(state.gaps(), Span::ALL);

        let stored = state.file.snapshot().map_err(|error| self.shared_state.report(error))?;
        // A checkpoint that has reached the file meanwhile must not be counted twice.
        let flushing = state.flushing.iter().filter(|checkpoint| checkpoint.offset > stored.offset);
        let fresh = flushing.flat_map(|checkpoint| &checkpoint.rollups.alerts).chain(&state.tables.fresh_alerts);
        let fresh: Vec<_> = fresh.filter(|(offset, _)| *offset > cutoff.alerts_offset).cloned().collect();
        // An alert that is still open is kept even when its history is not.
        let outlived = state.tables.open_alerts.values().filter(|(offset, _)| *offset <= cutoff.alerts_offset);
        let outlived: Vec<_> = outlived.cloned().collect();
        drop(state);

        let in_memory = fresh.into_iter().rev().chain(outlived);
        for (offset, event) in in_memory.filter(|(offset, _)| *offset > after) {
            if wants(event.alert.id, event.at) {
                visit(offset, event);
            }
        }
        let scanned = stored.alerts(after.max(cutoff.alerts_offset), |stored| {
            if wants(stored.id, stored.at) {
                visit(stored.offset, stored.event()?);
            }
            Ok(())
        });
        scanned.map_err(|error| self.shared_state.report(error))?;
        Ok(answer)
    }

    /// Sorted by sensor, the time raised, and id. The open alerts of the present come from memory.
    pub fn alerts(&self, query: &AlertQuery, page: &Page) -> Queried<Answer<Alert>> {
        let start = page.start()?;
        let sensors = Matcher::new(&query.selector);
        let mut rows = BTreeMap::new();
        let mut take = |event: Arc<AlertEvent>| {
            let Alert { sensor, raised_at, id, .. } = &event.alert;
            let is_due = PageStart::resume(&start, sensor).is_some_and(|after| (*raised_at, *id) > after);
            if is_due && query.matches(&event.alert, &sensors) {
                rows.insert((sensor.clone(), *raised_at, *id), event);
                // One row beyond the page shows that there is another page.
                if rows.len() > page.limit + 1 {
                    rows.pop_last();
                }
            }
        };

        let mut answer = if query.all || query.at.is_some() {
            // Transitions come newest first, so the first of an alert that is early enough is its row.
            let mut seen = HashSet::new();
            let last_by_then = |id, at| {
                if query.at.is_some_and(|then| at > then) {
                    return false;
                }
                seen.insert(id)
            };
            self.transitions(0, last_by_then, |_, event| take(event))?
        } else {
            let state = self.state()?;
            let open = Vec::from_iter(state.tables.open_alerts.values().map(|(_, event)| event.clone()));
            let answer = Answer::new(&state, Vec::new());
            drop(state);
            open.into_iter().for_each(take);
            answer
        };

        let asked = query.during.or(query.at.map(Span::at)).unwrap_or(Span::ALL);
        answer.complete_from = answer.complete_from.filter(|from| asked.min < *from || query.at.is_some());
        answer.rows = rows.into_values().map(|event| event.alert.clone()).collect();
        answer.cut(page.limit, |alert| (&alert.sensor, alert.raised_at, alert.id));
        Ok(answer)
    }

    /// One alert's retained transitions, oldest first, each with its offset.
    pub fn alert_history(&self, id: u64) -> Queried<Vec<(Offset, Arc<AlertEvent>)>> {
        let mut history = Vec::new();
        // An alert's id is never above the offset of its first transition.
        self.transitions(id.saturating_sub(1), |of, _| of == id, |offset, event| history.push((offset, event)))?;
        history.reverse();
        Ok(history)
    }

    /// The last transition of each alert that has changed after `after`.
    pub(super) fn alerts_changed(&self, after: Offset) -> Queried<(Offset, Vec<Arc<AlertEvent>>)> {
        let mut seen = HashSet::new();
        let mut events = Vec::new();
        let answer = self.transitions(after, |id, _| seen.insert(id), |_, event| events.push(event))?;
        events.reverse();
        Ok((answer.offset, events))
    }
}
