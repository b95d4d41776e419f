//! The whole store on one thread and a simulated disk, compared with a simple model. Every failure prints its seed.

mod aftermath;
mod budgets;
mod catalog;
mod clocks;
mod corrections;
mod crashes;
mod damage;
mod edges;
mod handover;
mod history;
mod merging;
mod model;
mod people;
mod repeats;
mod resample;
mod script;
mod semantics;
mod senders;
mod silence;
mod sources;
mod storms;
mod world;
mod years;
