//! Places at which the simulation makes each stage panic, to show what a bug there would cost. They cost a release nothing.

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
    /// The trap that is set, and the sensor that springs it: none, for a stage that works for no one sensor.
    pub(super) static SET: std::cell::Cell<Option<(Failpoint, &'static str)>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub(super) fn pass<'a>(trap: Failpoint, sensor: impl FnOnce() -> &'a str) {
    if SET.get().is_some_and(|(set, name)| set == trap && name == sensor()) {
        // Unlike `panic!`, this prints nothing.
        std::panic::resume_unwind(Box::new("a trap"));
    }
}

#[cfg(not(test))]
#[inline(always)]
pub(super) fn pass<'a>(_: Failpoint, _: impl FnOnce() -> &'a str) {}
