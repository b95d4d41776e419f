//! Where a Modbus point lies and when it is stored, as the config says it, and what can be wrong with that.
//!
//! Its type, order and scale are declared, checked and applied in [`millrace_decode::point`], as for every point.

use encoding_rs::{Encoding, UTF_8};
use millrace_decode::point::{Order, Type};
use millrace_model::settings::{Period, Problems};
use millrace_model::{Samples, check_name, quote};
use serde::Deserialize;

use super::{Point, TextFormat, Waveform};
use crate::Table;
use crate::address::{ADDRESS_END, Base, locate};

millrace_decode::point_settings! {
    /// Without a `type`, a register is a `u16` and a coil or discrete input a `bool`.
    pub struct PointSettings with type Option<Kind> {
        pub table: Option<Table>,
        pub address: Option<u16>,
        #[serde(rename = "ref")]
        pub reference: Option<String>,
        /// Which half of its register an 8-bit value is.
        pub byte: Option<Half>,
        pub deadband: Option<f64>,
        pub heartbeat: Option<Period>,
        /// Makes it a waveform of this many values in a row.
        pub samples: Option<u32>,
        pub sample_rate_hz: Option<f64>,
        /// The length of a text.
        pub registers: Option<u16>,
        pub encoding: Option<String>,
        /// The name of the point whose value is this one's power of ten.
        pub exponent: Option<String>,
    }
}

/// A point's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Kind {
    Number(Type),
    Text,
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(name: String) -> Result<Kind, String> {
        match Type::ALL.iter().find(|kind| kind.to_string() == name) {
            Some(&kind) => Ok(Kind::Number(kind)),
            None if name == "text" => Ok(Kind::Text),
            None => {
                // In serde's words, which the config's reader turns into a suggestion.
                let known = String::from_iter(Type::ALL.iter().map(|kind| format!("`{kind}`, ")));
                Err(format!("unknown variant `{name}`, expected one of {known}`text`"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Half {
    High,
    Low,
}

/// What a point takes from its device.
#[derive(Clone, Copy)]
pub struct Inherited<'a> {
    pub device: &'a str,
    pub base: Option<&'a Base>,
    pub order: Order,
    pub heartbeat: Period,
    pub registers_max: u16,
}

impl PointSettings {
    /// The point, unless something is wrong with it.
    pub fn compile(&self, inherited: Inherited<'_>, problems: &mut Problems) -> Option<Point> {
        let known_problems = problems.0.len();
        let sensor = format!("{}/{}", inherited.device, self.name);
        if let Err(error) = check_name(&self.name).and_then(|()| check_name(&sensor)) {
            problems.add("name", error.to_string());
        }
        self.check_unit(problems);
        self.check_deadband(problems);
        let waveform = self.waveform(problems);
        let (table, address) = match locate(self.reference.as_deref(), self.table, self.address) {
            Ok(location) => location,
            Err((key, error)) => {
                problems.add(key, error);
                return None;
            }
        };
        let kind = self.kind_in(table, problems);
        let mut format = self.format_settings(kind, inherited.order);
        if waveform.is_some() {
            // A waveform's samples are stored as they came, with the scale beside them.
            format.scale = None;
        }
        let order = format.order;
        let format = format.compile(problems);

        let text = self.text(table, order, problems);

        let value_cells = self.registers.filter(|_| text.is_some()).unwrap_or(kind.bytes().div_ceil(2) as u16);
        let values = self.samples.unwrap_or(1);
        let address = u64::from(address) + u64::from(inherited.base.map_or(0, |base| base.of(table)));
        if address + u64::from(value_cells) * u64::from(values) > u64::from(ADDRESS_END) {
            problems.add("", format!("from address {address}, the point runs past the last address, 65535"));
        }
        if value_cells > inherited.registers_max {
            let most = inherited.registers_max;
            let (key, what) =
                if text.is_some() { ("registers", "the text".to_owned()) } else { ("type", kind.to_string()) };
            problems.add(key, format!("{what} takes {value_cells} registers, and `registers_max` is {most}"));
        }
        let in_register = kind.bytes() == 1 && !table.holds_bits();
        let is_second_byte = in_register && (self.byte == Some(Half::High)) == order.swaps_bytes();
        let point = Point {
            sensor,
            unit: self.unit.clone(),
            table,
            address: address as u16,
            value_cells,
            values,
            deadband: self.deadband,
            heartbeat: self.heartbeat.unwrap_or(inherited.heartbeat).0,
            exponent: self.exponent.as_ref().map(|name| format!("{}/{name}", inherited.device)),
            format,
            text,
            first_byte: usize::from(is_second_byte),
            waveform,
        };
        (problems.0.len() == known_problems).then_some(point)
    }

    fn number_type(&self) -> Option<Type> {
        match self.kind? {
            Kind::Number(kind) => Some(kind),
            Kind::Text => None,
        }
    }

    fn text(&self, table: Table, order: Order, problems: &mut Problems) -> Option<TextFormat> {
        if self.kind != Some(Kind::Text) {
            if self.registers.is_some() || self.encoding.is_some() {
                problems.add("", "`registers` and `encoding` go with the type text");
            }
            return None;
        }
        if table.holds_bits() {
            problems.add("type", format!("the {table} table holds single bits: text needs registers"));
        }
        if self.registers.unwrap_or(0) == 0 {
            problems.add("registers", "text needs its length in `registers`, of two characters each");
        }
        let keys_of_numbers = [
            ("bit", self.bit.is_some()),
            ("bits", self.bits.is_some()),
            ("invalid", !self.invalid.is_empty()),
            ("scale", self.scale.is_some()),
            ("bias", self.bias.is_some()),
            ("exponent", self.exponent.is_some()),
            ("samples", self.samples.is_some()),
        ];
        for (key, _) in keys_of_numbers.into_iter().filter(|(_, is_set)| *is_set) {
            problems.add(key, format!("`{key}` is for numbers, and the point's type is text"));
        }
        if self.deadband.is_some_and(|deadband| deadband > 0.0) {
            problems.add("deadband", "the deadband of text can only be 0, which stores every change");
        }
        let label = self.encoding.as_deref().unwrap_or(UTF_8.name());
        let encoding = Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.is_ascii_compatible());
        if encoding.is_none() {
            let examples = "utf-8, windows-1252 or shift_jis";
            problems.add("encoding", format!("{} is no encoding that extends ASCII, as {examples} do", quote(label)));
        }
        Some(TextFormat { encoding: encoding?, swaps_bytes: order.swaps_bytes() })
    }

    /// The type to decode, given where the point lies.
    fn kind_in(&self, table: Table, problems: &mut Problems) -> Type {
        if self.byte.is_some() && !matches!(self.number_type(), Some(Type::U8 | Type::I8 | Type::Bcd8)) {
            problems.add("byte", "`byte` picks half of a register, and goes with the types u8, i8 and bcd8");
        }
        if table.holds_bits() {
            if let Some(kind) = self.number_type().filter(|&kind| kind != Type::Bool) {
                problems.add("type", format!("the {table} table holds single bits: its type is bool, not {kind}"));
            }
            if self.bit.is_some() || self.bits.is_some() || self.samples.is_some() {
                problems.add(
                    "",
                    format!("the {table} table holds single bits: `bit`, `bits` and `samples` need registers"),
                );
            }
            return Type::Bool;
        }
        match self.number_type().unwrap_or(Type::U16) {
            Type::Bool if self.bit.is_some() => Type::U16,
            Type::Bool => {
                problems.add("type", "a bool in a register needs its `bit`, from 0 to 15");
                Type::U16
            }
            kind @ (Type::U24 | Type::I24) => {
                problems.add("type", format!("{kind} is no whole number of registers: take `bits` of a 32-bit type"));
                Type::U32
            }
            kind => kind,
        }
    }

    fn check_deadband(&self, problems: &mut Problems) {
        match self.deadband {
            Some(deadband) if !(deadband.is_finite() && deadband >= 0.0) => {
                problems.add("deadband", format!("deadband is {deadband}, and must be 0 or more"));
            }
            Some(deadband) if deadband > 0.0 && self.samples.is_some() => {
                problems
                    .add("deadband", "a waveform's deadband can only be 0, which skips a block that has not changed");
            }
            None if self.heartbeat.is_some() => {
                problems.add("heartbeat", "without a `deadband` every poll is stored, and there is no heartbeat");
            }
            _ => {}
        }
    }

    fn waveform(&self, problems: &mut Problems) -> Option<Waveform> {
        let (Some(samples), Some(sample_rate_hz)) = (self.samples, self.sample_rate_hz) else {
            if self.samples.is_some() || self.sample_rate_hz.is_some() {
                problems.add("", "a waveform needs both `samples` and `sample_rate_hz`");
            }
            return None;
        };
        if samples == 0 {
            problems.add("samples", "a waveform needs at least one sample");
        }
        if self.bias.is_some() {
            problems
                .add("bias", "a waveform takes a scale and no bias; its features are computed with the mean removed");
        }
        if self.exponent.is_some() {
            problems.add("exponent", "a waveform takes a fixed `scale`, and no exponent");
        }
        if self.number_type().is_some_and(|kind| kind.bytes() == 1) {
            problems.add("type", "a waveform's samples are whole registers: 16 bits or more");
        }
        let waveform = Waveform { sample_rate_hz, scale: self.scale.unwrap_or(1.0) };
        if let Err(error) = waveform.of(Samples::Int(vec![0])).check() {
            problems.add("", error.to_string());
        }
        Some(waveform)
    }
}
