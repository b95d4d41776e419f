//! Uplinks, toward a server that the test plays and toward another gateway.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_tests::{Gateway, Request, START, serve_http, wait_for};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{HOT, table, token};

/// From a request's body to its answer's status, with any headers, and its body.
type Judge = fn(&str) -> (&'static str, &'static str);

const TAKES_ALL: Judge = |_| ("204 No Content", "");

struct Seen {
    judge: Judge,
    /// Of the requests that were taken.
    lines: Vec<String>,
    refusals: Vec<Instant>,
}

/// An Influx write route.
struct Receiver {
    url: String,
    seen: Arc<Mutex<Seen>>,
}

impl Receiver {
    fn start(judge: Judge) -> Receiver {
        let seen = Arc::new(Mutex::new(Seen { judge, lines: Vec::new(), refusals: Vec::new() }));
        let shared = seen.clone();
        let server = serve_http(move |request| answer(request, &mut shared.lock()));
        Receiver { url: format!("{server}/write?db=plant"), seen }
    }

    fn config(&self, more: &str) -> String {
        uplink(&self.url, more)
    }

    fn wait_for_lines(&self, count: usize) -> Vec<String> {
        wait_for("the lines", || Some(self.seen.lock().lines.clone()).filter(|lines| lines.len() >= count))
    }

    fn wait_for_refusals(&self, count: usize) -> Vec<Instant> {
        wait_for("more tries", || Some(self.seen.lock().refusals.clone()).filter(|times| times.len() >= count))
    }
}

fn answer(request: Request, seen: &mut Seen) -> (String, String) {
    let text = match request.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        true => std::io::read_to_string(flate2::read::GzDecoder::new(&request.body[..])).unwrap(),
        false => String::from_utf8(request.body).unwrap(),
    };
    let (status, reply) = (seen.judge)(&text);
    match status.starts_with('2') {
        true => seen.lines.extend(text.lines().map(str::to_owned)),
        false => seen.refusals.push(Instant::now()),
    }
    (status.to_owned(), reply.to_owned())
}

fn uplink(url: &str, more: &str) -> String {
    format!("[[uplink]]\nname = 'up'\nurl = '{url}'\n{more}\n")
}

fn line(sensor: &str, at: i64) -> String {
    format!("{sensor} value={at}.0 {}000000000", START + at)
}

fn write(gateway: &Gateway, sensor: &str, times: std::ops::Range<i64>) -> Vec<String> {
    gateway.write(&Vec::from_iter(times.clone().map(|at| (sensor, at, at as f64))));
    times.map(|at| line(sensor, at)).collect()
}

fn source_when(gateway: &Gateway, wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for("the uplink", || gateway.rows("sources").into_iter().find(|row| row["kind"] == "uplink" && wanted(row)))
}

fn caught_up(gateway: &Gateway) -> Value {
    let newest = gateway.get("latest").ok()["offset"].clone();
    source_when(gateway, |source| source["counters"]["offset"] == newest)
}

#[test]
fn the_cursor_moves_only_on_an_acknowledgement_and_outlives_a_crash_and_a_rebuild() {
    let receiver = Receiver::start(TAKES_ALL);
    let mut gateway = Gateway::run(&receiver.config(""));
    let mut expected = write(&gateway, "a", 0..100);
    caught_up(&gateway);
    gateway.stop();
    millrace_tests::millrace(&["rebuild", "--data-dir", &gateway.path("data")]).succeeded();

    receiver.seen.lock().judge = |_| ("503 Service Unavailable", "mending");
    gateway.start();
    expected.extend(write(&gateway, "a", 100..7000));
    let source = source_when(&gateway, |source| source["state"] == "down" && source["counters"]["lag"] == 6900);
    assert!(source["last_error"].as_str().unwrap().contains("mending"));
    assert!(gateway.get("/metrics").text().lines().any(|line| line.contains("lag") && line.contains(" 6900")));
    gateway.kill();

    receiver.seen.lock().judge = TAKES_ALL;
    gateway.start();
    caught_up(&gateway);
    assert!(receiver.wait_for_lines(7000) == expected, "each once, in order");
}

#[test]
fn a_restored_gateway_goes_on_from_its_cursors() {
    for start in ["oldest", "now"] {
        let receiver = Receiver::start(TAKES_ALL);
        let mut gateway = Gateway::run(&receiver.config(&format!("start = '{start}'")));
        caught_up(&gateway);
        let mut expected = write(&gateway, "a", 0..100);
        caught_up(&gateway);
        gateway.stop();
        receiver.seen.lock().judge = |_| ("503 Service Unavailable", "");
        gateway.start();
        expected.extend(write(&gateway, "a", 100..150));

        let (backup, data) = (gateway.path("backup.tar"), gateway.path("data"));
        millrace_tests::millrace(&["backup", &backup, "--url", &gateway.url]).succeeded();
        gateway.stop();
        std::fs::remove_dir_all(&data).unwrap();
        millrace_tests::millrace(&["restore", &backup, "--data-dir", &data]).succeeded();
        receiver.seen.lock().judge = TAKES_ALL;
        gateway.start();
        expected.extend(write(&gateway, "a", 150..160));
        caught_up(&gateway);
        assert!(receiver.seen.lock().lines == expected, "each once, in order, with start = {start}");
    }
}

#[test]
fn a_record_refused_for_good_is_set_aside_alone() {
    let receiver = Receiver::start(|body| match body {
        _ if body.lines().count() > 30 => ("413 Content Too Large", ""),
        _ if body.contains("value=13.0") => ("400 Bad Request", r#"{"error":"unlucky"}"#),
        _ => TAKES_ALL(body),
    });
    let gateway = Gateway::run(&receiver.config(""));
    let mut expected = write(&gateway, "a", 0..100);
    let refused = expected.remove(13);
    let source = caught_up(&gateway);
    assert_eq!((receiver.wait_for_lines(99), &source["counters"]["set_aside"]), (expected, &json!(1)));
    let listed = &source["rejected_payloads"][0];
    assert!(listed["payload"] == refused + "\n" && listed["reason"].as_str().unwrap().ends_with("unlucky"), "{listed}");
}

#[test]
fn a_wrong_password_or_url_skips_nothing() {
    let judges: [Judge; 3] =
        [|_| ("401 Unauthorized", ""), |_| ("404 Not Found", ""), |_| ("400 Bad Request", "database is required")];
    for judge in judges {
        let receiver = Receiver::start(judge);
        let gateway = Gateway::run(&receiver.config("username = 'me'\npassword = 'hush-hush'"));
        let expected = write(&gateway, "a", 0..10);
        let source = source_when(&gateway, |source| source["state"] == "down");
        assert!(!format!("{source}{}", gateway.log()).contains("hush"));
        receiver.seen.lock().judge = TAKES_ALL;
        assert_eq!(receiver.wait_for_lines(10), expected);
    }
}

#[test]
fn retry_after_is_honoured() {
    let receiver = Receiver::start(|_| ("429 Too Many Requests\r\nretry-after: 2", ""));
    let gateway = Gateway::run(&receiver.config(""));
    write(&gateway, "a", 0..1);
    let tries = receiver.wait_for_refusals(2);
    assert!(tries[1] - tries[0] >= Duration::from_secs(2));
}

#[test]
fn the_cap_holds_a_backlog_back() {
    let receiver = Receiver::start(TAKES_ALL);
    let gateway = Gateway::run(&receiver.config("bytes_per_second = '1kB'"));
    let started = Instant::now();
    write(&gateway, "a", 0..250);
    let counters = &caught_up(&gateway)["counters"];
    let (bytes, seconds) = (counters["bytes"].as_f64().unwrap(), started.elapsed().as_secs_f64());
    assert!(bytes > 2000.0 && bytes <= 1000.0 * (seconds + 1.0), "{bytes} bytes in {seconds} s");
}

#[test]
fn a_metered_link_gets_only_alerts_and_the_hourly_rows_that_changed() {
    let receiver = Receiver::start(TAKES_ALL);
    let choice = "kinds = ['hourly', 'alert']\nsensors = ['a/*']\nhourly_interval = '10ms'";
    let gateway = Gateway::run(&(receiver.config(choice) + HOT));
    gateway.write(&[("a/temp", 0, 1.0), ("a/temp", 3600, 2.0), ("b/temp", 0, 99.0)]);
    let row = |fields: &str, hour: i64| format!("a/temp/hourly {fields} {}000000000", START + 3600 * hour);
    let first = [row("max=1.0,min=1.0,mean=1.0,count=1i", 0), row("max=2.0,min=2.0,mean=2.0,count=1i", 1)];
    assert_eq!(receiver.wait_for_lines(2), first);
    gateway.write(&[("a/temp", 3601, 90.0)]);
    let mut later = receiver.wait_for_lines(4).split_off(2);
    later.sort();
    assert_eq!((later.len(), &later[0]), (2, &row("max=90.0,min=2.0,mean=46.0,count=2i", 1)));
    assert!(later[1].starts_with("millrace_alert,rule=hot,sensor=a/temp,severity=warning,transition=raised id="));
}

#[test]
fn samples_go_only_when_asked_for_and_history_only_unless_it_starts_now() {
    let (plain, full) = (Receiver::start(TAKES_ALL), Receiver::start(TAKES_ALL));
    let mut gateway = Gateway::run(&plain.config("sensors = ['v']"));
    write(&gateway, "v", 0..1);
    caught_up(&gateway);
    gateway.stop();
    let more = "sensors = ['v']\nkinds = ['reading', 'waveform']\nstart = 'now'";
    gateway.configure(&(plain.config("sensors = ['v']") + &full.config(more).replace("'up'", "'full'")));
    gateway.start();
    source_when(&gateway, |source| source["name"] == "full" && source["counters"]["lag"] == 0);
    let block = json!({"sensor": "v", "time": START + 1, "sample_rate_hz": 1, "scale": 0.5, "samples": [2, 4]});
    gateway.post("readings", &block).ok();
    let (peak, mut lines) = (format!("v value=2.0 {}000000000", START + 1), full.wait_for_lines(3));
    lines.sort();
    assert_eq!(lines, [peak.clone(), line("v/samples", 1), line("v/samples", 2)]);
    assert_eq!(plain.wait_for_lines(2), [line("v", 0), peak]);
}

#[test]
fn a_gateway_is_anothers_upstream_over_http_and_over_mqtt() {
    let ignore = "[mqtt]\nignore = ['site/status/#']\n";
    let upstream = Gateway::run(&format!("{ignore}{}{}", token("edge", "ingest"), token("me", "read")));
    let (login, reader) = ("username = 'edge'\npassword = 'edge-secret'", upstream.with_token("me-secret"));
    let http = uplink(&format!("{}/write", upstream.url), "token = 'edge-secret'\nsensor_prefix = 'http/'");
    let mqtt = uplink(&format!("mqtt://{}/site", upstream.mqtt_address()), &format!("{login}\nkinds = ['reading']"));
    let gateway = Gateway::run(&(http + &mqtt.replace("'up'", "'mqtt'")));
    for _ in 0..2 {
        write(&gateway, "Öl 1,L1+L2", 0..3000);
    }
    let expected = table([("http/Öl 1,L1+L2", 2999.0), ("Öl 1,L1+L2", 2999.0)]);
    wait_for("both copies", || (reader.values("latest") == expected).then_some(()));
    assert_eq!(crate::column(&reader.rows("hourly"), "count"), json!([3000, 3000]));
    gateway.device().publish("broken", "NaN");
    let row = wait_for("the bad reading", || reader.rows("latest?sensor=broken").pop());
    assert_eq!(row["quality"], "bad");
}
