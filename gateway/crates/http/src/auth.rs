//! What stands before every handler: the token and its role, or without tokens, a check of who sent the browser here.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use base64::Engine as _;
use millrace_model::quote;
use millrace_net::access::{Credentials, Grant, Role};

use super::server::Peer;
use super::{Api, ApiError, Params};

/// Who is asking. Only routes that need a role have one.
#[derive(Clone)]
pub struct Caller {
    pub grant: Arc<Grant>,
    pub address: IpAddr,
}

impl Caller {
    /// For a route on which some requests need more than the route's own role.
    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        match self.grant.role {
            own if own.includes(role) => Ok(()),
            own => Err(ApiError::forbidden(format!("this needs the role {role}, and the token has the role {own}"))),
        }
    }

    /// The token's name, or without tokens the address.
    pub fn name(&self) -> String {
        self.grant.name.clone().unwrap_or_else(|| self.address.to_string())
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Caller, ApiError> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::internal("a public route has no caller"))
    }
}

/// Lets a request through to a route that needs `role`, and leaves its [`Caller`] in it.
pub(super) async fn admit(api: &Api, request: &mut Parts, role: Option<Role>) -> Result<(), ApiError> {
    if api.access.is_open() {
        refuse_foreign(&request.headers, &api.setup().settings.hosts)?;
    }
    if let Some(role) = role {
        let caller = identify(api, request).await?;
        // InfluxDB's writers send statements too, so there the handler checks each statement's role.
        if !(caller.grant.role == Role::Ingest && request.uri.path() == "/query") {
            caller.require(role)?;
        }
        request.extensions.insert(caller);
    }
    Ok(())
}

pub(super) async fn identify(api: &Api, request: &Parts) -> Result<Caller, ApiError> {
    let Some(&Peer(peer)) = request.extensions.get() else { return Err(ApiError::internal("the peer is unknown")) };
    let address = peer.ip().to_canonical();
    let secret = presented_secret(request);
    let credentials = secret.as_deref().map_or(Credentials::None, Credentials::Secret);
    Ok(Caller { grant: api.access.authenticate(address, credentials).await?, address })
}

/// `Bearer`, and what InfluxDB's clients send: `Token`, the password of `Basic`, or `p=` on `/write` and `/query`.
fn presented_secret(request: &Parts) -> Option<Vec<u8>> {
    let Some(header) = request.headers.get(AUTHORIZATION) else {
        let params = matches!(request.uri.path(), "/write" | "/query").then(|| Params::of(&request.uri))?;
        return params.all("p").next().map(Vec::from);
    };
    let (scheme, value) = std::str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" | "token" => Some(value.trim().into()),
        "basic" => {
            let login = base64::engine::general_purpose::STANDARD.decode(value.trim()).ok()?;
            login.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

/// A page from elsewhere gives itself away by its `Origin`, and one that rebinds its own name to us, by its `Host`.
fn refuse_foreign(headers: &HeaderMap, known_hosts: &[String]) -> Result<(), ApiError> {
    let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
    let is_listed = |name: &str| known_hosts.iter().any(|known| known.eq_ignore_ascii_case(name));
    let host = header(HOST);
    if let Some(name) = host.as_deref().map(without_port)
        && !(name == "localhost" || name.parse::<IpAddr>().is_ok() || is_listed(name))
    {
        let remedy = "add it to `hosts` under [http], or set up tokens";
        return Err(ApiError::forbidden(format!("the host name {} is not this gateway's: {remedy}", quote(name))));
    }
    let Some(origin) = header(ORIGIN) else { return Ok(()) };
    match origin.split_once("://") {
        Some((_, authority)) if Some(authority) == host.as_deref() || is_listed(without_port(authority)) => Ok(()),
        _ => Err(ApiError::forbidden(format!("a page from {} may not use a gateway without tokens", quote(&origin)))),
    }
}

fn without_port(authority: &str) -> &str {
    let name = authority.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    name.map_or(authority, |(name, _)| name).trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gateways_own_pages_and_names_pass() {
        for (host, origin, passes) in [
            ("127.0.0.1:8080", None, true),
            ("[::1]:8080", Some("http://[::1]:8080"), true),
            ("[::1]", None, true),
            ("LocalHost:8080", Some("http://localhost:8080"), true),
            ("edge.local", Some("https://edge.local"), true),
            ("127.0.0.1:8080", Some("https://edge.local"), true),
            ("127.0.0.1:8080", Some("http://127.0.0.1:3000"), false),
            ("127.0.0.1:8080", Some("null"), false),
            ("other.example:8080", Some("http://other.example:8080"), false),
            ("localhost.other.example", None, false),
            ("127.0.0.1.other.example", None, false),
        ] {
            let headers = [(HOST, Some(host)), (ORIGIN, origin)].into_iter();
            let headers = headers.filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect();
            assert_eq!(refuse_foreign(&headers, &["Edge.local".into()]).is_ok(), passes, "{host} {origin:?}");
        }
    }
}
