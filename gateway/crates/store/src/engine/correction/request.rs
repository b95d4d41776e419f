//! What a correction asks for, checked without reading anything.

use millrace_model::{Pattern, Span, check_name, quote};

use crate::engine::EditError;
use crate::stream::Effect;
use crate::tables::Correction;

/// A pattern has no use for more.
const PATTERN_BYTES_MAX: usize = 512;

fn invalid<T>(message: impl Into<String>) -> Result<T, EditError> {
    Err(EditError::Invalid(message.into()))
}

impl Correction {
    pub(super) fn span(&self) -> Span {
        Span::between(self.from, self.to)
    }

    /// Whether the old names go.
    pub(in crate::engine) fn renames_all(&self) -> bool {
        self.rename.is_some() && self.from.is_none() && self.to.is_none()
    }

    /// Unless it is a rename.
    pub(super) fn effect_in_place(&self) -> Effect {
        match (self.scale, self.bias) {
            (None, None) => Effect::Withdraw,
            (scale, bias) => Effect::Rescale { scale: scale.unwrap_or(1.0), bias: bias.unwrap_or(0.0) },
        }
    }

    pub(super) fn check(&self) -> Result<(), EditError> {
        self.note.check()?;
        if self.sensor.is_empty() || self.sensor.len() > PATTERN_BYTES_MAX {
            return invalid(format!("`sensor` is a name or a pattern of 1 to {PATTERN_BYTES_MAX} bytes"));
        }
        match (self.from, self.to) {
            (Some(from), Some(to)) if from > to => {
                return invalid(format!("the range is reversed: `from` is {from}, which is later than `to`, {to}"));
            }
            (Some(from), Some(to)) if from == to => {
                return invalid(format!("the range is empty: `from` and `to` are both {to}, and `to` is not included"));
            }
            _ => {}
        }
        match (&self.rename, self.effect_in_place()) {
            (Some(_), Effect::Rescale { .. }) => {
                invalid("give `rename`, or `scale` and `bias`: each is a correction of its own")
            }
            (Some(rename), _) if *rename == self.sensor => {
                invalid("`rename` is the name that the readings have already")
            }
            (Some(rename), _) => self.check_rename(rename),
            (None, Effect::Rescale { scale, bias }) if !(scale.is_finite() && bias.is_finite()) => {
                invalid("`scale` and `bias` must be finite numbers")
            }
            (None, Effect::Withdraw) if self.from.is_none() || self.to.is_none() => {
                invalid("withdrawing readings needs both `from` and `to`")
            }
            (None, _) => Ok(()),
        }
    }

    fn check_rename(&self, rename: &str) -> Result<(), EditError> {
        let is_prefix = |name: &str| name.strip_suffix('*').is_some_and(|prefix| !prefix.contains('*'));
        if Pattern(rename.to_owned()).is_exact() {
            check_name(rename).or_else(|error| invalid(format!("`rename`: {error}")))
        } else if is_prefix(rename) && is_prefix(&self.sensor) {
            Ok(())
        } else {
            invalid("to replace a prefix, `sensor` and `rename` must each end in `*`, and have no other")
        }
    }

    /// The name that a selected sensor's readings move to.
    pub(super) fn new_name(&self, old: &str) -> Result<Option<String>, EditError> {
        let Some(rename) = &self.rename else { return Ok(None) };
        let Some(prefix) = rename.strip_suffix('*') else { return Ok(Some(rename.clone())) };
        let name = format!("{prefix}{}", &old[self.sensor.len() - 1..]);
        check_name(&name).or_else(|error| invalid(format!("the new name of {}: {error}", quote(old))))?;
        Ok(Some(name))
    }
}
