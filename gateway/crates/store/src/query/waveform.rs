//! Waveform blocks with their samples, from the waveform files or from what pins have kept.

use std::collections::{BTreeMap, HashMap};

use millrace_model::{Gap, Samples, Selector, SensorId, Span, WaveBlock};

use super::{Answer, Page, Queried, Reader, WaveformRow};
use crate::stream::files::Name;
use crate::stream::{StoredSamples, Visitor, WaveReader};

/// A page ends early once it holds this many samples.
const PAGE_SAMPLES_MAX: usize = 2 << 20;

impl Reader {
    /// The blocks that start in `span`.
    pub fn waveform(&self, selector: &Selector, span: Span, page: &Page) -> Queried<Answer<WaveformRow>> {
        self.retrying(|| {
            let selection = self.select(selector)?;
            let state = self.state()?;
            let mut snapshot = self.read_snapshot_of(&state, selection.rows(&state.tables));
            let kept: Vec<_> = state.waves.pinned.iter().filter(|kept| kept.may_overlap(span)).cloned().collect();
            drop(state);

            let ids: Vec<SensorId> = snapshot.sensors.iter().map(|(sensor, _)| sensor.id).collect();
            let mut pinned: HashMap<SensorId, BTreeMap<u64, WaveBlock>> =
                ids.iter().map(|id| (*id, BTreeMap::new())).collect();
            for file in &kept {
                for (sensor, block) in file.blocks(&self.shared_state.volume)? {
                    if let Some(blocks) = pinned.get_mut(&sensor).filter(|_| span.contains(block.time)) {
                        blocks.insert(block.offset, block);
                    }
                }
            }
            let found = snapshot.page::<WaveBlock>(span, page, |index, first| {
                let blocks = pinned[&ids[index]].values().filter(|block| first.keeps(block.offset, block.time));
                let blocks: Vec<WaveBlock> = blocks.copied().collect();
                first.visit(&blocks);
            })?;

            let mut answer = snapshot.answer(Vec::new(), span);
            for file in kept.iter().filter(|file| self.shared_state.volume.is_given_up(&file.name().to_string())) {
                // Its index may be what cannot be read, so nothing tells which blocks are missing.
                Gap::new(file.number + 1, snapshot.offset, Span::ALL).add_to(&mut answer.gaps);
            }
            let (mut files, mut samples_held, mut limit) = (WaveReader::new(&self.shared_state.volume), 0, page.limit);
            for (index, block) in found {
                let sensor = snapshot.sensors[index].0.clone();
                if answer.rows.len() == limit || samples_held >= PAGE_SAMPLES_MAX {
                    limit = answer.rows.len();
                    answer.rows.push(WaveformRow { sensor, block, samples: None });
                    break;
                }
                let stored = match pinned[&sensor.id].get(&block.offset) {
                    Some(copy) => files.read(Name::PinnedFile(copy.location.file), copy)?,
                    None => files.read(Name::Waves(block.location.file), &block)?,
                };
                if stored == StoredSamples::Damaged {
                    Gap::new(block.offset, block.offset, Span { min: block.time, max: block.end() })
                        .add_to(&mut answer.gaps);
                }
                let samples = stored.into_samples();
                samples_held += samples.as_ref().map_or(0, Samples::len);
                answer.rows.push(WaveformRow { sensor, block, samples });
            }
            answer.cut(limit, |row| (&row.sensor.name, row.block.time, row.block.offset));
            Ok(answer)
        })
    }

    /// The samples of a block from the stream, unless they are evicted or damaged.
    pub fn samples(&self, block: &WaveBlock) -> Queried<Option<Samples>> {
        Ok(WaveReader::new(&self.shared_state.volume).read(Name::Waves(block.location.file), block)?.into_samples())
    }
}
