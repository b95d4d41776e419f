//! 100 Modbus TCP devices of 100 points, polled at 10 Hz by the real binary: overruns, and its share of a core.
//!
//! `cargo bench --bench modbus`. `MILLRACE` names another binary, and `SECONDS_MEASURED` another length than 60.
//! The devices are served from this process, and every point changes in every poll. It reads `/proc`, so needs Linux.

use std::error::Error;
use std::fmt::Write;
use std::future::{Ready, ready};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tokio_modbus::server::Service;
use tokio_modbus::server::tcp::Server;
use tokio_modbus::{ExceptionCode, Request, Response};

const DEVICES: usize = 100;
const POINTS: usize = 100;
const WARM_UP: Duration = Duration::from_secs(5);
/// The unit of CPU time in `/proc`, on every architecture that Millrace runs on.
const TICKS_PER_SECOND: f64 = 100.0;

type Fallible<T> = Result<T, Box<dyn Error>>;

struct NoisyRegisters;

impl Service for NoisyRegisters {
    type Request = Request<'static>;
    type Response = Response;
    type Exception = ExceptionCode;
    type Future = Ready<Result<Response, ExceptionCode>>;

    fn call(&self, request: Request<'static>) -> Self::Future {
        let Request::ReadHoldingRegisters(_, count) = request else {
            return ready(Err(ExceptionCode::IllegalFunction));
        };
        ready(Ok(Response::ReadHoldingRegisters((0..count).map(|_| fastrand::u16(300..400)).collect())))
    }
}

/// Starts the devices, and returns the config that polls them.
fn serve_devices(runtime: &tokio::runtime::Runtime) -> Fallible<String> {
    let mut config = String::new();
    for device in 0..DEVICES {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        writeln!(config, "[[modbus]]\nurl = 'tcp://{}'", listener.local_addr()?)?;
        writeln!(config, "[[modbus.device]]\nname = 'device-{device}'\ninterval = '100ms'\npoints = [")?;
        for point in 0..POINTS {
            let place = format!("table = 'holding', address = {point}");
            writeln!(config, "{{ name = 'point-{point}', {place}, type = 'i16', scale = 0.1, unit = '°C' }},")?;
        }
        config.push_str("]\n");
        runtime.spawn(async move {
            let connected = |stream, _| ready(Ok(Some((NoisyRegisters, stream))));
            Server::new(listener).serve(&connected, drop).await
        });
    }
    Ok(config)
}

struct Gateway {
    process: Child,
    sources_url: String,
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Totals {
    at: Instant,
    cpu_seconds: f64,
    polls: u64,
    overruns: u64,
    accepted: u64,
    errors: u64,
}

impl Gateway {
    fn totals(&self) -> Fallible<Totals> {
        let sources: serde_json::Value =
            serde_json::from_reader(ureq::get(&self.sources_url).call()?.into_body().into_reader())?;
        let rows = sources["rows"].as_array().ok_or("/sources has no rows")?;
        let devices = || rows.iter().filter(|row| row["kind"] == "modbus_device");
        let sum = |counter: &str| devices().filter_map(|row| row["counters"][counter].as_u64()).sum();
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        // After the name in brackets, the 12th and 13th fields are user and system time.
        let ticks = stat.rsplit(')').next().unwrap_or("").split_whitespace().skip(11).take(2).map(str::parse::<f64>);
        let cpu_seconds = ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND;
        let polls = sum("polls");
        let overruns = sum("overruns");
        let accepted = sum("accepted");
        let errors = sum("errors");
        Ok(Totals { at: Instant::now(), cpu_seconds, polls, overruns, accepted, errors })
    }
}

fn main() -> Fallible<()> {
    let measured = Duration::from_secs(env::var("SECONDS_MEASURED").map_or(Ok(60), |text| text.parse())?);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let folder = tempfile::tempdir()?;
    let config = folder.path().join("millrace.toml");
    fs::write(&config, serve_devices(&runtime)?)?;
    let http = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let mut command = Command::new(env::var_os("MILLRACE").unwrap_or(env!("CARGO_BIN_EXE_millrace").into()));
    command.args(["run", "--http", &http, "--mqtt", "127.0.0.1:0", "--config"]).arg(&config).stdout(Stdio::null());
    let gateway = Gateway { process: command.spawn()?, sources_url: format!("http://{http}/api/v1/sources") };

    thread::sleep(WARM_UP);
    let before = gateway.totals()?;
    thread::sleep(measured);
    let after = gateway.totals()?;
    let seconds = (after.at - before.at).as_secs_f64();
    let status = fs::read_to_string(format!("/proc/{}/status", gateway.process.id()))?;
    println!("{DEVICES} devices of {POINTS} points at 10 Hz, for {seconds:.0} s");
    println!("polls            {}", after.polls - before.polls);
    println!("overruns         {}", after.overruns - before.overruns);
    println!("errors           {}", after.errors - before.errors);
    println!("readings stored  {:.0} a second", (after.accepted - before.accepted) as f64 / seconds);
    println!("CPU              {:.1}% of a core", (after.cpu_seconds - before.cpu_seconds) / seconds * 100.0);
    println!("peak memory      {}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim());
    Ok(())
}
