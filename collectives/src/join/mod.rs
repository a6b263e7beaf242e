//! Forming a group.
//!
//! Every rank hands its profile to a [registry], and gets the table of all ranks' contacts back. The registry is run
//! by rank 0, or by a thread of whoever made the unique id, and ends with the join.

mod applicant;
mod assembly;
mod launcher;
mod layout;
mod membership;
mod process;
mod profile;
mod registry;
mod rendezvous;
mod root;
mod timer;
mod transfer;
mod unique_id;
mod waiter;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

pub(crate) use applicant::Applicant;
pub(crate) use assembly::{Contexts, add_board, assemble, build, idle_runner, shrink_context};
use fishplate_transport::raw::Credential;
use fishplate_transport::{Domain, Error, Result};
pub(crate) use membership::{Contact, Membership};
pub(crate) use profile::{Load, Profile, check_overrides, loads_of};
pub(crate) use registry::{ANSWER_TAG, PROFILE_TAG, names_of, refusal_of_profile};
use registry::{Client, Registry, Relay};
use rendezvous::Place;
pub use rendezvous::{RANKS_MAX, Rendezvous};
pub(crate) use rendezvous::{check_size, no_such_rank};
pub(crate) use root::{Job, Root};
pub(crate) use timer::JoinTimer;
pub(crate) use transfer::{start_recv, start_send};
pub use unique_id::UniqueId;
pub(crate) use waiter::Waiter;

use crate::Group;
use crate::algorithm::Overrides;
use crate::recovery::Session;

pub(crate) fn join(domain: &Domain, rendezvous: &Rendezvous, waiter: &Waiter) -> Result<Group> {
    domain.engine().check_process()?;
    rendezvous.check()?;
    let (rank, size) = (rendezvous.rank(), rendezvous.size());
    let join = Join { domain, rank, size, overrides: Overrides::from_env()?, waiter };
    match (&rendezvous.place, &rendezvous.recovery) {
        (Place::Root(Ok(root), launchers_job), Some(options)) => {
            // A tracker knows nothing of the launcher, which may also name the job anew for each restart.
            let is_given = matches!(root, Root::At { port: Some(_), .. });
            let job = Job::new(domain, root, if is_given { "" } else { launchers_job })?;
            let applicant = join.applicant(job.credential, root.own_ip(&job))?;
            Session::join(applicant, (root.clone(), job), options.clone(), waiter)
        }
        // A lone rank needs no root, and without one has nobody to recover from.
        (Place::Root(..), _) if size == 1 => join.alone(),
        (Place::Root(root, launchers_job), _) => {
            let root = root.as_ref().map_err(Error::clone)?;
            let job = Job::new(domain, root, launchers_job)?;
            if rank == 0 { join.as_registry(root, &job) } else { join.at_root(root, &job) }
        }
        (Place::Id(id), None) => join.by_id(id),
        (Place::Id(_), Some(_)) => {
            Err(Error::invalid("recovery needs a root: a unique id serves only one join"))
        }
    }
}

/// What all the ways of joining have in common.
#[derive(Clone, Copy)]
struct Join<'a> {
    domain: &'a Domain,
    rank: u32,
    size: u32,
    overrides: Overrides,
    waiter: &'a Waiter,
}

impl<'a> Join<'a> {
    fn alone(self) -> Result<Group> {
        self.run(Credential::random()?, Some(Ipv4Addr::LOCALHOST.into()), |profile, _| {
            Ok((Load { running: 1, is_crowded: 0 }, [profile.contact].into()))
        })
    }

    fn as_registry(self, root: &Root, job: &Job) -> Result<Group> {
        // A domain of its own, so that the connections to the root's address end with the join.
        let domain = Domain::new(self.domain.settings().clone())?;
        let (listener, root_file) = root.listen(&domain, job, "rank 0")?;
        self.run(job.credential, root.own_ip(job), move |profile, _| {
            let registry = Registry::new(&domain, self.waiter, root.advice());
            registry.serve(&listener, Some(profile), || drop(root_file))
        })
    }

    fn at_root(self, root: &Root, job: &Job) -> Result<Group> {
        let (credential, waiter, mut timer) = (job.credential, self.waiter, self.timer());
        let comm = root.reach(self.domain, job, &mut timer, waiter, "rank 0")?;
        self.run(credential, root.own_ip(job), move |profile, relay| {
            Client { profile, credential, relay, timer, waiter }.run(&comm, "rank 0")
        })
    }

    fn by_id(self, UniqueId(handle): &UniqueId) -> Result<Group> {
        const MAKER: &str = "the maker of the unique id";
        let (credential, waiter, mut timer) = (handle.credential(), self.waiter, self.timer());
        let sockets = Vec::from_iter(handle.address().sockets());
        let silence = || format!("{MAKER} does not answer at {sockets:?}");
        let comm = timer.connect(self.domain.connect(handle), waiter, silence)?;
        let comm = comm.map_err(|error| {
            let message = format!("cannot reach {MAKER}, which serves one group: {error}");
            Error::new(error.kind(), message)
        })?;
        let loopback = sockets.first().map(|socket| socket.ip()).filter(IpAddr::is_loopback);
        self.run(credential, loopback, move |profile, relay| {
            Client { profile, credential, relay, timer, waiter }.run(&comm, MAKER)
        })
    }

    fn timer(self) -> JoinTimer {
        JoinTimer::new(Some(self.rank), self.domain.settings())
    }

    fn applicant(self, credential: Credential, ip: Option<IpAddr>) -> Result<Applicant> {
        Applicant::open(self.domain, [self.rank, self.size], self.overrides, credential, ip)
    }

    /// `meet` trades the rank's profile for the table.
    fn run(
        self,
        credential: Credential,
        ip: Option<IpAddr>,
        meet: impl FnOnce(Profile, Relay<'a>) -> Result<(Load, Arc<[Contact]>)>,
    ) -> Result<Group> {
        let applicant = self.applicant(credential, ip)?;
        let (contexts, relay) = (Contexts::open(self.domain), Relay::open(self.domain));
        let mut profile = applicant.profile(&contexts);
        profile.relay_context = relay.context.0;
        let (load, contacts) = meet(profile, relay)?;
        let membership = applicant.membership(load, contacts);
        // A group that needs no network closes its port.
        drop(applicant);
        assemble(self.domain, self.rank, membership, contexts, self.overrides, self.waiter)
    }
}
