//! The layer over the CUDA driver, and that the stand-in is as strict as the other tests need it to be.

use std::os::unix::process::ExitStatusExt;

use fishplate::ErrorKind;
use fishplate::cuda::cudarc::driver::CudaContext;
use fishplate::cuda::{self, Context, DeviceBuffer, DeviceSpan, Event, MemoryKind, Pinned, Queue};

use crate::common::children::fork;
use crate::common::outages::TwoHosts;
use crate::common::{self, Job, Rail, own_log, ranks_where};

fn job() -> Job {
    Job::new(Rail::Shm, 1).with_gpu()
}

/// The driver is there to be found, and the job sends, reduces and makes an empty device span.
#[test]
fn a_program_that_uses_no_gpu_never_loads_the_driver() {
    let is_mapped = || std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda");
    Job::new(Rail::Shm, 2).with_gpu().run(|rank| {
        rank.join().allreduce(&mut [1.0f32; 50_000], fishplate::Op::Sum).unwrap();
        DeviceSpan::new(0, 0).unwrap();
        assert!(!is_mapped());
        assert!(cuda::device_count().unwrap() > 0 && is_mapped());
    });
}

/// A file that is no library hides any real driver.
#[test]
fn a_missing_driver_is_an_error_that_says_so() {
    let folder = std::env::temp_dir().join(format!("fishplate-no-cuda-{}", std::process::id()));
    if !Job::is_inside() {
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("libcuda.so.1"), "").unwrap();
    }
    Job::new(Rail::Shm, 1).env("LD_LIBRARY_PATH", folder.to_str().unwrap()).run(|_| {
        let error = DeviceSpan::new(0x1000, 8).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::System);
        assert!(error.to_string().starts_with("CUDA is not available: "), "{error}");
        assert!(error.to_string().contains("libcuda.so.1"), "{error}");
    });
    std::fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_stand_in_that_is_old_or_has_no_gpu_is_an_error_that_says_so() {
    for (name, value, words) in
        [("STAND_IN_VERSION", "11080", "CUDA 11.8"), ("STAND_IN_GPUS", "0", "NO_DEVICE")]
    {
        Job::new(Rail::Shm, 1).with_stand_in().env(name, value).run(|_| {
            assert!(cuda::device_count().unwrap_err().to_string().contains(words));
        });
    }
}

#[test]
fn only_device_memory_makes_a_span() {
    job().run(|_| {
        let context = Context::primary(0).unwrap();
        let (buffer, pinned) = (DeviceBuffer::new(context, 1000), Pinned::new(context, 8));
        let (at, host) = (buffer.as_ref().unwrap().span().at, [0u8; 8]);
        let span = DeviceSpan::new(at + 100, 900).unwrap();
        let allocation = span.allocation().unwrap();
        assert_eq!((allocation.base, allocation.kind), (at, MemoryKind::Plain));
        assert_eq!(span.context().unwrap(), context);
        for (at, len, words) in [
            (host.as_ptr() as u64, 8, "is host memory"),
            (pinned.as_ref().unwrap().span().at as u64, 8, "pinned host memory"),
            (at + 100, 1 << 30, "beyond the end"),
            (at, usize::MAX, "beyond the end"),
        ] {
            let error = DeviceSpan::new(at, len).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.to_string().contains(words), "{error}");
        }
        assert_eq!(Context::current().unwrap(), None, "the thread was left with a context");
    });
}

#[test]
fn slices_of_cudarc_and_of_ours_are_told_apart() {
    job().run(|_| {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let slices = [stream.alloc_zeros::<u32>(9).unwrap(), cuda::alloc(&stream, 9).unwrap()];
        let can_ipc = slices.each_ref().map(|slice| {
            assert_eq!(stream.clone_dtoh(slice).unwrap(), [0; 9]);
            cuda::borrow(slice, &stream).unwrap().0.allocation().unwrap().can_ipc
        });
        assert_eq!(can_ipc, [!stream.context().has_async_alloc(), true]);
    });
}

#[test]
fn the_stand_in_copies_late_uses_addresses_again_and_faults() {
    Job::new(Rail::Shm, 1).with_stand_in().env("STAND_IN_DELAY_US", "500000").run(|_| {
        let context = Context::primary(1).unwrap();
        let first = DeviceBuffer::new(context, 8).unwrap().span().at;
        let (buffer, pinned) = (DeviceBuffer::new(context, 8).unwrap(), Pinned::new(context, 8));
        let (queue, event) = (Queue::new(context).unwrap(), Event::new(context).unwrap());
        let landing = pinned.as_ref().unwrap().span();
        assert_eq!(buffer.span().at, first);
        // SAFETY: both buffers outlive the copy, and the child does nothing but fault or exit.
        unsafe {
            queue.download(landing, buffer.span()).unwrap();
            queue.record(&event).unwrap();
            assert!(landing.at.read_volatile() == 0 && !event.is_done().unwrap());
            event.synchronize().unwrap();
            assert_eq!((landing.at.read(), common::cuda::count("bytes down")), (0xA5, Some(8)));
            let child = fork(|| {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::_exit((first as *const u8).read_volatile().into());
            });
            let status = child.wait();
            assert_eq!(std::process::ExitStatus::from_raw(status).signal(), Some(libc::SIGSEGV));
        }
    });
}

/// The log of the rank that dials tells what it has chosen its cards for.
#[test]
fn a_domain_prefers_the_cards_near_the_gpu_of_its_thread() {
    TwoHosts { has_gpu: true, rails: String::new(), ..TwoHosts::with_links(2) }.run(|site| {
        let context = Context::primary(cuda::device_count().unwrap() - 1).unwrap();
        let (_entered, words) =
            (context.enter(), format!("for GPU {}", context.pci_address().unwrap()));
        let group = site.join();
        group.barrier().unwrap();
        assert!(ranks_where(&group, own_log().contains(&words)) > 0);
    });
}
