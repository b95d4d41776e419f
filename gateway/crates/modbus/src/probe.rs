//! Reads a few registers once and shows every way to understand them, for whoever holds a datasheet beside it.

use std::fmt;
use std::time::Duration;

use millrace_decode::point::{Format, Order, Type};
use serde::Serialize;

use super::error::PollError;
use super::link::Link;
use super::{Endpoint, Extent, Table};

/// What a device answered. It prints as tables.
#[derive(Clone, Debug, Serialize)]
pub struct Probed {
    pub url: String,
    pub unit_id: u8,
    pub table: Table,
    pub cells: Vec<ProbedCell>,
    #[serde(skip)]
    extent: Extent,
    #[serde(skip)]
    bytes: Vec<u8>,
}

/// One register or bit.
#[derive(Clone, Debug, Serialize)]
pub struct ProbedCell {
    #[serde(rename = "ref")]
    pub reference: String,
    pub address: u16,
    pub raw: u16,
    /// Each number that can start at this register.
    pub values: Vec<Interpretation>,
}

/// `type` and `order` are spelt as in the config.
#[derive(Clone, Debug, Serialize)]
pub struct Interpretation {
    #[serde(rename = "type")]
    pub kind: String,
    pub order: String,
    pub value: f64,
}

impl Probed {
    fn new(endpoint: &Endpoint, unit_id: u8, extent: Extent, bytes: Vec<u8>) -> Probed {
        let table = extent.table;
        let cells = bytes.chunks(table.cell_bytes()).enumerate().map(|(index, cell)| {
            let address = extent.address + index as u16;
            let raw = cell.iter().fold(0, |raw, &byte| (raw << 8) | u16::from(byte));
            let values = if table.holds_bits() { Vec::new() } else { numbers_at(&bytes, index * cell.len()) };
            ProbedCell { reference: table.reference(address), address, raw, values }
        });
        Probed { url: endpoint.to_string(), unit_id, table, cells: cells.collect(), extent, bytes }
    }
}

impl fmt::Display for Probed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}, unit {}, {}\n{}",
            self.url,
            self.unit_id,
            self.extent,
            interpretations(self.extent, &self.bytes)
        )
    }
}

fn register_types() -> impl Iterator<Item = Type> {
    Type::ALL.iter().copied().filter(|kind| kind.bytes().is_multiple_of(2))
}

fn numbers_at(bytes: &[u8], at: usize) -> Vec<Interpretation> {
    let formats = register_types().flat_map(|kind| Order::ALL.map(|order| (kind, order)));
    let numbers = formats.filter_map(|(kind, order)| {
        let value = Format::plain(kind, order).value(bytes, at)?.ok()?;
        Some(Interpretation { kind: kind.to_string(), order: order.to_string(), value })
    });
    numbers.collect()
}

/// Reads the first of `wanted` that the device does not refuse. An error says what went wrong and what to try.
pub async fn probe(endpoint: Endpoint, unit_id: u8, wanted: &[Extent], timeout: Duration) -> Result<Probed, String> {
    let advice = match endpoint {
        Endpoint::Serial(_) => "check the unit id, the baud rate, the parity, and whether A and B are swapped",
        _ => "check the unit id, and whether the other end speaks tcp:// or rtu+tcp://",
    };
    let mut link = Link::new(endpoint.clone(), timeout, Duration::ZERO);
    let mut refusal = String::new();
    for &extent in wanted {
        let heading = format!("{endpoint}, unit {unit_id}, {extent}");
        let mut reply = link.read(unit_id, extent).await;
        if matches!(reply, Err(PollError::Timeout(_))) && link.may_need_warm_up(unit_id) {
            reply = link.read(unit_id, extent).await;
        }
        match reply {
            Ok(bytes) => return Ok(Probed::new(&endpoint, unit_id, extent, bytes)),
            Err(error) if error.may_concern_one_point() => refusal = format!("{heading}: {error}"),
            Err(error @ PollError::Timeout(_)) => return Err(format!("{heading}: {error}; {advice}")),
            Err(error) => return Err(format!("{heading}: {error}")),
        }
    }
    Err(refusal)
}

fn interpretations(extent: Extent, cells: &[u8]) -> String {
    if extent.table.holds_bits() {
        return table(extent, cells, 1, &["value".to_owned()], |bit| vec![bit[0].to_string()]);
    }
    let mut text = table(
        extent,
        cells,
        2,
        &["hex", "bits 15-0", "u8 high", "u8 low", "i8 high", "i8 low", "text"].map(String::from),
        |word| {
            let [high, low] = [word[0], word[1]];
            let letters = [high, low].map(|byte| if byte.is_ascii_graphic() { char::from(byte) } else { '.' });
            let mut row = vec![hex::encode_upper(word), format!("{high:08b} {low:08b}")];
            row.extend(
                [high.into(), low.into(), i16::from(high as i8), i16::from(low as i8)].map(|byte| byte.to_string()),
            );
            row.push(letters.iter().collect());
            row
        },
    );
    for kind in register_types() {
        let headers = Order::ALL.map(|order| format!("{kind} {order}"));
        text += &table(extent, cells, kind.bytes(), &headers, |bytes| {
            Order::ALL.map(|order| number(kind, order, bytes)).to_vec()
        });
    }
    text
}

fn number(kind: Type, order: Order, bytes: &[u8]) -> String {
    match Format::plain(kind, order).value(bytes, 0) {
        Some(Ok(value)) if kind == Type::F64 => format!("{value:?}"),
        Some(Ok(value)) if kind.is_float() => format!("{:?}", value as f32),
        // Beyond 2^53 a reading holds the nearest double, and so does this.
        Some(Ok(value)) if value.abs() > 2f64.powi(53) => format!("{value:e}"),
        Some(Ok(value)) => value.to_string(),
        _ if kind.is_float() => "not finite".to_owned(),
        _ => "not BCD".to_owned(),
    }
}

/// A row for each address at which `width` bytes can start, since the datasheet may be off by one. Empty if none can.
fn table(extent: Extent, cells: &[u8], width: usize, headers: &[String], row: impl Fn(&[u8]) -> Vec<String>) -> String {
    let mut rows = vec![[&["ref".to_owned(), "address".to_owned()], headers].concat()];
    for (bytes, address) in cells.windows(width).step_by(extent.table.cell_bytes()).zip(extent.address..=u16::MAX) {
        rows.push([vec![extent.table.reference(address), address.to_string()], row(bytes)].concat());
    }
    if rows.len() == 1 {
        return String::new();
    }
    let widest = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(widest).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect::<Vec<_>>().join("  ") + "\n"
    };
    format!("\n{}", rows.iter().map(line).collect::<String>())
}
