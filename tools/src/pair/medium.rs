//! The memory that one end's messages lie in, and the library's calls for it.

use std::cell::OnceCell;

use anyhow::Result;
use fishplate::{Received, Region, RegionKey, RemoteRegion, Request};

use super::link::{DATA_TAG, Link};
use super::{Plan, pattern};
use crate::bench::Memory;

pub trait Medium {
    type Buffer;
    /// What a send or a write in a stream keeps.
    type Source;
    type Region;

    /// One that `prepare` has filled.
    fn buffer(
        &self,
        link: &Link,
        plan: &Plan,
        bytes: usize,
        prepare: fn(&mut [u8]),
    ) -> Result<Self::Buffer>;
    /// With the pattern: one for each request that is to be under way.
    fn sources(&self, link: &Link, plan: &Plan, bytes: usize) -> Result<Vec<Self::Source>>;
    /// Lets `action` see and change the bytes.
    fn visit<R>(&self, buffer: &mut Self::Buffer, action: impl FnOnce(&mut [u8]) -> R)
    -> Result<R>;
    fn set_byte(&self, buffer: &mut Self::Buffer, offset: usize, byte: u8) -> Result<()>;

    fn is_intact(&self, buffer: &mut Self::Buffer) -> Result<bool> {
        self.visit(buffer, |bytes| pattern::is_intact(bytes))
    }

    fn send(&self, link: &Link, message: &Self::Buffer) -> fishplate::Result<()>;
    fn recv(&self, link: &Link, message: &mut Self::Buffer) -> fishplate::Result<Received>;
    fn start_send<'a>(&self, link: &'a Link, message: Self::Source) -> Request<'a, Self::Source>;
    fn start_recv<'a>(
        &self,
        link: &'a Link,
        message: Self::Buffer,
    ) -> Request<'a, Self::Buffer, Received>;

    fn expose(&self, link: &Link, buffer: Self::Buffer) -> Result<(Self::Region, RegionKey)>;
    fn byte_at(&self, region: &Self::Region, offset: usize) -> Result<u8>;
    fn withdraw(&self, region: Self::Region) -> Self::Buffer;
    fn write(&self, remote: &RemoteRegion, data: &Self::Buffer) -> fishplate::Result<()>;
    fn read(&self, remote: &RemoteRegion, buffer: &mut Self::Buffer) -> fishplate::Result<()>;
    fn start_write<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        data: Self::Source,
    ) -> Request<'a, Self::Source>;
    fn start_read<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        buffer: Self::Buffer,
    ) -> Request<'a, Self::Buffer>;
}

#[derive(Default)]
pub struct Host {
    /// The pattern, leaked so that all the requests under way can have it without counting references.
    source: OnceCell<&'static [u8]>,
}

impl Medium for Host {
    type Buffer = Memory<u8>;
    type Source = &'static [u8];
    type Region = Region<Memory<u8>>;

    fn buffer(
        &self,
        link: &Link,
        plan: &Plan,
        bytes: usize,
        prepare: fn(&mut [u8]),
    ) -> Result<Memory<u8>> {
        let mut memory = Memory::zeroed(&link.domain, plan.buffers, bytes)?;
        prepare(&mut memory);
        Ok(memory)
    }

    fn sources(&self, link: &Link, plan: &Plan, bytes: usize) -> Result<Vec<&'static [u8]>> {
        let source = match self.source.get() {
            Some(source) => source,
            None => {
                let memory = self.buffer(link, plan, plan.bytes_max(), pattern::fill)?;
                self.source.get_or_init(|| Box::leak(Box::new(memory)))
            }
        };
        Ok(vec![&source[..bytes]; plan.depth])
    }

    fn visit<R>(&self, buffer: &mut Memory<u8>, action: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        Ok(action(buffer))
    }

    fn set_byte(&self, buffer: &mut Memory<u8>, offset: usize, byte: u8) -> Result<()> {
        buffer[offset] = byte;
        Ok(())
    }

    fn send(&self, link: &Link, message: &Memory<u8>) -> fishplate::Result<()> {
        link.outbound.send(message, DATA_TAG)
    }

    fn recv(&self, link: &Link, message: &mut Memory<u8>) -> fishplate::Result<Received> {
        link.inbound.recv(message, DATA_TAG)
    }

    fn start_send<'a>(&self, link: &'a Link, message: Self::Source) -> Request<'a, Self::Source> {
        link.outbound.start_send(message, DATA_TAG)
    }

    fn start_recv<'a>(
        &self,
        link: &'a Link,
        message: Memory<u8>,
    ) -> Request<'a, Memory<u8>, Received> {
        link.inbound.start_recv(message, DATA_TAG)
    }

    fn expose(&self, link: &Link, buffer: Memory<u8>) -> Result<(Self::Region, RegionKey)> {
        let region = link.domain.expose(buffer)?;
        let key = region.key();
        Ok((region, key))
    }

    fn byte_at(&self, region: &Self::Region, offset: usize) -> Result<u8> {
        let mut byte = [0];
        region.copy_out(offset, &mut byte)?;
        Ok(byte[0])
    }

    fn withdraw(&self, region: Self::Region) -> Memory<u8> {
        region.withdraw()
    }

    fn write(&self, remote: &RemoteRegion, data: &Memory<u8>) -> fishplate::Result<()> {
        remote.write(data, 0)
    }

    fn read(&self, remote: &RemoteRegion, buffer: &mut Memory<u8>) -> fishplate::Result<()> {
        remote.read(buffer, 0)
    }

    fn start_write<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        data: Self::Source,
    ) -> Request<'a, Self::Source> {
        remote.start_write(data, 0)
    }

    fn start_read<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        buffer: Memory<u8>,
    ) -> Request<'a, Memory<u8>> {
        remote.start_read(buffer, 0)
    }
}
