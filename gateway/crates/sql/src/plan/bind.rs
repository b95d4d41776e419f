//! Looks up an expression's names, checks its types, and works out its constant parts.

use millrace_model::Time;

use super::{Column, Planner, typing};
use crate::error::Checked;
use crate::expr::{Expr, Op};
use crate::flow::{Aggregator, Fold};
use crate::function::FUNCTIONS;
use crate::syntax::{Term, Terms};
use crate::{Mistake, Type, Value};

#[derive(Clone, Debug)]
pub(super) struct Bound {
    pub expr: Expr,
    /// Where each operation was written.
    pub places: Vec<usize>,
    pub kind: Type,
}

impl Bound {
    pub fn column(at: usize, index: usize, kind: Type) -> Bound {
        Bound { expr: Expr::column(index), places: vec![at], kind }
    }

    pub fn at(&self) -> usize {
        self.places.iter().copied().min().unwrap_or_default()
    }

    pub fn aggregate_at(&self) -> Option<usize> {
        self.expr.0.iter().position(|op| matches!(op, Op::Aggregate(_))).map(|index| self.places[index])
    }

    /// For where rows are looked at one by one.
    pub fn without_aggregates(self, clause: &str) -> Checked<Bound> {
        match self.aggregate_at() {
            Some(at) => Err(Mistake::new(at, format!("an aggregate cannot stand in {clause}: HAVING tests groups"))),
            None => Ok(self),
        }
    }

    pub fn condition(self) -> Checked<Bound> {
        typing::require(self.kind, Type::Boolean).map_err(|message| Mistake::new(self.at(), message)).map(|()| self)
    }
}

/// The names that an expression may use. A column hides an alias.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub columns: &'a [Column],
    pub aliases: &'a [(String, Bound)],
}

impl<'a> Scope<'a> {
    pub fn of(columns: &'a [Column]) -> Scope<'a> {
        Scope { columns, aliases: &[] }
    }

    /// The columns of one table, or all.
    pub fn of_table(&self, at: usize, table: Option<&str>) -> Checked<Vec<(usize, &'a Column)>> {
        let all = self.columns.iter().enumerate();
        let columns = Vec::from_iter(all.filter(|(_, column)| table.is_none_or(|table| column.table == table)));
        let Some(table) = table.filter(|_| columns.is_empty()) else { return Ok(columns) };
        let mut tables = Vec::from_iter(self.columns.iter().map(|column| column.table.as_str()));
        tables.dedup();
        tables.retain(|table| !table.is_empty());
        Err(Mistake::unknown(at, "table or alias", table, tables))
    }

    fn find(&self, at: usize, table: Option<&str>, name: &str) -> Checked<Bound> {
        let columns = self.of_table(at, table)?;
        let alias = self.aliases.iter().find(|(alias, _)| table.is_none() && alias == name);
        match (&Vec::from_iter(columns.iter().filter(|(_, column)| column.name == name))[..], alias) {
            ([(index, column)], _) => Ok(Bound::column(at, *index, column.kind)),
            ([(_, a), (_, b), ..], _) => {
                Err(Mistake::new(at, format!("`{name}` is ambiguous: write {}.{name} or {}.{name}", a.table, b.table)))
            }
            ([], Some((_, bound))) => Ok(bound.clone()),
            ([], None) if matches!(name, "windowstart" | "windowend") => {
                Err(Mistake::new(at, format!("`{name}` needs a WINDOW, and is tested in HAVING rather than WHERE")))
            }
            ([], None) => {
                let aliases = self.aliases.iter().map(|(alias, _)| alias.as_str());
                let known = columns.iter().map(|(_, column)| column.name.as_str()).chain(aliases);
                Err(Mistake::unknown(at, "column", name, known))
            }
        }
    }
}

const NOW: [&str; 2] = ["now", "current_timestamp"];

/// An expression being put together.
#[derive(Default)]
struct Binding {
    ops: Vec<Op>,
    places: Vec<usize>,
    /// Where each operand that is not yet used starts, and its type.
    operands: Vec<(usize, Type)>,
}

impl Planner<'_> {
    pub(super) fn bind(&mut self, terms: &Terms, scope: Scope<'_>) -> Checked<Bound> {
        let mut binding = Binding::default();
        for (at, term) in terms {
            self.spend(*at, 1)?;
            match term {
                Term::Op(op) => self.apply(&mut binding, *at, op.clone())?,
                Term::Column { table, name } => {
                    let Bound { expr, places, kind } = scope.find(*at, table.as_deref(), name)?;
                    self.spend(*at, places.len())?;
                    binding.operands.push((binding.ops.len(), kind));
                    binding.ops.extend(expr.0);
                    binding.places.extend(places);
                }
                Term::Call { name, arguments, distinct } => {
                    if name == "count" && *arguments == 0 {
                        self.apply(&mut binding, *at, Op::Constant(Value::Integer(1)))?;
                    }
                    let op = self.call(*at, name, *arguments, *distinct)?;
                    self.apply(&mut binding, *at, op)?;
                }
            }
        }
        let kind = binding.operands.pop().map_or(Type::Null, |(_, kind)| kind);
        Ok(Bound { expr: Expr(binding.ops), places: binding.places, kind })
    }

    fn call(&mut self, at: usize, name: &str, arguments: usize, distinct: bool) -> Checked<Op> {
        let function = FUNCTIONS.iter().find(|function| function.names.contains(&name));
        match (Fold::NAMES.iter().find(|(known, _)| *known == name), function) {
            (Some(&(_, fold)), _) if arguments == 1 || (fold == Fold::Count && arguments == 0) => {
                if distinct && fold.needs_stream() {
                    return Err(Mistake::new(at, format!("{name} does not take DISTINCT")));
                }
                Ok(Op::Aggregate(Aggregator { fold, distinct }))
            }
            (Some(_), _) => Err(Mistake::new(at, format!("{name} takes one argument; see also least and greatest"))),
            (_, Some(_)) if distinct => Err(Mistake::new(at, "only an aggregate takes DISTINCT")),
            (_, Some(function)) => Ok(Op::Call(function, arguments)),
            _ if NOW.contains(&name) && arguments > 0 => Err(Mistake::new(at, format!("{name} takes no arguments"))),
            _ if NOW.contains(&name) => {
                self.plan.now_at.get_or_insert(at);
                Ok(Op::Constant(Value::Time(self.now)))
            }
            _ => {
                let scalar = FUNCTIONS.iter().flat_map(|function| function.names.iter().copied());
                Err(Mistake::unknown(at, "function", name, scalar.chain(Fold::NAMES.map(|(name, _)| name)).chain(NOW)))
            }
        }
    }

    fn apply(&mut self, binding: &mut Binding, at: usize, op: Op) -> Checked<()> {
        let Binding { ops, places, operands } = binding;
        let (starts, mut kinds): (Vec<usize>, Vec<Type>) = operands.drain(operands.len() - op.arity()..).unzip();
        let start = starts.first().copied().unwrap_or(ops.len());
        for (index, &first) in starts.iter().enumerate() {
            let alone = starts.get(index + 1).copied().unwrap_or(ops.len()) == first + 1;
            if let Op::Constant(literal @ (Value::Text(_) | Value::Integer(_) | Value::Double(_))) = &mut ops[first]
                && alone
                && typing::wants_time(&op, &kinds, index)
            {
                (*literal, kinds[index]) = (Value::Time(self.time(places[first], literal)?), Type::Time);
            }
        }
        let kind = typing::result(&op, &kinds).map_err(|message| Mistake::new(at, message))?;
        let is_aggregate = |op: &Op| matches!(op, Op::Aggregate(_));
        if is_aggregate(&op) && ops[start..].iter().any(is_aggregate) {
            return Err(Mistake::new(at, "an aggregate cannot hold another: use a subquery"));
        }
        let is_constant = !is_aggregate(&op) && ops[start..].iter().all(|op| matches!(op, Op::Constant(_)));
        ops.push(op);
        if is_constant {
            let value = Expr(ops.split_off(start)).evaluate(&[], &mut Vec::new());
            self.spend(at, value.bytes() / 64)?;
            ops.push(Op::Constant(value));
            places.truncate(start);
        }
        places.push(at);
        operands.push((start, kind));
        Ok(())
    }

    /// As the API reads a time, and also a date or a time without a zone, as UTC.
    pub(super) fn time(&mut self, at: usize, literal: &Value) -> Checked<Time> {
        let text = literal.to_string();
        let in_utc = || text.parse::<jiff::civil::DateTime>().ok()?.in_tz("UTC").ok();
        if let Some(time) = text.parse().ok().or_else(|| Some(in_utc()?.timestamp().into())) {
            return Ok(time);
        }
        self.plan.now_at.get_or_insert(at);
        Time::parse_relative(&text, self.now).map_err(|error| Mistake::new(at, error.to_string()))
    }
}
