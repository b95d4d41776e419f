//! Hands a message to a mail server, through lettre, on a connection of its own.
//!
//! The commands are given one by one. lettre's transport either fails a whole mail for one bad recipient or passes
//! over that recipient in silence, and it does not say which step a refusal answers.

use std::path::Path;
use std::time::Duration;

use lettre::Address;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, CertificateStore, Identity, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::ClientId;
use millrace_model::settings::Period;
use millrace_model::{Time, quote};
use millrace_net::{ClientTls, describe};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use crate::failure::{Blame, Failure};
use crate::message::{Message, one_line};
use crate::settings::NotifySettings;

const SUBJECT_CHARACTERS_MAX: usize = 200;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// SMTP's reply to a mail that is too large.
const TOO_LARGE: u16 = 552;

enum Security {
    None,
    StartTls(TlsParameters),
    Tls(TlsParameters),
}

pub struct Mailer {
    host: String,
    port: u16,
    security: Security,
    credentials: Option<Credentials>,
    from: Mailbox,
    to: Vec<Mailbox>,
    timeout: Duration,
}

/// What the tries at one message have come to.
#[derive(Default)]
pub struct Progress {
    /// Made once, so that a mail which arrives twice has one `Message-ID`.
    text: Option<Vec<u8>>,
    reached: Vec<Address>,
}

/// An address, with or without a name.
pub fn mailbox(text: &str) -> Result<Mailbox, String> {
    let parsed = text.parse::<Mailbox>().ok().filter(|_| !text.contains(char::is_control));
    parsed
        .filter(|mailbox| mailbox.email.to_string().is_ascii())
        .ok_or_else(|| format!("{} is not one mail address in ASCII, as in on-call@plant.example", quote(text)))
}

impl Mailer {
    pub fn new(settings: &NotifySettings) -> Result<Mailer, String> {
        let host = settings.url.host_str().ok_or("the URL names no host")?.trim_matches(['[', ']']).to_owned();
        let login = settings.login();
        let (security, usual_port) = if settings.url.scheme() == "smtps" {
            (Security::Tls(tls_parameters(&host, &settings.tls)?), 465)
        } else if settings.starttls.unwrap_or(settings.needs_tls()) {
            (Security::StartTls(tls_parameters(&host, &settings.tls)?), if login.is_some() { 587 } else { 25 })
        } else {
            (Security::None, 25)
        };
        Ok(Mailer {
            host,
            port: settings.url.port().unwrap_or(usual_port),
            security,
            credentials: login.map(|login| Credentials::new(login.username, login.password.expose().to_owned())),
            from: mailbox(settings.from.as_deref().unwrap_or_default())?,
            to: settings.to.iter().map(|to| mailbox(to)).collect::<Result<_, _>>()?,
            timeout: settings.timeout.unwrap_or(Period::secs(30)).0,
        })
    }

    /// One try, for the recipients that earlier tries have not reached. Returns the bytes sent.
    pub async fn send(&self, message: &Message, progress: &mut Progress) -> Result<usize, Failure> {
        let text = match &mut progress.text {
            Some(text) => text,
            empty => empty.insert(self.compose(message)?),
        };
        let late = |_| Failure::outage(format!("the mail server did not answer within {:?}", self.timeout));
        let mut connection = timeout(self.timeout, self.connect()).await.map_err(late)??;
        let sent = timeout(self.timeout, self.submit(&mut connection, text, &mut progress.reached)).await;
        // Whatever comes of the goodbye, the mail's fate is settled.
        let _ = timeout(GOODBYE_TIMEOUT, connection.abort()).await;
        sent.map_err(late)?.map(|()| text.len())
    }

    pub(super) fn compose(&self, message: &Message) -> Result<Vec<u8>, Failure> {
        let body = message.plain_text();
        let id = format!("<{}.{:x}@{}>", Time::now().0, xxh3_64(body.as_bytes()), self.from.email.domain());
        // It keeps out-of-office replies away.
        let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".to_owned());
        let head = lettre::Message::builder()
            .from(self.from.clone())
            .subject(subject(&message.summary()))
            .message_id(Some(id))
            .raw_header(automatic)
            .header(ContentType::TEXT_PLAIN);
        let head = self.to.iter().fold(head, |head, to| head.to(to.clone()));
        let mail = head.body(body).map_err(|error| Failure { why: describe(&error), blame: Blame::Message })?;
        Ok(mail.formatted())
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, Failure> {
        // Many servers turn away a client that greets with a bare host name or a loopback address.
        let greeting = ClientId::Domain(self.from.email.domain().to_owned());
        let at_once = match &self.security {
            Security::Tls(tls) => Some(tls.clone()),
            Security::None | Security::StartTls(_) => None,
        };
        let server = (self.host.as_str(), self.port);
        let connected = AsyncSmtpConnection::connect_tokio1(server, None, &greeting, at_once, None).await;
        let mut connection = connected.map_err(outage("cannot reach the mail server"))?;
        if let Security::StartTls(tls) = &self.security {
            if !connection.can_starttls() {
                return Err(Failure::outage("the mail server offers no STARTTLS, so nothing was sent".to_owned()));
            }
            connection.starttls(tls.clone(), &greeting).await.map_err(outage("STARTTLS failed"))?;
        }
        if let Some(credentials) = &self.credentials {
            assert!(connection.is_encrypted(), "the settings' check lets no password travel in the clear");
            connection.auth(DEFAULT_MECHANISMS, credentials).await.map_err(outage("the login failed"))?;
        }
        Ok(connection)
    }

    async fn submit(
        &self,
        connection: &mut AsyncSmtpConnection,
        text: &[u8],
        reached: &mut Vec<Address>,
    ) -> Result<(), Failure> {
        let sender = Mail::new(Some(self.from.email.clone()), Vec::new());
        connection.command(sender).await.map_err(outage("the sender was not accepted"))?;
        let mut accepted = Vec::new();
        let mut refusals = Vec::new();
        let mut may_pass = false;
        for Mailbox { email, .. } in &self.to {
            if reached.contains(email) {
                continue;
            }
            match connection.command(Rcpt::new(email.clone(), Vec::new())).await {
                Ok(_) => accepted.push(email.clone()),
                Err(error) if error.status().is_some() => {
                    may_pass |= error.is_transient();
                    refusals.push(format!("the recipient {email} was not accepted: {}", describe(&error)));
                }
                Err(error) => return Err(outage("the mail server broke off")(error)),
            }
        }
        if !accepted.is_empty() {
            connection.command(Data).await.map_err(outage("the mail was not accepted"))?;
            connection.message(text).await.map_err(refusal_of_content)?;
            reached.extend(accepted);
        }
        let blame = match (reached.is_empty(), may_pass) {
            _ if refusals.is_empty() => return Ok(()),
            // The fault is likely the relay's settings, and waiting holds nobody else up.
            (true, _) => Blame::Outage(None),
            (false, true) => Blame::Message,
            (false, false) => Blame::Recipients,
        };
        Err(Failure { why: refusals.join("; "), blame })
    }
}

fn outage(step: &'static str) -> impl Fn(SmtpError) -> Failure {
    move |error| Failure::outage(format!("{step}: {}", describe(&error)))
}

fn refusal_of_content(error: SmtpError) -> Failure {
    let blame = match error.status().map(u16::from) {
        Some(TOO_LARGE) => Blame::Size,
        _ if error.is_permanent() => Blame::Message,
        _ => Blame::Outage(None),
    };
    Failure { why: format!("the mail was not accepted: {}", describe(&error)), blame }
}

fn subject(summary: &str) -> String {
    // A mail program would decode what follows `=?`, and show other text than the sensor's name.
    let line = one_line(summary).replace("=?", "= ?");
    match line.char_indices().nth(SUBJECT_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// lettre takes no rustls configuration, so it is given the files.
fn tls_parameters(host: &str, tls: &ClientTls) -> Result<TlsParameters, String> {
    let read = |path: &Path| std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    let explain = |error: SmtpError| describe(&error);
    let mut builder = TlsParameters::builder(host.to_owned());
    if let Some(ca) = &tls.ca {
        let authorities = Certificate::from_pem(&read(ca)?).map_err(explain)?;
        builder = builder.certificate_store(CertificateStore::None).add_root_certificate(authorities);
    }
    if let (Some(cert), Some(key)) = (&tls.cert, &tls.key) {
        builder = builder.identify_with(Identity::from_pem(&read(cert)?, &read(key)?).map_err(explain)?);
    }
    builder.build().map_err(explain)
}
