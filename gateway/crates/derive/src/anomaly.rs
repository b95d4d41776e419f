//! The `anomaly` rule on a whole machine: one score from its sensors' shares, and one alert, on the one that moved most.
//!
//! The score is the mean share of the sensors that report. The score of k rounds ago is the mean of each sensor's own
//! k-th last share, so a slow sensor neither holds a fast one up nor counts one reading many times. The machine is
//! abnormal when the last [`ROUNDS`] scores all pass the limit.
//!
//! The mean of a few shares swings more than that of many, and sensors that move together count as fewer than they
//! are. The limit rises for both, which keeps the rule quiet on noise.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_model::{Condition, SensorId, SensorInfo, Time};

use super::watch::Watch;
use super::{Deriver, Turn};
use crate::rules::{Drift, Finding, ROUNDS, RuleKind, RuleSettings, Sighting, WhenGated, pair_key};

pub(super) const MEMBERS_MAX: usize = 256;
/// From this many independent sensors on, the rule's own limit holds.
const INDEPENDENT_ENOUGH: f64 = 8.0;
/// A sensor no longer reports when it has missed this many of its usual pauses, and a few rounds more.
const PAUSES_MISSED: f64 = 3.0;
const ROUNDS_GRACE: f64 = 5.0;
const PAUSE_DECAY: f64 = 0.9;
const NAMED_MAX: usize = 5;

/// By the [`pair_key`] of a rule and a machine.
#[derive(Default)]
pub(super) struct Machines(HashMap<Arc<str>, Group>);

struct Group {
    members: BTreeMap<SensorId, Presence>,
    /// A round ends when some sensor reports for the second time in it.
    round: u64,
    /// These two are as of the last round. Until one has ended, nothing says that the machine is normal.
    is_abnormal: bool,
    score: Option<f64>,
}

/// Counted in rounds, so that no clock has a say in it.
#[derive(Clone, Copy, Default)]
struct Presence {
    heard: Option<u64>,
    pause: f64,
}

/// A sensor of the machine, at the end of a round.
struct Member<'a> {
    id: SensorId,
    index: usize,
    info: &'a SensorInfo,
    watch: &'a Watch,
    drift: &'a Drift,
    is_reporting: bool,
}

/// What a round comes to.
struct Outcome {
    is_abnormal: bool,
    score: Option<f64>,
    /// The watch that carries the alert or is to, and what it is told: a finding, or that all is well.
    news: Option<(SensorId, usize, Option<Finding>)>,
}

impl Machines {
    /// Leaves the watch without a machine if that has no room.
    pub fn join(&mut self, info: &SensorInfo, watch: &mut Watch) {
        let rule = &watch.judge.rule;
        watch.machine = None;
        if rule.kind != RuleKind::Anomaly || info.meta.is_text() {
            return;
        }
        let tagged = rule.by.as_ref().and_then(|tag| info.meta.tags.get(tag)).filter(|name| !name.is_empty());
        let key: Arc<str> = pair_key(&rule.name, tagged.map_or(info.machine(), String::as_str)).into();
        let empty = || Group { members: BTreeMap::new(), round: 0, is_abnormal: true, score: None };
        let group = self.0.entry(key.clone()).or_insert_with(empty);
        if group.members.len() < MEMBERS_MAX {
            group.members.insert(info.id, Presence::default());
            watch.machine = Some(key);
        }
    }

    pub fn leave(&mut self, id: SensorId, watch: &Watch) {
        let Some(key) = &watch.machine else { return };
        let Some(group) = self.0.get_mut(key) else { return };
        group.members.remove(&id);
        if group.members.is_empty() {
            self.0.remove(key);
        }
    }
}

impl Deriver {
    /// To be called once a reading of that time has been before the watch.
    #[inline]
    pub(super) fn judge_machine(&mut self, id: SensorId, index: usize, time: Time, turn: &mut Turn<'_>) {
        if let Some(key) = self.sensors[id.index()].watches[index].machine.clone() {
            self.take_part(key, id, index, time, turn);
        }
    }

    fn take_part(&mut self, key: Arc<str>, id: SensorId, index: usize, time: Time, turn: &mut Turn<'_>) {
        let watch = &self.sensors[id.index()].watches[index];
        let Some(group) = self.machines.0.get(&key) else { return };
        let ends_round = group.members.get(&id).is_some_and(|presence| presence.heard == Some(group.round));
        let outcome = ends_round.then(|| conclude(&watch.judge.rule, &self.members(&key, group)));

        let Some(group) = self.machines.0.get_mut(&key) else { return };
        if let Some(outcome) = &outcome {
            group.round += 1;
            group.is_abnormal = outcome.is_abnormal;
            group.score = outcome.score;
        }
        if let Some(presence) = group.members.get_mut(&id) {
            let pause = presence.heard.replace(group.round).map_or(0, |heard| group.round - heard);
            presence.pause = (presence.pause * PAUSE_DECAY).max(pause as f64);
        }
        self.sensors[id.index()].watches[index].judge.learn_drift(group.is_abnormal, group.score);
        if let Some((id, index, finding)) = outcome.and_then(|outcome| outcome.news) {
            self.tell(id, index, finding, time, turn);
        }
    }

    fn members(&self, key: &Arc<str>, group: &Group) -> Vec<Member<'_>> {
        let member = |(&id, presence): (&SensorId, &Presence)| {
            let sensor = &self.sensors[id.index()];
            let index = sensor.watches.iter().position(|watch| watch.machine.as_ref() == Some(key))?;
            let watch = &sensor.watches[index];
            let is_recent = |heard: u64| (group.round - heard) as f64 <= PAUSES_MISSED * presence.pause + ROUNDS_GRACE;
            let is_reporting = presence.heard.is_some_and(is_recent);
            Some(Member { id, index, info: sensor.info.as_deref()?, watch, drift: watch.judge.drift()?, is_reporting })
        };
        group.members.iter().filter_map(member).collect()
    }

    /// Puts the machine's state before one sensor's latch, which has the rule's delays.
    fn tell(&mut self, id: SensorId, index: usize, finding: Option<Finding>, time: Time, turn: &mut Turn<'_>) {
        self.log_undo(id);
        let uptime = turn.now.uptime;
        let sensor = &mut self.sensors[id.index()];
        let Some((info, timeline)) = sensor.info.clone().zip(sensor.timeline.as_deref()) else { return };
        let judge = &mut sensor.watches[index].judge;
        let seen = finding.as_ref().map(|finding| finding.condition);
        let elapsed = timeline.position().elapsed;
        let ruling = judge.conclude(Sighting { seen, time, elapsed, uptime, value: 0.0, measure: 0.0 }, finding);
        let rule = judge.rule.clone();
        if let Some(due) = judge.latch().due(&rule) {
            self.revisit_at(id, due);
        }
        if let Some(ruling) = ruling {
            self.record_ruling(&rule, &info, ruling, time, turn);
            self.revisit_at_once(id);
        }
    }
}

/// The mean of the members' shares so many readings ago. Each must have that many.
fn score(members: &[&Member<'_>], ago: usize) -> f64 {
    members.iter().map(|member| f64::from(member.drift.shares()[ago])).sum::<f64>() / members.len() as f64
}

/// What the rule's limit and deadband are multiplied by for these members.
///
/// On noise, the chance of [`ROUNDS`] high scores running is about the same for n independent sensors at any limit of
/// 1 + 16/n, and small enough for a thousand readings a second.
fn limit_scale(members: &[&Member<'_>]) -> f64 {
    let count = members.len() as f64;
    // The mean of n independent shares has the variance 2/n.
    let variance = members.iter().map(|member| member.drift.score_variance()).sum::<f64>() / count;
    let independent = (2.0 / variance).clamp(1.0, count).min(INDEPENDENT_ENOUGH);
    (1.0 + 16.0 / independent) / (1.0 + 16.0 / INDEPENDENT_ENOUGH)
}

fn conclude(rule: &RuleSettings, members: &[Member<'_>]) -> Outcome {
    let is_carrying = |member: &&Member<'_>| {
        let latch = member.watch.judge.latch();
        latch.standing.is_some() || latch.is_pending()
    };
    let carrier = members.iter().find(is_carrying);
    let is_raised = carrier.is_some_and(|carrier| carrier.watch.judge.standing().is_some());
    let mut counted = Vec::from_iter(members.iter().filter(|it| it.is_reporting && !it.drift.shares().is_empty()));
    let newest_score = (!counted.is_empty()).then(|| score(&counted, 0));
    counted.retain(|member| member.drift.is_ready(&member.watch.judge.rule));
    let is_high = !counted.is_empty() && score(&counted, 0) > rule.anomaly_limit() * limit_scale(&counted);
    let mut outcome = Outcome { is_abnormal: is_raised || is_high, score: newest_score, news: None };

    let has_all_rounds = |member: &Member<'_>| member.drift.shares().len() == ROUNDS;
    counted.retain(|member| has_all_rounds(member) && (is_raised || !member.drift.is_muted));
    if counted.is_empty() {
        outcome.news = carrier.filter(|_| !is_raised).map(|carrier| (carrier.id, carrier.index, None));
        return outcome;
    }
    let scale = limit_scale(&counted);
    let limit = rule.anomaly_limit() * scale;
    let is_abnormal = if is_raised {
        score(&counted, 0) > limit - rule.deadband() * scale
    } else {
        (0..ROUNDS).all(|ago| score(&counted, ago) > limit)
    };
    if !is_abnormal {
        // After a stop or a restart, the sensor that raised the alert is heard out first.
        let may_clear = |carrier: &&Member<'_>| {
            let is_held = carrier.watch.is_gated && rule.when_gated != Some(WhenGated::Clear);
            !is_raised || (!is_held && (has_all_rounds(carrier) || !carrier.is_reporting))
        };
        outcome.news = carrier.filter(may_clear).map(|carrier| (carrier.id, carrier.index, None));
        return outcome;
    }
    let total = |member: &Member<'_>| member.drift.shares().iter().sum::<f32>();
    counted.sort_by(|a, b| total(b).total_cmp(&total(a)));
    let carrier = carrier.unwrap_or(counted[0]);
    outcome.news = Some((carrier.id, carrier.index, Some(finding(rule, &counted, limit))));
    outcome
}

/// `members` stand in order of their shares, the largest first.
fn finding(rule: &RuleSettings, members: &[&Member<'_>], limit: f64) -> Finding {
    let has_moved =
        |member: &Member<'_>| member.drift.shares().iter().all(|&share| f64::from(share) > rule.anomaly_limit());
    let moved = 1 + members[1..].iter().filter(|member| has_moved(member)).count();
    let named = members[..1].iter().chain(members[1..].iter().filter(|member| has_moved(member))).take(NAMED_MAX);
    let in_words = |it: &&Member<'_>| format!("{} {}", it.info.name, it.drift.movement(it.info.meta.unit.as_deref()));
    let mut message = format!("unlike its normal: {}", Vec::from_iter(named.map(in_words)).join(", "));
    if moved > NAMED_MAX {
        message += &format!(", and {} more", moved - NAMED_MAX);
    }
    let finding = Finding::in_words(Condition::Anomaly, rule.severity, message);
    Finding { value: Some(score(members, 0)), limit: Some(limit), ..finding }
}
