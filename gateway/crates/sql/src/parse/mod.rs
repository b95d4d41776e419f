//! Reads a statement. Whether its names exist and its types fit is left to `plan`.

mod expression;
mod tokens;

use expression::expression;
use millrace_model::Time;
use millrace_model::settings::parse_duration;
pub use tokens::statement_end;
use tokens::{Token, Tokens};

use super::error::Checked;
use super::syntax::{Direction, Item, Join, Origin, Window, Within};
use super::{Create, Emit, Mistake, NESTING_MAX, Name, STATEMENT_BYTES_MAX, Select, Shape, Statement, Value};

/// The most hopping windows that one row may fall in.
const OVERLAP_MAX: i64 = 1440;
const DURATION_NS_MAX: f64 = 36_500.0 * 24.0 * Time::HOUR_NS as f64;
const SHAPES: [(&str, Shape); 2] = [("stream", Shape::Stream), ("table", Shape::Table)];

pub fn parse(text: &str) -> Checked<Statement> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(Mistake::new(0, format!("a statement may be {} KiB long", STATEMENT_BYTES_MAX >> 10)));
    }
    let tokens = &mut Tokens::new(text)?;
    let statement = if tokens.take("create") {
        Statement::Create(create(tokens)?.into())
    } else if tokens.take("drop") {
        let shape = if tokens.take("view") { None } else { Some(shape(tokens)?) };
        Statement::Drop { shape, if_exists: tokens.take("if exists"), name: tokens.name("a view's name")? }
    } else if tokens.take("show") || tokens.take("list") {
        let kinds = [("streams", Some(Shape::Stream)), ("tables", Some(Shape::Table)), ("views", None)];
        let shape = tokens.choose(&kinds).ok_or_else(|| tokens.unexpected("STREAMS, TABLES or VIEWS"))?;
        Statement::Show { shape, views_only: shape.is_none() }
    } else if tokens.take("describe") {
        Statement::Describe(tokens.name("the name of a stream or table")?)
    } else if tokens.take("select") {
        Statement::Select(select(tokens, 0)?.into())
    } else {
        return Err(tokens.unexpected("SELECT, CREATE, DROP, SHOW or DESCRIBE"));
    };
    match (tokens.take(";"), tokens.peek(0)) {
        (_, Token::End) => Ok(statement),
        (true, _) => Err(Mistake::new(tokens.at(), "send one statement at a time")),
        (false, _) => Err(tokens.unexpected("the end of the statement")),
    }
}

fn shape(tokens: &mut Tokens<'_>) -> Checked<Shape> {
    tokens.choose(&SHAPES).ok_or_else(|| tokens.unexpected("STREAM or TABLE"))
}

fn list<T>(tokens: &mut Tokens<'_>, mut one: impl FnMut(&mut Tokens<'_>) -> Checked<T>) -> Checked<Vec<T>> {
    let mut all = vec![one(tokens)?];
    while tokens.take(",") {
        all.push(one(tokens)?);
    }
    Ok(all)
}

/// What `read` gives, if `phrase` comes next.
fn after<T>(
    tokens: &mut Tokens<'_>,
    phrase: &'static str,
    read: impl FnOnce(&mut Tokens<'_>) -> Checked<T>,
) -> Checked<Option<T>> {
    let (first, rest) = phrase.split_once(' ').map_or((phrase, None), |(first, rest)| (first, Some(rest)));
    if !tokens.take(first) {
        return Ok(None);
    }
    rest.map_or(Ok(()), |rest| tokens.expect(rest))?;
    read(tokens).map(Some)
}

fn create(tokens: &mut Tokens<'_>) -> Checked<Create> {
    let (or_replace, shape, if_not_exists) = (tokens.take("or replace"), shape(tokens)?, tokens.take("if not exists"));
    let (name, mut publish, mut retention_ns) = (tokens.name("the view's name")?, false, None);
    let option = |tokens: &mut Tokens<'_>| {
        if let Some(nanos) = after(tokens, "retention =", length)? {
            retention_ns = Some(nanos);
        } else if tokens.take("publish") {
            publish = tokens.choose(&[("= true", true), ("= false", false)]).unwrap_or(true);
        } else {
            return Err(tokens.unexpected("PUBLISH or RETENTION"));
        }
        Ok(())
    };
    after(tokens, "with (", |tokens| list(tokens, option).and_then(|_| tokens.expect(")")))?;
    tokens.expect("as select")?;
    let select = select(tokens, 0)?;
    let retention_ns = retention_ns.or(select.window.and_then(|(_, window)| window.retention_ns));
    Ok(Create { shape, name, or_replace, if_not_exists, publish, retention_ns, select })
}

/// From after the word SELECT.
fn select(tokens: &mut Tokens<'_>, nesting: usize) -> Checked<Select> {
    let at = tokens.at();
    if nesting > NESTING_MAX {
        return Err(Mistake::new(at, format!("subqueries are nested more than {NESTING_MAX} deep")));
    }
    let (distinct, items) = (tokens.take("distinct"), list(tokens, item)?);
    let from = after(tokens, "from", |tokens| origin(tokens, nesting))?;
    let joins = std::iter::from_fn(|| join(tokens, nesting).transpose()).collect::<Checked<_>>()?;
    let windowed = |tokens: &mut Tokens<'_>| after(tokens, "window", |tokens| Ok((tokens.at(), window(tokens)?)));
    let (window, filter) = (windowed(tokens)?, after(tokens, "where", expression)?);
    let window = if window.is_some() { window } else { windowed(tokens)? };
    let group_by = after(tokens, "group by", |tokens| list(tokens, expression))?.unwrap_or_default();
    let having = after(tokens, "having", expression)?;
    let sort_key = |tokens: &mut Tokens<'_>| Ok((expression(tokens)?, direction(tokens)));
    let order_by = after(tokens, "order by", |tokens| list(tokens, sort_key))?.unwrap_or_default();
    let emitted = |tokens: &mut Tokens<'_>| {
        let emit = tokens.choose(&[("changes", Emit::Changes), ("final", Emit::Final)]);
        emit.ok_or_else(|| tokens.unexpected("CHANGES or FINAL"))
    };
    let (emit, limit) = (after(tokens, "emit", emitted)?, after(tokens, "limit", count)?);
    let skip = after(tokens, "offset", count)?.unwrap_or(0);
    let emit = if emit.is_some() { emit } else { after(tokens, "emit", emitted)? };
    Ok(Select { at, distinct, items, from, joins, window, filter, group_by, having, order_by, limit, skip, emit })
}

fn count(tokens: &mut Tokens<'_>) -> Checked<u64> {
    let &Token::Literal(Value::Integer(count)) = tokens.peek(0) else {
        return Err(tokens.unexpected("a number of rows"));
    };
    tokens.skip(1);
    Ok(count.unsigned_abs())
}

fn direction(tokens: &mut Tokens<'_>) -> Direction {
    let descending = tokens.choose(&[("asc", false), ("desc", true)]).unwrap_or(false);
    let nulls_last = tokens.choose(&[("nulls first", false), ("nulls last", true)]).unwrap_or(descending);
    Direction { descending, nulls_last }
}

fn alias(tokens: &mut Tokens<'_>) -> Checked<Option<String>> {
    let explicit = after(tokens, "as", |tokens| tokens.name("a name, in double quotes if it is a keyword"))?;
    let bare = || (!tokens.sees(0, "within")).then(|| tokens.take_name()).flatten();
    Ok(explicit.or_else(bare).map(|name| name.text))
}

fn item(tokens: &mut Tokens<'_>) -> Checked<Item> {
    let at = tokens.at();
    if tokens.take("*") {
        return Ok(Item::All(at, None));
    } else if tokens.sees(1, ".") && tokens.sees(2, "*") {
        let table = tokens.name("a table's name")?;
        tokens.skip(2);
        return Ok(Item::All(at, Some(table.text)));
    }
    let terms = expression(tokens)?;
    let written = Vec::from_iter(tokens.since(at).split_whitespace()).join(" ").to_lowercase();
    Ok(Item::One { terms, written, alias: alias(tokens)? })
}

fn origin(tokens: &mut Tokens<'_>, nesting: usize) -> Checked<Origin> {
    let at = tokens.at();
    let subquery = after(tokens, "( select", |tokens| select(tokens, nesting + 1))?.map(Box::new);
    let name = match subquery {
        Some(_) => tokens.expect(")").map(|()| Name { text: "subquery".to_owned(), at })?,
        None => tokens.name("the name of a stream or table")?,
    };
    let moment = |tokens: &mut Tokens<'_>| after(tokens, "for system_time as of", expression);
    let (as_of, alias) = (moment(tokens)?, alias(tokens)?);
    Ok(Origin { name, subquery, alias, as_of: if as_of.is_some() { as_of } else { moment(tokens)? } })
}

fn join(tokens: &mut Tokens<'_>, nesting: usize) -> Checked<Option<Join>> {
    let at = tokens.at();
    if ["right", "full", "cross", ","].iter().any(|word| tokens.sees(0, word)) {
        return Err(Mistake::new(at, "the joins are JOIN … ON and LEFT JOIN … ON"));
    }
    let kinds = [("join", false), ("inner join", false), ("left join", true), ("left outer join", true)];
    let Some(left_outer) = tokens.choose(&kinds) else { return Ok(None) };
    let (origin, within) = (origin(tokens, nesting)?, after(tokens, "within", within)?);
    tokens.expect("on")?;
    Ok(Some(Join { at, left_outer, origin, within, on: expression(tokens)? }))
}

fn within(tokens: &mut Tokens<'_>) -> Checked<Within> {
    let two_sided = tokens.take("(");
    let before_ns = duration(tokens)?;
    let mut after_ns = before_ns;
    if two_sided {
        after_ns = after(tokens, ",", duration)?.unwrap_or(before_ns);
        tokens.expect(")")?;
    }
    Ok(Within { before_ns, after_ns, grace_ns: after(tokens, "grace period", duration)? })
}

fn window(tokens: &mut Tokens<'_>) -> Checked<Window> {
    let (at, kind) = (tokens.at(), ["tumbling", "hopping", "session"].into_iter().find(|kind| tokens.take(kind)));
    let kind = kind.ok_or_else(|| tokens.unexpected("TUMBLING, HOPPING or SESSION"))?;
    tokens.expect(if kind == "session" { "(" } else { "( size" })?;
    let size_ns = length(tokens)?;
    let advance_ns = match kind {
        "hopping" => Some(tokens.expect(", advance by").and_then(|()| length(tokens))?),
        _ => (kind == "tumbling").then_some(size_ns),
    };
    if advance_ns.is_some_and(|advance| advance > size_ns || size_ns / advance > OVERLAP_MAX) {
        return Err(Mistake::new(at, format!("SIZE must be from 1 to {OVERLAP_MAX} times ADVANCE BY")));
    }
    let mut window = Window { size_ns, advance_ns, grace_ns: None, retention_ns: None };
    while tokens.take(",") {
        if let Some(nanos) = after(tokens, "retention", length)? {
            window.retention_ns = Some(nanos);
        } else {
            tokens.expect("grace period")?;
            window.grace_ns = Some(duration(tokens)?);
        }
    }
    tokens.expect(")").map(|()| window)
}

fn unit_ns(word: &str) -> Option<f64> {
    let units = [("nanosecond", 1.0), ("microsecond", 1e3), ("millisecond", 1e6), ("second", 1e9), ("minute", 6e10)];
    let mut units = units.into_iter().chain([("hour", 3.6e12), ("day", 8.64e13), ("week", 6.048e14)]);
    units.find(|(unit, _)| word.strip_suffix('s').unwrap_or(word) == *unit).map(|(_, nanos)| nanos)
}

/// In nanoseconds: `15 MINUTES`, `'15' MINUTE`, `'15 minutes'` or `'15m'`.
fn duration(tokens: &mut Tokens<'_>) -> Checked<i64> {
    let (at, example) = (tokens.at(), "a length of time such as 30 SECONDS");
    let Token::Literal(amount) = tokens.peek(0) else { return Err(tokens.unexpected(example)) };
    let mut written = amount.to_string().to_lowercase();
    tokens.skip(1);
    if let (Ok(_), Token::Word(unit)) = (written.parse::<f64>(), tokens.peek(0)) {
        written = format!("{written} {unit}");
        tokens.skip(1);
    }
    let in_words =
        written.split_once(' ').and_then(|(amount, unit)| Some(amount.parse::<f64>().ok()? * unit_ns(unit)?));
    match in_words.or_else(|| Some(parse_duration(&written).ok()?.as_nanos() as f64)) {
        Some(nanos) if (0.0..=DURATION_NS_MAX).contains(&nanos) => Ok(nanos.round() as i64),
        Some(_) => Err(Mistake::new(at, "a length of time is from 0 to 36500 days")),
        None => {
            let units = "MILLISECONDS, SECONDS, MINUTES, HOURS, DAYS or WEEKS";
            Err(Mistake::new(at, format!("{} is not a number of {units}", millrace_model::quote(tokens.since(at)))))
        }
    }
}

/// A duration above zero.
fn length(tokens: &mut Tokens<'_>) -> Checked<i64> {
    let at = tokens.at();
    Some(duration(tokens)?).filter(|&nanos| nanos > 0).ok_or_else(|| Mistake::new(at, "this must be longer than 0"))
}
