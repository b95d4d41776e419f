//! Gets a message to its receiver, however long that takes, and shows on the notifier's source how that goes.

use std::time::Duration;

use millrace_model::{Time, TimeZone};
use millrace_net::Backoff;
use millrace_status::{Source, State};

use crate::failure::{Blame, Failure};
use crate::mail::{Mailer, Progress};
use crate::message::{Dashboard, Message};
use crate::settings::NotifySettings;
use crate::webhook::Webhook;

const RETRY_FIRST: Duration = Duration::from_millis(500);
const RETRY_MOST: Duration = Duration::from_secs(60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(600);
/// A message is given up after this many refusals.
const REFUSALS_MAX: u32 = 4;

pub enum Channel {
    Webhook(Box<Webhook>),
    Mail(Box<Mailer>),
}

/// The receiver takes no message that long. Nothing of it was delivered or given up.
pub struct TooLong;

impl Channel {
    /// Reads the certificate files. It does not connect.
    pub fn new(settings: &NotifySettings) -> Result<Channel, String> {
        Ok(if settings.is_mail() {
            Channel::Mail(Box::new(Mailer::new(settings)?))
        } else {
            Channel::Webhook(Box::new(Webhook::new(settings)?))
        })
    }

    /// One try. Returns the bytes sent.
    async fn send(&mut self, message: &Message, progress: &mut Progress) -> Result<usize, Failure> {
        match self {
            Channel::Webhook(webhook) => webhook.send(message).await,
            Channel::Mail(mailer) => mailer.send(message, progress).await,
        }
    }

    /// Returns once the receiver has taken the message, or has refused it for good.
    pub async fn deliver(&mut self, message: &Message, source: &Source) -> Result<(), TooLong> {
        let mut backoff = Backoff::new(RETRY_FIRST, RETRY_MOST);
        let mut progress = Progress::default();
        let mut refusals = 0;
        let why = loop {
            let Failure { why, blame } = match self.send(message, &mut progress).await {
                Ok(bytes) => {
                    source.saw(1, bytes as u64);
                    source.set_state(State::Up);
                    return Ok(());
                }
                Err(failure) => failure,
            };
            let mut delay = backoff.next_delay();
            match blame {
                Blame::Size if message.notices.len() > 1 => return Err(TooLong),
                Blame::Size | Blame::Message => refusals += 1,
                Blame::Recipients => refusals = REFUSALS_MAX,
                Blame::Outage(asked) => delay = delay.max(asked.unwrap_or_default().min(RETRY_AFTER_MAX)),
            }
            source.error(&why);
            if refusals >= REFUSALS_MAX {
                break why;
            }
            source.set_state(State::Down);
            tokio::time::sleep(delay).await;
        };
        source.count("given_up", 1);
        source.show_rejected("", message.summary().as_bytes(), &why);
        source.set_state(State::Degraded);
        Ok(())
    }
}

/// Sends a made-up alert once, past the entry's filters and delays. A running notifier does not notice.
pub async fn send_test(settings: &NotifySettings, dashboard: &Dashboard, zone: TimeZone) -> Result<(), String> {
    let message = Message::test(settings, dashboard, zone, Time::now());
    let sent = Channel::new(settings)?.send(&message, &mut Progress::default()).await;
    sent.map(drop).map_err(|failure| failure.why)
}
