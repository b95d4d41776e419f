//! Followers and feeds on a real engine over a simulated disk.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Batch, Hint, Kind, Kinds, NewReading, Offset, Selector, Time};
use millrace_status::{Source, SourceKind, Status};

use super::*;
use crate::disk::SimulatedDisk;
use crate::engine::{Engine, StoreSettings, Urgency};
use crate::query::{EventQuery, Reader};

struct Store {
    engine: Engine,
    reader: Reader,
    source: Arc<Source>,
}

impl Store {
    fn open(disk: &SimulatedDisk) -> Store {
        let engine = Engine::on_disk(Arc::new(disk.clone()), &StoreSettings::default(), Arc::default()).unwrap();
        let reader = Reader::new(engine.shared_state());
        Store { engine, reader, source: Status::default().source(SourceKind::Http, "test") }
    }

    async fn write(&self, sensors: &[&str]) {
        let mut batch = Batch::new();
        for sensor in sensors {
            let reading = NewReading::new(Some(Time::from_secs(1_735_689_600)), 1.0);
            batch.reading(sensor, reading, Hint::NONE).unwrap();
        }
        let inlet = self.engine.ingest().inlet(self.source.clone(), u64::MAX);
        inlet.submit(batch, Urgency::Awaited).await.await.unwrap();
    }

    fn cursor(&self, name: &str) -> DurableCursor {
        DurableCursor::load(&self.engine.outlet().cursors().unwrap(), name.to_owned(), self.reader.offset().unwrap())
    }
}

async fn next_offsets(follower: &Follower) -> Vec<Offset> {
    let query = EventQuery { kinds: Kinds::of(&[Kind::Reading]), selector: Selector::all(), limit: 10 };
    let delivery = follower.next(&query).await.unwrap();
    delivery.rows.iter().map(|row| row.event.offset).collect()
}

#[tokio::test]
async fn what_is_taken_but_not_acknowledged_comes_again_after_a_restart() {
    let disk = SimulatedDisk::new(1, u64::MAX);
    let store = Store::open(&disk);
    store.write(&["a", "b", "c"]).await;
    let cursor = store.cursor("mail");
    let mut follower = Follower::new(&store.reader, &store.source, &cursor);
    let all = next_offsets(&follower).await;
    assert_eq!(all.len(), 3);
    assert_eq!(next_offsets(&follower).await, all, "reading moves nothing");

    follower.take(all[1]);
    follower.acknowledge(all[0]);
    assert_eq!(next_offsets(&follower).await, all[2..]);
    Autosave::new(&store.engine.outlet(), &store.source, &[cursor], Duration::ZERO).save_if_due().await;
    store.engine.stop().unwrap();

    let store = Store::open(&disk);
    let follower = Follower::new(&store.reader, &store.source, &store.cursor("mail"));
    assert_eq!(next_offsets(&follower).await, all[1..]);
    store.engine.stop().unwrap();
}

#[tokio::test]
async fn a_cursor_is_registered_once_stays_within_the_stream_and_is_forgotten_only_by_its_own_kind() {
    let store = Store::open(&SimulatedDisk::new(2, u64::MAX));
    store.write(&["a"]).await;
    let first = store.reader.offset().unwrap();
    register_cursor(&store.engine.outlet(), "mail:a".to_owned()).await.unwrap();
    store.write(&["b"]).await;
    for name in ["mail:a", "mail:b"] {
        register_cursor(&store.engine.outlet(), name.to_owned()).await.unwrap();
    }
    store.engine.outlet().cursors().unwrap().set("other", 1000).unwrap();
    forget_cursors(&store.engine.outlet(), "mail:", vec!["mail:a".to_owned()]).await.unwrap();

    let found = ["mail:a", "mail:b", "other"].map(|name| store.cursor(name).get());
    assert_eq!(found, [Some(first), None, store.reader.offset().ok()]);
    store.engine.stop().unwrap();
}

#[tokio::test]
async fn a_row_that_appears_behind_the_page_being_read_comes_as_a_change() {
    let store = Store::open(&SimulatedDisk::new(3, u64::MAX));
    store.write(&["b", "c"]).await;
    let feed = CatalogFeed(Selector::all());
    let Ok(TableUpdate::Whole(mut pages)) = feed.update(&store.reader, None) else { panic!("not whole") };
    assert_eq!(&*pages.read(1).unwrap().rows[0].0.name, "b");
    store.write(&["a"]).await;
    assert_eq!(&*pages.read(1).unwrap().rows[0].0.name, "c");
    assert!(!pages.has_more());

    let Ok(TableUpdate::Changes(found)) = feed.update(&store.reader, Some(pages.offset())) else { panic!("whole") };
    assert_eq!(Vec::from_iter(found.changes.iter().map(|change| &*change.key)), ["a"]);
    store.engine.stop().unwrap();
}
