//! A rolling bearing, as the config gives it, and the frequencies at which damage to each part strikes.
//!
//! The inner race turns and the outer stands still.

use std::collections::BTreeMap;
use std::fmt;

use millrace_model::settings::Problems;
use millrace_model::{BearingFault, nearest, quote};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

const BALLS_MAX: u32 = 200;
/// With smaller balls than this share of the pitch, a rounded `ftf` says too little about their spin.
const BALL_SHARE_MIN: f64 = 0.08;

/// A bearing's fault frequencies, in strikes to a turn of the shaft.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bearing(Frequencies);

/// In Hz.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Frequencies {
    pub outer_race: f64,
    pub inner_race: f64,
    /// Twice the spin frequency, since a damaged ball strikes both races.
    pub ball: f64,
    pub cage: f64,
}

/// Either the geometry or the maker's figures. It is one table for both, so that an error can point at its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BearingSettings {
    balls: Option<u32>,
    /// The two diameters share any one unit.
    ball_diameter: Option<f64>,
    pitch_diameter: Option<f64>,
    /// In degrees.
    contact_angle: Option<f64>,
    bpfo: Option<f64>,
    bpfi: Option<f64>,
    bsf: Option<f64>,
    ftf: Option<f64>,
}

/// A sensor's `bearing`: written out, or the name of a `[bearing.NAME]`.
#[derive(Clone, Debug, PartialEq)]
pub enum BearingChoice {
    Inline(BearingSettings),
    Named(String),
}

impl Bearing {
    /// The angle is in degrees.
    pub fn from_geometry(balls: u32, ball_diameter: f64, pitch_diameter: f64, contact_angle: f64) -> Bearing {
        let ratio = ball_diameter / pitch_diameter * contact_angle.to_radians().cos();
        let cage = (1.0 - ratio) / 2.0;
        Bearing(Frequencies {
            outer_race: f64::from(balls) * cage,
            inner_race: f64::from(balls) * (1.0 - cage),
            ball: pitch_diameter / ball_diameter * (1.0 - ratio * ratio),
            cage,
        })
    }

    /// At 1 Hz, these are orders of the shaft.
    pub fn frequencies(&self, shaft_hz: f64) -> Frequencies {
        let Frequencies { outer_race, inner_race, ball, cage } = self.0;
        let [outer_race, inner_race, ball, cage] = [outer_race, inner_race, ball, cage].map(|order| order * shaft_hz);
        Frequencies { outer_race, inner_race, ball, cage }
    }
}

impl Frequencies {
    pub fn of(&self, fault: BearingFault) -> f64 {
        match fault {
            BearingFault::OuterRace => self.outer_race,
            BearingFault::InnerRace => self.inner_race,
            BearingFault::Ball => self.ball,
        }
    }
}

impl BearingSettings {
    /// `None` if a key is missing.
    fn bearing(&self) -> Option<Bearing> {
        if let Some(balls) = self.balls {
            let angle = self.contact_angle.unwrap_or(0.0);
            return Some(Bearing::from_geometry(balls, self.ball_diameter?, self.pitch_diameter?, angle));
        }
        let (outer_race, inner_race) = self.bpfo.zip(self.bpfi)?;
        let cage = self.ftf.unwrap_or(outer_race / (outer_race + inner_race));
        Some(Bearing(Frequencies { outer_race, inner_race, ball: 2.0 * self.bsf?, cage }))
    }

    pub fn check(&self, problems: &mut Problems) {
        let has_geometry =
            self.balls.is_some() || self.ball_diameter.or(self.pitch_diameter).or(self.contact_angle).is_some();
        let has_figures = self.bpfo.or(self.bpfi).or(self.bsf).or(self.ftf).is_some();
        match self.bearing() {
            Some(_) if !has_figures => self.check_geometry(problems),
            Some(bearing) if !has_geometry => check_figures(bearing.0, problems),
            _ => problems.add("", "give either balls, ball_diameter and pitch_diameter, or bpfo, bpfi and bsf"),
        }
    }

    fn check_geometry(&self, problems: &mut Problems) {
        if let Some(balls) = self.balls.filter(|balls| !(3..=BALLS_MAX).contains(balls)) {
            problems.add("balls", format!("balls is {balls}, and must lie between 3 and {BALLS_MAX}"));
        }
        let fits = |(ball, pitch): (f64, f64)| ball > 0.0 && ball < pitch && pitch.is_finite();
        if !self.ball_diameter.zip(self.pitch_diameter).is_some_and(fits) {
            problems.add("ball_diameter", "ball_diameter must be above 0 and below pitch_diameter, in the same unit");
        }
        if self.contact_angle.is_some_and(|angle| !(0.0..=90.0).contains(&angle)) {
            problems.add("contact_angle", "contact_angle must lie between 0 and 90 degrees");
        }
    }
}

/// Figures that are swapped or doubled would name the wrong part, so what no bearing can have is refused.
fn check_figures(orders: Frequencies, problems: &mut Problems) {
    let most = f64::from(BALLS_MAX);
    let spin = orders.ball / 2.0;
    let ranges = [
        ("bpfo", orders.outer_race, 1.0, most),
        ("bpfi", orders.inner_race, 1.0, most),
        ("bsf", spin, 0.5, most),
        ("ftf", orders.cage, 0.1, 0.9),
    ];
    if let Some((key, _, low, high)) = ranges.into_iter().find(|&(_, order, low, high)| !(low..=high).contains(&order))
    {
        return problems.add(key, format!("{key} is a multiple of the shaft's speed, between {low} and {high}"));
    }
    if orders.outer_race > orders.inner_race {
        return problems.add("bpfo", "bpfo is above bpfi, and an outer race never strikes faster: are they swapped?");
    }
    let ball_share = 1.0 - 2.0 * orders.cage;
    let fastest_spin = (1.0 - ball_share * ball_share) / (2.0 * ball_share);
    if ball_share >= BALL_SHARE_MIN && spin > 1.4 * fastest_spin {
        problems.add(
            "bsf",
            "bsf is faster than this bearing's balls can spin: if the maker lists twice the spin, halve it",
        );
    }
}

impl BearingChoice {
    /// `None` only if [`BearingChoice::check`] finds a problem.
    pub fn resolve(&self, named: &BTreeMap<String, BearingSettings>) -> Option<Bearing> {
        match self {
            BearingChoice::Inline(settings) => settings.bearing(),
            BearingChoice::Named(name) => named.get(name)?.bearing(),
        }
    }

    pub fn check(&self, named: &BTreeMap<String, BearingSettings>, problems: &mut Problems) {
        match self {
            BearingChoice::Inline(settings) => settings.check(problems),
            BearingChoice::Named(name) if named.contains_key(name) => {}
            BearingChoice::Named(name) => {
                let meant = nearest(name, named.keys().map(String::as_str));
                let advice = meant.map(|meant| format!("; did you mean {}?", quote(meant))).unwrap_or_default();
                problems.add("", format!("no [bearing.NAME] is named {}{advice}", quote(name)));
            }
        }
    }
}

impl<'de> Deserialize<'de> for BearingChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<BearingChoice, D::Error> {
        struct NameOrTable;

        impl<'de> Visitor<'de> for NameOrTable {
            type Value = BearingChoice;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a table, or the name of a [bearing.NAME] in quotes")
            }

            fn visit_str<E>(self, name: &str) -> Result<BearingChoice, E> {
                Ok(BearingChoice::Named(name.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<BearingChoice, A::Error> {
                BearingSettings::deserialize(MapAccessDeserializer::new(table)).map(BearingChoice::Inline)
            }
        }

        deserializer.deserialize_any(NameOrTable)
    }
}
