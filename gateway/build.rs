//! Has the linker pack the binary's relocations, where the C library can read them so.
//!
//! Unpacked they take over 2 MB of the file, all of which is read at each start and then stays resident.

use std::env;
use std::process::Command;

/// An older glibc refuses to start such a binary.
const GLIBC_MIN: (u32, u32) = (2, 36);

fn own_glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let mut numbers = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Another machine's glibc is not known. A linker that cannot pack passes the option over.
    let is_native = env::var_os("HOST") == env::var_os("TARGET");
    if is_native && own_glibc().is_some_and(|version| version >= GLIBC_MIN) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
