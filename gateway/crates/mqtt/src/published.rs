//! Latest values and open alerts as topics of the built-in broker, under the prefix that `mqtt.publish` names.
//!
//! To a subscriber they look retained, but they are views of the tables. A new subscription gets a snapshot, a page at
//! a time as its queue has room, and all subscriptions get the tables' changes. One task reads both and queues each
//! row as soon as it is read, so an older row never follows a newer one. Without subscribers it does nothing.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_decode::topic;
use millrace_memory::Purpose;
use millrace_model::{Alert, Offset, Selector};
use millrace_net::{Next, Supervisor};
use millrace_status::Source;
use millrace_store::follow::{AlertFeed, CatalogFeed, Pages, TableFeed, TableUpdate};
use millrace_store::query::{CatalogRow, Page, QueryError, Reader, ReadingRow};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::hub::{Room, Watcher};
use super::shared::Shared;

/// Changes are looked for no more often than this, and merged meanwhile.
const INTERVAL_MIN: Duration = Duration::from_millis(50);
const INTERVAL_MAX: Duration = Duration::from_secs(1);
/// Between looks at a subscriber whose queue has no room for more of its snapshot.
const FULL_PAUSE: Duration = Duration::from_millis(10);

/// A topic and its payload.
type Row = (String, Vec<u8>);

pub struct Published {
    pub shared: Arc<Shared>,
    pub reader: Reader,
    pub prefix: String,
    /// The listener's.
    pub source: Arc<Source>,
    pub has_new_watcher: Arc<Notify>,
}

/// How far the subscribers have been served.
#[derive(Default)]
struct Progress {
    /// `None` while nobody subscribes.
    followed: Option<Followed>,
    snapshots: HashMap<Watcher, Snapshot>,
}

struct Followed {
    latest_offset: Offset,
    /// `None` until the open alerts are known.
    alerts_offset: Option<Offset>,
    /// Of each open alert by its id, since a deletion names only that.
    alert_topics: HashMap<u64, String>,
    not_before: Instant,
}

struct Snapshot {
    alerts: Option<Pages<'static, Alert>>,
    sensors: Option<Pages<'static, CatalogRow>>,
    /// It was asked for again while under way.
    is_outdated: bool,
}

/// What the task waits for after a step.
enum Wait {
    Watcher,
    Pause(Duration),
    /// A new event, but not before the instant.
    Change(Offset, Instant),
}

impl Published {
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let mut supervisor = Supervisor::new([self.source.clone()], &stop);
        while supervisor.watch_until_stop(self.serve()).await == Next::Restart {}
    }

    async fn serve(self: &Arc<Self>) {
        let progress = Arc::new(Mutex::new(Progress::default()));
        loop {
            let (published, progress) = (self.clone(), progress.clone());
            let step = spawn_blocking(move || published.step(&mut progress.lock()));
            let outcome = step.await.map_err(|panic| panic.to_string());
            match outcome.and_then(|outcome| outcome.map_err(|error| error.to_string())) {
                Ok(Wait::Watcher) => self.has_new_watcher.notified().await,
                Ok(Wait::Pause(Duration::ZERO)) => {}
                Ok(Wait::Pause(pause)) => sleep(pause).await,
                Ok(Wait::Change(offset, not_before)) => {
                    let change = async {
                        tokio::time::sleep_until(not_before.into()).await;
                        self.reader.moved_past(offset).await;
                    };
                    tokio::select! {
                        () = change => {}
                        () = self.has_new_watcher.notified() => {}
                        // A subscriber that has lost messages may have caught up.
                        () = sleep(INTERVAL_MAX) => {}
                    }
                }
                Err(error) => {
                    self.source.error(format!("the topics under `mqtt.publish` are not up to date: {error}"));
                    sleep(INTERVAL_MAX).await;
                }
            }
        }
    }

    /// It may block on the disk. After an error, the next step goes on from the same place.
    fn step(&self, progress: &mut Progress) -> Result<Wait, QueryError> {
        if !self.shared.hub.lock().has_watchers() {
            *progress = Progress::default();
            return Ok(Wait::Watcher);
        }
        let started = Instant::now();
        let followed = match &mut progress.followed {
            Some(followed) => followed,
            none => none.insert(Followed {
                latest_offset: self.reader.offset()?,
                alerts_offset: None,
                alert_topics: HashMap::new(),
                not_before: started,
            }),
        };
        if started >= followed.not_before {
            self.publish_alert_changes(followed)?;
            self.publish_latest_changes(followed)?;
            // Changes that are costly to work out come less often, so that they cannot take a core.
            followed.not_before = started + (started.elapsed() * 10).clamp(INTERVAL_MIN, INTERVAL_MAX);
        }
        let offset = followed.latest_offset.min(followed.alerts_offset.unwrap_or_default());
        let change = Wait::Change(offset, followed.not_before);
        Ok(self.continue_snapshots(&mut progress.snapshots)?.map_or(change, Wait::Pause))
    }

    fn publish_latest_changes(&self, followed: &mut Followed) -> Result<(), QueryError> {
        if self.reader.offset()? == followed.latest_offset {
            return Ok(());
        }
        let update = self.reader.latest_changes(&Selector::all(), followed.latest_offset)?;
        let _held = self.shared.memory().charge(Purpose::Broker, size_of_val(&*update.changes));
        for change in &update.changes {
            // A client that is away gets a snapshot when it is back, and only a deletion is not in that.
            let payload = || change.row.as_ref().map(json).unwrap_or_default();
            let topic = self.latest_topic(&change.key);
            self.shared.hub.lock().publish_row(&topic, change.row.is_none(), payload);
        }
        followed.latest_offset = update.offset;
        Ok(())
    }

    fn publish_alert_changes(&self, followed: &mut Followed) -> Result<(), QueryError> {
        let mut open = Vec::new();
        let mut closed = HashSet::new();
        let offset = match AlertFeed(Selector::all()).update(&self.reader, followed.alerts_offset)? {
            TableUpdate::Changes(update) => {
                for change in update.changes {
                    match change.row {
                        Some(alert) => open.push(alert),
                        None => drop(closed.insert(change.key)),
                    }
                }
                update.offset
            }
            TableUpdate::Whole(mut pages) => {
                while pages.has_more() {
                    open.extend(pages.read(Page::LIMIT_DEFAULT)?.rows);
                }
                closed.extend(followed.alert_topics.keys());
                open.iter().for_each(|alert| _ = closed.remove(&alert.id));
                pages.offset()
            }
        };
        // Closings come first, since an alert's successor has the same topic.
        for topic in closed.iter().filter_map(|id| followed.alert_topics.remove(id)) {
            self.shared.hub.lock().publish_row(&topic, true, Vec::new);
        }
        for alert in open {
            let topic = self.alert_topic(&alert);
            // What was open before anyone subscribed is no change.
            if followed.alerts_offset.is_some() {
                self.shared.hub.lock().publish_row(&topic, true, || json(&alert));
            }
            followed.alert_topics.insert(alert.id, topic);
        }
        followed.alerts_offset = Some(offset);
        Ok(())
    }

    /// Queues one page of each snapshot. Returns how long to wait before the next, or `None` if all are complete.
    fn continue_snapshots(&self, snapshots: &mut HashMap<Watcher, Snapshot>) -> Result<Option<Duration>, QueryError> {
        let requests = self.shared.hub.lock().take_snapshot_requests();
        for watcher in requests {
            match snapshots.entry(watcher) {
                // To start over at once could keep a slow subscriber from ever seeing the last rows.
                Entry::Occupied(mut entry) => entry.get_mut().is_outdated = true,
                Entry::Vacant(entry) => {
                    let snapshot = self.begin_snapshot(&entry.key().1);
                    entry.insert(snapshot);
                }
            }
        }
        let mut pause = FULL_PAUSE;
        for (watcher, snapshot) in snapshots.iter_mut() {
            let room = self.shared.hub.lock().room_for_snapshot(watcher);
            match room {
                Room::Gone => *snapshot = Snapshot { alerts: None, sensors: None, is_outdated: false },
                Room::Full => {}
                Room::Rows(rows_max) => {
                    let rows = self.read_page(snapshot, &watcher.1, rows_max)?;
                    self.shared.hub.lock().deliver_snapshot(watcher, &rows, Instant::now());
                    pause = Duration::ZERO;
                }
            }
            if snapshot.is_complete() && snapshot.is_outdated {
                *snapshot = self.begin_snapshot(&watcher.1);
            }
        }
        snapshots.retain(|_, snapshot| !snapshot.is_complete());
        Ok((!snapshots.is_empty()).then_some(pause))
    }

    fn begin_snapshot(&self, filter: &str) -> Snapshot {
        let latest = self.latest_topic("");
        let reaches = |table: &str| topic::reaches_below(filter, &format!("{}/{table}", self.prefix));
        // Only the sensors whose names start as the filter does are looked at. A `%` may be part of an escape.
        let names = filter.strip_prefix(&latest).unwrap_or_default();
        let start = names.split(['+', '#', '%']).next().unwrap_or_default().trim_end_matches('/');
        Snapshot {
            alerts: reaches("alerts").then(|| AlertFeed(Selector::all()).whole(&self.reader)),
            sensors: reaches("latest").then(|| CatalogFeed(Selector::one(format!("{start}*"))).whole(&self.reader)),
            is_outdated: false,
        }
    }

    fn read_page(&self, snapshot: &mut Snapshot, filter: &str, rows_max: usize) -> Result<Vec<Row>, QueryError> {
        let mut rows = Vec::new();
        if let Some(pages) = &mut snapshot.alerts {
            for alert in pages.read(rows_max)?.rows {
                let topic = self.alert_topic(&alert);
                rows.extend(topic::matches(filter, &topic).then(|| (topic, json(&alert))));
            }
            snapshot.alerts.take_if(|pages| !pages.has_more());
        } else if let Some(pages) = &mut snapshot.sensors {
            let page = pages.read(rows_max)?;
            snapshot.sensors.take_if(|pages| !pages.has_more());
            for CatalogRow(info) in page.rows {
                let topic = self.latest_topic(&info.name);
                if topic::matches(filter, &topic) {
                    // The page has been taken, so after an error only another snapshot brings its rows.
                    let sensor = self.reader.sensor(&info.name).inspect_err(|_| snapshot.is_outdated = true)?;
                    rows.extend(sensor.as_ref().and_then(ReadingRow::latest).map(|row| (topic, json(&row))));
                }
            }
        }
        Ok(rows)
    }

    fn latest_topic(&self, sensor: &str) -> String {
        format!("{}/latest/{}", self.prefix, topic::levels_of(sensor))
    }

    fn alert_topic(&self, alert: &Alert) -> String {
        let rule = topic::levels_of(&alert.rule).replace('/', "%2F");
        format!("{}/alerts/{rule}/{}", self.prefix, topic::levels_of(&alert.sensor))
    }
}

impl Snapshot {
    fn is_complete(&self) -> bool {
        self.alerts.is_none() && self.sensors.is_none()
    }
}

fn json(row: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(row).expect("a row is a map with text for keys")
}
