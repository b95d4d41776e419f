//! Failpoints: places at which the simulation makes each stage panic, to show what a bug there would cost.
//!
//! Outside tests they compile to nothing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failpoint {
    Packing,
    Features,
    Admission,
    Judging,
    Tick,
    /// Between the log's sync and the fold.
    Commit,
    Maintenance,
}

#[cfg(test)]
thread_local! {
    /// The failpoint that is armed, and the sensor that triggers it: none, for a stage that works for no one sensor.
    pub(super) static ARMED: std::cell::Cell<Option<(Failpoint, &'static str)>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub(super) fn hit<'a>(failpoint: Failpoint, sensor: impl FnOnce() -> &'a str) {
    if ARMED.get().is_some_and(|(armed, name)| armed == failpoint && name == sensor()) {
        // Unlike `panic!`, this prints nothing.
        std::panic::resume_unwind(Box::new("a failpoint"));
    }
}

#[cfg(not(test))]
#[inline(always)]
pub(super) fn hit<'a>(_: Failpoint, _: impl FnOnce() -> &'a str) {}
