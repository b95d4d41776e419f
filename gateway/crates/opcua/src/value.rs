//! What a value from a server means to the gateway: a number, text, a block of samples, or a bad reading.

use millrace_decode::point::Scaling;
use millrace_model::{NewWaveform, Quality, Reading, Reason, Samples, Time};
use opcua::types::{DataValue, DateTime, StatusCode, SubStatusCode, Variant};

use crate::settings::NodeSettings;

/// OPC UA counts time in ticks of 100 ns from 1601.
const UNIX_EPOCH_TICKS: i128 = 116_444_736_000_000_000;
const TICK_NS: i128 = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64, Quality),
    Text(String, Quality),
    Waveform(Box<NewWaveform>),
    Bad(Reason),
}

/// How a node's values are read.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    scaling: Scaling,
    scale: f64,
    index: Option<usize>,
    sample_rate_hz: Option<f64>,
}

impl Shape {
    pub const PLAIN: Shape = Shape { scaling: Scaling::NONE, scale: 1.0, index: None, sample_rate_hz: None };

    pub fn of(node: &NodeSettings) -> Shape {
        let scale = node.scale.unwrap_or(1.0);
        let scaling = Scaling::new(scale, node.bias.unwrap_or(0.0));
        Shape { scaling, scale, index: node.index, sample_rate_hz: node.sample_rate_hz }
    }

    /// An error says why no sensor can hold such a value.
    pub fn read(&self, data: &DataValue) -> Result<Value, String> {
        let quality = quality(data.status.unwrap_or(StatusCode::Good));
        if let Quality::Bad(reason) = quality {
            return Ok(Value::Bad(reason));
        }
        match (data.value.as_ref().unwrap_or(&Variant::Empty), self.index, self.sample_rate_hz) {
            (Variant::Empty, ..) => Ok(Value::Bad(Reason::Null)),
            (Variant::Array(array), Some(index), _) => match array.values.get(index) {
                Some(element) => self.scalar(element, quality),
                None => Err(format!("the array has {} elements, and none at index {index}", array.values.len())),
            },
            (Variant::Array(array), None, Some(_)) if array.values.is_empty() => Ok(Value::Bad(Reason::Null)),
            // A block has no quality of its own, so a doubtful one cannot be kept as such.
            (Variant::Array(_), None, Some(_)) if quality != Quality::Good => Ok(Value::Bad(Reason::Status)),
            (Variant::Array(array), None, Some(sample_rate_hz)) => {
                if array.dimensions.iter().flatten().filter(|&&length| length > 1).count() > 1 {
                    return Err("an array of several dimensions is no waveform".to_owned());
                }
                let samples = samples(&array.values).ok_or("a waveform needs an array of numbers")?;
                if samples.peak().is_nan() {
                    return Ok(Value::Bad(Reason::NotFinite));
                }
                let block = NewWaveform { time: time(data), counter: None, sample_rate_hz, scale: self.scale, samples };
                Ok(Value::Waveform(Box::new(block)))
            }
            (Variant::Array(_), None, None) => Err("an array needs `sample_rate_hz` or `index`, in `nodes`".to_owned()),
            (scalar, None, None) => self.scalar(scalar, quality),
            _ => Err("`index` and `sample_rate_hz` need an array, and this is none".to_owned()),
        }
    }

    fn scalar(&self, variant: &Variant, quality: Quality) -> Result<Value, String> {
        if let Some(number) = number(variant) {
            return Ok(Value::Number(self.scaling.apply(number), quality));
        }
        let text = match variant {
            Variant::Empty => return Ok(Value::Bad(Reason::Null)),
            Variant::Variant(inner) => return self.scalar(inner, quality),
            Variant::String(text) => text.as_ref().to_owned(),
            Variant::LocalizedText(text) => text.text.as_ref().to_owned(),
            Variant::QualifiedName(name) => name.name.as_ref().to_owned(),
            Variant::DateTime(moment) => moment.to_rfc3339(),
            Variant::Guid(guid) => guid.to_string(),
            Variant::NodeId(id) => id.to_string(),
            Variant::ExtensionObject(_) => {
                return Err("a structure is not read, only the variables below it".to_owned());
            }
            _ => return Err("it is neither a number nor text".to_owned()),
        };
        Ok(if text.len() > Reading::TEXT_BYTES_MAX { Value::Bad(Reason::Invalid) } else { Value::Text(text, quality) })
    }
}

fn number(variant: &Variant) -> Option<f64> {
    match *variant {
        Variant::Boolean(bit) => Some(bit.into()),
        Variant::StatusCode(status) => Some(status.bits().into()),
        _ => variant.as_f64(),
    }
}

/// In the narrowest form that holds them exactly.
fn samples(elements: &[Variant]) -> Option<Samples> {
    let numbers = elements.iter().map(number).collect::<Option<Vec<f64>>>()?;
    Some(if numbers.iter().all(|&number| f64::from(number as i32) == number) {
        Samples::Int(numbers.iter().map(|&number| number as i32).collect())
    } else if numbers.iter().all(|&number| f64::from(number as f32) == number) {
        Samples::F32(numbers.iter().map(|&number| number as f32).collect())
    } else {
        Samples::F64(numbers)
    })
}

pub fn quality(status: StatusCode) -> Quality {
    use SubStatusCode as Code;
    // The top two bits are the severity. The standard has the one that it leaves undefined taken as bad.
    match (status.bits() >> 30, status.sub_code()) {
        (0, _) => Quality::Good,
        (1, _) => Quality::Uncertain(Reason::Status),
        (_, Code::BadNodeIdUnknown | Code::BadNodeIdInvalid | Code::BadAttributeIdInvalid) => {
            Quality::Bad(Reason::Refused)
        }
        (_, Code::BadNotReadable | Code::BadUserAccessDenied) => Quality::Bad(Reason::Refused),
        (_, Code::BadNoCommunication | Code::BadNotConnected | Code::BadCommunicationError) => {
            Quality::Bad(Reason::Offline)
        }
        _ => Quality::Bad(Reason::Status),
    }
}

/// When the value's source says that it changed, or else when the server saw that.
pub fn time(data: &DataValue) -> Option<Time> {
    let given = |moment: Option<DateTime>| moment.filter(|moment| !moment.is_null());
    let moment = given(data.source_timestamp).or(given(data.server_timestamp))?;
    Some(Time::from_nanos((i128::from(moment.ticks()) - UNIX_EPOCH_TICKS) * TICK_NS))
}
