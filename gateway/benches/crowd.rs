//! Resident memory of a gateway with 1,000 MQTT clients and 200 live readers: `cargo bench --bench crowd`.
//!
//! Each client sends a reading at QoS 1 every second. A quarter of the readers follow the whole stream, a quarter the
//! `latest` table and a quarter the alerts; the rest ask for the whole stream and never take any of it.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use millrace_tests::Gateway;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const CLIENTS: usize = 1000;
const READERS_OF_EACH_KIND: usize = 50;
const ROUNDS: u32 = 45;
const RULE: &str = "[[rule]]\nname = 'hot'\nmatch = '*/temp'\nkind = 'threshold'\nabove = 80\n";

fn main() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).expect("more open files");
    let mut gateway = Gateway::run(RULE);
    let idle_mb = gateway.peak_resident_mb();

    let mut clients = Vec::from_iter((0..CLIENTS).map(|_| gateway.device()));
    let routes = ["events/stream", "tables/latest/changes", "alerts/stream"].repeat(READERS_OF_EACH_KIND);
    let readers = Vec::from_iter(routes.into_iter().map(|route| {
        let mut body = gateway.open("GET", route, &[]).into_body().into_reader();
        thread::spawn(move || std::io::copy(&mut body, &mut std::io::sink()).expect("a feed that ends in order"))
    }));
    let stalled = Vec::from_iter((0..READERS_OF_EACH_KIND).map(|_| {
        let mut socket = gateway.socket();
        socket.write_all(b"GET /api/v1/events/stream HTTP/1.1\r\nHost: localhost\r\n\r\n").expect("a request");
        socket
    }));
    let connected_mb = gateway.peak_resident_mb();

    let started = Instant::now();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 1..=ROUNDS {
        for (number, client) in clients.iter_mut().enumerate() {
            client.post(&format!("machine-{number}/temp"), random.u32(0..8100) as f64 / 100.0);
        }
        clients.iter_mut().for_each(|client| client.expect_ack());
        thread::sleep((Duration::from_secs(1) * round).saturating_sub(started.elapsed()));
    }
    let peak_mb = gateway.peak_resident_mb();
    drop(stalled);
    gateway.stop();
    let sent_mb = readers.into_iter().map(|reader| reader.join().expect("a reader")).sum::<u64>() as f64 / 1e6;

    println!("idle       {idle_mb:6.1} MB");
    println!("connected  {connected_mb:6.1} MB");
    println!("peak       {peak_mb:6.1} MB, {:.1} times idle; readers took {sent_mb:.0} MB", peak_mb / idle_mb);
}
