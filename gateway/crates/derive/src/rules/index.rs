//! Finds the rules and gates that concern a sensor, without trying every pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::Pattern;

use super::{GateSettings, RuleKind, RuleSettings};

#[derive(Debug, Default)]
pub struct RuleIndex {
    rules: Patterns<Arc<RuleSettings>>,
    source_rules: Patterns<Arc<RuleSettings>>,
    gates: Patterns<GateSettings>,
}

impl RuleIndex {
    pub fn new(rules: &[RuleSettings]) -> RuleIndex {
        let mut index = RuleIndex::default();
        let mut gates_seen = BTreeSet::new();
        for rule in rules {
            let rules = if rule.kind == RuleKind::Source { &mut index.source_rules } else { &mut index.rules };
            rules.insert(rule.pattern.clone(), Arc::new(rule.clone()));
            // Many rules tend to share one gate.
            for gate in rule.gates().iter().filter(|gate| gates_seen.insert(format!("{gate:?}"))) {
                index.gates.insert(gate.pattern(), gate.clone());
            }
        }
        index
    }

    pub fn rules_for<'a>(&'a self, sensor: &'a str) -> impl Iterator<Item = &'a Arc<RuleSettings>> {
        self.rules.matching(sensor).filter(move |rule| !rule.excludes(sensor))
    }

    pub fn source_rules_for<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a Arc<RuleSettings>> {
        self.source_rules.matching(source).filter(move |rule| !rule.excludes(source))
    }

    pub fn has_source_rules(&self) -> bool {
        !self.source_rules.by_prefix.is_empty()
    }

    /// The gates that the sensor may be.
    pub fn gates_for<'a>(&'a self, sensor: &'a str) -> impl Iterator<Item = &'a GateSettings> {
        self.gates.matching(sensor)
    }
}

/// Patterns by the text before their first star.
#[derive(Debug)]
struct Patterns<T> {
    by_prefix: BTreeMap<String, Vec<(Pattern, T)>>,
    prefix_lengths: BTreeSet<usize>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Patterns { by_prefix: BTreeMap::new(), prefix_lengths: BTreeSet::new() }
    }
}

impl<T> Patterns<T> {
    fn insert(&mut self, pattern: Pattern, item: T) {
        self.prefix_lengths.insert(pattern.prefix().len());
        self.by_prefix.entry(pattern.prefix().to_owned()).or_default().push((pattern, item));
    }

    fn matching<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a T> {
        let candidates = self.prefix_lengths.iter().filter_map(|&length| self.by_prefix.get(name.get(..length)?));
        candidates.flatten().filter(|(pattern, _)| pattern.matches(name)).map(|(_, item)| item)
    }
}
