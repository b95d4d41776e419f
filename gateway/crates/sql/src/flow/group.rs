//! One group of an aggregate with a WINDOW: its open windows, which of them a row belongs to, and when they close.
//!
//! A window closes once the watermark of every sensor in the group has passed its end and its grace period. Its state
//! is then dropped, and a row that still comes for it is late: it is counted, and changes nothing.

use std::collections::BTreeMap;

use millrace_model::Time;

use super::closed::ClosedWindows;
use super::downstream::Downstream;
use super::record::Stamp;
use super::watermark::{PreviousWatermark, Watermarks, disproves, shifted};
use super::window::{WindowState, beyond, last_start};
use crate::error::Halt;
use crate::footprint::{block_bytes, tree_bytes};
use crate::plan::AggregatePlan;
use crate::stored::Stored;
use crate::stored_fields;
use crate::syntax::Window;
use crate::value::{Row, Value};

#[derive(Debug, Default)]
pub(super) struct Group {
    /// The open windows, by their start.
    windows: BTreeMap<Time, WindowState>,
    watermarks: Watermarks,
    closed: ClosedWindows,
    /// The starts of the windows that have changed since the last flush. Some may have closed since.
    changed: Vec<Time>,
}
stored_fields!(Group: windows, watermarks, closed);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timeliness {
    OnTime,
    /// At least one of the row's windows had closed.
    Late,
}

/// Without one, a window takes late rows for as long as its state is kept.
fn grace_ns(plan: &AggregatePlan) -> Option<i64> {
    plan.window?.grace_ns.or(plan.only_closed.then_some(0))
}

impl Group {
    pub fn bytes(&self) -> usize {
        let windows: usize = self.windows.values().map(WindowState::bytes).sum();
        let lists = self.closed.bytes() + block_bytes(self.changed.capacity() * size_of::<Time>());
        tree_bytes::<(Time, WindowState)>(self.windows.len()) + windows + self.watermarks.bytes() + lists
    }

    /// The totals of a group without a WINDOW are stored as a group whose one window starts at 0.
    pub fn put_totals(totals: &WindowState, out: &mut Vec<u8>) {
        1u64.put(out);
        Time(0).put(out);
        totals.put(out);
        Watermarks::default().put(out);
        ClosedWindows::default().put(out);
    }

    /// For a group that was stored by [`Group::put_totals`].
    pub fn into_totals(self) -> Option<WindowState> {
        self.windows.into_values().next()
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Calls `add` for each open window that holds the stamp's time, with a stack to evaluate on.
    pub fn add(
        &mut self,
        plan: &AggregatePlan,
        key: &[Value],
        stamp: &Stamp,
        down: &mut impl Downstream,
        mut add: impl FnMut(&mut WindowState, &mut Row),
    ) -> Result<Timeliness, Halt> {
        let window = plan.window.expect("only a plan with a WINDOW has groups of windows");
        // Only a window that is shown once it is complete has to stop waiting for a quiet sensor.
        let now = if plan.only_closed { stamp.arrived } else { Time::MIN };
        if plan.only_closed {
            self.close_due(plan, key, now, down)?;
        }

        let cutoff = self.note(plan, stamp);
        let is_in_grace = |end: Time| cutoff.is_none_or(|cutoff| beyond(&window, end) > cutoff);
        let mut timeliness = Timeliness::OnTime;
        if let Some(advance) = window.advance_ns {
            let last = last_start(advance, stamp.time);
            for hops_back in 0..=window.size_ns / advance {
                let start = shifted(last, -hops_back * advance);
                let end = shifted(start, window.size_ns);
                if end <= stamp.time {
                    continue;
                }
                if is_in_grace(end) && !self.closed.contains(shifted(end, -1)) {
                    add(self.touch(plan, start, end), down.stack());
                    down.count_work()?;
                } else {
                    timeliness = Timeliness::Late;
                }
            }
        } else if is_in_grace(self.deciding_end(&window, stamp.time, is_in_grace)) && !self.closed.contains(stamp.time)
        {
            let session = self.join_sessions(plan, key, stamp.time, window.size_ns, down)?;
            add(session, down.stack());
        } else {
            timeliness = Timeliness::Late;
        }

        // Any other group may yet get rows from a sensor that it has not heard of, so its windows stay.
        if plan.only_closed || plan.by_sensor {
            self.close_due(plan, key, now, down)?;
        }
        Ok(timeliness)
    }

    /// The end of the session whose grace period decides whether a row at `time` is late.
    ///
    /// That is the session that it would join. One that its sensor has passed shuts it out in the same way whether or
    /// not the group has been able to drop that session's state.
    fn deciding_end(&self, window: &Window, time: Time, is_in_grace: impl Fn(Time) -> bool) -> Time {
        let begun = self.windows.range(..=time).next_back().filter(|(_, session)| time < beyond(window, session.end));
        match begun.or_else(|| self.windows.range(time..).next()) {
            Some((start, session)) if *start < beyond(window, time) || !is_in_grace(session.end) => session.end,
            _ => time,
        }
    }

    /// Notes a reading's time. Returns the time by which a window must not have ended to take it, if there is one.
    fn note(&mut self, plan: &AggregatePlan, stamp: &Stamp) -> Option<Time> {
        if disproves(stamp, self.closed.sealed_to) {
            self.closed.unseal();
        }
        let grace = grace_ns(plan)?;
        match self.watermarks.note(stamp) {
            PreviousWatermark::Reached(time) => Some(shifted(time, -grace)),
            PreviousWatermark::Void => {
                self.closed.unseal();
                None
            }
        }
    }

    /// A window that is about to change, opened if need be.
    fn touch(&mut self, plan: &AggregatePlan, start: Time, end: Time) -> &mut WindowState {
        let state = self.windows.entry(start).or_insert_with(|| WindowState::new(plan, end));
        if !plan.only_closed && !state.changed {
            state.changed = true;
            self.changed.push(start);
        }
        state
    }

    /// The session that a row at `time` belongs to, which takes in the sessions that the row bridges.
    fn join_sessions(
        &mut self,
        plan: &AggregatePlan,
        key: &[Value],
        time: Time,
        gap_ns: i64,
        down: &mut impl Downstream,
    ) -> Result<&mut WindowState, Halt> {
        let newest_first = self.windows.range(..=shifted(time, gap_ns)).rev();
        let within_gap = newest_first.take_while(|(_, session)| shifted(session.end, gap_ns) >= time);
        let starts = Vec::from_iter(within_gap.map(|(start, _)| *start));
        let start = starts.last().map_or(time, |first| time.min(*first));

        // A session's start is its key, so one that gets an earlier start is deleted under the old one.
        for later in starts.into_iter().filter(|other| *other != start) {
            let merged = self.windows.remove(&later).expect("the starts are those of open windows");
            self.touch(plan, start, merged.end).merge(plan, merged);
            down.set(&[key, &[Value::Time(later)]].concat(), None)?;
        }
        let state = self.touch(plan, start, time);
        state.end = state.end.max(time);
        Ok(state)
    }

    /// Closes, oldest first, the windows whose grace period every sensor has passed.
    fn close_due(
        &mut self,
        plan: &AggregatePlan,
        key: &[Value],
        now: Time,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let (Some(window), Some(grace)) = (plan.window, grace_ns(plan)) else { return Ok(()) };
        while let Some((_, oldest)) = self.windows.first_key_value()
            && self.watermarks.has_reached(shifted(beyond(&window, oldest.end), grace), now)
            && !self.awaits_return(plan, oldest.end, now)
        {
            self.close_oldest(plan, key, down)?;
        }
        Ok(())
    }

    /// Whether to keep the state of a window that the sensor has leapt away from: its clock may be wrong and come back.
    /// Once the window that it leapt to is well over, so is this one by any clock.
    fn awaits_return(&self, plan: &AggregatePlan, end: Time, now: Time) -> bool {
        let (Some(window), Some(grace)) = (plan.window, grace_ns(plan)) else { return false };
        let Some((next_start, next)) = self.windows.range(end..).next() else { return false };
        let has_leapt = window.advance_ns.is_some_and(|advance| *next_start >= shifted(end, advance));
        let well_over = shifted(shifted(next.end, window.size_ns), grace);
        has_leapt && !plan.only_closed && !self.watermarks.has_reached(well_over, now)
    }

    pub fn follow_clock(&mut self, now: Time) {
        self.watermarks.follow_clock(now);
    }

    /// Closes what has waited long enough for quiet sensors, or for sensors whose clocks are far behind.
    pub fn pass_time(
        &mut self,
        plan: &AggregatePlan,
        key: &[Value],
        now: Time,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        self.close_due(plan, key, now, down)?;
        let (Some(window), Some(grace)) = (plan.window, grace_ns(plan)) else { return Ok(()) };
        let Some(laggards) = self.watermarks.laggards_reached(now) else { return Ok(()) };
        while let Some((&start, state)) = self.windows.range(shifted(laggards, 1)..).next()
            && self.watermarks.has_reached_but_for_laggards(shifted(beyond(&window, state.end), grace), now)
        {
            self.close(plan, key, start, down)?;
        }
        Ok(())
    }

    /// Closes the older half of its windows early, to make room.
    pub fn shed(&mut self, plan: &AggregatePlan, key: &[Value], down: &mut impl Downstream) -> Result<(), Halt> {
        (0..self.windows.len() / 2).try_for_each(|_| self.close_oldest(plan, key, down))
    }

    fn close_oldest(&mut self, plan: &AggregatePlan, key: &[Value], down: &mut impl Downstream) -> Result<(), Halt> {
        let (Some(window), Some((&start, state))) = (plan.window, self.windows.first_key_value()) else {
            return Ok(());
        };
        self.closed.sealed_to = self.closed.sealed_to.max(beyond(&window, state.end));
        self.close(plan, key, start, down)
    }

    fn close(
        &mut self,
        plan: &AggregatePlan,
        key: &[Value],
        start: Time,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let (Some(window), Some(mut state)) = (plan.window, self.windows.remove(&start)) else { return Ok(()) };
        self.closed.add(start..beyond(&window, state.end));
        // A pull query flushes only at its end, and the list must not grow until then.
        if self.changed.len() > 2 * self.windows.len() + 64 {
            self.changed.retain(|start| self.windows.contains_key(start));
        }
        if state.changed || plan.only_closed { state.emit(plan, key, start, down) } else { Ok(()) }
    }

    pub fn flush(&mut self, plan: &AggregatePlan, key: &[Value], down: &mut impl Downstream) -> Result<(), Halt> {
        for start in std::mem::take(&mut self.changed) {
            if let Some(state) = self.windows.get_mut(&start)
                && state.changed
            {
                state.changed = false;
                state.emit(plan, key, start, down)?;
            }
        }
        Ok(())
    }
}
