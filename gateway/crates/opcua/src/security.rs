//! Which endpoint of a server is used, whether its certificate is trusted, and the gateway's own certificate.
//!
//! The config names one policy and mode, and nothing weaker is ever tried. Trust is a list of exact certificates. A
//! listed one passes whatever its dates and host names say, since PLCs and gateways often have neither right.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use millrace_model::settings::Problems;
use opcua::crypto::{CertificateStore, SecurityPolicy, X509, X509Data};
use opcua::types::{EndpointDescription, MessageSecurityMode, UserTokenType};
use parking_lot::Mutex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde::Deserialize;

use crate::{ClientError, ServerSettings};

const APPLICATION_URI: &str = "urn:millrace:gateway";
const KEY_BITS: u32 = 2048;
/// Nobody is there to renew it.
const VALID_DAYS: u32 = 30 * 365;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Policy {
    #[serde(alias = "none")]
    None,
    Basic256Sha256,
    #[serde(alias = "Aes128_Sha256_RsaOaep")]
    Aes128Sha256RsaOaep,
    #[serde(alias = "Aes256_Sha256_RsaPss")]
    Aes256Sha256RsaPss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[serde(alias = "Sign")]
    Sign,
    #[serde(alias = "SignAndEncrypt")]
    SignAndEncrypt,
}

impl ServerSettings {
    /// Left out, it is secure if any key asks for that: a password is not to go to a server that nobody has checked.
    pub(crate) fn policy(&self) -> SecurityPolicy {
        let is_wanted = !self.trust.is_empty() || self.username.is_some() || self.cert.is_some() || self.mode.is_some();
        match self.security.unwrap_or(if is_wanted { Policy::Basic256Sha256 } else { Policy::None }) {
            Policy::None => SecurityPolicy::None,
            Policy::Basic256Sha256 => SecurityPolicy::Basic256Sha256,
            Policy::Aes128Sha256RsaOaep => SecurityPolicy::Aes128Sha256RsaOaep,
            Policy::Aes256Sha256RsaPss => SecurityPolicy::Aes256Sha256RsaPss,
        }
    }

    fn security_mode(&self) -> MessageSecurityMode {
        match self.mode {
            _ if self.policy() == SecurityPolicy::None => MessageSecurityMode::None,
            Some(Mode::Sign) => MessageSecurityMode::Sign,
            Some(Mode::SignAndEncrypt) | None => MessageSecurityMode::SignAndEncrypt,
        }
    }

    pub(crate) fn application_uri(&self) -> &str {
        self.application_uri.as_deref().unwrap_or(APPLICATION_URI)
    }
}

pub fn check(settings: &ServerSettings, problems: &mut Problems) {
    let has_keys = !settings.trust.is_empty() || settings.mode.is_some() || settings.cert.is_some();
    if settings.security == Some(Policy::None) && has_keys {
        problems.add("security", "without security nothing is checked, so `trust`, `mode` and `cert` would do nothing");
    }
    for (index, entry) in settings.trust.iter().enumerate() {
        if let Err(error) = trusted_thumbprint(entry) {
            problems.add(format!("trust.{index}"), error);
        }
    }
    match (&settings.cert, &settings.key) {
        (Some(cert), Some(key)) => {
            match read_certificate(cert) {
                Ok(cert) if cert.is_application_uri_valid(settings.application_uri()).is_ok() => {}
                Ok(_) => problems.add("application_uri", "set `application_uri` to the URI that `cert` holds"),
                Err(error) => problems.add("cert", error),
            }
            if CertificateStore::read_pkey(key).is_err() {
                problems.add("key", format!("cannot read {} as an RSA key in PEM, without a password", key.display()));
            }
        }
        (None, None) if settings.application_uri.is_some() => {
            problems.add("application_uri", "`application_uri` goes with `cert` and `key`");
        }
        (None, None) => {}
        _ => problems.add("", "`cert` and `key` go together"),
    }
}

fn read_certificate(path: &Path) -> Result<X509, String> {
    CertificateStore::read_cert(path)
        .map_err(|_| format!("cannot read {} as a .der or .pem certificate", path.display()))
}

/// SHA-1, which servers show, or SHA-256. Colons and spaces between the digits do not matter.
pub fn parse_thumbprint(text: &str) -> Option<Vec<u8>> {
    let bytes = hex::decode(text.replace([':', ' '], "")).ok()?;
    [SHA1_FOR_LEGACY_USE_ONLY.output_len(), SHA256.output_len()].contains(&bytes.len()).then_some(bytes)
}

fn trusted_thumbprint(entry: &str) -> Result<Vec<u8>, String> {
    if let Some(thumbprint) = parse_thumbprint(entry) {
        return Ok(thumbprint);
    }
    let cert = read_certificate(Path::new(entry)).map_err(|error| format!("{error}, and it is no thumbprint"))?;
    Ok(digest(&SHA256, cert.as_byte_string().as_ref()).as_ref().to_vec())
}

/// The SHA-1 thumbprint of the endpoint's certificate, if it has one.
pub fn thumbprint(endpoint: &EndpointDescription) -> Option<String> {
    let cert: &[u8] = endpoint.server_certificate.as_ref();
    (!cert.is_empty()).then(|| hex::encode_upper(digest(&SHA1_FOR_LEGACY_USE_ONLY, cert)))
}

fn describe_security(policy: SecurityPolicy, mode: MessageSecurityMode) -> String {
    match mode {
        MessageSecurityMode::Sign => format!("{policy:?} sign"),
        MessageSecurityMode::SignAndEncrypt => format!("{policy:?} sign_and_encrypt"),
        _ => format!("{policy:?}"),
    }
}

fn takes(endpoint: &EndpointDescription, login: UserTokenType) -> bool {
    endpoint.find_policy(login).is_some()
}

/// An endpoint in the config's words, as in `Basic256Sha256 sign (anonymous, username)`.
pub fn describe(endpoint: &EndpointDescription) -> String {
    let logins = [(UserTokenType::Anonymous, "anonymous"), (UserTokenType::UserName, "username")];
    let logins = Vec::from_iter(logins.into_iter().filter(|(login, _)| takes(endpoint, *login)).map(|(_, name)| name));
    let policy = SecurityPolicy::from_uri(endpoint.security_policy_uri.as_ref());
    format!("{} ({})", describe_security(policy, endpoint.security_mode), logins.join(", "))
}

/// The endpoint that the settings ask for, if its certificate is trusted.
pub fn choose(settings: &ServerSettings, offered: &[EndpointDescription]) -> Result<EndpointDescription, ClientError> {
    let (policy, mode) = (settings.policy(), settings.security_mode());
    let (login, login_name) = match settings.username {
        Some(_) => (UserTokenType::UserName, "username"),
        None => (UserTokenType::Anonymous, "anonymous"),
    };
    let fits = |endpoint: &&EndpointDescription| {
        endpoint.security_policy_uri.as_ref() == policy.to_uri()
            && endpoint.security_mode == mode
            && takes(endpoint, login)
    };
    let endpoint = offered.iter().find(fits).ok_or_else(|| ClientError::NoEndpoint {
        wanted: format!("{} ({login_name})", describe_security(policy, mode)),
        offered: Vec::from_iter(offered.iter().map(describe)).join(", "),
    })?;
    if policy != SecurityPolicy::None {
        let digests =
            [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256].map(|kind| digest(kind, endpoint.server_certificate.as_ref()));
        let mut trusted = settings.trust.iter().filter_map(|entry| trusted_thumbprint(entry).ok());
        if !trusted.any(|trusted| digests.iter().any(|digest| digest.as_ref() == trusted)) {
            return Err(ClientError::Untrusted { thumbprint: thumbprint(endpoint).unwrap_or_default() });
        }
    }
    // The server names itself as it likes, often by a host that only it knows. Only the config says where to connect.
    Ok(EndpointDescription { endpoint_url: settings.url.as_str().into(), ..endpoint.clone() })
}

/// The files of the gateway's certificate and key: those in the settings, or its own in `folder`, made at first need.
///
/// Making them takes seconds.
pub fn identity(settings: &ServerSettings, folder: &Path) -> io::Result<(PathBuf, PathBuf)> {
    static MAKING: Mutex<()> = Mutex::new(());
    if let (Some(cert), Some(key)) = (&settings.cert, &settings.key) {
        return Ok((std::path::absolute(cert)?, std::path::absolute(key)?));
    }
    let folder = std::path::absolute(folder)?;
    let (cert, key) = (folder.join("gateway.der"), folder.join("gateway.pem"));
    let _alone = MAKING.lock();
    if !cert.try_exists()? {
        make_identity(&folder, &cert, &key)?;
    }
    Ok((cert, key))
}

fn make_identity(folder: &Path, cert: &Path, key: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(folder)?;
    let (draft_cert, draft_key) = (draft.path().join("cert.der"), draft.path().join("key.pem"));
    let subject = X509Data {
        key_size: KEY_BITS,
        common_name: "Millrace".to_owned(),
        organization: "Millrace".to_owned(),
        organizational_unit: String::new(),
        country: String::new(),
        state: String::new(),
        alt_host_names: X509Data::alt_host_names(APPLICATION_URI, None, false, true, false),
        certificate_duration_days: VALID_DAYS,
    };
    CertificateStore::create_certificate_and_key(&subject, true, &draft_cert, &draft_key).map_err(io::Error::other)?;
    fs::set_permissions(&draft_key, Permissions::from_mode(0o600))?;
    // The certificate comes last, so that it never stands without its key, even after a power cut.
    for (from, to) in [(&draft_key, key), (&draft_cert, cert)] {
        File::open(from)?.sync_all()?;
        fs::rename(from, to)?;
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
