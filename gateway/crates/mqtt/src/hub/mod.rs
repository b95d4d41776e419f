//! What the broker's clients share: their sessions, subscriptions, queues and retained messages.
//!
//! All of it is in memory and bounded. Nothing here does I/O or reads a clock. `records` lists what outlives a restart.
//!
//! A session may outlive its connection, and at most one connection holds it at a time. A connection reaches its
//! session only through a [`Handle`], so one that has been replaced can change nothing.

mod delivery;
mod message;
mod outbox;
mod records;
mod retained;
mod routes;
mod watchers;
mod wills;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use millrace_memory::{Memory, Purpose, Reservation};
use millrace_net::access::Grant;
use millrace_status::{Source, SourceKind, State, Status};
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::message::Account;
pub use self::message::Message;
pub use self::outbox::{Delivery, IN_FLIGHT_MAX, Outbox, Outgoing};
pub use self::records::HubRecord;
use self::retained::Retained;
use self::routes::Routes;
pub use self::routes::{Route, split_share};
use self::watchers::Watchers;
pub use self::watchers::{Room, Watcher};
use self::wills::DeferredWills;
use super::wire::ProtocolError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub clients: usize,
    pub queue_bytes: usize,
    pub retained_bytes: usize,
    pub session_expiry: Duration,
    pub save_interval: Duration,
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
    pub has_deliveries: Notify,
    pub dismissed: CancellationToken,
    pub reason: OnceLock<ProtocolError>,
}

impl Signal {
    pub fn dismiss(&self, error: ProtocolError) {
        self.reason.get_or_init(|| error);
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
pub struct NewConnection {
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
pub struct Unreleased {
    pub stage: Stage,
    /// Of its topic and payload.
    pub digest: u64,
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It went to the subscribers, and to the writer by that connection, which has no answer yet or got a refusal.
    Storing(Handle),
    Stored,
    /// It was stored before a restart. A crash may have hidden its release, so its id may be another message's by now.
    Restored,
}

/// What a client is listed as in `/sources`.
pub fn client_source(status: &Status, grant: &Grant, client: &str) -> Arc<Source> {
    let name = grant.name.as_ref().map_or_else(|| client.to_owned(), |token| format!("{token}:{client}"));
    status.source(SourceKind::MqttClient, &name)
}

/// A token's name and a client identifier: one token cannot take over another's sessions.
type Key = (Option<String>, Box<str>);

struct Connection {
    number: u64,
    signal: Arc<Signal>,
}

pub struct SessionState {
    key: Key,
    grant: Arc<Grant>,
    source: Arc<Source>,
    connection: Option<Connection>,
    filters: HashMap<Box<str>, Route>,
    /// It was away or lost messages, so it needs the published topics anew.
    has_missed: bool,
    /// When the last connection ended.
    left: Instant,
    pub expiry: Duration,
    pub will: Option<Will>,
    pub outbox: Outbox,
    pub unreleased: HashMap<u16, Unreleased>,
}

impl SessionState {
    fn new(key: Key, grant: Arc<Grant>, source: Arc<Source>, now: Instant) -> SessionState {
        SessionState {
            key,
            grant,
            source,
            connection: None,
            filters: HashMap::new(),
            has_missed: false,
            left: now,
            expiry: Duration::ZERO,
            will: None,
            outbox: Outbox::default(),
            unreleased: HashMap::new(),
        }
    }

    fn is_persistent(&self) -> bool {
        !self.expiry.is_zero()
    }

    fn is_revoked(&self) -> bool {
        self.grant.revoked.is_cancelled()
    }

    fn is_held_by(&self, handle: Handle) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.number == handle.connection)
    }
}

pub struct Hub {
    pub limits: Limits,
    sessions: HashMap<SessionId, SessionState>,
    ids: HashMap<Key, SessionId>,
    /// How many sessions have a connection.
    connected: usize,
    /// Connections are numbered, and a session takes the number of the one that began it.
    last_number: u64,
    routes: Routes,
    routes_memory: Reservation,
    retained: Retained,
    account: Account,
    /// The broker's part of the memory budget, for messages and subscriptions together.
    share_bytes: usize,
    /// Of sessions that were dropped to make room.
    orphaned_wills: Vec<Will>,
    deferred_wills: DeferredWills,
    watchers: Watchers,
    /// Whether the records may differ from those that were last listed.
    pub is_unsaved: bool,
    /// Where the records' clock starts.
    epoch: Instant,
}

impl Hub {
    pub fn new(limits: Limits, memory: &Memory, now: Instant) -> Hub {
        Hub {
            limits,
            sessions: HashMap::new(),
            ids: HashMap::new(),
            connected: 0,
            last_number: 0,
            routes: Routes::default(),
            routes_memory: memory.charge(Purpose::Broker, 0),
            retained: Retained::default(),
            account: Account::new(memory),
            share_bytes: memory.share(Purpose::Broker),
            orphaned_wills: Vec::new(),
            deferred_wills: DeferredWills::default(),
            watchers: Watchers::default(),
            is_unsaved: false,
            epoch: now,
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// `None` if the broker is full.
    pub fn connect(&mut self, new_connection: NewConnection, now: Instant) -> Option<Welcome> {
        let NewConnection { client_id, grant, clean, expiry, will, source, signal } = new_connection;
        let key = (grant.name.clone(), client_id);
        if let Some(&id) = self.ids.get(&key)
            && self.sessions[&id].is_revoked()
        {
            self.discard(id);
        }
        let earlier = self.ids.get(&key).copied();
        let replaces_connection = earlier.is_some_and(|id| self.sessions[&id].connection.is_some());
        if self.connected >= self.limits.clients && !replaces_connection {
            return None;
        }
        let (resumed, earlier_will) = match earlier {
            Some(id) => self.take_over(id, clean, now),
            None => (None, None),
        };

        self.connected += 1;
        self.is_unsaved = true;
        self.deferred_wills.cancel(&key, will.as_ref());
        let connection = self.next_number();
        let handle = Handle { session: resumed.unwrap_or(connection), connection };
        self.ids.insert(key.clone(), handle.session);
        source.set_state(State::Up);
        let state = self.sessions.entry(handle.session).or_insert_with(|| SessionState::new(key, grant, source, now));
        if resumed.is_some() {
            state.has_missed = true;
            self.watchers.wake();
        }
        state.connection = Some(Connection { number: handle.connection, signal });
        state.expiry = expiry;
        state.will = will;
        state.outbox.rewind();
        Some(Welcome { handle, resumed: resumed.is_some(), will: earlier_will })
    }

    /// Frees a session for a client that has come again. Returns it if it goes on, and its will if that is due.
    fn take_over(&mut self, id: SessionId, clean: bool, now: Instant) -> (Option<SessionId>, Option<Will>) {
        let state = self.sessions.get_mut(&id).expect("`ids` names only sessions that exist");
        if let Some(connection) = state.connection.take() {
            let why = "another connection came with the same client id";
            connection.signal.dismiss(ProtocolError::new(Code::SessionTakenOver, why));
            state.left = now;
            self.connected -= 1;
        }
        let away = now.duration_since(state.left);
        let will = state.will.take();
        if clean || away >= state.expiry {
            self.discard(id);
            return (None, will);
        }
        // To come back within the will's delay cancels it.
        (Some(id), will.filter(|will| away >= will.delay))
    }

    /// The session, unless this connection has lost it.
    pub fn session_state(&mut self, handle: Handle) -> Option<&mut SessionState> {
        let state = self.sessions.get_mut(&handle.session).filter(|state| state.is_held_by(handle))?;
        self.is_unsaved |= state.is_persistent();
        Some(state)
    }

    /// A QoS 2 message is on disk. That holds for the session even if the connection that brought it is gone.
    pub fn stored(&mut self, handle: Handle, id: u16) {
        let entry = self.sessions.get_mut(&handle.session).and_then(|state| state.unreleased.get_mut(&id));
        if let Some(entry) = entry
            && entry.stage == Stage::Storing(handle)
        {
            entry.stage = Stage::Stored;
            self.is_unsaved = true;
        }
    }

    /// The broker is about to end a connection through no fault of the client's.
    pub fn defer_will(&mut self, handle: Handle, now: Instant) {
        let Some(state) = self.session_state(handle) else { return };
        let Some(will) = state.will.take() else { return };
        let will = Will { delay: will.delay.min(state.expiry), ..will };
        let client = state.key.clone();
        let number = self.next_number();
        self.deferred_wills.defer(client, number, will, now);
    }

    /// Ends a connection. Returns its will, if that is due at once.
    pub fn leave(&mut self, handle: Handle, now: Instant) -> Option<Will> {
        let state = self.session_state(handle)?;
        state.connection = None;
        state.left = now;
        state.source.set_state(State::Closed);
        let ends = state.expiry.is_zero();
        let will = state.will.take_if(|will| ends || will.delay.is_zero());
        self.connected -= 1;
        self.is_unsaved = true;
        self.hand_over(handle.session, ends);
        if ends {
            self.discard(handle.session);
        } else if self.sessions.len() - self.connected > self.limits.clients {
            // As many sessions may be away as may be connected. The one that has been away longest goes.
            let away = self.sessions.iter().filter(|(_, state)| state.connection.is_none());
            let longest = away.min_by_key(|(id, state)| (state.left, **id)).map(|(id, _)| *id);
            let orphaned = longest.and_then(|id| self.discard(id));
            self.orphaned_wills.extend(orphaned);
        }
        will
    }

    /// Drops what has expired and the sessions whose token was revoked, and returns the wills whose delay is over.
    pub fn sweep(&mut self, now: Instant) -> Vec<Will> {
        let revoked = self.sessions.iter().filter(|(_, state)| state.is_revoked()).map(|(id, _)| *id);
        for id in revoked.collect::<Vec<_>>() {
            self.discard(id);
        }

        let mut wills = std::mem::take(&mut self.orphaned_wills);
        wills.extend(self.deferred_wills.take_due(now));
        let mut expired = Vec::new();
        let mut absent = Vec::new();
        for (id, state) in self.sessions.iter_mut().filter(|(_, state)| state.connection.is_none()) {
            let away = now.duration_since(state.left);
            wills.extend(state.will.take_if(|will| away >= will.delay));
            if away >= state.expiry {
                expired.push(*id);
            } else {
                absent.push(*id);
            }
        }
        // A member of a shared subscription may have come back to take what waits for another.
        for id in absent {
            self.hand_over(id, false);
        }
        for id in expired {
            wills.extend(self.discard(id));
        }
        self.is_unsaved |= self.retained.remove_expired(now) || !wills.is_empty();
        debug_assert_eq!(self.ids.len(), self.sessions.len());
        debug_assert_eq!(self.connected, self.sessions.values().filter(|state| state.connection.is_some()).count());
        wills
    }

    /// Ends a session, and returns its will. Only a revoked token ends one that is still connected.
    fn discard(&mut self, id: SessionId) -> Option<Will> {
        self.hand_over(id, true);
        let state = self.sessions.remove(&id)?;
        self.is_unsaved = true;
        self.ids.remove(&state.key);
        for filter in state.filters.keys() {
            self.remove_route(filter, id);
        }
        if let Some(connection) = state.connection {
            connection.signal.dismiss(ProtocolError::revoked());
            state.source.set_state(State::Closed);
            self.connected -= 1;
        }
        state.will
    }

    pub fn gauges(&self) -> [(&'static str, usize); 4] {
        [
            ("clients", self.connected),
            ("sessions", self.sessions.len()),
            ("retained", self.retained.len()),
            ("held_bytes", self.account.bytes()),
        ]
    }
}
