//! A table in any format. It is read here and not by the gateway, since only a whole file shows how it is written.

use millrace_decode::csv::{Delimited, Source, Table};

use super::{Import, Input, Upload};
use crate::cli::Failure;

pub fn import_text(flags: &Import, input: &Input<'_>, upload: &mut Upload<'_>) -> Result<(), Failure> {
    let source = Delimited::new(|| input.rewound(), &flags.table_options(input));
    import(source.map_err(|why| input.failure(why))?, flags, input, upload)
}

pub fn import(source: impl Source, flags: &Import, input: &Input<'_>, upload: &mut Upload<'_>) -> Result<(), Failure> {
    let table = Table::open(source, flags.table_options(input)).map_err(|why| input.failure(why))?;
    if flags.is_recording() && !table.is_samples() {
        return Err(Failure::usage("--rate, --start, --scale and --unit are for samples, and these rows have dates"));
    }
    let summary = table.summary();
    for (column, role) in summary.columns {
        upload.preview(format!("column {column}: {role}"));
    }
    for note in summary.notes {
        input.note(&format!("note: {note}"));
    }
    let closing_line =
        table.read(&mut |line, batch| upload.batch(Some(line), batch)).map_err(|why| input.failure(why))?;
    if let Some(line) = closing_line {
        input.note(&format!("note: from {} {line} on, what stands under the table is passed over", upload.line_word()));
    }
    Ok(())
}
