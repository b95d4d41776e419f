//! The `[[token]]` entries of the config.

use std::fmt;

use millrace_model::quote;
use millrace_model::settings::{Problems, Secret};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Sends readings, and nothing else.
    Ingest,
    Read,
    /// Reads, acknowledges, shelves and silences.
    Operate,
    /// Operates, overrides limits and corrects history.
    Engineer,
    Admin,
}

impl Role {
    /// Whether this role may do what `needed` may.
    pub fn includes(self, needed: Role) -> bool {
        match self {
            Role::Ingest | Role::Read => self == needed,
            Role::Operate => matches!(needed, Role::Read | Role::Operate),
            Role::Engineer => matches!(needed, Role::Read | Role::Operate | Role::Engineer),
            Role::Admin => true,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["ingest", "read", "operate", "engineer", "admin"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenSettings {
    pub name: String,
    pub secret: Secret,
    pub role: Role,
    /// Confines an ingest token to the sensors whose names start with this.
    pub prefix: Option<String>,
    /// The MQTT topic filters that it may publish under. Left out, the role decides.
    pub publish: Option<Vec<String>>,
    /// The same for subscribing.
    pub subscribe: Option<Vec<String>>,
}

impl TokenSettings {
    /// With all that its role allows.
    pub fn new(name: &str, secret: &str, role: Role) -> TokenSettings {
        let (name, secret) = (name.to_owned(), Secret::new(secret));
        TokenSettings { name, secret, role, prefix: None, publish: None, subscribe: None }
    }

    /// Checks the whole list; keys start with an entry's index.
    pub fn check_all(tokens: &[TokenSettings], problems: &mut Problems) {
        for (index, token) in tokens.iter().enumerate() {
            problems.within(index, |problems| token.check(&tokens[..index], problems));
        }
    }

    fn check(&self, earlier: &[TokenSettings], problems: &mut Problems) {
        if !(1..=64).contains(&self.name.len()) || self.name.contains(|c: char| c.is_control() || c == ':') {
            problems.add("name", "a token's name has 1 to 64 bytes, without control characters or `:`");
        } else if earlier.iter().any(|other| other.name == self.name) {
            problems.add("name", format!("there is already a token named {}", quote(&self.name)));
        }
        let secret = self.secret.expose();
        if secret.is_empty() || secret.trim() != secret || secret.contains(char::is_control) {
            problems.add("secret", "a secret must not be empty, hold control characters, or start or end with a space");
        } else if let Some(other) = earlier.iter().find(|other| other.secret == self.secret) {
            problems.add("secret", format!("the token {} has the same secret", quote(&other.name)));
        }
        match &self.prefix {
            Some(_) if self.role != Role::Ingest => problems.add("prefix", "only an ingest token can have a prefix"),
            Some(prefix) if prefix.is_empty() || prefix.contains('*') => {
                problems.add("prefix", "a prefix is the plain start of sensor names, as in \"hall-2/\", without `*`");
            }
            _ => {}
        }
    }
}
