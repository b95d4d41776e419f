//! A join of two streams: each row waits until the other side's sensors have moved beyond its reach.

use std::collections::BTreeMap;

use millrace_model::Time;

use super::progress::{Before, Progress, disproves, is_punctual, shifted};
use super::{Down, Mode, Record, Stamp};
use crate::error::Flowed;
use crate::plan::Joining;
use crate::{Row, Value, row_bytes, stored_fields};

#[derive(Debug, Default)]
struct Waiting {
    row: Row,
    stamp: Stamp,
    matched: bool,
}
stored_fields!(Waiting: row, stamp, matched);

#[derive(Debug, Default)]
struct Side {
    /// By time, then in the order they came.
    rows: BTreeMap<(Time, u64), Waiting>,
    /// Until one of its sensors is heard, the other side's first row stands in, under the name NULL.
    progress: Progress,
    /// The greatest time of a row that is gone.
    dropped: Option<Time>,
}
stored_fields!(Side: rows, progress, dropped);

impl Side {
    /// Whether no more partners can come from this side for a row that waits until `due`.
    fn has_passed(&self, waiting: &Stamp, due: Time, now: Time) -> bool {
        if is_punctual(waiting.time, waiting.arrived) {
            self.progress.has_reached_but_for_laggards(due, now)
        } else {
            self.progress.has_reached(due, now)
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct WindowJoin {
    /// The left and right rows of each key.
    keys: BTreeMap<Row, (Side, Side)>,
    count: u64,
    last_arrival: Time,
}
stored_fields!(WindowJoin: keys, count, last_arrival);

impl Joining {
    /// How far back and ahead of a row its partners may lie.
    fn reach_ns(&self, right: bool) -> (i64, i64) {
        let (before, after) = self.within.map_or((0, 0), |within| (within.before_ns, within.after_ns));
        if right { (after, before) } else { (before, after) }
    }

    /// `None` if rows wait for as long as there is room. A left join that runs on must decide sooner.
    fn grace_ns(&self, mode: Mode) -> Option<i64> {
        self.within?.grace_ns.or((self.left_outer && mode != Mode::Pull).then_some(0))
    }

    fn give_up(&self, left: &Waiting, down: &mut Down) -> Flowed {
        if !self.left_outer || left.matched {
            return Ok(());
        }
        down.send(Record { key: &[], row: Some(&self.padded(&left.row)), stamp: &left.stamp })
    }

    fn expire(&self, (left, right): &mut (Side, Side), grace_ns: i64, now: Time, down: &mut Down) -> Flowed {
        for is_right in [false, true] {
            let (own, other) = if is_right { (&mut *right, &*left) } else { (&mut *left, &*right) };
            let wait_ns = (self.reach_ns(is_right).1 + 1).saturating_add(grace_ns);
            while let Some(oldest) = own.rows.first_entry()
                && other.has_passed(&oldest.get().stamp, shifted(oldest.key().0, wait_ns), now)
            {
                let gone = oldest.remove();
                own.dropped = own.dropped.max(Some(gone.stamp.time));
                if !is_right {
                    self.give_up(&gone, down)?;
                }
            }
        }
        Ok(())
    }
}

impl WindowJoin {
    pub fn bytes(&self) -> usize {
        let rows = |side: &Side| side.rows.values().map(|waiting| 96 + row_bytes(&waiting.row)).sum::<usize>();
        let side = |side: &Side| 512 + side.progress.bytes() + rows(side);
        self.keys.iter().map(|(key, (left, right))| row_bytes(key) + side(left) + side(right)).sum()
    }

    pub fn add(&mut self, plan: &Joining, right: bool, record: Record<'_>, down: &mut Down) -> Flowed {
        let Record { row: Some(row), stamp, .. } = record else { return Ok(()) };
        let mut new = Waiting { row: row.to_vec(), stamp: stamp.clone(), matched: false };
        let Some(key) = plan.key(right, row, down) else {
            return if right { Ok(()) } else { plan.give_up(&new, down) };
        };
        (self.count, self.last_arrival) = (self.count + 1, stamp.arrived);
        let sides = self.keys.entry(key).or_insert_with(|| {
            let (mut sides, stand_in) = (<(Side, Side)>::default(), Stamp { sensor: Value::Null, ..stamp.clone() });
            sides.0.progress.note(&stand_in);
            sides.1.progress.note(&stand_in);
            sides
        });
        let (own, other) = if right { (&mut sides.1, &mut sides.0) } else { (&mut sides.0, &mut sides.1) };
        own.progress.forget(&Value::Null);
        let has_gone_back = own.progress.note(stamp) == Before::Void;
        if has_gone_back {
            // Both sides may have the same clock, and this row must not be given up before the other side is heard.
            other.progress.fall_back(stamp);
        }
        if has_gone_back || other.dropped.is_some_and(|dropped| disproves(stamp, dropped)) {
            other.dropped = None;
        }

        let (back, ahead) = plan.reach_ns(right);
        let (from, to) = (shifted(stamp.time, -back), shifted(stamp.time, ahead));
        down.context.late += u64::from(Some(from) <= other.dropped);
        if Some(to) <= other.dropped {
            return Ok(());
        }
        for (_, partner) in other.rows.range_mut((from, 0)..=(to, u64::MAX)) {
            down.work()?;
            let (left, right) = if right { (&*partner, &new) } else { (&new, &*partner) };
            if let Some(joined) = plan.pair(&left.row, &right.row, down) {
                let time = left.stamp.time.max(right.stamp.time);
                let stamp = Stamp { sensor: left.stamp.sensor.clone(), time, ..*stamp };
                (partner.matched, new.matched) = (true, true);
                down.send(Record { key: &[], row: Some(&joined), stamp: &stamp })?;
            }
        }
        own.rows.insert((stamp.time, self.count), new);
        plan.grace_ns(down.context.mode).map_or(Ok(()), |grace| plan.expire(sides, grace, stamp.arrived, down))
    }

    pub fn follow_clock(&mut self, now: Time) {
        for (left, right) in self.keys.values_mut() {
            left.progress.follow_clock(now);
            right.progress.follow_clock(now);
        }
    }

    pub fn pass_time(&mut self, plan: &Joining, now: Time, down: &mut Down) -> Flowed {
        let Some(grace) = plan.grace_ns(down.context.mode) else { return Ok(()) };
        self.keys.values_mut().try_for_each(|sides| plan.expire(sides, grace, now, down))
    }

    pub fn shed(&mut self, plan: &Joining, down: &mut Down) -> Flowed {
        let grace = plan.grace_ns(down.context.mode).unwrap_or(0);
        self.keys.values_mut().try_for_each(|sides| plan.expire(sides, grace, self.last_arrival, down))
    }

    pub fn finish(&mut self, plan: &Joining, down: &mut Down) -> Flowed {
        let keys = std::mem::take(&mut self.keys);
        keys.values().flat_map(|(left, _)| left.rows.values()).try_for_each(|left| plan.give_up(left, down))
    }
}
