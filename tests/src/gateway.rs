//! A gateway process in a temporary folder.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::ops::Deref;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Client, Device, Process, wait_for};

/// Dereferences to a client without a token. It is killed when dropped, and takes new ports at every start.
pub struct Gateway {
    folder: TempDir,
    command: &'static str,
    environment: Vec<(String, String)>,
    running: Option<Running>,
}

struct Running {
    process: Process,
    client: Client,
    mqtt: SocketAddr,
}

impl Gateway {
    /// Not started yet.
    pub fn new(config: &str) -> Gateway {
        let gateway =
            Gateway { folder: TempDir::new().unwrap(), command: "run", environment: Vec::new(), running: None };
        gateway.configure(config);
        gateway
    }

    pub fn run(config: &str) -> Gateway {
        let mut gateway = Gateway::new(config);
        gateway.start();
        gateway
    }

    pub fn demo() -> Gateway {
        let mut gateway = Gateway::new("");
        gateway.command = "demo";
        gateway.start();
        gateway
    }

    /// For the starts from now on.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.environment.push((name.to_owned(), value.to_owned()));
    }

    /// A path in its folder. The data folder is `data`.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn configure(&self, config: &str) {
        fs::write(self.path("millrace.toml"), config).unwrap();
    }

    /// What it wrote since its last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap()).into_owned()
    }

    /// Kills it first, if it runs.
    pub fn start(&mut self) {
        self.kill();
        let log = File::create(self.path("log")).unwrap();
        let mut command = crate::command();
        command.args([self.command, "--data-dir", &self.path("data")]);
        command.args(["--http", "127.0.0.1:0", "--mqtt", "127.0.0.1:0"]);
        if self.command == "run" {
            command.args(["--config", &self.path("millrace.toml")]);
        }
        command.envs(self.environment.iter().cloned()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut process = Process(command.spawn().unwrap());
        let (http, mqtt) = wait_for("the gateway to be ready", || {
            assert!(process.0.try_wait().unwrap().is_none(), "the gateway ended:\n{}", self.log());
            let log = self.log();
            let (_, rest) = log.split_once("ready http=")?;
            let (addresses, _) = rest.split_once('\n')?;
            let (http, mqtt) = addresses.split_once(" mqtt=")?;
            Some((http.to_owned(), mqtt.parse().unwrap()))
        });
        self.running = Some(Running { process, client: Client::new(http), mqtt });
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.running = None;
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let mut process = self.running.take().unwrap().process;
        let status = wait_for("the gateway to stop", || process.0.try_wait().unwrap());
        assert!(status.success(), "{status}:\n{}", self.log());
    }

    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    pub fn mqtt_address(&self) -> SocketAddr {
        self.running().mqtt
    }

    /// The most memory that the process has held so far.
    pub fn peak_resident_mb(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.running().process.0.id())).unwrap();
        let kib: f64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        kib * 1024.0 / 1e6
    }

    pub fn device(&self) -> Device {
        Device::connect(self.mqtt_address(), None).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.running().process.0), signal).unwrap();
    }

    fn running(&self) -> &Running {
        self.running.as_ref().expect("the gateway is not running")
    }
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.running().client
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking()
            && let Ok(log) = fs::read_to_string(self.path("log"))
        {
            eprintln!("the gateway's log:\n{log}");
        }
    }
}
