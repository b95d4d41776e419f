//! One `[[notify]]` entry at work: follows the stream's alerts, and remembers how far it has got.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{AlertEvent, Body, Changelog, Kind, Kinds, Offset, Selector, StreamId, Time, Transition};
use millrace_net::{Next, Supervisor};
use millrace_status::{Outage, Source, SourceKind, State, Status};
use millrace_store::engine::Engine;
use millrace_store::query::{AlertQuery, EventQuery, Events, Page, Queried, Reader, Step};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::reminders::{Reminders, Transitioned};
use super::webhook::Webhook;
use super::{NotifySettings, message, places};

/// Each save costs the flash a page. A crash repeats at most what was sent within the first of these.
const SAVE_AFTER_SENDING: Duration = Duration::from_secs(1);
const SAVE_WHILE_QUIET: Duration = Duration::from_secs(600);
/// After a stretch without alerts, so that a busy stream does not wake the notifier for every commit.
const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

struct Notifier {
    settings: NotifySettings,
    reader: Reader,
    engine: Engine,
    stream_id: StreamId,
    source: Arc<Source>,
    webhook: Webhook,
    reminders: Reminders,
    /// Everything up to here has been delivered or passed over.
    position: Offset,
    /// Set while the open alerts are yet to be looked up: how long after that they are due for a reminder.
    open_alerts_due: Option<Duration>,
    /// Held while the store cannot be read.
    outage: Option<Outage>,
    saved_at: Instant,
    sent_since_saved: bool,
}

/// Runs one entry until `stop`, waiting out a store that cannot be read.
pub async fn run(settings: NotifySettings, engine: Engine, status: Status, stop: CancellationToken) {
    let source = status.source(SourceKind::Notifier, &settings.label());
    let mut supervisor = Supervisor::new([source.clone()], &stop);
    // It outlives a crash, so that nothing is sent twice on that account.
    let mut notifier = None;
    while supervisor.watch_until_stop(keep_notifying(&mut notifier, &settings, &engine, &source)).await == Next::Restart
    {
    }
    if let Some(notifier) = &mut notifier {
        notifier.save().await;
    }
    status.remove(SourceKind::Notifier, &settings.label());
}

async fn keep_notifying(slot: &mut Option<Notifier>, settings: &NotifySettings, engine: &Engine, source: &Arc<Source>) {
    loop {
        match slot {
            Some(notifier) => {
                let Err(error) = notifier.follow().await;
                notifier.outage = Some(source.outage(error));
            }
            None => match Notifier::open(settings, engine, source) {
                Ok(notifier) => {
                    *slot = Some(notifier);
                    source.set_state(State::Up);
                    continue;
                }
                Err(error) => {
                    source.error(error);
                    source.set_state(State::Down);
                }
            },
        }
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
}

impl Notifier {
    fn open(settings: &NotifySettings, engine: &Engine, source: &Arc<Source>) -> Result<Notifier, Box<dyn Error>> {
        let reader = Reader::new(engine.shared_state());
        let (saved, newest) = (places::get(engine, settings)?, reader.offset()?);
        // Without a cursor it cannot tell what it has missed, so it sends what still needs attention.
        let repeat = settings.repeat.map(|repeat| repeat.0);
        let open_alerts_due = if saved.is_none() { Some(Duration::ZERO) } else { repeat };
        Ok(Notifier {
            open_alerts_due,
            outage: None,
            settings: settings.clone(),
            engine: engine.clone(),
            stream_id: reader.stream_id()?,
            reader,
            source: source.clone(),
            webhook: Webhook::new(settings, source.clone())?,
            reminders: Reminders::default(),
            position: saved.map_or(newest, |saved| saved.min(newest)),
            saved_at: Instant::now(),
            sent_since_saved: saved.is_none(),
        })
    }

    async fn follow(&mut self) -> Queried<Infallible> {
        let query = EventQuery { kinds: Kinds::of(&[Kind::Alert]), selector: Selector::all(), limit: 256 };
        let mut cursor = self.reader.cursor(self.position, query);
        loop {
            if let Some(delay) = self.open_alerts_due {
                self.remind_of_open_alerts(delay)?;
                self.open_alerts_due = None;
            }
            // A reminder waits for the backlog, which may hold its acknowledgement.
            let caught_up = self.position >= self.reader.offset()?;
            if caught_up {
                self.outage = None;
            }
            tokio::select! {
                step = cursor.next() => match step? {
                    Step::Events(events) => self.pass_on(events).await,
                    Step::Evicted(gap) => {
                        self.position = gap.last_offset;
                        self.report_gap(gap.first_offset, gap.last_offset);
                    }
                },
                Some(last) = self.reminders.next(), if caught_up => self.remind(last).await,
                () = tokio::time::sleep_until(self.saved_at + SAVE_AFTER_SENDING), if self.sent_since_saved => {}
            }
            self.source.gauge("lag", self.reader.offset()?.saturating_sub(self.position));
            self.save_if_due().await;
        }
    }

    async fn pass_on(&mut self, events: Events) {
        self.outage = None;
        for gap in &events.gaps {
            self.report_gap(gap.first_offset, gap.last_offset);
        }
        if events.rows.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        for row in events.rows {
            let (offset, Body::Change(Changelog::Alert(event))) = (row.event.offset, row.event.body) else { continue };
            if self.settings.wants(&event) {
                self.webhook.deliver(&message::transition(self.stream_id, offset, &event)).await;
                self.sent_since_saved = true;
            }
            match self.settings.repeat {
                Some(repeat) if self.needs_attention(&event) => self.reminders.schedule((offset, event), repeat.0),
                _ => drop(self.reminders.cancel(event.alert.id)),
            }
            self.position = offset;
            self.save_if_due().await;
        }
        self.position = events.reached;
    }

    fn needs_attention(&self, AlertEvent { alert, .. }: &AlertEvent) -> bool {
        !alert.acknowledged && !alert.shelved && self.settings.covers(alert)
    }

    async fn remind(&mut self, last: Transitioned) {
        let fields = message::transition(self.stream_id, last.0, &last.1);
        self.webhook.deliver(&message::reminder(fields, Time::now())).await;
        if let Some(repeat) = self.settings.repeat {
            self.reminders.schedule(last, repeat.0);
        }
    }

    /// What was lost cannot be sent, but what still needs attention can.
    fn report_gap(&mut self, first: Offset, last: Offset) {
        self.source.count("gaps", 1);
        self.source.error(format!("the events from offset {first} to {last} were gone before they could be sent"));
        self.open_alerts_due = Some(Duration::ZERO);
    }

    fn remind_of_open_alerts(&mut self, delay: Duration) -> Queried<()> {
        let open = self.reader.alerts(&AlertQuery::default(), &Page::new(Some(Page::LIMIT_MAX), None))?;
        for alert in open.rows {
            let event = AlertEvent { transition: Transition::Raised, at: alert.raised_at, alert };
            if self.needs_attention(&event) {
                self.reminders.cancel(event.alert.id);
                self.reminders.schedule((event.alert.id, Arc::new(event)), delay);
            }
        }
        Ok(())
    }

    async fn save_if_due(&mut self) {
        if self.saved_at.elapsed() >= if self.sent_since_saved { SAVE_AFTER_SENDING } else { SAVE_WHILE_QUIET } {
            self.save().await;
        }
    }

    async fn save(&mut self) {
        (self.saved_at, self.sent_since_saved) = (Instant::now(), false);
        if let Err(error) = places::set(&self.engine, &self.settings, self.position).await {
            self.source.error(format!("cannot save its place: {error}"));
        }
    }
}
