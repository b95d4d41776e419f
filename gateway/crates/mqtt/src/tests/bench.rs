//! A broker without sockets, on a clock that the test moves.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use millrace_model::{Batch, Time};
use millrace_net::access::{Access, TokenSettings};
use millrace_status::Status;
use millrace_store::engine::Ingest;

use super::packets::{Client, split};
use crate::MqttSettings;
use crate::hub::{Signal, Will};
use crate::session::{ConnectRequest, Refusal, Session, Work};
use crate::shared::Shared;

const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub struct Bench {
    pub shared: Arc<Shared>,
    pub now: Cell<Instant>,
}

pub struct Peer<'a> {
    bench: &'a Bench,
    pub session: Session,
    pub signal: Arc<Signal>,
    pub connack: Vec<u8>,
    pub predecessors_will: Option<Will>,
}

/// Each reading as `sensor=value`.
pub fn readings(batch: &Batch) -> Vec<String> {
    batch.items().filter_map(|item| Some(format!("{}={}", item.sensor(), item.reading()?.value))).collect()
}

impl Bench {
    pub fn new(settings: &str, tokens: &[TokenSettings]) -> Bench {
        let settings: MqttSettings = toml::from_str(settings).unwrap();
        let shared = Shared::new(&settings, Access::new(tokens), Ingest::new(drop), Status::default());
        Bench { shared: Arc::new(shared), now: Cell::new(Instant::now()) }
    }

    pub fn wait(&self, seconds: u64) {
        self.now.set(self.now.get() + Duration::from_secs(seconds));
    }

    pub fn greet(&self, connect: &[u8]) -> Result<Option<Peer<'_>>, Refusal> {
        let Some(hello) = ConnectRequest::read(connect)? else { return Ok(None) };
        let grant = self.shared.access.authenticate(PEER, hello.credentials()).now_or_never().unwrap();
        let (grant, signal) = (grant.map_err(|denied| hello.deny(denied))?, Arc::<Signal>::default());
        let (mut session, will) = hello.welcome(self.shared.clone(), (PEER, grant), signal.clone(), self.now.get())?;
        let connack = session.output.tail.split().to_vec();
        Ok(Some(Peer { bench: self, session, signal, connack, predecessors_will: will }))
    }

    pub fn connect(&self, client: Client<'_>) -> Peer<'_> {
        self.greet(&client.connect()).unwrap().unwrap()
    }

    pub fn subscriber(&self, client: Client<'_>, filter: &str, options: u8) -> Peer<'_> {
        let mut peer = self.connect(client);
        assert_eq!(peer.subscribe(client, filter, options), options & 3);
        peer
    }

    /// The reason code in the CONNACK.
    pub fn refuse(&self, client: Client<'_>) -> u8 {
        self.greet(&client.connect()).err().expect("a refusal").packet[3]
    }

    pub fn sweep(&self) -> Vec<Will> {
        self.shared.hub.lock().sweep(self.now.get())
    }

    pub fn gauge(&self, name: &str) -> usize {
        self.shared.hub.lock().gauges().into_iter().find(|gauge| gauge.0 == name).unwrap().1
    }
}

impl Peer<'_> {
    pub fn feed(&mut self, bytes: &[u8]) -> Work {
        self.session.feed(bytes, self.bench.now.get(), Time::from_secs(1_800_000_000))
    }

    /// Feeds bytes, has the writer succeed, and returns the readings.
    pub fn send(&mut self, bytes: &[u8]) -> Vec<String> {
        let work = self.feed(bytes);
        self.session.answered(Ok(()), work.acks);
        work.intake.map(|intake| readings(intake.batch())).unwrap_or_default()
    }

    /// The code in the SUBACK.
    pub fn subscribe(&mut self, client: Client<'_>, filter: &str, options: u8) -> u8 {
        self.feed(&client.subscribe(filter, options));
        *self.session.output.tail.split().last().unwrap()
    }

    /// Everything that the broker has for the client.
    pub fn receive(&mut self) -> Vec<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            self.session.collect_deliveries(self.bench.now.get());
            let front = self.session.output.front();
            if front.is_empty() {
                return split(&bytes);
            }
            bytes.extend_from_slice(front);
            self.session.output.advance(front.len());
        }
    }

    pub fn leave(mut self) -> Option<Will> {
        self.session.leave(self.bench.now.get())
    }

    /// The reason code of the broker's DISCONNECT.
    pub fn fault(&mut self) -> u8 {
        assert!(self.session.has_ended());
        self.session.explain();
        let last = self.receive().pop().unwrap();
        assert_eq!(last[0], 0xE0);
        last[2]
    }
}
