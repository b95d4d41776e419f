//! The active log file: one checksummed frame per commit, written and synced.
//!
//! A sync that makes a file longer also commits the file system's journal, which costs the flash three more pages. So
//! small commits land in room that has been written before: zeros laid ahead of them, or a sealed log used again.
//! What such a log held before lies wholly below its new first offset, which is how a reader knows to pass it over.

use std::io;

use millrace_model::Offset;
use millrace_model::codec::{Corrupt, Decoded, Input, Put};

use super::files::{HEADER_BYTES, Name, header};
use super::frame::Frame;
use crate::disk::{Handle, PAGE_BYTES, Volume};

const FRAME_HEADER_BYTES: usize = 24;
/// Zeros are laid as far ahead as the log is long, up to this.
const ZEROS_AHEAD_MAX: u64 = 64 << 10;
/// A sealed log that waits to be used again. Recovery removes it, as it does any temporary file.
const SPARE: &str = "spare-log.tmp";

#[derive(Debug)]
pub struct Log {
    file: Handle,
    /// Where the last frame ends.
    bytes: u64,
    file_bytes: u64,
}

impl Log {
    /// Starts the file that will hold the events after `after`.
    pub fn create(volume: &Volume, after: Offset) -> io::Result<Log> {
        let name = Name::Log(after).to_string();
        let file = if volume.holds(SPARE) {
            volume.rename(SPARE, &name)?;
            volume.open(&name)?
        } else {
            let file = volume.create(&name)?;
            file.write_at(0, &header())?;
            file
        };
        volume.sync_folder()?;
        Ok(Log { bytes: HEADER_BYTES as u64, file_bytes: file.size()?, file })
    }

    /// Keeps the file of a log for a later one. Every frame in it must have been sealed.
    pub fn recycle(volume: &Volume, after: Offset) -> io::Result<()> {
        let name = Name::Log(after).to_string();
        if volume.holds(SPARE) { volume.remove(&name) } else { volume.rename(&name, SPARE) }
    }

    /// Gives back the room that [`Log::recycle`] kept. No writer may be running.
    pub fn remove_spare(volume: &Volume) -> io::Result<()> {
        if volume.holds(SPARE) { volume.remove(SPARE) } else { Ok(()) }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The commit: when this returns, the frame is durable.
    pub fn append(&mut self, frame: &Frame) -> io::Result<()> {
        debug_assert!(frame.last > frame.after, "recovery takes a frame without events for damage");
        let frame_bytes = (FRAME_HEADER_BYTES + frame.payload.len()) as u64;
        let is_small = frame_bytes <= PAGE_BYTES;
        // Across the end of a page, a small frame would cost two.
        let next_page = self.bytes.next_multiple_of(PAGE_BYTES);
        let position = if is_small && self.bytes + frame_bytes > next_page { next_page } else { self.bytes };
        let end = position + frame_bytes;

        let mut bytes = Vec::with_capacity(frame_bytes as usize);
        bytes.raw(&u32::try_from(frame.payload.len()).map_err(io::Error::other)?.to_le_bytes());
        bytes.raw(&((frame.last - frame.after) as u32).to_le_bytes());
        bytes.raw(&frame.after.to_le_bytes());
        bytes.raw(&crc32fast::hash(&frame.payload).to_le_bytes());
        let checksum = header_checksum(&bytes, position);
        bytes.raw(&checksum.to_le_bytes());
        bytes.raw(&frame.payload);
        // Zeros ahead of large frames would cost more than the journal does.
        if is_small && end > self.file_bytes {
            let zeros_end = (end + position.min(ZEROS_AHEAD_MAX)).next_multiple_of(PAGE_BYTES);
            bytes.resize((zeros_end - position) as usize, 0);
        }
        self.file.write_at(position, &bytes)?;
        self.file.sync()?;
        self.bytes = end;
        self.file_bytes = self.file_bytes.max(position + bytes.len() as u64);
        Ok(())
    }
}

/// It covers the frame's position, so that a frame-like run of bytes inside a payload is not taken for a frame.
fn header_checksum(fields: &[u8], position: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&position.to_le_bytes());
    hasher.update(fields);
    hasher.finalize()
}

struct FrameHeader {
    payload_bytes: usize,
    after: Offset,
    last: Offset,
    payload_checksum: u32,
}

fn header_at(file: &[u8], position: usize) -> Decoded<FrameHeader> {
    let mut input = Input(file.get(position..).ok_or(Corrupt)?);
    let fields = input.raw(FRAME_HEADER_BYTES - 4)?;
    let checksum = u32::from_le_bytes(input.array()?);
    let mut input = Input(fields);
    let payload_bytes = u32::from_le_bytes(input.array()?) as usize;
    let count = u32::from_le_bytes(input.array()?);
    let after = u64::from_le_bytes(input.array()?);
    let payload_checksum = u32::from_le_bytes(input.array()?);
    if count == 0 || after >> 53 != 0 || checksum != header_checksum(fields, position as u64) {
        return Err(Corrupt);
    }
    Ok(FrameHeader { payload_bytes, after, last: after + u64::from(count), payload_checksum })
}

fn frame_at(file: &[u8], position: usize) -> Decoded<Frame> {
    let FrameHeader { payload_bytes, after, last, payload_checksum } = header_at(file, position)?;
    let payload = Input(&file[position + FRAME_HEADER_BYTES..]).raw(payload_bytes)?;
    if crc32fast::hash(payload) != payload_checksum {
        return Err(Corrupt);
    }
    Ok(Frame { after, last, payload: payload.to_vec() })
}

/// What follows a log's last valid frame.
pub(super) struct Tail<'a> {
    pub position: usize,
    /// What there is of a commit that was torn or has rotted; empty if there is no sign of one.
    pub torn: &'a [u8],
}

/// Visits every frame whose checksums hold, of the log that begins after `after`, and steps over all else.
pub(super) fn valid_frames(file: &[u8], after: Offset, mut visit: impl FnMut(Frame)) -> Tail<'_> {
    let mut position = HEADER_BYTES.min(file.len());
    let mut end = position;
    let mut is_recycled = false;
    while position < file.len() {
        match frame_at(file, position) {
            Ok(frame) => {
                position += FRAME_HEADER_BYTES + frame.payload.len();
                if frame.after < after {
                    is_recycled = true;
                } else {
                    end = position;
                    visit(frame);
                }
            }
            Err(Corrupt) => {
                // A frame's first four bytes are its size, which is not zero.
                let zeros = file[position..].iter().take_while(|&&byte| byte == 0).count();
                position += zeros.saturating_sub(3).max(1);
            }
        }
    }
    let torn = if is_recycled { torn_frame(file, end, after) } else { without_last_zeros(&file[end..]) };
    Tail { position: end, torn }
}

/// Among the remains of an earlier log, only its header gives a torn frame away.
fn torn_frame(file: &[u8], end: usize, after: Offset) -> &[u8] {
    for position in [end, end.next_multiple_of(PAGE_BYTES as usize)] {
        if let Some(header) = header_at(file, position).ok().filter(|header| header.after >= after) {
            let rest = &file[position..];
            return &rest[..rest.len().min(header.payload_bytes.saturating_add(FRAME_HEADER_BYTES))];
        }
    }
    &[]
}

fn without_last_zeros(bytes: &[u8]) -> &[u8] {
    let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    &bytes[..end]
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::disk::SimulatedDisk;

    fn volume() -> Volume {
        Volume::new(Arc::new(SimulatedDisk::new(0, u64::MAX)))
    }

    /// Writes a log of one event a frame, and returns the frames.
    fn write_log(volume: &Volume, after: Offset, sizes: impl IntoIterator<Item = usize>) -> Vec<Frame> {
        let frame = |(bytes, after): (usize, Offset)| Frame { after, last: after + 1, payload: vec![7; bytes] };
        let frames: Vec<Frame> = sizes.into_iter().zip(after..).map(frame).collect();
        let mut log = Log::create(volume, after).unwrap();
        for frame in &frames {
            log.append(frame).unwrap();
        }
        frames
    }

    fn bytes_of(volume: &Volume, after: Offset) -> Vec<u8> {
        volume.read(&Name::Log(after).to_string()).unwrap().unwrap()
    }

    #[test]
    fn frames_of_any_size_come_back_from_a_new_log_and_from_a_recycled_one() {
        let volume = volume();
        let mut random = fastrand::Rng::with_seed(1);
        let mut after = 0;
        for count in [60, 20, 1, 0, 90, 5] {
            // Sizes that begin with zero bytes, fill a page exactly, or just fail to.
            let sizes = [1, 40, 256, 1300, 4071, 4072, 4073, 9000, 65_536];
            let written = write_log(&volume, after, (0..count).map(|_| sizes[random.usize(..sizes.len())]));
            let mut found = Vec::new();
            let bytes = bytes_of(&volume, after);
            let tail = valid_frames(&bytes, after, |frame| found.push(frame));
            assert!(found == written, "after {after}");
            assert_eq!(tail.torn.len(), 0, "after {after}");
            Log::recycle(&volume, after).unwrap();
            after += count;
        }
    }

    #[test]
    fn a_torn_frame_is_told_from_zeros_and_from_an_earlier_log() {
        let volume = volume();
        for (after, count) in [(0, 30), (30, 5), (35, 6)] {
            write_log(&volume, after, vec![1500; count]);
            let mut bytes = bytes_of(&volume, after);
            let end = valid_frames(&bytes, after, drop).position;
            bytes[end - 100] ^= 1;
            let mut found = 0;
            let tail = valid_frames(&bytes, after, |_| found += 1);
            assert_eq!((found, tail.torn.len()), (count - 1, 1524), "after {after}");
            Log::recycle(&volume, after).unwrap();
        }
    }

    #[test]
    fn a_small_commit_costs_one_page_in_a_recycled_log_and_little_more_in_a_new_one() {
        let volume = volume();
        let pages_for_500 = |after| {
            let before = volume.bytes_written();
            write_log(&volume, after, vec![600; 500]);
            Log::recycle(&volume, after).unwrap();
            (volume.bytes_written() - before) / PAGE_BYTES
        };
        assert!((500..700).contains(&pages_for_500(0)));
        assert!((500..520).contains(&pages_for_500(500)));
    }
}
