//! What the edges share to reach the network: tokens, TLS settings, a listening socket, a retry delay, the
//! supervision of tasks, and the HTTP and MQTT clients.
//!
//! No protocol of the gateway's own lives here.

pub mod access;
mod backoff;
mod client;
mod login;
pub mod mqtt;
mod proxy;
mod supervisor;
mod task;
mod tls;

use std::io::ErrorKind;
use std::net::SocketAddr;

pub use backoff::Backoff;
pub use client::{HttpClient, HttpTarget, Reply};
pub use login::Login;
use millrace_model::quote;
pub use proxy::parse_http_url;
use serde::{Deserialize, Deserializer};
pub use supervisor::{Next, Restarts, Supervisor};
pub use task::Task;
pub use tls::{ClientTls, ServerTls};
use tokio::net::{TcpListener, TcpSocket};
use url::Url;

/// Connections that the kernel queues for us: enough for a plant's clients to come back at once after a restart.
const BACKLOG: u32 = 1024;

/// An IP address, or `localhost`, and a port. No other name is looked up: where to listen must not hang on DNS.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
    address
        .map_err(|_| format!("{} is not an address: write an IP address and a port, as in 127.0.0.1:8080", quote(text)))
}

pub fn deserialize_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    parse_address(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// Listens on `address`. `what` names the listener in the error.
pub fn listen(what: &str, address: SocketAddr) -> Result<TcpListener, String> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => format!("cannot listen for {what} on {address}: the port is already in use"),
        _ => format!("cannot listen for {what} on {address}: {error}"),
    })
}

/// A URL's scheme, host and port, which are fit for a log. The rest may hold a password or be one.
pub fn origin(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
}

/// What this machine calls itself.
pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    if name.trim().is_empty() { "millrace" } else { name.trim() }.to_owned()
}

/// An error with its causes, which network libraries tend to leave out of their own text.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// The innermost cause alone. The layers around an HTTP client's error only say that a request failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |error| error.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_port_in_use_is_named() {
        let first = listen("HTTP", ([127, 0, 0, 1], 0).into()).unwrap();
        let address = first.local_addr().unwrap();
        let error = listen("HTTP", address).unwrap_err();
        assert_eq!(error, format!("cannot listen for HTTP on {address}: the port is already in use"));
    }

    #[test]
    fn an_origin_leaves_out_what_may_be_secret() {
        let url = "https://user:word@hooks.example:8443/services/word?p=word".parse().unwrap();
        assert_eq!(origin(&url), "https://hooks.example:8443");
    }
}
