//! Why a session could not be opened or kept.

use millrace_model::Reason;
use opcua::types::{StatusCode, SubStatusCode};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{}{}{}", .status.sub_code().name(), .detail, advice(*.status))]
    Status { status: StatusCode, detail: String },
    #[error(
        "the server's certificate is not trusted: if the server itself shows the thumbprint {thumbprint}, add that to `trust`"
    )]
    Untrusted { thumbprint: String },
    #[error("the server does not offer {wanted}; it offers {offered}")]
    NoEndpoint { wanted: String, offered: String },
    #[error("a unit on the server cannot be decoded, so its units are not read")]
    UndecodableUnit,
    #[error("{0}")]
    Setup(String),
}

impl ClientError {
    pub(crate) fn status(status: StatusCode, detail: &str) -> ClientError {
        ClientError::Status { status, detail: format!(": {detail}") }
    }

    pub(crate) fn code(&self) -> Option<SubStatusCode> {
        match self {
            ClientError::Status { status, .. } => Some(status.sub_code()),
            _ => None,
        }
    }

    /// One value that cannot be decoded spoils its whole message, and the connection with it.
    pub(crate) fn is_undecodable(&self) -> bool {
        use SubStatusCode::{BadDecodingError, BadEncodingLimitsExceeded, BadResponseTooLarge};
        matches!(self.code(), Some(BadDecodingError | BadEncodingLimitsExceeded | BadResponseTooLarge))
    }

    pub(crate) fn reason(&self) -> Reason {
        if self.code() == Some(SubStatusCode::BadTimeout) { Reason::Timeout } else { Reason::Offline }
    }
}

impl From<opcua::types::Error> for ClientError {
    fn from(error: opcua::types::Error) -> ClientError {
        ClientError::status(error.status(), &millrace_net::root_cause(&error))
    }
}

fn advice(status: StatusCode) -> &'static str {
    use SubStatusCode as Code;
    match status.sub_code() {
        Code::BadSecurityChecksFailed | Code::BadCertificateUntrusted => {
            "; the server must trust the gateway's certificate"
        }
        Code::BadCertificateUriInvalid => "; `application_uri` must be the URI in the gateway's certificate",
        Code::BadUserAccessDenied | Code::BadIdentityTokenRejected | Code::BadIdentityTokenInvalid => {
            "; check `username` and `password`"
        }
        _ => "",
    }
}
