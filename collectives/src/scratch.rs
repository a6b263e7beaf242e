//! Memory in which a plan keeps partial results and packed shares. Only the pages that it uses take up room.

use fishplate_transport::raw::Span;
use fishplate_transport::{Domain, Error, ErrorKind, Result};

pub(crate) struct Scratch {
    /// Lets the registration cache keep `usual`. Dropped before it.
    _lease: Option<Box<dyn Send + Sync>>,
    usual: Vec<u8>,
    /// Only a user's huge elements need this.
    huge: Vec<u8>,
    is_huge: bool,
}

impl Scratch {
    pub fn new(bytes: usize, domain: Option<&Domain>) -> Self {
        let mut usual = vec![0; bytes];
        // SAFETY: the memory never moves, and outlives the lease.
        let lease = domain.and_then(|domain| unsafe { domain.vouch(Span::of_mut(&mut usual)) });
        Self { _lease: lease, usual, huge: Vec::new(), is_huge: false }
    }

    /// Makes `span` at least this long.
    pub fn fit(&mut self, bytes: usize) -> Result<()> {
        self.is_huge = bytes > self.usual.len();
        if self.is_huge && bytes > self.huge.len() {
            self.huge = bytemuck::try_zeroed_vec(bytes).map_err(|()| {
                Error::new(
                    ErrorKind::System,
                    format_args!("cannot allocate {bytes} bytes of scratch"),
                )
            })?;
        }
        Ok(())
    }

    /// Requests hold parts of it, so no reference to all of it may be made.
    pub fn span(&mut self) -> Span {
        let memory = if self.is_huge { &mut self.huge } else { &mut self.usual };
        Span { at: memory.as_mut_ptr(), len: memory.len() }
    }
}
