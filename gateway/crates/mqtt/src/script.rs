//! Plays arbitrary bytes as the doings of four clients, for a fuzzer. It panics if the broker does, or leaks.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use millrace_model::Time;
use millrace_model::settings::Size;
use millrace_net::access::{Access, Credentials};
use millrace_status::Status;
use millrace_store::engine::{Ingest, StoreError};

use super::MqttSettings;
use super::session::{Hello, Session};
use super::shared::Shared;

/// A step is an action, a length, and that many bytes for a client to send. Returns the bytes that the broker sent.
///
/// The action's low two bits pick the client, the next drops its link, the next fails the store, and the rest are
/// seconds that pass.
pub fn play_script(mut script: &[u8]) -> usize {
    let settings = MqttSettings { clients_max: 3, queue_size: Size(1024), ..MqttSettings::default() };
    let shared = Arc::new(Shared::new(&settings, Access::new(&[]), Ingest::new(drop), Status::default()));
    let (mut sessions, mut now, mut sent_bytes) = ([const { None::<Session> }; 4], Instant::now(), 0);
    while let Some((&[action, length], rest)) = script.split_first_chunk() {
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(length.into()));
        now += Duration::from_secs((action >> 4).into());
        shared.hub.lock().sweep(now);
        let place = &mut sessions[usize::from(action & 3)];
        let Some(session) = place else {
            *place = greet(&shared, bytes, now);
            continue;
        };
        let work = session.feed(bytes, now, Time::GATEWAY_CLOCK_MIN);
        session.answered(if action & 8 == 0 { Ok(()) } else { Err(StoreError::Stopped) }, work.acks);
        session.collect_mail(now);
        sent_bytes += std::mem::take(&mut session.output).len();
        session.check(now);
        if session.has_ended() || action & 4 != 0 {
            session.leave(now);
            session.explain();
            *place = None;
        }
    }
    for mut session in sessions.into_iter().flatten() {
        session.leave(now);
    }
    let mut hub = shared.hub.lock();
    hub.sweep(now + settings.session_expiry.0);
    let [clients, sessions, retained, held_bytes] = hub.gauges().map(|(_, value)| value);
    assert!(clients == 0 && sessions == 0 && !hub.has_subscribers() && (retained > 0 || held_bytes == 0));
    sent_bytes
}

fn greet(shared: &Arc<Shared>, connect: &[u8], now: Instant) -> Option<Session> {
    let (hello, peer) = (Hello::read(connect).ok()??, Ipv4Addr::LOCALHOST.into());
    let grant = shared.access.authenticate(peer, Credentials::None).now_or_never()?.ok()?;
    Some(hello.welcome(shared.clone(), (peer, grant), Arc::default(), now).ok()?.0)
}
