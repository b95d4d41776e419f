//! A Kafka cluster, through rskafka: keyed by sensor, compressed, and acknowledged by all in-sync replicas.
//!
//! A partition has one request in flight, which keeps each sensor's order. The producer is not idempotent: a
//! consumer drops repeats by `stream_id` and offset, which it has to do for a restart of the gateway anyway.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryFutureExt};
use millrace_model::{Time, quote};
use millrace_net::describe;
use rskafka::BackoffConfig;
use rskafka::chrono::{DateTime, Utc};
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rustls::ClientConfig;
use tokio::sync::OnceCell;

use super::outcome::{Failure, Tally};
use super::quota::{self, Throttled};
use crate::record::{Record, SetAside, Topic};
use crate::settings::{Codec, Sasl, UplinkSettings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than the 30 s that rskafka gives the replicas.
const SEND_TIMEOUT: Duration = Duration::from_secs(45);
const PARTITIONS_DEFAULT: u16 = 6;
/// Asks for the cluster's own default.
const REPLICATION_DEFAULT: i16 = -1;
/// Before compression. A broker's default limit is 1 MiB after it.
const REQUEST_BYTES_MAX: usize = 768 << 10;
/// About what a record's framing and headers take.
const OVERHEAD_BYTES: usize = 80;

struct Connected {
    client: Client,
    /// Each partition's connection is made when a key first falls on it.
    topics: HashMap<Topic, Vec<OnceCell<PartitionClient>>>,
}

pub struct Kafka {
    brokers: Vec<String>,
    tls: Option<Arc<ClientConfig>>,
    sasl: Option<SaslConfig>,
    prefix: String,
    partitions: u16,
    compression: Compression,
    gateway: String,
    stream_id: String,
    connected: Option<Connected>,
    /// Whether the last send failed, so that the connections have had no time to go stale.
    has_failed: bool,
}

impl Kafka {
    pub fn new(settings: &UplinkSettings, gateway: &str, stream_id: &str) -> Result<Kafka, String> {
        let url = &settings.url;
        let prefix = settings.topic_prefix()?;
        if prefix.len() > 200 || !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            return Err(format!("the prefix {} must be up to 200 letters, digits, `.`, `_` and `-`", quote(&prefix)));
        }
        let tls = match (url.scheme(), &settings.tls) {
            ("kafka", None) => None,
            ("kafka", Some(_)) => return Err("`tls` is set, so the URL must start with kafkas://".to_owned()),
            (_, tls) => Some(tls.clone().unwrap_or_default().config()?),
        };
        let credentials =
            settings.login().map(|login| Credentials::new(login.username, login.password.expose().into()));
        let sasl = match (settings.sasl, credentials) {
            (None, None) => None,
            (Some(_), None) => return Err("`sasl` needs `username` and `password`".to_owned()),
            (None | Some(Sasl::Plain), Some(credentials)) => Some(SaslConfig::Plain(credentials)),
            (Some(Sasl::ScramSha256), Some(credentials)) => Some(SaslConfig::ScramSha256(credentials)),
            (Some(Sasl::ScramSha512), Some(credentials)) => Some(SaslConfig::ScramSha512(credentials)),
        };
        let has_port = |broker: &&String| broker.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if let Some(wrong) = settings.brokers.iter().find(|broker| !has_port(broker)) {
            return Err(format!("in `brokers`, {} is not HOST:PORT", quote(wrong)));
        }
        let first = format!("{}:{}", url.host_str().ok_or("the URL names no host")?, url.port().unwrap_or(9092));
        let brokers = std::iter::once(first).chain(settings.brokers.clone()).collect();
        let partitions = settings.partitions.unwrap_or(PARTITIONS_DEFAULT);
        let compression = match settings.compression.unwrap_or_default() {
            Codec::Snappy => Compression::Snappy,
            Codec::Gzip => Compression::Gzip,
            Codec::None => Compression::NoCompression,
        };
        Ok(Kafka {
            brokers,
            tls,
            sasl,
            prefix,
            partitions,
            compression,
            gateway: gateway.to_owned(),
            stream_id: stream_id.to_owned(),
            connected: None,
            has_failed: false,
        })
    }

    pub async fn connect(&mut self) -> Result<(), String> {
        if self.connected.is_some() {
            return Ok(());
        }
        // By default rskafka retries for ever, in silence. Retrying is the uplink's job, which reports why.
        let no_retries = BackoffConfig { deadline: Some(Duration::ZERO), ..BackoffConfig::default() };
        let mut builder = ClientBuilder::new(self.brokers.clone()).client_id(&*self.gateway).backoff_config(no_retries);
        if let Some(tls) = &self.tls {
            builder = builder.tls_config(tls.clone());
        }
        if let Some(sasl) = &self.sasl {
            builder = builder.sasl_config(sasl.clone());
        }
        let client = within(CONNECT_TIMEOUT, async { builder.build().await.map_err(explain) }).await?;
        self.connected = Some(Connected { client, topics: HashMap::new() });
        Ok(())
    }

    /// Brokers and firewalls close idle connections, and leaders move. So a first failure is no outage: only one on
    /// fresh connections is.
    pub async fn send(&mut self, records: &[Record], tally: &mut Tally) -> Result<(), Failure> {
        let mut sent = self.try_to_send(records, tally).await;
        if !self.has_failed && sent.as_ref().is_err_and(|failure| failure.retry_after.is_none()) {
            self.has_failed = true;
            *tally = Tally::default();
            self.connect().await?;
            sent = self.try_to_send(records, tally).await;
        }
        self.has_failed = sent.is_err();
        sent
    }

    /// A failure drops every connection, so the next try learns the leaders and the partitions afresh.
    async fn try_to_send(&mut self, records: &[Record], tally: &mut Tally) -> Result<(), Failure> {
        let mut connected = self.connected.take().ok_or_else(|| "not connected".to_owned())?;
        let mut by_partition = HashMap::<(Topic, usize), Vec<&Record>>::new();
        for record in records {
            let partitions = match connected.topics.entry(record.topic) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let count = within(SEND_TIMEOUT, self.find_or_create(&connected.client, record.topic)).await?;
                    new.insert((0..count).map(|_| OnceCell::new()).collect())
                }
            };
            by_partition.entry((record.topic, partition_of(&record.key, partitions.len()))).or_default().push(record);
            tally.bytes += weight(record);
        }
        let sends =
            by_partition.iter().map(|(partition, records)| self.send_to_partition(&connected, *partition, records));
        tally.set_aside.extend(try_join_all(sends).await?.into_iter().flatten());
        self.connected = Some(connected);
        Ok(())
    }

    fn topic_name(&self, topic: Topic) -> String {
        format!("{}.{}", self.prefix, topic.as_str())
    }

    /// Returns how many partitions the topic has.
    async fn find_or_create(&self, client: &Client, topic: Topic) -> Result<usize, String> {
        let name = self.topic_name(topic);
        let count = async || {
            let found = client.list_topics().await.map_err(explain)?.into_iter().find(|topic| topic.name == name);
            Ok::<_, String>(found.map(|topic| topic.partitions.len()).filter(|count| *count > 0))
        };
        if let Some(count) = count().await? {
            return Ok(count);
        }
        let controller = client.controller_client().map_err(explain)?;
        let created = controller.create_topic(&name, self.partitions.into(), REPLICATION_DEFAULT, 10_000).await;
        if created.is_err() {
            // Asking for a topic creates it, on a cluster that is set up so.
            let _ = client.partition_client(&name, 0, UnknownTopicHandling::Error).await;
        }
        count().await?.ok_or_else(|| match created {
            Ok(()) => format!("the new topic {name} is not ready yet"),
            Err(error) => format!("the topic {name} is missing or hidden, and cannot be created: {}", explain(error)),
        })
    }

    /// A refused run is halved until the records at fault stand alone.
    async fn send_to_partition(
        &self,
        connected: &Connected,
        (topic, index): (Topic, usize),
        records: &[&Record],
    ) -> Result<Vec<SetAside>, Failure> {
        let open =
            || connected.client.partition_client(self.topic_name(topic), index as i32, UnknownTopicHandling::Error);
        let opened = connected.topics[&topic][index].get_or_try_init(open);
        let partition = within(SEND_TIMEOUT, opened.map_err(explain)).await?;
        // Event time may be years back, and would have the broker's retention delete the record on arrival.
        let now = DateTime::from_timestamp_nanos(Time::now().0);
        let mut runs = vec![records];
        let mut set_aside = Vec::new();
        while let Some(run) = runs.pop() {
            if run.len() == 1 || run.iter().copied().map(weight).sum::<usize>() <= REQUEST_BYTES_MAX {
                let records = run.iter().map(|record| self.translate(record, now)).collect();
                let produce = quota::unless_throttled(partition.produce(records, self.compression));
                let produced = match within(SEND_TIMEOUT, produce.map(Ok)).await? {
                    Ok(produced) => produced,
                    Err(Throttled(pause)) => {
                        let last = self.translate(run[run.len() - 1], now);
                        quota::confirm(partition, &last, pause).await?;
                        continue;
                    }
                };
                match (produced, run) {
                    (Ok(_), _) => continue,
                    (Err(error), _) if !is_the_records_fault(&error) => return Err(explain(error).into()),
                    (Err(error), [record]) => {
                        set_aside.push(SetAside::one(record, explain(error)));
                        continue;
                    }
                    (Err(_), _) => {}
                }
            }
            runs.extend([&run[run.len() / 2..], &run[..run.len() / 2]]);
        }
        Ok(set_aside)
    }

    fn translate(&self, record: &Record, timestamp: DateTime<Utc>) -> rskafka::record::Record {
        let offset = record.offset.to_string();
        let headers = [("gateway", &self.gateway), ("offset", &offset), ("stream_id", &self.stream_id)];
        rskafka::record::Record {
            key: Some(record.key.as_bytes().to_vec()),
            value: (!record.is_tombstone).then(|| record.body.to_vec()),
            headers: BTreeMap::from(headers.map(|(key, value)| (key.to_owned(), value.as_bytes().to_vec()))),
            timestamp,
        }
    }
}

fn weight(record: &Record) -> usize {
    record.key.len() + record.body.len() + OVERHEAD_BYTES
}

fn is_the_records_fault(error: &Error) -> bool {
    use ProtocolError::{InvalidRecord, MessageTooLarge, RecordListTooLarge};
    matches!(error, Error::ServerError { protocol_error: MessageTooLarge | RecordListTooLarge | InvalidRecord, .. })
}

fn explain(error: Error) -> String {
    match error {
        Error::ServerError { protocol_error, request, .. } => {
            format!("the broker answered {protocol_error} for {request:?}")
        }
        other => describe(&other).rsplit("Source: ").next().unwrap_or_default().to_owned(),
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout(limit, work).await.map_err(|_| format!("no answer from Kafka within {limit:?}"))?
}

/// As Kafka's Java producer places a key, so that these topics join with others that have as many partitions.
fn partition_of(key: &str, partitions: usize) -> usize {
    (murmur2(key.as_bytes()) & 0x7FFF_FFFF) as usize % partitions
}

fn murmur2(bytes: &[u8]) -> u32 {
    const MIX: u32 = 0x5BD1_E995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(0x9747_B28C ^ bytes.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_kafkas_own_client() {
        let hashes = ["21", "abc", "foobar", "a-little-bit-long-string"].map(|key| murmur2(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973_932_308, 479_470_107, -790_332_482, -985_981_536]);
    }
}
