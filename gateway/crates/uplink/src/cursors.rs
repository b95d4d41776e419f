//! An uplink's cursors: what the far end has acknowledged of each thing that it is sent.

use millrace_model::Offset;
use millrace_store::follow::DurableCursor;
use millrace_store::stream::Cursors;

use crate::settings::{RecordKind, Start, UplinkSettings};

pub struct UplinkCursors {
    pub events: DurableCursor,
    /// Apart from the events', because hourly rows wait their turn and events must not.
    pub hourly: DurableCursor,
    /// Says only that the catalog was sent, as it stood when the uplink joined a stream in its course.
    pub catalog: DurableCursor,
}

impl UplinkCursors {
    /// A new uplink starts at `oldest` or at `newest`, as its settings say.
    pub fn load(file: &Cursors, settings: &UplinkSettings, oldest: Offset, newest: Offset) -> UplinkCursors {
        let load = |suffix: &str| DurableCursor::load(file, format!("uplink/{}/{suffix}", settings.name), newest);
        // Where the cursors were lost, an uplink may only look new, and sending again is better than skipping.
        let starts_now = settings.start == Start::Now && !file.were_lost();
        let events = load("events").or_start_at(if starts_now { newest } else { oldest });
        let mut hourly = load("hourly");
        if settings.sends(RecordKind::Hourly) {
            // Hourly rows outlive the events, so they start before the oldest.
            hourly = hourly.or_start_at(if starts_now { newest } else { 0 });
        }
        UplinkCursors { events, hourly, catalog: load("catalog") }
    }

    /// A crash can fall between two, so the catalog's goes first. An events cursor that had moved without it would
    /// look like a start in mid-stream, and the catalog would be sent again under the offset of an event.
    pub fn in_saving_order(&self) -> [DurableCursor; 3] {
        [self.catalog.clone(), self.hourly.clone(), self.events.clone()]
    }
}
