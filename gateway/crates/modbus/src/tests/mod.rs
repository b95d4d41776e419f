//! The poller against simulated devices on real sockets and pseudo-terminals, with the test as the writer.
//!
//! Where a short timeout is needed, a loaded machine may add timeouts of its own. Those tests assert what must hold
//! however many there are.

mod bus;
mod commissioning;
mod delivery;
mod examples;
mod planning;
mod polling;
mod quirks;
mod replies;
mod server;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::settings::{Problem, Problems};
use millrace_status::{SourceReport, Status};
use millrace_store::engine::{Ingest, Submission, Urgency};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::LinkSettings;
use super::point::Value;

/// Settings from TOML in which `;` ends a line.
fn parse(text: &str) -> LinkSettings {
    toml::from_str(&text.replace(';', "\n")).unwrap()
}

fn problems(links: &[LinkSettings]) -> Vec<Problem> {
    let mut problems = Problems::default();
    super::check(links, &mut problems);
    problems.0
}

fn checked(link: LinkSettings) -> LinkSettings {
    assert_eq!(problems(std::slice::from_ref(&link)), []);
    link
}

/// A device whose points, `p0` and so on, are the holding registers at those addresses.
fn device(name: &str, unit_id: u8, addresses: &[u16]) -> String {
    let points = addresses.iter().map(|address| format!("{{name='p{address}',table='holding',address={address}}},"));
    format!(";[[device]];name='{name}';unit_id={unit_id};interval='5ms';points=[{}]", points.collect::<String>())
}

async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// A running poller. Nothing that it submits is ever committed, unless the test answers it.
struct Gateway {
    submissions: Arc<Mutex<Vec<Submission>>>,
    status: Status,
    stop: CancellationToken,
    task: tokio::task::JoinHandle<()>,
}

impl Gateway {
    fn start(url: &str, keys: &str) -> Gateway {
        Gateway::with(parse(&format!("url='{url}';{keys}")))
    }

    fn with(settings: LinkSettings) -> Gateway {
        let submissions = Arc::new(Mutex::new(Vec::new()));
        let queue = submissions.clone();
        let ingest = Ingest::new(move |mut submission: Submission| {
            assert_eq!(submission.urgency, Urgency::Lazy);
            drop(std::mem::take(&mut submission.room));
            queue.lock().push(submission);
        });
        let status = Status::default();
        let stop = CancellationToken::new();
        let task = tokio::spawn(super::run(checked(settings), ingest, status.clone(), stop.clone()));
        Gateway { submissions, status, stop, task }
    }

    fn histories(&self) -> BTreeMap<String, Vec<Value>> {
        let mut histories: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in self.submissions.lock().iter().flat_map(|submission| submission.batch.items()) {
            histories.entry(item.sensor().to_owned()).or_default().push(match item.reading() {
                Some(reading) => reading.quality.reason().map_or(Value::Number(reading.value), Value::Bad),
                None if item.new_text().is_some() => Value::Text(item.new_text().unwrap().text.to_owned()),
                None => Value::Waveform(Box::new(item.waveform().unwrap().clone())),
            });
        }
        histories
    }

    fn values(&self, sensor: &str) -> Vec<Value> {
        self.histories().remove(sensor).unwrap_or_default()
    }

    async fn shows(&self, sensor: &str, value: Value) {
        until(&format!("{sensor} shows {value:?}"), || self.values(sensor).last() == Some(&value)).await;
    }

    fn source(&self, name: &str) -> Option<SourceReport> {
        self.status.reports().into_iter().find(|report| report.name == name)
    }

    fn counter(&self, name: &str, counter: &str) -> u64 {
        self.source(name).and_then(|report| report.counters.more.get(counter).copied()).unwrap_or(0)
    }

    /// Waits until that many more polls have begun and ended.
    async fn polls(&self, name: &str, count: u64) {
        let target = self.counter(name, "polls") + count;
        until("more polls", || self.counter(name, "polls") > target).await;
    }
}
