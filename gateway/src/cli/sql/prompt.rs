//! Reads statements from a terminal, with rustyline's editing and a history in `~/.millrace_history`.
//!
//! An entry goes on over as many lines as it takes to end its last statement. The history holds each on one line.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use millrace_sql::statement_end;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::MemHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Editor, Helper};

use super::is_blank;

const HISTORY_MAX: usize = 1000;

pub(super) struct Prompt {
    editor: Editor<SqlHelper, MemHistory>,
    history_file: Option<PathBuf>,
}

impl Prompt {
    pub fn new() -> rustyline::Result<Prompt> {
        // With rows going to a file, the prompt must still go to the terminal.
        let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder()
            .max_history_size(HISTORY_MAX)?
            .behavior(behavior)
            .completion_type(CompletionType::List)
            .build();
        let history = MemHistory::with_config(&config);
        let mut editor = Editor::with_history(config, history)?;
        editor.set_helper(Some(SqlHelper));

        let history_file = std::env::home_dir().map(|home| home.join(".millrace_history"));
        let saved = history_file.as_ref().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        for entry in saved.lines() {
            editor.add_history_entry(entry)?;
        }
        Ok(Prompt { editor, history_file })
    }

    /// One or more whole statements, or `None` when the user leaves. Ctrl-C drops what was typed, and asks again.
    pub fn read_script(&mut self) -> rustyline::Result<Option<String>> {
        loop {
            match self.editor.readline("sql> ") {
                Ok(entry) if is_farewell(&entry) => return Ok(None),
                Ok(entry) if is_blank(&entry) => {}
                Ok(script) => {
                    self.editor.add_history_entry(on_one_line(&script))?;
                    // A history that cannot be written is no reason to stop.
                    let _ = self.save_history();
                    return Ok(Some(script));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    fn save_history(&self) -> io::Result<()> {
        let Some(path) = &self.history_file else { return Ok(()) };
        let entries = Vec::from_iter(self.editor.history().into_iter().map(String::as_str));
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        writeln!(file, "{}", entries.join("\n"))
    }
}

fn is_farewell(entry: &str) -> bool {
    ["exit", "quit"].contains(&entry.trim().trim_matches([' ', ';']))
}

/// Whether Enter submits the entry, instead of starting another line of it.
fn is_complete(entry: &str) -> bool {
    let mut rest = entry;
    while let Some(end) = statement_end(rest) {
        rest = &rest[end..];
    }
    is_blank(rest) || is_farewell(entry)
}

/// Without the lines of comment, which would swallow all that follows them.
fn on_one_line(script: &str) -> String {
    let lines = script.lines().map(str::trim).filter(|line| !line.starts_with("--"));
    Vec::from_iter(lines).join(" ")
}

/// What rustyline needs to know of SQL.
struct SqlHelper;

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        Ok(if is_complete(context.input()) { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

/// Tab types a space. It would otherwise vanish from pasted text, and join the words around it.
impl Completer for SqlHelper {
    type Candidate = String;

    fn complete(&self, _: &str, at: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        Ok((at, vec![" ".to_owned()]))
    }
}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Highlighter for SqlHelper {}

impl Helper for SqlHelper {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_goes_on_until_its_last_statement_ends() {
        for entry in ["", "-- why", "SELECT\n1;", "SELECT 1; SELECT 2; -- both", "exit", " quit ;"] {
            assert!(is_complete(entry), "{entry}");
        }
        for entry in ["SELECT 1", "SELECT ';", "SELECT 1; SELECT", "SELECT 1 -- ;", "SELECT\nexit"] {
            assert!(!is_complete(entry), "{entry}");
        }
    }

    #[test]
    fn the_history_holds_an_entry_on_one_line() {
        assert_eq!(on_one_line("-- why\nSELECT 温度\n  FROM t;"), "SELECT 温度 FROM t;");
    }
}
