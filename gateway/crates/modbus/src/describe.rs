//! The requests that a link would make, in words, for `millrace check`.

use std::fmt::Write;

use millrace_model::settings::Problems;

use super::LinkSettings;
use super::link::wire_time;
use super::plan::Plan;

const NAMES_SHOWN_MAX: usize = 6;

/// The sensors that a link's points are stored as.
pub fn sensor_names(link: &LinkSettings) -> Vec<String> {
    let points = link.devices.iter().flat_map(|device| device.compile(&mut Problems::default()).1);
    points.map(|point| point.sensor).collect()
}

/// One line for each request, and for a serial link how full it would be. The settings have passed [`super::check`].
pub fn describe(link: &LinkSettings) -> String {
    let Ok(endpoint) = link.endpoint() else { return String::new() };
    let mut text = format!("Modbus {}\n", link.url);
    let mut load = 0.0;
    for device in &link.devices {
        let (limits, points) = device.compile(&mut Problems::default());
        let plan = Plan::new(&points, limits);
        let _ = writeln!(text, "  {}: unit {}, every {}", device.name, device.unit_id, device.interval);
        for request in plan.requests() {
            let extent = request.extent;
            let pieces = &plan.pieces[request.pieces];
            let names = pieces.iter().filter_map(|piece| points[piece.point].sensor.get(device.name.len() + 1..));
            let mut names = names.take(NAMES_SHOWN_MAX).collect::<Vec<_>>().join(", ");
            if pieces.len() > NAMES_SHOWN_MAX {
                let _ = write!(names, " and {} more", pieces.len() - NAMES_SHOWN_MAX);
            }
            let _ =
                writeln!(text, "    function {}, {extent}, count {}: {names}", extent.table.function(), extent.count);
            let busy = wire_time(&endpoint, extent) + endpoint.frame_gap() + endpoint.frame_gap().max(link.pause.0);
            load += busy.div_duration_f64(device.interval.0);
        }
    }
    if !endpoint.transfer_time(1).is_zero() {
        let _ =
            writeln!(text, "  The line is busy {:.0}% of the time, plus what devices take to answer.", load * 100.0);
        if load > 1.0 {
            text.push_str("  Polls will be skipped: lengthen the intervals or raise the baud rate.\n");
        }
    }
    text
}
