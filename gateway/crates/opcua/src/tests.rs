//! What needs no server: settings, trust, values and times. The second tier has the rest, against asyncua.

use std::time::Duration;

use millrace_model::settings::Problems;
use millrace_model::{Batch, Quality, Reason, Samples, Time};
use opcua::crypto::SecurityPolicy;
use opcua::types::{
    DataValue, DateTime, EndpointDescription, MessageSecurityMode, StatusCode, UserTokenPolicy, Variant,
};

use crate::node::{Message, Node};
use crate::settings::NodeSettings;
use crate::value::{self, Shape, Value};
use crate::{ClientError, ServerSettings, security};

/// From TOML in which `|` ends a line.
fn server(keys: &str) -> ServerSettings {
    toml::from_str(&format!("name='plc'|url='opc.tcp://127.0.0.1:4840'|{keys}").replace('|', "\n")).unwrap()
}

fn wrong_keys(servers: &[ServerSettings]) -> Vec<String> {
    let mut problems = Problems::default();
    crate::check(servers, &mut problems);
    problems.0.into_iter().map(|problem| problem.key).collect()
}

#[test]
fn a_mistake_is_laid_to_its_key() {
    assert_eq!(server(""), ServerSettings::new("plc", "opc.tcp://127.0.0.1:4840"));
    assert!(wrong_keys(&[server("nodes=[{name='a',id='nsu=urn:plc;s=A'}, {name='b',id='i=2258'}]")]).is_empty());
    for (keys, key) in [
        ("", "0"),
        ("nodes=[{name='a',id='Pump1.Temp'}]", "0.nodes.0.id"),
        ("nodes=[{name='a',id='i=1'}, {name='a',id='i=2'}]", "0.nodes.1.name"),
        ("nodes=[{name='a',id='i=1',sample_rate_hz=0}]", "0.nodes.0.sample_rate_hz"),
        ("browse=['A']|interval='0s'", "0.interval"),
        ("browse=['A']|password='word'", "0.password"),
        ("browse=['A']|trust=['no-such-file.der']", "0.trust.0"),
        ("browse=['A']|security='None'|mode='sign'", "0.security"),
    ] {
        assert_eq!(wrong_keys(&[server(keys)]), [key], "{keys}");
    }
    let inner = ServerSettings { name: "plc/inner".to_owned(), ..server("browse=['A']") };
    assert_eq!(wrong_keys(&[server("browse=['A']"), inner]), ["1.name"]);
}

#[test]
fn only_a_trusted_endpoint_of_the_wanted_security_is_chosen_and_at_the_configured_address() {
    let endpoint = |policy: SecurityPolicy, security_mode| EndpointDescription {
        endpoint_url: "opc.tcp://known-only-to-itself:1".into(),
        security_policy_uri: policy.to_uri().into(),
        security_mode,
        server_certificate: b"abc".to_vec().into(),
        user_identity_tokens: Some(vec![UserTokenPolicy::anonymous()]),
        ..EndpointDescription::default()
    };
    let offered = [
        endpoint(SecurityPolicy::None, MessageSecurityMode::None),
        endpoint(SecurityPolicy::Basic256Sha256, MessageSecurityMode::SignAndEncrypt),
    ];
    let sha1 = "a9:99:3e:36:47:06:81:6a:ba:3e:25:71:78:50:c2:6c:9c:d0:d8:9d";
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    for thumbprint in [sha1, sha256] {
        let settings = server(&format!("trust=['{thumbprint}']"));
        let chosen = security::choose(&settings, &offered).unwrap();
        assert_eq!(
            (chosen.security_mode, chosen.endpoint_url.as_ref()),
            (MessageSecurityMode::SignAndEncrypt, &*settings.url)
        );
        assert!(matches!(security::choose(&settings, &offered[..1]), Err(ClientError::NoEndpoint { .. })));
    }
    let other = server(&format!("trust=['{}']", sha1.replace('a', "b")));
    assert!(
        security::choose(&other, &offered)
            .unwrap_err()
            .to_string()
            .contains("A9993E364706816ABA3E25717850C26C9CD0D89D")
    );
    assert_eq!(server("username='me'").policy(), SecurityPolicy::Basic256Sha256);
}

fn data(value: impl Into<Variant>, status: StatusCode) -> DataValue {
    DataValue { value: Some(value.into()), status: Some(status), ..DataValue::null() }
}

#[test]
fn a_value_is_never_better_than_its_status() {
    for (status, value) in [
        (StatusCode::GoodClamped, Value::Number(7.0, Quality::Good)),
        (StatusCode::UncertainLastUsableValue, Value::Number(7.0, Quality::Uncertain(Reason::Status))),
        (StatusCode::BadSensorFailure, Value::Bad(Reason::Status)),
        (StatusCode::BadNoCommunication, Value::Bad(Reason::Offline)),
        (StatusCode::from(0xC000_0000), Value::Bad(Reason::Status)),
    ] {
        assert_eq!(Shape::PLAIN.read(&data(7i16, status)), Ok(value));
    }
    assert_eq!(Shape::PLAIN.read(&data("x".repeat(1025), StatusCode::Good)), Ok(Value::Bad(Reason::Invalid)));
    let stamped = DataValue { source_timestamp: Some(DateTime::ymd_hms(2026, 3, 2, 9, 0, 0)), ..DataValue::null() };
    assert_eq!(value::time(&stamped), Some(Time::from_secs(1_772_442_000)));
}

#[test]
fn an_array_is_a_waveform_or_an_element_or_is_explained() {
    let array = data(vec![3i16, -4], StatusCode::Good);
    let read = |node: NodeSettings| Shape::of(&NodeSettings { scale: Some(0.1), ..node }).read(&array);
    let Ok(Value::Waveform(block)) = read(NodeSettings { sample_rate_hz: Some(8.0), ..Default::default() }) else {
        panic!()
    };
    assert_eq!((block.samples, block.scale), (Samples::Int(vec![3, -4]), 0.1));
    assert_eq!(read(NodeSettings { index: Some(0), ..Default::default() }), Ok(Value::Number(0.3, Quality::Good)));
    assert!(read(NodeSettings { index: Some(2), ..Default::default() }).is_err());
    assert!(read(NodeSettings::default()).unwrap_err().contains("sample_rate_hz"));
}

#[test]
fn each_change_becomes_the_latest_reading_and_keeps_its_time_where_it_can() {
    let now = Time::from_secs(1_772_442_000);
    let ago = |millis| Some(now.minus(Duration::from_millis(millis)));
    let ahead = |millis| Some(now.plus(Duration::from_millis(millis)));
    let number = || Value::Number(1.0, Quality::Good);
    let mut node = Node::new("plc/a".into());
    let mut message = Message { batch: Batch::new(), tags: Vec::new(), now, redated: 0 };
    message.add(&mut node, number(), ago(60_000));
    message.add(&mut node, Value::Bad(Reason::Offline), None);
    message.add(&mut node, Value::Bad(Reason::Offline), None);
    node.awaits_first = true;
    // The value from before the outage; a change from just before that arrived; one after it; one by a clock set back.
    for time in [ago(60_000), ago(500), ahead(500), ago(600_000)] {
        message.add(&mut node, number(), time);
    }
    let times = Vec::from_iter(message.batch.items().map(|item| item.reading().unwrap().time));
    assert_eq!(times, [ago(60_000), None, None, ahead(2), ahead(500), None]);
    assert!(message.batch.items().all(|item| item.hint().reporting.on_change));
}
