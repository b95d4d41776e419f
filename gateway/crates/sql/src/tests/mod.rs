//! Tests that go through the crate's exports alone, and what they share.

mod clocks;
mod editions;
mod footprint;
mod scripts;
mod stored;
mod vectorized;

use std::sync::Arc;

use millrace_memory::{Memory, Purpose};
use millrace_model::{Reading, SensorId, SensorInfo, Time};

use crate::{Allowance, Catalog, Flow, Mode, Row, Stamp, Statement, parse, plan, reading_row, set_reading};

fn allowance() -> Allowance {
    Allowance::new(&Memory::default(), Purpose::Queries)
}

fn flow_of(sql: &str, mode: Mode) -> Flow {
    let Ok(Statement::Select(select)) = parse(sql) else { panic!("{sql}") };
    let plan = plan(&select, &Catalog::default(), Time(0)).expect(sql);
    Flow::new(Arc::new(plan), mode, usize::MAX, allowance())
}

fn sensor_named(name: &str) -> SensorInfo {
    SensorInfo {
        unit_changes: None,
        id: SensorId(0),
        name: name.into(),
        meta: Default::default(),
        declared: Default::default(),
        reported: Default::default(),
        feature: Default::default(),
    }
}

/// A reading as the stream `readings` gives it.
fn stream_row(sensor: &str, reading: &Reading, arrived: Time) -> (Row, Stamp) {
    let mut row = reading_row(&sensor_named(sensor));
    set_reading(&mut row, reading);
    let stamp = Stamp { sensor: row[0].clone(), time: reading.time, offset: reading.offset, arrived };
    (row, stamp)
}
