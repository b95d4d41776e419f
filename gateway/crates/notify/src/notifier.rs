//! One `[[notify]]` entry at work: follows the stream's alerts into its agenda, and sends what that gives.
//!
//! It sends one message at a time. The cursors stay before whatever is unsent or waiting to escalate, so a restart
//! reads that again and nothing else is stored. Reminders are worked out anew from the open alerts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Body, Changelog, Gap, Kind, Kinds, Offset, Selector, StreamId, Time};
use millrace_net::{Next, Supervisor};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Outlet;
use millrace_store::follow::{AlertFeed, Autosave, Delivery, Follower, StartError, TableFeed};
use millrace_store::query::{EventQuery, Page, Queried, Reader};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::agenda::Agenda;
use crate::channel::{Channel, TooLong};
use crate::cursors::NotifierCursors;
use crate::message::{Dashboard, Message};
use crate::reminders::LastTransition;
use crate::settings::NotifySettings;

/// Each save costs the flash a page. A crash repeats at most what was sent within the first of these.
const SAVE_AFTER_SENDING: Duration = Duration::from_secs(1);
const SAVE_WHILE_QUIET: Duration = Duration::from_secs(600);
/// After a stretch without alerts, so that a busy stream does not wake the notifier for every commit.
const PAUSE: Duration = Duration::from_millis(20);
const OPEN_RETRY: Duration = Duration::from_secs(1);
const LAG_INTERVAL: Duration = Duration::from_millis(500);
const READ_EVENTS_MAX: usize = 256;

/// What a notifier is made from.
struct Entry {
    settings: NotifySettings,
    dashboard: Dashboard,
    outlet: Outlet,
    source: Arc<Source>,
}

struct Notifier {
    entry: Arc<Entry>,
    reader: Reader,
    stream_id: StreamId,
    follower: Follower,
    cursors: NotifierCursors,
    autosave: Autosave,
    channel: Channel,
    agenda: Agenda,
    /// Set while the open alerts are yet to be looked up.
    look_up: Option<OpenAlerts>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OpenAlerts {
    /// An earlier run has sent them.
    Told,
    MayBeMissed,
}

/// Runs one entry until `stop`, waiting out a store that cannot be read.
pub async fn run(
    settings: NotifySettings,
    dashboard: Dashboard,
    outlet: Outlet,
    status: Status,
    stop: CancellationToken,
) {
    let source = status.source(SourceKind::Notifier, &settings.label());
    let mut supervisor = Supervisor::new([source.clone()], &stop);
    let entry = Arc::new(Entry { dashboard: dashboard.for_entry(&settings), settings, outlet, source });
    // It outlives a crash, so that nothing is sent twice on that account.
    let mut notifier = None;
    while supervisor.watch_until_stop(keep_notifying(&mut notifier, &entry)).await == Next::Restart {}
    if let Some(notifier) = &mut notifier {
        notifier.autosave.save().await;
    }
    status.remove(SourceKind::Notifier, &entry.settings.label());
}

async fn keep_notifying(slot: &mut Option<Notifier>, entry: &Arc<Entry>) {
    let notifier = match slot {
        Some(notifier) => notifier,
        None => slot.insert(keep_opening(entry).await),
    };
    let (told, reader) = (notifier.cursors.told.clone(), notifier.reader.clone());
    // Apart from the sending, which an outage holds up for as long as it lasts.
    let show_lag = async {
        loop {
            // The follower reports a store that cannot be read.
            let _ = told.show_lag(&reader, &entry.source);
            sleep(LAG_INTERVAL).await;
        }
    };
    let follow = async {
        loop {
            let Err(error) = notifier.follow().await;
            notifier.follower.failed(error).await;
        }
    };
    tokio::select! {
        () = show_lag => {}
        () = follow => {}
    }
}

async fn keep_opening(entry: &Arc<Entry>) -> Notifier {
    let mut notifier = loop {
        match Notifier::open(entry) {
            Ok(notifier) => break notifier,
            Err(error) => entry.source.error(error),
        }
        entry.source.set_state(State::Down);
        sleep(OPEN_RETRY).await;
    };
    // A new cursor's start must outlive a crash, or what was waiting behind it would be skipped.
    notifier.autosave.save().await;
    entry.source.set_state(State::Up);
    notifier
}

impl Notifier {
    fn open(entry: &Arc<Entry>) -> Result<Notifier, StartError> {
        let Entry { settings, outlet, source, .. } = &**entry;
        let reader = outlet.reader();
        let cursors = NotifierCursors::load(&outlet.cursors()?, settings, reader.offset()?);
        Ok(Notifier {
            entry: entry.clone(),
            stream_id: reader.stream_id()?,
            follower: Follower::new(&reader, source, cursors.hindmost()),
            reader,
            autosave: Autosave::new(outlet, source, &cursors.in_saving_order(), SAVE_WHILE_QUIET),
            channel: Channel::new(settings).map_err(StartError::Setup)?,
            agenda: Agenda::new(settings, cursors.told.get().unwrap_or_default(), Instant::now()),
            // Without a cursor it cannot tell what it has missed, so it sends what still needs attention.
            look_up: Some(if cursors.lacked_one { OpenAlerts::MayBeMissed } else { OpenAlerts::Told }),
            cursors,
        })
    }

    async fn follow(&mut self) -> Queried<Infallible> {
        let query = EventQuery { kinds: Kinds::of(&[Kind::Alert]), selector: Selector::all(), limit: READ_EVENTS_MAX };
        // A moment at which something was due, and the stream's end then. What lies before that end may hold an
        // acknowledgement, so it is read first. Waiting to be wholly caught up would not do: a busy stream never lets one.
        let mut horizon: Option<(Instant, Offset)> = None;
        loop {
            if let Some(open_alerts) = self.look_up {
                self.adopt(open_alerts)?;
                self.look_up = None;
            }
            let taken = self.follower.taken();
            let passed = horizon.take_if(|(_, end)| *end <= taken);
            if passed.is_some_and(|(moment, _)| self.agenda.advance((moment, Time::now()))) {
                self.send().await;
            }
            if self.follower.is_caught_up()? {
                self.follower.recovered();
            }
            let due = self.agenda.next_due().filter(|_| horizon.is_none());
            tokio::select! {
                delivery = self.follower.next(&query) => self.pass_on(delivery?).await,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    horizon = Some((Instant::now(), self.reader.offset()?));
                }
                () = self.autosave.due() => {}
            }
            self.autosave.save_if_due().await;
        }
    }

    async fn pass_on(&mut self, delivery: Delivery) {
        self.follower.recovered();
        for gap in delivery.gaps() {
            self.report_gap(gap);
        }
        let is_quiet = delivery.rows.is_empty();
        for row in delivery.rows {
            let (offset, age) = (row.event.offset, Time::now().since(row.event.arrived));
            let Body::Change(Changelog::Alert(event)) = row.event.body else { continue };
            self.agenda.follow(LastTransition { offset, event }, age, Instant::now());
            self.follower.take(offset);
            if self.agenda.is_full() {
                self.send().await;
            }
        }
        self.follower.take(delivery.reached);
        self.settle();
        if is_quiet {
            sleep(PAUSE).await;
        }
    }

    /// Sends what has gathered: as one message, or in halves where the receiver finds that too long.
    async fn send(&mut self) {
        let is_group = self.entry.settings.group_wait.is_some();
        let mut notices_max = if is_group { usize::MAX } else { 1 };
        while !self.agenda.gathered().is_empty() {
            let message = Message {
                notices: self.agenda.gathered().iter().take(notices_max).cloned().collect(),
                is_group,
                stream_id: Some(self.stream_id),
                dashboard: self.entry.dashboard.clone(),
                zone: self.reader.timezone(),
            };
            match self.channel.deliver(&message, &self.entry.source).await {
                Ok(()) => self.agenda.sent(message.notices.len()),
                Err(TooLong) => notices_max = message.notices.len().div_ceil(2),
            }
        }
        self.settle();
        self.autosave.hasten(SAVE_AFTER_SENDING);
        self.autosave.save_if_due().await;
    }

    fn settle(&self) {
        if let Some(settled) = self.agenda.settled(self.follower.taken()) {
            self.cursors.acknowledge(settled);
        }
    }

    /// What was lost cannot be sent, but what still needs attention can.
    fn report_gap(&mut self, Gap { first_offset: first, last_offset: last, .. }: &Gap) {
        let loss = format!("the events from offset {first} to {last} were gone before they could be sent");
        self.entry.source.error(loss);
        self.look_up = Some(OpenAlerts::MayBeMissed);
    }

    fn adopt(&mut self, open_alerts: OpenAlerts) -> Queried<()> {
        let mut pages = AlertFeed(Selector::all()).whole(&self.reader);
        while pages.has_more() {
            for alert in pages.read(Page::LIMIT_DEFAULT)?.rows {
                // One that was raised later is yet to be met in the stream.
                if alert.raised_offset() <= self.follower.taken() {
                    self.agenda.adopt(alert, open_alerts == OpenAlerts::MayBeMissed, (Instant::now(), Time::now()));
                }
            }
        }
        Ok(())
    }
}
