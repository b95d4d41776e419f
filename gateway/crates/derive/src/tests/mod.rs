//! Behaviour as scripts. A file in `scripts/` is a config, a line `---`, and commands, each followed by what it must
//! cause, on lines that start with `>`. [`bench::Bench::run`] lists the commands.

mod anomaly;
mod bench;
mod crowds;
mod life;
mod signals;
mod speeds;

use std::collections::BTreeMap;
use std::path::Path;

use millrace_model::settings::Problems;
use serde::Deserialize;

use super::{Plant, SensorSettings, Settings};
use crate::rules::RuleSettings;
use crate::vibration::BearingSettings;

fn settings(config: &str) -> Settings {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Entries {
        rule: Vec<RuleSettings>,
        sensor: Vec<SensorSettings>,
        bearing: BTreeMap<String, BearingSettings>,
    }
    let entries: Entries = toml::from_str(config).unwrap();
    Settings { rules: entries.rule, sensors: entries.sensor, bearings: entries.bearing, ..Settings::default() }
}

fn problems(settings: &Settings) -> Vec<String> {
    let mut problems = Problems::default();
    settings.check(&mut problems);
    problems.0.into_iter().map(|problem| format!("{}: {}", problem.key, problem.message)).collect()
}

#[test]
fn every_script_gives_what_it_says() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/scripts");
    let mut scripts = 0;
    let mut wrong = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let (config, script) = text.split_once("\n---\n").unwrap();
        let mut bench = bench::Bench::new(config);
        let mut lines = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
        while let Some(command) = lines.next() {
            let expected = std::iter::from_fn(|| lines.next_if(|line| line.starts_with("> ")));
            let expected = Vec::from_iter(expected.map(|line| &line[2..]));
            let got = bench.run(command);
            if got != expected {
                let name = path.file_name().unwrap().display();
                wrong.push(format!("{name}: `{command}`\n  gave     {got:?}\n  expected {expected:?}"));
            }
        }
        scripts += 1;
    }
    assert!(scripts > 0 && wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn a_wrong_rule_is_refused_by_its_key() {
    for (keys, expected) in [
        ("kind = 'threshold'", "rule.0.kind: a rule of kind threshold needs `above`, `below` or both"),
        ("kind = 'threshold', above = 1, below = 2", "rule.0.below: "),
        ("kind = 'threshold', above = nan", "rule.0.above: `above` must be a finite number"),
        ("kind = 'threshold', above = 1, deadband = -1", "rule.0.deadband: "),
        ("kind = 'threshold', above = 1, sigma = 3", "rule.0.sigma: a rule of kind threshold takes no `sigma`"),
        ("kind = 'stale'", "rule.0.kind: a rule of kind stale needs `after`"),
        ("kind = 'flatline', after = '0s'", "rule.0.after: "),
        ("kind = 'iso20816', group = 3, support = 'rigid'", "rule.0.group: "),
        ("kind = 'baseline', sigma = 0", "rule.0.sigma: "),
        ("kind = 'baseline', learn = '2d', memory = '1d'", "rule.0.memory: "),
        ("kind = 'bearing', while = { sensor = '{machine/rpm' }", "rule.0.while.sensor: "),
        ("kind = 'bearing', while = { sensor = '*/rpm' }", "rule.0.while.sensor: "),
        ("kind = 'bearing', while = { sensor = 'rpm', above = 2, below = 1 }", "rule.0.while.below: "),
        ("kind = 'bearing', while = [{ sensor = 'a' }, { sensor = '*' }]", "rule.0.while.1.sensor: "),
        ("kind = 'bearing', when_gated = 'clear'", "rule.0.when_gated: "),
        ("kind = 'threshold', above = 9, critical = { above = 8 }", "rule.0.critical.above: "),
        ("kind = 'threshold', below = 1, critical = { below = 2 }", "rule.0.critical.below: "),
        ("kind = 'threshold', above = 9, overrides = [{ above = 8 }]", "rule.0.overrides.0: an override needs `match`"),
        ("kind = 'threshold', above = 9, overrides = [{ match = 'a', below = 10 }]", "rule.0.overrides.0.below: "),
        ("kind = 'bearing', message = '{{vaule}}'", "rule.0.message: `message` has no field \"vaule\"; did you mean"),
        ("kind = 'bearing', message = '{{value'", "rule.0.message: "),
        ("kind = 'state'", "rule.0.kind: a rule of kind state needs `equals`"),
        ("kind = 'state', equals = []", "rule.0.equals: "),
        ("kind = 'source', while = { sensor = 'a' }", "rule.0.while: "),
        ("kind = 'bearing' }, { name = 'r', match = 'b', kind = 'bearing'", "rule.1.name: two rules are named \"r\""),
    ] {
        let found = problems(&settings(&format!("rule = [{{ name = 'r', match = 'a', {keys} }}]")));
        assert!(found.len() == 1 && found[0].starts_with(expected), "{keys}: {found:?}");
    }
}

#[test]
fn what_can_match_nothing_is_warned_of() {
    let sensors = "sensor = [{ match = 'p/state', states = { 4 = 'tripped' }, tags = { line = '1' } },
        { match = '*/lot', type = 'text' }]";
    let plant = Plant {
        sensors: ["p/state", "p/rpm", "p/lot"].map(String::from).into(),
        tags: Vec::new(),
        sources: vec!["p".into()],
    };
    let stale = "kind = 'stale', after = '1s'";
    for (keys, expected) in [
        (
            format!("match = 'p/*', {stale}, while = {{ sensor = '{{machine}}/rpm' }}, message = '{{{{tags.line}}}}'"),
            "",
        ),
        ("match = '*/state', kind = 'state', equals = ['tripped', 7]".to_owned(), ""),
        (format!("match = 'q/*', {stale}"), "rule.0.match"),
        ("match = 'p', kind = 'source'".to_owned(), ""),
        ("match = 'p/*', kind = 'source'".to_owned(), "rule.0.match"),
        (format!("match = '+/rpm', {stale}"), "rule.0.match"),
        (format!("match = 'p/*', {stale}, exclude = '*'"), "rule.0.exclude"),
        (format!("match = '*/rpm', {stale}, exclude = ['*/lot']"), "rule.0.exclude.0"),
        (
            format!("match = 'p/*', {stale}, overrides = [{{ match = 'q/a', after = '2s' }}]"),
            "rule.0.overrides.0.match",
        ),
        (format!("match = 'p/*', {stale}, while = {{ sensor = '{{lime}}/rpm' }}"), "rule.0.while.sensor"),
        (format!("match = 'p/*', {stale}, while = [{{ sensor = '{{machine}}/speed' }}]"), "rule.0.while.0.sensor"),
        (format!("match = 'p/*', {stale}, message = '{{{{tags.hall}}}}'"), "rule.0.message"),
        ("match = '*/state', kind = 'state', equals = ['triped']".to_owned(), "rule.0.equals.0"),
        ("match = 'p/lot', kind = 'threshold', above = 1".to_owned(), "rule.0.kind"),
    ] {
        let mut warnings = Problems::default();
        settings(&format!("{sensors}\nrule = [{{ name = 'r', {keys} }}]")).warn(&plant, &mut warnings);
        assert_eq!(String::from_iter(warnings.0.iter().map(|warning| &*warning.key)), expected, "{keys}");
    }
}

#[test]
fn a_wrong_sensor_entry_is_refused_by_its_key() {
    let iso = "rule = [{ name = 'r', match = 'a', kind = 'iso20816', group = 1, support = 'rigid' }]";
    for (keys, expected) in [
        ("unit = 'g'", "rule.0.match: \"a\" cannot be judged: its unit is \"g\""),
        ("rpm = 0", "sensor.0.rpm: "),
        ("rpm = '*'", "sensor.0.rpm: "),
        ("window = '1ms'", "sensor.0.window: "),
        ("bearing = { balls = 9, ball_diameter = 40, pitch_diameter = 8 }", "sensor.0.bearing.ball_diameter: "),
        ("rpm = '{machine/rpm'", "sensor.0.rpm: "),
        ("bearing = '6205'", "sensor.0.bearing: no [bearing.NAME] is named \"6205\""),
        ("bearing = { balls = 9, bpfo = 3.585 }", "sensor.0.bearing: give either"),
        ("bearing = { bpfo = 5.415, bpfi = 3.585, bsf = 2.357 }", "sensor.0.bearing.bpfo: bpfo is above bpfi"),
        ("bearing = { bpfo = 3.585, bpfi = 5.415, bsf = 4.714 }", "sensor.0.bearing.bsf: bsf is faster"),
        ("bearing = { bpfo = 107, bpfi = 162, bsf = 70.6, ftf = 11.9 }", "sensor.0.bearing.ftf: ftf is a multiple"),
        ("bands = [{ name = 'rms', hz = [1, 2] }]", "sensor.0.bands.0.name: the waveform has another feature"),
        ("bands = [{ name = 'a', hz = [1, 2], orders = [1, 2] }]", "sensor.0.bands.0: a band needs either"),
        ("bands = [{ name = 'a', orders = [2, 1] }]", "sensor.0.bands.0.orders: "),
        ("envelope_band_hz = [500, 100]", "sensor.0.envelope_band_hz: "),
        ("keep = { every = '1s', for = '2s' }", "sensor.0.keep: "),
    ] {
        let found = problems(&settings(&format!("{iso}\nsensor = [{{ match = 'a', {keys} }}]")));
        assert!(found.len() == 1 && found[0].starts_with(expected), "{keys}: {found:?}");
    }
}
