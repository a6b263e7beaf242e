//! Unique ids, and the registry that their maker runs.

use fishplate_transport::raw::spawn;
use fishplate_transport::{Domain, Handle, ListenComm, Result, Settings};

use super::Waiter;
use super::registry::Registry;

/// Names a group that is about to form, and carries its secret. One process makes it and passes it to the
/// others, by a way that it trusts.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let settings = settings();
/// let bytes = UniqueId::for_this_host(settings.clone())?.to_bytes();
///
/// // Ranks are usually processes. These are threads.
/// let run = |rank| -> Result<u32> {
///     let rendezvous = Rendezvous::by_id(UniqueId::from_bytes(&bytes)?, rank, 2);
///     let group = Group::join_on(&Domain::new(settings.clone())?, rendezvous)?;
///     group.barrier().map(|()| group.size())
/// };
/// let sizes = std::thread::scope(|scope| {
///     let other = scope.spawn(|| run(1));
///     [run(0), other.join().unwrap()]
/// });
/// assert!(matches!(sizes, [Ok(2), Ok(2)]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct UniqueId(pub(super) Handle);

impl UniqueId {
    /// The length of an id as bytes.
    pub const BYTES: usize = Handle::BYTES;

    /// An id for one group, with [`Settings::from_env`].
    pub fn new() -> Result<Self> {
        Self::with_settings(Settings::from_env()?)
    }

    /// An id for one group. This process must live until the group has formed, and listens until then, or until
    /// the timeout.
    pub fn with_settings(settings: Settings) -> Result<Self> {
        Self::served_at(Domain::listen, settings)
    }

    /// As [`with_settings`](Self::with_settings), for ranks that are all on this host. Neither this process nor
    /// they listen on an outside address, unless the rails name an interface.
    pub fn for_this_host(settings: Settings) -> Result<Self> {
        Self::served_at(Domain::listen_on_this_host, settings)
    }

    fn served_at(listen: fn(&Domain) -> Result<ListenComm>, settings: Settings) -> Result<Self> {
        let domain = Domain::new(settings)?;
        let listener = listen(&domain)?;
        let id = Self(listener.handle());
        spawn("fishplate-join", move || {
            Registry::new(&domain, &Waiter::default(), String::new()).serve(&listener, None, || ())
        })?;
        Ok(id)
    }

    /// The id, for another process.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        self.0.to_bytes()
    }

    /// The id that [`to_bytes`](Self::to_bytes) made these from.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Handle::from_bytes(bytes).map(Self)
    }
}
