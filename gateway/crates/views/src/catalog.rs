//! The views in force, as the stream's definition events give them, and what SHOW and DESCRIBE say of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{Offset, Time, catch_panic};
use millrace_sql::{self as sql, Catalog, Create, Name, Plan, Relation, Row, Select, Shape, Statement, Type, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::error::Done;
use super::kept::MaterializedView;
use super::table::{Losses, heading};
use super::{Shared, SqlError, Table, Views};

/// The `kind` of a view's definition events. Their body is `{"sql": "CREATE …"}`.
pub(super) const KIND: &str = "view";
/// Raise it when the stored form of rows or state changes: each view is then rebuilt.
const STORED_FORMAT: u32 = 1;

#[derive(Default)]
pub(super) struct Definitions {
    /// Each view's event and text.
    pub stated: BTreeMap<String, (Offset, String)>,
    pub catalog: Catalog,
    pub kept: BTreeMap<String, Arc<MaterializedView>>,
}

/// Whether the view needs keeping, rather than being written out in the queries that read it.
pub(super) fn is_kept(view: &Create, plan: &Plan) -> bool {
    view.publish || (plan.is_table && plan.reads_stream())
}

impl Shared {
    /// From memory. They reflect every CREATE and DROP that has been answered.
    pub(super) fn definitions(&self) -> Done<Arc<Definitions>> {
        let mut current = self.definitions.lock();
        let events = self.reader.definitions(KIND)?;
        if events.rows.iter().map(|(offset, _)| offset).eq(current.stated.values().map(|(offset, _)| offset)) {
            return Ok(current.clone());
        }
        let mut new = Definitions::default();
        for (offset, definition) in &events.rows {
            let text = definition.body.as_ref().and_then(|body| body["sql"].as_str()).unwrap_or_default();
            new.stated.insert(definition.name.clone(), (*offset, text.to_owned()));
            match sql::parse(text) {
                Ok(Statement::Create(view)) => drop(new.catalog.insert(definition.name.clone(), *view)),
                _ => tracing::warn!(view = definition.name, "its definition cannot be read: replace it or drop it"),
            }
        }
        for (name, view) in &new.catalog {
            // A query of a view that cannot be planned meets the same trouble, and reports it.
            let plan = catch_panic(|| sql::plan(&view.select, &new.catalog, Time::now()).ok());
            let Some(plan) = plan.ok().flatten().filter(|plan| is_kept(view, plan)) else { continue };
            // Replacing a view that it reads makes it another view too, and so does another stream.
            let offsets = Vec::from_iter(plan.views.iter().chain([name]).map(|name| new.stated[name].0));
            let id = xxh3_64(format!("{STORED_FORMAT} {} {offsets:?}", events.stream_id).as_bytes());
            let defined_at = offsets.into_iter().max().unwrap_or_default();
            let same = current.kept.get(name).filter(|kept| kept.id == id).cloned();
            new.kept.insert(
                name.clone(),
                same.unwrap_or_else(|| Arc::new(MaterializedView::new(id, view, plan, defined_at))),
            );
        }
        for (name, kept) in &current.kept {
            if new.kept.get(name).is_none_or(|successor| successor.id != kept.id) {
                kept.fail("it has been replaced or dropped");
            }
        }
        *current = Arc::new(new);
        self.wake_keeper();
        Ok(current.clone())
    }
}

impl Views {
    pub(super) fn table(&self, columns: &[(&str, Type)], rows: Vec<Row>) -> Done<Table> {
        let (reader, columns) = (&self.shared.reader, columns.iter().map(|(name, kind)| (name.to_string(), *kind)));
        Ok(Losses::default().answer(reader.stream_id()?, reader.offset()?, columns.collect(), rows))
    }

    /// It blocks until the views that are kept are up to date, for a second at most.
    pub fn show(&self, shape: Option<Shape>, views_only: bool) -> Result<Table, SqlError> {
        let (definitions, offset) = (self.shared.definitions()?, self.shared.reader.offset()?);
        let started = std::time::Instant::now();
        let patience = || if started.elapsed().as_secs() < 1 { Ok(()) } else { Err(sql::Halt::Enough) };
        let built_in = Relation::BUILT_IN.into_iter().filter(|_| !views_only);
        let mut rows = Vec::from_iter(built_in.map(|(name, relation)| {
            let known = [name, relation.shape().name(), "built in"].map(Value::text);
            Row::from_iter(known.into_iter().chain(std::iter::repeat_n(Value::Null, 5)))
        }));
        for (name, view) in &definitions.catalog {
            let kept = definitions.kept.get(name);
            let how = kept.map_or("computed", |_| if view.publish { "published" } else { "materialized" });
            let mut row = [name, view.shape.name(), how].map(Value::text).to_vec();
            kept.inspect(|kept| drop(kept.reached(&self.shared, offset, &patience)));
            row.extend(kept.map(|kept| kept.report()).unwrap_or_default());
            row.push(Value::text(&definitions.stated[name].1));
            rows.push(row);
        }
        rows.retain(|row| shape.is_none_or(|shape| row[1].as_str() == Some(shape.name())));
        rows.sort();
        #[rustfmt::skip]
        let columns = [
            ("name", Type::Text), ("type", Type::Text), ("kind", Type::Text), ("offset", Type::Integer),
            ("late", Type::Integer), ("complete_from", Type::Time), ("error", Type::Text), ("sql", Type::Text),
        ];
        self.table(&columns, rows)
    }

    /// From memory.
    pub fn describe(&self, name: &Name) -> Result<Table, SqlError> {
        let plan = sql::plan(&Select::all_of(name.clone()), &self.shared.definitions()?.catalog, Time::now())?;
        let rows = heading(&plan).into_iter().map(|(name, kind)| vec![Value::text(name), Value::text(kind.name())]);
        self.table(&[("name", Type::Text), ("type", Type::Text)], rows.collect())
    }

    /// What a table view holds, for the sensors that match if it has a column `sensor`. `None` if there is no such view.
    pub fn whole_view(&self, name: &str, sensors: &millrace_model::Selector) -> Result<Option<Select>, SqlError> {
        let (definitions, name) = (self.shared.definitions()?, name.to_lowercase());
        let is_table = definitions.catalog.get(&name).is_some_and(|view| view.shape == Shape::Table);
        Ok(is_table.then(|| Select::all_of(Name { text: name, at: 0 }).of_sensors(sensors)))
    }
}
