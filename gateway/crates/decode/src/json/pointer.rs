//! JSON Pointers (RFC 6901).

use std::fmt;

use millrace_model::quote;

use super::{Json, Kind};

#[derive(Clone, Debug, Default)]
pub struct Pointer {
    written: String,
    keys: Vec<String>,
}

impl Pointer {
    pub fn parse(text: &str) -> Result<Pointer, String> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err(format!("{} is not a JSON Pointer, which starts with `/`, as in \"/data/temp\"", quote(text)));
        } else if text.split('~').skip(1).any(|after| !after.starts_with(['0', '1'])) {
            return Err(format!("in the JSON Pointer {}, write `~` as `~0` and a key's `/` as `~1`", quote(text)));
        }
        let keys = text.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
        Ok(Pointer { written: text.to_owned(), keys })
    }

    /// The pointers before, between and after its levels that are `*`.
    pub fn split_at_stars(&self) -> Vec<Pointer> {
        let part = |keys: &[String]| Pointer { written: self.written.clone(), keys: keys.to_vec() };
        self.keys.split(|key| key == "*").map(part).collect()
    }

    /// What it points to, unless that is absent or null.
    pub fn find<'a>(&self, root: Json<'a>) -> Option<Json<'a>> {
        self.follow(root)?.non_null()
    }

    pub fn follow<'a>(&self, root: Json<'a>) -> Option<Json<'a>> {
        let step = |value: Json<'a>, key: &String| match value.kind() {
            Kind::Array => value.items().nth(key.parse().ok()?),
            _ => value.members().find(|(name, _)| name == key).map(|(_, member)| member),
        };
        self.keys.iter().try_fold(root, step)
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.written.is_empty() { "the payload" } else { &self.written })
    }
}
