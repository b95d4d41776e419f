//! Stands in for the engine: numbers sensors, keeps the stream, and drives a deriver by a script's commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::settings::parse_duration;
use millrace_model::{
    Alert, AlertEvent, Body, Changelog, Definition, DefinitionKind, Event, Note, Quality, Reading, Reason,
    RuleOverride, Selector, SensorId, SensorInfo, Span, Text, Time,
};

use crate::rules::WindowPart;
use crate::{Action, Backtest, Deriver, Health, Moment, Origin, Refusal, Scope, SourceState, Turn};

const START: Time = Time::from_secs(1_772_442_000);
const MAX_FUTURE: Duration = Duration::from_secs(600);

pub struct Bench {
    config: String,
    deriver: Deriver,
    now: Moment,
    /// The right time, which the system clock need not show.
    present: Time,
    is_clock_frozen: bool,
    /// How many events of the stream are on disk, while the disk takes no more.
    disk_stalled_at: Option<usize>,
    stream: Vec<Event>,
    names: Vec<String>,
    /// By id, so that an alert's place here is the number that scripts call it by.
    pub alerts: BTreeMap<u64, Alert>,
    sources: BTreeMap<String, SourceState>,
    origin: Origin,
    shown_kinds: Vec<String>,
    output: Vec<String>,
    rng: fastrand::Rng,
}

fn time(seconds: &str) -> Time {
    Time(START.0 + (seconds.parse::<f64>().unwrap() * 1e9) as i64)
}

fn seconds(time: Time) -> f64 {
    (time.0 - START.0) as f64 / 1e9
}

fn scope(word: &str) -> Scope {
    match word.split_once('=') {
        Some((key, value)) => Scope { tags: [(key.into(), value.into())].into_iter().collect(), ..Scope::default() },
        None => Scope { sensor: Selector::one(word), ..Scope::default() },
    }
}

impl Bench {
    pub fn new(config: &str) -> Bench {
        let mut bench = Bench {
            config: config.to_owned(),
            deriver: Deriver::new(Arc::default(), MAX_FUTURE),
            now: Moment { arrived: START, uptime: Duration::ZERO },
            present: START,
            is_clock_frozen: false,
            disk_stalled_at: None,
            stream: Vec::new(),
            names: Vec::new(),
            alerts: BTreeMap::new(),
            sources: BTreeMap::new(),
            origin: Origin::Request,
            shown_kinds: Vec::new(),
            output: Vec::new(),
            rng: fastrand::Rng::with_seed(1),
        };
        bench.reconfigure();
        bench
    }

    /// Times are seconds from the script's start. A reading is `SENSOR=VALUE`, `SENSOR=VALUE@TIME` or `SENSOR=bad`.
    /// `clock` puts the system clock so many seconds off. `recover` loses what came since `stall`, if there was one.
    /// A value in quotes is text. `source LINK/DEVICE STATE` says how a source is, and `via` whose readings follow.
    pub fn run(&mut self, command: &str) -> Vec<String> {
        let note = |words: &[&str]| Note { by: Some("ann".into()), comment: Some(words.join(" ")) };
        match *command.split_whitespace().collect::<Vec<_>>() {
            ["wait", until] => self.wait(time(until)),
            ["import", ref readings @ ..] => self.message(readings, true),
            ["noise", sensor, from, to, level, spread] => {
                for second in from.parse::<u32>().unwrap()..=to.parse().unwrap() {
                    let [level, spread] = [level, spread].map(|number| number.parse::<f64>().unwrap());
                    let value = level + spread * (2.0 * self.rng.f64() - 1.0);
                    self.wait(time(&second.to_string()));
                    self.message(&[&format!("{sensor}={value:.2}")], false);
                }
            }
            ["scores", at, sensor, outer, inner, ball] => self.run_lines(&format!(
                "{at} {sensor}=1 {sensor}/outer_race_hz=236 {sensor}/outer_race_db={outer} {sensor}/inner_race_hz=297 \
                 {sensor}/inner_race_db={inner} {sensor}/ball_hz=280 {sensor}/ball_db={ball}"
            )),
            ["windows", from, to, ref sensors @ ..] => {
                for second in from.parse::<u32>().unwrap()..=to.parse().unwrap() {
                    self.wait(time(&second.to_string()));
                    sensors.iter().for_each(|sensor| self.window(sensor));
                }
            }
            ["ack", alert, ref words @ ..] => self.act(alert, Action::Acknowledge, note(words)),
            ["comment", alert, ref words @ ..] => self.act(alert, Action::Comment, note(words)),
            ["shelve", alert, length] => self.act(alert, Action::Shelve(parse_duration(length).unwrap()), note(&[])),
            ["unshelve", alert] => self.act(alert, Action::Unshelve, note(&[])),
            ["silence", within, length] => {
                self.turn(|it, turn| it.silence(scope(within), parse_duration(length).unwrap(), note(&[]), turn));
            }
            ["lift"] => {
                self.turn(|it, turn| it.lift(it.silences().map(|it| it.id).max().unwrap_or(0), note(&[]), turn));
            }
            ["override", rule, sensor, ref limits @ ..] => self.set_override(rule, sensor, &limits.join(" ")),
            ["source", path, state] => self.set_source(path, state),
            ["via", "requests"] => self.origin = Origin::Request,
            ["via", source] => self.origin = Origin::Configured(source.into()),
            ["reset", within] => self.turn(|it, turn| it.reset_baselines(None, &scope(within), turn)),
            ["delete", sensor] => {
                let id = self.sensor(sensor, self.next_offset());
                self.admit(Changelog::Tombstone(id), self.next_offset());
                self.end_message(false);
            }
            ["reload", ..] => {
                let (old, new) = command["reload ".len()..].split_once(" => ").unwrap();
                self.config = self.config.replace(old, new);
                self.reconfigure();
            }
            ["clock", "frozen"] => self.is_clock_frozen = true,
            ["clock", off] => {
                self.is_clock_frozen = false;
                self.now.arrived = Time(self.present.0 + off.parse::<i64>().unwrap() * Time::SECOND_NS);
            }
            ["stall"] => self.disk_stalled_at = Some(self.stream.len()),
            ["recover", outage] => self.recover(parse_duration(outage).unwrap()),
            ["restart"] => {
                self.now.uptime = Duration::ZERO;
                self.restore();
                self.observe_sources();
                self.emit(|it, turn| it.tick(turn.now, turn.next_offset, turn.events));
            }
            ["show", ref kinds @ ..] => self.shown_kinds = kinds.iter().map(ToString::to_string).collect(),
            ["alerts"] => self.output = self.alerts.values().map(summary).collect(),
            ["backtest"] => self.backtest(),
            ["report", sensor] => {
                for row in
                    self.deriver.report(|info| Selector::one(sensor).matches(&info.name), None, self.now).flatten()
                {
                    let reason = row.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                    self.output.push(format!("{} {} {:?}{reason}", row.rule, row.sensor, row.state));
                }
            }
            [at, ref readings @ ..] => {
                self.wait(time(at));
                self.message(readings, false);
            }
            [] => {}
        }
        if self.disk_stalled_at.is_none() {
            self.deriver.committed();
        }
        std::mem::take(&mut self.output)
    }

    /// Without limits, it removes the override.
    fn set_override(&mut self, rule: &str, sensor: &str, limits: &str) {
        let sensor = Selector::one(sensor);
        let name = RuleOverride::name(rule, &sensor);
        let new =
            RuleOverride { rule: rule.into(), sensor, limits: toml::from_str(limits).unwrap(), note: Note::default() };
        let definition = if limits.is_empty() {
            Definition::dropped(DefinitionKind::Override, name)
        } else if let Some(problem) = self.deriver.check_override(&new).unwrap().0.pop() {
            return self.output.push(format!("refused: {}: {}", problem.key, problem.message));
        } else {
            Definition::set(DefinitionKind::Override, name, new)
        };
        self.admit(Changelog::Definition(Arc::new(definition)), self.next_offset());
        self.end_message(false);
    }

    fn set_source(&mut self, path: &str, state: &str) {
        let (link, name) = path.split_once('/').map_or((None, path), |(link, name)| (Some(link.into()), name));
        let states = [("up", Health::Up), ("degraded", Health::Degraded), ("down", Health::Down)];
        let health = states.iter().find(|(word, _)| *word == state).map_or(Health::Unknown, |(_, health)| *health);
        let source =
            SourceState { key: name.into(), name: Some(name.into()), link, health, reason: Some("why".into()) };
        self.sources.insert(name.to_owned(), source);
        if state == "gone" {
            self.sources.remove(name);
        }
        self.observe_sources();
    }

    fn observe_sources(&mut self) {
        self.deriver.observe_sources(&Vec::from_iter(self.sources.values().cloned()), self.now);
    }

    /// `SENSOR:LEVEL:SCORE[:RPM]`: its RMS, envelope and first order, and its outer race's score, with `?` if in doubt.
    fn window(&mut self, words: &str) {
        let [sensor, level, score, ref rpm @ ..] = *Vec::from_iter(words.split(':')) else { panic!("{words}") };
        let mut features = vec![("rms", level), ("envelope_rms", level)];
        features.extend(rpm.iter().map(|rpm| ("stated_rpm", *rpm)));
        features.extend([("order_1", level), ("outer_race_hz", "236"), ("outer_race_db", score)]);
        features.extend([("inner_race_hz", "297"), ("inner_race_db", "3"), ("ball_hz", "280"), ("ball_db", "3")]);
        let mut readings = vec![format!("{sensor}=1")];
        readings.extend(features.iter().map(|(feature, value)| format!("{sensor}/{feature}={value}")));
        self.message(&Vec::from_iter(readings.iter().map(String::as_str)), false);
    }

    fn run_lines(&mut self, command: &str) {
        self.output = self.run(command);
    }

    fn wait(&mut self, until: Time) {
        while self.present < until {
            self.pass(until.since(self.present).min(Duration::from_secs(1)));
            self.emit(|it, turn| it.tick(turn.now, turn.next_offset, turn.events));
        }
    }

    fn pass(&mut self, time: Duration) {
        self.present = self.present.plus(time);
        self.now.uptime += time;
        if !self.is_clock_frozen {
            self.now.arrived = self.now.arrived.plus(time);
        }
    }

    fn message(&mut self, readings: &[&str], is_backfill: bool) {
        let message = self.next_offset();
        self.deriver.set_origin(self.origin.clone());
        for reading in readings {
            let (sensor, value) = reading.split_once('=').unwrap();
            let (value, time) = value.split_once('@').map_or((value, self.now.arrived), |(it, at)| (it, time(at)));
            let text = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map(Text::from);
            let (raw, quality) = match value {
                _ if let Some(text) = &text => (Reading::fingerprint(text), Quality::Good),
                "bad" => (0.0, Quality::Bad(Reason::Timeout)),
                "stopped" => (0.0, Quality::Bad(Reason::Stopped)),
                _ if let Some(number) = value.strip_suffix('?') => {
                    (number.parse().unwrap(), Quality::Uncertain(Reason::NoSpeed))
                }
                number => (number.parse().unwrap(), Quality::Good),
            };
            let id = self.sensor(sensor, message);
            let claimed = (time > self.now.arrived.plus(MAX_FUTURE)).then_some(time);
            let time = if claimed.is_some() { self.now.arrived } else { time };
            let reading = Reading { offset: self.next_offset(), time, raw, quality, claimed };
            self.deriver.reading(id, &reading, self.now);
            self.append(Body::Reading(id, reading), message);
            if let Some(text) = text {
                self.deriver.text(id, &reading, &text);
                self.stream.last_mut().unwrap().text = Some(text);
            }
        }
        self.end_message(is_backfill);
    }

    fn end_message(&mut self, is_backfill: bool) {
        self.emit(|it, turn| it.end_message(is_backfill, turn.now, turn.next_offset, turn.events));
    }

    fn sensor(&mut self, name: &str, message: u64) -> SensorId {
        let known = self.names.iter().position(|known| known == name);
        let id = SensorId(known.unwrap_or(self.names.len()) as u32);
        if known.is_none() {
            self.names.push(name.to_owned());
            let feature = name.ends_with("/rms") || WindowPart::of(name).is_some();
            let meta = Arc::new(self.deriver.settings().meta(name));
            let info =
                SensorInfo { id, name: name.into(), meta, declared: None, reported: None, feature, unit_changes: None };
            self.admit(Changelog::Sensor(Arc::new(info)), message);
        }
        id
    }

    fn admit(&mut self, change: Changelog, message: u64) {
        self.deriver.change(&change, self.now);
        self.append(Body::Change(change), message);
    }

    fn next_offset(&self) -> u64 {
        self.stream.len() as u64 + 1
    }

    fn append(&mut self, body: Body, message: u64) {
        self.stream.push(Event { offset: self.next_offset(), arrived: self.now.arrived, message, body, text: None });
    }

    fn act(&mut self, number: &str, action: Action, note: Note) {
        let stored = self.alerts.values().nth(number[1..].parse::<usize>().unwrap() - 1).unwrap().clone();
        self.turn(|it, turn| it.act(stored, action, &note, turn));
    }

    fn turn<T>(&mut self, work: impl FnOnce(&mut Deriver, &mut Turn<'_>) -> Result<T, Refusal>) {
        if let Err(refusal) = self.emit(work) {
            self.output.push(format!("refused: {refusal}"));
        }
    }

    fn emit<T>(&mut self, work: impl FnOnce(&mut Deriver, &mut Turn<'_>) -> T) -> T {
        let mut events = Vec::new();
        let next_offset = self.next_offset();
        let outcome = work(&mut self.deriver, &mut Turn { now: self.now, next_offset, events: &mut events });
        for change in events {
            self.show(&change);
            self.append(Body::Change(change), next_offset);
        }
        outcome
    }

    fn show(&mut self, change: &Changelog) {
        match change {
            Changelog::Alert(event) => {
                let alert = &event.alert;
                if self.alerts.insert(alert.id, alert.clone()).is_none() {
                    assert_eq!(alert.id, self.next_offset(), "an alert's id is the offset that first raised it");
                }
                let number = self.alerts.range(..=alert.id).count();
                let at = seconds(event.at);
                let mut line = format!("{at} {:?} #{number}", event.transition).to_lowercase();
                if line.contains("raised") || line.contains("eased") {
                    let shelved = if alert.shelved { ", shelved" } else { "" };
                    line +=
                        &format!(" {} {}, {:?}{shelved}: {}", alert.rule, alert.sensor, alert.severity, alert.message);
                }
                if let Some(why) = alert.held_reason.as_ref().filter(|_| line.contains(" held ")) {
                    line += &format!(": {why}");
                }
                if let Some(behind) = alert.stands_for.as_ref().filter(|_| line.contains(" raised ")) {
                    line += &format!(", for {}", behind.names.join(" "));
                }
                self.output.push(line);
            }
            Changelog::Definition(definition) if self.shown_kinds.contains(&definition.kind.to_string()) => {
                let at = |end: &serde_json::Value| Some(seconds(end.as_str()?.parse().ok()?));
                self.output.push(match &definition.body {
                    Some(body) if let Some((from, to)) = at(&body["from"]).zip(at(&body["to"])) => {
                        format!("pin {} from {from} to {to}", body["sensor"].as_str().unwrap())
                    }
                    Some(_) => format!("set {} {}", definition.kind, definition.name),
                    None => format!("drop {} {}", definition.kind, definition.name),
                });
            }
            _ => {}
        }
    }

    fn reconfigure(&mut self) {
        let settings = super::settings(&self.config);
        assert_eq!(super::problems(&settings), [""; 0]);
        self.emit(|it, turn| it.reconfigure(Arc::new(settings), turn.now, turn.next_offset, turn.events));
    }

    fn recover(&mut self, outage: Duration) {
        if let Some(on_disk) = self.disk_stalled_at.take() {
            self.stream.truncate(on_disk);
            self.alerts.retain(|id, _| *id <= on_disk as u64);
        }
        self.pass(outage);
        let earlier = self.restore();
        self.deriver.resume_delays(earlier, self.now);
    }

    /// A new deriver gets only what the tables would hold, by way of JSON. Returns the old one.
    fn restore(&mut self) -> Deriver {
        let mut changes = BTreeMap::new();
        let mut latest = BTreeMap::new();
        for event in &self.stream {
            match &event.body {
                Body::Reading(id, reading) => {
                    latest
                        .entry(*id)
                        .and_modify(|it: &mut Reading| {
                            *it = if reading.supersedes(it, event.arrived, MAX_FUTURE) { *reading } else { *it }
                        })
                        .or_insert(*reading);
                }
                Body::Change(change @ Changelog::Sensor(info)) => {
                    _ = changes.insert(format!("{:?}", info.id), change.clone())
                }
                Body::Change(change @ Changelog::Definition(it)) => {
                    _ = changes.insert(format!("{} {}", it.kind, it.name), change.clone())
                }
                Body::Change(Changelog::Alert(it)) => {
                    let stored = Arc::new(AlertEvent::from_stored(&it.to_stored()).unwrap());
                    changes.insert(it.alert.id.to_string(), Changelog::Alert(stored));
                }
                _ => {}
            }
        }
        let fresh = Deriver::new(self.deriver.settings().clone(), MAX_FUTURE);
        let earlier = std::mem::replace(&mut self.deriver, fresh);
        changes.values().for_each(|change| self.deriver.restore(change, self.now));
        for (id, reading) in &latest {
            self.deriver.restore_latest(*id, reading, self.stream[reading.offset as usize - 1].text.as_ref());
        }
        self.reconfigure();
        earlier
    }

    /// Says so if a backtest finds the alerts that ran live, and else lists what it finds.
    fn backtest(&mut self) {
        let catalog = self.deriver.sensors.iter().filter_map(|sensor| sensor.info.clone());
        let mut backtest = Backtest::new(self.deriver.settings().clone(), MAX_FUTURE, Span::ALL, catalog);
        self.stream.iter().for_each(|event| backtest.event(event));
        let found: Vec<_> = backtest.finish(self.now.arrived).iter().map(summary).collect();
        let mut live: Vec<_> = self.alerts.values().collect();
        live.sort_by_key(|alert| (&alert.sensor, alert.raised_at));
        self.output =
            if live.into_iter().map(summary).eq(found.iter().cloned()) { vec!["as live".into()] } else { found };
    }
}

fn summary(alert: &Alert) -> String {
    let cleared = alert.cleared_at.map_or("now".to_owned(), |at| seconds(at).to_string());
    let mut text =
        format!("{} {} from {} to {cleared}, {}x", alert.rule, alert.sensor, seconds(alert.raised_at), alert.count);
    text.extend(alert.acknowledged_by.iter().map(|by| format!(", acknowledged by {by}")));
    let comments = alert.remarks.iter().filter_map(|remark| remark.comment.as_ref().filter(|it| !it.is_empty()));
    text.extend(comments.map(|comment| format!(", {comment:?}")));
    text
}
