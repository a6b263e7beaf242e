//! Which process a rank is, so that it can be named without ever having been connected to.

use std::fmt;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Process {
    pub id: u32,
    /// Zeros fill the rest. The kernel's limit is 64 bytes.
    host: [u8; 68],
}

impl Process {
    pub fn this() -> Self {
        let (mut host, system) = ([0; 68], rustix::system::uname());
        host.iter_mut().zip(system.nodename().to_bytes()).for_each(|(place, byte)| *place = *byte);
        Self { id: std::process::id(), host }
    }

    pub fn host(&self) -> String {
        String::from_utf8_lossy(&self.host).replace(char::is_control, "")
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.id, self.host())
    }
}
