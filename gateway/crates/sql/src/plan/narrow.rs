//! The last pass over a plan, once every condition is known: it works out what need not be read or held.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_model::Span;

use super::schema::SourceColumn;
use super::steps::{Edge, Operator, Plan, Side};
use crate::expr::Expr;

impl Plan {
    pub(super) fn narrow(&mut self) {
        for source in &mut self.sources {
            for branch in &mut source.branches {
                let branch = Arc::get_mut(branch).expect("a plan is shared only once it is complete");
                // LIMIT and OFFSET count the rows that a condition from outside would drop.
                if branch.limit.is_none() && branch.skip == 0 {
                    let columns = branch.columns.clone();
                    let has_same_type = |index: usize| columns[index].kind == source.kinds[index];
                    for condition in source.conditions.iter().filter(|it| it.columns().all(has_same_type)) {
                        branch.push_down(condition.clone(), &columns);
                    }
                }
                branch.narrow();
            }
            source.narrow();
        }

        for index in 0..self.steps.len() {
            let Operator::Join(join) = &self.steps[index].operator else { continue };
            let Some(nearest) = &join.nearest else { continue };
            let reach = nearest.left_origin.map_or(Span::ALL, |origin| self.span_of(origin));
            let used = self.columns_used_after(index);
            let Operator::Join(join) = &mut self.steps[index].operator else { continue };
            let Some(nearest) = &mut join.nearest else { continue };
            nearest.reach = reach;
            if let Some(used) = used {
                nearest.held.retain(|column| used.contains(&(nearest.left_width + column)));
            }
        }
    }

    fn span_of(&self, SourceColumn { source, column }: SourceColumn) -> Span {
        let source = &self.sources[source];
        if source.time_column == Some(column) { source.span } else { Span::ALL }
    }

    /// Which columns of a step's row are read later on. `None` if it may be all.
    fn columns_used_after(&self, mut step: usize) -> Option<BTreeSet<usize>> {
        let mut exprs: Vec<&Expr> = Vec::new();
        // A filter, and a join on its left, pass the columns on under the same numbers.
        loop {
            let Edge { step: next, side: Side::Left } = self.steps[step].to? else { return None };
            step = next;
            let operator = &self.steps[step].operator;
            match operator {
                Operator::Source => {}
                Operator::Filter(all) | Operator::Project(all) => exprs.extend(all),
                Operator::Over(over) => exprs.extend(&over.inputs),
                Operator::Join(join) => exprs.extend(join.exprs_of_left()),
                Operator::Aggregate(aggregate) => {
                    exprs.extend(&aggregate.keys);
                    exprs.extend(
                        aggregate.aggregates.iter().flat_map(|call| call.second.iter().chain([&call.argument])),
                    );
                }
            }
            if !matches!(operator, Operator::Filter(_) | Operator::Join(_)) {
                return Some(exprs.into_iter().flat_map(Expr::columns).collect());
            }
        }
    }

    /// Hands a condition to the source whose columns alone it tests. Gives it back if there is none.
    pub(super) fn push_down(&mut self, condition: Expr, columns: &[super::Column]) -> Option<Expr> {
        let source_of = |index: usize| columns[index].origin.map(|origin| origin.source);
        let first = condition.columns().next().and_then(source_of);
        let Some(source) = first.filter(|_| condition.columns().all(|index| source_of(index) == first)) else {
            return Some(condition);
        };
        let in_source = |index: usize| columns[index].origin.expect("each column is of that source").column;
        self.sources[source].conditions.push(condition.renumbered(in_source));
        None
    }
}
