//! Text to syntax. Whether a statement's names exist and its types fit is left to `plan`.
//!
//! `lexer` cuts the text into tokens, and `tokens` steps through them. Each other function here reads one part of the
//! grammar, and stops at the first token that is not its own.

mod duration;
mod expression;
mod lexer;
mod over;
mod select;
mod tokens;
mod unsupported;

use self::duration::positive_duration;
use self::lexer::Token;
pub use self::lexer::statement_end;
use self::select::query;
use self::tokens::Tokens;
use crate::error::StatementError;
use crate::limits::STATEMENT_BYTES_MAX;
use crate::syntax::{Create, Shape, Statement};

/// Reads one statement, with or without its `;`.
pub fn parse(text: &str) -> Result<Statement, StatementError> {
    read(text, false)
}

/// As [`parse`], for a view that is stored. No view has ASOF JOIN or its like, so there such a word is an alias.
pub fn parse_stored(text: &str) -> Result<Statement, StatementError> {
    read(text, true)
}

fn read(text: &str, is_stored: bool) -> Result<Statement, StatementError> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(StatementError::new(0, format!("a statement may be {} KiB long", STATEMENT_BYTES_MAX >> 10)));
    }
    let tokens = &mut Tokens::new(text)?;
    tokens.is_stored = is_stored;
    let statement = statement(tokens)?;
    let has_semicolon = tokens.take(";");
    match tokens.peek(0) {
        Token::End => Ok(statement),
        _ if has_semicolon => Err(StatementError::new(tokens.at(), "send one statement at a time")),
        _ => Err(tokens.unexpected("the end of the statement")),
    }
}

fn statement(tokens: &mut Tokens<'_>) -> Result<Statement, StatementError> {
    match tokens.take_one_of(&["create", "drop", "show", "list", "describe"]) {
        Some("create") => Ok(Statement::Create(Box::new(create(tokens)?))),
        Some("drop") => drop_view(tokens),
        Some("show" | "list") => show(tokens),
        Some("describe") => Ok(Statement::Describe(tokens.name("the name of a stream or table")?)),
        _ if tokens.sees_one_of(&["select", "with", "("]) => Ok(Statement::Select(Box::new(query(tokens)?))),
        _ => Err(tokens.unexpected("SELECT, CREATE, DROP, SHOW or DESCRIBE")),
    }
}

fn shape(tokens: &mut Tokens<'_>) -> Result<Shape, StatementError> {
    let shape = tokens.choose(&[("stream", Shape::Stream), ("table", Shape::Table)]);
    shape.ok_or_else(|| tokens.unexpected("STREAM or TABLE"))
}

fn drop_view(tokens: &mut Tokens<'_>) -> Result<Statement, StatementError> {
    let shape = if tokens.take("view") { None } else { Some(shape(tokens)?) };
    let if_exists = tokens.take("if exists");
    let name = tokens.name("a view's name")?;
    Ok(Statement::Drop { shape, if_exists, name })
}

fn show(tokens: &mut Tokens<'_>) -> Result<Statement, StatementError> {
    let kinds = [("streams", Some(Shape::Stream)), ("tables", Some(Shape::Table)), ("views", None)];
    let shape = tokens.choose(&kinds).ok_or_else(|| tokens.unexpected("STREAMS, TABLES or VIEWS"))?;
    Ok(Statement::Show { shape, views_only: shape.is_none() })
}

fn create(tokens: &mut Tokens<'_>) -> Result<Create, StatementError> {
    let or_replace = tokens.take("or replace");
    let shape = shape(tokens)?;
    let if_not_exists = tokens.take("if not exists");
    let name = tokens.name("the view's name")?;
    let options = tokens.clause("with (", view_options)?.unwrap_or_default();
    tokens.expect("as")?;
    let select = query(tokens)?;

    let window_retention_ns = select.window.and_then(|(_, window)| window.retention_ns);
    let retention_ns = options.retention_ns.or(window_retention_ns);
    Ok(Create { shape, name, or_replace, if_not_exists, publish: options.publish, retention_ns, select })
}

#[derive(Default)]
struct ViewOptions {
    publish: bool,
    retention_ns: Option<i64>,
}

/// From after `WITH (`.
fn view_options(tokens: &mut Tokens<'_>) -> Result<ViewOptions, StatementError> {
    let mut options = ViewOptions::default();
    loop {
        if let Some(nanos) = tokens.clause("retention =", positive_duration)? {
            options.retention_ns = Some(nanos);
        } else if tokens.take("publish") {
            options.publish = tokens.choose(&[("= true", true), ("= false", false)]).unwrap_or(true);
        } else {
            return Err(tokens.unexpected("PUBLISH or RETENTION"));
        }
        if !tokens.take(",") {
            break;
        }
    }
    tokens.expect(")")?;
    Ok(options)
}
