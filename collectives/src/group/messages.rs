//! Messages, reads and writes between two ranks of a group.

use std::ops::DerefMut;

use bytemuck::Pod;
use fishplate_transport::raw::{ChannelId, Label, Source, Span};
use fishplate_transport::{Buffer, Error, Received, RegionKey, RemoteRegion, Request, Result};

use super::Group;
use crate::join::no_such_rank;

const MESSAGES: &str = "sends, receives and one-sided operations";

/// Messages.
impl Group {
    /// Returns once `data` may be changed and will arrive with no further call. That may mean waiting for the
    /// matching receive. Messages to one rank with one tag are received in order. A rank may send to itself.
    #[inline]
    pub fn send<T: Pod>(&self, data: &[T], to: u32, tag: u64) -> Result<()> {
        // SAFETY: the borrow outlasts the call.
        unsafe { self.engine().send(self.channel(to)?, Label::tag(tag), Span::of(data)) }
    }

    /// Starts a [`send`](Self::send).
    #[inline]
    pub fn start_send<B: Buffer>(&self, data: B, to: u32, tag: u64) -> Request<'_, B> {
        let id = self.engine().drive(|driver| match self.channel(to) {
            // SAFETY: the request keeps the buffer.
            Ok(to) => unsafe { driver.send(to, Label::tag(tag), Span::of(&data)) },
            Err(error) => driver.refuse(error),
        });
        Request::from_raw(self.engine(), id, data)
    }

    /// Receives the next message with `tag` from a rank, or from any if `from` is `None`. A longer message
    /// fills the buffer and gives [`Truncated`](fishplate_transport::ErrorKind::Truncated).
    #[inline]
    pub fn recv<T: Pod>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<u32>>,
        tag: u64,
    ) -> Result<Received> {
        // SAFETY: the borrow outlasts the call.
        unsafe { self.engine().recv(self.source(from.into())?, tag, Span::of_mut(buffer)) }
    }

    /// Starts a [`recv`](Self::recv).
    #[inline]
    pub fn start_recv<B: Buffer + DerefMut>(
        &self,
        mut buffer: B,
        from: impl Into<Option<u32>>,
        tag: u64,
    ) -> Request<'_, B, Received> {
        let id = self.engine().drive(|driver| match self.source(from.into()) {
            // SAFETY: the request keeps the buffer.
            Ok(source) => unsafe { driver.recv(source, tag, Span::of_mut(&mut buffer)) },
            Err(error) => driver.refuse(error),
        });
        Request::from_raw(self.engine(), id, buffer)
    }
}

/// One-sided operations.
impl Group {
    /// The region that `key` is of, which the rank `owner` has exposed on the group's [`domain`](Self::domain).
    /// A notice reaches that rank as a message from this one.
    #[inline]
    pub fn remote(&self, owner: u32, key: &RegionKey) -> Result<RemoteRegion<'_>> {
        Ok(RemoteRegion::from_raw(self.engine(), self.channel(owner)?, key))
    }
}

/// For language bindings.
#[doc(hidden)]
impl Group {
    /// For [`Driver::send`](fishplate_transport::raw::Driver::send).
    #[inline(always)]
    pub fn channel(&self, to: u32) -> Result<ChannelId> {
        self.channels.get(to as usize).copied().ok_or_else(|| self.no_channel(to))
    }

    /// For [`Engine::recv`](fishplate_transport::Engine::recv), from a rank or from any.
    #[inline(always)]
    pub fn source(&self, from: Option<u32>) -> Result<Source> {
        match from {
            Some(rank) => self.channel(rank).map(Source::Channel),
            None => self.refuse_under_recovery(MESSAGES).map(|()| Source::Any(self.context)),
        }
    }

    /// Fails unless the group has this rank.
    pub fn check_rank(&self, rank: u32) -> Result<()> {
        if rank < self.size() { Ok(()) } else { Err(no_such_rank(rank, self.size())) }
    }

    #[cold]
    fn no_channel(&self, rank: u32) -> Error {
        self.refuse_under_recovery(MESSAGES)
            .err()
            .unwrap_or_else(|| no_such_rank(rank, self.size()))
    }
}
