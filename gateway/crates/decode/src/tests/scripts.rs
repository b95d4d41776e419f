//! Runs the files in `scripts/`. In a script, `>` starts a command, `|` gives a line of its input, `#` is a comment,
//! and every other line is what the command must print. In the input, `\xNN` is a byte.
//!
//! Commands: `config`, `map` (the keys of one map), `example NAME` (a file of config/examples), `now TIME`,
//! `publish TOPIC`, `replay TOPIC`, `sample TOPIC FILE`, `post [SENSOR]`, `history`, `write [PRECISION]`,
//! `csv [KEY=VALUE…]`, `times [KEY=VALUE…]`, and as `millrace import` reads a file, `import FORMAT [KEY=VALUE…]`.
//!
//! With `MILLRACE_BLESS=1`, a script is rewritten with what was printed; read the difference before committing it.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::*;

fn folder(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn example(name: &str) -> Vec<u8> {
    std::fs::read(folder("../../../config/examples").join(name)).unwrap()
}

pub fn scripts() -> Vec<(PathBuf, String)> {
    let mut paths: Vec<_> = folder("src/tests/scripts").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

pub struct Step<'a> {
    pub command: &'a str,
    pub argument: &'a str,
    pub input: Vec<u8>,
    /// The command and its input as written, and the comments and empty lines after its output.
    before: String,
    after: String,
}

pub fn steps(script: &str) -> Vec<Step<'_>> {
    let mut steps =
        vec![Step { command: "", argument: "", input: Vec::new(), before: String::new(), after: String::new() }];
    for line in script.lines() {
        if let Some(command) = line.strip_prefix("> ") {
            let (command, argument) = command.split_once(' ').unwrap_or((command, ""));
            steps.push(Step {
                command,
                argument,
                input: Vec::new(),
                before: format!("{line}\n"),
                after: String::new(),
            });
        }
        let step = steps.last_mut().unwrap();
        if let Some(input) = line.strip_prefix('|') {
            step.input.extend(step.before.contains("\n|").then_some(b'\n'));
            let mut parts = input.strip_prefix(' ').unwrap_or(input).split("\\x");
            step.input.extend(parts.next().unwrap().bytes());
            parts.for_each(|part| {
                step.input.extend(hex::decode(&part[..2]).unwrap().into_iter().chain(part[2..].bytes()))
            });
            step.before += &format!("{line}\n");
        } else if line.is_empty() || line.starts_with('#') {
            step.after += &format!("{line}\n");
        }
    }
    steps
}

fn csv_options(settings: &str) -> csv::Options {
    let mut options = csv::Options { now: Some(NOW), ..csv::Options::default() };
    let mut recording = recording::Recording::default();
    for (key, value) in settings.split_whitespace().map(|setting| setting.split_once('=').unwrap()) {
        match key {
            "sensor" => options.sensor = value.to_owned(),
            "timezone" => options.style.zone = Some(value.parse().unwrap()),
            "date_order" => options.style.date_order = Some(ValueEnum::from_str(value, false).unwrap()),
            "time_unit" => options.style.epoch_unit = Some(value.parse().unwrap()),
            "time_format" => options.style.format = Some(value.to_owned()),
            "decimal" => options.decimal = Some(ValueEnum::from_str(value, false).unwrap()),
            "delimiter" => options.delimiter = Some(value.parse().unwrap()),
            "encoding" => options.encoding = Some(text::encoding(value).unwrap()),
            "header_row" => options.choices.header_row = value.parse().ok(),
            "time_column" => options.choices.time_column.push(value.to_owned()),
            "name_column" => options.choices.name_column.push(value.to_owned()),
            "value_column" => options.choices.value_column.push(value.to_owned()),
            "quality_column" => options.choices.quality_column = Some(value.to_owned()),
            "good_quality" => options.choices.good_quality.push(value.to_owned()),
            "rate" => recording.rate_hz = value.parse().ok(),
            "start" => recording.start = value.parse().ok(),
            _ => panic!("no such option: {key}"),
        }
    }
    recording.sensor = Some(options.sensor.clone()).filter(|sensor| !sensor.is_empty());
    csv::Options { recording: Some(recording), ..options }
}

/// What a file gives, row by row, and then why it was refused, if it was.
pub fn import(format: &str, options: csv::Options, file: &[u8]) -> Vec<String> {
    let mut lines = Vec::new();
    let outcome = super::mutation::targets::import(format, options, file, &mut |_, batch| {
        lines.extend(describe(batch));
        std::ops::ControlFlow::Continue(())
    });
    lines.extend(outcome.err().map(|why| format!("refused: {why}")));
    lines
}

pub struct Session {
    decoder: Decoder,
    now: Time,
}

impl Session {
    pub fn new() -> Session {
        Session { decoder: Decoder::default(), now: NOW }
    }

    fn configure(&mut self, config: &str) -> Vec<String> {
        decoder(config).map(|decoder| self.decoder = decoder).err().unwrap_or_default()
    }

    pub fn run(&mut self, command: &str, argument: &str, input: &[u8]) -> Vec<String> {
        let mut batch = Batch::new();
        let given = Some(argument).filter(|a| !a.is_empty());
        let text = String::from_utf8_lossy(input);
        let message = Message { topic: argument, payload: input, replayed: command == "replay", now: self.now };
        match command {
            "" => {}
            "now" => self.now = argument.parse().unwrap(),
            "config" => return self.configure(&text),
            "map" => return self.configure(&format!("[[mqtt.map]]\n{text}")),
            "example" => return self.configure(&String::from_utf8(example(&format!("{argument}.toml"))).unwrap()),
            "publish" | "replay" => return publish(&self.decoder, message),
            "sample" => {
                let (topic, file) = argument.split_once(' ').unwrap();
                return publish(&self.decoder, Message { topic, payload: &example(file), ..message });
            }
            "import" => {
                let (format, settings) = argument.split_once(' ').unwrap_or((argument, ""));
                return import(format, csv_options(settings), input);
            }
            "times" => {
                let style = csv_options(argument).style;
                return text.lines().map(|line| format!("{:?}", style.read(line))).collect();
            }
            "post" => drop(default_mapping(input, given, &mut batch)),
            "history" => drop(backfill(input, given, self.now, &mut batch)),
            "write" => drop(line_protocol(input, given.map(|unit| unit.parse().unwrap()), &mut batch)),
            "csv" => drop(csv_table(input, csv_options(argument), self.now, &mut batch)),
            _ => panic!("no such command: {command}"),
        }
        describe(&batch).collect()
    }
}

#[test]
fn every_script_prints_what_it_says() {
    let mut checked = 0;
    for (path, script) in scripts() {
        let mut session = Session::new();
        let mut printed = String::new();
        for step in steps(&script) {
            let output = session.run(step.command, step.argument, &step.input);
            printed += &(step.before + &String::from_iter(output.iter().map(|line| format!("{line}\n"))) + &step.after);
            checked += output.len();
        }
        if std::env::var_os("MILLRACE_BLESS").is_some() {
            std::fs::write(&path, printed).unwrap();
            continue;
        }
        for (number, (found, expected)) in (1..).zip(printed.lines().zip(script.lines())) {
            assert_eq!(found, expected, "{}:{number}", path.display());
        }
        assert_eq!(printed.lines().count(), script.lines().count(), "{}", path.display());
    }
    assert!(checked > 0);
}
