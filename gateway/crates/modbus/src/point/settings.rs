//! Where a Modbus point lies and when it is stored, as the config says it, and what can be wrong with that.
//!
//! Its type, order and scale are declared, checked and applied in [`millrace_decode::point`], as for every point.

use millrace_decode::point::{Order, Type};
use millrace_model::settings::{Period, Problems};
use millrace_model::{Samples, check_name};
use serde::Deserialize;

use super::{Point, Waveform};
use crate::address::ADDRESS_END;
use crate::{Table, parse_ref};

millrace_decode::point_settings! {
    /// Without a `type`, a register is a `u16` and a coil or discrete input a `bool`.
    pub struct PointSettings with type Option<Type> {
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
        let (table, address) = match self.location() {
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

        let value_cells = kind.bytes().div_ceil(2) as u16;
        let values = self.samples.unwrap_or(1);
        if u64::from(address) + u64::from(value_cells) * u64::from(values) > u64::from(ADDRESS_END) {
            problems.add("", format!("from address {address}, the point runs past the last address, 65535"));
        }
        if value_cells > inherited.registers_max {
            let most = inherited.registers_max;
            problems.add("type", format!("{kind} takes {value_cells} registers, and `registers_max` is {most}"));
        }
        let in_register = kind.bytes() == 1 && !table.holds_bits();
        let is_second_byte = in_register && (self.byte == Some(Half::High)) == order.swaps_bytes();
        let point = Point {
            sensor,
            unit: self.unit.clone(),
            table,
            address,
            value_cells,
            values,
            deadband: self.deadband,
            heartbeat: self.heartbeat.unwrap_or(inherited.heartbeat).0,
            format,
            first_byte: usize::from(is_second_byte),
            waveform,
        };
        (problems.0.len() == known_problems).then_some(point)
    }

    /// An error names the key that is wrong.
    fn location(&self) -> Result<(Table, u16), (&'static str, String)> {
        match (&self.reference, self.table, self.address) {
            (Some(reference), None, None) => parse_ref(reference).map_err(|error| ("ref", error)),
            (Some(_), ..) => Err(("ref", "give `ref`, or `table` and `address`, not both".to_owned())),
            (None, Some(table), Some(address)) => Ok((table, address)),
            (None, None, Some(_)) => {
                Err(("address", "an address needs a `table`: coil, discrete, input or holding".to_owned()))
            }
            (None, _, None) => Err(("", "a point needs a `ref`, or a `table` and an `address`".to_owned())),
        }
    }

    /// The type to decode, given where the point lies.
    fn kind_in(&self, table: Table, problems: &mut Problems) -> Type {
        if self.byte.is_some() && !matches!(self.kind, Some(Type::U8 | Type::I8)) {
            problems.add("byte", "`byte` picks half of a register, and goes with the types u8 and i8");
        }
        if table.holds_bits() {
            if let Some(kind) = self.kind.filter(|&kind| kind != Type::Bool) {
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
        match self.kind.unwrap_or(Type::U16) {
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
        if self.kind.is_some_and(|kind| kind.bytes() == 1) {
            problems.add("type", "a waveform's samples are whole registers: 16 bits or more");
        }
        let waveform = Waveform { sample_rate_hz, scale: self.scale.unwrap_or(1.0) };
        if let Err(error) = waveform.of(Samples::Int(vec![0])).check() {
            problems.add("", error.to_string());
        }
        Some(waveform)
    }
}
