//! The ways in which a read fails, sorted by what the caller does next.

use millrace_model::Reason;
use millrace_model::settings::Period;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PollError {
    /// Nothing on the link can be asked until it opens.
    #[error("cannot open the link: {0}")]
    Unreachable(String),
    #[error("the link was lost: {0}")]
    Lost(String),
    #[error("no reply within {0}")]
    Timeout(Period),
    #[error("a corrupt reply: {0}")]
    Corrupt(String),
    /// The link is sound, and stays open.
    #[error("exception {:02X}, {}", .0, exception_meaning(*.0))]
    Exception(u8),
}

impl PollError {
    /// The device is there, and asks to be asked again.
    pub fn is_busy(&self) -> bool {
        matches!(self, PollError::Exception(0x05 | 0x06))
    }

    /// A request for less might be granted.
    pub fn may_concern_one_point(&self) -> bool {
        matches!(self, PollError::Exception(0x02..=0x04))
    }

    pub fn is_worth_a_retry(&self) -> bool {
        matches!(self, PollError::Lost(_) | PollError::Timeout(_) | PollError::Corrupt(_))
    }

    /// The device itself said no, and so is alive.
    pub fn is_refusal(&self) -> bool {
        self.reason() == Reason::Refused
    }

    pub fn reason(&self) -> Reason {
        match self {
            PollError::Unreachable(_) | PollError::Lost(_) | PollError::Exception(0x0A | 0x0B) => Reason::Offline,
            PollError::Timeout(_) => Reason::Timeout,
            PollError::Corrupt(_) => Reason::Corrupt,
            PollError::Exception(_) => Reason::Refused,
        }
    }

    /// The counter in `/sources` that it adds to.
    pub fn counter(&self) -> &'static str {
        match self {
            PollError::Unreachable(_) | PollError::Lost(_) => "link_failures",
            PollError::Timeout(_) => "timeouts",
            PollError::Corrupt(_) => "corrupt_replies",
            PollError::Exception(_) => "exceptions",
        }
    }
}

fn exception_meaning(code: u8) -> &'static str {
    match code {
        0x01 => "illegal function: the device does not offer this table",
        0x02 => "illegal data address: the device has nothing there (a ref counts from 1, an address from 0)",
        0x03 => "illegal data value: the device may take only shorter requests, or only whole values",
        0x04 => "the device failed while reading",
        0x05 | 0x06 => "the device is busy",
        0x08 => "a parity error in the device's memory",
        0x0A => "the converter has no path to this unit",
        0x0B => "the unit behind the converter does not answer",
        _ => "which the standard does not define",
    }
}
