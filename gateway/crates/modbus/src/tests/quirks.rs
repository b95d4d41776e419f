//! Devices and adapters that bend the protocol, and are read all the same.

use std::time::Duration;

use super::bus::{Act, Bus, Transport, crc, exception, transports};
use super::{Gateway, device};
use crate::error::PollError;
use crate::link::Link;
use crate::point::Value::Number;
use crate::warm_up::WarmUp;
use crate::{Extent, Table, probe};

const AMPLE: Duration = Duration::from_secs(60);
const FIRST: Extent = Extent { table: Table::Holding, address: 0, count: 1 };

fn link(bus: &Bus, timeout: Duration) -> Link {
    Link::new(bus.url.parse().unwrap(), timeout, Duration::ZERO)
}

#[tokio::test]
async fn a_tcp_reply_is_matched_by_its_transaction_whatever_unit_it_names() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(5, 3, 0, &[7]);
    let mut link = link(&bus, AMPLE);
    for own_id in [0, 1, 255] {
        bus.script(move |_, reply| Act::Send([&[own_id], &reply[1..]].concat()));
        assert_eq!(link.read(5, FIRST).await, Ok(vec![0, 7]));
    }
    bus.script(|_, _| Act::Send(exception((255, 3, 0, 1), 2)));
    assert_eq!(link.read(5, FIRST).await, Err(PollError::Exception(2)));
    bus.script(|_, _| Act::Send(vec![255, 4, 2, 0, 9]));
    assert!(matches!(link.read(5, FIRST).await, Err(PollError::Corrupt(_))), "another function");
    bus.script(|_, _| Act::Bend(vec![255, 3, 2, 0, 9], |frame| frame[0] ^= 1));
    assert!(matches!(link.read(5, FIRST).await, Err(PollError::Corrupt(_))), "another transaction");
}

#[tokio::test]
async fn an_echo_is_no_reply_even_where_it_would_pass_for_one() {
    for transport in transports().filter(|&transport| transport != Transport::Tcp) {
        let bus = Bus::start(transport).await;
        bus.set(1, 3, 0, &[7]);
        // A request for 24 bits from address 0x03.. has the form of its own reply.
        bus.set(1, 1, 0x0300, &[1; 24]);
        let mut link = link(&bus, AMPLE);
        for stray in [vec![], vec![0], vec![0xFF, 1]] {
            bus.state.lock().echo = Some(stray);
            assert_eq!(link.read(1, FIRST).await, Ok(vec![0, 7]));
            assert_eq!(link.read(1, Extent { table: Table::Coil, address: 0x0300, count: 24 }).await, Ok(vec![1; 24]));
            assert_eq!(link.read(1, Extent { address: 9, ..FIRST }).await, Err(PollError::Exception(2)));
        }
    }
    let bus = Bus::start(Transport::RtuOverTcp).await;
    bus.state.lock().echo = Some(Vec::new());
    assert!(matches!(link(&bus, Duration::from_millis(200)).read(9, FIRST).await, Err(PollError::Timeout(_))));
}

#[tokio::test]
async fn a_reply_that_equals_the_start_of_its_request_is_read() {
    let mut pairs = (1..=247).flat_map(|unit| (0..=255).map(move |low| (unit, low)));
    let (unit, low) =
        pairs.find(|&(unit, low)| crc(&[unit, 3, 2, low, 0]) == [1, crc(&[unit, 3, 2, low, 0, 1])[0]]).unwrap();
    let address = u16::from_be_bytes([2, low]);
    let bus = Bus::start(Transport::RtuOverTcp).await;
    bus.set(unit, 3, address, &[u16::from_be_bytes([low, 0])]);
    assert_eq!(link(&bus, Duration::from_secs(1)).read(unit, Extent { address, ..FIRST }).await, Ok(vec![low, 0]));
}

#[tokio::test]
async fn a_device_that_is_deaf_after_connecting_is_polled_and_probed() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    bus.state.lock().warm_up = Duration::from_secs(1);
    let gateway = Gateway::start(&bus.url, &format!("timeout='100ms'{}", device("d", 1, &[0])));
    let probed = probe(bus.url.parse().unwrap(), 1, &[FIRST], Duration::from_millis(900));
    let (probed, ()) = tokio::join!(probed, gateway.shows("d/p0", Number(7.0)));
    assert_eq!(probed.unwrap().cells[0].raw, 7);
}

#[test]
fn a_dead_unit_makes_nobody_wait_once_another_has_answered_at_once() {
    let mut warm_up = WarmUp::default();
    warm_up.note_silence(9, Duration::ZERO);
    assert!(warm_up.take_wait(1, Duration::ZERO).is_zero() && !warm_up.take_wait(9, Duration::ZERO).is_zero());
    warm_up.note_answer(Duration::ZERO);
    warm_up.note_silence(9, Duration::ZERO);
    assert!(warm_up.take_wait(9, Duration::ZERO).is_zero());
}
