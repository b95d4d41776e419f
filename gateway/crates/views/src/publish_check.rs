//! What a published stream must be: rows that make readings, and no way from those readings back to itself.

use std::collections::BTreeMap;

use millrace_model::Pattern;
use millrace_sql::{Plan, Type};

const COLUMNS: [(&str, Type); 3] = [("sensor", Type::Text), ("time", Type::Time), ("value", Type::Double)];

pub(super) fn check_columns(plan: &Plan) -> Result<(), String> {
    let has = |(name, kind): &(&str, Type)| plan.column(name).is_some_and(|at| plan.columns[at].kind.fits(*kind));
    let missing = COLUMNS.into_iter().find(|column| !has(column));
    missing.map_or(Ok(()), |(name, kind)| {
        Err(format!("a published stream needs a column `{name}` of type {}", kind.name()))
    })
}

/// Whether some name matches both.
fn overlap(a: &Pattern, b: &Pattern) -> bool {
    if a.is_exact() || b.is_exact() {
        return (a.is_exact() && b.matches(&a.0)) || (b.is_exact() && a.matches(&b.0));
    }
    let [end_a, end_b] = [a, b].map(|pattern| pattern.0.rsplit('*').next().unwrap_or_default());
    (a.prefix().starts_with(b.prefix()) || b.prefix().starts_with(a.prefix()))
        && (end_a.ends_with(end_b) || end_b.ends_with(end_a))
}

/// Refuses published views of which one might, through any others, come to read what it publishes.
pub(super) fn check_cycles(published: &BTreeMap<&String, Plan>) -> Result<(), String> {
    let gives = |plan: &Plan| plan.column("sensor").map(|at| plan.columns[at].pattern.clone());
    let takes = |plan: &Plan, given: &Pattern| plan.triggers().into_iter().find(|taken| overlap(given, taken));
    for (&start, plan) in published {
        let mut reached = vec![start];
        let mut next = 0;
        while let Some(&name) = reached.get(next) {
            next += 1;
            let Some(given) = gives(&published[name]) else { break };
            if let Some(taken) = takes(plan, &given) {
                let back = if name == start { String::new() } else { format!(", and so leads back to `{name}`") };
                return Err(format!(
                    "this makes a cycle: `{name}` may publish {:?}, and `{start}` reads {:?}{back}. Publish under a \
                     fixed start or ending that the WHERE of what is read rules out",
                    given.0, taken.0
                ));
            }
            let fed =
                published.iter().filter(|(other, plan)| !reached.contains(other) && takes(plan, &given).is_some());
            reached.extend(Vec::from_iter(fed.map(|(other, _)| *other)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_unless_their_starts_or_their_ends_differ() {
        for (a, b, expected) in [
            ("*/rise", "*/temp", false),
            ("delta/*", "*/temp", true),
            ("delta/*", "plant/*", false),
            ("a/temp", "*/temp", true),
            ("a/rise", "*/temp", false),
            ("a", "b", false),
            ("*", "a", true),
        ] {
            let (a, b) = (Pattern(a.into()), Pattern(b.into()));
            assert_eq!([overlap(&a, &b), overlap(&b, &a)], [expected; 2], "{a:?} {b:?}");
        }
    }
}
