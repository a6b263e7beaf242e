//! An end whose messages lie on a GPU.

use anyhow::Result;
use fishplate::cuda::DeviceRegion;
use fishplate::cuda::cudarc::driver::CudaSlice;
use fishplate::{Received, RegionKey, RemoteRegion, Request};

use super::medium::{Medium, Sends};
use crate::bench::Gpu;
use crate::bench::pattern::TIMED;
use crate::pair::network::link::{DATA_TAG, Link};
use crate::pair::plan::Plan;

type Slice = CudaSlice<u8>;

impl Sends<Slice> for Gpu {
    fn start_send<'a>(&self, link: &'a Link, message: Slice) -> Request<'a, Slice> {
        link.outbound.start_send_device(message, DATA_TAG, &self.stream)
    }

    fn start_write<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        data: Slice,
        offset: usize,
    ) -> Request<'a, Slice> {
        remote.start_write_device(data, offset, &self.stream)
    }
}

impl Medium for Gpu {
    type Buffer = Slice;
    type Source = Slice;
    type Region = DeviceRegion<u8>;

    fn buffer(&self, _: &Link, bytes: usize, prepare: impl FnOnce(&mut [u8])) -> Result<Slice> {
        let mut buffer = self.zeroed(bytes)?;
        self.visit(&mut buffer, prepare)?;
        Ok(buffer)
    }

    /// A request owns its slice, so long messages get fewer than the depth.
    fn sources(&self, link: &Link, plan: &Plan, bytes: usize) -> Result<Vec<Slice>> {
        let source = |_| self.buffer(link, bytes, |bytes| TIMED.fill(bytes));
        (0..plan.window(bytes).min(plan.depth)).map(source).collect()
    }

    fn visit<R>(&self, buffer: &mut Slice, action: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        let mut bytes = vec![0; buffer.len()];
        self.download(buffer, &mut bytes)?;
        let result = action(&mut bytes);
        self.upload(&bytes, buffer).map(|()| result)
    }

    fn set_byte(&self, buffer: &mut Slice, offset: usize, byte: u8) -> Result<()> {
        self.upload(&[byte], &mut buffer.slice_mut(offset..))
    }

    fn send(&self, link: &Link, message: &Slice) -> fishplate::Result<()> {
        link.outbound.send_device(message, DATA_TAG, &self.stream)
    }

    fn recv(&self, link: &Link, message: &mut Slice) -> fishplate::Result<Received> {
        link.inbound.recv_device(message, DATA_TAG, &self.stream)
    }

    fn start_recv<'a>(&self, link: &'a Link, message: Slice) -> Request<'a, Slice, Received> {
        link.inbound.start_recv_device(message, DATA_TAG, &self.stream)
    }

    fn expose(&self, link: &Link, buffer: Slice) -> Result<(Self::Region, RegionKey)> {
        let region = link.domain.expose_device(buffer, &self.stream)?;
        let key = region.key();
        Ok((region, key))
    }

    fn byte_at(&self, region: &Self::Region, offset: usize) -> Result<u8> {
        let mut byte = [0];
        self.download(&region.slice(offset..=offset), &mut byte).map(|()| byte[0])
    }

    fn withdraw(&self, region: Self::Region) -> Slice {
        region.withdraw()
    }

    fn write(&self, remote: &RemoteRegion, data: &Slice) -> fishplate::Result<()> {
        remote.write_device(data, 0, &self.stream)
    }

    fn read(&self, remote: &RemoteRegion, buffer: &mut Slice) -> fishplate::Result<()> {
        remote.read_device(buffer, 0, &self.stream)
    }

    fn start_read<'a>(
        &self,
        remote: &RemoteRegion<'a>,
        buffer: Slice,
        offset: usize,
    ) -> Request<'a, Slice> {
        remote.start_read_device(buffer, offset, &self.stream)
    }
}
