//! How the alarm system has done: the alerts' transitions, and the episodes that they add up to.
//!
//! An alert that nobody acknowledges is raised and cleared any number of times, and its row shows only the last. An
//! episode is one of those times. None is stored: they are worked out in one pass over the transitions, newest first.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use millrace_model::{Alert, AlertEvent, Condition, Matcher, Offset, Severity, Span, Time, Transition};
use serde::Serialize;
use utoipa::ToSchema;

use super::paging::PageStart;
use super::{AlertQuery, Answer, Page, Queried, Reader};

/// One stretch of time for which an alert was active.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Episode {
    /// The offset of the event that began it.
    pub id: u64,
    /// The id of its alert.
    pub alert: u64,
    pub rule: String,
    pub sensor: String,
    pub raised_at: Time,
    /// Null while it lasts.
    pub cleared_at: Option<Time>,
    /// The highest that it reached. The fields down to `message` are as of when it first did.
    pub severity: Severity,
    pub condition: Condition,
    pub value: Option<f64>,
    pub unit: Option<String>,
    pub limit: Option<f64>,
    pub message: String,
    /// It began on a shelf, and notified nobody.
    pub shelved: bool,
    /// Of the first acknowledgement since it began.
    pub acknowledged_at: Option<Time>,
    pub acknowledged_by: Option<String>,
}

/// One transition, with the offset of its event.
#[derive(Clone, Debug)]
pub struct TransitionRow {
    pub offset: Offset,
    pub event: Arc<AlertEvent>,
}

/// What the later transitions of one alert tell of the earlier ones.
#[derive(Default)]
struct Hindsight {
    /// It may reach further back.
    episode: Option<Episode>,
    cleared_at: Option<Time>,
    acknowledged: Option<(Time, Option<String>)>,
}

impl Hindsight {
    /// Takes in the next older transition. Gives the episode that this shows to be whole.
    fn take(&mut self, offset: Offset, AlertEvent { transition, at, alert }: &AlertEvent) -> Option<Episode> {
        let whole = if alert.active { None } else { self.episode.take() };
        match transition {
            Transition::Cleared => self.cleared_at = Some(*at),
            Transition::Acknowledged => self.acknowledged = Some((*at, alert.acknowledged_by.clone())),
            _ => {}
        }
        // If retention has taken the raise, the oldest row that is left stands in for it.
        let is_raise = *transition == Transition::Raised;
        if is_raise || (self.episode.is_none() && (alert.active || *transition == Transition::Cleared)) {
            self.begin(offset, if is_raise { *at } else { alert.raised_at }, alert);
        }
        whole
    }

    fn begin(&mut self, id: Offset, raised_at: Time, alert: &Alert) {
        let (acknowledged_at, acknowledged_by) = self.acknowledged.clone().unzip();
        let start = Episode {
            id,
            alert: alert.id,
            rule: alert.rule.clone(),
            sensor: alert.sensor.clone(),
            raised_at,
            // It may have been raised by one clock, and cleared by another.
            cleared_at: self.cleared_at.map(|at| at.max(raised_at)),
            severity: alert.severity,
            condition: alert.condition,
            value: alert.value,
            unit: alert.unit.clone(),
            limit: alert.limit,
            message: alert.message.clone(),
            shelved: alert.shelved,
            acknowledged_at,
            acknowledged_by: acknowledged_by.flatten(),
        };
        self.episode = Some(match self.episode.take().filter(|later| later.severity > start.severity) {
            Some(Episode { severity, condition, value, unit, limit, message, .. }) => {
                Episode { severity, condition, value, unit, limit, message, ..start }
            }
            None => start,
        });
    }
}

/// The rows of one page, out of many that come in any order.
struct PageRows<'a, R> {
    start: Option<PageStart>,
    page: &'a Page,
    key: fn(&R) -> (&str, Time, Offset),
    rows: BTreeMap<(String, Time, Offset), R>,
}

impl<'a, R> PageRows<'a, R> {
    fn new(page: &'a Page, key: fn(&R) -> (&str, Time, Offset)) -> Queried<PageRows<'a, R>> {
        Ok(PageRows { start: page.start()?, page, key, rows: BTreeMap::new() })
    }

    fn offer(&mut self, row: R) {
        let (sensor, time, offset) = (self.key)(&row);
        if PageStart::resume(&self.start, sensor).is_some_and(|after| (time, offset) > after) {
            self.rows.insert((sensor.to_owned(), time, offset), row);
        }
        // One row beyond the page shows that there is another page.
        if self.rows.len() > self.page.limit + 1 {
            self.rows.pop_last();
        }
    }

    fn answer(self, found: Answer<Alert>, query: &AlertQuery) -> Answer<R> {
        let asked = query.during.unwrap_or(Span::ALL);
        let complete_from = found.complete_from.filter(|from| asked.min < *from);
        let rows = self.rows.into_values().collect();
        let mut answer = Answer { complete_from, gaps: found.gaps, ..Answer::at(found.stream_id, found.offset, rows) };
        answer.cut(self.page.limit, self.key);
        answer
    }
}

impl Reader {
    /// The episodes that overlap `query.during`, as they stood at `query.at`. By sensor and time.
    pub fn alert_episodes(&self, query: &AlertQuery, page: &Page) -> Queried<Answer<Episode>> {
        let sensors = Matcher::new(&query.selector);
        let mut rows = PageRows::new(page, |it: &Episode| (&it.sensor, it.raised_at, it.id))?;
        let mut offer = |episode: Episode| {
            let life = Span { min: episode.raised_at, max: episode.cleared_at.unwrap_or(Time::MAX) };
            if query.during.is_none_or(|span| span.overlaps(life)) {
                rows.offer(episode);
            }
        };
        // It holds the alerts that were open at one moment.
        let mut alerts = HashMap::<u64, Hindsight>::new();
        let by_then = |_, at| query.at.is_none_or(|then| at <= then);
        let found = self.transitions(0, by_then, |offset, event| {
            if !sensors.matches(&event.alert.sensor) {
                return;
            }
            let id = event.alert.id;
            alerts.entry(id).or_default().take(offset, &event).into_iter().for_each(&mut offer);
            if offset == id {
                alerts.remove(&id).and_then(|first| first.episode).into_iter().for_each(&mut offer);
            }
        })?;
        alerts.into_values().filter_map(|oldest| oldest.episode).for_each(offer);
        Ok(rows.answer(found, query))
    }

    /// The transitions within `query.during`, up to `query.at`. By sensor and time.
    pub fn alert_transitions(&self, query: &AlertQuery, page: &Page) -> Queried<Answer<TransitionRow>> {
        let sensors = Matcher::new(&query.selector);
        let mut rows = PageRows::new(page, |row: &TransitionRow| (&row.event.alert.sensor, row.event.at, row.offset))?;
        let wants = |_, at| query.at.is_none_or(|then| at <= then) && query.during.is_none_or(|it| it.contains(at));
        let found = self.transitions(0, wants, |offset, event| {
            if sensors.matches(&event.alert.sensor) {
                rows.offer(TransitionRow { offset, event });
            }
        })?;
        Ok(rows.answer(found, query))
    }
}
