//! Keeps the manual's samples and links true.

use std::fs;
use std::path::{Path, PathBuf};

use millrace::config::{Config, Overrides};
use millrace_sim::plant::Scenario;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The Markdown files in `folder` and in every folder below it.
fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(markdown_files(&path));
        } else if path.extension().is_some_and(|end| end == "md") {
            files.push(path);
        }
    }
    files
}

/// The README and every page under `docs`, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let mut paths = markdown_files(&root().join("docs"));
    paths.push(root().join("README.md"));
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The reader brings the variables and the certificates, so those are all that a sample may lack.
fn mistakes(sample: &str) -> Vec<String> {
    let report = if sample.contains("[[machine]]") {
        Scenario::parse(sample).err().map(|error| error.to_string())
    } else {
        Config::from_text(&sample.replace("${", "{"), &Overrides::default()).err().map(|error| error.to_string())
    };
    let report = report.unwrap_or_default();
    let mistakes = report.split("\n\n").filter(|error| !error.is_empty() && !error.contains("tls: cannot read "));
    mistakes.map(str::to_owned).collect()
}

#[test]
fn every_config_and_scenario_is_valid() {
    assert_eq!(mistakes("[http]\ntls = { cert = 'a.crt', key = 'a.key' }\nlisen = '[::1]:80'").len(), 1);
    let mut seen = 0;
    for (path, text) in pages() {
        for sample in text.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
            let found = mistakes(sample);
            assert!(found.is_empty(), "{}:\n{}", path.display(), found.join("\n"));
            seen += 1;
        }
    }
    assert!(seen > 10);
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let kept = |character: &char| character.is_alphanumeric() || "-_ ".contains(*character);
    let anchor =
        |heading: &str| String::from_iter(heading.chars().filter(kept)).trim().to_lowercase().replace(' ', "-");
    page.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (mut seen, mut broken) = (0, Vec::new());
    for (path, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_heading = || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|known| known == heading);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", path.display()));
            }
            seen += 1;
        }
    }
    assert!(seen > 0 && broken.is_empty(), "{broken:#?}");
}
