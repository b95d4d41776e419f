//! InfluxQL, as Grafana and InfluxDB's 1.x clients send it, answered in InfluxDB's JSON.
//!
//! It is a front end on the SQL planner, and reads no reading itself. A SELECT is cut into groups by the catalog alone.
//! For each group and function it becomes a SQL query, which scans, filters, buckets and aggregates. What is left is
//! InfluxQL's own: filling empty buckets, functions of a sequence of points, and the layout of the answer.
//!
//! Each layer imports only from those below it.
//!
//! | Layer | Modules |
//! |---|---|
//! | Statements | `select`, `show` |
//! | One group's points | `fetch`, which runs what `lower` builds; `points` |
//! | What a statement asks for | `columns`, `condition`, `grid` |
//! | Sensors as measurements, tags and fields | `schema` |
//! | One request's limits and output | `context`, `answer` |
//! | Text to syntax | `parser`, `expression`, `lexer`, `syntax`, `error` |

mod answer;
mod columns;
mod condition;
mod context;
mod error;
mod expression;
mod fetch;
mod grid;
mod lexer;
mod lower;
mod parser;
mod points;
mod schema;
mod select;
mod show;
mod syntax;

pub use answer::Layout;
use answer::Writer;
use context::{Context, HeldFor};
use error::Error;
pub use error::ParseError;
use millrace_views::{Pulls, SqlError};
use syntax::{Listing, Statement};

/// The statements of one request.
pub struct Query(Vec<Statement>);

/// The values of `$name`.
pub type Parameters = serde_json::Map<String, serde_json::Value>;

impl Query {
    pub fn parse(text: &str, parameters: &Parameters) -> Result<Query, ParseError> {
        parser::parse(text, parameters).map(Query)
    }

    /// Whether it shows anything of the store. Writers ask for the databases before they write, and that does not.
    pub fn reads(&self) -> bool {
        self.0.iter().any(|statement| match statement {
            Statement::CreateDatabase => false,
            Statement::Show(show) => !matches!(show.listing, Listing::Databases | Listing::RetentionPolicies),
            Statement::Select(_) => true,
        })
    }

    pub fn creates_database(&self) -> bool {
        self.0.iter().any(|statement| matches!(statement, Statement::CreateDatabase))
    }

    /// The whole answer. A statement's own mistake is a part of it, and only a failure of the gateway is an error.
    ///
    /// `database` is what the client calls the store. It blocks.
    pub fn run(&self, pulls: Pulls<'_>, database: Option<&str>, layout: Layout) -> Result<Vec<u8>, SqlError> {
        let mut context = Context::new(pulls);
        let mut writer = Writer::new(layout);
        let mut has_failed = false;
        for (id, statement) in self.0.iter().enumerate() {
            let series = match statement {
                _ if has_failed => Err(Error::from("not executed")),
                Statement::Select(select) => select::run(select, &mut context),
                Statement::Show(show) => show::run(show, database, &mut context),
                Statement::CreateDatabase => Ok(Vec::new()),
            };
            let zone = if let Statement::Select(select) = statement { select.zone.as_ref() } else { None };
            if let Err(error) = series.and_then(|series| writer.result(id, &series, zone, &mut context)) {
                writer.error(id, &error.into_message()?);
                has_failed = true;
            }
            context.release(HeldFor::Statement);
        }
        Ok(writer.finish())
    }
}
