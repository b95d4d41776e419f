//! The config that a gateway needs to poll, label and judge a scenario's machines.

use super::modbus::{POINTS_TOML, Server};
use super::site::{Asset, Site};
use crate::signal::Bearing;

const RULES_TOML: &str = r#"[[rule]]
name = "hot"
match = "*/temp"
kind = "threshold"
above = 80
deadband = 2
severity = "critical"

[[rule]]
name = "vibration"
match = "*/velocity*"
kind = "iso20816"
group = 2
support = "rigid"

[[rule]]
name = "bearing"
match = "*/vib*"
kind = "bearing"

[[rule]]
name = "unbalance"
match = "*/vib*"
kind = "unbalance"
learn = "6h"
"#;

/// Names need no escaping, since the scenario's check allows only plain ones.
pub(super) fn render(scenario: &Site, servers: &[Server]) -> String {
    let mut sections = Vec::new();
    for server in servers {
        sections.push(format!("[[modbus]]\nurl = \"{}\"", server.url));
        for (machine, unit_id) in scenario.machines.iter().zip(1..).filter(|(machine, _)| machine.via == server.via) {
            let (name, interval) = (&machine.name, machine.readings_every.whole());
            sections.push(format!(
                "[[modbus.device]]\nname = \"{name}\"\nunit_id = {unit_id}\ninterval = \"{interval}s\"\n{POINTS_TOML}"
            ));
        }
    }
    sections.extend(scenario.machines.iter().flat_map(sensors));
    sections.push(RULES_TOML.to_owned());
    sections.join("\n\n")
}

fn sensors(machine: &Asset) -> [String; 4] {
    let name = &machine.name;
    let sensor = |suffix: &str, keys: &str| format!("[[sensor]]\nmatch = \"{name}/{suffix}\"\n{keys}");
    let Bearing { balls, ball_diameter, pitch_diameter, contact_angle } = machine.bearing;
    let geometry = format!(
        "balls = {balls}, ball_diameter = {ball_diameter:?}, pitch_diameter = {pitch_diameter:?}, \
         contact_angle = {contact_angle:?}"
    );
    [
        sensor("*", &format!("tags = {{ machine = \"{name}\" }}")),
        sensor("temp", "unit = \"°C\""),
        sensor("rpm", "unit = \"rpm\""),
        if machine.via.is_modbus() {
            sensor("velocity", "unit = \"mm/s\"")
        } else {
            sensor(
                if machine.axes == 1 { "vib" } else { "vib/*" },
                &format!("unit = \"g\"\nrpm = \"{name}/rpm\"\nbearing = {{ {geometry} }}"),
            )
        },
    ]
}
