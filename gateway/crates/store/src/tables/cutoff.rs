//! Where hourly rows and alert transitions have been cut off to keep within their shares of the budget.
//!
//! The oldest hours go first. But a clock that was ahead leaves rows that look newer than any true one, so hours ahead
//! of the present are cut on their own: they may not crowd out the past, nor lift the cut-off above the present.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Offset, Time};

/// How many hours on each side of the present are kept open for live readings.
const MARGIN_HOURS: i32 = 24;

/// The hours in which live readings fall.
#[derive(Clone, Copy, Debug)]
pub struct Present {
    time: Time,
    hour: i32,
    /// The last hour that a device's time is believed in.
    last_believed: i32,
}

impl Present {
    /// While the gateway's clock has never been set, no hour counts as ahead.
    pub fn new(last_arrival: Time, max_future: Duration) -> Present {
        let now = if last_arrival < Time::GATEWAY_CLOCK_MIN { Time::MAX } else { last_arrival };
        Present { time: now, hour: now.hour(), last_believed: now.plus(max_future).hour() }
    }

    pub fn hour(&self) -> i32 {
        self.hour
    }

    fn first_hour_ahead(&self) -> i32 {
        self.last_believed + MARGIN_HOURS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionCutoff {
    /// The first hour kept.
    pub hour: i32,
    /// The hours from the first of these up to the second are not kept either. They were ahead of the present.
    pub(super) skipped_start: i32,
    pub(super) skipped_end: i32,
    /// Rows before this hour may lack readings that were evicted while their hour was not kept.
    pub complete_hour: i32,
    /// The share that hours were last cut to fit; 0 if that is not known.
    pub hour_bytes_max: u64,
    /// Transitions up to this offset are gone.
    pub alerts_offset: Offset,
    /// The latest time of those.
    pub alerts_time: Time,
}

impl Default for RetentionCutoff {
    fn default() -> RetentionCutoff {
        RetentionCutoff {
            hour: i32::MIN,
            skipped_start: 0,
            skipped_end: 0,
            complete_hour: i32::MIN,
            hour_bytes_max: 0,
            alerts_offset: 0,
            alerts_time: Time::MIN,
        }
    }
}

impl RetentionCutoff {
    pub fn keeps(&self, hour: i32) -> bool {
        hour >= self.hour && !self.skipped().contains(&hour)
    }

    pub fn skipped(&self) -> Range<i32> {
        self.skipped_start..self.skipped_end
    }

    fn skip(&mut self, hours: Range<i32>) {
        let hours = if hours.is_empty() || hours.end <= self.hour { 0..0 } else { hours };
        self.skipped_start = hours.start;
        self.skipped_end = hours.end;
    }

    /// The hours that are not kept.
    pub fn dropped(&self) -> impl Iterator<Item = Range<i32>> + use<> {
        [i32::MIN..self.hour, self.skipped()].into_iter().filter(|hours| !hours.is_empty())
    }

    /// From when on hourly rows are whole; `None` if they always are.
    pub fn hours_complete_from(&self) -> Option<Time> {
        let hour = self.hour.max(self.complete_hour);
        (hour > i32::MIN).then(|| Time::from_hour(hour))
    }

    /// Drops hours until the rest takes at most `room`. Those ahead of the present have a claim to half of it.
    pub fn cut_hours(&mut self, mut bytes_by_hour: BTreeMap<i32, u64>, room: u64, present: Present) {
        bytes_by_hour.retain(|hour, _| self.keeps(*hour));
        let ahead = bytes_by_hour.split_off(&present.first_hour_ahead());
        let past = bytes_by_hour;

        let room_ahead = room.saturating_sub(past.values().sum()).max(room / 2);
        let (kept_ahead, overflow) = newest_that_fit(&ahead, room_ahead);
        if let Some(hour) = overflow {
            // There is one range to skip. An earlier one that the present has passed goes below the cut-off.
            if !self.skipped().is_empty() && self.skipped_end <= present.hour {
                self.hour = self.hour.max(self.skipped_end);
            }
            self.skip(present.first_hour_ahead()..self.skipped_end.max(hour + 1));
        }
        debug_assert!(kept_ahead <= room, "the hours ahead get no more than all the room");
        if let (_, Some(hour)) = newest_that_fit(&past, room - kept_ahead) {
            self.hour = self.hour.max(present.hour.min(hour + 1));
            // The skipped range is forgotten if the cut-off has passed it.
            self.skip(self.skipped());
        }
    }

    /// Drops the transitions up to this one. A time that a wrong clock gave does not make every later answer doubtful.
    pub fn drop_alert(&mut self, offset: Offset, at: Time, present: Present) {
        self.alerts_offset = self.alerts_offset.max(offset);
        self.alerts_time = self.alerts_time.max(at).min(present.time);
    }

    /// A cut-off that keeps the hours around the present, if this one does not.
    pub fn opened_at(&self, present: Present) -> Option<RetentionCutoff> {
        let mut opened = *self;
        if self.hour > present.hour {
            opened.hour = present.hour - MARGIN_HOURS;
            opened.skip(present.first_hour_ahead()..self.hour);
        } else if self.skipped_start <= present.last_believed + MARGIN_HOURS / 2 && present.hour < self.skipped_end {
            opened.skip(present.first_hour_ahead()..self.skipped_end);
        }
        (opened != *self).then_some(opened)
    }

    /// A cut-off that keeps every past hour, if this one was set for a smaller share than `hour_bytes_max`.
    ///
    /// Hours ahead stay skipped. What they lack would otherwise cast doubt on every hour up to them.
    pub fn opened_for(&self, hour_bytes_max: u64) -> Option<RetentionCutoff> {
        let opened = RetentionCutoff { hour: i32::MIN, hour_bytes_max, ..*self };
        (self.hour > i32::MIN && self.hour_bytes_max < hour_bytes_max).then_some(opened)
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.signed(self.hour.into());
        out.varint(self.alerts_offset);
        out.time(self.alerts_time, Time(0));
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<RetentionCutoff> {
        Ok(RetentionCutoff {
            hour: input.signed()? as i32,
            alerts_offset: input.varint()?,
            alerts_time: input.time(Time(0))?,
            ..RetentionCutoff::default()
        })
    }

    /// What format 3 added. It follows all else that the base held before.
    pub(super) fn put_extension(&self, out: &mut Vec<u8>) {
        out.signed(self.skipped_start.into());
        out.signed(self.skipped_end.into());
        out.signed(self.complete_hour.into());
        out.varint(self.hour_bytes_max);
    }

    pub(super) fn get_extension(&mut self, input: &mut Input<'_>) -> Decoded<()> {
        if !input.is_empty() {
            self.skipped_start = input.signed()? as i32;
            self.skipped_end = input.signed()? as i32;
            self.complete_hour = input.signed()? as i32;
            self.hour_bytes_max = input.varint()?;
        }
        Ok(())
    }
}

/// What the newest hours that fit in `room` take, and the newest that does not fit.
fn newest_that_fit(bytes_by_hour: &BTreeMap<i32, u64>, room: u64) -> (u64, Option<i32>) {
    let mut kept = 0;
    for (&hour, &bytes) in bytes_by_hour.iter().rev() {
        if kept + bytes > room {
            return (kept, Some(hour));
        }
        kept += bytes;
    }
    (kept, None)
}
