//! The Universal File Format's dataset 58, in text and in binary (58b).
//!
//! A file is datasets, each between two lines of `-1`. Number 58 is one function: eleven lines of fixed columns, and
//! then its values. Functions over time become waveforms, and other functions are rejected by name. Other datasets
//! describe geometry and units, and are passed over.

use std::io::{self, Read};
use std::ops::{ControlFlow, Range};

use encoding_rs::Encoding;
use millrace_model::{Time, quote};

use super::{Channel, Output, Recording, Take, rate_of_step};
use crate::calendar::Style;
use crate::csv::{COLUMNS_MAX, count_twins};
use crate::text::{Lines, legacy_text};

const LINE_BYTES_MAX: usize = 4096;
const RECORDS: usize = 11;

/// Whether text starts as a universal file does: with `-1` at the end of six columns, and then a dataset's number.
pub fn is_uff(head: &[u8]) -> bool {
    let text = legacy_text(&head[..head.len().min(256)]);
    let mut lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let is_opened = lines.next().is_some_and(is_delimiter);
    let number = lines.next().and_then(|line| line.split_whitespace().next());
    is_opened
        && ["58", "58b", "15", "18", "55", "82", "151", "164", "1858", "2411", "2420"]
            .contains(&number.unwrap_or_default())
}

fn is_delimiter(line: &str) -> bool {
    line.trim() == "-1"
}

/// The heading of a dataset 58.
struct Function {
    line: u64,
    records: Vec<String>,
    /// For binary values: whether they are big-endian, and their size.
    binary: Option<(bool, u64)>,
}

impl Function {
    /// The record and its columns are counted from 1 and from 0.
    fn field(&self, record: usize, columns: Range<usize>) -> String {
        let text: String = self.records[record - 1].chars().take(columns.end).skip(columns.start).collect();
        Some(text.trim()).filter(|text| !text.eq_ignore_ascii_case("none")).unwrap_or_default().to_owned()
    }

    fn word(&self, record: usize, index: usize) -> &str {
        numbers(&self.records[record - 1]).nth(index).unwrap_or_default()
    }

    /// Why it is no waveform, if it is none.
    fn refusal(&self) -> Option<&'static str> {
        const TIME_RESPONSE: &str = "1";
        const TIME_AXIS: &str = "17";
        let is_general = self.word(6, 0) == "0" && [TIME_AXIS, "0"].contains(&self.word(8, 0));
        if self.word(6, 0) != TIME_RESPONSE && !is_general {
            Some("is a spectrum or the like, and not a signal over time")
        } else if !["2", "4"].contains(&self.word(7, 0)) {
            Some("has complex values")
        } else {
            (self.word(7, 2) != "1").then_some("is not evenly spaced")
        }
    }

    /// The measuring point and direction, such as `12+Z`.
    fn point(&self) -> String {
        let direction = self.field(6, 51..55).parse::<i8>().unwrap_or(0);
        let axis = ["", "X", "Y", "Z", "RX", "RY", "RZ"].get(usize::from(direction.unsigned_abs())).unwrap_or(&"");
        let sign = ["-", "", "+"][(direction.signum() + 1) as usize];
        let entity = self.field(6, 31..41);
        let node = Some(self.field(6, 41..51)).filter(|node| node != "0").unwrap_or_default();
        let space = if entity.is_empty() || node.is_empty() { "" } else { " " };
        format!("{entity}{space}{node}{sign}{axis}")
    }

    fn start(&self, style: &Style, recording: &Recording) -> Result<Time, String> {
        if let Some(start) = recording.start {
            return Ok(start);
        }
        match self.field(3, 0..80) {
            date if date.contains(':') => style.exact(&date).map_err(|why| format!("{why}, or --start")),
            _ => Err("nothing says when this was recorded: give --start".to_owned()),
        }
    }
}

/// The numbers of a line. In fixed columns, a minus sign may follow the number before it without a space.
fn numbers(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = line;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let ends = |pair: &[u8]| pair[1].is_ascii_whitespace() || pair[1] == b'-' && pair[0].is_ascii_digit();
        let (number, after) = rest.split_at(rest.as_bytes().windows(2).position(ends).map_or(rest.len(), |at| at + 1));
        rest = after;
        (!number.is_empty()).then_some(number)
    })
}

struct Datasets<R>(Lines<R>);

impl<R: Read> Datasets<R> {
    fn line(&mut self) -> io::Result<Option<(u64, String)>> {
        let line = self.0.next_line()?;
        Ok(line.map(|line| (line.number, legacy_text(line.bytes.unwrap_or(b"?")).into_owned())))
    }

    /// Goes on to the next dataset 58, and reads its heading.
    fn next_function(&mut self) -> io::Result<Option<Function>> {
        let mut follows_delimiter = false;
        while let Some((line, text)) = self.line()? {
            let words = Vec::from_iter(text.split_whitespace());
            let binary = match words[..] {
                ["58"] if follows_delimiter => None,
                ["58b" | "58B", order, "2", _, bytes, ..] if let Ok(bytes) = bytes.parse() => {
                    Some((order == "2", bytes))
                }
                ["58b" | "58B", ..] => {
                    return Err(io::Error::other(format!("line {line}: the values are not IEEE 754")));
                }
                _ => {
                    follows_delimiter = is_delimiter(&text) || follows_delimiter && words.is_empty();
                    continue;
                }
            };
            let cut_short = || io::Error::other(format!("line {line}: the file ends inside this dataset's heading"));
            let records = (0..RECORDS).map(|_| Ok(self.line()?.ok_or_else(cut_short)?.1)).collect::<io::Result<_>>()?;
            return Ok(Some(Function { line, records, binary }));
        }
        Ok(None)
    }

    /// Gives `visit` the function's values, some at a time. `None` is one that is no number.
    fn values(
        &mut self,
        function: &Function,
        mut visit: impl FnMut(u64, &[Option<f64>]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut values = Vec::new();
        let Some((is_big_endian, mut bytes_left)) = function.binary else {
            while let Some((line, text)) = self.line()?.filter(|(_, text)| !is_delimiter(text)) {
                values.clear();
                values.extend(numbers(&text).map(|number| number.replace(['D', 'd'], "E").parse().ok()));
                if visit(line, &values).is_break() {
                    break;
                }
            }
            return Ok(());
        };
        let width = if function.word(7, 0) == "2" { 4 } else { 8 };
        // Writers differ in what they count as the size, so a signal's own count is believed.
        if let (None, Ok(count)) = (function.refusal(), function.word(7, 1).parse::<u64>()) {
            bytes_left = count.saturating_mul(width as u64);
        }
        loop {
            let bytes = self.0.take(bytes_left.min(1 << 16) as usize)?;
            bytes_left -= bytes.len() as u64;
            values.clear();
            values.extend(bytes.chunks_exact(width).map(|value| {
                let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
                let bits =
                    if is_big_endian { value.iter().fold(0, append) } else { value.iter().rev().fold(0, append) };
                Some(if width == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) })
            }));
            if bytes.is_empty() || visit(function.line, &values).is_break() {
                return Ok(());
            }
        }
    }
}

/// `open` gives the file from its start. It is read twice, so that a missing time stops it before anything is stored.
pub fn read<R: Read>(
    mut open: impl FnMut() -> io::Result<R>,
    encoding: Option<&'static Encoding>,
    style: &Style,
    recording: &Recording,
    take: Take<'_>,
) -> Result<(), String> {
    let mut datasets = || Lines::new(open()?, encoding, LINE_BYTES_MAX).map(Datasets);
    let unreadable = |why: io::Error| why.to_string();
    let channels = channels(datasets().map_err(unreadable)?, style, recording)?;
    store(datasets().map_err(unreadable)?, channels, Output::new(take)).map_err(unreadable)
}

/// One for each function that is a waveform.
fn channels(mut datasets: Datasets<impl Read>, style: &Style, recording: &Recording) -> Result<Vec<Channel>, String> {
    let mut signals = Vec::new();
    while let Some(function) = datasets.next_function().map_err(|why| why.to_string())? {
        datasets.values(&function, |_, _| ControlFlow::Continue(())).map_err(|why| why.to_string())?;
        signals.extend(function.refusal().is_none().then_some(function));
        if signals.len() > COLUMNS_MAX {
            return Err(format!("the file has more than {COLUMNS_MAX} signals"));
        }
    }
    if signals.is_empty() {
        return Err("the file has no dataset 58 with an evenly spaced signal over time; a spectrum cannot be imported"
            .to_owned());
    }
    let points = Vec::from_iter(signals.iter().map(Function::point));
    let titles = Vec::from_iter(signals.iter().map(|signal| signal.field(1, 0..80)));
    let numbers = Vec::from_iter((1..=signals.len()).map(|number| number.to_string()));
    let are_names = |names: &Vec<String>| {
        let mut counted = names.clone();
        count_twins(&mut counted);
        counted == *names && !names.contains(&String::new())
    };
    let names = [points, titles].into_iter().find(are_names).unwrap_or(numbers);
    let channel = |(signal, name): (&Function, String)| {
        let rate = recording.rate_hz.or_else(|| rate_of_step(signal.word(7, 4)));
        let start = signal.start(style, recording).map_err(|why| format!("line {}: {why}", signal.line + 3))?;
        let rate = rate.ok_or_else(|| format!("line {}: there is no step of time: give --rate", signal.line + 7))?;
        Ok(Channel::new(&name, Some(&signal.field(9, 47..80)), Some(rate), start, 1, recording))
    };
    signals.iter().zip(recording.sensors(names)?).map(channel).collect()
}

fn store(mut datasets: Datasets<impl Read>, channels: Vec<Channel>, mut out: Output<'_>) -> io::Result<()> {
    let mut channels = channels.into_iter();
    while let Some(function) = datasets.next_function()? {
        let refusal = function.refusal();
        let mut channel = refusal.is_none().then(|| channels.next()).flatten();
        // The last line may be filled up with zeros.
        let mut missing = function.word(7, 1).parse::<usize>().unwrap_or(0);
        datasets.values(&function, |line, values| {
            let Some(channel) = &mut channel else { return ControlFlow::Continue(()) };
            let values = &values[..values.len().min(missing)];
            missing -= values.len();
            out.step(line, |sink| {
                for value in values {
                    match value {
                        Some(value) => channel.push(*value, sink),
                        None => channel.skip(sink),
                    }
                }
                if values.contains(&None) {
                    sink.reject("a value is not a number".to_owned());
                }
            })
        })?;
        let flow = out.step(function.line, |sink| {
            channel.iter_mut().for_each(|channel| channel.flush(sink));
            let why = refusal.map(str::to_owned).or((missing > 0).then(|| format!("ends {missing} values early")));
            why.into_iter()
                .for_each(|why| sink.reject(format!("the function {} {why}", quote(&function.field(1, 0..80)))));
        });
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}
