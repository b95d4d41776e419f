//! Keeps the manual's samples, links and source paths true.

use std::fs;
use std::path::{Path, PathBuf};

use millrace::config::{Config, Overrides};
use millrace_sim::plant::Site;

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
        Site::parse(sample).err().map(|error| error.to_string())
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

/// The lines of a page that are outside its code blocks, in which `#` starts a comment and not a heading.
fn prose(page: &str) -> Vec<&str> {
    page.split("\n```").step_by(2).flat_map(str::lines).collect()
}

/// The anchors of a page's headings, as GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let kept = |character: &char| character.is_alphanumeric() || "-_ ".contains(*character);
    let anchor =
        |heading: &str| String::from_iter(heading.chars().filter(kept)).trim().to_lowercase().replace(' ', "-");
    prose(page).into_iter().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The targets of a page's links and images, other than those on the web.
fn links(page: &str) -> Vec<&str> {
    let targets = page.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.contains("://")).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert_eq!(anchors("# One\n```sh\n# a comment\n```\n## Two: `[http]`\n"), ["one", "two-http"]);
    let (mut seen, mut broken) = (0, Vec::new());
    for (path, text) in pages() {
        for link in links(&text) {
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

#[test]
fn the_table_of_contents_lists_every_page() {
    let docs = root().join("docs");
    let contents = fs::read_to_string(docs.join("README.md")).unwrap();
    let listed: Vec<PathBuf> = links(&contents).into_iter().map(|link| docs.join(link)).collect();
    let mut unlisted = markdown_files(&docs);
    unlisted.retain(|page| *page != docs.join("README.md") && !listed.contains(page));
    assert!(unlisted.is_empty(), "{unlisted:#?}");
}

/// Whether a word names a file or folder of the repository, rather than a sensor, a route or something that is built.
fn is_source_path(word: &str) -> bool {
    const TOP_FOLDERS: [&str; 7] = [".ci", "config", "docs", "firmware-shim", "gateway", "sensor-sim", "tests"];
    let Some((first, rest)) = word.split_once('/') else { return false };
    // A link that leaves its folder is relative to its page, and has its own test.
    // One with NAME in it is a pattern, such as a route.
    if first == ".." || rest.contains("/target/") || rest.contains("NAME") {
        return false;
    }
    TOP_FOLDERS.contains(&first) || rest.starts_with("src/") || rest.ends_with(".rs")
}

/// The source paths that a page names, in its prose and in its commands.
fn source_paths(page: &str) -> Vec<&str> {
    let is_separator = |character: char| character.is_whitespace() || "`'\"()[],;:#".contains(character);
    let words = page.split(is_separator).map(|word| word.trim_end_matches('.'));
    words.filter(|word| is_source_path(word)).collect()
}

/// A path starts at the repository's root, or with the name of a crate in `gateway/crates`.
#[test]
fn every_source_path_exists() {
    let sample = "`tests/bench/run sql` reads `pump-7/temp` in [`store/src/lib.rs`](../a.rs), not in gateway/web.";
    assert_eq!(source_paths(sample), ["tests/bench/run", "store/src/lib.rs", "gateway/web"]);
    let starts = [root(), root().join("gateway/crates")];
    let (mut seen, mut missing) = (0, Vec::new());
    for (page, text) in pages() {
        for path in source_paths(&text) {
            if !starts.iter().any(|start| start.join(path).exists()) {
                missing.push(format!("{}: {path}", page.display()));
            }
            seen += 1;
        }
    }
    assert!(seen > 0 && missing.is_empty(), "{missing:#?}");
}
