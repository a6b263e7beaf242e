//! What a group keeps on each GPU that its collectives have used.

use std::sync::{Arc, Mutex, OnceLock};

use fishplate_transport::Result;
use fishplate_transport::cuda::{Context, DeviceBuffer, DeviceSpan, Event, Pinned, Queue};
use fishplate_transport::raw::lock;

use super::kernels::Kernels;
use crate::algorithm::{GPU_SCRATCH_BYTES, LANES};

pub(super) struct GpuResources {
    /// One for each lane, with the event that tells how far it has got. Dropping them waits for their work.
    pub queues: Vec<(Queue, Event)>,
    scratch: DeviceBuffer,
    kernels: OnceLock<Kernels>,
    /// The last mirror's memory, for the next.
    pub spare: Mutex<Option<Pinned>>,
    pub context: Context,
}

/// A group's. They are made and freed by the program's threads, since either may wait for the GPU.
#[derive(Default)]
pub(crate) struct ResourcesByGpu(Mutex<Vec<Arc<GpuResources>>>);

impl ResourcesByGpu {
    pub(super) fn on(&self, context: Context) -> Result<Arc<GpuResources>> {
        let mut all = lock(&self.0);
        if let Some(known) = all.iter().find(|resources| resources.context == context) {
            return Ok(known.clone());
        }
        let queue = |_| Ok((Queue::new(context)?, Event::new(context)?));
        let resources = Arc::new(GpuResources {
            queues: (0..LANES).map(queue).collect::<Result<_>>()?,
            scratch: DeviceBuffer::new(context, LANES * GPU_SCRATCH_BYTES)?,
            kernels: OnceLock::new(),
            spare: Mutex::default(),
            context,
        });
        all.push(resources.clone());
        Ok(resources)
    }
}

impl GpuResources {
    pub fn scratch(&self, lane: usize) -> DeviceSpan {
        self.scratch.span().part(lane * GPU_SCRATCH_BYTES, GPU_SCRATCH_BYTES)
    }

    /// The first reduction loads them.
    pub fn kernels(&self) -> Result<&Kernels> {
        match self.kernels.get() {
            Some(kernels) => Ok(kernels),
            None => Kernels::load(self.context).map(|loaded| self.kernels.get_or_init(|| loaded)),
        }
    }
}
