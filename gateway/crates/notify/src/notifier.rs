//! One `[[notify]]` entry at work: follows the stream's alerts, and sends each transition that it covers.
//!
//! It sends one message at a time, and acknowledges an event only when that is over. Reminders are not stored: after a
//! restart or a gap they are worked out again from the open alerts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Alert, AlertEvent, Body, Changelog, Gap, Kind, Kinds, Selector, StreamId, Time, Transition};
use millrace_net::{Next, Supervisor};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Outlet;
use millrace_store::follow::{AlertFeed, Autosave, Delivery, DurableCursor, Follower, StartError, TableFeed};
use millrace_store::query::{EventQuery, Page, Queried, Reader};
use tokio_util::sync::CancellationToken;

use crate::reminders::{LastTransition, Reminders};
use crate::settings::NotifySettings;
use crate::webhook::Webhook;
use crate::{cursors, message};

/// Each save costs the flash a page. A crash repeats at most what was sent within the first of these.
const SAVE_AFTER_SENDING: Duration = Duration::from_secs(1);
const SAVE_WHILE_QUIET: Duration = Duration::from_secs(600);
/// After a stretch without alerts, so that a busy stream does not wake the notifier for every commit.
const PAUSE: Duration = Duration::from_millis(20);
const OPEN_RETRY: Duration = Duration::from_secs(1);
const READ_EVENTS_MAX: usize = 256;

struct Notifier {
    settings: NotifySettings,
    reader: Reader,
    stream_id: StreamId,
    source: Arc<Source>,
    follower: Follower,
    autosave: Autosave,
    webhook: Webhook,
    reminders: Reminders,
    /// Set while the open alerts are yet to be looked up: how long after that they are due for a reminder.
    open_alerts_due: Option<Duration>,
}

/// Runs one entry until `stop`, waiting out a store that cannot be read.
pub async fn run(settings: NotifySettings, outlet: Outlet, status: Status, stop: CancellationToken) {
    let source = status.source(SourceKind::Notifier, &settings.label());
    let mut supervisor = Supervisor::new([source.clone()], &stop);
    // It outlives a crash, so that nothing is sent twice on that account.
    let mut notifier = None;
    while supervisor.watch_until_stop(keep_notifying(&mut notifier, &settings, &outlet, &source)).await == Next::Restart
    {
    }
    if let Some(notifier) = &mut notifier {
        notifier.autosave.save().await;
    }
    status.remove(SourceKind::Notifier, &settings.label());
}

async fn keep_notifying(slot: &mut Option<Notifier>, settings: &NotifySettings, outlet: &Outlet, source: &Arc<Source>) {
    let notifier = match slot {
        Some(notifier) => notifier,
        None => slot.insert(keep_opening(settings, outlet, source).await),
    };
    loop {
        let Err(error) = notifier.follow().await;
        notifier.follower.failed(error).await;
    }
}

async fn keep_opening(settings: &NotifySettings, outlet: &Outlet, source: &Arc<Source>) -> Notifier {
    loop {
        match Notifier::open(settings, outlet, source) {
            Ok(notifier) => {
                source.set_state(State::Up);
                return notifier;
            }
            Err(error) => {
                source.error(error);
                source.set_state(State::Down);
            }
        }
        tokio::time::sleep(OPEN_RETRY).await;
    }
}

impl Notifier {
    fn open(settings: &NotifySettings, outlet: &Outlet, source: &Arc<Source>) -> Result<Notifier, StartError> {
        let reader = outlet.reader();
        let cursor_file = outlet.cursors()?;
        let newest = reader.offset()?;
        let cursor = DurableCursor::load(&cursor_file, cursors::name(settings), newest);
        let had_no_cursor = cursor.get().is_none();
        let cursor = cursor.or_start_at(newest);
        let follower = Follower::new(&reader, source, &cursor);
        let mut autosave = Autosave::new(outlet, source, &[cursor], SAVE_WHILE_QUIET);
        let mut open_alerts_due = settings.repeat.map(|repeat| repeat.0);
        if had_no_cursor {
            // It cannot tell what it has missed, so it sends what still needs attention.
            open_alerts_due = Some(Duration::ZERO);
            autosave.hasten(SAVE_AFTER_SENDING);
        }
        Ok(Notifier {
            settings: settings.clone(),
            stream_id: reader.stream_id()?,
            reader,
            source: source.clone(),
            follower,
            autosave,
            webhook: Webhook::new(settings, source.clone()).map_err(StartError::Setup)?,
            reminders: Reminders::default(),
            open_alerts_due,
        })
    }

    async fn follow(&mut self) -> Queried<Infallible> {
        let query = EventQuery { kinds: Kinds::of(&[Kind::Alert]), selector: Selector::all(), limit: READ_EVENTS_MAX };
        loop {
            if let Some(delay) = self.open_alerts_due {
                self.remind_of_open_alerts(delay)?;
                self.open_alerts_due = None;
            }
            let is_caught_up = self.follower.is_caught_up()?;
            if is_caught_up {
                self.follower.recovered();
            }
            tokio::select! {
                delivery = self.follower.next(&query) => self.pass_on(delivery?).await,
                // A reminder waits for the backlog, which may hold its acknowledgement.
                Some(last) = self.reminders.next(), if is_caught_up => self.remind(last).await,
                () = self.autosave.due() => {}
            }
            self.follower.cursor().show_lag(&self.reader, &self.source)?;
            self.autosave.save_if_due().await;
        }
    }

    async fn pass_on(&mut self, delivery: Delivery) {
        self.follower.recovered();
        for gap in delivery.gaps() {
            self.report_gap(gap);
        }
        if delivery.rows.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        for row in delivery.rows {
            let offset = row.event.offset;
            let Body::Change(Changelog::Alert(event)) = row.event.body else { continue };
            if self.settings.wants(&event) {
                self.webhook.deliver(&message::transition(self.stream_id, offset, &event)).await;
                self.autosave.hasten(SAVE_AFTER_SENDING);
            }
            self.update_reminder(LastTransition { offset, event });
            self.follower.acknowledge(offset);
            self.autosave.save_if_due().await;
        }
        self.follower.acknowledge(delivery.reached);
    }

    fn needs_attention(&self, alert: &Alert) -> bool {
        !alert.acknowledged && !alert.shelved && self.settings.covers(alert)
    }

    fn update_reminder(&mut self, last: LastTransition) {
        match self.settings.repeat {
            Some(repeat) if self.needs_attention(&last.event.alert) => self.reminders.schedule(last, repeat.0),
            _ => drop(self.reminders.cancel(last.event.alert.id)),
        }
    }

    async fn remind(&mut self, last: LastTransition) {
        let fields = message::transition(self.stream_id, last.offset, &last.event);
        self.webhook.deliver(&message::reminder(fields, Time::now())).await;
        if let Some(repeat) = self.settings.repeat {
            self.reminders.schedule(last, repeat.0);
        }
    }

    /// What was lost cannot be sent, but what still needs attention can.
    fn report_gap(&mut self, Gap { first_offset: first, last_offset: last, .. }: &Gap) {
        self.source.error(format!("the events from offset {first} to {last} were gone before they could be sent"));
        self.open_alerts_due = Some(Duration::ZERO);
    }

    fn remind_of_open_alerts(&mut self, delay: Duration) -> Queried<()> {
        let open = AlertFeed(Selector::all()).whole(&self.reader).read(Page::LIMIT_MAX)?;
        for alert in open.rows {
            if !self.needs_attention(&alert) {
                continue;
            }
            self.reminders.cancel(alert.id);
            // An alert's id is the offset of the event that raised it.
            let offset = alert.id;
            let event = Arc::new(AlertEvent { transition: Transition::Raised, at: alert.raised_at, alert });
            self.reminders.schedule(LastTransition { offset, event }, delay);
        }
        Ok(())
    }
}
