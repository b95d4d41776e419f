//! Odd input that must harm only itself.
