//! The MQTT edge: the built-in broker, and subscriptions to brokers that exist already.
//!
//! Both acknowledge a message only once the writer has it on disk. What a payload means is `decode`'s business.
//!
//! The broker is `listener` and `connection`, which do its I/O, over `session` and `hub`, which do none. A message goes:
//!
//! 1. `connection` reads bytes, and `session` cuts them into packets with `wire`.
//! 2. `intake` decodes the messages of one read into one batch, and `relay` hands each to `hub` for its subscribers.
//! 3. `pending` holds the acknowledgements until the writer has answered for that batch.
//!
//! A `subscription` takes the same way through `intake` and `pending`.
//!
//! Two tasks stand beside that way: `saver` lets the hub outlive a restart, and `published` serves the tables as topics.

mod connection;
mod fuzz;
mod hub;
mod intake;
mod listener;
mod pending;
mod published;
mod relay;
mod rights;
mod saver;
mod session;
mod settings;
mod shared;
mod subscription;
#[cfg(test)]
mod tests;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use millrace_net::access::Access;
use millrace_net::mqtt::{Identity, Remote};
use millrace_net::{self as net, Task};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::{Ingest, Outlet};
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

pub use self::fuzz::play_script;
use self::listener::Listener;
use self::published::Published;
pub use self::rights::check_topic_rights;
use self::saver::Saver;
pub use self::settings::MqttSettings;
use self::settings::SubscribeSettings;
use self::shared::Shared;
use self::subscription::Subscription;

const LISTENER_NAME: &str = "broker";

struct Listening {
    /// As the config has it, and as it is: they differ for port 0.
    asked: SocketAddr,
    bound: SocketAddr,
    listener: Arc<Listener>,
    task: Task,
}

/// The running edge.
pub struct Mqtt {
    shared: Arc<Shared>,
    settings: MqttSettings,
    gateway_id: String,
    /// Without it the broker keeps nothing across a restart, and publishes no table.
    outlet: Option<Outlet>,
    listening: Option<Listening>,
    /// It runs from the first listening to the stop.
    saver: Option<Task>,
    /// With its prefix.
    published: Option<(String, Task)>,
    subscriptions: Vec<((String, SubscribeSettings), Task)>,
}

impl Mqtt {
    /// `gateway_id` tells this gateway's sessions from others' on a shared broker, and must outlast a restart.
    /// It is empty while it is not known.
    pub async fn start(
        settings: &MqttSettings,
        gateway_id: &str,
        access: Access,
        (ingest, outlet): (Ingest, Option<Outlet>),
        status: Status,
    ) -> Result<Mqtt, String> {
        let shared = Arc::new(Shared::new(settings, access, ingest, status));
        if let Some(outlet) = &outlet {
            shared.recall_metrics_from(outlet.reader());
        }
        let mut mqtt = Mqtt {
            shared,
            settings: settings.clone(),
            gateway_id: gateway_id.to_owned(),
            outlet,
            listening: None,
            saver: None,
            published: None,
            subscriptions: Vec::new(),
        };
        mqtt.reload(settings).await?;
        Ok(mqtt)
    }

    /// Gives the id that was not known at the start.
    pub async fn identify(&mut self, gateway_id: &str) -> Result<(), String> {
        self.gateway_id = gateway_id.to_owned();
        self.reload(&self.settings.clone()).await
    }

    /// Where the built-in broker listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.listening.as_ref().map(|listening| listening.bound)
    }

    /// Puts other settings in force. Clients stay connected unless the address changes. After an error nothing has.
    pub async fn reload(&mut self, settings: &MqttSettings) -> Result<(), String> {
        // All that can fail comes first.
        let tls = settings.tls.as_ref().map(|tls| tls.config().map(TlsAcceptor::from)).transpose()?;
        let remotes = settings.subscribe.iter().map(SubscribeSettings::remote).collect::<Result<Vec<_>, _>>()?;
        let scheme = if tls.is_some() { "mqtts" } else { "mqtt" };
        self.listen(settings.listen, tls).await?;
        if let Some(address) = self.address() {
            self.listener_source().set_url(format!("{scheme}://{address}"));
        }

        self.shared.remap(settings);
        self.shared.hub.lock().limits = settings.limits();
        self.shared.source_sensors_max.store(settings.source_sensors_max, Ordering::Relaxed);
        self.publish(settings.publish.as_deref()).await;
        self.subscribe(settings, remotes).await;
        self.settings = settings.clone();
        Ok(())
    }

    /// Takes other maps, and changes nothing else.
    pub fn remap(&mut self, maps: &[millrace_decode::MapSettings]) {
        self.settings.map = maps.to_vec();
        self.shared.remap(&self.settings);
    }

    async fn listen(&mut self, address: Option<SocketAddr>, tls: Option<TlsAcceptor>) -> Result<(), String> {
        if let Some(listening) = self.listening.as_ref().filter(|listening| Some(listening.asked) == address) {
            *listening.listener.tls.lock() = tls;
            return Ok(());
        }
        let Some(address) = address else {
            self.stop_listening().await;
            self.shared.status.remove(SourceKind::MqttListener, LISTENER_NAME);
            return Ok(());
        };
        // The old socket may be what holds the port. If it was not, it is opened again.
        let same_port = self.listening.as_ref().filter(|old| old.bound.port() == address.port());
        let fallback = same_port.map(|old| (old.asked, old.listener.tls.lock().clone()));
        if fallback.is_some() {
            self.stop_listening().await;
        }
        let opened = self.open(address, tls).await;
        if let (Err(_), Some((address, tls))) = (&opened, fallback) {
            self.open(address, tls).await?;
        }
        opened
    }

    async fn open(&mut self, asked: SocketAddr, tls: Option<TlsAcceptor>) -> Result<(), String> {
        let socket = net::listen("MQTT", asked)?;
        let bound = socket.local_addr().map_err(|error| error.to_string())?;
        self.stop_listening().await;
        let source = self.listener_source();
        if self.saver.is_none()
            && let Some(outlet) = &self.outlet
        {
            // Clients that connect meanwhile wait in the socket's backlog, and so find their sessions.
            let saver = Saver::open(self.shared.clone(), source.clone(), outlet.broker_journal()).await;
            self.saver = Some(Task::spawn(|stop| saver.run(stop)));
        }
        let listener = Arc::new(Listener { shared: self.shared.clone(), tls: Mutex::new(tls), source });
        let task = Task::spawn(|stop| listener.clone().run(socket, stop));
        self.listening = Some(Listening { asked, bound, listener, task });
        Ok(())
    }

    fn listener_source(&self) -> Arc<Source> {
        self.shared.status.source(SourceKind::MqttListener, LISTENER_NAME)
    }

    async fn publish(&mut self, prefix: Option<&str>) {
        if self.published.as_ref().map(|(running, _)| running.as_str()) == prefix {
            return;
        }
        if let Some((_, task)) = self.published.take() {
            task.stop().await;
        }
        let has_new_watcher = self.shared.hub.lock().publish_under(prefix);
        let (Some(prefix), Some(outlet)) = (prefix, &self.outlet) else { return };
        let published = Arc::new(Published {
            shared: self.shared.clone(),
            reader: outlet.reader(),
            prefix: prefix.to_owned(),
            source: self.listener_source(),
            has_new_watcher,
        });
        self.published = Some((prefix.to_owned(), Task::spawn(|stop| published.run(stop))));
    }

    async fn stop_listening(&mut self) {
        if let Some(listening) = self.listening.take() {
            listening.task.stop().await;
        }
    }

    async fn subscribe(&mut self, settings: &MqttSettings, remotes: Vec<Remote>) {
        let wanted = Vec::from_iter(settings.named_subscriptions().map(|(name, entry)| (name, entry.clone())));
        let gone = Vec::from_iter(self.subscriptions.extract_if(.., |(entry, _)| !wanted.contains(entry)));
        for ((name, _), task) in gone {
            task.stop().await;
            self.shared.status.remove(SourceKind::MqttSubscription, &name);
        }

        debug_assert_eq!(wanted.len(), remotes.len());
        for (entry, remote) in wanted.into_iter().zip(remotes) {
            if self.subscriptions.iter().any(|(running, _)| *running == entry) {
                continue;
            }
            let (name, settings) = &entry;
            if self.gateway_id.is_empty() && settings.client_id.is_none() {
                // Under another name it would open a second session, and leave its messages in the first.
                let source = self.shared.status.source(SourceKind::MqttSubscription, name);
                source.error("waiting for the store, which knows the session's name");
                source.set_state(State::Down);
                continue;
            }
            let client_id = settings.client_id.clone().unwrap_or_else(|| Identity::client_id(&self.gateway_id, name));
            let subscription = Subscription {
                shared: self.shared.clone(),
                remote,
                identity: Identity { client_id, persistent: true, will: None },
                filters: settings.topics.clone(),
                source: self.shared.status.source(SourceKind::MqttSubscription, name),
            };
            self.subscriptions.push((entry, Task::spawn(|stop| subscription.supervise(stop))));
        }
    }

    /// Stops reading, sends the acknowledgements that are still due, and saves. Call it before the writer stops.
    pub async fn stop(self) {
        let subscriptions = self.subscriptions.into_iter().map(|(_, task)| task);
        let tasks = subscriptions.chain(self.listening.map(|listening| listening.task));
        let tasks = tasks.chain(self.published.map(|(_, task)| task));
        futures_util::future::join_all(tasks.map(Task::stop)).await;
        if let Some(saver) = self.saver {
            saver.stop().await;
        }
    }
}
