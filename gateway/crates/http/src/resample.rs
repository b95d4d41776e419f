//! Readings in buckets of time: run hours, time-weighted means and counters' increases.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use millrace_decode::calendar::Zone;
use millrace_model::Time;
use millrace_model::settings::parse_duration;
use millrace_net::access::Role;
use millrace_store::query::{BucketRow, Cell, ResampleColumn, ResampleQuery, Resampler, WideRow};

use super::answer::{Delivery, respond, respond_within};
use super::csv::{self, Row, Writer};
use super::encoder::MemoryCost;
use super::routes::{Routes, route};
use super::schemas::{Bucket, Table};
use super::{Api, ApiError, Params, SensorFilter};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, resample);
}

/// A row for every sensor and bucket of time, with the value in force carried in
///
/// With `wide`, a row is one bucket: `time`, and that column of each sensor under the sensor's name.
#[utoipa::path(get, path = "/api/v1/resample",
    params(
        SensorFilter,
        ("from" = String, Query, description = "Where the first bucket starts"),
        ("to" = Option<String>, Query, description = "Where the last bucket ends; left out, now"),
        ("every" = String, Query, description = "A bucket's length. Whole `d`, `w` and `mo` go by the calendar"),
        ("timezone" = Option<String>, Query, description = "Of that calendar; left out, the plant's"),
        ("hold" = Option<String>, Query, description = "The longest that a reading holds; left out, until the next"),
        ("wide" = Option<String>, Query, description = "A column, such as `time_avg`"),
        Delivery,
    ),
    responses((status = 200, description = "By sensor and time", body = Table<Bucket>)))]
async fn resample(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let query = query_of(&params)?;
    let Some(shown) = params.parse("wide", str::parse::<ResampleColumn>)? else {
        return respond(&api, &api.scans, &params, move |reader, page| reader.resample(&query, page)).await;
    };
    respond_within(&api, &api.scans, &params, move |reader, page, allowance| {
        let sensors = reader.table_rows()?.min(WideRow::SENSORS_MAX);
        let cells = page.limit().saturating_mul(sensors).min(WideRow::PAGE_CELLS_MAX);
        allowance.need(Resampler::WORKING_BYTES + page.limit() * size_of::<WideRow>() + cells * size_of::<Cell>())?;
        Ok(reader.resample_wide(&query, shown, page)?)
    })
    .await
}

fn query_of(params: &Params) -> Result<ResampleQuery, ApiError> {
    let required = |name| ApiError::bad_parameter(name, "it is required");
    let range = params.range()?;
    let from = range.from.ok_or_else(|| required("from"))?;
    let hold = params.parse("hold", parse_duration)?;
    if hold.is_some_and(|hold| hold.is_zero()) {
        return Err(ApiError::bad_parameter("hold", "it must be above zero"));
    }
    // A `+` that was not escaped arrives as a space.
    let zone = params.parse("timezone", |text| text.replace(' ', "+").parse::<Zone>())?;
    let now = params.now();
    Ok(ResampleQuery {
        selector: params.selector()?,
        from,
        to: range.to.unwrap_or(now.max(from)),
        every: params.parse("every", str::parse)?.ok_or_else(|| required("every"))?,
        timezone: zone.map(Into::into),
        hold,
        now,
    })
}

fn write_cells(cells: impl Iterator<Item = Cell>, out: &mut Writer) -> ::csv::Result<()> {
    out.write_record(cells.map(|cell| match cell {
        Cell::Null => String::new(),
        Cell::Time(time) => Time::at_full_width(time),
        Cell::Count(count) => count.to_string(),
        Cell::Number(number) => serde_json::Value::from(number).to_string(),
        Cell::Text(text) => csv::guard(&text).into_owned(),
    }))
}

impl Row for BucketRow {
    const COLUMNS: &[&str] = ResampleColumn::NAMES;

    fn write_csv(&self, out: &mut Writer) -> ::csv::Result<()> {
        write_cells(self.cells(), out)
    }
}

impl Row for WideRow {
    const COLUMNS: &[&str] = &["time"];

    fn more_columns(&self) -> &[Arc<str>] {
        &self.names
    }

    fn write_csv(&self, out: &mut Writer) -> ::csv::Result<()> {
        write_cells(std::iter::once(Cell::Time(self.time)).chain(self.cells.iter().cloned()), out)
    }
}

impl MemoryCost for BucketRow {
    fn working_bytes(rows: usize) -> usize {
        Resampler::WORKING_BYTES + rows * size_of::<BucketRow>() * 2
    }

    fn heap_bytes(&self) -> usize {
        self.text.as_ref().map_or(0, |text| text.len())
    }
}

impl MemoryCost for WideRow {
    /// A row may have thousands of columns.
    const ROWS_PER_STEP: usize = 1;

    fn heap_bytes(&self) -> usize {
        let text_bytes = |cell: &Cell| if let Cell::Text(text) = cell { text.len() } else { 0 };
        size_of_val(&*self.cells) + self.cells.iter().map(text_bytes).sum::<usize>()
    }
}
