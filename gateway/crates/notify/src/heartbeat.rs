//! Calls a URL at a steady pace while the gateway can store. Whoever expects the call notices when it stops.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::{HeaderMap, Method};
use millrace_model::quote;
use millrace_model::settings::{Period, Problems};
use millrace_net::{ClientTls, HttpClient, Next, Supervisor};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Outlet;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeartbeatSettings {
    pub url: Url,
    pub interval: Option<Period>,
    #[serde(default)]
    pub tls: ClientTls,
}

impl HeartbeatSettings {
    /// Its name in `/sources`.
    pub const LABEL: &str = "heartbeat";

    pub fn check(&self, problems: &mut Problems) {
        if !matches!(self.url.scheme(), "http" | "https") {
            problems.add("url", format!("the scheme {} is neither http nor https", quote(self.url.scheme())));
        }
        problems.within("tls", |problems| self.tls.check(problems));
        if self.interval.is_some_and(|interval| interval < Period::secs(1)) {
            problems.add("interval", "`interval` must be 1s or longer");
        }
    }

    pub fn resolve_paths(&mut self, base: &Path) {
        self.tls.resolve_paths(base);
    }
}

pub async fn heartbeat(settings: HeartbeatSettings, outlet: Outlet, status: Status, stop: CancellationToken) {
    let source = status.source(SourceKind::Notifier, HeartbeatSettings::LABEL);
    let mut supervisor = Supervisor::new([source.clone()], &stop);
    while supervisor.watch_until_stop(beat(&settings, &outlet, &source)).await == Next::Restart {}
    status.remove(SourceKind::Notifier, HeartbeatSettings::LABEL);
}

async fn beat(settings: &HeartbeatSettings, outlet: &Outlet, source: &Arc<Source>) {
    let mut client = HttpClient::new(&settings.url, &settings.tls, TIMEOUT);
    let mut beats = tokio::time::interval(settings.interval.unwrap_or(Period::secs(60)).0);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        beats.tick().await;
        let reply = match &mut client {
            Ok(_) if outlet.health().is_err() => Err("withheld, because the gateway cannot store".to_owned()),
            Ok(client) => client.send(Method::GET, &HeaderMap::new(), Default::default()).await,
            Err(error) => Err(error.clone()),
        };
        source.set_state(if reply.as_ref().is_ok_and(|it| it.status.is_success()) { State::Up } else { State::Down });
        match reply {
            Ok(reply) if reply.status.is_success() => source.saw(1, 0),
            Ok(reply) => source.error(format!("the receiver answered {}", reply.summary())),
            Err(error) => source.error(error),
        }
    }
}
