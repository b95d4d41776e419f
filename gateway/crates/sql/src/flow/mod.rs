//! A plan at work: rows go in at its sources, pass from operator to operator, and come out as rows or changes.
//!
//! A stream's rows have no key and are only added. A table's rows are set or deleted by key, and deleting what is not
//! there is harmless.

mod accumulator;
mod aggregate;
mod closed;
mod group;
mod join;
mod lane;
mod progress;
mod ranking;
mod regroup;
mod window_join;

use std::sync::Arc;

pub(super) use accumulator::{Aggregator, Fold};
use aggregate::Aggregate;
use join::Join;
use millrace_model::codec::{Decoded, Input};
use millrace_model::{Offset, Reading, SensorInfo, Time};
pub use ranking::Ranking;
use regroup::Regroup;
use window_join::WindowJoin;

use super::error::Flowed;
use super::expr::all_hold;
use super::plan::{Operator, Step};
use super::{Allowance, Halt, Plan, Row, Stored, Value, reading_row, set_reading, stored_fields};

/// The reading that a stream's row comes from.
#[derive(Clone, Debug, Default)]
pub struct Stamp {
    pub sensor: Value,
    pub time: Time,
    pub offset: Offset,
    pub arrived: Time,
}
stored_fields!(Stamp: sensor, time, offset, arrived);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub key: &'a [Value],
    /// `None` deletes.
    pub row: Option<&'a [Value]>,
    pub stamp: &'a Stamp,
}

pub type Output<'a> = dyn FnMut(Record<'_>) -> Flowed + 'a;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The input ends. Tables are fed whole, last source first, with a flush after each.
    Pull,
    Push,
    /// As a push query, but the output is stored, so a window's state may go while its row stays.
    View,
}

enum State {
    /// Room for a projected row.
    Plain(Row),
    Aggregate(Aggregate),
    Regroup(Regroup),
    Join(Join),
    WindowJoin(WindowJoin),
}

/// Does the same with whichever state an operator has.
macro_rules! with_state {
    ($state:expr, $name:ident => $work:expr, $otherwise:expr) => {
        match $state {
            State::Plain(_) => $otherwise,
            State::Aggregate($name) => $work,
            State::Regroup($name) => $work,
            State::Join($name) => $work,
            State::WindowJoin($name) => $work,
        }
    };
}

/// What all operators of a flow share.
struct Context {
    mode: Mode,
    stack: Row,
    /// Rows handled, which paces the checks for an interruption and of the state's size.
    work: u64,
    late: u64,
    interrupt: Box<dyn Fn() -> Flowed + Send>,
}

/// The way on from an operator.
struct Down<'a, 'o> {
    to: Option<(usize, bool)>,
    steps: &'a [Step],
    /// Of the last so many steps.
    states: &'a mut [State],
    context: &'a mut Context,
    out: &'a mut Output<'o>,
}

impl<'o> Down<'_, 'o> {
    fn work(&mut self) -> Flowed {
        self.context.work += 1;
        if self.context.work.is_multiple_of(256) { (self.context.interrupt)() } else { Ok(()) }
    }

    /// A later step, and the way on from it.
    fn enter(&mut self, index: usize) -> (&Operator, &mut State, Down<'_, 'o>) {
        let (step, first) = (&self.steps[index], self.steps.len() - self.states.len());
        let (earlier, states) = self.states.split_at_mut(index + 1 - first);
        let down = Down { to: step.to, steps: self.steps, states, context: self.context, out: self.out };
        (&step.operator, &mut earlier[index - first], down)
    }

    fn send(&mut self, record: Record<'_>) -> Flowed {
        self.work()?;
        let Some((index, right)) = self.to else { return (self.out)(record) };
        let (operator, state, mut down) = self.enter(index);
        match (operator, state, record.row) {
            (Operator::Filter(conditions), _, Some(row)) if !all_hold(conditions, row, &mut down.context.stack) => {
                down.reject(record)
            }
            (Operator::Project(exprs), State::Plain(projected), Some(row)) => {
                projected.clear();
                projected.extend(exprs.iter().map(|expr| expr.evaluate(row, &mut down.context.stack)));
                down.send(Record { row: Some(projected), ..record })
            }
            (Operator::Aggregate(plan), State::Aggregate(state), _) => state.add(plan, record, &mut down),
            (Operator::Aggregate(plan), State::Regroup(state), _) => state.set(plan, record, &mut down),
            (Operator::Join(plan), State::Join(state), _) => state.set(plan, right, record, &mut down),
            (Operator::Join(plan), State::WindowJoin(state), _) => state.add(plan, right, record, &mut down),
            _ => down.send(record),
        }
    }

    /// A table's row that stops matching is a deletion.
    fn reject(&mut self, record: Record<'_>) -> Flowed {
        if record.key.is_empty() && record.stamp.offset > 0 {
            self.work()
        } else {
            self.send(Record { row: None, ..record })
        }
    }

    fn set(&mut self, key: &[Value], row: Option<&[Value]>) -> Flowed {
        self.send(Record { key, row, stamp: &Stamp::default() })
    }
}

pub struct Flow {
    plan: Arc<Plan>,
    states: Vec<State>,
    context: Context,
    state_bytes_max: usize,
    allowance: Allowance,
    measure_at_work: u64,
    /// The readings of a run that pass the source's conditions.
    passed: Vec<Reading>,
}

impl Flow {
    pub fn new(plan: Arc<Plan>, mode: Mode, state_bytes_max: usize, allowance: Allowance) -> Flow {
        // When each table is read once and nothing in it is replaced, its rows need not be remembered.
        let settled = mode == Mode::Pull && !plan.reads_stream();
        let state = |step: &Step| match &step.operator {
            Operator::Aggregate(grouping) if grouping.of_table && !settled => State::Regroup(Regroup::new(grouping)),
            Operator::Aggregate(grouping) => State::Aggregate(Aggregate::new(grouping)),
            Operator::Join(joining) if joining.within.is_some() => State::WindowJoin(WindowJoin::default()),
            Operator::Join(joining) => State::Join(Join::new(joining.of_tables && !settled)),
            _ => State::Plain(Row::new()),
        };
        let context = Context { mode, stack: Row::new(), work: 0, late: 0, interrupt: Box::new(|| Ok(())) };
        let states = plan.steps.iter().map(state).collect();
        Flow { plan, states, context, state_bytes_max, allowance, measure_at_work: 0, passed: Vec::new() }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// An empty allowance from the flow's own share, for what is held on its behalf.
    pub fn another_allowance(&self) -> Allowance {
        self.allowance.another()
    }

    /// `check` is asked every few hundred rows whether to go on. After any [`Halt`], the flow must not be used again.
    pub fn interrupt_with(&mut self, check: impl Fn() -> Flowed + Send + 'static) {
        self.context.interrupt = Box::new(check);
    }

    pub fn interrupted(&self) -> Flowed {
        (self.context.interrupt)()
    }

    /// How many rows came too late for a window.
    pub fn late(&self) -> u64 {
        self.context.late
    }

    fn down<'a, 'o>(&'a mut self, out: &'a mut Output<'o>) -> Down<'a, 'o> {
        Down { to: None, steps: &self.plan.steps, states: &mut self.states, context: &mut self.context, out }
    }

    /// Takes a row of a source. Of one event, later sources must be fed first.
    pub fn feed(&mut self, source: usize, record: Record<'_>, out: &mut Output<'_>) -> Flowed {
        let Flow { plan, states, context, .. } = self;
        let source = &plan.sources[source];
        let passes = record.row.is_none_or(|row| all_hold(&source.conditions, row, &mut context.stack));
        let mut down = Down { to: plan.steps[source.step].to, steps: &plan.steps, states, context, out };
        if passes { down.send(record) } else { down.reject(record) }?;
        if plan.steps[source.step].looked_up {
            self.flush_where(|step| step.looked_up, out)?;
        }
        self.keep_in_bounds(out)
    }

    /// For a plan that [takes columns](Plan::takes_columns): readings of one sensor, within the source's span.
    ///
    /// Columns do not say when a reading arrived, so `now` stands in for that.
    pub fn feed_run(&mut self, sensor: &SensorInfo, points: &[Reading], now: Time, out: &mut Output<'_>) -> Flowed {
        let Flow { plan, states, context, passed, .. } = self;
        let (source, mut row) = (&plan.sources[0], reading_row(sensor));
        if !all_hold(&source.per_sensor, &row, &mut context.stack) {
            return Ok(());
        }
        (context.interrupt)()?;
        if !source.per_reading.is_empty() {
            passed.clear();
            lane::filter(&source.per_reading, &mut row, points, &mut context.stack, passed);
        }
        let points = if source.per_reading.is_empty() { points } else { &passed[..] };
        let mut down = Down { to: plan.steps[source.step].to, steps: &plan.steps, states, context, out };
        let mut stamp = Stamp { sensor: row[0].clone(), arrived: now, ..Stamp::default() };
        match down.enter(source.step + 1) {
            (Operator::Aggregate(grouping), State::Aggregate(state), mut down) if Aggregate::takes_runs(grouping) => {
                state.add_run(grouping, &mut row, &mut stamp, points, &mut down)?;
            }
            _ => {
                for reading in points {
                    set_reading(&mut row, reading);
                    (stamp.time, stamp.offset) = (reading.time, reading.offset);
                    down.send(Record { key: &[], row: Some(&row), stamp: &stamp })?;
                }
            }
        }
        self.keep_in_bounds(out)
    }

    fn each_step(&mut self, out: &mut Output<'_>, work: impl Fn(&Step, &mut State, &mut Down) -> Flowed) -> Flowed {
        let mut start = self.down(out);
        let steps = start.steps;
        steps.iter().enumerate().try_for_each(|(index, step)| {
            let (_, state, mut down) = start.enter(index);
            work(step, state, &mut down)
        })
    }

    fn flush_where(&mut self, wanted: impl Fn(&Step) -> bool, out: &mut Output<'_>) -> Flowed {
        self.each_step(out, |step, state, down| match (&step.operator, state) {
            (Operator::Aggregate(plan), State::Aggregate(state)) if wanted(step) => state.flush(plan, down),
            (Operator::Aggregate(plan), State::Regroup(state)) if wanted(step) => state.flush(plan, down),
            _ => Ok(()),
        })
    }

    /// Gives the groups that have changed. Until then, changes to one group are merged.
    pub fn flush(&mut self, out: &mut Output<'_>) -> Flowed {
        self.flush_where(|_| true, out)
    }

    /// Flushes what a whole table has just filled, for a pull query to go on with the source before it.
    pub fn end_source(&mut self, source: usize, out: &mut Output<'_>) -> Flowed {
        // Steps beyond a join that takes this source on its right still wait for the left.
        let steps = self.plan.clone();
        let mut last = steps.sources[source].step;
        while let Some((next, false)) = steps.steps[last].to {
            last = next;
        }
        let complete = steps.steps[steps.sources[source].step..=last].as_ptr_range();
        self.flush_where(|step| complete.contains(&std::ptr::from_ref(step)), out)
    }

    /// Closes what has waited long enough for quiet sensors. Call it only with the input up to date.
    pub fn pass_time(&mut self, now: Time, out: &mut Output<'_>) -> Flowed {
        for (step, state) in self.plan.steps.iter().zip(&mut self.states) {
            match (&step.operator, state) {
                (Operator::Aggregate(plan), State::Aggregate(state)) if plan.only_closed => state.follow_clock(now),
                (_, State::WindowJoin(state)) => state.follow_clock(now),
                _ => {}
            }
        }
        self.close_due(now, out)
    }

    /// As [`Flow::pass_time`], for a moment that need not be the present.
    pub fn close_due(&mut self, now: Time, out: &mut Output<'_>) -> Flowed {
        self.each_step(out, |step, state, down| match (&step.operator, state) {
            (Operator::Aggregate(plan), State::Aggregate(state)) => state.pass_time(plan, now, down),
            (Operator::Join(plan), State::WindowJoin(state)) => state.pass_time(plan, now, down),
            _ => Ok(()),
        })
    }

    /// Ends a pull query: left rows stop waiting for a partner.
    pub fn finish(&mut self, out: &mut Output<'_>) -> Flowed {
        self.each_step(out, |step, state, down| match (&step.operator, state) {
            (Operator::Join(plan), State::WindowJoin(state)) => state.finish(plan, down),
            _ => Ok(()),
        })?;
        self.flush(out)
    }

    /// About what its state takes in memory.
    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(|state| with_state!(state, state => state.bytes(), 0)).sum()
    }

    /// Measuring walks the whole state, so a larger one is measured more rarely.
    fn keep_in_bounds(&mut self, out: &mut Output<'_>) -> Flowed {
        if self.context.work < self.measure_at_work {
            return Ok(());
        }
        let mut bytes = self.state_bytes();
        let is_crowded = self.context.mode == Mode::View
            && bytes > self.state_bytes_max / 16
            && self.allowance.would_crowd_share(bytes);
        if bytes > self.state_bytes_max || is_crowded {
            self.each_step(out, |step, state, down| match (&step.operator, state) {
                (Operator::Aggregate(plan), State::Aggregate(state)) => state.shed(plan, down),
                (Operator::Join(plan), State::WindowJoin(state)) => state.shed(plan, down),
                _ => Ok(()),
            })?;
            bytes = self.state_bytes();
        }
        self.measure_at_work = self.context.work + 256 + bytes as u64 / 256;
        if bytes > self.state_bytes_max { Err(Halt::state(self.state_bytes_max)) } else { self.allowance.cover(bytes) }
    }

    /// Call it after a flush.
    pub fn save(&self, out: &mut Vec<u8>) {
        self.context.late.put(out);
        self.states.iter().for_each(|state| with_state!(state, state => state.put(out), ()));
    }

    /// Counts a state that was loaded against the memory budget.
    pub fn cover_state(&mut self) -> Flowed {
        self.allowance.cover(self.state_bytes())
    }

    /// Takes up what a flow of the same plan saved.
    pub fn load(&mut self, input: &mut Input<'_>) -> Decoded<()> {
        self.context.late = Stored::get(input)?;
        for state in &mut self.states {
            with_state!(state, state => *state = Stored::get(input)?, ());
        }
        Ok(())
    }
}
