//! Candidate rules over stored readings: a cold [`Deriver`] with no operator, whose events are thrown away.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Alert, Body, Changelog, Event, Offset, Pattern, Selector, SensorInfo, Span, Time};

use super::{Deriver, Moment, Settings};
use crate::rules::{GateSettings, RuleKind, WindowPart};

/// Timers are looked at no more finely than the live gateway does.
const TICK: Duration = Duration::from_millis(100);

/// Messages of different sources overtake each other by up to this much on their way from the edge.
const OVERTAKING_MAX: Duration = Duration::from_secs(10);

/// Past this many, matching patterns costs more than reading every sensor.
const PATTERNS_MAX: usize = 64;

pub struct Backtest {
    deriver: Deriver,
    /// Of event time. Readings outside it are not seen.
    span: Span,
    /// Known but not yet introduced: the deriver meets a sensor with its first reading, so none is missed before it.
    waiting: Vec<Option<Arc<SensorInfo>>>,
    message: Offset,
    /// The monotonic clock is not stored. The steps forward of arrival time stand in for it.
    now: Option<Moment>,
    /// The arrival time that `now` has counted up to.
    counted_to: Option<Time>,
    next_offset: Offset,
    emitted: Vec<Changelog>,
    alerts: BTreeMap<u64, Alert>,
}

impl Backtest {
    /// `catalog` gives units and tags as they are now, so that a tag added for a new rule's gate applies to the past.
    pub fn new(
        settings: Arc<Settings>,
        max_future: Duration,
        span: Span,
        catalog: impl IntoIterator<Item = Arc<SensorInfo>>,
    ) -> Backtest {
        let mut backtest = Backtest {
            deriver: Deriver::new(settings, max_future),
            span,
            waiting: Vec::new(),
            message: 0,
            now: None,
            counted_to: None,
            next_offset: 1,
            emitted: Vec::new(),
            alerts: BTreeMap::new(),
        };
        backtest.deriver.ledger.defers_nothing = true;
        for info in catalog {
            let index = info.id.index();
            backtest.waiting.resize(backtest.waiting.len().max(index + 1), None);
            backtest.waiting[index] = Some(info);
        }
        backtest
    }

    /// Acknowledges each alert as it clears, so that every episode is an alert of its own.
    pub fn acknowledging(mut self, acknowledge: bool) -> Backtest {
        self.deriver.ledger.acknowledges_cleared = acknowledge;
        self
    }

    /// The sensors whose events it needs.
    pub fn inputs(&self) -> Selector {
        let mut patterns = HashSet::new();
        // How sources were is not stored, so their rules find nothing.
        for rule in self.deriver.settings.rules.iter().filter(|rule| rule.kind != RuleKind::Source) {
            patterns.insert(rule.pattern.clone());
            patterns.extend(rule.gates().iter().map(GateSettings::pattern));
            if rule.kind.judges_windows() {
                patterns.extend(WindowPart::all().map(|(feature, _)| Pattern(format!("{}/{feature}", rule.pattern.0))));
            }
        }
        if patterns.len() > PATTERNS_MAX { Selector::all() } else { Selector(patterns.into_iter().collect()) }
    }

    /// Takes the stream's events in order.
    pub fn event(&mut self, event: &Event) {
        if event.message != self.message {
            self.end_message();
            self.message = event.message;
            self.advance(event.arrived);
        }
        let now = self.now.unwrap_or_default();
        match &event.body {
            Body::Reading(id, reading) if self.span.contains(reading.time) => {
                if let Some(info) = self.waiting.get_mut(id.index()).and_then(Option::take) {
                    self.deriver.change(&Changelog::Sensor(info), now);
                }
                self.deriver.reading(*id, reading, now);
                if let Some(text) = &event.text {
                    self.deriver.text(*id, reading, text);
                }
            }
            Body::Change(change @ Changelog::Tombstone(_)) => self.deriver.change(change, now),
            _ => {}
        }
    }

    pub fn alert_count(&self) -> usize {
        self.alerts.len()
    }

    /// The alerts, by sensor and time, once the timers have run on to `now`. Their ids mean nothing outside this list.
    pub fn finish(mut self, now: Time) -> Vec<Alert> {
        self.end_message();
        self.advance(now);
        let mut alerts: Vec<_> = self.alerts.into_values().collect();
        alerts.sort_by(|a, b| (&a.sensor, a.raised_at, a.id).cmp(&(&b.sensor, b.raised_at, b.id)));
        alerts
    }

    fn end_message(&mut self) {
        self.deriver.end_message(false, self.now.unwrap_or_default(), self.next_offset, &mut self.emitted);
        self.collect();
    }

    /// Runs each timer at the moment that it would have fired.
    fn advance(&mut self, arrived: Time) {
        let counted_to = self.counted_to.filter(|time| time.since(arrived) <= OVERTAKING_MAX).unwrap_or(arrived);
        self.counted_to = Some(counted_to.max(arrived));
        let start = Moment { arrived: counted_to, uptime: self.now.unwrap_or_default().uptime };
        let end = Moment { arrived, uptime: start.uptime + arrived.since(start.arrived) };
        let mut earliest = start.uptime;
        while self.deriver.next_due().max(earliest) < end.uptime {
            let uptime = self.deriver.next_due().max(earliest);
            let now = Moment { arrived: start.arrived.plus(uptime - start.uptime), uptime };
            if now.arrived > self.span.max {
                break;
            }
            self.deriver.tick(now, self.next_offset, &mut self.emitted);
            self.collect();
            // A rule that is held back asks again and again; a long quiet stretch must not take as long to replay.
            earliest = uptime + TICK.max((uptime - start.uptime) / 1000);
        }
        self.now = Some(end);
    }

    fn collect(&mut self) {
        self.next_offset += self.emitted.len() as u64;
        for change in self.emitted.drain(..) {
            if let Changelog::Alert(event) = change {
                self.alerts.insert(event.alert.id, Arc::unwrap_or_clone(event).alert);
            }
        }
    }
}
