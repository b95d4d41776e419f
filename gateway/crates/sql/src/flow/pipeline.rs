//! The state of each step, and the way that a record takes through the steps.
//!
//! Rows are pushed: an operator calls the next one, and nothing is queued between them. A step only ever feeds a later
//! one, so it can borrow its own state while it lends out those that follow.

use millrace_model::codec::{Decoded, Input};

use super::aggregate::Aggregate;
use super::asof_join::AsofJoin;
use super::downstream::{Context, Downstream};
use super::over::Over;
use super::record::{Output, Record};
use super::stream_join::StreamJoin;
use super::table_aggregate::TableAggregate;
use super::table_join::TableJoin;
use crate::error::Halt;
use crate::expr::all_hold;
use crate::plan::{Edge, JoinPlan, Operator, Side, Step};
use crate::stored::Stored;
use crate::value::Row;

pub(super) enum State {
    /// Of a step that remembers nothing. The row is room for a projection.
    Stateless(Row),
    Aggregate(Aggregate),
    TableAggregate(TableAggregate),
    TableJoin(TableJoin),
    StreamJoin(StreamJoin),
    AsofJoin(AsofJoin),
    Over(Over),
}

impl State {
    /// Unless `tables_change`, each table is read once and nothing in it is replaced, so its rows need not be held.
    pub fn new(operator: &Operator, tables_change: bool) -> State {
        match operator {
            Operator::Aggregate(plan) if plan.of_table && tables_change => {
                State::TableAggregate(TableAggregate::new(plan))
            }
            Operator::Aggregate(plan) => State::Aggregate(Aggregate::new(plan)),
            Operator::Over(plan) => State::Over(Over::new(plan, tables_change)),
            Operator::Join(plan) if plan.nearest.is_some() => State::AsofJoin(AsofJoin::default()),
            Operator::Join(plan) if plan.within.is_some() => State::StreamJoin(StreamJoin::default()),
            Operator::Join(plan) => State::TableJoin(TableJoin::new(plan.of_tables && tables_change)),
            Operator::Source | Operator::Filter(_) | Operator::Project(_) => State::Stateless(Row::new()),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            State::Stateless(_) => 0,
            State::Aggregate(state) => state.bytes(),
            State::TableAggregate(state) => state.bytes(),
            State::TableJoin(state) => state.bytes(),
            State::StreamJoin(state) => state.bytes(),
            State::AsofJoin(state) => state.bytes(),
            State::Over(state) => state.bytes(),
        }
    }

    /// The variant is not saved: the plan settles it. Nor is the state of an operator that only pull queries have.
    pub fn save(&self, out: &mut Vec<u8>) {
        match self {
            State::Stateless(_) | State::AsofJoin(_) | State::Over(_) => {}
            State::Aggregate(state) => state.save(out),
            State::TableAggregate(state) => state.put(out),
            State::TableJoin(state) => state.put(out),
            State::StreamJoin(state) => state.put(out),
        }
    }

    pub fn load(&mut self, operator: &Operator, input: &mut Input<'_>) -> Decoded<()> {
        match (operator, self) {
            (Operator::Aggregate(plan), State::Aggregate(state)) => *state = Aggregate::load(plan, input)?,
            (_, State::TableAggregate(state)) => *state = Stored::get(input)?,
            (_, State::TableJoin(state)) => *state = Stored::get(input)?,
            (Operator::Join(plan), State::StreamJoin(state)) => {
                *state = Stored::get(input)?;
                state.index(plan);
            }
            _ => {}
        }
        Ok(())
    }
}

/// The rest of a flow, as seen from one step.
pub(super) struct Pipeline<'a, 'o> {
    /// Where that step's rows go. `None` is to `out`.
    pub to: Option<Edge>,
    /// All of the plan's.
    pub steps: &'a [Step],
    /// Of the last so many steps.
    pub states: &'a mut [State],
    pub context: &'a mut Context,
    pub out: &'a mut Output<'o>,
}

impl<'o> Pipeline<'_, 'o> {
    /// A later step's operator and state, and the rest of the flow as seen from there.
    pub fn enter(&mut self, index: usize) -> (&Operator, &mut State, Pipeline<'_, 'o>) {
        let step = &self.steps[index];
        let first_held = self.steps.len() - self.states.len();
        let (state, states) = self.states[index - first_held..].split_first_mut().expect("each step has a state");
        let rest = Pipeline { to: step.to, steps: self.steps, states, context: self.context, out: self.out };
        (&step.operator, state, rest)
    }

    /// For a row that fails a condition. A stream's is dropped, and a table's is deleted, as it may have passed before.
    pub fn reject(&mut self, record: Record<'_>) -> Result<(), Halt> {
        // A table of one row has no key either, but offsets start at 1.
        let is_of_stream = record.key.is_empty() && record.stamp.offset > 0;
        if is_of_stream { self.count_work() } else { self.send(Record { row: None, ..record }) }
    }
}

impl Downstream for Pipeline<'_, '_> {
    fn context(&mut self) -> &mut Context {
        self.context
    }

    fn send(&mut self, record: Record<'_>) -> Result<(), Halt> {
        self.count_work()?;
        let Some(Edge { step, side }) = self.to else { return (self.out)(record) };
        let (operator, state, mut rest) = self.enter(step);
        match (operator, state, record.row) {
            (Operator::Filter(conditions), _, Some(row)) => {
                let passes = all_hold(conditions, row, rest.stack());
                if passes { rest.send(record) } else { rest.reject(record) }
            }
            (Operator::Project(exprs), State::Stateless(projected), Some(row)) => {
                projected.clear();
                projected.extend(exprs.iter().map(|expr| expr.evaluate(row, rest.stack())));
                rest.send(Record { row: Some(projected), ..record })
            }
            (Operator::Aggregate(plan), State::Aggregate(state), _) => state.add(plan, record, &mut rest),
            (Operator::Aggregate(plan), State::TableAggregate(state), _) => state.set(plan, record, &mut rest),
            (Operator::Join(plan), State::TableJoin(state), _) => state.set(plan, side, record, &mut rest),
            (Operator::Join(plan), State::StreamJoin(state), _) => state.add(plan, side, record, &mut rest),
            (Operator::Over(plan), State::Over(state), _) => {
                state.add(plan, record, rest.stack());
                Ok(())
            }
            (Operator::Join(plan @ JoinPlan { nearest: Some(nearest), .. }), State::AsofJoin(state), row) => {
                if side == Side::Right {
                    state.add_right(plan, nearest, record, rest.stack());
                    return Ok(());
                }
                match row.map(|row| state.look_up(plan, nearest, row, &mut rest)).transpose()?.flatten() {
                    Some(joined) => rest.send(Record { row: Some(&joined), ..record }),
                    None => rest.reject(record),
                }
            }
            // A deletion passes a filter or a projection as it is.
            _ => rest.send(record),
        }
    }
}
