//! The number types and byte orders that devices use.

use std::fmt;

use half::f16;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Bool,
    Unsigned,
    Signed,
    Float,
    /// A decimal digit in every four bits.
    Bcd,
    /// The top bit is the sign, and the rest the magnitude.
    SignMagnitude,
}

macro_rules! types {
    ($($name:ident $text:literal $class:ident $bytes:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
        pub enum Type {
            $(#[serde(rename = $text)] $name,)*
        }

        impl Type {
            pub const ALL: &[Type] = &[$(Type::$name,)*];

            fn facts(self) -> (&'static str, Class, usize) {
                match self {
                    $(Type::$name => ($text, Class::$class, $bytes),)*
                }
            }
        }
    };
}

types! {
    Bool "bool" Bool 1,
    U8 "u8" Unsigned 1,
    I8 "i8" Signed 1,
    U16 "u16" Unsigned 2,
    I16 "i16" Signed 2,
    F16 "f16" Float 2,
    U24 "u24" Unsigned 3,
    I24 "i24" Signed 3,
    U32 "u32" Unsigned 4,
    I32 "i32" Signed 4,
    F32 "f32" Float 4,
    U48 "u48" Unsigned 6,
    I48 "i48" Signed 6,
    U64 "u64" Unsigned 8,
    I64 "i64" Signed 8,
    F64 "f64" Float 8,
    Bcd8 "bcd8" Bcd 1,
    Bcd16 "bcd16" Bcd 2,
    Bcd32 "bcd32" Bcd 4,
    Bcd48 "bcd48" Bcd 6,
    Bcd64 "bcd64" Bcd 8,
    Sm16 "sm16" SignMagnitude 2,
    Sm32 "sm32" SignMagnitude 4,
    Sm64 "sm64" SignMagnitude 8,
}

impl Type {
    pub fn bytes(self) -> usize {
        self.facts().2
    }

    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    pub(super) fn bits(self) -> u32 {
        self.bytes() as u32 * 8
    }

    pub(super) fn class(self) -> Class {
        self.facts().1
    }

    pub(super) fn float_from_bits(self, raw: u64) -> f64 {
        match self {
            Type::F16 => f16::from_bits(raw as u16).to_f64(),
            Type::F32 => f32::from_bits(raw as u32).into(),
            _ => f64::from_bits(raw),
        }
    }

    pub(super) fn float_to_bits(self, value: f64) -> u64 {
        match self {
            Type::F16 => f16::from_f64(value).to_bits().into(),
            Type::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.facts().0)
    }
}

/// Where a value's bytes travel, A being the most significant. The names show 32 bits; the rules hold at every width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Order {
    /// Big-endian.
    #[default]
    Abcd,
    /// All 16-bit words reversed.
    Cdab,
    /// The two bytes of each word swapped.
    Badc,
    /// Both: little-endian.
    Dcba,
}

impl Order {
    pub const ALL: [Order; 4] = [Order::Abcd, Order::Cdab, Order::Badc, Order::Dcba];

    pub fn swaps_bytes(self) -> bool {
        matches!(self, Order::Badc | Order::Dcba)
    }

    /// The raw bits of a value of up to eight bytes.
    pub(super) fn assemble(self, bytes: &[u8]) -> u64 {
        let push = |raw: u64, byte: &u8| raw << 8 | u64::from(*byte);
        match self {
            Order::Abcd => bytes.iter().fold(0, push),
            Order::Cdab => bytes.chunks(2).rev().flatten().fold(0, push),
            Order::Badc => bytes.chunks(2).flat_map(|word| word.iter().rev()).fold(0, push),
            Order::Dcba => bytes.iter().rev().fold(0, push),
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(["ABCD", "CDAB", "BADC", "DCBA"][*self as usize])
    }
}
