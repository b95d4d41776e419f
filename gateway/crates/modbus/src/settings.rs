//! The `[[modbus]]` and `[[modbus.device]]` tables, and what can be wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use millrace_decode::point::Order;
use millrace_model::settings::{Period, Problems};
use millrace_model::{Meta, Tags, check_name, quote};
use serde::Deserialize;

use super::address::Base;
use super::plan::Limits;
use super::point::{Inherited, Point, PointSettings};
use super::profile::{Profile, ProfileChoice};
use super::{Endpoint, Table};

const RETRIES_MAX: u32 = 10;
const POINTS_MAX: usize = 10_000;
/// What one poll of one device may bring: both register tables in full, twice over.
const POLL_BYTES_MAX: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    pub url: String,
    #[serde(default = "seconds::<1>")]
    pub timeout: Period,
    /// Left out, a device that was answering gets one and any other gets none, which keeps a dead unit cheap.
    pub retries: Option<u32>,
    /// The least time between a reply and the next request.
    #[serde(default)]
    pub pause: Period,
    #[serde(default)]
    pub close_after_cycle: bool,
    #[serde(default = "seconds::<30>")]
    pub backoff_max: Period,
    #[serde(default, rename = "device")]
    pub devices: Vec<DeviceSettings>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceSettings {
    pub name: String,
    #[serde(default = "first_unit")]
    pub unit_id: u8,
    #[serde(default = "seconds::<1>")]
    pub interval: Period,
    #[serde(default = "seconds::<60>")]
    pub heartbeat: Period,
    pub profile: Option<ProfileChoice>,
    pub base: Option<Base>,
    /// For each of its sensors.
    #[serde(default)]
    pub tags: Tags,
    pub order: Option<Order>,
    pub registers_max: Option<u16>,
    pub bits_max: Option<u16>,
    pub gap_max: Option<u16>,
    #[serde(default)]
    pub points: Vec<PointSettings>,
}

fn seconds<const SECONDS: u64>() -> Period {
    Period::secs(SECONDS)
}

fn first_unit() -> u8 {
    1
}

/// Checks each link, and the links against one another. Keys start at a link's index.
pub fn check(links: &[LinkSettings], problems: &mut Problems) {
    let mut buses = BTreeSet::new();
    let mut names = BTreeSet::new();
    for (index, link) in links.iter().enumerate() {
        problems.within(index, |problems| {
            link.check(problems);
            if let Ok(endpoint) = link.endpoint()
                && endpoint.is_rtu()
            {
                let is_new = buses.insert(endpoint.to_string());
                if !is_new {
                    let advice = "a bus has one master, so list its devices under one [[modbus]]";
                    problems.add("url", format!("{endpoint} is named twice: {advice}"));
                }
            }
            for (index, device) in link.devices.iter().enumerate() {
                let is_new = names.insert(&device.name);
                if !is_new {
                    problems
                        .add(format!("device.{index}.name"), format!("two devices are named {}", quote(&device.name)));
                }
            }
        });
    }
}

fn check_period(key: &str, period: Period, allowed: RangeInclusive<Period>, problems: &mut Problems) {
    if !allowed.contains(&period) {
        problems.add(key, format!("{key} is {period}, and must be from {} to {}", allowed.start(), allowed.end()));
    }
}

impl LinkSettings {
    pub fn endpoint(&self) -> Result<Endpoint, String> {
        self.url.parse()
    }

    /// Whether it has no key but its URL and its devices, which `other` can therefore poll in its place.
    pub fn can_join(&self, other: &LinkSettings) -> bool {
        let has_defaults = self.timeout == seconds::<1>()
            && self.retries.is_none()
            && self.pause == Period::default()
            && !self.close_after_cycle
            && self.backoff_max == seconds::<30>();
        has_defaults && self.endpoint().is_ok_and(|own| other.endpoint() == Ok(own))
    }

    /// Reads the profiles that are files. Call it before [`check`].
    pub fn resolve_paths(&mut self, base: &Path) {
        self.devices.iter_mut().filter_map(|device| device.profile.as_mut()).for_each(|profile| profile.load(base));
    }

    fn check(&self, problems: &mut Problems) {
        let endpoint = self.endpoint().map_err(|error| problems.add("url", error)).ok();
        check_period("timeout", self.timeout, Period::millis(1)..=Period::secs(300), problems);
        check_period("pause", self.pause, Period::secs(0)..=Period::secs(60), problems);
        check_period("backoff_max", self.backoff_max, Period::millis(1)..=Period::secs(86_400), problems);
        if let Some(retries) = self.retries.filter(|&retries| retries > RETRIES_MAX) {
            problems.add("retries", format!("retries is {retries}, and must be from 0 to {RETRIES_MAX}"));
        }
        for (index, device) in self.devices.iter().enumerate() {
            problems.within(format_args!("device.{index}"), |problems| {
                if let Some(Err(error)) = endpoint.as_ref().map(|endpoint| endpoint.check_unit_id(device.unit_id)) {
                    problems.add("unit_id", error);
                }
                device.compile(problems);
            });
        }
    }
}

impl DeviceSettings {
    /// Its limits and its sound points: the profile's, then its own, which replace those of the same name.
    pub(super) fn compile(&self, problems: &mut Problems) -> (Limits, Vec<Point>) {
        // A wrong name is reported here, and not again for every point.
        let named = check_name(&self.name).map_err(|error| problems.add("name", error.to_string()));
        check_period("interval", self.interval, Period::millis(1)..=Period::secs(30 * 86_400), problems);
        if let Err(error) = Meta::new(None, self.tags.clone()).check() {
            problems.add("tags", error.to_string());
        }
        let no_profile = Profile::default();
        let profile = match self.profile.as_ref().map(|choice| &choice.content) {
            Some(Ok(profile)) => profile,
            Some(Err(error)) => {
                problems.add("profile", error);
                return (self.limits(&no_profile, problems), Vec::new());
            }
            None => &no_profile,
        };
        match self.points.len() + profile.points.len() {
            0 => problems.add("", format!("the device {} needs `points` or a `profile`", quote(&self.name))),
            count if count > POINTS_MAX => {
                problems.add("", format!("{count} points are more than a device's {POINTS_MAX}"))
            }
            _ => {}
        }
        let limits = self.limits(profile, problems);
        let inherited = Inherited {
            device: if named.is_ok() { &self.name } else { "device" },
            base: self.base.as_ref(),
            order: self.order.or(profile.order).unwrap_or_default(),
            heartbeat: self.heartbeat,
            registers_max: limits.registers_max,
        };
        let mut in_profile = Problems::default();
        let mut points = compile_points(&profile.points, inherited, &mut in_profile);
        for (problem, choice) in in_profile.0.iter().zip(self.profile.iter().cycle()) {
            problems.add(
                "profile",
                format!("in the profile {}, {}: {}", quote(&choice.name), problem.key, problem.message),
            );
        }
        let own = compile_points(&self.points, inherited, problems);
        points.retain(|point| own.iter().all(|own| own.sensor != point.sensor));
        points.extend(own);
        self.check_exponents(profile, &points, inherited.device, problems);
        if points.iter().map(Point::memory_bytes).sum::<usize>() > POLL_BYTES_MAX {
            problems.add("", "the device's points come to more than 512 KiB a poll");
            points.clear();
        }
        (limits, points)
    }

    /// A point of the profile may take its exponent from one of the device's own, so this comes after both are known.
    fn check_exponents(&self, profile: &Profile, points: &[Point], device: &str, problems: &mut Problems) {
        let names = BTreeSet::from_iter(self.points.iter().chain(&profile.points).map(|point| point.name.as_str()));
        let sound = BTreeMap::from_iter(points.iter().map(|point| (point.sensor.as_str(), point)));
        let name_of = |sensor: &str| sensor[device.len() + 1..].to_owned();
        for point in points {
            let Some(exponent) = &point.exponent else { continue };
            let fault = match sound.get(exponent.as_str()) {
                Some(exponent) if !exponent.is_plain_number() => "is text, a waveform, or has an exponent of its own",
                None if !names.contains(name_of(exponent).as_str()) => "is no point of this device",
                _ => continue,
            };
            let name = name_of(&point.sensor);
            let own = self.points.iter().position(|own| own.name == name);
            let key = own.map_or("profile".to_owned(), |index| format!("points.{index}.exponent"));
            problems.add(key, format!("{}, the exponent of {}, {fault}", quote(&name_of(exponent)), quote(&name)));
        }
    }

    fn limits(&self, profile: &Profile, problems: &mut Problems) -> Limits {
        let mut count_max = |key: &str, chosen: Option<u16>, table: Table| match chosen {
            Some(count) if (1..=table.count_max()).contains(&count) => count,
            Some(count) => {
                problems.add(key, format!("{key} is {count}, and must be from 1 to {}", table.count_max()));
                table.count_max()
            }
            None => table.count_max(),
        };
        Limits {
            registers_max: count_max("registers_max", self.registers_max.or(profile.registers_max), Table::Holding),
            bits_max: count_max("bits_max", self.bits_max.or(profile.bits_max), Table::Coil),
            gap_max: self.gap_max.or(profile.gap_max).unwrap_or(0),
        }
    }
}

fn compile_points(points: &[PointSettings], inherited: Inherited<'_>, problems: &mut Problems) -> Vec<Point> {
    let mut names = BTreeSet::new();
    let compiled = points.iter().enumerate().filter_map(|(index, point)| {
        problems.within(format_args!("points.{index}"), |problems| {
            let is_new = names.insert(&point.name);
            if !is_new {
                problems.add("name", format!("two points are named {}", quote(&point.name)));
            }
            point.compile(inherited, problems)
        })
    });
    compiled.collect()
}
