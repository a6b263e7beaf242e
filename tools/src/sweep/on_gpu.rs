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
}

fn bytes_of<T>(elements: &Range<usize>) -> Range<usize> {
    elements.start * size_of::<T>()..elements.end * size_of::<T>()
}

/// Unlike a slice of `f16`, this needs no further feature of cudarc.
fn elements<T: Element>(buffer: &mut CudaSlice<u8>, end: usize) -> Result<CudaViewMut<'_, T>> {
    // SAFETY: any bytes are elements, and an allocation is aligned for them.
    unsafe { buffer.transmute_mut(end) }.context("the buffer is too short")
}

impl GpuBuffers {
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), input: gpu.zeroed(bytes)?, output: gpu.zeroed(bytes)? })
    }

    /// Copies the start of both buffers.
    pub fn upload<T: Element>(&mut self, input: &[T], output: &[T]) -> Result<()> {
        self.gpu.upload(bytemuck::cast_slice(input), &mut self.input)?;
        self.gpu.upload(bytemuck::cast_slice(output), &mut self.output)
    }

    pub fn download<T: Element>(&self, output: &mut [T], range: &Range<usize>) -> Result<()> {
        let from = self.output.slice(bytes_of::<T>(range));
        self.gpu.download(&from, bytemuck::cast_slice_mut(&mut output[range.clone()]))
    }

    pub fn run<T: Element>(&mut self, call: &Call, shape: &Shape) -> Result<()> {
        let (stream, group) = (&self.gpu.stream, call.group.on_stream(&self.gpu.stream));
        if call.collective.operation == fishplate::Operation::Broadcast && !shape.input.is_empty() {
            let all = bytes_of::<T>(&shape.input);
            stream.memcpy_dtod(&self.input.slice(all.clone()), &mut self.output.slice_mut(all))?;
        }
        let input = elements::<T>(&mut self.input, shape.elements)?;
        let mut output = elements::<T>(&mut self.output, shape.elements)?;
        let (input, output) =
            (&input.slice(shape.input.clone()), &mut output.slice_mut(shape.output.clone()));
        Ok(out_of_place!(group, call, shape, input, output)?)
    }

    pub fn run_in_place<T: Element>(&mut self, call: &Call, shape: &Shape) -> Result<()> {
        let mut data = elements::<T>(&mut self.output, shape.elements)?;
        let (group, data) =
            (call.group.on_stream(&self.gpu.stream), &mut data.slice_mut(shape.in_place()));
        Ok(in_place!(group, call, shape, data)?)
    }
}
