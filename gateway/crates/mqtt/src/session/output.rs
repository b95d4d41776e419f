//! Bytes waiting for a client's socket.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

#[derive(Debug, Default)]
pub struct Output {
    /// Large payloads, which other subscribers share, and what stood before each.
    ahead: VecDeque<Bytes>,
    pub tail: BytesMut,
}

impl Output {
    pub fn push_shared(&mut self, bytes: Bytes) {
        let before = self.tail.split().freeze();
        self.ahead.extend([before, bytes].into_iter().filter(|bytes| !bytes.is_empty()));
    }

    pub fn len(&self) -> usize {
        self.tail.len() + self.ahead.iter().map(Bytes::len).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.ahead.is_empty()
    }

    pub fn front(&self) -> &[u8] {
        self.ahead.front().map_or(&self.tail, |bytes| bytes)
    }

    /// Drops bytes from [`Output::front`].
    pub fn advance(&mut self, bytes: usize) {
        match self.ahead.front_mut() {
            Some(front) if front.len() == bytes => drop(self.ahead.pop_front()),
            Some(front) => front.advance(bytes),
            // An idle client holds no buffer.
            None if self.tail.len() == bytes => self.tail = BytesMut::new(),
            None => self.tail.advance(bytes),
        }
    }
}
