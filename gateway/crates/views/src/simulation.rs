//! Views through a store's whole life, against a model: every reading ever sent, in a list, grouped in the obvious way.
//!
//! A seeded script sends readings, late ones too, and has the store evict and correct them, lose power, rebuild its
//! tables, and be restored from a backup. After each step every view must equal the model, wherever it does not report
//! a gap, and only a correction after an eviction may leave one. `MILLRACE_SEED` runs one script.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use millrace_model::settings::{Period, Size};
use millrace_model::{Batch, Hint, NewReading, Span, Time};
use millrace_sql::{Row, Statement, Value, parse};
use millrace_status::{SourceKind, State, Status};
use millrace_store::disk::{Disk, SimulatedDisk, Volume, WriteFault};
use millrace_store::engine::{Engine, StoreSettings, Urgency};
use millrace_store::query::{Answer, Reader};
use millrace_store::tables::Correction;

use crate::block::Block;
use crate::faults::{Store, eventually};
use crate::{Paging, Table};

const START: i64 = 1_735_689_600;
const WINDOW_S: i64 = 4;
const SENSORS: [&str; 3] = ["a", "b", "c"];
const AGGREGATES: &str = "count(*) AS n, sum(value) AS total, max(value) AS top";

#[derive(Clone, Copy, Debug)]
struct Sent {
    sensor: &'static str,
    second: i64,
    value: f64,
}

impl Sent {
    fn key(&self, is_windowed: bool) -> Row {
        let mut key = vec![Value::text(self.sensor)];
        key.extend(is_windowed.then(|| Value::Time(time(self.second.div_euclid(WINDOW_S) * WINDOW_S))));
        key
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send,
    Evict,
    Correct,
    CutPower,
    RebuildTables,
    Restore,
}

fn time(second: i64) -> Time {
    Time::from_secs(START + second)
}

fn settings(views_size: u64) -> StoreSettings {
    StoreSettings { readings_size: Size(64 << 20), views_size: Some(Size(views_size)), ..StoreSettings::default() }
}

async fn send(store: &Store, readings: &[Sent]) {
    let mut batch = Batch::new();
    for sent in readings {
        batch.reading(sent.sensor, NewReading::new(Some(time(sent.second)), sent.value), Hint::NONE).unwrap();
    }
    let inlet = store.engine.ingest().inlet(Status::default().source(SourceKind::Http, "test"), u64::MAX);
    inlet.submit(batch, Urgency::Awaited).await.await.unwrap();
}

async fn ask(store: &Store, sql: &str) -> Table {
    let Ok(Statement::Select(select)) = parse(sql) else { panic!("{sql}") };
    let paging = Paging { limit: Some(250_000), cursor: None };
    eventually(sql, async || store.views.pull(&select, &paging, &store.views.cancellation()).ok()).await
}

async fn await_eviction(engine: &Engine) {
    let reader = Reader::new(engine.shared_state());
    eventually("eviction", async || (reader.evicted_up_to().ok()? == reader.offset().ok()?).then_some(())).await;
}

struct World {
    disk: SimulatedDisk,
    store: Store,
    random: fastrand::Rng,
    sent: Vec<Sent>,
    now_s: i64,
    /// How many of `sent` are evicted, and the second that they reach.
    evicted: (usize, i64),
    has_corrected_since: bool,
}

impl World {
    async fn new(seed: u64) -> World {
        let disk = SimulatedDisk::new(seed, u64::MAX);
        let store = Store::open_with(&disk, settings(8 << 20));
        let windows = format!(
            "SELECT sensor, windowstart, {AGGREGATES} FROM readings \
             WINDOW TUMBLING (SIZE {WINDOW_S} SECONDS, GRACE PERIOD 1 HOUR) GROUP BY sensor"
        );
        assert!(store.create("windows", &windows).await);
        // A late reading deletes a row of this one, or brings it back.
        assert!(store.create("odd", &format!("{windows} HAVING count(*) % 2 = 1")).await);
        assert!(store.create("totals", &format!("SELECT sensor, {AGGREGATES} FROM readings GROUP BY sensor")).await);
        World {
            disk,
            store,
            random: fastrand::Rng::with_seed(seed),
            sent: Vec::new(),
            now_s: 0,
            evicted: (0, i64::MIN),
            has_corrected_since: false,
        }
    }

    fn reopen(&mut self, settings: StoreSettings, meanwhile: impl FnOnce(&mut SimulatedDisk)) {
        self.store.views.stop();
        // It fails on a dead disk.
        let _ = self.store.engine.stop();
        meanwhile(&mut self.disk);
        self.store = Store::open_with(&self.disk, settings);
    }

    async fn send(&mut self) {
        let start = self.sent.len();
        for _ in 0..1200 {
            self.now_s += 1;
            let delay = if self.random.u8(..10) == 0 { self.random.i64(0..1500) } else { 0 };
            // Whole numbers add up alike in any order, and these differ, so that none is a repeat.
            let value = (self.random.usize(..1000) * 100_000 + self.sent.len()) as f64;
            self.sent.push(Sent { sensor: SENSORS[self.random.usize(..3)], second: self.now_s - delay, value });
        }
        send(&self.store, &self.sent[start..]).await;
    }

    /// Withdraws or doubles a stretch of one sensor's readings, which may begin where the evicted ones end.
    async fn correct(&mut self) {
        let from = (self.evicted.1 + 1).max(0) + if self.random.bool() { 0 } else { self.random.i64(0..500) };
        let seconds = from..from + self.random.i64(50..500);
        let sensor = SENSORS[self.random.usize(..3)];
        let scale = self.random.bool().then_some(2.0);
        let correction = Correction {
            sensor: sensor.to_owned(),
            from: Some(time(seconds.start)),
            to: Some(time(seconds.end)),
            scale,
            bias: None,
            rename: None,
            note: Default::default(),
        };
        self.store.engine.correct(correction, false).await.unwrap();
        self.sent.retain_mut(|sent| {
            let is_selected = sent.sensor == sensor && seconds.contains(&sent.second);
            sent.value *= scale.filter(|_| is_selected).unwrap_or(1.0);
            !is_selected || scale.is_some()
        });
        self.has_corrected_since |= self.evicted.0 > 0;
    }

    async fn take(&mut self, step: Step) {
        let usual = settings(8 << 20);
        match step {
            Step::Send => self.send().await,
            Step::Evict => {
                let max_age = Some(Period(Duration::from_millis(1)));
                self.reopen(StoreSettings { max_age, ..usual.clone() }, |_| {});
                await_eviction(&self.store.engine).await;
                self.evicted = (self.sent.len(), self.now_s);
                self.reopen(usual, |_| {});
            }
            Step::Correct => self.correct().await,
            Step::CutPower => {
                self.send().await;
                ask(&self.store, "SELECT count(*) FROM windows").await;
                // Stopping stores the views, so the fault lands in their checkpoint or just after it.
                self.disk.fail(self.random.u64(1..120), WriteFault::Dead);
                self.store.views.stop();
                self.disk.fail(1, WriteFault::Dead);
                self.reopen(usual, |disk| disk.cut_power());
            }
            Step::RebuildTables => self.reopen(usual, |disk| disk.remove("tables.redb").unwrap()),
            Step::Restore => {
                let mut backup = Vec::new();
                self.store.views.backup(&mut backup).unwrap();
                let fresh = SimulatedDisk::new(self.random.u64(..), u64::MAX);
                let volume = Volume::new(Arc::new(fresh.clone()));
                if self.random.bool() {
                    crate::restore(&backup[..], &volume).unwrap();
                } else {
                    // As if the restore had been cut short before it took up the views.
                    millrace_store::engine::restore_onto(&backup[..], &volume).unwrap();
                }
                fresh.cut_power();
                self.reopen(usual, |disk| *disk = fresh);
            }
        }
    }

    fn expected(&self, is_windowed: bool) -> Vec<Row> {
        let mut groups = BTreeMap::<Row, Vec<f64>>::new();
        for sent in &self.sent {
            groups.entry(sent.key(is_windowed)).or_default().push(sent.value);
        }
        let row = |(mut row, values): (Row, Vec<f64>)| {
            row.push(Value::Integer(values.len() as i64));
            row.extend([values.iter().sum(), values.iter().copied().fold(f64::MIN, f64::max)].map(Value::Double));
            row
        };
        groups.into_iter().map(row).collect()
    }

    /// Even within a gap, a window whose readings are gone is still there. No gap reaches beyond such windows.
    fn check_kept(&self, answer: &Answer<Row>, when: &str) {
        let keys = BTreeSet::from_iter(answer.rows.iter().map(|row| row[..2].to_vec()));
        assert!(self.sent[..self.evicted.0].iter().all(|sent| keys.contains(&sent.key(true))), "{when}");
        assert!(answer.gaps.iter().all(|gap| gap.times().max <= time(self.evicted.1 + WINDOW_S + 1)), "{when}");
    }

    async fn check(&self, when: &str) {
        let windows = self.expected(true);
        let odd = Vec::from_iter(windows.iter().filter(|row| row[2].integer().unwrap() % 2 == 1).cloned());
        for (view, mut wanted) in [("windows", windows), ("odd", odd), ("totals", self.expected(false))] {
            let answer = ask(&self.store, &format!("SELECT * FROM {view}")).await.answer;
            assert_eq!(answer.complete_from, None, "{view}, {when}");
            assert!(answer.gaps.is_empty() || self.has_corrected_since, "{view}, {when}");
            if view == "windows" {
                self.check_kept(&answer, when);
            }
            let is_vouched_for = |row: &Row| {
                let span = |min: Time| Span { min, max: Time(min.0 + WINDOW_S * Time::SECOND_NS - 1) };
                !answer.gaps.iter().any(|gap| gap.times().overlaps(row[1].time().map_or(Span::ALL, span)))
            };
            let mut got = Vec::from_iter(answer.rows.iter().filter(|row| is_vouched_for(row)).cloned());
            got.sort();
            wanted.retain(is_vouched_for);
            let difference = got.iter().zip(&wanted).find(|(got, wanted)| got != wanted);
            assert_eq!((difference, got.len()), (None, wanted.len()), "{view}, {when}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn views_equal_the_model_through_eviction_power_cuts_rebuilds_and_restores() {
    let seeds = std::env::var("MILLRACE_SEED").map_or(vec![0, 1], |seed| vec![seed.parse().unwrap()]);
    for seed in seeds {
        let mut world = World::new(seed).await;
        let mut later =
            [Step::Correct, Step::Correct, Step::CutPower, Step::CutPower, Step::RebuildTables, Step::Restore];
        world.random.shuffle(&mut later);
        let script = [&[Step::Send, Step::Correct, Step::CutPower, Step::Evict, Step::Send][..], &later].concat();
        for (number, step) in script.iter().enumerate() {
            world.take(*step).await;
            world.check(&format!("seed {seed}, after {:?}", &script[..=number])).await;
        }
        world.store.stop();
    }
}

/// A view's `bytes` and `warning`, and its state as a source, after a checkpoint.
async fn standing(store: &Store, name: &str) -> (i64, String, State) {
    store.views.backup(std::io::sink()).unwrap();
    // Once the view has taken in this reading, the turn of the checkpoint is over.
    let offset = store.views.shared.reader.offset().unwrap();
    send(store, &[Sent { sensor: "other", second: 0, value: offset as f64 }]).await;
    ask(store, &format!("SELECT count(*) FROM {name}")).await;
    let rows = store.views.show(None, true).unwrap().answer.rows;
    let row = rows.iter().find(|row| row[0].as_str() == Some(name)).unwrap();
    let state = store.views.shared.status.source(SourceKind::View, name).report().state;
    (row[8].integer().unwrap(), row[9].as_str().unwrap_or_default().to_owned(), state)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_warns_before_views_size_breaks_its_retention_and_says_when_it_does() {
    let disk = SimulatedDisk::new(1, u64::MAX);
    let mut random = fastrand::Rng::with_seed(1);
    let mut store = Store::open_with(&disk, settings(1 << 20));
    for (name, size) in [("long", "1 MINUTE"), ("small", "1 DAY")] {
        let window = format!("WINDOW TUMBLING (SIZE {size}, GRACE PERIOD 0 SECONDS, RETENTION 400 DAYS)");
        let columns = "sensor, windowstart, sum(value) AS a, sum(1 / value) AS b, sum(value * value) AS c";
        assert!(
            store
                .create(name, &format!("SELECT {columns} FROM readings {window} WHERE sensor = 'a' GROUP BY sensor"))
                .await
        );
    }
    let mut minutes = |range: std::ops::Range<i64>| {
        Vec::from_iter(range.map(|minute| Sent { sensor: "a", second: minute * 60, value: random.f64() }))
    };
    send(&store, &minutes(0..10_000)).await;
    let (_, warning, state) = standing(&store, "long").await;
    assert!(warning.contains("RETENTION of 400d needs a views_size of about 1") && state == State::Up, "{warning}");

    send(&store, &minutes(10_000..50_000)).await;
    // As it fills, lowered, and raised.
    for views_size in [1 << 20, 1 << 19] {
        let (bytes, warning, state) = standing(&store, "long").await;
        assert!(warning.contains("is full") && state == State::Degraded, "{warning}");
        assert!(bytes as u64 > views_size / 2, "{bytes}");
        // The file shrinks at a checkpoint during which nobody reads it.
        eventually("the file to fit", async || {
            standing(&store, "long").await;
            (!store.views.shared.file.is_too_large()).then_some(())
        })
        .await;
        let answer = ask(&store, "SELECT min(windowstart), count(*) FROM long").await.answer;
        let oldest = answer.complete_from.unwrap();
        let kept = time(50_000 * 60).since(oldest).as_secs() / 60;
        assert_eq!(answer.rows, [[Value::Time(oldest), Value::Integer(kept as i64)]]);
        assert_eq!(ask(&store, "SELECT * FROM small").await.answer.complete_from, None);
        store.stop();
        store = Store::open_with(&disk, settings(if views_size == 1 << 20 { 1 << 19 } else { 32 << 20 }));
    }
    assert!(matches!(standing(&store, "long").await, (_, warning, State::Up) if warning.is_empty()));
    store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_that_has_stopped_keeps_its_rows_until_it_runs_again() {
    let mut world = World::new(7).await;
    for step in [Step::Send, Step::Evict] {
        world.take(step).await;
    }
    // The windows in their grace period do not fit in this.
    world.reopen(settings(64 << 10), |_| {});
    world.send().await;
    world.store.views.backup(std::io::sink()).unwrap();
    let windows = world.store.views.definitions().unwrap().materialized["windows"].clone();
    eventually("it to stop", async || windows.has_failed().then_some(())).await;
    world.reopen(settings(8 << 20), |_| {});
    world.check("with room again").await;
    world.store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correction_costs_a_view_that_eviction_has_overtaken_none_of_its_older_windows() {
    let mut world = World::new(8).await;
    world.send().await;
    let before = ask(&world.store, "SELECT * FROM windows").await.answer.rows.len();
    // The views do not run while the next readings come and go.
    world.store.views.stop();
    world.send().await;
    world.store.engine.stop().unwrap();
    let briefly = StoreSettings { max_age: Some(Period(Duration::from_millis(1))), ..settings(8 << 20) };
    let engine = Engine::on_disk(Arc::new(world.disk.clone()), &briefly, Arc::default()).unwrap();
    await_eviction(&engine).await;
    engine.stop().unwrap();
    world.evicted = (world.sent.len(), world.now_s);
    world.store = Store::open_with(&world.disk, settings(8 << 20));

    world.send().await;
    ask(&world.store, "SELECT count(*) FROM windows").await;
    world.correct().await;
    let answer = ask(&world.store, "SELECT * FROM windows").await.answer;
    let (old, new) = (time(1200), time(2404));
    assert!(answer.rows.iter().filter(|row| row[1].time() <= Some(old)).count() >= before);
    assert!(answer.complete_from > Some(old));
    let since = |rows: Vec<Row>| BTreeSet::from_iter(rows.into_iter().filter(|row| row[1].time() >= Some(new)));
    assert!(since(answer.rows) == since(world.expected(true)));
    world.store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_leaves_out_a_damaged_view_whole_and_the_restore_works_it_out_again() {
    let mut world = World::new(9).await;
    world.send().await;
    world.store.views.backup(std::io::sink()).unwrap();
    let id = world.store.views.definitions().unwrap().materialized["windows"].id;
    let beyond = Block::from([((Time::MAX, Vec::new()), Default::default())]);
    world.store.views.shared.file.commit(|writer| writer.put_block(id, &beyond, b"no block")).unwrap();
    world.take(Step::Restore).await;
    world.check("restored").await;
    world.store.stop();
}
