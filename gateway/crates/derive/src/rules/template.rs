//! A sensor's name with `{machine}` or `{TAG}` in it, which stand for those of another sensor.

use millrace_model::settings::Problems;
use millrace_model::{Pattern, Tags, check_name, quote};

pub fn check(template: &str, key: &str, problems: &mut Problems) {
    match fill(template, |_| Some("x")) {
        Ok(name) => check_name(&name).unwrap_or_else(|error| problems.add(key, error.to_string())),
        Err(_) => problems.add(key, format!("{} has a {{ without its }}", quote(template))),
    }
}

/// The name for a sensor of that machine and with those tags, or the tag that it lacks.
pub fn fill_for<'a>(template: &'a str, machine: &str, tags: &Tags) -> Result<String, &'a str> {
    fill(template, |key| if key == "machine" { Some(machine) } else { tags.get(key).map(String::as_str) })
}

/// The keys of the tags that it needs.
pub fn tags(template: &str) -> impl Iterator<Item = &str> {
    let keys = template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    keys.filter(|key| *key != "machine")
}

/// Matches every name that it could become.
pub fn pattern(template: &str) -> Pattern {
    Pattern(fill(template, |_| Some("*")).unwrap_or_default())
}

fn fill<'t>(template: &str, tag: impl Fn(&str) -> Option<&'t str>) -> Result<String, &str> {
    let mut name = String::new();
    let mut rest = template;
    while let Some((text, after)) = rest.split_once('{') {
        let (key, after) = after.split_once('}').ok_or(after)?;
        name.extend([text, tag(key).ok_or(key)?]);
        rest = after;
    }
    Ok(name + rest)
}
