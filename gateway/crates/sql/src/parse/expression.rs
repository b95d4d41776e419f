//! Reads an expression by operator precedence, with a list of what is pending in place of recursion.

use super::tokens::{Token, Tokens};
use crate::error::Checked;
use crate::expr::{Arithmetic, Comparison, Op};
use crate::syntax::{Term, Terms};
use crate::{DEPTH_MAX, Mistake, Type, Value};

const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARE: u8 = 4;
const SIGN: u8 = 8;

const BINARY: [(&str, Op, u8); 15] = [
    ("or", Op::Or, OR),
    ("=", Op::Compare(Comparison::Equal), COMPARE),
    ("==", Op::Compare(Comparison::Equal), COMPARE),
    ("<>", Op::Compare(Comparison::Unequal), COMPARE),
    ("!=", Op::Compare(Comparison::Unequal), COMPARE),
    ("<", Op::Compare(Comparison::Less), COMPARE),
    ("<=", Op::Compare(Comparison::AtMost), COMPARE),
    (">", Op::Compare(Comparison::Greater), COMPARE),
    (">=", Op::Compare(Comparison::AtLeast), COMPARE),
    ("||", Op::Concatenate, 5),
    ("+", Op::Arithmetic(Arithmetic::Add), 6),
    ("-", Op::Arithmetic(Arithmetic::Subtract), 6),
    ("*", Op::Arithmetic(Arithmetic::Multiply), 7),
    ("/", Op::Arithmetic(Arithmetic::Divide), 7),
    ("%", Op::Arithmetic(Arithmetic::Remainder), 7),
];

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
        binding: u8,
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
    Call {
        name: String,
        arguments: usize,
        distinct: bool,
    },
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

pub(super) fn expression(tokens: &mut Tokens<'_>) -> Checked<Terms> {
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

fn within_depth(at: usize, depth: usize) -> Checked<()> {
    let too_deep = || Mistake::new(at, format!("the expression is nested or chained more than {DEPTH_MAX} deep"));
    (depth <= DEPTH_MAX).then_some(()).ok_or_else(too_deep)
}

impl Parser<'_, '_> {
    fn emit(&mut self, at: usize, term: Term) -> Checked<Next> {
        let operands = self.depths.drain(self.depths.len() - term.arity()..);
        let depth = operands.max().map_or(0, |deepest| deepest + 1);
        self.depths.push(depth);
        self.terms.push((at, term));
        within_depth(at, depth).map(|()| Next::Operator)
    }

    fn emit_op(&mut self, at: usize, op: Op, negated: bool) -> Checked<Next> {
        let next = self.emit(at, Term::Op(op))?;
        if negated { self.emit(at, Term::Op(Op::Not)) } else { Ok(next) }
    }

    fn wait(&mut self, at: usize, pending: Pending) -> Checked<Next> {
        self.pending.push((at, pending));
        within_depth(at, self.pending.len()).map(|()| Next::Operand)
    }

    /// Completes the pending operators that bind at least this tightly.
    fn reduce(&mut self, least: u8) -> Checked<()> {
        let due =
            |(_, top): &mut (usize, Pending)| matches!(top, Pending::Operator { binding, .. } if *binding >= least);
        while let Some((at, Pending::Operator { op, negated, .. })) = self.pending.pop_if(due) {
            self.emit_op(at, op, negated)?;
        }
        Ok(())
    }

    fn operand(&mut self) -> Checked<Next> {
        let (at, tokens) = (self.tokens.at(), &mut *self.tokens);
        if let Token::Literal(value) = tokens.peek(0).clone() {
            tokens.skip(1);
            return self.emit(at, Term::literal(value));
        }
        let pending = if tokens.take("(") {
            if tokens.sees(0, "select") {
                return Err(Mistake::new(at, "a subquery can only stand after FROM or JOIN"));
            }
            Pending::Parenthesis
        } else if tokens.take("not") {
            Pending::Operator { op: Op::Not, binding: NOT, negated: false }
        } else if tokens.take("-") {
            Pending::Operator { op: Op::Negate, binding: SIGN, negated: false }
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

    fn named(&mut self, at: usize) -> Checked<Next> {
        let tokens = &mut *self.tokens;
        let before_literal = matches!(tokens.peek(1), Token::Literal(_));
        if let Some(truth) = tokens.choose(&[("null", None), ("true", Some(true)), ("false", Some(false))]) {
            return self.emit(at, Term::literal(truth.map(Value::Boolean).into()));
        } else if before_literal && tokens.take("interval") {
            let nanos = super::duration(tokens)?;
            return self.emit(at, Term::literal(Value::Interval(nanos)));
        } else if before_literal && tokens.take("timestamp") {
            return self.wait(at, Pending::Operator { op: Op::Cast(Type::Time), binding: SIGN, negated: false });
        }
        let name = tokens.name("an expression")?.text;
        let term = if tokens.take(".") {
            Term::Column { table: Some(name), name: tokens.name("a column's name")?.text }
        } else if name == "current_timestamp" || tokens.take("( )") || (name == "count" && tokens.take("( * )")) {
            Term::Call { name, arguments: 0, distinct: false }
        } else if tokens.take("(") {
            let distinct = tokens.take("distinct");
            return self.wait(at, Pending::Call { name, arguments: 1, distinct });
        } else {
            Term::Column { table: None, name }
        };
        self.emit(at, term)
    }

    fn operator(&mut self) -> Checked<Next> {
        let at = self.tokens.at();
        if let Some((_, op, binding)) = BINARY.into_iter().find(|(sign, ..)| self.tokens.take(sign)) {
            self.reduce(binding)?;
            return self.wait(at, Pending::Operator { op, binding, negated: false });
        } else if self.tokens.take("[") {
            return self.wait(at, Pending::Index);
        }
        self.reduce(COMPARE + 1)?;
        if self.tokens.take("escape") {
            return self.escape();
        }
        self.reduce(COMPARE)?;
        if self.tokens.take("and") {
            self.reduce(AND)?;
            return match self.pending.pop_if(|(_, top)| matches!(top, Pending::Between { .. })) {
                Some((at, Pending::Between { negated })) => {
                    self.wait(at, Pending::Operator { op: Op::Between, binding: COMPARE, negated })
                }
                _ => self.wait(at, Pending::Operator { op: Op::And, binding: AND, negated: false }),
            };
        } else if self.tokens.take("is") {
            return self.is(at);
        }
        let negated = self.tokens.take("not");
        if let Some(any_case) = self.tokens.choose(&[("like", false), ("ilike", true)]) {
            self.wait(at, Pending::Operator { op: Op::Like { escape: None, any_case }, binding: COMPARE, negated })
        } else if self.tokens.take("between") {
            self.wait(at, Pending::Between { negated })
        } else if self.tokens.take("in") {
            self.tokens.expect("(")?;
            self.wait(at, Pending::In { operands: 2, negated })
        } else if negated {
            Err(self.tokens.unexpected("LIKE, IN or BETWEEN"))
        } else {
            self.reduce(OR)?;
            self.pending.pop().map_or(Ok(Next::Nothing), |(at, pending)| self.close(at, pending))
        }
    }

    fn is(&mut self, at: usize) -> Checked<Next> {
        let negated = self.tokens.take("not");
        if self.tokens.take("distinct from") {
            return self.wait(at, Pending::Operator { op: Op::Same, binding: COMPARE, negated: !negated });
        }
        let truth = self.tokens.choose(&[("null", None), ("true", Some(true)), ("false", Some(false))]);
        let truth = truth.ok_or_else(|| self.tokens.unexpected("NULL, TRUE, FALSE or DISTINCT FROM"))?;
        self.emit(at, Term::literal(truth.map(Value::Boolean).into()))?;
        self.emit_op(at, Op::Same, negated)
    }

    fn escape(&mut self) -> Checked<Next> {
        match (self.pending.last_mut(), self.tokens.peek(0)) {
            (Some((_, Pending::Operator { op: Op::Like { escape, .. }, .. })), Token::Literal(Value::Text(text)))
                if text.chars().count() == 1 =>
            {
                *escape = text.chars().next();
                self.tokens.skip(1);
                Ok(Next::Operator)
            }
            _ => Err(Mistake::new(self.tokens.at(), "ESCAPE follows a LIKE, and takes one character in quotes")),
        }
    }

    /// An operand has ended inside a bracket of some kind, which now goes on or ends.
    fn close(&mut self, at: usize, pending: Pending) -> Checked<Next> {
        let tokens = &mut *self.tokens;
        match pending {
            Pending::Operator { .. } | Pending::Between { .. } => Err(tokens.unexpected("AND")),
            Pending::Parenthesis => tokens.expect(")").map(|()| Next::Operator),
            Pending::Index => tokens.expect("]").and_then(|()| self.emit_op(at, Op::Index, false)),
            Pending::Cast => {
                tokens.expect("as")?;
                let kinds = "BOOLEAN, BIGINT, DOUBLE, STRING or TIMESTAMP";
                let to = tokens.choose(&TYPES).ok_or_else(|| tokens.unexpected(kinds))?;
                tokens.expect(")").and_then(|()| self.emit_op(at, Op::Cast(to), false))
            }
            Pending::In { operands, negated } => match tokens.take(",") {
                true => self.wait(at, Pending::In { operands: operands + 1, negated }),
                false => tokens.expect(")").and_then(|()| self.emit_op(at, Op::In(operands), negated)),
            },
            Pending::Call { name, arguments, distinct } => match tokens.take(",") {
                true => self.wait(at, Pending::Call { name, arguments: arguments + 1, distinct }),
                false => tokens.expect(")").and_then(|()| self.emit(at, Term::Call { name, arguments, distinct })),
            },
            Pending::Case { operands, has_subject, after } => {
                let allowed: &[&str] = match after {
                    "case" => &["when"],
                    "when" => &["then"],
                    "then" => &["when", "else", "end"],
                    _ => &["end"],
                };
                match allowed.iter().copied().find(|word| tokens.take(word)) {
                    None => Err(tokens.unexpected(&allowed.join(" or ").to_uppercase())),
                    Some("end") if after == "then" => {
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
