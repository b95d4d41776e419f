//! Hourly rows, SQL and thinned charts agree on the same readings, however large.

use std::sync::Arc;

use millrace_model::{Batch, Hint, NewReading, Selector, Span, Time};
use millrace_sql::{Statement, Value, parse};
use millrace_status::{SourceKind, Status};
use millrace_store::disk::SimulatedDisk;
use millrace_store::engine::{Engine, StoreSettings, Urgency};
use millrace_store::query::{Page, Reader};
use millrace_views::{Paging, Views};

#[tokio::test(flavor = "multi_thread")]
async fn two_readings_of_1e308_have_that_mean_everywhere() {
    let settings = StoreSettings::default();
    let engine = Engine::on_disk(Arc::new(SimulatedDisk::new(0, u64::MAX)), &settings, Arc::default()).unwrap();
    let views = Views::start(&engine, &settings, Status::default()).unwrap();
    let start = Time::from_secs(1_735_689_600);
    let end = Time::from_secs(1_735_689_601);
    let mut batch = Batch::new();
    for time in [start, end] {
        batch.reading("a", NewReading::new(Some(time), 1e308), Hint::NONE).unwrap();
    }
    let inlet = engine.ingest().inlet(Status::default().source(SourceKind::Http, "test"), u64::MAX);
    inlet.submit(batch, Urgency::Awaited).await.await.unwrap();

    let reader = Reader::new(engine.shared_state());
    let all = Selector::all();
    let span = Span { min: start, max: end };
    assert_eq!(reader.hourly(&all, span, &Page::default()).unwrap().rows[0].mean, 1e308);
    assert_eq!(reader.hour_until(&all, end).unwrap().rows[0].mean, 1e308);
    let thinned = reader.thinned(&all, span, 1).unwrap().rows;
    assert_eq!(Vec::from_iter(thinned.iter().map(|row| row.reading.raw)), [1e308, 1e308]);

    for query in [
        "SELECT mean FROM hourly",
        "SELECT avg(value) FROM readings",
        "SELECT avg(value) FROM readings GROUP BY sensor",
        // A condition on text takes the rows one at a time.
        "SELECT avg(CASE WHEN quality = 'good' THEN value END) FROM readings",
    ] {
        let Ok(Statement::Select(select)) = parse(query) else { panic!("{query}") };
        let table = views.pull(&select, &Paging::default(), &views.cancellation()).unwrap();
        assert_eq!(table.answer.rows, [[Value::Double(1e308)]], "{query}");
    }
    views.stop();
    engine.stop().unwrap();
}
