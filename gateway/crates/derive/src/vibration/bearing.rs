//! A rolling bearing's geometry, and the frequencies at which damage to each part strikes.

use millrace_model::BearingFault;
use millrace_model::settings::Problems;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The inner race turns and the outer stands still. The two diameters share any one unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bearing {
    pub balls: u32,
    pub ball_diameter: f64,
    pub pitch_diameter: f64,
    /// In degrees.
    #[serde(default)]
    pub contact_angle: f64,
}

/// In Hz.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Frequencies {
    pub outer_race: f64,
    pub inner_race: f64,
    /// Twice the spin frequency, since a damaged ball strikes both races.
    pub ball: f64,
    pub cage: f64,
}

impl Bearing {
    pub fn check(&self, problems: &mut Problems) {
        if !(3..=200).contains(&self.balls) {
            problems.add("balls", format!("balls is {}, and must lie between 3 and 200", self.balls));
        }
        if !(self.ball_diameter > 0.0 && self.ball_diameter < self.pitch_diameter && self.pitch_diameter.is_finite()) {
            problems.add("ball_diameter", "ball_diameter must be above 0 and below pitch_diameter, in the same unit");
        }
        if !(0.0..=90.0).contains(&self.contact_angle) {
            problems.add("contact_angle", "contact_angle must lie between 0 and 90 degrees");
        }
    }

    pub fn frequencies(&self, shaft_hz: f64) -> Frequencies {
        let ratio = self.ball_diameter / self.pitch_diameter * self.contact_angle.to_radians().cos();
        let cage = shaft_hz * (1.0 - ratio) / 2.0;
        Frequencies {
            outer_race: f64::from(self.balls) * cage,
            inner_race: f64::from(self.balls) * (shaft_hz - cage),
            ball: shaft_hz * self.pitch_diameter / self.ball_diameter * (1.0 - ratio * ratio),
            cage,
        }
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
