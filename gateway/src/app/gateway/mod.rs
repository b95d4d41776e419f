//! The store and the edges, wired together.
//!
//! The store opens first and stops last, since every edge writes to it or reads from it. A reload checks all that can
//! fail before it changes anything.

mod fragments;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_http::{self as http, Api};
use millrace_modbus::{self as modbus, LinkSettings};
use millrace_model::{Note, StreamId};
use millrace_mqtt::Mqtt;
use millrace_net::access::Access;
use millrace_net::{self as net, Task};
use millrace_notify::{self as notify, HeartbeatSettings, NotifySettings};
use millrace_status::{Source, Status};
use millrace_store::engine::Engine;
use millrace_store::query::Reader;
use millrace_uplink::{self as uplink, UplinkSettings};
use millrace_views::Views;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::commissioning::{Commissioner, InForce, Request};
use super::entries::EntryTasks;
use crate::config::{Assembly, Config};

const OPENING_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Gateway {
    /// Whether the store has been open at any time since the start.
    has_opened: bool,
    /// Fragments included.
    config: Arc<Config>,
    in_force: InForce,
    /// The rows of disabled fragments in `/sources`.
    disabled_fragments: Vec<(String, Arc<Source>)>,
    engine: Engine,
    views: Views,
    status: Status,
    access: Access,
    api: Arc<Api>,
    http_address: SocketAddr,
    http: Task,
    mqtt: Mqtt,
    modbus: EntryTasks<LinkSettings>,
    modbus_server: modbus::Server,
    #[cfg(feature = "opcua")]
    opcua: EntryTasks<millrace_opcua::ServerSettings>,
    notifiers: EntryTasks<NotifySettings>,
    heartbeat: EntryTasks<HeartbeatSettings>,
    uplinks: EntryTasks<UplinkSettings>,
}

impl Gateway {
    pub async fn start(config: Config, requester: mpsc::Sender<Request>) -> Result<Gateway, String> {
        // Before the store, whose recovery may take a while, so that a port in use is told at once.
        let listener = net::listen("HTTP", config.http.listen)?;
        let setup = http::Setup::new(&config.http, config.mqtt.decoder())?;
        let modbus_server = modbus::Server::default();
        let modbus_binding = modbus_server.bind(config.modbus_server.as_ref())?;
        let http_address = listener.local_addr().map_err(|error| error.to_string())?;
        let folder = config.data_dir.0.clone();
        let store = config.store.clone();
        let in_force = InForce::new(Assembly::new(Arc::new(config), Vec::new()));
        let at_opening = in_force.clone();
        let settings = move |reader: &Reader| Arc::new(at_opening.get().with_stored(reader).config.derive());
        let engine = blocking(move || Engine::open(&folder, &store, settings)).await?;
        let reader = Reader::new(engine.shared_state());
        // Before the fragments are read, so that a store which opens in between is adopted.
        let stream_id = reader.stream_id().map(|id| id.to_string()).unwrap_or_default();
        in_force.set(in_force.get().with_stored(&reader));
        let config = in_force.get().config.clone();
        notify::enrol(&config.notify, &engine.outlet()).await;

        let status = Status::default();
        let access = Access::new(&config.token);
        let ends = (engine.ingest(), Some(engine.outlet()));
        let mqtt = match Mqtt::start(&config.mqtt, &stream_id, access.clone(), ends, status.clone()).await {
            Ok(mqtt) => mqtt,
            Err(error) => return blocking(move || engine.stop()).await.and(Err(error)),
        };
        let views = Views::start(&engine, &config.store, status.clone()).map_err(|error| error.to_string())?;
        let commissioner = Arc::new(Commissioner { requester, in_force: in_force.clone() });
        let api = Api::new(setup, &engine, views.clone(), &config.store, status.clone(), access.clone(), commissioner);
        let api = Arc::new(api);
        let http = Task::spawn(|stop| http::serve(listener, api.clone(), stop));
        let mut gateway = Gateway {
            has_opened: !stream_id.is_empty(),
            config,
            in_force,
            disabled_fragments: Vec::new(),
            engine,
            views,
            status,
            access,
            api,
            http_address,
            http,
            mqtt,
            modbus: EntryTasks::default(),
            modbus_server,
            #[cfg(feature = "opcua")]
            opcua: EntryTasks::default(),
            notifiers: EntryTasks::default(),
            heartbeat: EntryTasks::default(),
            uplinks: EntryTasks::default(),
        };
        gateway.modbus_server.apply(modbus_binding, &gateway.engine.outlet(), &gateway.status).await;
        gateway.reconcile_entries().await;
        gateway.report_disabled_fragments();
        gateway.engine.watch_sources(gateway.status.clone());
        Ok(gateway)
    }

    /// Resolves when a store that could not be opened at the start has opened, and otherwise never.
    pub fn first_opening(&self) -> impl Future<Output = StreamId> + use<> {
        let reader = (!self.has_opened).then(|| Reader::new(self.engine.shared_state()));
        async move {
            let Some(reader) = reader else { return std::future::pending().await };
            loop {
                match reader.stream_id() {
                    Ok(stream_id) => return stream_id,
                    Err(_) => tokio::time::sleep(OPENING_CHECK_INTERVAL).await,
                }
            }
        }
    }

    /// Puts the stream's fragments in force, and starts the subscriptions whose sessions are named after it.
    pub async fn adopt(&mut self, stream_id: StreamId) {
        self.has_opened = true;
        let assembly = self.in_force.get().with_stored(&Reader::new(self.engine.shared_state()));
        self.put_in_force(assembly).await;
        if let Err(error) = self.mqtt.identify(&stream_id.to_string()).await {
            tracing::error!("the MQTT subscriptions cannot start until the next reload: {error}");
        }
    }

    /// Brings the tasks that run one for each entry in line with the config.
    async fn reconcile_entries(&mut self) {
        let Gateway { config, engine, status, .. } = self;
        let poll =
            |link: &LinkSettings| Task::spawn(|stop| modbus::run(link.clone(), engine.ingest(), status.clone(), stop));
        self.modbus.reconcile(&config.modbus, poll).await;
        #[cfg(feature = "opcua")]
        {
            let subscribe = |server: &millrace_opcua::ServerSettings| {
                let (folder, reader) = (config.data_dir.0.join(millrace_opcua::FOLDER), engine.outlet().reader());
                Task::spawn(|stop| {
                    millrace_opcua::run(server.clone(), folder, engine.ingest(), reader, status.clone(), stop)
                })
            };
            self.opcua.reconcile(&config.opcua, subscribe).await;
        }

        let dashboard = notify::Dashboard::of_listener(self.http_address, config.http.tls.is_some());
        self.api.set_notifiers(config.notify.iter().map(|entry| testable(entry, &dashboard, engine)).collect());
        let send = |entry: &NotifySettings| {
            Task::spawn(|stop| notify::run(entry.clone(), dashboard.clone(), engine.outlet(), status.clone(), stop))
        };
        self.notifiers.reconcile(&config.notify, send).await;
        let beat = |entry: &HeartbeatSettings| {
            Task::spawn(|stop| notify::heartbeat(entry.clone(), engine.outlet(), status.clone(), stop))
        };
        self.heartbeat.reconcile(config.heartbeat.as_slice(), beat).await;
        notify::forget_all_but(&config.notify, &engine.outlet()).await;
        let forward = |uplink: &UplinkSettings| {
            Task::spawn(|stop| uplink::run(uplink.clone(), engine.outlet(), status.clone(), stop))
        };
        self.uplinks.reconcile(&config.uplink, forward).await;
    }

    /// After an error, nothing has changed.
    pub async fn reload(&mut self, files: Config, author: Note) -> Result<(), String> {
        let stored = Reader::new(self.engine.shared_state()).fragments();
        let fragments = stored.unwrap_or_else(|_| self.in_force.get().fragments());
        let assembly = blocking(move || Ok::<_, String>(Assembly::new(Arc::new(files), fragments))).await?;
        let (old, config) = (self.config.clone(), assembly.config.clone());
        let fixed = [
            ("data_dir", old.data_dir == config.data_dir),
            ("[store]", old.store == config.store),
            ("http.listen", old.http.listen == config.http.listen),
        ];
        if let Some((key, _)) = fixed.into_iter().find(|(_, same)| !same) {
            return Err(format!("a change to {key} needs a restart"));
        }
        let setup = http::Setup::new(&config.http, config.mqtt.decoder())?;
        let modbus_binding = self.modbus_server.bind(config.modbus_server.as_ref())?;
        // A broker that moves onto the network must find the tokens in force, and one that leaves it must be gone first.
        if old.token.is_empty() && old.mqtt.listen != config.mqtt.listen {
            self.access.replace(&config.token);
        }
        self.mqtt.reload(&config.mqtt).await.inspect_err(|_| self.access.replace(&old.token))?;

        self.access.replace(&config.token);
        self.api.reconfigure(setup);
        notify::enrol(&config.notify, &self.engine.outlet()).await;
        self.modbus_server.apply(modbus_binding, &self.engine.outlet(), &self.status).await;
        self.put_in_force(assembly).await;
        if let Err(error) = self.engine.audit(super::audit::reload_record(&old, &config, author)).await {
            tracing::warn!("the reload is missing from the audit trail: {error}");
        }
        Ok(())
    }

    /// The part of a reload that cannot fail, and all that a change of fragments needs. Rules come first, so that a
    /// new device's first reading is judged.
    async fn put_in_force(&mut self, assembly: Assembly) {
        let old = std::mem::replace(&mut self.config, assembly.config.clone());
        self.in_force.set(assembly);
        let settings = self.config.derive();
        if *self.engine.settings() != settings
            && let Err(error) = self.engine.reconfigure(Arc::new(settings)).await
        {
            tracing::warn!("the new rules apply once the store has recovered: {error}");
        }
        self.mqtt.remap(&self.config.mqtt.map);
        self.report_disabled_fragments();
        self.reconcile_entries().await;
        modbus::retire(&old.modbus, &self.config.modbus, &self.engine.ingest()).await;
    }

    /// The edges go first, while the writer can still acknowledge what they have taken.
    pub async fn stop(mut self) -> Result<(), String> {
        #[cfg(feature = "opcua")]
        self.opcua.stop().await;
        tokio::join!(
            self.http.stop(),
            self.mqtt.stop(),
            self.modbus.stop(),
            self.modbus_server.stop(),
            self.notifiers.stop(),
            self.uplinks.stop(),
            self.heartbeat.stop()
        );
        let sealed = blocking(move || {
            self.views.stop();
            self.engine.stop()
        })
        .await;
        sealed.map_err(|error| format!("the store was not sealed, and the next start recovers it: {error}"))
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.config.http.tls.is_some() { "https" } else { "http" }, self.http_address)
    }

    pub fn mqtt_address(&self) -> Option<SocketAddr> {
        self.mqtt.address()
    }

    pub fn data_dir(&self) -> &Path {
        &self.config.data_dir.0
    }

    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }
}

fn testable(entry: &NotifySettings, dashboard: &notify::Dashboard, engine: &Engine) -> http::TestableNotifier {
    let parts = (entry.clone(), dashboard.clone(), engine.outlet().reader());
    let send_test = move || {
        let (entry, dashboard, reader) = parts.clone();
        futures_util::FutureExt::boxed(async move { notify::send_test(&entry, &dashboard, reader.timezone()).await })
    };
    http::TestableNotifier { name: entry.label(), send_test: Arc::new(send_test) }
}

async fn blocking<T: Send + 'static, E: ToString>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, String> {
    spawn_blocking(|| work().map_err(|error| error.to_string())).await.map_err(|error| error.to_string())?
}
