//! The `[modbus_server]` table, and what can be wrong with it.

use std::net::{IpAddr, SocketAddr};

use millrace_decode::point::{Code, Format, FormatSettings, Order, Type};
use millrace_model::settings::Problems;
use millrace_model::{Pattern, Severity, check_name, quote};
use serde::Deserialize;

use super::map::{AlertFilter, Content, RegisterMap, ServedPoint};
use crate::address::{ADDRESS_END, locate};
use crate::{Extent, Table};

const POINTS_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerSettings {
    #[serde(deserialize_with = "millrace_net::deserialize_address")]
    pub listen: SocketAddr,
    #[serde(default)]
    allow: Vec<Network>,
    #[serde(default)]
    order: Order,
    #[serde(default)]
    points: Vec<PointSettings>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct PointSettings {
    #[serde(rename = "ref")]
    reference: Option<String>,
    table: Option<Table>,
    address: Option<u16>,
    alert: Option<Pattern>,
    rule: Option<Pattern>,
    min_severity: Option<Severity>,
    sensor: Option<String>,
    #[serde(default)]
    heartbeat: bool,
    #[serde(rename = "type")]
    kind: Option<Type>,
    order: Option<Order>,
    scale: Option<f64>,
    bias: Option<f64>,
    invalid: Option<Invalid>,
}

/// A list is taken too, so that a polled point's keys can be copied. Its first code is served.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "write a number such as 0x8000, -32768 or -9999.0")]
enum Invalid {
    One(Code),
    List(Vec<Code>),
}

/// One address, or a range such as `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Network {
    address: IpAddr,
    /// How many of the last bits may differ.
    host_bits: u32,
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Network, String> {
        let wrong = || format!("{} is neither an IP address nor a range such as 192.0.2.0/24", quote(&text));
        let (address, prefix) =
            text.split_once('/').map_or((&*text, None), |(address, prefix)| (address, Some(prefix)));
        let address: IpAddr = address.parse().map_err(|_| wrong())?;
        let bits: u32 = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Ok(bits), str::parse).map_err(|_| wrong())?;
        Ok(Network { address, host_bits: bits.checked_sub(prefix).ok_or_else(wrong)? })
    }
}

impl Network {
    fn contains(self, client: IpAddr) -> bool {
        let difference = match (self.address, client.to_canonical()) {
            (IpAddr::V4(own), IpAddr::V4(client)) => u128::from(own.to_bits() ^ client.to_bits()),
            (IpAddr::V6(own), IpAddr::V6(client)) => own.to_bits() ^ client.to_bits(),
            _ => return false,
        };
        difference.unbounded_shr(self.host_bits) == 0
    }
}

impl ServerSettings {
    pub fn check(&self, problems: &mut Problems) {
        if self.allow.is_empty() && !self.listen.ip().to_canonical().is_loopback() {
            let remedy = "Modbus has no passwords, so list the clients' addresses in `allow`";
            problems.add("listen", format!("{} would let anyone on the network read: {remedy}", self.listen));
        }
        if !(1..=POINTS_MAX).contains(&self.points.len()) {
            problems.add(
                "points",
                format!("the server has {} points, and needs from 1 to {POINTS_MAX}", self.points.len()),
            );
        }
        self.compile(problems);
    }

    /// Its name in `/sources`.
    pub fn label(&self) -> String {
        format!("modbus://{}", self.listen)
    }

    pub(crate) fn allows(&self, client: IpAddr) -> bool {
        if self.allow.is_empty() {
            return client.to_canonical().is_loopback();
        }
        self.allow.iter().any(|network| network.contains(client))
    }

    /// The map of its sound points.
    pub(super) fn compile(&self, problems: &mut Problems) -> RegisterMap {
        let mut points = Vec::new();
        for (index, point) in self.points.iter().enumerate() {
            let point = problems.within(format_args!("points.{index}"), |problems| point.compile(self.order, problems));
            points.extend(point.map(|point| (index, point)));
        }
        points.sort_by_key(|(_, point)| point.extent);
        for ((_, before), (index, point)) in points.iter().zip(points.iter().skip(1)) {
            if before.extent.table == point.extent.table && before.extent.end() > u32::from(point.extent.address) {
                problems.add(format!("points.{index}"), format!("{} overlaps {}", point.extent, before.extent));
            }
        }
        RegisterMap::new(points.into_iter().map(|(_, point)| point).collect())
    }
}

impl PointSettings {
    fn compile(&self, order: Order, problems: &mut Problems) -> Option<ServedPoint> {
        let location = locate(self.reference.as_deref(), self.table, self.address);
        let location = location.map_err(|(key, error)| problems.add(key, error)).ok();
        let content = self.content(problems)?;
        let (table, address) = location?;
        let format = self.format(table, &content, order, problems);
        let extent = Extent { table, address, count: format.kind().bytes().div_ceil(2) as u16 };
        if extent.end() > ADDRESS_END {
            problems.add("", format!("from address {address}, the point runs past the last address, 65535"));
        }
        Some(ServedPoint { extent, content, format })
    }

    fn content(&self, problems: &mut Problems) -> Option<Content> {
        if self.alert.is_none() && (self.rule.is_some() || self.min_severity.is_some()) {
            problems.add("", "`rule` and `min_severity` go with `alert`");
        }
        if self.sensor.is_none() && (self.scale.is_some() || self.bias.is_some() || self.invalid.is_some()) {
            problems.add("", "`scale`, `bias` and `invalid` go with `sensor`");
        }
        match (self.alert.clone(), &self.sensor, self.heartbeat) {
            (Some(sensors), None, false) => {
                Some(Content::Alert(AlertFilter { sensors, rules: self.rule.clone(), min_severity: self.min_severity }))
            }
            (None, Some(sensor), false) => {
                if let Err(error) = check_name(sensor) {
                    problems.add("sensor", error.to_string());
                }
                Some(Content::Sensor(sensor.clone()))
            }
            (None, None, true) => Some(Content::Heartbeat),
            _ => {
                problems.add("", "a point serves one of `alert`, `sensor` and `heartbeat = true`");
                None
            }
        }
    }

    fn format(&self, table: Table, content: &Content, order: Order, problems: &mut Problems) -> Format {
        let invalid = match &self.invalid {
            Some(Invalid::One(code)) => std::slice::from_ref(code),
            Some(Invalid::List(codes)) => codes.as_slice(),
            None => &[],
        };
        let is_sensor = matches!(content, Content::Sensor(_));
        let usual = if is_sensor { Type::F32 } else { Type::U16 };
        let kind = self.kind.unwrap_or(if table.holds_bits() { Type::Bool } else { usual });
        if table.holds_bits() {
            if kind != Type::Bool {
                problems.add("type", format!("the {table} table holds single bits: its type is bool, not {kind}"));
            }
            if is_sensor && !matches!(invalid.first(), Some(Code::Bits(0 | 1))) {
                problems.add("invalid", "a bit cannot say that a value is bad: choose `invalid = 0` or `invalid = 1`");
            }
        } else if !kind.bytes().is_multiple_of(2) {
            problems.add("type", format!("{kind} is no whole number of registers"));
        } else if matches!(content, Content::Heartbeat)
            && !matches!(kind, Type::U16 | Type::I16 | Type::U32 | Type::I32)
        {
            problems.add("type", "a heartbeat in registers is u16, i16, u32 or i32");
        }
        let order = self.order.unwrap_or(order);
        FormatSettings { kind, order, bit: None, bits: None, invalid, scale: self.scale, bias: self.bias }
            .compile(problems)
    }
}
