//! Listen, send and receive comms: messages between two processes, with no group.

use std::net::SocketAddr;
use std::ops::DerefMut;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::control::ListenSocket;
use crate::engine::Driver;
use crate::protocol::{ChannelId, ContextId, Label, RequestId, Source};
use crate::{Address, Buffer, Credential, Domain, Engine, Error, Received, Request, Result, Span};

/// All that a peer needs to connect to a listener, its secret included. Pass it by a way that you trust.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Handle {
    magic: [u8; 4],
    listener: u32,
    pub(crate) address: Address,
    pub(crate) credential: Credential,
}

const HANDLE_MAGIC: [u8; 4] = *b"fpH1";

impl Handle {
    /// The length of a handle as bytes.
    pub const BYTES: usize = 128;

    /// The handle, for another process.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(self));
        bytes
    }

    /// The handle that [`to_bytes`](Self::to_bytes) made these from.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let handle = (bytes.len() == Self::BYTES)
            .then(|| bytemuck::pod_read_unaligned::<Self>(&bytes[..size_of::<Self>()]));
        handle.filter(|handle| handle.magic == HANDLE_MAGIC).ok_or_else(|| {
            Error::invalid(format_args!(
                "these {} bytes are no handle or unique id of this version",
                bytes.len()
            ))
        })
    }

    /// The key that the handle carries.
    #[doc(hidden)]
    pub fn credential(&self) -> Credential {
        self.credential
    }

    /// Where the listener is.
    #[doc(hidden)]
    pub fn address(&self) -> Address {
        self.address
    }

    pub(crate) fn listener(&self) -> ContextId {
        ContextId(self.listener)
    }
}

const _: () = assert!(size_of::<Handle>() <= Handle::BYTES);

/// Blocking and non-blocking receives, for anything that knows its engine and its `Source`.
macro_rules! receive_methods {
    () => {
        /// Receives the next message with `tag` into `buffer`. A longer message fills the buffer and gives
        /// [`Truncated`](crate::ErrorKind::Truncated), and later ones are not affected.
        #[inline]
        pub fn recv<T: Pod>(&self, buffer: &mut [T], tag: u64) -> Result<Received> {
            // SAFETY: the borrow outlasts the call.
            unsafe { self.engine().recv(self.source(), tag, Span::of_mut(buffer)) }
        }

        /// Starts a [`recv`](Self::recv).
        #[inline]
        pub fn start_recv<B: Buffer + DerefMut>(
            &self,
            mut buffer: B,
            tag: u64,
        ) -> Request<'_, B, Received> {
            // SAFETY: the request keeps the buffer.
            let id = self.engine().drive(|driver| unsafe {
                driver.recv(self.source(), tag, Span::of_mut(&mut buffer))
            });
            Request::from_raw(self.engine(), id, buffer)
        }
    };
}

/// Takes connections from any number of peers. Its own receives take messages from any of them.
///
/// Comms that it has accepted outlive it.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (server, clients) = (domain()?, [domain()?, domain()?]);
/// let listener = server.listen()?;
/// let mut senders = Vec::new();
/// for (client, number) in clients.iter().zip([10u32, 20]) {
///     let sender = client.connect(&listener.handle()).wait()?;
///     sender.send(&[number], 0)?;
///     senders.push(sender);
/// }
///
/// let mut numbers = [0u32; 2];
/// let first = listener.recv(&mut numbers[..1], 0)?;
/// let second = listener.recv(&mut numbers[1..], 0)?;
/// assert!(first.from != second.from && numbers[0] + numbers[1] == 30);
/// # Ok::<(), Error>(())
/// ```
pub struct ListenComm {
    engine: Engine,
    handle: Handle,
    listen_socket: ListenSocket,
}

impl ListenComm {
    pub(crate) fn new(
        domain: &Domain,
        open: impl FnOnce(u32) -> Result<ListenSocket>,
    ) -> Result<Self> {
        let (engine, credential) = (domain.engine().clone(), domain.handle_credential());
        engine.check_process()?;
        let context = engine.drive(|driver| driver.protocol.open_context(false));
        domain.admit_for_good(credential);
        let listen_socket = open(context.0)
            .inspect_err(|_| engine.drive(|driver| driver.close_context(context, 0)))?;
        let handle = Handle {
            magic: HANDLE_MAGIC,
            listener: context.0,
            address: listen_socket.address(),
            credential,
        };
        Ok(Self { engine, handle, listen_socket })
    }

    /// What a peer passes to [`Domain::connect`].
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// The TCP socket that it listens on, if it has one.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.listen_socket.socket_address()
    }

    /// The next peer that has connected, if there is one. It does not block.
    pub fn try_accept(&self) -> Result<Option<RecvComm>> {
        self.engine.progress();
        let channel = self.engine.drive(|driver| driver.protocol.accept(self.handle.listener()))?;
        Ok(channel.map(|id| RecvComm(Channel::new(&self.engine, id))))
    }

    /// Waits for the next peer, or until the listener is closed.
    pub fn accept(&self) -> Result<RecvComm> {
        let id = self
            .engine
            .wait_until(|driver| driver.protocol.accept(self.handle.listener()).transpose())?;
        Ok(RecvComm(Channel::new(&self.engine, id)))
    }

    receive_methods!();

    /// Stops listening, turns away peers that were not accepted, and cancels the listener's own receives.
    /// Dropping it does the same.
    pub fn close(&self) {
        self.listen_socket.close();
        self.engine.drive(|driver| driver.close_context(self.handle.listener(), 0));
    }

    /// The engine that drives it.
    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// For [`Driver::recv`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn source(&self) -> Source {
        Source::Any(self.handle.listener())
    }
}

impl Drop for ListenComm {
    fn drop(&mut self) {
        if !self.engine.is_inherited() {
            self.close();
        }
    }
}

/// What the comms of one connect have in common.
struct Channel {
    engine: Engine,
    id: ChannelId,
}

impl Channel {
    fn new(engine: &Engine, id: ChannelId) -> Arc<Self> {
        Arc::new(Self { engine: engine.clone(), id })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !self.engine.is_inherited() {
            self.engine.drive(|driver| driver.release_channel(self.id));
        }
    }
}

/// A connect under way. It goes on by itself, and needs no call at the listener. Dropping it gives up.
#[must_use = "dropping it gives up"]
pub struct Connecting {
    channel: Arc<Channel>,
    request: RequestId,
    result: Option<Result<()>>,
}

impl Connecting {
    /// Errors name the peer by `address`.
    pub(crate) fn new(
        domain: &Domain,
        address: Option<String>,
        start: impl FnOnce(&mut Driver, RequestId),
    ) -> Self {
        let (id, request) = domain.engine().drive(|driver| {
            let (id, request) = driver.protocol.begin_connect(address);
            match domain.engine().check_process() {
                Ok(()) => start(driver, request),
                Err(error) => drop(driver.protocol.stop(request, error)),
            }
            driver.flush();
            (id, request)
        });
        Self { channel: Channel::new(domain.engine(), id), request, result: None }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        if self.result.is_none() {
            self.result = self
                .channel
                .engine
                .test(self.request)
                .map(|completion| completion.result.map(drop));
        }
        self.result.is_some()
    }

    /// As [`Request::test_until`].
    pub fn test_until(&mut self, time: std::time::Instant) -> bool {
        if self.result.is_none() {
            self.channel.engine.await_end_or(self.request, time);
        }
        self.test()
    }

    /// Makes it end as [`TimedOut`](crate::ErrorKind::TimedOut) at `deadline`, unless it is done first.
    pub fn with_deadline(self, deadline: std::time::Instant) -> Self {
        self.channel.engine.drive(|driver| driver.set_deadline(self.request, deadline));
        self
    }

    /// A way to give up from any thread.
    pub fn canceller(&self) -> crate::Canceller {
        crate::Canceller::from_raw(&self.channel.engine, self.request)
    }

    /// Blocks until the listener's domain has answered.
    pub fn wait(mut self) -> Result<SendComm> {
        let result = self
            .result
            .get_or_insert_with(|| self.channel.engine.wait(self.request).result.map(drop));
        result.clone().map(|()| SendComm(self.channel.clone()))
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        if self.result.is_none() {
            drop(Request::<(), ()>::from_raw(&self.channel.engine, self.request, ()));
        }
    }
}

/// What send and receive comms can both do.
macro_rules! channel_methods {
    () => {
        /// Closes both directions. Pending requests are cancelled, and the peer gets
        /// [`Closed`](crate::ErrorKind::Closed) once it has received what was sent. Dropping the last comm of a
        /// connect does the same.
        ///
        /// It does not wait, and the requests end within a second. If the peer has not let go of one by then, the
        /// connection to its process is broken.
        pub fn close(&self) {
            self.engine().drive(|driver| {
                driver.protocol.close_channel(self.0.id, 0);
                driver.flush();
            });
        }

        /// The peer's region that `key` is of. A notice reaches the peer as a message on this connection.
        #[inline]
        pub fn remote(&self, key: &crate::RegionKey) -> crate::RemoteRegion<'_> {
            crate::RemoteRegion::from_raw(self.engine(), self.0.id, key)
        }

        /// What carries the data, such as `shm` or `tcp (io_uring)`, while the peer is there.
        pub fn rail(&self) -> Option<String> {
            self.engine().drive(|driver| driver.describe_rail(self.0.id))
        }

        /// What each rail has carried between this domain and the peer's, over all their comms and groups.
        pub fn counters(&self) -> Vec<crate::Counters> {
            self.engine().drive(|driver| driver.counters_of(self.0.id))
        }

        /// Why nothing more will come from the peer, if that is so.
        #[doc(hidden)]
        pub fn failure(&self) -> Option<Error> {
            self.engine().drive(|driver| driver.channel_error(self.0.id).cloned())
        }

        /// The engine that drives it.
        #[inline(always)]
        pub fn engine(&self) -> &Engine {
            &self.0.engine
        }

        /// For [`Driver`]. It is valid for as long as this comm.
        #[doc(hidden)]
        #[inline(always)]
        pub fn channel(&self) -> ChannelId {
            self.0.id
        }
    };
}

/// Sends tagged messages to one peer. Those with the same tag are received in order.
///
/// ```compile_fail
/// # fn wrong(comm: fishplate_transport::SendComm) {
/// comm.recv(&mut [0u8; 8], 0); // only a `RecvComm` receives
/// # }
/// ```
pub struct SendComm(Arc<Channel>);

impl SendComm {
    /// Returns once `data` may be changed and will arrive with no further call. That may mean waiting for the
    /// matching receive.
    #[inline]
    pub fn send<T: Pod>(&self, data: &[T], tag: u64) -> Result<()> {
        // SAFETY: the borrow outlasts the call.
        unsafe { self.engine().send(self.0.id, Label::tag(tag), Span::of(data)) }
    }

    /// Starts a [`send`](Self::send).
    #[inline]
    pub fn start_send<B: Buffer>(&self, data: B, tag: u64) -> Request<'_, B> {
        // SAFETY: the request keeps the buffer.
        let id = self
            .engine()
            .drive(|driver| unsafe { driver.send(self.0.id, Label::tag(tag), Span::of(&data)) });
        Request::from_raw(self.engine(), id, data)
    }

    /// Receives what the peer sends through [`RecvComm::replies`].
    pub fn replies(&self) -> RecvComm {
        RecvComm(self.0.clone())
    }

    channel_methods!();
}

/// Receives tagged messages from one peer.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (sender, receiver) = comms()?;
/// sender.send(&[20u64], 1)?;
///
/// let mut number = [0u64];
/// receiver.recv(&mut number, 1)?;
/// receiver.replies().send(&[number[0] + 1], 2)?;
///
/// sender.replies().recv(&mut number, 2)?;
/// assert_eq!(number, [21]);
/// # Ok::<(), Error>(())
/// ```
pub struct RecvComm(Arc<Channel>);

impl RecvComm {
    receive_methods!();

    /// Sends back over the same connection. The peer receives through [`SendComm::replies`].
    pub fn replies(&self) -> SendComm {
        SendComm(self.0.clone())
    }

    /// What [`Received::from`] is for this peer's messages.
    pub fn id(&self) -> u32 {
        self.engine().drive(|driver| driver.protocol.source_of(self.0.id))
    }

    /// For [`Driver::recv`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn source(&self) -> Source {
        Source::Channel(self.0.id)
    }

    channel_methods!();
}
