//! The machines that are polled: a Modbus TCP server, and an RTU server on a serial port or a pseudo-terminal.
//!
//! A machine's unit number is its place in the scenario, from 1. Its registers can be read and not written.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio_modbus::server::{Service, rtu, tcp};
use tokio_modbus::{ExceptionCode, Request, Response, SlaveRequest};
use tokio_serial::{SerialPort, SerialStream};

use super::machine::Moment;
use super::site::{FaultKind, Site, Via};
use crate::Error;

const BAUD: u32 = 19_200;

/// The gateway's view of the registers that [`Devices::answer`] serves.
pub(super) const POINTS_TOML: &str = r#"points = [
  { name = "temp", table = "holding", address = 0, type = "i16", scale = 0.1, unit = "°C" },
  { name = "rpm", table = "holding", address = 1, type = "u16", unit = "rpm" },
  { name = "velocity", table = "holding", address = 2, type = "u16", scale = 0.01, unit = "mm/s" },
]"#;

/// The machines on one link.
#[derive(Clone)]
pub(super) struct Devices {
    pub scenario: Arc<Site>,
    pub via: Via,
    /// Where the scenario stands.
    pub second: Arc<AtomicI64>,
}

type Answer = Result<Option<Response>, ExceptionCode>;

impl Devices {
    /// The answer, and how long to hold it back. `Ok(None)` is silence.
    fn answer(&self, request: &SlaveRequest<'_>) -> (Answer, Duration) {
        let machine = usize::from(request.slave).checked_sub(1).and_then(|index| self.scenario.machines.get(index));
        let Some(machine) = machine.filter(|machine| machine.via == self.via) else {
            return (Ok(None), Duration::ZERO);
        };
        let moment = Moment::new(machine, self.scenario.seed, self.second.load(Ordering::Relaxed));
        let gauges = moment.gauges();
        let registers = [
            (gauges.celsius * 10.0).round() as i16 as u16,
            gauges.rpm as u16,
            (gauges.velocity_mm_s * 100.0).round() as u16,
        ];
        let read = |address: u16, count: u16| {
            let range = usize::from(address)..usize::from(address) + usize::from(count);
            registers.get(range).map(<[u16]>::to_vec).ok_or(ExceptionCode::IllegalDataAddress)
        };
        let answer = match request.request {
            _ if moment.strikes(FaultKind::Dropouts).is_some() => Ok(None),
            Request::ReadHoldingRegisters(at, count) => read(at, count).map(Response::ReadHoldingRegisters).map(Some),
            Request::ReadInputRegisters(at, count) => read(at, count).map(Response::ReadInputRegisters).map(Some),
            _ => Err(ExceptionCode::IllegalFunction),
        };
        (answer, moment.strikes(FaultKind::LateReplies).and_then(|fault| fault.by).unwrap_or_default().duration())
    }
}

impl Service for Devices {
    type Request = SlaveRequest<'static>;
    type Response = Option<Response>;
    type Exception = ExceptionCode;
    type Future = Pin<Box<dyn Future<Output = Answer> + Send>>;

    fn call(&self, request: Self::Request) -> Self::Future {
        let (answer, delay) = self.answer(&request);
        Box::pin(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            answer
        })
    }
}

/// An open port that does not answer yet.
pub(super) struct Server {
    pub via: Via,
    /// As the gateway's config spells it.
    pub url: String,
    port: Port,
}

enum Port {
    Tcp(std::net::TcpListener),
    /// A pseudo-terminal hangs up unless its far end stays open.
    Serial {
        near: SerialStream,
        _far: Option<SerialStream>,
    },
}

impl Server {
    pub fn tcp(address: SocketAddr) -> Result<Server, Error> {
        let bound = std::net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok(Server {
                via: Via::ModbusTcp,
                url: format!("tcp://{}", listener.local_addr()?),
                port: Port::Tcp(listener),
            })
        });
        bound.map_err(|error| Error::failed(format_args!("cannot serve Modbus TCP on {address}"), error))
    }

    /// On `device`, or on a new pseudo-terminal.
    pub fn rtu(device: Option<&str>) -> Result<Server, Error> {
        let opened = match device {
            Some(device) => SerialStream::open(&tokio_serial::new(device, BAUD)).map(|near| (near, None)),
            None => SerialStream::pair().map(|(near, far)| (near, Some(far))),
        };
        let place = device.unwrap_or("a pseudo-terminal");
        let (near, far) =
            opened.map_err(|error| Error::failed(format_args!("cannot serve Modbus RTU on {place}"), error))?;
        // Only the user knows which port the other end of a real cable is plugged into.
        let path = far.as_ref().and_then(SerialPort::name).unwrap_or_else(|| "/dev/ttyUSB0".to_owned());
        let url = format!("rtu://{path}?baud={BAUD}&parity=none");
        Ok(Server { via: Via::ModbusRtu, url, port: Port::Serial { near, _far: far } })
    }

    /// Returns only if the port fails.
    pub async fn serve(self, devices: Devices) -> Error {
        let served = match self.port {
            Port::Tcp(listener) => serve_tcp(listener, devices).await,
            Port::Serial { near, _far } => rtu::Server::new(near).serve_forever(devices).await,
        };
        Error::failed(&self.url, served.err().map_or_else(|| "the port closed".to_owned(), |error| error.to_string()))
    }
}

async fn serve_tcp(listener: std::net::TcpListener, devices: Devices) -> std::io::Result<()> {
    let connected = |stream, _| std::future::ready(Ok(Some((devices.clone(), stream))));
    let server = tcp::Server::new(tokio::net::TcpListener::from_std(listener)?);
    server.serve(&connected, |error| tracing::debug!("a Modbus client left: {error}")).await
}
