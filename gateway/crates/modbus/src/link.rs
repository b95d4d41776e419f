//! One read at a time over one link, and the certainty that the reply belongs to the request.
//!
//! tokio-modbus frames requests and replies. Timeouts, reconnection, frame gaps and length checks are added here.
//! Whether to try again is the caller's decision.
//!
//! After a failed request its unit is *in debt*: it may yet send that reply, so its next answer is thrown away. On TCP
//! that and a new connection are enough. (The connection alone is not: transaction numbers start again, and some
//! converters pass a late reply to whoever is connected.) An RTU reply names only its unit and function, so there the
//! line must also stay silent for a timeout, both after the failure and after the answer that is thrown away.
//!
//! A TCP reply is matched by its transaction, since some servers put a unit id of their own on every reply. Only the id
//! of another unit on the link is refused: that may be a late reply, which a converter has given the wrong transaction.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use millrace_model::settings::Period;
use tokio::time::{Instant, sleep, timeout};
use tokio_modbus::client::{Client, Context, rtu, tcp};
use tokio_modbus::slave::SlaveContext;
use tokio_modbus::{ExceptionCode, ExceptionResponse, ProtocolError, Request, Response, Slave};

use super::error::PollError;
use super::warm_up::WarmUp;
use super::wire::{RTU_STRAY_BYTES_MAX, Wire};
use super::{Endpoint, Extent, Table};

const CONNECT_TIMEOUT_MIN: Duration = Duration::from_secs(3);
/// How long a new RTU link listens for a reply to whoever had it before, such as the poller that a reload replaced.
const FIRST_SILENCE_MAX: Duration = Duration::from_millis(500);
/// A line that does not fall silent within this many timeouts is given up on.
const PATIENCE_TIMEOUTS: u32 = 4;
const RTU_REQUEST_BYTES: usize = 8;
/// What a reply holds besides its data. An exception is just this long.
const RTU_ENVELOPE_BYTES: usize = 5;
const TCP_ENVELOPE_BYTES: usize = 9;
const ANOTHER_FUNCTION: &str = "it answers another function";

/// How long an RTU request and its reply occupy a serial line.
pub fn wire_time(endpoint: &Endpoint, extent: Extent) -> Duration {
    endpoint.transfer_time(RTU_REQUEST_BYTES + RTU_ENVELOPE_BYTES + extent.reply_bytes())
}

pub struct Link {
    endpoint: Endpoint,
    timeout: Duration,
    pause: Duration,
    connection: Option<Connection>,
    units_asked: BTreeSet<u8>,
    units_in_debt: BTreeSet<u8>,
    warm_up: WarmUp,
    /// When the last exchange ended; `None` before the first.
    idle_since: Option<Instant>,
    wasted: Duration,
}

struct Connection {
    wire: Wire,
    client: Context,
    has_answered: bool,
    opened_at: Instant,
}

impl Connection {
    fn over(wire: Wire, endpoint: &Endpoint) -> Connection {
        let client = if endpoint.is_rtu() { rtu::attach(wire.clone()) } else { tcp::attach(wire.clone()) };
        Connection { wire, client, has_answered: false, opened_at: Instant::now() }
    }
}

impl Link {
    /// Opens nothing until the first read. `pause` is the least time between a reply and the next request.
    pub fn new(endpoint: Endpoint, timeout: Duration, pause: Duration) -> Link {
        Link {
            endpoint,
            timeout,
            pause,
            connection: None,
            units_asked: BTreeSet::new(),
            units_in_debt: BTreeSet::new(),
            warm_up: WarmUp::default(),
            idle_since: None,
            wasted: Duration::ZERO,
        }
    }

    /// Whether the unit's silence may only mean that it was asked too soon after connecting.
    pub fn may_need_warm_up(&self, unit_id: u8) -> bool {
        self.warm_up.suspects(unit_id)
    }

    /// A serial port stays open through a timeout, so its age does not matter.
    fn socket_age(&self) -> Duration {
        let socket = self.connection.as_ref().filter(|_| !matches!(self.endpoint, Endpoint::Serial(_)));
        socket.map_or(Duration::MAX, |socket| socket.opened_at.elapsed())
    }

    pub async fn open(&mut self) -> Result<(), PollError> {
        if self.connection.is_none() {
            let wire = Wire::open(&self.endpoint, self.timeout.max(CONNECT_TIMEOUT_MIN)).await;
            let wire = wire.map_err(|error| PollError::Unreachable(error.to_string()))?;
            self.connection = Some(Connection::over(wire, &self.endpoint));
            if self.endpoint.is_rtu() && self.idle_since.is_none() {
                // Whatever is wrong with the line, the first read will meet it too.
                let _ = self.await_silence(self.timeout.min(FIRST_SILENCE_MAX)).await;
            }
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.connection = None;
    }

    /// The time since the last call that went on requests that no device answered, and on getting over them.
    pub fn take_wasted(&mut self) -> Duration {
        std::mem::take(&mut self.wasted)
    }

    /// The extent's cells, laid out as [`Table::cell_bytes`] says.
    pub async fn read(&mut self, unit_id: u8, extent: Extent) -> Result<Vec<u8>, PollError> {
        // Devices drop connections that they find idle or old. That is no error, if a new one works.
        let was_in_use = self.connection.as_ref().is_some_and(|connection| connection.has_answered);
        match self.read_once(unit_id, extent).await {
            Err(PollError::Lost(_)) if was_in_use => self.read_once(unit_id, extent).await,
            result => result,
        }
    }

    async fn read_once(&mut self, unit_id: u8, extent: Extent) -> Result<Vec<u8>, PollError> {
        self.open().await?;
        let wait = self.warm_up.take_wait(unit_id, self.socket_age());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        let mut started = Instant::now();
        let result = async {
            if self.units_in_debt.contains(&unit_id) {
                self.settle_debt(unit_id, extent).await?;
                self.wasted += std::mem::replace(&mut started, Instant::now()).elapsed();
            }
            self.exchange(unit_id, extent).await
        };
        let result = result.await;
        if let Err(error) = &result {
            if error.is_worth_a_retry() {
                self.recover().await;
            }
            if !error.is_refusal() {
                self.wasted += started.elapsed();
            }
        }
        result
    }

    async fn settle_debt(&mut self, unit_id: u8, extent: Extent) -> Result<(), PollError> {
        match self.exchange(unit_id, extent).await {
            Err(error) if error.is_worth_a_retry() => return Err(error),
            _ if self.endpoint.is_rtu() => self.await_silence(self.timeout).await?,
            _ => {}
        }
        self.units_in_debt.remove(&unit_id);
        Ok(())
    }

    /// Leaves behind whatever a failed request may still bring.
    async fn recover(&mut self) {
        if self.endpoint.is_rtu() {
            let _ = self.await_silence(self.timeout).await;
        }
        // A socket may be half open, so it goes. A port stays, under a client that has no half-read frame.
        let port = self.connection.take().filter(|_| matches!(self.endpoint, Endpoint::Serial(_)));
        self.connection = port.map(|connection| Connection::over(connection.wire, &self.endpoint));
    }

    /// Returns how many bytes it threw away.
    async fn discard_until_silent(&mut self, silence: Duration) -> Result<usize, PollError> {
        let wire = &mut self.connection.as_mut().ok_or_else(closed)?.wire;
        match wire.drain(silence, self.timeout * PATIENCE_TIMEOUTS).await {
            Ok(true) => Ok(wire.take_received_bytes()),
            Ok(false) => {
                Err(PollError::Corrupt("the line never falls silent: is there another master on it?".to_owned()))
            }
            Err(error) => Err(self.lose(&error)),
        }
    }

    async fn await_silence(&mut self, silence: Duration) -> Result<(), PollError> {
        self.discard_until_silent(silence).await.map(drop)
    }

    fn lose(&mut self, error: &io::Error) -> PollError {
        self.close();
        PollError::Lost(error.to_string())
    }

    async fn exchange(&mut self, unit_id: u8, extent: Extent) -> Result<Vec<u8>, PollError> {
        let idle = self.idle_since.map_or(Duration::MAX, |since| since.elapsed());
        let gap = self.pause.max(self.endpoint.frame_gap()).saturating_sub(idle);
        if self.discard_until_silent(gap).await? > RTU_STRAY_BYTES_MAX && self.endpoint.is_rtu() {
            // Somebody is talking out of turn, and may not have finished.
            self.await_silence(self.timeout).await?;
        }
        let age = self.socket_age();
        let result = self.call(unit_id, extent).await;
        match &result {
            Ok(_) | Err(PollError::Exception(_)) => self.warm_up.note_answer(age),
            Err(PollError::Timeout(_)) => self.warm_up.note_silence(unit_id, age),
            Err(_) => {}
        }
        self.units_asked.insert(unit_id);
        self.idle_since = Some(Instant::now());
        if result.as_ref().is_err_and(PollError::is_worth_a_retry) {
            self.units_in_debt.insert(unit_id);
        }
        result
    }

    async fn call(&mut self, unit_id: u8, extent: Extent) -> Result<Vec<u8>, PollError> {
        let connection = self.connection.as_mut().ok_or_else(closed)?;
        connection.client.set_slave(Slave(unit_id));
        let allowed = self.timeout + wire_time(&self.endpoint, extent);
        connection.wire.begin_exchange(self.endpoint.is_rtu());
        let mut call = connection.client.call(request(extent));
        let outcome = timeout(allowed, &mut call).await;
        connection.wire.expect_no_echo();
        // A short reply may equal the start of its request, and have been held back as the start of an echo.
        let outcome = outcome.or_else(|elapsed| call.now_or_never().ok_or(elapsed));
        let answering_unit = connection.wire.answering_unit().filter(|_| !self.endpoint.is_rtu());
        let is_own_unit_id = answering_unit.is_some_and(|unit| !self.units_asked.contains(&unit));
        let received = connection.wire.take_received_bytes();
        let reply = match outcome {
            Ok(Ok(reply)) => reply,
            Ok(Err(tokio_modbus::Error::Protocol(ProtocolError::HeaderMismatch { result, .. }))) if is_own_unit_id => {
                check_function(result, extent)?
            }
            Ok(Err(tokio_modbus::Error::Protocol(error))) => return Err(mismatch(&error)),
            Ok(Err(tokio_modbus::Error::Transport(error))) => {
                let malformed = matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof);
                return Err(if malformed { garbled(received) } else { self.lose(&error) });
            }
            Err(_) if received > RTU_STRAY_BYTES_MAX => return Err(garbled(received)),
            Err(_) => return Err(PollError::Timeout(Period(self.timeout))),
        };
        connection.has_answered = true;
        let (result, data_bytes) = match reply {
            Ok(response) => (Ok(cells(response, extent)?), extent.reply_bytes()),
            Err(code) => (Err(PollError::Exception(code.into())), 0),
        };
        let rtu = self.endpoint.is_rtu();
        if received > data_bytes + if rtu { RTU_ENVELOPE_BYTES + RTU_STRAY_BYTES_MAX } else { TCP_ENVELOPE_BYTES } {
            return Err(PollError::Corrupt(format!("{received} bytes came, which is more than one reply")));
        }
        result
    }
}

fn closed() -> PollError {
    PollError::Lost("it is closed".to_owned())
}

fn garbled(bytes: usize) -> PollError {
    PollError::Corrupt(format!("{bytes} bytes that make no valid frame; check the URL's scheme, baud rate and parity"))
}

fn mismatch(error: &ProtocolError) -> PollError {
    PollError::Corrupt(match error {
        ProtocolError::HeaderMismatch { .. } => "it comes from another unit, or answers another request".to_owned(),
        ProtocolError::FunctionCodeMismatch { .. } => ANOTHER_FUNCTION.to_owned(),
    })
}

/// tokio-modbus does not get to this check when the header differs.
fn check_function(
    reply: Result<Response, ExceptionResponse>,
    extent: Extent,
) -> Result<Result<Response, ExceptionCode>, PollError> {
    let function = reply.as_ref().map_or_else(|refusal| refusal.function, Response::function_code);
    if function != request(extent).function_code() {
        return Err(PollError::Corrupt(ANOTHER_FUNCTION.to_owned()));
    }
    Ok(reply.map_err(|refusal| refusal.exception))
}

fn request(Extent { table, address, count }: Extent) -> Request<'static> {
    match table {
        Table::Coil => Request::ReadCoils(address, count),
        Table::Discrete => Request::ReadDiscreteInputs(address, count),
        Table::Input => Request::ReadInputRegisters(address, count),
        Table::Holding => Request::ReadHoldingRegisters(address, count),
    }
}

/// tokio-modbus does not compare a reply's length with the request.
fn cells(response: Response, extent: Extent) -> Result<Vec<u8>, PollError> {
    let (reply_bytes, cells) = match response {
        Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
            (bits.len() / 8, bits.into_iter().take(extent.count.into()).map(u8::from).collect())
        }
        Response::ReadInputRegisters(words) | Response::ReadHoldingRegisters(words) => {
            (words.len() * 2, words.into_iter().flat_map(u16::to_be_bytes).collect())
        }
        _ => (0, Vec::new()),
    };
    if reply_bytes != extent.reply_bytes() {
        return Err(PollError::Corrupt(format!("{reply_bytes} bytes of data where {} were due", extent.reply_bytes())));
    }
    Ok(cells)
}
