//! The views in force: a fold of the stream's definition events, parsed and planned.
//!
//! It is worked out again whenever those events differ. A materialized view whose definition is the same carries over.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{Definition, DefinitionKind, Offset, StreamId, Time, catch_panic};
use millrace_sql::{self as sql, Catalog, Create, Plan, Statement};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::SqlResult;
use crate::materialized::MaterializedView;
use crate::shared::Shared;

/// The `kind` of a view's definition events. Their body is `{"sql": "CREATE …", "edition": 2}`.
pub(super) const KIND: DefinitionKind = DefinitionKind::View;
/// Part of each view's id. Raising it would cost every view the rows whose readings are gone.
const STORED_FORMAT: u32 = 1;

#[derive(Default)]
pub(super) struct Definitions {
    /// Each view's event and text.
    pub statements: BTreeMap<String, (Offset, String)>,
    pub catalog: Catalog,
    /// Published streams too.
    pub materialized: BTreeMap<String, Arc<MaterializedView>>,
}

/// What a materialized view is stored under.
pub(super) fn view_id(stream_id: StreamId, definition_offsets: &[Offset]) -> u64 {
    xxh3_64(format!("{STORED_FORMAT} {stream_id} {definition_offsets:?}").as_bytes())
}

/// Whether the view has state of its own, rather than being written out in the queries that read it.
pub(super) fn is_materialized(view: &Create, plan: &Plan) -> bool {
    view.publish || (plan.is_table && plan.reads_stream())
}

#[derive(Default)]
pub(super) struct DefinitionCache(Mutex<Arc<Definitions>>);

impl DefinitionCache {
    /// From memory. They reflect every CREATE and DROP that has been answered.
    pub fn current(&self, shared: &Shared) -> SqlResult<Arc<Definitions>> {
        let mut current = self.0.lock();
        let events = shared.reader.definitions(KIND)?;
        let offsets = events.rows.iter().map(|(offset, _)| offset);
        let cached_offsets = current.statements.values().map(|(offset, _)| offset);
        if offsets.eq(cached_offsets) {
            return Ok(current.clone());
        }
        let mut new = Definitions::parse(&events.rows);
        new.materialize(events.stream_id, &current);
        for (name, view) in &current.materialized {
            if new.materialized.get(name).is_none_or(|successor| successor.id != view.id) {
                view.fail("it has been replaced or dropped");
            }
        }
        *current = Arc::new(new);
        shared.wake_worker();
        Ok(current.clone())
    }
}

impl Definitions {
    fn parse(events: &[(Offset, Arc<Definition>)]) -> Definitions {
        let mut new = Definitions::default();
        for (offset, definition) in events {
            let text = definition.body.as_ref().and_then(|body| body["sql"].as_str()).unwrap_or_default();
            new.statements.insert(definition.name.clone(), (*offset, text.to_owned()));
            match sql::parse_stored(text) {
                Ok(Statement::Create(mut view)) => {
                    let edition = definition.body.as_ref().and_then(|body| body["edition"].as_u64());
                    view.select.edition = edition.or(Some(sql::FIRST_EDITION));
                    new.catalog.insert(definition.name.clone(), *view);
                }
                _ => tracing::warn!(view = definition.name, "its definition cannot be read: replace it or drop it"),
            }
        }
        new
    }

    fn materialize(&mut self, stream_id: StreamId, earlier: &Definitions) {
        for (name, create) in &self.catalog {
            // A query of a view that cannot be planned meets the same trouble, and reports it.
            let planned = catch_panic(|| sql::plan(&create.select, &self.catalog, Time::now()).ok());
            let Ok(Some(plan)) = planned else { continue };
            if !is_materialized(create, &plan) {
                continue;
            }
            // Replacing a view that it reads makes it another view too, and so does another stream.
            let offsets = Vec::from_iter(plan.views.iter().chain([name]).map(|name| self.statements[name].0));
            let id = view_id(stream_id, &offsets);
            let view = match earlier.materialized.get(name) {
                Some(same) if same.id == id => same.clone(),
                _ => Arc::new(MaterializedView::new(id, create, plan, offsets)),
            };
            self.materialized.insert(name.clone(), view);
        }
    }
}
