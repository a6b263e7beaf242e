//! How the ends reach each other, and why they may not.

pub mod control;
pub mod diagnosis;
pub mod link;
pub mod outline;
pub mod packet_sizes;
pub mod ports;
pub mod rails;
