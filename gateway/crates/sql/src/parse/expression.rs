//! Reads an expression by operator precedence, with a list of what is pending in place of recursion.
//!
//! This is the shunting-yard algorithm. Operands go straight to the output. An operator or an opening bracket waits
//! until its last operand is complete and then follows it, which gives postfix order.

use std::sync::Arc;

use super::duration::duration;
use super::lexer::Token;
use super::over::{filter, over};
use super::select::{starts_query, subquery};
use super::tokens::Tokens;
use crate::error::StatementError;
use crate::expr::{Arithmetic, Comparison, Op};
use crate::limits::DEPTH_MAX;
use crate::syntax::{Call, Subquery, Term, Terms};
use crate::value::{Type, Value};

// Precedences, from the loosest to the tightest.
const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARE: u8 = 4;
const CONCATENATE: u8 = 5;
const ADD: u8 = 6;
const MULTIPLY: u8 = 7;
const SIGN: u8 = 8;

/// AND is missing, since it may belong to a BETWEEN.
const BINARY: [(&str, (Op, u8)); 15] = [
    ("or", (Op::Or, OR)),
    ("=", (Op::Compare(Comparison::Equal), COMPARE)),
    ("==", (Op::Compare(Comparison::Equal), COMPARE)),
    ("<>", (Op::Compare(Comparison::Unequal), COMPARE)),
    ("!=", (Op::Compare(Comparison::Unequal), COMPARE)),
    ("<", (Op::Compare(Comparison::Less), COMPARE)),
    ("<=", (Op::Compare(Comparison::AtMost), COMPARE)),
    (">", (Op::Compare(Comparison::Greater), COMPARE)),
    (">=", (Op::Compare(Comparison::AtLeast), COMPARE)),
    ("||", (Op::Concatenate, CONCATENATE)),
    ("+", (Op::Arithmetic(Arithmetic::Add), ADD)),
    ("-", (Op::Arithmetic(Arithmetic::Subtract), ADD)),
    ("*", (Op::Arithmetic(Arithmetic::Multiply), MULTIPLY)),
    ("/", (Op::Arithmetic(Arithmetic::Divide), MULTIPLY)),
    ("%", (Op::Arithmetic(Arithmetic::Remainder), MULTIPLY)),
];

const TRUTHS: [(&str, Option<bool>); 3] = [("null", None), ("true", Some(true)), ("false", Some(false))];

#[rustfmt::skip]
const TYPES: [(&str, Type); 13] = [
    ("boolean", Type::Boolean), ("bigint", Type::Integer), ("integer", Type::Integer), ("int", Type::Integer),
    ("double precision", Type::Double), ("double", Type::Double), ("real", Type::Double), ("float", Type::Double),
    ("string", Type::Text), ("varchar", Type::Text), ("text", Type::Text), ("timestamp", Type::Time),
    ("bool", Type::Boolean),
];

/// What waits for the operand that is being read.
enum Pending {
    Operator {
        op: Op,
        precedence: u8,
        negated: bool,
    },
    Parenthesis,
    Index,
    Cast,
    /// For its AND.
    Between {
        negated: bool,
    },
    In {
        operands: usize,
        negated: bool,
    },
    Call(Call),
    /// For the time in `extract(field FROM time AT TIME ZONE zone)`, or else for the zone.
    Extract(Call),
    /// `after` is the keyword before that operand.
    Case {
        operands: usize,
        has_subject: bool,
        after: &'static str,
    },
}

struct Parser<'t, 'a> {
    tokens: &'t mut Tokens<'a>,
    terms: Terms,
    /// Of each operand that is complete and not yet used.
    depths: Vec<usize>,
    pending: Vec<(usize, Pending)>,
}

/// What comes next.
enum Next {
    Operand,
    Operator,
    Nothing,
}

pub(super) fn expression(tokens: &mut Tokens<'_>) -> Result<Terms, StatementError> {
    let mut parser = Parser { tokens, terms: Vec::new(), depths: Vec::new(), pending: Vec::new() };
    let mut next = Next::Operand;
    loop {
        next = match next {
            Next::Operand => parser.operand()?,
            Next::Operator => parser.operator()?,
            Next::Nothing => return Ok(parser.terms),
        };
    }
}

fn check_depth(at: usize, depth: usize) -> Result<(), StatementError> {
    if depth > DEPTH_MAX {
        return Err(StatementError::new(at, format!("the expression is nested or chained more than {DEPTH_MAX} deep")));
    }
    Ok(())
}

impl Parser<'_, '_> {
    /// Appends a term, which uses up the last complete operands and is one itself.
    fn emit(&mut self, at: usize, term: Term) -> Result<Next, StatementError> {
        let operands = self.depths.drain(self.depths.len() - term.arity()..);
        let depth = operands.max().map_or(0, |deepest| deepest + 1);
        self.depths.push(depth);
        self.terms.push((at, term));
        check_depth(at, depth)?;
        Ok(Next::Operator)
    }

    fn emit_op(&mut self, at: usize, op: Op, negated: bool) -> Result<Next, StatementError> {
        let next = self.emit(at, Term::Op(op))?;
        if negated { self.emit(at, Term::Op(Op::Not)) } else { Ok(next) }
    }

    fn wait(&mut self, at: usize, pending: Pending) -> Result<Next, StatementError> {
        self.pending.push((at, pending));
        check_depth(at, self.pending.len())?;
        Ok(Next::Operand)
    }

    /// Completes the pending operators that bind at least this tightly.
    fn reduce(&mut self, least: u8) -> Result<(), StatementError> {
        let due = |(_, top): &mut (usize, Pending)| match top {
            Pending::Operator { precedence, .. } => *precedence >= least,
            _ => false,
        };
        while let Some((at, Pending::Operator { op, negated, .. })) = self.pending.pop_if(due) {
            self.emit_op(at, op, negated)?;
        }
        Ok(())
    }

    fn operand(&mut self) -> Result<Next, StatementError> {
        let tokens = &mut *self.tokens;
        let at = tokens.at();
        if let Token::Literal(value) = tokens.peek(0).clone() {
            tokens.skip(1);
            return self.emit(at, Term::literal(value));
        }
        let pending = if tokens.take("(") {
            if starts_query(tokens) {
                return self.subquery(at, false);
            }
            Pending::Parenthesis
        } else if tokens.take("not") {
            Pending::Operator { op: Op::Not, precedence: NOT, negated: false }
        } else if tokens.take("-") {
            Pending::Operator { op: Op::Negate, precedence: SIGN, negated: false }
        } else if tokens.take("+") {
            return Ok(Next::Operand);
        } else if tokens.take("cast (") {
            Pending::Cast
        } else if tokens.take("case") {
            let has_subject = !tokens.take("when");
            Pending::Case { operands: 1, has_subject, after: if has_subject { "case" } else { "when" } }
        } else {
            return self.named(at);
        };
        self.wait(at, pending)
    }

    /// An operand that starts with a word: a literal, a column or a call.
    fn named(&mut self, at: usize) -> Result<Next, StatementError> {
        let tokens = &mut *self.tokens;
        let before_literal = matches!(tokens.peek(1), Token::Literal(_));
        if let Some(truth) = tokens.choose(&TRUTHS) {
            return self.emit(at, Term::literal(truth.map(Value::Boolean).into()));
        } else if before_literal && tokens.take("interval") {
            let nanos = duration(tokens)?;
            return self.emit(at, Term::literal(Value::Interval(nanos)));
        } else if before_literal && tokens.take("timestamp") {
            return self.wait(at, Pending::Operator { op: Op::Cast(Type::Time), precedence: SIGN, negated: false });
        }
        let name = tokens.name("an expression")?.text;
        if tokens.take(".") {
            let column = tokens.name("a column's name")?.text;
            self.emit(at, Term::Column { table: Some(name), name: column })
        } else if name == "current_timestamp" {
            self.emit(at, Term::Call(Call::new(name, 0)))
        } else if tokens.take("(") {
            self.start_call(at, name)
        } else {
            self.emit(at, Term::Column { table: None, name })
        }
    }

    /// From after the opening bracket.
    fn start_call(&mut self, at: usize, name: String) -> Result<Next, StatementError> {
        let tokens = &mut *self.tokens;
        if name == "count" && (tokens.take("* )") || tokens.take(")")) {
            self.emit(at, Term::literal(Value::Integer(1)))?;
            return self.end_call(at, Call::new(name, 1));
        } else if tokens.take(")") {
            return self.end_call(at, Call::new(name, 0));
        }

        // The epoch is the same in every zone and has a fraction, so it is a function of its own.
        let first = match tokens.peek(0) {
            Token::Word(word) if name == "extract" => Some(word.clone()),
            Token::Literal(Value::Text(text)) => Some(text.to_lowercase()),
            _ => None,
        };
        let is_epoch = first.as_deref() == Some("epoch");
        if name == "extract" {
            let field_at = tokens.at();
            let field = first.ok_or_else(|| tokens.unexpected("a field such as HOUR"))?;
            tokens.skip(1);
            tokens.expect("from")?;
            if is_epoch {
                return self.wait(at, Pending::Call(Call::new("epoch", 1)));
            }
            self.emit(field_at, Term::literal(Value::text(field)))?;
            self.wait(at, Pending::Extract(Call::new("date_part", 2)))
        } else if name == "date_part" && is_epoch && tokens.sees(1, ",") {
            tokens.skip(2);
            self.wait(at, Pending::Call(Call::new("epoch", 1)))
        } else {
            let distinct = tokens.take("distinct");
            self.wait(at, Pending::Call(Call { distinct, ..Call::new(name, 1) }))
        }
    }

    /// From after the closing bracket.
    fn end_call(&mut self, at: usize, mut call: Call) -> Result<Next, StatementError> {
        let condition = filter(self.tokens)?;
        let (over, keys) = over(self.tokens)?.unzip();
        call.filtered = condition.is_some();
        call.over = over;
        for (at, term) in condition.into_iter().chain(keys.into_iter().flatten()).flatten() {
            self.emit(at, term)?;
        }
        self.emit(at, Term::Call(call))
    }

    /// From after the opening bracket.
    fn subquery(&mut self, at: usize, is_list: bool) -> Result<Next, StatementError> {
        let select = Arc::new(subquery(self.tokens)?);
        self.emit(at, Term::Subquery(Subquery { select, is_list }))
    }

    /// What follows a complete operand: an operator, the end of a bracket, or the end of the expression.
    fn operator(&mut self) -> Result<Next, StatementError> {
        let at = self.tokens.at();
        if let Some((op, precedence)) = self.tokens.choose(&BINARY) {
            self.reduce(precedence)?;
            return self.wait(at, Pending::Operator { op, precedence, negated: false });
        } else if self.tokens.take("[") {
            return self.wait(at, Pending::Index);
        }

        // The pattern is complete, but its LIKE must still be pending to take an ESCAPE.
        self.reduce(CONCATENATE)?;
        if self.tokens.take("escape") {
            return self.escape();
        }

        self.reduce(COMPARE)?;
        if self.tokens.take("and") {
            self.reduce(AND)?;
            return match self.pending.pop_if(|(_, top)| matches!(top, Pending::Between { .. })) {
                Some((at, Pending::Between { negated })) => {
                    self.wait(at, Pending::Operator { op: Op::Between, precedence: COMPARE, negated })
                }
                _ => self.wait(at, Pending::Operator { op: Op::And, precedence: AND, negated: false }),
            };
        } else if self.tokens.take("is") {
            return self.is(at);
        }

        let negated = self.tokens.take("not");
        if let Some(any_case) = self.tokens.choose(&[("like", false), ("ilike", true)]) {
            self.wait(at, Pending::Operator { op: Op::Like { escape: None, any_case }, precedence: COMPARE, negated })
        } else if self.tokens.take("between") {
            self.wait(at, Pending::Between { negated })
        } else if self.tokens.take("in") {
            self.tokens.expect("(")?;
            if !starts_query(self.tokens) {
                return self.wait(at, Pending::In { operands: 2, negated });
            }
            let next = self.subquery(at, true)?;
            if negated { self.emit(at, Term::Op(Op::Not)) } else { Ok(next) }
        } else if negated {
            Err(self.tokens.unexpected("LIKE, IN or BETWEEN"))
        } else {
            self.reduce(OR)?;
            self.pending.pop().map_or(Ok(Next::Nothing), |(at, pending)| self.close(at, pending))
        }
    }

    fn is(&mut self, at: usize) -> Result<Next, StatementError> {
        let negated = self.tokens.take("not");
        if self.tokens.take("distinct from") {
            return self.wait(at, Pending::Operator { op: Op::Same, precedence: COMPARE, negated: !negated });
        }
        let truth = self.tokens.choose(&TRUTHS);
        let truth = truth.ok_or_else(|| self.tokens.unexpected("NULL, TRUE, FALSE or DISTINCT FROM"))?;
        self.emit(at, Term::literal(truth.map(Value::Boolean).into()))?;
        self.emit_op(at, Op::Same, negated)
    }

    fn escape(&mut self) -> Result<Next, StatementError> {
        match (self.pending.last_mut(), self.tokens.peek(0)) {
            (Some((_, Pending::Operator { op: Op::Like { escape, .. }, .. })), Token::Literal(Value::Text(text)))
                if text.chars().count() == 1 =>
            {
                *escape = text.chars().next();
                self.tokens.skip(1);
                Ok(Next::Operator)
            }
            _ => Err(StatementError::new(self.tokens.at(), "ESCAPE follows a LIKE, and takes one character in quotes")),
        }
    }

    /// An operand has ended inside a bracket of some kind, which now goes on or ends.
    fn close(&mut self, at: usize, pending: Pending) -> Result<Next, StatementError> {
        let tokens = &mut *self.tokens;
        match pending {
            Pending::Operator { .. } | Pending::Between { .. } => Err(tokens.unexpected("AND")),
            Pending::Parenthesis => tokens.expect(")").map(|()| Next::Operator),
            Pending::Index => {
                tokens.expect("]")?;
                self.emit_op(at, Op::Index, false)
            }
            Pending::Cast => {
                tokens.expect("as")?;
                let kinds = "BOOLEAN, BIGINT, DOUBLE, STRING or TIMESTAMP";
                let to = tokens.choose(&TYPES).ok_or_else(|| tokens.unexpected(kinds))?;
                tokens.expect(")")?;
                self.emit_op(at, Op::Cast(to), false)
            }
            Pending::In { operands, negated } => {
                if tokens.take(",") {
                    return self.wait(at, Pending::In { operands: operands + 1, negated });
                }
                tokens.expect(")")?;
                self.emit_op(at, Op::In(operands), negated)
            }
            Pending::Call(call) => {
                if tokens.take(",") {
                    return self.wait(at, Pending::Call(Call { arguments: call.arguments + 1, ..call }));
                } else if tokens.sees(0, "order") {
                    let advice = "first(x) and last(x) go by time, and arg_min(x, key) and arg_max(x, key) by any key";
                    return Err(StatementError::unsupported(tokens.at(), "ORDER BY in an aggregate", advice));
                }
                tokens.expect(")")?;
                self.end_call(at, call)
            }
            Pending::Extract(call) => {
                if call.arguments == 2 && tokens.take("at time zone") {
                    return self.wait(at, Pending::Extract(Call { arguments: 3, ..call }));
                }
                tokens.expect(")")?;
                self.emit(at, Term::Call(call))
            }
            Pending::Case { operands, has_subject, after } => {
                let allowed: &[&str] = match after {
                    "case" => &["when"],
                    "when" => &["then"],
                    "then" => &["when", "else", "end"],
                    _ => &["end"],
                };
                match tokens.take_one_of(allowed) {
                    None => Err(tokens.unexpected(&allowed.join(" or ").to_uppercase())),
                    Some("end") if after == "then" => {
                        // Without an ELSE, it is NULL.
                        self.emit(at, Term::literal(Value::Null))?;
                        self.emit_op(at, Op::Case { operands: operands + 1, has_subject }, false)
                    }
                    Some("end") => self.emit_op(at, Op::Case { operands, has_subject }, false),
                    Some(after) => self.wait(at, Pending::Case { operands: operands + 1, has_subject, after }),
                }
            }
        }
    }
}
