//! The C API. It only translates: `include/fishplate.h` is generated from these files, and the rules that all
//! functions share are in `cbindgen.toml`, which heads it.

#![expect(non_camel_case_types, reason = "these are the names that C sees")]

mod algorithm;
mod argument;
mod broadcast_plan;
mod callback;
mod clique;
mod collectives;
mod comm;
mod connect;
mod counters;
mod cuda;
mod domain;
mod element;
mod event_loop;
mod group;
mod handle;
mod join;
mod listen;
mod log;
mod memory;
mod messages;
mod objects;
mod pool;
mod process;
mod recovery;
mod reducer;
mod region;
mod remote;
mod report;
mod request;
mod settings;
mod status;
mod subgroups;
