//! Plans GROUP BY: what is worked out for each row, and what for each group.

use super::bind::Bound;
use super::{Column, Grouping, Operator, Planner, Relation, Rows};
use crate::error::Checked;
use crate::expr::{Expr, Op, last_operand};
use crate::{Emit, Mistake, Select, Shape, Type};

impl Planner<'_> {
    /// Adds the step, and rewrites `outputs` to read its rows. `scope` is the input's columns, then the window's.
    pub(super) fn group<'b>(
        &mut self,
        select: &Select,
        rows: &Rows,
        scope: &[Column],
        mut keys: Vec<Bound>,
        outputs: impl Iterator<Item = &'b mut Bound>,
    ) -> Checked<Rows> {
        let (width, window) = (rows.columns.len(), select.window.map(|(_, window)| window));
        let of_window = |key: &Bound| key.expr.columns().any(|index| index >= width);
        keys.retain(|key| !of_window(key));
        let mut columns = Vec::from_iter(keys.iter().map(|key| Column::new("", key.kind)));
        columns.extend_from_slice(&scope[width..]);
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.expr));
        let slots = Vec::from_iter(keys.iter().cloned().chain((width..scope.len()).map(Expr::column)));

        let (mut aggregates, of_table) = (Vec::new(), rows.shape == Shape::Table);
        for output in outputs {
            // From the end, so that the largest part that is a key or an aggregate is met first.
            let (mut rest, mut ops) = (&output.expr.0[..], Vec::new());
            while let Some(op) = rest.last() {
                let (part, at) = (last_operand(rest), output.places[rest.len() - 1]);
                let slot = match (slots.iter().position(|slot| slot.0 == part), op) {
                    (_, Op::Aggregate(aggregator)) => {
                        let aggregate = (*aggregator, Expr(part[..part.len() - 1].to_vec()));
                        if aggregate.1.columns().any(|index| index >= width) {
                            return Err(Mistake::new(at, "a window's bounds cannot stand inside an aggregate"));
                        } else if of_table && aggregator.fold.needs_stream() {
                            return Err(Mistake::new(
                                at,
                                "this aggregate needs a stream: a table's rows have no order",
                            ));
                        } else if !aggregates.contains(&aggregate) {
                            self.spend(at, 100)?;
                            aggregates.push(aggregate.clone());
                        }
                        aggregates.iter().position(|known| *known == aggregate).map(|index| slots.len() + index)
                    }
                    (None, Op::Column(index)) => {
                        let name = &scope[*index].name;
                        return Err(Mistake::new(at, format!("`{name}` must be in GROUP BY or inside an aggregate")));
                    }
                    (slot, _) => slot,
                };
                ops.push(slot.map_or_else(|| op.clone(), Op::Column));
                rest = &rest[..rest.len() - if slot.is_some() { part.len() } else { 1 }];
            }
            ops.reverse();
            output.expr = Expr(ops);
        }
        columns.resize(slots.len() + aggregates.len(), Column::new("", Type::Null));

        let is_sensor = |key: &Expr| key.as_column().is_some_and(|at| scope[at].origin == Some((rows.first_source, 0)));
        let by_sensor =
            self.plan.sources[rows.first_source].relation == Relation::Readings && keys.iter().any(is_sensor);
        let only_closed = select.emit == Some(Emit::Final);
        let grouping = Grouping { keys, window, aggregates, of_table, only_closed, by_sensor };
        let last_step = self.step(select.at, Operator::Aggregate(grouping), &[rows.last_step])?;
        Ok(Rows { last_step, columns, shape: Shape::Table, windowed: window.is_some(), ..*rows })
    }

    /// DISTINCT is a grouping by every column.
    pub(super) fn distinct(&mut self, at: usize, rows: &mut Rows) -> Checked<()> {
        let (keys, of_table) = ((0..rows.columns.len()).map(Expr::column).collect(), rows.shape == Shape::Table);
        let grouping =
            Grouping { keys, window: None, aggregates: Vec::new(), of_table, only_closed: false, by_sensor: false };
        rows.last_step = self.step(at, Operator::Aggregate(grouping), &[rows.last_step])?;
        (rows.shape, rows.windowed) = (Shape::Table, false);
        rows.columns.iter_mut().for_each(|column| (column.origin, column.starts_window) = (None, false));
        Ok(())
    }
}
