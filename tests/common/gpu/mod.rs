//! A rank's GPU, and buffers of every kind on it or beside it.

mod place;
pub mod traffic;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fishplate::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, sys};
pub use place::{Kind, Place};

use super::data::pattern;
use super::sleep_until;

pub struct Gpu {
    /// The one that the library is given.
    pub stream: Arc<CudaStream>,
    /// For filling and checking, which so are in no order with the first.
    pub aside: Arc<CudaStream>,
}

/// Keeps a stream from going on until it is dropped.
pub struct Stall(Arc<AtomicBool>);

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Gpu {
    /// Ranks take the GPUs in turn.
    pub fn of(rank: u32) -> Self {
        let ordinal = rank % fishplate::cuda::device_count().unwrap();
        let context = CudaContext::new(ordinal as usize).unwrap();
        Self { stream: context.new_stream().unwrap(), aside: context.new_stream().unwrap() }
    }

    /// Memory that other processes can open, with the pattern of `seed`.
    pub fn pattern(&self, len: usize, seed: u64) -> CudaSlice<u8> {
        self.slice(&pattern(len, seed))
    }

    pub fn slice(&self, bytes: &[u8]) -> CudaSlice<u8> {
        let mut slice = fishplate::cuda::alloc(&self.aside, bytes.len()).unwrap();
        self.aside.memcpy_htod(bytes, &mut slice).unwrap();
        self.aside.synchronize().unwrap();
        slice
    }

    pub fn bytes(&self, slice: &CudaSlice<u8>) -> Vec<u8> {
        let bytes = self.aside.clone_dtoh(slice).unwrap();
        self.aside.synchronize().unwrap();
        bytes
    }

    fn enqueue<F: FnOnce() + Send + 'static>(&self, work: F) {
        unsafe extern "C" fn call<F: FnOnce()>(work: *mut c_void) {
            // SAFETY: it is the box from below, and the driver calls this once.
            unsafe { Box::from_raw(work.cast::<F>())() }
        }
        self.stream.context().bind_to_thread().unwrap();
        let work = Box::into_raw(Box::new(work)).cast();
        // SAFETY: the stream is live, and the work makes no call of CUDA.
        unsafe { sys::cuLaunchHostFunc(self.stream.cu_stream(), Some(call::<F>), work) }
            .result()
            .unwrap();
    }

    /// As a kernel that takes this long.
    pub fn delay(&self, time: Duration) {
        self.enqueue(move || std::thread::sleep(time));
    }

    pub fn stall(&self) -> Stall {
        let is_over = Arc::new(AtomicBool::new(false));
        let watched = is_over.clone();
        self.enqueue(move || sleep_until(|| watched.load(SeqCst)));
        Stall(is_over)
    }
}

/// Fails unless `action` adds this much to each of the stand-in's counts. A real driver has none.
#[track_caller]
pub fn assert_counts<R>(expected: &[(&str, usize)], action: impl FnOnce() -> R) -> R {
    let counts = || Vec::from_iter(expected.iter().map(|(name, _)| super::cuda::count(name)));
    let (before, result, after) = (counts(), action(), counts());
    for ((name, added), (before, after)) in expected.iter().zip(before.into_iter().zip(after)) {
        assert_eq!(after, before.map(|before| before + *added as u64), "{name}, from {before:?}");
    }
    result
}
