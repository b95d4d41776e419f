//! CREATE and DROP: checks the views as they would then stand, and writes the definition event.

use std::collections::BTreeMap;

use millrace_model::{AuditAction, AuditRecord, Definition, Note, Offset, Panic, Time};
use millrace_sql::{self as sql, Catalog, Create, Halt, Name, Plan, Relation, Shape, StatementError, Type, Value};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::catalog::{KIND, is_materialized};
use crate::error::{SqlError, SqlResult};
use crate::limits::{MATERIALIZED_VIEWS_MAX, VIEWS_MAX};
use crate::table::Table;
use crate::views::Views;
use crate::{publish, publish_check, replace};

/// Plans one view, and checks that it is what it says it is.
fn check_view(view: &Create, catalog: &Catalog) -> Result<Plan, StatementError> {
    let plan = sql::plan(&view.select, catalog, Time::now())?;
    let reason = match (view.shape, plan.shape()) {
        _ if plan.views.contains(&view.name.text) => Some("a view cannot read itself"),
        (Shape::Stream, Shape::Table) => Some("this query gives a table, whose rows change: use CREATE TABLE"),
        (Shape::Table, Shape::Stream) => Some("this query gives a stream: use CREATE STREAM, or add a GROUP BY"),
        (Shape::Table, _) if view.publish => Some("only a stream can be published"),
        _ if view.retention_ns.is_some() && !plan.windowed => Some("RETENTION is for a table with a WINDOW"),
        _ if plan.limit.is_some() => Some("a view has no LIMIT: put it in the query that reads the view"),
        _ => plan.why_not_continuous(),
    };
    if let Some(reason) = reason {
        return Err(StatementError::new(view.name.at, reason));
    }
    if let Some(at) = plan.now_at.filter(|_| is_materialized(view, &plan)) {
        return Err(StatementError::new(
            at,
            "a view that is kept cannot depend on the present time: give it a RETENTION",
        ));
    } else if plan.uses_plant_zone && is_materialized(view, &plan) {
        let reason = "a view that is kept cannot follow the config's timezone: give date_trunc or extract the zone";
        return Err(StatementError::new(view.name.at, reason));
    } else if view.publish {
        publish_check::check_columns(&plan).map_err(|reason| StatementError::new(view.name.at, reason))?;
    }
    Ok(plan)
}

/// Checks the catalog that `new` has joined.
fn check_catalog(new: &Create, catalog: &Catalog) -> SqlResult {
    let at = new.name.at;
    let mut plans = BTreeMap::from([(&new.name.text, check_view(new, catalog)?)]);
    for (name, view) in catalog.iter().filter(|(name, _)| **name != new.name.text) {
        let breaks = |mistake: StatementError| {
            StatementError::new(at, format!("this would break `{name}`: {}", mistake.message))
        };
        plans.insert(name, check_view(view, catalog).map_err(breaks)?);
    }
    let materialized = plans.iter().filter(|(name, plan)| is_materialized(&catalog[**name], plan)).count();
    if catalog.len() > VIEWS_MAX {
        return Err(SqlError::Limit(format!("there may be {VIEWS_MAX} views")));
    } else if materialized > MATERIALIZED_VIEWS_MAX {
        let reason = format!("there may be {MATERIALIZED_VIEWS_MAX} views that are materialized or published");
        return Err(SqlError::Limit(reason));
    }
    plans.retain(|name, _| catalog[*name].publish);
    Ok(publish_check::check_cycles(&plans).map_err(|reason| StatementError::new(at, reason))?)
}

fn refuse_built_in(name: &Name) -> Result<(), StatementError> {
    Relation::built_in(&name.text)
        .filter(|relation| !relation.yields_to_views())
        .map_or(Ok(()), |_| Err(StatementError::new(name.at, format!("`{}` is built in", name.text))))
}

impl Views {
    async fn define(&self, name: &Name, text: Option<&str>, edition: Option<u64>, author: Note) -> SqlResult<Offset> {
        let body = text.map(|text| json!({"sql": text, "edition": edition}));
        let definition = Definition { kind: KIND, name: name.text.clone(), body };
        let record = AuditRecord::new(AuditAction::View, &name.text, author);
        Ok(self.shared.engine.define_audited(definition, record).await?)
    }

    fn outcome(&self, name: &Name, outcome: &str) -> SqlResult<Table> {
        let row = vec![Value::text(&name.text), Value::text(outcome)];
        self.table(&[("name", Type::Text), ("outcome", Type::Text)], vec![row])
    }

    /// Answers once the view has caught up. If it meets a limit on the way, what stood before is put back.
    pub async fn create(
        &self,
        mut view: Create,
        text: &str,
        author: Note,
        cancel: &CancellationToken,
    ) -> Result<Table, SqlError> {
        view.select.edition = Some(sql::EDITION);
        let name = view.name.clone();
        let text = text.trim();
        let cancel = cancel.clone();
        let interrupted = move || if cancel.is_cancelled() { Err(Halt::Cancelled) } else { Ok(()) };
        let standing = self.definitions()?;
        let differs = standing.statements.get(&name.text).is_some_and(|(_, earlier)| earlier != text);
        if view.or_replace && !view.if_not_exists && differs {
            let (shared, name, interrupted) = (self.shared.clone(), name.clone(), interrupted.clone());
            blocking(move || replace::check_loses_no_window(&shared, &standing, &name, &interrupted)).await?;
        }

        let defining = self.defining.lock().await;
        refuse_built_in(&name)?;
        let before = self.definitions()?;
        let earlier = before.statements.get(&name.text).map(|(_, text)| text.as_str());
        let failed = before.materialized.get(&name.text).is_some_and(|materialized| materialized.has_failed());
        let outcome = match earlier {
            None => "created",
            Some(_) if view.if_not_exists => "unchanged",
            Some(_) if !view.or_replace => {
                return Err(
                    StatementError::new(name.at, format!("`{}` exists: use CREATE OR REPLACE", name.text)).into()
                );
            }
            Some(earlier) if earlier == text && !failed => "unchanged",
            Some(_) => "replaced",
        };
        if outcome != "unchanged" {
            let mut catalog = before.catalog.clone();
            catalog.insert(name.text.clone(), view.clone());
            blocking(move || check_catalog(&view, &catalog)).await?;
            self.define(&name, Some(text), Some(sql::EDITION), author.clone()).await?;
        }
        let after = self.definitions()?;
        let offset = self.shared.reader.offset()?;
        // Catching up may take long, and must not keep others from defining views.
        drop(defining);

        if let Some(materialized) = after.materialized.get(&name.text).cloned() {
            let shared = self.shared.clone();
            let caught_up = blocking(move || materialized.reached(&shared, offset, &interrupted).map(drop)).await;
            let _defining = self.defining.lock().await;
            let still_stands = self.definitions()?.statements == after.statements;
            if matches!(caught_up, Err(SqlError::Limit(_))) && outcome != "unchanged" && still_stands {
                let edition = before.catalog.get(&name.text).and_then(|view| view.select.edition);
                self.define(&name, earlier, edition, author).await?;
            }
            caught_up?;
        }
        self.outcome(&name, outcome)
    }

    /// The sensors that a view has published stay.
    pub async fn drop_view(
        &self,
        shape: Option<Shape>,
        name: &Name,
        if_exists: bool,
        author: Note,
    ) -> Result<Table, SqlError> {
        let _defining = self.defining.lock().await;
        refuse_built_in(name)?;
        let definitions = self.definitions()?;
        let catalog = &definitions.catalog;
        let refusal = |reason: String| Err(StatementError::new(name.at, reason).into());
        let reads_it = |view: &&Create| {
            sql::plan(&view.select, catalog, Time::now()).is_ok_and(|plan| plan.views.contains(&name.text))
        };
        let own_shape = catalog.get(&name.text).map(|view| view.shape);
        if !definitions.statements.contains_key(&name.text) {
            let unknown = StatementError::unknown(name.at, "view", &name.text, catalog.keys().map(String::as_str));
            return if if_exists { self.outcome(name, "unchanged") } else { Err(unknown.into()) };
        } else if let Some((own, _)) = own_shape.zip(shape).filter(|(own, said)| own != said) {
            return refusal(format!("`{}` is a {}: use DROP {}", name.text, own.name(), own.name().to_uppercase()));
        } else if let Some(reader) = catalog.values().find(reads_it) {
            return refusal(format!("`{}` reads `{}`: drop that first", reader.name.text, name.text));
        }
        self.define(name, None, None, author).await?;
        publish::forget_cursor(&self.shared, &name.text).await?;
        // Stops the view before the answer goes out.
        self.definitions()?;
        self.outcome(name, "dropped")
    }
}

async fn blocking(work: impl FnOnce() -> SqlResult + Send + 'static) -> SqlResult {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic().map_or(SqlError::Cancelled, |panic| Panic::from(panic).into()))?
}
