//! ORDER BY, LIMIT and OFFSET, a page at a time. It holds only the rows that may still be on the page.
//!
//! Ties go by a table's key, or by a stream's sensor, time and offset. So the order is total, and the next page is
//! simply what comes after the last row.

use std::cmp::Ordering;
use std::sync::Arc;

use super::Record;
use crate::error::Flowed;
use crate::{Allowance, Halt, Plan, Row, Value, row_bytes};

pub struct Ranking {
    plan: Arc<Plan>,
    /// Each row's place in the order, and its columns.
    rows: Vec<(Row, Row)>,
    /// The place of the last row of the page before.
    after: Option<Row>,
    /// The place of a row that has already fallen off the end.
    beyond: Option<Row>,
    skip: usize,
    page_rows: usize,
    /// Whether LIMIT allows rows after this page.
    may_go_on: bool,
    taken: i64,
    bytes: usize,
    bytes_max: usize,
    allowance: Allowance,
    place: Row,
}

fn compare(plan: &Plan, a: &[Value], b: &[Value]) -> Ordering {
    let by_keys = plan.order.iter().zip(a.iter().zip(b)).map(|(direction, (a, b))| {
        let reversed = if a.is_null() || b.is_null() { direction.nulls_last } else { direction.descending };
        if reversed { b.cmp(a) } else { a.cmp(b) }
    });
    let ties = || a.iter().skip(plan.order.len()).cmp(b.iter().skip(plan.order.len()));
    by_keys.into_iter().find(|order| order.is_ne()).unwrap_or_else(ties)
}

impl Ranking {
    /// `earlier` is how many rows the pages before gave, and the place of the last.
    pub fn new(
        plan: Arc<Plan>,
        page_rows: usize,
        earlier: Option<(u64, Row)>,
        bytes_max: usize,
        allowance: Allowance,
    ) -> Ranking {
        let (given, after) = earlier.unzip();
        let left = plan.limit.unwrap_or(u64::MAX).saturating_sub(given.unwrap_or(0));
        let skip = if after.is_some() { 0 } else { usize::try_from(plan.skip).unwrap_or(usize::MAX) };
        let (may_go_on, page_rows) = (left > page_rows as u64, left.min(page_rows as u64) as usize);
        let (rows, beyond, taken, bytes, place) = Default::default();
        Ranking { plan, rows, after, beyond, skip, page_rows, may_go_on, taken, bytes, bytes_max, allowance, place }
    }

    fn wanted(&self) -> usize {
        self.skip.saturating_add(self.page_rows + usize::from(self.may_go_on))
    }

    /// Each key must come only once.
    pub fn take(&mut self, record: Record<'_>) -> Flowed {
        let Record { key, row: Some(row), stamp } = record else { return Ok(()) };
        let (shown, sort_keys) = row.split_at(self.plan.columns.len());
        self.taken += 1;
        self.place.clear();
        self.place.extend(sort_keys.iter().chain(key).cloned());
        if !self.plan.is_table {
            // One reading may give several rows, but only through a join, which is always run in the same order.
            let serial = if self.plan.sources.len() > 1 { self.taken } else { 0 };
            let numbers = [stamp.offset as i64, serial].map(Value::Integer);
            self.place.extend([stamp.sensor.clone(), Value::Time(stamp.time)].into_iter().chain(numbers));
        }
        let against = |other: &Option<Row>| other.as_ref().map(|other| compare(&self.plan, &self.place, other));
        if against(&self.beyond).is_some_and(Ordering::is_ge) || against(&self.after).is_some_and(Ordering::is_le) {
            return Ok(());
        }
        self.bytes += row_bytes(&self.place) + row_bytes(shown);
        self.rows.push((self.place.clone(), shown.to_vec()));
        let wanted = self.wanted();
        // LIMIT without ORDER BY asks for any rows, and a stream need not be read further for them.
        let any_will_do = self.plan.order.is_empty() && !self.plan.is_table && self.skip == 0 && self.after.is_none();
        if any_will_do && !self.may_go_on && self.rows.len() >= wanted {
            return Err(Halt::Enough);
        } else if self.rows.len() > wanted.saturating_add(wanted / 2).saturating_add(64) {
            self.rows.select_nth_unstable_by(wanted, |a, b| compare(&self.plan, &a.0, &b.0));
            self.beyond = self.rows.drain(wanted..).next().map(|(place, _)| place);
            self.bytes = self.rows.iter().map(|(place, row)| row_bytes(place) + row_bytes(row)).sum();
        }
        if self.bytes > self.bytes_max {
            let mebibytes = self.bytes_max >> 20;
            return Err(Halt::Limit(format!("a page needs more than {mebibytes} MiB: lower its limit or its OFFSET")));
        }
        self.allowance.cover(self.bytes)
    }

    /// The page, and if there is another, the place of this one's last row.
    pub fn page(&mut self) -> (Vec<Row>, Option<Row>) {
        self.rows.sort_unstable_by(|a, b| compare(&self.plan, &a.0, &b.0));
        self.rows.drain(..self.skip.min(self.rows.len()));
        let goes_on = self.may_go_on && self.rows.len() > self.page_rows;
        self.rows.truncate(self.page_rows);
        let last = self.rows.last().filter(|_| goes_on).map(|(place, _)| place.clone());
        (std::mem::take(&mut self.rows).into_iter().map(|(_, row)| row).collect(), last)
    }

    /// What has covered its rows, to go on covering the page.
    pub fn into_allowance(self) -> Allowance {
        self.allowance
    }
}
