//! ORDER BY, LIMIT and OFFSET, a page at a time. It holds only the rows that may still be on the page.
//!
//! A row's sort key is its ORDER BY values, and then a table's key, or a stream's sensor, time and offset. So the order
//! is total, and the next page is simply what comes after the last row.

use std::cmp::Ordering;
use std::sync::Arc;

use millrace_model::ValueRange;

use super::record::{Record, Stamp, StreamRows};
use super::run::WantedValues;
use crate::allowance::Allowance;
use crate::error::Halt;
use crate::plan::Plan;
use crate::value::{Row, Value, row_bytes};

struct Candidate {
    sort_key: Row,
    columns: Row,
}

impl Candidate {
    fn bytes(&self) -> usize {
        row_bytes(&self.sort_key) + row_bytes(&self.columns)
    }
}

pub struct Ranking {
    plan: Arc<Plan>,
    /// In no order until the page is asked for.
    candidates: Vec<Candidate>,
    /// The sort key of the last row of the page before.
    after: Option<Row>,
    /// The sort key of a row that has already fallen off the end.
    beyond: Option<Row>,
    skip: usize,
    page_rows: usize,
    /// Whether LIMIT allows rows after this page.
    may_go_on: bool,
    stream_rows: StreamRows,
    pub(super) wanted_values: WantedValues,
    bytes: usize,
    bytes_max: usize,
    allowance: Allowance,
    /// Of the row at hand. It is reused, so that a row that is off the page costs no allocation.
    sort_key: Row,
}

fn compare(plan: &Plan, a: &[Value], b: &[Value]) -> Ordering {
    for (direction, (a, b)) in plan.order.iter().zip(a.iter().zip(b)) {
        let order = direction.compare(a, b);
        if order.is_ne() {
            return order;
        }
    }
    // One of them may come from a client's page token, and be of any length.
    a.iter().skip(plan.order.len()).cmp(b.iter().skip(plan.order.len()))
}

impl Ranking {
    /// `earlier` is how many rows the pages before gave, and the sort key of the last.
    pub fn new(
        plan: Arc<Plan>,
        page_rows: usize,
        earlier: Option<(u64, Row)>,
        bytes_max: usize,
        allowance: Allowance,
    ) -> Ranking {
        let (given, after) = earlier.unzip();
        let limit_left = plan.limit.unwrap_or(u64::MAX).saturating_sub(given.unwrap_or(0));
        // OFFSET was spent on the first page.
        let skip = if after.is_some() { 0 } else { usize::try_from(plan.skip).unwrap_or(usize::MAX) };
        Ranking {
            stream_rows: StreamRows::new(&plan),
            wanted_values: WantedValues::of(&plan),
            plan,
            candidates: Vec::new(),
            after,
            beyond: None,
            skip,
            page_rows: limit_left.min(page_rows as u64) as usize,
            may_go_on: limit_left > page_rows as u64,
            bytes: 0,
            bytes_max,
            allowance,
            sort_key: Row::new(),
        }
    }

    pub(crate) fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// One more than the page shows tells whether there is another.
    fn wanted(&self) -> usize {
        self.skip.saturating_add(self.page_rows).saturating_add(usize::from(self.may_go_on))
    }

    /// Each key must come only once.
    pub fn take(&mut self, record: Record<'_>) -> Result<(), Halt> {
        let Record { key, row: Some(row), stamp } = record else { return Ok(()) };
        let (columns, order_by) = row.split_at(self.plan.columns.len());
        debug_assert_eq!(order_by.len(), self.plan.order.len());
        self.set_sort_key(order_by, key, stamp);
        if self.is_off_the_page() {
            return Ok(());
        }
        let candidate = Candidate { sort_key: self.sort_key.clone(), columns: columns.to_vec() };
        self.bytes += candidate.bytes();
        self.candidates.push(candidate);

        let wanted = self.wanted();
        // LIMIT without ORDER BY asks for any rows, and a stream need not be read further for them.
        let any_will_do = self.plan.order.is_empty() && !self.plan.is_table && self.skip == 0 && self.after.is_none();
        if any_will_do && !self.may_go_on && self.candidates.len() >= wanted {
            return Err(Halt::Enough);
        }
        // Pruning looks at every candidate, so it waits until it can drop a good part of them.
        if self.candidates.len() > wanted.saturating_add(wanted / 2).saturating_add(64) {
            self.prune_to(wanted);
        }
        if self.bytes > self.bytes_max {
            let mebibytes = self.bytes_max >> 20;
            let advice = "lower its limit or its OFFSET, and sort a subquery only with a LIMIT";
            return Err(Halt::Limit(format!("a page needs more than {mebibytes} MiB: {advice}")));
        }
        self.allowance.cover(self.bytes)
    }

    fn set_sort_key(&mut self, order_by: &[Value], key: &[Value], stamp: &Stamp) {
        self.sort_key.clear();
        self.sort_key.extend_from_slice(order_by);
        self.sort_key.extend_from_slice(key);
        if !self.plan.is_table {
            self.sort_key.extend(self.stream_rows.identity(stamp));
        }
    }

    fn is_off_the_page(&self) -> bool {
        let against = |other: &Row| compare(&self.plan, &self.sort_key, other);
        self.beyond.as_ref().is_some_and(|beyond| against(beyond).is_ge())
            || self.after.as_ref().is_some_and(|after| against(after).is_le())
    }

    fn prune_to(&mut self, wanted: usize) {
        self.candidates.select_nth_unstable_by(wanted, |a, b| compare(&self.plan, &a.sort_key, &b.sort_key));
        let first_dropped = self.candidates.drain(wanted..).next();
        self.beyond = first_dropped.map(|candidate| candidate.sort_key);
        self.bytes = self.candidates.iter().map(Candidate::bytes).sum();

        // A reading whose value sorts after one that has fallen off need not be read.
        let last_value = self.beyond.as_ref().and_then(|beyond| beyond.first()?.number());
        if let Some((direction, bound)) = self.plan.order_of_values().zip(last_value) {
            let (min, max) = if direction.descending { (bound, f64::INFINITY) } else { (f64::NEG_INFINITY, bound) };
            self.wanted_values.narrow(&ValueRange { min, max, has_null: !direction.nulls_last });
        }
    }

    /// The page, and if there is another, the sort key of this one's last row.
    pub fn page(&mut self) -> (Vec<Row>, Option<Row>) {
        let mut page = std::mem::take(&mut self.candidates);
        page.sort_unstable_by(|a, b| compare(&self.plan, &a.sort_key, &b.sort_key));
        page.drain(..self.skip.min(page.len()));
        let goes_on = self.may_go_on && page.len() > self.page_rows;
        page.truncate(self.page_rows);

        let last = page.last().filter(|_| goes_on).map(|last| last.sort_key.clone());
        (page.into_iter().map(|candidate| candidate.columns).collect(), last)
    }

    /// What has covered its rows, to go on covering the page.
    pub fn into_allowance(self) -> Allowance {
        self.allowance
    }
}
