//! A view that is kept, as queries see it: the rows in the file, under those that have changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use millrace_memory::Purpose;
use millrace_model::{Offset, Span, Time};
use millrace_sql::{Allowance, Create, Halt, Plan, Value};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::error::Done;
use super::file::{self, FileSnapshot, RowKey};
use super::sources::Entry;
use super::stride::Stride;
use super::table::Losses;
use super::{Shared, SqlError, VIEW_STATE_BYTES_MAX};

/// Rows in their stored form; `None` is a deletion.
pub(super) type Changes = BTreeMap<RowKey, Option<Vec<u8>>>;
/// What a key or a row takes in a map, beside its own bytes.
pub(super) const ENTRY_BYTES: usize = 128;
/// Asked now and then whether to go on waiting.
type Patience<'a> = &'a dyn Fn() -> Result<(), Halt>;

pub(super) struct MaterializedView {
    /// Tells it from every other view, and from its own earlier definitions.
    pub id: u64,
    pub name: String,
    pub plan: Arc<Plan>,
    pub publishes: bool,
    pub retention_ns: Option<i64>,
    pub defined_at: Offset,
    pub shown: Mutex<Shown>,
    pub moved: Condvar,
    /// It outlives a restart of the view.
    pub stride: Mutex<Stride>,
    #[cfg(test)]
    pub panics: std::sync::atomic::AtomicBool,
}

#[derive(Default)]
pub(super) struct Shown {
    /// The place in the stream that the rows reflect; `None` while there are none to show.
    pub offset: Option<Offset>,
    pub fresh: Arc<Changes>,
    /// Windows that start earlier are gone, even if the file still holds them.
    pub floor: Option<Time>,
    pub losses: Losses,
    /// Why it is held up for now.
    pub trouble: Option<String>,
    /// Why it has stopped for good.
    failure: Option<String>,
    /// What each push query has yet to take. One that is missing here has lost track.
    pub subscribers: Vec<Weak<Mutex<Backlog>>>,
}

/// The changes that a push query has yet to take.
pub(super) struct Backlog {
    changes: Changes,
    bytes: usize,
    allowance: Allowance,
}

impl Backlog {
    fn add(&mut self, changes: &Changes) -> Result<(), Halt> {
        for (key, row) in changes {
            if self.changes.insert(key.clone(), row.clone()).is_none() {
                self.bytes += ENTRY_BYTES + key.1.len() + row.as_ref().map_or(0, Vec::len);
            }
        }
        if self.bytes > VIEW_STATE_BYTES_MAX {
            return Err(Halt::state(VIEW_STATE_BYTES_MAX));
        }
        self.allowance.cover(self.bytes)
    }

    fn take(&mut self) -> Changes {
        self.bytes = 0;
        self.allowance = self.allowance.another();
        std::mem::take(&mut self.changes)
    }
}

impl Shown {
    pub fn add(&mut self, changes: Changes) {
        self.subscribers.retain(|subscriber| {
            let Some(backlog) = subscriber.upgrade() else { return false };
            let mut backlog = backlog.lock();
            let added = backlog.add(&changes);
            if added.is_err() {
                backlog.take();
            }
            added.is_ok()
        });
        if !changes.is_empty() {
            Arc::make_mut(&mut self.fresh).extend(changes);
        }
    }

    /// Until it has caught up again, queries wait.
    pub fn withdraw(&mut self) {
        *self = Shown { failure: self.failure.take(), ..Shown::default() };
    }
}

impl MaterializedView {
    pub fn new(id: u64, view: &Create, plan: Plan, defined_at: Offset) -> MaterializedView {
        MaterializedView {
            id,
            name: view.name.text.clone(),
            plan: Arc::new(plan),
            publishes: view.publish,
            retention_ns: view.retention_ns,
            defined_at,
            shown: Mutex::default(),
            moved: Condvar::new(),
            stride: Mutex::default(),
            #[cfg(test)]
            panics: false.into(),
        }
    }

    pub fn fail(&self, reason: &str) {
        let mut shown = self.shown.lock();
        shown.failure.get_or_insert_with(|| reason.to_owned());
        shown.withdraw();
        self.moved.notify_all();
    }

    pub fn has_failed(&self) -> bool {
        self.shown.lock().failure.is_some()
    }

    /// For SHOW: its offset, late rows, `complete_from` and error.
    pub fn report(&self) -> [Value; 4] {
        let shown = self.shown.lock();
        let [offset, late] = [shown.offset, Some(shown.losses.late)].map(|n| n.map(|n| Value::Integer(n as i64)));
        let error = shown.failure.as_ref().or(shown.trouble.as_ref()).map(Value::text);
        [offset, late, shown.losses.complete_from.map(Value::Time), error].map(Value::from)
    }

    /// Waits until its rows reflect `offset`.
    pub fn reached(&self, shared: &Shared, offset: Offset, patience: Patience) -> Done<MutexGuard<'_, Shown>> {
        let mut shown = self.shown.lock();
        while shown.offset < Some(offset) {
            if let Some(failure) = &shown.failure {
                return Err(SqlError::Limit(format!("the view `{}` has stopped: {failure}", self.name)));
            } else if let Some(trouble) = &shown.trouble {
                return Err(SqlError::Busy(format!("the view `{}` is behind: {trouble}", self.name)));
            }
            patience()?;
            shared.wake_keeper();
            self.moved.wait_for(&mut shown, Duration::from_millis(100));
        }
        Ok(shown)
    }

    /// Its rows at `offset` or later. If it `follows`, every change after them is collected.
    pub fn snapshot(
        self: &Arc<MaterializedView>,
        shared: &Shared,
        offset: Offset,
        follows: bool,
        patience: Patience,
    ) -> Done<Snapshot> {
        let mut shown = self.reached(shared, offset, patience)?;
        let subscription = follows.then(|| {
            let allowance = shared.allowance(Purpose::Queries);
            let waiting =
                Arc::new(Mutex::new(Backlog { changes: Changes::new(), bytes: 0, allowance: allowance.another() }));
            shown.subscribers.push(Arc::downgrade(&waiting));
            Subscription { kept: self.clone(), waiting, fed: BTreeSet::new(), allowance }
        });
        let (fresh, floor, losses) = (shown.fresh.clone(), shown.floor, shown.losses.clone());
        Ok(Snapshot { id: self.id, stored: shared.file.begin_read()?, fresh, floor, losses, subscription })
    }
}

pub(super) struct Snapshot {
    id: u64,
    stored: FileSnapshot,
    fresh: Arc<Changes>,
    floor: Option<Time>,
    pub losses: Losses,
    subscription: Option<Subscription>,
}

impl Snapshot {
    /// Visits the rows whose window starts in `span`.
    pub fn read(
        mut self,
        shared: &Shared,
        span: Span,
        mut visit: impl FnMut(Entry) -> Done,
    ) -> Done<Option<Subscription>> {
        let span = Span { min: span.min.max(self.floor.unwrap_or(Time::MIN)), ..span };
        let mut visit = |key: &RowKey, row: &[u8]| {
            if let Some(subscription) = &mut self.subscription {
                subscription.fed.insert(key.clone());
                subscription.cover()?;
            }
            visit(file::entry(key, Some(row))?)
        };
        shared.file.rows(&self.stored, self.id, span, |key, row| {
            if self.fresh.contains_key(key) { Ok(()) } else { visit(key, row) }
        })?;
        for (key, row) in self.fresh.iter().filter(|((start, _), _)| span.contains(*start)) {
            row.as_ref().map_or(Ok(()), |row| visit(key, row))?;
        }
        Ok(self.subscription)
    }
}

pub(super) struct Subscription {
    kept: Arc<MaterializedView>,
    waiting: Arc<Mutex<Backlog>>,
    /// The rows that the query has, so that those which retention takes can be deleted from it.
    fed: BTreeSet<RowKey>,
    /// For `fed`.
    allowance: Allowance,
}

impl Subscription {
    fn cover(&mut self) -> Result<(), Halt> {
        self.allowance.cover(self.fed.len() * ENTRY_BYTES)
    }

    /// What has changed, up to `offset` at least.
    pub fn take(&mut self, shared: &Shared, offset: Offset, patience: Patience) -> Done<Vec<Entry>> {
        let shown = self.kept.reached(shared, offset, patience)?;
        if !shown.subscribers.iter().any(|subscriber| subscriber.as_ptr() == Arc::as_ptr(&self.waiting)) {
            return Err(SqlError::Busy(format!("the query lost track of `{}`: run it again", self.kept.name)));
        }
        let (mut changes, floor) = (self.waiting.lock().take(), shown.floor);
        drop(shown);
        changes.retain(|(start, _), _| Some(*start) >= floor);
        changes.extend(self.fed.iter().take_while(|(start, _)| Some(*start) < floor).map(|key| (key.clone(), None)));
        for (key, row) in &changes {
            let _ = if row.is_some() { self.fed.insert(key.clone()) } else { self.fed.remove(key) };
        }
        self.cover()?;
        Ok(changes.iter().map(|(key, row)| file::entry(key, row.as_deref())).collect::<Result<_, _>>()?)
    }
}
