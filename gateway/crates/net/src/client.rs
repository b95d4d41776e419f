//! The one HTTP client, on reqwest.
//!
//! An [`HttpTarget`] is a server with the way to it: TLS, and the environment's proxy. Every client starts from its
//! builder, speaks HTTP/1.1 and follows no redirect. [`HttpClient`] is the one for the edges: one URL, a deadline for
//! each request, and a bounded reply. Waiting out an outage is the caller's job.
//!
//! A URL's path, query and user may be secrets, so errors name only its origin.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_model::quote;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, RETRY_AFTER};
use reqwest::{ClientBuilder, Method, StatusCode, redirect};
use rustls::ClientConfig;
use url::Url;

use super::proxy::{Environment, Proxy};
use super::{ClientTls, origin, root_cause, tls};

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

/// A server, and the way to it.
pub struct HttpTarget {
    url: Url,
    tls: Arc<ClientConfig>,
    proxy: Option<Proxy>,
}

impl HttpTarget {
    /// Reads the certificate files and the proxy variables.
    pub fn new(url: &Url, tls: &ClientTls) -> Result<HttpTarget, String> {
        HttpTarget::within(url, tls, &|name| std::env::var(name).ok())
    }

    fn within(url: &Url, tls: &ClientTls, environment: Environment<'_>) -> Result<HttpTarget, String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("the scheme {} is neither http nor https", quote(url.scheme())));
        }
        let proxy = Proxy::for_target(url, environment)?;
        let uses_tls = url.scheme() == "https" || proxy.as_ref().is_some_and(|proxy| proxy.url.scheme() == "https");
        // reqwest wants a configuration either way, and plain HTTP must work on a system without authorities.
        let tls = if uses_tls { tls.config()? } else { tls::trusting_nobody()? };
        Ok(HttpTarget { url: url.clone(), tls, proxy })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// It has no timeouts. A user and password in a request's URL go as Basic credentials.
    pub fn client_builder(&self) -> Result<ClientBuilder, String> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("millrace/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(ClientConfig::clone(&self.tls))
            // Probes every few seconds would cost money on a metered link.
            .tcp_keepalive(None)
            .no_proxy();
        // A server that makes a body wait is slow, not gone. The caller's deadline decides.
        #[cfg(target_os = "linux")]
        let builder = builder.tcp_user_timeout(None);
        match &self.proxy {
            Some(proxy) => Ok(builder.proxy(proxy.to_reqwest().map_err(|error| self.explain(&error))?)),
            None => Ok(builder),
        }
    }

    /// The origin and the cause. A proxy is named too, since the failure may be its own.
    pub fn explain(&self, error: &dyn Error) -> String {
        let proxy = self.proxy.as_ref().map(|proxy| format!(" ({proxy})")).unwrap_or_default();
        format!("{}: {}{proxy}", origin(&self.url), root_cause(error))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no answer within {0:?}")]
struct NoAnswer(Duration);

/// Sends requests to one URL, and keeps its connection between them.
pub struct HttpClient {
    target: HttpTarget,
    client: reqwest::Client,
    timeout: Duration,
    /// Whether the last reply was read to its end, which leaves its connection for the next request.
    may_reuse_connection: bool,
}

impl HttpClient {
    /// `timeout` covers a whole request, connecting included. A user and password in the URL go as Basic credentials.
    pub fn new(url: &Url, tls: &ClientTls, timeout: Duration) -> Result<HttpClient, String> {
        let target = HttpTarget::new(url, tls)?;
        let builder = target.client_builder()?;
        HttpClient::build(target, builder, timeout)
    }

    fn build(target: HttpTarget, builder: ClientBuilder, timeout: Duration) -> Result<HttpClient, String> {
        let client = builder.no_gzip().pool_max_idle_per_host(1).build().map_err(|error| target.explain(&error))?;
        Ok(HttpClient { target, client, timeout, may_reuse_connection: false })
    }

    /// Any status is `Ok`. After an error, the request may have arrived all the same.
    pub async fn send(&mut self, method: Method, headers: &HeaderMap, body: Bytes) -> Result<Reply, String> {
        let timeout = self.timeout;
        let may_be_stale = std::mem::take(&mut self.may_reuse_connection);
        let attempts = async {
            match self.exchange(&method, headers, &body).await {
                // The server may have closed an idle connection just now, which says nothing about its health.
                Err(error) if may_be_stale && !error.is_connect() => self.exchange(&method, headers, &body).await,
                outcome => outcome,
            }
        };
        match tokio::time::timeout(timeout, attempts).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error)) => Err(self.target.explain(&error.without_url())),
            Err(_) => Err(self.target.explain(&NoAnswer(timeout))),
        }
    }

    async fn exchange(&mut self, method: &Method, headers: &HeaderMap, body: &Bytes) -> reqwest::Result<Reply> {
        let mut request = self.client.request(method.clone(), self.target.url.clone());
        if !method.is_safe() {
            // Some servers refuse even an empty POST without it.
            request = request.header(CONTENT_LENGTH, body.len());
        }
        let mut response = request.headers(headers.clone()).body(body.clone()).send().await?;
        let mut reply = Reply { status: response.status(), headers: response.headers().clone(), body: Vec::new() };
        // The status is the answer: a body that is cut short or too long only costs the connection.
        while reply.body.len() <= REPLY_BYTES_MAX {
            match response.chunk().await {
                Ok(Some(chunk)) => reply.body.extend_from_slice(&chunk),
                Ok(None) => {
                    self.may_reuse_connection = true;
                    break;
                }
                Err(_) => break,
            }
        }
        reply.body.truncate(REPLY_BYTES_MAX);
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use axum::extract::Request;
    use axum::response::Redirect;
    use axum::routing::post;
    use reqwest::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(20);

    fn listen() -> (TcpListener, SocketAddr) {
        let listener = crate::listen("a test", ([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    fn serve(router: axum::Router) -> SocketAddr {
        let (listener, address) = listen();
        tokio::spawn(axum::serve(listener, router).into_future());
        address
    }

    fn client(path: &str, timeout: Duration) -> HttpClient {
        let echo = async |headers: HeaderMap, body: String| {
            format!("{:?} {:?} {body}", Vec::from_iter(headers.get_all(AUTHORIZATION)), headers[CONTENT_LENGTH])
        };
        let router = axum::Router::new()
            .route("/echo", post(echo))
            .route("/moved", post(async || Redirect::temporary("/echo")))
            .route("/long", post(async || vec![b'x'; 1 << 20]))
            .route("/never", post(std::future::pending::<()>));
        let url = format!("http://me:p%40ss@{}{path}", serve(router));
        HttpClient::new(&url.parse().unwrap(), &ClientTls::default(), timeout).unwrap()
    }

    async fn post_nothing(client: &mut HttpClient) -> Result<Reply, String> {
        client.send(Method::POST, &HeaderMap::new(), Bytes::new()).await
    }

    async fn read_head(socket: &mut TcpStream) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(socket.read_u8().await.unwrap());
        }
        String::from_utf8(head).unwrap()
    }

    /// A client of `hooks.plant.invalid`, a name that leads to a server which answers "direct".
    fn client_within(scheme: &str, variables: &[(&str, &str)]) -> HttpClient {
        let server = serve(axum::Router::new().fallback(async || "direct"));
        let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, it)| it.to_string());
        let url = "http://hooks.plant.invalid/hush".parse().unwrap();
        let mut target = HttpTarget::within(&url, &ClientTls::default(), &environment).unwrap();
        // Set afterwards, so that the test needs none of the system's authorities.
        target.url.set_scheme(scheme).unwrap();
        target.proxy = Proxy::for_target(&target.url, &environment).unwrap();
        let builder = target.client_builder().unwrap().resolve("hooks.plant.invalid", server);
        HttpClient::build(target, builder, PATIENCE).unwrap()
    }

    #[tokio::test]
    async fn requests_carry_their_body_and_the_urls_credentials() {
        let mut client = client("/echo", PATIENCE);
        for body in ["one", "three", ""] {
            let reply = client.send(Method::POST, &HeaderMap::new(), body.into()).await.unwrap();
            let expected = format!("[\"Basic bWU6cEBzcw==\"] \"{}\" {body}", body.len());
            assert_eq!(String::from_utf8(reply.body).unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn a_header_beats_the_urls_credentials() {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, "Token own".parse().unwrap())]);
        let reply = client("/echo", PATIENCE).send(Method::POST, &headers, Bytes::new()).await.unwrap();
        assert_eq!(String::from_utf8(reply.body).unwrap(), "[\"Token own\"] \"0\" ");
    }

    #[tokio::test]
    async fn a_redirect_is_the_answer() {
        let reply = post_nothing(&mut client("/moved", PATIENCE)).await.unwrap();
        assert_eq!(reply.status, StatusCode::TEMPORARY_REDIRECT);
    }

    #[tokio::test]
    async fn a_long_reply_is_cut() {
        let reply = post_nothing(&mut client("/long", PATIENCE)).await.unwrap();
        assert_eq!((reply.status, reply.body.len()), (StatusCode::OK, REPLY_BYTES_MAX));
    }

    #[tokio::test]
    async fn silence_times_out_and_the_error_keeps_the_url_private() {
        let mut client = client("/never", Duration::from_millis(50));
        let error = post_nothing(&mut client).await.unwrap_err();
        assert_eq!(error, format!("http://127.0.0.1:{}: no answer within 50ms", client.target.url.port().unwrap()));
    }

    #[tokio::test]
    async fn a_connection_that_closes_as_it_is_reused_is_no_error() {
        let (listener, address) = listen();
        tokio::spawn(async move {
            loop {
                let (mut socket, _) = listener.accept().await.unwrap();
                read_head(&mut socket).await;
                socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                read_head(&mut socket).await;
            }
        });
        let url = format!("http://{address}").parse().unwrap();
        let mut client = HttpClient::new(&url, &ClientTls::default(), PATIENCE).unwrap();
        for _ in 0..3 {
            assert_eq!(post_nothing(&mut client).await.unwrap().status, StatusCode::NO_CONTENT);
        }
    }

    #[tokio::test]
    async fn http_goes_through_the_proxy_unless_no_proxy_names_the_host() {
        let answer = async |request: Request| format!("{} {:?}", request.uri(), request.headers()[PROXY_AUTHORIZATION]);
        let proxy = format!("http://me:p%40ss@{}", serve(axum::Router::new().fallback(answer)));
        let proxied = "http://hooks.plant.invalid/hush \"Basic bWU6cEBzcw==\"";
        for (exceptions, expected) in [
            ("", proxied),
            ("other.invalid", proxied),
            ("other.invalid, hooks.plant.invalid", "direct"),
            (".plant.invalid", "direct"),
            ("*", "direct"),
        ] {
            let mut client = client_within("http", &[("HTTP_PROXY", &proxy), ("NO_PROXY", exceptions)]);
            let reply = post_nothing(&mut client).await.unwrap();
            assert_eq!(String::from_utf8(reply.body).unwrap(), expected, "{exceptions}");
        }
    }

    #[tokio::test]
    async fn https_asks_the_proxy_for_a_tunnel_and_a_refusal_names_the_proxy() {
        let (listener, address) = listen();
        let proxy = tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            let head = read_head(&mut socket).await;
            socket.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await.unwrap();
            head
        });
        let mut client = client_within("https", &[("HTTPS_PROXY", &format!("me:word@{address}"))]);
        let error = post_nothing(&mut client).await.unwrap_err();
        let cause = "tunnel error: proxy authorization required";
        assert_eq!(error, format!("https://hooks.plant.invalid: {cause} (HTTPS_PROXY is http://{address})"));
        let head = proxy.await.unwrap();
        assert!(head.starts_with("CONNECT hooks.plant.invalid:443 ") && !head.contains("hush"), "{head}");
    }
}
