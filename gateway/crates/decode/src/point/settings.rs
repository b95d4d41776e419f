//! The keys that describe a point's format, and what can be wrong with them.

use std::fmt;

use millrace_model::settings::Problems;
use millrace_model::{MESSAGE_BYTES_MAX, check_name, quote};
use serde::{Deserialize, Deserializer, de};

use super::types::Class;
use super::{Field, Format, Order, Scaling, Type};

const INVALID_CODES_MAX: usize = 64;

/// Declares the config keys of a kind of point: its own, which say where its bytes lie, and those that all share.
///
/// It is a macro because `#[serde(flatten)]` would let a misspelt key pass, and lose the line of a wrong one.
#[macro_export]
macro_rules! point_settings {
    ($(#[$doc:meta])* pub struct $name:ident with type $kind:ty { $($own_keys:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            pub name: String,
            $($own_keys)*
            #[serde(rename = "type")]
            pub kind: $kind,
            pub order: Option<$crate::point::Order>,
            pub bit: Option<u32>,
            pub bits: Option<[u32; 2]>,
            #[serde(default)]
            pub invalid: Vec<$crate::point::Code>,
            pub scale: Option<f64>,
            pub bias: Option<f64>,
            pub unit: Option<String>,
        }

        impl $name {
            /// Its format as a value of type `kind`. `order` applies unless the point has its own.
            fn format_settings(
                &self,
                kind: $crate::point::Type,
                order: $crate::point::Order,
            ) -> $crate::point::FormatSettings<'_> {
                $crate::point::FormatSettings {
                    kind,
                    order: self.order.unwrap_or(order),
                    bit: self.bit,
                    bits: self.bits,
                    invalid: &self.invalid,
                    scale: self.scale,
                    bias: self.bias,
                }
            }

            fn check_unit(&self, problems: &mut millrace_model::settings::Problems) {
                let meta = millrace_model::Meta { unit: self.unit.clone(), ..Default::default() };
                if let Err(error) = meta.check() {
                    problems.add("unit", error.to_string());
                }
            }
        }
    };
}

point_settings! {
    /// A point at a fixed place in a binary payload.
    pub struct PointSettings with type Type {
        /// Of its first byte, from 0.
        pub byte: usize,
    }
}

impl PointSettings {
    pub fn check(&self, problems: &mut Problems) {
        self.compile(Order::default(), problems);
    }

    /// Its format, which is sound only if no problem was added. `order` applies unless the point has its own.
    pub fn compile(&self, order: Order, problems: &mut Problems) -> Format {
        if let Err(error) = check_name(&self.name) {
            problems.add("name", error.to_string());
        }
        self.check_unit(problems);
        if self.byte >= MESSAGE_BYTES_MAX {
            problems.add("byte", format!("byte {} lies beyond the largest payload, 16 MiB", self.byte));
        }
        self.format_settings(self.kind, order).compile(problems)
    }
}

/// The keys that say how a point's bytes become a value, with what the point inherits filled in.
#[derive(Clone, Copy, Debug)]
pub struct FormatSettings<'a> {
    pub kind: Type,
    pub order: Order,
    /// One bit, 0 being the least significant. It reads 0 or 1.
    pub bit: Option<u32>,
    /// A run of bits, both ends included. It is signed if the type is.
    pub bits: Option<[u32; 2]>,
    pub invalid: &'a [Code],
    pub scale: Option<f64>,
    pub bias: Option<f64>,
}

impl FormatSettings<'_> {
    /// The format, which is sound only if no problem was added.
    pub fn compile(&self, problems: &mut Problems) -> Format {
        let mut format = Format::plain(self.kind, self.order);
        if self.kind.bytes() == 3 && matches!(self.order, Order::Cdab | Order::Badc) {
            problems.add("order", format!("{} has no whole words to swap: its order is ABCD or DCBA", self.kind));
        }
        match self.field() {
            Ok(field) => format.field = field.unwrap_or(format.field),
            Err(error) => problems.add(if self.bits.is_some() { "bits" } else { "bit" }, error),
        }
        if self.invalid.len() > INVALID_CODES_MAX {
            problems.add("invalid", format!("a point may have at most {INVALID_CODES_MAX} `invalid` codes"));
        }
        for (index, code) in self.invalid.iter().enumerate() {
            match code.raw_bits(self.kind) {
                Ok(raw) => format.invalid.push(raw),
                Err(error) => problems.add(format!("invalid.{index}"), error),
            }
        }
        let scale = self.scale.unwrap_or(1.0);
        let bias = self.bias.unwrap_or(0.0);
        if !scale.is_finite() || scale == 0.0 {
            problems.add("scale", format!("scale is {scale}, and must be a finite number other than 0"));
        }
        if !bias.is_finite() {
            problems.add("bias", format!("bias is {bias}, and must be a finite number"));
        }
        format.scaling = Scaling::new(scale, bias);
        format
    }

    fn field(&self) -> Result<Option<Field>, String> {
        let (lowest, highest) = match (self.bit, self.bits) {
            (None, None) => return Ok(None),
            (Some(bit), None) => (bit, bit),
            (None, Some([one, other])) => (one.min(other), one.max(other)),
            (Some(_), Some(_)) => return Err("give `bit` or `bits`, not both".to_owned()),
        };
        if self.kind.is_float() {
            Err(format!("bits can be taken from an integer, not from {}", self.kind))
        } else if highest >= self.kind.bits() {
            Err(format!("{} has no bit {highest}: its bits are 0 to {}", self.kind, self.kind.bits() - 1))
        } else {
            let signed = self.kind.class() == Class::Signed && highest > lowest;
            Ok(Some(Field { lowest, width: highest - lowest + 1, signed }))
        }
    }
}

/// What a device sends in place of a value that it does not have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    /// Raw bits; a negative number is its two's complement. Text in hex can hold what TOML's integers cannot.
    Bits(i128),
    /// A float, such as -9999.0, as the point's type would hold it.
    Float(f64),
}

impl Code {
    fn raw_bits(self, kind: Type) -> Result<u64, String> {
        let limit = 1i128 << kind.bits();
        match self {
            Code::Float(value) if kind.is_float() => Ok(kind.float_to_bits(value)),
            Code::Float(value) => Err(format!("the code {value:?} is no integer: `invalid` compares before scaling")),
            Code::Bits(code) if code < 0 && kind.is_float() => {
                Err(format!("an integer code is a pattern of bits: for the {kind} value {code}, write {code}.0"))
            }
            Code::Bits(code) if (-limit / 2..limit).contains(&code) => Ok((code & (limit - 1)) as u64),
            Code::Bits(code) => Err(format!("the code {code} does not fit the {} bits of {kind}", kind.bits())),
        }
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Code, D::Error> {
        deserializer.deserialize_any(CodeVisitor)
    }
}

struct CodeVisitor;

impl de::Visitor<'_> for CodeVisitor {
    type Value = Code;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a number such as 0x8000, -32768 or -9999.0")
    }

    fn visit_i64<E>(self, code: i64) -> Result<Code, E> {
        Ok(Code::Bits(code.into()))
    }

    fn visit_u64<E>(self, code: u64) -> Result<Code, E> {
        Ok(Code::Bits(code.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Code, E> {
        Ok(Code::Float(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Code, E> {
        match text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(&digits.replace('_', ""), 16).ok()) {
            Some(code) => self.visit_u64(code),
            None => Err(E::custom(format!("{} is not a code of up to 64 bits in hex, as in \"0xFFFF\"", quote(text)))),
        }
    }
}
