//! An uplink's cursors: what the far end has acknowledged, kept on disk now and then.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::Offset;
use millrace_status::Source;
use millrace_store::query::Reader;
use millrace_store::stream::Cursors;
use parking_lot::Mutex;

use super::record::Lane;
use super::settings::{Cargo, Start, UplinkSettings};

const LANES: [(Lane, &str); 3] = [(Lane::Events, "events"), (Lane::Hourly, "hourly"), (Lane::Catalog, "catalog")];
const LAG_INTERVAL: Duration = Duration::from_millis(500);
/// Each save costs the flash two syncs. What was acknowledged since the last is sent again after a crash.
const SAVE_EVERY_TICKS: u64 = 20;

pub struct Progress {
    cursors: Cursors,
    name: String,
    acknowledged: Mutex<[Option<Offset>; 3]>,
}

impl Progress {
    /// A lane that is new starts at `oldest` or at `newest`.
    pub fn open(cursors: Cursors, settings: &UplinkSettings, oldest: Offset, newest: Offset) -> Progress {
        let progress = Progress { cursors, name: settings.name.clone(), acknowledged: Mutex::default() };
        // Where the cursors were lost, a lane may only look new, and sending again is better than skipping.
        let starts_now = settings.start == Start::Now && !progress.cursors.were_lost();
        let first = |oldest| if starts_now { newest } else { oldest };
        *progress.acknowledged.lock() = LANES.map(|(lane, suffix)| {
            // A cursor beyond the stream's end, which damage can leave, would skip what is written next.
            let saved = progress.cursors.get(&progress.key(suffix)).map(|saved| saved.min(newest));
            saved.or(match lane {
                Lane::Events => Some(first(oldest)),
                Lane::Hourly => settings.sends(Cargo::Hourly).then(|| first(0)),
                Lane::Catalog => None,
            })
        });
        progress
    }

    fn key(&self, suffix: &str) -> String {
        format!("uplink/{}/{suffix}", self.name)
    }

    pub fn get(&self, lane: Lane) -> Option<Offset> {
        self.acknowledged.lock()[lane as usize]
    }

    pub fn advance(&self, lane: Lane, offset: Offset) {
        self.acknowledged.lock()[lane as usize] = Some(offset);
    }

    /// Writes only what has changed.
    pub async fn save(self: &Arc<Self>, source: &Source) {
        let progress = self.clone();
        let saved = tokio::task::spawn_blocking(move || progress.write());
        if let Err(error) = saved.await.unwrap_or_else(|error| Err(io::Error::other(error))) {
            source.error(format!("cannot save the cursor: {error}"));
        }
    }

    /// A crash can fall between two lanes, so the catalog's goes first. An events cursor that had moved without it
    /// would look like a start in mid-stream, and the catalog would be sent again under the offset of an event.
    pub fn write(&self) -> io::Result<()> {
        let acknowledged = *self.acknowledged.lock();
        let mut places = LANES.iter().zip(acknowledged).rev().filter_map(|((_, suffix), at)| Some((suffix, at?)));
        places.try_for_each(|(suffix, offset)| self.cursors.set(&self.key(suffix), offset))
    }

    /// Shows the lag and saves the cursors, also while the far end is down. Never returns.
    pub async fn keep(self: &Arc<Self>, reader: &Reader, source: &Source) {
        for tick in 1.. {
            let offset = self.get(Lane::Events).unwrap_or_default();
            source.gauge("offset", offset);
            if let Ok(newest) = reader.offset() {
                source.gauge("lag", newest.saturating_sub(offset));
            }
            tokio::time::sleep(LAG_INTERVAL).await;
            // Early too, so that a gateway which keeps crashing still gets on.
            if tick % SAVE_EVERY_TICKS == 2 {
                self.save(source).await;
            }
        }
    }
}
