//! The parser's place among the tokens, and expressions.

use millrace_model::quote;
use millrace_sql::syntax::{Arithmetic, Comparison};

use crate::error::ParseError;
use crate::lexer::Token;
use crate::syntax::{Expr, Kind, Operator};

/// Expressions are trees, and whatever walks one recurses, so this bounds the stack.
const DEPTH_MAX: usize = 200;

/// These are names only in quotes.
const RESERVED: [&str; 16] = [
    "select", "from", "where", "group", "by", "order", "limit", "offset", "slimit", "soffset", "and", "or", "as",
    "into", "on", "with",
];

pub type Parsed<T> = Result<T, ParseError>;

pub struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(usize, Token)>,
    next: usize,
}

/// With its precedence.
fn operator(token: &Token) -> Option<(u8, Operator)> {
    let compare = |comparison| (3, Operator::Compare(comparison));
    Some(match token {
        Token::Word(word) if word.eq_ignore_ascii_case("or") => (1, Operator::Or),
        Token::Word(word) if word.eq_ignore_ascii_case("and") => (2, Operator::And),
        Token::Symbol("=") => compare(Comparison::Equal),
        Token::Symbol("!=" | "<>") => compare(Comparison::Unequal),
        Token::Symbol("<") => compare(Comparison::Less),
        Token::Symbol("<=") => compare(Comparison::AtMost),
        Token::Symbol(">") => compare(Comparison::Greater),
        Token::Symbol(">=") => compare(Comparison::AtLeast),
        Token::Symbol("=~") => (3, Operator::Matches { negated: false }),
        Token::Symbol("!~") => (3, Operator::Matches { negated: true }),
        Token::Symbol("+") => (4, Operator::Arithmetic(Arithmetic::Add)),
        Token::Symbol("-") => (4, Operator::Arithmetic(Arithmetic::Subtract)),
        Token::Symbol("|") => (4, Operator::BitOr),
        Token::Symbol("^") => (4, Operator::BitXor),
        Token::Symbol("*") => (5, Operator::Arithmetic(Arithmetic::Multiply)),
        Token::Symbol("/") => (5, Operator::Arithmetic(Arithmetic::Divide)),
        Token::Symbol("%") => (5, Operator::Arithmetic(Arithmetic::Remainder)),
        Token::Symbol("&") => (5, Operator::BitAnd),
        _ => return None,
    })
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, tokens: Vec<(usize, Token)>) -> Parser<'a> {
        Parser { text, tokens, next: 0 }
    }

    pub fn peek(&self) -> &Token {
        &self.tokens[self.next].1
    }

    /// It stays at the end.
    pub fn advance(&mut self) {
        self.next = (self.next + 1).min(self.tokens.len() - 1);
    }

    pub fn mistake(&self, message: impl Into<String>) -> ParseError {
        ParseError::new(self.text, self.tokens[self.next].0, message)
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.tokens.get(self.next + 1) {
            Some((end, _)) => quote(self.text[self.tokens[self.next].0..*end].trim_end()),
            None => "the end".to_owned(),
        };
        self.mistake(format!("found {found}, expected {what}"))
    }

    /// A keyword in any case, or a symbol.
    pub fn is(&self, wanted: &str) -> bool {
        match self.peek() {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        }
    }

    pub fn eat(&mut self, wanted: &str) -> bool {
        let is_there = self.is(wanted);
        if is_there {
            self.advance();
        }
        is_there
    }

    pub fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(wanted)) }
    }

    pub fn name(&mut self) -> Parsed<String> {
        let name = match self.peek() {
            Token::Word(word) if !RESERVED.iter().any(|reserved| self.is(reserved)) => word.clone(),
            Token::Quoted(name) => name.clone(),
            _ => return Err(self.expected("a name")),
        };
        self.advance();
        Ok(name)
    }

    /// One or more, between commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn expression(&mut self) -> Parsed<Expr> {
        Ok(self.binding_above(0, 0)?.0)
    }

    fn check_depth(&self, depth: usize) -> Parsed<usize> {
        if depth > DEPTH_MAX {
            return Err(self.mistake(format!("the expression is nested or chained more than {DEPTH_MAX} deep")));
        }
        Ok(depth)
    }

    /// An expression whose operators bind more tightly than `floor`, and the height of its tree.
    fn binding_above(&mut self, floor: u8, nesting: usize) -> Parsed<(Expr, usize)> {
        let (mut left, mut height) = self.operand(nesting)?;
        while let Some((precedence, operator)) = operator(self.peek()).filter(|(precedence, _)| *precedence > floor) {
            self.advance();
            if matches!(operator, Operator::Matches { .. }) && !matches!(self.peek(), Token::Regex(_)) {
                return Err(self.expected("a regular expression"));
            }
            let (right, right_height) = self.binding_above(precedence, nesting + 1)?;
            height = self.check_depth(height.max(right_height) + 1)?;
            left = Expr::binary(operator, left, right);
        }
        Ok((left, height))
    }

    fn operand(&mut self, nesting: usize) -> Parsed<(Expr, usize)> {
        let inner = self.check_depth(nesting + 1)?;
        if self.eat("(") {
            let inside = self.binding_above(0, inner)?;
            self.expect(")")?;
            Ok(inside)
        } else if self.eat("+") {
            self.operand(inner)
        } else if self.eat("-") {
            let (operand, height) = self.operand(inner)?;
            Ok((negated(operand), height + 1))
        } else if self.eat("*") {
            Ok((Expr::Wildcard(self.kind()?), 0))
        } else if let Some(literal) = self.literal() {
            Ok((literal, 0))
        } else {
            self.name_or_call(inner)
        }
    }

    fn literal(&mut self) -> Option<Expr> {
        let literal = match self.peek() {
            Token::Text(text) => Expr::Text(text.clone()),
            Token::Regex(pattern) => Expr::Regex(pattern.clone()),
            Token::Integer(whole) => Expr::Integer(*whole),
            Token::Number(number) => Expr::Number(*number),
            Token::Duration(nanos) => Expr::Duration(*nanos),
            _ if self.is("true") || self.is("false") => Expr::Boolean(self.is("true")),
            _ => return None,
        };
        self.advance();
        Some(literal)
    }

    fn name_or_call(&mut self, nesting: usize) -> Parsed<(Expr, usize)> {
        let is_distinct = self.is("distinct");
        let mut name = self.name().map_err(|_| self.expected("a name, a string or a number"))?;
        if self.eat("(") {
            let arguments =
                if self.is(")") { Vec::new() } else { self.list(|parser| parser.binding_above(0, nesting))? };
            self.expect(")")?;
            let (arguments, heights): (Vec<Expr>, Vec<usize>) = arguments.into_iter().unzip();
            return Ok((Expr::Call(name.to_lowercase(), arguments), heights.into_iter().max().unwrap_or(0) + 1));
        }
        if is_distinct {
            let (field, height) = self.operand(nesting)?;
            return Ok((Expr::Call("distinct".to_owned(), vec![field]), height + 1));
        }
        while self.eat(".") {
            name = format!("{name}.{}", self.name()?);
        }
        Ok((Expr::Name(name, self.kind()?), 0))
    }

    /// What `::` says, if it follows.
    fn kind(&mut self) -> Parsed<Kind> {
        if !self.eat("::") {
            Ok(Kind::Any)
        } else if self.eat("tag") {
            Ok(Kind::Tag)
        } else if ["field", "float", "string", "boolean"].iter().any(|word| self.eat(word)) {
            Ok(Kind::Field)
        } else if self.is("integer") {
            Err(self.mistake(crate::error::unsupported("::integer", "use floor() or round()")))
        } else {
            Err(self.expected("tag, field, float, string or boolean"))
        }
    }
}

fn negated(operand: Expr) -> Expr {
    match operand {
        Expr::Integer(whole) => Expr::Integer(whole.saturating_neg()),
        Expr::Number(number) => Expr::Number(-number),
        Expr::Duration(nanos) => Expr::Duration(nanos.saturating_neg()),
        other => Expr::binary(Operator::Arithmetic(Arithmetic::Multiply), Expr::Integer(-1), other),
    }
}
