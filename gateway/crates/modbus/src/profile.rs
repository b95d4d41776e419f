//! Device profiles: the points of one model, written once and named by every device of that model.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use millrace_decode::point::Order;
use millrace_model::quote;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::point::PointSettings;

const FILE_BYTES_MAX: u64 = 4 << 20;

const BUILT_IN: [(&str, &str); 1] =
    [("banner-qm30vt2", include_str!("../../../../config/profiles/banner-qm30vt2.toml"))];

/// A device's own keys override these.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub order: Option<Order>,
    pub registers_max: Option<u16>,
    pub bits_max: Option<u16>,
    pub gap_max: Option<u16>,
    pub points: Vec<PointSettings>,
}

/// A device's `profile` key, with what it names. Holding the content lets a reload notice an edited file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct ProfileChoice {
    pub name: String,
    pub content: Result<Profile, String>,
}

impl From<String> for ProfileChoice {
    fn from(name: String) -> ProfileChoice {
        let content =
            built_in(&name).ok_or_else(|| unknown(&name, "its file was not read")).and_then(|text| parse(&name, text));
        ProfileChoice { name, content }
    }
}

impl ProfileChoice {
    /// Reads the file, if it is not built in. A relative path starts at `base`.
    pub fn load(&mut self, base: &Path) {
        if built_in(&self.name).is_none() {
            let path = base.join(&self.name);
            let text = read(&path).map_err(|error| unknown(&self.name, &format!("{}: {error}", path.display())));
            self.content = text.and_then(|text| parse(&self.name, &text));
        }
    }
}

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}

fn unknown(name: &str, why: &str) -> String {
    let known = BUILT_IN.map(|(name, _)| name).join(", ");
    format!("the profile {} is neither built in ({known}) nor a readable file: {why}", quote(name))
}

fn read(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES_MAX {
        return Err(std::io::Error::other("it is larger than 4 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(std::io::Error::other(format!("it is not {}: save it as UTF-8", encoding.name()))),
    }
}

fn parse(name: &str, text: &str) -> Result<Profile, String> {
    // The config's own deserializer, so that the binary holds one reader of points.
    let read = DeTable::parse(text).and_then(|table| {
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        serde_path_to_error::deserialize(ValueDeserializer::from(root)).map_err(|error| error.into_inner())
    });
    read.map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("in the profile {}, line {}: {}", quote(name), before.matches('\n').count() + 1, error.message())
    })
}
