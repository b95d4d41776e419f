mod mutation;
mod panics;
mod properties;
mod scripts;
mod sparkplug;

use millrace_model::settings::Problems;

use super::*;

/// 2026-12-01T00:00:00Z.
const NOW: Time = Time::from_secs(1_796_083_200);

/// The `[mqtt]` section of a config, as far as decoding reads it.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Section {
    map: Vec<MapSettings>,
    ignore: Vec<String>,
}

/// The decoder for a config, or its problems.
fn decoder(config: &str) -> Result<Decoder, Vec<String>> {
    let mut file: std::collections::HashMap<String, Section> =
        toml::from_str(config).map_err(|why| vec![why.message().to_owned()])?;
    let section = file.remove("mqtt").unwrap_or_default();
    let mut problems = Problems::default();
    section.map.iter().for_each(|map| map.check(&mut problems));
    match problems.is_empty() {
        true => Ok(Decoder::new(&section.map, &section.ignore)),
        false => Err(problems.0.iter().map(|problem| format!("{}: {}", problem.key, problem.message)).collect()),
    }
}

fn publish(decoder: &Decoder, message: Message<'_>) -> Vec<String> {
    let mut batch = Batch::new();
    let outcome = decoder.decode(message, &mut batch);
    assert_eq!(outcome.rejection.is_some(), batch.receipt.rejected > 0);
    describe(&batch).chain(outcome.replies.iter().map(|(topic, _)| format!("reply on {topic}"))).collect()
}
