//! What a map changes in the reading of lines.

use millrace_model::Quality;

use crate::epoch::Precision;

/// A line's status: a string field or a tag, or a numeric field.
#[derive(Clone, Copy)]
pub(crate) enum LineStatus<'a> {
    Text(&'a str),
    Number(f64),
}

/// Gives the quality of a line with this status, or with none.
pub(crate) type Judge<'a> = &'a dyn Fn(Option<LineStatus<'_>>) -> Quality;

#[derive(Clone, Copy, Default)]
pub(crate) struct LineRules<'a> {
    /// If not empty, it goes before every sensor's name, with a `/`.
    pub prefix: &'a str,
    pub precision: Option<Precision>,
    /// Tags that are no part of a sensor's name.
    pub omit_tags: &'a [String],
    /// The key of the field or tag that holds the line's status.
    pub status: Option<(&'a str, Judge<'a>)>,
}

impl LineRules<'_> {
    /// Whether lines give what they give without a map, so that what other bodies taught holds here too.
    pub(super) fn changes_nothing(&self) -> bool {
        self.prefix.is_empty() && self.omit_tags.is_empty() && self.status.is_none()
    }
}
