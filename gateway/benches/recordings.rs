//! Features, diagnosis and baselines on real recordings, through the code that runs live.
//!
//! `MILLRACE_DATA=FOLDER cargo bench --bench recordings`. The folder holds `cwru/`, `ims/` and `nab/`, as
//! `docs/alert/vibration.md` describes. It fails if a figure falls short of what the docs promise.

mod plant;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use millrace::model::{Alert, BearingFault, Quality, Samples, Time};
use plant::Plant;

fn main() {
    let Some(data) = std::env::var_os("MILLRACE_DATA").map(PathBuf::from) else {
        return println!("recordings: set MILLRACE_DATA to the folder that holds them");
    };
    let held = [cwru(&data.join("cwru")), ims(&data.join("ims")), nab(&data.join("nab"))];
    assert_eq!(held, [true; 3], "a figure fell short");
}

fn bearing_plant(rpm: &str, geometry: &str) -> Plant {
    let rule = "rule = [{ name = 'bearing', match = 'v', kind = 'bearing' }]";
    Plant::new(&format!("sensor = [{{ match = 'v', rpm = {rpm}, bearing = {{ {geometry} }} }}]\n{rule}"))
}

fn counts(path: &Path) -> Vec<i32> {
    std::fs::read(path).unwrap().as_chunks().0.iter().map(|&pair| i16::from_le_bytes(pair).into()).collect()
}

fn cwru(folder: &Path) -> bool {
    let mut by_part = BTreeMap::<String, (u32, u32)>::new();
    let mut wrong = 0;
    let mut worst = BTreeMap::from(["rms", "peak", "crest", "kurtosis", "velocity_rms"].map(|name| (name, 0.0f64)));
    for record in csv::Reader::from_path(folder.join("index.csv")).unwrap().deserialize() {
        let record: BTreeMap<String, String> = record.unwrap();
        let number = |column: &str| record[column].parse::<f64>().unwrap();
        let mut plant = bearing_plant(&record["rpm"], "balls = 9, ball_diameter = 0.3126, pitch_diameter = 1.537");
        let samples = Samples::Int(counts(&folder.join(&record["file"])));
        let features = plant.waveform("v", Time(0), number("rate_hz"), number("scale_g"), &samples);
        for (name, error) in &mut worst {
            let first = features.iter().find(|feature| feature.name == format!("v/{name}")).unwrap();
            *error = error.max((first.value / number(name) - 1.0).abs());
        }
        let is_right = |alert: &&Alert| alert.fault.is_some_and(|it| it.in_words().starts_with(&record["fault"]));
        let (named, records) = by_part.entry(record["fault"].clone()).or_default();
        *named = *named + u32::from(plant.raised.iter().any(|it| is_right(&it)));
        *records = *records + 1;
        wrong += plant.raised.iter().filter(|alert| !is_right(alert)).count();
    }
    let right: u32 = by_part.values().map(|(named, _)| named).sum();
    println!("CWRU: {right} named, {wrong} wrongly; (named, records) by part: {by_part:?}");
    println!("CWRU: greatest relative difference from SciPy: {worst:?}");
    right >= 37 && wrong == 0 && worst.values().all(|&error| error < 1e-3)
}

fn ims(folder: &Path) -> bool {
    let times = std::fs::read_to_string(folder.join("times.txt")).unwrap();
    let times: Vec<Time> = times.lines().map(|line| line.parse().unwrap()).collect();
    let [failing, surviving] = ["bearing1.i16", "bearing3.i16"].map(|file| {
        let geometry = "balls = 16, ball_diameter = 0.331, pitch_diameter = 2.815, contact_angle = 15.17";
        let mut plant = bearing_plant("2000", geometry);
        let counts = counts(&folder.join(file));
        // The last snapshot, of the stopped rig, is given a few more times, which is enough to raise an alert.
        let end = times[times.len() - 1];
        let stopped = (1..6).map(|second| (Time(end.0 + second * Time::SECOND_NS), &counts[counts.len() - 20_480..]));
        for (time, snapshot) in times.iter().copied().zip(counts.chunks(20_480)).chain(stopped) {
            plant.waveform("v", time, 20_480.0, 0.001, &Samples::Int(snapshot.to_vec()));
        }
        plant.raised
    });
    let first = failing.first().expect("the failing bearing raises an alert");
    let hours = times[times.len() - 1].since(first.raised_at).as_secs_f64() / 3600.0;
    println!("IMS: {:?} at {}, {hours:.1} hours ahead; raised {} times", first.message, first.raised_at, failing.len());
    println!("IMS: {} alerts on the surviving bearing", surviving.len());
    hours >= 66.0 && failing.iter().all(|alert| alert.fault == Some(BearingFault::OuterRace)) && surviving.is_empty()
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
