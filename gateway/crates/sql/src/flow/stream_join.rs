//! A join of two streams: each row waits until the other side's sensors have moved beyond its reach.
//!
//! A pair is sent as soon as its second row comes. A left join sends a row without a partner only when that row
//! expires, since a stream cannot take a row back.
//!
//! Watermarks are kept for each join key, such as a machine. A key that varies from reading to reading, such as the
//! time, is never heard of again, and its watermarks would never move. Such keys only index the rows.

use std::collections::{BTreeMap, BTreeSet};

use millrace_model::Time;

use super::downstream::{Downstream, Mode};
use super::pairing::{join_key, padded, pair};
use super::record::{Record, Stamp};
use super::watermark::{PreviousWatermark, Watermarks, disproves, is_punctual, shifted};
use crate::error::Halt;
use crate::footprint::tree_bytes;
use crate::plan::{JoinPlan, Side};
use crate::stored_fields;
use crate::value::{Row, Value, row_bytes};

/// The sensor's name under which the other side's first row stands in, until one of a side's own sensors is heard.
const STAND_IN: Value = Value::Null;

#[derive(Debug, Default)]
struct Waiting {
    row: Row,
    stamp: Stamp,
    matched: bool,
}
stored_fields!(Waiting: row, stamp, matched);

/// One side's rows of one join key.
#[derive(Debug, Default)]
struct Buffer {
    /// By time, then in the order they came.
    rows: BTreeMap<(Time, u64), Waiting>,
    /// The same rows by their varying keys first, if the join has such keys.
    index: BTreeSet<(Row, (Time, u64))>,
    watermarks: Watermarks,
    /// The greatest time of a row that is gone.
    dropped: Option<Time>,
}
stored_fields!(Buffer: rows, watermarks, dropped);

impl Buffer {
    fn bytes(&self) -> usize {
        let rows: usize = self.rows.values().map(|waiting| row_bytes(&waiting.row)).sum();
        let index: usize = self.index.iter().map(|(key, _)| row_bytes(key)).sum();
        let nodes = tree_bytes::<((Time, u64), Waiting)>(self.rows.len()) + tree_bytes::<(Row, Time)>(self.index.len());
        nodes + self.watermarks.bytes() + rows + index
    }

    fn insert(&mut self, place: (Time, u64), varying_key: Row, waiting: Waiting) {
        if !varying_key.is_empty() {
            self.index.insert((varying_key, place));
        }
        self.rows.insert(place, waiting);
    }

    /// Where the rows of a varying key are, from one time to another.
    fn places(&self, varying_key: &Row, from: Time, to: Time) -> Vec<(Time, u64)> {
        let (first, last) = ((from, 0), (to, u64::MAX));
        if varying_key.is_empty() {
            return self.rows.range(first..=last).map(|(place, _)| *place).collect();
        }
        self.index.range((varying_key.clone(), first)..=(varying_key.clone(), last)).map(|(_, place)| *place).collect()
    }

    /// Whether no more partners can come from this side for a row that waits until `due`.
    fn has_passed(&self, waiting: &Stamp, due: Time, now: Time) -> bool {
        if is_punctual(waiting.time, waiting.arrived) {
            self.watermarks.has_reached_but_for_laggards(due, now)
        } else {
            self.watermarks.has_reached(due, now)
        }
    }

    /// Whether a row at `time` or later is gone.
    fn has_dropped(&self, time: Time) -> bool {
        self.dropped.is_some_and(|dropped| time <= dropped)
    }
}

/// Both sides' rows of one join key.
#[derive(Debug, Default)]
struct Buffers {
    left: Buffer,
    right: Buffer,
}
stored_fields!(Buffers: left, right);

impl Buffers {
    fn starting_at(first: &Stamp) -> Buffers {
        let stand_in = Stamp { sensor: STAND_IN, ..first.clone() };
        let mut buffers = Buffers::default();
        buffers.left.watermarks.note(&stand_in);
        buffers.right.watermarks.note(&stand_in);
        buffers
    }

    fn own_and_other(&mut self, side: Side) -> (&mut Buffer, &mut Buffer) {
        match side {
            Side::Left => (&mut self.left, &mut self.right),
            Side::Right => (&mut self.right, &mut self.left),
        }
    }

    /// Moves a side's watermark for a new row, and forgets what came of a clock that the row shows to have been wrong.
    fn note(&mut self, side: Side, stamp: &Stamp) {
        let (own, other) = self.own_and_other(side);
        own.watermarks.forget(&STAND_IN);
        let has_gone_back = own.watermarks.note(stamp) == PreviousWatermark::Void;
        if has_gone_back {
            // Both sides may have the same clock, and this row must not be given up before the other side is heard.
            other.watermarks.fall_back(stamp);
        }
        if has_gone_back || other.dropped.is_some_and(|dropped| disproves(stamp, dropped)) {
            other.dropped = None;
        }
    }

    /// Drops the rows that no partner can come for any more.
    fn expire(&mut self, plan: &JoinPlan, grace_ns: i64, now: Time, down: &mut impl Downstream) -> Result<(), Halt> {
        for side in [Side::Left, Side::Right] {
            let (own, other) = self.own_and_other(side);
            let (_, ahead_ns) = reach_ns(plan, side);
            let wait_ns = (ahead_ns + 1).saturating_add(grace_ns);
            while let Some(oldest) = own.rows.first_entry() {
                let stamp = &oldest.get().stamp;
                if !other.has_passed(stamp, shifted(stamp.time, wait_ns), now) {
                    break;
                }
                let (place, gone) = oldest.remove_entry();
                if let Some(varying_key) = join_key(&plan.varying_keys, side, &gone.row, down.stack()) {
                    own.index.remove(&(varying_key, place));
                }
                own.dropped = own.dropped.max(Some(gone.stamp.time));
                give_up(plan, side, &gone, down)?;
            }
        }
        Ok(())
    }
}

/// The key that a row waits under, and its varying key.
fn keys_of(plan: &JoinPlan, side: Side, row: &[Value], stack: &mut Row) -> Option<(Row, Row)> {
    join_key(&plan.keys, side, row, stack).zip(join_key(&plan.varying_keys, side, row, stack))
}

/// How far back and ahead of a row its partners may lie.
fn reach_ns(plan: &JoinPlan, side: Side) -> (i64, i64) {
    let within = plan.within.expect("a join of streams has WITHIN");
    match side {
        Side::Left => (within.before_ns, within.after_ns),
        Side::Right => (within.after_ns, within.before_ns),
    }
}

/// `None` if rows wait for as long as there is room. A left join that runs on must decide sooner.
fn grace_ns(plan: &JoinPlan, mode: Mode) -> Option<i64> {
    let must_decide = plan.left_outer && mode != Mode::Pull;
    plan.within?.grace_ns.or(must_decide.then_some(0))
}

/// A row stops waiting. If it is a left join's left row and has found no partner, it goes out alone.
fn give_up(plan: &JoinPlan, side: Side, waiting: &Waiting, down: &mut impl Downstream) -> Result<(), Halt> {
    if side == Side::Right || !plan.left_outer || waiting.matched {
        return Ok(());
    }
    down.send(Record { key: &[], row: Some(&padded(plan, &waiting.row)), stamp: &waiting.stamp })
}

#[derive(Debug, Default)]
pub(super) struct StreamJoin {
    keys: BTreeMap<Row, Buffers>,
    /// Of the rows so far. It tells apart rows of one time.
    count: u64,
    last_arrival: Time,
}
stored_fields!(StreamJoin: keys, count, last_arrival);

impl StreamJoin {
    pub fn bytes(&self) -> usize {
        let held = self.keys.iter().map(|(key, buffers)| row_bytes(key) + buffers.left.bytes() + buffers.right.bytes());
        tree_bytes::<Buffers>(self.keys.len()) + held.sum::<usize>()
    }

    pub fn add(
        &mut self,
        plan: &JoinPlan,
        side: Side,
        record: Record<'_>,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let Record { row: Some(row), stamp, .. } = record else { return Ok(()) };
        let mut new = Waiting { row: row.to_vec(), stamp: stamp.clone(), matched: false };
        let Some((key, varying_key)) = keys_of(plan, side, row, down.stack()) else {
            return give_up(plan, side, &new, down);
        };
        self.count += 1;
        self.last_arrival = stamp.arrived;
        let buffers = self.keys.entry(key).or_insert_with(|| Buffers::starting_at(stamp));
        buffers.note(side, stamp);
        let (own, other) = buffers.own_and_other(side);

        let (back_ns, ahead_ns) = reach_ns(plan, side);
        let from = shifted(stamp.time, -back_ns);
        let to = shifted(stamp.time, ahead_ns);
        // It is late if some of its partners may be gone, and of no use if all of them are.
        if other.has_dropped(from) {
            down.context().late += 1;
        }
        if other.has_dropped(to) {
            return Ok(());
        }

        for place in other.places(&varying_key, from, to) {
            down.count_work()?;
            let partner = other.rows.get_mut(&place).expect("the index has just the rows");
            let (left, right) = match side {
                Side::Left => (&new, &*partner),
                Side::Right => (&*partner, &new),
            };
            let Some(joined) = pair(plan, &left.row, &right.row, down.stack()) else { continue };
            let time = left.stamp.time.max(right.stamp.time);
            let stamp = Stamp { sensor: left.stamp.sensor.clone(), time, ..*stamp };
            partner.matched = true;
            new.matched = true;
            down.send(Record { key: &[], row: Some(&joined), stamp: &stamp })?;
        }
        own.insert((stamp.time, self.count), varying_key, new);

        let Some(grace) = grace_ns(plan, down.context().mode) else { return Ok(()) };
        buffers.expire(plan, grace, stamp.arrived, down)
    }

    /// Indexes the rows of a state that was loaded. Earlier releases stored each under all its keys at once.
    pub fn index(&mut self, plan: &JoinPlan) {
        if plan.varying_keys.left.is_empty() {
            return;
        }
        let mut all = Vec::new();
        for buffers in self.keys.values_mut() {
            for side in [Side::Left, Side::Right] {
                let rows = std::mem::take(&mut buffers.own_and_other(side).0.rows);
                all.extend(rows.into_iter().map(|(place, waiting)| (place, side, waiting)));
            }
        }
        let keys_before = self.keys.len();
        self.keys.retain(|key, _| key.len() == plan.keys.left.len());
        let lacks_watermarks = self.keys.len() < keys_before;

        all.sort_by_key(|((_, arrival), ..)| *arrival);
        for (place, side, waiting) in all {
            let Some((key, varying_key)) = keys_of(plan, side, &waiting.row, &mut Row::new()) else { continue };
            let buffers = self.keys.entry(key).or_insert_with(|| Buffers::starting_at(&waiting.stamp));
            if lacks_watermarks {
                buffers.note(side, &waiting.stamp);
            }
            buffers.own_and_other(side).0.insert(place, varying_key, waiting);
        }
    }

    pub fn follow_clock(&mut self, now: Time) {
        for buffers in self.keys.values_mut() {
            buffers.left.watermarks.follow_clock(now);
            buffers.right.watermarks.follow_clock(now);
        }
    }

    pub fn pass_time(&mut self, plan: &JoinPlan, now: Time, down: &mut impl Downstream) -> Result<(), Halt> {
        let Some(grace) = grace_ns(plan, down.context().mode) else { return Ok(()) };
        self.keys.values_mut().try_for_each(|buffers| buffers.expire(plan, grace, now, down))
    }

    /// Makes room: rows that were waiting without a limit are treated as if the grace period were 0.
    pub fn shed(&mut self, plan: &JoinPlan, down: &mut impl Downstream) -> Result<(), Halt> {
        let grace = grace_ns(plan, down.context().mode).unwrap_or(0);
        self.keys.values_mut().try_for_each(|buffers| buffers.expire(plan, grace, self.last_arrival, down))
    }

    /// The input has ended, so no row waits any longer.
    pub fn finish(&mut self, plan: &JoinPlan, down: &mut impl Downstream) -> Result<(), Halt> {
        for buffers in std::mem::take(&mut self.keys).values() {
            for waiting in buffers.left.rows.values() {
                give_up(plan, Side::Left, waiting, down)?;
            }
        }
        Ok(())
    }
}
