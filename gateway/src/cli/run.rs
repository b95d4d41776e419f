//! `millrace run` and `millrace demo`.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::Failure;
use super::output::replace_file;
use crate::app::{self, ConfigSource};
use crate::config::{Config, Overrides};

const DEMO_FOLDER: &str = "demo-data";
const DEMO_CONFIG: &str = "demo.toml";

#[derive(clap::Args)]
pub struct Run {
    /// The config file; without one, every setting has its default
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Run {
    pub fn run(self) -> Result<(), Failure> {
        start(ConfigSource { file: self.config, overrides: self.overrides }, None)
    }
}

#[derive(clap::Args)]
pub struct Demo {
    #[command(flatten)]
    overrides: Overrides,
}

impl Demo {
    pub fn run(mut self) -> Result<(), Failure> {
        let folder = self.overrides.data_dir.get_or_insert_with(|| DEMO_FOLDER.into());
        let file = folder.join(DEMO_CONFIG);
        let holds_files =
            fs::read_dir(&folder).is_ok_and(|entries| entries.flatten().any(|entry| entry.path().is_file()));
        if holds_files && !file.exists() {
            let cause = "holds files that are not the demo's: simulated readings must not mix with real ones";
            return Err(Failure::usage(format!("{} {cause}", folder.display())));
        }
        let plant = millrace_sim::Demo::bind().map_err(Failure::other)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::file("create", folder))?;
        replace_file(&file, 0o600, |mut out| Ok(out.write_all(plant.gateway_config().as_bytes())?))?;
        start(ConfigSource { file: Some(file), overrides: self.overrides }, Some(plant))
    }
}

fn start(source: ConfigSource, plant: Option<millrace_sim::Demo>) -> Result<(), Failure> {
    let config = Config::load(source.file.as_deref(), &source.overrides)?;
    Ok(app::run(config, source, plant)?)
}
