//! One session with a server, from its opening to its first failure. It never reconnects.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use opcua::client::{Client, ClientBuilder, IdentityToken, Session, SessionActivity, SessionPollResult};
use opcua::crypto::SecurityPolicy;
use opcua::types::{
    AttributeId, DataValue, EndpointDescription, Error, NodeId, ReadValueId, StatusCode, SubStatusCode,
    TimestampsToReturn,
};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{ClientError, ServerSettings, security};

const MESSAGE_BYTES_MAX: usize = 4 << 20;
/// Enough for the largest message in the smallest chunks that the standard allows.
const CHUNKS_MAX: usize = MESSAGE_BYTES_MAX / 8192;
const ARRAY_LENGTH_MAX: usize = 1 << 18;
/// A request starts with this many nodes, and is halved for as long as the server finds it too long.
const OPERATIONS_MAX: usize = 500;
/// How long the server keeps a session whose gateway has vanished. PLCs have few to spare.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(30);
const CHANNEL_LIFETIME: Duration = Duration::from_secs(3600);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
/// Opening a session is this many requests, each of which may take a timeout.
const OPENING_REQUESTS: u32 = 4;
/// A request fails a moment before the connection says why.
const CAUSE_WAIT: Duration = Duration::from_millis(100);
const CLOSING_WAIT: Duration = Duration::from_secs(1);

/// Opens connections to the endpoint that the settings ask for.
pub struct Connector {
    client: Client,
    endpoint: EndpointDescription,
    login: IdentityToken,
    timeout: Duration,
    pub offered: Vec<EndpointDescription>,
}

impl Connector {
    /// Asks the server for its endpoints. `folder` holds the gateway's certificate.
    pub async fn discover(settings: &ServerSettings, folder: &Path) -> Result<Connector, ClientError> {
        let (own_settings, folder) = (settings.clone(), folder.to_owned());
        let client = spawn_blocking(move || client(&own_settings, &folder)).await;
        let client = client.map_err(|panic| ClientError::Setup(panic.to_string()))??;
        let asking = client.get_server_endpoints_from_url(settings.url.as_str());
        let offered = timeout(settings.timeout.0, asking).await.map_err(|_| no_answer())??;
        let endpoint = security::choose(settings, &offered)?;
        let password = settings.password.as_ref().map_or("", |password| password.expose());
        let login = settings.username.as_ref().map(|username| IdentityToken::new_user_name(username, password));
        Ok(Connector {
            client,
            endpoint,
            login: login.unwrap_or(IdentityToken::Anonymous),
            timeout: settings.timeout.0,
            offered,
        })
    }

    pub async fn connect(&self) -> Result<Connection, ClientError> {
        let builder = self.client.session_builder().connect_to_endpoint_directly(self.endpoint.clone())?;
        let builder = builder.user_identity_token(self.login.clone());
        let (session, events) = builder.build(self.client.certificate_store().clone())?;
        let (announce, loss) = watch::channel(None);
        let driver = tokio::spawn(async move { drop(announce.send(Some(drive(events.enter()).await))) });
        let connection = Connection { session, loss, _driver: AbortOnDropHandle::new(driver) };
        let opening = async {
            tokio::select! {
                _ = connection.session.wait_for_connection() => Ok(()),
                error = connection.lost() => Err(error),
            }
        };
        timeout(self.timeout * OPENING_REQUESTS, opening).await.map_err(|_| no_answer())??;
        Ok(connection)
    }

    /// The values of the nodes, with `None` for each that cannot be decoded, such as a string that is not UTF-8.
    ///
    /// Such a value ends the connection that it comes on. So this uses connections of its own, and halves what fails.
    pub async fn read_with_care(&self, ids: &[NodeId]) -> Result<Vec<Option<DataValue>>, ClientError> {
        let mut values = Vec::new();
        let mut parts = Vec::from_iter(ids.chunks(OPERATIONS_MAX).rev());
        let mut open = None;
        while let Some(part) = parts.pop() {
            let connection = match open.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            match connection.read(part, AttributeId::Value).await {
                Ok(read) => {
                    values.extend(read.into_iter().map(Some));
                    open = Some(connection);
                    continue;
                }
                Err(error) if !error.is_undecodable() => return Err(error),
                Err(_) if part.len() == 1 => values.push(None),
                Err(_) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
            }
            connection.close().await;
        }
        if let Some(connection) = open {
            connection.close().await;
        }
        Ok(values)
    }
}

fn no_answer() -> ClientError {
    ClientError::status(StatusCode::BadTimeout, "the server does not answer")
}

/// It blocks on the disk.
fn client(settings: &ServerSettings, folder: &Path) -> Result<Client, ClientError> {
    let mut builder = ClientBuilder::new()
        .application_name("Millrace")
        .application_uri(settings.application_uri())
        .product_uri("urn:millrace")
        .session_name(format!("Millrace {}", settings.name))
        // `security::choose` has checked the endpoint's certificate, and the library holds the session to that one.
        // It also insists on a folder of certificates, which is therefore only a cache.
        .pki_dir(folder.join("cache"))
        .trust_server_certs(true)
        .verify_server_certs(false)
        .ignore_clock_skew(true)
        .session_retry_limit(0)
        .recreate_subscriptions(false)
        .request_timeout(settings.timeout.0)
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .session_timeout(SESSION_TIMEOUT.as_millis() as u32)
        .channel_lifetime(CHANNEL_LIFETIME.as_millis() as u32)
        .max_message_size(MESSAGE_BYTES_MAX)
        .max_chunk_count(CHUNKS_MAX)
        .max_string_length(MESSAGE_BYTES_MAX)
        .max_byte_string_length(MESSAGE_BYTES_MAX)
        .max_array_length(ARRAY_LENGTH_MAX);
    if settings.policy() != SecurityPolicy::None {
        let failed = |error| ClientError::Setup(format!("cannot make a certificate in {}: {error}", folder.display()));
        let (cert, key) = security::identity(settings, folder).map_err(failed)?;
        builder = builder.certificate_path(cert).private_key_path(key);
    }
    builder.client().map_err(|errors| ClientError::Setup(errors.join("; ")))
}

/// Moves the session's messages until its first failure.
async fn drive(events: impl Stream<Item = Result<SessionPollResult, StatusCode>>) -> ClientError {
    let mut events = pin!(events);
    while let Some(event) = events.next().await {
        return match event {
            Err(status) => ClientError::status(status, "no session could be opened"),
            Ok(SessionPollResult::ConnectionLost(status)) if status.is_bad() => {
                ClientError::status(status, "the connection was lost")
            }
            Ok(SessionPollResult::ConnectionLost(_)) => break,
            Ok(SessionPollResult::SessionActivity(SessionActivity::KeepAliveFailed(status))) => {
                ClientError::status(status, "the server does not say that it is running")
            }
            Ok(_) => continue,
        };
    }
    ClientError::status(StatusCode::BadConnectionClosed, "the server has closed the connection")
}

pub struct Connection {
    pub session: Arc<Session>,
    loss: watch::Receiver<Option<ClientError>>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Resolves once the session has failed.
    pub async fn lost(&self) -> ClientError {
        let mut loss = self.loss.clone();
        let cause = loss.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or_else(|| ClientError::status(StatusCode::BadInternalError, "the session's task has panicked"))
    }

    /// The request's answer. If the session has failed, its error is the cause of that.
    pub async fn ask<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, ClientError> {
        let error = tokio::select! {
            biased;
            answer = request => match answer {
                Ok(answer) => return Ok(answer),
                Err(error) => ClientError::from(error),
            },
            cause = self.lost() => return Err(cause),
        };
        Err(timeout(CAUSE_WAIT, self.lost()).await.unwrap_or(error))
    }

    /// One result for each of the operations, from as many requests as the server needs.
    pub async fn ask_all<T: Clone, R, F: Future<Output = Result<Vec<R>, Error>>>(
        &self,
        operations: &[T],
        request: impl Fn(Vec<T>) -> F,
    ) -> Result<Vec<R>, ClientError> {
        use SubStatusCode::{BadRequestTooLarge, BadResponseTooLarge, BadTooManyOperations};
        let mut results = Vec::with_capacity(operations.len());
        let mut count_max = OPERATIONS_MAX;
        while results.len() < operations.len() {
            let count = count_max.min(operations.len() - results.len());
            match self.ask(request(operations[results.len()..][..count].to_vec())).await {
                Ok(answers) if answers.len() == count => results.extend(answers),
                Ok(_) => {
                    return Err(ClientError::status(StatusCode::BadUnknownResponse, "too few or too many results"));
                }
                Err(error) => match error.code() {
                    Some(BadTooManyOperations | BadRequestTooLarge | BadResponseTooLarge) if count > 1 => {
                        count_max = count / 2
                    }
                    _ => return Err(error),
                },
            }
        }
        Ok(results)
    }

    pub async fn read(&self, ids: &[NodeId], attribute: AttributeId) -> Result<Vec<DataValue>, ClientError> {
        let wanted = Vec::from_iter(ids.iter().map(|id| ReadValueId::new(id.clone(), attribute)));
        let session = &*self.session;
        self.ask_all(&wanted, |wanted| async move { session.read(&wanted, TimestampsToReturn::Both, 0.0).await }).await
    }

    /// Frees the session on the server, if it can still be reached.
    pub async fn close(&self) {
        let closing = async {
            tokio::select! {
                biased;
                _ = self.lost() => {}
                _ = self.session.disconnect() => {}
            }
        };
        // The server forgets the session by itself in the end.
        let _ = timeout(CLOSING_WAIT, closing).await;
    }
}
