//! Makes a call on copies of its buffers in GPU memory, guards and all.
//!
//! Nothing waits for the copies to get there, and they come back on another stream. So every call also checks the
//! order of streams. [`Memory::Shared`] stands for memory that other processes can open.

use std::sync::OnceLock;

use fishplate::cuda::cudarc::driver::{CudaSlice, DevicePtr};
use fishplate::{Element, Group, Op, Operation, cuda};

use super::issue::{Buffers, Issued, Order, Part, issue, issue_moving, issue_reducing};
use super::layout::Layout;
use crate::common::data::Memory;
use crate::common::gpu::Gpu;

/// This rank's.
pub fn gpu() -> &'static Gpu {
    static GPU: OnceLock<Gpu> = OnceLock::new();
    GPU.get_or_init(|| Gpu::of(std::env::var("FISHPLATE_RANK").unwrap().parse().unwrap()))
}

/// All of a part's allocation, and a slice that only borrows the part and must be leaked.
fn upload<T: Element>(part: &Part<T>) -> (CudaSlice<u8>, CudaSlice<T>) {
    let (stream, bytes) = (&gpu().stream, bytemuck::cast_slice::<T, u8>(&part.whole));
    let mut whole = match part.memory {
        Memory::Plain => stream.alloc_zeros(bytes.len()).unwrap(),
        Memory::Shared => cuda::alloc(stream, bytes.len()).unwrap(),
    };
    stream.memcpy_htod(bytes, &mut whole).unwrap();
    let at = whole.device_ptr(stream).0 + (part.range.start * size_of::<T>()) as u64;
    // SAFETY: it lies within `whole`, which is kept for longer.
    (whole, unsafe { stream.upgrade_device_ptr(at, part.range.len()) })
}

fn download<T: Element>(whole: &CudaSlice<u8>, lent: CudaSlice<T>, part: &mut Part<T>) {
    lent.leak();
    gpu().aside.memcpy_dtoh(whole, bytemuck::cast_slice_mut::<T, u8>(&mut part.whole)).unwrap();
    gpu().aside.synchronize().unwrap();
}

pub fn issue<'a, T: Element>(order: Order<'_, &'a Group, Part<T>>, op: Op) -> Issued<'a, Part<T>> {
    let Order { group, layout, buffers: mut on_host, is_started } = order;
    let (whole_input, input) = on_host.input.as_ref().map(upload).unzip();
    let (whole_output, output) = upload(&on_host.output);
    let (group, buffers) = (group.on_stream(&gpu().stream), Buffers { input, output });
    let mut order = Order { group, layout, buffers, is_started };
    let issued = match layout.call.form.reduces() {
        true => issue_reducing!(order, op),
        false => issue_moving!(order),
    };
    Issued::Wrapped(Box::new(move || {
        let (result, Buffers { input, output }) = issued.wait();
        download(&whole_output, output, &mut on_host.output);
        if let (Some(whole), Some(lent), Some(part)) = (&whole_input, input, &mut on_host.input) {
            download(whole, lent, part);
        }
        (result, on_host)
    }))
}
