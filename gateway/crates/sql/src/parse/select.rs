//! Reads a SELECT by recursive descent, with a function for each clause.

use super::duration::{duration, positive_duration};
use super::expression::expression;
use super::lexer::Token;
use super::tokens::Tokens;
use crate::error::StatementError;
use crate::limits::NESTING_MAX;
use crate::syntax::{Direction, Emit, Join, Name, Select, SelectItem, TableRef, Terms, Window, Within};
use crate::value::Value;

/// The most hopping windows that one row may fall in.
const OVERLAP_MAX: i64 = 1440;

/// From after the word SELECT. `nesting` counts the queries around it.
pub(super) fn select(tokens: &mut Tokens<'_>, nesting: usize) -> Result<Select, StatementError> {
    let at = tokens.at();
    if nesting > NESTING_MAX {
        return Err(StatementError::new(at, format!("subqueries are nested more than {NESTING_MAX} deep")));
    }
    let distinct = tokens.take("distinct");
    let items = tokens.list(item)?;
    let from = tokens.clause("from", |tokens| table_ref(tokens, nesting))?;
    let mut joins = Vec::new();
    while let Some(join) = join(tokens, nesting)? {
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
    let order_by = tokens.clause("order by", |tokens| tokens.list(sort_key))?.unwrap_or_default();

    // EMIT may stand on either side of LIMIT and OFFSET.
    let mut emit = tokens.clause("emit", self::emit)?;
    let limit = tokens.clause("limit", row_count)?;
    let skip = tokens.clause("offset", row_count)?.unwrap_or(0);
    if emit.is_none() {
        emit = tokens.clause("emit", self::emit)?;
    }

    Ok(Select { at, distinct, items, from, joins, window, filter, group_by, having, order_by, limit, skip, emit })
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
    } else if tokens.sees(0, "within") {
        // It is not reserved, but here it starts a join's time bound.
        None
    } else {
        tokens.take_name()
    };
    Ok(name.map(|name| name.text))
}

fn table_ref(tokens: &mut Tokens<'_>, nesting: usize) -> Result<TableRef, StatementError> {
    let at = tokens.at();
    let subquery = tokens.clause("( select", |tokens| select(tokens, nesting + 1))?.map(Box::new);
    let name = if subquery.is_some() {
        tokens.expect(")")?;
        Name { text: "subquery".to_owned(), at }
    } else {
        tokens.name("the name of a stream or table")?
    };

    // The alias may stand on either side of FOR SYSTEM_TIME.
    let mut as_of = tokens.clause("for system_time as of", expression)?;
    let alias = alias(tokens)?;
    if as_of.is_none() {
        as_of = tokens.clause("for system_time as of", expression)?;
    }
    Ok(TableRef { name, subquery, alias, as_of })
}

/// `None` if no join comes next.
fn join(tokens: &mut Tokens<'_>, nesting: usize) -> Result<Option<Join>, StatementError> {
    let at = tokens.at();
    if ["right", "full", "cross", ","].iter().any(|word| tokens.sees(0, word)) {
        return Err(StatementError::new(at, "the joins are JOIN … ON and LEFT JOIN … ON"));
    }
    let kinds = [("join", false), ("inner join", false), ("left join", true), ("left outer join", true)];
    let Some(left_outer) = tokens.choose(&kinds) else { return Ok(None) };

    let table = table_ref(tokens, nesting)?;
    let within = tokens.clause("within", within)?;
    tokens.expect("on")?;
    let on = expression(tokens)?;
    Ok(Some(Join { at, left_outer, table, within, on }))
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

fn sort_key(tokens: &mut Tokens<'_>) -> Result<(Terms, Direction), StatementError> {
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
