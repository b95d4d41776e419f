//! A statement as it was written. Names are in lower case, and not yet looked up.
//!
//! Each `at` is a position in bytes from the statement's start, for a mistake to point at.

use millrace_model::Selector;

use crate::expr::Op;
use crate::value::Value;

#[derive(Clone, Debug)]
pub enum Statement {
    Select(Box<Select>),
    Create(Box<Create>),
    Drop { shape: Option<Shape>, name: Name, if_exists: bool },
    Show { shape: Option<Shape>, views_only: bool },
    Describe(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Rows that are only ever added.
    Stream,
    /// Rows with keys, which change.
    Table,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Shape::Stream => "stream",
            Shape::Table => "table",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub at: usize,
}

#[derive(Clone, Debug)]
pub struct Create {
    pub shape: Shape,
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub publish: bool,
    pub retention_ns: Option<i64>,
    pub select: Select,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    Changes,
    Final,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub(super) at: usize,
    pub(super) distinct: bool,
    pub(super) items: Vec<SelectItem>,
    pub(super) from: Option<TableRef>,
    pub(super) joins: Vec<Join>,
    pub(super) window: Option<(usize, Window)>,
    pub(super) filter: Option<Terms>,
    pub(super) group_by: Vec<Terms>,
    pub(super) having: Option<Terms>,
    pub(super) order_by: Vec<(Terms, Direction)>,
    pub(super) limit: Option<u64>,
    /// OFFSET, which has nothing to do with an offset in the stream.
    pub(super) skip: u64,
    pub emit: Option<Emit>,
}

impl Select {
    /// `SELECT * FROM name`.
    pub fn all_of(name: Name) -> Select {
        let from = Some(TableRef { name, subquery: None, as_of: None, alias: None });
        Select { items: vec![SelectItem::All(0, None)], from, ..Select::default() }
    }

    /// With the WHERE that says of the column `sensor` what the selector says.
    pub fn of_sensors(self, selector: &Selector) -> Select {
        let mut terms = Vec::new();
        for (index, pattern) in selector.0.iter().enumerate() {
            let escaped = pattern.0.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            terms.push(Term::Column { table: None, name: "sensor".to_owned() });
            terms.push(Term::literal(Value::text(escaped.replace('*', "%"))));
            terms.push(Term::Op(Op::Like { escape: Some('!'), any_case: false }));
            if index > 0 {
                terms.push(Term::Op(Op::Or));
            }
        }
        // Nobody wrote them, so they have no position.
        let terms = Terms::from_iter(terms.into_iter().map(|term| (0, term)));
        Select { filter: (!terms.is_empty()).then_some(terms), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Direction {
    pub descending: bool,
    pub nulls_last: bool,
}

#[derive(Clone, Debug)]
pub(super) enum SelectItem {
    /// `*` or `table.*`.
    All(usize, Option<String>),
    One {
        terms: Terms,
        alias: Option<String>,
        /// Its text, which names the column if nothing else does.
        written: String,
    },
}

/// What stands after FROM or JOIN.
#[derive(Clone, Debug)]
pub(super) struct TableRef {
    pub name: Name,
    pub subquery: Option<Box<Select>>,
    pub as_of: Option<Terms>,
    pub alias: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Join {
    pub at: usize,
    pub left_outer: bool,
    pub table: TableRef,
    pub within: Option<Within>,
    pub on: Terms,
}

/// How far before and after a left row its partners may lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Within {
    pub before_ns: i64,
    pub after_ns: i64,
    pub grace_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    /// For a session, the gap that ends it.
    pub size_ns: i64,
    /// `None` for a session. A tumbling window advances by its size.
    pub advance_ns: Option<i64>,
    pub grace_ns: Option<i64>,
    pub retention_ns: Option<i64>,
}

/// An expression in postfix order, each term with its position.
pub(super) type Terms = Vec<(usize, Term)>;

#[derive(Clone, Debug)]
pub(super) enum Term {
    Column { table: Option<String>, name: String },
    Call { name: String, arguments: usize, distinct: bool },
    Op(Op),
}

impl Term {
    pub fn literal(value: Value) -> Term {
        Term::Op(Op::Constant(value))
    }

    pub fn arity(&self) -> usize {
        match self {
            Term::Column { .. } => 0,
            Term::Call { arguments, .. } => *arguments,
            Term::Op(op) => op.arity(),
        }
    }
}
