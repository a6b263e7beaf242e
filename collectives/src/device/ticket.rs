//! What a call needs besides, if its buffers are on a GPU. It is made on the caller's thread.

use std::sync::Arc;

use fishplate_transport::cuda::{DeviceSpan, Event, Stream};
use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Result};

use super::kernels::Reduction;
use super::resources::{GpuResources, ResourcesByGpu};
use crate::call::{Call, Items};

pub(crate) struct Ticket {
    /// The work on the caller's stream, unless that was done.
    earlier_work: Option<Event>,
    /// `None` if both buffers are empty.
    pub(super) buffers: Option<Buffers>,
}

#[derive(Clone)]
pub(super) struct Buffers {
    pub input: DeviceSpan,
    pub output: DeviceSpan,
    pub reduction: Option<Reduction>,
    pub resources: Arc<GpuResources>,
}

impl Ticket {
    pub fn new(
        call: &Call<'_>,
        items: Items<'_>,
        stream: Stream,
        by_gpu: &ResourcesByGpu,
    ) -> Result<Self> {
        if let Items::Combined(_) = items {
            return Err(Error::invalid(
                "a user's reducer runs on the processor, and cannot reduce GPU buffers",
            ));
        }
        let (input, output) =
            (on_gpu(call, call.input, "input")?, on_gpu(call, call.output, "output")?);
        let context = match (input.context().ok(), output.context().ok()) {
            (Some(first), Some(second)) if first != second => {
                return Err(Error::invalid(format_args!(
                    "the input is on GPU {} and the output on GPU {}, and not in one CUDA context",
                    first.ordinal(),
                    second.ordinal()
                )));
            }
            (Some(context), _) | (_, Some(context)) => context,
            (None, None) => {
                let marked = stream.context()?.map(|context| stream.mark(context));
                return Ok(Self { earlier_work: marked.transpose()?.flatten(), buffers: None });
            }
        };
        let (earlier_work, resources) = (stream.mark(context)?, by_gpu.on(context)?);
        let reduction = match items {
            Items::Reduced(data_type, op) => {
                Some(resources.kernels()?.reduction(data_type, op, call.ranks))
            }
            _ => None,
        };
        Ok(Self { earlier_work, buffers: Some(Buffers { input, output, reduction, resources }) })
    }

    pub(super) fn may_start(&self) -> Result<bool> {
        self.earlier_work.as_ref().map_or(Ok(true), Event::is_done)
    }
}

fn on_gpu(call: &Call<'_>, buffer: Span, name: &str) -> Result<DeviceSpan> {
    let (at, width) = (buffer.at.addr(), call.width);
    // The kernel would fault, which ends all work in the context.
    if call.operation.reduces() && buffer.len > 0 && !at.is_multiple_of(width) {
        return Err(Error::invalid(format_args!(
            "the {name} at {at:#x} is not aligned to its elements of {width} bytes"
        )));
    }
    DeviceSpan::new(at as u64, buffer.len)
        .map_err(|error| Error::new(error.kind(), format_args!("the {name}: {error}")))
}
