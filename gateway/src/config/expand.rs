//! Puts environment variables into a file's strings, and notes the values that an error must not show.

use millrace_model::quote;
use toml::Spanned;
use toml::de::DeValue;

use super::report::Report;

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn expand(value: &mut Spanned<DeValue<'_>>, environment: Environment<'_>, report: &mut Report<'_>) {
    let span = value.span();
    let private = report.is_private(span.start);
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().for_each(|(_, value)| expand(value, environment, report)),
        DeValue::Array(array) => array.iter_mut().for_each(|value| expand(value, environment, report)),
        DeValue::String(text) => {
            match substitute(text, environment, report) {
                Ok(expanded) => *text = expanded.into(),
                Err(message) => report.add(Some(span), message),
            }
            if private {
                let origin = text.parse().ok().filter(url::Url::has_host).map(|url| millrace_net::origin(&url));
                report.hide(text, origin.unwrap_or_else(|| "…".to_owned()));
            }
        }
        DeValue::Integer(number) if private => report.hide(number.as_str(), "…".to_owned()),
        DeValue::Float(number) if private => report.hide(number.as_str(), "…".to_owned()),
        _ => {}
    }
}

fn substitute(text: &str, environment: Environment<'_>, report: &mut Report<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        if report.is_of_fragment() {
            return Err("a fragment may name no environment variable; write a plain `${` as `$${`".to_owned());
        }
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("write an environment variable as ${NAME}, and a plain `${` as `$${`".to_owned());
        };
        let value = environment(name).ok_or_else(|| format!("the environment variable {} is not set", quote(name)))?;
        report.hide(&value, format!("${{{name}}}"));
        expanded.push_str(&value);
        rest = after;
    }
    Ok(expanded + rest)
}
