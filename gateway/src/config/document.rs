//! Reads settings out of a TOML tree, and goes on after a mistake so that one run finds them all.
//!
//! serde stops at its first error. So each error is noted, the part at fault is mended or taken out of the tree, and
//! the tree is read again.

use std::collections::HashSet;
use std::ops::Range;

use millrace_model::nearest;
use millrace_model::settings::{Problem, plain_words};
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use super::report::Report;

/// Each mistake costs a reading of the whole tree.
const ROUNDS_MAX: usize = 200;

type Node<'a> = Spanned<DeValue<'a>>;

/// A list of tables may have the span of its first entry.
type Identity = (Range<usize>, bool);

fn identity(node: &Node<'_>) -> Identity {
    (node.span(), node.get_ref().is_array())
}

pub(super) struct Document<'a> {
    root: Node<'a>,
    /// The tables and arrays that something was taken out of. What they then lack is no new mistake.
    pruned: HashSet<Identity>,
}

impl<'a> Document<'a> {
    pub fn new(root: Node<'a>) -> Document<'a> {
        Document { root, pruned: HashSet::new() }
    }

    /// What can be read of the tree. It is complete only if nothing was added to the report.
    pub fn read<T: DeserializeOwned>(&mut self, report: &mut Report<'_>) -> Option<T> {
        for _ in 0..ROUNDS_MAX {
            let error = match serde_path_to_error::deserialize(ValueDeserializer::from(self.root.clone())) {
                Ok(settings) => return Some(settings),
                Err(error) => error,
            };
            let steps = error.path().iter().filter_map(|segment| match segment {
                Segment::Seq { index } => Some(index.to_string()),
                Segment::Map { key } => Some(key.clone()),
                Segment::Enum { .. } | Segment::Unknown => None,
            });
            let mut path = Vec::from_iter(steps);
            let error = error.into_inner();
            path.truncate(self.descend(&path).len() - 1);
            if self.mend_unknown_key(&path, error.message(), report).is_none() {
                let node = *self.descend(&path).last()?;
                if !(error.message().starts_with("missing field") && self.pruned.contains(&identity(node))) {
                    report.add(error.span().or(Some(node.span())), reword(&path, error.message()));
                }
                self.take_out(&path)?;
            }
        }
        report.add(None, "there are more mistakes than these");
        None
    }

    /// Reports a problem at its key, or at the nearest table that the file has.
    pub fn report_problem(&self, problem: Problem, report: &mut Report<'_>) {
        let path: Vec<&str> = problem.key.split('.').filter(|step| !step.is_empty()).collect();
        let nodes = self.descend(&path);
        let node = nodes.last().filter(|_| nodes.len() > 1);
        if node.is_none_or(|node| !self.pruned.contains(&identity(node))) {
            report.add(node.map(|node| node.span()), format!("{}{}", label(&path), problem.message));
        }
    }

    /// Where a key such as `modbus.2` is written, or else the nearest table above it.
    pub fn position_of(&self, key: &str) -> usize {
        self.descend(&Vec::from_iter(key.split('.'))).last().map_or(0, |node| node.span().start)
    }

    /// The root, then the node at each step of the path for as long as there is one.
    fn descend(&self, path: &[impl AsRef<str>]) -> Vec<&Node<'a>> {
        let mut steps = path.iter().map(AsRef::as_ref);
        let nodes = std::iter::successors(Some(&self.root), |node| match node.get_ref() {
            DeValue::Table(table) => table.get(steps.next()?),
            DeValue::Array(array) => array.get(steps.next()?.parse::<usize>().ok()?),
            _ => None,
        });
        nodes.collect()
    }

    fn node_mut(&mut self, path: &[String]) -> Option<&mut Node<'a>> {
        path.iter().try_fold(&mut self.root, |node, step| match node.get_mut() {
            DeValue::Table(table) => table.get_mut(step.as_str()),
            DeValue::Array(array) => array.get_mut(step.parse::<usize>().ok()?),
            _ => None,
        })
    }

    /// Gives a misspelt key the name that was probably meant, so that its value is checked too.
    fn mend_unknown_key(&mut self, path: &[String], message: &str, report: &mut Report<'_>) -> Option<()> {
        let (name, known) = unknown_name(message, "unknown field `")?;
        let path = path.split_last().filter(|(last, _)| *last == name).map_or(path, |(_, parent)| parent);
        let node = self.node_mut(path)?;
        let holder = identity(node);
        let DeValue::Table(table) = node.get_mut() else { return None };
        let (key, value) = table.remove_entry(name)?;
        report.add(Some(key.span()), format!("{}unknown key `{name}`{}", label(path), advice(name, &known)));
        match nearest(name, known).filter(|meant| !table.contains_key(*meant)) {
            Some(meant) => drop(table.insert(Spanned::new(key.span(), meant.to_owned().into()), value)),
            None => drop(self.pruned.insert(holder)),
        }
        Some(())
    }

    fn take_out(&mut self, path: &[String]) -> Option<()> {
        let (last, parent) = path.split_last()?;
        match self.node_mut(parent)?.get_mut() {
            DeValue::Table(table) => drop(table.remove(last.as_str())?),
            DeValue::Array(array) => {
                let index = last.parse::<usize>().ok()?;
                *array = array.iter().enumerate().filter(|(at, _)| *at != index).map(|(_, n)| n.clone()).collect();
            }
            _ => return None,
        }
        let holders = Vec::from_iter(self.descend(parent).into_iter().map(identity));
        self.pruned.extend(holders);
        Some(())
    }
}

/// The path as a user would write it, without the positions in lists: `modbus.device.points: `.
fn label(path: &[impl AsRef<str>]) -> String {
    let keys = Vec::from_iter(path.iter().map(AsRef::as_ref).filter(|step| step.parse::<usize>().is_err()));
    if keys.is_empty() { String::new() } else { format!("{}: ", keys.join(".")) }
}

/// Takes apart serde's "unknown field `a`, expected one of `b`, `c`".
fn unknown_name<'m>(message: &'m str, start: &str) -> Option<(&'m str, Vec<&'m str>)> {
    let rest = message.strip_prefix(start)?;
    let (name, known) = rest.rsplit_once("`, expected ").or_else(|| rest.rsplit_once("`, there are no "))?;
    Some((name, known.split('`').skip(1).step_by(2).collect()))
}

fn advice(name: &str, known: &[&str]) -> String {
    match nearest(name, known.iter().copied()) {
        Some(meant) => format!("; did you mean `{meant}`?"),
        None if known.is_empty() => String::new(),
        None => format!("; choose from {}", known.join(", ")),
    }
}

/// serde's message in the words of TOML.
fn reword(path: &[String], message: &str) -> String {
    let message = match unknown_name(message, "unknown variant `") {
        Some((name, known)) => format!("unknown value `{name}`{}", advice(name, &known)),
        None if message.starts_with("invalid type: map, expected a sequence") => {
            "this is a list: write its entries as [[name]] or inside [ ]".to_owned()
        }
        None => plain_words(message).replacen("missing field", "missing key", 1),
    };
    label(path) + &message
}
