//! Feeds tables into a flow as they stand: each whole, and from then on its changes.
//!
//! A built-in table comes from the store's [`TableFeed`], and a materialized view from a subscription to it. A table
//! as it was at an earlier time has no changes.

use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Matcher, Offset, Selector, Span, Time};
use millrace_sql::{AlertLog, Flow, Output, Relation, Row, Source, Value};
use millrace_store::follow::{AlertFeed, CatalogFeed, HourlyFeed, LatestFeed, Pages, TableFeed};
use millrace_store::query::{AlertQuery, Changes, ResampleQuery, Resampler};

use crate::alert_log::{episode_entry, history_entry, transition_entry};
use crate::catalog::Definitions;
use crate::error::{SqlError, SqlResult};
use crate::materialized::{MaterializedView, Subscription};
use crate::rows::{
    Entry, alert_entry, bucket_entry, catalog_entry, feed_entry, hour_entry, reading_entry, sensor_entry,
};
use crate::shared::Shared;
use crate::table::Losses;

const PAGE_ROWS: usize = 50_000;
/// About what a changed row takes between being looked up and being fed.
const CHANGE_BYTES: usize = 400;

/// Where a table's changes go on from.
pub(super) enum TableCursor {
    After(Offset),
    View(Subscription),
}

/// One source of a flow, being fed.
pub(super) struct TableInput<'a, 'o> {
    pub shared: &'a Shared,
    pub flow: &'a mut Flow,
    /// Which of the plan's sources.
    pub index: usize,
    pub losses: &'a mut Losses,
    pub out: &'a mut Output<'o>,
}

impl TableInput<'_, '_> {
    /// Feeds the whole table as it is at `offset` or later. A view's changes are collected only if it `follows`.
    pub fn whole(&mut self, definitions: &Definitions, offset: Offset, follows: bool) -> SqlResult<TableCursor> {
        let plan = self.flow.plan().clone();
        let source @ Source { relation, span, as_of, .. } = &plan.sources[self.index];
        let reader = &self.shared.reader;
        let selector = source.selector();
        let reached = match (relation, *as_of) {
            (Relation::Latest, None) => self.pages(LatestFeed(selector).whole(reader), reading_entry)?,
            (Relation::Sensors, None) => self.pages(CatalogFeed(selector).whole(reader), catalog_entry)?,
            (Relation::Alerts, None) => self.pages(AlertFeed(selector).whole(reader), alert_entry)?,
            (Relation::Hourly, None) => self.pages(HourlyFeed { selector, span: *span }.whole(reader), hour_entry)?,
            (Relation::Latest, at) => {
                self.pages(Pages::new(|_| reader.snapshot(&selector, at, None)), reading_entry)?
            }
            (Relation::Sensors, Some(at)) => {
                self.pages(Pages::new(|_| reader.sensors_at(at)), |row| sensor_entry(&row.info, true))?
            }
            (Relation::Alerts, at) => {
                let query = AlertQuery { selector, at, ..AlertQuery::default() };
                self.pages(Pages::new(|page| reader.alerts(&query, page)), alert_entry)?
            }
            (Relation::AlertLog(log), at) => {
                let query = &AlertQuery { selector, at, all: true, during: None };
                match log {
                    AlertLog::History => self.pages(Pages::new(|page| reader.alerts(query, page)), history_entry)?,
                    AlertLog::Episodes => {
                        self.pages(Pages::new(|page| reader.alert_episodes(query, page)), episode_entry)?
                    }
                    AlertLog::Transitions => {
                        self.pages(Pages::new(|page| reader.alert_transitions(query, page)), transition_entry)?
                    }
                }
            }
            (Relation::Hourly, Some(at)) => {
                // The stored row of the hour that holds `at` has later readings too.
                self.pages(Pages::new(|_| reader.hour_until(&selector, at)), hour_entry)?;
                let whole_hours = Span::between(None, Some(Time::from_hour(at.hour())));
                let span = Span { min: span.min, max: span.max.min(whole_hours.max) };
                self.pages(HourlyFeed { selector, span }.whole(reader), hour_entry)?
            }
            (Relation::Resample, _) => {
                if let Some(resampling) = &source.resampling {
                    self.resampled(resampling, &selector)?;
                }
                offset
            }
            (Relation::View(name), _) => {
                let missing = || SqlError::Busy(format!("`{name}` is not kept"));
                let view = definitions.materialized.get(name).ok_or_else(missing)?;
                return self.whole_view(view, *span, offset, follows);
            }
            (Relation::Nothing | Relation::Readings | Relation::Derived, _) => {
                // A SELECT without FROM has one row, of no columns.
                feed_entry(self.flow, self.index, &(Row::new(), Some(Row::new())), self.out)?;
                offset
            }
        };
        Ok(TableCursor::After(reached))
    }

    /// Returns the offset that the table's changes go on from.
    fn pages<R>(&mut self, mut pages: Pages<'_, R>, entry: fn(&R) -> Entry) -> SqlResult<Offset> {
        let mut allowance = self.flow.another_allowance();
        while pages.has_more() {
            self.flow.interrupted()?;
            let page = pages.read(PAGE_ROWS)?;
            allowance.cover(size_of_val(&*page.rows))?;
            self.losses.add(page.complete_from, &page.gaps);
            self.losses.unknown.extend(page.unknown.into_iter().flatten());
            for row in &page.rows {
                feed_entry(self.flow, self.index, &entry(row), self.out)?;
            }
        }
        Ok(pages.offset())
    }

    /// Feeds each bucket as it ends. The sensors that `narrowed` leaves out would not pass the conditions.
    fn resampled(&mut self, query: &ResampleQuery, narrowed: &Selector) -> SqlResult {
        let mut resampler = self.shared.reader.resampler(query)?;
        let mut allowance = self.flow.another_allowance();
        allowance.cover(Resampler::WORKING_BYTES)?;
        let narrowed = Matcher::new(narrowed);
        let wanted = resampler.sensors().enumerate().filter(|(_, sensor)| narrowed.matches(&sensor.name));
        for index in Vec::from_iter(wanted.map(|(index, _)| index)) {
            let mut fed = Ok(());
            resampler.visit(index, 0..u64::MAX, |row| {
                fed = self.flow.interrupted();
                if fed.is_ok() {
                    fed = feed_entry(self.flow, self.index, &bucket_entry(&row), self.out);
                }
                if fed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            // The flow also stops once it has all that LIMIT asks for, and those rows need their losses too.
            if fed.is_err() {
                self.add_losses_of(&resampler);
            }
            fed?;
        }
        self.add_losses_of(&resampler);
        Ok(())
    }

    fn add_losses_of(&mut self, resampler: &Resampler) {
        let answer = resampler.answer::<()>(Vec::new());
        self.losses.add(answer.complete_from, &answer.gaps);
    }

    fn whole_view(
        &mut self,
        view: &Arc<MaterializedView>,
        span: Span,
        offset: Offset,
        follows: bool,
    ) -> SqlResult<TableCursor> {
        let snapshot = view.snapshot(self.shared, offset, follows, &|| self.flow.interrupted())?;
        let complete_from = snapshot.losses.complete_from.filter(|from| span.min < *from);
        self.losses.add(complete_from, &snapshot.losses.gaps);
        self.losses.late += snapshot.losses.late;
        let feed = |entry: Entry| Ok(feed_entry(self.flow, self.index, &entry, self.out)?);
        let subscription = snapshot.read(self.shared, span, feed)?;
        Ok(subscription.map_or(TableCursor::After(offset), TableCursor::View))
    }

    /// Feeds what has changed, up to `offset` at least.
    pub fn changes(&mut self, cursor: &mut TableCursor, offset: Offset) -> SqlResult {
        let changed = match cursor {
            TableCursor::View(subscription) => subscription.take(self.shared, offset, &|| self.flow.interrupted())?,
            TableCursor::After(since) => {
                let (reached, changed) = self.built_in_changes(*since, offset)?;
                *since = reached;
                changed
            }
        };
        let mut allowance = self.flow.another_allowance();
        allowance.cover(changed.len() * CHANGE_BYTES)?;
        for entry in &changed {
            feed_entry(self.flow, self.index, entry, self.out)?;
        }
        Ok(())
    }

    fn built_in_changes(&self, since: Offset, offset: Offset) -> SqlResult<(Offset, Vec<Entry>)> {
        let reader = &self.shared.reader;
        let source = &self.flow.plan().sources[self.index];
        let selector = source.selector();
        let by_name = |name: Arc<str>| vec![Value::Text(name)];
        let by_id = |id: u64| vec![Value::Integer(id as i64)];
        let by_hour = |(sensor, hour)| vec![Value::Text(sensor), Value::Time(hour)];
        Ok(match source.relation {
            Relation::Latest => entries(LatestFeed(selector).changes(reader, since)?, by_name, reading_entry),
            Relation::Sensors => entries(CatalogFeed(selector).changes(reader, since)?, by_name, catalog_entry),
            Relation::Alerts => entries(AlertFeed(selector).changes(reader, since)?, by_id, alert_entry),
            Relation::Hourly => {
                let feed = HourlyFeed { selector, span: source.span };
                entries(feed.changes(reader, since)?, by_hour, hour_entry)
            }
            _ => (offset, Vec::new()),
        })
    }
}

/// A deletion has no row to take its key from, so `key` makes that.
fn entries<K, R>(found: Changes<K, R>, key: fn(K) -> Row, entry: fn(&R) -> Entry) -> (Offset, Vec<Entry>) {
    let entries = found.changes.into_iter().map(|change| match &change.row {
        Some(row) => entry(row),
        None => (key(change.key), None),
    });
    (found.offset, entries.collect())
}
