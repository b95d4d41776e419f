//! Runs the files in `scripts/`. In a script, `>` starts a command, `|` gives a line of its input, `#` is a comment,
//! and every other line is what the command must print.
//!
//! | Command | Does |
//! |---|---|
//! | `SELECT …` | Prints a pull query's column names and rows. With `EMIT`, it starts a push query instead. |
//! | `CREATE …` | Defines a view of a stream. |
//! | `write` | Takes lines of `SENSOR SECOND VALUE`, where a value may be `bad`, and prints what the push query gives for them. |
//! | `wait SECONDS` | Moves the gateway's clock on, and prints what the push query gives for that. |
//! | `explain SELECT …` | Prints the sensors and times that each source would read. |
//! | `reset` | Forgets the readings, the views and the push query. |
//!
//! Seconds count from 2026-03-02T09:00:00Z, and a time on that day is printed as its clock. Of the tables, only
//! `latest` has rows: the others are the store's, and `tests/system/sql` covers them.
//!
//! With `MILLRACE_BLESS=1`, a script is rewritten with what was printed; read the difference before committing it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Quality, Reading, Reason, Span, Time};

use super::{allowance, stream_row};
use crate::{
    Catalog, Flow, Halt, Inputs, Mode, Output, Pull, Ranking, Record, Relation, Row, Select, Source, Stamp, Statement,
    StatementError, Value, parse, plan,
};

const START_S: i64 = 1_772_442_000;
const PAGE_ROWS: usize = 100;

struct Session {
    now: Time,
    views: Catalog,
    stream: Vec<(Row, Stamp)>,
    push: Option<Flow>,
}

fn show(values: &[Value]) -> String {
    let cells = Vec::from_iter(values.iter().map(|value| serde_json::to_string(value).unwrap()));
    cells.join(", ").replace("\"2026-03-02T", "").replace("Z\"", "")
}

/// Prints a stream's rows as they are, and a table's changes after their keys.
fn printer(lines: &mut Vec<String>) -> impl FnMut(Record<'_>) -> Result<(), Halt> {
    move |record| {
        let row = record.row.map_or("deleted".to_owned(), show);
        lines.push(if record.key.is_empty() { row } else { format!("[{}] {row}", show(record.key)) });
        Ok(())
    }
}

/// Gives a reading to one source, if that is a source of readings.
fn feed_source(flow: &mut Flow, index: usize, (row, stamp): &(Row, Stamp), out: &mut Output) -> Result<(), Halt> {
    let source = &flow.plan().sources[index];
    let record = match source.relation {
        Relation::Readings => Record { key: &[], row: Some(row), stamp },
        Relation::Latest => Record { key: &row[..1], row: Some(row), stamp: &Stamp::default() },
        _ => return Ok(()),
    };
    flow.feed(index, record, out)
}

fn feed(flow: &mut Flow, reading: &(Row, Stamp), out: &mut Output) -> Result<(), Halt> {
    let plan = flow.plan().clone();
    let mut changing = (0..plan.sources.len()).rev().filter(|&index| !plan.sources[index].is_fixed());
    changing.try_for_each(|index| feed_source(flow, index, reading, out))
}

impl Session {
    fn new() -> Session {
        Session { now: Time::from_secs(START_S), views: Catalog::new(), stream: Vec::new(), push: None }
    }

    fn run(&mut self, command: &str) -> Vec<String> {
        let (word, rest) = command.split_once([' ', '\n']).unwrap_or((command, ""));
        let mut lines = Vec::new();
        match word {
            "reset" => *self = Session::new(),
            "write" => rest.lines().for_each(|line| self.write(line, &mut printer(&mut lines))),
            "wait" => self.wait(rest.parse().unwrap(), &mut printer(&mut lines)),
            "explain" => lines = self.explain(rest),
            _ => lines = self.execute(command).unwrap_or_else(|mistake| vec![mistake.explain(command)]),
        }
        lines
    }

    fn write(&mut self, line: &str, out: &mut Output) {
        let [sensor, second, value] = Vec::from_iter(line.split(' '))[..] else { panic!("not a reading: {line}") };
        let reading = Reading {
            offset: self.stream.len() as u64 + 1,
            time: Time::from_secs(START_S + second.parse::<i64>().unwrap()),
            raw: value.parse().unwrap_or_default(),
            quality: if value == "bad" { Quality::Bad(Reason::Timeout) } else { Quality::Good },
            claimed: None,
        };
        self.now = self.now.max(reading.time);
        let reading = stream_row(sensor, &reading, self.now);
        if let Some(flow) = &mut self.push {
            feed(flow, &reading, out).unwrap();
            flow.flush(out).unwrap();
        }
        self.stream.push(reading);
    }

    fn wait(&mut self, seconds: u64, out: &mut Output) {
        self.now = self.now.plus(Duration::from_secs(seconds));
        self.push.as_mut().expect("a push query").pass_time(self.now, out).unwrap();
    }

    fn explain(&self, sql: &str) -> Vec<String> {
        let Ok(Statement::Select(select)) = parse(sql) else { panic!("{sql}") };
        let plan = plan(&select, &self.views, self.now).unwrap();
        let mut lines = Vec::new();
        for source in &plan.sources {
            let patterns = Vec::from_iter(source.selector().0.into_iter().map(|pattern| pattern.0));
            let mut line = format!("{:?} {patterns:?}", source.relation);
            if source.span.min != Span::ALL.min {
                line += &format!(" from {}", show(&[Value::Time(source.span.min)]));
            }
            if source.span.max != Span::ALL.max {
                line += &format!(" to {}", show(&[Value::Time(source.span.max)]));
            }
            lines.push(line);
        }
        lines
    }

    fn execute(&mut self, sql: &str) -> Result<Vec<String>, StatementError> {
        match parse(sql)? {
            Statement::Create(view) => {
                self.views.insert(view.name.text.clone(), *view);
                Ok(Vec::new())
            }
            Statement::Select(select) => {
                if select.emit.is_none() {
                    return self.pull(&select).map_err(|failure| failure.0);
                }
                let plan = Arc::new(plan(&select, &self.views, self.now)?);
                if let Some(reason) = plan.why_not_continuous() {
                    return Ok(vec![reason.to_owned()]);
                }
                self.push = Some(Flow::new(plan, Mode::Push, usize::MAX, allowance()));
                Ok(Vec::new())
            }
            other => panic!("only the gateway runs {other:?}"),
        }
    }

    fn pull(&self, select: &Select) -> Result<Vec<String>, Failure> {
        let mut pull = Pull::new(Written { stream: &self.stream, late: 0 }, usize::MAX, allowance());
        let plan = pull.plan(select, &self.views, &self.now.into())?;
        let mut ranking = Ranking::new(plan.clone(), PAGE_ROWS, None, usize::MAX, allowance());
        pull.fill(&mut ranking)?;

        let mut lines = Vec::new();
        if plan.sources[0].relation != Relation::Nothing {
            lines.push(Vec::from_iter(plan.columns.iter().map(|column| column.name.as_str())).join(", "));
        }
        lines.extend(ranking.page().0.iter().map(|row| show(row)));
        if pull.inputs.late > 0 {
            lines.push(format!("({} late)", pull.inputs.late));
        }
        Ok(lines)
    }
}

struct Failure(StatementError);

impl From<StatementError> for Failure {
    fn from(mistake: StatementError) -> Failure {
        Failure(mistake)
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Failure {
        Failure(StatementError::new(0, format!("{halt:?}")))
    }
}

/// What a script has written, for a pull query to read.
struct Written<'a> {
    stream: &'a [(Row, Stamp)],
    late: u64,
}

impl Inputs for Written<'_> {
    type Error = Failure;

    fn table(&mut self, flow: &mut Flow, source: usize, out: &mut Output) -> Result<(), Failure> {
        let Source { relation, as_of, .. } = &flow.plan().clone().sources[source];
        if *relation == Relation::Nothing {
            flow.feed(source, Record { key: &[], row: Some(&[]), stamp: &Stamp::default() }, out)?;
        }
        let known = self.stream.iter().filter(|(_, stamp)| as_of.is_none_or(|moment| stamp.time <= moment));
        let latest = BTreeMap::from_iter(known.map(|reading| (&reading.1.sensor, reading)));
        Ok(latest.values().try_for_each(|reading| feed_source(flow, source, reading, out))?)
    }

    fn stream(&mut self, mut flow: Flow, out: &mut Output) -> Result<(), Failure> {
        self.stream.iter().try_for_each(|reading| feed(&mut flow, reading, out))?;
        flow.finish(out)?;
        self.late += flow.late();
        Ok(())
    }

    fn watch(&self, _: &mut Flow) {}
}

/// The script with what its commands print in place of what it says that they print.
fn replay(script: &str) -> String {
    let mut session = Session::new();
    let mut printed = Vec::new();
    let mut lines = script.lines().peekable();
    while let Some(line) = lines.next() {
        if let Some(command) = line.strip_prefix("> ") {
            printed.push(line.to_owned());
            let mut command = command.to_owned();
            while let Some(input) = lines.next_if(|next| next.starts_with("| ")) {
                printed.push(input.to_owned());
                command = format!("{command}\n{}", &input[2..]);
            }
            printed.extend(session.run(&command));
        } else if line.is_empty() || line.starts_with('#') {
            printed.push(line.to_owned());
        }
    }
    printed.join("\n") + "\n"
}

#[test]
fn every_script_prints_what_it_says() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/scripts");
    let paths = Vec::from_iter(folder.read_dir().unwrap().map(|file| file.unwrap().path()));
    assert!(!paths.is_empty());
    for path in paths {
        let script = fs::read_to_string(&path).unwrap();
        let printed = replay(&script);
        if std::env::var_os("MILLRACE_BLESS").is_some() {
            fs::write(&path, printed).unwrap();
            continue;
        }
        let same_lines = printed.lines().zip(script.lines()).take_while(|(found, expected)| found == expected).count();
        let place = format!("{}:{}", path.display(), same_lines + 1);
        assert_eq!(printed.lines().nth(same_lines), script.lines().nth(same_lines), "{place}");
    }
}

#[test]
fn an_empty_statement_is_a_mistake() {
    assert!(parse("").unwrap_err().message.contains("found the end"));
}
