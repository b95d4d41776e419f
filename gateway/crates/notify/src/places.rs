//! Each notifier's durable place in the stream.

use std::io;

use millrace_model::Offset;
use millrace_store::engine::{Engine, StoreError};
use millrace_store::stream::Cursors;

use super::NotifySettings;

const PREFIX: &str = "notify:";

fn name(settings: &NotifySettings) -> String {
    format!("{PREFIX}{}", settings.label())
}

/// The cursors are fetched anew each time, since a recovery replaces them.
async fn change(engine: &Engine, change: impl FnOnce(Cursors) -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let cursors = engine.cursors().map_err(io::Error::other)?;
    tokio::task::spawn_blocking(|| change(cursors)).await?
}

pub(super) fn get(engine: &Engine, settings: &NotifySettings) -> Result<Option<Offset>, StoreError> {
    Ok(engine.cursors()?.get(&name(settings)))
}

pub(super) async fn set(engine: &Engine, settings: &NotifySettings, position: Offset) -> io::Result<()> {
    let name = name(settings);
    change(engine, move |cursors| cursors.set(&name, position)).await
}

/// Starts new notifiers at the present. Call it before anything can raise the alerts that they are meant for.
///
/// If the store is failing, each takes its place once it has recovered. So does one that may have lost its place.
pub async fn enrol(all: &[NotifySettings], engine: &Engine) {
    if engine.cursors().is_ok_and(|cursors| cursors.were_lost()) {
        return;
    }
    for settings in all.iter().filter(|settings| get(engine, settings) == Ok(None)) {
        if let Err(error) = set(engine, settings, engine.stats().offset).await {
            tracing::warn!(%error, notifier = ?settings.label(), "cannot save a new notifier's place");
        }
    }
}

/// Drops the places of notifiers that have ended, so that one that comes back has no months to catch up.
pub async fn forget_all_but(kept: &[NotifySettings], engine: &Engine) {
    let kept: Vec<_> = kept.iter().map(name).collect();
    let keeps = move |name: &str| !name.starts_with(PREFIX) || kept.iter().any(|kept| kept == name);
    if let Err(error) = change(engine, |cursors| cursors.retain(keeps)).await {
        tracing::warn!(%error, "cannot drop the places of former notifiers");
    }
}
