//! Posts a message to a URL.

use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use millrace_model::settings::{Period, Problems};
use millrace_net::HttpClient;
use serde_json::Value;

use crate::failure::{Blame, Failure};
use crate::message::Message;
use crate::settings::{Layout, NotifySettings};

pub struct Webhook {
    client: HttpClient,
    layout: Layout,
}

impl Webhook {
    pub fn new(settings: &NotifySettings) -> Result<Webhook, String> {
        let client = HttpClient::new(&settings.url, &settings.tls, settings.timeout.unwrap_or(Period::secs(10)).0)?;
        Ok(Webhook { client, layout: settings.layout(&mut Problems::default()) })
    }

    fn headers(&self, fields: &Value) -> HeaderMap {
        let rendered = self.layout.headers.iter().filter_map(|(name, template)| {
            let value = HeaderValue::from_bytes(template.render(fields).trim().as_bytes()).ok()?;
            Some((name.clone(), value))
        });
        rendered.collect()
    }

    fn request(&self, message: &Message) -> (HeaderMap, Bytes) {
        let fields = message.template_fields();
        let body = match &self.layout.body {
            Some(template) => template.render(&fields),
            None => message.json().to_string(),
        };
        (self.headers(&fields), body.into())
    }

    /// One try. Returns the bytes sent.
    pub async fn send(&mut self, message: &Message) -> Result<usize, Failure> {
        let (headers, body) = self.request(message);
        let bytes = body.len();
        let reply = self.client.send(Method::POST, &headers, body).await.map_err(Failure::outage)?;
        let blame = match reply.status {
            status if status.is_success() => return Ok(bytes),
            StatusCode::PAYLOAD_TOO_LARGE => Blame::Size,
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Blame::Message,
            _ => Blame::Outage(reply.retry_after()),
        };
        Err(Failure { why: format!("the receiver answered {}", reply.summary()), blame })
    }
}
