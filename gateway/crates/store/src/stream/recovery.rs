//! Finding the stream in a folder after any stop. First every file is classified, writing nothing; then it is acted on.
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | a temporary file | a write that never finished, or a spare log | remove |
//! | a segment within the base | an eviction that never finished | remove |
//! | a segment within a wider one | a merge that never finished | remove |
//! | a log that a segment covers | a sealing that never finished | remove; set aside if it was damaged |
//! | a log with no frame | its first commit never finished | remove |
//! | a log | the active one, or one waiting to be sealed | seal |
//! | part of a frame after the last log's last | a torn commit, never acknowledged | cut, keep a copy |
//! | samples beyond the last event | synced for a commit that never finished | cut |
//! | offsets missing within or after a log | damage | seal with a gap, set the log aside |
//! | offsets that no file covers | a lost file | a gap |
//! | a file that cannot be read | nothing yet | fail, so that the caller tries again |
//! | unreadable pages at the end of a log that was given up | commits, perhaps | a gap as wide as they could hold |

use std::cmp::Reverse;
use std::sync::Arc;
use std::{fmt, io};

use millrace_model::{Gap, Offset};
use parking_lot::RwLock;

use super::files::Name;
use super::head::Head;
use super::log::valid_frames;
use super::parts::Parts;
use super::segment::Segment;
use super::waves::cut_uncommitted;
use crate::disk::{Salvaged, Volume};

/// Holds the bytes last cut from a log, in case they were a commit that rotted rather than one that was torn.
const LAST_CUT: &str = "last-cut-tail.bin";
const LAST_CUT_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Leftover(String),
    DamagedLeftover(Name),
    TornTail { log: Name, bytes: usize },
    Damage { file: Name, gap: Gap },
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Finding::Leftover(name) => write!(out, "{name} is left over from unfinished work"),
            Finding::DamagedLeftover(log) => write!(out, "{log} is damaged, and what is sound in it has been sealed"),
            Finding::TornTail { log, bytes } => write!(out, "{log} ends in a torn tail of {bytes} bytes, which is cut"),
            Finding::Damage { file, gap } => {
                write!(out, "{file} is damaged or missing: events {} to {} are lost", gap.first_offset, gap.last_offset)
            }
        }
    }
}

/// What a folder holds of the stream, and what is wrong with it.
#[derive(Debug, Default)]
pub struct Survey {
    pub parts: Parts,
    pub findings: Vec<Finding>,
    /// The torn end of the last log.
    tail: Vec<u8>,
    /// The only waveform file that can hold samples of an unfinished commit.
    newest_waves: Option<Offset>,
}

impl Survey {
    /// Reads the stream that follows `base`. No event beyond `up_to` is taken, valid or not.
    pub fn take(volume: &Volume, files: &[String], base: Offset, up_to: Offset) -> io::Result<Survey> {
        let mut survey = Survey { parts: Parts { after: base, ..Parts::default() }, ..Survey::default() };
        let temporary = files.iter().filter(|name| name.ends_with(Volume::TEMPORARY));
        survey.findings.extend(temporary.cloned().map(Finding::Leftover));
        let mut found: Vec<(Offset, Name)> = Vec::new();
        for name in files.iter().filter_map(|name| Name::parse(name)) {
            if let Name::Segment(after, _) | Name::Log(after) = name {
                found.push((after, name));
            } else if let Name::Waves(number) = name {
                survey.newest_waves = survey.newest_waves.max(Some(number));
            }
        }
        // A segment comes before what it was made from: narrower segments, or a log.
        found.sort_by_key(|&(after, name)| match name {
            Name::Segment(_, last) => (after, Reverse(last)),
            _ => (after, Reverse(0)),
        });

        for (index, &(after, name)) in found.iter().enumerate() {
            if after < survey.parts.last() {
                let sealed = survey.parts.segments.last().filter(|segment| segment.outline.after == after);
                survey.findings.push(match sealed.and_then(|segment| segment.outline.gaps.first()) {
                    Some(_) => Finding::DamagedLeftover(name),
                    None => Finding::Leftover(name.to_string()),
                });
                continue;
            }
            survey.reach(after);
            match name {
                Name::Segment(_, last) => survey.add_segment(Segment::open(volume, after, last)?),
                _ => {
                    let next = found.get(index + 1).map(|(next, _)| *next);
                    survey.add_log(volume, after, next, up_to)?;
                }
            }
        }
        Ok(survey)
    }

    /// Notes that the stream is known to have reached `last`, so that whatever is missing up to there is a gap.
    pub fn reach(&mut self, last: Offset) {
        let after = self.parts.last();
        if after >= last {
            return;
        }
        let file = if let Some(head) = self.parts.heads.last().filter(|head| head.read().outline.last == after) {
            head.write().lose(last);
            Name::Log(head.read().outline.after)
        } else {
            self.add_segment(Segment::lost(after, last));
            Name::Segment(after, last)
        };
        let gap = Gap { first_offset: after + 1, last_offset: last, from: None, to: None };
        self.findings.push(Finding::Damage { file, gap });
    }

    fn add_segment(&mut self, segment: Segment) {
        Arc::make_mut(&mut self.parts.segments).push(Arc::new(segment));
    }

    /// `next` is where the following file begins, if there is one.
    fn add_log(&mut self, volume: &Volume, after: Offset, next: Option<Offset>, up_to: Offset) -> io::Result<()> {
        let log = Name::Log(after);
        let file = volume.open(&log.to_string())?;
        let Salvaged { bytes, unreadable_up_to } = file.salvage(0, file.size()?)?;
        let mut head = Head::new(after);
        let last_wanted = up_to.min(next.unwrap_or(Offset::MAX));
        let tail = valid_frames(&bytes, after, |frame| {
            if frame.after < head.outline.last || frame.last > last_wanted {
                return;
            }
            if frame.after > head.outline.last {
                head.lose(frame.after);
            }
            let decoded = frame.decode(frame.last, |event| head.push(&event));
            if decoded.is_err() && head.outline.last < frame.last {
                head.lose(frame.last);
            }
        });

        let tail_is_unreadable = unreadable_up_to.is_some_and(|end| end > tail.position as u64);
        if tail_is_unreadable && next.is_none() {
            // An event takes at least a byte, so no offset that the tail may have given out is used again.
            let beyond = up_to.min(head.outline.last + (bytes.len() - tail.position) as u64);
            if beyond > head.outline.last {
                head.lose(beyond);
            }
        }
        self.findings.extend(head.outline.gaps.iter().map(|&gap| Finding::Damage { file: log, gap }));
        if next.is_none() && !tail_is_unreadable && !tail.torn.is_empty() {
            self.findings.push(Finding::TornTail { log, bytes: tail.torn.len() });
            self.tail = tail.torn[..tail.torn.len().min(LAST_CUT_BYTES_MAX)].to_vec();
        }
        self.parts.heads.push(Arc::new(RwLock::new(head)));
        Ok(())
    }

    /// Acts on the findings, and seals every log: what was read is written afresh, so it no longer rests on pages
    /// that a failed sync may have left in the cache alone. After an error, [`Survey::parts`] is still fit to read.
    pub fn repair(&mut self, volume: &Volume) -> io::Result<()> {
        // What replaced a leftover must be durable before the leftover goes.
        volume.sync_folder()?;
        for finding in &self.findings {
            match finding {
                Finding::Leftover(name) => volume.remove(name)?,
                Finding::DamagedLeftover(log) => volume.quarantine(&log.to_string())?,
                Finding::TornTail { .. } => tracing::warn!("{finding}"),
                Finding::Damage { .. } => tracing::error!("{finding}"),
            }
        }
        if !self.tail.is_empty() {
            volume.replace(LAST_CUT, &[&self.tail])?;
        }
        while let Some(head) = self.parts.heads.first().cloned() {
            let head = head.read();
            let log = Name::Log(head.outline.after).to_string();
            if head.is_empty() {
                self.parts.heads.remove(0);
            } else {
                self.parts.seal_oldest(Segment::seal(volume, &head)?);
            }
            if head.outline.gaps.is_empty() { volume.remove(&log)? } else { volume.quarantine(&log)? }
        }
        // A commit that has been given up must not come back with the next power cut, least of all without its samples.
        volume.sync_folder()?;
        match (self.newest_waves, self.parts.last()) {
            (Some(number), last) if number >= last => volume.remove(&Name::Waves(number).to_string()),
            (Some(number), last) => cut_uncommitted(volume, number, last),
            (None, _) => Ok(()),
        }
    }
}
