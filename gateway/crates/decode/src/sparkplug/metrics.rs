//! The metrics of one birth or data message, as readings.

use std::fmt::Write;
use std::sync::Arc;

use millrace_model::{Hint, NewReading, NewText, NewWaveform, Quality, Reason, Time, check_name, quote};

use super::StoredMetric;
use super::state::{Known, NODE_METRICS_MAX, Unit};
use super::value::{self, Properties, Value};
use super::wire::{self, Metric};
use crate::sink::{Sink, join};

/// A longer array is a waveform, and needs a rate.
const ELEMENTS_MAX: usize = 256;
const TEMPLATE_DEPTH_MAX: usize = 4;

pub fn time_from_ms(ms: u64) -> Time {
    Time::from_nanos(i128::from(ms) * 1_000_000)
}

pub struct Reader<'a> {
    /// `GROUP/NODE[/DEVICE]`.
    pub prefix: &'a str,
    pub unit: &'a mut Unit,
    /// The most that the unit may weigh.
    pub weight_max: usize,
    pub is_birth: bool,
    pub sent: Option<Time>,
    pub default_rate_hz: Option<f64>,
    /// The latest time met so far.
    pub clock: Option<Time>,
    pub needs_birth: bool,
    pub sensor: String,
}

impl Reader<'_> {
    /// Reads the metrics of a payload, or those of a template under the name `parent`.
    pub fn read(&mut self, message: &[u8], parent: &str, time: Option<Time>, depth: usize, sink: &mut Sink<'_>) {
        for bytes in wire::repeated(message, wire::METRICS_FIELD) {
            sink.attempt(|sink| self.metric(wire::decode(bytes)?, parent, time, depth, sink));
        }
    }

    fn metric(
        &mut self,
        metric: Metric,
        parent: &str,
        time: Option<Time>,
        depth: usize,
        sink: &mut Sink<'_>,
    ) -> Result<(), String> {
        let name = self.name(&metric, parent)?;
        if &*name == "bdSeq" || name.starts_with("Node Control/") || name.starts_with("Device Control/") {
            return self.remember(&name, &metric, Known::default());
        }
        check_name(join(&mut self.sensor, self.prefix, &name)).map_err(|error| error.to_string())?;
        let mut time = metric.timestamp_ms.map(time_from_ms).or(time);
        // A birth states the present, even for a value that last changed before the death.
        if self.is_birth && !metric.is_historical && time <= self.unit.died {
            time = time.max(self.sent);
        }
        self.clock = self.clock.max(time);
        let properties = Properties::read(&metric.properties)?;
        let mut known = self.unit.metrics.get(&name).cloned().unwrap_or_default();
        known.datatype = if metric.datatype == 0 { known.datatype } else { metric.datatype };
        known.unit = properties.unit.map(Arc::from).or(known.unit);
        known.sample_rate_hz = properties.sample_rate_hz.or(known.sample_rate_hz);
        if let Some(template) = &metric.template {
            if depth == TEMPLATE_DEPTH_MAX {
                return Err(format!("templates are nested more than {TEMPLATE_DEPTH_MAX} deep"));
            } else if !wire::decode::<wire::Template>(template)?.is_definition {
                self.read(template, &name, time, depth + 1, sink);
            }
        }
        let hint = hint(known.unit.as_deref());
        let quality = properties.quality;
        let reading = |value| NewReading { time, value, quality };
        let value = value::read(&metric, known.datatype).map_err(|why| format!("{}: {why}", quote(&name)));
        match (value, known.sample_rate_hz.or(self.default_rate_hz)) {
            (Err(why), _) => sink.reject(why),
            // A change of quality need not repeat the value.
            (Ok(Value::Absent), _) if quality.is_bad() => self.mark(&name, &known, time, Reason::Status, sink),
            (Ok(Value::Absent), _) => {}
            (Ok(Value::Null), _) if known.datatype == 0 => {
                return Err(self.unborn(&format!("the datatype of {}", quote(&name))));
            }
            (Ok(Value::Null), _) => self.mark(&name, &known, time, Reason::Null, sink),
            (Ok(Value::Text(text)), _) => {
                sink.text(&self.sensor, NewText { quality, ..NewText::new(time, &text) }, hint)
            }
            (Ok(Value::Number(value)), _) => sink.reading(&self.sensor, reading(value), hint),
            (Ok(Value::Untyped), _) => return Err(self.unborn(&format!("the datatype of {}", quote(&name)))),
            (Ok(Value::Array(samples)), _) if samples.is_empty() => {}
            (Ok(Value::Array(_)), Some(_)) if quality.is_bad() => sink.reading(&self.sensor, reading(0.0), hint),
            (Ok(Value::Array(samples)), Some(sample_rate_hz)) => {
                let waveform = NewWaveform { time, counter: None, sample_rate_hz, scale: 1.0, samples };
                sink.waveform(&self.sensor, waveform, hint);
            }
            (Ok(Value::Array(samples)), None) if samples.len() > ELEMENTS_MAX => sink.reject(format!(
                "{} has over {ELEMENTS_MAX} elements, so it needs sample_rate_hz, as a property or in a [[mqtt.map]]",
                quote(&name)
            )),
            (Ok(Value::Array(samples)), None) => {
                known.elements = samples.len();
                for (index, value) in samples.scaled(1.0).into_iter().enumerate() {
                    sink.reading(element(&mut self.sensor, self.prefix, &name, index), reading(value), hint);
                }
            }
        }
        self.remember(&name, &metric, known)
    }

    fn mark(&self, name: &str, known: &Known, time: Option<Time>, reason: Reason, sink: &mut Sink<'_>) {
        mark_bad(self.prefix, name, known, self.default_rate_hz, (time, reason), sink);
    }

    fn name(&mut self, metric: &Metric, parent: &str) -> Result<Arc<str>, String> {
        match metric.alias {
            _ if !metric.name.is_empty() => Ok(Arc::from(join(&mut self.sensor, parent, &metric.name))),
            Some(alias) => {
                self.unit.aliases.get(&alias).cloned().ok_or_else(|| self.unborn(&format!("what alias {alias} means")))
            }
            None => Err("a metric has neither a name nor an alias".to_owned()),
        }
    }

    fn unborn(&mut self, what: &str) -> String {
        self.needs_birth = !self.is_birth;
        format!("no birth of {} has told {what}", quote(self.prefix))
    }

    fn remember(&mut self, name: &Arc<str>, metric: &Metric, known: Known) -> Result<(), String> {
        if let Some(old) = self.unit.metrics.get_mut(name) {
            *old = known;
            return Ok(());
        }
        if self.unit.weight() >= self.weight_max || name.len() > 255 {
            return Err(format!("{} is past the {NODE_METRICS_MAX} metrics that a node may have", quote(name)));
        }
        self.unit.metrics.insert(name.clone(), known);
        self.unit.aliases.extend(metric.alias.map(|alias| (alias, name.clone())));
        Ok(())
    }
}

fn element<'a>(buffer: &'a mut String, prefix: &str, name: &str, index: usize) -> &'a str {
    join(buffer, prefix, name);
    let _ = write!(buffer, "/{index}");
    buffer
}

pub fn hint(unit: Option<&str>) -> Hint<'_> {
    Hint { reporting: StoredMetric::REPORTING, ..Hint::unit(unit) }
}

/// Gives a bad reading to each sensor that a metric stands for.
pub fn mark_bad(
    prefix: &str,
    name: &str,
    known: &Known,
    default_rate_hz: Option<f64>,
    (time, reason): (Option<Time>, Reason),
    sink: &mut Sink<'_>,
) {
    let mut sensor = String::new();
    let bad = NewReading::bad(time, reason);
    // A null in a birth is all that some metrics ever say of their unit.
    let hint = hint(known.unit.as_deref().filter(|_| reason != Reason::Offline));
    let is_waveform = value::is_array(known.datatype) && known.sample_rate_hz.or(default_rate_hz).is_some();
    if value::is_number(known.datatype) || is_waveform {
        sink.reading(join(&mut sensor, prefix, name), bad, hint);
    } else if value::is_text(known.datatype) {
        // As text, so that it makes no sensor where the text itself made none.
        let text = NewText { quality: Quality::Bad(reason), ..NewText::new(time, "") };
        sink.text(join(&mut sensor, prefix, name), text, hint);
    }
    for index in 0..known.elements {
        sink.reading(element(&mut sensor, prefix, name, index), bad, hint);
    }
}
