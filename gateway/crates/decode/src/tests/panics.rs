//! A real panic, in the middle of a message of each format.

use super::sparkplug::{aliased, born, payload, send, whole};
use super::*;
use crate::panics::TRIPWIRE;

const REASON: &str = r#"decoding failed with an internal error: "tripped by\u{1b}7654321987""#;
const TIME: &str = "2026-11-01T00:00:00Z";

/// `decode` reads a message with a rejected part, a sound reading, and then the value that it is given.
fn assert_rejected_alone(decode: impl Fn(f64, &mut Batch) -> Option<String>) {
    let mut expected = Batch::new();
    decode(2.0, &mut expected);
    decode(3.0, &mut expected);
    assert_eq!(expected.len(), 4);

    let mut batch = Batch::new();
    decode(2.0, &mut batch);
    assert!(decode(TRIPWIRE, &mut batch).unwrap().ends_with(REASON));
    decode(3.0, &mut batch);
    assert_eq!(Vec::from_iter(describe(&batch).take(4)), Vec::from_iter(describe(&expected).take(4)));
    assert_eq!(Vec::from_iter(batch.items().map(|item| item.ends_message)), [false, true, false, true]);
    assert_eq!(batch.receipt.rejected, expected.receipt.rejected + 1);
    assert_eq!(batch.receipt.errors.iter().filter(|error| error.message == REASON).count(), 1);
}

fn json(value: f64) -> Vec<u8> {
    let record = |sensor: &str, value: f64| format!(r#"{{"sensor":"{sensor}","time":"{TIME}","value":{value}}}"#);
    [record("*", 0.0), record("a", 1.0), record("b", value)].join("\n").into_bytes()
}

fn lines(value: f64) -> Vec<u8> {
    format!("broken\na value=1\nb value={value}").into_bytes()
}

fn table(value: f64) -> Vec<u8> {
    format!("sensor,time,value\n*,{TIME},0\na,{TIME},1\nb,{TIME},{value}\n").into_bytes()
}

#[test]
fn an_http_body_is_rejected_alone() {
    assert_rejected_alone(|value, batch| default_mapping(&json(value), None, batch));
    assert_rejected_alone(|value, batch| backfill(&json(value), None, NOW, batch));
    assert_rejected_alone(|value, batch| line_protocol(&lines(value), None, batch));
    assert_rejected_alone(|value, batch| csv_table(&table(value), csv::Options::default(), NOW, batch));
}

#[test]
fn an_mqtt_message_is_rejected_alone() {
    let maps = "mqtt.map = [{topic='lines', format='line'}, {topic='table', format='csv'},
        {topic='mapped', sensor='{/sensor}', value='/value'}]";
    let decoder = decoder(maps).unwrap();
    type Encode = fn(f64) -> Vec<u8>;
    let formats: [(&str, Encode); 4] = [("t", json), ("mapped", json), ("lines", lines), ("table", table)];
    for (topic, payload) in formats {
        assert_rejected_alone(|value, batch| {
            decoder.decode(Message { topic, payload: &payload(value), replayed: false, now: NOW }, batch).rejection
        });
    }
}

#[test]
fn an_imported_row_is_rejected_alone() {
    let file = format!("time,a,b\n{TIME},1,{TRIPWIRE}\n{TIME},2,3\n");
    let expected = [format!("rejected: line 2: {REASON}"), format!("a = 2 at {TIME}"), format!("b = 3 at {TIME}")];
    assert_eq!(super::scripts::import("csv", csv::Options::default(), file.as_bytes()), expected);
}

#[test]
fn a_sparkplug_node_is_born_again_and_its_neighbour_goes_on() {
    let decoder = Decoder::default();
    let birth = payload(0, 0, &[born("count", 1, 8, &[whole(11, 5)])]);
    let data = |value: u64| payload(1, 1, &[aliased(1, whole(11, value))]);
    send(&decoder, 0, "NBIRTH/n", &birth);
    send(&decoder, 0, "NBIRTH/m", &birth);
    assert_eq!(send(&decoder, 1, "NDATA/n", &data(TRIPWIRE as u64)), [format!("rejected: {REASON}")]);
    assert_eq!(send(&decoder, 1, "NDATA/m", &data(6)), ["g/m/count = 6 at :01Z"]);
    assert!(send(&decoder, 1, "NDATA/n", &data(6)).contains(&"reply on spBv1.0/g/NCMD/n".to_owned()));
    send(&decoder, 2, "NBIRTH/n", &birth);
    assert_eq!(send(&decoder, 2, "NDATA/n", &data(7)), ["g/n/count = 7 at :01Z"]);
}
