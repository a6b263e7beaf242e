//! A forked child shares its parent's sockets and shared memory, so its destructors must leave them alone.

/// The process that made something.
#[derive(Clone, Copy)]
pub(crate) struct Maker(u32);

impl Maker {
    pub fn this_process() -> Self {
        Self(std::process::id())
    }

    /// Whether we are a child of it. This is a system call.
    pub fn has_forked(self) -> bool {
        self.0 != std::process::id()
    }
}
