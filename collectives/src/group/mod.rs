//! A group of ranks: what it tells about itself, and how it runs a collective.

mod checkpoints;
mod collective_list;
mod collectives;
#[cfg(feature = "cuda")]
mod device_messages;
mod ending;
mod joining;
mod messages;
#[cfg(feature = "cuda")]
mod on_stream;
mod shrink;
mod slices;
mod split;

use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use fishplate_transport::raw::{ChannelId, ContextId, Driver, RequestId, TaskHandle};
use fishplate_transport::{Counters, Domain, Engine, Error, Result, SharedBuffer};

#[cfg(feature = "cuda")]
pub use on_stream::OnStream;

pub use self::joining::Joining;
pub use self::shrink::ShrinkOptions;
pub use self::slices::{Form, Slices};
use crate::algorithm::Overrides;
use crate::call::{Arguments, Lengths, PermuteRoute, mix};
use crate::join::{Membership, idle_runner};
use crate::recovery::Session;
use crate::runner::Runner;
use crate::topology::Topology;
use crate::{BroadcastPlan, Checkpoint, Operation, Strategy};

/// Ranks that have joined each other. Dropping it leaves.
///
/// Any thread may use it. All ranks must start the same collectives in the same order, and they run in that
/// order. Bad arguments and truncation leave the group usable. After a collective has failed or was
/// cancelled, every later one fails too, and the way on is to [`shrink`](Self::shrink).
///
/// On each of three ranks, after [`Group::join`]:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # on_ranks(3, |group| {
/// let (rank, size) = (group.rank(), group.size());
///
/// let mut sums = [1, rank];
/// group.allreduce(&mut sums, Op::Sum)?;
/// assert_eq!(sums, [3, 0 + 1 + 2]);
///
/// // Round a ring. The send is only started, since it may wait for its receive.
/// let send = group.start_send(vec![rank], (rank + 1) % size, 0);
/// let mut previous = [0u32];
/// group.recv(&mut previous, None, 0)?;
/// send.wait().0?;
/// assert_eq!(previous, [(rank + size - 1) % size]);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub struct Group {
    pub(crate) runner: TaskHandle<Runner>,
    pub(crate) domain: Domain,
    pub(crate) rank: u32,
    size: u32,
    /// For the caller's own messages. Collectives have a context and channels of their own.
    pub(crate) context: ContextId,
    pub(crate) channels: Box<[ChannelId]>,
    pub(crate) topology: Arc<Topology>,
    pub(crate) membership: Membership,
    #[cfg(feature = "cuda")]
    pub(crate) gpu_resources: crate::device::ResourcesByGpu,
    pub(crate) parent_ranks: Box<[u32]>,
    pub(crate) ending: ending::Ending,
    /// With recovery, this runs the collectives. The group then has no channels, and its runner only keeps its
    /// strategies.
    session: Option<Box<Session>>,
    checkpoint: Mutex<Option<Checkpoint>>,
}

impl Group {
    pub(crate) fn new(
        runner: TaskHandle<Runner>,
        domain: &Domain,
        rank: u32,
        (context, channels): (ContextId, Box<[ChannelId]>),
        topology: Arc<Topology>,
        membership: Membership,
    ) -> Self {
        Self {
            runner,
            domain: domain.clone(),
            rank,
            size: topology.size(),
            context,
            channels,
            parent_ranks: (0..topology.size()).collect(),
            topology,
            membership,
            #[cfg(feature = "cuda")]
            gpu_resources: Default::default(),
            ending: Default::default(),
            session: None,
            checkpoint: Mutex::default(),
        }
    }

    /// `membership` is that of the session's first epoch.
    pub(crate) fn recovering(
        domain: &Domain,
        rank: u32,
        membership: Membership,
        overrides: Overrides,
        session: Session,
    ) -> Self {
        let topology = membership.topology();
        let runner = idle_runner(rank, &topology, overrides);
        let unconnected = (runner.roster.context, Box::default());
        let runner = TaskHandle::new(domain.engine(), runner);
        let mut group = Self::new(runner, domain, rank, unconnected, topology, membership);
        group.session = Some(Box::new(session));
        group
    }

    /// This process's number in the group, from 0.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The domain that the group runs on.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The engine that drives it.
    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        self.runner.engine()
    }

    /// As [`Domain::alloc`]. When all ranks of a host pass such buffers, collectives need no copy in between.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        self.domain.alloc(len)
    }

    /// What carries the data to `rank`, such as `shm` or `tcp (io_uring)`, while we are connected to it.
    pub fn rail_to(&self, rank: u32) -> Option<String> {
        self.with_channel(rank, Driver::describe_rail)?
    }

    /// What each rail has carried between this domain and that of `rank`, over all their comms and groups.
    pub fn counters(&self, rank: u32) -> Vec<Counters> {
        self.with_channel(rank, Driver::counters_of).unwrap_or_default()
    }

    fn with_channel<R>(&self, rank: u32, look: fn(&Driver, ChannelId) -> R) -> Option<R> {
        if let Some(session) = &self.session {
            return session.with_channel(rank, look);
        }
        let channel = *self.channels.get(rank as usize)?;
        Some(self.engine().drive(|driver| look(driver, channel)))
    }

    /// Each rank's host, numbered as they first appear. A host is a network namespace of a machine.
    pub fn hosts(&self) -> &[u32] {
        &self.topology.hosts
    }

    /// The hierarchical tree of a broadcast from `root`.
    pub fn broadcast_plan(&self, root: u32) -> Result<BroadcastPlan> {
        BroadcastPlan::new(self.hosts(), root)
    }

    /// Makes `operation` run by `strategy` from now on, or with `None` by what the cost model finds fastest. It is
    /// a collective. A call that `strategy` cannot run, such as a `gatherv` by `tree`, is left to the model.
    ///
    /// ```
    /// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
    /// # use set_up::*;
    /// # on_ranks(2, |group| {
    /// group.set_strategy(Operation::Allreduce, "ring".parse::<Strategy>()?)?;
    /// group.allreduce(&mut [1.0f32; 100], Op::Sum)?;
    /// assert_eq!(group.last_strategy(), Some("ring".parse()?));
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_strategy(
        &self,
        operation: Operation,
        strategy: impl Into<Option<Strategy>>,
    ) -> Result<()> {
        let strategy = strategy.into();
        let (mut overrides, can_share) =
            self.runner.with(|runner, _| (runner.chooser.overrides(), runner.chooser.can_share()));
        overrides.set(operation, strategy)?;
        if strategy == Some(Strategy::SHARED) && !can_share {
            return Err(Error::invalid(
                "the algorithm shared needs several ranks on one host, with a domain each and the shm rail",
            ));
        }
        let route =
            PermuteRoute { hash: overrides.words().into_iter().fold(1, mix), ..Default::default() };
        // SAFETY: it has no buffers.
        unsafe { self.run_raw(&Arguments { route, ..Arguments::barrier() }) }?;
        self.runner.with(|runner, _| runner.chooser.set_overrides(overrides));
        Ok(())
    }

    /// What the latest collective ran with. `FISHPLATE_LOG=debug` shows every change.
    pub fn last_strategy(&self) -> Option<Strategy> {
        match &self.session {
            Some(session) => session.last_strategy(),
            None => self.runner.with(|runner, _| runner.chooser.last),
        }
    }

    /// Why the group is of no more use: a collective has failed, or a rank that we are connected to has died,
    /// left or given up. With recovery, only what has ended the job counts.
    pub fn failure(&self) -> Option<Error> {
        self.engine().progress();
        match &self.session {
            Some(session) => session.failure(),
            None => self.runner.with(|runner, driver| runner.failure(driver)),
        }
    }

    /// Some of the ranks that the running collective waits for.
    #[doc(hidden)]
    pub fn awaited_ranks(&self) -> Vec<u32> {
        self.runner.with(|runner, _| runner.awaited().ranks().to_vec())
    }

    /// # Safety
    /// As for `run_raw`, where the buffers have `lengths`.
    #[inline(always)]
    unsafe fn run(&self, arguments: &Arguments<'_>, lengths: Option<Lengths>) -> Result<()> {
        self.engine().check_process()?;
        let pending = if arguments.is_plain() && self.session.is_none() {
            let (call, looks) =
                (arguments.check(self.rank, self.size(), lengths)?, self.engine().looks());
            self.runner.with(
                #[inline(always)]
                |runner, driver| runner.run(driver, &call, looks),
            )
        } else {
            // SAFETY: passed on from the caller.
            Some(unsafe { self.start(&{ *arguments }, lengths) }?)
        };
        pending.map_or(Ok(()), |id| self.wait(id))
    }

    #[inline(never)]
    fn wait(&self, id: RequestId) -> Result<()> {
        self.engine().wait(id).result.map(drop)
    }

    /// # Safety
    /// As for `start_raw`, where the buffers have `lengths`.
    #[inline(never)]
    unsafe fn start(
        &self,
        arguments: &Arguments<'_>,
        lengths: Option<Lengths>,
    ) -> Result<RequestId> {
        self.engine().check_process()?;
        let call = arguments.check(self.rank, self.size(), lengths)?;
        if let Some(session) = &self.session {
            // SAFETY: passed on from the caller.
            return unsafe { self.start_logged(session, call, arguments) };
        }
        self.runner.with(|runner, driver| runner.start(driver, call, arguments))
    }
}

/// For language bindings.
#[doc(hidden)]
impl Group {
    /// Checks a collective's arguments, and runs it to its end.
    ///
    /// # Safety
    /// Its input must be readable and its output writable, and nothing else may change them, until then.
    #[inline(always)]
    pub unsafe fn run_raw(&self, arguments: &Arguments<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.run(arguments, None) }
    }

    /// Checks a collective's arguments, and starts it. Its lists are copied.
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the request has ended.
    #[inline(always)]
    pub unsafe fn start_raw(&self, arguments: &Arguments<'_>) -> Result<RequestId> {
        // SAFETY: passed on from the caller. The copy keeps a blocking caller's arguments out of memory.
        unsafe { self.start(&{ *arguments }, None) }
    }
}
