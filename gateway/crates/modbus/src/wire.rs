//! The open socket or serial port under a link.
//!
//! tokio-modbus takes its transport for good, and shows nothing of what it skips. So it gets a clone of this handle,
//! and the link keeps another, to count what arrives and to listen between requests.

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

#[derive(Clone, Debug)]
pub struct Wire(Arc<Mutex<Shared>>);

#[derive(Debug)]
struct Shared {
    stream: Stream,
    received_bytes: usize,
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
        Ok(Wire(Arc::new(Mutex::new(Shared { stream, received_bytes: 0 }))))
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
        let mut shared = self.0.lock();
        let before = buffer.filled().len();
        ready!(shared.stream.pinned().poll_read(context, buffer))?;
        let bytes = buffer.filled().len() - before;
        shared.received_bytes += bytes;
        // Left to tokio-modbus, the end of the stream is reported as whatever `errno` last held.
        Poll::Ready(match bytes {
            0 => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the other end closed it")),
            _ => Ok(()),
        })
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.lock().stream.pinned().poll_write(context, bytes)
    }

    /// Nothing is buffered here, and flushing a serial port would block the thread until the last bit had left.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().stream.pinned().poll_shutdown(context)
    }
}
