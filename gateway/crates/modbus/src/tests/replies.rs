//! What one link makes of replies that are late, short, long, corrupt or missing.

use std::time::Duration;

use futures_util::future::join_all;

use super::bus::{Act, Asked, Bus, Transport, exception, transports};
use crate::error::PollError;
use crate::link::Link;
use crate::{Extent, Table, probe};

const SHORT: Duration = Duration::from_millis(60);
const AMPLE: Duration = Duration::from_secs(60);

fn holding(address: u16, count: u16) -> Extent {
    Extent { table: Table::Holding, address, count }
}

async fn two_registers(transport: Transport, timeout: Duration) -> (Bus, Link) {
    let bus = Bus::start(transport).await;
    bus.set(1, 3, 0, &[111]);
    bus.set(1, 3, 500, &[222]);
    let link = Link::new(bus.url.parse().unwrap(), timeout, Duration::ZERO);
    (bus, link)
}

async fn first_value(link: &mut Link, address: u16) -> Vec<u8> {
    for _ in 0..500 {
        if let Ok(cells) = link.read(1, holding(address, 1)).await {
            return cells;
        }
    }
    panic!("the link never recovered");
}

#[tokio::test]
async fn a_bent_reply_is_a_fault_and_the_next_is_read_rightly() {
    type Bend = fn(Vec<u8>) -> Act;
    let bends: [(&str, Bend); 9] = [
        ("short", |_| Act::Send(vec![1, 3, 0])),
        ("long", |_| Act::Send(vec![1, 3, 4, 0, 9, 0, 9])),
        ("odd", |_| Act::Send(vec![1, 3, 3, 0, 9, 0])),
        ("another unit", |_| Act::Send(vec![2, 3, 2, 0, 9])),
        ("another function", |_| Act::Send(vec![1, 4, 2, 0, 9])),
        ("cut off", |reply| Act::Bend(reply, |frame| frame.truncate(frame.len() - 1))),
        ("a flipped bit", |reply| Act::Bend(reply, |frame| frame[3] ^= 1)),
        ("sent twice", |reply| Act::Bend(reply, |frame| frame.extend(frame.clone()))),
        ("noise", |reply| Act::Bend(reply, |frame| *frame = vec![0xA5; 300])),
    ];
    let cases = transports().flat_map(|transport| bends.map(|(name, bend)| (transport, name, bend)));
    join_all(cases.map(|(transport, name, bend)| async move {
        let (bus, mut link) = two_registers(transport, SHORT).await;
        // On TCP, only a unit that the link polls is another unit.
        bus.set(2, 3, 7, &[9]);
        while link.read(2, holding(7, 1)).await.is_err() {}
        bus.script(move |asked, reply| if asked.2 == 0 { bend(reply) } else { Act::Send(reply) });
        let result = link.read(1, holding(0, 1)).await;
        assert!(
            matches!(result, Err(PollError::Corrupt(_) | PollError::Timeout(_))),
            "{name} on {transport:?}: {result:?}"
        );
        assert_eq!(first_value(&mut link, 500).await, [0, 222], "after {name} on {transport:?}");
    }))
    .await;
}

/// The reply outlasts the silence that follows a timeout, and comes just as another register is asked for. The device
/// then either answers that request too, or was too busy to hear it.
#[tokio::test]
async fn a_reply_however_late_is_not_taken_for_another_register() {
    let cases = transports().flat_map(|transport| [(transport, true), (transport, false)]);
    join_all(cases.map(|(transport, hears_the_next)| async move {
        let (bus, mut link) = two_registers(transport, SHORT).await;
        let mut requests = 0;
        bus.script(move |_, reply| {
            requests += 1;
            match requests {
                1 => Act::Hold(reply),
                2 if !hears_the_next => Act::Ignore,
                _ => Act::Send(reply),
            }
        });
        assert!(link.read(1, holding(0, 1)).await.is_err());
        for (address, value) in [(500, 222), (0, 111), (500, 222)] {
            assert_eq!(first_value(&mut link, address).await, [0, value], "{transport:?}, {hears_the_next}");
        }
    }))
    .await;
}

#[tokio::test]
async fn a_timeout_costs_a_tcp_connection_and_an_exception_does_not() {
    let (bus, mut link) = two_registers(Transport::Tcp, AMPLE).await;
    bus.script(|asked: Asked, _| Act::Send(exception(asked, asked.2 as u8)));
    for code in [1, 2, 3, 4, 6, 0x0A, 0x0B] {
        assert_eq!(link.read(1, holding(code.into(), 1)).await, Err(PollError::Exception(code)));
    }
    assert_eq!(bus.state.lock().connections, 1);

    let (bus, mut link) = two_registers(Transport::Tcp, SHORT).await;
    assert!(matches!(link.read(9, holding(0, 1)).await, Err(PollError::Timeout(_))));
    first_value(&mut link, 0).await;
    assert!(bus.state.lock().connections >= 2);
}

#[tokio::test]
async fn a_device_that_hangs_up_after_each_reply_is_no_fault() {
    let (bus, mut link) = two_registers(Transport::Tcp, AMPLE).await;
    bus.script(|_, reply| Act::SendAndClose(reply));
    for _ in 0..5 {
        assert_eq!(link.read(1, holding(0, 1)).await, Ok(vec![0, 111]));
    }
    bus.script(|_, _| Act::SendAndClose(Vec::new()));
    assert!(link.read(1, holding(0, 1)).await.is_err());
}

#[tokio::test]
async fn bits_are_cut_to_the_count_and_their_length_is_checked() {
    let (bus, mut link) = two_registers(Transport::Tcp, AMPLE).await;
    let bits = [1, 0, 0, 0, 0, 0, 1, 1, 0, 1];
    let extent = Extent { table: Table::Coil, address: 3, count: 10 };
    bus.set(1, 1, 3, &bits);
    assert_eq!(link.read(1, extent).await, Ok(bits.map(|bit| bit as u8).to_vec()));
    bus.script(|_, _| Act::Send(vec![1, 1, 1, 0xFF]));
    assert!(matches!(link.read(1, extent).await, Err(PollError::Corrupt(_))));
}

#[tokio::test]
async fn requests_keep_the_frame_gap_and_the_pause() {
    // 3.5 characters of 10 bits take 29 ms at 1,200 baud.
    for (transport, pause_ms, least_ms) in [(Transport::Serial, 0, 29), (Transport::Tcp, 20, 20)] {
        let (bus, _) = two_registers(transport, AMPLE).await;
        let endpoint = bus.url.replace("baud=115200", "baud=1200").parse().unwrap();
        let mut link = Link::new(endpoint, AMPLE, Duration::from_millis(pause_ms));
        for _ in 0..3 {
            link.read(1, holding(0, 1)).await.unwrap();
        }
        assert!(bus.times_asked(1).windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_millis(least_ms)));
    }
}

#[tokio::test]
async fn probe_shows_the_hex_and_every_reading_of_it() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(7, 3, 5200, &[0xE979, 0x42F6]);
    let report = probe(bus.url.parse().unwrap(), 7, &[holding(5200, 4), holding(5200, 2)], AMPLE).await.unwrap();
    let first = &serde_json::to_value(&report).unwrap()["cells"][0];
    let float = serde_json::json!({"type": "f32", "order": "CDAB", "value": f64::from(123.456f32)});
    assert!(first["ref"] == "45201" && first["raw"] == 0xE979, "{first}");
    assert!(first["values"].as_array().unwrap().contains(&float), "{first}");
    let report = report.to_string();
    let rows: Vec<Vec<&str>> = report.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(rows.iter().any(|row| row.starts_with(&["45202", "5201", "42F6"])), "{report}");
    assert!(rows.contains(&vec!["45201", "5200", "-5767", "-5767", "31209", "31209"]), "{report}");
    assert!(rows.iter().any(|row| row.first() == Some(&"45201") && row.get(3) == Some(&"123.456")), "{report}");

    let error = probe(bus.url.parse().unwrap(), 7, &[holding(5200, 3)], AMPLE).await.unwrap_err();
    assert!(error.contains("45201-45203") && error.contains("exception 02"), "{error}");
}
