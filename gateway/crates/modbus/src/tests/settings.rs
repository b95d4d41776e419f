//! Refs, URLs, profiles, and the key that each mistake is laid to.

use millrace_model::Reason;
use millrace_model::settings::Problems;

use super::{device, parse, problems};
use crate::plan::Plan;
use crate::point::Value;
use crate::{Endpoint, LinkSettings, Table, parse_ref};

fn keys(links: &[LinkSettings]) -> Vec<String> {
    problems(links).into_iter().map(|problem| problem.key).collect()
}

#[test]
fn a_ref_counts_from_one_and_names_its_table() {
    for (text, table, address) in [
        ("40001", Table::Holding, 0),
        ("400001", Table::Holding, 0),
        ("465536", Table::Holding, 65535),
        ("30011", Table::Input, 10),
        ("10001", Table::Discrete, 0),
        ("00017", Table::Coil, 16),
    ] {
        assert_eq!(parse_ref(text), Ok((table, address)));
        assert_eq!(parse_ref(&table.reference(address)), Ok((table, address)));
    }
    for text in ["40000", "465537", "20001", "4001", "4000001", "4+001", "4000é", ""] {
        assert!(parse_ref(text).is_err(), "{text}");
    }
}

#[test]
fn urls_are_read_strictly() {
    assert_eq!("tcp://plc.local".parse(), Ok(Endpoint::Tcp("plc.local:502".to_owned())));
    assert_eq!("rtu+tcp://[::1]:4001/".parse(), Ok(Endpoint::RtuOverTcp("[::1]:4001".to_owned())));
    for (url, word) in [
        ("127.0.0.1:502", "tcp://"),
        ("tcp://h:70000", "port"),
        ("tcp://h:502?baud=9600", "nothing else"),
        ("rtu://dev/ttyS0", "absolute"),
        ("rtu:///dev/ttyS0?baud=0", "baud"),
        ("rtu:///dev/ttyS0?parity=mark", "none, even or odd"),
        ("rtu:///dev/ttyS0?speed=9600", "stop_bits"),
    ] {
        assert!(url.parse::<Endpoint>().unwrap_err().contains(word), "{url}");
    }
}

#[test]
fn a_wrong_point_is_laid_to_its_key() {
    for (point, key) in [
        ("ref='40000'", ".ref"),
        ("ref='40001',address=0", ".ref"),
        ("address=40001", ".address"),
        ("table='input'", ""),
        ("ref='465536',type='u32'", ""),
        ("ref='00001',type='u16'", ".type"),
        ("ref='40001',type='bool'", ".type"),
        ("ref='40001',type='f64'", ".type"),
        ("ref='40001',byte='high'", ".byte"),
        ("ref='40001',bit=16", ".bit"),
        ("ref='40001',deadband=-1", ".deadband"),
        ("ref='40001',heartbeat='1s'", ".heartbeat"),
        ("ref='40001',samples=8", ""),
        ("ref='40001',samples=0,sample_rate_hz=1", ".samples"),
        ("ref='40001',samples=4294967295,sample_rate_hz=1", ""),
        ("ref='40001',samples=8,sample_rate_hz=0", ""),
        ("ref='40001',samples=8,sample_rate_hz=1,bias=2", ".bias"),
    ] {
        let link = parse(&format!("url='tcp://h';[[device]];name='d';registers_max=2;points=[{{name='p',{point}}}]"));
        assert_eq!(keys(&[link]), [format!("0.device.0.points.0{key}")], "{point}");
    }
}

#[test]
fn everything_wrong_with_links_and_devices_is_reported_at_once() {
    let first = format!("url='rtu:///dev/ttyS0';timeout='0s';retries=99{};registers_max=126", device("d", 0, &[1, 1]));
    let second = format!("url='rtu:///dev/ttyS0?baud=9600'{};[[device]];name='*';interval='0s'", device("d", 1, &[1]));
    let expected = "0.timeout 0.retries 0.device.0.unit_id 0.device.0.registers_max 0.device.0.points.1.name \
        1.device.1.name 1.device.1.interval 1.device.1 1.url 1.device.0.name";
    assert_eq!(keys(&[parse(&first), parse(&second)]).join(" "), expected);
}

#[test]
fn a_profile_file_is_overridden_by_its_device_and_its_faults_are_placed() {
    let folder = tempfile::tempdir().unwrap();
    let load = |profile: &str| {
        std::fs::write(folder.path().join("meter.toml"), profile).unwrap();
        let mut link = parse("url='tcp://h';[[device]];name='d';profile='meter.toml';points=[{name='b',ref='30009'}]");
        link.resolve_paths(folder.path());
        link
    };
    let link = load("\u{feff}gap_max = 4\r\npoints = [{name='a',ref='40001'}, {name='b',ref='40002'}]\r\n");
    let (limits, points) = link.devices[0].compile(&mut Problems::default());
    let places: Vec<_> = points.iter().map(|point| (point.sensor.as_str(), point.table, point.address)).collect();
    assert_eq!((limits.gap_max, places), (4, vec![("d/a", Table::Holding, 0), ("d/b", Table::Input, 8)]));
    assert_ne!(link, load("points = [{name='a',ref='40003'}]"), "a reload sees the edit");

    for (profile, words) in [("points = []\nspeed = 1", "line 2"), ("points = [{name='a',ref='4'}]", "points.0.ref")] {
        let found = problems(&[load(profile)]);
        assert!(found[0].key == "0.device.0.profile" && found[0].message.contains(words), "{found:?}");
    }
    let mut link = parse("url='tcp://h';[[device]];name='d';profile='baner'");
    link.resolve_paths(folder.path());
    assert!(problems(&[link])[0].message.contains("banner-qm30vt2"));
}

#[test]
fn a_profile_file_may_be_saved_as_the_config_may() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}points = [{name='a',ref='40001',unit='°C'}]\r\n";
    let load = |bytes: Vec<u8>| {
        std::fs::write(folder.path().join("meter.toml"), bytes).unwrap();
        let mut link = parse("url='tcp://h';[[device]];name='d';profile='meter.toml'");
        link.resolve_paths(folder.path());
        link.devices.remove(0).profile.unwrap().content
    };
    let profile = load(text.encode_utf16().flat_map(u16::to_le_bytes).collect()).unwrap();
    assert_eq!(profile.points[0].unit.as_deref(), Some("°C"));
    assert!(load(b"points = [] # \xB0C".to_vec()).unwrap_err().contains("save it as UTF-8"));
}

#[test]
fn any_mix_of_keys_is_either_refused_or_can_be_planned_and_decoded() {
    let choices = [
        "type='bool' type='u8' type='i8' type='i16' type='f16' type='u24' type='u48' type='f32' type='i64'",
        "order='BADC' order='CDAB' order='DCBA'",
        "byte='high' bit=0 bit=63 bit=4294967295 bits=[7,0] bits=[0,63] bits=[64,64]",
        "invalid=[0,-1] invalid=[nan] invalid=['0xFFFFFFFFFFFFFFFF']",
        "scale=0.1 scale=inf scale=1e-320 scale=-9007199254740992 bias=1e308",
        "samples=1,sample_rate_hz=1 samples=130,sample_rate_hz=1e9 samples=65537,sample_rate_hz=1",
    ];
    let mut rng = fastrand::Rng::with_seed(6);
    let mut accepted = 0;
    for _ in 0..1000 {
        let mut keys = format!("ref='{}'", rng.choice(["00001", "165536", "30001", "40001", "465534"]).unwrap());
        for options in choices.map(|options| Vec::from_iter(options.split(' '))) {
            if rng.u8(..3) == 0 {
                keys += &format!(",{}", rng.choice(options).unwrap());
            }
        }
        let most = rng.choice([0, 1, 3, 125]).unwrap();
        let link =
            parse(&format!("url='tcp://h';[[device]];name='d';registers_max={most};points=[{{name='p',{keys}}}]"));
        let mut found = Problems::default();
        let (limits, points) = link.devices[0].compile(&mut found);
        assert!(points.len() == 1 || !found.is_empty(), "{keys} vanished without a word");
        for point in &points {
            accepted += 1;
            assert!(!Plan::new(&points, limits).requests().is_empty());
            let cells: Vec<u8> = (0..point.memory_bytes()).map(|_| rng.u8(..)).collect();
            assert_ne!(point.decode(&cells), Value::Bad(Reason::Corrupt), "{keys}");
        }
    }
    assert!(accepted > 200, "{accepted}");
}
