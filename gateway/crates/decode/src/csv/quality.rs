//! A table's column of qualities: words, or the codes of OPC DA or OPC UA.
//!
//! 0 is bad to OPC DA, and good to OPC UA and to several historians. So the other codes in the column must show which
//! is meant, or the user must say.

use millrace_model::{Quality, Reason, quote};

use super::Options;
use super::number::Cell;
use crate::plain::quality_from_words;

const DA_GOOD: u32 = 0xC0;
const UA_UNCERTAIN: u32 = 0x4000_0000;
const UA_BAD: u32 = 0x8000_0000;
/// With more different numbers than this and no known code, a column is a measurement.
const CODES_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Words,
    OpcDa,
    OpcUa,
    /// 1 is good.
    Validity,
    /// Whether the value is questionable.
    Doubt,
    /// The user has listed what is good.
    Listed,
}

/// What a column holds that may be a quality.
#[derive(Default)]
pub struct Codes {
    /// The first few different ones.
    numbers: Vec<u32>,
    has_da_good: bool,
    has_ua_code: bool,
    has_fraction: bool,
    has_quality_word: bool,
    has_other_word: bool,
    has_boolean: bool,
}

impl Codes {
    pub fn see(&mut self, text: &str) {
        match (code(text), Cell::of(text)) {
            (Some(code), _) => {
                self.has_da_good |= is_da_good(code);
                self.has_ua_code |= code >= UA_UNCERTAIN;
                if self.numbers.len() <= CODES_MAX && !self.numbers.contains(&code) {
                    self.numbers.push(code);
                }
            }
            _ if quality_from_words(text, "").is_some() => self.has_quality_word = true,
            (_, Cell::Text) => self.has_other_word = true,
            (_, Cell::Empty | Cell::Failed) => {}
            _ if text.contains(|c: char| c.is_ascii_digit()) => self.has_fraction = true,
            _ => self.has_boolean = true,
        }
    }

    /// The scheme that the cells prove, whatever the column is called.
    pub fn proven(&self) -> Option<Scheme> {
        match self {
            Codes { has_fraction: true, .. } => None,
            Codes { has_ua_code: true, .. } => Some(Scheme::OpcUa),
            Codes { has_da_good: true, numbers, .. } if numbers.len() <= CODES_MAX => Some(Scheme::OpcDa),
            Codes { has_quality_word: true, has_other_word: false, numbers, .. } if numbers.is_empty() => {
                Some(Scheme::Words)
            }
            _ => None,
        }
    }

    /// The scheme of a column that is called a quality. `None` if it is a measurement, and an error with its codes
    /// if they could mean two things.
    pub fn of_quality(&self, title_key: &str) -> Result<Option<Scheme>, String> {
        match self.proven() {
            _ if title_key == "questionable" => Ok(Some(Scheme::Doubt)),
            Some(scheme) => Ok(Some(scheme)),
            None if self.has_da_good && !self.has_fraction => Ok(Some(Scheme::OpcDa)),
            None if self.has_fraction || self.numbers.len() > CODES_MAX => Ok(None),
            None if self.numbers.is_empty() => Ok(Some(Scheme::Words)),
            None if title_key == "validity" => Ok(Some(Scheme::Validity)),
            None if title_key == "opcquality" => Ok(Some(Scheme::OpcDa)),
            None => Err(Vec::from_iter(self.numbers.iter().map(u32::to_string)).join(", ")),
        }
    }

    pub fn has_verdicts(&self) -> bool {
        self.has_quality_word || self.has_boolean
    }
}

/// A historian adds flags of its own above the low 16 bits. 216 is a value that was set by hand.
fn is_da_good(code: u32) -> bool {
    code < UA_UNCERTAIN && matches!(code & 0xFFFF, DA_GOOD..=0xC3 | 0xD8..=0xDB)
}

/// `192`, `192.0` as a data frame writes it, `0x80000000`, or the same as a signed number.
fn code(text: &str) -> Option<u32> {
    match text.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => {
            let whole = text.strip_suffix(".0").unwrap_or(text).parse::<i64>().ok()?;
            u32::try_from(whole).ok().or((i64::from(i32::MIN)..-0xFFFF).contains(&whole).then_some(whole as u32))
        }
    }
}

impl Scheme {
    pub fn judge(self, text: &str, reason: &str, options: &Options) -> Result<Quality, String> {
        const BAD: Quality = Quality::Bad(Reason::Status);
        const UNCERTAIN: Quality = Quality::Uncertain(Reason::Status);
        let is_listed =
            |good: &String| good.eq_ignore_ascii_case(text) || code(good).is_some_and(|good| Some(good) == code(text));
        if text.is_empty() || options.choices.good_quality.iter().any(is_listed) {
            return Ok(Quality::Good);
        } else if let Some(quality) = quality_from_words(text, reason) {
            return Ok(quality);
        }
        Ok(match (self, code(text)) {
            (Scheme::Listed, _) => BAD,
            (Scheme::Doubt, _) => {
                if Cell::of(text) == Cell::Plain(1.0) {
                    UNCERTAIN
                } else {
                    Quality::Good
                }
            }
            (Scheme::OpcDa, Some(code)) if is_da_good(code) => Quality::Good,
            (Scheme::OpcDa, Some(code)) if (0x40..0x80).contains(&(code & 0xFFFF)) => UNCERTAIN,
            (Scheme::OpcUa, Some(..UA_UNCERTAIN)) | (Scheme::Validity, Some(1)) => Quality::Good,
            (Scheme::OpcUa, Some(UA_UNCERTAIN..UA_BAD)) => UNCERTAIN,
            (Scheme::OpcDa | Scheme::OpcUa | Scheme::Validity, Some(_)) => BAD,
            _ => match Cell::of(text) {
                Cell::Empty => Quality::Good,
                Cell::Plain(1.0) => Quality::Good,
                Cell::Plain(0.0) | Cell::Failed => BAD,
                _ => return Err(format!("the quality {} is not good, uncertain or bad", quote(text))),
            },
        })
    }

    pub fn describe(self) -> &'static str {
        match self {
            Scheme::Words => "the quality, in words",
            Scheme::OpcDa => "the quality, as OPC DA's codes: 192 is good",
            Scheme::OpcUa => "the quality, as OPC UA's codes: 0 is good",
            Scheme::Validity => "the quality: 1 is good",
            Scheme::Doubt => "whether the value is uncertain",
            Scheme::Listed => "the quality, with the good codes as given",
        }
    }
}
