//! `millrace import`: a file into a running gateway, as a backfill, in constant memory.
//!
//! Every format is turned into requests that the gateway counts repeats in, so an import can simply be run again.

mod filled;
mod format;
mod lines;
mod parquet;
mod table;
mod upload;
mod wave;
mod wire;
mod workbook;
mod zip;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use format::Format;
use indicatif::ProgressBar;
use millrace_decode::Precision;
use millrace_decode::calendar::{DateOrder, Style, Zone};
use millrace_decode::csv::{Asker, Choices, DecimalMark, Delimiter, Options};
use millrace_decode::recording::{Recording, lvm, uff};
use millrace_decode::text;
use millrace_model::text::printable;
use millrace_model::{Batch, Time, check_name};
use upload::Upload;

use super::Failure;
use super::client::Remote;
use super::progress::bytes_bar;

#[derive(clap::Args)]
pub struct Import {
    /// CSV, a workbook, JSON Lines, Parquet, WAV, LVM or UFF 58; `-` reads standard input
    file: PathBuf,
    /// The sensor, or what stands before the names of the columns
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_name(name).map(|()| name.to_owned()))]
    sensor: Option<String>,
    /// The zone of times that name none, such as Europe/Berlin or UTC
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// Left out, it is told from the file's content
    #[arg(long)]
    format: Option<Format>,
    /// Go on even if newer readings that arrived in the last day must be evicted to make room
    #[arg(long)]
    evict: bool,
    /// Store nothing, and show what each column would become, the first rows and the sensors
    #[arg(long)]
    dry_run: bool,

    /// How to read a date such as 03/04/2026
    #[arg(long, value_name = "ORDER", help_heading = "Tables")]
    date_order: Option<DateOrder>,
    /// A strptime pattern such as '%d%b%Y %H%M', or `excel` for a count of days
    #[arg(long, value_name = "PATTERN", help_heading = "Tables")]
    time_format: Option<String>,
    /// The unit of epoch numbers, or of a time since the start: s, ms, us or ns
    #[arg(long, value_name = "UNIT", help_heading = "Tables")]
    time_unit: Option<Precision>,
    /// How to read a number such as 1.234
    #[arg(long, value_name = "MARK", help_heading = "Tables")]
    decimal: Option<DecimalMark>,
    /// One character, or `tab`
    #[arg(long, value_name = "MARK", help_heading = "Tables")]
    delimiter: Option<Delimiter>,
    /// For a file that is not UTF-8, UTF-16 or Windows-1252
    #[arg(long, value_name = "NAME", value_parser = text::encoding, help_heading = "Tables")]
    encoding: Option<&'static Encoding>,
    /// A workbook's sheet, by name or by number from 1
    #[arg(long, value_name = "SHEET", help_heading = "Tables")]
    sheet: Option<String>,

    /// Read the columns as waveforms, with this many samples a second
    #[arg(long, value_name = "HZ", value_parser = rate, help_heading = "Samples")]
    rate: Option<f64>,
    /// The time of the first sample
    #[arg(long, value_name = "TIME", help_heading = "Samples")]
    start: Option<Time>,
    /// What one count of a sample is, in the unit
    #[arg(long, value_name = "FACTOR", help_heading = "Samples")]
    scale: Option<f64>,
    /// The unit of a scaled sample, such as g
    #[arg(long, help_heading = "Samples")]
    unit: Option<String>,

    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    choices: Choices,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (1e-3..=1e9).contains(rate)).ok_or("write a number from 0.001 to 1e9")
}

/// The file being imported. Its progress bar follows whoever reads it.
struct Input<'a> {
    path: &'a Path,
    file: File,
    bar: ProgressBar,
}

impl Input<'_> {
    fn rewound(&self) -> io::Result<impl Read + Seek + use<>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        self.bar.reset();
        Ok(self.bar.wrap_read(file))
    }

    fn failure(&self, why: impl std::fmt::Display) -> Failure {
        Failure::other(format!("{}: {why}", self.path.display()))
    }

    fn note(&self, text: &str) {
        self.bar.suspend(|| eprintln!("{}", printable(text)));
    }
}

impl Import {
    pub fn run(self) -> Result<(), Failure> {
        let client = (!self.dry_run).then(|| self.remote.client()).transpose()?;
        let file = open(&self.file).map_err(Failure::file("read", &self.file))?;
        let bar = bytes_bar("importing", Some(file.metadata()?.len()));
        let input = Input { path: &self.file, file, bar };
        let format = self.format.map_or_else(|| format::detect(&input), Ok).map_err(|why| input.failure(why))?;
        if self.sheet.is_some() && format != Format::Workbook {
            return Err(Failure::usage("--sheet is for workbooks"));
        } else if self.choices != Choices::default() && matches!(format, Format::Wav | Format::Lvm | Format::Uff) {
            return Err(Failure::usage("the flags that name columns are for tables, and this is a recording"));
        }
        let line_word = if matches!(format, Format::Parquet | Format::Workbook) { "row" } else { "line" };
        Upload::run(client.as_ref(), &self.query(), &input, line_word, |upload| match format {
            Format::Csv => table::import_text(&self, &input, upload),
            Format::Jsonl => lines::import(&self, &input, upload),
            Format::Parquet => despite_panics(&input, "Parquet file", || parquet::import(&self, &input, upload)),
            Format::Workbook => despite_panics(&input, "workbook", || workbook::import(&self, &input, upload)),
            Format::Wav => wave::import(&self, &input, upload),
            Format::Lvm | Format::Uff => {
                let (style, recording) = (self.style(), self.recording(&input));
                let take = &mut |line, batch: &Batch| upload.batch(Some(line), batch);
                let read = match format {
                    Format::Lvm => lvm::read(input.rewound()?, self.encoding, &style, &recording, take),
                    _ => uff::read(|| input.rewound(), self.encoding, &style, &recording, take),
                };
                read.map_err(|why| input.failure(why))
            }
        })
    }

    fn is_recording(&self) -> bool {
        self.rate.is_some() || self.start.is_some() || self.scale.is_some() || self.unit.is_some()
    }

    /// Without `--sensor`, a recording is named after its file.
    fn recording(&self, input: &Input<'_>) -> Recording {
        let stem = input.path.file_stem().filter(|_| input.path.is_file());
        let sensor = self.sensor.clone().or(stem.map(|stem| stem.to_string_lossy().into_owned()));
        Recording { sensor, start: self.start, rate_hz: self.rate, scale: self.scale, unit: self.unit.clone() }
    }

    fn table_options(&self, input: &Input<'_>) -> Options {
        Options {
            sensor: self.sensor.clone().unwrap_or_default(),
            style: self.style(),
            delimiter: self.delimiter,
            decimal: self.decimal,
            encoding: self.encoding,
            choices: self.choices.clone(),
            recording: Some(self.recording(input)),
            now: Some(Time::now()).filter(|now| *now >= Time::GATEWAY_CLOCK_MIN),
            asked_by: Asker::Command,
        }
    }

    fn query(&self) -> Vec<(&str, &str)> {
        let mut query = vec![("history", "true")];
        query.extend(self.sensor.as_deref().map(|name| ("sensor", name)));
        query.extend(self.evict.then_some(("evict", "true")));
        query
    }

    fn style(&self) -> Style {
        Style {
            zone: self.timezone.clone(),
            date_order: self.date_order,
            epoch_unit: self.time_unit,
            format: self.time_format.clone(),
        }
    }
}

/// The libraries for Parquet and workbooks meet some damage, and some types, with a panic.
fn despite_panics(input: &Input<'_>, what: &str, read: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = catch_unwind(AssertUnwindSafe(read));
    std::panic::set_hook(hook);
    outcome.unwrap_or_else(|_| Err(input.failure(format!("this {what} is damaged, or has a part that cannot be read"))))
}

/// A file is read more than once, so a pipe is first copied to a temporary one.
fn open(path: &Path) -> io::Result<File> {
    let mut pipe: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin().lock())
    } else {
        match File::open(path)? {
            file if file.metadata()?.is_file() => return Ok(file),
            pipe => Box::new(pipe),
        }
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut copy)?;
    Ok(copy)
}
