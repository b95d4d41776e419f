//! Waveform blocks with their samples.
//!
//! The stream describes a block and a waveform file holds its samples, so either may be evicted first. A pinned file
//! holds both, and is preferred. A block whose samples are gone is still listed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use millrace_model::{Gap, Offset, Samples, Selector, SensorId, Span, WaveBlock};

use super::{Answer, Page, Queried, Reader, WaveformRow};
use crate::stream::files::Name;
use crate::stream::{PinnedFile, StoredSamples, Visitor, WaveReader};

/// A page ends early once it holds this many samples.
const PAGE_SAMPLES_MAX: usize = 2 << 20;

/// By sensor and offset.
type PinnedBlocks = HashMap<SensorId, BTreeMap<Offset, WaveBlock>>;

impl Reader {
    /// The blocks that start in `span`.
    pub fn waveform(&self, selector: &Selector, span: Span, page: &Page) -> Queried<Answer<WaveformRow>> {
        self.retrying(|| {
            let selection = self.select(selector)?;
            let state = self.state()?;
            let mut snapshot = self.read_snapshot_of(&state, selection.rows(&state.tables));
            let pinned_files: Vec<_> =
                state.waves.pinned.iter().filter(|file| file.may_overlap(span)).cloned().collect();
            drop(state);

            let ids: Vec<SensorId> = snapshot.sensors.iter().map(|(sensor, _)| sensor.id).collect();
            let pinned = self.pinned_blocks(&pinned_files, &ids, span)?;
            let found = snapshot.page::<WaveBlock>(span, page, |index, first| {
                let blocks = pinned[&ids[index]].values().filter(|block| first.keeps(block.offset, block.time));
                let blocks: Vec<WaveBlock> = blocks.copied().collect();
                first.visit(&blocks);
            })?;

            let mut answer = snapshot.answer(Vec::new(), span);
            for file in
                pinned_files.iter().filter(|file| self.shared_state.volume.is_given_up(&file.name().to_string()))
            {
                // Its index may be what cannot be read, so nothing tells which blocks are missing.
                Gap::new(file.number + 1, snapshot.offset, Span::ALL).add_to(&mut answer.gaps);
            }

            let mut files = WaveReader::new(&self.shared_state.volume);
            let mut samples_held = 0;
            let mut limit = page.limit;
            for (index, block) in found {
                let sensor = snapshot.sensors[index].0.clone();
                if answer.rows.len() == limit || samples_held >= PAGE_SAMPLES_MAX {
                    // This row only shows that there is another page, and is cut off below.
                    limit = answer.rows.len();
                    answer.rows.push(WaveformRow { sensor, block, samples: None });
                    break;
                }
                let stored = match pinned[&sensor.id].get(&block.offset) {
                    Some(copy) => files.read(Name::PinnedFile(copy.location.file), copy)?,
                    None => files.read(Name::Waves(block.location.file), &block)?,
                };
                if stored == StoredSamples::Damaged {
                    let times = Span { min: block.time, max: block.end() };
                    Gap::new(block.offset, block.offset, times).add_to(&mut answer.gaps);
                }
                let samples = stored.into_samples();
                samples_held += samples.as_ref().map_or(0, Samples::len);
                answer.rows.push(WaveformRow { sensor, block, samples });
            }
            answer.cut(limit, |row| (&row.sensor.name, row.block.time, row.block.offset));
            Ok(answer)
        })
    }

    /// The blocks in `files` that start in `span`. Each of `sensors` has an entry.
    fn pinned_blocks(&self, files: &[Arc<PinnedFile>], sensors: &[SensorId], span: Span) -> Queried<PinnedBlocks> {
        let mut pinned: PinnedBlocks = sensors.iter().map(|id| (*id, BTreeMap::new())).collect();
        for file in files {
            for (sensor, block) in file.blocks(&self.shared_state.volume)? {
                if span.contains(block.time)
                    && let Some(blocks) = pinned.get_mut(&sensor)
                {
                    blocks.insert(block.offset, block);
                }
            }
        }
        Ok(pinned)
    }

    /// The samples of a block from the stream, unless they are evicted or damaged.
    pub fn samples(&self, block: &WaveBlock) -> Queried<Option<Samples>> {
        let mut files = WaveReader::new(&self.shared_state.volume);
        let stored = files.read(Name::Waves(block.location.file), block)?;
        Ok(stored.into_samples())
    }
}
