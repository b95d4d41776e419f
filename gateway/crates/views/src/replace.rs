//! What replacing a view would cost.
//!
//! A view that is replaced starts over from the retained readings, and so does each view that reads it. Windows whose
//! readings have been evicted could never be had again, so only a DROP may take those.

use std::sync::Arc;

use millrace_model::{Span, Time};
use millrace_sql::{Halt, Name, Relation, StatementError};

use crate::catalog::Definitions;
use crate::error::SqlResult;
use crate::materialized::{Interrupt, MaterializedView};
use crate::shared::Shared;

/// It blocks until the views concerned have caught up.
pub(super) fn check_loses_no_window(
    shared: &Shared,
    definitions: &Definitions,
    replaced: &Name,
    interrupted: Interrupt,
) -> SqlResult {
    for view in definitions.materialized.values() {
        let starts_over = view.name == replaced.text || view.plan.views.contains(&replaced.text);
        // One that has stopped shows no rows, and replacing it is how it is mended.
        if !starts_over || !view.plan.windowed || view.publishes || view.has_failed() {
            continue;
        }
        if let Some(from) = outlived_readings_before(shared, view, interrupted)? {
            let name = &view.name;
            let reason = format!(
                "`{name}` would lose its windows before {from}, whose readings have been evicted: \
                 give the new view another name, or save them with SELECT and drop `{name}` first"
            );
            return Err(StatementError::new(replaced.at, reason).into());
        }
    }
    Ok(())
}

/// The time from which its readings are retained, if it holds a window that those would not give again.
fn outlived_readings_before(
    shared: &Shared,
    view: &Arc<MaterializedView>,
    interrupted: Interrupt,
) -> SqlResult<Option<Time>> {
    let mut complete_from = None;
    for source in view.plan.sources.iter().filter(|source| source.relation == Relation::Readings) {
        complete_from = complete_from.max(shared.reader.read_snapshot(&source.selector())?.complete_from(source.span));
    }
    let Some(from) = complete_from else { return Ok(None) };
    let snapshot = view.snapshot(shared, shared.reader.offset()?, false, interrupted)?;
    // A view that never saw the evicted readings has the window across `from` from retained ones alone.
    let never_saw_them = snapshot.losses.complete_from >= complete_from;
    let spared_ns = if never_saw_them { view.plan.fixed_window_ns().unwrap_or(0) } else { 0 };
    let starts = Span::between(None, Some(Time(from.0.saturating_sub(spared_ns))));
    let mut is_found = false;
    let read = snapshot.read(shared, starts, |_| {
        is_found = true;
        Err(Halt::Enough.into())
    });
    if is_found { Ok(Some(from)) } else { read.map(|_| None) }
}
