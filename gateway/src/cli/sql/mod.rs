//! `millrace sql`: one statement, a script on standard input, or a prompt.
//!
//! A thread waits on the gateway and passes on what comes, so that the main thread is free to print and to hear Ctrl-C.

mod print;
mod prompt;

use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::sync::Arc;

use millrace_sql::{STATEMENT_BYTES_MAX, Statement, parse, statement_end};
use print::{Format, Printer};
use prompt::Prompt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Sender};

use super::Failure;
use super::client::{Client, Remote};

const PAGE_ROWS: &str = "100000";

#[derive(clap::Args)]
pub struct Sql {
    /// Left out, statements are read from standard input, or from a prompt; each ends with `;`
    statement: Option<String>,
    /// How rows are printed
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

/// A row with its columns in the order they came, which a JSON map would lose.
struct Cells(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Cells, D::Error> {
        struct InOrder;
        impl<'de> serde::de::Visitor<'de> for InOrder {
            type Value = Cells;

            fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str("a row")
            }

            fn visit_map<M: serde::de::MapAccess<'de>>(self, mut map: M) -> Result<Cells, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Cells)
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}

#[derive(Deserialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Page {
    columns: Vec<Column>,
    rows: Vec<Cells>,
    next: Option<String>,
    #[serde(flatten)]
    about: serde_json::Map<String, Value>,
}

/// What the thread that waits on the gateway passes on.
enum Received {
    Page(Page),
    /// A server-sent event's name and data.
    Event(String, String),
}

/// Stops, and so hangs up, at the first item that nobody takes.
fn fetch(client: &Client, statement: &str, received: &Sender<Result<Received, Failure>>) -> Result<(), Failure> {
    let body = json!({"sql": statement}).to_string();
    let mut page_token = None::<String>;
    let pass = |item| received.blocking_send(Ok(item)).is_ok();
    let answer = loop {
        let query =
            Vec::from_iter(page_token.iter().map(|next| ("cursor", next.as_str())).chain([("limit", PAGE_ROWS)]));
        let answer = client.post("api/v1/sql", &query, "application/json", body.as_bytes())?;
        if answer.header("content-type") == Some("text/event-stream") {
            break answer;
        }
        let page: Page = answer.json()?;
        page_token = page.next.clone();
        if !pass(Received::Page(page)) || page_token.is_none() {
            return Ok(());
        }
    };
    let mut name = String::new();
    for line in BufReader::new(answer.into_reader()).lines().take_while(|_| !received.is_closed()) {
        match line.map_err(|error| format!("the gateway went away: {error}"))?.split_once(": ") {
            Some(("event", event)) => name = event.to_owned(),
            Some(("data", data)) => drop(pass(Received::Event(std::mem::take(&mut name), data.to_owned()))),
            _ => {}
        }
    }
    Ok(())
}

struct Session {
    client: Arc<Client>,
    format: Format,
    runtime: Runtime,
}

impl Session {
    /// Ctrl-C is the usual end of a push query, and a failure of any other.
    fn execute(&self, statement: &str) -> Result<(), Failure> {
        let is_push = matches!(parse(statement), Ok(Statement::Select(select)) if select.emit.is_some());
        let mut interrupts = self.runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let (sender, mut received) = mpsc::channel(64);
        let client = self.client.clone();
        let text = statement.to_owned();
        std::thread::spawn(move || {
            fetch(&client, &text, &sender).map_err(|failure| sender.blocking_send(Err(failure)))
        });
        let mut printer = Printer::new(self.format);
        let printed = self.runtime.block_on(async {
            loop {
                tokio::select! {
                    item = received.recv() => match item.transpose()? {
                        Some(Received::Page(page)) => printer.page(page)?,
                        Some(Received::Event(name, data)) => printer.event(&name, &data)?,
                        None => return Ok(()),
                    },
                    _ = interrupts.recv() => return if is_push { Ok(()) } else { Err(Failure::other("interrupted")) },
                }
            }
        });
        // A reader such as `head` that has had enough is no failure.
        printed.or_else(|failure| if printer.is_output_closed() { Ok(()) } else { Err(failure) })
    }

    /// Runs the statements that have ended, and leaves the rest in `script`.
    fn execute_ended(&self, script: &mut String) -> Result<(), Failure> {
        while let Some(end) = statement_end(script) {
            let statement = String::from_iter(script.drain(..end));
            if !is_blank(statement.trim_end_matches(';')) {
                self.execute(statement.trim())?;
            }
        }
        Ok(())
    }

    fn run_prompt(&self) -> Result<(), Failure> {
        eprintln!("End a statement with `;`. Try SHOW TABLES; Ctrl-C ends a query, and Ctrl-D leaves.");
        let mut prompt = Prompt::new().map_err(Failure::other)?;
        while let Some(mut script) = prompt.read_script().map_err(Failure::other)? {
            if let Err(failure) = self.execute_ended(&mut script) {
                failure.report();
            }
        }
        Ok(())
    }
}

fn is_blank(script: &str) -> bool {
    script.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with("--"))
}

impl Sql {
    pub fn run(self) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let session = Session { client: Arc::new(self.remote.client()?), format: self.format, runtime };
        let mut script = self.statement.clone().unwrap_or_default();
        if self.statement.is_none() && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
            return session.run_prompt();
        } else if self.statement.is_none() {
            let bytes_max = 256 * STATEMENT_BYTES_MAX;
            if std::io::stdin().take(bytes_max as u64 + 1).read_to_string(&mut script)? > bytes_max {
                return Err(Failure::usage(format!("a script may be {} MiB long", bytes_max >> 20)));
            }
        }
        session.execute_ended(&mut script)?;
        if is_blank(&script) { Ok(()) } else { session.execute(script.trim()) }
    }
}
