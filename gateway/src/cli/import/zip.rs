//! Bounds what a workbook's zip expands to, before calamine opens it, which has no such limit.
//!
//! The directory's sizes give a quick refusal. They may lie, so each part is then unpacked once and thrown away.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use flate2::read::DeflateDecoder;

/// Of a format that is read whole, the empty cells between the filled ones among them.
pub const WHOLE_CELLS_MAX: u64 = 4_000_000;
/// Spreadsheets pack to about a tenth.
const RATIO_MAX: u64 = 100;
const BYTES_ALWAYS_ALLOWED: u64 = 32 << 20;
const BYTES_MAX: u64 = 2 << 30;
/// Of all parts but the sheets, which are held in memory.
const HELD_BYTES_MAX: u64 = 128 << 20;
const DIRECTORY_BYTES_MAX: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Xlsx,
    Xlsb,
    Ods,
}

struct Part {
    name: String,
    is_deflated: bool,
    packed_bytes: u64,
    bytes: u64,
    header_start: u64,
}

/// Which kind of workbook the file is, if it stays within the limits.
pub fn check(file: &mut File) -> io::Result<Kind> {
    let parts = directory(file)?;
    let has = |name: &str| parts.iter().any(|part| part.name.eq_ignore_ascii_case(name));
    let kinds = [("xl/workbook.xml", Kind::Xlsx), ("xl/workbook.bin", Kind::Xlsb), ("content.xml", Kind::Ods)];
    let Some((_, kind)) = kinds.into_iter().find(|(name, _)| has(name)) else {
        return Err(io::Error::other("it is a zip archive, and no workbook: unpack it, and import the files in it"));
    };
    let limit = file.metadata()?.len().saturating_mul(RATIO_MAX).clamp(BYTES_ALWAYS_ALLOWED, BYTES_MAX);
    let held = parts.iter().filter(|part| !part.name.starts_with("xl/worksheets/"));
    for (bytes, limit) in
        [(parts.iter().map(|part| part.bytes).sum::<u64>(), limit), (held.map(|part| part.bytes).sum(), HELD_BYTES_MAX)]
    {
        if bytes > limit {
            return Err(too_large(&format!("{} MiB", bytes >> 20), &format!("{} MiB", limit >> 20)));
        }
    }
    for part in &parts {
        let mut content = unpack(file, part)?.take(part.bytes + 1);
        let mut sheets = Vec::new();
        let bytes = match kind == Kind::Ods && part.name.eq_ignore_ascii_case("content.xml") {
            true => io::copy(&mut content, &mut sheets)?,
            false => io::copy(&mut content, &mut io::sink())?,
        };
        if bytes > part.bytes {
            return Err(io::Error::other("the workbook is damaged: a part of it expands past the size that it states"));
        }
        let cells = open_document_cells(&String::from_utf8_lossy(&sheets));
        if cells > WHOLE_CELLS_MAX {
            return Err(too_large(&format!("{cells} cells"), &WHOLE_CELLS_MAX.to_string()));
        }
    }
    Ok(kind)
}

fn too_large(size: &str, limit: &str) -> io::Error {
    io::Error::other(format!("the workbook would expand to {size}, past the limit of {limit}: save the sheet as CSV"))
}

fn damaged() -> io::Error {
    io::Error::other("the workbook is damaged, or cut short")
}

/// A little-endian field.
fn field(bytes: &[u8], at: usize, width: usize) -> io::Result<u64> {
    let field = bytes.get(at..at + width).ok_or_else(damaged)?;
    Ok(field.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn directory(file: &mut File) -> io::Result<Vec<Part>> {
    let tail_start = file.seek(SeekFrom::End(0))?.saturating_sub(DIRECTORY_BYTES_MAX);
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(tail_start))?;
    file.read_to_end(&mut tail)?;
    let end = tail.windows(4).rposition(|mark| mark == b"PK\x05\x06").ok_or_else(damaged)?;
    let start = field(&tail, end + 16, 4)?.checked_sub(tail_start).ok_or_else(damaged)?;
    let mut rest = tail.get(start as usize..end).ok_or_else(damaged)?;
    let mut parts = Vec::new();
    while rest.starts_with(b"PK\x01\x02") {
        let name_end = 46 + field(rest, 28, 2)? as usize;
        let extra_end = name_end + field(rest, 30, 2)? as usize;
        let mut sizes = [field(rest, 24, 4)?, field(rest, 20, 4)?, field(rest, 42, 4)?];
        widen(&mut sizes, rest.get(name_end..extra_end).ok_or_else(damaged)?)?;
        let [bytes, packed_bytes, header_start] = sizes;
        let name = String::from_utf8_lossy(&rest[46..name_end]).replace('\\', "/");
        parts.push(Part {
            name,
            is_deflated: field(rest, 10, 2)? != 0,
            packed_bytes,
            bytes: bytes.min(1 << 44),
            header_start,
        });
        rest = rest.get(extra_end + field(rest, 32, 2)? as usize..).ok_or_else(damaged)?;
    }
    Ok(parts)
}

/// A writer that streams may put the sizes into the ZIP64 field, however small they are.
fn widen(sizes: &mut [u64; 3], mut extra: &[u8]) -> io::Result<()> {
    while extra.len() >= 4 && field(extra, 0, 2)? != 1 {
        extra = extra.get(4 + field(extra, 2, 2)? as usize..).unwrap_or_default();
    }
    for (index, size) in sizes.iter_mut().filter(|size| **size == u64::from(u32::MAX)).enumerate() {
        *size = field(extra, 4 + 8 * index, 8)?;
    }
    Ok(())
}

fn unpack<'a>(file: &'a mut File, part: &Part) -> io::Result<Box<dyn Read + 'a>> {
    let mut header = [0; 30];
    file.seek(SeekFrom::Start(part.header_start))?;
    file.read_exact(&mut header).map_err(|_| damaged())?;
    file.seek_relative((field(&header, 26, 2)? + field(&header, 28, 2)?) as i64)?;
    let packed = BufReader::new(file).take(part.packed_bytes);
    Ok(if part.is_deflated { Box::new(DeflateDecoder::new(packed)) } else { Box::new(packed) })
}

/// How many cells the sheets of an ODS file span, in which one element may stand for a million rows.
fn open_document_cells(content: &str) -> u64 {
    let repeats = |element: &str, attribute: &str| {
        let value = element.split('>').next().and_then(|tag| tag.split_once(attribute)).map(|(_, value)| value);
        value.and_then(|value| value.split(['"', '\'']).nth(1)?.parse().ok()).unwrap_or(1u64)
    };
    let sheet_cells = |sheet: &str| {
        let (mut rows, mut height, mut width) = (0u64, 0, 0);
        for row in sheet.split("<table:table-row").skip(1) {
            rows = rows.saturating_add(repeats(row, "number-rows-repeated"));
            let mut columns = 0u64;
            for cell in row.split("<table:").skip(1) {
                columns = columns.saturating_add(repeats(cell, "number-columns-repeated"));
                let tag = cell.split('>').next().unwrap_or_default();
                if tag.contains("office:") || tag.contains("table:formula") {
                    (height, width) = (rows, columns.max(width));
                }
            }
        }
        height.saturating_mul(width)
    };
    content.split("<table:table ").map(sheet_cells).fold(0, u64::saturating_add)
}
