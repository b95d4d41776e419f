//! A client's socket with deadlines: for a request's head to arrive, and for an answer to be taken.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BufMut;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::io::poll_read_buf;

/// Just under a size at which hyper doubles its buffer.
const READ_BYTES_MAX: usize = (32 << 10) - 1;

/// Whether a connection is serving a request. Clones share it.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Option<Instant>>>);

/// Lasts from a request's head to the end of its answer.
pub(super) struct Busy(Activity);

impl Activity {
    pub fn new() -> Activity {
        Activity(Arc::new(Mutex::new(Some(Instant::now()))))
    }

    pub fn busy(&self) -> Busy {
        *self.0.lock() = None;
        Busy(self.clone())
    }

    /// Since when it has waited for a request.
    pub fn idle_since(&self) -> Option<Instant> {
        *self.0.lock()
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.0.lock() = Some(Instant::now());
    }
}

/// Fails a read or a write whose deadline has passed. hyper's own timeout covers only the wait between requests.
pub(super) struct TimedSocket<S> {
    socket: S,
    activity: Activity,
    head_timeout: Duration,
    send_timeout: Duration,
    /// Runs from the first byte of a head, or from the start for the first one, until the connection turns busy.
    head: Option<(Instant, Pin<Box<Sleep>>)>,
    /// Runs while the socket takes nothing.
    stall: Option<Pin<Box<Sleep>>>,
    /// Whether that time ran out.
    pub stalled: bool,
}

impl<S> TimedSocket<S> {
    pub fn new(socket: S, activity: Activity, head_timeout: Duration, send_timeout: Duration) -> TimedSocket<S> {
        let head = activity.idle_since().map(|since| (since, Box::pin(sleep(head_timeout))));
        TimedSocket { socket, activity, head_timeout, send_timeout, head, stall: None, stalled: false }
    }

    pub fn into_inner(self) -> S {
        self.socket
    }

    fn watch_for_stall<T>(&mut self, context: &mut Context<'_>, outcome: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            self.stall = None;
            return outcome;
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(self.send_timeout)));
        stall.as_mut().poll(context).map(|()| {
            self.stalled = true;
            Err(io::ErrorKind::TimedOut.into())
        })
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TimedSocket<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let idle_since = this.activity.idle_since();
        // The head that this deadline was for has arrived, if the connection has been busy since.
        this.head.take_if(|(since, _)| Some(*since) != idle_since);
        match (read_some(&mut this.socket, context, buffer), &mut this.head) {
            (Poll::Pending, Some((_, head))) => {
                head.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
            }
            (Poll::Ready(outcome), None) => {
                this.head = idle_since.map(|since| (since, Box::pin(sleep(this.head_timeout))));
                Poll::Ready(outcome)
            }
            (outcome, _) => outcome,
        }
    }
}

/// hyper's buffer grows to fit the largest read, and stays with the connection. Short reads keep a thousand of them small.
fn read_some(
    socket: &mut (impl AsyncRead + Unpin),
    context: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    poll_read_buf(Pin::new(socket), context, &mut buffer.limit(READ_BYTES_MAX)).map_ok(drop)
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TimedSocket<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.watch_for_stall(context, outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.socket).poll_flush(context) {
            Poll::Pending => self.watch_for_stall(context, Poll::Pending),
            flushed => flushed,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.socket).poll_shutdown(context);
        self.watch_for_stall(context, outcome)
    }
}
