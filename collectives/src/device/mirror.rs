//! A copy of a call's GPU buffers in pinned memory, for a host on which some other rank has host buffers.

use fishplate_transport::Result;
use fishplate_transport::cuda::Pinned;
use fishplate_transport::raw::lock;
use fishplate_transport::raw::{Driver, LINE, Span};

use super::GpuLane;
use super::ticket::Buffers;
use crate::call::{Call, Operation, overlap};

/// A larger one is freed after its call.
const KEPT_BYTES_MAX: usize = 64 << 20;

pub(super) struct Mirror {
    memory: Pinned,
    lane: GpuLane,
    input: Span,
    output: Span,
    inputs: Vec<Span>,
    outputs: Vec<Span>,
}

impl Mirror {
    pub fn new(call: &Call<'_>, buffers: &Buffers) -> Result<Self> {
        let (input, output, resources) = (call.input, call.output, &buffers.resources);
        let [input_offset, output_offset] = match overlap(input, output) {
            true => [input, output].map(|it| it.at.addr() - input.at.addr().min(output.at.addr())),
            false => [0, input.len.next_multiple_of(LINE)],
        };
        let bytes = (input_offset + input.len).max(output_offset + output.len);
        let spare = lock(&resources.spare).take();
        let memory = match spare.filter(|spare| spare.span().len >= bytes) {
            Some(spare) => spare,
            None if bytes > KEPT_BYTES_MAX => Pinned::new(resources.context, bytes)?,
            None => Pinned::new(resources.context, bytes.next_power_of_two())?,
        };
        let mirrored = |buffer: Span, offset: usize, shares: &[Span]| {
            let whole = memory.span().part(offset, buffer.len);
            let share = |it: &Span| whole.part(it.at.addr().wrapping_sub(buffer.at.addr()), it.len);
            (whole, shares.iter().map(share).collect())
        };
        let (input, inputs) = mirrored(input, input_offset, call.inputs);
        let (output, outputs) = mirrored(output, output_offset, call.outputs);
        Ok(Self { memory, lane: GpuLane::new(buffers.clone(), 0), input, output, inputs, outputs })
    }

    /// `call` on the copy.
    pub fn call<'a>(&'a self, call: &Call<'a>) -> Call<'a> {
        let Self { input, output, ref inputs, ref outputs, .. } = *self;
        Call { input, output, inputs, outputs, ticket: None, ..*call }
    }

    /// # Safety
    /// The call's buffers and the mirror must be kept until that has settled.
    pub unsafe fn download(&mut self, call: &Call<'_>) -> Result<()> {
        let input = self.lane.locate(call.input);
        // SAFETY: passed on from the caller.
        unsafe { self.lane.queue().download(self.input, input) }
    }

    /// Leaves the gaps between shares alone, and the data of a broadcast's root.
    ///
    /// # Safety
    /// As for `download`.
    pub unsafe fn upload(&mut self, call: &Call<'_>) -> Result<()> {
        let is_written = call.outputs.is_empty()
            && !(call.operation == Operation::Broadcast && call.input.len > 0);
        let whole = is_written.then_some((&call.output, &self.output));
        for (to, from) in call.outputs.iter().zip(&self.outputs).chain(whole) {
            let to = self.lane.locate(*to);
            // SAFETY: passed on from the caller.
            unsafe { self.lane.queue().upload(to, *from) }?;
        }
        Ok(())
    }

    pub fn is_settled(&mut self, driver: &mut Driver) -> Result<bool> {
        self.lane.is_settled(driver)
    }

    /// Once it has settled.
    pub fn recycle(self, buffers: &Buffers) {
        if self.memory.span().len <= KEPT_BYTES_MAX {
            *lock(&buffers.resources.spare) = Some(self.memory);
        }
    }
}
