//! Several clients send valid and damaged packets, cut at random, and come and go. MILLRACE_FUZZ_ROUNDS runs it longer.

use fastrand::Rng;
use millrace_store::engine::StoreError;

use super::bench::{Bench, Peer};
use super::packets::{Client, DISCONNECT, PING, step, v3, v5};

const TOPICS: [&str; 5] = ["a", "a/b", "ü/b/c", "$x", "spBv1.0/g/NDATA/n"];
const FILTERS: [&str; 5] = ["#", "a/+", "+/b/#", "a", "$x/#"];
const PROPERTIES: [&[u8]; 4] = [&[], &[1, 1], &[2, 0, 0, 0, 3], &[0x26, 0, 1, b'k', 0, 1, b'v']];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn client(random: &mut Rng) -> Client<'static> {
    let id = pick(random, &["a", "b", "c", "d", ""]);
    let client = pick(random, &[v3(id), v5(id), v3(id).persistent(), v5(id).persistent()]);
    let will = pick(random, &[None, Some(("a", "0", &[][..])), Some(("a/b", "0", &[0x18, 0, 0, 0, 9]))]);
    Client { will, keep_alive_s: pick(random, &[0, 20, 600]), ..client }
}

fn packet(random: &mut Rng, client: Client<'_>) -> Vec<u8> {
    let id = random.u16(1..5);
    match random.u8(..40) {
        0 => DISCONNECT.to_vec(),
        1..3 => PING.to_vec(),
        3..8 => client.subscribe(pick(random, &FILTERS), random.u8(..3) | pick(random, &[0, 4, 8, 0x10])),
        8..10 => client.unsubscribe(pick(random, &FILTERS)),
        10..20 => step(pick(random, &[0x40, 0x50, 0x62, 0x70]), id),
        _ => {
            let payload = format!("{id:width$}", width = pick(random, &[1, 1, 200, 5000]));
            let flags = random.u8(..3) << 1 | random.u8(..2);
            client.publish_with(flags, id, pick(random, &TOPICS), pick(random, &PROPERTIES), payload.as_bytes())
        }
    }
}

fn damaged(random: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    let at = random.usize(..bytes.len().min(24));
    match random.u8(..40) {
        0 => bytes[at] = random.u8(..),
        1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes.truncate(at),
        3 => bytes.insert(at, pick(random, &[0, 0x7F, 0x80, 0xFF])),
        _ => {}
    }
    bytes
}

/// Returns how many messages the clients received.
fn round(random: &mut Rng) -> usize {
    let bench = Bench::new("clients_max = 3\nqueue_size = '8KiB'\nretained_size = '0B'\nsession_expiry = '1m'", &[]);
    bench.shared.hub.lock().limits.retained_bytes = pick(random, &[0, 8 << 10]);
    let (mut peers, mut received) = ([const { None::<(Client<'_>, Peer<'_>)> }; 4], 0);
    for _ in 0..300 {
        bench.wait(u64::from(random.u8(..10) == 0) * random.u64(..20));
        bench.sweep();
        let place = &mut peers[random.usize(..4)];
        let Some((client, peer)) = place else {
            let client = client(random);
            *place = bench.greet(&damaged(random, client.connect())).ok().flatten().map(|peer| (client, peer));
            continue;
        };
        let bytes = packet(random, *client);
        for chunk in damaged(random, bytes).chunks(pick(random, &[3, 100, 10_000])) {
            let work = peer.feed(chunk);
            let early = peer.session.output.tail.first().is_some_and(|first| matches!(first, 0x40 | 0x50));
            assert!(!early, "acknowledged before the writer answered");
            peer.session.answered(if random.u8(..50) == 0 { Err(StoreError::Stopped) } else { Ok(()) }, work.acks);
            if !peer.session.output.is_empty() {
                received += peer.receive().iter().filter(|packet| packet[0] >> 4 == 3).count();
            }
        }
        peer.session.check(bench.now.get());
        if peer.session.has_ended() || peer.signal.dismissed.is_cancelled() {
            place.take().map(|(_, peer)| peer.leave());
        }
        assert!(bench.gauge("clients") <= 3 && bench.gauge("sessions") <= 6 && bench.gauge("held_bytes") <= 40 << 10);
    }
    peers.into_iter().flatten().for_each(|(_, peer)| drop(peer.leave()));
    bench.wait(60);
    bench.sweep();
    assert_eq!((bench.gauge("clients"), bench.gauge("sessions")), (0, 0));
    assert!(!bench.shared.hub.lock().has_subscribers());
    assert!(bench.gauge("retained") > 0 || bench.gauge("held_bytes") == 0);
    received
}

#[test]
fn nothing_that_clients_send_panics_leaks_or_is_acknowledged_early() {
    let rounds = std::env::var("MILLRACE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let received: usize = (0..rounds).map(|seed| round(&mut Rng::with_seed(seed))).sum();
    assert!(received > rounds as usize, "the clients hardly got to talk");
}

#[test]
fn the_fuzz_target_holds_on_seeded_scripts() {
    let (mut random, mut sent_bytes) = (Rng::with_seed(1), 0);
    for _ in 0..100 {
        let (client, mut script) = (client(&mut random), Vec::new());
        for step in 0..60 {
            let bytes = if step < 4 { client.connect() } else { packet(&mut random, client) };
            let bytes = damaged(&mut random, bytes);
            if let Ok(length) = u8::try_from(bytes.len()) {
                script.extend([(step % 4) | pick(&mut random, &[0, 0, 0, 0, 0, 0, 0, 4, 8, 0x30]), length]);
                script.extend(bytes);
            }
        }
        sent_bytes += crate::play_script(&script);
    }
    assert!(sent_bytes > 1000);
}
