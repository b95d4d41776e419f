//! The rows of `alert_history`, `alert_episodes` and `alert_transitions`, in the order that the planner declares.

use millrace_model::{Alert, Time};
use millrace_sql::Value;
use millrace_store::query::{Episode, TransitionRow};

use crate::rows::{Entry, alert_row, word};

fn keyed(row: Vec<Value>) -> Entry {
    (row[..1].to_vec(), Some(row))
}

fn seconds(from: Time, to: Option<Time>) -> Value {
    to.map(|to| Value::double(to.since(from).as_secs_f64())).into()
}

pub(super) fn history_entry(alert: &Alert) -> Entry {
    keyed(alert_row(alert))
}

pub(super) fn episode_entry(episode: &Episode) -> Entry {
    keyed(vec![
        Value::Integer(episode.id as i64),
        Value::Integer(episode.alert as i64),
        Value::text(&episode.rule),
        Value::text(&episode.sensor),
        Value::Time(episode.raised_at),
        episode.cleared_at.map(Value::Time).into(),
        seconds(episode.raised_at, episode.cleared_at),
        word(episode.severity),
        word(episode.condition),
        episode.value.map(Value::double).into(),
        word(&episode.unit),
        episode.limit.map(Value::double).into(),
        Value::text(&episode.message),
        Value::Boolean(episode.shelved),
        episode.acknowledged_at.map(Value::Time).into(),
        word(&episode.acknowledged_by),
        seconds(episode.raised_at, episode.acknowledged_at),
    ])
}

pub(super) fn transition_entry(TransitionRow { offset, event }: &TransitionRow) -> Entry {
    let alert = &event.alert;
    let remark = alert.remarks.last().filter(|remark| (remark.action, remark.time) == (event.transition, event.at));
    keyed(vec![
        Value::Integer(*offset as i64),
        Value::Time(event.at),
        word(event.transition),
        Value::Integer(alert.id as i64),
        Value::text(&alert.rule),
        Value::text(&alert.sensor),
        word(alert.severity),
        word(alert.condition),
        alert.value.map(Value::double).into(),
        Value::text(&alert.message),
        Value::Boolean(alert.shelved),
        word(remark.map(|remark| &remark.by)),
        word(remark.map(|remark| &remark.comment)),
    ])
}
