//! The server's registers and bits: which point lies where, and what it reads as.
//!
//! Nothing is kept between requests. Each is answered from the tables as they stand, so no value can linger here.

use std::collections::HashMap;

use millrace_decode::point::{Format, Type};
use millrace_model::{Alert, Pattern, Selector, Severity, Time};
use millrace_store::follow::Pages;
use millrace_store::query::{AlertQuery, Queried, Reader};

use super::pulse::Beat;
use crate::Extent;

const ALERTS_PER_PAGE: usize = 10_000;

pub struct ServedPoint {
    pub extent: Extent,
    pub content: Content,
    pub format: Format,
}

pub enum Content {
    Alert(AlertFilter),
    Sensor(String),
    Heartbeat,
}

pub struct AlertFilter {
    pub sensors: Pattern,
    pub rules: Option<Pattern>,
    pub min_severity: Option<Severity>,
}

impl AlertFilter {
    fn matches(&self, alert: &Alert) -> bool {
        self.sensors.matches(&alert.sensor)
            && self.rules.as_ref().is_none_or(|rules| rules.matches(&alert.rule))
            && self.min_severity.is_none_or(|least| alert.severity >= least)
    }
}

pub struct RegisterMap {
    /// In order of table and address. None overlaps another.
    points: Vec<ServedPoint>,
}

impl RegisterMap {
    pub fn new(points: Vec<ServedPoint>) -> RegisterMap {
        RegisterMap { points }
    }

    /// The cells of an extent, laid out as [`crate::Table::cell_bytes`] says. Gaps between points read 0.
    ///
    /// `None` if it holds no point, or reaches beyond its table's first or last. A client with a wrong address then gets
    /// an exception, and not a 0 that says all is well.
    pub fn read(&self, wanted: Extent, reader: &Reader, beat: Beat) -> Queried<Option<Vec<u8>>> {
        let Some(points) = self.points_in(wanted) else { return Ok(None) };
        let alerts = active_alerts(points, reader)?;
        // While nothing is stored, the latest readings grow old without a sign.
        let values = if beat.is_storing { good_values(points, reader)? } else { HashMap::new() };
        let cell_bytes = wanted.table.cell_bytes();
        let mut cells = vec![0; wanted.memory_bytes()];
        for point in points {
            let value = match &point.content {
                Content::Alert(filter) => Some(f64::from(alerts.iter().any(|alert| filter.matches(alert)))),
                Content::Sensor(name) => values.get(name).copied(),
                Content::Heartbeat => Some(wrapped(beat.seconds, point.format.kind())),
            };
            let bytes = point.format.encode(value);
            for (cell, address) in bytes.chunks(cell_bytes).zip(point.extent.address..=u16::MAX) {
                if let Some(index) = address.checked_sub(wanted.address).filter(|&index| index < wanted.count) {
                    cells[usize::from(index) * cell_bytes..][..cell_bytes].copy_from_slice(cell);
                }
            }
        }
        Ok(Some(cells))
    }

    fn points_in(&self, wanted: Extent) -> Option<&[ServedPoint]> {
        let table = &self.points[self.points.partition_point(|point| point.extent.table < wanted.table)..];
        let table = &table[..table.partition_point(|point| point.extent.table == wanted.table)];
        let is_inside = table.first()?.extent.address <= wanted.address && wanted.end() <= table.last()?.extent.end();
        let start = table.partition_point(|point| point.extent.end() <= u32::from(wanted.address));
        let end = table.partition_point(|point| u32::from(point.extent.address) < wanted.end());
        (is_inside && start < end).then(|| &table[start..end])
    }
}

/// The count starts again from 0 after the type's highest number.
fn wrapped(seconds: u64, kind: Type) -> f64 {
    let bits = match kind {
        Type::Bool => 1,
        Type::I16 => 15,
        Type::I32 => 31,
        _ => kind.bytes() * 8,
    };
    (seconds % (1u64 << bits)) as f64
}

/// `None` if no point gives a pattern, since an empty selector would select everything.
fn selector(points: &[ServedPoint], pattern: impl Fn(&Content) -> Option<Pattern>) -> Option<Selector> {
    let patterns = Vec::from_iter(points.iter().filter_map(|point| pattern(&point.content)));
    (!patterns.is_empty()).then_some(Selector(patterns))
}

fn active_alerts(points: &[ServedPoint], reader: &Reader) -> Queried<Vec<Alert>> {
    let watched =
        |content: &Content| if let Content::Alert(filter) = content { Some(filter.sensors.clone()) } else { None };
    let Some(selector) = selector(points, watched) else { return Ok(Vec::new()) };
    let query = AlertQuery { selector, ..AlertQuery::default() };
    let mut pages = Pages::new(|page| reader.alerts(&query, page));
    let mut active = Vec::new();
    while pages.has_more() {
        active.extend(pages.read(ALERTS_PER_PAGE)?.rows.into_iter().filter(|alert| alert.active));
    }
    Ok(active)
}

/// Of the sensors whose latest reading is a number that is neither bad nor silent.
fn good_values(points: &[ServedPoint], reader: &Reader) -> Queried<HashMap<String, f64>> {
    let named =
        |content: &Content| if let Content::Sensor(name) = content { Some(Pattern(name.clone())) } else { None };
    let Some(selector) = selector(points, named) else { return Ok(HashMap::new()) };
    let rows = reader.latest_heard(&selector, Time::now())?.into_iter();
    Ok(rows.filter_map(|row| Some((row.sensor.name.to_string(), row.reading.value()?))).collect())
}
