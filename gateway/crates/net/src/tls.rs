//! The `tls` tables of the config, and the rustls configurations that they stand for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_model::settings::Problems;
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use serde::Deserialize;

/// TLS for a listener. All files are PEM.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    /// The certificate, then any intermediates.
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, a client must present a certificate that one of these authorities signed.
    pub client_ca: Option<PathBuf>,
}

impl ServerTls {
    pub fn check(&self, problems: &mut Problems) {
        if let Err(error) = self.config() {
            problems.add("", error);
        }
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        resolve([&mut self.cert, &mut self.key].into_iter().chain(&mut self.client_ca), base);
    }

    /// Reads the files.
    pub fn config(&self) -> Result<Arc<ServerConfig>, String> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = match &self.client_ca {
            Some(path) => builder.with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(Arc::new(authorities(path)?), provider())
                    .build()
                    .map_err(|error| format!("{}: {error}", path.display()))?,
            ),
            None => builder.with_no_client_auth(),
        };
        let config = builder.with_single_cert(certificates(&self.cert)?, private_key(&self.key)?);
        config.map(Arc::new).map_err(|error| mismatch(&self.cert, &self.key, &error))
    }
}

/// TLS toward a server. All files are PEM. The default trusts the system's authorities.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientTls {
    /// Trusted instead of the system's authorities.
    pub ca: Option<PathBuf>,
    /// With `key`, for a server that asks for a client certificate.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl ClientTls {
    pub fn check(&self, problems: &mut Problems) {
        if *self != ClientTls::default()
            && let Err(error) = self.config()
        {
            problems.add("", error);
        }
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        resolve([&mut self.ca, &mut self.cert, &mut self.key].into_iter().flatten(), base);
    }

    /// Reads the files.
    pub fn config(&self) -> Result<Arc<ClientConfig>, String> {
        let roots = self.ca.as_deref().map_or_else(system_authorities, authorities)?;
        let builder = trusting(roots)?;
        let config = match (&self.cert, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => builder
                .with_client_auth_cert(certificates(cert)?, private_key(key)?)
                .map_err(|error| mismatch(cert, key, &error))?,
            _ => return Err("a client certificate needs both `cert` and `key`".to_owned()),
        };
        Ok(Arc::new(config))
    }
}

/// For a client that will speak no TLS.
pub(crate) fn trusting_nobody() -> Result<Arc<ClientConfig>, String> {
    Ok(Arc::new(trusting(RootCertStore::empty())?.with_no_client_auth()))
}

fn trusting(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| error.to_string())?.with_root_certificates(roots))
}

fn resolve<'a>(paths: impl Iterator<Item = &'a mut PathBuf>, base: &Path) {
    paths.for_each(|path| *path = base.join(&path));
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but cross-builds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// Reads a PEM file.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(format!("{} holds no certificate in PEM form", path.display())),
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| format!("{} holds no unencrypted private key in PEM form", path.display()))
}

fn authorities(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(roots)
}

fn system_authorities() -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err("this system trusts no certificate authority: install ca-certificates, or set `ca`".to_owned());
    }
    Ok(roots)
}

fn mismatch(cert: &Path, key: &Path, error: &rustls::Error) -> String {
    format!("cannot use the certificate {} with the key {}: {error}", cert.display(), key.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_wrong_file_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let mut tls = ServerTls { cert: "site.crt".into(), key: "site.key".into(), client_ca: None };
        tls.resolve_paths(folder.path());
        assert!(tls.config().unwrap_err().starts_with(&format!("cannot read {}", tls.cert.display())));
        std::fs::write(&tls.cert, "not a certificate").unwrap();
        assert!(tls.config().unwrap_err().ends_with("site.crt holds no certificate in PEM form"));
    }
}
