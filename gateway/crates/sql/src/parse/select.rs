//! Reads a SELECT by recursive descent, with a function for each clause.

use std::sync::Arc;

use super::duration::{duration, positive_duration};
use super::expression::expression;
use super::lexer::Token;
use super::tokens::Tokens;
use crate::error::StatementError;
use crate::syntax::{Direction, Emit, Join, Name, Select, SelectItem, TableRef, Terms, Window, Within};
use crate::value::Value;

/// The most hopping windows that one row may fall in.
const OVERLAP_MAX: i64 = 1440;

/// Before JOIN these say what kind of join it is, though they are not reserved.
const JOIN_KINDS: [&str; 6] = ["asof", "semi", "anti", "natural", "positional", "outer"];

/// Whether a query comes next, where an expression might too. WITH is not reserved.
pub(super) fn starts_query(tokens: &Tokens<'_>) -> bool {
    tokens.sees(0, "select") || (tokens.sees(0, "with") && tokens.sees(2, "as") && tokens.sees(3, "("))
}

/// From after the opening bracket, with the closing one.
pub(super) fn subquery(tokens: &mut Tokens<'_>) -> Result<Select, StatementError> {
    let select = tokens.nested(query)?;
    tokens.expect(")")?;
    Ok(select)
}

/// One SELECT or the UNION ALL of several, with what stands before and after them all.
pub(super) fn query(tokens: &mut Tokens<'_>) -> Result<Select, StatementError> {
    let at = tokens.at();
    let with = tokens.clause("with", |tokens| tokens.list(named_query))?.unwrap_or_default();
    let is_bracketed = tokens.sees(0, "(");
    let mut query = branch(tokens)?;
    // Brackets alone change nothing, not even what an EMIT or a RETENTION within them means.
    if is_bracketed && with.is_empty() && !tokens.sees_one_of(&["union", "order", "emit", "limit", "offset"]) {
        return Ok(query);
    }
    if is_bracketed || tokens.sees(0, "union") {
        let mut branches = vec![query];
        while tokens.take("union all") {
            branches.push(with_distinct_names(branch(tokens)?));
        }
        query = Select::union_all(at, branches);
    }
    query.with = with;
    query.order_by = tokens.clause("order by", |tokens| tokens.list(sort_key))?.unwrap_or_default();

    // EMIT may stand on either side of LIMIT and OFFSET.
    query.emit = tokens.clause("emit", emit)?;
    query.limit = tokens.clause("limit", row_count)?;
    query.skip = tokens.clause("offset", row_count)?.unwrap_or(0);
    if query.emit.is_none() {
        query.emit = tokens.clause("emit", emit)?;
    }
    if tokens.sees(0, "union") && tokens.sees(1, "all") {
        return Err(StatementError::new(
            tokens.at(),
            "before UNION ALL, a query with ORDER BY or LIMIT needs brackets",
        ));
    }
    Ok(query)
}

fn named_query(tokens: &mut Tokens<'_>) -> Result<(Name, Arc<Select>), StatementError> {
    let name = tokens.name("a name for the query")?;
    if tokens.sees(0, "(") {
        return Err(StatementError::unsupported(tokens.at(), "A list of columns", "name each in its SELECT, with AS"));
    }
    tokens.expect("as (")?;
    Ok((name, Arc::new(subquery(tokens)?)))
}

fn branch(tokens: &mut Tokens<'_>) -> Result<Select, StatementError> {
    if tokens.take("(") { subquery(tokens) } else { select(tokens) }
}

/// Only a union's first branch names its columns, so a later one may repeat itself, as in `NULL, NULL`.
fn with_distinct_names(mut branch: Select) -> Select {
    for (index, item) in branch.items.iter_mut().enumerate() {
        if let SelectItem::One { alias, .. } = item {
            alias.get_or_insert_with(|| format!("column {}", index + 1));
        }
    }
    branch
}

/// From SELECT to HAVING.
fn select(tokens: &mut Tokens<'_>) -> Result<Select, StatementError> {
    tokens.expect("select")?;
    let at = tokens.at();
    let distinct = tokens.take("distinct");
    let items = tokens.list(item)?;
    let from = tokens.clause("from", table_ref)?;
    let mut joins = Vec::new();
    while let Some(join) = join(tokens)? {
        joins.push(join);
    }

    // WINDOW may stand on either side of WHERE.
    let mut window = tokens.clause("window", self::window)?;
    let filter = tokens.clause("where", expression)?;
    if window.is_none() {
        window = tokens.clause("window", self::window)?;
    }

    let group_by = tokens.clause("group by", |tokens| tokens.list(expression))?.unwrap_or_default();
    let having = tokens.clause("having", expression)?;
    Ok(Select { at, distinct, items, from, joins, window, filter, group_by, having, ..Select::default() })
}

fn item(tokens: &mut Tokens<'_>) -> Result<SelectItem, StatementError> {
    let at = tokens.at();
    if tokens.take("*") {
        return Ok(SelectItem::All(at, None));
    }
    if tokens.sees(1, ".") && tokens.sees(2, "*") {
        let table = tokens.name("a table's name")?;
        tokens.skip(2);
        return Ok(SelectItem::All(at, Some(table.text)));
    }
    let terms = expression(tokens)?;
    let words = Vec::from_iter(tokens.since(at).split_whitespace());
    let written = words.join(" ").to_lowercase();
    let alias = alias(tokens)?;
    Ok(SelectItem::One { terms, written, alias })
}

fn alias(tokens: &mut Tokens<'_>) -> Result<Option<String>, StatementError> {
    let name = if tokens.take("as") {
        Some(tokens.name("a name, in double quotes if it is a keyword")?)
    } else if starts_clause(tokens) {
        None
    } else {
        tokens.take_name()
    };
    Ok(name.map(|name| name.text))
}

/// Whether the next word starts a clause, though it is not reserved and so could be an alias.
fn starts_clause(tokens: &Tokens<'_>) -> bool {
    let is_before_join = ["join", "inner", "left"].iter().any(|word| tokens.sees(1, word));
    let is_join_kind = |word: &&str| tokens.sees(0, word) && !tokens.has_qualifier(word);
    let skips_rows = tokens.sees(0, "offset") && matches!(tokens.peek(1), Token::Literal(_));
    tokens.sees(0, "within")
        || skips_rows
        || (is_before_join && !tokens.is_stored && JOIN_KINDS.iter().any(is_join_kind))
}

fn table_ref(tokens: &mut Tokens<'_>) -> Result<TableRef, StatementError> {
    let at = tokens.at();
    let table = if tokens.take("(") {
        TableRef::of_subqueries(at, vec![subquery(tokens)?])
    } else {
        let name = tokens.name("the name of a stream or table")?;
        TableRef { name, subqueries: Vec::new(), arguments: Vec::new(), as_of: None, alias: None }
    };

    let mut arguments = Vec::new();
    if table.subqueries.is_empty() && tokens.sees(0, "(") {
        tokens.skip(1);
        arguments = tokens.list(expression)?;
        tokens.expect(")")?;
    }

    // The alias may stand on either side of FOR SYSTEM_TIME.
    let mut as_of = tokens.clause("for system_time as of", expression)?;
    let alias = alias(tokens)?;
    if as_of.is_none() {
        as_of = tokens.clause("for system_time as of", expression)?;
    }
    Ok(TableRef { arguments, alias, as_of, ..table })
}

/// `None` if no join comes next.
fn join(tokens: &mut Tokens<'_>) -> Result<Option<Join>, StatementError> {
    let at = tokens.at();
    if tokens.sees(0, ",") {
        return Err(StatementError::unsupported(at, "A list of tables", "write JOIN … ON, or JOIN … ON TRUE"));
    }
    let mut asof = tokens.take("asof");
    let kinds = [("join", false), ("inner join", false), ("left join", true), ("left outer join", true)];
    let left_outer = match tokens.choose(&kinds) {
        Some(left_outer) => left_outer,
        None if asof => return Err(tokens.unexpected("JOIN or LEFT JOIN")),
        None if tokens.take("left asof join") => {
            asof = true;
            true
        }
        None => return Ok(None),
    };

    let table = table_ref(tokens)?;
    let within = tokens.clause("within", within)?;
    tokens.expect("on")?;
    let on = expression(tokens)?;
    Ok(Some(Join { at, left_outer, asof, table, within, on }))
}

fn within(tokens: &mut Tokens<'_>) -> Result<Within, StatementError> {
    let two_sided = tokens.take("(");
    let before_ns = duration(tokens)?;
    let mut after_ns = before_ns;
    if two_sided {
        after_ns = tokens.clause(",", duration)?.unwrap_or(before_ns);
        tokens.expect(")")?;
    }
    let grace_ns = tokens.clause("grace period", duration)?;
    Ok(Within { before_ns, after_ns, grace_ns })
}

/// The window, and where it was written.
fn window(tokens: &mut Tokens<'_>) -> Result<(usize, Window), StatementError> {
    let at = tokens.at();
    if tokens.sees(1, "as") {
        return Err(StatementError::unsupported(at, "A named window", "write OVER (…) after each call"));
    }
    let kind = tokens.take_one_of(&["tumbling", "hopping", "session"]);
    let kind = kind.ok_or_else(|| tokens.unexpected("TUMBLING, HOPPING or SESSION"))?;
    tokens.expect(if kind == "session" { "(" } else { "( size" })?;
    let size_ns = positive_duration(tokens)?;
    let advance_ns = match kind {
        "tumbling" => Some(size_ns),
        "hopping" => {
            tokens.expect(", advance by")?;
            Some(positive_duration(tokens)?)
        }
        _ => None,
    };
    if advance_ns.is_some_and(|advance| advance > size_ns || size_ns / advance > OVERLAP_MAX) {
        return Err(StatementError::new(at, format!("SIZE must be from 1 to {OVERLAP_MAX} times ADVANCE BY")));
    }

    let mut window = Window { size_ns, advance_ns, grace_ns: None, retention_ns: None };
    while tokens.take(",") {
        if tokens.take("retention") {
            window.retention_ns = Some(positive_duration(tokens)?);
        } else {
            tokens.expect("grace period")?;
            window.grace_ns = Some(duration(tokens)?);
        }
    }
    tokens.expect(")")?;
    Ok((at, window))
}

pub(super) fn sort_key(tokens: &mut Tokens<'_>) -> Result<(Terms, Direction), StatementError> {
    let key = expression(tokens)?;
    let descending = tokens.choose(&[("asc", false), ("desc", true)]).unwrap_or(false);
    // Unless it is told otherwise, NULL sorts as the least value.
    let nulls_last = tokens.choose(&[("nulls first", false), ("nulls last", true)]).unwrap_or(descending);
    Ok((key, Direction { descending, nulls_last }))
}

fn emit(tokens: &mut Tokens<'_>) -> Result<Emit, StatementError> {
    let emit = tokens.choose(&[("changes", Emit::Changes), ("final", Emit::Final)]);
    emit.ok_or_else(|| tokens.unexpected("CHANGES or FINAL"))
}

fn row_count(tokens: &mut Tokens<'_>) -> Result<u64, StatementError> {
    let &Token::Literal(Value::Integer(count)) = tokens.peek(0) else {
        return Err(tokens.unexpected("a number of rows"));
    };
    debug_assert!(count >= 0, "a minus sign is a token of its own");
    tokens.skip(1);
    Ok(count.unsigned_abs())
}
