//! The edge's tests. `protocol` and `mutation` drive sessions without I/O; the others use sockets and play the writer.

mod access;
mod bench;
mod broker;
mod mutation;
mod packets;
mod prefixes;
mod protocol;
mod rig;
mod subscription;
