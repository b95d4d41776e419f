//! SHOW and DESCRIBE: what there is to query, and how each view is doing.

use std::time::{Duration, Instant};

use millrace_model::{Selector, Time};
use millrace_sql::{self as sql, Halt, Name, Relation, Row, Select, Shape, Type, Value};

use crate::error::SqlError;
use crate::table::{Table, heading};
use crate::views::Views;

/// How long SHOW waits, in all, for views to catch up.
const WAIT_MAX: Duration = Duration::from_secs(1);
const SHOW_COLUMNS: [(&str, Type); 10] = [
    ("name", Type::Text),
    ("type", Type::Text),
    ("kind", Type::Text),
    ("offset", Type::Integer),
    ("late", Type::Integer),
    ("complete_from", Type::Time),
    ("error", Type::Text),
    ("sql", Type::Text),
    ("bytes", Type::Integer),
    ("warning", Type::Text),
];

fn built_in_row(name: &str, relation: &Relation) -> Row {
    let mut row = [name, relation.shape().name(), "built in"].map(Value::text).to_vec();
    row.resize(SHOW_COLUMNS.len(), Value::Null);
    row
}

impl Views {
    /// It blocks until the materialized views are up to date, for a second at most.
    pub fn show(&self, shape: Option<Shape>, views_only: bool) -> Result<Table, SqlError> {
        let definitions = self.definitions()?;
        let offset = self.shared.reader.offset()?;
        let started = Instant::now();
        let interrupted = || if started.elapsed() < WAIT_MAX { Ok(()) } else { Err(Halt::Enough) };
        let mut rows = Vec::new();
        if !views_only {
            let shown = Relation::BUILT_IN.into_iter().filter(|(name, _)| !definitions.catalog.contains_key(*name));
            rows.extend(shown.map(|(name, relation)| built_in_row(name, &relation)));
        }
        for (name, create) in &definitions.catalog {
            let (kind, report) = match definitions.materialized.get(name) {
                None => ("computed", Default::default()),
                Some(view) => {
                    // One that is behind or has stopped is shown as it is.
                    drop(view.reached(&self.shared, offset, &interrupted));
                    (if create.publish { "published" } else { "materialized" }, view.report())
                }
            };
            let mut row = [name, create.shape.name(), kind].map(Value::text).to_vec();
            row.extend(report);
            row.push(Value::text(&definitions.statements[name].1));
            row.extend(definitions.materialized.get(name).map(|view| view.report_room()).unwrap_or_default());
            rows.push(row);
        }
        rows.retain(|row| shape.is_none_or(|shape| row[1].as_str() == Some(shape.name())));
        rows.sort();
        self.table(&SHOW_COLUMNS, rows)
    }

    /// From memory.
    pub fn describe(&self, name: &Name) -> Result<Table, SqlError> {
        let plan = sql::plan(&Select::all_of(name.clone()), &self.definitions()?.catalog, Time::now())?;
        let rows = heading(&plan).into_iter().map(|(name, kind)| vec![Value::text(name), Value::text(kind.name())]);
        self.table(&[("name", Type::Text), ("type", Type::Text)], rows.collect())
    }

    /// What a table view holds, for the sensors that match if it has a column `sensor`. `None` if there is no such view.
    pub fn whole_view(&self, name: &str, sensors: &Selector) -> Result<Option<Select>, SqlError> {
        let definitions = self.definitions()?;
        let name = name.to_lowercase();
        let is_table = definitions.catalog.get(&name).is_some_and(|view| view.shape == Shape::Table);
        Ok(is_table.then(|| Select::all_of(Name { text: name, at: 0 }).of_sensors(sensors)))
    }
}
