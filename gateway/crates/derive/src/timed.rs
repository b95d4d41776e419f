//! Shelves and silences: decisions that run out by themselves.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_model::{Note, Selector, SensorInfo, Tags, Time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Moment;

/// How long a decision holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Term {
    pub from: Time,
    pub until: Time,
}

impl Term {
    pub fn starting(now: Moment, length: Duration) -> Term {
        Term { from: now.arrived, until: now.arrived.plus(length) }
    }

    /// The uptime at which it ends. A clock that was set back since cannot make it longer than it ever was.
    pub fn deadline(self, now: Moment) -> Duration {
        now.uptime + self.until.since(now.arrived.max(self.from))
    }
}

/// It hides the alerts of one rule on one sensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    #[serde(flatten)]
    pub term: Term,
    /// The one that it was put on. Formats 1 and 2 do not say.
    pub alert: Option<u64>,
    #[serde(flatten)]
    pub note: Note,
}

/// The sensors that match the selector and have all of the tags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Scope {
    #[schema(value_type = Vec<String>)]
    pub sensor: Selector,
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
}

impl Scope {
    pub fn covers(&self, sensor: &SensorInfo) -> bool {
        self.has_tags_of(sensor) && self.sensor.matches(&sensor.name)
    }

    /// Whether the sensor has every tag that it asks for. Every sensor has a machine, with or without that tag.
    pub(super) fn has_tags_of(&self, sensor: &SensorInfo) -> bool {
        self.tags.iter().all(|(key, value)| match key.as_str() {
            "machine" => sensor.machine() == value,
            _ => sensor.meta.tags.get(key) == Some(value),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    pub id: u64,
    #[serde(flatten)]
    pub scope: Scope,
    #[serde(flatten)]
    pub term: Term,
    #[serde(flatten)]
    pub note: Note,
}

/// Definitions of one kind, by name, each with the uptime at which it ends.
#[derive(Debug)]
pub struct Timed<T> {
    entries: BTreeMap<String, (T, Duration)>,
    /// No entry ends before this.
    earliest: Duration,
}

impl<T> Default for Timed<T> {
    fn default() -> Self {
        Timed { entries: BTreeMap::new(), earliest: Duration::MAX }
    }
}

impl<T> Timed<T> {
    pub fn set(&mut self, name: &str, entry: Option<(T, Duration)>) {
        if let Some(entry) = entry {
            self.earliest = self.earliest.min(entry.1);
            self.entries.insert(name.to_owned(), entry);
        } else {
            self.entries.remove(name);
        }
    }

    /// Those that `earlier` held too end when they did there, whatever the system clock has done since.
    pub fn keep_deadlines(&mut self, earlier: &Timed<T>)
    where
        T: PartialEq,
    {
        for (name, (entry, deadline)) in &mut self.entries {
            if let Some((_, known)) = earlier.entries.get(name).filter(|(same, _)| same == entry) {
                *deadline = *known;
                self.earliest = self.earliest.min(*known);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.entries.get(name).map(|(entry, _)| entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(name, (entry, _))| (name.as_str(), entry))
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.values().map(|(entry, _)| entry)
    }

    /// The names of up to `most` that have run out, which the caller must drop.
    pub fn expired(&mut self, uptime: Duration, most: usize) -> Vec<String> {
        if uptime < self.earliest {
            return Vec::new();
        }
        let mut expired = Vec::new();
        self.earliest = Duration::MAX;
        for (name, (_, deadline)) in &self.entries {
            if *deadline <= uptime && expired.len() < most {
                expired.push(name.clone());
            } else {
                self.earliest = self.earliest.min(*deadline);
            }
        }
        expired
    }
}
