//! An MQTT broker, at QoS 1, on a connection of the uplink's own with a retained status and a will.

use std::collections::{HashMap, VecDeque};

use millrace_decode::topic;
use millrace_net::mqtt::{Event, IN_FLIGHT_MAX, Identity, Link, Refused, Remote};
use serde_json::json;

use super::outcome::Tally;
use crate::record::{Record, SetAside};
use crate::settings::UplinkSettings;

/// Well within what rumqttc can number, so that a broker which acknowledges out of order causes no collision.
const WINDOW: usize = IN_FLIGHT_MAX as usize / 2;
/// A PUBLISH's header, at most.
const HEADER_BYTES: usize = 10;
/// A broker that answers pings but not publications is given up after this long.
const ACKNOWLEDGEMENT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

pub struct Mqtt {
    remote: Remote,
    identity: Identity,
    prefix: String,
    online: String,
    link: Option<Link>,
}

impl Mqtt {
    pub fn new(settings: &UplinkSettings, gateway: &str, stream_id: &str) -> Result<Mqtt, String> {
        let remote = Remote::new(&settings.url, settings.login(), settings.tls.as_ref(), settings.version)?;
        let remote = if settings.retain == Some(false) { remote.without_retain() } else { remote };
        let prefix = settings.topic_prefix()?;
        topic::check_name(&prefix)?;
        let status = |online| json!({ "gateway": gateway, "stream_id": stream_id, "online": online }).to_string();
        let identity = Identity {
            client_id: settings.client_id.clone().unwrap_or_else(|| Identity::client_id(stream_id, &settings.name)),
            // The cursor is the session: what was not acknowledged is read from the stream again.
            persistent: false,
            will: Some((format!("{prefix}/status/{}", topic::levels_of(gateway)), status(false).into_bytes())),
        };
        Ok(Mqtt { remote, identity, prefix, online: status(true), link: None })
    }

    pub async fn connect(&mut self) -> Result<(), String> {
        if self.link.is_some() {
            return Ok(());
        }
        let mut link = Link::connect(&self.remote, &self.identity).await?;
        if let Some((topic, _)) = &self.identity.will {
            link.publish(topic.clone(), self.online.clone().into(), true)?;
            // A broker that lets only the records through is still of use, so a refusal is no failure.
            while !matches!(next(&mut link).await?, Event::Acknowledged(..)) {}
        }
        self.link = Some(link);
        Ok(())
    }

    /// The link is put back only after a success, so no acknowledgement is ever taken for a later record's.
    pub async fn send(&mut self, records: &[Record], tally: &mut Tally) -> Result<(), String> {
        let mut link = self.link.take().ok_or("not connected")?;
        let mut waiting = records.iter();
        let mut unnumbered = VecDeque::new();
        let mut in_flight = HashMap::new();
        loop {
            while unnumbered.len() + in_flight.len() < WINDOW
                && let Some(record) = waiting.next()
            {
                let topic = self.topic(record);
                let bytes = HEADER_BYTES + topic.len() + record.body.len();
                if bytes > link.packet_bytes_max {
                    let reason = format!("it has {bytes} bytes, and the broker takes {}", link.packet_bytes_max);
                    tally.set_aside.push(SetAside::one(record, reason));
                    continue;
                }
                tally.bytes += bytes;
                link.publish(topic, record.body.clone(), false)?;
                unnumbered.push_back(record);
            }
            if unnumbered.is_empty() && in_flight.is_empty() {
                self.link = Some(link);
                return Ok(());
            }
            match next(&mut link).await? {
                Event::Sent(id) => in_flight.extend(unnumbered.pop_front().map(|record| (id, record))),
                Event::Acknowledged(id, outcome) => match (in_flight.remove(&id), outcome) {
                    (Some(record), Err(Refused { reason, for_good: true })) => {
                        tally.set_aside.push(SetAside::one(record, format!("the broker answered {reason}")));
                    }
                    (_, Err(Refused { reason, .. })) => return Err(format!("the broker answered {reason}")),
                    (_, Ok(())) => {}
                },
                _ => {}
            }
        }
    }

    fn topic(&self, record: &Record) -> String {
        [&self.prefix, "/", record.topic.as_str(), "/", &topic::levels_of(&record.key)].concat()
    }

    /// Sends pings, and returns only when the link fails.
    pub async fn broken(&mut self) -> String {
        let Some(link) = &mut self.link else { return std::future::pending().await };
        loop {
            if let Err(error) = link.next().await {
                self.link = None;
                return error;
            }
        }
    }

    /// A clean goodbye cancels the will, so its words are published first.
    pub async fn close(self) {
        if let (Some(link), Some((topic, offline))) = (self.link, self.identity.will)
            && link.publish(topic, offline.into(), true).is_ok()
        {
            link.close().await;
        }
    }
}

async fn next(link: &mut Link) -> Result<Event, String> {
    tokio::time::timeout(ACKNOWLEDGEMENT_TIMEOUT, link.next())
        .await
        .map_err(|_| "the broker acknowledges nothing".to_owned())?
}
