//! What the broker's clients share: their sessions, subscriptions, queues and retained messages.
//!
//! All of it is in memory and bounded. Nothing here does I/O or reads a clock.

mod delivery;
mod message;
mod outbox;
mod retained;
mod routes;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use millrace_memory::{Memory, Purpose, Reservation};
use millrace_net::access::Grant;
use millrace_status::{Source, State};
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::message::Account;
pub use self::message::Message;
pub use self::outbox::{Delivery, IN_FLIGHT_MAX, Outbox, Outgoing};
use self::retained::Retained;
pub use self::routes::Route;
use self::routes::Routes;
use super::wire::ProtocolError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub clients: usize,
    pub queue_bytes: usize,
    pub retained_bytes: usize,
    pub session_expiry: Duration,
}

pub type SessionId = u64;

/// One connection's hold on a session. It stops working when another takes the session over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub session: SessionId,
    connection: u64,
}

/// How the hub gets a connection's attention.
#[derive(Debug, Default)]
pub struct Signal {
    pub mail: Notify,
    pub dismissed: CancellationToken,
    pub reason: OnceLock<ProtocolError>,
}

impl Signal {
    pub fn dismiss(&self, fault: ProtocolError) {
        self.reason.get_or_init(|| fault);
        self.dismissed.cancel();
    }
}

/// What a client asked to have published should it vanish.
#[derive(Debug)]
pub struct Will {
    pub message: Message,
    pub delay: Duration,
    pub grant: Arc<Grant>,
    pub source: Arc<Source>,
}

/// A client that has proved who it is.
pub struct Arrival {
    pub client_id: Box<str>,
    pub grant: Arc<Grant>,
    pub clean: bool,
    pub expiry: Duration,
    pub will: Option<Will>,
    pub source: Arc<Source>,
    pub signal: Arc<Signal>,
}

pub struct Welcome {
    pub handle: Handle,
    pub resumed: bool,
    /// Of the connection that this one replaces. It goes out before anything that the new one says.
    pub will: Option<Will>,
}

/// A QoS 2 message that its publisher has not released yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreleased {
    /// It went to the subscribers, and to the writer by that connection, which has no answer yet or got a refusal.
    Storing(Handle),
    Stored,
}

/// A token's name and a client identifier: one token cannot take over another's sessions.
type Key = (Option<String>, Box<str>);

struct Connection {
    number: u64,
    signal: Arc<Signal>,
}

pub struct Slot {
    key: Key,
    grant: Arc<Grant>,
    source: Arc<Source>,
    connection: Option<Connection>,
    filters: HashSet<Box<str>>,
    /// When the last connection ended.
    left: Instant,
    pub expiry: Duration,
    pub will: Option<Will>,
    pub outbox: Outbox,
    pub unreleased: HashMap<u16, Unreleased>,
}

impl Slot {
    fn is_revoked(&self) -> bool {
        self.grant.revoked.is_cancelled()
    }

    fn is_held_by(&self, handle: Handle) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.number == handle.connection)
    }
}

pub struct Hub {
    pub limits: Limits,
    slots: HashMap<SessionId, Slot>,
    ids: HashMap<Key, SessionId>,
    connected: usize,
    last_number: u64,
    routes: Routes,
    routes_memory: Reservation,
    retained: Retained,
    account: Account,
    /// The broker's part of the memory budget, for messages and subscriptions together.
    share_bytes: usize,
    /// Of sessions that were dropped to make room.
    orphaned_wills: Vec<Will>,
}

impl Hub {
    pub fn new(limits: Limits, memory: &Memory) -> Hub {
        Hub {
            limits,
            slots: HashMap::new(),
            ids: HashMap::new(),
            connected: 0,
            last_number: 0,
            routes: Routes::default(),
            routes_memory: memory.charge(Purpose::Broker, 0),
            retained: Retained::default(),
            account: Account::new(memory),
            share_bytes: memory.share(Purpose::Broker),
            orphaned_wills: Vec::new(),
        }
    }

    /// `None` if the broker is full.
    pub fn connect(&mut self, arrival: Arrival, now: Instant) -> Option<Welcome> {
        let Arrival { client_id, grant, clean, expiry, will, source, signal } = arrival;
        let key = (grant.name.clone(), client_id);
        if let Some(&id) = self.ids.get(&key).filter(|id| self.slots.get(id).is_some_and(Slot::is_revoked)) {
            self.discard(id);
        }
        let earlier = self.ids.get(&key).and_then(|id| Some((*id, self.slots.get_mut(id)?)));
        let (mut resumed, mut earlier_will) = (None, None);
        if self.connected >= self.limits.clients && earlier.as_ref().is_none_or(|(_, slot)| slot.connection.is_none()) {
            return None;
        }
        if let Some((id, slot)) = earlier {
            if let Some(connection) = slot.connection.take() {
                let fault =
                    ProtocolError::new(Code::SessionTakenOver, "another connection came with the same client id");
                connection.signal.dismiss(fault);
                (slot.left, self.connected) = (now, self.connected - 1);
            }
            let away = now.duration_since(slot.left);
            let goes_on = !clean && away < slot.expiry;
            earlier_will = slot.will.take().filter(|will| !goes_on || away >= will.delay);
            if goes_on {
                resumed = Some(id);
            } else {
                self.discard(id);
            }
        }
        self.last_number += 1;
        self.connected += 1;
        let handle = Handle { session: resumed.unwrap_or(self.last_number), connection: self.last_number };
        self.ids.insert(key.clone(), handle.session);
        source.set_state(State::Up);
        let slot = self.slots.entry(handle.session).or_insert_with(|| Slot {
            key,
            grant,
            source,
            connection: None,
            filters: HashSet::new(),
            left: now,
            expiry,
            will: None,
            outbox: Outbox::default(),
            unreleased: HashMap::new(),
        });
        slot.connection = Some(Connection { number: handle.connection, signal });
        (slot.expiry, slot.will) = (expiry, will);
        slot.outbox.rewind();
        Some(Welcome { handle, resumed: resumed.is_some(), will: earlier_will })
    }

    /// The session, unless this connection has lost it.
    pub fn slot(&mut self, handle: Handle) -> Option<&mut Slot> {
        self.slots.get_mut(&handle.session).filter(|slot| slot.is_held_by(handle))
    }

    /// A QoS 2 message is on disk. That holds for the session even if the connection that brought it is gone.
    pub fn stored(&mut self, handle: Handle, id: u16) {
        let state = self.slots.get_mut(&handle.session).and_then(|slot| slot.unreleased.get_mut(&id));
        if let Some(state) = state.filter(|state| **state == Unreleased::Storing(handle)) {
            *state = Unreleased::Stored;
        }
    }

    /// Ends a connection. Returns its will, if that is due at once.
    pub fn leave(&mut self, handle: Handle, now: Instant) -> Option<Will> {
        let slot = self.slot(handle)?;
        (slot.connection, slot.left) = (None, now);
        slot.source.set_state(State::Closed);
        let ends = slot.expiry.is_zero();
        let will = slot.will.take_if(|will| ends || will.delay.is_zero());
        self.connected -= 1;
        if ends {
            self.discard(handle.session);
        } else if self.slots.len() - self.connected > self.limits.clients {
            let away = self.slots.iter().filter(|(_, slot)| slot.connection.is_none());
            let longest = away.min_by_key(|(id, slot)| (slot.left, **id)).map(|(id, _)| *id);
            let orphaned = longest.and_then(|id| self.discard(id));
            self.orphaned_wills.extend(orphaned);
        }
        will
    }

    /// Drops the sessions that have expired or whose token was revoked, and returns the wills whose delay is over.
    pub fn sweep(&mut self, now: Instant) -> Vec<Will> {
        let revoked = self.slots.iter().filter(|(_, slot)| slot.is_revoked()).map(|(id, _)| *id);
        for id in revoked.collect::<Vec<_>>() {
            self.discard(id);
        }
        let (mut wills, mut expired) = (std::mem::take(&mut self.orphaned_wills), Vec::new());
        for (id, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.connection.is_none()) {
            let away = now.duration_since(slot.left);
            wills.extend(slot.will.take_if(|will| away >= will.delay));
            expired.extend((away >= slot.expiry).then_some(*id));
        }
        wills.extend(expired.into_iter().filter_map(|id| self.discard(id)));
        wills
    }

    fn discard(&mut self, id: SessionId) -> Option<Will> {
        let slot = self.slots.remove(&id)?;
        self.ids.remove(&slot.key);
        for filter in &slot.filters {
            self.remove_route(filter, id);
        }
        if let Some(connection) = slot.connection {
            connection.signal.dismiss(ProtocolError::revoked());
            slot.source.set_state(State::Closed);
            self.connected -= 1;
        }
        slot.will
    }

    pub fn gauges(&self) -> [(&'static str, usize); 4] {
        [
            ("clients", self.connected),
            ("sessions", self.slots.len()),
            ("retained", self.retained.len()),
            ("held_bytes", self.account.bytes()),
        ]
    }
}
