//! A `source` rule on the store itself, which cannot write while it is down.

use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Settings;
use millrace_status::Status;

use super::world::{World, everything, readings};
use crate::disk::WriteFault;
use crate::query::AlertQuery;

#[test]
fn an_outage_of_the_store_that_outlasts_the_delay_is_an_alert_once_it_is_over() {
    let mut world = World::started();
    let rule = toml::from_str("name = 'source'\nmatch = '*'\nkind = 'source'\nfor = '30s'").unwrap();
    world.settings = Arc::new(Settings { rules: vec![rule], ..Settings::default() });
    world.restart();
    world.engine.watch_sources(Status::default());
    for (seconds, episodes) in [(10, 0), (100, 1)] {
        world.disk.fail(1, WriteFault::Dead);
        let failed_at = world.now.arrived;
        assert!(world.try_send(&readings([("a", None, 1.0)])).is_err());
        world.pass(Duration::from_secs(seconds));
        world.disk.heal();
        world.wait_for_recovery().unwrap();
        world.pass(Duration::from_secs(1));
        world.turn();

        let alerts = world.reader.alerts(&AlertQuery::default(), &everything()).unwrap().rows;
        assert_eq!(alerts.len(), episodes);
        for alert in alerts {
            assert_eq!((&*alert.sensor, alert.active), ("store", false));
            assert_eq!(alert.raised_at, failed_at.plus(Duration::from_secs(30)));
            assert!(alert.message.starts_with("it was down for 104 s: "), "{}", alert.message);
        }
    }
}
