//! The server's clients: who may connect, how many at once, and the answer to each request.

use std::io;
use std::net::{IpAddr, Shutdown};
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_modbus::server::Service;
use tokio_modbus::{ExceptionCode, Request, Response};

use super::Shared;
use crate::address::ADDRESS_END;
use crate::{Extent, Table};

const CLIENTS_MAX: usize = 32;

/// It lives as long as its connection's task.
pub struct Client {
    address: IpAddr,
    /// A second handle on the socket that tokio-modbus has taken, by which to close it.
    socket: std::net::TcpStream,
    last_request: Mutex<Instant>,
    shared: Arc<Shared>,
}

#[derive(Default)]
pub struct Clients(Mutex<Vec<Weak<Client>>>);

impl Clients {
    /// A PLC that restarts leaves its connection behind. So when there are too many, the one idle for longest goes.
    fn add(&self, client: &Arc<Client>) {
        let mut listed = self.0.lock();
        let mut clients = Vec::from_iter(listed.iter().filter_map(Weak::upgrade));
        if clients.len() >= CLIENTS_MAX {
            clients.sort_by_cached_key(|client| *client.last_request.lock());
            clients.remove(0).disconnect();
        }
        *listed = clients.iter().chain([client]).map(Arc::downgrade).collect();
    }

    pub fn disconnect(&self, is_unwanted: impl Fn(IpAddr) -> bool) {
        let listed = self.0.lock();
        let clients = listed.iter().filter_map(Weak::upgrade);
        clients.filter(|client| is_unwanted(client.address)).for_each(|client| client.disconnect());
    }
}

/// Why a request is not answered with data.
struct Refusal(ExceptionCode, String);

impl Client {
    pub(super) fn admit(
        socket: TcpStream,
        address: IpAddr,
        shared: &Arc<Shared>,
    ) -> io::Result<(Arc<Client>, TcpStream)> {
        if !shared.settings.read().allows(address) {
            shared.source.count("refused_clients", 1);
            return Err(io::Error::other(format!("the client {address} is not in `allow`")));
        }
        socket.set_nodelay(true)?;
        let socket = socket.into_std()?;
        let last_request = Mutex::new(Instant::now());
        let client = Arc::new(Client { address, socket: socket.try_clone()?, last_request, shared: shared.clone() });
        shared.clients.add(&client);
        shared.source.count("connections", 1);
        Ok((client, TcpStream::from_std(socket)?))
    }

    fn disconnect(&self) {
        // It fails only if the client has gone already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Service for Client {
    type Request = Request<'static>;
    type Response = Response;
    type Exception = ExceptionCode;
    type Future = BoxFuture<'static, Result<Response, ExceptionCode>>;

    fn call(&self, request: Request<'static>) -> Self::Future {
        *self.last_request.lock() = Instant::now();
        let (address, shared) = (self.address, self.shared.clone());
        let source = shared.source.clone();
        // Many bits against a flood of alerts take long enough to hold up other edges.
        let answered = spawn_blocking(move || answer(&request, &shared)).map(move |answer| {
            let answer =
                answer.unwrap_or_else(|panic| Err(Refusal(ExceptionCode::ServerDeviceFailure, panic.to_string())));
            source.saw(1, 0);
            answer.map_err(|Refusal(code, why)| {
                source.count("exceptions", 1);
                source.error(format_args!("a request of {address} was refused: {why}"));
                code
            })
        });
        answered.boxed()
    }
}

fn answer(request: &Request<'_>, shared: &Shared) -> Result<Response, Refusal> {
    let (table, address, count) = match *request {
        Request::ReadCoils(address, count) => (Table::Coil, address, count),
        Request::ReadDiscreteInputs(address, count) => (Table::Discrete, address, count),
        Request::ReadInputRegisters(address, count) => (Table::Input, address, count),
        Request::ReadHoldingRegisters(address, count) => (Table::Holding, address, count),
        _ => {
            let why = format!("the server only reads, with functions 1 to 4, and this is {}", request.function_code());
            return Err(Refusal(ExceptionCode::IllegalFunction, why));
        }
    };
    if !(1..=table.count_max()).contains(&count) {
        let why = format!("it asks for {count} at once, and the limit is {}", table.count_max());
        return Err(Refusal(ExceptionCode::IllegalDataValue, why));
    }
    let extent = Extent { table, address, count };
    let map = shared.map.read().clone();
    let read = map.read(extent, &shared.reader, shared.pulse.beat());
    let cells = read.map_err(|error| Refusal(ExceptionCode::ServerDeviceFailure, error.to_string()))?;
    let cells = cells.ok_or_else(|| Refusal(ExceptionCode::IllegalDataAddress, format!("{extent} is not served")))?;
    debug_assert!(extent.end() <= ADDRESS_END, "no point lies beyond the last address");
    let bits = || cells.iter().map(|&bit| bit != 0).collect();
    let registers = || cells.chunks_exact(2).map(|word| u16::from_be_bytes([word[0], word[1]])).collect();
    Ok(match table {
        Table::Coil => Response::ReadCoils(bits()),
        Table::Discrete => Response::ReadDiscreteInputs(bits()),
        Table::Input => Response::ReadInputRegisters(registers()),
        Table::Holding => Response::ReadHoldingRegisters(registers()),
    })
}
