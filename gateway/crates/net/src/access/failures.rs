//! Slows down an address that keeps presenting wrong secrets, without locking out its neighbours.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

/// Wrong secrets that an address may present before it is slowed down.
const FREE_FAILURES: u32 = 10;
/// From then on, one attempt is judged in this time.
const TURN: Duration = Duration::from_millis(250);
/// An attempt whose turn is further away is refused unjudged.
const WAIT_MAX: Duration = Duration::from_secs(2);
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);
/// Past this many, further addresses share one record.
const ADDRESSES_MAX: usize = 4096;

#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Now,
    After(Duration),
    TooFar,
}

struct Record {
    failures: u32,
    last_failure: Instant,
    next_turn: Instant,
}

#[derive(Default)]
pub(super) struct Failures(HashMap<Option<IpAddr>, Record>);

impl Failures {
    /// Books a turn for one attempt, and counts it if it is wrong.
    pub fn attempt(&mut self, peer: IpAddr, wrong: bool, now: Instant) -> Turn {
        let recent = |record: &Record| now.duration_since(record.last_failure) < FORGIVEN_AFTER;
        let mut key = Some(network(peer));
        if self.0.len() >= ADDRESSES_MAX && !self.0.contains_key(&key) {
            self.0.retain(|_, record| recent(record));
            key = key.filter(|_| self.0.len() < ADDRESSES_MAX);
        }
        let Some(record) = self.0.get_mut(&key).filter(|record| recent(record)) else {
            if wrong {
                self.0.insert(key, Record { failures: 1, last_failure: now, next_turn: now });
            }
            return Turn::Now;
        };
        let slowed = record.failures >= FREE_FAILURES;
        if wrong {
            (record.failures, record.last_failure) = (record.failures.saturating_add(1), now);
        }
        match record.next_turn.saturating_duration_since(now) + TURN {
            _ if !slowed => Turn::Now,
            wait if wait > WAIT_MAX => Turn::TooFar,
            wait => {
                record.next_turn = now + wait;
                Turn::After(wait)
            }
        }
    }
}

/// An IPv6 host can take any address of its /64.
fn network(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_slowed_then_refused_and_later_forgiven() {
        let (mut failures, now) = (Failures::default(), Instant::now());
        let (guesser, other) = ([192, 0, 2, 1].into(), [192, 0, 2, 2].into());
        for _ in 0..FREE_FAILURES {
            assert_eq!(failures.attempt(guesser, true, now), Turn::Now);
        }
        for place in 1..=8 {
            assert_eq!(failures.attempt(guesser, place % 2 == 0, now), Turn::After(TURN * place));
        }
        assert_eq!(failures.attempt(guesser, false, now), Turn::TooFar);
        assert_eq!(failures.attempt(other, true, now), Turn::Now);
        assert_eq!(failures.attempt(guesser, true, now + FORGIVEN_AFTER), Turn::Now);
    }

    #[test]
    fn many_addresses_take_bounded_room() {
        let (mut failures, now) = (Failures::default(), Instant::now());
        let mut turns = (0..ADDRESSES_MAX as u32 + 30).map(|n| failures.attempt(n.to_be_bytes().into(), true, now));
        assert!(turns.any(|turn| turn == Turn::TooFar));
        assert_eq!(failures.0.len(), ADDRESSES_MAX + 1);
    }
}
