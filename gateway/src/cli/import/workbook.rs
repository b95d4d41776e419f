//! One sheet of a workbook as a table's rows.
//!
//! XLSX and XLSB are read a cell at a time, though their shared strings are held whole. XLS and ODS can only be read
//! whole, so their limits are lower.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::ops::ControlFlow;

use calamine::{
    Cell, Data, DataRef, ExcelDateTime, Ods, Range, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsb,
    Xlsx,
};
use millrace_decode::csv::{Form, Row, Source, holds_table};
use millrace_model::quote;

use super::format::ZIP;
use super::zip::{self, Kind, WHOLE_CELLS_MAX};
use super::{Import, Input, Upload, table};
use crate::cli::Failure;

const XLS_BYTES_MAX: u64 = 64 << 20;
/// As many as a spreadsheet has.
const COLUMNS_MAX: u32 = 16_384;
const ROW_BYTES_MAX: usize = 1 << 20;

type Book = Sheets<BufReader<File>>;

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload<'_>) -> Result<(), Failure> {
    let mut book = open(input.file.try_clone()?).map_err(|why| input.failure(why))?;
    let name = choose_sheet(&mut book, flags, input).map_err(|why| input.failure(why))?;
    upload.preview(format!("sheet {}", quote(&name)));
    table::import(Sheet { book: &mut book, name, whole: None }, flags, input, upload)
}

fn open(mut file: File) -> io::Result<Book> {
    let mut magic = [0; 4];
    file.rewind()?;
    file.read_exact(&mut magic)?;
    let kind = (magic == ZIP).then(|| zip::check(&mut file)).transpose()?;
    if kind.is_none() && file.metadata()?.len() > XLS_BYTES_MAX {
        return Err(io::Error::other("an XLS file may reach 64 MiB: save it as XLSX or CSV"));
    }
    file.rewind()?;
    let file = BufReader::new(file);
    let opened = match kind {
        Some(Kind::Xlsx) => Xlsx::new(file).map(Sheets::Xlsx).map_err(calamine::Error::from),
        Some(Kind::Xlsb) => Xlsb::new(file).map(Sheets::Xlsb).map_err(calamine::Error::from),
        Some(Kind::Ods) => Ods::new(file).map(Sheets::Ods).map_err(calamine::Error::from),
        None => {
            let mut options = XlsOptions::default();
            options.max_cells = WHOLE_CELLS_MAX as usize;
            Xls::new_with_options(file, options).map(Sheets::Xls).map_err(calamine::Error::from)
        }
    };
    opened.map_err(|why| io::Error::other(format!("the workbook cannot be read: {why}")))
}

/// The one that the user names, or the only one that holds a table.
fn choose_sheet(book: &mut Book, flags: &Import, input: &Input<'_>) -> io::Result<String> {
    let list = |names: &[String]| Vec::from_iter(names.iter().map(|name| quote(name))).join(", ");
    if let Some(wanted) = &flags.sheet {
        let names = book.sheet_names();
        let numbered = || names.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        let found = names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).or_else(numbered);
        let missing = || format!("--sheet: there is no sheet {}, only {}", quote(wanted), list(&names));
        return found.cloned().ok_or_else(|| io::Error::other(missing()));
    }
    let shown = book
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
    let shown = Vec::from_iter(shown.map(|sheet| sheet.name.clone()));
    if let [only] = &shown[..] {
        return Ok(only.clone());
    }
    let mut tables = Vec::new();
    for name in &shown {
        let mut sheet = Sheet { book: &mut *book, name: name.clone(), whole: None };
        tables.extend(holds_table(&mut sheet, &flags.table_options(input))?.then_some(sheet.name));
    }
    match &tables[..] {
        [only] => {
            input.note(&format!(
                "note: of the sheets {}, only {} holds a table; see --sheet",
                list(&shown),
                quote(only)
            ));
            Ok(only.clone())
        }
        [] => Err(io::Error::other(format!("found no table in the sheets {}: give --sheet", list(&shown)))),
        _ => Err(io::Error::other(format!("the sheets {} each hold a table: give --sheet", list(&tables)))),
    }
}

struct Sheet<'a> {
    book: &'a mut Book,
    name: String,
    /// The cells, for a format that is read whole.
    whole: Option<Range<Data>>,
}

impl Source for Sheet<'_> {
    fn scan(&mut self, visit: &mut dyn FnMut(&Row) -> ControlFlow<()>) -> io::Result<()> {
        let owned = |cell: Cell<DataRef<'_>>| (cell.get_position(), Data::from(cell.get_value().clone()));
        match &mut *self.book {
            Sheets::Xlsx(book) => {
                let mut cells = book.worksheet_cells_reader(&self.name).map_err(io::Error::other)?;
                rows(|| Ok(cells.next_cell().map_err(io::Error::other)?.map(owned)), visit)
            }
            Sheets::Xlsb(book) => {
                let mut cells = book.worksheet_cells_reader(&self.name).map_err(io::Error::other)?;
                rows(|| Ok(cells.next_cell().map_err(io::Error::other)?.map(owned)), visit)
            }
            book => {
                let range = self.whole.take().map_or_else(|| book.worksheet_range(&self.name), Ok);
                let range = self.whole.insert(range.map_err(io::Error::other)?);
                let (top, left) = range.start().unwrap_or_default();
                let cells = range.used_cells();
                let mut cells =
                    cells.map(|(row, column, value)| ((top + row as u32, left + column as u32), value.clone()));
                rows(|| Ok(cells.next()), visit)
            }
        }
    }

    fn form(&self) -> Form {
        Form::Sheet
    }
}

/// Gathers cells, which come with their row and column from 0, into rows.
fn rows(
    mut next_cell: impl FnMut() -> io::Result<Option<((u32, u32), Data)>>,
    visit: &mut dyn FnMut(&Row) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut row = Row::default();
    loop {
        let cell = next_cell()?;
        let line = cell.as_ref().map(|((index, _), _)| u64::from(*index) + 1);
        if line != Some(row.line) {
            if row.width() > 0 && visit(&row).is_break() {
                return Ok(());
            }
            row.start(line.unwrap_or(0));
        }
        let Some(((_, column), value)) = cell else { return Ok(()) };
        if column >= COLUMNS_MAX || row.bytes() > ROW_BYTES_MAX {
            row.error = Some("the row is longer than 1 MiB");
            continue;
        }
        let column = column as usize;
        match value {
            Data::Empty => {}
            Data::Int(whole) => row.set(column, whole, Some(whole as f64)),
            Data::Float(number) => row.set_number(column, number),
            Data::Bool(flag) => row.set(column, flag, Some(flag.into())),
            Data::String(text) | Data::DateTimeIso(text) => {
                row.set(column, text.trim().replace(['\r', '\n'], " "), None)
            }
            Data::DateTime(time) => row.set(column, spelled(time), None),
            Data::DurationIso(text) => {
                row.set(column, text.replace(['H', 'M'], ":").trim_matches(['P', 'T', 'S']), None)
            }
            Data::Error(error) => row.set(column, error, None),
        }
    }
}

/// A date, or a time of day where the cell holds less than a day.
fn spelled(time: ExcelDateTime) -> String {
    let (date, millis) = if time.is_duration() || time.as_f64() < 1.0 {
        (String::new(), (time.as_f64() * 86_400_000.0).round() as u64)
    } else {
        let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
        let seconds = u64::from(hour) * 3600 + u64::from(minute) * 60 + u64::from(second);
        (format!("{year}-{month:02}-{day:02} "), seconds * 1000 + u64::from(milli))
    };
    let fraction = if millis % 1000 == 0 { String::new() } else { format!(".{:03}", millis % 1000) };
    format!("{date}{:02}:{:02}:{:02}{fraction}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60)
}
