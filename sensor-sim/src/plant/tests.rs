use millrace_shim::frame::{self, Frame};
use tokio_modbus::prelude::*;

use super::machine::Moment;
use super::*;

fn scenario(machine_keys: &str) -> Site {
    Site::parse(&format!("[[machine]]\nname = \"m\"\nsample_rate_hz = 100\n{machine_keys}")).unwrap()
}

/// The times, in seconds, of the readings that arrive from a ten-second run.
fn arrivals(fault: &str) -> Vec<i64> {
    let scenario = scenario(&format!("fault = [{{ {fault} }}]"));
    let mut schedule = Schedule::new(&scenario, 0);
    let mut messages: Vec<_> = (0..10).flat_map(|second| schedule.messages(second, None)).collect();
    messages.extend(schedule.stragglers());
    messages.iter().filter(|(message, _)| message.topic == "m").map(|(m, _)| m.time_ns / NS_PER_SECOND).collect()
}

#[test]
fn link_faults_do_what_they_say() {
    assert_eq!(arrivals(r#"kind = "dropouts", from = "1s", lasts = "2s", every = "5s""#), [0, 3, 4, 5, 8, 9]);
    assert_eq!(arrivals(r#"kind = "repeats", from = "8s""#), [0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9]);
    assert_eq!(arrivals(r#"kind = "reordering", from = "5s""#), [0, 1, 2, 3, 4, 6, 5, 8, 7, 9]);
    assert_eq!(arrivals(r#"kind = "wrong_clock", from = "8s", by = "-1m""#)[7..], [7, -52, -51]);
}

#[test]
fn machine_faults_develop() {
    let gauges = |kind: &str, second| {
        let scenario = scenario(&format!(r#"fault = [{{ kind = "{kind}", from = "10s", ramp = "20s" }}]"#));
        Moment::new(&scenario.machines[0], 0, second).gauges()
    };
    let warming =
        [10, 20, 30, 90].map(|second| gauges("overheating", second).celsius - gauges("overheating", 0).celsius);
    assert_eq!(warming.map(f64::round), [0.0, 20.0, 40.0, 40.0]);
    for kind in ["imbalance", "misalignment"] {
        assert!(gauges(kind, 0).velocity_mm_s < 1.4 && gauges(kind, 30).velocity_mm_s > 4.5, "{kind}");
    }
    assert_eq!(gauges("stopped", 30).rpm, 0.0);
}

#[test]
fn a_drive_swings_the_speed_and_a_wireless_sensor_sends_a_burst_for_each_axis() {
    let keys = "rpm = 1500\ndrive = { low_rpm = 900, period = '40s' }\nburst = 128\naxes = 3\nwaveform_every = '5s'";
    let scenario = scenario(keys);
    for (second, rpm) in [(0, 1500.0), (10, 1200.0), (20, 900.0), (40, 1500.0)] {
        assert!((Moment::new(&scenario.machines[0], 0, second).gauges().rpm - rpm).abs() < 10.0, "{second}");
    }
    let blocks =
        Schedule::new(&scenario, 0).messages(5, None).into_iter().filter_map(|(message, _)| match message.body {
            Body::Waveform { samples, .. } => Some(format!("{} {}", message.topic, samples.to_f64().len())),
            Body::Readings(_) => None,
        });
    assert_eq!(Vec::from_iter(blocks), ["m/vib/x 128", "m/vib/y 128", "m/vib/z 128"]);
}

#[test]
fn history_repeats_the_live_run_bit_for_bit() {
    let demo = Site::demo().unwrap();
    let live = Schedule::new(&demo, 1_800_000_000).messages(3600, None);
    let history = Schedule::new(&demo, 1_800_000_000).messages(3600, demo.history.as_ref());
    assert!(live.iter().any(|(message, _)| matches!(message.body, Body::Waveform { .. })));
    assert!(live.iter().all(|message| history.contains(message)));
    assert_ne!(live, Schedule::new(&Site { seed: demo.seed + 1, ..demo }, 1_800_000_000).messages(3600, None));
}

#[test]
fn only_the_demos_compressor_gets_hot_and_within_a_minute() {
    let demo = Site::demo().unwrap();
    for machine in &demo.machines {
        let hot = |&second: &i64| Moment::new(machine, demo.seed, second).gauges().celsius > 80.0;
        let first = (-86_400..86_400).step_by(10).find(hot);
        assert_eq!(first.map(|second| (0..=40).contains(&second)), (machine.name == "compressor-1").then_some(true));
    }
}

#[test]
fn both_encodings_hold_the_message() {
    let message = Message { topic: "m".into(), time_ns: 1_500_000_000, body: Body::Readings(vec![("temp", 41.5)]) };
    assert_eq!(message.encode(Encoding::Json).unwrap(), br#"{"temp":41.5,"time":"1970-01-01T00:00:01.5Z"}"#);
    let bytes = message.encode(Encoding::Frames).unwrap();
    let Ok((Frame::Readings(readings), [])) = frame::decode(&bytes) else { panic!("{bytes:?}") };
    assert_eq!(readings.iter().collect::<Vec<_>>(), [frame::Reading::new("temp", "", 41.5)]);
}

#[test]
fn a_bad_scenario_names_every_problem() {
    let text = "[[machine]]\nname = \"a+\"\nrpm = 0\nwaveform_every = \"0s\"\nfault = [{ kind = \"late_replies\" }]";
    let problems = Site::parse(text).unwrap_err().to_string();
    for word in ["name needs", "rpm", "waveform_every", "need by", "needs via"] {
        assert!(problems.contains(word), "{problems}");
    }
    assert!(Site::parse("[[machine]]\nrmp = 1").unwrap_err().to_string().contains("line 2"));
}

#[tokio::test]
async fn a_modbus_machine_answers_with_its_gauges() {
    let scenario = Arc::new(scenario("via = \"modbus_tcp\"\ntemperature = -20"));
    let server = Server::tcp(Ports::free().modbus).unwrap();
    let address = server.url.trim_start_matches("tcp://").parse().unwrap();
    let gauges = Moment::new(&scenario.machines[0], 0, 0).gauges();
    tokio::spawn(server.serve(Devices { scenario, via: Via::ModbusTcp, second: Arc::default() }));
    let mut client = tcp::connect_slave(address, Slave(1)).await.unwrap();
    let registers = client.read_holding_registers(0, 3).await.unwrap().unwrap();
    assert_eq!((f64::from(registers[0] as i16) / 10.0, f64::from(registers[1])), (gauges.celsius, gauges.rpm));
    assert_eq!(client.read_holding_registers(2, 2).await.unwrap(), Err(ExceptionCode::IllegalDataAddress));
}

#[test]
fn a_program_can_build_a_plain_scenario_field_by_field() {
    let machine = Machine {
        name: "m".to_owned(),
        via: Via::Frames,
        rpm: 1480.0,
        temperature: 55.0,
        bearing: crate::signal::Bearing::default(),
        sample_rate_hz: 100,
        readings_every: Seconds(1.0),
        waveform_every: Seconds(1.0),
        faults: Vec::new(),
    };
    assert_eq!(machine, Machine { name: "m".to_owned(), sample_rate_hz: 100, ..Machine::default() });
    let plain = Scenario { seed: 0, duration: None, history: None, machines: vec![machine] };
    assert_eq!(Site::from(plain), scenario(""));

    let (plain, whole) = (Site::from(Scenario::demo().unwrap()), Site::demo().unwrap());
    assert_eq!(plain.machines.len() + 2, whole.machines.len());
    assert!(plain.machines.iter().all(|machine| whole.machines.contains(machine)));
}
