//! The notifiers' durable cursors: one is made when an entry joins the config, and dropped when it leaves.

use millrace_model::Offset;
use millrace_store::engine::Outlet;
use millrace_store::follow::{DurableCursor, forget_cursors, register_cursor};
use millrace_store::stream::Cursors;

use crate::agenda::Settled;
use crate::settings::NotifySettings;

/// What the names of both kinds of cursor start with.
const PREFIX: &str = "notify";

fn name(settings: &NotifySettings) -> String {
    format!("{PREFIX}:{}", settings.label())
}

fn escalation_name(settings: &NotifySettings) -> Option<String> {
    settings.after.map(|_| format!("{PREFIX}-after:{}", settings.label()))
}

/// The offsets of a [`Settled`], across restarts.
pub struct NotifierCursors {
    pub told: DurableCursor,
    /// Only with `after`. It is apart from the other, so that reading the waits again sends nothing again.
    escalated: Option<DurableCursor>,
    /// Whether a cursor had to be started: it was lost, or `after` is new.
    pub lacked_one: bool,
}

impl NotifierCursors {
    pub fn load(file: &Cursors, settings: &NotifySettings, newest: Offset) -> NotifierCursors {
        let told = DurableCursor::load(file, name(settings), newest);
        let escalated = escalation_name(settings).map(|name| DurableCursor::load(file, name, newest));
        let lacked_one = escalated.iter().chain([&told]).any(|cursor| cursor.get().is_none());
        let start = told.get().unwrap_or(newest);
        let escalated = escalated.map(|cursor| cursor.or_start_at(start));
        NotifierCursors { told: told.or_start_at(start), escalated, lacked_one }
    }

    /// The one to read on from.
    pub fn hindmost(&self) -> &DurableCursor {
        self.escalated.as_ref().unwrap_or(&self.told)
    }

    /// A crash can fall between two. In this order, it can repeat an escalation and skip nothing.
    pub fn in_saving_order(&self) -> Vec<DurableCursor> {
        [&self.told].into_iter().chain(&self.escalated).cloned().collect()
    }

    pub fn acknowledge(&self, settled: Settled) {
        self.told.acknowledge(settled.told);
        if let Some(escalated) = &self.escalated {
            escalated.acknowledge(settled.escalated);
        }
    }
}

/// Starts new notifiers at the present. Call it before anything can raise the alerts that they are meant for.
///
/// If the store is failing, each gets its cursor once the store has recovered. So does one that may have lost its own.
pub async fn enrol(all: &[NotifySettings], outlet: &Outlet) {
    for settings in all {
        if let Err(error) = register_cursor(outlet, name(settings)).await {
            tracing::warn!(%error, notifier = ?settings.label(), "cannot save a new notifier's cursor");
        }
    }
}

/// Drops the cursors of notifiers that have ended, so that one that comes back has no months to catch up.
pub async fn forget_all_but(configured: &[NotifySettings], outlet: &Outlet) {
    let in_use = configured.iter().map(name).chain(configured.iter().filter_map(escalation_name)).collect();
    if let Err(error) = forget_cursors(outlet, PREFIX, in_use).await {
        tracing::warn!(%error, "cannot drop the cursors of former notifiers");
    }
}
