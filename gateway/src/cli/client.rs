//! How commands talk to a running gateway.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use millrace_model::quote;
use millrace_net as net;
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use url::Url;

use super::Failure;

/// The flags of every command that needs a running gateway.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Gateway")]
pub struct Remote {
    /// The gateway's address
    #[arg(long, env = "MILLRACE_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// A token's secret; the variable keeps it out of the process list
    #[arg(long, env = "MILLRACE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Trust this certificate authority (PEM) instead of the system's
    #[arg(long, env = "MILLRACE_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate (PEM), for a gateway that asks for one
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Remote {
    pub fn client(&self) -> Result<Client, Failure> {
        let text = if self.url.contains("://") { self.url.clone() } else { format!("http://{}", self.url) };
        let base = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| Failure::usage(format!("--url {} is not an http(s) URL", quote(&self.url))))?;
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(Duration::from_secs(10)))
            .user_agent(concat!("millrace/", env!("CARGO_PKG_VERSION")));
        if base.scheme() == "https" {
            config = config.tls_config(self.tls().map_err(Failure::Usage)?);
        }
        Ok(Client { agent: config.build().into(), base, token: self.token.clone().filter(|token| !token.is_empty()) })
    }

    fn tls(&self) -> Result<TlsConfig, String> {
        let own =
            |chain: Vec<CertificateDer>| Vec::from_iter(chain.iter().map(|der| Certificate::from_der(der).to_owned()));
        let roots =
            self.ca.as_deref().map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), net::certificates)?;
        let identity = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                let pem = std::fs::read(key).map_err(|error| format!("cannot read {}: {error}", key.display()))?;
                let key = PrivateKey::from_pem(&pem).map_err(|error| format!("{}: {error}", key.display()))?;
                Some(ClientCert::new_with_certs(&own(net::certificates(cert)?), key))
            }
            _ => None,
        };
        let builder = TlsConfig::builder().unversioned_rustls_crypto_provider(net::provider());
        Ok(builder.root_certs(RootCerts::new_with_certs(&own(roots))).client_cert(identity).build())
    }
}

/// Paths start below the base URL, as in `api/v1/latest`. An error answer becomes a [`Failure`] with its message.
pub struct Client {
    agent: ureq::Agent,
    base: Url,
    token: Option<String>,
}

/// An answer with a status of 2xx, or 422, which says what was stored and what was not.
pub struct Answer(ureq::http::Response<ureq::Body>);

impl Client {
    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Answer, Failure> {
        self.answer(self.prepare(self.agent.get(self.url(path)), query).call())
    }

    pub fn post(&self, path: &str, query: &[(&str, &str)], content_type: &str, body: &[u8]) -> Result<Answer, Failure> {
        self.answer(self.prepare(self.agent.post(self.url(path)), query).content_type(content_type).send(body))
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{}", self.base.as_str().trim_end_matches('/'), path.trim_start_matches('/'))
    }

    fn prepare<B>(&self, request: ureq::RequestBuilder<B>, query: &[(&str, &str)]) -> ureq::RequestBuilder<B> {
        let request = request.query_pairs(query.iter().copied());
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn answer(&self, outcome: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<Answer, Failure> {
        let place = net::origin(&self.base);
        let mut response = outcome.map_err(|error| format!("cannot reach a gateway at {place}: {error}"))?;
        let status = response.status();
        if status.is_success() || status == 422 {
            return Ok(Answer(response));
        }
        let body = response.body_mut().read_to_vec().unwrap_or_default();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match (status.as_u16(), body["error"]["message"].as_str()) {
            (400, Some(message)) => Failure::usage(message),
            (401, Some(message)) => Failure::other(format!("{message}: give one with --token or MILLRACE_TOKEN")),
            (507, Some(message)) if body["error"]["code"] == "would_evict" => Failure::other(format!(
                "{message}\nrun it again with --evict to allow that; what is stored is not stored twice"
            )),
            (_, Some(message)) => Failure::other(message),
            (_, None) => Failure::other(format!("{place} answered {status}")),
        })
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T, Failure> {
        serde_json::from_reader(std::io::BufReader::new(self.into_reader()))
            .map_err(|error| Failure::other(format!("cannot read the gateway's answer: {error}")))
    }

    /// The body as it arrives, of any length.
    pub fn into_reader(self) -> impl Read {
        self.0.into_body().into_reader()
    }
}
