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

use super::session::{ConnectRequest, Session};
use super::settings::MqttSettings;
use super::shared::Shared;

/// A step is an action, a length, and that many bytes for a client to send. Returns the bytes that the broker sent.
///
/// The action's low two bits pick the client, the next drops its link, the next fails the store, and the rest are
/// seconds that pass.
pub fn play_script(mut script: &[u8]) -> usize {
    let settings = MqttSettings { clients_max: 3, queue_size: Size(1024), ..MqttSettings::default() };
    let shared = Arc::new(Shared::new(&settings, Access::new(&[]), Ingest::new(drop), Status::default()));
    let mut sessions = [const { None::<Session> }; 4];
    let mut now = Instant::now();
    let mut sent_bytes = 0;
    while let Some((&[action, length], rest)) = script.split_first_chunk() {
        let (bytes, later_steps) = rest.split_at(rest.len().min(length.into()));
        script = later_steps;
        let drops_link = action & 4 != 0;
        let answer = if action & 8 == 0 { Ok(()) } else { Err(StoreError::Stopped) };
        now += Duration::from_secs((action >> 4).into());
        shared.hub.lock().sweep(now);
        let client = &mut sessions[usize::from(action & 3)];
        let Some(session) = client else {
            *client = greet(&shared, bytes, now);
            continue;
        };
        let work = session.feed(bytes, now, Time::GATEWAY_CLOCK_MIN);
        session.answered(answer, work.acks);
        session.collect_deliveries(now);
        sent_bytes += std::mem::take(&mut session.output).len();
        session.check(now);
        if session.has_ended() || drops_link {
            session.leave(now);
            session.explain();
            *client = None;
        }
    }
    for mut session in sessions.into_iter().flatten() {
        session.leave(now);
    }
    let mut hub = shared.hub.lock();
    hub.sweep(now + settings.session_expiry.0);
    let [clients, sessions, retained, held_bytes] = hub.gauges().map(|(_, value)| value);
    assert_eq!((clients, sessions), (0, 0));
    assert!(!hub.has_subscribers());
    assert!(retained > 0 || held_bytes == 0, "only retained messages outlast every session");
    sent_bytes
}

fn greet(shared: &Arc<Shared>, connect: &[u8], now: Instant) -> Option<Session> {
    let request = ConnectRequest::read(connect).ok()??;
    let peer = Ipv4Addr::LOCALHOST.into();
    let grant = shared.access.authenticate(peer, Credentials::None).now_or_never()?.ok()?;
    Some(request.welcome(shared.clone(), (peer, grant), Arc::default(), now).ok()?.0)
}
