//! The choices on a described server, and what loading a topology does to a process.

mod cards;
mod process;
mod server;
mod shares;

use super::{Machine, hwloc};

impl server::Server {
    fn load(&self) -> Machine {
        hwloc::read_described(hwloc::builder().unwrap().from_xml(&self.xml()).unwrap()).unwrap()
    }
}
