//! Places in a device: its four tables, addresses on the wire, and the `ref` numbers that datasheets print.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use millrace_model::quote;
use serde::{Deserialize, Serialize};

/// One past the last address of a table.
pub const ADDRESS_END: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Coil,
    Discrete,
    Input,
    Holding,
}

impl Table {
    const ALL: [Table; 4] = [Table::Coil, Table::Discrete, Table::Input, Table::Holding];

    pub fn holds_bits(self) -> bool {
        matches!(self, Table::Coil | Table::Discrete)
    }

    /// The most that the protocol lets one request read.
    pub fn count_max(self) -> u16 {
        if self.holds_bits() { 2000 } else { 125 }
    }

    /// In memory a register is two bytes as they travel, and a bit is a byte of its own.
    pub fn cell_bytes(self) -> usize {
        if self.holds_bits() { 1 } else { 2 }
    }

    pub fn function(self) -> u8 {
        [1, 2, 4, 3][self as usize]
    }

    fn ref_digit(self) -> char {
        ['0', '1', '3', '4'][self as usize]
    }

    /// An address as a datasheet would print it.
    pub fn reference(self, address: u16) -> String {
        format!("{}{:04}", self.ref_digit(), u32::from(address) + 1)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(["coil", "discrete", "input", "holding"][*self as usize])
    }
}

impl FromStr for Table {
    type Err = String;

    fn from_str(text: &str) -> Result<Table, String> {
        let table = Table::ALL.into_iter().find(|table| table.to_string() == text);
        table.ok_or_else(|| format!("{} is not a table: they are coil, discrete, input and holding", quote(text)))
    }
}

/// The table and the address on the wire that a `ref` such as `40001` or `400001` names.
pub fn parse_ref(text: &str) -> Result<(Table, u16), String> {
    let wrong = |why: &str| format!("{} is not a ref: {why}", quote(text));
    if !(5..=6).contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(wrong("write five or six digits, as in \"40001\", or give a table and an address"));
    }
    let table = Table::ALL.into_iter().find(|table| text.starts_with(table.ref_digit()));
    let table = table.ok_or_else(|| wrong("the first digit is 0 (coil), 1 (discrete), 3 (input) or 4 (holding)"))?;
    let address = text[1..].parse::<u32>().ok().and_then(|number| u16::try_from(number.checked_sub(1)?).ok());
    Ok((table, address.ok_or_else(|| wrong("after the first digit it counts from 1 to 65536"))?))
}

/// Where the keys of a point place it. An error names the key that is wrong.
pub fn locate(
    reference: Option<&str>,
    table: Option<Table>,
    address: Option<u16>,
) -> Result<(Table, u16), (&'static str, String)> {
    match (reference, table, address) {
        (Some(reference), None, None) => parse_ref(reference).map_err(|error| ("ref", error)),
        (Some(_), ..) => Err(("ref", "give `ref`, or `table` and `address`, not both".to_owned())),
        (None, Some(table), Some(address)) => Ok((table, address)),
        (None, None, Some(_)) => {
            Err(("address", "an address needs a `table`: coil, discrete, input or holding".to_owned()))
        }
        (None, _, None) => Err(("", "a point needs a `ref`, or a `table` and an `address`".to_owned())),
    }
}

/// What a device adds to the address of each of its points.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    untagged,
    expecting = "write a number from 0 to 65535, or one for each table, as in { holding = 1200, coil = 16 }"
)]
pub enum Base {
    Everywhere(u16),
    ByTable(BTreeMap<Table, u16>),
}

impl Base {
    pub fn of(&self, table: Table) -> u16 {
        match self {
            Base::Everywhere(base) => *base,
            Base::ByTable(bases) => bases.get(&table).copied().unwrap_or(0),
        }
    }
}

/// A run of registers or bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    pub table: Table,
    pub address: u16,
    pub count: u16,
}

impl Extent {
    /// What one request can read.
    pub fn request(table: Table, address: u16, count: u16) -> Result<Extent, String> {
        let most = u32::from(table.count_max()).min(ADDRESS_END - u32::from(address)) as u16;
        if !(1..=most).contains(&count) {
            return Err(format!("count is {count}, and at {table} {address} one request reads from 1 to {most}"));
        }
        Ok(Extent { table, address, count })
    }

    /// What a probe tries in turn. Without a count, the widest type is first: a device may have fewer registers there.
    pub fn to_probe(table: Table, address: u16, count: Option<u16>) -> Result<Vec<Extent>, String> {
        match count {
            Some(count) => Ok(vec![Extent::request(table, address, count)?]),
            None => Ok([4, 2, 1].into_iter().flat_map(|count| Extent::request(table, address, count)).collect()),
        }
    }

    pub fn end(self) -> u32 {
        u32::from(self.address) + u32::from(self.count)
    }

    pub fn memory_bytes(self) -> usize {
        usize::from(self.count) * self.table.cell_bytes()
    }

    /// The length of the data in a reply, where bits are packed.
    pub fn reply_bytes(self) -> usize {
        if self.table.holds_bits() { usize::from(self.count).div_ceil(8) } else { self.memory_bytes() }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Extent { table, address: first, count } = *self;
        let last = first.saturating_add(count.saturating_sub(1));
        if first == last {
            write!(out, "{table} {first} (ref {})", table.reference(first))
        } else {
            write!(out, "{table} {first}-{last} (ref {}-{})", table.reference(first), table.reference(last))
        }
    }
}
