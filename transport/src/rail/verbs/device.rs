//! An open device, and the registrations of callers' memory on it.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use fishplate_mr_cache::{self as mr_cache, Access, Cache, Handle, Lease, Registrar};
use rdma_mummy_sys::ibv_access_flags;

use super::port::Port;
use super::selection::{Selection, select};
use super::sys::{Context, MemoryRegion};
use super::{VerbsCounters, memlock};
use crate::os::lock;
use crate::{Error, ErrorKind, Result, Span, VerbsChoice};

/// The owner may watch its memory, or hear of a write through another device, so ordering stays strict.
pub(super) const EXPOSED: ibv_access_flags = ibv_access_flags(
    ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0
        | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0
        | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0,
);
pub(super) const WRITABLE: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE);

pub(crate) struct Device {
    pub name: String,
    /// The NUMA node for its queues and their buffers.
    pub node: Option<usize>,
    pub(super) context: Arc<Context>,
    pub(super) choice: VerbsChoice,
    pub(super) completions_max: u32,
    pub(super) reads_max: u8,
    port: Mutex<Port>,
    cache: Cache<Pinner>,
    #[cfg(feature = "cuda")]
    pub(super) gpu_cache: mr_cache::DeviceCache<Pinner>,
}

/// What a device is, for those who choose among several.
#[derive(Default)]
pub(crate) struct Facts {
    /// With its port, unless that is the first.
    pub name: String,
    /// Names this port and no other.
    pub choice: VerbsChoice,
    pub guid: u64,
    pub megabits_per_second: u32,
    pub is_infiniband: bool,
    pub takes_dma_bufs: bool,
    pub takes_device_pointers: bool,
}

/// Keeps a range of a caller's memory registered.
#[derive(Clone)]
pub(crate) struct Region(pub(super) Handle<Pinner>);

#[derive(Clone)]
pub(super) struct Pinner {
    pub context: Arc<Context>,
    /// Shared by a device's caches.
    pub registrations: Arc<AtomicU64>,
}

impl Device {
    /// Opens the active ports of the best kind that `choice` allows, best first.
    pub fn open_all(choice: &VerbsChoice) -> Result<Vec<Self>> {
        if choice.service_level > 15 {
            let level = choice.service_level;
            return Err(Error::invalid(format_args!(
                "the service level is {level}, and not 0 to 15"
            )));
        }
        if let Some(mtu) = choice.mtu.filter(|mtu| !VerbsChoice::MTUS.contains(mtu)) {
            let known = VerbsChoice::MTUS;
            return Err(Error::invalid(format_args!("the MTU is {mtu}, and none of {known:?}")));
        }
        memlock::check()?;
        let open = |Selection { name, context, port, completions_max, reads_max }| {
            let pinner = Pinner { context: Arc::clone(&context), registrations: Arc::default() };
            Self {
                name,
                node: None,
                context,
                choice: choice.clone(),
                completions_max,
                reads_max,
                port: Mutex::new(port),
                #[cfg(feature = "cuda")]
                gpu_cache: super::gpu::cache(pinner.clone()),
                cache: Cache::new(pinner),
            }
        };
        Ok(select(choice)?.into_iter().map(open).collect())
    }

    /// What `FISHPLATE_RAILS` would call it.
    pub fn rail_name(&self) -> String {
        match self.port().number {
            1 => format!("verbs:{}", self.name),
            number => format!("verbs:{}:port={number}", self.name),
        }
    }

    pub fn is_port(&self, device: &str, number: u8) -> bool {
        self.name == device && self.port().number == number
    }

    pub fn facts(&self) -> Facts {
        let (port, device) = (self.port(), Some(self.name.clone()));
        #[cfg(feature = "cuda")]
        let [takes_dma_bufs, takes_device_pointers] = self.ways_to_gpus();
        #[cfg(not(feature = "cuda"))]
        let [takes_dma_bufs, takes_device_pointers] = [false; 2];
        Facts {
            name: self.rail_name().replace("verbs:", ""),
            choice: VerbsChoice { device, port: Some(port.number), ..self.choice.clone() },
            guid: self.context.attributes().map_or(0, |it| u64::from_be(it.node_guid)),
            megabits_per_second: port.megabits_per_second,
            is_infiniband: !port.ethernet,
            takes_dma_bufs,
            takes_device_pointers,
        }
    }

    /// Its GID, which on RoCE is an address of its network interface.
    pub fn ip(&self) -> std::net::IpAddr {
        self.port().gid.address.to_canonical()
    }

    pub fn registrations(&self) -> u64 {
        self.cache.registrar().registrations.load(Relaxed)
    }

    /// Such as "rxe0 port 1, RoCE v2 GID 1 (192.0.2.1), MTU 4096".
    pub fn describe(&self) -> String {
        format!("{} {}", self.name, self.port())
    }

    /// The index of its source GID, and its MTU in bytes.
    pub fn gid_and_mtu(&self) -> (u8, u16) {
        let port = self.port();
        (port.gid.index, 128 << port.mtu)
    }

    /// Lets registrations within `span` be cached whatever kind of memory it is.
    ///
    /// # Safety
    /// `span` must keep its pages until the lease is dropped.
    pub unsafe fn vouch(&self, span: Span) -> Lease {
        // SAFETY: the caller makes the same promise.
        unsafe { self.cache.vouch(span.at as usize..(span.at as usize).saturating_add(span.len)) }
    }

    /// Registers `span` now. Later uses of any part find it, if the memory is of a kind that the
    /// cache can watch or has been vouched for.
    pub fn register(&self, span: Span, writable: bool) -> Result<Region> {
        self.find_or_register(span, writable).map_err(|error| match error {
            mr_cache::Error::Registrar(cause) => Error::system(
                format_args!("register {} bytes at {:p} on {}", span.len, span.at, self.name),
                cause,
            ),
            mr_cache::Error::InvalidRange { .. } => Error::invalid(error),
            mr_cache::Error::OutOfLockedMemory { .. } => Error::new(ErrorKind::System, error),
        })
    }

    /// Registers exactly `span`, outside the cache, for peers to read and write at `address`. Returns their key,
    /// and what ends that when it is dropped. `None` means that locked memory has run out.
    pub fn expose(&self, span: Span, address: u64) -> Result<Option<(u32, Box<dyn Send + Sync>)>> {
        #[cfg(feature = "cuda")]
        if span.is_on_device() {
            return self.expose_device(crate::cuda::DeviceSpan::behind(span)?, address);
        }
        let action = format_args!("expose {} bytes at {:p} on {}", span.len, span.at, self.name);
        match self.with_room(|| MemoryRegion::named(&self.context, span, address, EXPOSED)) {
            Ok(region) => Ok(Some((region.remote_key, Box::new(region)))),
            Err(cause) if memlock::is_exhausted(&cause) => {
                tracing::warn!(
                    "{}; peers will reach them in copies",
                    memlock::error(action, cause)
                );
                Ok(None)
            }
            Err(cause) => Err(Error::system(action, cause)),
        }
    }

    /// As `register`, for a transfer that can do without.
    #[inline]
    pub fn try_register(&self, span: Span, writable: bool) -> Option<Region> {
        #[cfg(feature = "cuda")]
        if span.is_on_device() {
            return self.try_register_device(crate::cuda::DeviceSpan::behind(span).ok()?);
        }
        let report = |error: &_| tracing::debug!("{} bytes go in copies: {error}", span.len);
        self.find_or_register(span, writable).inspect_err(report).ok()
    }

    #[inline]
    fn find_or_register(
        &self,
        span: Span,
        writable: bool,
    ) -> Result<Region, mr_cache::Error<io::Error>> {
        let access = if writable { WRITABLE } else { Access::LOCAL_READ };
        self.cache.get(span.at as usize, span.len, access).map(Region)
    }

    /// Runs `attempt`, and once more without unused registrations if locked memory ran out.
    pub(super) fn with_room<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match attempt() {
            Err(cause) if memlock::is_exhausted(&cause) && self.cache.evict_unused() != 0 => {
                attempt()
            }
            result => result,
        }
    }

    pub(super) fn port(&self) -> Port {
        *lock(&self.port)
    }

    /// Reads the port's state and addresses again, for links that are yet to be made.
    pub(super) fn refresh_port(&self) -> Result<Port> {
        let number = self.port().number;
        let port = Port::query(&self.context, number, &self.choice).map_err(|why| {
            Error::new(ErrorKind::System, format_args!("{} port {number} {why}", self.name))
        })?;
        *lock(&self.port) = port;
        Ok(port)
    }

    /// Adds the cache's figures to those of the queues.
    pub(super) fn complete(&self, counters: VerbsCounters) -> VerbsCounters {
        let cache_hits = self.cache.stats().hits;
        #[cfg(feature = "cuda")]
        let cache_hits = cache_hits + self.gpu_cache.stats().hits;
        VerbsCounters { registrations: self.registrations(), cache_hits, ..counters }
    }
}

impl Registrar for Pinner {
    type Registration = MemoryRegion;
    type Error = io::Error;

    fn register(&self, pages: Range<usize>, access: Access) -> io::Result<MemoryRegion> {
        let region = MemoryRegion::new(&self.context, pages.start, pages.len(), flags_for(access))?;
        self.registrations.fetch_add(1, Relaxed);
        Ok(region)
    }

    fn is_out_of_locked_memory(&self, error: &io::Error) -> bool {
        memlock::is_exhausted(error)
    }
}

pub(super) fn flags_for(access: Access) -> ibv_access_flags {
    let rights = [
        (Access::LOCAL_WRITE, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE),
        (Access::REMOTE_WRITE, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE),
    ];
    let granted = rights.into_iter().filter(|&(right, _)| access.contains(right));
    granted.fold(ibv_access_flags(0), |flags, (_, flag)| flags | flag)
}
