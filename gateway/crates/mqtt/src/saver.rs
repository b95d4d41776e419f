//! Saves the hub's sessions, wills and retained messages in the store's journal, and brings them back at a start.
//!
//! No message waits for a save. One comes every `save_interval` if anything has changed, and one at the stop.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use millrace_memory::{Purpose, Reservation};
use millrace_model::Time;
use millrace_net::{Next, Supervisor};
use millrace_status::Source;
use millrace_store::stream::Journal;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::hub::HubRecord;
use super::shared::Shared;

pub struct Saver {
    shared: Arc<Shared>,
    /// The listener's.
    source: Arc<Source>,
    journal: Mutex<(Journal, Reservation)>,
}

impl Saver {
    /// Restores the hub. If the file cannot be read, that is tried again before each save.
    pub async fn open(shared: Arc<Shared>, source: Arc<Source>, journal: Journal) -> Arc<Saver> {
        let reservation = shared.memory().charge(Purpose::Broker, 0);
        let saver = Arc::new(Saver { shared, source, journal: Mutex::new((journal, reservation)) });
        saver.attempt("read", |saver| saver.load(&mut saver.journal.lock().0)).await;
        saver
    }

    /// Stop it after the listener, so that the last save has all that the clients did.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let mut supervisor = Supervisor::new([self.source.clone()], &stop);
        while supervisor.watch(self.keep_saving(&stop)).await == Next::Restart {}
        self.attempt("saved", |saver| saver.save(true)).await;
    }

    async fn keep_saving(self: &Arc<Self>, stop: &CancellationToken) {
        loop {
            let interval = self.shared.hub.lock().limits.save_interval;
            let Some(()) = stop.run_until_cancelled(tokio::time::sleep(interval)).await else { return };
            let is_unsaved = self.shared.hub.lock().is_unsaved;
            if is_unsaved {
                self.attempt("saved", |saver| saver.save(false)).await;
            }
        }
    }

    async fn attempt(self: &Arc<Self>, verb: &str, work: fn(&Saver) -> io::Result<()>) {
        let saver = self.clone();
        let outcome = spawn_blocking(move || work(&saver)).await.unwrap_or_else(|panic| Err(panic.into()));
        if let Err(error) = outcome {
            self.source.error(format!("the sessions and retained messages could not be {verb}: {error}"));
            self.shared.hub.lock().is_unsaved = true;
        }
    }

    fn load(&self, journal: &mut Journal) -> io::Result<()> {
        let saved = journal.load()?;
        let is_damaged = saved.is_damaged;
        let Shared { hub, access, status, .. } = &*self.shared;
        let unreadable = hub.lock().restore(saved, access, status, Instant::now(), Time::now());
        if is_damaged || unreadable > 0 {
            self.source.error("broker.state was damaged: some sessions and retained messages are lost or outdated");
        }
        Ok(())
    }

    fn save(&self, is_last: bool) -> io::Result<()> {
        let (journal, reservation) = &mut *self.journal.lock();
        if !journal.is_loaded() {
            self.load(journal)?;
        }
        let now = Instant::now();
        let mut hub = self.shared.hub.lock();
        let records = hub.records(now, is_last);
        let stamp = hub.stamp(now, Time::now());
        drop(hub);

        let listed_bytes = records.iter().map(HubRecord::memory_bytes).sum();
        let _listed = self.shared.memory().charge(Purpose::Broker, listed_bytes);
        let left_out = journal.save(&records, &stamp, is_last)?;
        reservation.resize(journal.memory_bytes());
        self.source.count("saves", 1);
        self.source.gauge("not_saved", left_out as u64);
        if left_out > 0 {
            self.source.error("some queued or retained messages would not outlive a restart: raise `readings_size`");
        }
        Ok(())
    }
}
