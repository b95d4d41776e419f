//! Views on a disk that fills, fails and loses power, with bugs of their own, and short of memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use millrace_memory::Purpose;
use millrace_model::settings::{Period, Size};
use millrace_model::{Batch, Hint, NewReading, Time};
use millrace_sql::{Row, Statement, Value, parse};
use millrace_status::{SourceKind, State, Status};
use millrace_store::disk::{SimulatedDisk, WriteFault};
use millrace_store::engine::{Engine, StoreSettings, Urgency};
use millrace_store::tables::Correction;

use super::{Paging, SqlError, Views};

const QUERY: &str = "SELECT sensor, count(*) AS n, sum(value) AS total FROM readings GROUP BY sensor";

pub(crate) struct Store {
    pub engine: Engine,
    pub views: Views,
}

/// Tries until it works, as a client would while the store recovers.
pub(crate) async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(result) = attempt().await {
            return result;
        }
        assert!(started.elapsed() < Duration::from_secs(30), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Store {
    fn open(disk: &SimulatedDisk) -> Store {
        Store::open_with(disk, StoreSettings { readings_size: Size(16 << 20), ..StoreSettings::default() })
    }

    pub fn open_with(disk: &SimulatedDisk, settings: StoreSettings) -> Store {
        let engine = Engine::on_disk(Arc::new(disk.clone()), &settings, Arc::default()).unwrap();
        Store { views: Views::start(&engine, &settings, Status::default()).unwrap(), engine }
    }

    async fn define(&self, name: &str) -> bool {
        self.create(name, QUERY).await
    }

    pub async fn create(&self, name: &str, query: &str) -> bool {
        let text = format!("CREATE OR REPLACE TABLE {name} AS {query}");
        let Ok(Statement::Create(view)) = parse(&text) else { panic!("{text}") };
        self.views.create(*view, &text, Default::default(), &self.views.cancellation()).await.is_ok()
    }

    async fn rows(&self, sql: &str) -> Vec<Row> {
        let Ok(Statement::Select(select)) = parse(&format!("{sql} ORDER BY sensor")) else { panic!("{sql}") };
        let pull = async || self.views.pull(&select, &Paging::default(), &self.views.cancellation()).ok();
        eventually(sql, pull).await.answer.rows
    }

    /// Returns whether they were acknowledged.
    async fn write(&self, seconds: std::ops::Range<i64>, random: &mut fastrand::Rng) -> bool {
        let mut batch = Batch::new();
        for second in seconds {
            let reading = NewReading::new(Some(Time::from_secs(1_735_689_600 + second)), f64::from(random.u32(..)));
            batch.reading(["a", "b", "c"][random.usize(..3)], reading, Hint::NONE).unwrap();
        }
        let inlet = self.engine.ingest().inlet(Status::default().source(SourceKind::Http, "test"), u64::MAX);
        inlet.submit(batch, Urgency::Awaited).await.await.is_ok()
    }

    pub fn stop(self) {
        self.views.stop();
        // It fails on a dead disk.
        let _ = self.engine.stop();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_counts_each_reading_once_wherever_the_power_is_cut() {
    let mut struck = 0;
    for seed in 0..40 {
        let disk = SimulatedDisk::new(seed, u64::MAX);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut store = Store::open(&disk);
        assert!(store.define("totals").await);
        for round in 0..3 {
            assert!(store.write(round * 100..round * 100 + 100, &mut random).await);
            store.rows("SELECT * FROM totals").await;
            // Stopping stores the views, so the fault lands in their checkpoint or just after it.
            disk.fail(random.u64(1..25), WriteFault::Dead);
            store.views.stop();
            struck += u32::from(disk.has_failed());
            disk.fail(1, WriteFault::Dead);
            store.stop();
            disk.cut_power();
            store = Store::open(&disk);
            assert_eq!(store.rows("SELECT * FROM totals").await, store.rows(QUERY).await, "seed {seed}");
        }
        store.stop();
    }
    assert!(struck >= 20, "only {struck} checkpoints were cut short");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_recovers_from_a_full_disk_without_a_restart() {
    let disk = SimulatedDisk::new(1, u64::MAX);
    let mut random = fastrand::Rng::with_seed(1);
    let store = Store::open(&disk);
    assert!(store.write(0..100, &mut random).await);
    // The definition fits in the log's allocated space, but the views' file cannot be made.
    disk.fail(1, WriteFault::Full);
    assert!(store.define("totals").await || disk.has_failed());
    eventually("the disk to refuse a write", async || disk.has_failed().then_some(())).await;
    disk.heal();
    eventually("a write", async || store.write(100..200, &mut random).await.then_some(())).await;
    assert_eq!(store.rows("SELECT * FROM totals").await, store.rows(QUERY).await);
    store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_that_keeps_up_with_a_turning_ring_misses_nothing_after_a_power_cut() {
    let disk = SimulatedDisk::new(2, u64::MAX);
    let mut random = fastrand::Rng::with_seed(2);
    let store = Store::open(&disk);
    let mut written = 0;
    let count = |rows: Vec<Row>| rows.iter().filter_map(|row| Value::integer(&row[1])).sum::<i64>();
    assert!(store.define("totals").await);
    while store.views.shared.reader.evicted_up_to().unwrap() < 500_000 {
        assert!(store.write(written..written + 20_000, &mut random).await);
        written += 20_000;
        store.rows("SELECT * FROM totals").await;
    }
    disk.fail(1, WriteFault::Dead);
    store.stop();
    disk.cut_power();
    let store = Store::open(&disk);
    assert!(count(store.rows(QUERY).await) < written);
    assert_eq!(count(store.rows("SELECT * FROM totals").await), written);
    store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_that_panics_is_shown_as_failing_harms_no_other_and_catches_up() {
    let mut random = fastrand::Rng::with_seed(3);
    let store = Store::open(&SimulatedDisk::new(3, u64::MAX));
    assert!(store.define("buggy").await && store.define("sound").await);
    let buggy = store.views.definitions().unwrap().materialized["buggy"].clone();
    let report = |name: &str| store.views.shared.status.source(SourceKind::View, name).report();

    buggy.panics.store(true, SeqCst);
    assert!(store.write(0..100, &mut random).await);
    assert_eq!(store.rows("SELECT * FROM sound").await, store.rows(QUERY).await);
    eventually("it to be down", async || (report("buggy").state == State::Down).then_some(())).await;
    assert!(report("buggy").last_error.unwrap().contains("a bug in a view"));
    assert_eq!((report("sound").state, report("sound").counters.errors), (State::Up, 0));

    buggy.panics.store(false, SeqCst);
    assert_eq!(store.rows("SELECT * FROM buggy").await, store.rows(QUERY).await);
    eventually("it to be up", async || (report("buggy").state == State::Up).then_some(())).await;
    store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_whose_step_gives_too_much_takes_shorter_ones_and_counts_each_reading_once() {
    let mut random = fastrand::Rng::with_seed(4);
    let store = Store::open_with(&SimulatedDisk::new(4, u64::MAX), StoreSettings::default());
    for second in 0..40 {
        assert!(store.write(second * 1000..second * 1000 + 1, &mut random).await);
    }
    let window = "WINDOW HOPPING (SIZE 1000 SECONDS, ADVANCE BY 1 SECOND, GRACE PERIOD 0 SECONDS)";
    assert!(
        store.create("hops", &format!("SELECT sensor, count(*) AS n FROM readings {window} GROUP BY sensor")).await
    );
    assert!(store.views.definitions().unwrap().materialized["hops"].step_size.lock().end(0) < 40);
    let counted = store.rows("SELECT sensor, sum(n) / 1000 AS n FROM hops GROUP BY sensor").await;
    assert_eq!(counted, store.rows("SELECT sensor, count(*) FROM readings GROUP BY sensor").await);
    store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_is_refused_while_others_hold_the_memory_and_gives_back_its_own() {
    let mut random = fastrand::Rng::with_seed(5);
    let store = Store::open(&SimulatedDisk::new(5, u64::MAX));
    assert!(store.write(0..100, &mut random).await);
    let memory = store.views.shared.reader.memory();
    let held = || memory.usage().iter().find(|used| used.purpose == "queries").unwrap().bytes;
    let Ok(Statement::Select(select)) = parse(QUERY) else { panic!() };
    let pull = || store.views.pull(&select, &Paging::default(), &store.views.cancellation());

    let others = memory.charge(Purpose::Queries, memory.share(Purpose::Queries));
    assert!(matches!(pull(), Err(SqlError::Busy(cause)) if cause.contains("memory_size")));
    assert!(matches!(store.views.push(&select, &store.views.cancellation()), Err(SqlError::Busy(_))));
    drop(others);
    let answer = pull().unwrap();
    assert!(held() > 0);
    drop(answer);
    assert_eq!(held(), 0);
    store.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correction_redoes_the_windows_that_are_retained_and_a_view_says_what_it_cannot_redo() {
    const HOURS: &str =
        "SELECT sensor, windowstart, count(*) AS n FROM readings WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY sensor";
    let mut random = fastrand::Rng::with_seed(5);
    let disk = SimulatedDisk::new(5, u64::MAX);
    let store = Store::open_with(&disk, StoreSettings { max_age: Some(Period::secs(2)), ..StoreSettings::default() });
    assert!(store.define("totals").await && store.create("hours", HOURS).await);
    assert!(store.write(0..9000, &mut random).await);
    store.rows("SELECT * FROM hours").await;
    store.rows("SELECT * FROM totals").await;
    eventually("eviction", async || (store.views.shared.reader.evicted_up_to().unwrap() > 9000).then_some(())).await;
    store.stop();

    let store = Store::open_with(&disk, StoreSettings::default());
    assert!(store.write(9000..18_000, &mut random).await);
    let total = |store: &Store, view: &str| {
        let Ok(Statement::Select(select)) = parse(&format!("SELECT sum(n) FROM {view}")) else { panic!("{view}") };
        let answer = store.views.pull(&select, &Paging::default(), &store.views.cancellation()).unwrap().answer;
        (answer.rows[0][0].number().unwrap(), answer.gaps.len(), answer.complete_from)
    };
    assert_eq!([total(&store, "hours"), total(&store, "totals")], [(18_000.0, 0, None); 2]);
    let [from, to] = [15_000, 15_100].map(|second| Some(Time::from_secs(1_735_689_600 + second)));
    let correction = Correction { sensor: "*".to_owned(), from, to, ..Correction::default() };
    assert_eq!(store.engine.correct(correction, false).await.unwrap().readings, 100);
    let expected = [(17_900.0, 0, None), (18_000.0, 1, None)];
    assert_eq!([total(&store, "hours"), total(&store, "totals")], expected);
    store.stop();

    let store = Store::open_with(&disk, StoreSettings::default());
    assert_eq!([total(&store, "hours"), total(&store, "totals")], expected);
    store.stop();
}
