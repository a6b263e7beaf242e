//! The domain: one process's place on the rails.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::DerefMut;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use crate::address::{interface_ip, resolve};
use crate::control::{self, Command, Doorway, Mailbox};
use crate::engine::Driver;
use crate::poller::Poller;
use crate::protocol::Protocol;
use crate::rail::Rails;
use crate::rail::shm::{Heap, JointMemory, Shm};
use crate::rail::tcp::Tcp;
#[cfg(feature = "verbs")]
use crate::rail::verbs::{Device, Verbs};
use crate::{
    Address, Buffer, Connecting, Credential, Engine, Error, Handle, ListenComm, RailChoice,
    RailKind, Registered, Result, Settings, SharedBuffer, Span, fence,
};

/// A process's rails, connections and registered memory, and the [`Engine`] that drives them.
///
/// Clones are the same domain, and any thread may use one at any time. It ends when it and all its comms and
/// groups have been dropped.
#[derive(Clone)]
pub struct Domain {
    engine: Engine,
    parts: Arc<Parts>,
}

struct Parts {
    settings: Settings,
    address: Address,
    /// The address of the interface that the settings name.
    interface_ip: Option<IpAddr>,
    control: Mailbox,
    heap: Arc<Heap>,
    /// What this domain's handles carry.
    handle_credential: Credential,
    job_credential: OnceLock<Credential>,
    #[cfg(feature = "verbs")]
    device: Option<Arc<Device>>,
}

/// The RDMA device to use. One that was asked for and is missing is an error.
#[cfg(feature = "verbs")]
fn open_device(settings: &Settings) -> Result<Option<Arc<Device>>> {
    if settings.rails.is_empty() {
        let device = Device::open(&crate::VerbsChoice::default());
        return Ok(device.inspect_err(|cause| tracing::info!("not using verbs: {cause}")).ok());
    }
    let choice = settings.rails.iter().find_map(|rail| match rail {
        RailChoice::Verbs(choice) => Some(choice),
        _ => None,
    });
    choice.map(Device::open).transpose()
}

#[cfg(not(feature = "verbs"))]
fn open_device(settings: &Settings) -> Result<Option<()>> {
    if settings.rails.iter().any(|rail| matches!(rail, RailChoice::Verbs(_))) {
        return Err(Error::invalid(
            "the verbs rail was asked for, but this build lacks the feature `verbs`",
        ));
    }
    Ok(None)
}

impl Domain {
    /// A domain with [`Settings::from_env`].
    pub fn from_env() -> Result<Self> {
        Self::new(Settings::from_env()?)
    }

    /// Opens the rails and starts the control thread. Nothing listens on the network yet.
    pub fn new(settings: Settings) -> Result<Self> {
        // This is quick only before the control thread exists.
        fence::is_available();
        // Reading this allocates, which the data path must not.
        std::sync::LazyLock::force(&crate::cache_lines::LAST_LEVEL_BYTES);
        let device = open_device(&settings)?;
        let interface_ips = settings.interfaces().map(interface_ip).collect::<Result<Vec<_>>>()?;
        let is_usable = |rail: &RailKind| {
            settings.allows(*rail) && (*rail != RailKind::Verbs || device.is_some())
        };
        let address = Address::new(RailKind::ALL.into_iter().filter(is_usable))?;
        let (heap, poller) = (Arc::new(Heap::new()?), Arc::new(Poller::new()?));
        let rails = Rails {
            shm: Shm::new(heap.clone(), poller.clone()),
            tcp: Tcp::new(poller.clone()),
            #[cfg(feature = "verbs")]
            verbs: device.clone().map(|device| Verbs::new(device, poller.clone())),
            #[cfg(feature = "simulation")]
            simulated: None,
            poller,
        };
        let (control, commands) = control::mailbox()?;
        let driver =
            Driver::new(Protocol::new(settings.timeout), rails, control.clone(), address.id);
        let engine = Engine::new(driver, |shared| {
            control::start(shared, &control, commands, address, settings.timeout)
        })?;
        let parts = Parts {
            settings,
            address,
            interface_ip: interface_ips.first().copied(),
            control,
            heap,
            handle_credential: Credential::random()?,
            job_credential: OnceLock::new(),
            #[cfg(feature = "verbs")]
            device,
        };
        Ok(Self { engine, parts: Arc::new(parts) })
    }

    /// The engine of all this domain's comms and groups.
    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// What the domain was made with.
    pub fn settings(&self) -> &Settings {
        &self.parts.settings
    }

    /// Listens for peers that are given the listener's [`Handle`], on every interface that the rails allow.
    pub fn listen(&self) -> Result<ListenComm> {
        ListenComm::new(self, |listener| self.open_doorway(None, listener))
    }

    /// Listens at `host:port`, for peers that know this domain's secret and job, or are given the handle.
    /// Port 0 takes a free one.
    pub fn listen_at(&self, host_and_port: &str) -> Result<ListenComm> {
        let socket = resolve(host_and_port)?[0];
        self.admit(self.job_credential()?);
        ListenComm::new(self, |listener| {
            Doorway::open(&self.parts.control, self.parts.address, socket, listener)
        })
    }

    /// Starts connecting to the listener that `handle` came from.
    pub fn connect(&self, handle: &Handle) -> Connecting {
        Connecting::new(self, |driver, request| {
            let peer = driver.peer_at(&handle.address, &handle.credential);
            driver.protocol.open_at(request, peer, handle.listener());
        })
    }

    /// Starts connecting to the listener at `host:port`. Only looking a host's name up can block.
    pub fn connect_to(&self, host_and_port: &str) -> Result<Connecting> {
        let (sockets, credential) = (resolve(host_and_port)?, self.job_credential()?);
        Ok(Connecting::new(self, |_, request| {
            self.parts.control.send(Command::Introduce { request, sockets, credential })
        }))
    }

    /// `len` zeroed elements that peers on this host use in place, which saves a copy. Any part of the buffer
    /// may be passed. RDMA registers a part on its first use, and keeps that cached.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        const { assert!(align_of::<T>() <= 4096) };
        let span = self.parts.heap.alloc(len.saturating_mul(size_of::<T>()), |span| {
            // SAFETY: the heap keeps the lease for as long as the pages.
            unsafe { self.vouch(span) }.map(|lease| lease as _)
        })?;
        Ok(SharedBuffer::new(self.parts.heap.clone(), span, len))
    }

    /// Registers `buffer` with the RDMA device now, and keeps it so. Without a device, this only wraps it.
    ///
    /// No transfer needs this. It moves the cost out of the first one, and it lasts where the registration
    /// cache could not keep the memory by itself.
    pub fn register<B: Buffer + DerefMut>(&self, mut buffer: B) -> Result<Registered<B>> {
        let span = Span::of_mut(&mut buffer);
        if !B::KEEPS_ITS_PAGES && !self.parts.heap.contains(span) {
            return Err(Error::invalid(
                "an `alloc` buffer can be registered only with the domain that it came from",
            ));
        }
        // SAFETY: `Registered` owns the buffer, and drops the registration first.
        let registration = unsafe { self.register_span(span) }?;
        Ok(Registered::new(buffer, registration))
    }

    /// As [`register`](Self::register), for as long as the result lives.
    ///
    /// # Safety
    /// `span` must be writable. It must be this domain's `alloc` memory, or else keep its pages until the
    /// result is dropped.
    pub unsafe fn register_span(&self, span: Span) -> Result<Option<Box<dyn Send + Sync>>> {
        // SAFETY: passed on from the caller. The heap vouches for its own buffers, and knows when to stop.
        let lease =
            (!self.parts.heap.contains(span)).then(|| unsafe { self.vouch(span) }).flatten();
        #[cfg(feature = "verbs")]
        if let Some(device) = self.parts.device.as_ref().filter(|_| span.len > 0) {
            return Ok(Some(Box::new((device.register(span, true)?, lease))));
        }
        Ok(lease)
    }

    /// What the verbs rail has done so far, if there is one.
    #[cfg(feature = "verbs")]
    pub fn verbs_counters(&self) -> Option<crate::VerbsCounters> {
        self.engine.drive(|driver| driver.rails.verbs.as_ref().map(Verbs::counters))
    }

    pub(crate) fn handle_credential(&self) -> Credential {
        self.parts.handle_credential
    }

    fn open_doorway(&self, ip: Option<IpAddr>, listener: u32) -> Result<Doorway> {
        let Parts { control, address, interface_ip, .. } = &*self.parts;
        if !address.has(RailKind::Tcp) && !address.has(RailKind::Verbs) {
            return Ok(Doorway::local_only(*address));
        }
        let open = |ip: IpAddr| Doorway::open(control, *address, SocketAddr::new(ip, 0), listener);
        match interface_ip.or(ip) {
            Some(ip) => open(ip),
            None => {
                open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))
            }
        }
    }
}

/// For libraries that are built on [`raw`](crate::raw).
impl Domain {
    /// What the settings' secret and job come to.
    pub fn job_credential(&self) -> Result<Credential> {
        if let Some(credential) = self.parts.job_credential.get() {
            return Ok(*credential);
        }
        let Settings { secret, job, .. } = &self.parts.settings;
        let credential =
            Credential::for_job(secret.as_deref(), job.as_deref().unwrap_or_default())?;
        Ok(*self.parts.job_credential.get_or_init(|| credential))
    }

    /// Lets in the holders of `credential` from now on.
    pub fn admit(&self, credential: Credential) {
        self.parts.control.send(Command::Admit(credential));
    }

    /// Takes connections over the network for as long as the result lives: on the interface that the rails
    /// name, or else at `ip`, or else everywhere.
    pub fn open_to_network(&self, ip: Option<IpAddr>) -> Result<Doorway> {
        self.open_doorway(ip, 0)
    }

    /// Lets the RDMA device's cache keep any part of `span` that gets registered. Unlike a registered span, it
    /// is evicted when locked memory runs short.
    ///
    /// # Safety
    /// `span` must keep its pages until the result is dropped.
    pub unsafe fn vouch(&self, _span: Span) -> Option<Box<dyn Send + Sync>> {
        #[cfg(feature = "verbs")]
        if let Some(device) = &self.parts.device {
            // SAFETY: passed on from the caller.
            return Some(Box::new(unsafe { device.vouch(_span) }));
        }
        None
    }

    /// Memory for `users` processes of this host, this one included.
    pub fn alloc_joint(&self, bytes: usize, users: u32) -> Result<JointMemory> {
        self.parts.heap.alloc_joint(bytes, users)
    }
}
