//! `HTTP_PROXY`, toward a proxy that the test plays. It answers for the names under `.invalid` itself.

use std::sync::mpsc;

use millrace_tests::{Gateway, PATIENCE, command, finish, serve_http};

use crate::HOT;

/// Its URL, and the first line of each request that it gets.
fn proxy(status: &'static str, body: &'static str) -> (String, mpsc::Receiver<String>) {
    let (sender, lines) = mpsc::channel();
    let url = serve_http(move |request| {
        let _ = sender.send(request.line);
        (status.to_owned(), body.to_owned())
    });
    (url, lines)
}

#[test]
fn webhooks_the_heartbeat_and_uplinks_go_through_the_proxy() {
    for (section, expected) in [
        ("[[notify]]\nurl = 'http://hooks.invalid/a'", "POST http://hooks.invalid/a"),
        ("[heartbeat]\nurl = 'http://beats.invalid/b'", "GET http://beats.invalid/b"),
        ("[[uplink]]\nname = 'up'\nurl = 'http://influx.invalid/write?db=c'", "POST http://influx.invalid/write?db=c"),
    ] {
        let (url, lines) = proxy("204 No Content", "");
        let mut gateway = Gateway::new(&format!("{HOT}{section}"));
        gateway.set_variable("HTTP_PROXY", &url);
        gateway.start();
        gateway.write(&[("a/temp", 0, 90.0)]);
        let line = lines.recv_timeout(PATIENCE).unwrap();
        assert!(line.starts_with(expected), "{line}");
    }
}

#[test]
fn a_command_goes_through_the_proxy_unless_the_gateway_is_on_this_machine() {
    let (url, lines) = proxy("403 Forbidden", r#"{"error": {"code": "forbidden", "message": "said the proxy"}}"#);
    let sql = |gateway: &str| finish(command().env("http_proxy", &url).args(["sql", "SHOW TABLES", "--url", gateway]));
    sql("http://edge.invalid/prefix/").failed(1, "said the proxy");
    assert_eq!(lines.try_recv().unwrap(), "POST http://edge.invalid/prefix/api/v1/sql?limit=100000 HTTP/1.1");

    let gateway = Gateway::run("");
    assert!(sql(&gateway.url).succeeded().contains("latest"));
    assert!(lines.try_recv().is_err());
}
