//! The GPU that a benchmark's buffers are on.

use std::sync::Arc;

use anyhow::{Context, Result};
use fishplate::cuda::cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut,
};
use fishplate::cuda::{self, Context as GpuContext};

use super::GpuChoice;
use crate::text::in_words;

#[derive(Clone)]
pub struct Gpu {
    pub ordinal: u32,
    pub stream: Arc<CudaStream>,
}

impl Gpu {
    /// Makes it the thread's, so that a domain made later prefers the cards near it.
    pub fn open(choice: GpuChoice, local_rank: Option<u32>) -> Result<Self> {
        let ordinal = match choice {
            GpuChoice::Numbered(ordinal) => ordinal,
            GpuChoice::ByLocalRank => local_rank.unwrap_or(0) % cuda::device_count()?.max(1),
        };
        // cudarc would panic without a driver, and this names what is wrong.
        GpuContext::primary(ordinal)?;
        Ok(Self { ordinal, stream: CudaContext::new(ordinal as usize)?.default_stream() })
    }

    pub fn zeroed(&self, bytes: usize) -> Result<CudaSlice<u8>> {
        cuda::alloc(&self.stream, bytes).with_context(|| {
            format!("cannot allocate {} on GPU {}", in_words(bytes as u64), self.ordinal)
        })
    }

    pub fn upload(&self, from: &[u8], to: &mut impl DevicePtrMut<u8>) -> Result<()> {
        self.stream.memcpy_htod(from, to)?;
        Ok(self.stream.synchronize()?)
    }

    pub fn download(&self, from: &impl DevicePtr<u8>, to: &mut [u8]) -> Result<()> {
        self.stream.memcpy_dtoh(from, to)?;
        Ok(self.stream.synchronize()?)
    }
}
