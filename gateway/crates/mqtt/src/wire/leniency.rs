//! Packets that MQTT allows and the codec refuses, changed in place into ones that it takes.
//!
//! Anything that is not understood here is left alone, for the codec to judge.

use std::num::NonZeroU32;

use super::{Frame, Version, read_length};

/// Stands for a Message Expiry Interval of 0, which means no expiry, as it does to Mosquitto. It is 136 years.
pub const NO_EXPIRY: NonZeroU32 = NonZeroU32::MAX;

const DUP: u8 = 8;
const CLEAN_START: u8 = 2;
const HAS_WILL: u8 = 4;
/// In the body of a version 5 CONNECT.
const FLAGS_AT: usize = 7;
const PROPERTIES_AT: usize = 10;

pub fn mend(version: Version, packet: &mut [u8]) -> Option<()> {
    let frame = Frame::read(packet).ok()??;
    match (version, frame.first) {
        // Version 3.1 marks a PUBREL, SUBSCRIBE or UNSUBSCRIBE that is sent again.
        (Version::V31, 0x6A | 0x8A | 0xAA) => packet[0] &= !DUP,
        (Version::V5, Frame::CONNECT) => mend_connect(packet.get_mut(frame.header_bytes..)?)?,
        _ => {}
    }
    Some(())
}

fn mend_connect(body: &mut [u8]) -> Option<()> {
    let (length, width) = read_length(body.get(PROPERTIES_AT..)?).ok()??;
    let client_id_at = PROPERTIES_AT + width + length;
    let will_at = after_blob(body, client_id_at)?;
    // Without an id the client is given one, so there is no session that it could resume.
    if will_at == client_id_at + 2 {
        body[FLAGS_AT] |= CLEAN_START;
    }
    if body[FLAGS_AT] & HAS_WILL != 0 {
        mend_expiry(body.get_mut(will_at..)?)?;
    }
    Some(())
}

/// For the properties of a PUBLISH or a will, with their length in front.
pub fn mend_expiry(properties: &mut [u8]) -> Option<()> {
    let (length, mut at) = read_length(properties).ok()??;
    let properties = properties.get_mut(..at + length)?;
    loop {
        let value_at = at + 1;
        at = match properties.get(at)? {
            0x02 => break,
            0x01 => value_at + 1,
            0x18 => value_at + 4,
            0x03 | 0x08 | 0x09 => after_blob(properties, value_at)?,
            0x26 => after_blob(properties, after_blob(properties, value_at)?)?,
            _ => return None,
        };
    }
    let seconds = properties.get_mut(at + 1..at + 5)?;
    if *seconds == [0; 4] {
        seconds.copy_from_slice(&NO_EXPIRY.get().to_be_bytes());
    }
    Some(())
}

/// Where the text or binary data that starts at `at` ends.
fn after_blob(bytes: &[u8], at: usize) -> Option<usize> {
    let length = u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?);
    Some(at + 2 + usize::from(length))
}
