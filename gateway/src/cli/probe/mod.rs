//! `millrace probe`: reads Modbus registers once, or browses an OPC UA server, with no config and no gateway.

#[cfg(feature = "opcua")]
mod opcua;

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use millrace_modbus::{self as modbus, Endpoint, Extent, Table, parse_ref};
use millrace_model::settings::parse_duration;
use millrace_model::text::printable_json;
use serde::Serialize;

use super::Failure;

const MODBUS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Probe {
    /// tcp://HOST:PORT, rtu+tcp://HOST:PORT, 'rtu:///dev/ttyUSB0?baud=19200&parity=even' or opc.tcp://HOST:PORT
    url: String,
    /// How long to wait for a reply [default: 1s for Modbus, 5s for OPC UA]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Modbus")]
    registers: Registers,
    #[cfg(feature = "opcua")]
    #[command(flatten, next_help_heading = "OPC UA")]
    browsing: opcua::Browsing,
}

#[derive(clap::Args)]
struct Registers {
    /// The device's address on the link
    #[arg(long, value_name = "N", default_value_t = 1)]
    unit_id: u8,
    /// The first register or bit, as a datasheet prints it: 40001 is holding register 0
    #[arg(long = "ref", value_name = "REF", value_parser = parse_ref)]
    reference: Option<(Table, u16)>,
    /// Instead of --ref: coil, discrete, input or holding
    #[arg(long, requires = "address", conflicts_with = "reference")]
    table: Option<Table>,
    /// With --table: the first address on the wire, from 0
    #[arg(long, value_name = "N", requires = "table", conflicts_with = "reference")]
    address: Option<u16>,
    /// How many registers or bits to read [default: 4, or 2 or 1 if the device refuses that]
    #[arg(long, value_name = "N")]
    count: Option<u16>,
}

impl Probe {
    pub fn run(self) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        #[cfg(feature = "opcua")]
        if self.url.starts_with("opc.") {
            if self.registers.reference.is_some() || self.registers.table.is_some() {
                return Err(Failure::usage("--ref and --table are for Modbus: choose nodes with --browse"));
            }
            return print(&runtime.block_on(self.browsing.probe(&self.url, self.timeout))?, self.json);
        }
        print(&runtime.block_on(self.registers.probe(&self.url, self.timeout.unwrap_or(MODBUS_TIMEOUT)))?, self.json)
    }
}

fn print(report: &(impl Serialize + Display), as_json: bool) -> Result<(), Failure> {
    if as_json {
        let json = serde_json::to_string(report).map_err(Failure::other)?;
        return Ok(writeln!(std::io::stdout(), "{}", printable_json(&json))?);
    }
    Ok(write!(std::io::stdout(), "{report}")?)
}

impl Registers {
    async fn probe(&self, url: &str, timeout: Duration) -> Result<modbus::Probed, Failure> {
        let endpoint: Endpoint = url.parse().map_err(Failure::Usage)?;
        endpoint.check_unit_id(self.unit_id).map_err(Failure::Usage)?;
        let first = self.reference.or(self.table.zip(self.address));
        let (table, address) = first.ok_or_else(|| Failure::usage("give --ref, or --table and --address"))?;
        let wanted = Extent::to_probe(table, address, self.count).map_err(Failure::Usage)?;
        Ok(modbus::probe(endpoint, self.unit_id, &wanted, timeout).await?)
    }
}
