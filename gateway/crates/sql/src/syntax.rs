//! A statement as it was written. Names are in lower case, and not yet looked up.
//!
//! Each `at` is a position in bytes from the statement's start, for a mistake to point at.
//!
//! Everything here is public, so that another language's parser can build a [`Select`] and have it planned. It must
//! give each term the operands that [`Term::arity`] asks for, and nest queries no deeper than the planner allows.

use std::sync::Arc;

use millrace_model::Selector;

pub use crate::expr::{Arithmetic, Comparison, Direction, Frame, FrameEnd, Op, Over};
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
    pub at: usize,
    /// Each may read those before it.
    pub with: Vec<(Name, Arc<Select>)>,
    pub distinct: bool,
    pub items: Vec<SelectItem>,
    pub from: Option<TableRef>,
    pub joins: Vec<Join>,
    pub window: Option<(usize, Window)>,
    pub filter: Option<Terms>,
    pub group_by: Vec<Terms>,
    pub having: Option<Terms>,
    pub order_by: Vec<(Terms, Direction)>,
    pub limit: Option<u64>,
    /// OFFSET, which has nothing to do with an offset in the stream.
    pub skip: u64,
    pub emit: Option<Emit>,
    /// Of the built-in tables, if it is a stored view's. Left out, that of the query around it, or the newest.
    pub edition: Option<u64>,
}

impl Select {
    /// `SELECT * FROM name`.
    pub fn all_of(name: Name) -> Select {
        let from = Some(TableRef { name, subqueries: Vec::new(), arguments: Vec::new(), as_of: None, alias: None });
        Select { items: vec![SelectItem::All(0, None)], from, ..Select::default() }
    }

    /// `SELECT * FROM (a UNION ALL b …)`.
    pub fn union_all(at: usize, branches: Vec<Select>) -> Select {
        let from = Some(TableRef::of_subqueries(at, branches));
        Select { at, items: vec![SelectItem::All(at, None)], from, ..Select::default() }
    }

    /// Whether none of its rows is known before all its input has been read.
    pub(super) fn needs_all_rows(&self) -> bool {
        let has_over = |item: &SelectItem| match item {
            SelectItem::One { terms, .. } => {
                terms.iter().any(|(_, term)| matches!(term, Term::Call(call) if call.over.is_some()))
            }
            SelectItem::All(..) => false,
        };
        !self.order_by.is_empty() || self.limit.is_some() || self.skip > 0 || self.items.iter().any(has_over)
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

#[derive(Clone, Debug)]
pub enum SelectItem {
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
pub struct TableRef {
    pub name: Name,
    /// None for a name, one for a subquery, and more for UNION ALL.
    pub subqueries: Vec<Select>,
    /// Of a table function.
    pub arguments: Vec<Terms>,
    pub as_of: Option<Terms>,
    pub alias: Option<String>,
}

impl TableRef {
    pub fn of_subqueries(at: usize, subqueries: Vec<Select>) -> TableRef {
        TableRef {
            name: Name { text: "subquery".to_owned(), at },
            subqueries,
            arguments: Vec::new(),
            as_of: None,
            alias: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Join {
    pub at: usize,
    pub left_outer: bool,
    pub asof: bool,
    pub table: TableRef,
    pub within: Option<Within>,
    pub on: Terms,
}

/// How far before and after a left row its partners may lie.
#[derive(Clone, Copy, Debug)]
pub struct Within {
    pub before_ns: i64,
    pub after_ns: i64,
    pub grace_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// For a session, the gap that ends it.
    pub size_ns: i64,
    /// `None` for a session. A tumbling window advances by its size.
    pub advance_ns: Option<i64>,
    pub grace_ns: Option<i64>,
    pub retention_ns: Option<i64>,
}

/// An expression in postfix order, each term with its position.
pub type Terms = Vec<(usize, Term)>;

#[derive(Clone, Debug)]
pub enum Term {
    Column { table: Option<String>, name: String },
    Call(Call),
    Subquery(Subquery),
    Op(Op),
}

/// Its operands are its arguments, then the condition of its FILTER, then the keys of its OVER.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub name: String,
    /// `count(*)` is `count(1)`.
    pub arguments: usize,
    pub distinct: bool,
    pub filtered: bool,
    pub over: Option<Over>,
}

impl Call {
    pub fn new(name: impl Into<String>, arguments: usize) -> Call {
        Call { name: name.into(), arguments, ..Call::default() }
    }

    pub fn operands(&self) -> usize {
        self.arguments + usize::from(self.filtered) + self.over.as_ref().map_or(0, Over::keys)
    }
}

/// A query of one column in an expression.
#[derive(Clone, Debug)]
pub struct Subquery {
    pub select: Arc<Select>,
    /// Whether it follows IN, and has that test's subject as an operand. Else it gives one value.
    pub is_list: bool,
}

impl Term {
    pub fn literal(value: Value) -> Term {
        Term::Op(Op::Constant(value))
    }

    pub fn arity(&self) -> usize {
        match self {
            Term::Column { .. } => 0,
            Term::Call(call) => call.operands(),
            Term::Subquery(subquery) => usize::from(subquery.is_list),
            Term::Op(op) => op.arity(),
        }
    }
}
