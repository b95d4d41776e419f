//! Tells a file's format from its content, and names the formats that cannot be imported.

use std::io::{self, Read};

use millrace_decode::recording::{lvm, uff};
use millrace_decode::text::Lines;

use super::Input;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Parquet,
    #[value(alias = "xlsx", alias = "xls", alias = "ods")]
    Workbook,
    Wav,
    Lvm,
    #[value(alias = "unv")]
    Uff,
}

pub const ZIP: &[u8] = b"PK\x03\x04";
const COMPOUND_FILE: &[u8] = b"\xD0\xCF\x11\xE0";

/// How a file starts, and what it then is.
const REFUSED: [(&[u8], &str); 22] = [
    (b"TDSm", "a TDMS file"),
    (b"TDSh", "the index of a TDMS file"),
    (b"MATLAB 5.0 MAT", "a MATLAB MAT file"),
    (b"MATLAB 7.3 MAT", "a MATLAB MAT file"),
    (b"\x89HDF", "an HDF5 file"),
    (b"CDF\x01", "a NetCDF file"),
    (b"CDF\x02", "a NetCDF file"),
    (b"MDF     ", "an ASAM MDF file"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"ARROW1", "an Arrow or Feather file"),
    (b"SQLite format 3", "an SQLite database"),
    (b"\"TOB", "a Campbell Scientific binary table (TOB)"),
    (b"\x1A\x45\xDF\xA3", "an EBML file, such as enDAQ's IDE"),
    (b"%PDF", "a PDF document"),
    (b"fLaC", "a FLAC recording"),
    (b"OggS", "an Ogg recording"),
    (b"ID3\x03", "an MP3 recording"),
    (b"ID3\x04", "an MP3 recording"),
    (b"7z\xBC\xAF", "a 7-Zip archive"),
    (b"Rar!\x1A", "a RAR archive"),
    (b"\x89PNG", "a PNG picture"),
    (b"\xFF\xD8\xFF", "a JPEG picture"),
];
/// With the program that unpacks it to a pipe.
const COMPRESSED: [(&[u8], &str); 4] =
    [(b"\x1F\x8B", "zcat"), (b"BZh91AY", "bzcat"), (b"\xFD7zXZ", "xzcat"), (b"\x28\xB5\x2F\xFD", "zstdcat")];

pub fn detect(input: &Input<'_>) -> io::Result<Format> {
    let mut magic = Vec::new();
    input.rewound()?.take(16).read_to_end(&mut magic)?;
    let refuse = |what: &str| {
        Err(io::Error::other(format!("it is {what}, which cannot be imported: save its data as CSV, Parquet or WAV")))
    };
    if magic.is_empty() {
        return Err(io::Error::other("it is empty"));
    } else if let Some((_, what)) = REFUSED.iter().find(|(start, _)| magic.starts_with(start)) {
        return refuse(what);
    } else if let Some((_, program)) = COMPRESSED.iter().find(|(start, _)| magic.starts_with(start)) {
        return Err(io::Error::other(format!(
            "it is compressed: pipe it in, as in `{program} FILE | millrace import -`"
        )));
    }
    let mut lines = Lines::new(input.rewound()?, None, 0)?;
    let text = lines.peek(512)?;
    let text = &text[..text.len().min(512)];
    let opening = Vec::from_iter(text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2));
    let has_extension =
        |ends: &[&str]| ends.iter().any(|end| input.path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end)));
    // A logger that lost power leaves zero bytes in its text, so those say nothing.
    let is_binary = text.iter().filter(|byte| matches!(byte, 1..=8 | 14..=25 | 28..=30)).count() * 50 > text.len();
    let is_markup = ["<?xml", "<html", "<!doctype", "<table"].iter().any(|tag| {
        text.trim_ascii_start().get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()))
    });
    match magic.get(..4).unwrap_or_default() {
        b"RIFF" | b"RF64" | b"BW64" | b"RIFX" => Ok(Format::Wav),
        b"PAR1" => Ok(Format::Parquet),
        ZIP | COMPOUND_FILE => Ok(Format::Workbook),
        _ if text.trim_ascii_start().starts_with(lvm::MAGIC) => Ok(Format::Lvm),
        _ if uff::is_uff(text) => Ok(Format::Uff),
        // The oldest MAT files start with no mark.
        _ if has_extension(&["mat"]) && magic.contains(&0) => refuse("a MATLAB MAT file"),
        _ if is_binary => refuse("a binary file of an unknown kind"),
        _ if is_markup => refuse("XML or HTML"),
        _ if matches!(opening[..], [b'{', b'"' | b'}'] | [b'[', b'{' | b']']) => Ok(Format::Jsonl),
        _ if has_extension(&["jsonl", "ndjson", "json"]) => Ok(Format::Jsonl),
        _ => Ok(Format::Csv),
    }
}
