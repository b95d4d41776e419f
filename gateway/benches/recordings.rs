//! Features, diagnosis and baselines on real recordings, through the code that runs live.
//!
//! `MILLRACE_DATA=FOLDER cargo bench --bench recordings`. The folder holds the sets that
//! `docs/alert/diagnosis.md` describes. It fails if a figure falls short of what the docs promise.

mod plant;

use std::collections::BTreeMap;
use std::f64::consts::{PI, TAU};
use std::path::{Path, PathBuf};

use millrace::model::{BearingFault, Condition, Quality, Samples, Severity, Time};
use plant::Plant;

/// How a rig's records are fed: `factor` times their true speed is stated, or the authors' label if there is none.
#[derive(Clone, Copy)]
enum Feed {
    Steady {
        factor: Option<f64>,
    },
    /// Each second of a record is a burst, an hour after the last.
    Bursts {
        factor: f64,
    },
    /// The record is resampled to a speed that swings by up to 5% a second, which a sensor reports each second.
    Swinging,
}

/// Each with the fewest faults that must be named on CWRU, UESTC and HIT. `None` promises nothing, and is only shown.
const FEEDS: [(&str, Feed, Option<[usize; 3]>); 10] = [
    ("the true speed", Feed::Steady { factor: Some(1.0) }, Some([39, 4, 5])),
    ("the authors' label", Feed::Steady { factor: None }, Some([39, 4, 5])),
    ("stated 3% low", Feed::Steady { factor: Some(0.97) }, Some([35, 4, 5])),
    ("stated 3% high", Feed::Steady { factor: Some(1.03) }, Some([35, 4, 5])),
    ("swinging", Feed::Swinging, Some([0; 3])),
    ("bursts", Feed::Bursts { factor: 1.0 }, Some([0; 3])),
    ("bursts, stated 3% low", Feed::Bursts { factor: 0.97 }, Some([0; 3])),
    ("bursts, stated 6% low", Feed::Bursts { factor: 0.94 }, None),
    ("stated 15% low", Feed::Steady { factor: Some(0.85) }, None),
    ("stated 15% high", Feed::Steady { factor: Some(1.15) }, None),
];
const SWING_SHARE: f64 = 0.05;
const SWING_SECONDS: f64 = TAU;
const CWRU_GEOMETRY: &str = "balls = 9, ball_diameter = 0.3126, pitch_diameter = 1.537";

type Record = BTreeMap<String, String>;

/// Words on the command line choose among the feeds, and among `features`, `ims`, `mafaulda` and `nab`.
fn main() {
    let Some(data) = std::env::var_os("MILLRACE_DATA").map(PathBuf::from) else {
        return println!("recordings: set MILLRACE_DATA to the folder that holds them");
    };
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let mut held = true;
    for (name, feed, least) in FEEDS.into_iter().filter(|(name, ..)| is_chosen(name)) {
        for (index, rig) in ["cwru", "uestc", "hit"].into_iter().enumerate() {
            print!("{rig}, {name}: ");
            let (right, wrong) = seeded_faults(&data.join(rig), feed);
            held &= least.is_none_or(|least| right >= least[index] && wrong == 0);
        }
    }
    held &= !is_chosen("features") || features(&data.join("cwru"));
    held &= !is_chosen("ims") || ims(&data.join("ims"));
    held &= !is_chosen("mafaulda") || mafaulda(&data.join("mafaulda"));
    held &= !is_chosen("nab") || nab(&data.join("nab"));
    assert!(held, "a figure fell short");
}

fn records(path: &Path) -> Vec<Record> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

fn number(record: &Record, column: &str) -> f64 {
    record[column].parse().unwrap()
}

fn bearing_plant(rpm: &str, geometry: &str, running_above: f64) -> Plant {
    let rule = "rule = [{ name = 'bearing', match = 'v', kind = 'bearing' }]";
    Plant::new(&format!(
        "sensor = [{{ match = 'v', rpm = {rpm}, running_above = {running_above}, bearing = {{ {geometry} }} }}]\n{rule}"
    ))
}

fn counts(path: &Path) -> Vec<i32> {
    std::fs::read(path).unwrap().as_chunks().0.iter().map(|&pair| i16::from_le_bytes(pair).into()).collect()
}

/// The alerts that one record raises.
fn play(folder: &Path, record: &Record, feed: Feed) -> Plant {
    let keys = ["balls", "ball_diameter", "pitch_diameter"].map(|key| Some(format!("{key} = {}", record.get(key)?)));
    let geometry = Option::<Vec<_>>::from_iter(keys).map_or(CWRU_GEOMETRY.to_owned(), |keys| keys.join(", "));
    let rpm = number(record, "rpm");
    let stated = match feed {
        Feed::Steady { factor: Some(factor) } | Feed::Bursts { factor } => (rpm * factor).round().to_string(),
        Feed::Steady { factor: None } => record.get("stated_rpm").unwrap_or(&record["rpm"]).clone(),
        Feed::Swinging => "'rpm'".to_owned(),
    };
    // Two of the rigs give no unit, and their levels are tiny.
    let mut plant = bearing_plant(&stated, &geometry, 0.00001);
    let rate_hz = number(record, "rate_hz");
    let scale = number(record, if record.contains_key("scale") { "scale" } else { "scale_g" });
    let mut counts = counts(&folder.join(&record["file"]));
    if matches!(feed, Feed::Swinging) {
        counts = swung(&counts, rate_hz);
        for second in 0..=10 {
            let swing = SWING_SHARE * (TAU * second as f64 / SWING_SECONDS).sin();
            plant.report_speed(Time::from_secs(second), rpm * (1.0 + swing));
        }
    }
    let pace = if matches!(feed, Feed::Bursts { .. }) { 3600 } else { 1 };
    for (block, index) in counts.chunks_exact(rate_hz as usize).zip(0..10) {
        plant.waveform("v", Time::from_secs(index * pace), rate_hz, scale, &Samples::Int(block.to_vec()));
    }
    plant
}

/// The record as if its machine had swung in speed, by interpolation with a tapered sinc.
fn swung(counts: &[i32], rate_hz: f64) -> Vec<i32> {
    const REACH: usize = 4;
    let position = |index: usize| {
        let radians_per_sample = TAU / SWING_SECONDS / rate_hz;
        (REACH + index) as f64 + SWING_SHARE * (1.0 - (radians_per_sample * index as f64).cos()) / radians_per_sample
    };
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    let sample = |at: f64| {
        let first = at as usize + 1 - REACH;
        let near = counts.get(first..first + 2 * REACH)?.iter().zip(first..);
        let weighted = near.map(|(&count, index)| {
            f64::from(count) * sinc(at - index as f64) * sinc((at - index as f64) / REACH as f64)
        });
        Some(weighted.sum::<f64>().round() as i32)
    };
    (0..).map(position).map_while(sample).collect()
}

/// How many faults are named rightly, and how many records get a wrong part or, being healthy, any alert.
fn seeded_faults(folder: &Path, feed: Feed) -> (usize, usize) {
    let mut by_part = BTreeMap::<String, (usize, usize)>::new();
    let mut wrong = Vec::new();
    let mut unnamed = 0;
    for record in records(&folder.join("index.csv")) {
        let truth = BearingFault::ALL.into_iter().find(|fault| fault.in_words().starts_with(&record["fault"]));
        let calls = Vec::from_iter(play(folder, &record, feed).raised.iter().map(|alert| alert.fault));
        if calls.iter().any(|call| truth.is_none() || call.is_some_and(|call| Some(call) != truth)) {
            wrong.push(record["file"].clone());
        }
        if truth.is_some() {
            let (named, records) = by_part.entry(record["fault"].clone()).or_default();
            *named += usize::from(calls.contains(&truth));
            *records += 1;
            unnamed += usize::from(calls.contains(&None));
        }
    }
    let right = by_part.values().map(|(named, _)| named).sum();
    println!("{right} named, {unnamed} without a part, {} wrong {wrong:?}; (named, records): {by_part:?}", wrong.len());
    (right, wrong.len())
}

fn features(folder: &Path) -> bool {
    let mut worst = BTreeMap::from(["rms", "peak", "crest", "kurtosis", "velocity_rms"].map(|name| (name, 0.0f64)));
    for record in records(&folder.join("index.csv")) {
        let rate_hz = number(&record, "rate_hz");
        let samples = Samples::Int(counts(&folder.join(&record["file"]))[..rate_hz as usize].to_vec());
        let features = Plant::new("").waveform("v", Time(0), rate_hz, number(&record, "scale_g"), &samples);
        for (name, error) in &mut worst {
            let first = features.iter().find(|feature| feature.name == format!("v/{name}")).unwrap();
            *error = error.max((first.value / number(&record, name) - 1.0).abs());
        }
    }
    println!("CWRU: greatest relative difference from SciPy: {worst:?}");
    worst.values().all(|&error| error < 1e-3)
}

/// The set has each run's levels and no waveforms, so they stand in for features. Every run is judged by a rule that has
/// learned from the healthy runs, other than itself.
fn mafaulda(folder: &Path) -> bool {
    let runs = records(&folder.join("orders.csv"));
    let is_healthy = |run: &&Record| run["fault"] == "normal";
    let mut by_fault = BTreeMap::<&str, (usize, usize)>::new();
    for run in &runs {
        let mut plant = Plant::new("rule = [{ name = 'rotor', match = 'v', kind = 'unbalance', learn = '90s' }]");
        plant.sensor("v", false);
        let healthy = runs.iter().filter(is_healthy).filter(|other| *other != run);
        let windows = healthy.chain([run]).flat_map(|run| [run; 3]);
        let last_three = 3 * runs.iter().filter(is_healthy).filter(|other| *other != run).count();
        for (index, window) in windows.enumerate() {
            if index == last_three {
                plant.raised.clear();
            }
            for (feature, value) in
                [("v/stated_rpm", 60.0 * number(window, "shaft_hz")), ("v/order_1", number(window, "radial_1x"))]
            {
                let id = plant.sensor(feature, true);
                plant.message(id, Time::from_secs(index as i64), value, Quality::Good);
            }
        }
        let (raised, count) = by_fault.entry(&run["fault"]).or_default();
        *raised += usize::from(plant.raised.iter().any(|alert| alert.condition == Condition::Unbalance));
        *count += 1;
    }
    println!("MaFaulDa: (alerts, runs) of the unbalance rule: {by_fault:?}");
    by_fault["normal"].0 == 0
}

fn ims(folder: &Path) -> bool {
    let times = std::fs::read_to_string(folder.join("times.txt")).unwrap();
    let times: Vec<Time> = times.lines().map(|line| line.parse().unwrap()).collect();
    let [failing, surviving] = ["bearing1.i16", "bearing3.i16"].map(|file| {
        let geometry = "balls = 16, ball_diameter = 0.331, pitch_diameter = 2.815, contact_angle = 15.17";
        let mut plant = bearing_plant("2000", geometry, 0.01);
        let counts = counts(&folder.join(file));
        // The last snapshot, of the stopped rig, is given a few more times, which is enough to raise an alert.
        let end = times[times.len() - 1];
        let stopped = (1..6).map(|second| (Time(end.0 + second * Time::SECOND_NS), &counts[counts.len() - 20_480..]));
        for (time, snapshot) in times.iter().copied().zip(counts.chunks(20_480)).chain(stopped) {
            plant.waveform("v", time, 20_480.0, 0.001, &Samples::Int(snapshot.to_vec()));
        }
        plant.raised
    });
    let hours_ahead = |time: Time| times[times.len() - 1].since(time).as_secs_f64() / 3600.0;
    for alert in &failing {
        let at = alert.evidence.as_ref().map_or(alert.raised_at, |evidence| evidence.time);
        println!("IMS: {:.1} hours ahead, {:?}: {}", hours_ahead(at), alert.severity, alert.message);
    }
    let hours = hours_ahead(failing.first().expect("the failing bearing raises an alert").raised_at);
    let ends_critical = failing.last().is_some_and(|alert| alert.severity == Severity::Critical);
    println!("IMS: {} alerts on the surviving bearing", surviving.len());
    hours >= 66.0
        && ends_critical
        && failing.iter().all(|alert| alert.fault == Some(BearingFault::OuterRace))
        && surviving.is_empty()
}

/// Every raise counts, as if each alert were acknowledged at once. The rule has its defaults.
fn nab(folder: &Path) -> bool {
    let time = |text: &str| format!("{text}Z").parse::<Time>().unwrap();
    let labels = std::fs::read(folder.join("windows.json")).unwrap();
    let mut held = true;
    for (file, windows) in serde_json::from_slice::<BTreeMap<String, Vec<[String; 2]>>>(&labels).unwrap() {
        let mut plant = Plant::new("rule = [{ name = 'odd', match = 't', kind = 'baseline' }]");
        let mut raises = Vec::new();
        for row in csv::Reader::from_path(folder.join(&file)).unwrap().deserialize() {
            let (at, value): (String, f64) = row.unwrap();
            let id = plant.sensor("t", false);
            plant.message(id, time(&at), value, Quality::Good);
            raises.extend(plant.raised.drain(..).map(|_| time(&at)));
        }
        let windows: Vec<_> = windows.iter().map(|[from, to]| time(from)..=time(to)).collect();
        let hit = windows.iter().filter(|window| raises.iter().any(|at| window.contains(at))).count();
        let false_alerts = raises.iter().filter(|at| !windows.iter().any(|window| window.contains(at))).count();
        println!("NAB {file}: {hit} of {} windows, {false_alerts} false alerts", windows.len());
        held &= !file.starts_with("machine") || (hit >= 3 && false_alerts <= 5);
    }
    held
}
