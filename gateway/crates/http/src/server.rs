//! Accepts connections and speaks HTTP/1.1 on them, within the limits of the settings.
//!
//! Each connection is a task. At `connections_max`, the one that has been idle longest makes way for a new one. If all
//! are busy, the new one gets a 503.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use millrace_net::{Next, Supervisor};
use millrace_status::State;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::socket::{Activity, TimedSocket};
use super::{Api, Setup};

/// hyper's buffer in each direction, which is also the longest head.
const BUFFER_BYTES_MAX: usize = 128 << 10;
/// How long requests under way get to finish when the gateway stops.
const STOP_GRACE: Duration = Duration::from_secs(5);
/// How long a client may go on sending a body that was already refused.
const LINGER: Duration = Duration::from_secs(5);
/// Connections past the limit that are being told so. Further ones are closed at once.
const REFUSALS_MAX: usize = 64;
const TOO_MANY: &str = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 2\r\nConnection: close\r\n\
    Content-Type: application/json\r\n\r\n{\"error\":{\"code\":\"busy\",\"message\":\"too many connections\"}}";

/// The address that a request came from.
#[derive(Clone, Copy)]
pub(super) struct Peer(pub SocketAddr);

/// Serves until `stop`, then lets requests under way finish.
pub async fn serve(listener: TcpListener, api: Arc<Api>, stop: CancellationToken) {
    let mut tasks = JoinSet::new();
    let mut supervisor = Supervisor::new([api.listener.clone()], &stop);
    while supervisor.watch(accept(&listener, &api, &mut tasks, &stop)).await == Next::Restart {}
    drop(listener);
    api.stop.cancel();
    let _ = timeout(STOP_GRACE, async { while tasks.join_next().await.is_some() {} }).await;
    tasks.shutdown().await;
}

async fn accept(listener: &TcpListener, api: &Arc<Api>, tasks: &mut JoinSet<()>, stop: &CancellationToken) {
    let router = super::routes::all().into_router(api);
    let source = &api.listener;
    source.set_state(State::Up);
    let mut refusals = JoinSet::new();
    let mut open = OpenConnections::default();
    loop {
        source.gauge("connections", open.0.len() as u64);
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = tasks.join_next_with_id() => {
                open.0.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, ())| *id));
                if let Some(payload) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                    super::routes::report_panic(source, &payload.into());
                }
                continue;
            }
            Some(_) = refusals.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let setup = api.setup();
        match accepted {
            Ok((socket, peer)) if open.0.len() < setup.settings.connections_max || open.close_longest_idle() => {
                let activity = Activity::new();
                let connection =
                    Connection { api: api.clone(), router: router.clone(), setup, peer, activity: activity.clone() };
                let task = tasks.spawn(connection.run(socket));
                open.0.insert(task.id(), (task, activity));
            }
            Ok((mut socket, _)) => {
                source.error(format!("a connection was refused: {} are busy", open.0.len()));
                if setup.tls.is_none() && refusals.len() < REFUSALS_MAX {
                    refusals.spawn(async move {
                        let _ = socket.write_all(TOO_MANY.as_bytes()).await;
                        linger(socket).await;
                    });
                }
            }
            Err(error) => {
                source.error(format!("cannot accept a connection: {error}"));
                // The cause, such as too many open files, would be there again at once.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

#[derive(Default)]
struct OpenConnections(HashMap<task::Id, (AbortHandle, Activity)>);

impl OpenConnections {
    /// So that clients which say nothing cannot keep out one that has something to say.
    fn close_longest_idle(&mut self) -> bool {
        let idle = self.0.iter().filter_map(|(id, (_, activity))| Some((*id, activity.idle_since()?)));
        let Some((longest, _)) = idle.min_by_key(|(_, since)| *since) else { return false };
        if let Some((task, _)) = self.0.remove(&longest) {
            task.abort();
        }
        true
    }
}

struct Connection {
    api: Arc<Api>,
    router: Router,
    setup: Arc<Setup>,
    peer: SocketAddr,
    activity: Activity,
}

impl Connection {
    async fn run(self, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let Some(tls) = &self.setup.tls else { return self.converse(socket).await };
        // Boxed, so that plain connections do not carry the room that TLS needs.
        Box::pin(async {
            match timeout(self.setup.settings.request_timeout.0, tls.accept(socket)).await {
                Ok(Ok(socket)) => self.converse(socket).await,
                Ok(Err(error)) => self.api.listener.error(format!("{}: {error}", self.peer)),
                Err(_) => {}
            }
        })
        .await;
    }

    async fn converse(&self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        let api = &self.api;
        let peer = self.peer;
        let idle_timeout = self.setup.settings.idle_timeout;
        let mut socket =
            TimedSocket::new(socket, self.activity.clone(), self.setup.settings.request_timeout.0, idle_timeout.0);
        let router = TowerToHyperService::new(self.router.clone());
        let activity = self.activity.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(Peer(peer));
            let busy = activity.busy();
            // The closure is there only to tie `busy` to the life of the answer's body.
            let keep_busy = move |error| (error, &busy).0;
            router.call(request).map_ok(|answer| answer.map(|body| body.map_err(keep_busy)))
        });
        let outcome = {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(idle_timeout.0).max_buf_size(BUFFER_BYTES_MAX);
            let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(&mut socket), service));
            tokio::select! {
                outcome = connection.as_mut() => outcome,
                () = api.stop.cancelled() => {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                    return;
                }
            }
        };
        if socket.stalled {
            api.listener.error(format!("{peer} took nothing of its answer for {idle_timeout}, and was dropped"));
        } else if outcome.err().is_none_or(|error| error.is_parse()) {
            api.stop.run_until_cancelled(linger(socket.into_inner())).await;
        }
    }
}

/// Closing with unread input resets the connection, and the client would never see the answer that says why.
async fn linger(mut socket: impl AsyncRead + AsyncWrite + Unpin) {
    let drain = async {
        let _ = socket.shutdown().await;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, drain).await;
}
