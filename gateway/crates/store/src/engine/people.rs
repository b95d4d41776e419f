//! Storing what people do. Each change commits together with its record in the audit trail.
//!
//! Changes take turns: one is checked against the tables, and the next begins only once it is committed. So a limit
//! holds, and `before` is true. Whether an override or a fragment makes sense is for the caller to check beforehand.

use millrace_model::settings::Size;
use millrace_model::{
    AuditAction, AuditRecord, Board, ConfigFragment, Definition, DefinitionKind, Note, NoteTooLong, Offset,
    RuleOverride, Selector, SensorNote, Time, check_name, quote,
};
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::admission::Admission;
use super::handle::Engine;
use super::inlet::StoreError;
use crate::query::{QueryError, Reader};
use crate::tables::Journal;

/// How much of one kind of definition may be in force.
struct Quota {
    count: usize,
    bytes_each: usize,
    bytes: usize,
}

const OVERRIDES: Quota = Quota { count: 2000, bytes_each: 16 << 10, bytes: 512 << 10 };
const FRAGMENTS: Quota = Quota { count: 64, bytes_each: 256 << 10, bytes: 1 << 20 };
const BOARDS: Quota = Quota { count: 100, bytes_each: 16 << 10, bytes: 256 << 10 };
/// No note is larger, even if each of its bytes is escaped.
const NOTE_BYTES_MAX: usize = 8 * SensorNote::TEXT_BYTES_MAX;

/// Why a person's change was not stored. Nothing has changed.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// Something else must go first.
    #[error("{0}")]
    Full(String),
    /// Retention has taken what it is about.
    #[error("{0}")]
    Evicted(String),
    #[error("the sensors were deleted, created or evicted from while the correction was prepared: try again")]
    Overtaken,
    #[error(transparent)]
    Memory(millrace_memory::Exhausted),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<QueryError> for EditError {
    fn from(error: QueryError) -> EditError {
        match error {
            QueryError::Evicted { .. } => EditError::Overtaken,
            other => EditError::Store(other.into()),
        }
    }
}

impl From<NoteTooLong> for EditError {
    fn from(error: NoteTooLong) -> EditError {
        EditError::Invalid(error.to_string())
    }
}

impl From<QueryError> for StoreError {
    fn from(error: QueryError) -> StoreError {
        StoreError::Unavailable(error.to_string())
    }
}

/// The right to change something. It is held until the change is committed, even if its caller stops waiting.
pub(super) type EditTurn = OwnedMutexGuard<()>;

fn stored_bytes(definition: &Definition) -> usize {
    definition.name.len() + definition.body.as_ref().map_or(0, |body| body.to_string().len())
}

/// What the audit trail shows of a body: an override's limits, or all but its author.
fn audited(definition: &Definition) -> Value {
    let Some(Value::Object(mut body)) = definition.body.clone() else { return Value::Null };
    if let Some(Value::Object(limits)) = body.remove("limits") {
        body.extend(limits);
    }
    body.retain(|key, _| key != "by" && key != "comment");
    body.into()
}

impl Admission {
    /// Adds a record to the audit trail. It commits with whatever the same job has added. Returns its offset.
    pub fn audit(&mut self, record: AuditRecord) -> Offset {
        self.derive(|_, now, offset, events| {
            events.push(record.into_change(now.arrived));
            offset
        })
    }
}

impl Engine {
    pub(super) fn reader(&self) -> Reader {
        Reader::new(self.shared_state())
    }

    pub(super) async fn edit_turn(&self) -> EditTurn {
        self.edits.clone().lock_owned().await
    }

    async fn edit<T: Send + 'static>(
        &self,
        turn: EditTurn,
        work: impl FnOnce(&mut Admission) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let ((value, _turn), _) = self.call(|admission| (work(admission), turn)).await?;
        Ok(value)
    }

    /// Records something that left no other event, such as a reload.
    pub async fn audit(&self, record: AuditRecord) -> Result<Offset, StoreError> {
        Ok(self.call(|admission| admission.audit(record)).await?.0)
    }

    /// Sets or drops a definition on somebody's behalf, and gives its event's offset.
    ///
    /// The record gets its `before` and `after` here.
    pub async fn define_audited(&self, definition: Definition, record: AuditRecord) -> Result<Offset, StoreError> {
        self.store_audited(self.edit_turn().await, definition, record).await
    }

    async fn store_audited(
        &self,
        turn: EditTurn,
        definition: Definition,
        record: AuditRecord,
    ) -> Result<Offset, StoreError> {
        let in_force = self.reader().definitions(definition.kind.clone())?.rows;
        let earlier = in_force.iter().find(|(_, earlier)| earlier.name == definition.name);
        let record = record.before(earlier.map(|(_, earlier)| audited(earlier))).after(audited(&definition));
        self.edit(turn, |admission| {
            let offset = admission.define(definition);
            admission.audit(record);
            offset
        })
        .await
    }

    async fn define_within(
        &self,
        quota: Quota,
        definition: Definition,
        record: AuditRecord,
    ) -> Result<Offset, EditError> {
        record.note.check()?;
        let kind = &definition.kind;
        let bytes = stored_bytes(&definition);
        if bytes > quota.bytes_each {
            return Err(EditError::Invalid(format!("one {kind} may take {}", Size(quota.bytes_each as u64))));
        }

        let turn = self.edit_turn().await;
        let mut others = self.reader().definitions(kind.clone()).map_err(StoreError::from)?.rows;
        let replaced = others.extract_if(.., |(_, other)| other.name == definition.name).count();
        let other_bytes: usize = others.iter().map(|(_, other)| stored_bytes(other)).sum();
        if definition.body.is_none() && replaced == 0 {
            return Err(EditError::NotFound(format!("there is no such {kind} of {}", quote(&record.subject))));
        }
        if definition.body.is_some() && (others.len() >= quota.count || other_bytes + bytes > quota.bytes) {
            let limit = format!("{} {kind}s of {} in all", quota.count, Size(quota.bytes as u64));
            return Err(EditError::Full(format!("there may be {limit}: remove one first")));
        }
        Ok(self.store_audited(turn, definition, record).await?)
    }

    /// It replaces the override of the same rule and patterns. The deriver is told of it as of any definition.
    pub async fn set_override(&self, new: RuleOverride) -> Result<Offset, EditError> {
        let definition = Definition::set(DefinitionKind::Override, RuleOverride::name(&new.rule, &new.sensor), &new);
        self.define_within(OVERRIDES, definition, AuditRecord::new(AuditAction::Override, new.rule, new.note)).await
    }

    pub async fn remove_override(&self, rule: &str, sensor: &Selector, note: Note) -> Result<Offset, EditError> {
        let definition = Definition::dropped(DefinitionKind::Override, RuleOverride::name(rule, sensor));
        self.define_within(OVERRIDES, definition, AuditRecord::new(AuditAction::Override, rule, note)).await
    }

    /// It replaces the fragment of the same name.
    pub async fn put_fragment(&self, new: ConfigFragment) -> Result<Offset, EditError> {
        let definition = Definition::set(DefinitionKind::Fragment, &new.name, &new);
        self.define_within(FRAGMENTS, definition, AuditRecord::new(AuditAction::Fragment, new.name, new.note)).await
    }

    pub async fn delete_fragment(&self, name: &str, note: Note) -> Result<Offset, EditError> {
        let definition = Definition::dropped(DefinitionKind::Fragment, name);
        self.define_within(FRAGMENTS, definition, AuditRecord::new(AuditAction::Fragment, name, note)).await
    }

    /// It replaces the board of the same name. Its sensors need not have reported yet.
    pub async fn put_board(&self, new: Board, note: Note) -> Result<Offset, EditError> {
        new.check().map_err(|error| EditError::Invalid(error.to_string()))?;
        let definition = Definition::set(DefinitionKind::Board, &new.name, &new);
        self.define_within(BOARDS, definition, AuditRecord::new(AuditAction::Board, new.name, note)).await
    }

    pub async fn delete_board(&self, name: &str, note: Note) -> Result<Offset, EditError> {
        let definition = Definition::dropped(DefinitionKind::Board, name);
        self.define_within(BOARDS, definition, AuditRecord::new(AuditAction::Board, name, note)).await
    }

    /// The sensor need not have reported yet.
    pub async fn add_note(
        &self,
        sensor: String,
        time: Time,
        text: String,
        by: Option<String>,
    ) -> Result<SensorNote, EditError> {
        check_name(&sensor).map_err(|error| EditError::Invalid(error.to_string()))?;
        Note { by: by.clone(), comment: None }.check()?;
        if text.trim().is_empty() || text.len() > SensorNote::TEXT_BYTES_MAX {
            return Err(EditError::Invalid(format!("a note's `text` has 1 to {} bytes", SensorNote::TEXT_BYTES_MAX)));
        }

        let turn = self.edit_turn().await;
        let shared_state = self.shared_state();
        if shared_state.read().is_some_and(|state| state.tables.journal.notes.is_full(NOTE_BYTES_MAX)) {
            let limit = Size(Journal::TABLE_BYTES_MAX as u64);
            return Err(EditError::Full(format!("notes may take {limit} in all: delete some first")));
        }
        let write = move |admission: &mut Admission| {
            let (id, written_at) = admission.derive(|_, now, next_offset, _| (next_offset, now.arrived));
            let note = SensorNote { id, sensor, time, text, by, written_at };
            admission.define(note.to_definition());
            note
        };
        Ok(self.edit(turn, write).await?)
    }

    /// Gives the note that was. The audit trail keeps its text.
    pub async fn delete_note(&self, id: u64, author: Note) -> Result<SensorNote, EditError> {
        author.check()?;
        let turn = self.edit_turn().await;
        let entry = self.shared_state().read().and_then(|state| state.tables.journal.notes.get(id).cloned());
        let note = entry.and_then(|entry| entry.definition().read::<SensorNote>().ok().flatten());
        let note = note.ok_or_else(|| EditError::NotFound(format!("there is no note {id}")))?;
        let record = AuditRecord::new(AuditAction::Note, &note.sensor, author).before(&note);
        let delete = move |admission: &mut Admission| {
            admission.define(Definition::dropped(DefinitionKind::Note, id.to_string()));
            admission.audit(record);
        };
        self.edit(turn, delete).await?;
        Ok(note)
    }
}
