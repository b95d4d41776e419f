//! Webhooks and the heartbeat, against a receiver on this machine.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, mpsc};

use millrace_tests::{Gateway, PATIENCE, Request, millrace, serve_http, wait_for};
use serde_json::{Value, json};

const RULES: &str = "rule = [
    { name = 'warm', match = '*/oil', kind = 'threshold', above = 80, severity = 'info' },
    { name = 'hot', match = '*/temp', kind = 'threshold', above = 80, severity = 'critical' },
]\n";

struct Receiver {
    url: String,
    /// What it answers with.
    status: Arc<AtomicU16>,
    /// Each with the status that it got.
    requests: mpsc::Receiver<(Request, u16)>,
}

impl Receiver {
    fn start(status: u16) -> Receiver {
        let (sender, requests) = mpsc::channel();
        let status = Arc::new(AtomicU16::new(status));
        let current_status = status.clone();
        let url = serve_http(move |request| {
            let answered = current_status.load(Ordering::SeqCst);
            let _ = sender.send((request, answered));
            (format!("{answered} X"), String::new())
        });
        Receiver { url, status, requests }
    }

    #[track_caller]
    fn next(&self) -> Request {
        self.requests.recv_timeout(PATIENCE).expect("a request").0
    }

    /// The next body that it accepts and that is `wanted`. Others are passed over.
    #[track_caller]
    fn next_where(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for("a notification", || {
            let accepted = self.requests.try_iter().filter(|(_, status)| *status == 200);
            accepted.map(|(request, _)| serde_json::from_slice(&request.body).unwrap()).find(&wanted)
        })
    }

    #[track_caller]
    fn next_accepted(&self) -> Value {
        self.next_where(|_| true)
    }
}

fn notifier(gateway: &Gateway) -> Value {
    gateway.rows("sources").into_iter().find(|source| source["kind"] == "notifier").unwrap()
}

#[test]
fn notifications_outlast_an_outage_and_a_crash_in_order() {
    let receiver = Receiver::start(503);
    let mut gateway =
        Gateway::run(&format!("{RULES}[[notify]]\nurl = '{}/hush'\nmin_severity = 'warning'", receiver.url));
    gateway.write(&[("a/oil", 0, 90.0), ("a/temp", 0, 90.0), ("a/temp", 1, 70.0)]);
    assert_eq!([receiver.next().line, receiver.next().line], ["POST /hush HTTP/1.1"; 2]);
    let source = notifier(&gateway).to_string();
    assert!(source.contains("503") && !source.contains("hush") && !gateway.log().contains("hush"), "{source}");

    gateway.kill();
    receiver.status.store(200, Ordering::SeqCst);
    gateway.start();
    let raised = receiver.next_accepted();
    assert_eq!(raised["summary"], "[critical] hot on a/temp: 90, above the limit of 80");
    let cleared = receiver.next_where(|body| body["offset"].as_u64() > raised["offset"].as_u64());
    assert_eq!(cleared["transition"], "cleared");

    // What a shelved alert does is not sent, and a clean restart does not go back to the start.
    gateway.stop();
    gateway.start();
    gateway.post(&format!("alerts/{}/shelve", raised["id"]), &json!({"for": "1h", "comment": "known"})).ok();
    gateway.write(&[("a/temp", 2, 90.0), ("b/temp", 2, 90.0)]);
    let shelved = receiver.next_where(|body| *body != cleared);
    assert_eq!(shelved["summary"], "[shelved by 127.0.0.1] hot on a/temp: known");
    assert_eq!(receiver.next_accepted()["sensor"], "b/temp");
}

#[test]
fn a_reminder_repeats_until_the_alert_is_acknowledged() {
    let receiver = Receiver::start(200);
    let mut gateway = Gateway::run(&format!("{RULES}[[notify]]\nurl = '{}'\nrepeat = '1s'", receiver.url));
    gateway.write(&[("a/temp", 0, 90.0)]);
    let until = |transition: &str| receiver.next_where(|body| body["transition"] == transition);
    let id = until("reminder")["id"].clone();
    gateway.start();
    until("reminder");
    gateway.post(&format!("alerts/{id}/ack"), &json!({})).ok();
    until("acknowledged");
    // A later alert's reminders mark the time in which the first one's would have come.
    gateway.write(&[("b/temp", 0, 90.0)]);
    for _ in 0..2 {
        assert_eq!(until("reminder")["sensor"], "b/temp");
    }
}

#[test]
fn a_message_that_is_always_refused_does_not_block_the_next() {
    let receiver = Receiver::start(400);
    let gateway = Gateway::run(&format!("{RULES}[[notify]]\nurl = '{}'", receiver.url));
    gateway.write(&[("a/temp", 0, 90.0)]);
    wait_for("it to be given up", || (notifier(&gateway)["counters"]["given_up"] == 1).then_some(()));
    receiver.status.store(200, Ordering::SeqCst);
    gateway.write(&[("b/temp", 0, 90.0)]);
    assert_eq!(receiver.next_accepted()["sensor"], "b/temp");
}

#[test]
fn the_lag_of_a_failing_notifier_goes_on_rising() {
    let receiver = Receiver::start(503);
    let gateway = Gateway::run(&format!("{RULES}[[notify]]\nurl = '{}'", receiver.url));
    gateway.write(&[("a/temp", 0, 90.0)]);
    receiver.next();
    gateway.write(&Vec::from_iter((0..50).map(|at| ("b", at, 1.0))));
    wait_for("the lag", || notifier(&gateway)["counters"]["lag"].as_u64().filter(|lag| *lag > 50));
    receiver.status.store(200, Ordering::SeqCst);
    wait_for("no lag", || (notifier(&gateway)["counters"]["lag"] == 0).then_some(()));
}

#[test]
fn a_group_outlives_a_crash_and_is_halved_where_it_is_too_long() {
    let (sender, bodies) = mpsc::channel();
    let url = serve_http(move |request| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        let is_taken = body["alerts"].as_array().unwrap().len() <= 10 && sender.send(body).is_ok();
        (if is_taken { "200 OK" } else { "413 Too Large" }.to_owned(), String::new())
    });
    let config = |wait: &str| format!("{RULES}[[notify]]\nurl = '{url}'\ngroup_wait = '{wait}'");
    let mut gateway = Gateway::run(&config("1h"));
    let sensors = Vec::from_iter((0..20).map(|number| format!("{number}/temp")));
    for sensor in &sensors {
        gateway.write(&[(sensor, 0, 90.0)]);
    }
    gateway.stop();
    gateway.start();
    gateway.kill();
    gateway.configure(&config("10ms"));
    gateway.start();
    for half in sensors.chunks(10) {
        let body = bodies.recv_timeout(PATIENCE).unwrap();
        assert_eq!(crate::column(body["alerts"].as_array().unwrap(), "sensor"), json!(half));
        assert!(body["summary"].as_str().unwrap().ends_with("(and 9 more)"), "{body}");
    }
}

#[test]
fn an_escalation_outlives_a_stop_and_a_crash_and_comes_once() {
    let receiver = Receiver::start(200);
    let config = |after: &str| format!("{RULES}[[notify]]\nurl = '{}'\nafter = '{after}'", receiver.url);
    let mut gateway = Gateway::run(&config("1h"));
    gateway.write(&[("seen/temp", 0, 90.0), ("missed/temp", 0, 90.0)]);
    let acknowledge = |gateway: &Gateway, sensor: &str| {
        let id = &gateway.rows(&format!("alerts?sensor={sensor}"))[0]["id"];
        gateway.post(&format!("alerts/{id}/ack"), &json!({})).ok();
    };
    acknowledge(&gateway, "seen/temp");
    wait_for("all to be read", || (notifier(&gateway)["counters"]["lag"] == 0).then_some(()));
    gateway.stop();
    gateway.start();
    gateway.kill();
    gateway.configure(&config("10ms"));
    gateway.start();
    let next = || {
        let body = receiver.next_accepted();
        json!([body["transition"], body["sensor"]])
    };
    assert_eq!(next(), json!(["escalated", "missed/temp"]));
    wait_for("its delivery", || (notifier(&gateway)["counters"]["messages"] == 1).then_some(()));

    gateway.stop();
    gateway.start();
    acknowledge(&gateway, "missed/temp");
    assert_eq!(next(), json!(["acknowledged", "missed/temp"]));
}

#[test]
fn a_test_message_passes_the_filters_and_its_failure_is_told() {
    let receiver = Receiver::start(200);
    let keys = "name = 'boss'\nmin_severity = 'critical'\nmatch = 'a/*'\nafter = '1h'";
    let gateway = Gateway::run(&format!("[[notify]]\nurl = '{}'\n{keys}", receiver.url));
    let test = |name: &str| millrace(&["test-notify", name, "--url", &gateway.url]);
    assert_eq!(test("boss").succeeded(), "boss: delivered\n");
    assert_eq!(receiver.next_accepted()["transition"], "test");
    receiver.status.store(403, Ordering::SeqCst);
    test("boss").failed(1, "403");
    test("bos").failed(1, "only \"boss\"");
    assert!(gateway.rows("alerts").is_empty());
}

#[test]
fn the_examples_send_a_strange_name_as_text() {
    let sensor = "<!channel> \"ö\" \\ {{id}}/temp";
    let summary = format!("[critical] hot on {sensor}: 90, above the limit of 80");
    for (service, example, pointer) in [
        ("NTFY", include_str!("../../config/examples/notify/ntfy.toml"), None),
        ("SLACK", include_str!("../../config/examples/notify/slack.toml"), Some("/blocks/0/text/text")),
        (
            "TEAMS",
            include_str!("../../config/examples/notify/teams.toml"),
            Some("/attachments/0/content/body/0/inlines/0/text"),
        ),
    ] {
        let (receiver, mut gateway) = (Receiver::start(200), Gateway::new(&format!("{RULES}{example}")));
        gateway.set_variable(&format!("{service}_URL"), &receiver.url);
        gateway.start();
        gateway.write(&[(sensor, 0, 90.0)]);
        let Request { headers, body, .. } = receiver.next();
        let body = String::from_utf8(body).unwrap();
        if let Some(pointer) = pointer {
            assert_eq!(headers["content-type"], "application/json");
            assert_eq!(serde_json::from_str::<Value>(&body).unwrap().pointer(pointer), Some(&json!(summary)));
        } else {
            assert_eq!((&*headers["title"], &body), (sensor, &summary));
        }
    }
}

#[test]
fn the_heartbeat_goes_on_after_a_failure() {
    let receiver = Receiver::start(500);
    let gateway = Gateway::run(&format!("[heartbeat]\nurl = '{}/ping'\ninterval = '1s'", receiver.url));
    assert_eq!(receiver.next().line, "GET /ping HTTP/1.1");
    receiver.status.store(200, Ordering::SeqCst);
    wait_for("a beat to arrive", || (notifier(&gateway)["state"] == "up").then_some(()));
}

#[test]
fn a_wrong_notifier_is_a_config_error() {
    for (keys, naming) in [
        ("url = 'ftp://127.0.0.1/'", "ftp"),
        ("url = 'smtp://127.0.0.1'\nfrom = 'a@b.example'", "needs `to`"),
        (
            "url = 'smtp://127.0.0.1'\nfrom = 'a@b.example'\nto = [\"c@b.example\\r\\nBcc: d@b.example\"]",
            "mail address",
        ),
        ("url = 'smtp://me:word@127.0.0.1'\nfrom = 'a@b.example'\nto = ['c@b.example']\nstarttls = false", "STARTTLS"),
        ("url = 'http://127.0.0.1/'\nto = ['c@b.example']", "only for mail"),
        ("url = 'http://127.0.0.1/'\nafter = '0s'", "longer than 0s"),
        ("url = 'http://127.0.0.1/'\nbody = '\"{{sensr}}\"'", "did you mean sensor"),
        ("url = 'http://127.0.0.1/'\nbody = '{{sensor}} is hot'", "content_type"),
        ("url = 'http://127.0.0.1/'\nheaders = { 'a b' = 'c' }", "a b"),
        ("url = 'http://127.0.0.1/'\n[[notify]]\nurl = 'http://127.0.0.1/'", "name"),
    ] {
        let gateway = Gateway::new(&format!("[[notify]]\n{keys}"));
        millrace(&["check", "--config", &gateway.path("millrace.toml")]).failed(2, naming);
    }
}

#[test]
fn a_dead_link_is_one_alert_that_reaches_whoever_would_have_heard_of_its_sensors() {
    let receiver = Receiver::start(200);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let gateway = Gateway::run(&format!(
        "rule = [{{ name = 'quiet', match = '*', kind = 'stale', after = '400ms', severity = 'critical' }},
                 {{ name = 'link', match = '*', kind = 'source', for = '2s' }}]
         store = {{ sync_interval = '50ms' }}
         notify = [{{ url = '{}', match = 'b/*', min_severity = 'critical' }}]
         [[modbus]]
         url = 'tcp://{closed}'
         device = [{{ name = 'a', points = [{{ name = 'p', ref = '40001' }}] }},
                   {{ name = 'b', unit_id = 2, points = [{{ name = 'p', ref = '40001' }}] }}]",
        receiver.url
    ));
    let sent = receiver.next_accepted();
    assert_eq!((&sent["rule"], &sent["condition"]), (&json!("link"), &json!("down")));
    assert_eq!(sent["stands_for"], json!({"names": ["a", "b", "a/p", "b/p"], "count": 4, "severity": "critical"}));
    assert_eq!(gateway.rows("alerts").len(), 1);

    gateway.post(&format!("alerts/{}/shelve", sent["id"]), &json!({"for": "1h"})).ok();
    receiver.next_where(|sent| sent["sensor"] == "b");
}
