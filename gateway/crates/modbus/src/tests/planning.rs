//! The planner's promises, on random devices.

use std::collections::BTreeSet;

use millrace_model::settings::Problems;

use super::{checked, device, parse};
use crate::describe;
use crate::plan::{Limits, Plan, Request};
use crate::point::Point;

fn random_device(rng: &mut fastrand::Rng) -> (Limits, Vec<Point>) {
    let base = rng.choice([0, 64_000]).unwrap();
    let spread = rng.choice([10, 100, 600]).unwrap();
    let mut points = String::new();
    for index in 0..rng.usize(1..60) {
        let table = rng.choice(["coil", "discrete", "input", "holding", "holding"]).unwrap();
        let mut keys = format!("name='p{index}',table='{table}',address={}", base + rng.u16(..spread));
        if matches!(table, "input" | "holding") {
            keys += &format!(",type='{}'", rng.choice(["i16", "f32", "u48", "f64"]).unwrap());
            if rng.u8(..20) == 0 {
                keys += &format!(",samples={},sample_rate_hz=100", rng.u16(1..200));
            }
        }
        points += &format!("{{{keys}}},");
    }
    let registers = rng.u16(4..=125);
    let bits = rng.u16(1..=2000);
    let gap = rng.choice([0, 0, 3, 65535]).unwrap();
    let keys = format!("registers_max={registers};bits_max={bits};gap_max={gap};points=[{points}]");
    checked(parse(&format!("url='tcp://127.0.0.1';[[device]];name='d';{keys}"))).devices[0]
        .compile(&mut Problems::default())
}

fn assert_sound(plan: &Plan, limits: Limits, request: &Request) {
    let extent = request.extent;
    let pieces = &plan.pieces[request.pieces.clone()];
    assert!(extent.count <= if extent.table.holds_bits() { limits.bits_max } else { limits.registers_max });
    assert!(pieces.iter().all(|piece| piece.extent.table == extent.table));
    let wanted: BTreeSet<u32> =
        pieces.iter().flat_map(|piece| piece.extent.address.into()..piece.extent.end()).collect();
    assert_eq!((wanted.first(), wanted.last()), (Some(&extent.address.into()), Some(&(extent.end() - 1))));
    assert!(wanted.iter().zip(wanted.iter().skip(1)).all(|(one, next)| next - one - 1 <= limits.gap_max.into()));
}

#[test]
fn every_value_is_read_whole_within_the_limits_and_neighbours_share() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let (limits, points) = random_device(&mut rng);
        let plan = Plan::new(&points, limits);
        let requests = plan.requests();
        requests.iter().for_each(|request| assert_sound(&plan, limits, request));

        let mut read_bytes = vec![0; points.len()];
        for piece in requests.iter().flat_map(|request| &plan.pieces[request.pieces.clone()]) {
            let point = &points[piece.point];
            let skipped_bytes = usize::from(piece.extent.address - point.address) * point.table.cell_bytes();
            assert_eq!((piece.first_byte, skipped_bytes), (read_bytes[piece.point], read_bytes[piece.point]));
            assert_eq!(piece.extent.count % point.value_cells, 0, "a value is cut in two");
            read_bytes[piece.point] += piece.extent.memory_bytes();
        }
        assert_eq!(read_bytes, points.iter().map(Point::memory_bytes).collect::<Vec<_>>());

        for pair in requests.windows(2).filter(|pair| pair[0].extent.table == pair[1].extent.table) {
            let one = pair[0].extent;
            let next = pair[1].extent;
            let most = if one.table.holds_bits() { limits.bits_max } else { limits.registers_max };
            let far = u32::from(next.address) > one.end() + u32::from(limits.gap_max);
            assert!(far || next.end() - u32::from(one.address) > most.into(), "{one} and {next} could be one");
        }
    }
}

#[test]
fn splitting_ends_with_exactly_the_pieces_that_touch_a_missing_address() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let (limits, points) = random_device(&mut rng);
        let plan = Plan::new(&points, limits);
        let missing = u32::from(plan.pieces[rng.usize(..plan.pieces.len())].extent.address) + rng.u32(..3);
        let touches = |extent: crate::Extent| (extent.address.into()..extent.end()).contains(&missing);
        let mut pending = plan.requests();
        let mut granted = Vec::new();
        let mut refused = Vec::new();
        while let Some(request) = pending.pop() {
            assert_sound(&plan, limits, &request);
            match plan.split(&request) {
                _ if !touches(request.extent) => granted.extend(request.pieces),
                Some(parts) => pending.extend(parts),
                None => refused.extend(request.pieces),
            }
        }
        granted.sort_unstable();
        refused.sort_unstable();
        assert_eq!((refused, granted), (0..plan.pieces.len()).partition(|&index| touches(plan.pieces[index].extent)));
    }
}

#[test]
fn the_plan_is_described_with_the_load_of_a_serial_line() {
    let text = describe(&parse(&format!("url='rtu:///dev/ttyS0?baud=9600'{}", device("d", 3, &[0, 1, 9]))));
    assert!(text.contains("function 3, holding 0-1 (ref 40001-40002), count 2: p0, p1\n"), "{text}");
    assert!(text.contains("function 3, holding 9 (ref 40010), count 1: p9\n"), "{text}");
    // 32 bytes and four gaps of 3.5, at 11 bits each, take 52.7 ms.
    assert!(text.contains("busy 1054%") && text.contains("skipped"), "{text}");
}
