//! A model test of an alert's life: seeded runs of readings, people, overrides, crashes and clock steps.
//!
//! The model is the manual written out second by second, with no timers, marks or stream. After every step, each
//! sensor's open alert must be as the model has it.

use millrace_model::Severity;

use super::bench::Bench;

const SENSORS: [&str; 3] = ["p/a", "p/b", "q/a"];
const CONFIG: &str = "rule = [{ name = 'hot', match = '*', kind = 'threshold', above = 70, critical = { above = 90 }, \
    for = '3s', clear_after = '2s' }]";
const ON_DELAY: i64 = 3;
const OFF_DELAY: i64 = 2;

/// Normal, warning or critical.
type Level = u8;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    active: bool,
    acknowledged: bool,
    shelved: bool,
    severity: Severity,
    count: u64,
}

/// It runs out by the monotonic clock. After a restart, only the system clock is left to go by.
#[derive(Clone, Copy)]
struct Term {
    ends: i64,
    length: i64,
    ends_by_system_clock: i64,
}

#[derive(Default)]
struct Sensor {
    value: Option<u32>,
    /// Of the latest value, by the system clock.
    dated: i64,
    /// Set if it has had no reading since that restart.
    restarted: Option<i64>,
    /// How much longer the delay has lasted by its readings' times than by the clock, which a restart has reset.
    head_start: i64,
    limit: Option<u32>,
    standing: Level,
    /// The level that is waiting, and since when.
    pending: Option<(Level, i64)>,
    alert: Option<Row>,
    shelf: Option<Term>,
}

#[derive(Default)]
struct Model {
    now: i64,
    clock_error: i64,
    sensors: [Sensor; 3],
    /// Each with its machine, oldest first.
    silences: Vec<(&'static str, Term)>,
    raises: u64,
}

impl Model {
    fn term(&self, length: i64) -> Term {
        Term { ends: self.now + length, length, ends_by_system_clock: self.now + self.clock_error + length }
    }

    fn is_silenced(&self, index: usize) -> bool {
        self.silences.iter().any(|(machine, _)| SENSORS[index].starts_with(machine))
    }

    /// Starts, keeps or drops the delay that the sensor's latest value calls for.
    fn judge(&mut self, index: usize) {
        let is_silenced = self.is_silenced(index);
        let sensor = &mut self.sensors[index];
        let Some(value) = sensor.value else { return };
        let level = Level::from(value > sensor.limit.unwrap_or(70)) + Level::from(value > 90);
        let is_worse = level > sensor.standing;
        let same_way = sensor.pending.filter(|(earlier, _)| (*earlier > sensor.standing) == is_worse);
        let waits = level != sensor.standing && !(is_worse && is_silenced);
        sensor.pending = waits.then(|| (level, same_way.map_or(self.now, |(_, since)| since)));
        if same_way.is_none() {
            sensor.head_start = 0;
        }
    }

    fn read(&mut self, index: usize, value: u32) {
        let sensor = &mut self.sensors[index];
        let dated = self.now + self.clock_error;
        if let Some(restarted) = sensor.restarted.take() {
            sensor.head_start = (dated - sensor.dated - (self.now - restarted)).max(0);
        }
        sensor.dated = dated;
        sensor.value = Some(value);
        self.judge(index);
        self.complete(index, -self.sensors[index].head_start);
    }

    /// Ends the delay if it has lasted `beyond` more than its length.
    fn complete(&mut self, index: usize, beyond: i64) {
        let sensor = &mut self.sensors[index];
        let Some((level, since)) = sensor.pending else { return };
        let is_worse = level > sensor.standing;
        if self.now - since < beyond + if is_worse { ON_DELAY } else { OFF_DELAY } {
            return;
        }
        sensor.pending = None;
        sensor.standing = level;
        let severity = if level == 2 { Severity::Critical } else { Severity::Warning };
        if is_worse {
            let count = sensor.alert.map_or(0, |alert| alert.count) + 1;
            sensor.alert = Some(Row { active: true, acknowledged: false, shelved: false, severity, count });
            self.raises += 1;
        } else if let Some(alert) = &mut sensor.alert {
            alert.active = level > 0;
            alert.severity = if alert.active { severity } else { alert.severity };
        }
    }

    /// Whatever has happened, every latest value counts, and a closed alert is gone.
    fn settle(&mut self) {
        for index in 0..SENSORS.len() {
            self.judge(index);
            let is_shelved = self.is_silenced(index) || self.sensors[index].shelf.is_some();
            let open = self.sensors[index].alert.filter(|alert| alert.active || !alert.acknowledged);
            self.sensors[index].alert = open.map(|alert| Row { shelved: is_shelved, ..alert });
        }
    }

    fn pass_second(&mut self) {
        self.now += 1;
        self.tick();
    }

    fn tick(&mut self) {
        self.silences.retain(|(_, term)| term.ends > self.now);
        for index in 0..SENSORS.len() {
            self.sensors[index].shelf.take_if(|term| term.ends <= self.now);
            self.complete(index, 1);
        }
        self.settle();
    }

    fn restart(&mut self) {
        let system_clock = self.now + self.clock_error;
        let shelves = self.sensors.iter_mut().filter_map(|sensor| sensor.shelf.as_mut());
        for term in shelves.chain(self.silences.iter_mut().map(|(_, term)| term)) {
            term.ends = self.now + (term.ends_by_system_clock - system_clock).clamp(0, term.length);
        }
        for sensor in &mut self.sensors {
            sensor.pending = None;
            sensor.restarted = Some(self.now);
        }
        self.tick();
    }
}

/// Does something to the model, and gives the command that does the same to the deriver.
fn step(model: &mut Model, bench: &Bench, random: &mut fastrand::Rng) -> Option<String> {
    let index = random.usize(..SENSORS.len());
    let name = SENSORS[index];
    let number = bench.alerts.values().position(|alert| alert.sensor == name && alert.is_open()).map(|at| at + 1);
    let length = random.i64(1..30);
    Some(match random.u8(..24) {
        0..=7 => {
            (0..random.u8(1..=3)).for_each(|_| model.pass_second());
            format!("wait {}", model.now)
        }
        8..=13 => {
            let value = [20, 75, 85, 95][random.usize(..4)];
            model.read(index, value);
            format!("{} {name}={value}", model.now)
        }
        14 | 15 => {
            model.sensors[index].alert.as_mut()?.acknowledged = true;
            format!("ack #{}", number?)
        }
        16 => {
            model.sensors[index].shelf = Some(number.map(|_| model.term(length))?);
            format!("shelve #{} {length}s", number?)
        }
        17 => {
            model.sensors[index].shelf = number.map(|_| None)?;
            format!("unshelve #{}", number?)
        }
        18 if random.bool() => {
            model.silences.push((&name[..1], model.term(length)));
            format!("silence machine={} {length}s", &name[..1])
        }
        19 => model.silences.pop().map(|_| "lift".to_owned())?,
        20 => {
            let sensor = &mut model.sensors[index];
            sensor.limit = sensor.limit.xor(Some(80));
            sensor.pending = None;
            format!("override hot {name} {}", sensor.limit.map(|limit| format!("above = {limit}")).unwrap_or_default())
        }
        21 => {
            model.clock_error = [0, -7, 11, -86_400, 400][random.usize(..5)];
            format!("clock {}", model.clock_error)
        }
        22 => {
            model.restart();
            "restart".to_owned()
        }
        _ => "recover 0s".to_owned(),
    })
}

#[test]
fn an_alerts_life_follows_the_model_through_crashes_clock_steps_shelves_silences_and_overrides() {
    let chosen = std::env::var("MILLRACE_SEED").ok().map(|seed| seed.parse().unwrap());
    let mut raises = 0;
    for seed in chosen.map_or(0..30, |seed| seed..seed + 1) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new(CONFIG);
        let mut model = Model::default();
        let mut log = Vec::new();
        for _ in 0..250 {
            let Some(command) = step(&mut model, &bench, &mut random) else { continue };
            model.settle();
            log.push(format!("{command} {:?}", bench.run(&command)));
            for (name, sensor) in SENSORS.iter().zip(&model.sensors) {
                let open = bench.alerts.values().filter(|alert| alert.sensor == *name && alert.is_open());
                let found = Vec::from_iter(open.map(|alert| Row {
                    active: alert.active,
                    acknowledged: alert.acknowledged,
                    shelved: alert.shelved,
                    severity: alert.severity,
                    count: alert.count,
                }));
                let recent = || log[log.len().saturating_sub(30)..].join("\n");
                assert_eq!(found, Vec::from_iter(sensor.alert), "{name}, with MILLRACE_SEED={seed}:\n{}", recent());
            }
        }
        raises += model.raises;
    }
    assert!(chosen.is_some() || raises > 250, "only {raises} alerts were raised");
}
