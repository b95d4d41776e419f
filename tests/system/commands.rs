//! Starting, refusing to start, and what the service manager hears.

use std::os::unix::net::UnixDatagram;

use millrace_tests::{Gateway, PATIENCE, millrace, wait_for};

use crate::HOT;

const ANY: &str = "127.0.0.1:0";

#[test]
fn check_and_run_show_every_mistake_and_exit_2() {
    let folder = Gateway::new(&format!("{}[store]\nreadings_size = '1MiB'\n", HOT.replace("above", "abve")));
    for command in ["check", "run"] {
        for naming in ["millrace.toml:5:1", "`abve`; did you mean `above`?", "millrace.toml:8:", "16MiB"] {
            millrace(&[command, "--config", &folder.path("millrace.toml")]).failed(2, naming);
        }
    }
    millrace(&["check", "--config", &folder.path("missing.toml")]).failed(2, "missing.toml");
    millrace(&["run", "--http", "nowhere"]).failed(2, "nowhere");
}

#[test]
fn the_shipped_config_is_valid() {
    millrace(&["check", "--config", concat!(env!("CARGO_MANIFEST_DIR"), "/../config/millrace.toml")]).succeeded();
}

#[test]
fn a_port_or_a_folder_in_use_is_named() {
    let gateway = Gateway::run("");
    let (http, mqtt) = (gateway.url.replace("http://", ""), gateway.mqtt_address().to_string());
    let (held, free) = (gateway.path("data"), gateway.path("other"));
    let run =
        |data: &str, http: &str, mqtt: &str| millrace(&["run", "--data-dir", data, "--http", http, "--mqtt", mqtt]);
    run(&free, &http, ANY).failed(1, &format!("{http}: the port is already in use"));
    run(&free, ANY, &mqtt).failed(1, &format!("{mqtt}: the port is already in use"));
    run(&held, ANY, ANY).failed(1, "another");
    for command in ["verify", "rebuild"] {
        millrace(&[command, "--data-dir", &held]).failed(1, "another");
        millrace(&[command, "--data-dir", &gateway.path("nothing")]).failed(1, "nothing");
    }
    gateway.write(&[("a", 0, 1.0)]);
}

#[test]
fn a_command_without_its_token_says_how_to_give_one() {
    let gateway = Gateway::run(&crate::token("admin", "admin"));
    millrace(&["backup", &gateway.path("backup"), "--url", &gateway.url]).failed(1, "MILLRACE_TOKEN");
    assert!(!std::fs::exists(gateway.path("backup")).unwrap());
}

#[test]
fn the_service_manager_hears_of_readiness_progress_and_the_stop() {
    let mut gateway = Gateway::new("");
    let manager = UnixDatagram::bind(gateway.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    gateway.set_variable("NOTIFY_SOCKET", &gateway.path("notify"));
    gateway.set_variable("WATCHDOG_USEC", "400000");
    let hear = |word: &str| {
        let mut datagram = [0; 256];
        wait_for(word, || {
            let length = manager.recv(&mut datagram).unwrap();
            String::from_utf8_lossy(&datagram[..length]).contains(word).then_some(())
        });
    };
    gateway.start();
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hear);
    std::thread::scope(|scope| {
        scope.spawn(|| hear("STOPPING=1"));
        gateway.stop();
    });
}
