//! Sparkplug B's protobuf messages, as far as readings need them.
//!
//! Repeated fields are left out of the structs and walked with [`repeated`]: two bytes on the wire would otherwise
//! become a whole struct in memory, eight million times over.

use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

pub const METRICS_FIELD: u32 = 2;
pub const BODY_FIELD: u32 = 5;
pub const PROPERTY_KEYS_FIELD: u32 = 1;
pub const PROPERTY_VALUES_FIELD: u32 = 2;
const BOOLEAN_TYPE: u32 = 11;

#[derive(Clone, PartialEq, Message)]
pub struct Payload {
    #[prost(uint64, optional, tag = "1")]
    pub timestamp_ms: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub seq: Option<u64>,
    #[prost(string, tag = "4")]
    pub uuid: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, optional, tag = "2")]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub timestamp_ms: Option<u64>,
    #[prost(uint32, tag = "4")]
    pub datatype: u32,
    #[prost(bool, tag = "5")]
    pub is_historical: bool,
    #[prost(bool, tag = "7")]
    pub is_null: bool,
    #[prost(bytes = "vec", tag = "9")]
    pub properties: Vec<u8>,
    #[prost(uint32, optional, tag = "10")]
    pub int: Option<u32>,
    #[prost(uint64, optional, tag = "11")]
    pub long: Option<u64>,
    #[prost(float, optional, tag = "12")]
    pub float: Option<f32>,
    #[prost(double, optional, tag = "13")]
    pub double: Option<f64>,
    #[prost(bool, optional, tag = "14")]
    pub boolean: Option<bool>,
    /// As bytes, so that text in another encoding does not cost the metric its alias.
    #[prost(bytes = "vec", optional, tag = "15")]
    pub text: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "16")]
    pub bytes: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "18")]
    pub template: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Template {
    #[prost(bool, tag = "5")]
    pub is_definition: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct PropertyValue {
    #[prost(uint32, optional, tag = "3")]
    pub int: Option<u32>,
    #[prost(uint64, optional, tag = "4")]
    pub long: Option<u64>,
    #[prost(float, optional, tag = "5")]
    pub float: Option<f32>,
    #[prost(double, optional, tag = "6")]
    pub double: Option<f64>,
    #[prost(string, optional, tag = "8")]
    pub text: Option<String>,
}

impl PropertyValue {
    pub fn number(&self) -> Option<f64> {
        self.double.or(self.float.map(f64::from)).or(self.int.map(f64::from)).or(self.long.map(|long| long as f64))
    }
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, String> {
    M::decode(bytes).map_err(|error| format!("not Sparkplug B: {error}"))
}

/// The bytes of each occurrence of a field. It ends early in a damaged message, which [`decode`] reports.
pub fn repeated(mut message: &[u8], field: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            let (number, wire_type) = encoding::decode_key(&mut message).ok()?;
            if number == field && wire_type == WireType::LengthDelimited {
                let length = usize::try_from(encoding::decode_varint(&mut message).ok()?).ok()?;
                return message.split_off(..length);
            }
            encoding::skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?;
        }
        None
    })
}

/// The first metric of that name in a payload.
pub fn metric_named(payload: &[u8], name: &str) -> Option<Metric> {
    repeated(payload, METRICS_FIELD).filter_map(|bytes| decode::<Metric>(bytes).ok()).find(|metric| metric.name == name)
}

/// The command that asks a node to send its births again.
pub fn rebirth_request(timestamp_ms: u64) -> Vec<u8> {
    let name = "Node Control/Rebirth".to_owned();
    let timestamp_ms = Some(timestamp_ms);
    let metric = Metric { name, timestamp_ms, datatype: BOOLEAN_TYPE, boolean: Some(true), ..Metric::default() };
    let mut payload = Payload { timestamp_ms, ..Payload::default() }.encode_to_vec();
    encoding::message::encode(METRICS_FIELD, &metric, &mut payload);
    payload
}
