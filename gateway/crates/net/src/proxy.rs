//! The forward proxy that the environment names: `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, in either case.
//!
//! reqwest would read these itself, but it passes over a value that it cannot use, and it sends requests for this
//! machine to the proxy too. Here the first is an error, and the second go direct.

use std::fmt;

use reqwest::NoProxy;
use url::{Host, Url};

use super::origin;

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) struct Proxy {
    /// The one that named it.
    variable: &'static str,
    /// It may hold a password.
    pub url: Url,
    /// The value of `NO_PROXY`.
    exceptions: String,
}

impl Proxy {
    /// The proxy for the scheme of `target`, if there is one. reqwest applies `NO_PROXY` to each request.
    pub fn for_target(target: &Url, environment: Environment<'_>) -> Result<Option<Proxy>, String> {
        if is_this_machine(target) {
            return Ok(None);
        }
        let read = |name: &str| {
            let mut values = [environment(name), environment(&name.to_lowercase())].into_iter().flatten();
            values.find(|value| !value.trim().is_empty())
        };
        let variable = if target.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let Some(value) = read(variable) else { return Ok(None) };
        // The value stays out of the message, for its password.
        let url = parse_http_url(value.trim()).ok_or_else(|| format!("{variable} is not an http(s) URL"))?;
        Ok(Some(Proxy { variable, url, exceptions: read("NO_PROXY").unwrap_or_default() }))
    }

    pub fn to_reqwest(&self) -> reqwest::Result<reqwest::Proxy> {
        let proxy = reqwest::Proxy::all(self.url.clone())?;
        Ok(proxy.no_proxy(NoProxy::from_string(&self.exceptions)))
    }
}

/// For an error message.
impl fmt::Display for Proxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is {}", self.variable, origin(&self.url))
    }
}

/// A URL as people type one: without a scheme, it means `http`.
pub fn parse_http_url(text: &str) -> Option<Url> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    url.ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A proxy would take such an address for its own machine.
fn is_this_machine(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => return name == "localhost" || name.ends_with(".localhost"),
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(target: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, it)| it.to_string());
        let proxy = Proxy::for_target(&target.parse().unwrap(), &environment)?;
        Ok(proxy.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn each_scheme_has_its_variable_in_either_case() {
        let both = [("HTTP_PROXY", "me:word@127.0.0.1:1"), ("HTTPS_PROXY", ""), ("https_proxy", "http://127.0.0.1:2")];
        assert_eq!(chosen("http://a.invalid", &both).unwrap().unwrap(), "HTTP_PROXY is http://127.0.0.1:1");
        assert_eq!(chosen("https://a.invalid", &both).unwrap().unwrap(), "HTTPS_PROXY is http://127.0.0.1:2");
        assert_eq!(chosen("https://a.invalid", &both[..2]), Ok(None));
    }

    #[test]
    fn this_machine_needs_no_proxy() {
        for host in ["localhost", "LocalHost:8080", "127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0:8080"] {
            assert_eq!(chosen(&format!("http://{host}"), &[("HTTP_PROXY", "127.0.0.1:1")]), Ok(None), "{host}");
        }
    }

    #[test]
    fn a_value_that_cannot_be_used_is_an_error_that_keeps_it_private() {
        for value in ["socks5://me:word@127.0.0.1:1", "http://me:word@127.0.0.1:port"] {
            let error = chosen("http://a.invalid", &[("HTTP_PROXY", value)]).unwrap_err();
            assert_eq!(error, "HTTP_PROXY is not an http(s) URL");
        }
    }
}
