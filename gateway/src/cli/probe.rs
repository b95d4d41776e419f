//! `millrace probe`: reads Modbus registers once, with no config and no gateway.

use std::io::Write;
use std::time::Duration;

use millrace_modbus::{self as modbus, Endpoint, Extent, Table, parse_ref};
use millrace_model::settings::parse_duration;

use super::Failure;

/// The widest type first. A device may have fewer registers there, and refuse it.
const COUNTS_TRIED: [u16; 3] = [4, 2, 1];

#[derive(clap::Args)]
pub struct Probe {
    /// tcp://HOST:PORT, rtu+tcp://HOST:PORT or 'rtu:///dev/ttyUSB0?baud=19200&parity=even'
    url: Endpoint,
    /// The device's address on the link
    #[arg(long, value_name = "N", default_value_t = 1)]
    unit_id: u8,
    /// The first register or bit, as a datasheet prints it: 40001 is holding register 0
    #[arg(long = "ref", value_name = "REF", value_parser = parse_ref, required_unless_present = "table")]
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
    /// How long to wait for the reply
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    timeout: Duration,
}

impl Probe {
    pub fn run(self) -> Result<(), Failure> {
        self.url.check_unit_id(self.unit_id).map_err(Failure::Usage)?;
        let first = self.reference.or(self.table.zip(self.address));
        let (table, address) = first.ok_or_else(|| Failure::usage("give --ref, or --table and --address"))?;
        let wanted = match self.count {
            Some(count) => vec![Extent::request(table, address, count).map_err(Failure::Usage)?],
            None => COUNTS_TRIED.iter().flat_map(|&count| Extent::request(table, address, count)).collect(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let report = runtime.block_on(modbus::probe(self.url, self.unit_id, &wanted, self.timeout))?;
        Ok(std::io::stdout().write_all(report.as_bytes())?)
    }
}
