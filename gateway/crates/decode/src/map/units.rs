//! Conversion between the units that machine sensors report in.

use millrace_model::quote;

const G: f64 = 9.80665;

/// A quantity's units: their spellings, and `factor` and `zero` such that (value − zero) × factor is in the first.
type Quantity = &'static [(&'static str, f64, f64)];

const QUANTITIES: [Quantity; 11] = [
    &[("°C C degC Cel ℃ celsius", 1.0, 0.0), ("°F F degF ℉ fahrenheit", 5.0 / 9.0, 32.0), ("K kelvin", 1.0, 273.15)],
    &[
        ("m/s² m/s2 m/s^2", 1.0, 0.0),
        ("mm/s² mm/s2 mm/s^2", 1e-3, 0.0),
        ("in/s² in/s2 in/s^2", 0.0254, 0.0),
        ("g G", G, 0.0),
        ("mg mG", G / 1e3, 0.0),
    ],
    &[("m/s", 1.0, 0.0), ("mm/s", 1e-3, 0.0), ("µm/s um/s", 1e-6, 0.0), ("in/s ips", 0.0254, 0.0)],
    &[
        ("m", 1.0, 0.0),
        ("cm", 1e-2, 0.0),
        ("mm", 1e-3, 0.0),
        ("µm um", 1e-6, 0.0),
        ("in", 0.0254, 0.0),
        ("mil mils", 2.54e-5, 0.0),
        ("ft", 0.3048, 0.0),
    ],
    &[
        ("Pa", 1.0, 0.0),
        ("hPa mbar", 1e2, 0.0),
        ("kPa", 1e3, 0.0),
        ("MPa", 1e6, 0.0),
        ("bar", 1e5, 0.0),
        ("psi", 6_894.757_293_168_361, 0.0),
    ],
    &[
        ("Hz 1/s", 1.0, 0.0),
        ("kHz", 1e3, 0.0),
        ("rpm RPM cpm 1/min", 1.0 / 60.0, 0.0),
        ("rad/s", 1.0 / std::f64::consts::TAU, 0.0),
    ],
    &[("l/s L/s", 1.0, 0.0), ("l/min L/min", 1.0 / 60.0, 0.0), ("m³/h m3/h", 1.0 / 3.6, 0.0)],
    &[("W", 1.0, 0.0), ("kW", 1e3, 0.0), ("MW", 1e6, 0.0)],
    &[("Wh", 1.0, 0.0), ("kWh", 1e3, 0.0), ("MWh", 1e6, 0.0), ("J", 1.0 / 3600.0, 0.0)],
    &[("V", 1.0, 0.0), ("mV", 1e-3, 0.0), ("kV", 1e3, 0.0)],
    &[("A", 1.0, 0.0), ("mA", 1e-3, 0.0)],
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conversion {
    pub factor: f64,
    from_zero: f64,
    to_zero: f64,
}

/// The unit's quantity, factor and zero.
pub fn find(unit: &str) -> Result<(usize, f64, f64), String> {
    let all = QUANTITIES.iter().enumerate().flat_map(|(quantity, units)| units.iter().map(move |row| (quantity, row)));
    let mut found = all.filter(|(_, (spellings, ..))| spellings.split(' ').any(|spelling| spelling == unit));
    let (quantity, &(_, factor, zero)) =
        found.next().ok_or_else(|| format!("{} is not a unit that can be converted", quote(unit)))?;
    Ok((quantity, factor, zero))
}

impl Conversion {
    pub const NONE: Conversion = Conversion { factor: 1.0, from_zero: 0.0, to_zero: 0.0 };

    pub fn between(from: &str, to: &str) -> Result<Conversion, String> {
        let (quantity, from_factor, from_zero) = find(from)?;
        let (to_quantity, to_factor, to_zero) = find(to)?;
        if quantity != to_quantity {
            Err(format!("{} cannot be converted to {}", quote(from), quote(to)))
        } else if (from_factor, from_zero) == (to_factor, to_zero) {
            Ok(Conversion::NONE)
        } else {
            Ok(Conversion { factor: from_factor / to_factor, from_zero, to_zero })
        }
    }

    pub fn moves_zero(self) -> bool {
        self.from_zero != 0.0 || self.to_zero != 0.0
    }

    /// Rounded to 13 digits, so that 98.6 °F is 37 °C and not 36.99999999999999.
    pub fn apply(self, value: f64) -> f64 {
        if self == Conversion::NONE {
            return value;
        }
        let converted = (value - self.from_zero) * self.factor + self.to_zero;
        let size = converted.abs().max(self.from_zero).max(self.to_zero);
        if !(1e-9..1e12).contains(&size) {
            return converted;
        }
        let shift = 10f64.powi(12 - size.log10().floor() as i32);
        (converted * shift).round() / shift
    }
}
