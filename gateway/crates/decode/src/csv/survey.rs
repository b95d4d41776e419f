//! A first reading of a file, which stores nothing: it finds the layout, and reads on until nothing is in doubt.

use std::io::Read;

use millrace_model::{Time, quote};

use super::Options;
use super::cells::{LINE_BYTES_MAX, Row};
use super::columns::Columns;
use super::header::Start;
use super::number::{Cell, DecimalMark};
use crate::calendar::{DateOrder, ReadTimeError, Resolved, Style};
use crate::text::Lines;

/// The header and the first data must lie within these.
const HEAD_BYTES: usize = 256 << 10;
const HEAD_ROWS: usize = 200;
const COLUMNS_MAX: usize = 4096;
const DELIMITERS: [u8; 4] = *b",|;\t";

pub struct Layout {
    pub delimiter: u8,
    pub columns: Columns,
    pub style: Style,
    /// `None` if the file uses both marks or neither.
    pub decimal: Option<DecimalMark>,
    pub is_newest_first: bool,
}

pub fn survey(mut lines: Lines<impl Read>, options: &Options) -> Result<Layout, String> {
    let head = lines.peek(HEAD_BYTES).map_err(|error| error.to_string())?;
    let (delimiter, columns) = find_table(head, options)?;
    let mut style = options.style.clone();
    if columns.says_utc {
        style.zone = "UTC".parse().ok();
    }
    let mut evidence = Evidence::default();
    let mut row = Row::default();
    let mut line = String::new();
    let mut time = String::new();
    let mut rows_seen = 0;
    while row.read(&mut lines, delimiter, &mut line).map_err(|error| error.to_string())? {
        if row.line <= columns.last_heading_line || row.error.is_some() || row.width() > columns.roles.len() {
            continue;
        }
        rows_seen += 1;
        let in_head = rows_seen <= HEAD_ROWS;
        let wants_dates = in_head || evidence.order_matters && evidence.date_orders.is_empty();
        let wants_numbers = options.decimal.is_none() && (in_head || evidence.marks.is_empty());
        if wants_dates {
            evidence.date(columns.time_text(&row, &mut time), row.line, &style, options)?;
        }
        if wants_numbers {
            columns.values_before(row.width()).for_each(|(column, ..)| evidence.number(row.cell(column), row.line));
        } else if !wants_dates {
            break;
        }
    }
    style.date_order = evidence.date_order(options)?;
    let decimal = evidence.decimal(delimiter, options)?;
    Ok(Layout { delimiter, columns, style, decimal, is_newest_first: evidence.net_steps_forward < 0 })
}

fn find_table(head: &[u8], options: &Options) -> Result<(u8, Columns), String> {
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xD0\xCF\x11\xE0") {
        return Err("this is a workbook or an archive, not text: save the sheet as CSV".to_owned());
    }
    let declared = head.strip_prefix(b"sep=").or(head.strip_prefix(b"\"sep=")).and_then(|rest| rest.first().copied());
    let chosen = options.delimiter.map(|delimiter| delimiter.0).or(declared.filter(u8::is_ascii));
    let candidates = chosen.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref).iter().filter_map(|&delimiter| {
        let mut lines = Lines::new(head, Some(encoding_rs::UTF_8), LINE_BYTES_MAX).ok()?;
        let mut row = Row::default();
        let mut line = String::new();
        let mut rows = Vec::new();
        while rows.len() < HEAD_ROWS && row.read(&mut lines, delimiter, &mut line).ok()? {
            rows.push(row.clone());
        }
        Some((delimiter, Start::find(&rows, &options.style)?, rows))
    });
    let Some((delimiter, start, rows)) = candidates.max_by_key(|(_, start, _)| start.score) else {
        return Err(format!(
            "found no table: it needs a header, a column of times and a column of numbers; \
             {} and {} can say how it is written",
            options.setting("delimiter"),
            options.setting("time_format")
        ));
    };
    match rows.iter().find(|row| row.width() > COLUMNS_MAX) {
        Some(row) => Err(format!("line {}: there are more than {COLUMNS_MAX} columns", row.line)),
        None => Ok((delimiter, Columns::assign(&rows, start, options)?)),
    }
}

#[derive(Default)]
struct Evidence {
    /// The orders and marks that some cell could not be read without.
    date_orders: Vec<DateOrder>,
    marks: Vec<DecimalMark>,
    /// The first cells that read two ways, with their lines.
    doubtful_date: Option<(u64, String)>,
    doubtful_numbers: [Option<(u64, String)>; 2],
    order_matters: bool,
    has_hundreds: bool,
    has_time: bool,
    last_time: Option<Time>,
    net_steps_forward: i64,
}

impl Evidence {
    fn date(&mut self, text: &str, line: u64, style: &Style, options: &Options) -> Result<(), String> {
        let read = style.read(text);
        match read {
            Err(ReadTimeError::NeedsZone) if !self.has_time => {
                return Err(format!("line {line}: {}", ReadTimeError::NeedsZone.explain(text, options.asked_by)));
            }
            Err(ReadTimeError::NeedsDateOrder) => {
                self.order_matters = true;
                self.doubtful_date.get_or_insert_with(|| (line, text.to_owned()));
            }
            Err(_) => {}
            Ok(Resolved::Exact(time) | Resolved::Skipped(time) | Resolved::Twice { first: time, .. }) => {
                self.net_steps_forward += self.last_time.replace(time).map_or(0, |last| time.cmp(&last) as i64);
                self.has_time = true;
                let agrees = |&order: &DateOrder| Style { date_order: Some(order), ..style.clone() }.read(text) == read;
                let agreeing: Vec<_> = DateOrder::ALL.into_iter().filter(agrees).collect();
                self.order_matters |= agreeing.len() < DateOrder::ALL.len();
                if let [order] = agreeing[..]
                    && !self.date_orders.contains(&order)
                {
                    self.date_orders.push(order);
                }
            }
        }
        Ok(())
    }

    fn date_order(&self, options: &Options) -> Result<Option<DateOrder>, String> {
        match (&self.date_orders[..], &self.doubtful_date) {
            _ if options.style.date_order.is_some() => Ok(options.style.date_order),
            (&[order], _) => Ok(Some(order)),
            (_, None) => Ok(None),
            (_, Some((line, text))) => {
                let decided = Style { date_order: Some(DateOrder::Dmy), ..options.style.clone() };
                let zone = match decided.read(text) {
                    Err(ReadTimeError::NeedsZone) => {
                        format!("; it also has no zone: give {}", options.setting("timezone"))
                    }
                    _ => String::new(),
                };
                Err(format!("line {line}: {}{zone}", ReadTimeError::NeedsDateOrder.explain(text, options.asked_by)))
            }
        }
    }

    fn number(&mut self, text: &str, line: u64) {
        match Cell::of(text) {
            Cell::Only(mark, _) if !self.marks.contains(&mark) => self.marks.push(mark),
            Cell::Either { .. } => {
                self.doubtful_numbers[usize::from(text.contains(','))].get_or_insert_with(|| (line, text.to_owned()));
            }
            Cell::Plain(number) => self.has_hundreds |= (100.0..1000.0).contains(&number.abs()),
            _ => {}
        }
    }

    /// With nothing else to go by, the delimiter tells: spreadsheets use semicolons where the comma is the decimal mark.
    fn decimal(&self, delimiter: u8, options: &Options) -> Result<Option<DecimalMark>, String> {
        match (&self.marks[..], &self.doubtful_numbers) {
            _ if options.decimal.is_some() => Ok(options.decimal),
            (&[mark], _) => Ok(Some(mark)),
            (_, [None, None]) => Ok(None),
            ([], [Some(_), None]) if delimiter == b',' || delimiter != b';' && !self.has_hundreds => {
                Ok(Some(DecimalMark::Point))
            }
            ([], [None, Some(_)]) if delimiter == b';' && !self.has_hundreds => Ok(Some(DecimalMark::Comma)),
            (_, [_, Some((line, text))] | [Some((line, text)), _]) => {
                Err(format!("line {line}: {}", options.explain_number(&quote(text))))
            }
        }
    }
}
