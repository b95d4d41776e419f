//! Packets as a client writes and reads them, spelt out here so that they do not depend on the broker's codec.

use bytes::BytesMut;

use crate::wire::{Frame, write_length};

pub const PING: &[u8] = &[0xC0, 0];
pub const DISCONNECT: &[u8] = &[0xE0, 0];

pub fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut out = BytesMut::from(&[first][..]);
    write_length(parts.iter().map(|part| part.len()).sum(), &mut out);
    [&out, &parts.concat()[..]].concat()
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn step(first: u8, id: u16) -> Vec<u8> {
    packet(first, &[&id.to_be_bytes()])
}

/// Cuts bytes into whole packets.
pub fn split(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut packets = Vec::new();
    while let Some(frame) = Frame::read(bytes).unwrap() {
        packets.push(bytes.split_off(..frame.bytes()).expect("a whole packet").to_vec());
    }
    assert!(bytes.is_empty());
    packets
}

/// A client: its CONNECT, and the version of what it sends afterwards.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    pub level: u8,
    pub id: &'a str,
    pub clean: bool,
    pub keep_alive_s: u16,
    pub login: Option<(&'a str, &'a str)>,
    /// Its topic, payload and properties.
    pub will: Option<(&'a str, &'a str, &'a [u8])>,
    pub properties: &'a [u8],
}

pub fn v3(id: &str) -> Client<'_> {
    Client { level: 4, id, clean: true, keep_alive_s: 600, login: None, will: None, properties: &[] }
}

pub fn v5(id: &str) -> Client<'_> {
    Client { level: 5, ..v3(id) }
}

impl Client<'_> {
    /// With a session that lasts 100 s in version 5.
    pub fn persistent(self) -> Self {
        Client { clean: false, properties: &[0x11, 0, 0, 0, 100], ..self }
    }

    fn properties(&self, properties: &[u8]) -> Vec<u8> {
        if self.level == 5 { [&[properties.len() as u8], properties].concat() } else { Vec::new() }
    }

    pub fn connect(&self) -> Vec<u8> {
        let flags = u8::from(self.clean) << 1 | self.will.map_or(0, |_| 4) | self.login.map_or(0, |_| 0xC0);
        let will =
            self.will.map(|(topic, payload, extra)| [self.properties(extra), text(topic), text(payload)].concat());
        let login = self.login.map(|(name, secret)| [text(name), text(secret)].concat());
        let start = [text(if self.level == 3 { "MQIsdp" } else { "MQTT" }), vec![self.level, flags]].concat();
        let rest =
            [self.properties(self.properties), text(self.id), will.unwrap_or_default(), login.unwrap_or_default()];
        packet(0x10, &[&start, &self.keep_alive_s.to_be_bytes(), &rest.concat()])
    }

    /// `flags` are the low bits of the first byte: 8 for a duplicate, twice the QoS, 1 for retained.
    pub fn publish_with(&self, flags: u8, id: u16, topic: &str, properties: &[u8], payload: &[u8]) -> Vec<u8> {
        let id = if flags & 6 == 0 { &[][..] } else { &id.to_be_bytes() };
        packet(0x30 | flags, &[&text(topic), id, &self.properties(properties), payload])
    }

    pub fn publish(&self, qos: u8, id: u16, topic: &str, payload: &str) -> Vec<u8> {
        self.publish_with(qos << 1, id, topic, &[], payload.as_bytes())
    }

    pub fn retain(&self, topic: &str, payload: &str) -> Vec<u8> {
        self.publish_with(1, 0, topic, &[], payload.as_bytes())
    }

    pub fn subscribe(&self, filter: &str, options: u8) -> Vec<u8> {
        packet(0x82, &[&[0, 1], &self.properties(&[]), &text(filter), &[options]])
    }

    pub fn unsubscribe(&self, filter: &str) -> Vec<u8> {
        packet(0xA2, &[&[0, 1], &self.properties(&[]), &text(filter)])
    }
}
