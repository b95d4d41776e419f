//! A read-only Modbus TCP server, through which a PLC sees alarm bits, values and a heartbeat.
//!
//! tokio-modbus frames the requests and runs a task for each client. `map` says what the registers hold. A reload
//! swaps the map under the connections, so that a PLC sees no break.

mod client;
mod map;
mod pulse;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use millrace_model::settings::Problems;
use millrace_net::{self as net, Next, Supervisor, Task};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Outlet;
use millrace_store::query::Reader;
use parking_lot::RwLock;
pub use settings::ServerSettings;
use tokio::net::{TcpListener, TcpStream};
use tokio_modbus::server::tcp;
use tokio_util::sync::CancellationToken;

use self::client::{Client, Clients};
use self::map::RegisterMap;
use self::pulse::Pulse;

/// The server, whether or not the config has one.
#[derive(Default)]
pub struct Server {
    running: Option<(Arc<Shared>, Task)>,
}

/// Settings whose port is open, so that putting them in force cannot fail.
pub struct Binding {
    settings: Option<ServerSettings>,
    /// `None` if the running server has the port already.
    listener: Option<TcpListener>,
}

/// What the listener and its clients share.
struct Shared {
    settings: RwLock<ServerSettings>,
    map: RwLock<Arc<RegisterMap>>,
    reader: Reader,
    pulse: Pulse,
    clients: Clients,
    source: Arc<Source>,
}

impl Server {
    /// Changes nothing yet. The settings have passed their check.
    pub fn bind(&self, settings: Option<&ServerSettings>) -> Result<Binding, String> {
        let in_use = self.running.as_ref().map(|(shared, _)| shared.settings.read().listen);
        let address = settings.map(|settings| settings.listen).filter(|&address| Some(address) != in_use);
        let listener = address.map(|address| net::listen("Modbus", address)).transpose()?;
        Ok(Binding { settings: settings.cloned(), listener })
    }

    /// Starts, changes or stops the server.
    pub async fn apply(&mut self, binding: Binding, outlet: &Outlet, status: &Status) {
        let Some(settings) = binding.settings else { return self.stop().await };
        let map = Arc::new(settings.compile(&mut Problems::default()));
        if let Some(listener) = binding.listener {
            self.stop().await;
            let name = settings.label();
            let shared = Arc::new(Shared {
                settings: RwLock::new(settings),
                map: RwLock::new(map),
                reader: outlet.reader(),
                pulse: Pulse::new(outlet.clone()),
                clients: Clients::default(),
                source: status.source(SourceKind::ModbusServer, &name),
            });
            let task = Task::spawn(|stop| run(listener, shared.clone(), name, status.clone(), stop));
            self.running = Some((shared, task));
        } else if let Some((shared, _)) = &self.running {
            *shared.map.write() = map;
            *shared.settings.write() = settings.clone();
            shared.clients.disconnect(|address| !settings.allows(address));
        }
    }

    pub async fn stop(&mut self) {
        if let Some((_, task)) = self.running.take() {
            task.stop().await;
        }
    }
}

async fn run(listener: TcpListener, shared: Arc<Shared>, name: String, status: Status, stop: CancellationToken) {
    let server = tcp::Server::new(listener);
    let mut supervisor = Supervisor::new([shared.source.clone()], &stop);
    while supervisor.watch_until_stop(serve(&server, &shared)).await == Next::Restart {}
    status.remove(SourceKind::ModbusServer, &name);
}

/// Returns if the listener fails, as when the process has too many open files.
async fn serve(server: &tcp::Server, shared: &Arc<Shared>) {
    for counter in ["connections", "refused_clients", "exceptions"] {
        shared.source.count(counter, 0);
    }
    shared.source.set_state(State::Up);
    let admit = |socket: TcpStream, address: SocketAddr| {
        let admitted = Client::admit(socket, address.ip(), shared).map_err(|error| shared.source.error(error));
        // An error here would end the listener.
        std::future::ready(io::Result::Ok(admitted.ok()))
    };
    let source = shared.source.clone();
    let report = move |error: io::Error| source.error(format_args!("a client's connection has ended: {error}"));
    tokio::select! {
        Err(error) = server.serve(&admit, report) => shared.source.error(format_args!("cannot accept a client: {error}")),
        () = shared.pulse.run() => {}
    }
}
