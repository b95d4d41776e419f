//! Runs a pull query to its end: first its subqueries, then each derived table into the plan that reads it.
//!
//! Where the rows of the stream and the stored tables come from is left to [`Inputs`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::allowance::Allowance;
use crate::error::{Halt, StatementError};
use crate::flow::{Flow, Mode, Output, Ranking, Record, Stamp, StreamRows};
use crate::plan::{Answers, Catalog, Clock, Plan, plan_next};
use crate::syntax::{Select, Subquery};
use crate::value::{Row, Type, Value, row_bytes};

pub trait Inputs {
    type Error: From<Halt> + From<StatementError>;

    /// Feeds one of the flow's sources, which is a stored table, whole.
    fn table(&mut self, flow: &mut Flow, source: usize, out: &mut Output<'_>) -> Result<(), Self::Error>;

    /// Feeds the stream, and the tables that change with it, and then [finishes](Flow::finish) the flow.
    fn stream(&mut self, flow: Flow, out: &mut Output<'_>) -> Result<(), Self::Error>;

    /// Gives a flow the query's check for an interruption.
    fn watch(&self, flow: &mut Flow);
}

pub struct Pull<I> {
    pub inputs: I,
    /// For each plan's state, and for the answers of all subqueries.
    state_bytes_max: usize,
    /// It covers those answers.
    allowance: Allowance,
    answer_bytes: usize,
}

impl<I: Inputs> Pull<I> {
    pub fn new(inputs: I, state_bytes_max: usize, allowance: Allowance) -> Pull<I> {
        Pull { inputs, state_bytes_max, allowance, answer_bytes: 0 }
    }

    /// Plans the query, for which it runs the subqueries in its expressions.
    pub fn plan(&mut self, select: &Select, catalog: &Catalog, clock: &Clock) -> Result<Arc<Plan>, I::Error> {
        let mut answers = Answers::new();
        loop {
            let (plan, subquery) = plan_next(select, catalog, clock, &answers)?;
            let plan = Arc::new(plan);
            let Some((at, subquery)) = subquery else { return Ok(plan) };
            let values = self.answer(&plan, at, &subquery)?;
            answers.push((subquery.select, Arc::new(values)));
        }
    }

    fn answer(&mut self, plan: &Arc<Plan>, at: usize, subquery: &Subquery) -> Result<BTreeSet<Value>, I::Error> {
        let mut values = BTreeSet::new();
        let mut has_too_many = false;
        let mut bytes = self.answer_bytes;
        let bytes_max = self.state_bytes_max;
        let mut while_running = self.allowance.another();
        let outcome = self.result(plan, &mut |record| {
            let Some([value]) = record.row else { return Ok(()) };
            has_too_many = !subquery.is_list && !values.is_empty();
            if has_too_many {
                return Err(Halt::Enough);
            }
            if values.insert(value.clone()) {
                bytes += 2 * value.bytes();
            }
            if bytes > bytes_max { Err(Halt::state(bytes_max)) } else { while_running.cover(bytes) }
        });
        if has_too_many {
            let message = "this subquery gives more than one row: use IN, an aggregate, or ORDER BY … LIMIT 1";
            return Err(StatementError::new(at, message).into());
        }
        outcome?;
        drop(while_running);
        self.answer_bytes = bytes;
        self.allowance.cover(bytes)?;
        Ok(values)
    }

    /// Runs the ranking's plan into it, until the input ends or it has enough.
    pub fn fill(&mut self, ranking: &mut Ranking) -> Result<(), I::Error> {
        let mut flow = self.flow(ranking.plan());
        flow.rank_with(ranking);
        let mut has_enough = false;
        let outcome = self.run(flow, &mut |record| {
            let taken = ranking.take(record);
            has_enough = taken == Err(Halt::Enough);
            taken
        });
        if has_enough { Ok(()) } else { outcome }
    }

    fn flow(&self, plan: &Arc<Plan>) -> Flow {
        let mut flow = Flow::new(plan.clone(), Mode::Pull, self.state_bytes_max, self.allowance.another());
        self.inputs.watch(&mut flow);
        flow
    }

    /// Gives a plan's rows, each once and with a key of its own that puts it in the plan's order.
    pub fn result(&mut self, plan: &Arc<Plan>, out: &mut Output<'_>) -> Result<(), I::Error> {
        if plan.order.is_empty() && plan.limit.is_none() && plan.skip == 0 {
            let mut stream_rows = StreamRows::new(plan);
            return self.run(self.flow(plan), &mut |record| match record.row {
                None => Ok(()),
                Some(_) if plan.is_table => out(record),
                Some(_) => out(Record { key: &stream_rows.identity(record.stamp), ..record }),
            });
        }
        let mut ranking = Ranking::new(plan.clone(), usize::MAX, None, self.state_bytes_max, self.allowance.another());
        self.fill(&mut ranking)?;
        let (rows, _) = ranking.page();
        for (row, position) in rows.iter().zip(0..) {
            out(Record { key: &[Value::Integer(position)], row: Some(row), stamp: &Stamp::default() })?;
        }
        Ok(())
    }

    /// Gives only rows that stand at the end.
    fn run(&mut self, flow: Flow, out: &mut Output<'_>) -> Result<(), I::Error> {
        let plan = flow.plan();
        let may_replace_rows = plan.reads_stream() && plan.is_table && plan.sources.len() > 1;
        if !may_replace_rows {
            return self.feed(flow, out);
        }
        let mut rows = BTreeMap::<Row, Row>::new();
        let mut bytes = 0;
        let bytes_max = self.state_bytes_max;
        let mut allowance = self.allowance.another();
        self.feed(flow, &mut |Record { key, row, .. }| {
            let size = |row: &[_]| row_bytes(key) + row_bytes(row);
            bytes += row.map_or(0, size);
            bytes -= rows.remove(key).as_deref().map_or(0, size);
            rows.extend(row.map(|row| (key.to_vec(), row.to_vec())));
            if bytes > bytes_max { Err(Halt::state(bytes_max)) } else { allowance.cover(bytes) }
        })?;
        Ok(rows.iter().try_for_each(|(key, row)| out(Record { key, row: Some(row), stamp: &Stamp::default() }))?)
    }

    fn feed(&mut self, mut flow: Flow, out: &mut Output<'_>) -> Result<(), I::Error> {
        let plan = flow.plan().clone();
        let sources = plan.sources.iter().enumerate().rev();
        for (index, source) in sources.filter(|(_, source)| source.is_fixed() || !plan.reads_stream()) {
            if source.branches.is_empty() {
                self.inputs.table(&mut flow, index, out)?;
            }
            for (branch, number) in source.branches.iter().zip(0..) {
                let mut key = Row::new();
                let mut row = Row::new();
                self.result(branch, &mut |record| {
                    // Only the branches of a union need telling apart, but no key may be empty.
                    key.clear();
                    key.extend((source.branches.len() > 1 || record.key.is_empty()).then_some(Value::Integer(number)));
                    key.extend_from_slice(record.key);
                    row.clear();
                    row.extend(record.row.into_iter().flatten().zip(&source.kinds).map(widened));
                    flow.feed(index, Record { key: &key, row: Some(&row), stamp: record.stamp }, out)
                })?;
            }
            flow.end_source(index, out)?;
        }
        if plan.reads_stream() { self.inputs.stream(flow, out) } else { Ok(flow.finish(out)?) }
    }
}

/// An integer becomes a double if another branch of its union gives those.
fn widened((value, kind): (&Value, &Type)) -> Value {
    if *kind == Type::Double { value.cast(Type::Double) } else { value.clone() }
}
