//! A stream view's rows as readings, which go in as any source's do.
//!
//! Each step's rows commit together with a cursor, which says how far the view has read. After a crash the view goes
//! over that stretch again only to regain its state, so nothing is derived twice, even where it would now differ.

use std::sync::Arc;

use millrace_model::{Batch, Definition, DefinitionKind, Hint, NewReading, Offset, Reason, Time};
use millrace_sql::{Halt, Record, Value};
use millrace_status::Source;
use millrace_store::engine::{Inlet, Urgency};
use serde::{Deserialize, Serialize};

use crate::error::SqlResult;
use crate::materialized::MaterializedView;
use crate::shared::Shared;
use crate::step_size;

/// The `kind` of the definition events that hold cursors, by the view's name.
const CURSOR_KIND: DefinitionKind = DefinitionKind::ViewCursor;
/// The smallest store takes twice this in one batch.
const BATCH_READINGS_MAX: usize = 1 << 17;
/// So that a step of several events is cut short well before that.
const READING_BYTES_MIN: usize = 2 * step_size::OUTPUT_BYTES_MAX / BATCH_READINGS_MAX;

/// How far a view has published.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct PublishCursor {
    /// Tells the view from its earlier definitions.
    defined_at: Offset,
    /// All that comes of the events up to here is stored.
    pub offset: Offset,
    /// So is all that came of time passing until then.
    pub passed_ns: i64,
}

fn stored_cursor(shared: &Shared, view: &str) -> SqlResult<Option<Arc<Definition>>> {
    let cursors = shared.reader.definitions(CURSOR_KIND)?.rows;
    Ok(cursors.into_iter().map(|(_, cursor)| cursor).find(|cursor| cursor.name == view))
}

pub(super) async fn forget_cursor(shared: &Shared, view: &str) -> SqlResult {
    if stored_cursor(shared, view)?.is_some() {
        shared.engine.define(Definition { kind: CURSOR_KIND, name: view.to_owned(), body: None }).await?;
    }
    Ok(())
}

pub(super) struct Publisher {
    name: String,
    inlet: Inlet,
    batch: Batch,
    /// Of sensor, time, value and, if there is one, unit.
    columns: [Option<usize>; 4],
    pub cursor: PublishCursor,
}

impl Publisher {
    pub fn open(shared: &Shared, view: &MaterializedView, source: Arc<Source>) -> SqlResult<Publisher> {
        let stored = stored_cursor(shared, &view.name)?;
        let stored = stored.and_then(|stored| PublishCursor::deserialize(stored.body.as_ref()?).ok());
        let from_start = PublishCursor { defined_at: view.defined_at, offset: 0, passed_ns: 0 };
        Ok(Publisher {
            name: view.name.clone(),
            inlet: shared.engine.ingest().inlet(source, u64::MAX),
            batch: Batch::new(),
            columns: ["sensor", "time", "value", "unit"].map(|name| view.plan.column(name)),
            cursor: stored.filter(|stored| stored.defined_at == view.defined_at).unwrap_or(from_start),
        })
    }

    /// Returns what the rows taken so far weigh.
    pub fn take(&mut self, record: Record<'_>) -> Result<usize, Halt> {
        if self.batch.len() == BATCH_READINGS_MAX {
            return Err(Halt::Limit(format!("one event gives more than {BATCH_READINGS_MAX} rows to publish")));
        }
        let [sensor, time, value, unit] = self.columns.map(|at| record.row?.get(at?));
        let (Some(sensor), Some(time)) = (sensor.and_then(Value::as_str), time.and_then(Value::time)) else {
            self.batch.reject(None, "a row to publish has no sensor or no time");
            return Ok(self.batch.memory_bytes());
        };
        let bad = NewReading::bad(Some(time), Reason::Null);
        let reading = value.and_then(Value::number).map_or(bad, |value| NewReading::new(Some(time), value));
        if let Err(reason) = self.batch.reading(sensor, reading, Hint::unit(unit.and_then(Value::as_str))) {
            self.batch.reject(None, reason);
        }
        self.batch.end_message();
        Ok(self.batch.memory_bytes().max(self.batch.len() * READING_BYTES_MIN))
    }

    /// Stores what it has taken, which came of the events up to `offset`. Returns once that is on disk.
    pub fn store(&mut self, shared: &Shared, offset: Offset, passed: Option<Time>) -> SqlResult {
        self.cursor.offset = offset;
        self.cursor.passed_ns = passed.map_or(self.cursor.passed_ns, |time| time.0);
        if self.batch.is_empty() && self.batch.receipt.rejected == 0 {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut self.batch);
        // What comes of readings from before the view is backfill, and runs no rules. It is as young as they are.
        batch.is_backfill = offset < self.cursor.defined_at;
        batch.evict = true;
        let body = Some(serde_json::json!(self.cursor));
        batch.source_cursor = Some(Definition { kind: CURSOR_KIND, name: self.name.clone(), body });
        let receipt = shared.runtime.block_on(async { self.inlet.submit(batch, Urgency::Awaited).await.await })?;
        if let Some(rejection) = receipt.errors.first() {
            self.inlet.source().error(&rejection.message);
        }
        Ok(())
    }
}
