//! Tries each fast path, and finds the cure for one that is off. The log gives the same words.

use super::{FastPath, Hindrance, RdmaPort};
use crate::cards::Cards;
use crate::{RailKind, Settings};

const NEEDS_ALL_RAILS: &str = "unset FISHPLATE_RAILS, or add the rail to it";

pub(super) fn fast_paths(settings: &Settings, cards: &Cards, ports: &[RdmaPort]) -> Vec<FastPath> {
    let left_out = |rail| {
        let cause = format_args!("the settings leave {rail} out");
        (!settings.allows(rail)).then(|| Hindrance::new(cause, NEEDS_ALL_RAILS))
    };
    let path = |name, fallback, hindrance| FastPath { name, fallback, hindrance };
    let io_uring = crate::rail::tcp::open_ring().err().map(|cause| to_io_uring(&cause));
    let rdma =
        left_out(RailKind::Verbs).or_else(|| (cards.near_devices == 0).then(|| to_rdma(ports)));
    let topology = (!cfg!(feature = "hwloc")).then(|| lacks_feature("hwloc"));
    vec![
        path("shared memory", "ranks of one host use the network", left_out(RailKind::Shm)),
        path("membarrier", "each call pays for a fence", crate::os::fence::hindrance().cloned()),
        path("io_uring", "TCP makes a system call for each peer", io_uring),
        path("RDMA", "hosts are joined by TCP", rdma),
        #[cfg(feature = "verbs")]
        path("userfaultfd", verbs::WITHOUT_USERFAULTFD, verbs::to_userfaultfd()),
        #[cfg(feature = "verbs")]
        path("locked memory", verbs::WITHOUT_LOCKED_MEMORY, verbs::to_locked_memory()),
        path("topology", "all cores and cards count as equally near", topology),
    ]
}

/// For a host that has a GPU. It loads the driver.
pub(super) fn gpu_direct(cards: &Cards) -> FastPath {
    let fallback = "GPU memory is copied through the host's on its way to the network";
    FastPath { name: "GPUDirect RDMA", fallback, hindrance: to_gpu_direct(cards) }
}

#[cfg(not(all(feature = "cuda", feature = "verbs")))]
fn to_gpu_direct(_: &Cards) -> Option<Hindrance> {
    Some(lacks_feature(if cfg!(feature = "cuda") { "verbs" } else { "cuda" }))
}

#[cfg(all(feature = "cuda", feature = "verbs"))]
fn to_gpu_direct(cards: &Cards) -> Option<Hindrance> {
    if cards.devices.is_empty() {
        return Some(Hindrance::new("RDMA is off", "turn that on first"));
    }
    if let Err(cause) = crate::cuda::device_count() {
        return Some(Hindrance::new(
            cause,
            "install NVIDIA's driver; in a container, pass the GPUs in",
        ));
    }
    let mut all = cards.devices.iter().map(|device| device.facts());
    let lacking = all.find(|it| !it.takes_dma_bufs && !it.takes_device_pointers)?;
    Some(Hindrance::new(
        format_args!(
            "{} can register the GPUs' memory neither as dma-bufs nor by address",
            lacking.name
        ),
        "use NVIDIA's open kernel modules on Linux 5.12 or later, or load nvidia-peermem",
    ))
}

fn lacks_feature(name: &str) -> Hindrance {
    Hindrance::new(
        format_args!("this build lacks the feature `{name}`"),
        "build with the default features",
    )
}

pub(crate) fn to_io_uring(cause: &std::io::Error) -> Hindrance {
    let switch = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    let cure = match (cause.raw_os_error(), switch.trim()) {
        (Some(libc::EPERM), "1" | "2") => "set the sysctl kernel.io_uring_disabled to 0",
        (Some(libc::EPERM | libc::EACCES | libc::ENOSYS), _) => {
            "allow io_uring_setup, io_uring_enter and io_uring_register in the container's seccomp profile"
        }
        (Some(libc::ENOMEM), _) => "raise the limit on locked memory (ulimit -l)",
        (Some(libc::EMFILE), _) => "raise the limit on open files (ulimit -n)",
        _ => "use Linux 5.6 or later",
    };
    Hindrance::new(cause, cure)
}

pub(crate) fn to_membarrier(cause: rustix::io::Errno) -> Hindrance {
    Hindrance::new(cause, "allow membarrier in the seccomp profile, on Linux 4.16 or later")
}

#[cfg(not(feature = "verbs"))]
fn to_rdma(_: &[RdmaPort]) -> Hindrance {
    lacks_feature("verbs")
}

#[cfg(feature = "verbs")]
fn to_rdma(ports: &[RdmaPort]) -> Hindrance {
    let opened = crate::rail::verbs::Device::open_all(&Default::default());
    let cause = opened.err().map_or("a port has come up just now".into(), |it| it.to_string());
    let cure = if ports.is_empty() {
        "load the card's driver, if there is a card; in a container, pass its devices in"
    } else if ports.iter().all(|port| port.state != "ACTIVE") {
        "check the cable, and bring the interface up or start the subnet manager"
    } else if !std::path::Path::new("/dev/infiniband").exists() {
        "load the module ib_uverbs; in a container, pass /dev/infiniband in"
    } else {
        "install libibverbs1 and ibverbs-providers, and let this user open /dev/infiniband and lock memory"
    };
    Hindrance::new(cause, cure)
}

#[cfg(feature = "verbs")]
pub(crate) mod verbs {
    use std::convert::Infallible;

    use fishplate_mr_cache::{Access, Cache, Registrar, WatchError};

    use super::Hindrance;

    pub const WITHOUT_USERFAULTFD: &str =
        "RDMA registers a buffer for each use, unless it is from `alloc` or `register`";
    pub const WITHOUT_LOCKED_MEMORY: &str =
        "RDMA copies what it cannot register, and reaches fewer peers";
    /// Enough for the queues of some hundred peers, and for large buffers.
    const AMPLE_LOCKED_BYTES: u64 = 1 << 30;

    struct NoCard;

    impl Registrar for NoCard {
        type Registration = ();
        type Error = Infallible;

        fn register(&self, _: std::ops::Range<usize>, _: Access) -> Result<(), Infallible> {
            Ok(())
        }
    }

    pub fn to_userfaultfd() -> Option<Hindrance> {
        Some(match Cache::new(NoCard).watching().err()? {
            WatchError::Forbidden => Hindrance::new(
                "the system call is forbidden",
                "allow userfaultfd in the container's seccomp profile",
            ),
            cause => Hindrance::new(cause, "use Linux 5.15 or later, with userfaultfd and /proc"),
        })
    }

    pub fn to_locked_memory() -> Option<Hindrance> {
        let limit =
            crate::rail::verbs::lockable_bytes().filter(|limit| *limit < AMPLE_LOCKED_BYTES)?;
        Some(Hindrance::new(
            format_args!("RLIMIT_MEMLOCK is {limit} bytes"),
            "use `ulimit -l unlimited`, Docker's `--ulimit memlock=-1`, or the capability IPC_LOCK",
        ))
    }

    /// For a domain that has an RDMA device. Trying takes a while, so it is left out if nobody listens.
    pub fn log() {
        if tracing::enabled!(tracing::Level::WARN) {
            to_userfaultfd()
                .inspect(|why| tracing::warn!("no userfaultfd, so {WITHOUT_USERFAULTFD}: {why}"));
            to_locked_memory().inspect(|why| {
                tracing::warn!("little locked memory, so {WITHOUT_LOCKED_MEMORY}: {why}")
            });
        }
    }
}
