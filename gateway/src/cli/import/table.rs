//! CSV and TSV. They are read here and not by the gateway, since only a whole file shows how it is written.

use std::io::Write;

use millrace_decode::csv::{Asker, Options, Table};
use millrace_model::{Batch, Item, NewReading, quote};

use super::{Import, Input, Upload};
use crate::cli::Failure;

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload) -> Result<(), Failure> {
    let Import { delimiter, decimal, encoding, .. } = *flags;
    let sensor = flags.sensor.clone().unwrap_or_default();
    let options = Options { sensor, style: flags.style(), delimiter, decimal, encoding, asked_by: Asker::Command };
    let mut table = Table::open(|| input.rewound(), options).map_err(|why| input.failure(why))?;
    for name in table.text_columns() {
        input.note(&format!("note: the column {} holds text, which gives no readings", quote(name)));
    }
    let mut row = Batch::new();
    while let Some(line) = table.read_row(&mut row).map_err(|why| input.failure(why))? {
        for (item, reading) in row.items().filter_map(|item| Some((item, item.reading()?))) {
            // Writing to memory cannot fail.
            upload.line(line, |out| drop(write_reading(out, item, reading)))?;
        }
        upload.reject_all(std::mem::take(&mut row.receipt));
        row.truncate(0);
    }
    Ok(())
}

fn write_reading(out: &mut Vec<u8>, item: Item<'_>, reading: NewReading) -> std::io::Result<()> {
    out.extend(b"{\"sensor\":");
    serde_json::to_writer(&mut *out, item.sensor())?;
    out.extend(b",\"time\":");
    serde_json::to_writer(&mut *out, &reading.time.map(|time| time.0))?;
    out.extend(b",\"value\":");
    serde_json::to_writer(&mut *out, &reading.value)?;
    if let Some(unit) = item.text().hint().split_terminator('\0').next() {
        out.extend(b",\"unit\":");
        serde_json::to_writer(&mut *out, unit)?;
    }
    if let Some(reason) = reading.quality.reason() {
        write!(out, ",\"quality\":\"{}\",\"reason\":\"{}\"", reading.quality.as_str(), reason.as_str())?;
    }
    out.write_all(b"}")
}
