//! The bodies of the fuzz targets.

#[path = "packing.rs"]
pub mod storage;
#[path = "decode.rs"]
pub mod targets;
