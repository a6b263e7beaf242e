//! The memory that one end's messages lie in, and the library's calls for it.

use anyhow::Result;
use fishplate::{Buffer, Received, Region, RegionKey, RemoteRegion, Request};

use crate::bench::Memory;
use crate::bench::pattern::TIMED;
use crate::pair::network::link::{DATA_TAG, Link};
use crate::pair::plan::Plan;

/// Starts requests that take their bytes from an `S`.
pub trait Sends<S> {
    fn start_send<'a>(&self, link: &'a Link, message: S) -> Request<'a, S>;
    fn start_write<'a>(&self, remote: &RemoteRegion<'a>, data: S, offset: usize) -> Request<'a, S>;
}

pub trait Medium: Sends<Self::Buffer> + Sends<Self::Source> {
    type Buffer;
    /// What a send or a write in a stream keeps.
    type Source;
    type Region;

    /// One that `prepare` has filled.
    fn buffer(
        &self,
        link: &Link,
        bytes: usize,
        prepare: impl FnOnce(&mut [u8]),
    ) -> Result<Self::Buffer>;
    /// With the timed pattern: one for each request that is to be under way.
    fn sources(&self, link: &Link, plan: &Plan, bytes: usize) -> Result<Vec<Self::Source>>;
    /// Lets `action` see and change the bytes.
    fn visit<R>(&self, buffer: &mut Self::Buffer, action: impl FnOnce(&mut [u8]) -> R)
    -> Result<R>;
    fn set_byte(&self, buffer: &mut Self::Buffer, offset: usize, byte: u8) -> Result<()>;

    /// Fails unless it holds the timed pattern.
    fn check(&self, buffer: &mut Self::Buffer) -> Result<()> {
        self.visit(buffer, |bytes| TIMED.check(bytes))?
    }

    fn send(&self, link: &Link, message: &Self::Buffer) -> fishplate::Result<()>;
    fn recv(&self, link: &Link, message: &mut Self::Buffer) -> fishplate::Result<Received>;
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
    fn start_read<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        buffer: Self::Buffer,
        offset: usize,
    ) -> Request<'a, Self::Buffer>;

    /// Exposes a new buffer, and tells the other end, which calls [`offered`].
    fn offer(
        &self,
        link: &Link,
        bytes: usize,
        prepare: impl FnOnce(&mut [u8]),
    ) -> Result<Self::Region> {
        let (region, key) = self.expose(link, self.buffer(link, bytes, prepare)?)?;
        link.tell(&key.to_bytes().as_slice())?;
        Ok(region)
    }
}

pub fn offered(link: &Link) -> Result<RemoteRegion<'_>> {
    Ok(link.outbound.remote(&RegionKey::from_bytes(&link.hear::<Vec<u8>>()?)?))
}

pub struct Host;

impl<S: Buffer> Sends<S> for Host {
    fn start_send<'a>(&self, link: &'a Link, message: S) -> Request<'a, S> {
        link.outbound.start_send(message, DATA_TAG)
    }

    fn start_write<'a>(&self, remote: &RemoteRegion<'a>, data: S, offset: usize) -> Request<'a, S> {
        remote.start_write(data, offset)
    }
}

impl Medium for Host {
    type Buffer = Memory<u8>;
    type Source = &'static [u8];
    type Region = Region<Memory<u8>>;

    fn buffer(
        &self,
        link: &Link,
        bytes: usize,
        prepare: impl FnOnce(&mut [u8]),
    ) -> Result<Memory<u8>> {
        let mut memory = Memory::zeroed(&link.domain, link.buffers, bytes)?;
        prepare(&mut memory);
        Ok(memory)
    }

    fn sources(&self, link: &Link, plan: &Plan, bytes: usize) -> Result<Vec<&'static [u8]>> {
        let source = match link.source.get() {
            Some(source) => source,
            None => {
                let memory = self.buffer(link, plan.bytes_max(), |bytes| TIMED.fill(bytes))?;
                link.source.get_or_init(|| Box::leak(Box::new(memory)))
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

    fn start_read<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        buffer: Memory<u8>,
        offset: usize,
    ) -> Request<'a, Memory<u8>> {
        remote.start_read(buffer, offset)
    }
}
