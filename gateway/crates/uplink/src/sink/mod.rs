//! The far ends. Each takes a run of records and answers only once the far end has acknowledged or refused each.

mod influx;
#[cfg(feature = "kafka")]
mod kafka;
mod mqtt;
mod outcome;
#[cfg(feature = "kafka")]
mod quota;

pub use self::outcome::{Failure, Tally};
use super::record::Record;
use super::settings::{Protocol, UplinkSettings};

pub enum Sink {
    Influx(Box<influx::Influx>),
    #[cfg(feature = "kafka")]
    Kafka(Box<kafka::Kafka>),
    Mqtt(Box<mqtt::Mqtt>),
}

impl Sink {
    /// Checks the settings and reads their certificates. It does not connect.
    pub fn new(settings: &UplinkSettings, gateway: &str, stream_id: &str) -> Result<Sink, String> {
        Ok(match settings.protocol()? {
            Protocol::Influx => Sink::Influx(Box::new(influx::Influx::new(settings)?)),
            #[cfg(feature = "kafka")]
            Protocol::Kafka => Sink::Kafka(Box::new(kafka::Kafka::new(settings, gateway, stream_id)?)),
            #[cfg(not(feature = "kafka"))]
            Protocol::Kafka => return Err("this build leaves out Kafka: build with `--features kafka`".to_owned()),
            Protocol::Mqtt => Sink::Mqtt(Box::new(mqtt::Mqtt::new(settings, gateway, stream_id)?)),
        })
    }

    /// Connects, unless it is connected. False for a far end that is heard from only when it is sent something.
    pub async fn connect(&mut self) -> Result<bool, Failure> {
        match self {
            Sink::Influx(_) => return Ok(false),
            #[cfg(feature = "kafka")]
            Sink::Kafka(kafka) => kafka.connect().await?,
            Sink::Mqtt(mqtt) => mqtt.connect().await?,
        }
        Ok(true)
    }

    pub async fn send(&mut self, records: &[Record], tally: &mut Tally) -> Result<(), Failure> {
        match self {
            Sink::Influx(influx) => influx.send(records, tally).await,
            #[cfg(feature = "kafka")]
            Sink::Kafka(kafka) => kafka.send(records, tally).await,
            Sink::Mqtt(mqtt) => Ok(mqtt.send(records, tally).await?),
        }
    }

    /// Keeps the connection alive while `wait` runs, unless it breaks first.
    pub async fn idle_during<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Failure> {
        let Sink::Mqtt(mqtt) = self else { return Ok(wait.await) };
        tokio::select! {
            done = wait => Ok(done),
            error = mqtt.broken() => Err(error.into()),
        }
    }

    pub async fn close(self) {
        if let Sink::Mqtt(mqtt) = self {
            mqtt.close().await;
        }
    }
}
