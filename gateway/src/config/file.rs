//! From a file's bytes to checked settings, or to a report of everything that is wrong with them.
//!
//! The steps are included files (`include`), syntax, environment variables (`expand`), types (`document`), and the
//! caller's own checks. Each adds its findings to one `Report`.

use std::cell::LazyCell;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use millrace_model::settings::{Problems, Secret};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::document::Document;
use super::expand::{Environment, expand};
use super::include::{SourceFile, Sources, merge};
use super::report::Report;

pub(super) const FILE_BYTES_MAX: u64 = 16 << 20;
const SYNTAX_ERRORS_MAX: usize = 200;

/// Every mistake in a file, laid out for a terminal.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Which file each part of the settings came from.
pub struct Origins<'a> {
    sources: &'a Sources,
    position_of: &'a dyn Fn(&str) -> usize,
}

impl Origins<'_> {
    /// The file that holds a key such as `modbus.2`, or else the nearest table above it.
    pub fn file(&self, key: &str) -> &Path {
        &self.source(key).path
    }

    /// Where the relative paths under that key start.
    pub fn folder(&self, key: &str) -> &Path {
        self.source(key).folder()
    }

    pub fn included(&self) -> Vec<PathBuf> {
        self.sources.files()[1..].iter().map(|file| file.path.clone()).collect()
    }

    /// Each file with its text, the main one first.
    pub fn texts(&self) -> Vec<(PathBuf, Secret)> {
        self.sources.files().iter().map(|file| (file.path.clone(), Secret::new(&file.text))).collect()
    }

    fn source(&self, key: &str) -> &SourceFile {
        // Finding a key takes a second tree, which a single file can do without.
        self.sources.at(if self.sources.files().len() == 1 { 0 } else { (self.position_of)(key) })
    }
}

/// Reads any TOML file of settings, with the files that it includes. `finish` gets them to complete and check.
pub fn read_file<T: DeserializeOwned>(
    path: &Path,
    finish: impl FnOnce(&mut T, &Origins<'_>, &mut Problems),
) -> Result<T, ConfigError> {
    let text =
        read_text(path).map_err(|cause| ConfigError(format!("error: cannot read {}: {cause}", path.display())))?;
    parse(&text, path, &|name| std::env::var(name).ok(), finish)
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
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
    finish: impl FnOnce(&mut T, &Origins<'_>, &mut Problems),
) -> Result<T, ConfigError> {
    let (sources, failed_includes) = gather(text, path, environment);
    parse_sources(sources, failed_includes, environment, finish)
}

/// Reads a text that may neither include a file nor name a variable.
pub(super) fn parse_fragment<T: DeserializeOwned>(
    name: &str,
    text: &str,
    finish: impl FnOnce(&mut T, &mut Problems),
) -> Result<T, ConfigError> {
    parse_sources(Sources::fragment(name, text), Vec::new(), &|_| None, |settings, _, found| finish(settings, found))
}

fn parse_sources<T: DeserializeOwned>(
    sources: Sources,
    failed_includes: Vec<(Range<usize>, String)>,
    environment: Environment<'_>,
    finish: impl FnOnce(&mut T, &Origins<'_>, &mut Problems),
) -> Result<T, ConfigError> {
    let mut report = Report::new(&sources);
    let first_tree = tree(&sources, environment, &mut report);
    if first_tree.is_none() || !failed_includes.is_empty() {
        // What the missing files define would be missed everywhere, so no meaning is checked.
        failed_includes.into_iter().for_each(|(span, message)| report.add(Some(span), message));
        return Err(ConfigError(report.render()));
    }
    // The tree takes a kilobyte for each table, and reading uses it up. Only a mistake or an include needs a second one.
    let mut document = LazyCell::new(|| {
        Document::new(
            tree(&sources, environment, &mut Report::new(&sources)).expect("the same text has been parsed before"),
        )
    });
    let first_try = first_tree.and_then(|tree| serde_path_to_error::deserialize(ValueDeserializer::from(tree)).ok());
    if let Some(mut settings) = first_try.or_else(|| document.read(&mut report)) {
        let mut problems = Problems::default();
        finish(
            &mut settings,
            &Origins { sources: &sources, position_of: &|key| document.position_of(key) },
            &mut problems,
        );
        for problem in problems.0 {
            document.report_problem(problem, &mut report);
        }
        if report.len() == 0 {
            return Ok(settings);
        }
    }
    Err(ConfigError(report.render()))
}

/// The main file with those that it includes, and what is wrong with each pattern that failed.
///
/// Whatever else is wrong with `include` is found with the other keys.
fn gather(text: &str, path: &Path, environment: Environment<'_>) -> (Sources, Vec<(Range<usize>, String)>) {
    let mut sources = Sources::new(path, text);
    let mut failures = Vec::new();
    let table = text.contains("include").then(|| DeTable::parse(text).ok()).flatten();
    if let Some(mut patterns) = table.and_then(|table| table.into_inner().remove("include")) {
        let mut report = Report::new(&sources);
        expand(&mut patterns, environment, &mut report);
        let list = patterns.get_ref().as_array().filter(|_| report.len() == 0);
        for pattern in list.into_iter().flatten() {
            if let Some(Err(message)) = pattern.get_ref().as_str().map(|pattern| sources.include(pattern)) {
                failures.push((pattern.span(), format!("include: {message}")));
            }
        }
    }
    (sources, failures)
}

/// All files as one tree, with the variables put in. `None` after a syntax error.
fn tree<'a>(
    sources: &'a Sources,
    environment: Environment<'_>,
    report: &mut Report<'_>,
) -> Option<Spanned<DeValue<'a>>> {
    let mut root = DeTable::new();
    let mut is_sound = true;
    for file in sources.files() {
        let (table, errors) = DeTable::parse_recoverable(&file.text);
        report_syntax_errors(file, &errors, report);
        is_sound &= errors.is_empty();
        match file.start {
            0 => root = table.into_inner(),
            start if is_sound => merge(&mut root, table.into_inner(), start, report),
            _ => {}
        }
    }
    let mut root = is_sound.then(|| Spanned::new(0..usize::MAX, DeValue::Table(root)))?;
    expand(&mut root, environment, report);
    Some(root)
}

/// What follows a syntax error is guesswork, so each line gets one such error, and no meaning is checked.
fn report_syntax_errors(file: &SourceFile, errors: &[toml::de::Error], report: &mut Report<'_>) {
    let text = &file.text;
    let mut lines_reported = std::collections::HashSet::new();
    for error in errors.iter().take(SYNTAX_ERRORS_MAX) {
        let line_start = error.span().and_then(|span| text.get(..span.start)?.rfind('\n'));
        if lines_reported.insert(line_start) {
            let found = error.span().and_then(|span| text.get(span.start..)?.chars().next());
            let span = error.span().map(|span| file.start + span.start..file.start + span.end);
            report.add(span, found.and_then(lookalike).unwrap_or(error.message()));
        }
    }
}
