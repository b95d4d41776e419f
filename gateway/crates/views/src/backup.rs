//! The views in a backup. Their rows outlive the readings, so a restore cannot work them out again.
//!
//! They go in as records: for each view its state, then its blocks as they are stored. A view is named by the offsets of
//! its definitions, since its id will differ in the restored stream. The store unpacks the records into one file, and
//! [`import`] turns that into `views.redb`.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use millrace_model::codec::{Corrupt, Input, append_checksum, checked};
use millrace_model::{Offset, StreamId};
use millrace_sql::Stored;
use millrace_store::disk::{Handle, Volume};
use millrace_store::engine::{OpenError, RESTORED_VIEWS, restore_onto};
use millrace_store::tables::TableError;

use crate::block;
use crate::catalog::{Definitions, view_id};
use crate::error::{SqlError, SqlResult};
use crate::file::{FileSnapshot, ViewFile};
use crate::file_writer::FileWriter;
use crate::layout::FileResult;
use crate::views::Views;

/// After this, a view that is behind goes in as it was at its last checkpoint.
const CHECKPOINT_WAIT_MAX: Duration = Duration::from_secs(10);
// A record's first byte.
const STATE: u8 = 0;
const BLOCK: u8 = 1;
/// The view that has been begun cannot be given whole.
const ABANDONED: u8 = 2;

fn record(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut body = [&[kind][..], &parts.concat()].concat();
    append_checksum(&mut body, 0);
    [&(body.len() as u64).to_le_bytes()[..], &body].concat()
}

impl Views {
    /// Writes the store's backup, with the views in it. It blocks, and holds up neither ingest nor the views.
    pub fn backup(&self, out: impl Write) -> io::Result<()> {
        let definitions = self.definitions().map_err(io::Error::other)?;
        self.await_checkpoint(&definitions).map_err(io::Error::other)?;
        // Before the stream's files are chosen, so that no view is ahead of them.
        let read = self.unless_lost(self.shared.file.begin_read()).map_err(io::Error::other)?.flatten();
        self.shared.engine.backup_with(out, move |add| {
            let mut add = |record: Vec<u8>| Ok(add(&record).map_err(TableError::Io)?);
            self.export(&definitions, &read, &mut add).map_err(|error| match error {
                SqlError::File(TableError::Io(error)) => error,
                other => io::Error::other(other),
            })
        })
    }

    /// A restored store may evict at once, so the views should need as little of its stream as can be.
    fn await_checkpoint(&self, definitions: &Definitions) -> SqlResult {
        let offset = self.shared.reader.offset()?;
        let deadline = Instant::now() + CHECKPOINT_WAIT_MAX;
        self.shared.checkpoint_wanted_at.fetch_max(offset, SeqCst);
        for view in definitions.materialized.values() {
            while !view.is_stored_or_stuck(offset) && self.shared.engine.health().is_ok() && Instant::now() < deadline {
                self.shared.wake_worker();
                view.moved.wait_for(&mut view.visible.lock(), Duration::from_millis(20));
            }
        }
        Ok(())
    }

    /// Damage to the views must not keep the readings from being saved, least of all from a card that takes no writes.
    fn unless_lost<T>(&self, outcome: SqlResult<T>) -> SqlResult<Option<T>> {
        match outcome {
            Err(error) if self.shared.file.is_damaged() || self.shared.file.is_given_up() => {
                tracing::warn!(
                    "a backup lacks rows of views, and a restore rebuilds them from what is retained: {error}"
                );
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn export(
        &self,
        definitions: &Definitions,
        read: &FileSnapshot,
        add: &mut dyn FnMut(Vec<u8>) -> SqlResult,
    ) -> SqlResult {
        let file = &self.shared.file;
        for view in definitions.materialized.values() {
            let Some(state) = self.unless_lost(file.state_in(read, view.id))?.flatten() else { continue };
            add(record(STATE, &[&view.definition_offsets.to_bytes(), &state]))?;
            let copied = file.packed_blocks(read, view.id, |packed| add(record(BLOCK, &[packed])));
            if self.unless_lost(copied)?.is_none() {
                add(record(ABANDONED, &[]))?;
            }
        }
        Ok(())
    }
}

/// Unpacks a backup, with its views, onto a volume that holds no store.
pub fn restore(backup: impl Read, volume: &Volume) -> Result<(), OpenError> {
    let stream_id = restore_onto(backup, volume)?;
    let file = ViewFile::new(volume.clone(), u64::MAX);
    let imported = import(&file, stream_id);
    file.close();
    imported.map_err(|error| OpenError::Refused(format!("the stream is restored, but its views are not yet: {error}")))
}

/// Replaces `views.redb` with the views that a restore has unpacked, if there are any. After a crash it is done again.
pub(super) fn import(file: &ViewFile, stream_id: StreamId) -> SqlResult {
    let volume = file.volume();
    if !volume.holds(RESTORED_VIEWS) {
        return Ok(());
    }
    let records = volume.open(RESTORED_VIEWS).map_err(TableError::Io)?;
    file.remove().map_err(TableError::Io)?;
    let imported = file.commit(|writer| import_records(&records, writer, stream_id));
    if file.is_damaged() {
        file.remove().and_then(|()| volume.quarantine(RESTORED_VIEWS)).map_err(TableError::Io)?;
    }
    imported?;
    // The new file's name is durable before the records go.
    let removed = volume.sync_folder().and_then(|()| volume.remove(RESTORED_VIEWS));
    Ok(removed.and_then(|()| volume.sync_folder()).map_err(TableError::Io)?)
}

fn import_records(records: &Handle, writer: &mut FileWriter<'_>, stream_id: StreamId) -> FileResult<()> {
    let size = records.size()?;
    let mut position = 0;
    let mut id = None;
    while position < size {
        let length = u64::from_le_bytes(Input(&records.read_or_zeros(position, 8)?).array()?);
        let bytes = records.read_or_zeros(position + 8, length.min(size - position))?;
        position += 8 + bytes.len() as u64;
        let mut input = checked(&bytes)?;
        match input.byte()? {
            STATE => {
                let offsets = Vec::<Offset>::get(&mut input)?;
                writer.set_state(*id.insert(view_id(stream_id, &offsets)), input.0.to_vec())?;
            }
            BLOCK => writer.put_block(id.ok_or(Corrupt)?, &block::unpack(input.0)?, input.0)?,
            ABANDONED => writer.drop_view(id.take().ok_or(Corrupt)?)?,
            _ => return Err(Corrupt.into()),
        }
    }
    Ok(())
}
