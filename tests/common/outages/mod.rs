//! Two hosts joined by several links that a test breaks and repairs, under traffic that is checked.
//!
//! The hosts are network namespaces, or the two guests of tests/soft-roce. Link N joins their interfaces `railN`.

mod accesses;
pub mod scripts;
mod site;
pub mod traffic;
mod veth;
mod watch;

pub use site::{Fault, ROOT, Site, address, shell};
pub use traffic::Traffic;
pub use veth::{Running, TwoHosts};
pub use watch::Watch;
