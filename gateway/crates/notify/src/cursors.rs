//! The notifiers' durable cursors: one is made when an entry joins the config, and dropped when it leaves.

use millrace_store::engine::Outlet;
use millrace_store::follow::{forget_cursors, register_cursor};

use crate::settings::NotifySettings;

const PREFIX: &str = "notify:";

pub(super) fn name(settings: &NotifySettings) -> String {
    format!("{PREFIX}{}", settings.label())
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
    let in_use = configured.iter().map(name).collect();
    if let Err(error) = forget_cursors(outlet, PREFIX, in_use).await {
        tracing::warn!(%error, "cannot drop the cursors of former notifiers");
    }
}
