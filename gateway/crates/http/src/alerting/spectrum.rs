//! The spectrum of any retained moment, with the frequencies to look for in it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use millrace_derive::vibration::{
    Analyser, Frequencies, Signal, Spectrum, SpectrumKind, Window, metres_per_second_squared,
};
use millrace_derive::{BandRange, Machine, RMS, SHAFT_RPM, STATED_RPM, Settings};
use millrace_model::{Reason, Span, Time, check_name, quote};
use millrace_net::access::Role;
use millrace_store::query::{PastWindow, Reader};
use serde::Serialize;
use utoipa::ToSchema;

use crate::answer::respond_json;
use crate::routes::{Routes, route};
use crate::{Api, ApiError, Params};

/// The blocks of a full window, its transforms and their text.
const WORKING_BYTES: usize = Window::SAMPLES_MAX * 64;
const KINDS: [(&str, SpectrumKind); 3] = [
    ("acceleration", SpectrumKind::Acceleration),
    ("velocity", SpectrumKind::Velocity),
    ("envelope", SpectrumKind::Envelope),
];

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, spectrum);
}

#[derive(Serialize, ToSchema)]
struct WindowSpectrum {
    sensor: String,
    kind: SpectrumKind,
    /// Of the window's first sample.
    time: Time,
    /// When the sample after its last was due.
    end: Time,
    sample_rate_hz: f64,
    unit: Option<String>,
    /// The speed that the window was judged at: as measured in the signal, or else as stated.
    shaft_hz: Option<f64>,
    shaft_measured: bool,
    /// The config's number, or what the speed sensor said of that time.
    stated_hz: Option<f64>,
    /// The sensor's `bands`, at that speed.
    bands: Vec<BandHz>,
    fault_frequencies: Option<Frequencies>,
    /// The band whose envelope it is.
    band_hz: Option<[f64; 2]>,
    /// `clipped`, `flat` or `not_finite`.
    defect: Option<&'static str>,
    #[serde(flatten)]
    spectrum: Spectrum,
}

#[derive(Serialize, ToSchema)]
struct BandHz {
    name: String,
    hz: [f64; 2],
}

/// The spectrum of the window at a time
#[utoipa::path(get, path = "/api/v1/spectrum",
    params(
        ("sensor" = String, Query, description = "One waveform's name"),
        ("at" = Option<String>, Query, description = "The window that holds this time, or the last before it"),
        ("kind" = Option<SpectrumKind>, Query)),
    responses((status = 200, description = "RMS per line, from 0 Hz", body = WindowSpectrum)))]
async fn spectrum(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let sensor = params.required("sensor")?.to_owned();
    check_name(&sensor).map_err(|cause| ApiError::bad_parameter("sensor", cause))?;
    let at = params.time("at")?.unwrap_or(Time::MAX);
    let kind = params.choice("kind", &KINDS)?.unwrap_or_default();
    let reader = api.reader.clone();
    let settings = api.engine.settings();
    respond_json(&api, &api.scans, WORKING_BYTES, move || analyse(&reader, sensor.clone(), at, kind, &settings)).await
}

fn analyse(
    reader: &Reader,
    sensor: String,
    at: Time,
    kind: SpectrumKind,
    settings: &Settings,
) -> Result<WindowSpectrum, ApiError> {
    let tags = reader.sensor(&sensor)?.map(|row| row.info.meta.tags.clone()).unwrap_or_default();
    let machine = &settings.machine(&sensor, &tags);
    let start = reader.reading_at(&format!("{sensor}/{RMS}"), at)?;
    let length = machine.window(start.and_then(|start| machine.stated_speed(Span::at(start.time), reader).rpm()));
    let (info, window) = match reader.window(&sensor, at, length)? {
        PastWindow::Found(info, window) => (info, window),
        PastWindow::Gone(time) => {
            let message = format!("the samples of {} at {time} are evicted or damaged", quote(&sensor));
            return Err(ApiError::new(StatusCode::GONE, "evicted", message));
        }
        PastWindow::Missing => return Err(ApiError::not_found(format!("{} has no waveform by then", quote(&sensor)))),
    };
    let signal = Signal::new(&window, machine.full_scale);
    let mut analyser = Analyser::default();
    let sensor_unit = info.meta.unit.as_deref();
    let band_hz = machine.envelope_band_hz(&signal);
    let spectrum = match kind {
        SpectrumKind::Acceleration => analyser.spectrum(&signal),
        SpectrumKind::Envelope => analyser.envelope_spectrum(&signal, &band_hz),
        SpectrumKind::Velocity => match sensor_unit {
            Some("mm/s") => analyser.spectrum(&signal),
            Some(unit) if let Some(unit_m_s2) = metres_per_second_squared(unit) => {
                analyser.velocity_spectrum(&signal, unit_m_s2)
            }
            other => {
                let unit = other.map_or("no unit".to_owned(), |unit| format!("the unit {}", quote(unit)));
                return Err(ApiError::bad_parameter(
                    "kind",
                    format!("velocity needs g, mg or m/s², and the sensor has {unit}"),
                ));
            }
        },
    };
    let unit = if kind == SpectrumKind::Velocity { Some("mm/s") } else { sensor_unit };
    let end = window.end();
    let (measured_hz, stated_hz) = speeds_hz(reader, &sensor, Span { min: window.time, max: end }, machine)?;
    let shaft_hz = measured_hz.or(stated_hz);
    let bands = machine.bands.iter().filter_map(|band| {
        let hz = match band.range()? {
            BandRange::Hz(hz) => hz,
            BandRange::Orders(orders) => shaft_hz.map(|shaft_hz| orders.map(|order| order * shaft_hz))?,
        };
        Some(BandHz { name: band.name.clone(), hz })
    });
    Ok(WindowSpectrum {
        sensor,
        kind,
        time: window.time,
        end,
        sample_rate_hz: window.sample_rate_hz,
        unit: unit.map(str::to_owned),
        shaft_hz,
        shaft_measured: measured_hz.is_some(),
        stated_hz,
        bands: bands.collect(),
        fault_frequencies: machine.bearing.zip(shaft_hz).map(|(bearing, shaft_hz)| bearing.frequencies(shaft_hz)),
        band_hz: (kind == SpectrumKind::Envelope).then(|| band_hz.into_inner().into()),
        defect: signal.defect.map(|reason| reason.as_str()),
        spectrum,
    })
}

/// The measured speed and the stated one. They are the window's stored features, which its alerts rest on too.
fn speeds_hz(
    reader: &Reader,
    sensor: &str,
    window: Span,
    machine: &Machine,
) -> Result<(Option<f64>, Option<f64>), ApiError> {
    let stored_hz = |feature: &str| -> Result<Option<f64>, ApiError> {
        let reading = reader.reading_at(&format!("{sensor}/{feature}"), window.min)?;
        // A measured speed with this reason lay too far from the stated one to be used.
        let used = reading.filter(|it| it.time == window.min && it.quality.reason() != Some(Reason::NoSpeed));
        Ok(used.and_then(|reading| reading.value()).map(|rpm| rpm / 60.0))
    };
    let stated_now = || Some(machine.stated_speed(window, reader).rotation()?.hz());
    Ok((stored_hz(SHAFT_RPM)?, stored_hz(STATED_RPM)?.or_else(stated_now)))
}
