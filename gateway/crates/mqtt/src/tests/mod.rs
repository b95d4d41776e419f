//! The edge's tests. `broker` and `subscription` use sockets and play the writer; the others drive sessions without I/O.

mod access;
mod bench;
mod broker;
mod mutation;
mod packets;
mod prefixes;
mod protocol;
mod restarts;
mod rig;
mod sharing;
mod subscription;
