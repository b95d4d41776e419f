//! The tables of what people have written: the audit trail, the list of corrections, and notes.
//!
//! They outlive eviction, as definitions in force do. But there are thousands, and they are seldom read, so they are
//! held in their stored form and parsed by whoever asks. The two lists of deeds are bounded by dropping their oldest
//! records, as part of the fold. A note is never dropped unasked, so a new one is refused instead.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::codec::Input;
use millrace_model::{Changelog, Definition, DefinitionKind, Offset};

use crate::stream::{get_change, put_change};

/// One definition in its stored form.
#[derive(Clone, Debug, PartialEq)]
pub struct JournalEntry {
    pub offset: Offset,
    pub(super) bytes: Arc<[u8]>,
}

impl JournalEntry {
    pub fn definition(&self) -> Arc<Definition> {
        match get_change(&mut Input(&self.bytes)) {
            Ok(Changelog::Definition(definition)) => definition,
            _ => unreachable!("the journal decodes the bytes that it encoded"),
        }
    }
}

/// The entries of one kind.
#[derive(Debug, Default, PartialEq)]
pub struct JournalTable {
    /// By id, which is the offset of an entry's first version.
    entries: BTreeMap<u64, JournalEntry>,
    bytes: usize,
}

impl JournalTable {
    /// Oldest first.
    pub fn entries(&self) -> impl Iterator<Item = &JournalEntry> {
        self.entries.values()
    }

    pub fn get(&self, id: u64) -> Option<&JournalEntry> {
        self.entries.get(&id)
    }

    /// Whether the largest entry might not fit. A list of deeds that has dropped any is always that full.
    pub fn is_full(&self, entry_bytes_max: usize) -> bool {
        self.bytes + entry_bytes_max > Journal::TABLE_BYTES_MAX
    }

    fn remove(&mut self, id: u64) -> Option<Offset> {
        let entry = self.entries.remove(&id)?;
        self.bytes -= entry.bytes.len();
        Some(entry.offset)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Journal {
    pub audit: JournalTable,
    pub corrections: JournalTable,
    pub notes: JournalTable,
}

impl Journal {
    pub const TABLE_BYTES_MAX: usize = 2 << 20;

    pub(super) fn takes(definition: &Definition) -> bool {
        matches!(definition.kind, DefinitionKind::Audit | DefinitionKind::Correction | DefinitionKind::Note)
    }

    /// Returns how many bytes it stores for the event. The offsets of the entries that go are added to `superseded`.
    pub(super) fn apply(
        &mut self,
        definition: &Arc<Definition>,
        offset: Offset,
        superseded: &mut Vec<Offset>,
    ) -> usize {
        let is_note = definition.kind == DefinitionKind::Note;
        let (table, id) = match definition.kind {
            DefinitionKind::Note => (&mut self.notes, definition.name.parse().unwrap_or(offset)),
            DefinitionKind::Correction => (&mut self.corrections, offset),
            _ => (&mut self.audit, offset),
        };
        superseded.extend(table.remove(id));
        if definition.body.is_none() {
            return 0;
        }

        let mut bytes = Vec::new();
        put_change(&Changelog::Definition(definition.clone()), &mut bytes);
        let added = bytes.len();
        table.bytes += added;
        table.entries.insert(id, JournalEntry { offset, bytes: bytes.into() });
        while !is_note
            && table.bytes > Journal::TABLE_BYTES_MAX
            && let Some(&oldest) = table.entries.keys().next()
        {
            superseded.extend(table.remove(oldest));
        }
        added
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &JournalEntry> {
        [&self.audit, &self.corrections, &self.notes].into_iter().flat_map(JournalTable::entries)
    }
}
