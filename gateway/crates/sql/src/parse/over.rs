//! Reads what may follow a call: FILTER, and OVER with its frame.

use super::duration::duration;
use super::expression::expression;
use super::lexer::Token;
use super::select::sort_key;
use super::tokens::Tokens;
use crate::error::StatementError;
use crate::expr::{Arithmetic, Frame, FrameEnd, Over};
use crate::syntax::Terms;
use crate::value::Value;

/// Neither word is reserved, so each starts its clause only before a bracket.
pub(super) fn filter(tokens: &mut Tokens<'_>) -> Result<Option<Terms>, StatementError> {
    if !tokens.take("filter (") {
        return Ok(None);
    }
    tokens.expect("where")?;
    let condition = tokens.nested(expression)?;
    tokens.expect(")")?;
    Ok(Some(condition))
}

/// The clause, and its keys.
pub(super) fn over(tokens: &mut Tokens<'_>) -> Result<Option<(Over, Vec<Terms>)>, StatementError> {
    if !tokens.take("over (") {
        return Ok(None);
    }
    tokens.nested(|tokens| {
        let mut keys = tokens.clause("partition by", |tokens| tokens.list(expression))?.unwrap_or_default();
        let partition_keys = keys.len();
        let sort_keys = tokens.clause("order by", |tokens| tokens.list(sort_key))?.unwrap_or_default();
        let order = sort_keys.iter().map(|(_, direction)| *direction).collect();
        keys.extend(sort_keys.into_iter().map(|(key, _)| key));
        let frame = frame(tokens)?;
        tokens.expect(")")?;
        Ok(Some((Over { partition_keys, order, frame }, keys)))
    })
}

fn frame(tokens: &mut Tokens<'_>) -> Result<Frame, StatementError> {
    let Some(counts_rows) = tokens.choose(&[("rows", true), ("range", false)]) else { return Ok(Frame::default()) };
    let has_end = tokens.take("between");
    let start = frame_end(tokens, counts_rows, "preceding")?;
    let mut end = FrameEnd::Current;
    if has_end {
        tokens.expect("and")?;
        end = frame_end(tokens, counts_rows, "following")?;
    }
    Ok(Frame { counts_rows, start, end })
}

/// `outwards` is the way in which this end may be unbounded.
fn frame_end(tokens: &mut Tokens<'_>, counts_rows: bool, outwards: &'static str) -> Result<FrameEnd, StatementError> {
    if tokens.take("current row") {
        return Ok(FrameEnd::Current);
    }
    if tokens.take("unbounded") {
        return tokens.expect(outwards).map(|()| FrameEnd::Unbounded);
    }
    let has_no_unit = tokens.sees(1, "preceding") || tokens.sees(1, "following");
    let distance = match tokens.peek(0).clone() {
        Token::Literal(count @ Value::Integer(_)) if has_no_unit => {
            tokens.skip(1);
            count
        }
        _ if counts_rows => return Err(tokens.unexpected("a number of rows (for a length of time, write RANGE)")),
        Token::Literal(number @ Value::Double(_)) if has_no_unit => {
            tokens.skip(1);
            number
        }
        _ => {
            tokens.take("interval");
            Value::Interval(duration(tokens)?)
        }
    };
    match tokens.take_one_of(&["preceding", "following"]) {
        Some("following") => Ok(FrameEnd::At(distance)),
        Some(_) => Ok(FrameEnd::At(Arithmetic::Multiply.apply(&distance, &Value::Integer(-1)).into())),
        None => Err(tokens.unexpected("PRECEDING or FOLLOWING")),
    }
}
