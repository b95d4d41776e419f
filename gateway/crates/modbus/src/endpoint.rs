//! A link's URL: where it leads, and how frames travel on it.

use std::fmt;
use std::os::unix::fs::FileTypeExt;
use std::str::FromStr;
use std::time::Duration;

use millrace_model::quote;
use tokio_serial::{Parity, StopBits};
use url::Url;

const PORT_DEFAULT: u16 = 502;
/// How the paths of terminal devices start, once links are followed.
const TERMINALS: [&str; 3] = ["/dev/tty", "/dev/pts/", "/dev/rfcomm"];
const FORMS: &str = "write tcp://HOST:PORT, rtu+tcp://HOST:PORT or rtu:///dev/ttyUSB0?baud=19200&parity=even";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// `HOST:PORT`.
    Tcp(String),
    /// `HOST:PORT` of a converter that passes serial frames through unchanged.
    RtuOverTcp(String),
    Serial(SerialLine),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SerialLine {
    pub path: String,
    pub baud: u32,
    pub parity: Parity,
    pub stop_bits: StopBits,
}

impl Endpoint {
    /// RTU frames carry no transaction number, so only timing ties a reply to its request.
    pub fn is_rtu(&self) -> bool {
        !matches!(self, Endpoint::Tcp(_))
    }

    /// How long that many bytes occupy a serial line. Zero where the speed is not ours to know.
    pub fn transfer_time(&self, bytes: usize) -> Duration {
        let Endpoint::Serial(line) = self else { return Duration::ZERO };
        let bits = 10 + u32::from(line.parity != Parity::None) + u32::from(line.stop_bits == StopBits::Two);
        Duration::from_secs_f64(bytes as f64 * f64::from(bits) / f64::from(line.baud))
    }

    /// The silence that must part two RTU frames: 3.5 characters, and at least 1.75 ms.
    pub fn frame_gap(&self) -> Duration {
        if self.is_rtu() { (self.transfer_time(7) / 2).max(Duration::from_micros(1750)) } else { Duration::ZERO }
    }

    /// Refuses a serial port's path that leads to anything but a terminal device. It opens nothing, since opening
    /// some devices sets them off. The error does not tell which files exist.
    pub fn check_terminal(&self, may_be_unplugged: bool) -> Result<(), String> {
        let Endpoint::Serial(line) = self else { return Ok(()) };
        let is_terminal = std::fs::canonicalize(&line.path).map_or(may_be_unplugged, |path| {
            let is_device = path.metadata().is_ok_and(|found| found.file_type().is_char_device());
            is_device && TERMINALS.iter().any(|start| path.to_string_lossy().starts_with(start))
        });
        if is_terminal { Ok(()) } else { Err(format!("{} is no serial port of the gateway", quote(&line.path))) }
    }

    pub fn check_unit_id(&self, unit_id: u8) -> Result<(), String> {
        if unit_id == 0 && self.is_rtu() {
            return Err("unit 0 is RTU's broadcast address, which no device answers".to_owned());
        }
        Ok(())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Endpoint, String> {
        let endpoint = match text.split_once("://") {
            Some(("tcp", _)) => socket_address(text).map(Endpoint::Tcp),
            Some(("rtu+tcp", _)) => socket_address(text).map(Endpoint::RtuOverTcp),
            Some(("rtu", rest)) => serial_line(rest).map(Endpoint::Serial),
            _ => Err(FORMS.to_owned()),
        };
        endpoint.map_err(|why| format!("{} is not a Modbus URL: {why}", quote(text)))
    }
}

fn socket_address(text: &str) -> Result<String, String> {
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    let bare = !url.authority().contains('@') && matches!(url.path(), "" | "/") && url.query().is_none();
    match (url.host_str(), url.port().unwrap_or(PORT_DEFAULT)) {
        (Some(host), port @ 1..) if bare => Ok(format!("{host}:{port}")),
        _ => Err("it takes a host, a port from 1 to 65535, and nothing else".to_owned()),
    }
}

fn serial_line(text: &str) -> Result<SerialLine, String> {
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    if !path.starts_with('/') {
        return Err(format!("a serial port's path is absolute, which makes three slashes: {FORMS}"));
    }
    let mut line = SerialLine { path: path.to_owned(), baud: 19_200, parity: Parity::Even, stop_bits: StopBits::One };
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        let wrong = |allowed: &str| format!("{key} is {}, and must be {allowed}", quote(&value));
        match (&*key, &*value) {
            ("baud", baud) => {
                let baud = baud.parse().ok().filter(|baud| (50..=4_000_000).contains(baud));
                line.baud = baud.ok_or_else(|| wrong("from 50 to 4000000"))?;
            }
            ("parity", "none") => line.parity = Parity::None,
            ("parity", "even") => line.parity = Parity::Even,
            ("parity", "odd") => line.parity = Parity::Odd,
            ("parity", _) => return Err(wrong("none, even or odd")),
            ("stop_bits", "1") => line.stop_bits = StopBits::One,
            ("stop_bits", "2") => line.stop_bits = StopBits::Two,
            ("stop_bits", _) => return Err(wrong("1 or 2")),
            _ => return Err(format!("{} is not one of baud, parity and stop_bits", quote(&key))),
        }
    }
    Ok(line)
}

/// Names the socket or the port, without the line's settings.
impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Endpoint::Tcp(address) => write!(out, "tcp://{address}"),
            Endpoint::RtuOverTcp(address) => write!(out, "rtu+tcp://{address}"),
            Endpoint::Serial(line) => write!(out, "rtu://{}", line.path),
        }
    }
}
