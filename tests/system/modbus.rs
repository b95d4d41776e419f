//! What only the whole program shows of Modbus: its log, `/sources`, and the exit status of its commands.

use std::io::{Read, Write};
use std::net::TcpListener;

use millrace_tests::{Gateway, millrace, wait_for};

/// A converter at the wrong baud rate: it answers every request with noise.
fn noisy_converter() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rtu+tcp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            while socket.read_exact(&mut [0; 8]).and_then(|()| socket.write_all(&[0xA5; 60])).is_ok() {}
        }
    });
    url
}

#[test]
fn noise_is_one_bad_reading_and_does_not_flood_the_log() {
    let device = "device = [{ name = 'd', interval = '1ms', points = [{ name = 'p', ref = '40001' }] }]";
    let link = format!("[[modbus]]\nurl = '{}'\ntimeout = '10ms'\nbackoff_max = '1ms'", noisy_converter());
    let gateway = Gateway::run(&format!("[store]\nsync_interval = '50ms'\n{link}\n{device}"));
    let source = wait_for("eight corrupt replies", || {
        let sources = gateway.rows("sources");
        sources.into_iter().find(|source| source["counters"]["corrupt_replies"].as_u64() >= Some(8))
    });
    assert!(source["name"] == "d" && source["state"] == "down", "{source}");
    let readings = wait_for("the bad reading", || Some(gateway.rows("readings")).filter(|rows| !rows.is_empty()));
    assert!(readings.len() == 1 && readings[0]["quality"] == "bad", "{readings:?}");
    assert!(gateway.log().lines().count() < 30, "{}", gateway.log());
}

#[test]
fn probe_tells_bad_usage_from_a_bad_reply() {
    let url = noisy_converter();
    millrace(&["probe", &url, "--ref", "40000"]).failed(2, "40000");
    millrace(&["probe", &url, "--ref", "40001", "--count", "126"]).failed(2, "125");
    millrace(&["probe", &url, "--ref", "40001", "--unit-id", "0"]).failed(2, "broadcast");
    millrace(&["probe", &url, "--ref", "40001", "--timeout", "100ms"]).failed(1, "ref 40001");
}

#[test]
fn check_lists_the_requests_of_an_example_with_a_profile_file() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/examples/modbus/converter.toml");
    let output = millrace(&["check", "--config", example]).succeeded();
    assert!(output.contains("function 4, input 0-6 (ref 30001-30007), count 7: flow, total, temp"), "{output}");
}

#[test]
fn a_device_that_gives_only_invalid_codes_is_degraded_and_says_why() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        let mut request = [0; 12];
        while socket.read_exact(&mut request).is_ok() {
            let _ = socket.write_all(&[request[0], request[1], 0, 0, 0, 5, request[6], 3, 2, 0xFF, 0xFF]);
        }
    });
    let gateway = Gateway::run(&format!(
        "rule = [{{ name = 'source', match = '*', kind = 'source' }}]\n[[modbus]]\nurl = '{url}'
         device = [{{ name = 'd', interval = '50ms', points = [{{ name = 'p', ref = '40001', invalid = [65535] }}] }}]"
    ));
    let alert = wait_for("the alert", || gateway.rows("alerts").pop());
    assert!(alert["sensor"] == "d" && alert["condition"] == "degraded", "{alert}");
    assert!(alert["message"].as_str().unwrap().contains("invalid code"), "{alert}");
}
