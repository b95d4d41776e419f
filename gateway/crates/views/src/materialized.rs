//! A materialized view as queries see it: the rows in the file, under those that have changed since its checkpoint.
//!
//! The worker moves it on. A query waits until it has reached the query's offset and takes a snapshot. A push query
//! also subscribes, under the same lock, so that no change falls between the two.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use millrace_memory::Purpose;
use millrace_model::{Offset, Span, Time};
use millrace_sql::{Allowance, Create, Halt, Plan, Value};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::{SqlError, SqlResult};
use crate::file::{self, Changes, FileSnapshot, RowKey};
use crate::limits::VIEW_STATE_BYTES_MAX;
use crate::room::Shortage;
use crate::rows::Entry;
use crate::shared::Shared;
use crate::step_size::StepSize;
use crate::table::Losses;

/// What a key or a row takes in a map, beside its own bytes.
pub(super) const ENTRY_BYTES: usize = 128;
/// Asked now and then whether to go on waiting.
pub(super) type Interrupt<'a> = &'a dyn Fn() -> Result<(), Halt>;

pub(super) struct MaterializedView {
    /// Tells it from every other view, and from its own earlier definitions.
    pub id: u64,
    pub name: String,
    pub plan: Arc<Plan>,
    pub publishes: bool,
    pub retention_ns: Option<i64>,
    /// Of its own definition and those of the views that it reads, and the greatest of them.
    pub definition_offsets: Vec<Offset>,
    pub defined_at: Offset,
    pub visible: Mutex<Visible>,
    pub moved: Condvar,
    /// It outlives a restart of the view.
    pub step_size: Mutex<StepSize>,
    #[cfg(test)]
    pub panics: std::sync::atomic::AtomicBool,
}

/// What the worker shows to queries.
#[derive(Default)]
pub(super) struct Visible {
    /// The offset that the rows reflect; `None` while there are none to show.
    pub offset: Option<Offset>,
    /// The offset of its last checkpoint, and what that takes of the file.
    pub stored_offset: Offset,
    pub stored_bytes: u64,
    pub shortage: Option<Shortage>,
    /// The rows that have changed since the last checkpoint.
    pub unstored: Arc<Changes>,
    /// Windows that start earlier are gone, even if the file still holds them.
    pub cutoff: Option<Time>,
    pub losses: Losses,
    /// Why it is held up for now.
    pub last_error: Option<String>,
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
            let earlier = self.changes.insert(key.clone(), row.clone());
            if earlier.is_none() {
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

impl Visible {
    pub fn add(&mut self, changes: Changes) {
        for subscriber in std::mem::take(&mut self.subscribers) {
            let Some(backlog) = subscriber.upgrade() else { continue };
            let mut backlog = backlog.lock();
            match backlog.add(&changes) {
                Ok(()) => self.subscribers.push(subscriber),
                // It has fallen too far behind, and finds that out when it next asks.
                Err(_) => drop(backlog.take()),
            }
        }
        if !changes.is_empty() {
            Arc::make_mut(&mut self.unstored).extend(changes);
        }
    }

    /// Until it has caught up again, queries wait.
    pub fn withdraw(&mut self) {
        *self = Visible { failure: self.failure.take(), ..Visible::default() };
    }
}

impl MaterializedView {
    pub fn new(id: u64, view: &Create, plan: Plan, definition_offsets: Vec<Offset>) -> MaterializedView {
        MaterializedView {
            id,
            name: view.name.text.clone(),
            plan: Arc::new(plan),
            publishes: view.publish,
            retention_ns: view.retention_ns,
            defined_at: definition_offsets.iter().copied().max().unwrap_or_default(),
            definition_offsets,
            visible: Mutex::default(),
            moved: Condvar::new(),
            step_size: Mutex::default(),
            #[cfg(test)]
            panics: false.into(),
        }
    }

    pub fn fail(&self, reason: &str) {
        let mut visible = self.visible.lock();
        visible.failure.get_or_insert_with(|| reason.to_owned());
        visible.withdraw();
        self.moved.notify_all();
    }

    pub fn has_failed(&self) -> bool {
        self.visible.lock().failure.is_some()
    }

    /// Whether it is in vain to wait for its checkpoint at `offset`.
    pub fn is_stored_or_stuck(&self, offset: Offset) -> bool {
        let visible = self.visible.lock();
        visible.stored_offset >= offset || visible.failure.is_some() || visible.last_error.is_some()
    }

    /// For SHOW: its bytes and its warning.
    pub fn report_room(&self) -> [Value; 2] {
        let visible = self.visible.lock();
        let bytes = visible.offset.map(|_| Value::Integer(visible.stored_bytes as i64));
        [bytes, visible.shortage.as_ref().map(|shortage| Value::text(&shortage.message))].map(Value::from)
    }

    /// For SHOW: its offset, late rows, `complete_from` and error.
    pub fn report(&self) -> [Value; 4] {
        let visible = self.visible.lock();
        let offset = visible.offset.map(|offset| Value::Integer(offset as i64));
        let late = Some(Value::Integer(visible.losses.late as i64));
        let error = visible.failure.as_ref().or(visible.last_error.as_ref()).map(Value::text);
        [offset, late, visible.losses.complete_from.map(Value::Time), error].map(Value::from)
    }

    /// Waits until its rows reflect `offset`.
    pub fn reached(
        &self,
        shared: &Shared,
        offset: Offset,
        interrupted: Interrupt,
    ) -> SqlResult<MutexGuard<'_, Visible>> {
        let mut visible = self.visible.lock();
        while visible.offset < Some(offset) {
            if let Some(failure) = &visible.failure {
                return Err(SqlError::Limit(format!("the view `{}` has stopped: {failure}", self.name)));
            } else if let Some(last_error) = &visible.last_error {
                return Err(SqlError::Busy(format!("the view `{}` is behind: {last_error}", self.name)));
            }
            interrupted()?;
            shared.wake_worker();
            self.moved.wait_for(&mut visible, Duration::from_millis(100));
        }
        Ok(visible)
    }

    /// Its rows at `offset` or later. If it `follows`, every change after them is collected.
    pub fn snapshot(
        self: &Arc<MaterializedView>,
        shared: &Shared,
        offset: Offset,
        follows: bool,
        interrupted: Interrupt,
    ) -> SqlResult<Snapshot> {
        let mut visible = self.reached(shared, offset, interrupted)?;
        let subscription = follows.then(|| {
            let allowance = shared.allowance(Purpose::Queries);
            let waiting =
                Arc::new(Mutex::new(Backlog { changes: Changes::new(), bytes: 0, allowance: allowance.another() }));
            visible.subscribers.push(Arc::downgrade(&waiting));
            Subscription { view: self.clone(), waiting, fed: BTreeSet::new(), allowance }
        });
        // Under the lock, so that a checkpoint cannot take rows from `unstored` that this read of the file lacks.
        let stored = shared.file.begin_read()?;
        Ok(Snapshot {
            id: self.id,
            stored,
            unstored: visible.unstored.clone(),
            cutoff: visible.cutoff,
            losses: visible.losses.clone(),
            subscription,
        })
    }
}

pub(super) struct Snapshot {
    id: u64,
    stored: FileSnapshot,
    unstored: Arc<Changes>,
    cutoff: Option<Time>,
    pub losses: Losses,
    subscription: Option<Subscription>,
}

impl Snapshot {
    /// Visits the rows whose window starts in `span`.
    pub fn read(
        mut self,
        shared: &Shared,
        span: Span,
        mut visit: impl FnMut(Entry) -> SqlResult,
    ) -> SqlResult<Option<Subscription>> {
        let span = Span { min: span.min.max(self.cutoff.unwrap_or(Time::MIN)), ..span };
        let mut visit = |key: &RowKey, entry: Entry| {
            if let Some(subscription) = &mut self.subscription {
                subscription.fed.insert(key.clone());
                subscription.cover()?;
            }
            visit(entry)
        };
        shared.file.rows(&self.stored, self.id, span, |key, entry| {
            if self.unstored.contains_key(key) { Ok(()) } else { visit(key, entry) }
        })?;
        for (key, row) in self.unstored.iter().filter(|((start, _), _)| span.contains(*start)) {
            if let Some(row) = row {
                visit(key, file::entry(key, Some(row))?)?;
            }
        }
        Ok(self.subscription)
    }
}

pub(super) struct Subscription {
    view: Arc<MaterializedView>,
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
    pub fn take(&mut self, shared: &Shared, offset: Offset, interrupted: Interrupt) -> SqlResult<Vec<Entry>> {
        let visible = self.view.reached(shared, offset, interrupted)?;
        if !visible.subscribers.iter().any(|subscriber| subscriber.as_ptr() == Arc::as_ptr(&self.waiting)) {
            return Err(SqlError::Busy(format!("the query lost track of `{}`: run it again", self.view.name)));
        }
        let mut changes = self.waiting.lock().take();
        let cutoff = visible.cutoff;
        drop(visible);
        changes.retain(|(start, _), _| Some(*start) >= cutoff);
        let expired = self.fed.iter().take_while(|(start, _)| Some(*start) < cutoff);
        changes.extend(expired.map(|key| (key.clone(), None)));
        for (key, row) in &changes {
            if row.is_some() {
                self.fed.insert(key.clone());
            } else {
                self.fed.remove(key);
            }
        }
        self.cover()?;
        Ok(changes.iter().map(|(key, row)| file::entry(key, row.as_deref())).collect::<Result<_, _>>()?)
    }
}
