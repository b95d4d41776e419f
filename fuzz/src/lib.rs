//! The bodies of the fuzz targets.

use millrace::{decode, model, stream};

#[path = "packing.rs"]
pub mod storage;
#[path = "decode.rs"]
pub mod targets;
