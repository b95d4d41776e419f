//! Compressed payloads, as Eclipse Tahu and Ignition send them: a payload whose `body` is another one, packed.

use std::io::Read;

use flate2::read::{GzDecoder, ZlibDecoder};
use millrace_model::quote;

use super::wire;

/// The `uuid` of the outer payload.
pub const MARK: &str = "SPBV1.0_COMPRESSED";
/// Memory is reserved by the size that a message arrives with, so it must not grow without proportion.
const BYTES_MAX: usize = 4 << 20;
const RATIO_MAX: usize = 200;

pub fn unpack(payload: &[u8]) -> Result<Vec<u8>, String> {
    let body = wire::repeated(payload, wire::BODY_FIELD).last().ok_or("a compressed payload has no body")?;
    let named = wire::metric_named(payload, "algorithm").and_then(|metric| metric.text);
    let algorithm = named.as_deref().map_or("DEFLATE".into(), String::from_utf8_lossy);
    let unpacker: Box<dyn Read> = match algorithm.to_ascii_uppercase().as_str() {
        "DEFLATE" => Box::new(ZlibDecoder::new(body)),
        "GZIP" => Box::new(GzDecoder::new(body)),
        _ => return Err(format!("the compression {} is neither DEFLATE nor GZIP", quote(&algorithm))),
    };
    let bytes_max = BYTES_MAX.min(body.len().saturating_mul(RATIO_MAX));
    let mut inner = Vec::new();
    match unpacker.take(bytes_max as u64 + 1).read_to_end(&mut inner) {
        Err(error) => Err(format!("the compressed payload is damaged: {error}")),
        Ok(bytes) if bytes > bytes_max => {
            Err(format!("the payload unpacks to over 4 MiB, or over {RATIO_MAX} times its size"))
        }
        Ok(_) => Ok(inner),
    }
}
