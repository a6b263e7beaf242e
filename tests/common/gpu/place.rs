//! A buffer of any kind, between guards, and the calls that suit it.

use std::mem::ManuallyDrop;
use std::ops::Range;

use fishplate::cuda::cudarc::driver::{CudaSlice, sys};
use fishplate::raw::{Label, Span};
use fishplate::{BatchEntry, Group, Notice, Received, RemoteRegion, Request, Result, cuda};

use super::Gpu;
use crate::common::data::{AnyBuffer, GUARD, Memory, assert_untouched};

/// It also puts the bytes at an odd offset of their allocation.
const GUARD_BYTES: usize = 77;
const GRANULE: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Host(Memory),
    Plain,
    Pool,
    Managed,
    /// In as many mappings as it has granules.
    Virtual,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Host(Memory::Plain),
        Self::Host(Memory::Shared),
        Self::Plain,
        Self::Pool,
        Self::Managed,
        Self::Virtual,
    ];
}

enum Storage {
    Host(AnyBuffer<u8>),
    Device(ManuallyDrop<CudaSlice<u8>>),
}

pub struct Place<'a> {
    gpu: &'a Gpu,
    group: &'a Group,
    kind: Kind,
    inside: Range<usize>,
    storage: Storage,
}

fn map_virtual(gpu: &Gpu, bytes: usize) -> u64 {
    // SAFETY: these are the calls that `cuda.h` gives for it, and zeros are the defaults of their structs.
    unsafe {
        let (mut at, bytes) = (0, bytes.next_multiple_of(GRANULE));
        let mut properties: sys::CUmemAllocationProp = std::mem::zeroed();
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = gpu.stream.context().ordinal() as i32;
        sys::cuMemAddressReserve(&mut at, bytes, 0, 0, 0).result().unwrap();
        for offset in (0..bytes as u64).step_by(GRANULE) {
            let mut handle = 0;
            sys::cuMemCreate(&mut handle, GRANULE, &properties, 0).result().unwrap();
            sys::cuMemMap(at + offset, GRANULE, 0, handle, 0).result().unwrap();
            sys::cuMemRelease(handle).result().unwrap();
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: properties.location, flags };
        sys::cuMemSetAccess(at, bytes, &access, 1).result().unwrap();
        at
    }
}

impl<'a> Place<'a> {
    pub fn blank(gpu: &'a Gpu, group: &'a Group, kind: Kind, len: usize) -> Self {
        Self::new(gpu, group, kind, &vec![GUARD; len])
    }

    pub fn new(gpu: &'a Gpu, group: &'a Group, kind: Kind, bytes: &[u8]) -> Self {
        let all = [&[GUARD; GUARD_BYTES], bytes, &[GUARD; GUARD_BYTES]].concat();
        let (stream, len) = (&gpu.aside, all.len());
        let place =
            |storage| Self { gpu, group, kind, inside: GUARD_BYTES..len - GUARD_BYTES, storage };
        stream.context().bind_to_thread().unwrap();
        // SAFETY: the memory is fresh and is filled below, and our drop frees it in the right way.
        let mut slice = unsafe {
            match kind {
                Kind::Host(memory) => {
                    let mut buffer = memory.buffer(group.domain(), len);
                    buffer.copy_from_slice(&all);
                    return place(Storage::Host(buffer));
                }
                Kind::Plain => cuda::alloc(stream, len).unwrap(),
                Kind::Pool => stream.alloc(len).unwrap(),
                Kind::Managed => {
                    let mut at = 0;
                    sys::cuMemAllocManaged(&mut at, len, 1).result().unwrap();
                    stream.upgrade_device_ptr(at, len)
                }
                Kind::Virtual => stream.upgrade_device_ptr(map_virtual(gpu, len), len),
            }
        };
        stream.memcpy_htod(&all, &mut slice).and_then(|()| stream.synchronize()).unwrap();
        place(Storage::Device(ManuallyDrop::new(slice)))
    }

    /// What is inside. Fails if the guards have been touched.
    #[track_caller]
    pub fn bytes(&self) -> Vec<u8> {
        let all = match &self.storage {
            Storage::Host(buffer) => buffer.to_vec(),
            Storage::Device(slice) => self.gpu.bytes(slice),
        };
        assert_untouched(&all[..self.inside.start]);
        assert_untouched(&all[self.inside.end..]);
        all[self.inside.clone()].to_vec()
    }

    pub fn start_send(self, to: u32, tag: u64) -> Request<'a, Self> {
        let (engine, to, inside) =
            (self.group.engine(), self.group.channel(to), self.inside.clone());
        // SAFETY: the request keeps the place.
        let id = unsafe {
            match &self.storage {
                Storage::Host(buffer) => engine.drive(|driver| {
                    driver.send(to.unwrap(), Label::tag(tag), Span::of(&buffer[inside]))
                }),
                Storage::Device(slice) => {
                    cuda::start_send(engine, to, &slice.slice(inside), tag, &self.gpu.stream)
                }
            }
        };
        Request::from_raw(engine, id, self)
    }

    pub fn start_recv(mut self, from: Option<u32>, tag: u64) -> Request<'a, Self, Received> {
        let (engine, from, inside) =
            (self.group.engine(), self.group.source(from), self.inside.clone());
        // SAFETY: the request keeps the place.
        let id = unsafe {
            match &mut self.storage {
                Storage::Host(buffer) => engine.drive(|driver| {
                    driver.recv(from.unwrap(), tag, Span::of_mut(&mut buffer[inside]))
                }),
                Storage::Device(slice) => cuda::start_recv(
                    engine,
                    from,
                    &mut slice.slice_mut(inside),
                    tag,
                    &self.gpu.stream,
                ),
            }
        };
        Request::from_raw(engine, id, self)
    }

    pub fn write(
        &self,
        region: &RemoteRegion,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> Result<()> {
        let (inside, stream) = (self.inside.clone(), &self.gpu.stream);
        match &self.storage {
            Storage::Host(buffer) => region.write_batch(&buffer[inside], entries, notice),
            Storage::Device(slice) => {
                region.write_batch_device(&slice.slice(inside), entries, notice, stream)
            }
        }
    }

    pub fn read(
        &mut self,
        region: &RemoteRegion,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> Result<()> {
        let (inside, stream) = (self.inside.clone(), &self.gpu.stream);
        match &mut self.storage {
            Storage::Host(buffer) => region.read_batch(&mut buffer[inside], entries, notice),
            Storage::Device(slice) => {
                region.read_batch_device(&mut slice.slice_mut(inside), entries, notice, stream)
            }
        }
    }

    /// Exposes the inside for the length of `meanwhile`.
    pub fn expose(&mut self, meanwhile: impl FnOnce(fishplate::RegionKey, &Self)) {
        let (domain, inside) = (self.group.domain(), self.inside.clone());
        // SAFETY: the place stays borrowed until the grant has been dropped.
        let grant = unsafe {
            match &mut self.storage {
                Storage::Host(buffer) => {
                    fishplate::raw::Grant::new(domain, Span::of_mut(&mut buffer[inside]))
                }
                Storage::Device(slice) => {
                    let borrowed = cuda::borrow_mut(&mut slice.slice_mut(inside), &self.gpu.stream);
                    let (span, stream) = borrowed.unwrap();
                    fishplate::raw::Grant::of_device(domain, span, Some(stream))
                }
            }
        };
        meanwhile(grant.as_ref().unwrap().key(), self);
    }
}

/// It frees at once, so that the stand-in notices a copy that is still under way.
impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Storage::Device(slice) = &mut self.storage else { return };
        let bytes = slice.len().next_multiple_of(GRANULE);
        self.gpu.stream.context().bind_to_thread().unwrap();
        // SAFETY: the slice is not used again, and each kind is freed as it was made.
        unsafe {
            let at = ManuallyDrop::take(slice).leak();
            if self.kind == Kind::Virtual {
                let mappings = (at..at + bytes as u64).step_by(GRANULE);
                mappings.for_each(|at| sys::cuMemUnmap(at, GRANULE).result().unwrap());
                sys::cuMemAddressFree(at, bytes).result().unwrap();
            } else {
                sys::cuMemFree_v2(at).result().unwrap();
            }
        }
    }
}
