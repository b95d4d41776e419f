//! A user name and a password for somebody else's server.

use millrace_model::settings::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

impl Login {
    /// From the keys `username` and `password`, or else from the URL.
    pub fn of(url: &Url, username: Option<&str>, password: Option<&Secret>) -> Option<Login> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = username.map_or_else(|| decoded(url.username()), str::to_owned);
        let password = password.cloned().unwrap_or_else(|| Secret::new(decoded(url.password().unwrap_or_default())));
        (!username.is_empty() || !password.expose().is_empty()).then_some(Login { username, password })
    }
}
