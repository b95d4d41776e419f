//! `millrace export`: readings, resampled rows or waveforms from a running gateway into a file, in constant memory.

mod pages;
mod parquet;
mod wave;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use millrace_model::text::printable_json;
use millrace_model::{Every, Time, TimeError};
use millrace_store::query::ResampleColumn;
use pages::Query;
use serde_json::value::RawValue;

use super::Failure;
use super::client::Remote;
use super::output::replace_file;
use super::progress::bytes_bar;

#[derive(clap::Args)]
pub struct Export {
    /// A name, in which `*` matches anything; may be repeated; left out, all sensors
    #[arg(long, value_name = "SELECTOR")]
    sensor: Vec<String>,
    /// Included: RFC 3339, an epoch number, `now`, or a distance such as -15m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time)]
    from: Option<Time>,
    /// Not included
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time)]
    to: Option<Time>,
    /// Left out, it is told from the output's name
    #[arg(long, required_unless_present = "output", ignore_case = true)]
    format: Option<Format>,
    /// With JSON Lines: blocks of samples instead of readings
    #[arg(long)]
    waveforms: bool,
    /// Resample: a row for every sensor and bucket of this length, such as 1m, 8h, 1d or 1mo
    #[arg(long, value_name = "LENGTH", requires = "from", conflicts_with = "waveforms")]
    every: Option<Every>,
    /// With --every: one row a bucket, with this column of each sensor, such as time_avg
    #[arg(long, value_name = "COLUMN", requires = "every")]
    wide: Option<ResampleColumn>,
    /// With --every: the zone in which days and months are counted; left out, the plant's
    #[arg(long, value_name = "ZONE", requires = "every", allow_hyphen_values = true)]
    timezone: Option<String>,
    /// With --every: the longest that a reading holds; left out, until the next
    #[arg(long, value_name = "LENGTH", requires = "every")]
    hold: Option<String>,
    /// Export what is left of a range that crosses damaged data
    #[arg(long)]
    allow_gaps: bool,
    /// Left out, standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    #[value(alias = "ndjson", alias = "json")]
    Jsonl,
    Parquet,
    Wav,
}

/// Settled once, so that every page of the answer covers the same range.
fn time(text: &str) -> Result<Time, TimeError> {
    Time::parse_relative(text, Time::now())
}

impl Export {
    pub fn run(self) -> Result<(), Failure> {
        let output = self.output.as_deref().filter(|path| *path != "-");
        let by_name = || clap::ValueEnum::from_str(output?.extension()?.to_str()?, true).ok();
        let format =
            self.format.or_else(by_name).ok_or_else(|| Failure::usage("give --format: csv, jsonl, parquet or wav"))?;
        if self.waveforms && !matches!(format, Format::Jsonl | Format::Wav) {
            return Err(Failure::usage("--waveforms needs --format jsonl or wav"));
        }
        if self.every.is_some() && format == Format::Wav {
            return Err(Failure::usage("--every needs --format csv, jsonl or parquet"));
        }
        match output {
            Some(path) => replace_file(path, 0o666, |file| self.write(format, file)),
            None if matches!(format, Format::Parquet | Format::Wav) && io::stdout().is_terminal() => {
                Err(Failure::usage("this format is not text: give -o FILE"))
            }
            None => {
                let mut out = Pipe { is_closed: false };
                self.write(format, &mut out).or_else(|failure| if out.is_closed { Ok(()) } else { Err(failure) })
            }
        }
    }

    fn write(&self, format: Format, out: impl Write + Send) -> Result<(), Failure> {
        let options = [
            ("from", self.from.map(|time| time.to_string())),
            ("to", self.to.map(|time| time.to_string())),
            ("every", self.every.map(|every| every.to_string())),
            ("wide", self.wide.map(|column| column.name.to_owned())),
            ("timezone", self.timezone.clone()),
            ("hold", self.hold.clone()),
        ];
        let given = options.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let parameters = self.sensor.iter().map(|sensor| ("sensor", sensor.clone())).chain(given).collect();
        let bar = bytes_bar("exporting", None);
        if self.output.is_none() && io::stdout().is_terminal() {
            bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
        let query = Query {
            client: self.remote.client()?,
            parameters,
            resamples: self.every.is_some(),
            allows_gaps: self.allow_gaps,
            bar,
        };
        let mut out = BufWriter::new(out);
        match format {
            Format::Csv => query.csv(&mut out)?,
            Format::Jsonl => {
                let write = |row: Box<RawValue>| Ok(writeln!(out, "{}", printable_json(row.get()))?);
                if self.waveforms { query.waveforms(write) } else { query.readings(write) }?
            }
            Format::Parquet if query.resamples => parquet::export_resampled(&query, self.wide, &mut out)?,
            Format::Parquet => parquet::export(&query, &mut out)?,
            Format::Wav => wave::export(&query, self.output.as_deref().and_then(Path::parent), &mut out)?,
        }
        Ok(out.flush()?)
    }
}

/// Standard output, whose reader may have seen enough, as `head` does.
struct Pipe {
    is_closed: bool,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).inspect_err(|error| self.is_closed = error.kind() == io::ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
