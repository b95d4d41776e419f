//! A consumer's cursor: it moves in memory with each acknowledgement, and reaches the disk when it is written.

use std::io;
use std::sync::Arc;

use millrace_model::Offset;
use millrace_status::Source;
use parking_lot::Mutex;

use crate::engine::Outlet;
use crate::query::{Queried, Reader};
use crate::stream::Cursors;

/// The offset up to which a consumer has finished. Clones share it, so one task can read while another acknowledges.
#[derive(Clone, Debug)]
pub struct DurableCursor(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    acknowledged: Mutex<Option<Offset>>,
    /// Held during a write, so that a slow one cannot put an older offset over a newer.
    writing: Mutex<()>,
}

impl DurableCursor {
    /// The cursor that `file` has under `name`, if any. `newest` is the end of the stream.
    pub fn load(file: &Cursors, name: String, newest: Offset) -> DurableCursor {
        // A cursor beyond the stream's end, which damage can leave, would skip what is written next.
        let saved = file.get(&name).map(|saved| saved.min(newest));
        DurableCursor(Arc::new(Inner { name, acknowledged: Mutex::new(saved), writing: Mutex::new(()) }))
    }

    /// Gives a consumer that has no cursor yet its start.
    pub fn or_start_at(self, offset: Offset) -> DurableCursor {
        self.0.acknowledged.lock().get_or_insert(offset);
        self
    }

    /// `None` if it was never saved, started or acknowledged.
    pub fn get(&self) -> Option<Offset> {
        *self.0.acknowledged.lock()
    }

    /// Says that nothing up to `offset` need be delivered again.
    pub fn acknowledge(&self, offset: Offset) {
        *self.0.acknowledged.lock() = Some(offset);
    }

    /// Sets the source's `lag`: the events that are not yet acknowledged.
    pub fn show_lag(&self, reader: &Reader, source: &Source) -> Queried<()> {
        let acknowledged = self.get().unwrap_or_default();
        source.gauge("lag", reader.offset()?.saturating_sub(acknowledged));
        Ok(())
    }

    /// Writes the cursors that have moved, in the order given. A crash can fall between two. It blocks on the disk.
    pub fn write_all(cursors: &[DurableCursor], file: &Cursors) -> io::Result<()> {
        for cursor in cursors {
            let _writing = cursor.0.writing.lock();
            if let Some(offset) = cursor.get() {
                file.set(&cursor.0.name, offset)?;
            }
        }
        Ok(())
    }
}

/// Starts a new consumer at the present, so that it misses nothing between now and its first read.
///
/// It does nothing while the store is failing, nor if the cursors were lost: then the consumer may only look new.
pub async fn register_cursor(outlet: &Outlet, name: String) -> io::Result<()> {
    let Ok(file) = outlet.cursors() else { return Ok(()) };
    if file.were_lost() || file.get(&name).is_some() {
        return Ok(());
    }
    let present = outlet.reader().offset().map_err(io::Error::other)?;
    change_file(outlet, move |file| file.set(&name, present)).await
}

/// Forgets the cursors whose names start with `prefix`, but for those in `in_use`.
pub async fn forget_cursors(outlet: &Outlet, prefix: &'static str, in_use: Vec<String>) -> io::Result<()> {
    let stays = move |name: &str| !name.starts_with(prefix) || in_use.iter().any(|used| used == name);
    change_file(outlet, |file| file.retain(stays)).await
}

/// Runs `change` off the async threads. The file is fetched each time, since a recovery replaces it.
pub(super) async fn change_file(
    outlet: &Outlet,
    change: impl FnOnce(&Cursors) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let file = outlet.cursors().map_err(io::Error::other)?;
    tokio::task::spawn_blocking(move || change(&file)).await?
}
