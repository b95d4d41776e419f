//! Where somebody else's broker is, and how to be let in.

use std::sync::Arc;

use millrace_model::quote;
use rumqttc::{TlsConfiguration, Transport};
use rustls::ClientConfig;
use serde::Deserialize;
use url::Url;

use crate::{ClientTls, Login};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Version {
    #[serde(rename = "3.1.1")]
    V3,
    #[serde(rename = "5")]
    V5,
}

#[derive(Clone, Debug)]
pub struct Remote {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) login: Option<Login>,
    tls: Option<Arc<ClientConfig>>,
    /// `None` tries 5, then 3.1.1.
    pub(super) version: Option<Version>,
    pub(super) may_retain: bool,
}

impl Remote {
    /// Reads the certificate files, if the URL asks for TLS.
    pub fn new(
        url: &Url,
        login: Option<Login>,
        tls: Option<&ClientTls>,
        version: Option<Version>,
    ) -> Result<Remote, String> {
        let (port, tls) = match (url.scheme(), tls) {
            ("mqtt", None) => (1883, None),
            ("mqtt", Some(_)) => return Err("`tls` is set, so the URL must start with mqtts://".to_owned()),
            ("mqtts", tls) => (8883, Some(tls.cloned().unwrap_or_default().config()?)),
            (other, _) => return Err(format!("the scheme {} is neither mqtt nor mqtts", quote(other))),
        };
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or("the URL names no host")?;
        let host = host.trim_matches(['[', ']']).to_owned();
        Ok(Remote { host, port: url.port().unwrap_or(port), login, tls, version, may_retain: true })
    }

    /// For a broker that offers no retained messages. Only one of version 5 can say so itself.
    pub fn without_retain(self) -> Remote {
        Remote { may_retain: false, ..self }
    }

    pub(super) fn transport(&self) -> Transport {
        self.tls.clone().map_or(Transport::Tcp, |tls| Transport::Tls(TlsConfiguration::Rustls(tls)))
    }
}
