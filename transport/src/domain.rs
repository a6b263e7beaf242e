//! The domain: one process's place on the rails.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::DerefMut;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use crate::address::{on_all_interfaces, resolve};
use crate::cards::Cards;
use crate::control::{self, Admission, Command, ListenSocket, Mailbox};
use crate::engine::Driver;
use crate::links::Rails;
use crate::os::fence;
use crate::os::poller::Poller;
use crate::protocol::Protocol;
use crate::rail::Network;
use crate::rail::shm::{Heap, JointMemory, Shm};
use crate::rail::tcp::Tcp;
#[cfg(feature = "verbs")]
use crate::rail::verbs::Verbs;
use crate::{
    Address, Buffer, Connecting, Counters, Credential, Engine, Error, Handle, ListenComm, RailKind,
    Registered, Result, Settings, SharedBuffer, Span,
};

/// A process's rails, connections and registered memory, and the [`Engine`] that drives them.
///
/// Clones are the same domain, and any thread may use one at any time. It ends when it and all its comms and
/// groups have been dropped.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (server, client) = (domain()?, domain()?);
/// let listener = server.listen()?;
/// let handle = listener.handle().to_bytes();
///
/// // In another process, as a rule:
/// let sender = client.connect(&Handle::from_bytes(&handle)?).wait()?;
/// sender.send(b"hello", 7)?;
///
/// let mut buffer = [0u8; 16];
/// let received = listener.accept()?.recv(&mut buffer, 7)?;
/// assert_eq!(&buffer[..received.bytes], b"hello");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Domain {
    engine: Engine,
    parts: Arc<Parts>,
}

struct Parts {
    settings: Settings,
    address: Address,
    cards: Arc<Cards>,
    control: Mailbox,
    heap: Arc<Heap>,
    /// What this domain's handles carry.
    handle_credential: Credential,
    job_credential: OnceLock<Credential>,
    /// Of the credentials of its listeners.
    admission: Admission,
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
        std::sync::LazyLock::force(&crate::memory::cache_lines::LAST_LEVEL_BYTES);
        let cards = Arc::new(Cards::open(&settings)?);
        #[cfg(feature = "verbs")]
        if cards.near_devices > 0 {
            crate::survey::hindrances::verbs::log();
        }
        let address = Address::new(cards.usable_rails(&settings))?;
        let (heap, poller) = (Arc::new(Heap::new()?), Arc::new(Poller::new()?));
        let network = Network {
            tcp: Tcp::new(poller.clone()),
            #[cfg(feature = "verbs")]
            verbs: (0..)
                .zip(&cards.devices)
                .map(|(card, device)| Verbs::new(card, device.clone(), poller.clone()))
                .collect(),
            #[cfg(feature = "simulation")]
            simulated: None,
        };
        let rails = Rails::new(Shm::new(heap.clone(), poller.clone()), network, poller);
        let (control, commands) = control::mailbox()?;
        let protocol = Protocol::new(settings.timeout).with_request_ids_from(address.id as u32);
        let driver = Driver::new(protocol, rails, control.clone(), address.id);
        let engine = Engine::new(driver, |shared| {
            control::start(shared, &control, commands, address, cards.clone(), settings.timeout)
        })?;
        let parts = Parts {
            settings,
            address,
            cards,
            control,
            heap,
            handle_credential: Credential::random()?,
            job_credential: OnceLock::new(),
            admission: Admission::default(),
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
        ListenComm::new(self, |listener| self.open_listen_socket(None, listener))
    }

    /// Listens at `host:port`, for peers that know this domain's secret and job, or are given the handle.
    /// Port 0 takes a free one.
    pub fn listen_at(&self, host_and_port: &str) -> Result<ListenComm> {
        self.listen_for(resolve(host_and_port)?[0], self.job_credential()?)
    }

    /// Starts connecting to the listener that `handle` came from.
    pub fn connect(&self, handle: &Handle) -> Connecting {
        Connecting::new(self, handle.address.first_socket(), |driver, request| {
            let peer = driver.peer_at(&handle.address, &handle.credential);
            driver.protocol.open_at(request, peer, handle.listener());
        })
    }

    /// Starts connecting to the listener at `host:port`. Only looking a host's name up can block.
    pub fn connect_to(&self, host_and_port: &str) -> Result<Connecting> {
        Ok(self.look_for(resolve(host_and_port)?, self.job_credential()?, false))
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
        self.engine.check_process()?;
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
    #[doc(hidden)]
    pub unsafe fn register_span(&self, span: Span) -> Result<Option<Box<dyn Send + Sync>>> {
        self.engine.check_process()?;
        // SAFETY: passed on from the caller. The heap vouches for its own buffers, and knows when to stop.
        let lease =
            (!self.parts.heap.contains(span)).then(|| unsafe { self.vouch(span) }).flatten();
        #[cfg(feature = "verbs")]
        if span.len > 0 && self.parts.cards.near_devices > 0 {
            let near = &self.parts.cards.devices[..self.parts.cards.near_devices];
            let regions = near
                .iter()
                .map(|device| device.register(span, true))
                .collect::<Result<Vec<_>>>()?;
            return Ok(Some(Box::new((regions, lease))));
        }
        Ok(lease)
    }

    /// What the verbs rail has done so far, if there is one.
    #[cfg(feature = "verbs")]
    pub fn verbs_counters(&self) -> Option<crate::VerbsCounters> {
        self.engine.drive(|driver| {
            driver.rails.network.verbs.iter().map(Verbs::counters).reduce(|sum, more| sum + more)
        })
    }

    /// What each rail has carried to each peer. Of those that have gone and that no comm or group
    /// names, the latest 64 are included.
    pub fn counters(&self) -> Vec<Counters> {
        self.engine.drive(|driver| driver.counters())
    }

    pub(crate) fn id(&self) -> u64 {
        self.parts.address.id
    }

    #[cfg(feature = "verbs")]
    pub(crate) fn cards(&self) -> &Cards {
        &self.parts.cards
    }

    pub(crate) fn heap(&self) -> &Arc<Heap> {
        &self.parts.heap
    }

    pub(crate) fn handle_credential(&self) -> Credential {
        self.parts.handle_credential
    }

    fn open_listen_socket(&self, ip: Option<IpAddr>, listener: u32) -> Result<ListenSocket> {
        self.engine.check_process()?;
        let Parts { control, address, cards, .. } = &*self.parts;
        if !address.has(RailKind::Tcp) && !address.has(RailKind::Verbs) {
            return Ok(ListenSocket::local_only(*address));
        }
        let ips = cards.own_ips(ip)?;
        let open = |ip: IpAddr| {
            ListenSocket::open(control, *address, SocketAddr::new(ip, 0), &ips, listener)
        };
        match ips[..] {
            [only] if ip.is_some() || cards.are_interfaces_named() => open(only),
            _ => on_all_interfaces(open),
        }
    }
}

/// For groups and language bindings.
#[doc(hidden)]
impl Domain {
    /// What the settings' secret and job come to.
    fn job_credential(&self) -> Result<Credential> {
        if let Some(credential) = self.parts.job_credential.get() {
            return Ok(*credential);
        }
        let credential =
            self.credential_for(self.parts.settings.job.as_deref().unwrap_or_default())?;
        Ok(*self.parts.job_credential.get_or_init(|| credential))
    }

    /// What the settings' secret comes to for another `job`.
    pub fn credential_for(&self, job: &str) -> Result<Credential> {
        Credential::for_job(self.parts.settings.secret.as_deref(), job)
    }

    /// Equal for domains in one network namespace of one machine.
    pub fn host(&self) -> (u64, u32) {
        self.parts.address.host()
    }

    /// As [`listen`](Self::listen), on loopback unless the rails name interfaces.
    pub fn listen_on_this_host(&self) -> Result<ListenComm> {
        let loopback = Some(Ipv4Addr::LOCALHOST.into());
        ListenComm::new(self, |listener| self.open_listen_socket(loopback, listener))
    }

    /// As [`listen_at`](Self::listen_at), for the holders of `credential`.
    pub fn listen_for(&self, at: SocketAddr, credential: Credential) -> Result<ListenComm> {
        self.admit_for_good(credential);
        ListenComm::new(self, |listener| {
            ListenSocket::open(&self.parts.control, self.parts.address, at, &[], listener)
        })
    }

    /// As [`connect_to`](Self::connect_to) the first of `sockets` that answers. With `is_guess`, those of other
    /// programs and other jobs are passed over.
    pub fn look_for(
        &self,
        sockets: Vec<SocketAddr>,
        credential: Credential,
        is_guess: bool,
    ) -> Connecting {
        let address = sockets.first().map(SocketAddr::to_string);
        Connecting::new(self, address, |_, request| {
            self.parts.control.send(Command::Introduce { request, sockets, credential, is_guess })
        })
    }

    /// Lets in the holders of `credential` for as long as the result lives.
    pub fn admit(&self, credential: Credential) -> Admission {
        let admission = Admission::default();
        self.parts.control.send(Command::Admit(credential, admission.downgrade()));
        admission
    }

    pub(crate) fn admit_for_good(&self, credential: Credential) {
        self.parts.control.send(Command::Admit(credential, self.parts.admission.downgrade()));
    }

    /// Takes connections over the network for as long as the result lives: on the interfaces that the rails
    /// name, or else on loopback if `ip` is there, or else everywhere with `ip` as the first choice.
    pub fn open_to_network(&self, ip: Option<IpAddr>) -> Result<ListenSocket> {
        self.open_listen_socket(ip, 0)
    }

    /// Lets the RDMA device's cache keep any part of `span` that gets registered. Unlike a registered span, it
    /// is evicted when locked memory runs short.
    ///
    /// # Safety
    /// `span` must keep its pages until the result is dropped.
    pub unsafe fn vouch(&self, _span: Span) -> Option<Box<dyn Send + Sync>> {
        #[cfg(feature = "verbs")]
        if let devices @ [_, ..] = &self.parts.cards.devices[..] {
            // SAFETY: passed on from the caller.
            return Some(Box::new(Vec::from_iter(
                devices.iter().map(|device| unsafe { device.vouch(_span) }),
            )));
        }
        None
    }

    /// Memory for `users` processes of this host, this one included.
    pub fn alloc_joint(&self, bytes: usize, users: u32) -> Result<JointMemory> {
        self.parts.heap.alloc_joint(bytes, users)
    }
}
