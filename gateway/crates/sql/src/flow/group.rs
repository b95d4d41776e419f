//! One group of an aggregate over a stream: its open windows, which of them a row belongs to, and when they close.

use std::collections::BTreeMap;

use millrace_model::Time;

use super::accumulator::Accumulator;
use super::closed::Closed;
use super::progress::{Before, Progress, disproves, shifted};
use super::{Down, Stamp};
use crate::error::Flowed;
use crate::plan::Grouping;
use crate::syntax::Window;
use crate::{Value, stored_fields};

/// One window of one group. Without a WINDOW, a group has a single cell.
#[derive(Debug, Default)]
pub(super) struct Cell {
    /// Just past a fixed window; the time of a session's last row.
    end: Time,
    pub accumulators: Vec<Accumulator>,
    changed: bool,
}
stored_fields!(Cell: end, accumulators);

impl Cell {
    pub fn new(plan: &Grouping, end: Time) -> Cell {
        Cell { end, accumulators: vec![Accumulator::default(); plan.aggregates.len()], changed: false }
    }

    pub fn emit(&self, plan: &Grouping, key: &[Value], start: Time, down: &mut Down) -> Flowed {
        let mut row = Vec::with_capacity(key.len() + 2 + self.accumulators.len());
        row.extend_from_slice(key);
        row.extend(plan.window.iter().flat_map(|_| [Value::Time(start), Value::Time(self.end)]));
        row.extend(self.accumulators.iter().zip(&plan.aggregates).map(|(each, (how, _))| each.result(*how)));
        down.set(&row[..key.len() + usize::from(plan.window.is_some())], Some(&row))
    }
}

#[derive(Debug, Default)]
pub(super) struct Group {
    /// By their start.
    cells: BTreeMap<Time, Cell>,
    progress: Progress,
    closed: Closed,
    /// The starts of the cells that have changed since the last flush.
    pub changed: Vec<Time>,
}
stored_fields!(Group: cells, progress, closed);

/// Without one, a window takes late rows for as long as its state is kept.
fn grace_ns(plan: &Grouping) -> Option<i64> {
    plan.window?.grace_ns.or(plan.only_closed.then_some(0))
}

impl Window {
    /// The first time that cannot add to a cell with this end.
    fn beyond(&self, end: Time) -> Time {
        if self.advance_ns.is_some() { end } else { shifted(end, self.size_ns + 1) }
    }

    /// The start of the last fixed window that holds `time`.
    pub(super) fn last_start(advance_ns: i64, time: Time) -> Time {
        shifted(time, -time.0.rem_euclid(advance_ns))
    }
}

impl Group {
    pub fn bytes(&self) -> usize {
        let cell = |cell: &Cell| 80 + cell.accumulators.iter().map(Accumulator::bytes).sum::<usize>();
        // A map's first node has room for eleven entries.
        512 + self.progress.bytes() + self.closed.bytes() + self.cells.values().map(cell).sum::<usize>()
    }

    /// Calls `add` for each window that holds the stamp's time. Returns whether one of them had closed.
    pub fn add(
        &mut self,
        plan: &Grouping,
        key: &[Value],
        stamp: &Stamp,
        down: &mut Down,
        mut add: impl FnMut(&mut Cell, &mut Down),
    ) -> Result<bool, crate::Halt> {
        let Some(window) = plan.window else {
            add(self.touch(plan, Time(0), Time(0)), down);
            return Ok(false);
        };
        // Only a window that is shown once it is complete has to stop waiting for a quiet sensor.
        let now = if plan.only_closed { stamp.arrived } else { Time::MIN };
        if plan.only_closed {
            self.close_due(plan, key, now, down)?;
        }
        let passed = self.note(plan, stamp);
        let mut missed = false;
        if let Some(advance) = window.advance_ns {
            let last = Window::last_start(advance, stamp.time);
            for start in (0..=window.size_ns / advance).map(|back| shifted(last, -back * advance)) {
                let end = shifted(start, window.size_ns);
                if end > stamp.time && Some(end) > passed && !self.closed.contains(shifted(end, -1)) {
                    add(self.touch(plan, start, end), down);
                    down.work()?;
                } else {
                    missed |= end > stamp.time;
                }
            }
        } else if Some(window.beyond(stamp.time)) > passed && !self.closed.contains(stamp.time) {
            add(self.join_sessions(plan, key, stamp.time, window.size_ns, down)?, down);
        } else {
            missed = true;
        }
        if plan.only_closed || plan.by_sensor {
            self.close_due(plan, key, now, down)?;
        }
        Ok(missed)
    }

    /// Notes a reading's time. Returns the time by which a window must not have ended to take it, if there is one.
    fn note(&mut self, plan: &Grouping, stamp: &Stamp) -> Option<Time> {
        if disproves(stamp, self.closed.sealed_to) {
            self.closed.unseal();
        }
        let grace = grace_ns(plan)?;
        match self.progress.note(stamp) {
            Before::Reached(time) => Some(shifted(time, -grace)),
            Before::Void => {
                self.closed.unseal();
                None
            }
        }
    }

    pub fn touch(&mut self, plan: &Grouping, start: Time, end: Time) -> &mut Cell {
        let cell = self.cells.entry(start).or_insert_with(|| Cell::new(plan, end));
        if !plan.only_closed && !std::mem::replace(&mut cell.changed, true) {
            self.changed.push(start);
        }
        cell
    }

    /// The session that a row at `time` belongs to, which takes in the sessions that the row bridges.
    fn join_sessions(
        &mut self,
        plan: &Grouping,
        key: &[Value],
        time: Time,
        gap_ns: i64,
        down: &mut Down,
    ) -> Result<&mut Cell, crate::Halt> {
        let near = self.cells.range(..=shifted(time, gap_ns)).rev();
        let near = near.take_while(|(_, cell)| shifted(cell.end, gap_ns) >= time);
        let starts = Vec::from_iter(near.map(|(start, _)| *start));
        let start = starts.last().map_or(time, |first| time.min(*first));
        for later in starts.into_iter().filter(|other| *other != start) {
            let Some(Cell { end, accumulators, .. }) = self.cells.remove(&later) else { continue };
            let cell = self.touch(plan, start, end);
            cell.end = cell.end.max(end);
            for ((into, part), (how, _)) in cell.accumulators.iter_mut().zip(accumulators).zip(&plan.aggregates) {
                into.merge(how.fold, part);
            }
            down.set(&[key, &[Value::Time(later)]].concat(), None)?;
        }
        let cell = self.touch(plan, start, time);
        cell.end = cell.end.max(time);
        Ok(cell)
    }

    fn close_due(&mut self, plan: &Grouping, key: &[Value], now: Time, down: &mut Down) -> Flowed {
        let (Some(window), Some(grace)) = (plan.window, grace_ns(plan)) else { return Ok(()) };
        while let Some((_, oldest)) = self.cells.first_key_value()
            && self.progress.has_reached(shifted(window.beyond(oldest.end), grace), now)
            && !self.awaits_return(plan, oldest.end, now)
        {
            self.close_oldest(plan, key, down)?;
        }
        Ok(())
    }

    /// Whether to keep the state of a window that the sensor has leapt away from: its clock may be wrong and come back.
    /// Once the window that it leapt to is well over, so is this one by any clock.
    fn awaits_return(&self, plan: &Grouping, end: Time, now: Time) -> bool {
        let (Some(window), Some(grace)) = (plan.window, grace_ns(plan)) else { return false };
        let Some((next_start, next)) = self.cells.range(end..).next() else { return false };
        let has_leapt = window.advance_ns.is_some_and(|advance| *next_start >= shifted(end, advance));
        let well_over = shifted(shifted(next.end, window.size_ns), grace);
        has_leapt && !plan.only_closed && !self.progress.has_reached(well_over, now)
    }

    pub fn follow_clock(&mut self, now: Time) {
        self.progress.follow_clock(now);
    }

    /// Closes what has waited long enough for quiet sensors, or for sensors whose clocks are far behind.
    pub fn pass_time(&mut self, plan: &Grouping, key: &[Value], now: Time, down: &mut Down) -> Flowed {
        self.close_due(plan, key, now, down)?;
        let (Some(window), Some(grace)) = (plan.window, grace_ns(plan)) else { return Ok(()) };
        let Some(laggards) = self.progress.laggards_reached(now) else { return Ok(()) };
        while let Some((&start, cell)) = self.cells.range(shifted(laggards, 1)..).next()
            && self.progress.has_reached_but_for_laggards(shifted(window.beyond(cell.end), grace), now)
        {
            self.close(plan, key, start, down)?;
        }
        Ok(())
    }

    /// Closes the older half of its windows early, to make room.
    pub fn shed(&mut self, plan: &Grouping, key: &[Value], down: &mut Down) -> Flowed {
        (0..self.cells.len() / 2).try_for_each(|_| self.close_oldest(plan, key, down))
    }

    fn close_oldest(&mut self, plan: &Grouping, key: &[Value], down: &mut Down) -> Flowed {
        let (Some(window), Some((&start, cell))) = (plan.window, self.cells.first_key_value()) else { return Ok(()) };
        self.closed.sealed_to = self.closed.sealed_to.max(window.beyond(cell.end));
        self.close(plan, key, start, down)
    }

    fn close(&mut self, plan: &Grouping, key: &[Value], start: Time, down: &mut Down) -> Flowed {
        let (Some(window), Some(cell)) = (plan.window, self.cells.remove(&start)) else { return Ok(()) };
        self.closed.add(start..window.beyond(cell.end));
        // A pull query flushes only at its end, and the list must not grow until then.
        if self.changed.len() > 2 * self.cells.len() + 64 {
            self.changed.retain(|start| self.cells.contains_key(start));
        }
        if cell.changed || plan.only_closed { cell.emit(plan, key, start, down) } else { Ok(()) }
    }

    pub fn flush(&mut self, plan: &Grouping, key: &[Value], down: &mut Down) -> Flowed {
        for start in std::mem::take(&mut self.changed) {
            if let Some(cell) = self.cells.get_mut(&start).filter(|cell| cell.changed) {
                cell.changed = false;
                cell.emit(plan, key, start, down)?;
            }
        }
        Ok(())
    }
}
