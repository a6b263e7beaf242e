//! A buffer that peers read and write.

use std::ops::DerefMut;

use super::copy::copy_methods;
use super::{Grant, RegionKey};
use crate::{Buffer, Domain, Result, Span};

/// A buffer that peers read and write, from [`Domain::expose`]. Dropping it withdraws it too.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (owner, peer) = (domain()?, domain()?);
/// # let (comm, _accepted) = connect(&peer, &owner)?;
/// let region = owner.expose(vec![0u8; 8])?;
/// let key = region.key().to_bytes();
///
/// // At a peer that has a comm to the owner, and has been sent the key:
/// comm.remote(&RegionKey::from_bytes(&key)?).write(b"hi", 3)?;
///
/// assert_eq!(region.withdraw(), b"\0\0\0hi\0\0\0");
/// # Ok::<(), Error>(())
/// ```
pub struct Region<B> {
    /// Dropped before the buffer.
    grant: Grant,
    span: Span,
    /// In a list of one, since moving a `Box` or a `&mut` would claim that nobody else writes its bytes.
    buffer: Vec<B>,
}

impl Domain {
    /// Lets peers that are given the region's key read and write `buffer`, also while this process computes.
    ///
    /// Peers on this host copy to and from [`alloc`](Self::alloc) memory by themselves, which is quickest.
    pub fn expose<B: Buffer + DerefMut>(&self, buffer: B) -> Result<Region<B>> {
        let mut buffer = vec![buffer];
        let span = Span::of_mut(&mut buffer[0]);
        // SAFETY: the region owns the buffer, lends no reference to it, and drops the grant first.
        let grant = unsafe { Grant::new(self, span) }?;
        Ok(Region { grant, span, buffer })
    }
}

impl<B> Region<B> {
    /// What peers need.
    pub fn key(&self) -> RegionKey {
        self.grant.key()
    }

    copy_methods!();

    /// Refuses peers from now on, and returns once none can touch the buffer.
    ///
    /// Reads that are being answered get the rest of their data first. A peer that takes none of it for 5 seconds
    /// is disconnected.
    pub fn withdraw(self) -> B {
        let Self { grant, mut buffer, .. } = self;
        drop(grant);
        buffer.remove(0)
    }
}
