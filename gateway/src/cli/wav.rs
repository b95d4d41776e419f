//! The WAV container, for import and export.
//!
//! hound reads neither 64-bit samples nor the chunks that say when a recording was made, so the few fields are
//! handled here. The tests hold this file against hound.

use std::io::{self, Read, Seek, SeekFrom, Write};

use millrace_decode::point::Type;
use millrace_model::Time;
use serde::{Deserialize, Serialize};

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;
const NOTES_ID: &[u8; 4] = b"mlrc";
const NOTES_BYTES_MAX: u64 = 64 << 20;

/// What WAV has no field for, as JSON in a chunk that other programs pass over.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    pub sensor: String,
    pub unit: Option<String>,
    pub scale: f64,
    pub sample_rate_hz: f64,
    /// Each block's time and number of samples.
    pub blocks: Vec<(Time, u32)>,
}

pub struct Header {
    pub kind: Type,
    pub channels: usize,
    pub sample_rate_hz: u32,
    pub data_start: u64,
    pub data_bytes: u64,
    /// The file ends before its samples do.
    pub is_cut_short: bool,
    pub notes: Option<Notes>,
    /// From a broadcast WAV: the local date and time at which it was begun.
    pub origination: Option<String>,
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

impl Header {
    pub fn read(mut file: impl Read + Seek) -> io::Result<Header> {
        let file_bytes = file.seek(SeekFrom::End(0))?;
        let mut bytes_at = |start: u64, count: u64| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(start))?;
            file.by_ref().take(count).read_to_end(&mut bytes).map(|_| bytes)
        };
        let opening = bytes_at(0, 12)?;
        if !matches!((opening.get(..4), opening.get(8..)), (Some(b"RIFF" | b"RF64" | b"BW64"), Some(b"WAVE"))) {
            return Err(invalid("this is not a little-endian RIFF WAVE file"));
        }
        let mut format = None;
        let mut data = None;
        let mut notes = None;
        let mut origination = None;
        let mut long_data_bytes = None;
        let mut at = 12;
        while let [a, b, c, d, s0, s1, s2, s3] = bytes_at(at, 8)?[..] {
            let start = at + 8;
            let mut size = u64::from(u32::from_le_bytes([s0, s1, s2, s3]));
            match &[a, b, c, d] {
                b"fmt " => format = Some(read_format(&bytes_at(start, size.min(40))?)?),
                // RF64 keeps here the sizes that 32 bits cannot hold.
                b"ds64" => long_data_bytes = bytes_at(start + 8, 8)?.try_into().ok().map(u64::from_le_bytes),
                b"data" if data.is_none() => {
                    size =
                        long_data_bytes.filter(|_| size == u64::from(u32::MAX)).map_or(size, |long| long.min(1 << 60));
                    // A recorder that streams, or lost power, never wrote the size.
                    size = if size == 0 || size == u64::from(u32::MAX) { file_bytes - start } else { size };
                    data = Some((start, size));
                }
                b"bext" if size >= 338 => {
                    let stamp = String::from_utf8_lossy(&bytes_at(start + 320, 18)?).into_owned();
                    let digits: String = stamp.chars().filter(char::is_ascii_digit).collect();
                    origination = (digits.len() == 14 && digits.starts_with("20")).then_some(digits);
                }
                NOTES_ID => notes = serde_json::from_slice(&bytes_at(start, size.min(NOTES_BYTES_MAX))?).ok(),
                [0, 0, 0, 0] => break,
                _ => {}
            }
            at = (start + size + size % 2).min(file_bytes);
        }
        let (kind, channels, sample_rate_hz) = format.ok_or_else(|| invalid("the WAV file has no `fmt` chunk"))?;
        let (data_start, declared_bytes) = data.ok_or_else(|| invalid("the WAV file has no samples"))?;
        let data_bytes = declared_bytes.min(file_bytes - data_start);
        let is_cut_short = data_bytes < declared_bytes;
        Ok(Header { kind, channels, sample_rate_hz, data_start, data_bytes, is_cut_short, notes, origination })
    }
}

fn read_format(chunk: &[u8]) -> io::Result<(Type, usize, u32)> {
    let word = |at: usize| chunk.get(at..at + 2).map_or(0, |bytes| u16::from_le_bytes([bytes[0], bytes[1]]));
    let code = if word(0) == EXTENSIBLE { word(24) } else { word(0) };
    let channels = word(2);
    let sample_rate_hz = u32::from(word(4)) | u32::from(word(6)) << 16;
    if !(1..=256).contains(&channels) || sample_rate_hz == 0 {
        return Err(invalid(format!("{channels} channels at {sample_rate_hz} Hz: expected 1 to 256, at 1 Hz or more")));
    }
    let kind = match (code, word(12) / channels) {
        (PCM, 1) => Type::U8,
        (PCM, 2) => Type::I16,
        (PCM, 3) => Type::I24,
        (PCM, 4) => Type::I32,
        (FLOAT, 4) => Type::F32,
        (FLOAT, 8) => Type::F64,
        _ => return Err(invalid(format!("its samples (format {code}, {} bits) are not PCM or floats", word(14)))),
    };
    Ok((kind, channels.into(), sample_rate_hz))
}

/// Writes one channel of `kind`, which is I16, I32, F32 or F64. `next_sample` is called as often as the notes say.
pub fn write(
    mut out: impl Write,
    kind: Type,
    notes: &Notes,
    mut next_sample: impl FnMut() -> io::Result<f64>,
) -> io::Result<()> {
    let mut text = serde_json::to_vec(notes)?;
    text.resize(text.len().next_multiple_of(2), b' ');
    let count = notes.blocks.iter().map(|&(_, count)| u64::from(count)).sum::<u64>();
    let width = kind.bytes() as u16;
    let data_bytes = count * u64::from(width);
    let riff_bytes = u32::try_from(44 + data_bytes + text.len() as u64);
    let riff_bytes = riff_bytes.map_err(|_| invalid("a WAV file holds at most 4 GiB: narrow --from and --to"))?;
    let rate = (notes.sample_rate_hz.round() as u32).max(1);
    let header: [&[u8]; 12] = [
        b"RIFF",
        &riff_bytes.to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        &(if kind.is_float() { FLOAT } else { PCM }).to_le_bytes(),
        &1u16.to_le_bytes(),
        &rate.to_le_bytes(),
        &rate.saturating_mul(width.into()).to_le_bytes(),
        &width.to_le_bytes(),
        &(width * 8).to_le_bytes(),
        b"data",
        &(data_bytes as u32).to_le_bytes(),
    ];
    out.write_all(&header.concat())?;
    for _ in 0..count {
        let sample = next_sample()?;
        match kind {
            Type::I16 => out.write_all(&(sample as i16).to_le_bytes()),
            Type::I32 => out.write_all(&(sample as i32).to_le_bytes()),
            Type::F32 => out.write_all(&(sample as f32).to_le_bytes()),
            _ => out.write_all(&sample.to_le_bytes()),
        }?;
    }
    out.write_all(&[NOTES_ID, &(text.len() as u32).to_le_bytes(), &text[..]].concat())
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn written(kind: Type) -> Vec<u8> {
        let blocks = vec![(Time(5), 3)];
        let notes = Notes { sensor: "a".to_owned(), unit: None, scale: 0.5, sample_rate_hz: 799.6, blocks };
        let (mut bytes, mut samples) = (Vec::new(), [1.0, -2.0, 300.0].into_iter());
        write(&mut bytes, kind, &notes, || Ok(samples.next().unwrap())).unwrap();
        bytes
    }

    #[test]
    fn hound_reads_what_is_written() {
        for kind in [Type::I16, Type::I32] {
            let reader = hound::WavReader::new(Cursor::new(written(kind))).unwrap();
            assert_eq!((reader.spec().sample_rate, reader.spec().bits_per_sample), (800, kind.bytes() as u16 * 8));
            assert_eq!(Vec::from_iter(reader.into_samples::<i32>().flatten()), [1, -2, 300]);
        }
        let reader = hound::WavReader::new(Cursor::new(written(Type::F32))).unwrap();
        assert_eq!(Vec::from_iter(reader.into_samples::<f32>().flatten()), [1.0, -2.0, 300.0]);
    }

    #[test]
    fn a_damaged_header_is_an_error_or_stays_inside_the_file() {
        let (mut rng, intact) = (fastrand::Rng::with_seed(1), written(Type::I16));
        assert_eq!(Header::read(Cursor::new(&intact)).unwrap().notes.unwrap().sample_rate_hz, 799.6);
        for _ in 0..20_000 {
            let mut bytes = intact[..rng.usize(1..=intact.len())].to_vec();
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..bytes.len().min(60));
                bytes[at] = rng.choice([0, 1, 3, 255, rng.clone().u8(..)]).unwrap();
            }
            if let Ok(header) = Header::read(Cursor::new(&bytes)) {
                assert!(header.data_start + header.data_bytes <= bytes.len() as u64 && header.channels > 0);
            }
        }
    }
}
