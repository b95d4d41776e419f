//! Gets one notification to its receiver, however long that takes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderValue};
use millrace_model::settings::{Period, Problems};
use millrace_net::{Backoff, HttpClient};
use millrace_status::{Source, State};
use serde_json::Value;

use crate::settings::{Layout, NotifySettings};

const RETRY_FIRST: Duration = Duration::from_millis(500);
const RETRY_MOST: Duration = Duration::from_secs(60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(600);
/// These statuses blame the message itself. Every other can be mended at either end, and is waited out.
const REFUSALS: [u16; 3] = [400, 413, 422];
/// A message is given up after this many refusals, so that it does not keep all later ones from their reader.
const REFUSALS_MAX: u32 = 4;

pub struct Webhook {
    client: HttpClient,
    layout: Layout,
    source: Arc<Source>,
}

impl Webhook {
    pub fn new(settings: &NotifySettings, source: Arc<Source>) -> Result<Webhook, String> {
        let client = HttpClient::new(&settings.url, &settings.tls, settings.timeout.unwrap_or(Period::secs(10)).0)?;
        Ok(Webhook { client, layout: settings.layout(&mut Problems::default()), source })
    }

    fn body(&self, fields: &Value) -> Bytes {
        match &self.layout.body {
            Some(template) => template.render(fields).into(),
            None => fields.to_string().into(),
        }
    }

    fn headers(&self, fields: &Value) -> HeaderMap {
        let rendered = self.layout.headers.iter().filter_map(|(name, template)| {
            let value = HeaderValue::from_bytes(template.render(fields).trim().as_bytes()).ok()?;
            Some((name.clone(), value))
        });
        rendered.collect()
    }

    /// Returns once the receiver has taken the message, or has refused it for good.
    pub async fn deliver(&mut self, fields: &Value) {
        let body = self.body(fields);
        let headers = self.headers(fields);
        let mut backoff = Backoff::new(RETRY_FIRST, RETRY_MOST);
        let mut refusals = 0;
        while refusals < REFUSALS_MAX {
            let mut delay = backoff.next_delay();
            match self.client.send(Method::POST, &headers, body.clone()).await {
                Ok(reply) if reply.status.is_success() => {
                    self.source.saw(1, body.len() as u64);
                    return self.source.set_state(State::Up);
                }
                Ok(reply) => {
                    refusals += u32::from(REFUSALS.contains(&reply.status.as_u16()));
                    delay = delay.max(reply.retry_after().unwrap_or_default().min(RETRY_AFTER_MAX));
                    self.source.error(format!("the receiver answered {}", reply.summary()));
                }
                Err(error) => self.source.error(error),
            }
            self.source.set_state(State::Down);
            if refusals < REFUSALS_MAX {
                tokio::time::sleep(delay).await;
            }
        }
        self.source.count("given_up", 1);
        self.source.show_rejected("", fields["summary"].to_string().as_bytes(), "the receiver refused it");
        self.source.set_state(State::Degraded);
    }
}
