//! Binds an expression: looks up its names, checks its types, and works out its constant parts.
//!
//! It is one pass over the terms, with a stack of operands as in evaluation, but of their types and not their values.

use millrace_model::Time;

use super::planner::Planner;
use super::schema::Column;
use super::typing;
use crate::error::StatementError;
use crate::expr::{AggregateFunction, Aggregator, Expr, FUNCTIONS, Op};
use crate::syntax::{Term, Terms};
use crate::value::{Type, Value};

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
            None => Ok(self),
        }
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
        let named = Vec::from_iter(columns.iter().filter(|(_, column)| column.name == name));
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

const NOW: [&str; 2] = ["now", "current_timestamp"];

/// An expression being put together.
#[derive(Default)]
struct Binding {
    ops: Vec<Op>,
    positions: Vec<usize>,
    /// Where each operand that is not yet used starts, and its type.
    operands: Vec<(usize, Type)>,
}

impl Planner<'_> {
    pub(super) fn bind(&mut self, terms: &Terms, scope: Scope<'_>) -> Result<BoundExpr, StatementError> {
        let mut binding = Binding::default();
        for (at, term) in terms {
            self.spend(*at, 1)?;
            match term {
                Term::Op(op) => self.apply(&mut binding, *at, op.clone())?,
                Term::Column { table, name } => {
                    let BoundExpr { expr, positions, kind } = scope.find(*at, table.as_deref(), name)?;
                    self.spend(*at, positions.len())?;
                    binding.operands.push((binding.ops.len(), kind));
                    binding.ops.extend(expr.0);
                    binding.positions.extend(positions);
                }
                Term::Call { name, arguments, distinct } => {
                    // `count(*)` is `count(1)`.
                    if name == "count" && *arguments == 0 {
                        self.apply(&mut binding, *at, Op::Constant(Value::Integer(1)))?;
                    }
                    let op = self.call(*at, name, *arguments, *distinct)?;
                    self.apply(&mut binding, *at, op)?;
                }
            }
        }
        let kind = binding.operands.pop().map_or(Type::Null, |(_, kind)| kind);
        Ok(BoundExpr { expr: Expr(binding.ops), positions: binding.positions, kind })
    }

    /// The operation that a function's name stands for.
    fn call(&mut self, at: usize, name: &str, arguments: usize, distinct: bool) -> Result<Op, StatementError> {
        if let Some(function) = AggregateFunction::named(name) {
            let counts_rows = function == AggregateFunction::Count && arguments == 0;
            if arguments != 1 && !counts_rows {
                return Err(StatementError::new(at, format!("{name} takes one argument; see also least and greatest")));
            }
            if distinct && function.needs_stream() {
                return Err(StatementError::new(at, format!("{name} does not take DISTINCT")));
            }
            return Ok(Op::Aggregate(Aggregator { function, distinct }));
        }
        if let Some(function) = FUNCTIONS.iter().find(|function| function.names.contains(&name)) {
            if distinct {
                return Err(StatementError::new(at, "only an aggregate takes DISTINCT"));
            }
            return Ok(Op::Call(function, arguments));
        }
        if NOW.contains(&name) {
            if arguments > 0 {
                return Err(StatementError::new(at, format!("{name} takes no arguments")));
            }
            self.plan.now_at.get_or_insert(at);
            return Ok(Op::Constant(Value::Time(self.now)));
        }
        let scalars = FUNCTIONS.iter().flat_map(|function| function.names.iter().copied());
        let aggregates = AggregateFunction::NAMES.map(|(name, _)| name);
        Err(StatementError::unknown(at, "function", name, scalars.chain(aggregates).chain(NOW)))
    }

    /// Appends an operation, which uses up the last operands and is one itself.
    fn apply(&mut self, binding: &mut Binding, at: usize, op: Op) -> Result<(), StatementError> {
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

        // Constants are worked out here, so that a source sees `time > now() - INTERVAL 1 HOUR` as a plain bound.
        let is_constant = !is_aggregate(&op) && ops[start..].iter().all(|op| matches!(op, Op::Constant(_)));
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

    /// As the API reads a time, and also a date or a time without a zone, as UTC.
    pub(super) fn time(&mut self, at: usize, literal: &Value) -> Result<Time, StatementError> {
        let text = literal.to_string();
        if let Ok(time) = text.parse() {
            return Ok(time);
        }
        if let Ok(civil) = text.parse::<jiff::civil::DateTime>()
            && let Ok(in_utc) = civil.in_tz("UTC")
        {
            return Ok(in_utc.timestamp().into());
        }
        self.plan.now_at.get_or_insert(at);
        Time::parse_relative(&text, self.now).map_err(|error| StatementError::new(at, error.to_string()))
    }
}
