//! What the hub keeps across a restart, as records for the store's journal, and the way back.
//!
//! A record is small and seldom changes, since a save writes only those that have. A message is written once, however
//! many queues hold it. Numbers mean something within one run alone: the first save of a run replaces the whole file.
//!
//! Deadlines are counted on the monotonic clock, from the moment at which the hub was made. The journal's stamp ties
//! that clock to the wall clock, which is asked only how long the gateway was down.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::Time;
use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_net::access::Access;
use millrace_status::{State, Status};
use millrace_store::stream::{Record, RecordKey, Saved};
use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{RetainHandling, SubscriptionOptions};
use xxhash_rust::xxh3::xxh3_64;

use super::message::{Message, SharedMessage};
use super::outbox::{Delivery, Queued};
use super::{Hub, Key, Route, SessionId, SessionState, Stage, Unreleased, Will, client_source};
use crate::rights;

// The kinds of record, in the order in which they are restored.
const SESSION: u8 = 0;
const WILL: u8 = 1;
const RETAINED: u8 = 2;
const MESSAGE: u8 = 3;
const DELIVERY: u8 = 4;

/// A QoS 2 exchange takes milliseconds. To save one that is about to end would only leave a stale packet id behind.
const STALLED: Duration = Duration::from_secs(1);

pub struct HubRecord {
    key: RecordKey,
    /// All of the record, but for the message.
    head: Vec<u8>,
    message: Option<Arc<SharedMessage>>,
}

impl HubRecord {
    pub fn memory_bytes(&self) -> usize {
        size_of::<HubRecord>() + self.head.capacity()
    }
}

impl Record for HubRecord {
    fn key(&self) -> RecordKey {
        self.key
    }

    /// A message never changes.
    fn version(&self) -> u64 {
        xxh3_64(&self.head)
    }

    fn bytes_max(&self) -> usize {
        self.head.len() + self.message.as_ref().map_or(0, |shared| shared.memory_bytes())
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.raw(&self.head);
        if let Some(shared) = &self.message {
            shared.message.put_packet(out);
        }
    }
}

impl Hub {
    /// Milliseconds on the hub's clock, counted from 1 so that 0 can stand for none.
    fn tick(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.epoch).as_millis() as u64 + 1
    }

    pub fn stamp(&self, now: Instant, time: Time) -> Vec<u8> {
        let mut stamp = Vec::new();
        stamp.varint(self.tick(now));
        stamp.signed(time.0);
        stamp
    }

    /// The most valuable come first. Afterwards the hub counts as saved.
    pub fn records(&mut self, now: Instant, is_last: bool) -> Vec<HubRecord> {
        let is_settled = |entry: &Unreleased| is_last || now >= entry.since + STALLED;
        let mut persistent = Vec::from_iter(self.sessions.iter().filter(|(_, state)| state.is_persistent()));
        persistent.sort_unstable_by_key(|(_, state)| state.outbox.bytes());
        let mut records = Vec::new();
        for &(&id, state) in &persistent {
            records.push(HubRecord { key: (SESSION, id, 0), head: self.put_session(state, is_settled), message: None });
        }
        for (&id, state) in &self.sessions {
            let delayed = |will| will_record(id, &state.key, will, state.expiry);
            records.extend(state.will.as_ref().map(delayed));
        }
        for (client, deferred) in self.deferred_wills.iter() {
            records.push(will_record(deferred.number, client, &deferred.will, Duration::MAX));
        }

        let mut listed = HashSet::new();
        for shared in self.retained.iter() {
            listed.insert(shared.number);
            records.push(self.message_record(RETAINED, shared));
        }
        for &(&id, state) in &persistent {
            for queued in state.outbox.iter() {
                if let Some(Delivery { shared, .. }) = queued.delivery
                    && listed.insert(shared.number)
                {
                    records.push(self.message_record(MESSAGE, shared));
                }
                records.push(HubRecord { key: (DELIVERY, id, queued.number), head: put_queued(queued), message: None });
            }
        }
        self.is_unsaved = persistent.iter().any(|(_, state)| !state.unreleased.values().all(is_settled));
        records
    }

    fn message_record(&self, kind: u8, shared: &Arc<SharedMessage>) -> HubRecord {
        let mut head = Vec::new();
        head.varint(shared.expires.map_or(0, |expires| self.tick(expires)));
        HubRecord { key: (kind, shared.number, 0), head, message: Some(shared.clone()) }
    }

    fn put_session(&self, state: &SessionState, is_settled: impl Fn(&Unreleased) -> bool) -> Vec<u8> {
        let mut out = Vec::new();
        put_client(&state.key, &mut out);
        out.varint(state.expiry.as_millis() as u64);
        out.varint(if state.connection.is_some() { 0 } else { self.tick(state.left + state.expiry) });

        // In order, so that the record is the same while the session is.
        let mut filters = Vec::from_iter(&state.filters);
        filters.sort_unstable_by_key(|(filter, _)| *filter);
        out.count(filters.len());
        for (filter, Route { options, subscription_id }) in filters {
            out.blob(filter.as_bytes());
            out.raw(&[options.qos as u8, options.no_local.into(), options.retain_as_published.into()]);
            out.raw(&[options.retain_handling.into()]);
            out.varint(subscription_id.map_or(0, |id| id.get().into()));
        }

        // What may not be on disk is not remembered, so that it is stored when it comes again.
        let is_stored = |entry: &Unreleased| !matches!(entry.stage, Stage::Storing(_));
        let stored = state.unreleased.iter().filter(|(_, entry)| is_stored(entry) && is_settled(entry));
        let mut stored = Vec::from_iter(stored.map(|(id, entry)| (*id, entry.digest)));
        stored.sort_unstable();
        out.count(stored.len());
        for (id, digest) in stored {
            out.varint(id.into());
            out.varint(digest);
        }
        out
    }

    /// Takes back what an earlier run saved. What this run has already is newer, and stays.
    ///
    /// Returns how many records could not be read.
    pub fn restore(&mut self, saved: Saved, access: &Access, status: &Status, now: Instant, time: Time) -> usize {
        let tick = tick_at(&saved.stamp, time).unwrap_or(0);
        let mut restorer =
            Restorer { hub: self, access, status, now, tick, sessions: HashMap::new(), messages: HashMap::new() };
        let mut unreadable = 0;
        for ((kind, number, _), content) in saved.records {
            let input = &mut Input(&content);
            let outcome = match kind {
                SESSION => restorer.session(number, input),
                WILL => restorer.will(input),
                RETAINED | MESSAGE => restorer.message(number, kind == RETAINED, input),
                DELIVERY => restorer.delivery(number, input),
                _ => Err(Corrupt),
            };
            unreadable += usize::from(outcome.is_err());
        }
        drop(restorer);
        self.is_unsaved = true;
        self.shed();
        unreadable
    }
}

/// What the clock of the earlier run would read now. A wall clock that is unset or has gone back adds no time.
fn tick_at(stamp: &[u8], time: Time) -> Decoded<u64> {
    let mut input = Input(stamp);
    let tick = input.varint()?;
    let saved_at = Time(input.signed()?);
    let down = if saved_at < Time::GATEWAY_CLOCK_MIN { Duration::ZERO } else { time.since(saved_at) };
    Ok(tick.saturating_add(down.as_millis() as u64))
}

/// A token's name is never empty.
fn put_client((token, client_id): &Key, out: &mut Vec<u8>) {
    out.blob(token.as_deref().unwrap_or_default().as_bytes());
    out.blob(client_id.as_bytes());
}

fn get_client(input: &mut Input<'_>) -> Decoded<Key> {
    let token = Some(input.text()?).filter(|name| !name.is_empty());
    Ok((token.map(str::to_owned), input.text()?.into()))
}

fn get_qos(input: &mut Input<'_>) -> Decoded<QoS> {
    QoS::try_from(input.byte()?).map_err(|_| Corrupt)
}

fn get_route(input: &mut Input<'_>) -> Decoded<(Box<str>, Route)> {
    let filter = input.text()?.into();
    let qos = get_qos(input)?;
    let [no_local, retain_as_published] = input.array()?.map(|flag| flag != 0);
    let retain_handling = RetainHandling::try_from(input.byte()?).map_err(|_| Corrupt)?;
    let options = SubscriptionOptions { qos, no_local, retain_as_published, retain_handling };
    Ok((filter, Route { options, subscription_id: NonZeroU32::new(input.narrow()?) }))
}

/// A will waits no longer than its session lasts.
fn will_record(number: u64, client: &Key, will: &Will, session_expiry: Duration) -> HubRecord {
    let mut head = Vec::new();
    put_client(client, &mut head);
    head.varint(will.delay.min(session_expiry).as_secs());
    will.message.put_packet(&mut head);
    HubRecord { key: (WILL, number, 0), head, message: None }
}

fn put_queued(Queued { id, delivery, .. }: Queued<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    out.varint(id.into());
    if let Some(delivery) = delivery {
        out.varint(delivery.shared.number);
        out.raw(&[delivery.qos as u8, delivery.retain.into()]);
        out.blob(delivery.group.as_deref().unwrap_or_default().as_bytes());
        out.count(delivery.subscription_ids.len());
        delivery.subscription_ids.iter().for_each(|id| out.varint(id.get().into()));
    }
    out
}

struct Restorer<'a> {
    hub: &'a mut Hub,
    access: &'a Access,
    status: &'a Status,
    now: Instant,
    /// The same moment on the earlier run's clock.
    tick: u64,
    /// By their numbers in that run.
    sessions: HashMap<u64, SessionId>,
    messages: HashMap<u64, Arc<SharedMessage>>,
}

impl Restorer<'_> {
    fn time_until(&self, deadline: u64) -> Duration {
        Duration::from_millis(deadline.saturating_sub(self.tick)).min(Duration::from_secs(u32::MAX.into()))
    }

    fn session(&mut self, number: u64, input: &mut Input<'_>) -> Decoded<()> {
        let key = get_client(input)?;
        let expiry = Duration::from_millis(input.varint()?);
        // Nothing says when a crash came, so a client that was connected has its whole time.
        let time_left = Some(input.varint()?).filter(|ends| *ends > 0).map_or(expiry, |ends| self.time_until(ends));
        let filters = input.list(get_route)?;
        let unreleased = input.list(|input| {
            let id: u16 = input.narrow()?;
            Ok((id, Unreleased { stage: Stage::Restored, digest: input.varint()?, since: self.now }))
        })?;

        // The token may have changed meanwhile, and the queue may hold what it must no longer see.
        let Some(grant) = self.access.grant_named(key.0.as_deref()) else { return Ok(()) };
        let is_allowed = filters.iter().all(|(filter, _)| rights::may_subscribe(&grant, filter));
        if !is_allowed || time_left.is_zero() || self.hub.ids.contains_key(&key) {
            return Ok(());
        }
        let source = client_source(self.status, &grant, &key.1);
        source.set_state(State::Closed);
        let mut state = SessionState::new(key.clone(), grant, source, self.now);
        state.expiry = time_left.min(self.hub.limits.session_expiry);
        state.unreleased.extend(unreleased);
        state.outbox.skip_ids();

        let id = self.hub.next_number();
        self.hub.ids.insert(key, id);
        self.hub.sessions.insert(id, state);
        if filters.into_iter().all(|(filter, route)| self.hub.add_route(id, &filter, route).is_ok()) {
            self.sessions.insert(number, id);
        } else {
            // A client that finds its session does not subscribe again, so it must find all of it or none.
            self.hub.discard(id);
        }
        Ok(())
    }

    fn will(&mut self, input: &mut Input<'_>) -> Decoded<()> {
        let client = get_client(input)?;
        let delay = Duration::from_secs(input.narrow::<u32>()?.into());
        let message = Message::from_packet(input.0)?;
        let is_back = self.hub.ids.get(&client).is_some_and(|id| self.hub.sessions[id].connection.is_some());
        if !is_back && let Some(grant) = self.access.grant_named(client.0.as_deref()) {
            let source = client_source(self.status, &grant, &client.1);
            source.set_state(State::Closed);
            let number = self.hub.next_number();
            self.hub.deferred_wills.defer(client, number, Will { message, delay, grant, source }, self.now);
        }
        Ok(())
    }

    fn message(&mut self, number: u64, is_retained: bool, input: &mut Input<'_>) -> Decoded<()> {
        let expires = Some(input.varint()?).filter(|tick| *tick > 0).map(|tick| self.now + self.time_until(tick));
        let shared = SharedMessage::expiring(Message::from_packet(input.0)?, expires, &self.hub.account);
        let topic = &shared.message.topic;
        let is_outdated = self.hub.retained.get(topic).is_some() || self.hub.is_published(topic);
        if is_retained && !is_outdated && !shared.has_expired(self.now) {
            self.hub.retain(&shared);
        }
        self.messages.insert(number, shared);
        Ok(())
    }

    fn delivery(&mut self, session: u64, input: &mut Input<'_>) -> Decoded<()> {
        let Some(state) = self.sessions.get(&session).and_then(|id| self.hub.sessions.get_mut(id)) else {
            return Ok(());
        };
        let id: u16 = input.narrow()?;
        if input.is_empty() {
            state.outbox.restore_in_flight(id, None);
            return Ok(());
        }
        let Some(shared) = self.messages.get(&input.varint()?) else {
            // The journal had no room for the message.
            state.source.count("dropped", 1);
            return Ok(());
        };
        let mut delivery = Delivery::new(shared, false, [], &self.hub.account);
        delivery.qos = get_qos(input)?;
        delivery.retain = input.byte()? != 0;
        delivery.group = Some(input.text()?).filter(|group| !group.is_empty()).map(Arc::from);
        delivery.subscription_ids = input.list(|input| NonZeroU32::new(input.narrow()?).ok_or(Corrupt))?;
        match id {
            0 => state.deliver(delivery, self.hub.limits.queue_bytes),
            id => state.outbox.restore_in_flight(id, Some(delivery)),
        }
        Ok(())
    }
}
