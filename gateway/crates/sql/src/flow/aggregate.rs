//! GROUP BY over rows that are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use millrace_model::{Reading, Span, Time};

use super::group::{Cell, Group};
use super::lane::{self, Lane};
use super::progress::shifted;
use super::{Down, Fold, Mode, Record, Stamp};
use crate::error::Flowed;
use crate::expr::{Expr, Op, evaluate_all};
use crate::plan::{Grouping, PER_SENSOR, TIME, VALUE};
use crate::syntax::Window;
use crate::{Row, Type, Value, row_bytes, set_reading, stored_fields};

#[derive(Debug, Default)]
pub(super) struct Aggregate {
    groups: BTreeMap<Row, Group>,
    changed: BTreeSet<Row>,
}
stored_fields!(Aggregate: groups);

impl Cell {
    pub fn add(&mut self, plan: &Grouping, row: &[Value], stamp: &Stamp, stack: &mut Row) {
        for (accumulator, (how, argument)) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            accumulator.add(*how, argument.evaluate(row, stack), stamp.time, stamp.offset);
        }
    }

    fn add_run(&mut self, plan: &Grouping, row: &mut [Value], points: &[Reading], stack: &mut Row) {
        for (accumulator, (how, argument)) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            match &argument.0[..] {
                [Op::Column(VALUE)] => {
                    let known = points.iter().filter_map(|reading| Some((reading.value()?, reading)));
                    accumulator.add_numbers(*how, Type::Double, known);
                }
                [Op::Constant(value)] if how.fold == Fold::Count && !how.distinct && !value.is_null() => {
                    accumulator.add_count(points.len());
                }
                _ => points.chunks(lane::READINGS_MAX).for_each(|points| match lane::evaluate(argument, row, points) {
                    Some(Lane { kind, numbers }) => {
                        let known = numbers.iter().copied().zip(points).filter(|(number, _)| !number.is_nan());
                        accumulator.add_numbers(*how, kind, known);
                    }
                    None => points.iter().for_each(|reading| {
                        set_reading(row, reading);
                        accumulator.add(*how, argument.evaluate(row, stack), reading.time, reading.offset);
                    }),
                }),
            }
        }
    }
}

/// The size of a key that is `time_bucket(size, time)`.
fn bucket_size(key: &Expr) -> Option<i64> {
    let [Op::Constant(Value::Interval(size)), Op::Column(TIME), Op::Call(function, _)] = key.0[..] else { return None };
    (function.names == ["time_bucket"] && size > 0).then_some(size)
}

/// The times that fall in just the same windows and time buckets as `time`.
fn pane(plan: &Grouping, time: Time) -> Span {
    let window = plan.window.and_then(|window| Some((window.size_ns, window.advance_ns?)));
    let buckets = plan.keys.iter().filter_map(bucket_size).map(|size| (size, size));
    buckets.chain(window).fold(Span::ALL, |pane, (size, advance)| {
        let last_start = Window::last_start(advance, time);
        let last_end = shifted(Window::last_start(advance, shifted(time, -size)), size);
        let (min, max) = (last_start.max(last_end), shifted(last_start.min(last_end), advance - 1));
        Span { min: min.max(pane.min), max: max.min(pane.max) }
    })
}

impl Aggregate {
    pub fn new(plan: &Grouping) -> Aggregate {
        let mut aggregate = Aggregate::default();
        // Without keys there is a row even if nothing comes.
        if plan.keys.is_empty() && plan.window.is_none() {
            aggregate.groups.entry(Row::new()).or_default().touch(plan, Time(0), Time(0));
            aggregate.changed.insert(Row::new());
        }
        aggregate
    }

    pub fn bytes(&self) -> usize {
        self.groups.iter().map(|(key, group)| row_bytes(key) + group.bytes()).sum()
    }

    fn with_group(&mut self, key: &Row, work: impl FnOnce(&mut Group) -> Flowed) -> Flowed {
        let group = match self.groups.get_mut(key) {
            Some(group) => group,
            None => self.groups.entry(key.clone()).or_default(),
        };
        let unchanged = group.changed.is_empty();
        work(group)?;
        if unchanged && !group.changed.is_empty() {
            self.changed.insert(key.clone());
        }
        Ok(())
    }

    pub fn add(&mut self, plan: &Grouping, record: Record<'_>, down: &mut Down) -> Flowed {
        let Record { row: Some(row), stamp, .. } = record else { return Ok(()) };
        let key = evaluate_all(&plan.keys, row, &mut down.context.stack);
        self.with_group(&key, |group| {
            let late =
                group.add(plan, &key, stamp, down, |cell, down| cell.add(plan, row, stamp, &mut down.context.stack))?;
            down.context.late += u64::from(late);
            Ok(())
        })
    }

    /// Whether a stretch of one sensor's readings falls in one group, and in the same windows.
    pub fn takes_runs(plan: &Grouping) -> bool {
        let steady = |key: &Expr| key.columns().all(|column| PER_SENSOR.contains(&column));
        plan.window.is_none_or(|window| window.advance_ns.is_some())
            && plan.keys.iter().all(|key| steady(key) || bucket_size(key).is_some())
    }

    /// Does what [`Aggregate::add`] would do for each reading, a pane at a time.
    pub fn add_run(
        &mut self,
        plan: &Grouping,
        row: &mut [Value],
        stamp: &mut Stamp,
        mut points: &[Reading],
        down: &mut Down,
    ) -> Flowed {
        // DISTINCT keeps something of every row, so its state must be measured as often.
        let keeps_rows = plan.aggregates.iter().any(|(how, _)| how.distinct);
        let mut key = Row::new();
        while let Some(first) = points.first() {
            let (pane, mut count) = (pane(plan, first.time), 1);
            stamp.time = first.time;
            while let Some(next) = points.get(count).filter(|next| pane.contains(next.time)) {
                (stamp.time, count) = (stamp.time.max(next.time), count + 1);
            }
            let stretch;
            (stretch, points) = points.split_at(count);
            row[TIME] = Value::Time(first.time);
            key.clear();
            key.extend(plan.keys.iter().map(|key| key.evaluate(row, &mut down.context.stack)));
            self.with_group(&key, |group| {
                let add = |cell: &mut Cell, down: &mut Down| cell.add_run(plan, row, stretch, &mut down.context.stack);
                if group.add(plan, &key, stamp, down, add)? {
                    down.context.late += count as u64;
                }
                Ok(())
            })?;
            down.context.work += if keeps_rows { count as u64 } else { 1 };
        }
        Ok(())
    }

    pub fn flush(&mut self, plan: &Grouping, down: &mut Down) -> Flowed {
        while let Some(key) = self.changed.pop_first() {
            self.groups.get_mut(&key).map_or(Ok(()), |group| group.flush(plan, &key, down))?;
        }
        Ok(())
    }

    pub fn follow_clock(&mut self, now: Time) {
        self.groups.values_mut().for_each(|group| group.follow_clock(now));
    }

    pub fn pass_time(&mut self, plan: &Grouping, now: Time, down: &mut Down) -> Flowed {
        let mut waiting = self.groups.iter_mut().take_while(|_| plan.only_closed);
        waiting.try_for_each(|(key, group)| group.pass_time(plan, key, now, down))
    }

    pub fn shed(&mut self, plan: &Grouping, down: &mut Down) -> Flowed {
        let may = down.context.mode == Mode::View && !plan.only_closed;
        self.groups.iter_mut().take_while(|_| may).try_for_each(|(key, group)| group.shed(plan, key, down))
    }
}
