//! Forming a group.
//!
//! Every rank hands a card to a registry, and gets all ranks' cards back. The registry is a thread of
//! rank 0, or of whoever made the unique id, and ends with the join.

mod assembly;
mod card;
mod membership;
mod patience;
mod registry;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::str::FromStr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub(crate) use assembly::{Contexts, add_board, assemble, build, shrink_context};
use card::{Card, crowding};
use fishplate_transport::raw::{resolve, variable, without_signals};
use fishplate_transport::{Domain, Engine, Error, ErrorKind, Handle, Result, SendComm, Settings};
pub(crate) use membership::Membership;
use membership::Seat;
pub(crate) use patience::Patience;

use crate::Group;
use crate::algorithm::Overrides;

/// The most ranks in a group.
pub const RANKS_MAX: u32 = 1 << 16;

/// Names a group that is about to form, and carries its secret. One process makes it and passes it to the
/// others, by a way that it trusts.
#[derive(Clone, Copy)]
pub struct UniqueId(Handle);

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
        let domain = Domain::new(settings)?;
        let listener = domain.listen()?;
        let id = Self(listener.handle());
        spawn(move || registry::serve(&domain, &listener, None, &Patience::default()))?;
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

/// Which group to join, and as which rank.
#[derive(Clone)]
pub struct Rendezvous {
    rank: u32,
    size: u32,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Root(String),
    Id(UniqueId),
}

impl Rendezvous {
    /// From `FISHPLATE_RANK`, `FISHPLATE_SIZE` and `FISHPLATE_ROOT`.
    pub fn from_env() -> Result<Self> {
        fn required<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<T> {
            variable(name, T::from_str)?.ok_or_else(|| {
                Error::invalid(format_args!(
                    "{name} is not set: start the program with `fishplate run -n N --`, or set FISHPLATE_RANK, \
                     FISHPLATE_SIZE and FISHPLATE_ROOT (host:port of rank 0)"
                ))
            })
        }
        let (rank, size) = (required("FISHPLATE_RANK")?, required("FISHPLATE_SIZE")?);
        let root = if size > 1 { required("FISHPLATE_ROOT")? } else { String::new() };
        let rendezvous = Self::at_root(root, rank, size);
        rendezvous.check().map_err(|error| {
            Error::invalid(format_args!("FISHPLATE_RANK and FISHPLATE_SIZE: {error}"))
        })?;
        Ok(rendezvous)
    }

    /// Rank 0 listens at `host:port`, and the others try there until it does. All need the same secret and job.
    pub fn at_root(host_and_port: impl Into<String>, rank: u32, size: u32) -> Self {
        Self { rank, size, place: Place::Root(host_and_port.into()) }
    }

    /// The ranks meet where `id` was made.
    pub fn by_id(id: UniqueId, rank: u32, size: u32) -> Self {
        Self { rank, size, place: Place::Id(id) }
    }

    fn check(&self) -> Result<()> {
        match *self {
            Self { size, .. } if !(1..=RANKS_MAX).contains(&size) => {
                Err(Error::invalid(format_args!("a group has 1 to {RANKS_MAX} ranks, not {size}")))
            }
            Self { rank, size, .. } if rank >= size => {
                Err(Error::invalid(format_args!("there is no rank {rank} in a group of {size}")))
            }
            _ => Ok(()),
        }
    }
}

impl Group {
    /// Joins the group that the environment describes, on a domain of its own.
    pub fn join() -> Result<Self> {
        let rendezvous = Rendezvous::from_env()?;
        Self::join_on(&Domain::from_env()?, rendezvous)
    }

    /// Joins a group on `domain`, which other groups and comms may share. Returns once all ranks have come.
    pub fn join_on(domain: &Domain, rendezvous: Rendezvous) -> Result<Self> {
        join(domain, &rendezvous, &Patience::default())
    }

    /// Starts a [`join_on`](Self::join_on), which goes on by itself.
    pub fn start_join(domain: &Domain, rendezvous: Rendezvous) -> Result<Joining> {
        let patience = Arc::<Patience>::default();
        let (domain, engine, shared) = (domain.clone(), domain.engine().clone(), patience.clone());
        Ok(Joining {
            thread: Some(spawn(move || join(&domain, &rendezvous, &shared))?),
            patience,
            engine,
        })
    }
}

/// A join under way. Dropping it gives up.
#[must_use = "dropping it gives up"]
pub struct Joining {
    thread: Option<JoinHandle<Result<Group>>>,
    patience: Arc<Patience>,
    engine: Engine,
}

impl Joining {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Makes the join end as [`ErrorKind::Cancelled`], unless it is done first.
    pub fn cancel(&self) {
        self.patience.cancel();
    }

    /// Blocks until the join has ended.
    pub fn wait(mut self) -> Result<Group> {
        let thread = self.thread.take().expect("only `wait` and `drop` take it");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            // The thread is the parent's.
            std::mem::forget(self.thread.take());
        } else if let Some(thread) = self.thread.take() {
            self.cancel();
            let _ = thread.join();
        }
    }
}

fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    without_signals(|| std::thread::Builder::new().name("fishplate-join".to_owned()).spawn(run))
        .map_err(|cause| Error::system("start a thread for joining", cause))
}

pub(crate) fn join(domain: &Domain, rendezvous: &Rendezvous, patience: &Patience) -> Result<Group> {
    rendezvous.check()?;
    let Rendezvous { rank, size, ref place } = *rendezvous;
    let overrides = Overrides::from_env()?;
    let (credential, ip) = match place {
        Place::Root(_) if size == 1 => {
            (fishplate_transport::raw::Credential::random()?, Some([127, 0, 0, 1].into()))
        }
        Place::Root(root) => (domain.job_credential()?, own_ip_toward(resolve(root)?[0])),
        Place::Id(id) => (id.0.credential(), None),
    };
    domain.admit(credential);
    let (doorway, contexts) = (domain.open_to_network(ip)?, Contexts::open(domain));
    let card = Card::new(rank, size, &contexts, overrides, doorway.address());
    let deadline = domain.settings().deadline();
    let cards = match place {
        Place::Root(_) if size == 1 => vec![card],
        Place::Root(root) => meet_at_root(domain, root, card, deadline, patience)?,
        Place::Id(id) => {
            let connecting = domain.connect(&id.0).with_deadline(deadline);
            patience.allow(connecting.canceller());
            let comm = connecting.wait().map_err(|error| {
                Error::new(
                    error.kind(),
                    format_args!(
                        "cannot reach the maker of the unique id, which serves one group: {error}"
                    ),
                )
            })?;
            registry::exchange(&comm, card, deadline, patience)?
        }
    };
    if let Some(other) = cards.iter().find(|card| card.overrides != cards[0].overrides) {
        let (name, first, theirs) = (Overrides::VARIABLE, cards[0].overrides, other.overrides);
        let message = format!("{name} is {first} on rank 0, and {theirs} on rank {}", other.rank);
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    let (is_crowded_here, cores) = crowding(&cards, &card);
    if is_crowded_here {
        domain.engine().set_crowded();
    }
    let seats =
        cards.iter().map(|card| Seat { address: card.address, contexts: card.contexts }).collect();
    let membership = Membership { seats, credential, doorway: Some(Arc::new(doorway)), cores };
    assemble(domain, rank, membership, contexts, overrides, patience)
}

/// The address by which the root sees us. For a job on one host, that is no outside address.
fn own_ip_toward(root: SocketAddr) -> Option<IpAddr> {
    if root.ip().is_unspecified() {
        return None;
    }
    let socket = UdpSocket::bind(if root.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    // This sends nothing. It only picks a route.
    socket.connect(root).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

fn meet_at_root(
    domain: &Domain,
    root: &str,
    card: Card,
    deadline: Instant,
    patience: &Patience,
) -> Result<Vec<Card>> {
    if card.rank != 0 {
        return registry::exchange(
            &reach_root(domain, root, deadline, patience)?,
            card,
            deadline,
            patience,
        );
    }
    // A domain of its own, so that the connections to the root's address end with the join.
    let registry_domain = Domain::new(domain.settings().clone())?;
    let listener = registry_domain.listen_at(root)?;
    registry::serve(&registry_domain, &listener, Some(card), patience)
}

fn reach_root(
    domain: &Domain,
    root: &str,
    deadline: Instant,
    patience: &Patience,
) -> Result<SendComm> {
    let mut pause = Duration::from_millis(1);
    loop {
        let connecting = domain.connect_to(root)?.with_deadline(deadline);
        patience.allow(connecting.canceller());
        match connecting.wait() {
            Ok(comm) => return Ok(comm),
            Err(error)
                if error.kind() == ErrorKind::Unreachable && Instant::now() + pause < deadline =>
            {
                std::thread::sleep(pause);
                pause = (pause * 3 / 2).min(Duration::from_millis(250));
            }
            Err(error) => {
                let kind = if error.kind() == ErrorKind::Unreachable {
                    ErrorKind::TimedOut
                } else {
                    error.kind()
                };
                return Err(Error::new(
                    kind,
                    format_args!("cannot join rank 0 at {root}: {error}"),
                ));
            }
        }
    }
}
