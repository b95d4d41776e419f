//! Who holds how much of the budget, and the rule for what more fits.
//!
//! Each purpose has a floor that is always its own, and a ceiling. Between the two it competes for what the others
//! neither hold nor have as their floor. Work that is too large for that still runs, once it is alone.

use millrace_model::settings::Size;

use super::{Exhausted, MemoryUse};

/// How far the purposes together must have fallen from their peaks for free pages to be worth giving back.
const EBB_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Small batches on their way to the writer. Its share is its own, so nothing else can hold up readings and alerts.
    Live,
    /// What is kept for each sensor. Only its own ceiling refuses it, never passing work.
    Sensors,
    /// Rules at work, open alerts and open waveform windows. They have limits of their own, and are never refused here.
    Rules,
    /// Request bodies and MQTT packets that are arriving, or waiting to be decoded.
    Bodies,
    /// Large batches and history, with what the writer needs to commit them.
    Imports,
    /// Rows and text of answers, charts and feeds, until the client has taken them.
    Answers,
    /// The state of SQL queries that clients run.
    Queries,
    /// The state of stored SQL views.
    Views,
    /// Retained messages, subscriptions, and messages that wait for subscribers.
    Broker,
}

use Purpose::{Answers, Bodies, Broker, Imports, Live, Queries, Rules, Sensors, Views};

impl Purpose {
    pub(super) const COUNT: usize = 9;
    const ALL: [Purpose; Purpose::COUNT] = [Live, Sensors, Rules, Bodies, Imports, Answers, Queries, Views, Broker];
    /// These end by themselves, so that waiting for them makes sense.
    const PASSING: [Purpose; 3] = [Imports, Answers, Queries];

    pub fn as_str(self) -> &'static str {
        match self {
            Live => "live",
            Sensors => "sensors",
            Rules => "rules",
            Bodies => "bodies",
            Imports => "imports",
            Answers => "answers",
            Queries => "queries",
            Views => "views",
            Broker => "broker",
        }
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Live => "readings on their way to the disk",
            Sensors => "sensors",
            Rules => "rules, alerts and waveform windows",
            Bodies => "arriving messages",
            Imports => "large writes",
            Answers => "answers and feeds",
            Queries => "SQL queries",
            Views => "SQL views",
            Broker => "messages for MQTT subscribers",
        }
    }

    fn floor(self, size: usize) -> usize {
        match self {
            Live => size / 8,
            Answers => size / 24,
            Queries | Views | Broker => size / 48,
            Sensors | Rules | Bodies | Imports => 0,
        }
    }

    pub(super) fn ceiling(self, size: usize) -> usize {
        match self {
            Live => size / 8,
            Views | Broker => size / 4,
            Answers | Queries | Bodies => size / 2,
            Sensors => size / 8 * 5,
            Rules | Imports => size,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    held: usize,
    /// The most that it has held since the last ebb.
    peak: usize,
    waits: u64,
    refusals: u64,
}

#[derive(Debug)]
pub(super) struct Ledger {
    size: usize,
    accounts: [Account; Purpose::COUNT],
}

impl Ledger {
    pub fn new(size: usize) -> Ledger {
        Ledger { size, accounts: Default::default() }
    }

    fn held(&self, purpose: Purpose) -> usize {
        self.accounts[purpose as usize].held
    }

    pub fn add(&mut self, purpose: Purpose, bytes: usize) {
        let account = &mut self.accounts[purpose as usize];
        account.held += bytes;
        account.peak = account.peak.max(account.held);
    }

    pub fn remove(&mut self, purpose: Purpose, bytes: usize) {
        self.accounts[purpose as usize].held -= bytes;
    }

    /// Whether much has been released since this last said so. Steady traffic reuses its memory, and never counts up.
    pub fn take_ebb(&mut self) -> bool {
        let released: usize = self.accounts.iter().map(|account| account.peak - account.held).sum();
        let has_ebbed = released >= EBB_BYTES;
        if has_ebbed {
            self.accounts.iter_mut().for_each(|account| account.peak = account.held);
        }
        has_ebbed
    }

    pub fn has_live_room(&self) -> bool {
        self.held(Live) < Live.ceiling(self.size)
    }

    /// Whether what the purpose itself holds would allow `more`.
    pub fn is_own_share_free(&self, purpose: Purpose, more: usize) -> bool {
        let held = self.held(purpose);
        held.saturating_add(more) <= purpose.ceiling(self.size) || held <= purpose.floor(self.size)
    }

    /// Takes `more` if it lies within the purpose's floor.
    pub fn take_guaranteed(&mut self, purpose: Purpose, more: usize) -> bool {
        let is_guaranteed = self.held(purpose).saturating_add(more) <= purpose.floor(self.size);
        if is_guaranteed {
            self.add(purpose, more);
        }
        is_guaranteed
    }

    /// Takes `more` if it fits, for a holder that has `own` already.
    pub fn take(&mut self, purpose: Purpose, own: usize, more: usize) -> bool {
        let is_granted = self.fits(purpose, more) || self.may_run_alone(purpose, own, more);
        if is_granted {
            self.add(purpose, more);
        }
        is_granted
    }

    fn fits(&self, purpose: Purpose, more: usize) -> bool {
        let wanted = self.held(purpose).saturating_add(more);
        if wanted > purpose.ceiling(self.size) {
            return false;
        }
        if purpose == Sensors || wanted <= purpose.floor(self.size) {
            return true;
        }
        let others = Purpose::ALL.into_iter().filter(|other| *other != purpose);
        let spoken_for: usize = others.map(|other| self.held(other).max(other.floor(self.size))).sum();
        wanted <= self.size.saturating_sub(spoken_for)
    }

    /// The most that one piece of work may hold. A few thousand sensors do not lessen it.
    pub fn largest_piece(&self) -> usize {
        let quarter = self.size / 4;
        let sensors = self.held(Sensors).saturating_sub(self.size / 32);
        // Their readings, and the messages that bring them, take about as much again.
        let traffic = sensors.min(quarter);
        let beside_sensors = self.size.saturating_sub(sensors + traffic).max(self.size / 8);
        // Rules are never refused, and a flood of alerts must not shut out the dashboard that shows it.
        let rules = self.held(Rules).saturating_sub(self.size / 32);
        beside_sensors.saturating_sub(rules).max(beside_sensors.min(quarter))
    }

    /// Work that is too large for its share still succeeds on a gateway that does nothing else.
    fn may_run_alone(&self, purpose: Purpose, own: usize, more: usize) -> bool {
        let is_quiet = |other: Purpose| {
            let held_by_others = self.held(other) - if other == purpose { own } else { 0 };
            held_by_others <= other.floor(self.size)
        };
        // What the broker and the views hold beyond their floors is other clients' doing.
        let excess = |other: Purpose| self.held(other).saturating_sub(other.floor(self.size));
        let wanted = own.saturating_add(more).saturating_add(excess(Broker) + excess(Views));
        let is_within_size = wanted <= self.largest_piece();
        Purpose::PASSING.contains(&purpose) && is_within_size && Purpose::PASSING.into_iter().all(is_quiet)
    }

    pub fn count_wait(&mut self, purpose: Purpose) {
        self.accounts[purpose as usize].waits += 1;
    }

    /// Counts a refusal, and says what is in the way.
    pub fn refuse(&mut self, purpose: Purpose, more: usize) -> Exhausted {
        self.accounts[purpose as usize].refusals += 1;
        let is_at_ceiling = self.held(purpose).saturating_add(more) > purpose.ceiling(self.size);
        let largest = Purpose::ALL.into_iter().max_by_key(|other| self.held(*other)).unwrap_or(purpose);
        let largest_holder = if is_at_ceiling && self.held(purpose) > 0 { purpose } else { largest };
        Exhausted {
            purpose,
            wanted: rounded_up(more),
            size: Size(self.size as u64),
            largest_holder,
            most_held: rounded_up(self.held(largest_holder)),
        }
    }

    pub fn usage(&self) -> Vec<MemoryUse> {
        let use_of = |purpose: Purpose| {
            let Account { held, waits, refusals, .. } = self.accounts[purpose as usize];
            MemoryUse { purpose: purpose.as_str(), bytes: held as u64, waits, refusals }
        };
        Purpose::ALL.map(use_of).into()
    }
}

/// To a size that reads well in a message.
fn rounded_up(bytes: usize) -> Size {
    let unit = if bytes < 1 << 20 { 1 << 10 } else { 1 << 20 };
    Size((bytes as u64).div_ceil(unit).saturating_mul(unit))
}
