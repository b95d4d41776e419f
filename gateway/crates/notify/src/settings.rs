//! A `[[notify]]` entry.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, TRANSFER_ENCODING};
use millrace_model::settings::{Period, Problems, Secret};
use millrace_model::{Alert, AlertEvent, Pattern, Severity, StandsFor, Transition, quote};
use millrace_net::{ClientTls, Login, origin};
use serde::Deserialize;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::mail::mailbox;
use super::template::{Escape, Template};

const NOTIFIERS_MAX: usize = 64;
/// As many as every mail server must take.
const RECIPIENTS_MAX: usize = 100;
const DELAY_MAX: Period = Period::secs(30 * 86_400);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotifySettings {
    pub name: Option<String>,
    pub url: Url,
    pub min_severity: Option<Severity>,
    #[serde(rename = "match")]
    pub pattern: Option<Pattern>,
    pub transitions: Option<Vec<Transition>>,
    pub repeat: Option<Period>,
    /// One message for all that happens within this time.
    pub group_wait: Option<Period>,
    /// Only alerts that are still unacknowledged this long after being raised.
    pub after: Option<Period>,
    /// What links start with, where the HTTP listener's address will not do.
    pub dashboard: Option<Url>,
    pub timeout: Option<Period>,
    #[serde(default)]
    pub tls: ClientTls,

    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    pub content_type: Option<String>,
    pub body: Option<String>,

    pub from: Option<String>,
    #[serde(default)]
    pub to: Vec<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub starttls: Option<bool>,
}

/// The templates of a request.
#[derive(Debug, Default)]
pub(super) struct Layout {
    pub headers: Vec<(HeaderName, Template)>,
    /// `None` sends the fields as JSON.
    pub body: Option<Template>,
}

impl NotifySettings {
    /// Names it in `/sources`, and its cursor. A webhook's path is often its password, so only a digest shows.
    pub fn label(&self) -> String {
        // One mail server usually serves several entries.
        let digest = xxh3_64(format!("{}{}", self.url, self.to.join(",")).as_bytes()) as u32;
        self.name.clone().unwrap_or_else(|| format!("{} {digest:08x}", origin(&self.url)))
    }

    pub fn check_all(all: &[NotifySettings], problems: &mut Problems) {
        if all.len() > NOTIFIERS_MAX {
            problems.add("", format!("{} notifiers are more than the {NOTIFIERS_MAX} allowed", all.len()));
        }
        let mut labels = HashSet::new();
        for (index, settings) in all.iter().enumerate() {
            problems.within(index, |problems| {
                settings.check(problems);
                if !labels.insert(settings.label()) {
                    let key = if settings.name.is_some() { "name" } else { "url" };
                    problems.add(key, format!("another notifier has this {key}: give each a `name` of its own"));
                }
            });
        }
    }

    fn check(&self, problems: &mut Problems) {
        match self.url.scheme() {
            "http" | "https" => drop(self.layout(problems)),
            "smtp" | "smtps" => self.check_mail(problems),
            other => problems.add("url", format!("the scheme {} is none of http, https, smtp and smtps", quote(other))),
        }
        self.check_keys_fit(problems);
        problems.within("tls", |problems| self.tls.check(problems));
        if self.name.as_ref().is_some_and(|name| !(1..=255).contains(&name.len())) {
            problems.add("name", "`name` must have 1 to 255 bytes");
        }
        if self.transitions.as_ref().is_some_and(Vec::is_empty) {
            problems.add("transitions", "`transitions` is empty: leave it out to get them all");
        }
        if self.repeat.is_some_and(|repeat| repeat < Period::secs(1)) {
            problems.add("repeat", "`repeat` must be 1s or longer");
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            problems.add("timeout", "`timeout` must be longer than 0s");
        }
        for (key, delay) in [("group_wait", self.group_wait), ("after", self.after)] {
            if delay.is_some_and(|delay| delay.0.is_zero() || delay > DELAY_MAX) {
                problems.add(key, format!("`{key}` must be longer than 0s, and 30d at most"));
            }
        }
        let is_page = |url: &Url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none();
        if self.dashboard.as_ref().is_some_and(|url| !is_page(url)) {
            problems.add("dashboard", "`dashboard` must be its start page, as in https://edge-7.plant.example/");
        }
    }

    fn check_keys_fit(&self, problems: &mut Problems) {
        for (key, is_set, is_for_mail) in [
            ("headers", !self.headers.is_empty(), false),
            ("content_type", self.content_type.is_some(), false),
            ("body", self.body.is_some(), false),
            ("from", self.from.is_some(), true),
            ("to", !self.to.is_empty(), true),
            ("username", self.username.is_some(), true),
            ("password", self.password.is_some(), true),
            ("starttls", self.starttls.is_some(), true),
        ] {
            if is_set && is_for_mail != self.is_mail() {
                let owner = if is_for_mail { "mail, whose URL starts with smtp:// or smtps://" } else { "webhooks" };
                problems.add(key, format!("`{key}` is only for {owner}"));
            }
        }
    }

    fn check_mail(&self, problems: &mut Problems) {
        let has_more = !matches!(self.url.path(), "" | "/") || self.url.query().is_some();
        if has_more || self.url.host_str().is_none_or(str::is_empty) {
            problems.add("url", "a mail server's URL is its host and port alone, as in smtp://mail.plant.example:587");
        }
        match self.from.as_deref().map(mailbox) {
            None => problems.add("url", "mail needs `from`, the sender's address"),
            Some(Err(error)) => problems.add("from", error),
            Some(Ok(_)) => {}
        }
        if !(1..=RECIPIENTS_MAX).contains(&self.to.len()) {
            let key = if self.to.is_empty() { "url" } else { "to" };
            problems.add(key, format!("mail needs `to`, a list of 1 to {RECIPIENTS_MAX} addresses"));
        }
        for (index, to) in self.to.iter().enumerate() {
            if let Err(error) = mailbox(to) {
                problems.add(format!("to.{index}"), error);
            }
        }
        if self.login().is_some_and(|login| login.username.is_empty() || login.password.expose().is_empty()) {
            problems.add("url", "a login needs both `username` and `password`");
        }
        match (self.url.scheme(), self.starttls) {
            ("smtps", Some(_)) => problems.add("starttls", "smtps:// has TLS from the start: leave `starttls` out"),
            (_, Some(false)) if self.needs_tls() => {
                problems.add("starttls", "with a password or `tls`, STARTTLS cannot be turned off");
            }
            _ => {}
        }
    }

    pub(super) fn is_mail(&self) -> bool {
        matches!(self.url.scheme(), "smtp" | "smtps")
    }

    pub(super) fn login(&self) -> Option<Login> {
        Login::of(&self.url, self.username.as_deref(), self.password.as_ref())
    }

    pub(super) fn needs_tls(&self) -> bool {
        self.login().is_some() || self.tls != ClientTls::default()
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        self.tls.resolve_paths(base);
    }

    pub(super) fn layout(&self, problems: &mut Problems) -> Layout {
        let mut layout = Layout::default();
        for (name, value) in &self.headers {
            match header(name, value.expose()) {
                Ok((name, _)) if [CONTENT_TYPE, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) => {
                    problems
                        .add("headers", format!("{name} is set by the gateway; for a body's type, use `content_type`"));
                }
                Ok(header) => layout.headers.push(header),
                Err(error) => problems.add("headers", error),
            }
        }
        let content_type = self.content_type.as_deref().unwrap_or("application/json");
        let escape = Escape::for_content_type(content_type);
        match header(CONTENT_TYPE.as_str(), content_type) {
            Ok(_) if self.body.is_none() && escape != Escape::Json => {
                problems.add("content_type", "without a `body`, what is sent is JSON");
            }
            Ok(header) => layout.headers.push(header),
            Err(error) => problems.add("content_type", error),
        }
        match self.body.as_ref().map(|body| Template::parse(body, escape)).transpose() {
            Ok(body) => layout.body = body,
            Err(error) => problems.add("body", format!("`body` is wrong: {error}")),
        }
        layout
    }

    /// Whether the alert is this notifier's business.
    pub(super) fn covers(&self, alert: &Alert) -> bool {
        // The alert of a source goes wherever those that it stands for would have gone.
        let stood_for = alert.stands_for.as_ref().and_then(|behind| behind.severity);
        self.watches(alert) && self.min_severity <= stood_for.max(Some(alert.severity))
    }

    pub(super) fn wants(&self, AlertEvent { transition, alert, .. }: &AlertEvent) -> bool {
        // Whoever heard that it was critical should hear that it no longer is.
        let covered = self.covers(alert) || (*transition == Transition::Eased && self.watches(alert));
        let muted = alert.shelved && matches!(transition, Transition::Raised | Transition::Cleared | Transition::Eased);
        // A machine that starts and stops is no news.
        let is_news = !matches!(transition, Transition::Held | Transition::Resumed);
        covered && !muted && self.transitions.as_ref().map_or(is_news, |chosen| chosen.contains(transition))
    }

    fn watches(&self, alert: &Alert) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        // A name that is not listed may be one that it matches.
        let is_behind = |it: &StandsFor| it.count > it.names.len() || it.names.iter().any(|name| pattern.matches(name));
        pattern.matches(&alert.sensor) || alert.stands_for.as_deref().is_some_and(is_behind)
    }
}

fn header(name: &str, value: &str) -> Result<(HeaderName, Template), String> {
    let wrong = |why: &str| format!("the header {} is wrong: {why}", quote(name));
    let name = HeaderName::try_from(name).map_err(|_| wrong("that is no header's name"))?;
    HeaderValue::from_bytes(value.as_bytes()).map_err(|_| wrong("its value holds a control character"))?;
    Ok((name, Template::parse(value, Escape::Header).map_err(|error| wrong(&error))?))
}
