//! From a file's bytes to checked settings, or to a report of everything that is wrong with them.
//!
//! The steps are syntax, environment variables (`expand`), types (`document`), and the caller's own checks. Each adds
//! its findings to one `Report`.

use std::cell::LazyCell;
use std::io::Read;
use std::path::Path;

use millrace_model::settings::Problems;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::document::Document;
use super::expand::{Environment, expand};
use super::report::Report;

const FILE_BYTES_MAX: u64 = 16 << 20;
const SYNTAX_ERRORS_MAX: usize = 200;

/// Every mistake in a file, laid out for a terminal.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Reads any TOML file of settings. `finish` gets them, and the file's folder, to complete and check.
pub fn read_file<T: DeserializeOwned>(
    path: &Path,
    finish: impl FnOnce(&mut T, &Path, &mut Problems),
) -> Result<T, ConfigError> {
    let text =
        read_text(path).map_err(|cause| ConfigError(format!("error: cannot read {}: {cause}", path.display())))?;
    parse(&text, path, &|name| std::env::var(name).ok(), finish)
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > FILE_BYTES_MAX {
        return Err("it is larger than 16 MiB".to_owned());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, encoding, true) => {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            Err(format!("line {line} is not {}: save the file as UTF-8", encoding.name()))
        }
    }
}

/// What word processors and web pages put into text that is pasted from them.
fn lookalike(found: char) -> Option<&'static str> {
    match found {
        '\u{a0}' | '\u{202f}' | '\u{2009}' => Some("this is a no-break or thin space: type a plain one"),
        '\u{200b}' | '\u{feff}' => Some("there is an invisible character here: delete it"),
        '“' | '”' | '„' | '‘' | '’' => Some("this is a curly quote: type a straight one"),
        _ => None,
    }
}

pub(super) fn parse<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    environment: Environment<'_>,
    finish: impl FnOnce(&mut T, &Path, &mut Problems),
) -> Result<T, ConfigError> {
    let mut report = Report::new(text);
    let (table, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        report_syntax_errors(text, &errors, &mut report);
        return Err(ConfigError(report.render(path)));
    }
    let tree = |table: Spanned<_>, report: &mut Report<'_>| {
        let mut root = Spanned::new(0..usize::MAX, DeValue::Table(table.into_inner()));
        expand(&mut root, environment, report);
        root
    };
    // The tree takes a kilobyte for each table, and reading uses it up. Only a mistake needs a second one.
    let mut document =
        LazyCell::new(|| Document::new(tree(DeTable::parse_recoverable(text).0, &mut Report::new(text))));
    let first_try = serde_path_to_error::deserialize(ValueDeserializer::from(tree(table, &mut report))).ok();
    if let Some(mut settings) = first_try.or_else(|| document.read(&mut report)) {
        let mut problems = Problems::default();
        finish(&mut settings, path.parent().unwrap_or(Path::new("")), &mut problems);
        for problem in problems.0 {
            document.report_problem(problem, &mut report);
        }
        if report.len() == 0 {
            return Ok(settings);
        }
    }
    Err(ConfigError(report.render(path)))
}

/// What follows a syntax error is guesswork, so each line gets one such error, and no meaning is checked.
fn report_syntax_errors(text: &str, errors: &[toml::de::Error], report: &mut Report<'_>) {
    let mut lines_reported = std::collections::HashSet::new();
    for error in errors.iter().take(SYNTAX_ERRORS_MAX) {
        let line_start = error.span().and_then(|span| text.get(..span.start)?.rfind('\n'));
        if lines_reported.insert(line_start) {
            let found = error.span().and_then(|span| text.get(span.start..)?.chars().next());
            report.add(error.span(), found.and_then(lookalike).unwrap_or(error.message()));
        }
    }
}
