//! The files that `include` names, and how their trees become one.
//!
//! All files of a config share one range of positions, each following the one before. A span therefore says which file
//! a value came from, for its errors and for its relative paths.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use millrace_model::quote;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file::{FILE_BYTES_MAX, read_text};
use super::report::Report;

const FILES_MAX: usize = 1000;

pub(super) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
    /// The position of its first byte.
    pub start: usize,
}

/// The main file, then those that it includes.
pub(super) struct Sources {
    files: Vec<SourceFile>,
    /// With links followed, so that no file is read twice.
    real_paths: HashSet<PathBuf>,
    pub is_fragment: bool,
}

impl SourceFile {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

impl Sources {
    pub fn new(path: &Path, text: &str) -> Sources {
        let main = SourceFile { path: path.to_owned(), text: text.to_owned(), start: 0 };
        Sources { files: vec![main], real_paths: HashSet::from_iter(path.canonicalize().ok()), is_fragment: false }
    }

    /// A text that is no file, under the name that its errors show.
    pub fn fragment(name: &str, text: &str) -> Sources {
        let only = SourceFile { path: name.into(), text: text.to_owned(), start: 0 };
        Sources { files: vec![only], real_paths: HashSet::new(), is_fragment: true }
    }

    pub fn files(&self) -> &[SourceFile] {
        &self.files
    }

    pub fn at(&self, position: usize) -> &SourceFile {
        &self.files[self.files.partition_point(|file| file.start <= position) - 1]
    }

    /// Adds the files that one pattern matches, in order of name.
    pub fn include(&mut self, pattern: &str) -> Result<(), String> {
        for path in matching(self.files[0].folder(), pattern)? {
            let cannot_read = |cause: String| format!("cannot read {}: {cause}", path.display());
            let is_new = self.real_paths.insert(path.canonicalize().map_err(|error| cannot_read(error.to_string()))?);
            if !is_new {
                continue;
            }
            let text = read_text(&path).map_err(cannot_read)?;
            // One position is left between files, for an error at a file's very end.
            let start = self.files.last().map_or(0, |last| last.start + last.text.len() + 1);
            if self.files.len() > FILES_MAX || (start + text.len()) as u64 > FILE_BYTES_MAX {
                return Err(format!("a config may include {FILES_MAX} files, and have 16 MiB in all"));
            }
            self.files.push(SourceFile { path, text, start });
        }
        Ok(())
    }
}

/// A pattern may match nothing, but a plain name is kept, so that a file that is missing is an error.
fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![folder.join(pattern)]);
    }
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let found = glob::glob(&whole.to_string_lossy())
        .map_err(|error| format!("{} is no pattern: {}", quote(pattern), error.msg))?;
    let mut paths = found.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    // As in a shell, which spares the lock and swap files of editors.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| !path.is_dir() && (!is_hidden(path) || is_hidden(Path::new(pattern))));
    paths.sort();
    Ok(paths)
}

/// Adds an included file's tree to the config's: lists of tables are appended, and sections gain keys.
pub(super) fn merge<'a>(config: &mut DeTable<'a>, included: DeTable<'a>, start: usize, report: &mut Report<'_>) {
    let mut included = shift_table(included, start);
    if let Some((key, _)) = included.remove_entry("include") {
        report.add(Some(key.span()), "only the main file may have `include`");
    }
    merge_tables(config, included, true, report);
}

fn merge_tables<'a>(into: &mut DeTable<'a>, from: DeTable<'a>, is_top: bool, report: &mut Report<'_>) {
    let holds_tables = |list: &[Spanned<DeValue<'_>>]| list.iter().all(|entry| entry.get_ref().is_table());
    for (key, value) in from {
        let Some(earlier) = into.get_mut(key.get_ref().as_ref()) else {
            into.insert(key, value);
            continue;
        };
        let earlier_file = report.path_at(earlier.span().start);
        match (earlier.get_mut(), value.into_inner()) {
            (DeValue::Table(section), DeValue::Table(more)) if is_top => merge_tables(section, more, false, report),
            (DeValue::Array(list), DeValue::Array(more)) if holds_tables(list) && holds_tables(&more) => {
                more.into_iter().for_each(|entry| list.push(entry));
            }
            _ => report.add(Some(key.span()), format!("`{}` is set already, in {earlier_file}", key.get_ref())),
        }
    }
}

fn shift<T>(spanned: Spanned<T>, by: usize, inside: impl FnOnce(T) -> T) -> Spanned<T> {
    let span = spanned.span();
    Spanned::new(span.start + by..span.end + by, inside(spanned.into_inner()))
}

fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    table.into_iter().map(|(key, value)| (shift(key, by, |key| key), shift_value(value, by))).collect()
}

fn shift_value(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    shift(value, by, |value| match value {
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        DeValue::Array(list) => DeValue::Array(list.into_iter().map(|entry| shift_value(entry, by)).collect()),
        scalar => scalar,
    })
}
