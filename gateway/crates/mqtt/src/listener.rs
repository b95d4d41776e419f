//! Accepts connections and takes each through TLS, its CONNECT and the token check.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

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
use super::session::{Hello, Refusal};
use super::shared::Shared;

/// From accepting a socket to the CONNACK.
const HANDSHAKE_MAX: Duration = Duration::from_secs(10);
/// With this many sockets that have not said who they are, the oldest goes. Silent ones cannot keep a client out.
const STRANGERS_MAX: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// After a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
        let mut strangers = VecDeque::<Weak<CancellationToken>>::new();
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
            if tasks.len() > 2 * (self.shared.hub.lock().limits.clients + STRANGERS_MAX) {
                self.source.count("refused", 1);
                continue;
            }
            strangers.retain(|stranger| stranger.strong_count() > 0);
            if strangers.len() >= STRANGERS_MAX
                && let Some(oldest) = strangers.pop_front().and_then(|oldest| oldest.upgrade())
            {
                oldest.cancel();
            }
            let signal = Arc::new(Signal { dismissed: stop.child_token(), ..Signal::default() });
            let stranger = Arc::new(signal.dismissed.clone());
            strangers.push_back(Arc::downgrade(&stranger));
            tasks.spawn(self.clone().serve(stream, peer, signal, stranger));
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
                stop.run_until_cancelled(self.shared.execute(will)).await;
            }
            for (gauge, value) in self.shared.hub.lock().gauges() {
                self.source.gauge(gauge, value as u64);
            }
        }
    }

    /// The socket counts as a stranger until `stranger` is dropped.
    async fn serve(
        self: Arc<Self>,
        tcp: TcpStream,
        peer: SocketAddr,
        signal: Arc<Signal>,
        stranger: Arc<CancellationToken>,
    ) {
        // Boxed, so that a connection does not carry the handshake's state for life.
        let greeting = Box::pin(timeout(HANDSHAKE_MAX, self.greet(tcp, peer, signal)));
        let greeted = stranger.run_until_cancelled(greeting).await;
        drop(stranger);
        let (connection, early, will) = match greeted {
            Some(Ok(Ok(Some(greeted)))) => greeted,
            Some(Ok(Ok(None))) | None => return,
            Some(Ok(Err(why))) => return self.refused(peer, &why),
            Some(Err(_)) => return self.refused(peer, "no CONNECT came within 10 s"),
        };
        self.source.count("connections", 1);
        if let Some(will) = will {
            Box::pin(self.shared.execute(will)).await;
        }
        connection.run(early).await;
    }

    fn refused(&self, peer: SocketAddr, why: &str) {
        self.source.count("refused", 1);
        self.source.error(format!("refused {}: {why}", peer.ip()));
    }

    /// `None` if the peer left without a word, as a health check does.
    async fn greet(&self, tcp: TcpStream, peer: SocketAddr, signal: Arc<Signal>) -> Result<Option<Greeted>, String> {
        if tcp.set_nodelay(true).is_err() || !tcp.peek(&mut [0]).await.is_ok_and(|bytes| bytes > 0) {
            return Ok(None);
        }
        let tls = self.tls.lock().clone();
        let mut stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(tls.accept(tcp).await.map_err(|error| format!("TLS: {error}"))?),
            None => Box::new(tcp),
        };
        let mut input = Vec::with_capacity(256);
        let hello = loop {
            match Hello::read(&input) {
                Ok(Some(hello)) => break hello,
                Ok(None) if stream.read_buf(&mut input).await.is_ok_and(|bytes| bytes > 0) => {}
                Ok(None) => return Err("the connection ended before its CONNECT did".to_owned()),
                Err(refusal) => return Err(turn_away(stream, refusal).await),
            }
        };
        let early = input.split_off(hello.bytes);
        let welcomed = match self.shared.access.authenticate(peer.ip(), hello.credentials()).await {
            Ok(grant) => hello.welcome(self.shared.clone(), (peer.ip(), grant), signal.clone(), Instant::now()),
            Err(denied) => Err(hello.deny(denied)),
        };
        match welcomed {
            Ok((session, will)) => {
                Ok(Some((Connection::new(self.shared.clone(), signal, session, stream), early, will)))
            }
            Err(refusal) => Err(turn_away(stream, refusal).await),
        }
    }
}

/// The connection, what came behind its CONNECT, and its predecessor's will.
type Greeted = (Connection, Vec<u8>, Option<Will>);

async fn turn_away(mut stream: Box<dyn Stream>, refusal: Refusal) -> String {
    if stream.write_all(&refusal.packet).await.is_ok() {
        let _ = stream.shutdown().await;
    }
    refusal.message
}
