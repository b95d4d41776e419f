//! InfluxDB's write API, versions 1 and 2, which VictoriaMetrics and Millrace speak too.

use std::io::Write;
use std::time::Duration;

use base64::Engine as _;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use millrace_net::{HttpClient, Reply, origin};

use super::outcome::{Failure, Tally};
use crate::record::{Record, SetAside};
use crate::settings::UplinkSettings;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A smaller body is not worth compressing.
const PLAIN_BYTES_MAX: usize = 512;
/// About what the headers of a request and its reply take.
const HEADER_BYTES: usize = 400;

pub struct Influx {
    client: HttpClient,
    headers: HeaderMap,
    origin: String,
}

impl Influx {
    pub fn new(settings: &UplinkSettings) -> Result<Influx, String> {
        let url = &settings.url;
        if url.path() == "/" {
            return Err("the URL must be the write route, as in /write?db=plant or /api/v2/write?org=o&bucket=b".into());
        } else if url.query_pairs().any(|(key, value)| key == "precision" && value != "ns" && value != "n") {
            return Err("times are sent in nanoseconds: take `precision` out of the URL".into());
        } else if settings.tls.is_some() && url.scheme() != "https" {
            return Err("`tls` is set, so the URL must start with https://".into());
        }
        let basic = settings.login().map(|login| {
            let pair = format!("{}:{}", login.username, login.password.expose());
            format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair))
        });
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if let Some(value) = settings.token.as_ref().map(|token| format!("Token {}", token.expose())).or(basic) {
            headers.insert(AUTHORIZATION, value.try_into().map_err(|_| "`token` holds a control character")?);
        }
        let client = HttpClient::new(url, &settings.tls.clone().unwrap_or_default(), TIMEOUT)?;
        Ok(Influx { client, headers, origin: origin(url) })
    }

    /// A refused run is halved until the records at fault stand alone.
    pub async fn send(&mut self, records: &[Record], tally: &mut Tally) -> Result<(), Failure> {
        let mut runs = vec![records];
        let mut probed = false;
        while let Some(run) = runs.pop() {
            let reply = self.post(run, tally).await?;
            match reply.status {
                status if status.is_success() => continue,
                StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY | StatusCode::PAYLOAD_TOO_LARGE => {}
                _ => return Err(self.failure(&reply)),
            }
            let text = String::from_utf8_lossy(&reply.body);
            let partial = text.contains("partial write");
            // A wrong URL gets 400 as well. If no records get the same answer, the records are not at fault.
            if !partial && !probed {
                probed = true;
                let control = self.post(&[], tally).await?;
                if (control.status, &control.body) == (reply.status, &reply.body) {
                    return Err(self.failure(&reply));
                }
            }
            match run {
                [record] => tally.set_aside.push(SetAside::one(record, explain(&reply))),
                // The server has kept the rest. Finding each culprit would take a dozen requests, and stall the link.
                [first, .., last] if partial => {
                    tally.set_aside.push(SetAside::among(
                        first,
                        last,
                        dropped_count(&text).unwrap_or(1),
                        explain(&reply),
                    ));
                }
                _ => runs.extend([&run[run.len() / 2..], &run[..run.len() / 2]]),
            }
        }
        Ok(())
    }

    async fn post(&mut self, records: &[Record], tally: &mut Tally) -> Result<Reply, String> {
        let mut headers = self.headers.clone();
        let mut body = Vec::new();
        for record in records {
            body.extend_from_slice(&record.body);
        }
        if body.len() > PLAIN_BYTES_MAX {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            let packing = tokio::task::spawn_blocking(move || {
                let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
                packer.write_all(&body).and_then(|()| packer.finish())
            });
            body = packing.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        }
        tally.bytes += body.len() + HEADER_BYTES;
        self.client.send(Method::POST, &headers, Bytes::from(body)).await
    }

    fn failure(&self, reply: &Reply) -> Failure {
        Failure { message: format!("{}: {}", self.origin, explain(reply)), retry_after: reply.retry_after() }
    }
}

/// The status and the server's own words, which name the line or the field.
fn explain(reply: &Reply) -> String {
    let json = serde_json::from_slice::<serde_json::Value>(&reply.body).unwrap_or_default();
    let message = ["/message", "/error", "/error/message"].into_iter().find_map(|path| json.pointer(path)?.as_str());
    message.map_or_else(|| reply.summary(), |message| format!("{}: {message}", reply.status))
}

fn dropped_count(text: &str) -> Option<u64> {
    text.rsplit_once("dropped=")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
