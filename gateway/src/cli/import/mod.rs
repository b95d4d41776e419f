//! `millrace import`: a file into a running gateway, as a backfill, in constant memory.
//!
//! Every format is turned into requests that the gateway counts repeats in, so an import can simply be run again.

mod lines;
mod parquet;
mod table;
mod upload;
mod wave;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use indicatif::ProgressBar;
use millrace_decode::Precision;
use millrace_decode::calendar::{DateOrder, Style, Zone};
use millrace_decode::csv::{DecimalMark, Delimiter};
use millrace_decode::text::{self, Lines};
use millrace_model::text::printable;
use millrace_model::{Time, check_name};
use upload::Upload;

use super::Failure;
use super::client::Remote;
use super::progress::bytes_bar;

#[derive(clap::Args)]
pub struct Import {
    /// CSV, TSV, JSON Lines, Parquet or WAV; `-` reads standard input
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

    /// How to read a date such as 03/04/2026
    #[arg(long, value_name = "ORDER", help_heading = "CSV")]
    date_order: Option<DateOrder>,
    /// A strptime pattern such as '%d%b%Y %H%M', or `excel` for a count of days
    #[arg(long, value_name = "PATTERN", help_heading = "CSV")]
    time_format: Option<String>,
    /// The unit of epoch numbers: s, ms, us or ns
    #[arg(long, value_name = "UNIT", help_heading = "CSV")]
    time_unit: Option<Precision>,
    /// How to read a number such as 1.234
    #[arg(long, value_name = "MARK", help_heading = "CSV")]
    decimal: Option<DecimalMark>,
    /// One character, or `tab`
    #[arg(long, value_name = "MARK", help_heading = "CSV")]
    delimiter: Option<Delimiter>,
    /// For a file that is not UTF-8, UTF-16 or Windows-1252
    #[arg(long, value_name = "NAME", value_parser = text::encoding, help_heading = "CSV")]
    encoding: Option<&'static Encoding>,

    /// The time of the first sample
    #[arg(long, value_name = "TIME", help_heading = "WAV")]
    start: Option<Time>,
    /// What one count of a sample is, in the unit
    #[arg(long, value_name = "FACTOR", help_heading = "WAV")]
    scale: Option<f64>,
    /// The unit of a scaled sample, such as g
    #[arg(long, help_heading = "WAV")]
    unit: Option<String>,

    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Parquet,
    Wav,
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

    fn format(&self) -> io::Result<Format> {
        let mut lines = Lines::new(self.rewound()?, None, 0)?;
        let opening: Vec<u8> =
            lines.peek(512)?.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
        let is_json = matches!(opening[..], [b'{', b'"' | b'}'] | [b'[', b'{' | b']']);
        let mut magic = Vec::new();
        self.rewound()?.take(4).read_to_end(&mut magic)?;
        let is_named_json = self.path.extension().is_some_and(|end| end == "jsonl" || end == "ndjson" || end == "json");
        match &magic[..] {
            b"RIFF" | b"RF64" | b"RIFX" => Ok(Format::Wav),
            b"PAR1" => Ok(Format::Parquet),
            [0x1F, 0x8B, ..] => {
                Err(io::Error::other("it is compressed: pipe it in, as in `zcat FILE | millrace import -`"))
            }
            [] => Err(io::Error::other("it is empty")),
            _ => Ok(if is_json || is_named_json { Format::Jsonl } else { Format::Csv }),
        }
    }
}

impl Import {
    pub fn run(self) -> Result<(), Failure> {
        let client = self.remote.client()?;
        let file = open(&self.file).map_err(Failure::file("read", &self.file))?;
        let bar = bytes_bar("importing", Some(file.metadata()?.len()));
        let input = Input { path: &self.file, file, bar };
        let format = self.format.map_or_else(|| input.format(), Ok).map_err(|why| input.failure(why))?;
        if format != Format::Wav && (self.start.is_some() || self.scale.is_some() || self.unit.is_some()) {
            return Err(Failure::usage("--start, --scale and --unit are for WAV files"));
        }
        let line_word = if format == Format::Parquet { "row" } else { "line" };
        Upload::run(&client, &self.query(), &input, line_word, |upload| match format {
            Format::Csv => table::import(&self, &input, upload),
            Format::Jsonl => lines::import(&self, &input, upload),
            Format::Parquet => parquet::import(&self, &input, upload),
            Format::Wav => wave::import(&self, &input, upload),
        })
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
