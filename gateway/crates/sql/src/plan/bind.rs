//! Binds an expression: looks up its names, checks its types, and works out its constant parts.
//!
//! It is one pass over the terms, with a stack of operands as in evaluation, but of their types and not their values.

use millrace_model::Time;

use super::planner::Planner;
use super::schema::Column;
use super::typing;
use crate::error::StatementError;
use crate::expr::{Expr, Op};
use crate::syntax::{Term, Terms};
use crate::value::{Type, Value, absolute_time};

#[derive(Clone, Debug)]
pub(super) struct BoundExpr {
    pub expr: Expr,
    /// Where each operation was written.
    pub positions: Vec<usize>,
    pub kind: Type,
}

impl BoundExpr {
    pub fn column(at: usize, index: usize, kind: Type) -> BoundExpr {
        BoundExpr { expr: Expr::column(index), positions: vec![at], kind }
    }

    pub fn at(&self) -> usize {
        self.positions.iter().copied().min().unwrap_or_default()
    }

    pub fn aggregate_at(&self) -> Option<usize> {
        self.expr.0.iter().position(|op| matches!(op, Op::Aggregate(_))).map(|index| self.positions[index])
    }

    /// For where rows are looked at one by one.
    pub fn without_aggregates(self, clause: &str) -> Result<BoundExpr, StatementError> {
        match self.aggregate_at() {
            Some(at) => {
                Err(StatementError::new(at, format!("an aggregate cannot stand in {clause}: HAVING tests groups")))
            }
            None => self.without_over(clause),
        }
    }

    pub fn without_over(self, clause: &str) -> Result<BoundExpr, StatementError> {
        let Some(index) = self.expr.0.iter().position(|op| matches!(op, Op::Over(_))) else { return Ok(self) };
        let message = format!("OVER cannot stand in {clause}: select it in a subquery, and use that column");
        Err(StatementError::new(self.positions[index], message))
    }

    pub fn condition(self) -> Result<BoundExpr, StatementError> {
        typing::require(self.kind, Type::Boolean).map_err(|error| error.at(self.at()))?;
        Ok(self)
    }
}

/// The names that an expression may use. A column hides an alias.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub columns: &'a [Column],
    pub aliases: &'a [(String, BoundExpr)],
}

impl<'a> Scope<'a> {
    pub fn of(columns: &'a [Column]) -> Scope<'a> {
        Scope { columns, aliases: &[] }
    }

    /// The columns of one table, or all.
    pub fn of_table(&self, at: usize, table: Option<&str>) -> Result<Vec<(usize, &'a Column)>, StatementError> {
        let all = self.columns.iter().enumerate();
        let columns = Vec::from_iter(all.filter(|(_, column)| table.is_none_or(|table| column.table == table)));
        let Some(table) = table.filter(|_| columns.is_empty()) else { return Ok(columns) };

        let mut tables = Vec::from_iter(self.columns.iter().map(|column| column.table.as_str()));
        tables.dedup();
        tables.retain(|table| !table.is_empty());
        Err(StatementError::unknown(at, "table or alias", table, tables))
    }

    fn find(&self, at: usize, table: Option<&str>, name: &str) -> Result<BoundExpr, StatementError> {
        let columns = self.of_table(at, table)?;
        let alias = self.aliases.iter().find(|(alias, _)| table.is_none() && alias == name);
        let mut named = Vec::from_iter(columns.iter().filter(|(_, column)| column.name == name));
        if alias.is_some() || named.iter().any(|(_, column)| !column.yields()) {
            named.retain(|(_, column)| !column.yields());
        }
        match (&named[..], alias) {
            ([(index, column)], _) => Ok(BoundExpr::column(at, *index, column.kind)),
            ([(_, a), (_, b), ..], _) => Err(StatementError::new(
                at,
                format!("`{name}` is ambiguous: write {}.{name} or {}.{name}", a.table, b.table),
            )),
            ([], Some((_, bound))) => Ok(bound.clone()),
            ([], None) if matches!(name, "windowstart" | "windowend") => Err(StatementError::new(
                at,
                format!("`{name}` needs a WINDOW, and is tested in HAVING rather than WHERE"),
            )),
            ([], None) => {
                let aliases = self.aliases.iter().map(|(alias, _)| alias.as_str());
                let known = columns.iter().map(|(_, column)| column.name.as_str()).chain(aliases);
                Err(StatementError::unknown(at, "column", name, known))
            }
        }
    }
}

/// An expression being put together.
#[derive(Default)]
pub(super) struct Binding {
    ops: Vec<Op>,
    positions: Vec<usize>,
    /// Where each operand that is not yet used starts, and its type.
    operands: Vec<(usize, Type)>,
}

impl Binding {
    /// Of a type that a NULL would not show.
    pub fn push_constant(&mut self, at: usize, value: Value, kind: Type) {
        self.operands.push((self.ops.len(), kind));
        self.ops.push(Op::Constant(value));
        self.positions.push(at);
    }

    /// Of the last operand.
    pub fn kind(&self) -> Type {
        self.operands.last().map_or(Type::Null, |(_, kind)| *kind)
    }

    /// The operand so many before the last, and where it was written, if it is a constant.
    pub fn constant(&self, back: usize) -> Option<(usize, &Value)> {
        let index = self.operands.len().checked_sub(back + 1)?;
        let (start, _) = self.operands[index];
        let end = self.operands.get(index + 1).map_or(self.ops.len(), |(next, _)| *next);
        if let [Op::Constant(value)] = &self.ops[start..end] { Some((self.positions[start], value)) } else { None }
    }
}

impl Planner<'_> {
    pub(super) fn bind(&mut self, terms: &Terms, scope: Scope<'_>) -> Result<BoundExpr, StatementError> {
        let mut binding = Binding::default();
        for (at, term) in terms {
            self.spend(*at, 1)?;
            match term {
                Term::Op(op) => self.apply(&mut binding, *at, op.clone())?,
                Term::Column { table, name } => {
                    let found = scope.find(*at, table.as_deref(), name);
                    let BoundExpr { expr, positions, kind } =
                        found.map_err(|mistake| self.correlation(*at, table.as_deref(), name).unwrap_or(mistake))?;
                    self.spend(*at, positions.len())?;
                    binding.operands.push((binding.ops.len(), kind));
                    binding.ops.extend(expr.0);
                    binding.positions.extend(positions);
                }
                Term::Call(call) => self.call(&mut binding, *at, call)?,
                Term::Subquery(subquery) => self.subquery(&mut binding, *at, subquery, scope)?,
            }
        }
        let kind = binding.kind();
        Ok(BoundExpr { expr: Expr(binding.ops), positions: binding.positions, kind })
    }

    /// Appends an operation, which uses up the last operands and is one itself.
    pub(super) fn apply(&mut self, binding: &mut Binding, at: usize, op: Op) -> Result<(), StatementError> {
        let Binding { ops, positions, operands } = binding;
        let (starts, mut kinds): (Vec<usize>, Vec<Type>) = operands.drain(operands.len() - op.arity()..).unzip();
        let start = starts.first().copied().unwrap_or(ops.len());

        for (index, &first) in starts.iter().enumerate() {
            let end = starts.get(index + 1).copied().unwrap_or(ops.len());
            if let [Op::Constant(literal @ (Value::Text(_) | Value::Integer(_) | Value::Double(_)))] =
                &mut ops[first..end]
                && typing::wants_time(&op, &kinds, index)
            {
                *literal = Value::Time(self.time(positions[first], literal)?);
                kinds[index] = Type::Time;
            }
        }
        let kind = typing::result(&op, &kinds).map_err(|error| error.at(at))?;

        let is_aggregate = |op: &Op| matches!(op, Op::Aggregate(_));
        if is_aggregate(&op) && ops[start..].iter().any(is_aggregate) {
            return Err(StatementError::new(at, "an aggregate cannot hold another: use a subquery"));
        }

        let is_over = |op: &Op| matches!(op, Op::Over(_));
        let spans_rows = is_aggregate(&op) || is_over(&op);
        if spans_rows && ops[start..].iter().any(is_over) {
            return Err(StatementError::new(at, "this cannot hold a call with OVER: select that in a subquery"));
        }

        // Constants are worked out here, so that a source sees `time > now() - INTERVAL 1 HOUR` as a plain bound.
        let is_constant = !spans_rows && ops[start..].iter().all(|op| matches!(op, Op::Constant(_)));
        ops.push(op);
        if is_constant {
            let value = Expr(ops.split_off(start)).evaluate(&[], &mut Vec::new());
            self.spend(at, value.bytes() / 64)?;
            ops.push(Op::Constant(value));
            positions.truncate(start);
        }
        positions.push(at);
        debug_assert_eq!(ops.len(), positions.len());
        operands.push((start, kind));
        Ok(())
    }

    /// As a row's text is read, and also relative to the present.
    pub(super) fn time(&mut self, at: usize, literal: &Value) -> Result<Time, StatementError> {
        let text = literal.to_string();
        if let Some(time) = absolute_time(&text) {
            return Ok(time);
        }
        self.plan.now_at.get_or_insert(at);
        Time::parse_relative(&text, self.clock.now).map_err(|error| StatementError::new(at, error.to_string()))
    }
}
