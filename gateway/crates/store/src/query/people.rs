//! What people have done: the audit trail, notes, and the overrides, fragments and boards in force. All come from memory.

use millrace_model::{
    AuditRecord, Board, ConfigFragment, Definition, DefinitionKind, Matcher, Offset, RuleOverride, Selector,
    SensorNote, Span, Time,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::paging::PageStart;
use super::{Answer, Page, Queried, Reader};
use crate::tables::{Journal, JournalTable};

/// No record is larger, even if each of its bytes is escaped.
const RECORD_BYTES_MAX: usize = 20 * AuditRecord::FIELD_BYTES_MAX;

/// Something that a person did, with the offset of its event.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Recorded<T> {
    pub offset: Offset,
    #[serde(flatten)]
    pub record: T,
}

/// One that cannot be read is logged, and costs no other.
fn recorded<T: DeserializeOwned>(offset: Offset, definition: &Definition) -> Option<Recorded<T>> {
    let record = definition.read().inspect_err(|error| tracing::error!("{error}")).ok()??;
    Some(Recorded { offset, record })
}

impl Reader {
    /// One table of the journal whole, oldest first, and whether it may have dropped older rows.
    fn journal<T: DeserializeOwned>(
        &self,
        table: fn(&Journal) -> &JournalTable,
    ) -> Queried<(Answer<Recorded<T>>, bool)> {
        let state = self.state()?;
        let table = table(&state.tables.journal);
        let entries = Vec::from_iter(table.entries().cloned());
        let is_full = table.is_full(RECORD_BYTES_MAX);
        let mut answer = Answer::new(&state, Vec::new());
        // Damage tells nothing of when somebody acted.
        answer.add_gaps(state.gaps(), Span::ALL);
        drop(state);

        answer.rows = entries.iter().filter_map(|entry| recorded(entry.offset, &entry.definition())).collect();
        Ok((answer, is_full))
    }

    /// A page of the deeds that were done in `span` and that `picks` wants, in the order in which they were done.
    pub(super) fn deeds<T: DeserializeOwned>(
        &self,
        table: fn(&Journal) -> &JournalTable,
        span: Span,
        page: &Page,
        time: fn(&T) -> Time,
        picks: impl Fn(&T) -> bool,
    ) -> Queried<Answer<Recorded<T>>> {
        let after = page.start()?.map_or(0, |start| start.offset);
        let (mut answer, is_full) = self.journal::<T>(table)?;
        let oldest = answer.rows.first().map(|row| time(&row.record));
        answer.complete_from = oldest.filter(|oldest| is_full && span.min < *oldest);
        answer.rows.retain(|row| row.offset > after && span.contains(time(&row.record)) && picks(&row.record));
        answer.cut(page.limit, |row| ("", Time(0), row.offset));
        Ok(answer)
    }

    /// The audit trail of a span of time, oldest first.
    pub fn audit(&self, span: Span, page: &Page) -> Queried<Answer<Recorded<AuditRecord>>> {
        self.deeds(|journal| &journal.audit, span, page, |record: &AuditRecord| record.time, |_| true)
    }

    /// The notes on these sensors in a span of time, by sensor, time and id.
    pub fn notes(&self, selector: &Selector, span: Span, page: &Page) -> Queried<Answer<SensorNote>> {
        let start = page.start()?;
        let sensors = Matcher::new(selector);
        let (all, _) = self.journal::<SensorNote>(|journal| &journal.notes)?;
        let mut notes = Vec::from_iter(all.rows.into_iter().map(|row| row.record));
        notes.retain(|note| {
            let is_due = PageStart::resume(&start, &note.sensor).is_some_and(|after| (note.time, note.id) > after);
            is_due && span.contains(note.time) && sensors.matches(&note.sensor)
        });
        notes.sort_by(|a, b| (&a.sensor, a.time, a.id).cmp(&(&b.sensor, b.time, b.id)));

        let mut answer = Answer { gaps: all.gaps, ..Answer::at(all.stream_id, all.offset, notes) };
        answer.cut(page.limit, |note| (&note.sensor, note.time, note.id));
        Ok(answer)
    }

    fn in_force<T: DeserializeOwned>(&self, kind: DefinitionKind) -> Queried<Vec<Recorded<T>>> {
        let definitions = self.definitions(kind)?.rows;
        Ok(definitions.iter().filter_map(|(offset, definition)| recorded(*offset, definition)).collect())
    }

    /// In the order in which they were set.
    pub fn overrides(&self) -> Queried<Vec<Recorded<RuleOverride>>> {
        let mut overrides = self.in_force::<RuleOverride>(DefinitionKind::Override)?;
        overrides.sort_by_key(|row| row.offset);
        Ok(overrides)
    }

    /// By name.
    pub fn fragments(&self) -> Queried<Vec<Recorded<ConfigFragment>>> {
        self.in_force(DefinitionKind::Fragment)
    }

    /// By name.
    pub fn boards(&self) -> Queried<Vec<Recorded<Board>>> {
        self.in_force(DefinitionKind::Board)
    }
}
