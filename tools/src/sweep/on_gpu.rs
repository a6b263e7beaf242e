//! A sweep's buffers on a GPU. Those on the host serve to fill and to check them.

use std::ops::Range;

use anyhow::{Context, Result};
use fishplate::Element;
use fishplate::cuda::cudarc::driver::{CudaSlice, CudaViewMut};

use super::call::{in_place, out_of_place};
use super::{Call, Shape};
use crate::bench::Gpu;

pub struct GpuBuffers {
    gpu: Gpu,
    input: CudaSlice<u8>,
    output: CudaSlice<u8>,
    /// The start of each, which goes unused.
    offset_bytes: usize,
}

/// Unlike a slice of `f16`, this needs no further feature of cudarc.
fn elements<T: Element>(buffer: &mut CudaSlice<u8>, end: usize) -> Result<CudaViewMut<'_, T>> {
    // SAFETY: any bytes are elements, and an allocation is aligned for them.
    unsafe { buffer.transmute_mut(end) }.context("the buffer is too short")
}

impl GpuBuffers {
    pub fn new(gpu: &Gpu, offset_bytes: usize, bytes: usize) -> Result<Self> {
        let buffer = || gpu.zeroed(offset_bytes + bytes);
        Ok(Self { gpu: gpu.clone(), input: buffer()?, output: buffer()?, offset_bytes })
    }

    /// Where `elements` lie in an allocation.
    fn placed<T>(&self, elements: &Range<usize>) -> Range<usize> {
        let offset = self.offset_bytes / size_of::<T>();
        offset + elements.start..offset + elements.end
    }

    fn bytes_of<T>(&self, elements: &Range<usize>) -> Range<usize> {
        let Range { start, end } = self.placed::<T>(elements);
        start * size_of::<T>()..end * size_of::<T>()
    }

    /// Copies the start of both buffers.
    pub fn upload<T: Element>(&mut self, input: &[T], output: &[T]) -> Result<()> {
        for (from, to) in [(input, &mut self.input), (output, &mut self.output)] {
            self.gpu.upload(bytemuck::cast_slice(from), &mut to.slice_mut(self.offset_bytes..))?;
        }
        Ok(())
    }

    pub fn download<T: Element>(&self, output: &mut [T], range: &Range<usize>) -> Result<()> {
        let from = self.output.slice(self.bytes_of::<T>(range));
        self.gpu.download(&from, bytemuck::cast_slice_mut(&mut output[range.clone()]))
    }

    pub fn run<T: Element>(&mut self, call: &Call, shape: &Shape) -> Result<()> {
        let (stream, group) = (&self.gpu.stream, call.group.on_stream(&self.gpu.stream));
        if call.collective.operation == fishplate::Operation::Broadcast && !shape.input.is_empty() {
            let all = self.bytes_of::<T>(&shape.input);
            stream.memcpy_dtod(&self.input.slice(all.clone()), &mut self.output.slice_mut(all))?;
        }
        let (from, to) = (self.placed::<T>(&shape.input), self.placed::<T>(&shape.output));
        let input = elements::<T>(&mut self.input, from.end)?;
        let mut output = elements::<T>(&mut self.output, to.end)?;
        let (input, output) = (&input.slice(from), &mut output.slice_mut(to));
        Ok(out_of_place!(group, call, shape, input, output)?)
    }

    pub fn run_in_place<T: Element>(&mut self, call: &Call, shape: &Shape) -> Result<()> {
        let range = self.placed::<T>(&shape.in_place());
        let mut data = elements::<T>(&mut self.output, range.end)?;
        let (group, data) = (call.group.on_stream(&self.gpu.stream), &mut data.slice_mut(range));
        Ok(in_place!(group, call, shape, data)?)
    }
}
