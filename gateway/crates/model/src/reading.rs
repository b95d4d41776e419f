//! One value of one sensor, and how far it can be trusted.
//!
//! A failure to measure is a reading too, with a bad [`Quality`] and a [`Reason`], so that it is never taken for silence.

use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{Offset, Time};

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident = $code:literal $text:literal,)*) => {
        /// Why a reading is not good. The codes are stored: add to them, up to 127, and never change one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $($(#[$doc])* $name = $code,)*
        }

        impl Reason {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Reason::$name => $text,)*
                }
            }

            fn from_code(code: u8) -> Option<Reason> {
                match code {
                    $($code => Some(Reason::$name),)*
                    _ => None,
                }
            }
        }
    };
}

reasons! {
    /// The device's clock or the gateway's was wrong.
    Clock = 1 "clock",
    /// NaN or infinity.
    NotFinite = 2 "not_finite",
    /// The raw value is one of the point's `invalid` codes.
    Invalid = 3 "invalid",
    /// The device did not answer.
    Timeout = 4 "timeout",
    /// The link is down, or the device is known to be dead.
    Offline = 5 "offline",
    /// The device refused the point with an exception.
    Refused = 6 "refused",
    /// The reply was short, long or corrupt.
    Corrupt = 7 "corrupt",
    /// The device's own status field says so.
    Status = 8 "status",
    /// The device sent an explicit null.
    Null = 9 "null",
    /// The waveform sits on its converter's limits.
    Clipped = 10 "clipped",
    /// The waveform does not move.
    Flat = 11 "flat",
    /// The machine is not running.
    Stopped = 12 "stopped",
    /// The shaft's speed is not known.
    NoSpeed = 32 "no_speed",
    /// The window is too short, or its rate too low, to tell a bearing's frequencies apart.
    Resolution = 33 "resolution",
    /// The window was cut short, since other channels take all the room for open windows.
    Crowded = 34 "crowded",
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Quality {
    #[default]
    Good,
    Uncertain(Reason),
    /// The reading has no value.
    Bad(Reason),
}

impl Quality {
    pub fn as_str(self) -> &'static str {
        match self {
            Quality::Good => "good",
            Quality::Uncertain(_) => "uncertain",
            Quality::Bad(_) => "bad",
        }
    }

    pub fn reason(self) -> Option<Reason> {
        match self {
            Quality::Good => None,
            Quality::Uncertain(reason) | Quality::Bad(reason) => Some(reason),
        }
    }

    pub fn is_bad(self) -> bool {
        matches!(self, Quality::Bad(_))
    }

    /// The stored form.
    pub fn code(self) -> u8 {
        match self {
            Quality::Good => 0,
            Quality::Uncertain(reason) => reason as u8,
            Quality::Bad(reason) => reason as u8 | 0x80,
        }
    }

    pub fn from_code(code: u8) -> Option<Quality> {
        match code {
            0 => Some(Quality::Good),
            1..0x80 => Reason::from_code(code).map(Quality::Uncertain),
            _ => Reason::from_code(code & 0x7F).map(Quality::Bad),
        }
    }
}

/// The text of a text reading, or a state's label.
pub type Text = Arc<str>;

/// A stored reading, without its sensor.
///
/// The text of a text reading travels beside it, as in [`Event::text`](super::Event::text), so that numbers stay plain
/// data that is copied in bulk.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub offset: Offset,
    pub time: Time,
    /// A finite number, a text's [`Reading::fingerprint`], or zero when the quality is bad: read it through [`Reading::value`].
    pub raw: f64,
    pub quality: Quality,
    /// What a wrong device clock said.
    pub claimed: Option<Time>,
}

impl PartialEq for Reading {
    fn eq(&self, other: &Reading) -> bool {
        let fields = |it: &Reading| (it.offset, it.time, it.raw.to_bits(), it.quality, it.claimed);
        fields(self) == fields(other)
    }
}

impl Reading {
    pub const TEXT_BYTES_MAX: usize = 1024;

    /// `None` for a bad reading, and for text.
    #[inline]
    pub fn value(&self) -> Option<f64> {
        (!self.quality.is_bad() && !self.is_text()).then_some(self.raw)
    }

    /// Whether it has text in place of a value. A bad reading has neither.
    #[inline]
    pub fn is_text(&self) -> bool {
        self.raw.is_nan()
    }

    /// What a text reading holds in `raw`, by which a repeat is known: a quiet NaN with 50 bits of the text's hash.
    ///
    /// It is stored. The lowest bit is set, so that it never passes for an `f32`.
    pub fn fingerprint(text: &str) -> f64 {
        const QUIET_NAN: u64 = 0x7FF8 << 48;
        f64::from_bits(QUIET_NAN | xxh3_64(text.as_bytes()) >> 13 | 1)
    }

    /// Whether the gateway gave it its time, as it came in at `arrived`: it carried none, or none to believe.
    ///
    /// No flag is stored. A device's own time that equals the arrival passes too, and is just as much of the present.
    #[inline]
    pub fn is_dated_on_arrival(&self, arrived: Time) -> bool {
        let by_unset_clock = arrived < Time::GATEWAY_CLOCK_MIN && self.quality == Quality::Uncertain(Reason::Clock);
        self.time == arrived || self.claimed.is_some() || by_unset_clock
    }

    /// Whether this reading, which came later in the stream and at `arrived`, replaces `current` as the latest.
    ///
    /// One that is dated on arrival always does, whichever way the gateway's clock has stepped. And a reading dated far
    /// beyond a later one's arrival came from a clock that had jumped ahead, and loses.
    #[inline]
    pub fn supersedes(&self, current: &Reading, arrived: Time, max_future: Duration) -> bool {
        let current_is_far_ahead = || arrived >= Time::GATEWAY_CLOCK_MIN && current.time > arrived.plus(max_future);
        self.time >= current.time || self.is_dated_on_arrival(arrived) || current_is_far_ahead()
    }
}
