//! GROUP BY over rows that are only ever added. A row goes into its group's accumulators, and is not held.
//!
//! A group that changes is only noted. Its row goes out at the next flush, or when its window closes.

use std::collections::{BTreeMap, BTreeSet};

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Reading, Time};

use super::downstream::{Downstream, Mode};
use super::group::{Group, Timeliness};
use super::record::{Record, Stamp};
use super::window::{WindowState, is_bucket, pane};
use crate::error::Halt;
use crate::expr::evaluate_all;
use crate::footprint::tree_bytes;
use crate::plan::{AggregatePlan, TIME, is_per_sensor};
use crate::stored::Stored;
use crate::value::{Row, Value, row_bytes};

/// A plan fills one of the two maps.
#[derive(Debug, Default)]
pub(super) struct Aggregate {
    /// With a WINDOW.
    groups: BTreeMap<Row, Group>,
    /// Without one. These take a quarter of a group's memory, and there may be one for each reading.
    totals: BTreeMap<Row, WindowState>,
    /// The keys of the groups that have something to flush.
    changed: BTreeSet<Row>,
}

impl Aggregate {
    pub fn new(plan: &AggregatePlan) -> Aggregate {
        let mut aggregate = Aggregate::default();
        // Without keys there is a row even if nothing comes.
        if plan.keys.is_empty() && plan.window.is_none() {
            aggregate.add_to_totals(plan, &Row::new(), |_| {});
        }
        aggregate
    }

    pub fn bytes(&self) -> usize {
        let groups = self.groups.iter().map(|(key, group)| row_bytes(key) + group.bytes());
        let totals = self.totals.iter().map(|(key, totals)| row_bytes(key) + totals.bytes());
        let changed = self.changed.iter().map(|key| row_bytes(key));
        let nodes = tree_bytes::<Group>(self.groups.len()) + tree_bytes::<WindowState>(self.totals.len());
        nodes + groups.chain(totals).chain(changed).sum::<usize>()
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        if self.totals.is_empty() {
            return self.groups.put(out);
        }
        out.count(self.totals.len());
        for (key, totals) in &self.totals {
            key.put(out);
            Group::put_totals(totals, out);
        }
    }

    pub fn load(plan: &AggregatePlan, input: &mut Input<'_>) -> Decoded<Aggregate> {
        let mut aggregate = Aggregate::default();
        for _ in 0..input.varint()? {
            let (key, group) = <(Row, Group)>::get(input)?;
            if plan.window.is_some() {
                aggregate.groups.insert(key, group);
            } else {
                aggregate.totals.extend(group.into_totals().map(|totals| (key, totals)));
            }
        }
        Ok(aggregate)
    }

    fn add_to_totals(&mut self, plan: &AggregatePlan, key: &Row, add: impl FnOnce(&mut WindowState)) {
        // Looked up first, since `entry` would take a copy of the key for every row.
        let totals = match self.totals.get_mut(key) {
            Some(totals) => totals,
            None => self.totals.entry(key.clone()).or_insert_with(|| WindowState::new(plan, Time(0))),
        };
        add(totals);
        let was_noted = std::mem::replace(&mut totals.changed, true);
        if !was_noted {
            self.changed.insert(key.clone());
        }
    }

    fn add_to_group(
        &mut self,
        plan: &AggregatePlan,
        key: &Row,
        stamp: &Stamp,
        down: &mut impl Downstream,
        mut add: impl FnMut(&mut WindowState, &mut Row),
    ) -> Result<Timeliness, Halt> {
        if plan.window.is_none() {
            self.add_to_totals(plan, key, |totals| add(totals, down.stack()));
            return Ok(Timeliness::OnTime);
        }
        let group = match self.groups.get_mut(key) {
            Some(group) => group,
            None => self.groups.entry(key.clone()).or_default(),
        };
        let was_noted = group.has_changes();
        let timeliness = group.add(plan, key, stamp, down, add)?;
        if !was_noted && group.has_changes() {
            self.changed.insert(key.clone());
        }
        Ok(timeliness)
    }

    pub fn add(&mut self, plan: &AggregatePlan, record: Record<'_>, down: &mut impl Downstream) -> Result<(), Halt> {
        let Record { row: Some(row), stamp, .. } = record else { return Ok(()) };
        let key = evaluate_all(&plan.keys, row, down.stack());
        let timeliness =
            self.add_to_group(plan, &key, stamp, down, |window, stack| window.add(plan, row, stamp, stack))?;
        if timeliness == Timeliness::Late {
            down.context().late += 1;
        }
        Ok(())
    }

    /// Whether all of one sensor's readings in a pane fall in one group, and in the same windows.
    pub fn takes_runs(plan: &AggregatePlan) -> bool {
        let has_sessions = plan.window.is_some_and(|window| window.advance_ns.is_none());
        !has_sessions && plan.keys.iter().all(|key| key.columns().all(is_per_sensor) || is_bucket(key))
    }

    /// Does what [`Aggregate::add`] would do for each reading, a pane at a time.
    pub fn add_run(
        &mut self,
        plan: &AggregatePlan,
        row: &mut [Value],
        stamp: &mut Stamp,
        mut readings: &[Reading],
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        debug_assert!(Aggregate::takes_runs(plan));
        // DISTINCT and the percentiles keep something of every row, so their state must be measured as often.
        let keeps_rows = plan.aggregates.iter().any(|call| call.aggregator.holds_values());
        let mut key = Row::new();
        while let Some(first) = readings.first() {
            // The readings of a pane go in together, under the greatest of their times.
            let pane = pane(plan, first.time);
            let leaves_pane = readings[1..].iter().position(|next| !pane.contains(next.time));
            let count = leaves_pane.map_or(readings.len(), |position| position + 1);
            let (in_pane, rest) = readings.split_at(count);
            readings = rest;
            if plan.window.is_some() {
                stamp.time = in_pane.iter().fold(first.time, |greatest, reading| greatest.max(reading.time));
            }

            row[TIME] = Value::Time(first.time);
            key.clear();
            key.extend(plan.keys.iter().map(|key| key.evaluate(row, down.stack())));
            let timeliness =
                self.add_to_group(plan, &key, stamp, down, |window, stack| window.add_run(plan, row, in_pane, stack))?;

            let context = down.context();
            if timeliness == Timeliness::Late {
                context.late += count as u64;
            }
            context.work += if keeps_rows { count as u64 } else { 1 };
        }
        Ok(())
    }

    pub fn flush(&mut self, plan: &AggregatePlan, down: &mut impl Downstream) -> Result<(), Halt> {
        while let Some(key) = self.changed.pop_first() {
            if let Some(totals) = self.totals.get_mut(&key) {
                totals.changed = false;
                totals.emit(plan, &key, Time(0), down)?;
            } else {
                self.groups.get_mut(&key).expect("no group is ever removed").flush(plan, &key, down)?;
            }
        }
        Ok(())
    }

    pub fn follow_clock(&mut self, now: Time) {
        self.groups.values_mut().for_each(|group| group.follow_clock(now));
    }

    pub fn pass_time(&mut self, plan: &AggregatePlan, now: Time, down: &mut impl Downstream) -> Result<(), Halt> {
        // Any other window has been shown already, so nobody waits for it to close.
        if !plan.only_closed {
            return Ok(());
        }
        self.groups.iter_mut().try_for_each(|(key, group)| group.pass_time(plan, key, now, down))
    }

    /// Closes windows early to make room. Only a view may: its rows are stored, and a final row must be complete.
    pub fn shed(&mut self, plan: &AggregatePlan, down: &mut impl Downstream) -> Result<(), Halt> {
        if down.context().mode != Mode::View || plan.only_closed {
            return Ok(());
        }
        self.groups.iter_mut().try_for_each(|(key, group)| group.shed(plan, key, down))
    }
}
