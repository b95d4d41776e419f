//! Keeps the gateway's imports pointing down.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom. A module uses only those on its own floor and below.
const FLOORS: [&[&str]; 8] = [
    &["model", "memory", "status", "disk", "net", "access"],
    &["stream", "decode", "vibration", "rules", "sql"],
    &["derive", "tables"],
    &["query", "engine"],
    &["views"],
    EDGES,
    &["config"],
    &["app", "cli", "main", "lib"],
];
/// None of these uses another.
const EDGES: &[&str] = &["http", "mqtt", "modbus", "uplink", "notify"];

fn may_use(user: &str, used: &str) -> bool {
    let floor = |module| FLOORS.iter().position(|floor| floor.contains(&module));
    let floor = |module| floor(module).unwrap_or_else(|| panic!("`{module}` is on no floor: add it to FLOORS"));
    user == used || (floor(used) <= floor(user) && !(EDGES.contains(&user) && EDGES.contains(&used)))
}

/// The modules named after `crate::`, outside comments and unit tests.
fn used_modules(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![usize::from(path.starts_with('{'))]);
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, ',') => starts.push(at + 1),
                _ => {}
            }
        }
        let name = |start: usize| path[start..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next();
        used.extend(starts.into_iter().filter_map(name).filter(|name| !name.is_empty()).map(str::to_owned));
    }
    used
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|end| end == "rs").then_some(path)),
    }
}

#[test]
fn imports_point_down_the_floors() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut seen, mut upward) = (0, Vec::new());
    for file in sources(root.clone()) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let user = name.split(['/', '.']).next().unwrap();
        let used = used_modules(&fs::read_to_string(&file).unwrap());
        seen += used.len();
        upward.extend(used.iter().filter(|used| !may_use(user, used)).map(|used| format!("{name} uses {used}")));
    }
    assert!(seen > 0 && upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_check_sees_grouped_imports_and_neighbouring_edges() {
    assert_eq!(
        used_modules("use crate::{http::{a, b}, net};\n// crate::app\ncrate::cli::main()"),
        ["http", "net", "cli"]
    );
    assert!(may_use("http", "engine") && !may_use("engine", "http") && !may_use("mqtt", "http"));
}
