//! Maps and SenML over HTTP. What they make of a payload is tested in the `decode` crate.

use millrace_tests::Gateway;

const MAPS: &str = r##"
[[mqtt.map]]
topic = "#"
format = "line"
sensor = "mqtt-only"

[[mqtt.map]]
topic = "$write/telegraf"
format = "line"
omit_tags = ["host"]
"##;

#[test]
fn a_write_is_read_by_the_map_for_its_database() {
    let gateway = Gateway::run(MAPS);
    for (target, value) in [("/write?db=telegraf", 1), ("/write?db=other", 2), ("/api/v2/write?bucket=telegraf", 3)] {
        assert_eq!(gateway.send("POST", target, format!("m{value},host=a value={value}")).status, 204);
    }
    assert_eq!(Vec::from_iter(gateway.values("latest").into_keys()), ["m1", "m2/host=a", "m3"]);
}

#[test]
fn a_body_is_read_by_the_maps_only_if_it_names_a_topic() {
    let gateway = Gateway::run(MAPS);
    gateway.send("POST", "readings?topic=hall", "m value=1").ok();
    gateway.send("POST", "readings?sensor=hall", "2").ok();
    gateway.send("POST", "readings?topic=hall&sensor=hall", "3").refused(400, "leave out `sensor`");
    let senml = gateway.with_header("Content-Type", "application/senml+json");
    senml.send("POST", "readings", r#"[{"bn": "p7/", "bt": 1772442900, "n": "temp", "v": 4}]"#).ok();
    let expected =
        [("hall", 2.0), ("mqtt-only/m", 1.0), ("p7/temp", 4.0)].map(|(name, value)| (name.to_owned(), value));
    assert_eq!(gateway.values("latest"), expected.into());
}
