//! Accepts connections and takes each through TLS, its CONNECT and the token check.
//!
//! Until then a socket is nobody, so these handshakes are bounded in time and in number, apart from the clients.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use millrace_model::quote;
use millrace_net::{Next, Supervisor};
use millrace_status::{Source, State};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Stream};
use super::hub::{Signal, Will};
use super::session::{ConnectRequest, Refusal};
use super::shared::Shared;

/// From accepting a socket to the CONNACK.
const HANDSHAKE_MAX: Duration = Duration::from_secs(10);
/// With this many sockets that have not said who they are, the oldest goes. Silent ones cannot keep a client out.
const HANDSHAKES_MAX: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// After a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Why a socket did not become a connection.
#[derive(Debug, thiserror::Error)]
enum HandshakeError {
    #[error("TLS: {0}")]
    Tls(io::Error),
    #[error("the connection ended before its CONNECT did")]
    Ended,
    #[error("no CONNECT came within {} s", HANDSHAKE_MAX.as_secs())]
    TimedOut,
    #[error("{}", .0.message)]
    Refused(Refusal, Option<Names>),
}

/// The client id and the user name in a CONNECT.
type Names = (String, Option<String>);

struct Accepted {
    connection: Connection,
    /// What came behind the CONNECT.
    early: Vec<u8>,
    /// Of the connection that this one replaces.
    will: Option<Will>,
}

pub struct Listener {
    pub shared: Arc<Shared>,
    /// A reload may renew the certificate; connections that exist go on.
    pub tls: Mutex<Option<TlsAcceptor>>,
    pub source: Arc<Source>,
}

impl Listener {
    pub async fn run(self: Arc<Self>, socket: TcpListener, stop: CancellationToken) {
        self.source.set_state(State::Up);
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().keep_sweeping(stop.clone()));
        let mut supervisor = Supervisor::new([self.source.clone()], &stop);
        while supervisor.watch(self.accept(&socket, &mut tasks, &stop)).await == Next::Restart {}
        drop(socket);
        while tasks.join_next().await.is_some() {}
        self.source.set_state(State::Closed);
    }

    async fn accept(self: &Arc<Self>, socket: &TcpListener, tasks: &mut JoinSet<()>, stop: &CancellationToken) {
        let mut handshakes = VecDeque::<Weak<CancellationToken>>::new();
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => break,
                Some(ended) = tasks.join_next() => {
                    if let Err(error) = ended {
                        self.source.error(format!("a connection met an internal error: {error}"));
                    }
                    continue;
                }
                accepted = socket.accept() => accepted,
            };
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.source.error(format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            // Connections that are closing linger for a moment, and are bounded here with the rest.
            if tasks.len() > 2 * (self.shared.hub.lock().limits.clients + HANDSHAKES_MAX) {
                self.source.count("refused", 1);
                continue;
            }
            handshakes.retain(|handshake| handshake.strong_count() > 0);
            if handshakes.len() >= HANDSHAKES_MAX {
                let oldest = handshakes.pop_front().and_then(|oldest| oldest.upgrade());
                if let Some(oldest) = oldest {
                    oldest.cancel();
                }
            }
            let signal = Arc::new(Signal { dismissed: stop.child_token(), ..Signal::default() });
            let handshake = Arc::new(signal.dismissed.clone());
            handshakes.push_back(Arc::downgrade(&handshake));
            tasks.spawn(self.clone().serve(stream, peer, signal, handshake));
        }
    }

    async fn keep_sweeping(self: Arc<Self>, stop: CancellationToken) {
        let mut supervisor = Supervisor::new([self.source.clone()], &stop);
        while supervisor.watch(self.sweep(&stop)).await == Next::Restart {}
    }

    async fn sweep(&self, stop: &CancellationToken) {
        let mut ticks = tokio::time::interval(SWEEP_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            let wills = self.shared.hub.lock().sweep(Instant::now());
            for will in wills {
                stop.run_until_cancelled(self.shared.publish_will(will)).await;
            }
            for (gauge, value) in self.shared.hub.lock().gauges() {
                self.source.gauge(gauge, value as u64);
            }
        }
    }

    /// The socket counts as a handshake until `handshake` is dropped.
    async fn serve(
        self: Arc<Self>,
        tcp: TcpStream,
        peer: SocketAddr,
        signal: Arc<Signal>,
        handshake: Arc<CancellationToken>,
    ) {
        // Boxed, so that a connection does not carry the handshake's state for life.
        let opening = Box::pin(timeout(HANDSHAKE_MAX, self.open(tcp, peer, signal)));
        let Some(outcome) = handshake.run_until_cancelled(opening).await else { return };
        drop(handshake);
        let Accepted { connection, early, will } = match outcome.unwrap_or(Err(HandshakeError::TimedOut)) {
            Ok(Some(accepted)) => accepted,
            Ok(None) => return,
            Err(error) => return self.list_refused(peer, &error),
        };
        self.source.count("connections", 1);
        if let Some(will) = will {
            Box::pin(self.shared.publish_will(will)).await;
        }
        connection.run(early).await;
    }

    fn list_refused(&self, peer: SocketAddr, error: &HandshakeError) {
        let (client_id, user) = match error {
            HandshakeError::Refused(_, Some((client_id, user))) => (Some(client_id.as_str()), user.as_deref()),
            _ => (None, None),
        };
        // Some platforms want the secret as the user name, and a device may have been set up for one of those.
        let [client_id, user] = [client_id, user]
            .map(|name| name.map(|name| if self.shared.access.is_secret(name) { "(a token's secret)" } else { name }));
        let labelled = |label, name: Option<&str>| name.map(|name| format!(", {label} {}", quote(name)));
        let names = String::from_iter([labelled("client id", client_id), labelled("user", user)].into_iter().flatten());
        self.source.count("refused", 1);
        self.source.error(format!("refused {}{names}: {error}", peer.ip()));
        self.source.show_refused(peer.ip(), client_id, user, &error.to_string());
    }

    /// `None` if the peer left without a word, as a health check does.
    async fn open(
        &self,
        tcp: TcpStream,
        peer: SocketAddr,
        signal: Arc<Signal>,
    ) -> Result<Option<Accepted>, HandshakeError> {
        let Ok(()) = tcp.set_nodelay(true) else { return Ok(None) };
        let Ok(1..) = tcp.peek(&mut [0]).await else { return Ok(None) };
        let tls = self.tls.lock().clone();
        let mut stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(tls.accept(tcp).await.map_err(HandshakeError::Tls)?),
            None => Box::new(tcp),
        };

        let mut input = Vec::with_capacity(256);
        let request = loop {
            match ConnectRequest::read(&input) {
                Ok(Some(request)) => break request,
                Ok(None) => {}
                Err(refusal) => return Err(refuse(stream, refusal, None).await),
            }
            let Ok(1..) = stream.read_buf(&mut input).await else { return Err(HandshakeError::Ended) };
        };
        let early = input.split_off(request.bytes);
        let names = request.names();

        let welcomed = match self.shared.access.authenticate(peer.ip(), request.credentials()).await {
            Ok(grant) => request.welcome(self.shared.clone(), (peer.ip(), grant), signal.clone(), Instant::now()),
            Err(denied) => Err(request.deny(denied)),
        };
        match welcomed {
            Ok((session, will)) => {
                let connection = Connection::new(self.shared.clone(), signal, session, stream);
                Ok(Some(Accepted { connection, early, will }))
            }
            Err(refusal) => Err(refuse(stream, refusal, Some(names)).await),
        }
    }
}

/// Tells the client why, if it still listens.
async fn refuse(mut stream: Box<dyn Stream>, refusal: Refusal, names: Option<Names>) -> HandshakeError {
    if stream.write_all(&refusal.packet).await.is_ok() {
        let _ = stream.shutdown().await;
    }
    HandshakeError::Refused(refusal, names)
}
