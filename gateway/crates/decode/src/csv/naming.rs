//! Which columns name a row's sensor, and which hold that sensor's own value.

use super::header::Sample;
use super::labels::{CANDIDATES_MAX, Labels, Verdict};
use super::number::Cell;
use super::profile::Profile;
use super::row::Row;
use super::times::Times;
use super::titles::{self, is_among, key, stem_before, words};

/// The columns that InfluxDB adds to each table of a query's result.
pub const INFLUX_BOOKKEEPING: [&str; 4] = ["result", "table", "_start", "_stop"];

/// Small numbers in one of the first so many columns may number the series, as a `phase` does.
const NUMBERED_COLUMNS_MAX: usize = 3;

#[derive(Default)]
pub struct Naming {
    /// Each column of the name, with what stands before its cell.
    pub parts: Vec<(usize, String)>,
    /// Whether the parts are the whole name, so that the sensor of the options does not stand before them.
    pub is_whole: bool,
    /// The columns that hold the value of the named sensor itself.
    pub own_values: Vec<usize>,
    /// A field that is called `value` adds nothing to the name, as in the line protocol.
    field: Option<usize>,
}

/// Whether the table is one that `export` wrote, whose columns are all known.
pub fn is_export(sample: &Sample<'_>) -> bool {
    ["sensor", "value", "quality", "offset"].iter().all(|title| sample.called(title).is_some())
}

/// The column that is called the sensor's name.
fn sensor_column(sample: &Sample<'_>, is_records: bool) -> Option<usize> {
    let has_value = sample.titled(titles::VALUE).next().is_some();
    // Beside a value, a `sensor` column names sensors even if they are numbered.
    let is_plain = |column| (has_value || is_records) && is_among("sensor sensorid", sample.title(column));
    let has_text = |column| {
        let has_any = sample.body.iter().any(|row| row.content(column) == Cell::Text);
        has_any && (has_value || !sample.holds_numbers(column))
    };
    // A record's `name` is a remark, as in a payload, if the user has named the sensor.
    let may_name = |column: &usize| {
        !is_records || sample.options.sensor.is_empty() || has_value || key(sample.title(*column)) == "sensor"
    };
    let titled = sample.called("sensor").into_iter().chain(sample.titled(titles::SENSOR));
    titled.filter(may_name).find(|&column| is_plain(column) || has_text(column))
}

fn is_telling(title: &str) -> bool {
    [titles::SENSOR, titles::SERIES, titles::PLACE].iter().any(|list| is_among(list, title))
}

fn is_identifier(title: &str) -> bool {
    is_telling(title) || words(title).last().is_some_and(|word| word == "id")
}

/// The columns to watch, in case they tell series apart. None where there is no question.
pub fn candidates(sample: &Sample<'_>, times: &Times, is_records: bool) -> Vec<usize> {
    let choices = &sample.options.choices;
    if !choices.name_column.is_empty() || times.clocks.len() > 1 || is_export(sample) || influx(sample, times).is_some()
    {
        return Vec::new();
    }
    let values = sample.find_all(&choices.value_column, "value_column").unwrap_or_default();
    let quality = sample.find_all(choices.quality_column.as_slice(), "quality_column").unwrap_or_default();
    let sensor = sensor_column(sample, is_records);
    let may_name = |column: &usize| {
        let title = sample.title(*column);
        let is_value =
            is_among(titles::VALUE, title) || is_among(titles::TYPED_VALUE, title) || values.contains(column);
        let is_quality = stem_before(titles::QUALITY, title).is_some() || quality.contains(column);
        let is_taken = is_value || is_quality || times.is_time[*column] || is_among(titles::BOOKKEEPING, title);
        let is_numbered = || {
            let is_small = |cell: &str| cell.parse::<u8>().is_ok();
            match is_identifier(title) {
                true => sample.mostly(*column, |cell| cell.parse::<u64>().is_ok()),
                false => {
                    *column < NUMBERED_COLUMNS_MAX.min(sample.width - 1)
                        && sample.body.iter().all(|row| is_small(row.cell(*column)))
                }
            }
        };
        !is_taken && sample.is_mostly_filled(*column) && (sample.holds_text(*column) || is_numbered())
    };
    let mut columns = Vec::from_iter((0..sample.width).filter(|column| Some(*column) != sensor).filter(may_name));
    // Of columns that tell rows apart equally well the first is taken, and a unit or a remark is the poorest name.
    let is_poor = |title: &str| is_among(titles::UNIT, title) || is_among(titles::NOTE, title);
    columns.sort_by_key(|&column| (!is_telling(sample.title(column)), is_poor(sample.title(column))));
    columns.truncate(CANDIDATES_MAX - 1);
    columns.extend(sensor.filter(|_| !columns.is_empty()));
    columns
}

/// InfluxDB's table of one field a row, named as the line protocol names the same readings.
fn influx(sample: &Sample<'_>, times: &Times) -> Option<Naming> {
    let value = sample.called("_value")?;
    let measurement = sample.called("_measurement");
    let field = sample.called("_field");
    measurement.or(field)?;
    let is_tag = |column: &usize| {
        let title = sample.title(*column);
        let is_own = [Some(value), measurement, field].contains(&Some(*column)) || INFLUX_BOOKKEEPING.contains(&title);
        !title.is_empty() && !is_own && !times.is_time[*column]
    };
    let mut tags = Vec::from_iter((0..sample.width).filter(is_tag));
    tags.sort_by_key(|&column| sample.title(column));
    let tags = tags.into_iter().map(|column| (column, format!("{}=", sample.title(column))));
    let bare = |column| (column, String::new());
    let parts = measurement.map(bare).into_iter().chain(tags).chain(field.map(bare)).collect();
    Some(Naming { parts, is_whole: false, own_values: vec![value], field })
}

impl Naming {
    pub fn find(
        sample: &Sample<'_>,
        times: &Times,
        profiles: &[Profile],
        labels: &Labels,
        is_records: bool,
    ) -> Result<Naming, String> {
        let choices = &sample.options.choices;
        let values = sample.find_all(&choices.value_column, "value_column")?;
        if let Some(naming) = influx(sample, times).filter(|_| choices.name_column.is_empty() && values.is_empty()) {
            return Ok(naming);
        }
        let sensor = sensor_column(sample, is_records).filter(|_| times.clocks.len() == 1);
        let titled_value = (sample.called("value").or_else(|| sample.titled(titles::VALUE).next()))
            .or_else(|| sample.titled(titles::TYPED_VALUE).next())
            .or_else(|| sample.called("state").filter(|_| sample.titled("entityid").next().is_some()));
        let free = Vec::from_iter((0..sample.width).filter(|&column| !times.is_time[column]));
        let mut is_whole = false;
        let names = match free[..] {
            _ if !choices.name_column.is_empty() => sample.find_all(&choices.name_column, "name_column")?,
            [name, _] if !sample.heading.has_titles() && values.is_empty() && profiles[name].is_text() => {
                is_whole = true;
                vec![name]
            }
            _ => {
                let value = titled_value.or(values.first().copied());
                detect(sample, sensor, value, profiles, labels)?
            }
        };
        is_whole |= sensor.is_some_and(|sensor| names.contains(&sensor));

        let quality = sample.find_all(choices.quality_column.as_slice(), "quality_column")?;
        let unnamed =
            Vec::from_iter(free.iter().copied().filter(|column| !names.contains(column) && !quality.contains(column)));
        // In a record that names its `sensor`, only `value` is that sensor's own, as in a payload.
        let is_long = names.first().is_some_and(|&first| !is_records || Some(first) != sample.called("sensor"));
        let has_titles = sample.heading.has_titles();
        let mut own_values = match (&values[..], &unnamed[..]) {
            (&[value], _) if !names.is_empty() || !has_titles => vec![value],
            ([], &[value]) if !has_titles => vec![value],
            ([], _) if !has_titles => {
                let [time, name, value] =
                    ["time_column", "name_column", "value_column"].map(|key| sample.options.setting(key));
                return Err(format!(
                    "there is no header that names all these columns: give {value}, and perhaps {name} and {time}"
                ));
            }
            _ if times.clocks.len() > 1 => Vec::new(),
            ([], _) if is_long => titled_value.into_iter().chain(sample.titled(titles::TYPED_VALUE)).collect(),
            _ => Vec::from_iter(sample.called("value").filter(|value| values.is_empty() || values.contains(value))),
        };
        own_values.dedup();
        // Several columns that are called `Value` are as many series.
        let has_twin =
            |own: usize| (0..sample.width).any(|other| other != own && sample.title(other) == sample.title(own));
        own_values.retain(|&own| !has_titles || !values.is_empty() || !has_twin(own));
        let parts = names.into_iter().map(|column| (column, String::new())).collect();
        Ok(Naming { parts, is_whole, own_values, field: None })
    }

    pub fn has(&self, column: usize) -> bool {
        self.parts.iter().any(|(part, _)| *part == column)
    }

    /// Writes the row's sensor to `name`, and returns whether its cells gave any of it.
    pub fn write(&self, row: &Row, sensor: &str, name: &mut String) -> bool {
        name.clear();
        name.push_str(if self.is_whole { "" } else { sensor });
        let mut is_named = false;
        for (column, before) in &self.parts {
            let cell = row.words(*column);
            if cell.is_empty() || is_named && Some(*column) == self.field && cell == "value" {
                continue;
            }
            name.extend([if name.is_empty() { "" } else { "/" }, before, cell]);
            is_named = true;
        }
        is_named
    }
}

/// The columns of the name, in the table's order. `value` is the column that is called the value.
fn detect(
    sample: &Sample<'_>,
    sensor: Option<usize>,
    value: Option<usize>,
    profiles: &[Profile],
    labels: &Labels,
) -> Result<Vec<usize>, String> {
    let options = sample.options;
    let ask = |column: usize| {
        format!(
            "the column {} may tell several series apart: give {} as its title if it does, or as none",
            sample.heading.label(column),
            options.setting("name_column")
        )
    };
    let mut names = Vec::from_iter(sensor);
    let others = || labels.candidates.iter().copied().filter(|column| Some(*column) != sensor);
    // Without a name for it, a value has no sensor, or one that is called `VarValue`.
    let needs_name = value.is_some_and(|value| options.sensor.is_empty() || sample.called("value") != Some(value));
    for column in others().filter(|&column| is_telling(sample.title(column))) {
        let title = sample.title(column);
        // A number under `Channel` or `Signal` may as well be a measurement.
        let is_label = profiles[column].is_text() || key(title).ends_with("id");
        let is_needed = match names[..] {
            [] => profiles[column].varies || needs_name,
            _ => labels.divides(&names, column) || needs_name && sensor.is_none() && is_among(titles::SERIES, title),
        };
        names.extend((is_label && is_needed).then_some(column));
    }
    let is_label = |column: &usize| sample.holds_text(*column) || is_identifier(sample.title(*column));
    let (labelled, numbered): (Vec<_>, Vec<_>) = others().partition(is_label);
    match labels.tell_apart(&names, &labelled) {
        Verdict::Names(more) => names.extend(more),
        Verdict::Unclear(column) => return Err(ask(column)),
    }
    // A number may as well be a measurement, so the user decides.
    if let Some(&column) = numbered.iter().find(|&&column| labels.numbers_rows(&names, column)) {
        return Err(ask(column));
    }
    // Series that never share a time show only in the order of the rows.
    let measured = || (0..sample.width).filter(|&column| profiles[column].numerals > 0);
    let is_suspect = |column: &usize| {
        let stands_before_only_value = matches!(Vec::from_iter(measured())[..], [only] if *column < only);
        let is_long = value.is_some() || stands_before_only_value;
        let may_name = profiles[*column].is_text() && stem_before(titles::NOTE, sample.title(*column)).is_none();
        may_name && (labels.restarts_time(*column) || is_long && labels.takes_turns(*column))
    };
    match others().find(is_suspect).filter(|_| names.is_empty()) {
        Some(column) if needs_name => names.push(column),
        Some(column) => return Err(ask(column)),
        None => {}
    }
    names.sort_unstable();
    Ok(names)
}
