//! The derive verb with no store behind it: waveforms and readings in, raised alerts out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millrace::config::{Config, Overrides};
use millrace::derive::{BlockInput, Deriver, Feature, Moment, Signals};
use millrace::model::{Alert, Changelog, Quality, Reading, Samples, SensorId, SensorInfo, Tags, Time, Transition};

pub struct Plant {
    signals: Signals,
    deriver: Deriver,
    ids: HashMap<String, SensorId>,
    next_offset: u64,
    /// The row at each raise.
    pub raised: Vec<Alert>,
    /// What every speed sensor says, in order of time.
    pub speeds: Vec<Reading>,
}

impl Plant {
    pub fn new(config: &str) -> Plant {
        let settings = Arc::new(Config::from_text(config, &Overrides::default()).unwrap().derive());
        let signals = Signals::new(settings.clone());
        let deriver = Deriver::new(settings, Duration::MAX);
        Plant { signals, deriver, ids: HashMap::new(), next_offset: 1, raised: Vec::new(), speeds: Vec::new() }
    }

    /// In g.
    pub fn waveform(&mut self, sensor: &str, time: Time, rate_hz: f64, scale: f64, samples: &Samples) -> Vec<Feature> {
        let tags = Tags::NONE;
        let block = BlockInput {
            sensor,
            unit: Some("g"),
            tags,
            time,
            sample_rate_hz: rate_hz,
            scale,
            samples,
            is_backfill: false,
        };
        let mut features = Vec::new();
        self.signals.block(block, Duration::ZERO, &self.speeds, &mut features);
        self.sensor(sensor, false);
        for feature in &features {
            let id = self.sensor(&feature.name, true);
            self.message(id, feature.time, feature.value, feature.quality);
        }
        features
    }

    pub fn report_speed(&mut self, time: Time, rpm: f64) {
        self.speeds.push(Reading { offset: 0, time, raw: rpm, quality: Quality::Good, claimed: None });
    }

    pub fn sensor(&mut self, name: &str, feature: bool) -> SensorId {
        let id = SensorId(self.ids.len() as u32);
        *self.ids.entry(name.to_owned()).or_insert_with(|| {
            let info = SensorInfo {
                id,
                name: name.into(),
                meta: Arc::default(),
                declared: None,
                reported: None,
                feature,
                unit_changes: None,
            };
            self.deriver.change(&Changelog::Sensor(Arc::new(info)), Moment::default());
            id
        })
    }

    /// Of one reading.
    pub fn message(&mut self, id: SensorId, time: Time, raw: f64, quality: Quality) {
        let reading = Reading { offset: self.next_offset, time, raw, quality, claimed: None };
        let mut out = Vec::new();
        self.deriver.reading(id, &reading, Moment::default());
        self.deriver.end_message(false, Moment::default(), reading.offset + 1, &mut out);
        self.next_offset += 1 + out.len() as u64;
        for change in out {
            match change {
                Changelog::Alert(event) if event.transition == Transition::Raised => {
                    self.raised.push(event.alert.clone())
                }
                _ => {}
            }
        }
    }
}
