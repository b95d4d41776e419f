//! Who may do what: tokens, their roles, and the check that HTTP and MQTT share.
//!
//! Without tokens everyone may do everything; keeping such a gateway off the network is the config's job.
//!
//! A client that presents a token gets its [`Grant`], which it shares with the token's other clients. A reload revokes
//! the grants of the tokens that changed, and so ends their connections. An address that keeps guessing is slowed down.

mod failures;
mod settings;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use failures::{Failures, Turn};
use millrace_model::{Batch, quote};
use millrace_status::Throttle;
use parking_lot::Mutex;
use ring::digest::{Digest, SHA256, digest};
pub use settings::{Role, TokenSettings};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

/// Addresses remembered for each token.
const KNOWN_PEERS_MAX: usize = 4096;

static FAILURE_LOG: Throttle = Throttle::new();

/// What a client presented.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    None,
    Secret(&'a [u8]),
    Login { name: &'a str, secret: &'a [u8] },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this gateway needs a token")]
    Missing,
    #[error("the token is not valid")]
    Wrong,
    #[error("too many wrong tokens from this address: try again later")]
    Throttled,
}

/// What a client may do, for as long as its token stays in the config unchanged.
#[derive(Debug)]
pub struct Grant {
    /// The token's name; `None` on a gateway without tokens.
    pub name: Option<String>,
    pub role: Role,
    /// The start of every sensor name that it may write, and of the MQTT topics that are its own.
    pub prefix: Option<String>,
    /// The MQTT topic filters that it may publish and subscribe within, in place of what its role allows.
    pub publish: Option<Vec<String>>,
    pub subscribe: Option<Vec<String>>,
    /// Cancelled when a reload takes the grant away. A lasting connection must then end.
    pub revoked: CancellationToken,
}

impl Grant {
    fn new(name: Option<String>, role: Role, prefix: Option<String>) -> Grant {
        Grant { name, role, prefix, publish: None, subscribe: None, revoked: CancellationToken::new() }
    }

    fn of(token: &TokenSettings) -> Grant {
        let grant = Grant::new(Some(token.name.clone()), token.role, token.prefix.clone());
        Grant { publish: token.publish.clone(), subscribe: token.subscribe.clone(), ..grant }
    }

    fn is_same(&self, other: &Grant) -> bool {
        (&self.name, self.role, &self.prefix) == (&other.name, other.role, &other.prefix)
            && (&self.publish, &self.subscribe) == (&other.publish, &other.subscribe)
    }

    #[inline]
    pub fn allows(&self, needed: Role) -> bool {
        self.role.includes(needed)
    }

    /// Checks a batch's items from `first_item` on against the prefix. On an error, refuse their whole message.
    pub fn confine(&self, batch: &Batch, first_item: usize) -> Result<(), String> {
        let Some(prefix) = &self.prefix else { return Ok(()) };
        match batch.items_from(first_item).find(|item| !item.sensor().starts_with(prefix)) {
            Some(item) => {
                Err(format!("this token writes only under {}, not to {}", quote(prefix), quote(item.sensor())))
            }
            None => Ok(()),
        }
    }
}

struct Token {
    /// Digests are compared, so that the time taken says nothing of a secret's length either.
    digest: Digest,
    grant: Arc<Grant>,
    /// Addresses that have presented it. They go on at full speed while a neighbour behind the same address fails.
    known_peers: HashSet<IpAddr>,
}

#[derive(Default)]
struct TokenTable {
    tokens: Vec<Token>,
    /// Set while there are no tokens.
    anonymous: Option<Arc<Grant>>,
    failures: Failures,
}

/// The tokens in force. Clones share them.
#[derive(Clone)]
pub struct Access(Arc<Mutex<TokenTable>>);

impl Access {
    pub fn new(tokens: &[TokenSettings]) -> Access {
        let access = Access(Arc::default());
        access.replace(tokens);
        access
    }

    /// Puts other tokens in force, and revokes the grants of those that went or changed.
    pub fn replace(&self, tokens: &[TokenSettings]) {
        let table = &mut *self.0.lock();
        let mut old = std::mem::take(&mut table.tokens);
        for settings in tokens {
            let digest = digest(&SHA256, settings.secret.expose().as_bytes());
            let grant = Arc::new(Grant::of(settings));
            let same = old.iter().position(|old| old.digest.as_ref() == digest.as_ref() && old.grant.is_same(&grant));
            table
                .tokens
                .push(same.map_or(Token { digest, grant, known_peers: HashSet::new() }, |at| old.swap_remove(at)));
        }
        for gone in old {
            gone.grant.revoked.cancel();
        }
        if tokens.is_empty() {
            table.anonymous.get_or_insert_with(|| Arc::new(Grant::new(None, Role::Admin, None)));
        } else if let Some(anonymous) = table.anonymous.take() {
            anonymous.revoked.cancel();
        }
    }

    /// Whether there are no tokens, so that everyone may do everything.
    pub fn is_open(&self) -> bool {
        self.0.lock().anonymous.is_some()
    }

    /// The grant of the token of that name, or for `None`, that of a gateway without tokens. It checks no secret.
    pub fn grant_named(&self, name: Option<&str>) -> Option<Arc<Grant>> {
        let table = self.0.lock();
        let mut grants = table.tokens.iter().map(|token| &token.grant).chain(&table.anonymous);
        grants.find(|grant| grant.name.as_deref() == name).cloned()
    }

    /// For keeping a secret that a client sent in the wrong place out of lists and logs.
    pub fn is_secret(&self, text: &str) -> bool {
        let presented = digest(&SHA256, text.as_bytes());
        self.0.lock().tokens.iter().any(|token| token.digest.as_ref().ct_eq(presented.as_ref()).into())
    }

    /// Whether some token's prefix covers this sensor or topic.
    pub fn is_under_a_prefix(&self, name: &str) -> bool {
        let table = self.0.lock();
        table.tokens.iter().filter_map(|token| token.grant.prefix.as_deref()).any(|prefix| name.starts_with(prefix))
    }

    /// Judges what `peer` presented. It waits, for up to 2 s, only if that address has failed often.
    pub async fn authenticate(&self, peer: IpAddr, credentials: Credentials<'_>) -> Result<Arc<Grant>, Denied> {
        let (verdict, turn) = self.0.lock().judge(peer, credentials);
        if verdict.as_ref().is_err_and(|denied| *denied == Denied::Wrong)
            && let Some(suppressed) = FAILURE_LOG.allow()
        {
            tracing::warn!(%peer, suppressed, "a wrong token was presented");
        }
        match turn {
            Turn::Now => verdict,
            Turn::After(wait) => {
                tokio::time::sleep(wait).await;
                verdict.map_err(|_| Denied::Throttled)
            }
            Turn::TooFar => Err(Denied::Throttled),
        }
    }
}

impl TokenTable {
    fn judge(&mut self, peer: IpAddr, credentials: Credentials<'_>) -> (Result<Arc<Grant>, Denied>, Turn) {
        let (name, secret) = match (&self.anonymous, credentials) {
            (Some(anonymous), _) => return (Ok(anonymous.clone()), Turn::Now),
            (None, Credentials::None) => return (Err(Denied::Missing), Turn::Now),
            (None, Credentials::Secret(secret)) => (None, secret),
            (None, Credentials::Login { name, secret }) => (Some(name), secret),
        };
        let presented = digest(&SHA256, secret);
        // Every token is compared, so that the time taken does not say which one matched.
        let mut found = None;
        for token in &mut self.tokens {
            let named = name.is_none() || name == token.grant.name.as_deref();
            if bool::from(token.digest.as_ref().ct_eq(presented.as_ref())) & named {
                found = Some(token);
            }
        }
        let Some(token) = found else { return (Err(Denied::Wrong), self.failures.attempt(peer, true, Instant::now())) };
        if token.known_peers.contains(&peer) {
            return (Ok(token.grant.clone()), Turn::Now);
        }
        let turn = self.failures.attempt(peer, false, Instant::now());
        // Not while the address is slowed: a guesser could leave before its turn and ask again at once.
        if turn == Turn::Now && token.known_peers.len() < KNOWN_PEERS_MAX {
            token.known_peers.insert(peer);
        }
        (Ok(token.grant.clone()), turn)
    }
}

#[cfg(test)]
mod tests {
    use millrace_model::settings::Problems;
    use millrace_model::{Hint, NewReading};

    use super::*;

    const PEER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    fn token(name: &str, secret: &str, role: Role) -> TokenSettings {
        TokenSettings::new(name, secret, role)
    }

    #[tokio::test]
    async fn a_secret_or_a_login_finds_its_token() {
        let access = Access::new(&[token("a", "one", Role::Read), token("b", "two", Role::Ingest)]);
        for (credentials, expected) in [
            (Credentials::Secret(b"two"), Ok(Role::Ingest)),
            (Credentials::Login { name: "a", secret: b"one" }, Ok(Role::Read)),
            (Credentials::Login { name: "a", secret: b"two" }, Err(Denied::Wrong)),
            (Credentials::Secret(b"on"), Err(Denied::Wrong)),
            (Credentials::None, Err(Denied::Missing)),
        ] {
            assert_eq!(access.authenticate(PEER, credentials).await.map(|grant| grant.role), expected);
        }
    }

    #[tokio::test]
    async fn a_reload_revokes_only_what_changed() {
        let access = Access::new(&[]);
        let anonymous = access.authenticate(PEER, Credentials::None).await.unwrap();
        access.replace(&[token("a", "one", Role::Read), token("b", "two", Role::Admin)]);
        let unchanged = access.authenticate(PEER, Credentials::Secret(b"one")).await.unwrap();
        let demoted = access.authenticate(PEER, Credentials::Secret(b"two")).await.unwrap();
        access.replace(&[token("b", "two", Role::Read), token("a", "one", Role::Read)]);
        assert_eq!([anonymous, unchanged, demoted].map(|grant| grant.revoked.is_cancelled()), [true, false, true]);
    }

    #[test]
    fn a_failing_neighbour_slows_only_tokens_that_are_new_to_the_address() {
        let access = Access::new(&[token("a", "one", Role::Read), token("b", "two", Role::Read)]);
        let turn = |secret: &[u8]| access.0.lock().judge(PEER, Credentials::Secret(secret)).1;
        assert_eq!(turn(b"one"), Turn::Now);
        assert!((0..11).map(|_| turn(b"guess")).any(|turn| turn != Turn::Now));
        assert_eq!(turn(b"one"), Turn::Now);
        assert!(matches!(turn(b"two"), Turn::After(_)));
    }

    #[test]
    fn a_prefix_confines_every_item() {
        let (grant, mut batch) = (Grant::new(None, Role::Ingest, Some("hall/".into())), Batch::new());
        for sensor in ["yard/a", "hall/a"] {
            batch.reading(sensor, NewReading::new(None, 1.0), Hint::NONE).unwrap();
        }
        assert!(grant.confine(&batch, 0).unwrap_err().contains("yard/a"));
        assert_eq!(grant.confine(&batch, 1), Ok(()));
    }

    #[test]
    fn twins_and_misplaced_prefixes_are_problems() {
        let confined = TokenSettings { prefix: Some("hall/".into()), ..token("a", "one", Role::Read) };
        let mut problems = Problems::default();
        TokenSettings::check_all(&[token("a", "one", Role::Read), confined], &mut problems);
        assert_eq!(Vec::from_iter(problems.0.iter().map(|p| p.key.as_str())), ["1.name", "1.secret", "1.prefix"]);
    }
}
