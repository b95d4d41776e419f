//! How commands talk to a running gateway: blocking requests, by the same way as the gateway's own.
//!
//! Only connecting has a deadline. A backup or a query takes as long as it takes, and the user has Ctrl-C.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use millrace_model::quote;
use millrace_net::{ClientTls, HttpTarget, origin, parse_http_url, root_cause};
use reqwest::StatusCode;
use reqwest::blocking::{ClientBuilder, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::de::DeserializeOwned;
use url::Url;

use super::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// More of an error's body is not read.
const ERROR_BYTES_MAX: u64 = 10 << 20;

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
        let not_a_url = || Failure::usage(format!("--url {} is not an http(s) URL", quote(&self.url)));
        let base = parse_http_url(&self.url).ok_or_else(not_a_url)?;
        let tls = ClientTls { ca: self.ca.clone(), cert: self.cert.clone(), key: self.key.clone() };
        let gateway = HttpTarget::new(&base, &tls).map_err(Failure::Usage)?;
        let builder = ClientBuilder::from(gateway.client_builder()?).connect_timeout(CONNECT_TIMEOUT).timeout(None);
        let http = builder.build().map_err(|error| gateway.explain(&error))?;
        Ok(Client { http, gateway, authorization: self.authorization()? })
    }

    fn authorization(&self) -> Result<HeaderMap, Failure> {
        let Some(token) = self.token.as_ref().filter(|token| !token.is_empty()) else { return Ok(HeaderMap::new()) };
        let bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Failure::usage("the token holds a line break or another control character"))?;
        Ok(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
    }
}

/// Paths start below the base URL, as in `api/v1/latest`. An error answer becomes a [`Failure`] with its message.
pub struct Client {
    http: reqwest::blocking::Client,
    gateway: HttpTarget,
    /// Empty without a token.
    authorization: HeaderMap,
}

/// An answer with a status of 2xx, or 422, which says what was stored and what was not.
pub struct Answer(Response);

impl Client {
    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Answer, Failure> {
        self.send(self.http.get(self.url(path, query)))
    }

    pub fn post(&self, path: &str, query: &[(&str, &str)], content_type: &str, body: &[u8]) -> Result<Answer, Failure> {
        let request = self.http.post(self.url(path, query));
        self.send(request.header(CONTENT_TYPE, content_type).body(body.to_vec()))
    }

    /// The base URL may have a path of its own, behind a reverse proxy.
    fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let base = self.gateway.url();
        let mut url = base.clone();
        url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    fn send(&self, request: RequestBuilder) -> Result<Answer, Failure> {
        let response = request
            .headers(self.authorization.clone())
            .send()
            .map_err(|error| format!("cannot reach a gateway at {}", self.gateway.explain(&error.without_url())))?;
        let status = response.status();
        if status.is_success() || status == StatusCode::UNPROCESSABLE_ENTITY {
            return Ok(Answer(response));
        }
        Err(self.refusal(response))
    }

    /// The gateway's own message, with the flag that helps if there is one.
    fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        let body = io::BufReader::new(response.take(ERROR_BYTES_MAX));
        let body: serde_json::Value = serde_json::from_reader(body).unwrap_or_default();
        let Some(message) = body["error"]["message"].as_str() else {
            return Failure::other(format!("{} answered {status}", origin(self.gateway.url())));
        };
        match status {
            StatusCode::BAD_REQUEST => Failure::usage(message),
            StatusCode::UNAUTHORIZED => Failure::other(format!("{message}: give one with --token or MILLRACE_TOKEN")),
            StatusCode::INSUFFICIENT_STORAGE if body["error"]["code"] == "would_evict" => Failure::other(format!(
                "{message}\nrun it again with --evict to allow that; what is stored is not stored twice"
            )),
            _ => Failure::other(message),
        }
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T, Failure> {
        serde_json::from_reader(io::BufReader::new(self.into_reader()))
            .map_err(|error| Failure::other(format!("cannot read the gateway's answer: {error}")))
    }

    /// The body as it arrives, of any length. One that is cut short ends in an error.
    pub fn into_reader(self) -> impl Read {
        BodyReader(self.0)
    }
}

/// Gives an error's cause, where reqwest says only that the body failed.
struct BodyReader(Response);

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::new(error.kind(), root_cause(&error)))
    }
}
