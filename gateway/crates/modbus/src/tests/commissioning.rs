//! One profile at many bases, and the points that are more than a plain number.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::settings::Problems;
use millrace_model::{Reason, Reporting};
use millrace_store::engine::{Ingest, Submission};
use parking_lot::Mutex;

use super::bus::{Bus, Transport};
use super::{Gateway, parse, problems};
use crate::LinkSettings;
use crate::point::Value::{self, Bad, Number, Text};

fn link(points: &str) -> LinkSettings {
    parse(&format!("url='tcp://h';[[device]];name='d';points=[{points}]"))
}

fn decoded(keys: &str, bytes: &[u8]) -> Value {
    let link = super::checked(link(&format!("{{name='p',ref='40001',{keys}}}")));
    link.devices[0].compile(&mut Problems::default()).1[0].decode(bytes)
}

#[test]
fn bcd_sign_and_magnitude_and_text_are_decoded() {
    let cases: [(&str, &[u8], Value); 12] = [
        ("type='bcd32',scale=0.01", &[0x12, 0x34, 0x56, 0x78], Number(123_456.78)),
        ("type='bcd32',order='CDAB'", &[0x56, 0x78, 0x12, 0x34], Number(12_345_678.0)),
        ("type='bcd16'", &[0x12, 0xA4], Bad(Reason::Invalid)),
        ("type='bcd16',bits=[0,9]", &[0xF2, 0x34], Number(234.0)),
        ("type='bcd8',byte='high'", &[0x59, 0xFF], Number(59.0)),
        ("type='sm16',scale=0.1", &[0x80, 0x7B], Number(-12.3)),
        ("type='sm32'", &[0, 1, 0, 0], Number(65_536.0)),
        ("type='sm16',bits=[0,11]", &[0x78, 0x05], Number(-5.0)),
        ("type='text',registers=3", b" P7\0\xFF\xFF", Text("P7".into())),
        ("type='text',registers=2,order='BADC'", b"7P A", Text("P7A".into())),
        ("type='text',registers=1", b"\xD6l", Bad(Reason::Invalid)),
        ("type='text',registers=1,encoding='latin1'", b"\xD6l", Text("Öl".into())),
    ];
    for (keys, bytes, value) in cases {
        assert_eq!(decoded(keys, bytes), value, "{keys}");
    }
}

#[test]
fn a_wrong_text_or_exponent_is_laid_to_its_key() {
    for (keys, key) in [
        ("type='text'", ".registers"),
        ("type='text',registers=126", ".registers"),
        ("type='text',registers=2,scale=2", ".scale"),
        ("type='text',registers=2,encoding='utf-16le'", ".encoding"),
        ("registers=2", ""),
        ("exponent='nobody'", ".exponent"),
        ("exponent='p'", ".exponent"),
    ] {
        let found = problems(&[link(&format!("{{name='p',ref='40001',{keys}}}"))]);
        assert_eq!(Vec::from_iter(found.into_iter().map(|it| it.key)), [format!("0.device.0.points.0{key}")], "{keys}");
    }
    let beyond = parse("url='tcp://h';[[device]];name='d';base=65535;points=[{name='p',ref='40002'}]");
    assert!(problems(&[beyond])[0].message.contains("65536"));
}

#[tokio::test]
async fn a_value_follows_its_exponent_and_is_bad_with_it() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 1200, &[3]);
    bus.set(1, 1, 16, &[1]);
    let points = "{name='power',ref='40001',exponent='sf',deadband=0}, {name='sf',ref='40010',type='i16',deadband=99},
        {name='run',ref='00001'}";
    let keys = "name='d';interval='5ms';base={holding=1200,coil=16};tags={line='2'}";
    let gateway = Gateway::start(&bus.url, &format!("timeout='60s';[[device]];{keys};points=[{points}]"));
    gateway.shows("d/power", Bad(Reason::Refused)).await;
    for (exponent, value) in [(-1i16, Number(0.3)), (2, Number(300.0)), (i16::MIN, Bad(Reason::Invalid))] {
        bus.set(1, 3, 1209, &[exponent as u16]);
        gateway.shows("d/power", value).await;
    }
    assert_eq!(gateway.values("d/run")[0], Number(1.0));

    let hints = Vec::from_iter(gateway.submissions.lock()[0].batch.items().map(|item| item.hint()));
    let polled = Reporting { poll_interval: Some(Duration::from_millis(5)), ..Reporting::UNKNOWN };
    assert_eq!([hints[0].reporting, hints[2].reporting], [Reporting { on_change: true, ..polled }, polled]);
    assert!(hints.iter().all(|hint| hint.tags.pairs() == [("line", "2")]));
}

#[tokio::test]
async fn a_removed_point_whose_value_would_hold_for_ever_is_made_bad() {
    let stored = Arc::new(Mutex::new(Vec::new()));
    let seen = stored.clone();
    let ingest = Ingest::new(move |submission: Submission| {
        let items = submission.batch.items();
        seen.lock().extend(items.map(|item| (item.sensor().to_owned(), item.reading().unwrap().quality.reason())));
    });
    let kept = "{name='kept',ref='40001',deadband=1}";
    let before = link(&format!("{kept}, {{name='gone',ref='40002',deadband=1}}, {{name='plain',ref='40003'}}"));
    crate::retire(&[before], &[link(kept)], &ingest).await;
    assert_eq!(*stored.lock(), [("d/gone".to_owned(), Some(Reason::Offline))]);
}
