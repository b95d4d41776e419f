//! The task that runs one link: whose turn it is, how dead devices are kept from starving live ones, and reopening.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_net::{self as net, Next, Supervisor};
use millrace_outbox::Outbox;
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Ingest;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::backoff::{Backoff, REST_PER_WASTE};
use super::device::Device;
use super::error::PollError;
use super::link::Link;
use super::{Endpoint, LinkSettings};

const REOPEN_WAIT_MIN: Duration = Duration::from_millis(250);
const REOPEN_WAIT_MAX: Duration = Duration::from_secs(5);
/// What a live device may waste at once before it has to rest: one lost RTU frame costs three timeouts.
const FORGIVEN_TIMEOUTS: u32 = 4;

/// Polls the link's devices until `stop`. The settings have passed [`super::check`].
pub async fn run(settings: LinkSettings, ingest: Ingest, status: Status, stop: CancellationToken) {
    let Ok(endpoint) = settings.endpoint() else { return };
    let name = endpoint.to_string();
    let source = status.source(SourceKind::ModbusLink, &name);
    let device_sources = settings.devices.iter().map(|device| status.source(SourceKind::ModbusDevice, &device.name));
    let (outboxes, deliveries): (Vec<_>, Vec<_>) =
        device_sources.map(|source| Outbox::open(&ingest, source, "polls_lost")).unzip();
    outboxes.iter().for_each(|outbox| outbox.source().set_link(&source));
    let poll = async {
        let sources = outboxes.iter().map(Outbox::source).chain([&source]);
        let mut supervisor = Supervisor::new(Vec::from_iter(sources.cloned()), &stop);
        let run = async || Poller::new(&settings, &endpoint, &outboxes, &source).run().await;
        while supervisor.watch_until_stop(run()).await == Next::Restart {}
    };
    tokio::join!(biased; poll, join_all(deliveries.into_iter().map(|delivery| delivery.deliver(&stop))));
    drop(source);

    settings.devices.iter().for_each(|device| status.remove(SourceKind::ModbusDevice, &device.name));
    // Another link to the same TCP server shares the source: beside the registry and this line, it holds it too.
    if Arc::strong_count(&status.source(SourceKind::ModbusLink, &name)) == 2 {
        status.remove(SourceKind::ModbusLink, &name);
    }
}

struct Poller<'a> {
    settings: &'a LinkSettings,
    link: Link,
    slots: Vec<Slot>,
    source: Arc<Source>,
    /// Dead devices rest together, so that however many there are, they share one fifth of the link's time.
    dead_rest_until: Instant,
}

/// A device's place in the schedule.
struct Slot {
    device: Device,
    interval: Duration,
    due: Instant,
    health: Health,
    /// When the time it has wasted while alive will have been made up for.
    waste_repaid_at: Instant,
}

#[derive(Clone, Copy)]
enum Health {
    Unknown,
    Alive,
    Dead(Backoff),
}

impl<'a> Poller<'a> {
    fn new(settings: &'a LinkSettings, endpoint: &Endpoint, outboxes: &[Outbox], source: &Arc<Source>) -> Poller<'a> {
        let now = Instant::now();
        let slots = settings.devices.iter().zip(outboxes).map(|(device, outbox)| Slot {
            device: Device::new(settings, device, outbox.clone()),
            interval: device.interval.0,
            due: now,
            health: Health::Unknown,
            waste_repaid_at: now,
        });
        let link = Link::new(endpoint.clone(), settings.timeout.0, settings.pause.0);
        Poller { settings, link, slots: slots.collect(), source: source.clone(), dead_rest_until: now }
    }

    async fn run(mut self) {
        let mut reopen = net::Backoff::new(REOPEN_WAIT_MIN, REOPEN_WAIT_MAX.min(self.settings.backoff_max.0));
        loop {
            let error = match self.link.open().await {
                Ok(()) => {
                    self.source.set_state(State::Up);
                    reopen.reset();
                    self.poll_while_open().await
                }
                Err(error) => error,
            };
            self.source.set_state(State::Down);
            self.source.error(&error);
            for slot in &mut self.slots {
                slot.device.mark_down(&error);
            }
            reopen.wait().await;
        }
    }

    /// Returns once the link is lost and will not open again.
    async fn poll_while_open(&mut self) -> PollError {
        let now = Instant::now();
        for slot in &mut self.slots {
            slot.due = now;
            if matches!(slot.health, Health::Alive) {
                slot.health = Health::Unknown;
            }
        }
        loop {
            let turns = self.slots.iter().enumerate().map(|(index, slot)| (self.ready_at(slot), slot.due, index));
            let Some((ready_at, _, index)) = turns.min() else { return std::future::pending().await };
            sleep_until(ready_at).await;
            if let Err(error) = self.take_turn(index).await {
                return error;
            }
            if self.settings.close_after_cycle {
                self.link.close();
            }
        }
    }

    fn ready_at(&self, slot: &Slot) -> Instant {
        let forgiven = self.settings.timeout.0 * FORGIVEN_TIMEOUTS * (1 + REST_PER_WASTE);
        match slot.health {
            Health::Dead(_) => slot.due.max(self.dead_rest_until),
            // A device that needs retries all the time would starve the others as surely as a dead one.
            Health::Alive if self.slots.len() > 1 && slot.waste_repaid_at > slot.due + forgiven => {
                slot.waste_repaid_at - forgiven
            }
            _ => slot.due,
        }
    }

    async fn take_turn(&mut self, index: usize) -> Result<(), PollError> {
        let slot = &mut self.slots[index];
        slot.advance(Instant::now());
        let retries = self.settings.retries.unwrap_or(matches!(slot.health, Health::Alive).into());
        let outcome = slot.device.poll(&mut self.link, retries).await;
        let wasted = self.link.take_wasted();
        let now = Instant::now();
        match outcome {
            Ok(()) => {
                self.source.saw(1, 0);
                slot.health = Health::Alive;
                slot.waste_repaid_at = slot.waste_repaid_at.max(now - wasted) + wasted * (1 + REST_PER_WASTE);
            }
            Err(error @ PollError::Unreachable(_)) => return Err(error),
            Err(error) => {
                slot.device.mark_down(&error);
                let mut backoff = if let Health::Dead(backoff) = slot.health { backoff } else { Backoff::default() };
                // The rest is for what the next try will cost, which may have fewer retries than this one.
                let rest = wasted * REST_PER_WASTE * (self.settings.retries.unwrap_or(0) + 1) / (retries + 1);
                slot.due = now + backoff.after_failure(rest.max(slot.interval), self.settings.backoff_max.0);
                slot.health = Health::Dead(backoff);
                self.dead_rest_until = self.dead_rest_until.max(now + rest);
                // Those not yet tried may be dead too: the living go first.
                let untried = self.slots.iter_mut().filter(|slot| matches!(slot.health, Health::Unknown));
                untried.for_each(|slot| slot.due = now);
            }
        }
        Ok(())
    }
}

impl Slot {
    /// Moves on to the next poll that is still ahead. Those already missed are skipped and counted, never caught up on.
    fn advance(&mut self, now: Instant) {
        if !matches!(self.health, Health::Alive) {
            self.due = now;
        }
        let missed = u32::try_from((now - self.due).as_nanos() / self.interval.as_nanos()).unwrap_or(u32::MAX - 1);
        if missed > 0 {
            self.device.source().count("overruns", missed.into());
        }
        self.due += self.interval * (missed + 1);
    }
}
