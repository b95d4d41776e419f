//! Plans one SELECT, in the order in which its clauses apply: FROM, WHERE, GROUP BY, HAVING, OVER, the select
//! list, DISTINCT.
//!
//! ORDER BY is no step. Its keys go out as hidden columns behind the visible ones, for a `Ranking` to sort by.

use millrace_model::Pattern;

use super::bind::{BoundExpr, Scope};
use super::planner::{KEY_COST, Planner, Subplan};
use super::schema::{Column, FIRST_EDITION, Relation};
use super::steps::Operator;
use crate::error::StatementError;
use crate::expr::{Expr, Op, parts, split};
use crate::syntax::{Emit, Select, SelectItem, Shape, Term, Terms};
use crate::value::{Type, Value};

const COLUMNS_MAX: usize = 256;

/// What a query selects, each with the name of its column.
type Items = Vec<(String, BoundExpr)>;

impl Planner<'_> {
    pub(super) fn select(&mut self, select: &Select) -> Result<Subplan, StatementError> {
        let outer_names = self.named.len();
        for (name, query) in &select.with {
            self.spend(name.at, KEY_COST)?;
            if self.named[outer_names..].iter().any(|(earlier, _)| earlier.text == name.text) {
                return Err(StatementError::new(name.at, format!("WITH names `{}` twice", name.text)));
            }
            self.named.push((name.clone(), query.clone()));
        }
        let rows = self.clauses(select)?;
        self.named.truncate(outer_names);
        Ok(rows)
    }

    fn clauses(&mut self, select: &Select) -> Result<Subplan, StatementError> {
        let mut rows = match &select.from {
            Some(table) => self.table_ref(table)?,
            None => self.source(select.at, Relation::Nothing, Vec::new())?,
        };
        for join in &select.joins {
            rows = self.join(rows, join)?;
        }
        let columns = with_window_bounds(select, &rows)?;
        let mut items = self.items(select, &columns)?;

        if let Some(terms) = &select.filter {
            // An alias might stand for a window's bound, which a row does not have yet.
            let aliases = if select.window.is_some() { &[] } else { &items[..] };
            let condition = self.bind(terms, Scope { columns: &rows.columns, aliases })?;
            let condition = condition.without_aggregates("WHERE")?.condition()?;
            self.filter(select.at, &mut rows, &condition.expr)?;
        }

        let scope = Scope { columns: &columns, aliases: &items };
        let mut group_keys = Vec::new();
        for terms in &select.group_by {
            group_keys.push(self.key(terms, scope)?.without_aggregates("GROUP BY")?);
        }
        let mut having = match &select.having {
            Some(terms) => Some(self.bind(terms, scope)?.without_over("HAVING")?.condition()?),
            None => None,
        };
        let mut sort_keys = Vec::new();
        for (terms, _) in &select.order_by {
            sort_keys.push(self.sort_key(terms, scope)?);
        }

        let has_aggregates =
            items.iter().map(|(_, item)| item).chain(&sort_keys).any(|output| output.aggregate_at().is_some());
        if has_aggregates || !group_keys.is_empty() || having.is_some() || select.window.is_some() {
            let outputs = items.iter_mut().map(|(_, item)| item).chain(&mut sort_keys).chain(&mut having);
            rows = self.group(select, &rows, &columns, group_keys, outputs)?;
        }
        if let Some(having) = having {
            self.filter(select.at, &mut rows, &having.expr)?;
        }

        let outputs = items.iter_mut().map(|(_, item)| item).chain(&mut sort_keys);
        self.over(select.at, &mut rows, outputs.collect())?;
        self.project(select, &mut rows, items, sort_keys)?;
        Ok(rows)
    }

    fn project(
        &mut self,
        select: &Select,
        rows: &mut Subplan,
        mut items: Items,
        sort_keys: Vec<BoundExpr>,
    ) -> Result<(), StatementError> {
        let is_selected = |key: &BoundExpr| items.iter().any(|(_, item)| item.expr == key.expr);
        if select.distinct
            && let Some(hidden) = sort_keys.iter().find(|key| !is_selected(key))
        {
            return Err(StatementError::new(hidden.at(), "with DISTINCT, ORDER BY can use only what is selected"));
        }

        let visible = items.len();
        items.extend(sort_keys.into_iter().map(|key| (String::new(), key)));
        rows.columns = items.iter().map(|(name, item)| output_column(name, item, &rows.columns)).collect();
        let exprs = items.into_iter().map(|(_, item)| item.expr).collect();
        rows.last_step = self.step(select.at, Operator::Project(exprs), &[rows.last_step])?;
        if select.distinct {
            self.distinct(select.at, rows)?;
        }
        // The outermost query is planned last, so its key is the one that stays.
        self.plan.order_origin = rows.columns.get(visible).and_then(|key| key.origin);
        rows.columns.truncate(visible);
        Ok(())
    }

    fn items(&mut self, select: &Select, columns: &[Column]) -> Result<Items, StatementError> {
        let scope = Scope::of(columns);
        let mut items = Items::new();
        // For each item that takes its name from a column, that column's table.
        let mut tables = Vec::new();
        // Where `*` has put a column that yields.
        let mut yielding = Vec::new();
        for item in &select.items {
            match item {
                SelectItem::All(at, _) if columns.is_empty() => {
                    return Err(StatementError::new(*at, "`*` needs a FROM"));
                }
                SelectItem::All(at, table) => {
                    for (index, column) in scope.of_table(*at, table.as_deref())? {
                        yielding.extend(column.yields().then_some(items.len()));
                        items.push((column.name.clone(), BoundExpr::column(*at, index, column.kind)));
                        tables.push(Some(column.table.as_str()));
                    }
                }
                SelectItem::One { terms, alias, written } => {
                    let bound = self.bind(terms, scope)?;
                    let (name, table) = match (alias, bound.expr.as_column()) {
                        (Some(alias), _) => (alias, None),
                        (None, Some(index)) => (&columns[index].name, Some(columns[index].table.as_str())),
                        (None, None) => (written, None),
                    };
                    items.push((name.clone(), bound));
                    tables.push(table);
                }
            }
            if items.len() > COLUMNS_MAX {
                return Err(StatementError::new(select.at, format!("a query may give {COLUMNS_MAX} columns")));
            }
        }
        let keeps_name = |index: usize| !yielding.contains(&index);
        let taken =
            Vec::from_iter((0..items.len()).filter(|&index| keeps_name(index)).map(|index| items[index].0.clone()));
        for &index in yielding.iter().rev() {
            if taken.contains(&items[index].0) {
                items.remove(index);
                tables.remove(index);
            }
        }
        make_names_unique(&mut items, &tables)?;
        Ok(items)
    }

    /// What GROUP BY or ORDER BY names, which may be a selected column by its number.
    fn key(&mut self, terms: &Terms, scope: Scope<'_>) -> Result<BoundExpr, StatementError> {
        let key = if let [(at, Term::Op(Op::Constant(Value::Integer(number))))] = &terms[..] {
            let selected = usize::try_from(number - 1).ok().and_then(|index| scope.aliases.get(index));
            let (_, item) =
                selected.ok_or_else(|| StatementError::new(*at, format!("the query has no column {number}")))?;
            item.clone()
        } else {
            self.bind(terms, scope)?
        };
        self.pay_for(key)
    }

    /// In ORDER BY alone, an alias hides a column.
    fn sort_key(&mut self, terms: &Terms, scope: Scope<'_>) -> Result<BoundExpr, StatementError> {
        if let [(_, Term::Column { table: None, name })] = &terms[..]
            && let Some((_, item)) = scope.aliases.iter().find(|(alias, _)| alias == name)
        {
            return self.pay_for(item.clone());
        }
        self.key(terms, scope)
    }

    fn pay_for(&mut self, key: BoundExpr) -> Result<BoundExpr, StatementError> {
        self.spend(key.at(), KEY_COST + key.positions.len())?;
        Ok(key)
    }
}

/// The input's columns, and then those that a WINDOW adds.
fn with_window_bounds(select: &Select, input: &Subplan) -> Result<Vec<Column>, StatementError> {
    let mut columns = input.columns.clone();
    match select.window {
        Some((at, _)) if input.shape == Shape::Table => {
            return Err(StatementError::new(at, "WINDOW needs a stream: over a table, GROUP BY time_bucket(…)"));
        }
        Some(_) => {
            columns.push(Column { starts_window: true, ..Column::new("windowstart", Type::Time) });
            columns.push(Column::new("windowend", Type::Time));
        }
        None if select.emit == Some(Emit::Final) => {
            return Err(StatementError::new(select.at, "EMIT FINAL needs a WINDOW"));
        }
        None => {}
    }
    Ok(columns)
}

/// Columns of one name from two tables are told apart as `TABLE_COLUMN`. Any other clash is a mistake.
fn make_names_unique(items: &mut Items, tables: &[Option<&str>]) -> Result<(), StatementError> {
    let plain_names = Vec::from_iter(items.iter().map(|(name, _)| name.clone()));
    for ((name, _), table) in items.iter_mut().zip(tables) {
        let is_shared = plain_names.iter().filter(|other| *other == name).count() > 1;
        if is_shared && let Some(table) = table {
            *name = format!("{table}_{name}");
        }
    }
    for (index, (name, item)) in items.iter().enumerate() {
        if items[..index].iter().any(|(earlier, _)| earlier == name) {
            let message = format!("two columns are called `{}`: rename one with AS", plain_names[index]);
            return Err(StatementError::new(item.at(), message));
        }
    }
    Ok(())
}

/// A column that is only passed on keeps its origin, so that an outer condition still reaches the source.
fn output_column(name: &str, item: &BoundExpr, input: &[Column]) -> Column {
    let plain = item.expr.as_column().map_or_else(|| Column::new(name, item.kind), |index| input[index].clone());
    let varies = item.expr.columns().any(|index| input[index].varies);
    let edition = if plain.name == name { plain.edition } else { FIRST_EDITION };
    Column { name: name.to_owned(), kind: item.kind, pattern: pattern(&item.expr, input), varies, edition, ..plain }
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
