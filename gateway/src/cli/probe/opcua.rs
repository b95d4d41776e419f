//! The flags with which `millrace probe` browses an OPC UA server. Most are keys of `[[opcua]]`.

use std::path::PathBuf;
use std::time::Duration;

use millrace_model::settings::{Period, Problems, Secret};
use millrace_opcua::{Listing, Mode, Policy, ProbeQuery, ServerSettings};
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

use crate::cli::Failure;

/// Not a flag, which others on the machine could read.
const PASSWORD_VARIABLE: &str = "MILLRACE_OPCUA_PASSWORD";

#[derive(clap::Args)]
pub struct Browsing {
    /// Where to start: a path such as Objects/Line1, or a node id
    #[arg(long, value_name = "PATH", default_value = "Objects")]
    browse: String,
    /// How many levels to go down [default: all]
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// The most variables to list
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
    /// None, Basic256Sha256, Aes128Sha256RsaOaep or Aes256Sha256RsaPss
    #[arg(long, value_name = "POLICY", value_parser = as_in_config::<Policy>)]
    security: Option<Policy>,
    /// sign or sign_and_encrypt
    #[arg(long, value_parser = as_in_config::<Mode>)]
    mode: Option<Mode>,
    /// The thumbprint of the server's certificate, or a file that holds it
    #[arg(long, value_name = "THUMBPRINT")]
    trust: Vec<String>,
    /// The password is taken from MILLRACE_OPCUA_PASSWORD
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// Present the certificate of the gateway with this data folder [default: a throwaway one]
    #[arg(long, value_name = "DIR", conflicts_with = "cert")]
    data_dir: Option<PathBuf>,
    /// Present this certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The URI that it holds
    #[arg(long, value_name = "URI", requires = "cert")]
    application_uri: Option<String>,
}

fn as_in_config<T: DeserializeOwned>(word: &str) -> Result<T, Error> {
    T::deserialize(StrDeserializer::new(word))
}

impl Browsing {
    pub async fn probe(self, url: &str, timeout: Option<Duration>) -> Result<Listing, Failure> {
        let defaults = ServerSettings::new("probe", url);
        let settings = ServerSettings {
            timeout: timeout.map_or(defaults.timeout, Period),
            security: self.security,
            mode: self.mode,
            trust: self.trust,
            password: std::env::var(PASSWORD_VARIABLE).ok().filter(|_| self.username.is_some()).map(Secret::new),
            username: self.username,
            cert: self.cert,
            key: self.key,
            application_uri: self.application_uri,
            ..defaults
        };
        let mut problems = Problems::default();
        settings.check_connection(&mut problems);
        if let Some(problem) = problems.0.first() {
            return Err(Failure::usage(&problem.message));
        }
        let scratch = tempfile::tempdir()?;
        let folder = self.data_dir.as_deref().unwrap_or(scratch.path()).join(millrace_opcua::FOLDER);
        let query = ProbeQuery { start: self.browse, depth: self.depth, variables_max: self.limit };
        millrace_opcua::probe(&settings, &folder, &query).await.map_err(Failure::other)
    }
}
