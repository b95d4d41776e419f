//! Puts a past window together again from stored blocks, as the signal thread cut it.
//!
//! Windows are not stored. The time of a window's features says where it began, and the same joiner does the rest.

use std::sync::Arc;
use std::time::Duration;

use millrace_derive::RMS;
use millrace_derive::vibration::{Joiner, Window};
use millrace_model::{Reading, Selector, SensorInfo, Span, Time};

use super::{Page, Queried, Reader};

/// How far back to look for a pinned block, once the readings that would point to it are gone.
const PINNED_REACH: Duration = Duration::from_secs(60);

pub enum PastWindow {
    Found(Arc<SensorInfo>, Window),
    /// Its samples are evicted or damaged.
    Gone(Time),
    Missing,
}

impl Reader {
    /// One sensor's reading as of a time.
    pub fn reading_at(&self, sensor: &str, at: Time) -> Queried<Option<Reading>> {
        let answer = self.snapshot(&Selector::one(sensor), Some(at), None)?;
        Ok(answer.rows.first().map(|row| row.reading))
    }

    /// The window that holds `at`, or the last before it. `length` is that of a full one.
    pub fn window(&self, sensor: &str, at: Time, length: Duration) -> Queried<PastWindow> {
        let Some(last_block) = self.block_start(sensor, at)? else { return Ok(PastWindow::Missing) };
        // A window's features are timed at its first sample. One that never got any starts with a block.
        let features = self.reading_at(&format!("{sensor}/{RMS}"), at)?.map(|reading| reading.time);
        let start = features.filter(|start| last_block.since(*start) < 2 * length).unwrap_or(last_block);
        let first_block = self.block_start(sensor, start)?.unwrap_or(last_block);

        let selector = Selector::one(sensor);
        let span = Span { min: first_block, max: start.plus(2 * length) };
        let mut joiner = Joiner::default();
        let mut page = Page::default();
        let mut info = None;
        loop {
            let answer = self.waveform(&selector, span, &page)?;
            for row in answer.rows {
                let block = row.block;
                let Some(samples) = row.samples else {
                    let found = info.zip(joiner.end()).map(|(info, window)| PastWindow::Found(info, window));
                    return Ok(found.unwrap_or(PastWindow::Gone(start)));
                };
                let samples = samples.scaled(block.scale);
                let rate_hz = block.sample_rate_hz;
                // The first block may begin before the window does.
                let early = (start.since(block.time).as_secs_f64() * rate_hz).round() as usize;
                let skipped = early.min(samples.len());
                let mut complete = None;
                joiner.push(block.time.max(start), rate_hz, &samples[skipped..], length, |window| {
                    complete.get_or_insert(window);
                });
                if let Some(window) = complete {
                    return Ok(PastWindow::Found(row.sensor, window));
                }
                info = Some(row.sensor);
            }
            if answer.next.is_none() {
                let found = info.zip(joiner.end()).map(|(info, window)| PastWindow::Found(info, window));
                return Ok(found.unwrap_or(PastWindow::Missing));
            }
            page = Page::new(None, answer.next);
        }
    }

    /// Of the last block that starts at or before `at`. Every block leaves a reading there.
    fn block_start(&self, sensor: &str, at: Time) -> Queried<Option<Time>> {
        if let Some(reading) = self.reading_at(sensor, at)? {
            return Ok(Some(reading.time));
        }
        let span = Span { min: at.minus(PINNED_REACH), max: at };
        let blocks = self.waveform(&Selector::one(sensor), span, &Page::default())?;
        Ok(blocks.rows.last().map(|row| row.block.time))
    }
}
