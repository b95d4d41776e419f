//! A statement as it was written. Databases and retention policies are left out, since all name the one store.

use millrace_model::TimeZone;
use millrace_sql::syntax::{Arithmetic, Comparison};

#[derive(Debug)]
pub enum Statement {
    Select(Box<Select>),
    Show(Box<Show>),
    CreateDatabase,
}

#[derive(Debug, Default)]
pub struct Select {
    /// Each with its alias.
    pub items: Vec<(Expr, Option<String>)>,
    pub from: Vec<Names>,
    pub condition: Option<Expr>,
    /// Of `GROUP BY time()`: a bucket's length in nanoseconds, and what the buckets are shifted by.
    pub interval: Option<(i64, Option<Expr>)>,
    pub group_tags: Vec<Names>,
    pub fill: Fill,
    pub descending: bool,
    pub rows: Slice,
    pub series: Slice,
    pub zone: Option<TimeZone>,
}

#[derive(Debug)]
pub struct Show {
    pub listing: Listing,
    pub from: Vec<Names>,
    pub condition: Option<Expr>,
    pub rows: Slice,
}

#[derive(Debug)]
pub enum Listing {
    Databases,
    RetentionPolicies,
    Measurements,
    Series,
    FieldKeys,
    TagKeys,
    /// Of the keys that are named, or of those that are not.
    TagValues {
        keys: Vec<Names>,
        negated: bool,
    },
}

/// Picks measurements, tags or fields.
#[derive(Clone, Debug)]
pub enum Names {
    All,
    One(String),
    Regex(String),
}

/// LIMIT and OFFSET.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slice {
    pub limit: Option<usize>,
    pub offset: usize,
}

impl Slice {
    pub fn of<I: Iterator>(self, items: I) -> impl Iterator<Item = I::Item> {
        items.skip(self.offset).take(self.limit.unwrap_or(usize::MAX))
    }

    /// How many items it looks at.
    pub fn end(self) -> Option<usize> {
        self.limit.map(|limit| limit.saturating_add(self.offset))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fill {
    #[default]
    Null,
    None,
    Previous,
    Linear,
    Number(f64),
}

/// What `::tag` or `::field` says of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Any,
    Tag,
    Field,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Name(String, Kind),
    Wildcard(Kind),
    Regex(String),
    Text(String),
    Integer(i64),
    Number(f64),
    Boolean(bool),
    /// In nanoseconds.
    Duration(i64),
    /// The function's name is in lower case.
    Call(String, Vec<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    Compare(Comparison),
    Matches { negated: bool },
    Arithmetic(Arithmetic),
    BitAnd,
    BitOr,
    BitXor,
}

impl Expr {
    pub fn binary(operator: Operator, left: Expr, right: Expr) -> Expr {
        Expr::Binary(operator, Box::new(left), Box::new(right))
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Expr::Name(name, _) if name.eq_ignore_ascii_case("time"))
    }

    /// Of a literal. A boolean is stored as 1 or 0.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Expr::Integer(whole) => Some(whole as f64),
            Expr::Number(number) => Some(number),
            Expr::Boolean(truth) => Some(f64::from(truth)),
            _ => None,
        }
    }

    /// It and all that is inside it, from left to right.
    pub fn parts(&self) -> impl Iterator<Item = &Expr> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let part = unvisited.pop()?;
            match part {
                Expr::Call(_, arguments) => unvisited.extend(arguments.iter().rev()),
                Expr::Binary(_, left, right) => unvisited.extend([&**right, &**left]),
                _ => {}
            }
            Some(part)
        })
    }
}
