//! `source` rules: one alert for a link, device, uplink, notifier, view or the store, in place of one for each sensor.
//!
//! The engine tells the deriver how every source is. A source that is down *stands for* its sensors, and a link for its
//! devices, only while somebody will see that: while its alert is pending, or active and not shelved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::settings::Period;
use millrace_model::{Condition, SensorId, SensorInfo, StandsFor};

use super::absent::unlisted;
use super::origin::SourceId;
use super::{Deriver, Moment, Turn};
use crate::rules::{Finding, Latch, RuleKind, RuleSettings, Ruling, Sighting, duration, pair_key};

/// The name by which rules know the store.
pub const STORE: &str = "store";
/// The least on-delay. The bad readings of a failure, which tell whose source it is, are stored within this.
const SETTLING: Period = Period::millis(500);
/// The same for a device. The first request to meet a dead link looks like a dead device.
const DEVICE_SETTLING: Period = Period::millis(1500);
/// A source is missing for a moment at a start or a reload. After this long it is taken to have been removed.
const MISSING_MAX: Duration = Duration::from_secs(10);
/// How soon a change of shelves and silences is noticed.
const INTERVAL: Duration = Duration::from_millis(250);

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It has not been tried yet, which starts no delay and clears no alert.
    #[default]
    Unknown,
    Up,
    Degraded,
    Down,
}

/// How one source is at present. One that has left is not listed.
#[derive(Clone, Debug)]
pub struct SourceState {
    /// Tells it from every other source, as in [`Origin`](super::Origin).
    pub key: Arc<str>,
    /// What rules match. Clients have none, since they come and go.
    pub name: Option<Arc<str>>,
    /// The key of a device's link.
    pub link: Option<Arc<str>>,
    pub health: Health,
    pub reason: Option<String>,
}

#[derive(Default)]
pub(super) struct Sources {
    /// `None` until the engine has told of them.
    health: Option<HashMap<SourceId, Health>>,
    /// Sources of one name share their alerts, and the worst of them counts.
    pub named: BTreeMap<Arc<str>, Named>,
    /// Those whose sensors an alert stands for, and whether that has been raised yet.
    standing_for: HashMap<SourceId, bool>,
    due: Duration,
}

pub(super) struct Named {
    pub info: SensorInfo,
    pub health: Health,
    reason: Option<String>,
    /// Those of its sources that have that health.
    ids: Vec<SourceId>,
    link: Option<SourceId>,
    missing_since: Option<Duration>,
    pub watches: Vec<(Arc<RuleSettings>, Latch)>,
}

impl Deriver {
    /// Whether anything depends on how the sources are.
    pub fn needs_sources(&self) -> bool {
        self.index.has_source_rules() || !self.gates.by_sensor.is_empty()
    }

    /// Takes in how all sources are. The next tick acts on it.
    pub fn observe_sources(&mut self, states: &[SourceState], now: Moment) {
        for named in self.sources.named.values_mut() {
            named.health = Health::Unknown;
            named.ids.clear();
            named.missing_since.get_or_insert(now.uptime);
        }
        for state in states {
            let Some(name) = &state.name else { continue };
            let link = state.link.as_deref().map(SourceId::of);
            let is_new = self.add_source(name);
            let named = self.sources.named.get_mut(name).expect("it was added above");
            let is_changed = is_new || named.link.is_none() && link.is_some();
            if state.health > named.health {
                named.health = state.health;
                named.reason.clone_from(&state.reason);
                named.ids.clear();
            }
            named.ids.extend((state.health == named.health).then(|| SourceId::of(&state.key)));
            named.link = link.or(named.link);
            named.missing_since = None;
            if is_changed {
                self.attach_source(name);
            }
        }
        self.sources.health = Some(states.iter().map(|state| (SourceId::of(&state.key), state.health)).collect());
        self.sources.due = Duration::ZERO;
        self.mark_lost_gates();
    }

    /// Returns whether it is new.
    fn add_source(&mut self, name: &Arc<str>) -> bool {
        let is_new = !self.sources.named.contains_key(name);
        if is_new {
            let named = Named {
                info: unlisted(&self.settings, name),
                health: Health::Unknown,
                reason: None,
                ids: Vec::new(),
                link: None,
                missing_since: None,
                watches: Vec::new(),
            };
            self.sources.named.insert(name.clone(), named);
        }
        is_new
    }

    /// After a change of the rules. A source with an active alert is waited for, even if it has not been told of.
    pub(super) fn attach_sources(&mut self) {
        let alerts = self.ledger.open_alerts.open().filter(|alert| alert.active && alert.condition.is_of_source());
        let alerting = alerts.map(|alert| Arc::from(&*alert.sensor));
        for name in BTreeSet::from_iter(alerting.chain(self.sources.named.keys().cloned())) {
            self.add_source(&name);
            self.attach_source(&name);
        }
        self.sources.due = Duration::ZERO;
    }

    fn attach_source(&mut self, name: &str) {
        let Some(named) = self.sources.named.get_mut(name) else { return };
        let settling = match named.link {
            _ if name == STORE => Period::default(),
            Some(_) => DEVICE_SETTLING,
            None => SETTLING,
        };
        let before = std::mem::take(&mut named.watches);
        named.info = unlisted(&self.settings, name);
        for rule in self.index.source_rules_for(name) {
            let rule = self.ledger.overrides.resolve(rule, name);
            let rule = RuleSettings { on_delay: rule.on_delay.max(Some(settling)), ..rule.for_one_sensor() };
            let standing = self.ledger.standing(&pair_key(&rule.name, name));
            let earlier = before.iter().find(|(known, latch)| known.name == rule.name && latch.standing == standing);
            let latch = earlier.map_or_else(|| Latch::new(standing), |(_, latch)| latch.clone());
            named.watches.push((Arc::new(rule), latch));
        }
    }

    /// Goes on with the delays of the deriver that a failure ended.
    pub(super) fn resume_sources(&mut self, earlier: Sources) {
        self.sources = earlier;
        self.attach_sources();
        self.mark_lost_gates();
    }

    pub(super) fn has_source_watch(&self, rule: &str, source: &str) -> bool {
        self.sources.named.get(source).is_some_and(|named| named.watches.iter().any(|(known, _)| known.name == rule))
    }

    /// Whether the sensor's source is down or gone.
    pub(super) fn is_source_lost(&self, id: SensorId) -> bool {
        let origin = self.slots[id.index()].origin;
        let health = self.sources.health.as_ref().filter(|_| origin != SourceId::NONE);
        health.is_some_and(|health| health.get(&origin).is_none_or(|health| *health == Health::Down))
    }

    /// Whether the alert of its source stands for the sensor.
    pub(super) fn is_stood_for(&self, id: SensorId) -> bool {
        self.sources.standing_for.contains_key(&self.slots[id.index()].origin)
    }

    /// Whether the alert of its link stands for the device.
    pub(super) fn is_behind_dead_link(&self, device: &Named) -> bool {
        device.link.is_some_and(|link| self.sources.standing_for.contains_key(&link))
    }

    fn mark_lost_gates(&mut self) {
        let is_lost = |name: &Arc<str>| self.ids.get(name).is_some_and(|id| self.is_source_lost(*id));
        let gates = self.gates.by_sensor.iter().map(|(name, gates)| (name, gates, is_lost(name)));
        let changed = gates.filter(|(_, gates, is_lost)| gates.iter().any(|gate| gate.is_lost != *is_lost));
        for (name, is_lost) in Vec::from_iter(changed.map(|(name, _, is_lost)| (name.clone(), is_lost))) {
            self.gates.by_sensor.get_mut(&name).into_iter().flatten().for_each(|gate| gate.is_lost = is_lost);
            self.revisit_dependants(&name);
        }
    }

    pub(super) fn judge_sources(&mut self, turn: &mut Turn<'_>) {
        if turn.now.uptime < self.sources.due {
            return;
        }
        self.sources.due = turn.now.uptime + INTERVAL;
        let stood_for = std::mem::take(&mut self.sources.standing_for);
        let mut names = Vec::from_iter(self.sources.named.iter().map(|(name, it)| (it.link.is_some(), name.clone())));
        // Links come before their devices.
        names.sort();
        for (_, name) in names {
            self.judge_source(&name, turn);
        }

        let health = self.sources.health.as_ref();
        let is_back = |id: &SourceId| health.is_some_and(|health| health.get(id) != Some(&Health::Down));
        let back = stood_for.into_iter().filter(|(id, _)| !self.sources.standing_for.contains_key(id) && is_back(id));
        let back: HashMap<SourceId, bool> = back.collect();
        if !back.is_empty() {
            self.excuse_sensors(&back, turn.now.uptime);
        }
    }

    fn judge_source(&mut self, name: &str, turn: &mut Turn<'_>) {
        let named = &self.sources.named[name];
        if named.missing_since.is_some_and(|since| turn.now.uptime >= since + MISSING_MAX) {
            for (rule, _) in self.sources.named.remove(name).map(|named| named.watches).unwrap_or_default() {
                self.ledger.withdraw(&pair_key(&rule.name, name), turn);
            }
            return;
        }
        let by_link = named.link.and_then(|link| self.sources.standing_for.get(&link).copied());
        let is_muted = by_link.is_some() || (!named.watches.is_empty() && self.is_silenced(&named.info));
        let mut stands = by_link;
        for index in 0..named.watches.len() {
            self.step_source(name, index, is_muted, turn);
            let named = &self.sources.named[name];
            let (rule, latch) = &named.watches[index];
            let is_called_down = [latch.standing, latch.rising()].contains(&Some(Condition::Down));
            if is_called_down && matches!(named.health, Health::Down | Health::Unknown) {
                let is_seen = !is_muted && self.ledger.shelves.get(&pair_key(&rule.name, name)).is_none();
                stands = stands.max(is_seen.then_some(latch.standing.is_some()));
            }
        }
        if let Some(is_raised) = stands {
            self.sources.standing_for.extend(self.sources.named[name].ids.iter().map(|id| (*id, is_raised)));
        }
    }

    fn step_source(&mut self, name: &str, index: usize, is_muted: bool, turn: &mut Turn<'_>) {
        let Some(named) = self.sources.named.get_mut(name) else { return };
        let (rule, latch) = &mut named.watches[index];
        let seen = match named.health {
            // A source that keeps trying again is not up in between, so its delay runs on.
            Health::Unknown if latch.is_worsening() && named.missing_since.is_none() => latch.rising(),
            Health::Unknown => return,
            Health::Up => None,
            Health::Degraded => Some(Condition::Degraded),
            Health::Down => Some(Condition::Down),
        };
        let eases = latch.eases(seen);
        if is_muted && !eases {
            return latch.interrupt();
        }
        let Moment { arrived: time, uptime } = turn.now;
        let sighting = Sighting { seen, time, elapsed: uptime, uptime, value: 0.0, measure: 0.0 };
        if self.ledger.is_full(turn) || !latch.step(rule, sighting) {
            return;
        }
        let finding = |condition| {
            let state = if condition == Condition::Down { "down" } else { "degraded" };
            let why = named.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            Finding::in_words(condition, rule.severity, format!("it is {state}{why}"))
        };
        let ruling = match seen {
            None => Ruling::Clear,
            Some(condition) if eases => Ruling::Ease(finding(condition)),
            Some(condition) => Ruling::Raise(finding(condition)),
        };
        let rule = rule.clone();
        let info = named.info.clone();
        self.record_ruling(&rule, &info, ruling, time, turn);
    }

    /// The sensors of a source that is back get their full time to report.
    ///
    /// For an outage that raised no alert they get it once, or a link that flaps could hide their silence for ever.
    fn excuse_sensors(&mut self, back: &HashMap<SourceId, bool>, uptime: Duration) {
        for (index, slot) in self.slots.entries_from(0) {
            let Some(&was_raised) = back.get(&slot.origin) else { continue };
            for watch in self.sensors[index].watches.iter_mut().filter(|it| it.judge.rule.kind == RuleKind::Stale) {
                if !std::mem::replace(&mut watch.is_excused, true) || was_raised {
                    watch.judge.hold(uptime);
                }
            }
        }
    }

    /// The devices and sensors behind a source that is down.
    pub(super) fn stands_for(&self, source: &str, condition: Condition) -> Option<StandsFor> {
        let named = self.sources.named.get(source).filter(|_| condition == Condition::Down)?;
        let mut ids = named.ids.clone();
        let mut behind = StandsFor::default();
        let mut add = |name: &str, severity| {
            behind.names.extend((behind.count < StandsFor::NAMES_MAX).then(|| name.to_owned()));
            behind.count += 1;
            behind.severity = behind.severity.max(severity);
        };
        for (name, device) in &self.sources.named {
            if device.link.is_some_and(|link| named.ids.contains(&link)) {
                ids.extend(&device.ids);
                add(name, device.watches.iter().map(|(rule, _)| rule.severity).max());
            }
        }
        for (index, _) in self.slots.entries_from(0).filter(|(_, slot)| ids.contains(&slot.origin)) {
            let sensor = &self.sensors[index];
            let stale = sensor.watches.iter().map(|watch| &watch.judge.rule).filter(|it| it.kind == RuleKind::Stale);
            if let Some(info) = sensor.info.as_ref().filter(|_| !sensor.deleted) {
                add(&info.name, stale.map(|rule| rule.severity).max());
            }
        }
        (behind.count > 0).then_some(behind)
    }

    /// A store that has failed cannot say so. Once it is back, this raises what is due for that, and a tick clears it.
    pub fn store_was_down(&mut self, length: Duration, reason: &str, turn: &mut Turn<'_>) {
        self.add_source(&STORE.into());
        self.attach_source(STORE);
        let info = self.sources.named[STORE].info.clone();
        if self.is_silenced(&info) {
            return;
        }
        let mut due = Vec::new();
        for (rule, latch) in self.sources.named.get_mut(STORE).into_iter().flat_map(|named| &mut named.watches) {
            if length >= rule.on_delay() && latch.standing != Some(Condition::Down) {
                *latch = Latch::new(Some(Condition::Down));
                due.push(rule.clone());
            }
        }
        for rule in due {
            let message = format!("it was down for {}: {reason}", duration(length));
            let ruling = Ruling::Raise(Finding::in_words(Condition::Down, rule.severity, message));
            self.record_ruling(&rule, &info, ruling, turn.now.arrived.minus(length - rule.on_delay()), turn);
        }
    }
}
