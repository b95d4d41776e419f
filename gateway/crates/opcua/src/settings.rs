//! The `[[opcua]]` tables, and what can be wrong with them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use millrace_model::settings::{Period, Problems, Secret};
use millrace_model::{Meta, NewWaveform, Samples, Tags, check_name, quote};
use opcua::types::{ExpandedNodeId, NodeId};
use serde::Deserialize;
use url::Url;

use crate::security::{self, Mode, Policy};

/// For one server, listed and browsed together.
pub const NODES_MAX: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerSettings {
    pub name: String,
    #[serde(default)]
    pub url: String,
    /// Another entry, whose URL, security and login this one uses.
    pub connection: Option<String>,
    /// How often the server sends the changes that it has gathered.
    #[serde(default = "seconds::<1>")]
    pub interval: Period,
    /// How often it looks at each value. Left out, it is `interval`.
    pub sampling: Option<Period>,
    #[serde(default = "seconds::<5>")]
    pub timeout: Period,
    #[serde(default = "seconds::<300>")]
    pub rescan: Period,
    pub security: Option<Policy>,
    pub mode: Option<Mode>,
    /// Thumbprints of the server's certificate, or files that hold it.
    #[serde(default)]
    pub trust: Vec<String>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub application_uri: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub nodes: Vec<NodeSettings>,
    #[serde(default)]
    pub browse: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSettings {
    pub name: String,
    pub id: String,
    pub unit: Option<String>,
    pub scale: Option<f64>,
    pub bias: Option<f64>,
    pub deadband: Option<f64>,
    /// Takes one element of an array.
    pub index: Option<usize>,
    /// Makes an array a waveform.
    pub sample_rate_hz: Option<f64>,
}

fn seconds<const SECONDS: u64>() -> Period {
    Period::secs(SECONDS)
}

/// A node id as the standard spells it, with its namespace as a number (`ns=`) or as a URI (`nsu=`).
pub fn parse_node_id(text: &str) -> Result<ExpandedNodeId, String> {
    // The library reads `nsu=` only behind a server's index.
    let id = text.parse::<NodeId>().map(ExpandedNodeId::from).or_else(|_| format!("svr=0;{text}").parse());
    id.map_err(|_| format!("{} is not a node id: write ns=2;s=Pump1.Temp, ns=2;i=7 or nsu=urn:plc;s=Temp", quote(text)))
}

/// Checks each server, and the servers against one another. Keys start at a server's index.
pub fn check(servers: &[ServerSettings], problems: &mut Problems) {
    let is_under = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
    for (index, server) in servers.iter().enumerate() {
        problems.within(index, |problems| {
            server.check_connection(problems);
            server.check_nodes(problems);
            let mut earlier = servers[..index].iter().map(|other| &other.name);
            if let Some(other) = earlier.find(|other| is_under(other, &server.name) || is_under(&server.name, other)) {
                problems.add("name", format!("its sensors would mix with those of the server {}", quote(other)));
            }
        });
    }
}

impl ServerSettings {
    /// With the defaults, and no nodes.
    pub fn new(name: &str, url: &str) -> ServerSettings {
        ServerSettings {
            name: name.to_owned(),
            url: url.to_owned(),
            connection: None,
            interval: seconds::<1>(),
            sampling: None,
            timeout: seconds::<5>(),
            rescan: seconds::<300>(),
            security: None,
            mode: None,
            trust: Vec::new(),
            cert: None,
            key: None,
            application_uri: None,
            username: None,
            password: None,
            tags: Tags::default(),
            nodes: Vec::new(),
            browse: Vec::new(),
        }
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        self.cert.iter_mut().chain(&mut self.key).for_each(|path| *path = base.join(&*path));
        for entry in self.trust.iter_mut().filter(|entry| security::parse_thumbprint(entry).is_none()) {
            *entry = base.join(&*entry).display().to_string();
        }
    }

    /// The keys in which it names a secret or a file.
    pub fn private_keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        let trusts_file = self.trust.iter().any(|entry| security::parse_thumbprint(entry).is_none());
        let keys = [
            ("trust", trusts_file),
            ("cert", self.cert.is_some()),
            ("key", self.key.is_some()),
            ("password", self.password.is_some()),
        ];
        keys.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))
    }

    /// Fills in what `connection` stands for. Call it before [`check`].
    ///
    /// The entry may change none of it, so that a login goes to no other server and no less protected than its own.
    pub fn take_connection(&mut self, lenders: &[ServerSettings], problems: &mut Problems) {
        let Some(name) = &self.connection else { return };
        let Some(lender) = lenders.iter().find(|lender| lender.name == *name) else {
            return problems.add("connection", format!("no earlier [[opcua]] in a file is named {}", quote(name)));
        };
        if *self != self.connected_as(&ServerSettings::new("", "")) {
            problems.add("connection", "it stands for the URL, the security keys and the login: leave those out");
        }
        *self = self.connected_as(lender);
    }

    fn connected_as(&self, other: &ServerSettings) -> ServerSettings {
        ServerSettings {
            url: other.url.clone(),
            security: other.security,
            mode: other.mode,
            trust: other.trust.clone(),
            cert: other.cert.clone(),
            key: other.key.clone(),
            application_uri: other.application_uri.clone(),
            username: other.username.clone(),
            password: other.password.clone(),
            ..self.clone()
        }
    }

    /// Checks the keys that a probe needs too.
    pub fn check_connection(&self, problems: &mut Problems) {
        let url = Url::parse(&self.url).ok().filter(|url| url.scheme() == "opc.tcp" && url.has_host());
        match url {
            None if self.connection.is_some() => {}
            None if self.url.is_empty() => problems.add("", "it needs a `url`, or the `connection` of another entry"),
            None => problems.add("url", "this is not an OPC UA URL: write opc.tcp://HOST:4840"),
            Some(url) if url.authority().contains('@') => {
                problems.add("url", "put the login into `username` and `password`")
            }
            Some(_) => {}
        }
        for (key, period, least, most) in [
            ("interval", Some(self.interval), Period::millis(10), Period::secs(3600)),
            ("sampling", self.sampling, Period::secs(0), Period::secs(3600)),
            ("timeout", Some(self.timeout), Period::millis(100), Period::secs(300)),
            ("rescan", Some(self.rescan), Period::millis(100), Period::secs(30 * 86_400)),
        ] {
            if let Some(period) = period.filter(|period| !(least..=most).contains(period)) {
                problems.add(key, format!("{key} is {period}, and must be from {least} to {most}"));
            }
        }
        if self.password.is_some() && self.username.is_none() {
            problems.add("password", "a password needs a `username`");
        }
        security::check(self, problems);
    }

    fn check_nodes(&self, problems: &mut Problems) {
        if let Err(error) = check_name(&self.name) {
            problems.add("name", error.to_string());
        }
        if let Err(error) = Meta::new(None, self.tags.clone()).check() {
            problems.add("tags", error.to_string());
        }
        if self.nodes.is_empty() && self.browse.is_empty() {
            problems.add("", format!("the server {} needs `nodes` or `browse`", quote(&self.name)));
        }
        if self.nodes.len() > NODES_MAX {
            problems.add("nodes", format!("{} nodes are more than a server's {NODES_MAX}", self.nodes.len()));
        }
        let mut names = BTreeSet::new();
        for (index, node) in self.nodes.iter().enumerate() {
            problems.within(format_args!("nodes.{index}"), |problems| {
                let is_new = names.insert(&node.name);
                if !is_new {
                    problems.add("name", format!("two nodes are named {}", quote(&node.name)));
                }
                // A wrong name of the server is not reported again for every node.
                node.check(if check_name(&self.name).is_ok() { &self.name } else { "server" }, problems);
            });
        }
    }
}

impl NodeSettings {
    fn check(&self, server: &str, problems: &mut Problems) {
        if let Err(error) = check_name(&self.name).and_then(|()| check_name(&format!("{server}/{}", self.name))) {
            problems.add("name", error.to_string());
        }
        if let Err(error) = parse_node_id(&self.id) {
            problems.add("id", error);
        }
        if let Err(error) = Meta::new(self.unit.clone(), Tags::default()).check() {
            problems.add("unit", error.to_string());
        }
        if self.scale.is_some_and(|scale| !scale.is_finite() || scale == 0.0) {
            problems.add("scale", "the scale must be a finite number other than 0");
        }
        if self.bias.is_some_and(|bias| !bias.is_finite()) {
            problems.add("bias", "the bias must be a finite number");
        }
        if self.deadband.is_some_and(|deadband| !(deadband.is_finite() && deadband >= 0.0)) {
            problems.add("deadband", "the deadband must be 0 or more");
        }
        let Some(sample_rate_hz) = self.sample_rate_hz else { return };
        if self.bias.is_some() || self.deadband.is_some() || self.index.is_some() {
            problems.add("sample_rate_hz", "a waveform takes no `bias`, `deadband` or `index`");
        }
        let block =
            NewWaveform { time: None, counter: None, sample_rate_hz, scale: 1.0, samples: Samples::Int(vec![0]) };
        if let Err(error) = block.check() {
            problems.add("sample_rate_hz", error.to_string());
        }
    }
}
