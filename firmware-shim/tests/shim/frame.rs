use millrace_shim::frame::*;

const TIME_NS: Option<i64> = Some(1_772_442_900_250_000_000);
const COUNTED: Block<'static> = Block {
    sensor: "",
    unit: "g",
    time_ns: None,
    counter: Some(Counter { boot: 7, sample_index: 512 }),
    sample_rate_hz: 25_600.0,
    scale: 0.001,
};

fn vectors() -> Vec<Vec<u8>> {
    let blocks = include_str!("../../../docs/reference/frame.md").split("```hex").skip(1);
    let bytes = |hex: &str| hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
    blocks.map(|block| bytes(block.split("```").next().unwrap())).collect()
}

fn encode_again(frame: Frame<'_>) -> Vec<u8> {
    let buffer = &mut [0; 256];
    let encoded = match frame {
        Frame::Readings(r) => encode_readings(buffer, r.sensor, r.time_ns, &r.iter().collect::<Vec<_>>()),
        Frame::Waveform(Waveform { block, samples: Samples::I16(s) }) => encode_waveform(buffer, &block, s.iter()),
        Frame::Waveform(Waveform { block, samples: Samples::I32(s) }) => encode_waveform(buffer, &block, s.iter()),
        Frame::Waveform(Waveform { block, samples: Samples::F32(s) }) => encode_waveform(buffer, &block, s.iter()),
    };
    encoded.unwrap().to_vec()
}

/// Gives a changed frame its length and checksums back.
fn reseal(frame: &mut [u8]) {
    let checksum = |bytes: &[u8]| crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(bytes).to_le_bytes();
    let length = frame.len();
    frame[4..8].copy_from_slice(&(length as u32).to_le_bytes());
    let header = checksum(&frame[..8]);
    frame[8..10].copy_from_slice(&header[..2]);
    let whole = checksum(&frame[..length - 4]);
    frame[length - 4..].copy_from_slice(&whole);
}

#[test]
fn the_encoder_writes_the_documented_vectors() {
    let (vectors, buffer) = (vectors(), &mut [0; 128]);
    let readings = [
        Reading::new("temp", "°C", Value::Decimal { digits: 364, places: 1 }),
        Reading { quality: Quality::Uncertain(Reason::Clipped), ..Reading::new("flow", "", -0.1) },
        Reading { quality: Quality::Bad(Reason::Offline), ..Reading::new("oil", "", 0.0f32) },
    ];
    let timed =
        Block { sensor: "fan/vib", unit: "", time_ns: TIME_NS, counter: None, sample_rate_hz: 800.0, scale: 1.0 };
    let untimed = Block { sensor: "", time_ns: None, sample_rate_hz: 1000.0, scale: 0.5, ..timed };
    assert_eq!(encode_readings(buffer, "", None, &[Reading::new("", "", 41.5f32)]).unwrap(), vectors[0]);
    assert_eq!(encode_readings(buffer, "pump-7", TIME_NS, &readings).unwrap(), vectors[1]);
    assert_eq!(encode_waveform(buffer, &COUNTED, [0i16, 1, -2, 32767]).unwrap(), vectors[2]);
    assert_eq!(encode_waveform(buffer, &timed, [0.5f32, -1.25]).unwrap(), vectors[3]);
    assert_eq!(encode_waveform(buffer, &untimed, [8_388_607, -8_388_608]).unwrap(), vectors[4]);
    assert_eq!(readings[0].value.to_f64(), 36.4);
    assert_eq!((COUNTED.overhead_bytes(), timed.overhead_bytes()), (vectors[2].len() - 8, vectors[3].len() - 8));
}

#[test]
fn the_decoder_reads_them_back_to_back() {
    let payload = vectors().concat();
    assert_eq!(frames(&payload).map(|frame| encode_again(frame.unwrap())).collect::<Vec<_>>(), vectors());
    assert_eq!(frames(&payload[..30]).map(Result::err).collect::<Vec<_>>(), [None, Some(Error::Truncated)]);
}

#[test]
fn every_flipped_bit_and_every_cut_is_caught() {
    for vector in vectors() {
        for bit in 0..vector.len() * 8 {
            let mut damaged = vector.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(decode(&damaged), Err(Error::Checksum | Error::NotAFrame)), "bit {bit}");
            assert_eq!(decode(&vector[..bit / 8]), Err(Error::Truncated));
        }
    }
}

#[test]
fn nonsense_under_a_good_checksum_is_an_error_or_a_whole_frame() {
    let (vectors, mut rng) = (vectors(), fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for _ in 0..5000 {
        let mut bytes = rng.choice(&vectors).unwrap().clone();
        bytes.truncate(rng.usize(14..200));
        let at = rng.usize(3..bytes.len());
        bytes[at] = rng.u8(..) >> rng.u8(..8);
        reseal(&mut bytes);
        match decode(&bytes) {
            Ok((frame, _)) => assert_eq!(encode_again(frame).len(), bytes.len()),
            Err(Error::Malformed(_)) => refused += 1,
            Err(other) => panic!("{other}"),
        }
    }
    assert!((500..4500).contains(&refused), "{refused}");
}

#[test]
fn what_cannot_be_written_or_read_says_why() {
    let buffer = &mut [0; 600];
    for room in 0..vectors()[2].len() {
        assert_eq!(encode_waveform(&mut buffer[..room], &COUNTED, [0i16; 4]), Err(Error::NoRoom));
    }
    assert_eq!(encode_readings(buffer, &"x".repeat(256), None, &[]), Err(Error::TextTooLong));
    assert_eq!(encode_waveform::<i16>(buffer, &COUNTED, []), Err(Error::Malformed("number of samples")));
    let mut newer = vectors().remove(0);
    newer[2] = 2;
    reseal(&mut newer);
    assert_eq!(decode(&newer), Err(Error::Version(2)));
}

#[test]
fn the_deframer_finds_every_undamaged_frame_in_a_noisy_stream() {
    let vectors = vectors();
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut stream, mut intact) = (Vec::new(), Vec::new());
        for step in 0..40 {
            let vector = rng.choice(&vectors).unwrap();
            // The last few are whole, so that a frame cut short has been given up by the end.
            match if step < 35 { rng.u8(..4) } else { 3 } {
                0 => stream.extend(&vector[..rng.usize(..vector.len() - 4)]),
                1 => stream.extend((0..rng.usize(..20)).map(|_| rng.u8(..))),
                _ => {
                    stream.extend(vector);
                    intact.push(vector.clone());
                }
            }
        }
        let mut buffer = vec![0; rng.usize(..120)];
        intact.retain(|frame| frame.len() <= buffer.len());
        let (mut deframer, mut found) = (Deframer::new(&mut buffer), Vec::new());
        for mut chunk in stream.chunks(rng.usize(1..100)) {
            while let Some(frame) = deframer.next_frame(&mut chunk) {
                found.push(frame.to_vec());
            }
        }
        assert_eq!(found, intact, "seed {seed}");
    }
}

#[test]
fn cut_frames_carry_on_from_one_another() {
    let block = Block { time_ns: Some(0), sample_rate_hz: 3.0, ..COUNTED };
    let mut cutter = Cutter::new(block, &[1i16, 2, 3, 4, 5]);
    let buffer = &mut vec![0; block.overhead_bytes() + 5];
    assert_eq!(cutter.next_frame(&mut buffer[4..]), Err(Error::NoRoom));
    let mut pieces = Vec::new();
    while let Some(frame) = cutter.next_frame(buffer).unwrap() {
        let Ok((Frame::Waveform(Waveform { block, samples: Samples::I16(samples) }), _)) = decode(frame) else {
            panic!()
        };
        pieces.push((block.time_ns.unwrap(), block.counter.unwrap().sample_index, samples.iter().collect()));
    }
    assert_eq!(pieces, [(0, 512, vec![1, 2]), (666_666_667, 514, vec![3, 4]), (1_333_333_333, 516, vec![5])]);
}
