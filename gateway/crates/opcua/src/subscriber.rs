//! The task that runs one server: opens a session, receives its changes, and starts again when it is lost.
//!
//! Each session has one subscription, made afresh, and one publish request outstanding. Changes therefore come in
//! order, and none can be missed while the session lasts.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use millrace_model::Reason;
use millrace_net::{Backoff, Next, Supervisor};
use millrace_outbox::Outbox;
use millrace_status::{SourceKind, State, Status};
use millrace_store::engine::Ingest;
use millrace_store::query::Reader;
use opcua::client::UARequest;
use opcua::client::services::{CreateSubscription, Publish};
use opcua::types::{CreateSubscriptionResponse, DataChangeNotification, StatusChangeNotification};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, Connector, SESSION_TIMEOUT};
use crate::node::Standing;
use crate::nodes::Nodes;
use crate::survey::{Survey, find_undecodable};
use crate::{ClientError, ServerSettings};

const RECONNECT_WAIT_MIN: Duration = Duration::from_millis(250);
const RECONNECT_WAIT_MAX: Duration = Duration::from_secs(5);
/// A session that lasted this long was a success, so the wait starts over.
const STEADY: Duration = Duration::from_secs(30);
/// How often a subscription without changes says that it is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A server may revise the intervals as it likes, but is not waited for longer than this.
const SILENCE_MAX: Duration = Duration::from_secs(4 * 3600);

/// Subscribes to the server until `stop`. `folder` holds the gateway's certificate. The settings have passed their check.
pub async fn run(
    settings: ServerSettings,
    folder: PathBuf,
    ingest: Ingest,
    reader: Reader,
    status: Status,
    stop: CancellationToken,
) {
    let source = status.source(SourceKind::OpcuaServer, &settings.name);
    for counter in ["sessions", "overflows", "redated", "messages_lost"] {
        source.count(counter, 0);
    }
    let (outbox, delivery) = Outbox::open(&ingest, source.clone(), "messages_lost");
    let nodes = Mutex::new(Nodes::new(&settings, outbox, ingest.memory()));
    let subscriber = Subscriber { settings, folder, reader, nodes, stop };
    // The delivery stops last, since the stop itself makes bad readings.
    let has_stopped = CancellationToken::new();
    let subscribe = async {
        let mut supervisor = Supervisor::new([source], &subscriber.stop);
        while supervisor.watch(subscriber.run()).await == Next::Restart {}
        subscriber.mark_down(Reason::Offline);
        has_stopped.cancel();
    };
    tokio::join!(biased; subscribe, delivery.deliver(&has_stopped));
    status.remove(SourceKind::OpcuaServer, &subscriber.settings.name);
}

struct Subscriber {
    settings: ServerSettings,
    folder: PathBuf,
    reader: Reader,
    nodes: Mutex<Nodes>,
    stop: CancellationToken,
}

/// What one session's failure teaches the next.
#[derive(Default)]
struct Lessons {
    has_undecodable_value: bool,
    has_undecodable_unit: bool,
}

impl Subscriber {
    /// Returns at the stop.
    async fn run(&self) {
        // After a panic, the nodes are as its session left them.
        let was_in_session = self.nodes.lock().all.iter().any(|node| node.standing == Standing::Monitored);
        if was_in_session {
            self.mark_down(Reason::Offline);
        }
        let source = self.nodes.lock().source().clone();
        let mut backoff = Backoff::new(RECONNECT_WAIT_MIN, RECONNECT_WAIT_MAX);
        let mut lessons = Lessons::default();
        loop {
            let started = Instant::now();
            let mut connection = None;
            let ended = self.stop.run_until_cancelled(self.session(&mut connection, &lessons)).await;
            if let Some(Err(error)) = &ended {
                source.error(error);
                source.set_state(State::Down);
                self.mark_down(error.reason());
                lessons.has_undecodable_value = error.is_undecodable();
                lessons.has_undecodable_unit |= matches!(error, ClientError::UndecodableUnit);
            }
            if let Some(connection) = connection {
                connection.close().await;
            }
            if started.elapsed() >= STEADY {
                backoff.reset();
            }
            if self.stop.run_until_cancelled(backoff.wait()).await.is_none() {
                return;
            }
        }
    }

    fn mark_down(&self, reason: Reason) {
        let mut nodes = self.nodes.lock();
        nodes.recall(&self.reader);
        nodes.mark_down(reason);
    }

    /// It leaves its connection in `opened`, to be closed even if this is cancelled.
    async fn session(&self, opened: &mut Option<Connection>, lessons: &Lessons) -> Result<Infallible, ClientError> {
        let connector = Connector::discover(&self.settings, &self.folder).await?;
        if lessons.has_undecodable_value {
            find_undecodable(&connector, &self.nodes, |node| node.standing == Standing::Wanted).await?;
        }
        let connection = &*opened.insert(connector.connect().await?);
        let subscription = self.subscribe(connection).await?;
        {
            let mut nodes = self.nodes.lock();
            nodes.recall(&self.reader);
            nodes.source().count("sessions", 1);
        }
        let survey = Survey {
            settings: &self.settings,
            connector: &connector,
            connection,
            subscription_id: subscription.subscription_id,
            nodes: &self.nodes,
            reads_units: !lessons.has_undecodable_unit,
        };
        // Both notice a lost session through their requests. The survey comes first, as it can say more of the cause.
        tokio::select! {
            biased;
            failed = survey.run() => failed,
            failed = self.receive(connection, &subscription) => failed,
        }
    }

    async fn subscribe(&self, connection: &Connection) -> Result<CreateSubscriptionResponse, ClientError> {
        let interval = self.settings.interval.0;
        let intervals_in = |span: Duration| span.div_duration_f64(interval).ceil() as u32;
        let keep_alive_count = intervals_in(KEEP_ALIVE);
        let request = CreateSubscription::new(&connection.session)
            .publishing_interval(interval)
            .max_keep_alive_count(keep_alive_count)
            .max_lifetime_count(intervals_in(SESSION_TIMEOUT).max(3 * keep_alive_count));
        connection.ask(request.send(connection.session.channel())).await
    }

    async fn receive(
        &self,
        connection: &Connection,
        subscription: &CreateSubscriptionResponse,
    ) -> Result<Infallible, ClientError> {
        // A server may count its keep-alive intervals from one more than we do.
        let quiet_ms =
            subscription.revised_publishing_interval * (f64::from(subscription.revised_max_keep_alive_count) + 2.0);
        let quiet = Duration::try_from_secs_f64(quiet_ms / 1e3).unwrap_or(SILENCE_MAX).min(SILENCE_MAX);
        let patience = quiet.max(KEEP_ALIVE) * 2 + self.settings.timeout.0;
        let mut unacknowledged = None;
        loop {
            let mut request = Publish::new(&connection.session).timeout(patience);
            if let Some(sequence_number) = unacknowledged {
                request = request.ack(subscription.subscription_id, sequence_number);
            }
            let message = connection.ask(request.send(connection.session.channel())).await?.notification_message;
            let parts = message.notification_data.unwrap_or_default();
            // A keep-alive only announces the next number.
            unacknowledged = (!parts.is_empty()).then_some(message.sequence_number);
            let mut changes = Vec::new();
            let mut end = None;
            for part in parts {
                end = part.inner_as::<StatusChangeNotification>().map(|change| change.status).or(end);
                changes.extend(
                    part.into_inner_as::<DataChangeNotification>()
                        .and_then(|part| part.monitored_items)
                        .unwrap_or_default(),
                );
            }
            self.nodes.lock().notify(&changes);
            if let Some(status) = end {
                return Err(ClientError::status(status, "the server has ended the subscription"));
            }
        }
    }
}
