//! Whole polls: what is stored, and what happens when devices refuse, die and come back.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_model::{Reason, Samples};
use millrace_status::State;
use millrace_store::engine::StoreError;

use super::bus::{Act, Bus, Transport, exception, transports};
use super::{Gateway, device, until};
use crate::point::Value::{self, Bad, Number};

const AMPLE: &str = "timeout='60s';backoff_max='20ms'";
const SHORT: &str = "timeout='40ms';backoff_max='20ms'";

#[tokio::test]
async fn every_table_is_read_on_every_transport_without_waiting_for_a_commit() {
    join_all(transports().map(|transport| async move {
        let bus = Bus::start(transport).await;
        bus.set(1, 1, 0, &[1, 0]);
        bus.set(1, 2, 65535, &[1]);
        bus.set(1, 4, 10, &[0xE979, 0x42F6]);
        bus.set(1, 3, 0, &[364, 0xFE21]);
        let points = "{name='run',ref='00001'}, {name='trip',table='coil',address=1}, {name='door',ref='165536'},
            {name='flow',ref='30011',type='f32'}, {name='temp',ref='40001',type='i16',scale=0.1,unit='°C'},
            {name='high',ref='40002',type='i8',byte='high'}, {name='low',ref='40002',type='u8'},
            {name='swapped',ref='40002',type='u8',order='BADC'}, {name='flag',ref='40002',type='bool',bit=5}";
        let keys = format!("{AMPLE};[[device]];name='d';interval='5ms';order='CDAB';points=[{points}]");
        let gateway = Gateway::start(&bus.url, &keys);
        gateway.polls("d", 3).await;
        let expected = [1.0, 0.0, 1.0, 123.456f32.into(), 36.4, -2.0, 33.0, 254.0, 1.0];
        for (name, value) in "run trip door flow temp high low swapped flag".split(' ').zip(expected) {
            assert_eq!(gateway.values(&format!("d/{name}"))[..3], vec![Number(value); 3], "{name}, {transport:?}");
        }
        assert_eq!(bus.asked(), BTreeSet::from([(1, 1, 0, 2), (1, 2, 65535, 1), (1, 3, 0, 2), (1, 4, 10, 2)]));
        assert_eq!(gateway.submissions.lock()[0].batch.items().nth(4).unwrap().hint().unit.unwrap(), "°C");
        assert_eq!(gateway.source("d").unwrap().state, State::Up);

        gateway.stop.cancel();
        gateway.task.await.unwrap();
        assert!(gateway.status.reports().is_empty());
    }))
    .await;
}

#[tokio::test]
async fn a_refused_point_is_bad_alone_until_it_is_granted() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[0, 1, 2, 3, 4]);
    bus.set(1, 3, 6, &[6, 7]);
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE}{}", device("d", 1, &[0, 1, 2, 3, 4, 5, 6, 7])));
    gateway.polls("d", 1).await;
    bus.state.lock().requests.clear();
    gateway.polls("d", 3).await;
    assert_eq!(bus.asked().len(), 4, "the split is remembered");
    for address in [0, 1, 2, 3, 4, 6, 7] {
        assert!(gateway.values(&format!("d/p{address}")).iter().all(|value| *value == Number(address.into())));
    }
    assert_eq!(gateway.values("d/p5"), [Bad(Reason::Refused)]);
    let source = gateway.source("d").unwrap();
    assert!(source.state == State::Degraded && source.last_error.unwrap().contains("40006"));

    bus.set(1, 3, 5, &[5]);
    gateway.shows("d/p5", Number(5.0)).await;
    assert_eq!(bus.state.lock().connections, 1);
}

#[tokio::test]
async fn a_busy_device_and_a_corrupt_reply_are_asked_again() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    let mut requests = 0;
    bus.script(move |asked, reply| {
        requests += 1;
        Act::Send(match requests {
            2 | 3 => exception(asked, 6),
            5 => vec![1, 3, 0],
            _ => reply,
        })
    });
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE}{}", device("d", 1, &[0])));
    gateway.polls("d", 4).await;
    assert_eq!(gateway.values("d/p0")[..4], vec![Number(7.0); 4]);
    assert_eq!((gateway.counter("d", "exceptions"), gateway.counter("d", "corrupt_replies")), (2, 1));
}

#[tokio::test]
async fn a_unit_that_its_converter_reports_down_is_bad_once_and_comes_back() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    bus.script(|asked, _| Act::Send(exception(asked, 0x0B)));
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE}{}", device("d", 1, &[0])));
    gateway.polls("d", 3).await;
    assert_eq!(gateway.values("d/p0"), [Bad(Reason::Offline)]);
    assert_eq!(gateway.source("d").unwrap().state, State::Down);
    bus.script(|_, reply| Act::Send(reply));
    gateway.shows("d/p0", Number(7.0)).await;
    assert_eq!(bus.state.lock().connections, 1);
}

#[tokio::test]
async fn dead_units_are_bad_once_and_share_under_a_quarter_of_the_bus() {
    let bus = Bus::start(Transport::Serial).await;
    bus.set(1, 3, 0, &[7]);
    let devices = [device("dead2", 2, &[0, 9]), device("dead3", 3, &[0]), device("alive", 1, &[0])].concat();
    let gateway = Gateway::start(&bus.url, &format!("{SHORT}{devices}"));
    until("both are tried again", || bus.times_asked(2).len() >= 3 && bus.times_asked(3).len() >= 2).await;
    let mut tries = [&bus.times_asked(2)[1..], &bus.times_asked(3)[1..]].concat();
    tries.sort();
    // A try costs two timeouts and is followed by eight of rest. The margin is for the time a request takes to be seen.
    assert!(tries[2] - tries[0] > Duration::from_millis(40) * 10, "{tries:?}");
    for sensor in ["dead2/p0", "dead2/p9", "dead3/p0"] {
        assert_eq!(gateway.values(sensor).len(), 1);
        assert!(matches!(gateway.values(sensor)[0], Bad(_)));
    }
    gateway.shows("alive/p0", Number(7.0)).await;
    bus.set(3, 3, 0, &[8]);
    gateway.shows("dead3/p0", Number(8.0)).await;
}

#[tokio::test]
async fn a_dead_device_is_tried_ever_more_rarely() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    bus.script(|asked, _| Act::Send(exception(asked, 0x0A)));
    let _gateway = Gateway::start(&bus.url, &format!("timeout='60s'{}", device("d", 1, &[0])));
    until("three tries", || bus.times_asked(1).len() >= 3).await;
    let tries = bus.times_asked(1);
    assert!(tries[1] - tries[0] >= Duration::from_millis(250) && tries[2] - tries[1] >= Duration::from_millis(375));
}

#[tokio::test]
async fn a_request_that_a_live_device_ignores_spoils_only_its_points() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7; 30]);
    bus.script(|asked, reply| if asked.2 == 0 { Act::Ignore } else { Act::Send(reply) });
    let gateway = Gateway::start(&bus.url, &format!("{SHORT}{}", device("d", 1, &[0, 10, 20])));
    until("the others flow", || gateway.values("d/p10").len() > 10 && gateway.values("d/p20").len() > 10).await;
    assert_eq!(gateway.values("d/p0"), [Bad(Reason::Timeout)]);
}

#[tokio::test]
async fn polls_that_fall_due_during_a_slow_one_are_skipped_and_counted() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    bus.script(|_, reply| Act::After(Duration::from_millis(50), reply));
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE}{}", device("d", 1, &[0])));
    gateway.polls("d", 4).await;
    assert!(gateway.counter("d", "overruns") >= 4 * 8);
}

#[tokio::test]
async fn close_after_cycle_makes_a_connection_for_each_poll() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7; 20]);
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE};close_after_cycle=true{}", device("d", 1, &[0, 10])));
    gateway.polls("d", 4).await;
    let state = bus.state.lock();
    assert!(state.connections.abs_diff(state.requests.len() / 2) <= 1);
}

#[tokio::test]
async fn an_adapter_is_opened_when_it_appears_and_again_after_it_is_unplugged() {
    let folder = tempfile::tempdir().unwrap();
    let port = folder.path().join("ttyUSB0");
    let gateway =
        Gateway::start(&format!("rtu://{}?parity=none", port.display()), &format!("{SHORT}{}", device("d", 1, &[0])));
    gateway.shows("d/p0", Bad(Reason::Offline)).await;
    for value in [1, 2] {
        let bus = Bus::start(Transport::Serial).await;
        bus.set(1, 3, 0, &[value]);
        std::os::unix::fs::symlink(bus.url["rtu://".len()..].split('?').next().unwrap(), &port).unwrap();
        gateway.shows("d/p0", Number(value.into())).await;
        std::fs::remove_file(&port).unwrap();
        drop(bus);
        let link = format!("rtu://{}", port.display());
        until("the link is down", || gateway.source(&link).unwrap().state == State::Down).await;
        until("the point is bad", || matches!(gateway.values("d/p0").last(), Some(Bad(_)))).await;
    }
}

#[tokio::test]
async fn a_deadband_holds_back_small_changes_but_not_heartbeats_bad_values_or_what_was_lost() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[364]);
    let points = "{name='t',ref='40001',scale=0.1,deadband=0.1,invalid=[0xFFFF]},
        {name='beat',ref='40001',deadband=1e9,heartbeat='20ms'}";
    let keys = format!("{AMPLE};[[device]];name='d';interval='2ms';heartbeat='1h';points=[{points}]");
    let gateway = Gateway::start(&bus.url, &keys);
    for raw in [364, 365, 363, 366, 0xFFFF, 366] {
        bus.set(1, 3, 0, &[raw]);
        gateway.polls("d", 2).await;
    }
    assert_eq!(gateway.values("d/t"), [Number(36.4), Number(36.6), Bad(Reason::Invalid), Number(36.6)]);
    let beats = gateway.values("d/beat").len();
    until("heartbeats", || gateway.values("d/beat").len() >= beats + 2).await;

    for submission in std::mem::take(&mut *gateway.submissions.lock()) {
        let _ = submission.reply.send(Err(StoreError::Stopped));
    }
    gateway.shows("d/t", Number(36.6)).await;
}

#[tokio::test]
async fn a_register_array_is_one_waveform_or_one_bad_reading() {
    let bus = Bus::start(Transport::Tcp).await;
    let samples: Vec<i32> = (0..300).map(|index| index * 7 - 1000).collect();
    bus.set(1, 4, 100, &samples.iter().map(|&sample| sample as u16).collect::<Vec<_>>());
    let point =
        "name='vib',table='input',address=100,type='i16',scale=0.001,samples=300,sample_rate_hz=800,invalid=[0x8000]";
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE};[[device]];name='d';interval='5ms';points=[{{{point}}}]"));
    gateway.polls("d", 1).await;
    let Value::Waveform(block) = &gateway.values("d/vib")[0] else { panic!("no waveform") };
    assert_eq!((&block.samples, block.scale, block.sample_rate_hz), (&Samples::Int(samples), 0.001, 800.0));
    assert_eq!(bus.asked(), BTreeSet::from([(1, 4, 100, 125), (1, 4, 225, 125), (1, 4, 350, 50)]));

    bus.set(1, 4, 399, &[0x8000]);
    gateway.shows("d/vib", Bad(Reason::Invalid)).await;
    bus.script(|asked, reply| Act::Send(if asked.2 == 225 { exception(asked, 2) } else { reply }));
    gateway.shows("d/vib", Bad(Reason::Refused)).await;
}

#[tokio::test]
async fn a_unit_that_needs_a_retry_every_time_rests_like_a_dead_one() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    bus.set(2, 3, 0, &[8]);
    let mut requests = 0;
    bus.script(move |asked, reply| {
        requests += u32::from(asked.0 == 2);
        // A poll is three requests: one ignored, one whose answer is thrown away, and one that counts.
        if asked.0 == 2 && requests % 3 == 2 { Act::Ignore } else { Act::Send(reply) }
    });
    let devices = device("sound", 1, &[0]) + &device("flaky", 2, &[0]);
    let gateway = Gateway::start(&bus.url, &format!("timeout='20ms';backoff_max='20ms'{devices}"));
    until("twelve timeouts", || gateway.counter("flaky", "timeouts") >= 12).await;
    let tries = bus.times_asked(2);
    // Four timeouts are forgiven, and the last two may not be repaid yet. Each of the rest is a fifth of its time.
    assert!(*tries.last().unwrap() - tries[0] > Duration::from_millis(20) * 5 * (12 - 4 - 3));
}

#[tokio::test]
async fn retries_that_are_asked_for_also_go_to_a_device_that_has_never_answered() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    let mut garbled = [vec![1, 3, 0], vec![1, 3, 0]].into_iter();
    bus.script(move |_, reply| Act::Send(garbled.next().unwrap_or(reply)));
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE};retries=2{}", device("d", 1, &[0])));
    gateway.polls("d", 1).await;
    assert_eq!(gateway.values("d/p0")[0], Number(7.0));
}

#[tokio::test]
async fn a_point_whose_decoding_panics_is_bad_and_the_others_are_polled_on() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[1, 7]);
    let points = format!("{{name='a',ref='40001',scale={}}}, {{name='b',ref='40002'}}", crate::device::TRIPWIRE);
    let gateway = Gateway::start(&bus.url, &format!("{AMPLE};[[device]];name='d';interval='5ms';points=[{points}]"));
    gateway.shows("d/a", Bad(Reason::Corrupt)).await;
    assert_eq!(gateway.values("d/b")[0], Number(7.0));
    assert_eq!(gateway.submissions.lock()[0].batch.receipt.rejected, 1);
    assert!(gateway.source("d").unwrap().rejected_payloads[0].reason.contains("internal error"));
    bus.set(1, 3, 0, &[0]);
    gateway.shows("d/a", Number(0.0)).await;
}
