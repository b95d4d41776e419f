//! The promises under what a real plant sends, and on a disk and a clock that fail.

mod clocks;
mod followers;
mod inputs;
mod memory;
mod reads;
mod years;
