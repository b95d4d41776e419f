//! Shows what is wrong with a config file the way a compiler would, and keeps its secrets out of sight.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::include::{SourceFile, Sources};

/// Sections in which a value may be a credential even under a misspelt key.
pub(super) const PRIVATE_SECTIONS: [&str; 5] = ["token", "notify", "heartbeat", "uplink", "mqtt.subscribe"];
/// Their keys that never hold one.
pub(super) const PLAIN_KEYS: [&str; 10] =
    ["name", "role", "prefix", "topics", "match", "method", "min_severity", "timeout", "interval", "repeat"];
/// Replacing a shorter text would garble messages and hide nothing.
const HIDDEN_BYTES_MIN: usize = 4;

#[derive(Debug)]
struct Finding {
    span: Option<Range<usize>>,
    message: String,
}

/// The findings on one config's files.
pub(super) struct Report<'a> {
    sources: &'a Sources,
    findings: Vec<Finding>,
    /// Texts that no message may hold, each with what to show instead.
    hidden: Vec<(String, String)>,
    /// Where the values of private lines lie, in order.
    private: Vec<Range<usize>>,
}

impl<'a> Report<'a> {
    pub fn new(sources: &'a Sources) -> Report<'a> {
        let private = sources.files().iter().flat_map(private_values).collect();
        Report { sources, findings: Vec::new(), hidden: Vec::new(), private }
    }

    pub fn path_at(&self, position: usize) -> String {
        self.sources.at(position).path.display().to_string()
    }

    pub fn is_of_fragment(&self) -> bool {
        self.sources.is_fragment
    }

    pub fn add(&mut self, span: Option<Range<usize>>, message: impl Into<String>) {
        self.findings.push(Finding { span, message: message.into() });
    }

    pub fn len(&self) -> usize {
        self.findings.len()
    }

    pub fn is_private(&self, at: usize) -> bool {
        self.private.get(self.private.partition_point(|value| value.end <= at)).is_some_and(|value| value.start <= at)
    }

    pub fn hide(&mut self, text: &str, instead: String) {
        if text.len() >= HIDDEN_BYTES_MIN {
            self.hidden.push((text.escape_debug().to_string(), instead.clone()));
            self.hidden.push((text.to_owned(), instead));
        }
    }

    pub fn render(mut self) -> String {
        self.findings.sort_by_key(|finding| finding.span.as_ref().map_or(usize::MAX, |span| span.start));
        self.hidden.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        let shown: Vec<String> = self.findings.iter().map(|finding| self.show(finding)).collect();
        shown.join("\n\n")
    }

    fn show(&self, finding: &Finding) -> String {
        let message = self.hidden.iter().fold(finding.message.clone(), |message, (text, to)| message.replace(text, to));
        let group = Group::with_title(Level::ERROR.primary_title(message));
        let Some(span) = &finding.span else { return Renderer::plain().render(&[group]) };
        let SourceFile { path, text, start: file_start } = self.sources.at(span.start);
        let span = span.start - file_start..span.end - file_start;
        let before = &text[..text.floor_char_boundary(span.start)];
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let whole = text[start..].lines().next().unwrap_or_default();
        let positions = file_start + start..=file_start + start + whole.len();
        let line = match self.private.iter().find(|value| positions.contains(&value.start)) {
            Some(value) => format!("{} …", &text[start..value.start - file_start]),
            None => whole.to_owned(),
        };
        let marked = line.floor_char_boundary((before.len() - start).min(line.len().saturating_sub(1)))
            ..line.ceil_char_boundary(span.end.max(before.len()) - start);
        let snippet =
            Snippet::source(line).path(path.display().to_string()).line_start(before.matches('\n').count() + 1);
        Renderer::plain().render(&[group.element(snippet.annotation(AnnotationKind::Primary.span(marked)))])
    }
}

/// Judged by the look of each line, since a file with syntax errors has no reliable structure.
fn private_values(file: &SourceFile) -> Vec<Range<usize>> {
    let mut values = Vec::new();
    let mut start = file.start;
    let mut in_private_section = false;
    for line in file.text.split_inclusive('\n') {
        let lower = line.trim().to_ascii_lowercase();
        let key = line.split_once('=').map(|(key, _)| key);
        let is_header = lower.starts_with('[') && key.is_none();
        if is_header {
            let name = lower.trim_start_matches(['[', ' ']);
            in_private_section = PRIVATE_SECTIONS.iter().any(|section| name.starts_with(section));
        }
        let telling = ["secret", "passw", "authorization"].iter().any(|word| lower.contains(word))
            || (lower.contains("://") && lower.contains('@'))
            || PRIVATE_SECTIONS.iter().any(|section| key.is_some_and(|key| key.trim() == *section));
        let plain = key.is_some_and(|key| PLAIN_KEYS.contains(&key.trim())) && !line.contains('{');
        if !is_header && (telling || (in_private_section && !plain)) {
            values.push(start + key.map_or(0, |key| key.len() + 1)..start + line.len());
        }
        start += line.len();
    }
    values
}
