//! Requests and live feeds. A target that does not start with `/` lies under `/api/v1/`, and may carry a query.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request, Response};

use crate::{PATIENCE, START, WORK_MAX};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{} {}", self.status, self.text()))
    }

    /// The JSON of an answer that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        self.json()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, naming: &str) {
        let body = self.json();
        // InfluxDB's 1.x routes have a string there, and the two fields beside it.
        let error = if body["error"].is_string() { &body } else { &body["error"] };
        let named = error["code"].is_string() && error["message"].as_str().is_some_and(|text| text.contains(naming));
        assert!(self.status == status && named, "{} {}", self.status, self.text());
    }
}

impl Client {
    pub fn new(url: String) -> Client {
        Client { url, headers: Vec::new() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Client {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn with_token(&self, secret: &str) -> Client {
        self.with_header("Authorization", &format!("Bearer {secret}"))
    }

    /// A bare connection, for what a well-behaved client would not send.
    pub fn socket(&self) -> TcpStream {
        let socket = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// Returns once the answer's head is there.
    pub fn open(&self, method: &str, target: &str, body: &[u8]) -> Response<ureq::Body> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = ureq::Agent::from(config.timeout_global(Some(WORK_MAX)).build());
        let base = if target.starts_with('/') { "" } else { "/api/v1/" };
        let request = Request::builder().method(method).uri(format!("{}{base}{target}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        match method {
            "GET" | "DELETE" => agent.run(request.body(()).unwrap()).unwrap(),
            _ => agent.run(request.body(body).unwrap()).unwrap(),
        }
    }

    pub fn send(&self, method: &str, target: &str, body: impl AsRef<[u8]>) -> Reply {
        let (head, body) = self.open(method, target, body.as_ref()).into_parts();
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.into_with_config().read_to_vec().unwrap(),
        }
    }

    pub fn get(&self, target: &str) -> Reply {
        self.send("GET", target, [])
    }

    pub fn post(&self, target: &str, body: &Value) -> Reply {
        self.send("POST", target, body.to_string())
    }

    /// The rows of all pages.
    #[track_caller]
    pub fn rows(&self, target: &str) -> Vec<Value> {
        let mut rows = Vec::new();
        let mut page = self.get(target).ok();
        loop {
            rows.append(page["rows"].as_array_mut().unwrap());
            let Some(next) = page["next"].as_str() else { return rows };
            page = self.get(&format!("{target}{}cursor={next}", if target.contains('?') { '&' } else { '?' })).ok();
        }
    }

    /// Each sensor's value in `latest` or a snapshot, without the bad readings.
    #[track_caller]
    pub fn values(&self, target: &str) -> BTreeMap<String, f64> {
        let value = |row: &Value| Some((row["sensor"].as_str()?.to_owned(), row["value"].as_f64()?));
        self.rows(target).iter().filter_map(value).collect()
    }

    /// Stores one message of (sensor, seconds after [`START`], value), and returns its offset.
    #[track_caller]
    pub fn write<S: AsRef<str>>(&self, readings: &[(S, i64, f64)]) -> u64 {
        let reading =
            |(sensor, at, value): &(S, _, _)| json!({"sensor": sensor.as_ref(), "time": START + at, "value": value});
        self.post("readings", &readings.iter().map(reading).collect()).ok()["offset"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn feed(&self, target: &str) -> Feed {
        let mut response = self.open("GET", target, &[]);
        assert_eq!(response.status(), 200, "{:?}", response.body_mut().read_to_string());
        Feed::new(response)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Event {
    pub id: Option<u64>,
    pub name: String,
    pub data: Value,
}

/// Server-sent events, until the gateway ends them.
pub struct Feed(BufReader<ureq::BodyReader<'static>>);

impl Feed {
    pub fn new(response: Response<ureq::Body>) -> Feed {
        Feed(BufReader::new(response.into_body().into_reader()))
    }

    /// The data of the next event, which must have that name.
    #[track_caller]
    pub fn expect(&mut self, name: &str) -> Value {
        let event = self.next().expect("the feed ended");
        assert_eq!(event.name, name, "{event:?}");
        event.data
    }
}

impl Iterator for Feed {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let deadline = Instant::now() + PATIENCE;
        let mut event = Event::default();
        for line in (&mut self.0).lines().map(Result::unwrap) {
            match line.split_once(": ") {
                Some(("id", id)) => event.id = Some(id.parse().unwrap()),
                Some(("event", name)) => event.name = name.to_owned(),
                Some(("data", data)) => event.data = serde_json::from_str(data).unwrap(),
                // A quiet feed sends these comments for ever, so the socket itself never times out.
                None if line == ":" => assert!(Instant::now() < deadline, "gave up waiting for an event"),
                None if !event.name.is_empty() => return Some(event),
                _ => {}
            }
        }
        None
    }
}
