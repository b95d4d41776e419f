//! Wrong clocks, on the gateway and on devices. `gateway/src/derive/tests/scripts` has the fine points.

use std::time::Instant;

use millrace_tests::{Gateway, START, wait_for};
use serde_json::json;

use crate::{HOT, column};

#[test]
fn a_device_whose_clock_is_set_back_is_blind_and_then_judged_again() {
    let gateway = Gateway::run(HOT);
    gateway.write(&[("a/temp", 3600, 20.0)]);
    gateway.write(&[("a/temp", -20, 90.0)]);
    gateway.write(&[("a/temp", -30, 90.0)]);
    assert_eq!(column(&gateway.rows("rules"), "state"), json!(["blind"]));
    assert!(gateway.rows("alerts").is_empty());

    let began = Instant::now();
    wait_for("the alert", || {
        let time = START * 1000 + began.elapsed().as_millis() as i64;
        gateway.post("readings", &json!({"sensor": "a/temp", "time": time, "value": 90})).ok();
        gateway.rows("alerts").pop()
    });
    assert_eq!(column(&gateway.rows("rules"), "state"), json!(["judging"]));
}

#[test]
fn one_time_far_ahead_hides_no_later_reading() {
    let gateway = Gateway::run(HOT);
    gateway.write(&[("a/temp", 0, 20.0)]);
    gateway.post("readings", &json!({"sensor": "a/temp", "time": "2200-01-01T00:00:00Z", "value": 20})).ok();
    gateway.write(&[("a/temp", 2, 90.0)]);
    assert_eq!(column(&gateway.rows("alerts"), "value"), json!([90.0]));
}
