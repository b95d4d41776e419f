//! The agenda on a made-up clock, and the words. Delivery is tested on the whole gateway, in `tests/system/notify.rs`.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::Transition::{Acknowledged, Cleared, Commented, Raised, Shelved, Unshelved};
use millrace_model::{Alert, AlertEvent, BearingFault, Evidence, Severity, StandsFor, Time, TimeZone, Transition};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::agenda::{Agenda, GROUP_NOTICES_MAX, Settled};
use crate::mail::Mailer;
use crate::message::{Dashboard, Message, Notice, Occasion};
use crate::reminders::LastTransition;
use crate::settings::NotifySettings;

fn settings(mut keys: Value) -> NotifySettings {
    keys.as_object_mut().unwrap().entry("url").or_insert(json!("http://127.0.0.1/"));
    serde_json::from_value(keys).unwrap()
}

/// A stream of alert events with a notifier on it, which sends at once and can crash. Times are in seconds.
struct Bench {
    settings: NotifySettings,
    start: Instant,
    now: u64,
    /// With the time at which each was stored. An event's offset is its place, from 1.
    stream: Vec<(u64, Arc<AlertEvent>)>,
    agenda: Agenda,
    saved: Settled,
    messages: Vec<String>,
}

impl Bench {
    fn new(keys: Value) -> Bench {
        let (settings, start) = (settings(keys), Instant::now());
        let agenda = Agenda::new(&settings, 0, start);
        Bench { settings, start, now: 0, stream: Vec::new(), agenda, saved: Settled::default(), messages: Vec::new() }
    }

    fn instant(&self) -> Instant {
        self.start + Duration::from_secs(self.now)
    }

    fn happen(&mut self, transition: Transition, sensor: &str) {
        let offset = self.stream.len() as u64 + 1;
        let earlier = self.stream.iter().rev().map(|(_, event)| &event.alert).find(|alert| alert.sensor == sensor);
        let fresh = Alert { id: offset, sensor: sensor.to_owned(), ..Alert::default() };
        let mut alert = earlier.filter(|alert| alert.is_open()).cloned().unwrap_or(fresh);
        match transition {
            Transition::Raised => (alert.active, alert.acknowledged) = (true, false),
            Transition::Cleared => alert.active = false,
            Transition::Acknowledged => alert.acknowledged = true,
            Transition::Shelved | Transition::Unshelved => alert.shelved = transition == Transition::Shelved,
            _ => {}
        }
        self.stream.push((self.now, Arc::new(AlertEvent { transition, at: Time(0), alert })));
        self.read(offset);
    }

    fn read(&mut self, offset: u64) {
        let (stored, event) = self.stream[offset as usize - 1].clone();
        let now = self.instant();
        self.agenda.follow(LastTransition { offset, event }, Duration::from_secs(self.now - stored), now);
        if self.agenda.is_full() {
            self.send();
        }
        self.saved = self.agenda.settled(offset).unwrap_or(self.saved);
    }

    fn send(&mut self) {
        let word = |notice: &Notice| match notice.occasion {
            Occasion::Transition => format!("{:?} {}", notice.event.transition, notice.event.alert.sensor),
            Occasion::Escalation(_) => format!("Escalated {}", notice.event.alert.sensor),
            _ => format!("Reminder {}", notice.event.alert.sensor),
        };
        let words = Vec::from_iter(self.agenda.gathered().iter().map(word));
        self.agenda.sent(words.len());
        self.messages.push(format!("{}: {}", self.now, words.join(", ")));
    }

    fn run_until(&mut self, end: u64) {
        loop {
            let now = self.instant();
            while self.agenda.advance((now, Time(0))) {
                self.send();
            }
            self.saved = self.agenda.settled(self.stream.len() as u64).unwrap_or(self.saved);
            if self.now == end {
                return;
            }
            self.now += 1;
        }
    }

    fn crash(&mut self) {
        self.agenda = Agenda::new(&self.settings, self.saved.told, self.instant());
        for offset in self.saved.escalated + 1..=self.stream.len() as u64 {
            self.read(offset);
        }
    }
}

/// Plays the script as it is, and then with a crash after each step, which must change nothing.
#[track_caller]
fn check(keys: Value, script: &[(u64, Transition, &str)], expected: &[&str]) {
    for crashes in [false, true] {
        let mut bench = Bench::new(keys.clone());
        for &(at, transition, sensor) in script {
            bench.run_until(at);
            bench.happen(transition, sensor);
            if crashes {
                bench.crash();
            }
        }
        bench.run_until(200);
        assert_eq!(bench.messages, expected, "with crashes: {crashes}");
    }
}

#[test]
fn a_group_closes_its_wait_after_its_first_notice() {
    let script = [(1, Raised, "a"), (20, Raised, "b"), (30, Cleared, "a"), (40, Cleared, "b")];
    check(json!({"group_wait": "30s"}), &script, &["31: Raised a, Raised b, Cleared a", "70: Cleared b"]);
}

#[test]
fn a_full_group_does_not_wait() {
    let mut bench = Bench::new(json!({"group_wait": "30s"}));
    (0..=GROUP_NOTICES_MAX).for_each(|number| bench.happen(Raised, &number.to_string()));
    assert_eq!((bench.messages.len(), bench.saved.told), (1, GROUP_NOTICES_MAX as u64));
    bench.run_until(30);
    assert_eq!(bench.messages[1], format!("30: Raised {GROUP_NOTICES_MAX}"));
}

#[test]
fn only_what_stays_unacknowledged_escalates_and_is_followed_until_it_is() {
    let script = [
        (0, Raised, "missed"),
        (1, Raised, "seen"),
        (2, Acknowledged, "seen"),
        (3, Cleared, "seen"),
        (55, Raised, "later"),
        (65, Commented, "missed"),
        (70, Acknowledged, "missed"),
        (75, Cleared, "missed"),
    ];
    let expected = ["60: Escalated missed", "65: Commented missed", "70: Acknowledged missed", "115: Escalated later"];
    check(json!({"after": "1m"}), &script, &expected);
}

#[test]
fn neither_clearing_nor_chatter_puts_an_escalation_off() {
    let script = [(0, Raised, "a"), (10, Cleared, "a"), (20, Raised, "a"), (30, Cleared, "a")];
    check(json!({"after": "1m"}), &script, &["60: Escalated a"]);
}

#[test]
fn a_wait_starts_over_after_a_shelf_and_after_an_acknowledgement() {
    let script = [
        (0, Raised, "a"),
        (0, Raised, "b"),
        (10, Shelved, "a"),
        (20, Acknowledged, "b"),
        (80, Unshelved, "a"),
        (90, Raised, "b"),
    ];
    check(json!({"after": "1m"}), &script, &["140: Escalated a", "150: Escalated b"]);
}

#[test]
fn escalations_are_grouped() {
    let script = [(0, Raised, "a"), (5, Raised, "b"), (50, Raised, "c")];
    check(json!({"after": "1m", "group_wait": "10s"}), &script, &["70: Escalated a, Escalated b", "120: Escalated c"]);
}

#[test]
fn reminders_begin_with_the_escalation() {
    let mut bench = Bench::new(json!({"after": "1m", "repeat": "20s"}));
    bench.happen(Raised, "a");
    bench.run_until(110);
    bench.happen(Acknowledged, "a");
    bench.run_until(200);
    assert_eq!(bench.messages, ["60: Escalated a", "80: Reminder a", "100: Reminder a", "110: Acknowledged a"]);
}

#[test]
fn an_open_alert_that_may_be_missed_is_sent_once_it_is_old_enough() {
    let mut bench = Bench::new(json!({"after": "1m"}));
    for (id, raised_at) in [(1, 0), (2, 90)] {
        let alert = Alert { id, sensor: id.to_string(), raised_at: Time::from_secs(raised_at), ..Alert::default() };
        bench.agenda.adopt(alert, true, (bench.start, Time::from_secs(100)));
    }
    bench.run_until(200);
    assert_eq!(bench.messages, ["0: Reminder 1", "50: Reminder 2"]);
}

#[test]
fn a_sources_alert_goes_to_whoever_matches_any_of_its_sensors() {
    let link = |count| {
        let behind = StandsFor { names: vec!["a/p".into(), "b/p".into()], count, severity: Some(Severity::Critical) };
        Alert { sensor: "link".into(), stands_for: Some(Box::new(behind)), ..Alert::default() }
    };
    let covers = |pattern, count| settings(json!({"match": pattern, "min_severity": "critical"})).covers(&link(count));
    assert_eq!([covers("b/*", 2), covers("link", 2), covers("c/*", 2), covers("c/*", 3)], [true, true, false, true]);
}

fn message(alerts: Vec<Alert>) -> Message {
    let at = Time::from_secs(1_780_000_000);
    let notice = |alert| {
        let event = Arc::new(AlertEvent { transition: Raised, at, alert });
        Notice { occasion: Occasion::Transition, offset: 7, event }
    };
    Message {
        notices: alerts.into_iter().map(notice).collect(),
        is_group: true,
        stream_id: None,
        dashboard: Dashboard::of_listener(([127, 0, 0, 1], 80).into(), false),
        zone: TimeZone::get("Europe/Berlin").unwrap(),
    }
}

#[test]
fn a_group_leads_with_its_worst_and_links_each_to_its_evidence() {
    let alert = |sensor: &str, severity| Alert {
        id: 7,
        rule: "r".into(),
        sensor: sensor.into(),
        severity,
        message: "m".into(),
        ..Alert::default()
    };
    let evidence = Evidence { sensor: "p/vib/ball_db".into(), time: Time(0), waveforms: Vec::new() };
    let bearing =
        Alert { fault: Some(BearingFault::Ball), evidence: Some(evidence), ..alert("p/vib", Severity::Critical) };
    let message = message(vec![alert("a&b", Severity::Info), bearing, alert("c", Severity::Critical)]);
    assert_eq!(message.json()["summary"], "[critical] r on p/vib: m (and 2 more)");
    assert_eq!(message.template_fields()["details"].as_str().unwrap().lines().count(), 3);
    let text = message.plain_text();
    let start = "[info] r on a&b: m\n  2026-05-28 22:26:40 CEST\n  http://127.0.0.1:80/#/sensor?sensor=a%26b&from=";
    assert!(text.starts_with(start), "{text}");
    assert!(text.contains("/#/vibration?sensor=p%2Fvib&trend=p%2Fvib%2Fball_db&at=1970"), "{text}");
}

#[test]
fn a_name_adds_no_header_and_no_line_to_a_mail() {
    let sensor = "a\r\nBcc: x@plant.example\r\n\r\n.\r\n=?utf-8?q?b?=".to_owned();
    let message = message(vec![Alert { sensor, message: "ö".repeat(5000), ..Alert::default() }]);
    let keys = json!({"url": "smtp://127.0.0.1", "from": "Edge <e@plant.example>", "to": ["a@plant.example"]});
    let mail = String::from_utf8(Mailer::new(&settings(keys)).unwrap().compose(&message).unwrap()).unwrap();
    let (head, _) = mail.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("Content-Transfer-Encoding") && head.len() < 2000, "{head}");
    assert!(!head.contains("\nBcc") && !head.contains("=?utf-8?q?"), "{head}");
    assert!(mail.is_ascii() && mail.lines().all(|line| line.len() < 998));
    assert_eq!(message.plain_text().lines().count(), 5);
}
