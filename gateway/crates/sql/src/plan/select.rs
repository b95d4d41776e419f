//! Plans one SELECT, clause by clause.

use millrace_model::Pattern;

use super::bind::{Bound, Scope};
use super::{Column, Operator, Planner, Relation, Rows};
use crate::error::Checked;
use crate::expr::{Expr, Op, parts, split};
use crate::syntax::{Item, Term, Terms};
use crate::{Emit, Mistake, Select, Shape, Type, Value};

const COLUMNS_MAX: usize = 256;

type Items = Vec<(String, Bound)>;

impl Planner<'_> {
    pub(super) fn select(&mut self, select: &Select) -> Checked<Rows> {
        let mut rows = match &select.from {
            Some(origin) => self.origin(origin)?,
            None => self.source(select.at, Relation::Nothing, Vec::new())?,
        };
        for join in &select.joins {
            rows = self.join(rows, join)?;
        }
        let mut columns = rows.columns.clone();
        match select.window {
            Some((at, _)) if rows.shape == Shape::Table => {
                return Err(Mistake::new(at, "WINDOW needs a stream: over a table, GROUP BY time_bucket(…)"));
            }
            Some(_) => {
                columns.push(Column { starts_window: true, ..Column::new("windowstart", Type::Time) });
                columns.push(Column::new("windowend", Type::Time));
            }
            None if select.emit == Some(Emit::Final) => {
                return Err(Mistake::new(select.at, "EMIT FINAL needs a WINDOW"));
            }
            None => {}
        }
        let mut items = self.items(select, &columns)?;
        if let Some(terms) = &select.filter {
            let aliases = if select.window.is_some() { &[] } else { &items[..] };
            let condition = self.bind(terms, Scope { columns: &rows.columns, aliases })?;
            self.filter(select.at, &mut rows, &condition.without_aggregates("WHERE")?.condition()?.expr)?;
        }

        let scope = Scope { columns: &columns, aliases: &items };
        let keys = select.group_by.iter().map(|terms| self.key(terms, scope, false)?.without_aggregates("GROUP BY"));
        let keys = keys.collect::<Checked<Vec<_>>>()?;
        let mut having = select.having.as_ref().map(|terms| self.bind(terms, scope)?.condition()).transpose()?;
        let mut order =
            select.order_by.iter().map(|(terms, _)| self.key(terms, scope, true)).collect::<Checked<Vec<_>>>()?;
        let aggregates = items.iter().map(|(_, item)| item).chain(&order).any(|item| item.aggregate_at().is_some());
        if aggregates || !keys.is_empty() || having.is_some() || select.window.is_some() {
            let outputs = items.iter_mut().map(|(_, item)| item).chain(&mut order).chain(&mut having);
            rows = self.group(select, &rows, &columns, keys, outputs)?;
        }
        if let Some(having) = having {
            self.filter(select.at, &mut rows, &having.expr)?;
        }

        let shown = |key: &&Bound| items.iter().any(|(_, item)| item.expr == key.expr);
        if let Some(hidden) = order.iter().find(|key| select.distinct && !shown(key)) {
            return Err(Mistake::new(hidden.at(), "with DISTINCT, ORDER BY can use only what is selected"));
        }
        let visible = items.len();
        items.extend(order.into_iter().map(|key| (String::new(), key)));
        rows.columns = items.iter().map(|(name, item)| output_column(name, item, &rows.columns)).collect();
        let project = Operator::Project(items.into_iter().map(|(_, item)| item.expr).collect());
        rows.last_step = self.step(select.at, project, &[rows.last_step])?;
        if select.distinct {
            self.distinct(select.at, &mut rows)?;
        }
        rows.columns.truncate(visible);
        self.plan.order = select.order_by.iter().map(|(_, direction)| *direction).collect();
        Ok(rows)
    }

    /// Columns of one name from two tables are told apart as `TABLE_COLUMN`.
    fn items(&mut self, select: &Select, columns: &[Column]) -> Checked<Items> {
        let (scope, mut items, mut tables) = (Scope::of(columns), Items::new(), Vec::new());
        for item in &select.items {
            match item {
                Item::All(at, _) if columns.is_empty() => return Err(Mistake::new(*at, "`*` needs a FROM")),
                Item::All(at, table) => {
                    for (index, column) in scope.of_table(*at, table.as_deref())? {
                        items.push((column.name.clone(), Bound::column(*at, index, column.kind)));
                        tables.push(Some(&column.table));
                    }
                }
                Item::One { terms, alias, written } => {
                    let bound = self.bind(terms, scope)?;
                    let column = bound.expr.as_column().filter(|_| alias.is_none()).map(|index| &columns[index]);
                    items
                        .push((alias.as_ref().or(column.map(|column| &column.name)).unwrap_or(written).clone(), bound));
                    tables.push(column.map(|column| &column.table));
                }
            }
            if items.len() > COLUMNS_MAX {
                return Err(Mistake::new(select.at, format!("a query may give {COLUMNS_MAX} columns")));
            }
        }
        let names = Vec::from_iter(items.iter().map(|(name, _)| name.clone()));
        for ((name, _), table) in items.iter_mut().zip(tables) {
            if let Some(table) = table.filter(|_| names.iter().filter(|other| *other == name).count() > 1) {
                *name = format!("{table}_{name}");
            }
        }
        match (1..items.len()).find(|&index| items[..index].iter().any(|(name, _)| *name == items[index].0)) {
            Some(index) => {
                let message = format!("two columns are called `{}`: rename one with AS", names[index]);
                Err(Mistake::new(items[index].1.at(), message))
            }
            None => Ok(items),
        }
    }

    /// What GROUP BY or ORDER BY names, which may be a selected column by its number.
    fn key(&mut self, terms: &Terms, scope: Scope<'_>, aliases_first: bool) -> Checked<Bound> {
        let selected = match &terms[..] {
            [(at, Term::Op(Op::Constant(Value::Integer(number))))] => {
                let item = usize::try_from(number - 1).ok().and_then(|index| scope.aliases.get(index));
                Some(item.ok_or_else(|| Mistake::new(*at, format!("the query has no column {number}")))?)
            }
            [(_, Term::Column { table: None, name })] if aliases_first => {
                scope.aliases.iter().find(|(alias, _)| alias == name)
            }
            _ => None,
        };
        let key = selected.map_or_else(|| self.bind(terms, scope), |(_, item)| Ok(item.clone()))?;
        self.spend(key.at(), 200 + key.places.len()).map(|()| key)
    }
}

fn output_column(name: &str, item: &Bound, input: &[Column]) -> Column {
    let plain = item.expr.as_column().map_or_else(|| Column::new(name, item.kind), |index| input[index].clone());
    Column { name: name.to_owned(), kind: item.kind, pattern: pattern(&item.expr, input), ..plain }
}

/// What is certain about the text that an expression gives: its literal parts, with `*` for the rest.
fn pattern(expr: &Expr, input: &[Column]) -> Pattern {
    let pieces = match split(&expr.0) {
        (Op::Call(function, _), operands) if function.names[0] == "concat" => operands,
        _ => parts(&expr.0, &Op::Concatenate),
    };
    let alone = pieces.len() == 1;
    let piece = |ops: &[Op]| match ops {
        [Op::Constant(value)] => value.to_string(),
        [Op::Column(index)] if alone => input[*index].pattern.0.clone(),
        _ => "*".to_owned(),
    };
    Pattern(pieces.into_iter().map(piece).collect())
}
