//! `latest` as it would stand had the fold seen only the readings up to a time, an offset, or both.
//!
//! That is nearly always the reading with the greatest time and offset, which the index finds in one column. Only
//! where the gateway's clock has jumped is the fold really run, from that reading on.

use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{Body, Kind, Kinds, Offset, Reading, Selector, SensorId, Span, Time};

use super::read_snapshot::{ReadSnapshot, parts_within};
use super::{Answer, Queried, Reader, ReadingRow, check_retained};
use crate::stream::{Amendments, Extent, Outline, Part, Parts, Scanner, Visitor};
use crate::tables::{Evicted, LastSeen, Retention, SensorRow, State, Tombstone};

/// The search for one sensor's reading.
struct Search {
    id: SensorId,
    at: Time,
    up_to: Offset,
    /// The last tombstone that applies.
    hidden_up_to: Offset,
    best: Option<Reading>,
    /// Whether memory alone has answered, so that no part need be read.
    settled: bool,
    /// Retention took readings up to this time, which might have been the answer.
    doubt: Option<Time>,
}

impl Search {
    /// `amendments` are those in force at `up_to`.
    fn new(row: &SensorRow, state: &State, amendments: &Amendments, at: Time, up_to: Offset) -> Search {
        let applies = row.tombstones.iter().rfind(|tombstone| tombstone.offset <= up_to && tombstone.arrived <= at);
        let hidden_up_to = applies.map_or(0, |tombstone| tombstone.hides_up_to);
        let mut search = Search { id: row.info.id, at, up_to, hidden_up_to, best: None, settled: true, doubt: None };
        let is_newest = |reading: &Reading| reading.time == row.times.newest_up_to(at);
        let newest = row.last_seen.filter(|reading| is_newest(reading) && search.keeps(reading.offset, reading.time));
        let is_corrected_since = state.tables.amendments.involving(search.id).any(|step| step.known_at > up_to);
        if newest.is_some() && !is_corrected_since {
            search.best = newest;
        } else if applies.is_none() && row.tombstones.len() == SensorRow::TOMBSTONES_MAX {
            // The tombstone that applies may be among those that the row has forgotten.
            search.doubt = Some(Time::MAX);
        } else if row.times.span.min <= at {
            search.settled = false;
            search.start_from_base(&row.tombstones, state.retention.evicted(search.id, amendments));
        }
        search
    }

    /// Takes the last evicted reading as the one to beat, or notes that an evicted one may have been the answer.
    fn start_from_base(&mut self, tombstones: &[Tombstone], evicted: Option<Evicted>) {
        let Some(evicted) = evicted.filter(|evicted| evicted.times.span.min <= self.at) else { return };
        if evicted.last_is_unknown || evicted.last_is_disputed {
            self.doubt = Some(evicted.times.newest_up_to(self.at));
            return;
        }
        let Some(last) = evicted.last_seen else { return };
        if last.offset <= self.hidden_up_to {
            // A revival that does not apply here brought it back, and the readings that then lost to it are gone.
            let revives = |tombstone: &Tombstone| {
                (self.hidden_up_to..evicted.changed).contains(&tombstone.offset) && tombstone.hides_up_to < last.offset
            };
            self.doubt = tombstones.iter().any(revives).then(|| evicted.times.newest_up_to(self.at));
            return;
        }
        // A tombstone that does not apply here made the base forget the readings before it.
        let forgot =
            tombstones.iter().any(|tombstone| (self.hidden_up_to + 1..last.offset).contains(&tombstone.offset));
        let newest = evicted.times.newest_up_to(self.at);
        if last.time == newest || (evicted.times.span.max <= self.at && !forgot) {
            self.best = Some(last);
        } else {
            self.doubt = Some(newest);
        }
    }

    fn beats(&self, time: Time, offset: Offset) -> bool {
        self.best.is_none_or(|best| (time, offset) > (best.time, best.offset))
    }

    fn is_unknown(&self) -> bool {
        self.doubt.is_some_and(|doubt| self.best.is_none_or(|best| best.time < doubt))
    }
}

impl Visitor<Reading> for Search {
    const IN_OFFSET_ORDER: bool = false;
    const NEWEST_FIRST: bool = true;
    const ONLY_LAST: bool = true;

    fn wants(&mut self, extent: &Extent) -> bool {
        let reachable = extent.first <= self.up_to && extent.last > self.hidden_up_to && extent.times.min <= self.at;
        reachable && self.beats(extent.times.max.min(self.at), extent.last)
    }

    #[inline]
    fn keeps(&self, offset: Offset, time: Time) -> bool {
        time <= self.at && offset <= self.up_to && offset > self.hidden_up_to
    }

    fn visit(&mut self, readings: &[Reading]) {
        let Some(top) = readings.iter().max_by_key(|reading| reading.time) else { return };
        if self.beats(top.time, top.offset) {
            self.best = Some(*top);
        }
    }
}

/// A part in which a reading may have replaced one with a later time.
struct Jump<'a> {
    part: Part<'a>,
    last: Offset,
    first_arrival: Time,
    /// No reading in it that was dated on arrival has an earlier time.
    dated_from: Time,
}

/// Looks for any reading within bounds of offset and time.
struct Rivals {
    after: Offset,
    up_to: Offset,
    times: Span,
    found: bool,
}

impl Visitor<Reading> for Rivals {
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        !self.found && extent.last > self.after && extent.first <= self.up_to && extent.times.overlaps(self.times)
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset > self.after && offset <= self.up_to && self.times.contains(time)
    }

    fn visit(&mut self, readings: &[Reading]) {
        self.found |= !readings.is_empty();
    }
}

impl Reader {
    /// Each sensor's latest reading as of a time and an offset. Either may be left open.
    pub fn snapshot(
        &self,
        selector: &Selector,
        at: Option<Time>,
        offset: Option<Offset>,
    ) -> Queried<Answer<ReadingRow>> {
        self.retrying(|| {
            let selection = self.select(selector)?;
            let state = self.state()?;
            let at = at.unwrap_or(Time::MAX);
            let up_to = offset.unwrap_or(Offset::MAX).min(state.tables.offset);
            check_retained(&state, up_to)?;
            let rows = selection.rows(&state.tables);
            let amendments = self.amendments(&state).as_of(up_to);
            let mut searches: Vec<_> =
                rows.iter().map(|row| Search::new(row, &state, &amendments, at, up_to)).collect();
            // After a correction, the latest reading may be an evicted one that the base does not hold.
            let latest_texts = rows.iter().filter_map(|row| Some((row.last_seen?.offset, row.last_text.clone()?)));
            let latest_texts = HashMap::from_iter(latest_texts);
            let mut snapshot = self.read_snapshot_of(&state, rows);
            let max_future = state.tables.max_future;
            let known_gaps = state.gaps();
            drop(state);

            snapshot.rewind(up_to);
            snapshot.search(&mut searches, at)?;
            snapshot.refold_after_clock_jumps(&mut searches, max_future)?;

            debug_assert_eq!(searches.len(), snapshot.sensors.len(), "each sensor has its search, in the same order");
            let mut answer = Answer::at(snapshot.stream_id, up_to, Vec::new());
            let mut unknown = Vec::new();
            let mut oldest = at;
            for (index, search) in searches.iter().enumerate() {
                oldest = oldest.min(search.best.map_or(Time::MIN, |best| best.time));
                match search.best {
                    _ if search.is_unknown() => unknown.push(snapshot.sensors[index].0.name.clone()),
                    Some(reading) => answer.rows.push(match latest_texts.get(&reading.offset) {
                        Some(text) => ReadingRow::new(snapshot.sensors[index].0.clone(), reading, Some(text.clone())),
                        None => snapshot.row(index, reading)?,
                    }),
                    None => {}
                }
            }
            if !unknown.is_empty() {
                answer.complete_from = snapshot.complete_from(Span::ALL);
            }
            answer.unknown = Some(unknown);
            answer.add_gaps([known_gaps, snapshot.gaps()].concat(), Span { min: oldest, max: at });
            Ok(answer)
        })
    }
}

impl ReadSnapshot {
    /// What the fold would hold as a sensor's last reading under the snapshot's amendments, deleted or not.
    ///
    /// `origins` are the rows whose readings it may have.
    pub fn last_seen(
        &mut self,
        id: SensorId,
        origins: &[SensorRow],
        tombstones: &[Tombstone],
        max_future: Duration,
    ) -> Queried<LastSeen> {
        let newest = origins.iter().map(|row| row.times.span.max).max().unwrap_or(Time::MIN);
        // The tables may know a reading that eviction or damage has taken from the stream.
        let supposed = self.amendments().filtered(|step| step.offset > self.offset);
        let held = origins.iter().filter_map(|row| {
            let last = row.last_seen.filter(|last| last.offset <= self.offset)?;
            let (owner, last) = supposed.trace(row.info.id, last)?;
            (owner == id).then(|| (last, row.last_text.clone()))
        });
        let evicted = self.evicted(id).and_then(|evicted| Some((evicted.last_seen?, evicted.last_text)));
        let held = Vec::from_iter(held.chain(evicted));

        // Behind a deletion, the last reading is the one that a revival would bring back.
        for hidden_up_to in tombstones.iter().rev().map(|tombstone| tombstone.hides_up_to).chain([0]) {
            let up_to = self.offset;
            let mut search =
                [Search { id, at: Time::MAX, up_to, hidden_up_to, best: None, settled: false, doubt: None }];
            search[0].start_from_base(tombstones, self.evicted(id));
            self.search(&mut search, newest)?;
            if search[0].is_unknown() || !self.gaps().is_empty() {
                let shown = held.iter().filter(|(reading, _)| reading.offset > hidden_up_to);
                shown.for_each(|(reading, _)| search[0].visit(&[*reading]));
            }
            // It comes last, since the reading that it finds may have an earlier time than any of those.
            self.refold_after_clock_jumps(&mut search, max_future)?;
            let Some(best) = search[0].best else { continue };
            return Ok(Some(match held.iter().find(|(reading, _)| reading.offset == best.offset) {
                Some((_, text)) => (best, text.clone()),
                None => (best, self.text(id, &best)?),
            }));
        }
        Ok(None)
    }

    /// Goes through the parts, the most promising first, until no sensor's reading can be beaten.
    fn search(&mut self, searches: &mut [Search], at: Time) -> Queried<()> {
        let mut open: Vec<&mut Search> = searches.iter_mut().filter(|search| !search.settled).collect();
        open.sort_by_key(|search| search.id);
        let mut parts = parts_within(&self.parts, Span { min: Time::MIN, max: at });
        parts.retain(|(_, extent)| extent.first <= self.offset);
        parts.sort_by_key(|(_, extent)| std::cmp::Reverse((extent.times.max.min(at), extent.last)));
        for (part, extent) in parts {
            open.retain(|search| search.beats(extent.times.max.min(at), extent.last));
            for search in &mut open {
                self.scanner.scan(part, search.id, *search)?;
            }
        }
        Ok(())
    }

    /// Runs the fold itself for the sensors whose newest reading may not be their latest.
    fn refold_after_clock_jumps(&mut self, searches: &mut [Search], max_future: Duration) -> Queried<()> {
        let jumps = jumps(&self.parts, &self.retention, self.offset);
        let mut unsure: HashMap<SensorId, &mut Search> = HashMap::default();
        for search in searches {
            if has_rival(&mut self.scanner, search, &jumps, max_future)? {
                unsure.insert(search.id, search);
            }
        }
        let Some(first) = unsure.values().filter_map(|search| Some(search.best?.offset)).min() else { return Ok(()) };
        let wanted: foldhash::HashSet<SensorId> = unsure.keys().copied().collect();
        let amendments = self.scanner.amendments.clone();
        let selects = |id| wanted.contains(&id) || amendments.moves_from(id);
        let kinds = Kinds::of(&[Kind::Reading]);

        let mut after = first.max(self.parts.after);
        while after < self.offset {
            after = self.scanner.replay(&self.parts, (after, self.offset), kinds, &selects, |event| {
                let Body::Reading(id, reading) = event.body else { return };
                let Some((id, reading)) = amendments.trace(id, reading) else { return };
                let Some(search) = unsure.get_mut(&id) else { return };
                let Some(best) = search.best else { return };
                let is_later = reading.offset > best.offset && search.keeps(reading.offset, reading.time);
                if is_later && reading.supersedes(&best, event.arrived, max_future) {
                    search.best = Some(reading);
                }
            })?;
        }
        Ok(())
    }
}

/// The parts in which something arrived before the time of an earlier reading, or under a clock that was unset.
fn jumps<'a>(parts: &'a Parts, retention: &Retention, up_to: Offset) -> Vec<Jump<'a>> {
    let mut newest = retention.times.max;
    let mut jumps = Vec::new();
    for part in parts.iter() {
        let outline = part.outline(Clone::clone);
        let first_arrival = outline.arrivals.min;
        if outline.after < up_to && (outline.lead_ns > 0 || newest > first_arrival) {
            let dated_from = if outline.lead_ns == Outline::LEAD_UNKNOWN { Time::MIN } else { first_arrival };
            jumps.push(Jump { part, last: outline.last, first_arrival, dated_from });
        }
        newest = newest.max(outline.facts.times.max);
    }
    jumps
}

/// Whether a later reading with an earlier time may have replaced what the search has found.
fn has_rival(scanner: &mut Scanner, search: &Search, jumps: &[Jump<'_>], max_future: Duration) -> Queried<bool> {
    let Some(best) = search.best.filter(|_| !search.settled) else { return Ok(false) };
    for jump in jumps.iter().filter(|jump| best.offset < jump.last && best.time > jump.dated_from) {
        // A reading too far ahead of the clock gives way to whatever arrives next.
        let loses_to_any = best.time > jump.first_arrival.plus(max_future);
        let times = Span { min: if loses_to_any { Time::MIN } else { jump.dated_from }, max: best.time };
        let mut rivals = Rivals { after: best.offset, up_to: search.up_to, times, found: false };
        scanner.scan(jump.part, search.id, &mut rivals)?;
        if rivals.found {
            return Ok(true);
        }
    }
    Ok(false)
}
