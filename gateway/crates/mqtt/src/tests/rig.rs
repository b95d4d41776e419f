//! The running edge on a free port, with the test as its writer, and a socket that speaks in packets.

use std::time::Duration;

use millrace_net::access::Access;
use millrace_status::{SourceReport, Status};
use millrace_store::engine::{Ingest, Submission};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::bench::readings;
use super::packets::Client;
use crate::wire::Frame;
use crate::{Mqtt, MqttSettings};

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it did not happen")
}

pub fn settings(text: &str) -> MqttSettings {
    toml::from_str(&format!("listen = '127.0.0.1:0'\n{text}")).unwrap()
}

pub struct Rig {
    pub mqtt: Mqtt,
    pub status: Status,
    submissions: mpsc::UnboundedReceiver<Submission>,
}

/// Answers a submission as stored, and returns its readings.
pub fn store(submission: Submission) -> Vec<String> {
    let _ = submission.reply.send(Ok(submission.batch.receipt.clone()));
    readings(&submission.batch)
}

impl Rig {
    pub async fn start(text: &str) -> Rig {
        let ((sender, submissions), status) = (mpsc::unbounded_channel(), Status::default());
        let ingest = Ingest::new(move |submission| drop(sender.send(submission)));
        let mqtt =
            Mqtt::start(&settings(text), "test", Access::new(&[]), (ingest, None), status.clone()).await.unwrap();
        Rig { mqtt, status, submissions }
    }

    pub async fn connect(&self, client: Client<'_>) -> Wire {
        let mut wire = Wire(TcpStream::connect(self.mqtt.address().unwrap()).await.unwrap());
        wire.send(&client.connect()).await;
        assert_eq!(wire.receive().await.unwrap()[3], 0);
        wire
    }

    pub async fn submission(&mut self) -> Submission {
        soon(self.submissions.recv()).await.unwrap()
    }

    /// Waits for a source that passes the test.
    pub async fn source(&self, wanted: impl Fn(&SourceReport) -> bool) -> SourceReport {
        soon(async {
            loop {
                match self.status.reports().into_iter().find(&wanted) {
                    Some(report) => return report,
                    None => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        })
        .await
    }
}

pub struct Wire(pub TcpStream);

impl Wire {
    pub async fn send(&mut self, bytes: &[u8]) {
        soon(self.0.write_all(bytes)).await.unwrap();
    }

    /// `None` once the other side has closed.
    pub async fn receive(&mut self) -> Option<Vec<u8>> {
        let mut packet = Vec::new();
        let frame = loop {
            packet.push(soon(self.0.read_u8()).await.ok()?);
            if let Some(frame) = Frame::read(&packet).unwrap() {
                break frame;
            }
        };
        packet.resize(frame.bytes(), 0);
        soon(self.0.read_exact(&mut packet[frame.header_bytes..])).await.ok()?;
        Some(packet)
    }
}
