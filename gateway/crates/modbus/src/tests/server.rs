//! The server's settings, and its values as bytes. The second tier has it read by a client that is not ours.

use millrace_decode::point::{Format, Order, Type};
use millrace_model::settings::Problems;

use crate::ServerSettings;

fn settings(text: &str) -> ServerSettings {
    toml::from_str(&text.replace(';', "\n")).unwrap()
}

fn keys(text: &str) -> Vec<String> {
    let mut problems = Problems::default();
    settings(text).check(&mut problems);
    problems.0.into_iter().map(|problem| problem.key).collect()
}

#[test]
fn a_wrong_point_is_laid_to_its_key() {
    for (points, key) in [
        ("{ref='30001'}", "points.0"),
        ("{ref='30001',sensor='a',heartbeat=true}", "points.0"),
        ("{ref='30001',sensor='a/*'}", "points.0.sensor"),
        ("{ref='10001',sensor='a'}", "points.0.invalid"),
        ("{ref='10001',alert='a',type='f32'}", "points.0.type"),
        ("{ref='30001',heartbeat=true,type='f64'}", "points.0.type"),
        ("{ref='365536',sensor='a'}", "points.0"),
        ("{ref='30002',heartbeat=true}, {ref='30001',sensor='a'}", "points.0"),
        ("", "points"),
    ] {
        assert_eq!(keys(&format!("listen='127.0.0.1:0';points=[{points}]")), [key], "{points}");
    }
}

#[test]
fn facing_the_network_needs_a_list_of_clients() {
    let open = "listen='0.0.0.0:502';points=[{ref='30001',heartbeat=true}]";
    assert_eq!(keys(open), ["listen"]);
    let server = settings(&format!("{open};allow=['192.0.2.7','198.51.100.0/23','2001:db8::/32']"));
    for (client, is_allowed) in [
        ("192.0.2.7", true),
        ("::ffff:192.0.2.7", true),
        ("192.0.2.6", false),
        ("198.51.101.255", true),
        ("198.51.102.0", false),
        ("2001:db8:1::1", true),
        ("2001:db9::1", false),
    ] {
        assert_eq!(server.allows(client.parse().unwrap()), is_allowed, "{client}");
    }
    assert!(toml::from_str::<ServerSettings>("listen='127.0.0.1:0'\nallow=['192.0.2.0/33']").is_err());
}

#[test]
fn what_is_served_reads_back_and_what_does_not_fit_is_never_a_number_nearby() {
    for &kind in Type::ALL.iter().filter(|kind| kind.bytes().is_multiple_of(2)) {
        for format in Order::ALL.map(|order| Format::plain(kind, order)) {
            assert_eq!(format.value(&format.encode(Some(1234.0)), 0), Some(Ok(1234.0)), "{format:?}");
            let negative = format.encode(Some(-5.0));
            assert!(negative == format.encode(None) || format.value(&negative, 0) == Some(Ok(-5.0)), "{format:?}");
            assert!(kind == Type::F64 || format.encode(Some(1e300)) == format.encode(None), "{format:?}");
        }
    }
    let invalid = [Type::I16, Type::U16, Type::F32].map(|kind| Format::plain(kind, Order::Abcd).encode(None));
    assert_eq!(invalid, [vec![0x80, 0], vec![0xFF, 0xFF], vec![0x7F, 0xC0, 0, 0]]);
}
