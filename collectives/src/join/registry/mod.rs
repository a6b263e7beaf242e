//! The registry, which collects the ranks' profiles and hands out the table of their contacts.
//!
//! It sends the table only to the first ranks, which pass it down a tree. So no process sends it more than 64 times.

mod answer;
mod client;
mod server;

pub(crate) use answer::{ANSWER_TAG, PROFILE_TAG, refusal_of_profile};
pub(super) use client::{Client, Relay};
pub(super) use server::Registry;
pub(crate) use server::names_of;
