//! Fragments add to the config while the gateway runs, and reach nothing of the machine's.

use std::fs;

use millrace_tests::{Gateway, millrace, wait_for};
use serde_json::{Value, json};

use crate::{HOT, column, token};

const MAP: &str = "[[mqtt.map]]\ntopic = 'raw/{id}'\nsensor = '{id}/temp'\nvalue = '/t'\nscale = 0.1\n";

fn parts(gateway: &millrace_tests::Client, section: &str) -> Vec<Value> {
    let mut parts = gateway.get("config").ok()["parts"].as_array().unwrap().clone();
    parts.retain(|part| part["section"] == section);
    parts
}

#[test]
fn a_fragment_is_in_force_at_once_and_its_alert_stands_through_a_crash() {
    let mut gateway = Gateway::run("");
    let text = format!("{MAP}{HOT}");
    gateway.send("PUT", "config/oven?dry_run=true", &text).ok();
    gateway.get("config/oven").refused(404, "oven");
    let offset = gateway.send("PUT", "config/oven?replaces=0&comment=why", &text).ok()["offset"].clone();
    gateway.send("PUT", "config/oven?replaces=0", "").refused(409, "already");
    gateway.send("DELETE", "config/oven?replaces=999", []).refused(409, "changed");
    gateway.device().publish("raw/a", json!({"t": 900}));
    let raised = gateway.rows("alerts");
    assert_eq!(column(&raised, "sensor"), json!(["a/temp"]));

    gateway.start();
    assert_eq!(gateway.get("config/oven").text(), text);
    let standing = gateway.rows("alerts");
    assert_eq!((column(&standing, "id"), column(&standing, "active")), (column(&raised, "id"), json!([true])));
    gateway.device().publish("raw/b", json!({"t": 200}));
    gateway.send("DELETE", &format!("config/oven?replaces={offset}"), []).ok();
    gateway.device().publish("raw/c", json!({"t": 900}));
    assert_eq!(Vec::from_iter(gateway.values("latest").into_keys()), ["a/temp", "b/temp", "raw/c/t"]);
    assert_eq!(column(&gateway.rows("audit"), "comment"), json!(["why", null]));
    gateway.send("DELETE", "config/oven", []).refused(404, "oven");
}

#[test]
fn a_mistake_is_shown_in_the_fragment_and_nothing_of_the_machine_is_reached() {
    let gateway = Gateway::run(HOT);
    let profile = gateway.path("profile.toml");
    fs::write(&profile, "points = [{ name = 'x', ref = '40001' }]").unwrap();
    let link = |url: &str, keys: &str| format!("[[modbus]]\nurl = '{url}'\n[[modbus.device]]\nname = 'd'\n{keys}\n");
    let server = |keys: &str| format!("[[opcua]]\nname = 'p'\nbrowse = ['Objects']\n{keys}\n");
    let later = HOT.replace("hot", "later");
    gateway.send("PUT", "config/z", &later).ok();
    for (text, naming) in [
        (format!("\n{HOT}"), "config/x:3:"),
        (later, "two rules are named"),
        (HOT.replace("above", "abve"), "did you mean `above`"),
        (HOT.replace("hot", "${HOME}"), "no environment variable"),
        (token("a", "admin"), "unknown key `token`"),
        (format!("include = ['{profile}']"), "unknown key `include`"),
        ("[mqtt]\nlisten = false".to_owned(), "unknown key `listen`"),
        (link("tcp://127.0.0.1:0", &format!("profile = '{profile}'")), "reads no file"),
        (link(&format!("rtu://{profile}"), "profile = 'banner-qm30vt2'"), "no serial port"),
        (server("username = 'u'\npassword = 'hunter22'"), "config/x:5:"),
        (server(&format!("trust = ['{profile}']")), "only a config file"),
        (server("connection = 'nobody'"), "nobody"),
        ("#".repeat(300_000), "256KiB"),
    ] {
        let reply = gateway.send("PUT", "config/x", &text);
        reply.refused(422, naming);
        assert!(!reply.text().contains("hunter22"));
    }
    gateway.send("PUT", "config/a%20b", "").refused(422, "name");
    let probe = json!({"url": format!("rtu://{profile}"), "ref": "40001"});
    gateway.post("probe/modbus", &probe).refused(400, "no serial port");
    assert_eq!(gateway.get("config").ok()["fragments"].as_array().unwrap().len(), 1);
}

#[test]
fn a_fragment_shares_a_bus_a_profile_and_a_login_with_the_file() {
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = peer.local_addr().unwrap();
    let link = |name: &str| {
        format!("[[modbus]]\nurl = 'rtu+tcp://{address}'\n[[modbus.device]]\nname = '{name}'\nprofile = 'p.toml'\n")
    };
    let server = |name: &str, keys: &str| format!("[[opcua]]\nname = '{name}'\nbrowse = ['Objects']\n{keys}\n");
    let url = format!("url = 'opc.tcp://{address}'");
    let login = format!("{url}\nsecurity = 'Basic256Sha256'\nusername = 'u'\npassword = 'hunter22'");
    let mut gateway = Gateway::new(&(link("one") + &server("plc", &login)));
    fs::write(gateway.path("p.toml"), "points = [{ name = 'x', ref = '40001' }]").unwrap();
    gateway.start();
    gateway.send("PUT", "config/x", format!("\n{}", link("one"))).refused(422, "config/x:5:");
    gateway.send("PUT", "config/x", server("more", &format!("connection = 'plc'\n{url}"))).refused(422, "leave those");
    gateway.send("PUT", "config/x", link("two") + &server("more", "connection = 'plc'")).ok();
    wait_for("both to run", || {
        let names = column(&gateway.rows("sources"), "name");
        ["two", "more"].iter().all(|name| names.as_array().unwrap().contains(&json!(name))).then_some(())
    });
    gateway
        .post("probe/modbus", &json!({"url": format!("rtu+tcp://{address}"), "ref": "40001"}))
        .refused(409, "master");
    assert!(!gateway.get("config").text().contains("hunter22"));
}

#[test]
fn a_fragment_that_a_later_file_contradicts_is_disabled_and_raises_an_alert() {
    let watch = "[[rule]]\nname = 'watch'\nmatch = '*'\nkind = 'source'\n";
    let mut gateway = Gateway::run(watch);
    gateway.send("PUT", "config/a", format!("{MAP}{HOT}")).ok();
    gateway.send("PUT", "config/b", HOT.replace("hot", "warm")).ok();
    gateway.configure(&format!("{watch}{HOT}"));
    gateway.start();
    assert_eq!(column(&parts(&gateway, "rule"), "origin"), json!(["file", "file", "fragment"]));
    assert!(parts(&gateway, "mqtt.map").is_empty());
    let is_raised = || gateway.rows("alerts").iter().any(|row| row["sensor"] == "config/a" && row["active"] == true);
    wait_for("the alert", || is_raised().then_some(()));
    millrace(&["check", "--url", &gateway.url]).failed(1, "two rules are named");

    gateway.configure(watch);
    gateway.send("POST", "reload", []).ok();
    assert_eq!(column(&parts(&gateway, "rule"), "source").as_array().unwrap()[1..], ["a", "b"]);
    wait_for("the alert to clear", || (!is_raised()).then_some(()));
}

#[test]
fn the_config_in_force_says_where_each_part_came_from_and_shows_no_secret() {
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hook = format!("url = 'http://me:hunter22@{}/hunter22?k=hunter22'", peer.local_addr().unwrap());
    let tokens = token("admin", "admin") + &token("eve", "engineer");
    let mut gateway = Gateway::new(&format!(
        "include = ['more.toml']\n{tokens}[[notify]]\n{hook}\nheaders = {{ name = 'hunter22' }}"
    ));
    fs::write(gateway.path("more.toml"), format!("\n{HOT}")).unwrap();
    gateway.start();
    let admin = gateway.with_token("admin-secret");
    admin.send("PUT", "config/oven", MAP).ok();
    admin.send("PUT", "rules/hot/override?sensor=a/temp", r#"{"above": 99}"#).ok();
    for (method, target) in [("GET", "config"), ("PUT", "config/x"), ("POST", "probe/modbus"), ("POST", "probe/mqtt")] {
        gateway.with_token("eve-secret").send(method, target, []).refused(403, "admin");
    }
    let rule = &parts(&admin, "rule")[0];
    assert_eq!(json!([rule["origin"], rule["line"], rule["settings"]["above"]]), json!(["include", 2, 80]));
    let shown = millrace(&["check", "--url", &gateway.url, "--token", "admin-secret"]).succeeded();
    for words in
        ["more.toml:2\n[[rule]]", "# fragment oven:1, by admin", "# override hot", "above = 99", "# flag --http"]
    {
        assert!(shown.contains(words), "{shown}");
    }
    let offline = millrace(&["check", "--config", &gateway.path("millrace.toml"), "--show"]).succeeded();
    for text in [shown, offline, admin.get("config").text()] {
        assert!(text.contains("eve") && !text.contains("hunter22") && !text.contains("-secret"), "{text}");
    }
}

#[test]
fn a_preview_shows_what_the_latest_payload_would_give_and_stores_nothing() {
    let gateway = Gateway::run("");
    gateway.post("probe/mqtt", &json!({"topic": "raw/a"})).refused(404, "nothing has arrived");
    gateway.device().publish("raw/a", json!({"t": 415, "lot": "A7"}));
    let preview = |toml: &str| gateway.post("probe/mqtt", &json!({"topic": "raw/a", "toml": toml}));
    let readings = |toml: &str| preview(toml).ok()["readings"].as_array().unwrap().clone();
    assert_eq!(column(&readings(MAP), "value"), json!([41.5]));
    assert!(readings("").iter().any(|row| row["text"] == "A7" && row["remark"].is_string()));
    preview(&MAP.replace("scale", "scael")).refused(422, "`scale`");
    assert_eq!(gateway.values("latest").len(), 1);
}
