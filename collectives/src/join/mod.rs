//! Forming a group.
//!
//! Every rank hands a card to a registry, and gets the table of all ranks' seats back. The registry is run by
//! rank 0, or by a thread of whoever made the unique id, and ends with the join.

mod answer;
mod assembly;
mod card;
mod enrolment;
mod launcher;
mod layout;
mod membership;
mod notice;
mod process;
mod registry;
mod residence;
mod root;
mod transfer;
mod vigil;
mod waiter;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::thread::JoinHandle;

pub(crate) use answer::{ANSWER_TAG, CARD_TAG, Load, refusal_of_card};
pub(crate) use assembly::{Contexts, add_board, assemble, build, idle_runner, shrink_context};
pub(crate) use card::{Card, loads_of};
use enrolment::{Enrolment, Relay};
use fishplate_transport::raw::{Credential, check_names, without_signals};
use fishplate_transport::{Domain, Engine, Error, Handle, ListenComm, Result, Settings};
use launcher::Launch;
pub(crate) use membership::Membership;
pub(crate) use membership::Seat;
use process::Process;
use registry::Registry;
pub(crate) use registry::{check_overrides, names_of};
pub(crate) use residence::Residence;
pub(crate) use root::{Job, Root};
pub(crate) use transfer::{start_recv, start_send};
pub(crate) use vigil::Vigil;
pub(crate) use waiter::Waiter;

use crate::Group;
use crate::algorithm::Overrides;
use crate::recovery::{RecoveryOptions, Session};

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

/// Which group to join, and as which rank.
#[derive(Clone)]
pub struct Rendezvous {
    rank: u32,
    size: u32,
    place: Place,
    recovery: Option<RecoveryOptions>,
}

#[derive(Clone)]
enum Place {
    /// With the name that the launcher has for the job. A lone rank needs no root, so a bad one fails late.
    Root(Result<Root>, String),
    Id(UniqueId),
}

impl Rendezvous {
    /// From `FISHPLATE_RANK`, `FISHPLATE_SIZE` and `FISHPLATE_ROOT`, or else from the variables of torchrun,
    /// Open MPI's `mpirun`, MPICH's `mpiexec` or Slurm's `srun`. `FISHPLATE_RECOVER=1` turns
    /// [recovery](Self::with_recovery) on.
    pub fn from_env() -> Result<Self> {
        let launch = Launch::detect().map_err(explain)?;
        let (Launch { rank, size, names: [rank_name, size_name], .. }, root) =
            (launch.clone(), launch.root());
        if size > 1 {
            root.clone().map_err(explain)?;
        }
        let rendezvous = Self {
            rank,
            size,
            place: Place::Root(root, launch.job),
            recovery: RecoveryOptions::if_wanted()?,
        };
        rendezvous.check().map_err(|error| {
            Error::invalid(format_args!("{rank_name} and {size_name}: {error}"))
        })?;
        Ok(rendezvous)
    }

    /// Rank 0 listens at `host:port`, and the others try there until it does. Or `root` is the path of a folder
    /// that all hosts share, in which rank 0 leaves its address. All need the same secret and job.
    pub fn at_root(root: impl Into<String>, rank: u32, size: u32) -> Self {
        Self { rank, size, place: Place::Root(root.into().parse(), String::new()), recovery: None }
    }

    /// Turns recovery on, or with `None` off. All ranks must do the same, and meet at a root. A [`Tracker`](crate::Tracker)
    /// listens there, or else rank 0 in its place.
    ///
    /// When a rank dies, the calls of the others wait until a new process has joined as that rank and has caught up
    /// from the last [checkpoint](Group::checkpoint). Messages, one-sided operations, subgroups and GPU buffers are
    /// refused, and [leaving](Group::leave) waits for all ranks.
    #[must_use]
    pub fn with_recovery(self, options: impl Into<Option<RecoveryOptions>>) -> Self {
        Self { recovery: options.into(), ..self }
    }

    /// The rank to join as.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The same meeting place for other numbers, such as when each process of a launcher is several ranks.
    pub fn renumbered(self, rank: u32, size: u32) -> Self {
        Self { rank, size, ..self }
    }

    /// The ranks meet where `id` was made.
    pub fn by_id(id: UniqueId, rank: u32, size: u32) -> Self {
        Self { rank, size, place: Place::Id(id), recovery: None }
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

/// A variable that is missing may only be misspelt.
fn explain(error: Error) -> Error {
    check_names().err().unwrap_or(error)
}

impl Group {
    /// Joins the group that the environment describes, on a domain of its own.
    pub fn join() -> Result<Self> {
        let rendezvous = Rendezvous::from_env()?;
        Self::join_on(&Domain::from_env()?, rendezvous)
    }

    /// Joins a group on `domain`, which other groups and comms may share. Returns once all ranks have come.
    pub fn join_on(domain: &Domain, rendezvous: Rendezvous) -> Result<Self> {
        join(domain, &rendezvous, &Waiter::default())
    }

    /// Starts a [`join_on`](Self::join_on), which goes on by itself.
    pub fn start_join(domain: &Domain, rendezvous: Rendezvous) -> Result<Joining> {
        let waiter = Arc::<Waiter>::default();
        let (domain, engine, shared) = (domain.clone(), domain.engine().clone(), waiter.clone());
        Ok(Joining {
            thread: Some(spawn("fishplate-join", move || join(&domain, &rendezvous, &shared))?),
            waiter,
            engine,
        })
    }
}

/// A join under way. Dropping it gives up.
#[must_use = "dropping it gives up"]
pub struct Joining {
    thread: Option<JoinHandle<Result<Group>>>,
    waiter: Arc<Waiter>,
    engine: Engine,
}

impl Joining {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Makes the join end as [`Cancelled`](fishplate_transport::ErrorKind::Cancelled), unless it is done first.
    pub fn cancel(&self) {
        self.waiter.cancel();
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

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    without_signals(|| std::thread::Builder::new().name(name.to_owned()).spawn(run))
        .map_err(|cause| Error::system("start a thread for joining", cause))
}

pub(crate) fn join(domain: &Domain, rendezvous: &Rendezvous, waiter: &Waiter) -> Result<Group> {
    domain.engine().check_process()?;
    rendezvous.check()?;
    let Rendezvous { rank, size, ref place, ref recovery } = *rendezvous;
    match (recovery, place) {
        (Some(options), Place::Root(Ok(root), launchers_job)) => {
            // A tracker knows nothing of the launcher, which may also name the job anew for each restart.
            let is_given = matches!(root, Root::At { port: Some(_), .. });
            let job = Job::new(domain, if is_given { "" } else { launchers_job })?;
            root.check(&job)?;
            return Session::join(
                domain,
                (root.clone(), job),
                [rank, size],
                options.clone(),
                waiter,
            );
        }
        (Some(_), Place::Id(_)) => {
            return Err(Error::invalid("recovery needs a root: a unique id serves only one join"));
        }
        // A lone rank with no root has nobody to recover from.
        _ => {}
    }
    let overrides = Overrides::from_env()?;
    let applicant = Applicant { domain, rank, size, overrides, waiter };
    let mut vigil = Vigil::new(Some(rank), domain.settings());
    match place {
        Place::Root(..) if size == 1 => {
            let loopback = Some(Ipv4Addr::LOCALHOST.into());
            applicant.join(Credential::random()?, loopback, |card, _| {
                Ok((Load { running: 1, is_crowded: 0 }, [card.seat].into()))
            })
        }
        Place::Root(root, launchers_job) => {
            let root = root.as_ref().map_err(Error::clone)?;
            let job = Job::new(domain, launchers_job)?;
            root.check(&job)?;
            if rank == 0 {
                // A domain of its own, so that the connections to the root's address end with the join.
                let registry_domain = Domain::new(domain.settings().clone())?;
                let (listener, notice) = root.listen(&registry_domain, &job, "rank 0")?;
                return applicant.join(job.credential, root.own_ip(&job), move |card, _| {
                    let registry = Registry::new(&registry_domain, waiter, root.advice());
                    registry.serve(&listener, Some(card), || drop(notice))
                });
            }
            let comm = root.reach(domain, &job, &mut vigil, waiter, "rank 0")?;
            applicant.join(job.credential, root.own_ip(&job), move |card, relay| {
                Enrolment { card, credential: job.credential, relay, vigil, waiter }
                    .run(&comm, "rank 0")
            })
        }
        Place::Id(id) => {
            const MAKER: &str = "the maker of the unique id";
            let silence = || {
                format!("{MAKER} does not answer at {:?}", Vec::from_iter(id.0.address().sockets()))
            };
            let comm = vigil.connect(domain.connect(&id.0), waiter, silence)?.map_err(|error| {
                let message = format!("cannot reach {MAKER}, which serves one group: {error}");
                Error::new(error.kind(), message)
            })?;
            let credential = id.0.credential();
            let first_ip = id.0.address().sockets().next().map(|socket| socket.ip());
            applicant.join(credential, first_ip.filter(IpAddr::is_loopback), move |card, relay| {
                Enrolment { card, credential, relay, vigil, waiter }.run(&comm, MAKER)
            })
        }
    }
}

struct Applicant<'a> {
    domain: &'a Domain,
    rank: u32,
    size: u32,
    overrides: Overrides,
    waiter: &'a Waiter,
}

impl<'a> Applicant<'a> {
    /// Opens the domain to the holders of `credential`, best at `ip`. `meet` trades its card for the table.
    fn join(
        self,
        credential: Credential,
        ip: Option<IpAddr>,
        meet: impl FnOnce(Card, Relay<'a>) -> Result<(Load, Arc<[Seat]>)>,
    ) -> Result<Group> {
        let Self { domain, rank, size, overrides, waiter } = self;
        let _admission = domain.admit(credential);
        let (listen_socket, contexts) = (domain.open_to_network(ip)?, Contexts::open(domain));
        let seat = Seat {
            address: listen_socket.address(),
            contexts: contexts.numbers(),
            process: Process::this(),
        };
        let relay = Relay::open(domain);
        let (load, seats) = meet(Card::new(rank, size, overrides, relay.context.0, seat), relay)?;
        let membership = Membership {
            seats,
            credential,
            _admission,
            listen_socket: Some(Arc::new(listen_socket)),
            cores: load.apply(domain, size),
            origin: None,
            layout: None,
        };
        assemble(domain, rank, membership, contexts, overrides, waiter)
    }
}
