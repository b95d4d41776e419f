//! Devices behind one link. It frames its replies by hand, so that a test can bend them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_serial::{SerialPort, SerialStream};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Tcp,
    RtuOverTcp,
    Serial,
}

/// QEMU's user mode cannot set a baud rate, so `tests/arm/run` leaves the serial line out.
pub fn transports() -> impl Iterator<Item = Transport> {
    let serial = std::env::var_os("MILLRACE_NO_SERIAL").is_none().then_some(Transport::Serial);
    [Transport::Tcp, Transport::RtuOverTcp].into_iter().chain(serial)
}

/// Unit, function, address and count.
pub type Asked = (u8, u8, u16, u16);

/// What to do with a reply, which is given as the unit and the PDU.
pub enum Act {
    Send(Vec<u8>),
    /// Change the frame after it is sealed.
    Bend(Vec<u8>, fn(&mut Vec<u8>)),
    After(Duration, Vec<u8>),
    /// Send it only when the next request comes, ahead of that one's reply, even on a new connection.
    Hold(Vec<u8>),
    SendAndClose(Vec<u8>),
    Ignore,
}

type Script = Box<dyn FnMut(Asked, Vec<u8>) -> Act + Send>;

#[derive(Default)]
pub struct State {
    /// By unit, function and address. A unit with none is silent.
    cells: BTreeMap<(u8, u8, u16), u16>,
    script: Option<Script>,
    held: Vec<u8>,
    pub requests: Vec<(Instant, Asked)>,
    pub connections: usize,
    /// How long a new connection is deaf.
    pub warm_up: Duration,
    /// If set, each request comes back after these stray bytes, a byte at a time.
    pub echo: Option<Vec<u8>>,
}

pub struct Bus {
    pub url: String,
    pub state: Arc<Mutex<State>>,
    _tasks: JoinSet<()>,
}

impl Bus {
    pub async fn start(transport: Transport) -> Bus {
        let state = Arc::new(Mutex::new(State::default()));
        let mut tasks = JoinSet::new();
        let shared = state.clone();
        if transport == Transport::Serial {
            let (master, slave) = SerialStream::pair().unwrap();
            let url = format!("rtu://{}?baud=115200&parity=none", slave.name().unwrap());
            tasks.spawn(async move {
                let _keeps_the_line_up = slave;
                let _ = serve(master, true, shared).await;
            });
            return Bus { url, state, _tasks: tasks };
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rtu = transport == Transport::RtuOverTcp;
        let url = format!("{}://{}", if rtu { "rtu+tcp" } else { "tcp" }, listener.local_addr().unwrap());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                shared.lock().connections += 1;
                connections.spawn(serve(socket, rtu, shared.clone()));
            }
        });
        Bus { url, state, _tasks: tasks }
    }

    pub fn set(&self, unit: u8, function: u8, address: u16, values: &[u16]) {
        let cells = values.iter().zip(address..=u16::MAX).map(|(&value, address)| ((unit, function, address), value));
        self.state.lock().cells.extend(cells);
    }

    pub fn script(&self, script: impl FnMut(Asked, Vec<u8>) -> Act + Send + 'static) {
        self.state.lock().script = Some(Box::new(script));
    }

    pub fn asked(&self) -> BTreeSet<Asked> {
        self.state.lock().requests.iter().map(|(_, asked)| *asked).collect()
    }

    pub fn times_asked(&self, unit: u8) -> Vec<Instant> {
        self.state.lock().requests.iter().filter(|(_, asked)| asked.0 == unit).map(|(time, _)| *time).collect()
    }
}

pub fn exception((unit, function, ..): Asked, code: u8) -> Vec<u8> {
    vec![unit, function | 0x80, code]
}

impl State {
    fn answer(&mut self, asked @ (unit, function, address, count): Asked) -> Act {
        self.requests.push((Instant::now(), asked));
        if !self.cells.keys().any(|key| key.0 == unit) {
            return Act::Ignore;
        }
        let cell = |index| self.cells.get(&(unit, function, address + index)).copied();
        let pack = |bits: &[u16]| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | bit as u8);
        let reply = (0..count).map(cell).collect::<Option<Vec<u16>>>().map_or(exception(asked, 2), |cells| {
            let data: Vec<u8> = match function {
                1 | 2 => cells.chunks(8).map(pack).collect(),
                _ => cells.iter().flat_map(|word| word.to_be_bytes()).collect(),
            };
            [vec![unit, function, data.len() as u8], data].concat()
        });
        match &mut self.script {
            Some(script) => script(asked, reply),
            None => Act::Send(reply),
        }
    }
}

pub fn crc(bytes: &[u8]) -> [u8; 2] {
    let shift = |crc: u16, _| if crc & 1 == 1 { crc >> 1 ^ 0xA001 } else { crc >> 1 };
    bytes.iter().fold(0xFFFF, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift)).to_le_bytes()
}

async fn serve(mut stream: impl AsyncRead + AsyncWrite + Unpin, rtu: bool, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut request = vec![0; if rtu { 8 } else { 12 }];
    let connected_at = Instant::now();
    loop {
        stream.read_exact(&mut request).await?;
        if connected_at.elapsed() < state.lock().warm_up {
            continue;
        }
        let echo = state.lock().echo.as_ref().map(|stray| [stray.as_slice(), &request].concat());
        for byte in echo.unwrap_or_default() {
            stream.write_all(&[byte]).await?;
            tokio::task::yield_now().await;
        }
        let body = if rtu { &request[..6] } else { &request[6..] };
        let word = |at: usize| u16::from_be_bytes([body[at], body[at + 1]]);
        let seal = |reply: Vec<u8>| match rtu {
            true => [&reply[..], &crc(&reply)].concat(),
            false => [&request[..4], &(reply.len() as u16).to_be_bytes(), &reply].concat(),
        };
        let held = std::mem::take(&mut state.lock().held);
        if !held.is_empty() {
            stream.write_all(&held).await?;
            // Lets the poller see it alone.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let act = state.lock().answer((body[0], body[1], word(2), word(4)));
        match act {
            Act::Send(reply) => stream.write_all(&seal(reply)).await?,
            Act::Bend(reply, bend) => {
                let mut frame = seal(reply);
                bend(&mut frame);
                stream.write_all(&frame).await?;
            }
            Act::After(delay, reply) => {
                tokio::time::sleep(delay).await;
                stream.write_all(&seal(reply)).await?;
            }
            Act::Hold(reply) => state.lock().held = seal(reply),
            Act::SendAndClose(reply) => return stream.write_all(&seal(reply)).await,
            Act::Ignore => {}
        }
    }
}
