//! Memory in which a plan keeps partial results and packed shares. Only the pages that it uses take up room.

use fishplate_transport::raw::Span;
use fishplate_transport::{Domain, Error, ErrorKind, Result};

pub(crate) struct Scratch {
    /// Lets the registration cache keep the memory. Dropped before it.
    _lease: Option<Box<dyn Send + Sync>>,
    memory: Vec<u8>,
}

impl Scratch {
    pub fn new(bytes: usize, domain: Option<&Domain>) -> Self {
        let mut memory = vec![0; bytes];
        // SAFETY: the memory never moves, and outlives the lease.
        let lease = domain.and_then(|domain| unsafe { domain.vouch(Span::of_mut(&mut memory)) });
        Self { _lease: lease, memory }
    }

    /// Only a user's huge elements need this.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.memory.len() {
            let memory = bytemuck::try_zeroed_vec(bytes).map_err(|()| {
                Error::new(
                    ErrorKind::System,
                    format_args!("cannot allocate {bytes} bytes of scratch"),
                )
            })?;
            *self = Self { _lease: None, memory };
        }
        Ok(())
    }

    /// Requests hold parts of it, so no reference to all of it may be made.
    pub fn span(&mut self) -> Span {
        Span { at: self.memory.as_mut_ptr(), len: self.memory.len() }
    }
}
