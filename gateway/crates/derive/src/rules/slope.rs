//! A sensor's rate of change.
//!
//! It is measured against an anchor: an earlier reading that is old enough for noise not to count as a slope.

use std::collections::VecDeque;
use std::time::Duration;

/// Earlier readings are kept this many to the span that a rate is measured over, whatever the sensor's pace.
const ANCHORS_PER_SPAN: u32 = 8;

#[derive(Clone, Debug, Default)]
pub struct Slope {
    anchors: VecDeque<(Duration, f64)>,
}

impl Slope {
    /// The change a second since the newest kept reading that is at least `over` old, if there is one.
    pub fn step(&mut self, time: Duration, value: f64, over: Duration) -> Option<f64> {
        self.anchors.retain(|(then, _)| *then < time);
        let old_enough = |(then, _): &&(Duration, f64)| time - *then >= over;
        while self.anchors.get(1).filter(old_enough).is_some() {
            self.anchors.pop_front();
        }
        let anchor = self.anchors.front().filter(old_enough);
        let rate = anchor.map(|(then, earlier)| (value - earlier) / (time - *then).as_secs_f64());
        if self.anchors.back().is_none_or(|(then, _)| time - *then >= over / ANCHORS_PER_SPAN) {
            self.anchors.push_back((time, value));
        }
        rate
    }
}
