//! Years of hourly rows, imports, and budgets that change.

use std::fs;

use millrace_tests::{Gateway, START, millrace};

#[test]
fn an_import_stops_before_it_evicts_today_and_goes_on_with_evict() {
    let gateway = Gateway::run("[store]\nreadings_size = '16MiB'\nwaveforms_size = '16MiB'\n");
    gateway.write(&[("today", 0, 1.0)]);
    // Neither times nor values compress, so that few readings fill the store.
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    for second in START - 2_000_000..START - 1_000_000 {
        let time = second * 1_000_000_000 + random.i64(0..1_000_000_000);
        text += &format!("{{\"sensor\":\"old\",\"time\":{time},\"value\":{}}}\n", random.f64());
    }
    let file = gateway.path("old.jsonl");
    fs::write(&file, text).unwrap();

    millrace(&["import", &file, "--url", &gateway.url]).failed(1, "--evict");
    assert_eq!(gateway.rows("readings?sensor=today").len(), 1);
    gateway.write(&[("live", 0, 1.0)]);

    millrace(&["import", &file, "--url", &gateway.url, "--evict"]).succeeded();
    assert_eq!(gateway.rows("readings?sensor=today").len(), 0);
}
