//! Feeds the retained stream to a [`Backtest`].
//!
//! The rules run over the stored readings as they would have run live, and nothing that they raise is stored.

use std::sync::Arc;

use millrace_derive::rules::RuleSettings;
use millrace_derive::{Backtest, Settings};
use millrace_model::{Alert, Kind, Kinds, SensorId, Span, Time};

use super::read_snapshot::parts_within;
use super::{Answer, Queried, QueryError, Reader};

const ALERTS_MAX: usize = 100_000;
const EVENTS_PER_READ: u64 = 1 << 18;

pub struct BacktestQuery {
    pub rules: Vec<RuleSettings>,
    /// Of event time.
    pub span: Span,
    /// Whether each alert is acknowledged as it clears.
    pub acknowledge: bool,
}

impl Reader {
    /// The alerts that the rules would have raised. It gives up once `abandoned` says that nobody waits for them.
    pub fn backtest(&self, query: BacktestQuery, now: Time, abandoned: impl Fn() -> bool) -> Queried<Answer<Alert>> {
        let settings = Arc::new(Settings { rules: query.rules, ..Settings::default() });
        let state = self.state()?;
        let catalog = Vec::from_iter(state.tables.sensors.iter().map(|row| row.info.clone()));
        let max_future = state.tables.max_future;
        drop(state);
        let mut backtest = Backtest::new(settings, max_future, query.span, catalog).acknowledging(query.acknowledge);

        let selector = backtest.inputs();
        let snapshot = self.read_snapshot(&selector)?;
        let mut answer = snapshot.answer(Vec::new(), query.span);
        // Parts before the first with a reading in the span cannot raise anything.
        let mut reached = match parts_within(&snapshot.parts, query.span).first() {
            Some((part, _)) => part.outline(|outline| outline.after),
            None => snapshot.offset,
        };

        let kinds = Kinds::of(&[Kind::Reading, Kind::Tombstone]);
        let inputs = foldhash::HashSet::from_iter(snapshot.sensors.iter().map(|(sensor, _)| sensor.id));
        let selects = |id: SensorId| inputs.contains(&id);
        let reader = self.corrected_up_to(snapshot.offset);
        while reached < snapshot.offset {
            if abandoned() {
                return Err(QueryError::Unavailable("the backtest was abandoned".to_owned()));
            }
            let range = (reached, snapshot.offset.min(reached + EVENTS_PER_READ));
            let events = reader.replay(range, kinds, (&selects, Span::ALL), |event| {
                if event.body.sensor().is_some_and(selects) {
                    backtest.event(&event);
                }
            })?;
            if backtest.alert_count() > ALERTS_MAX {
                let advice = "narrow `from` and `to`, or add a deadband or a delay";
                return Err(QueryError::Invalid(format!("the rules raise more than {ALERTS_MAX} alerts: {advice}")));
            }
            answer.add_gaps(events.gaps, query.span);
            reached = events.reached;
        }
        answer.rows = backtest.finish(now);
        Ok(answer)
    }
}
