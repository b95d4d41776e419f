//! An HTTP/1.1 client for one URL, over TLS where the URL says `https`.
//!
//! It keeps its connection between requests. It follows no redirect, uses no proxy, and leaves retrying to the caller.

use std::time::Duration;

use base64::Engine as _;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use millrace_model::quote;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::{ClientTls, describe, origin};

/// More of a reply's body is not read.
const REPLY_BYTES_MAX: usize = 64 << 10;

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Its first 64 KiB.
    pub body: Vec<u8>,
}

impl Reply {
    /// The status and the start of the body, for an error message.
    pub fn summary(&self) -> String {
        match String::from_utf8_lossy(&self.body).trim() {
            "" => self.status.to_string(),
            body => format!("{}: {}", self.status, quote(body)),
        }
    }

    /// How long the server asks us to stay away, if it says so in seconds.
    pub fn retry_after(&self) -> Option<Duration> {
        self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
    }
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

pub struct HttpClient {
    url: Url,
    tls: Option<TlsConnector>,
    timeout: Duration,
    idle: Option<Connection>,
}

impl HttpClient {
    /// `timeout` covers a whole request, connecting included. A user and password in the URL go as Basic credentials.
    pub fn new(url: &Url, tls: &ClientTls, timeout: Duration) -> Result<HttpClient, String> {
        let tls = match url.scheme() {
            "http" => None,
            "https" => Some(TlsConnector::from(tls.config()?)),
            other => return Err(format!("the scheme {} is neither http nor https", quote(other))),
        };
        Ok(HttpClient { url: url.clone(), tls, timeout, idle: None })
    }

    /// Any status is `Ok`. An error names the URL's origin only, and the request may have arrived all the same.
    pub async fn send(&mut self, method: Method, headers: &HeaderMap, body: Bytes) -> Result<Reply, String> {
        let timeout = self.timeout;
        let attempt = async {
            // The server may have closed an idle connection just now, which says nothing about its health.
            if let Some(idle) = self.idle.take()
                && let Ok(reply) = self.exchange(idle, &method, headers, &body).await
            {
                return Ok(reply);
            }
            let fresh = self.connect().await?;
            self.exchange(fresh, &method, headers, &body).await
        };
        let outcome = tokio::time::timeout(timeout, attempt).await;
        outcome
            .unwrap_or_else(|_| Err(format!("no answer within {timeout:?}").into()))
            .map_err(|error| format!("{}: {}", origin(&self.url), describe(&*error)))
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, self.url.port_or_known_default().unwrap_or(80))).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => drive(tls.connect(ServerName::try_from(host.to_owned())?, socket).await?).await,
            None => drive(socket).await,
        }
    }

    async fn exchange(
        &mut self,
        mut connection: Connection,
        method: &Method,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Reply, Failure> {
        let request = self.request(method, headers, body)?;
        connection.sender.ready().await?;
        let (head, mut incoming) = connection.sender.send_request(request).await?.into_parts();
        let mut reply = Reply { status: head.status, headers: head.headers, body: Vec::new() };
        // The status is the answer: a body that is cut short or too long only costs the connection.
        while reply.body.len() <= REPLY_BYTES_MAX {
            match incoming.frame().await {
                Some(Ok(frame)) => reply.body.extend(frame.into_data().unwrap_or_default()),
                Some(Err(_)) => break,
                None => {
                    self.idle = Some(connection);
                    break;
                }
            }
        }
        reply.body.truncate(REPLY_BYTES_MAX);
        Ok(reply)
    }

    fn request(&self, method: &Method, headers: &HeaderMap, body: &Bytes) -> Result<Request<Full<Bytes>>, Failure> {
        let url = &self.url;
        let mut request = Request::builder()
            .method(method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, concat!("millrace/", env!("CARGO_PKG_VERSION")))
            .body(Full::new(body.clone()))?;
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = base64::engine::general_purpose::STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
            request.headers_mut().insert(AUTHORIZATION, HeaderValue::try_from(format!("Basic {login}"))?);
        }
        if !method.is_safe() {
            request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        }
        request.headers_mut().extend(headers.clone());
        Ok(request)
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

async fn drive(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Connection, Failure> {
    let (sender, driver) = handshake(TokioIo::new(socket)).await?;
    Ok(Connection { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
}

#[cfg(test)]
mod tests {
    use axum::routing::post;

    use super::*;

    async fn client(path: &str, timeout: Duration) -> HttpClient {
        let echo = async |headers: HeaderMap, body: String| format!("{:?} {body}", headers[AUTHORIZATION]);
        let router = axum::Router::new()
            .route("/echo", post(echo))
            .route("/long", post(async || vec![b'x'; 1 << 20]))
            .route("/never", post(std::future::pending::<()>));
        let listener = crate::listen("a test", ([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://me:p%40ss@{}{path}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        HttpClient::new(&url.parse().unwrap(), &ClientTls::default(), timeout).unwrap()
    }

    #[tokio::test]
    async fn requests_carry_their_body_and_the_urls_credentials() {
        let mut client = client("/echo", Duration::from_secs(60)).await;
        for body in ["one", "two"] {
            let reply = client.send(Method::POST, &HeaderMap::new(), body.into()).await.unwrap();
            assert_eq!(String::from_utf8(reply.body).unwrap(), format!("\"Basic bWU6cEBzcw==\" {body}"));
        }
    }

    #[tokio::test]
    async fn a_long_reply_is_cut() {
        let mut client = client("/long", Duration::from_secs(60)).await;
        let reply = client.send(Method::POST, &HeaderMap::new(), Bytes::new()).await.unwrap();
        assert_eq!((reply.status, reply.body.len()), (StatusCode::OK, REPLY_BYTES_MAX));
    }

    #[tokio::test]
    async fn silence_times_out_and_the_error_keeps_the_url_private() {
        let mut client = client("/never", Duration::from_millis(50)).await;
        let error = client.send(Method::POST, &HeaderMap::new(), Bytes::new()).await.unwrap_err();
        assert_eq!(error, format!("http://127.0.0.1:{}: no answer within 50ms", client.url.port().unwrap()));
    }
}
