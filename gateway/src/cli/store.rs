//! `backup`, and the three commands for a stopped gateway's folder: `restore`, `verify` and `rebuild`.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use millrace_model::settings::Size;
use millrace_store::disk::Unreadable;
use millrace_store::engine;
use millrace_store::engine::OpenError;
use millrace_views as views;

use super::Failure;
use super::client::Remote;
use super::output::replace_file;
use super::progress::{bytes_bar, share_bar};
use crate::config::{Config, Overrides};

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub fn run(self) -> Result<(), Failure> {
        let client = self.remote.client()?;
        replace_file(&self.file, 0o600, |mut file| {
            let answer = client.get("api/v1/backup", &[])?;
            let bar = bytes_bar("copying", answer.header("millrace-about-bytes").and_then(|bytes| bytes.parse().ok()));
            let copied =
                io::copy(&mut BufReader::with_capacity(256 << 10, bar.wrap_read(answer.into_reader())), &mut file);
            let bytes = copied
                .map_err(|error| format!("the backup was cut short: {error}; the gateway's log has the cause"))?;
            bar.suspend(|| eprintln!("copied {} to {}", Size(bytes), self.file.display()));
            Ok(())
        })
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `millrace backup` wrote
    file: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

impl Restore {
    pub fn run(self) -> Result<(), Failure> {
        let file = File::open(&self.file).map_err(Failure::file("read", &self.file))?;
        let bar = bytes_bar("restoring", file.metadata().ok().filter(fs::Metadata::is_file).map(|about| about.len()));
        let volume = engine::empty_volume(&self.data_dir).map_err(Failure::other)?;
        views::restore(BufReader::new(bar.wrap_read(file)), &volume).map_err(Failure::other)?;
        drop(bar);
        Ok(writeln!(io::stdout(), "{} is restored, as a new stream", self.data_dir.display())?)
    }
}

/// The folder of a gateway that is stopped.
#[derive(clap::Args)]
pub struct Folder {
    /// The data folder
    #[arg(long, value_name = "DIR", required_unless_present = "config")]
    data_dir: Option<PathBuf>,
    /// The gateway's config file, for its data folder and its [store] settings
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Folder {
    fn config(self) -> Result<Config, Failure> {
        Ok(Config::load(self.config.as_deref(), &Overrides { data_dir: self.data_dir, ..Overrides::default() })?)
    }

    pub fn verify(self) -> Result<(), Failure> {
        let config = self.config()?;
        let verdict = engine::verify(&config.data_dir.0, &config.store, &mut share_bar("verifying"));
        let mut verdict = verdict.map_err(Failure::other)?;
        match views::verify(&config.data_dir.0, &mut verdict) {
            Err(OpenError::Io(error)) if Unreadable::of(&error).is_some() => verdict.unreadable.push(error.to_string()),
            checked => checked.map_err(Failure::other)?,
        }
        let engine::Verdict { events, readings, waveform_blocks, notes, problems, unreadable } = verdict;
        let mut out = io::stdout().lock();
        let folder = config.data_dir.0.display();
        notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
        problems.iter().try_for_each(|problem| writeln!(out, "problem: {problem}"))?;
        unreadable.iter().try_for_each(|error| writeln!(out, "unreadable: {error}"))?;
        writeln!(out, "{events} events are sound, with {readings} readings and {waveform_blocks} waveform blocks")?;
        match (problems.first(), unreadable.first()) {
            (Some(first), _) => Err(Failure::other(format!("there is damage in {folder}: {first}"))),
            (None, Some(first)) => Err(Failure::other(format!("{folder} could not be checked whole: {first}"))),
            (None, None) => Ok(()),
        }
    }

    pub fn rebuild(self) -> Result<(), Failure> {
        let config = self.config()?;
        let folder = &config.data_dir.0;
        // The new file would be private to the wrong user, and the gateway could no longer open it.
        if let Some(owner) = fs::metadata(folder).ok().map(|about| about.uid())
            && owner != rustix::process::geteuid().as_raw()
        {
            return Err(Failure::other(format!("{} belongs to user {owner}: run this as that user", folder.display())));
        }
        let offset = engine::rebuild(folder, &config.store, &mut share_bar("rebuilding")).map_err(Failure::other)?;
        Ok(writeln!(io::stdout(), "the tables are rebuilt up to offset {offset}")?)
    }
}
