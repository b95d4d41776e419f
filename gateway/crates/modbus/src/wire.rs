//! The open socket or serial port under a link.
//!
//! tokio-modbus takes its transport for good, and shows nothing of what it skips. So it gets a clone of this handle,
//! and the link keeps another, to count what arrives and to listen between requests.
//!
//! A two-wire RS-485 adapter may hear its own request. That echo is taken out here, before anything is counted.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_serial::SerialStream;

use super::Endpoint;

/// An RS-485 driver that switches on or off can put a stray byte on each side of a frame.
pub const RTU_STRAY_BYTES_MAX: usize = 2;
/// The transaction, the protocol, the length and the unit.
const TCP_HEADER_BYTES: usize = 7;
const TCP_TRANSACTION_BYTES: usize = 2;

#[derive(Clone, Debug)]
pub struct Wire(Arc<Mutex<Shared>>);

#[derive(Debug)]
struct Shared {
    stream: Stream,
    received_bytes: usize,
    /// Of this exchange.
    request: Vec<u8>,
    reply_header: Vec<u8>,
    /// What has arrived and has not been passed on.
    held: Vec<u8>,
    may_be_echo: bool,
}

impl Shared {
    /// Drops the echo once it is whole, and stops looking for it once what is held cannot become one.
    fn sift_echo(&mut self) {
        let start = (0..=RTU_STRAY_BYTES_MAX.min(self.held.len()))
            .find(|&start| self.held[start..].iter().zip(&self.request).all(|(held, sent)| held == sent));
        match start.map(|start| start + self.request.len()) {
            Some(end) if end > self.held.len() => return,
            Some(end) => drop(self.held.drain(..end)),
            None => {}
        }
        self.may_be_echo = false;
    }
}

#[derive(Debug)]
enum Stream {
    Socket(TcpStream),
    Serial(SerialStream),
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl Stream {
    fn pinned(&mut self) -> Pin<&mut dyn Duplex> {
        match self {
            Stream::Socket(socket) => Pin::new(socket),
            Stream::Serial(port) => Pin::new(port),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A virtual port stays exclusive after it is closed, and would refuse the next open.
        if let Stream::Serial(port) = self {
            let _ = port.set_exclusive(false);
        }
    }
}

impl Wire {
    pub async fn open(endpoint: &Endpoint, connect_timeout: Duration) -> io::Result<Wire> {
        let stream = match endpoint {
            Endpoint::Tcp(address) | Endpoint::RtuOverTcp(address) => {
                let connected = timeout(connect_timeout, TcpStream::connect(address)).await;
                let socket = connected.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
                socket.set_nodelay(true)?;
                Stream::Socket(socket)
            }
            Endpoint::Serial(line) => {
                let port = tokio_serial::new(&line.path, line.baud).parity(line.parity).stop_bits(line.stop_bits);
                Stream::Serial(SerialStream::open(&port)?)
            }
        };
        let (request, reply_header, held) = Default::default();
        let shared = Shared { stream, received_bytes: 0, request, reply_header, held, may_be_echo: false };
        Ok(Wire(Arc::new(Mutex::new(shared))))
    }

    /// Call it before each request.
    pub fn begin_exchange(&self, may_echo: bool) {
        let mut shared = self.0.lock();
        shared.request.clear();
        shared.reply_header.clear();
        shared.may_be_echo = may_echo;
    }

    /// Passes on whatever looked like the start of an echo.
    pub fn expect_no_echo(&self) {
        self.0.lock().may_be_echo = false;
    }

    /// The unit that a TCP reply names, if it carries the number of the request's transaction.
    pub fn answering_unit(&self) -> Option<u8> {
        let shared = self.0.lock();
        let is_same = shared.reply_header.get(..TCP_TRANSACTION_BYTES) == shared.request.get(..TCP_TRANSACTION_BYTES);
        shared.reply_header.get(TCP_HEADER_BYTES - 1).copied().filter(|_| is_same)
    }

    /// How many bytes arrived since the last call.
    pub fn take_received_bytes(&self) -> usize {
        std::mem::take(&mut self.0.lock().received_bytes)
    }

    /// Throws away what arrives until nothing has for `silence`. False if that had not begun within `patience`.
    pub async fn drain(&mut self, silence: Duration, patience: Duration) -> io::Result<bool> {
        let started = Instant::now();
        let mut junk = [0; 256];
        while started.elapsed() <= patience {
            let read = if silence.is_zero() {
                futures_util::FutureExt::now_or_never(self.read(&mut junk))
            } else {
                timeout(silence, self.read(&mut junk)).await.ok()
            };
            if read.transpose()?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl AsyncRead for Wire {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.0.lock();
        while shared.held.is_empty() || shared.may_be_echo {
            let mut space = [0; 512];
            let mut arrived = ReadBuf::new(&mut space);
            ready!(shared.stream.pinned().poll_read(context, &mut arrived))?;
            if arrived.filled().is_empty() {
                // Left to tokio-modbus, the end of the stream is reported as whatever `errno` last held.
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the other end closed it")));
            }
            shared.held.extend_from_slice(arrived.filled());
            if shared.may_be_echo {
                shared.sift_echo();
            }
        }
        let bytes = shared.held.len().min(buffer.remaining());
        buffer.put_slice(&shared.held[..bytes]);
        shared.received_bytes += bytes;
        let header_lacks = TCP_HEADER_BYTES - shared.reply_header.len();
        shared.reply_header.extend(shared.held.drain(..bytes).take(header_lacks));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock();
        let written = ready!(shared.stream.pinned().poll_write(context, bytes))?;
        shared.request.extend_from_slice(&bytes[..written]);
        Poll::Ready(Ok(written))
    }

    /// Nothing is buffered here, and flushing a serial port would block the thread until the last bit had left.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().stream.pinned().poll_shutdown(context)
    }
}
