//! What the statements of one request share: the store at one offset, and their part of the memory budget.

use std::collections::HashMap;

use millrace_memory::Purpose;
use millrace_model::{Time, quote};
use millrace_sql::{Allowance, Halt, Select, Value};
use millrace_views::Pulls;
use regex::{Regex, RegexBuilder};

use crate::error::Outcome;
use crate::syntax::Names;

/// For a regular expression's program.
const REGEX_BYTES_MAX: usize = 1 << 20;

/// For how long memory is held, from the longest to the shortest.
#[derive(Clone, Copy)]
pub enum HeldFor {
    Request,
    Statement,
    Group,
}

pub struct Budget {
    allowance: Allowance,
    /// By [`HeldFor`].
    bytes: [usize; 3],
}

impl Budget {
    pub fn take(&mut self, held: HeldFor, bytes: usize) -> Result<(), Halt> {
        let total = self.bytes.iter().sum::<usize>().saturating_add(bytes);
        if total > Pulls::STATE_BYTES_MAX {
            let advice = "narrow it by time or tag, or aggregate with a longer GROUP BY time()";
            return Err(Halt::Limit(format!(
                "the answer needs more than {} MiB: {advice}",
                Pulls::STATE_BYTES_MAX >> 20
            )));
        }
        self.allowance.cover(total)?;
        self.bytes[held as usize] += bytes;
        Ok(())
    }
}

pub struct Context<'a> {
    pub pulls: Pulls<'a>,
    pub budget: Budget,
    /// This and the next two are of the statement at hand.
    regexes: HashMap<String, Regex>,
    complete_from: Option<Time>,
    has_gaps: bool,
}

impl<'a> Context<'a> {
    pub fn new(pulls: Pulls<'a>) -> Context<'a> {
        let budget = Budget { allowance: Allowance::new(pulls.reader().memory(), Purpose::Queries), bytes: [0; 3] };
        Context { pulls, budget, regexes: HashMap::new(), complete_from: None, has_gaps: false }
    }

    /// Ends a group, or a statement with its groups.
    pub fn release(&mut self, held: HeldFor) {
        self.budget.bytes[held as usize..].fill(0);
        if matches!(held, HeldFor::Statement) {
            self.regexes.clear();
            self.complete_from = None;
            self.has_gaps = false;
        }
    }

    pub fn matches(&mut self, pattern: &str, text: &str) -> Outcome<bool> {
        if let Some(regex) = self.regexes.get(pattern) {
            return Ok(regex.is_match(text));
        }
        self.budget.take(HeldFor::Statement, REGEX_BYTES_MAX)?;
        let regex = RegexBuilder::new(pattern).size_limit(REGEX_BYTES_MAX).build().map_err(|error| {
            // The lines before the last repeat the pattern.
            let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
            format!("the regular expression {} is wrong: {cause}", quote(pattern))
        })?;
        Ok(self.regexes.entry(pattern.to_owned()).or_insert(regex).is_match(text))
    }

    pub fn is_named(&mut self, list: &[Names], name: &str) -> Outcome<bool> {
        for names in list {
            let is_among = match names {
                Names::All => true,
                Names::One(one) => one == name,
                Names::Regex(pattern) => self.matches(pattern, name)?,
            };
            if is_among {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs a query, and keeps what `read` makes of its rows for the group at hand.
    ///
    /// It also gives the time before which retention has taken readings of that query.
    pub fn rows<T>(
        &mut self,
        select: &Select,
        read: impl Fn(&[Value]) -> Option<T>,
    ) -> Outcome<(Vec<T>, Option<Time>)> {
        let mut items = Vec::new();
        let lacks = self.pulls.visit(select, |row| {
            items.extend(read(row));
            let text_bytes = row.last().and_then(Value::as_str).map_or(0, str::len);
            self.budget.take(HeldFor::Group, size_of::<T>() + text_bytes)
        })?;
        self.complete_from = self.complete_from.max(lacks.complete_from);
        self.has_gaps |= !lacks.gaps.is_empty();
        Ok((items, lacks.complete_from))
    }

    /// What the statement's answer may lack.
    pub fn warnings(&self) -> Vec<String> {
        let evicted = self.complete_from.map(|time| {
            format!(
                "retention has taken readings before {time}: they count only in buckets of whole hours, \
                 for count, sum, mean, min, max and spread"
            )
        });
        let damaged = self.has_gaps.then(|| "the answer crosses damaged data, and may lack readings".to_owned());
        evicted.into_iter().chain(damaged).collect()
    }
}
