//! LabVIEW's measurement files.
//!
//! A file header is followed by segments. A segment has a header of `key, value for each channel` lines, a row of
//! titles that starts with `X_Value`, and its rows. The first column is the X value, even where that is left empty.
//! With `X_Columns Multi`, each channel has one of its own before it.

use std::io::Read;

use encoding_rs::Encoding;
use foldhash::HashMap;
use millrace_model::{Time, quote};

use super::{Channel, GAP_STEPS, Output, RATE_MIN_HZ, Recording, Take, after, rate_of_step};
use crate::calendar::Style;
use crate::csv::{COLUMNS_MAX, LINE_BYTES_MAX, Row, count_twins};
use crate::sink::Sink;
use crate::text::Lines;

pub const MAGIC: &[u8] = b"LabVIEW Measurement";
const KEYS: [&str; 9] =
    ["X_Columns", "Channels", "Date", "Time", "Y_Unit_Label", "X_Dimension", "X0", "Delta_X", "X_Value"];
/// X values are written to six places.
const X_ROUNDING_S: f64 = 2e-6;

/// One channel of the segment that is being read.
struct Track {
    channel: Channel,
    column: usize,
    x_column: usize,
    step_s: f64,
    is_waveform: bool,
    start: Time,
    first_x: Option<f64>,
    /// Seconds from the start to the last row.
    last_s: Option<f64>,
}

struct Reader<'a> {
    style: &'a Style,
    recording: &'a Recording,
    /// The last line with each of [`KEYS`].
    header: HashMap<&'static str, Row>,
    /// The first `Date` and `Time`, which are the file's own.
    file_time: [String; 2],
    /// What `--start` adds to every time.
    shift_ns: Option<i64>,
    /// The last time that a segment stated, and the `X0` of the first that stated it.
    stated: Option<(Time, f64)>,
    tracks: Vec<Track>,
}

pub fn read(
    input: impl Read,
    encoding: Option<&'static Encoding>,
    style: &Style,
    recording: &Recording,
    take: Take<'_>,
) -> Result<(), String> {
    let unreadable = |why: std::io::Error| why.to_string();
    let mut lines = Lines::new(input, encoding, LINE_BYTES_MAX).map_err(unreadable)?;
    let head = lines.peek(512).map_err(unreadable)?;
    let delimiter = head.iter().copied().find(|byte| b"\t,;".contains(byte)).unwrap_or(b'\t');
    let mut reader = Reader {
        style,
        recording,
        header: HashMap::default(),
        file_time: Default::default(),
        shift_ns: None,
        stated: None,
        tracks: Vec::new(),
    };
    let mut out = Output::new(take);
    let mut row = Row::default();
    let mut line = String::new();
    let mut is_in_header = true;
    let mut is_special = false;
    let mut has_segment = false;
    while row.read(&mut lines, delimiter, &mut line).map_err(unreadable)? {
        let first = row.cell(0);
        is_special = first == "***Start_Special***" || is_special && first != "***End_Special***";
        if is_special || first.starts_with("***") {
            continue;
        }
        let key = KEYS.into_iter().find(|key| *key == first);
        if let Some(key) = key {
            reader.note(key, &row);
            is_in_header = true;
        }
        let is_data = key.is_none() && (first.is_empty() || number(first).is_some());
        let mut started = Ok(());
        let flow = out.step(row.line, |sink| {
            if is_in_header && is_data && reader.header.contains_key("Delta_X") {
                started = reader.start_segment(sink);
                is_in_header = false;
                has_segment = true;
            }
            if started.is_err() {
                return;
            }
            if !is_in_header && is_data {
                reader.take_row(&row, sink);
            } else if !is_in_header && !first.starts_with(char::is_alphabetic) {
                sink.reject(format!("{} is not a number", quote(first)));
            }
        });
        started.map_err(|why| format!("line {}: {why}", row.line))?;
        if flow.is_break() {
            return Ok(());
        }
    }
    let _ = out.step(row.line, |sink| reader.flush(sink));
    if has_segment { Ok(()) } else { Err("the file has no segment with a `Delta_X` and samples".to_owned()) }
}

fn number(cell: &str) -> Option<f64> {
    cell.parse().ok().or_else(|| cell.replace(',', ".").parse().ok())
}

impl Reader<'_> {
    fn note(&mut self, key: &'static str, row: &Row) {
        if let Some(part) = ["Date", "Time"].iter().position(|name| *name == key)
            && self.file_time[part].is_empty()
        {
            row.cell(1).clone_into(&mut self.file_time[part]);
        }
        self.header.insert(key, row.clone());
    }

    /// A channel's value for a key, or else the first channel's.
    fn value(&self, key: &str, column: usize) -> &str {
        let Some(row) = self.header.get(key) else { return "" };
        if row.cell(column).is_empty() && key != "Y_Unit_Label" { row.cell(1) } else { row.cell(column) }
    }

    fn flush(&mut self, sink: &mut Sink<'_>) {
        self.tracks.iter_mut().for_each(|track| track.channel.flush(sink));
    }

    fn start_segment(&mut self, sink: &mut Sink<'_>) -> Result<(), String> {
        self.flush(sink);
        let count = self.value("Channels", 1).parse().ok().filter(|count| (1..=COLUMNS_MAX).contains(count));
        let count = count.ok_or_else(|| format!("`Channels` must be from 1 to {COLUMNS_MAX}"))?;
        let stride = if self.value("X_Columns", 1) == "Multi" { 2 } else { 1 };
        let columns = Vec::from_iter((0..count).map(|index| 1 + index * stride));
        let title = |column: usize| self.header.get("X_Value").map_or("", |titles| titles.cell(column));
        let name = |(&column, number): (&usize, u32)| match title(column) {
            "" => number.to_string(),
            title => title.to_owned(),
        };
        let mut names = Vec::from_iter(columns.iter().zip(1..).map(name));
        count_twins(&mut names);

        // Segments that state one time differ in their `X0`, or else simply follow each other.
        let stated = self.time(1)?;
        let x0 = number(self.value("X0", 1)).unwrap_or(0.0);
        let same_time = self.stated.filter(|(time, _)| *time == stated);
        let (_, first_x0) = *self.stated.insert(same_time.unwrap_or((stated, x0)));
        let follows = self.tracks.first().filter(|_| same_time.is_some() && x0 == first_x0).map(Track::end);
        let wanted_start = self.recording.start.unwrap_or(stated);
        let shift_ns = *self.shift_ns.get_or_insert(wanted_start.0.saturating_sub(stated.0));

        self.tracks.clear();
        for (column, name) in columns.into_iter().zip(self.recording.sensors(names)?) {
            let dimension = self.value("X_Dimension", column);
            if !["", "Time", "Zeit", "Temps"].contains(&dimension) {
                return Err(format!("the X axis is {}, and only a signal over time can be imported", quote(dimension)));
            }
            let rate = self.recording.rate_hz.or_else(|| rate_of_step(self.value("Delta_X", column)));
            let rate = rate.ok_or("`Delta_X` is no step of time: give --rate")?;
            let is_waveform = self.recording.rate_hz.is_some() || rate >= RATE_MIN_HZ;
            let own_start = after(Time(self.time(column)?.0.saturating_add(shift_ns)), x0 - first_x0);
            let start = follows.unwrap_or(own_start);
            let unit = Some(self.value("Y_Unit_Label", column));
            let channel = Channel::new(&name, unit, is_waveform.then_some(rate), start, count, self.recording);
            let x_column = if stride == 2 { column - 1 } else { 0 };
            let step_s = 1.0 / rate;
            self.tracks.push(Track {
                channel,
                column,
                x_column,
                step_s,
                is_waveform,
                start,
                first_x: None,
                last_s: None,
            });
        }
        Ok(())
    }

    /// When a channel of this segment starts, as the file says it.
    fn time(&self, column: usize) -> Result<Time, String> {
        // With `--start`, only the distances between the file's times matter.
        let zone = self.style.zone.clone().or_else(|| self.recording.start.and_then(|_| "UTC".parse().ok()));
        let style = Style { zone, ..Style::default() };
        let own = [self.value("Date", column), self.value("Time", column)];
        // A signal without a time of its own is dated at LabVIEW's epoch, in 1904.
        let written =
            [own, self.file_time.each_ref().map(String::as_str)].into_iter().find(|[date, _]| date.starts_with("20"));
        match written {
            Some([date, time]) => style.exact(&format!("{date} {time}")).map_err(|why| format!("{why}, or --start")),
            None => self.recording.start.ok_or_else(|| "nothing says when this was recorded: give --start".to_owned()),
        }
    }

    fn take_row(&mut self, row: &Row, sink: &mut Sink<'_>) {
        let follows_x = self.recording.rate_hz.is_none();
        for track in &mut self.tracks {
            let counted_s = track.last_s.map_or(0.0, |last| last + track.step_s);
            let x = number(row.cell(track.x_column)).filter(|x| follows_x && x.is_finite());
            // Under one header, segments may each count from zero again.
            let starts_again = x
                .zip(track.first_x)
                .zip(track.last_s)
                .is_some_and(|((x, first), last)| x - first < last - X_ROUNDING_S);
            track.first_x = track.first_x.filter(|_| !starts_again);
            let seconds = x.map_or(counted_s, |x| x - *track.first_x.get_or_insert(x - counted_s));
            let is_jump = (seconds - counted_s).abs() > (GAP_STEPS - 1.0) * track.step_s + X_ROUNDING_S;
            if is_jump || !track.is_waveform {
                track.channel.move_to(after(track.start, seconds), sink);
            }
            track.last_s = Some(seconds);
            let cell = row.cell(track.column);
            match number(cell) {
                Some(value) => track.channel.push(value, sink),
                None => track.channel.skip(sink),
            }
            if !cell.is_empty() && number(cell).is_none() {
                sink.reject(format!("column {}: {} is not a number", track.column + 1, quote(cell)));
            }
        }
    }
}

impl Track {
    /// The time of the sample after its last.
    fn end(&self) -> Time {
        after(self.start, self.last_s.map_or(0.0, |last| last + self.step_s))
    }
}
