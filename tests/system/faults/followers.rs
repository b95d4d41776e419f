//! Pollers, uplinks, notifiers and views that fail and carry on.
