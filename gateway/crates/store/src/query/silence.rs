//! Who is silent: whose reading, at some moment, is older than it should be.
//!
//! The limit is the first that applies of `silent_after`, a `stale` rule's `after`, none for a sensor that reports only
//! changes, and three poll intervals or usual pauses. The fold keeps each sensor's last pauses. For a reading of the
//! past they are found again in the readings before it, so that what came later does not change the verdict.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Settings;
use millrace_derive::rules::RuleKind;
use millrace_model::{Kinds, Matcher, Meta, Offset, Pattern, Reading, Selector, SensorId, SensorInfo, Span, Time};

use super::event_source::Pruning;
use super::read_snapshot::parts_within;
use super::{Answer, Change, Queried, ReadSnapshot, Reader, ReadingRow};
use crate::stream::{Extent, Visitor};
use crate::tables::{Pauses, SensorRow};

const PATIENCE_MIN: Duration = Duration::from_secs(60);
/// For a sensor that has reported only once.
const PATIENCE_WITHOUT_A_PAUSE: Duration = Duration::from_secs(15 * 60);
/// The pauses of the past are looked for among this many readings of a sensor, and for so many sensors at a time.
const TIMES_MAX: usize = 4096;
const GROUP_SENSORS: usize = 128;

/// Judges silence at one moment, by the rules that were in force when it was made.
#[derive(Clone, Debug)]
pub struct SilenceJudge {
    at: Time,
    settings: Arc<Settings>,
    /// The `stale` rules, by their `after`.
    stale: Arc<BTreeMap<Duration, StaleRules>>,
}

#[derive(Debug)]
struct StaleRules {
    /// The sensors of those that exclude none, if there are such rules.
    plain: Option<Matcher>,
    /// The others, by their place in the settings.
    excluding: Vec<usize>,
}

/// How long a sensor may pause if no `stale` rule matches it. `None` is for ever.
fn own_patience(meta: &Meta, pauses: &Pauses) -> Option<Duration> {
    if let Some(after) = meta.silent_after {
        return Some(after.0);
    }
    if meta.is_on_change() {
        return None;
    }
    let pause = meta.reporting.poll_interval.or_else(|| pauses.usual());
    Some(pause.map_or(PATIENCE_WITHOUT_A_PAUSE, |pause| (3 * pause).max(PATIENCE_MIN)))
}

impl SilenceJudge {
    fn new(settings: Arc<Settings>, at: Time) -> SilenceJudge {
        let mut by_after = BTreeMap::<Duration, (Vec<Pattern>, Vec<usize>)>::new();
        for (index, rule) in settings.rules.iter().enumerate().filter(|(_, rule)| rule.kind == RuleKind::Stale) {
            let (patterns, excluding) = by_after.entry(rule.after.unwrap_or_default().0).or_default();
            match rule.exclude {
                None => patterns.push(rule.pattern.clone()),
                Some(_) => excluding.push(index),
            }
        }
        let stale = by_after.into_iter().map(|(after, (patterns, excluding))| {
            let plain = (!patterns.is_empty()).then(|| Matcher::new(&Selector(patterns)));
            (after, StaleRules { plain, excluding })
        });
        SilenceJudge { at, stale: Arc::new(stale.collect()), settings }
    }

    /// Of several `stale` rules, the least patient counts.
    fn stale_after(&self, sensor: &SensorInfo) -> Option<Duration> {
        let name = &*sensor.name;
        let watches = |rules: &StaleRules| {
            let mut excluding = rules.excluding.iter().map(|&index| &self.settings.rules[index]);
            rules.plain.as_ref().is_some_and(|matcher| matcher.matches(name))
                || excluding.any(|rule| rule.pattern.matches(name) && !rule.excludes(name))
        };
        self.stale.iter().find(|(_, rules)| watches(rules)).map(|(after, _)| *after)
    }

    fn is_older(&self, reading: &Reading, patience: Duration) -> bool {
        self.at.since(reading.time) > patience
    }

    fn patience(&self, sensor: &SensorInfo, pauses: &Pauses) -> Option<Duration> {
        let stated = sensor.meta.silent_after.map(|after| after.0).or_else(|| self.stale_after(sensor));
        stated.or_else(|| own_patience(&sensor.meta, pauses))
    }

    fn is_silent(&self, row: &ReadingRow, pauses: &Pauses) -> bool {
        self.patience(&row.sensor, pauses).is_some_and(|patience| self.is_older(&row.reading, patience))
    }

    fn depends_on_pauses(&self, row: &ReadingRow) -> bool {
        let meta = &row.sensor.meta;
        let is_known = meta.silent_after.is_some() || meta.is_on_change() || meta.reporting.poll_interval.is_some();
        !is_known && self.is_older(&row.reading, PATIENCE_MIN) && self.stale_after(&row.sensor).is_none()
    }

    /// Whether its verdict on a sensor can differ from an earlier judge's. It matches no pattern.
    fn may_differ(&self, earlier: &SilenceJudge, row: &SensorRow, reading: &Reading) -> bool {
        let mut limits = self.stale.keys().copied().chain(own_patience(&row.info.meta, &row.pauses));
        let has_passed = |limit| self.is_older(reading, limit) != earlier.is_older(reading, limit);
        !Arc::ptr_eq(&self.settings, &earlier.settings) || limits.any(has_passed)
    }

    /// Call it without the shared state's lock.
    pub(super) fn judged(&self, (row, pauses): (ReadingRow, Pauses)) -> ReadingRow {
        ReadingRow { silent: self.is_silent(&row, &pauses), ..row }
    }
}

/// A sensor's row in `latest`, with what it takes to judge it.
pub(super) fn unjudged(row: &SensorRow) -> Option<(ReadingRow, Pauses)> {
    Some((ReadingRow::latest(row)?, row.pauses))
}

/// Gathers the times of one sensor's readings up to one of them, until they hold enough pauses.
struct RecentTimes {
    row: usize,
    sensor: SensorId,
    /// It narrows as the times come in.
    span: Span,
    up_to: Offset,
    newest_first: Vec<Time>,
    pauses: Pauses,
}

impl Visitor<Reading> for RecentTimes {
    const NEWEST_FIRST: bool = true;
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        extent.first <= self.up_to && extent.times.overlaps(self.span)
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset <= self.up_to && self.span.contains(time)
    }

    fn visit(&mut self, readings: &[Reading]) {
        let times = &mut self.newest_first;
        times.extend(readings.iter().rev().map(|reading| reading.time));
        times.sort_by_key(|time| Reverse(*time));
        times.dedup();
        self.pauses = Pauses::default();
        for older in 1..times.len() {
            self.pauses.add_oldest(times[older], times[older - 1]);
            if self.pauses.is_full() || older == TIMES_MAX {
                self.span.min = times[older];
                times.truncate(older + 1);
                break;
            }
        }
    }
}

impl ReadSnapshot {
    /// Goes through the parts, the latest first, and each part's sensors in the order of their columns.
    fn gather(&mut self, group: &mut [RecentTimes]) -> Queried<()> {
        let mut parts = parts_within(&self.parts, group.iter().fold(Span::EMPTY, |span, it| span.union(it.span)));
        parts.sort_by_key(|(_, extent)| Reverse(extent.times.max));
        for (part, extent) in parts {
            for recent in group.iter_mut().filter(|recent| extent.times.overlaps(recent.span)) {
                self.scanner.scan(part, recent.sensor, recent)?;
            }
        }
        Ok(())
    }
}

impl Reader {
    /// From memory.
    pub fn silence_judge(&self, at: Time) -> SilenceJudge {
        let settings = self.shared_state.settings.lock().clone();
        SilenceJudge::new(settings, at)
    }

    /// The rows of `latest` whose sensors are heard from at `now`. From memory.
    ///
    /// A reading counts from its arrival if that is later than its time, so a clock that is behind silences nobody.
    pub fn latest_heard(&self, selector: &Selector, now: Time) -> Queried<Vec<ReadingRow>> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        let with_arrival = |(row, pauses): (ReadingRow, Pauses)| {
            // An imported waveform's features are committed later than it is, and would pass for live.
            let arrival = state.arrivals.of(row.reading.offset).filter(|_| !row.sensor.feature);
            (row, pauses, arrival)
        };
        let rows = Vec::from_iter(selection.rows_from(&state.tables, "").filter_map(unjudged).map(with_arrival));
        drop(state);

        let judge = self.silence_judge(now);
        let heard = rows.into_iter().filter(|(row, pauses, arrival)| {
            let heard_at = row.reading.time.max(arrival.unwrap_or(Time::MIN));
            judge.patience(&row.sensor, pauses).is_none_or(|patience| now.since(heard_at) <= patience)
        });
        Ok(heard.map(|(row, ..)| row).collect())
    }

    /// The rows of `latest` that have fallen silent between two judges, or have ceased to be. From memory.
    pub fn silence_changes(
        &self,
        selector: &Selector,
        earlier: &SilenceJudge,
        later: &SilenceJudge,
    ) -> Queried<Vec<Change<Arc<str>, ReadingRow>>> {
        let matches = self.shared_state.matches(selector);
        let state = self.state()?;
        let may_differ = |row: &&SensorRow| row.latest().is_some_and(|it| later.may_differ(earlier, row, it));
        let doubtful = state.tables.sensors.iter().filter(may_differ).filter(|row| matches.includes(&row.info));
        let mut doubtful = Vec::from_iter(doubtful.filter_map(unjudged));
        drop(state);

        doubtful.retain(|(row, pauses)| earlier.is_silent(row, pauses) != later.is_silent(row, pauses));
        let rows = doubtful.into_iter().map(|row| later.judged(row));
        Ok(rows.map(|row| Change { key: row.sensor.name.clone(), row: Some(row) }).collect())
    }

    /// As [`Reader::snapshot`], and says who was silent: at `at`, or else when the event at `offset` arrived.
    pub fn snapshot_with_silence(
        &self,
        selector: &Selector,
        at: Option<Time>,
        offset: Option<Offset>,
        now: Time,
    ) -> Queried<Answer<ReadingRow>> {
        self.retrying(|| {
            let mut answer = self.snapshot(selector, at, offset)?;
            let moment = match at {
                // Nobody knows who will be silent.
                Some(at) if now >= Time::GATEWAY_CLOCK_MIN => at.min(now),
                Some(at) => at,
                None if offset.is_some_and(|offset| offset < self.offset().unwrap_or(0)) => {
                    let newest = answer.rows.iter().map(|row| row.reading.time).max();
                    self.arrival_of(answer.offset)?.or(newest).unwrap_or(now)
                }
                None => now,
            };
            self.judge_past(&mut answer, &self.silence_judge(moment))?;
            Ok(answer)
        })
    }

    /// `None` if eviction or damage has taken the event.
    fn arrival_of(&self, offset: Offset) -> Queried<Option<Time>> {
        let state = self.state()?;
        if offset <= state.parts.after {
            return Ok(None);
        }
        let mut source = self.event_source(&state, offset - 1, offset, Kinds::ALL)?;
        drop(state);

        let mut arrived = None;
        source.read(&Pruning { selects: &|_| true, span: None, stride: 1 }, |event| {
            arrived = Some(event.arrived);
            ControlFlow::Break(())
        })?;
        Ok(arrived)
    }

    fn judge_past(&self, answer: &mut Answer<ReadingRow>, judge: &SilenceJudge) -> Queried<()> {
        let state = self.state()?;
        let folded = |row: &ReadingRow| {
            let held = state.tables.sensors.get(row.sensor.id.index());
            held.map_or((true, Pauses::default()), |held| (held.last_seen == Some(row.reading), held.pauses))
        };
        let folded = Vec::from_iter(answer.rows.iter().map(folded));
        let mut snapshot = self.read_snapshot_of(&state, Vec::new());
        drop(state);

        let mut overtaken = Vec::new();
        for (index, (row, (is_latest, pauses))) in answer.rows.iter_mut().zip(&folded).enumerate() {
            // This verdict also stands for an earlier reading, if retention has taken the pauses before it.
            row.silent = judge.is_silent(row, pauses);
            if !is_latest && judge.depends_on_pauses(row) {
                overtaken.push(index);
            }
        }
        overtaken.sort_by_key(|&index| answer.rows[index].sensor.id);
        for indexes in overtaken.chunks(GROUP_SENSORS) {
            let mut group = Vec::from_iter(indexes.iter().map(|&row| RecentTimes {
                row,
                sensor: answer.rows[row].sensor.id,
                span: Span { min: Time::MIN, max: answer.rows[row].reading.time },
                up_to: answer.offset,
                newest_first: Vec::new(),
                pauses: Pauses::default(),
            }));
            snapshot.gather(&mut group)?;
            for recent in group.iter().filter(|recent| !recent.pauses.is_empty()) {
                let row = &mut answer.rows[recent.row];
                row.silent = judge.is_silent(row, &recent.pauses);
            }
        }
        Ok(())
    }
}
