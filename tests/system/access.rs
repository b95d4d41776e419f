//! Tokens and roles on every route and on the broker, and the guard of a gateway without tokens.

use std::fs;

use millrace_tests::{Device, Gateway, millrace};
use serde_json::json;

use crate::store::contents;
use crate::{table, token};

const ROLES: [&str; 5] = ["ingest", "read", "operate", "engineer", "admin"];

fn locked(more: &str) -> Gateway {
    Gateway::run(&(String::from_iter(ROLES.map(|role| token(role, role))) + more))
}

/// The document and the router are made from one list, so this reaches every route there is.
#[test]
fn every_route_admits_its_role_and_no_other() {
    let gateway = locked("");
    let document = gateway.with_token("read-secret").get("/openapi.json").ok();
    let mut walked = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let target = String::from_iter(
            path.split(['{', '}']).enumerate().map(|(at, part)| if at % 2 == 0 { part } else { "1" }),
        );
        // The role that InfluxQL needs depends on the statement.
        let target = if path == "/query" { target + "?q=SHOW+SERIES" } else { target };
        for (method, operation) in operations.as_object().unwrap() {
            let status = |client: &millrace_tests::Client| client.open(&method.to_uppercase(), &target, &[]).status();
            let Some(needed) = operation["x-role"].as_str() else {
                assert!(method == "get" && !path.starts_with("/api") && status(&gateway) != 401, "{method} {path}");
                continue;
            };
            assert_eq!(status(&gateway), 401, "{method} {path}");
            for role in ROLES {
                let is_lower = matches!((role, needed), ("operate" | "engineer", "read") | ("engineer", "operate"));
                let allowed = role == needed || role == "admin" || is_lower;
                let status = status(&gateway.with_token(&format!("{role}-secret")));
                assert!(status != 401 && (status != 403) == allowed, "{role} got {status} from {method} {path}");
            }
            walked += 1;
        }
    }
    assert!(walked > 20);
    gateway.get("nothing").refused(401, "token");
}

#[test]
fn influx_clients_present_a_token_in_their_own_ways() {
    let gateway = locked("");
    for (client, target) in [
        (gateway.with_header("Authorization", "Token ingest-secret"), "/api/v2/write"),
        (gateway.with_header("Authorization", "Basic aW5nZXN0OmluZ2VzdC1zZWNyZXQ="), "/write"),
        (gateway.with_header("Accept", "*/*"), "/write?u=ingest&p=ingest-secret"),
    ] {
        assert_eq!(client.send("POST", target, "a value=1").status, 204, "{target}");
    }
}

#[test]
fn a_confined_token_writes_only_under_its_prefix() {
    let gateway = locked(&(token("hall", "ingest") + "prefix = 'hall/'\n"));
    let hall = gateway.with_token("hall-secret");
    hall.write(&[("hall/a", 0, 1.0)]);
    hall.send("POST", "/write", "hall/b value=2\nyard/b value=2").refused(403, "yard/b");
    let mut device = Device::connect(gateway.mqtt_address(), Some(("hall", "hall-secret"))).unwrap();
    device.publish("hall/c", 3);
    device.post("hall/d", json!({"sensor": "yard/d", "value": 4}));
    device.receive();
    assert_eq!(gateway.with_token("read-secret").values("latest"), table([("hall/a", 1.0), ("hall/c", 3.0)]));
}

#[test]
fn wrong_tokens_are_throttled_and_right_ones_still_work() {
    let gateway = locked("");
    let statuses = Vec::from_iter((0..11).map(|n| gateway.with_token(&format!("wrong-{n}")).get("latest").status));
    assert_eq!((statuses[0], statuses[10]), (401, 429));
    assert!(Device::connect(gateway.mqtt_address(), Some(("ingest", "wrong"))).is_err());
    gateway.with_token("read-secret").get("latest").ok();
}

#[test]
fn no_secret_reaches_the_log_the_answers_the_disk_or_a_backup() {
    let mut gateway =
        Gateway::new(&(token("ingest", "ingest") + &token("admin", "admin").replace("admin-secret", "${WORD}")));
    gateway.set_variable("WORD", "admin-secret");
    gateway.set_variable("MILLRACE_LOG", "trace");
    gateway.start();
    let admin = gateway.with_token("admin-secret");
    let mut seen = gateway.send("POST", "/write?p=ingest-secret", "a value=1\nbroken").body;
    seen.extend(gateway.with_token("mistyped-secret").get("latest").body);
    Device::connect(gateway.mqtt_address(), Some(("ingest", "ingest-secret"))).unwrap().publish("a", "broken");
    assert!(Device::connect(gateway.mqtt_address(), Some(("ingest", "mistyped-secret"))).is_err());
    gateway.configure(&token("admin", "admin").replace("secret =", "secert ="));
    seen.extend(admin.send("POST", "reload", []).body);
    ["sources", "events", "/metrics", "/healthz"].iter().for_each(|target| seen.extend(admin.get(target).body));
    millrace(&["backup", &gateway.path("backup"), "--url", &gateway.url, "--token", "admin-secret"]).succeeded();
    gateway.stop();
    let files =
        contents(gateway.path("data")).into_iter().chain(["backup", "log"].map(|name| gateway.path(name).into()));
    seen.extend(files.filter(|path| path.is_file()).flat_map(|file| fs::read(file).unwrap()));
    assert_eq!(memchr::memmem::find(&seen, b"-secret"), None);
}

#[test]
fn without_tokens_a_foreign_page_or_host_is_refused() {
    let gateway = Gateway::run("[http]\nhosts = ['edge.local']\n");
    gateway
        .with_header("Origin", "http://other.example")
        .send("POST", "/write", "a value=1")
        .refused(403, "other.example");
    gateway.with_header("Host", "other.example").get("latest").refused(403, "other.example");
    assert_eq!(gateway.with_header("Origin", &gateway.url).send("POST", "/write", "b value=2").status, 204);
    assert_eq!(gateway.with_header("Host", "edge.local:8080").values("latest"), table([("b", 2.0)]));
}
