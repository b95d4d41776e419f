use millrace_model::settings::Problems;

use super::*;

fn compile(keys: &str) -> (Format, Problems) {
    let settings: PointSettings = toml::from_str(&format!("name='p'\nbyte=0\n{}", keys.replace(';', "\n"))).unwrap();
    let mut problems = Problems::default();
    (settings.compile(Order::Abcd, &mut problems), problems)
}

fn read(keys: &str, hex: &str) -> Result<f64, Reason> {
    let (format, problems) = compile(keys);
    assert_eq!(problems.0, [], "{keys}");
    format.value(&hex::decode(hex.replace(' ', "")).unwrap(), 0).unwrap()
}

#[test]
fn known_bytes_give_known_values() {
    let float = f64::from(123.456f32);
    for (keys, hex, expected) in [
        ("type='f32'", "42F6 E979", Ok(float)),
        ("type='f32';order='CDAB'", "E979 42F6", Ok(float)),
        ("type='f32';order='BADC'", "F642 79E9", Ok(float)),
        ("type='f32';order='DCBA'", "79E9 F642", Ok(float)),
        ("type='f64';order='CDAB'", "BE77 1A9F DD2F 405E", Ok(123.456)),
        ("type='f16'", "C100", Ok(-2.5)),
        ("type='u16';order='CDAB'", "0102", Ok(258.0)),
        ("type='u16';order='BADC'", "0102", Ok(513.0)),
        ("type='i24';order='DCBA'", "FEFFFF", Ok(-2.0)),
        ("type='bool'", "40", Ok(1.0)),
        ("type='i16';scale=0.1", "016C", Ok(36.4)),
        ("type='u8';scale=0.1", "03", Ok(0.3)),
        ("type='u16';scale=0.01;bias=-273.15", "7477", Ok(25.0)),
        ("type='f32';scale=0.1", "4040 0000", Ok(0.3)),
        ("type='i16';bit=15", "8000", Ok(1.0)),
        ("type='u8';bits=[4,7]", "A5", Ok(10.0)),
        ("type='i16';bits=[15,2]", "FFF3", Ok(-4.0)),
        ("type='i16';invalid=[0x8000]", "8000", Err(Reason::Invalid)),
        ("type='i16';invalid=[-32768];order='DCBA'", "0080", Err(Reason::Invalid)),
        ("type='u16';invalid=[0xFFFF];bit=0", "FFFF", Err(Reason::Invalid)),
        ("type='u16';invalid=[1];bit=0", "0003", Ok(1.0)),
        ("type='u64';invalid=['0xFFFF_FFFF_FFFF_FFFF']", "FFFF FFFF FFFF FFFF", Err(Reason::Invalid)),
        ("type='f32';invalid=[-9999.0]", "C61C 3C00", Err(Reason::Invalid)),
        ("type='f32'", "7FC0 0000", Err(Reason::NotFinite)),
        ("type='u16';scale=1e308", "0100", Err(Reason::NotFinite)),
    ] {
        assert_eq!(read(keys, hex), expected, "{keys} on {hex}");
    }
}

#[test]
fn a_wrong_format_names_its_key() {
    for (keys, key) in [
        ("type='u16';bit=16", "bit"),
        ("type='u16';bit=1;bits=[1,2]", "bits"),
        ("type='f32';bits=[1,2]", "bits"),
        ("type='u8';invalid=[0,256]", "invalid.1"),
        ("type='i16';invalid=[-3276.8]", "invalid.0"),
        ("type='f32';invalid=[-9999]", "invalid.0"),
        ("type='u16';scale=0", "scale"),
        ("type='u16';bias=nan", "bias"),
        ("type='u24';order='CDAB'", "order"),
    ] {
        let found: Vec<_> = compile(keys).1.0.into_iter().map(|problem| problem.key).collect();
        assert_eq!(found, [key], "{keys}");
    }
}

#[test]
fn a_value_that_runs_off_the_end_is_absent() {
    let format = Format::plain(Type::U32, Order::Abcd);
    assert_eq!(format.value(&[0, 0, 0, 0, 7], 1), Some(Ok(7.0)));
    for at in [2, 5, usize::MAX] {
        assert_eq!(format.value(&[0; 5], at), None);
    }
}

/// Lays big-endian bytes out as a device with that order would.
fn on_the_wire(mut bytes: Vec<u8>, order: Order) -> Vec<u8> {
    if matches!(order, Order::Cdab | Order::Dcba) {
        bytes.reverse();
    }
    if matches!(order, Order::Cdab | Order::Badc) {
        bytes.chunks_mut(2).for_each(<[u8]>::reverse);
    }
    bytes
}

#[test]
fn any_run_of_bits_of_any_integer_survives_every_order() {
    let mut rng = fastrand::Rng::with_seed(1);
    let integers = Type::ALL.iter().filter(|kind| matches!(kind.class(), Class::Signed | Class::Unsigned));
    for (&kind, order) in integers.flat_map(|kind| Order::ALL.map(|order| (kind, order))) {
        if kind.bytes() == 3 && matches!(order, Order::Cdab | Order::Badc) {
            continue;
        }
        for _ in 0..300 {
            let raw = rng.u64(..);
            let bits = rng.bool().then(|| rng.u32(..kind.bits() - 1)).map(|low| [low, rng.u32(low + 1..kind.bits())]);
            let [low, high] = bits.unwrap_or([0, kind.bits() - 1]);
            let sign = |bit| if bit == high && kind.class() == Class::Signed { -1 } else { 1 };
            let expected: i128 = (low..=high).map(|bit| sign(bit) * (i128::from(raw >> bit & 1) << (bit - low))).sum();
            let settings = FormatSettings { kind, order, bit: None, bits, invalid: &[], scale: None, bias: None };
            let bytes = on_the_wire(raw.to_be_bytes()[8 - kind.bytes()..].to_vec(), order);
            let value = settings.compile(&mut Problems::default()).value(&bytes, 0);
            assert_eq!(value, Some(Ok(expected as f64)), "{settings:?} on {bytes:02X?}");
        }
    }
}

#[test]
fn any_float_survives_every_order_or_is_bad() {
    let mut rng = fastrand::Rng::with_seed(2);
    for order in Order::ALL.repeat(1000) {
        let half = half::f16::from_bits(rng.u16(..));
        let single = f32::from_bits(rng.u32(..));
        let double = f64::from_bits(rng.u64(..));
        for (kind, bytes, value) in [
            (Type::F16, half.to_be_bytes().to_vec(), half.to_f64()),
            (Type::F32, single.to_be_bytes().to_vec(), single.into()),
            (Type::F64, double.to_be_bytes().to_vec(), double),
        ] {
            let expected = if value.is_finite() { Ok(value) } else { Err(Reason::NotFinite) };
            assert_eq!(Format::plain(kind, order).value(&on_the_wire(bytes, order), 0), Some(expected));
        }
    }
}

#[test]
fn scaling_gives_the_double_nearest_the_decimal_answer() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let raw = i64::from(rng.i32(..));
        let scale = rng.i64(-9999..9999);
        let bias = rng.i64(-999_999..999_999);
        let places = rng.u32(..12);
        let decimal = |digits: i64| format!("{digits}e-{places}").parse::<f64>().unwrap();
        let value = Scaling::new(decimal(scale), decimal(bias)).apply(raw as f64);
        assert_eq!(value, decimal(raw * scale + bias), "{raw} × {scale} + {bias} at {places} places");
    }
}
