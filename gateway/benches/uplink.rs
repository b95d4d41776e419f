//! How fast a backlog drains while ingest goes on, and in how much memory.
//!
//! `cargo bench --bench uplink -- [READINGS] [URL...]` stores the backlog, then drains it to each URL in turn, after a
//! receiver of its own that only reads. That one shows the gateway's speed; the others show the far end's.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use millrace_tests::{Gateway, START};

const SENSORS: u64 = 1000;
/// While draining, each sensor reports this often.
const LIVE_INTERVAL: Duration = Duration::from_millis(100);

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let backlog: u64 = arguments.next().map_or(10_000_000, |count| count.parse().expect("a number of readings"));
    let mut gateway = Gateway::run("");
    let mut random = fastrand::Rng::with_seed(1);
    let mut ticks = 0..;
    let mut write = |gateway: &Gateway, count: usize| {
        let mut lines = String::new();
        for (tick, sensor) in ticks.by_ref().take(count).flat_map(|tick| (0..SENSORS).map(move |n| (tick, n))) {
            let value = f64::from(random.u16(4000..8000)) / 100.0;
            writeln!(lines, "plant/s{sensor:04} value={value} {}000000000", START + tick).unwrap();
        }
        assert_eq!(gateway.send("POST", "/write", lines).status, 204);
    };
    (0..backlog.div_ceil(20 * SENSORS)).for_each(|_| write(&gateway, 20));

    println!("{:>10} {:>12} {:>10} {:>24}  far end", "readings", "a second", "live", "MB idle, at half, at end");
    let mut first_rate = None;
    for (number, url) in std::iter::once(receiver()).chain(arguments).enumerate() {
        gateway.stop();
        gateway.configure("");
        gateway.start();
        let idle_mb = resident_mb(&gateway);
        let end = gateway.get("latest").ok()["offset"].as_f64().unwrap();
        gateway.configure(&format!("[[uplink]]\nname = 'drain-{number}'\nurl = '{url}'"));
        gateway.hang_up();
        let started = Instant::now();
        let mut live = 0;
        let mut sent = 0.0;
        let mut peaks_mb = [0.0f64; 2];
        while sent < end {
            write(&gateway, 1);
            live += 1;
            std::thread::sleep((LIVE_INTERVAL * live).saturating_sub(started.elapsed()));
            let uplink = gateway.rows("sources").into_iter().find(|source| source["kind"] == "uplink");
            assert!(uplink.as_ref().is_none_or(|uplink| uplink["last_error"].is_null()), "{uplink:?}");
            sent = uplink.and_then(|uplink| uplink["counters"]["offset"].as_f64()).unwrap_or(0.0);
            let peak = &mut peaks_mb[usize::from(sent > end / 2.0)];
            *peak = peak.max(resident_mb(&gateway));
        }
        let seconds = started.elapsed().as_secs_f64();
        let rate = sent / seconds;
        let live_rate = f64::from(live) * SENSORS as f64 / seconds;
        let share = rate / *first_rate.get_or_insert(rate);
        let memory = format!("{idle_mb:.0}, {:.0}, {:.0}", peaks_mb[0], peaks_mb[1]);
        println!("{sent:>10} {rate:>12.0} {live_rate:>10.0} {memory:>24}  {url} ({share:.2} of the first)");
    }
}

fn resident_mb(gateway: &Gateway) -> f64 {
    let metrics = gateway.get("/metrics").text();
    let bytes = metrics.lines().find_map(|line| line.strip_prefix("millrace_resident_bytes ")?.parse::<f64>().ok());
    bytes.expect("the gateway reports its memory") / 1e6
}

/// The URL of a write route that takes everything and keeps nothing.
fn receiver() -> String {
    fn serve(stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let mut writer = stream;
        loop {
            let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
            io::copy(&mut reader.by_ref().take(length.ok_or(io::ErrorKind::UnexpectedEof)?), &mut io::sink())?;
            writer.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
        }
    }
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/write", socket.local_addr().unwrap());
    std::thread::spawn(move || socket.incoming().flatten().for_each(|stream| _ = serve(&stream)));
    url
}
