//! Reading from an existing broker: a persistent session whose messages are acknowledged once they are on disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_decode::topic;
use millrace_model::{Time, quote};
use millrace_net::mqtt::{Event, Identity, Incoming, Link, Remote};
use millrace_net::{Backoff, Next, Supervisor};
use millrace_status::{Source, State};
use millrace_store::engine::Urgency;
use tokio_util::sync::CancellationToken;

use super::hub::split_share;
use super::intake::block_if_large;
use super::pending::Pending;
use super::shared::{SMALL_MESSAGE_BYTES_MAX, Shared};

/// A batch is closed once it has this much, even if more has already come.
const BATCH_BYTES_MAX: usize = 256 << 10;
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRY_MOST: Duration = Duration::from_secs(10);
/// A link that lasted this long was a success, so the delay starts over.
const STEADY: Duration = Duration::from_secs(10);
const CLOSING_MAX: Duration = Duration::from_secs(3);

pub struct Subscription {
    pub shared: Arc<Shared>,
    pub remote: Remote,
    pub identity: Identity,
    pub filters: Vec<String>,
    pub source: Arc<Source>,
}

impl Subscription {
    pub async fn supervise(self, stop: CancellationToken) {
        let mut supervisor = Supervisor::new([self.source.clone()], &stop);
        while supervisor.watch(self.run(&stop)).await == Next::Restart {}
    }

    async fn run(&self, stop: &CancellationToken) {
        let mut backoff = Backoff::new(RETRY_FIRST, RETRY_MOST);
        loop {
            let started = Instant::now();
            let Err(error) = self.connect_and_read(stop).await else { return };
            self.source.error(error);
            self.source.set_state(State::Down);
            if started.elapsed() >= STEADY {
                backoff.reset();
            }
            stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    /// `Ok` once stopped. Ending the link is how the broker is asked to send again what was not stored.
    async fn connect_and_read(&self, stop: &CancellationToken) -> Result<(), String> {
        let Some(link) = stop.run_until_cancelled(Link::connect(&self.remote, &self.identity)).await else {
            return Ok(());
        };
        let mut link = link?;
        let mut pending = Pending::new();
        self.source.count("connections", 1);
        // Also where the session is present: the filters may have changed, or the last SUBSCRIBE been lost.
        link.subscribe(&self.filters)?;
        stop.run_until_cancelled(self.read(&mut link, &mut pending)).await.transpose()?;
        let _ = tokio::time::timeout(CLOSING_MAX, acknowledge_rest(&mut link, &mut pending)).await;
        link.close().await;
        Ok(())
    }

    async fn read(&self, link: &mut Link, pending: &mut Pending<u16>) -> Result<(), String> {
        loop {
            tokio::select! {
                biased;
                (answer, ids) = pending.next() => match answer {
                    Ok(()) => ids.into_iter().try_for_each(|id| link.acknowledge(id))?,
                    Err(error) if ids.is_empty() => self.source.error(error),
                    Err(error) => return Err(error.to_string()),
                },
                event = link.next(), if !pending.is_full() => self.take_run(event, link, pending).await?,
            }
        }
    }

    /// Makes one batch of this event and those that have come behind it.
    async fn take_run(
        &self,
        first: Result<Event, String>,
        link: &mut Link,
        pending: &mut Pending<u16>,
    ) -> Result<(), String> {
        let mut intake = self.shared.intake(&self.source, Time::now());
        let mut ids = Vec::new();
        let received = Instant::now();
        let mut room = None;
        self.shared.memory().live_room().await;

        let mut next = Some(first);
        let mut bytes = 0;
        let mut outcome = Ok(());
        while let Some(event) = next {
            match event {
                Ok(Event::Message(Incoming { topic, payload, retained, id })) => {
                    ids.extend(id);
                    bytes += topic.len() + payload.len();
                    if self.wants(&topic) {
                        if payload.len() > SMALL_MESSAGE_BYTES_MAX {
                            // Ending the link leaves the whole run unacknowledged, so the broker sends it again.
                            room = Some(self.shared.room_for(bytes).await.map_err(|error| error.to_string())?);
                        }
                        block_if_large(payload.len(), || intake.take(&topic, &payload, retained));
                    }
                }
                Ok(Event::Subscribed(refusals)) => outcome = self.subscribed(refusals),
                Ok(_) => {}
                Err(error) => outcome = Err(error),
            }
            let goes_on = bytes < BATCH_BYTES_MAX && room.is_none() && outcome.is_ok();
            next = if goes_on { link.next_now() } else { None };
        }
        for (topic, payload) in intake.replies.drain(..) {
            outcome = outcome.and_then(|()| link.announce(topic, payload.into()));
        }
        // Even if the link has just failed: QoS 0 does not come again.
        if bytes > 0 {
            let urgency = if ids.is_empty() { Urgency::Lazy } else { Urgency::Awaited };
            let storing = intake.submit(&self.shared.inlet(&self.source), urgency, received, room).await;
            pending.push(storing, ids);
        }
        outcome
    }

    /// The broker's session may still hold filters that the config has dropped.
    fn wants(&self, name: &str) -> bool {
        self.filters.iter().any(|filter| topic::matches(without_share_prefix(filter), name))
    }

    fn subscribed(&self, refusals: Vec<Option<String>>) -> Result<(), String> {
        let explain = |(filter, why): (&String, Option<String>)| Some(format!("{} ({})", quote(filter), why?));
        let refused: Vec<String> = self.filters.iter().zip(refusals).filter_map(explain).collect();
        let error = format!("the broker refused the subscription to {}", refused.join(", "));
        match refused.len() {
            0 => self.source.set_state(State::Up),
            all if all == self.filters.len() => return Err(error),
            _ => {
                self.source.error(error);
                self.source.set_state(State::Degraded);
            }
        }
        Ok(())
    }
}

/// What was submitted is still acknowledged, which saves the broker sending it again. It stops at the first failure.
async fn acknowledge_rest(link: &mut Link, pending: &mut Pending<u16>) {
    while pending.owes_acks() {
        let (Ok(()), ids) = pending.next().await else { return };
        for id in ids {
            let Ok(()) = link.acknowledge(id) else { return };
        }
    }
}

/// A shared subscription is written `$share/GROUP/FILTER` or `$queue/FILTER`, and its messages match the filter alone.
fn without_share_prefix(filter: &str) -> &str {
    filter.strip_prefix("$queue/").unwrap_or_else(|| split_share(filter).1)
}
