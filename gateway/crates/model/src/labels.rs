//! Sensors' names with what a payload says of their units and tags, checked once and kept in one buffer.

use std::fmt::Write;

use super::sensor::{NAME_BYTES_MAX, check_meta};
use super::text::cleaned;
use super::{ItemError, Meta, Reporting, check_name};

// The limits on names, units and tags are what lets an `Extent` be so narrow.
const _: () = assert!(NAME_BYTES_MAX <= u8::MAX as usize);
const _: () = assert!(NAME_BYTES_MAX + (2 + 2 * Meta::TAGS_MAX) * (Meta::TEXT_BYTES_MAX + 1) <= u16::MAX as usize);

/// What a payload says of its sensor's unit and tags, and what its source says of how it reports.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint<'a> {
    pub unit: Option<&'a str>,
    pub tags: &'a [(&'a str, &'a str)],
    pub reporting: Reporting,
}

impl<'a> Hint<'a> {
    pub const NONE: Hint<'static> = Hint { unit: None, tags: &[], reporting: Reporting::UNKNOWN };

    pub fn unit(unit: Option<&'a str>) -> Hint<'a> {
        Hint { unit, ..Hint::NONE }
    }
}

/// A sensor's name with its hint, by its index in one [`Labels`]. Two labels may have the same text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(u32);

impl Label {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The text of a label that has passed the checks.
#[derive(Clone, Copy, Debug)]
pub struct LabelText<'a> {
    text: &'a str,
    name_bytes: u8,
}

impl<'a> LabelText<'a> {
    #[inline]
    pub fn sensor(self) -> &'a str {
        &self.text[..self.name_bytes.into()]
    }

    /// The unit, then each tag's key and value, each ended by a NUL; empty without a hint. Equal hints have equal text.
    ///
    /// The code of its [`Reporting`] comes last, in decimal and without a NUL, unless that is unknown.
    #[inline]
    pub fn hint(self) -> &'a str {
        &self.text[self.name_bytes.into()..]
    }

    pub fn reporting(self) -> Reporting {
        let code = self.hint().rsplit('\0').next().and_then(|code| code.parse().ok());
        Reporting::from_code(code.unwrap_or(0))
    }
}

/// Where one label's text lies in the buffer.
#[derive(Clone, Copy, Debug)]
struct Extent {
    start: u32,
    bytes: u16,
    name_bytes: u8,
}

#[derive(Clone, Debug, Default)]
pub struct Labels {
    text: String,
    extents: Vec<Extent>,
}

impl Labels {
    pub(super) fn add(&mut self, sensor: &str, hint: Hint<'_>) -> Result<Label, ItemError> {
        let mut texts = hint.unit.into_iter().chain(hint.tags.iter().flat_map(|(key, value)| [*key, *value]));
        if texts.any(|text| text.contains(char::is_control)) {
            return self.add_cleaned(sensor, hint);
        }
        check_name(sensor)?;
        check_meta(hint.unit, hint.tags)?;
        let start = self.text.len();
        self.text.push_str(sensor);
        let reporting = hint.reporting.code();
        if hint.unit.is_some() || !hint.tags.is_empty() || reporting != 0 {
            let mut add = |text: &str| {
                self.text.push_str(text);
                self.text.push('\0');
            };
            add(hint.unit.unwrap_or_default());
            for (key, value) in hint.tags {
                add(key);
                add(value);
            }
            if reporting != 0 {
                let _ = write!(self.text, "{reporting}");
            }
        }
        Ok(self.end(start, sensor.len() as u8))
    }

    /// A flaw in a unit or tag must not cost the reading.
    #[cold]
    fn add_cleaned(&mut self, sensor: &str, hint: Hint<'_>) -> Result<Label, ItemError> {
        let unit = hint.unit.map(cleaned);
        let owned_tags = Vec::from_iter(hint.tags.iter().map(|(key, value)| (cleaned(key), cleaned(value))));
        let tags = Vec::from_iter(owned_tags.iter().map(|(key, value)| (&**key, &**value)));
        self.add(sensor, Hint { unit: unit.as_deref(), tags: &tags, reporting: hint.reporting })
    }

    #[inline]
    pub fn copy(&mut self, other: LabelText<'_>) -> Label {
        let start = self.text.len();
        self.text.push_str(other.text);
        self.end(start, other.name_bytes)
    }

    #[inline]
    fn end(&mut self, start: usize, name_bytes: u8) -> Label {
        self.extents.push(Extent { start: start as u32, bytes: (self.text.len() - start) as u16, name_bytes });
        Label(self.extents.len() as u32 - 1)
    }

    pub(super) fn pop(&mut self) {
        let Some(last) = self.extents.pop() else { return };
        self.text.truncate(last.start as usize);
    }

    #[inline]
    pub fn get(&self, label: Label) -> LabelText<'_> {
        let Extent { start, bytes, name_bytes } = self.extents[label.index()];
        LabelText { text: &self.text[start as usize..][..bytes.into()], name_bytes }
    }

    /// In the order of [`Label::index`].
    pub fn iter(&self) -> impl ExactSizeIterator<Item = LabelText<'_>> {
        (0..self.extents.len() as u32).map(|index| self.get(Label(index)))
    }

    pub fn memory_bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.extents)
    }
}
