//! The C API. It only translates: `include/fishplate.h` is generated from these files.

#![expect(non_camel_case_types, reason = "these are the names that C sees")]
#![expect(clippy::missing_safety_doc, reason = "each comment says what C callers must keep valid")]

mod collectives;
mod element;
mod group;
mod messages;
mod request;
mod status;
