//! Changing a fragment: it is checked with the rest, then stored, and only then put in force.

use millrace_http::{ApiError, FragmentChange, FragmentChanged};
use millrace_model::{ConfigFragment, quote};
use millrace_status::{SourceKind, State};
use millrace_store::query::Recorded;
use tokio::task::spawn_blocking;

use super::Gateway;
use crate::config::{Assembly, Plugged};

const NAME_BYTES_MAX: usize = 64;
/// The store's limit on one fragment. A larger one is refused before the work of reading it.
const TEXT_BYTES_MAX: usize = 256 << 10;

impl Gateway {
    /// After an error, nothing has changed.
    pub async fn change_fragment(&mut self, change: FragmentChange) -> Result<FragmentChanged, ApiError> {
        // Storing can fail after its event has reached the disk, so the store is asked what there is.
        let (known, reader) = (self.in_force.get(), self.engine.outlet().reader());
        let planning = spawn_blocking(move || {
            let in_force = Assembly::new(known.files.clone(), reader.fragments()?);
            plan(&in_force, &change).map(|planned| (planned, change))
        });
        let ((mut assembly, warnings), FragmentChange { name, toml, author, dry_run, .. }) = planning.await??;
        let offset = match toml {
            _ if dry_run => return Ok(FragmentChanged { offset: None, warnings }),
            Some(toml) => self.engine.put_fragment(ConfigFragment { name: name.clone(), toml, note: author }).await?,
            None => self.engine.delete_fragment(&name, author).await?,
        };
        if let Some((stored, _)) = assembly.outcomes.iter_mut().find(|(stored, _)| stored.record.name == name) {
            stored.offset = offset;
        }
        self.put_in_force(assembly).await;
        Ok(FragmentChanged { offset: Some(offset), warnings })
    }

    /// Each is a source that is down, so a `source` rule tells somebody that its devices and rules are not running.
    pub(super) fn report_disabled_fragments(&mut self) {
        let in_force = self.in_force.get();
        let earlier = std::mem::take(&mut self.disabled_fragments);
        for (name, report) in in_force.disabled() {
            tracing::error!("the fragment {} is disabled:\n{report}", quote(name));
            let name = format!("config/{name}");
            let source = self.status.source(SourceKind::Fragment, &name);
            let first_line = report.lines().next().unwrap_or_default();
            source.error(format!("the fragment is disabled: {}", first_line.trim_start_matches("error: ")));
            source.set_state(State::Down);
            self.disabled_fragments.push((name, source));
        }
        for (name, source) in earlier {
            if self.disabled_fragments.iter().all(|(still, _)| *still != name) {
                source.set_state(State::Up);
                self.status.remove(SourceKind::Fragment, &name);
            }
        }
    }
}

/// The config after the change, and the warnings that the change brings.
fn plan(in_force: &Assembly, change: &FragmentChange) -> Result<(Assembly, Vec<String>), ApiError> {
    let name = &change.name;
    let stored = in_force.outcomes.iter().find(|(stored, _)| stored.record.name == *name);
    let offset = stored.map_or(0, |(stored, _)| stored.offset);
    match change.replaces {
        _ if stored.is_none() && change.toml.is_none() => {
            return Err(ApiError::not_found(format!("there is no fragment {}", quote(name))));
        }
        Some(0) if offset != 0 => {
            return Err(ApiError::conflict(format!("there is a fragment {} already", quote(name))));
        }
        Some(expected) if expected != offset => {
            return Err(ApiError::conflict(format!("the fragment {} has changed since it was read", quote(name))));
        }
        _ => {}
    }

    let mut assembly = in_force.without(name);
    if let Some(toml) = &change.toml {
        check_name_and_size(name, toml)?;
        assembly.try_adding(name, toml, Plugged::Now).map_err(ApiError::bad_config)?;
        let mut fragments = assembly.fragments();
        let record = ConfigFragment { name: name.clone(), toml: toml.clone(), note: change.author.clone() };
        fragments.push(Recorded { offset, record });
        assembly = Assembly::new(assembly.files, fragments);
        // It has passed as the last fragment. In its place by name it must pass too, and fail no other.
        let was_enabled = |other: &str| other == name || in_force.disabled().all(|(disabled, _)| disabled != other);
        if let Some((other, report)) = assembly.disabled().find(|(other, _)| was_enabled(other)) {
            return Err(ApiError::bad_config(format!("it would disable the fragment {}\n{report}", quote(other))));
        }
    }
    let known = in_force.config.warnings();
    let mut warnings = assembly.config.warnings();
    warnings.retain(|warning| !known.contains(warning));
    Ok((assembly, warnings))
}

fn check_name_and_size(name: &str, toml: &str) -> Result<(), ApiError> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
    if !is_plain || name.len() > NAME_BYTES_MAX || name.starts_with('.') {
        let rule = format!("up to {NAME_BYTES_MAX} bytes of letters, digits, `-`, `_` and `.`, and starts with no `.`");
        return Err(ApiError::bad_config(format!("a fragment's name has {rule}")));
    }
    if toml.len() > TEXT_BYTES_MAX {
        return Err(ApiError::bad_config("one fragment may take 256KiB"));
    }
    Ok(())
}
