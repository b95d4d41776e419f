//! The files under `config/examples/modbus`, as they ship, polling the devices that they describe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use millrace_model::settings::Period;

use super::Gateway;
use super::bus::{Bus, Transport};
use crate::LinkSettings;
use crate::point::Value::{self, Number};

/// Only the URL changes, and the timeout, which a loaded machine might exceed.
fn start(file: &str, bus: &Bus) -> Gateway {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../config/examples/modbus");
    let text = std::fs::read_to_string(folder.join(file)).unwrap();
    let mut link = toml::from_str::<BTreeMap<String, Vec<LinkSettings>>>(&text).unwrap()["modbus"][0].clone();
    link.resolve_paths(&folder);
    link.url.clone_from(&bus.url);
    link.timeout = Period::secs(60);
    Gateway::with(link)
}

async fn assert_shows(gateway: &Gateway, device: &str, points: &[(&str, f64)]) {
    for (point, value) in points {
        gateway.shows(&format!("{device}/{point}"), Number(*value)).await;
    }
}

#[tokio::test]
async fn twelve_banner_sensors_take_one_request_each() {
    let bus = Bus::start(Transport::Serial).await;
    for unit in 1..=12 {
        let mut registers: Vec<u16> = (1001..=1022).collect();
        registers[3] = (-125 * i16::from(unit)) as u16;
        bus.set(unit, 3, 5200, &registers);
    }
    let gateway = start("banner-qm30vt2.toml", &bus);
    assert_shows(&gateway, "fan-3/nde", &[("temp", -15.0)]).await;
    for (name, z, x) in [
        ("velocity_rms", 1.002, 1.006),
        ("peak", 1.007, 1.008),
        ("peak_frequency", 100.9, 101.0),
        ("rms", 1.011, 1.012),
        ("kurtosis", 1.013, 1.014),
        ("crest", 1.015, 1.016),
        ("velocity_peak", 1.018, 1.02),
        ("high_frequency_rms", 1.021, 1.022),
    ] {
        assert_shows(&gateway, "pump-1/de", &[(&format!("z/{name}"), z), (&format!("x/{name}"), x)]).await;
    }
    assert_eq!(gateway.histories().len(), 12 * 17);
    assert_eq!(bus.asked(), (1..=12).map(|unit| (unit, 3, 5201, 21)).collect::<BTreeSet<_>>());
}

#[tokio::test]
async fn the_plc_gives_a_point_of_every_kind() {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[364, 12_000, 2, 1, 0xD1]);
    bus.set(1, 4, 10, &[0, 0x4148]);
    bus.set(1, 4, 1000, &[3; 512]);
    bus.set(1, 1, 0, &[1]);
    bus.set(1, 2, 0, &[0]);
    let gateway = start("plc.toml", &bus);
    let registers = [("oil_temp", 36.4), ("pressure", 125.0), ("strokes", 65_538.0), ("flow", 12.5)];
    assert_shows(&gateway, "press", &registers).await;
    assert_shows(&gateway, "press", &[("guard_open", 1.0), ("mode", 5.0), ("running", 1.0), ("e_stop", 0.0)]).await;
    super::until("the waveform", || !gateway.values("press/ram/vib").is_empty()).await;
    assert!(matches!(&gateway.values("press/ram/vib")[0], Value::Waveform(block) if block.samples.len() == 512));
}

#[tokio::test]
async fn meters_behind_a_converter_share_a_profile_file() {
    let bus = Bus::start(Transport::RtuOverTcp).await;
    for unit in [1, 2] {
        bus.set(unit, 4, 0, &[0, 0x4148, 5, 0, 1, 0, 215]);
    }
    let gateway = start("converter.toml", &bus);
    assert_shows(&gateway, "cooling/supply", &[("flow", 12.5), ("total", 4_294_967.301), ("temp", 21.5)]).await;
    assert_shows(&gateway, "cooling/return", &[("flow", -12.5), ("temp", 21.5)]).await;
}

#[tokio::test]
async fn twelve_pumps_of_one_plc_share_a_profile_at_their_own_bases() {
    let bus = Bus::start(Transport::Tcp).await;
    for pump in 0..12 {
        bus.set(
            1,
            3,
            pump * 100,
            &[0x5037, 0x2D41 + pump, 0, 0, 0, 0, 0, 0, 0x0001, 0x2345, 0x8000 + 25, 6505, 0xFFFF, 1],
        );
    }
    let gateway = start("pump-station.toml", &bus);
    assert_shows(&gateway, "pump-12", &[("hours", 12_345.0), ("temp", -2.5), ("power", 650.5), ("running", 1.0)]).await;
    assert_eq!(gateway.values("pump-12/serial"), [Value::Text("P7-L".into())]);
    assert_eq!(bus.asked(), (0..12).map(|pump| (1, 3, pump * 100, 14)).collect::<BTreeSet<_>>());
}
