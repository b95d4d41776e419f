//! A plan at work: rows go in at its sources, pass from operator to operator, and come out as rows or changes.
//!
//! [`Flow`] is what a caller drives. `pipeline` takes a record through the steps, `run` takes many readings
//! at once, and these operators hold state:
//!
//! | Operator | Does | Holds |
//! |---|---|---|
//! | `aggregate` | GROUP BY over rows that are only added | accumulators for each group and open window |
//! | `table_aggregate` | GROUP BY over a table that changes | the table |
//! | `table_join` | a join with a table on the right | that table, and the left one if it changes |
//! | `stream_join` | a join of two streams | the rows that a partner may still come for |
//! | `asof_join` | ASOF JOIN | its right side |
//! | `over` | the calls with OVER | every row, until the input ends |

mod accumulator;
mod aggregate;
mod asof_join;
mod cells;
mod closed;
mod downstream;
mod gauge;
mod group;
mod indexed;
mod over;
mod pairing;
mod partition;
mod pipeline;
mod ranking;
mod record;
mod run;
mod stream_join;
mod summary;
mod table_aggregate;
mod table_join;
mod vectorized;
mod watermark;
mod window;

use std::ops::Range;
use std::sync::Arc;

use millrace_model::codec::{Decoded, Input};
use millrace_model::{Reading, SensorInfo, Text, Time};

pub use self::downstream::Mode;
use self::downstream::{Context, Downstream};
use self::gauge::StateGauge;
use self::pipeline::{Pipeline, State};
pub use self::ranking::Ranking;
pub(crate) use self::record::StreamRows;
pub use self::record::{Output, Record, Stamp};
pub use self::run::WantedValues;
use crate::allowance::Allowance;
use crate::error::Halt;
use crate::expr::all_hold;
use crate::plan::{Edge, Operator, Plan, SENSOR, Side, Step, reading_row, set_labels};
use crate::stored::Stored;

pub struct Flow {
    plan: Arc<Plan>,
    /// One for each step.
    states: Vec<State>,
    context: Context,
    state_bytes_max: usize,
    allowance: Allowance,
    gauge: StateGauge,
    /// The readings of a run that pass the source's conditions.
    passed: Vec<Reading>,
    wanted_values: WantedValues,
}

impl Flow {
    pub fn new(plan: Arc<Plan>, mode: Mode, state_bytes_max: usize, allowance: Allowance) -> Flow {
        let tables_change = mode != Mode::Pull || plan.reads_stream();
        let states = plan.steps.iter().map(|step| State::new(&step.operator, tables_change)).collect();
        let context = Context::new(mode);
        let wanted_values = WantedValues::of(&plan);
        Flow {
            plan,
            states,
            context,
            state_bytes_max,
            allowance,
            gauge: StateGauge::default(),
            passed: Vec::new(),
            wanted_values,
        }
    }

    /// Readings with other values need not be fed as runs.
    pub fn wanted_values(&self) -> WantedValues {
        self.wanted_values.clone()
    }

    /// Lets it pass over readings that can no longer get into the ranking.
    pub(crate) fn rank_with(&mut self, ranking: &Ranking) {
        self.wanted_values = ranking.wanted_values.clone();
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// An empty allowance from the flow's own share, for what is held on its behalf.
    pub fn another_allowance(&self) -> Allowance {
        self.allowance.another()
    }

    /// `check` is asked every few hundred rows whether to go on. After any [`Halt`], the flow must not be used again.
    pub fn interrupt_with(&mut self, check: impl Fn() -> Result<(), Halt> + Send + 'static) {
        self.context.interrupt = Box::new(check);
    }

    pub fn interrupted(&self) -> Result<(), Halt> {
        (self.context.interrupt)()
    }

    /// How many rows came too late for a window.
    pub fn late(&self) -> u64 {
        self.context.late
    }

    /// Takes a row of a source. Of one event, later sources must be fed first.
    pub fn feed(&mut self, source: usize, record: Record<'_>, out: &mut Output<'_>) -> Result<(), Halt> {
        let Flow { plan, states, context, .. } = self;
        let source = &plan.sources[source];
        let step = &plan.steps[source.step];
        let record = Record { row: record.row.map(|row| &row[..source.width.min(row.len())]), ..record };
        let passes = record.row.is_none_or(|row| all_hold(&source.conditions, row, &mut context.stack));
        let mut pipeline = Pipeline { to: step.to, steps: &plan.steps, states, context, out };
        if passes {
            pipeline.send(record)?;
        } else {
            pipeline.reject(record)?;
        }
        // What a fixed table fills is flushed once, at its end.
        if step.looked_up && !source.is_fixed() {
            self.flush_where(|_, step| step.looked_up, out)?;
        }
        self.keep_in_bounds(out)
    }

    /// For a plan that [takes columns](Plan::column_source): readings of one sensor, within the source's span.
    /// They have the same unit, state and text.
    ///
    /// Columns do not say when a reading arrived, so `now` stands in for that.
    pub fn feed_run(
        &mut self,
        sensor: &SensorInfo,
        readings: &[Reading],
        text: Option<&Text>,
        now: Time,
        out: &mut Output<'_>,
    ) -> Result<(), Halt> {
        let Flow { plan, states, context, passed, wanted_values, .. } = self;
        let source = &plan.sources[plan.column_source().expect("the plan takes columns")];
        let mut row = reading_row(sensor);
        if let Some(first) = readings.first() {
            set_labels(&mut row, sensor, first, text);
        }
        row.truncate(source.width);
        if !all_hold(&source.per_sensor, &row, &mut context.stack) {
            return Ok(());
        }
        (context.interrupt)()?;

        let wanted = wanted_values.range();
        let within_range: Vec<Reading>;
        let mut readings = readings;
        // The conditions are about to be tested anyway, so only a ranking's bound is worth a pass of its own.
        if wanted != source.values {
            within_range = readings.iter().filter(|reading| wanted.contains(reading.value())).copied().collect();
            readings = &within_range;
        }
        if !source.per_reading.is_empty() {
            passed.clear();
            vectorized::filter(&source.per_reading, &mut row, readings, &mut context.stack, passed);
            readings = passed;
        }

        let mut pipeline = Pipeline { to: plan.steps[source.step].to, steps: &plan.steps, states, context, out };
        let mut stamp = Stamp { sensor: row[SENSOR].clone(), arrived: now, ..Stamp::default() };
        pipeline.send_run(&mut row, &mut stamp, readings)?;
        self.keep_in_bounds(out)
    }

    /// In the plan's order, so that what a step sends has reached the later ones before their turn.
    fn each_step(
        &mut self,
        out: &mut Output<'_>,
        work: impl Fn(usize, &Step, &mut State, &mut Pipeline) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let Flow { plan, states, context, .. } = self;
        let mut whole = Pipeline { to: None, steps: &plan.steps, states, context, out };
        for (index, step) in plan.steps.iter().enumerate() {
            let (_, state, mut rest) = whole.enter(index);
            work(index, step, state, &mut rest)?;
        }
        Ok(())
    }

    fn flush_where(&mut self, is_wanted: impl Fn(usize, &Step) -> bool, out: &mut Output<'_>) -> Result<(), Halt> {
        self.each_step(out, |index, step, state, down| match (&step.operator, state) {
            _ if !is_wanted(index, step) => Ok(()),
            (Operator::Aggregate(plan), State::Aggregate(state)) => state.flush(plan, down),
            (Operator::Aggregate(plan), State::TableAggregate(state)) => state.flush(plan, down),
            _ => Ok(()),
        })
    }

    /// Gives the groups that have changed. Until then, changes to one group are merged.
    pub fn flush(&mut self, out: &mut Output<'_>) -> Result<(), Halt> {
        self.flush_where(|_, _| true, out)
    }

    /// Flushes what a whole table has just filled, for a pull query to go on with the source before it.
    pub fn end_source(&mut self, source: usize, out: &mut Output<'_>) -> Result<(), Halt> {
        let complete = self.steps_completed_by(source);
        self.flush_where(|index, _| complete.contains(&index), out)
    }

    /// They end before a join that takes this source on its right, which still waits for its left.
    fn steps_completed_by(&self, source: usize) -> Range<usize> {
        let first = self.plan.sources[source].step;
        let mut last = first;
        while let Some(Edge { step, side: Side::Left }) = self.plan.steps[last].to {
            last = step;
        }
        first..last + 1
    }

    /// Closes what has waited long enough for quiet sensors. Call it only with the input up to date.
    pub fn pass_time(&mut self, now: Time, out: &mut Output<'_>) -> Result<(), Halt> {
        for (step, state) in self.plan.steps.iter().zip(&mut self.states) {
            match (&step.operator, state) {
                (Operator::Aggregate(plan), State::Aggregate(state)) if plan.only_closed => state.follow_clock(now),
                (_, State::StreamJoin(state)) => state.follow_clock(now),
                _ => {}
            }
        }
        self.close_due(now, out)
    }

    /// As [`Flow::pass_time`], for a moment that need not be the present.
    pub fn close_due(&mut self, now: Time, out: &mut Output<'_>) -> Result<(), Halt> {
        self.each_step(out, |_, step, state, down| match (&step.operator, state) {
            (Operator::Aggregate(plan), State::Aggregate(state)) => state.pass_time(plan, now, down),
            (Operator::Join(plan), State::StreamJoin(state)) => state.pass_time(plan, now, down),
            _ => Ok(()),
        })
    }

    /// Ends a pull query: left rows stop waiting for a partner.
    pub fn finish(&mut self, out: &mut Output<'_>) -> Result<(), Halt> {
        self.each_step(out, |_, step, state, down| match (&step.operator, state) {
            (Operator::Join(plan), State::StreamJoin(state)) => state.finish(plan, down),
            _ => Ok(()),
        })?;
        self.flush(out)?;
        self.end_partitions(out)?;
        self.flush(out)
    }

    /// Gives the rows that OVER holds. In a plan that [goes by sensor](Plan::goes_by_sensor), other sensors may follow.
    pub fn end_partitions(&mut self, out: &mut Output<'_>) -> Result<(), Halt> {
        self.each_step(out, |_, step, state, down| match (&step.operator, state) {
            (Operator::Over(plan), State::Over(state)) => state.drain(plan, down),
            _ => Ok(()),
        })
    }

    /// About what its state takes in memory.
    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(State::bytes).sum()
    }

    /// Holds the state to its limit and to the memory budget, closing windows early if that helps.
    fn keep_in_bounds(&mut self, out: &mut Output<'_>) -> Result<(), Halt> {
        if !self.gauge.is_due(self.context.work) {
            return Ok(());
        }
        let mut bytes = self.state_bytes();
        // A view that holds little is not asked to make room for the others.
        let is_crowded = self.context.mode == Mode::View
            && bytes > self.state_bytes_max / 16
            && self.allowance.would_crowd_share(bytes);
        if bytes > self.state_bytes_max || is_crowded {
            self.each_step(out, |_, step, state, down| match (&step.operator, state) {
                (Operator::Aggregate(plan), State::Aggregate(state)) => state.shed(plan, down),
                (Operator::Join(plan), State::StreamJoin(state)) => state.shed(plan, down),
                _ => Ok(()),
            })?;
            bytes = self.state_bytes();
        }

        self.gauge.note(self.context.work, bytes as u64);
        if bytes > self.state_bytes_max {
            return Err(Halt::state(self.state_bytes_max));
        }
        self.allowance.cover(bytes)
    }

    /// Call it after a flush.
    pub fn save(&self, out: &mut Vec<u8>) {
        self.context.late.put(out);
        self.states.iter().for_each(|state| state.save(out));
    }

    /// Counts a state that was loaded against the memory budget.
    pub fn cover_state(&mut self) -> Result<(), Halt> {
        self.allowance.cover(self.state_bytes())
    }

    /// Takes up what a flow of the same plan saved.
    pub fn load(&mut self, input: &mut Input<'_>) -> Decoded<()> {
        self.context.late = Stored::get(input)?;
        for (step, state) in self.plan.steps.iter().zip(&mut self.states) {
            state.load(&step.operator, input)?;
        }
        Ok(())
    }
}
