//! A group of ranks: its messages and its collectives.

use std::ops::DerefMut;

use bytemuck::Pod;
use fishplate_transport::raw::{
    ChannelId, ContextId, Doorway, Label, RequestId, Source, Span, Task, TaskHandle,
};
use fishplate_transport::{
    Buffer, Domain, Engine, Error, ErrorKind, Received, Request, Result, SharedBuffer,
};

use crate::collective::Collective;
use crate::fault::Fault;
use crate::runner::{Runner, Started};
use crate::{Element, Op};

/// Ranks that have joined each other. Dropping it leaves.
///
/// Any thread may use it. All ranks must start the same collectives in the same order, and they run in that
/// order. Bad arguments and truncation leave the group usable. After a collective has failed or was
/// cancelled, every later one fails too.
pub struct Group {
    pub(crate) runner: TaskHandle<Runner>,
    pub(crate) domain: Domain,
    pub(crate) rank: u32,
    /// For the caller's own messages. Collectives have a context and channels of their own.
    pub(crate) context: ContextId,
    pub(crate) channels: Box<[ChannelId]>,
    /// Kept while some rank may yet connect over the network.
    pub(crate) _doorway: Option<Doorway>,
}

impl Group {
    /// This process's number in the group, from 0.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.channels.len() as u32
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

    /// As [`Domain::alloc`]. When all ranks of a host pass such buffers, they are reduced in place.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        self.domain.alloc(len)
    }

    /// What carries the data to `rank`, such as `shm` or `tcp (io_uring)`, while we are connected to it.
    pub fn rail_to(&self, rank: u32) -> Option<String> {
        let channel = *self.channels.get(rank as usize)?;
        self.engine().drive(|driver| driver.describe_rail(channel))
    }

    /// Returns once `data` may be changed and will arrive with no further call. That may mean waiting for the
    /// matching receive. Messages to one rank with one tag are received in order. A rank may send to itself.
    #[inline]
    pub fn send<T: Pod>(&self, data: &[T], to: u32, tag: u64) -> Result<()> {
        let (to, label, data) = (self.channel(to)?, Label::tag(tag), Span::of(data));
        // SAFETY: `run` returns only once the request has ended.
        self.engine().run(|driver| unsafe { driver.send(to, label, data) }).result.map(drop)
    }

    /// Starts a [`send`](Self::send).
    #[inline]
    pub fn start_send<B: Buffer>(&self, data: B, to: u32, tag: u64) -> Request<'_, B> {
        let id = self.engine().drive(|driver| match self.channel(to) {
            // SAFETY: the request keeps the buffer.
            Ok(to) => unsafe { driver.send(to, Label::tag(tag), Span::of(&data)) },
            Err(error) => driver.refuse(error),
        });
        Request::from_raw(self.engine(), id, data)
    }

    /// Receives the next message with `tag` from a rank, or from any if `from` is `None`. A longer message
    /// fills the buffer and gives [`ErrorKind::Truncated`].
    #[inline]
    pub fn recv<T: Pod>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<u32>>,
        tag: u64,
    ) -> Result<Received> {
        // SAFETY: the borrow outlasts the call.
        unsafe { self.engine().recv(self.source(from.into())?, tag, Span::of_mut(buffer)) }
    }

    /// Starts a [`recv`](Self::recv).
    #[inline]
    pub fn start_recv<B: Buffer + DerefMut>(
        &self,
        mut buffer: B,
        from: impl Into<Option<u32>>,
        tag: u64,
    ) -> Request<'_, B, Received> {
        let id = self.engine().drive(|driver| match self.source(from.into()) {
            // SAFETY: the request keeps the buffer.
            Ok(source) => unsafe { driver.recv(source, tag, Span::of_mut(&mut buffer)) },
            Err(error) => driver.refuse(error),
        });
        Request::from_raw(self.engine(), id, buffer)
    }

    /// Returns once every rank has entered the barrier.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: it has no buffers.
        unsafe { self.run_raw(&Collective::barrier()) }
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn start_barrier(&self) -> Request<'_, ()> {
        // SAFETY: it has no buffers.
        unsafe { self.start(Ok(Collective::barrier()), ()) }
    }

    /// Replaces `data` on every rank with `op` over all ranks' `data`, element by element.
    ///
    /// All ranks get the same bits, and so does another run with the same inputs and layout. `f16` and `bf16`
    /// are accumulated in `f32`, and rounded once.
    #[inline]
    pub fn allreduce<T: Element>(&self, data: &mut [T], op: Op) -> Result<()> {
        // SAFETY: the borrow outlasts the call.
        unsafe { self.run_raw(&in_place(data, op)?) }
    }

    /// As [`allreduce`](Self::allreduce), from `input` into an `output` of the same length.
    #[inline]
    pub fn allreduce_into<T: Element>(&self, input: &[T], output: &mut [T], op: Op) -> Result<()> {
        // SAFETY: the borrows outlast the call.
        unsafe { self.run_raw(&out_of_place(input, output, op)?) }
    }

    /// Starts an [`allreduce`](Self::allreduce). It advances while the engine is driven.
    pub fn start_allreduce<B: Buffer<Item: Element> + DerefMut>(
        &self,
        mut data: B,
        op: Op,
    ) -> Request<'_, B> {
        // SAFETY: the collective uses only `data`.
        unsafe { self.start(in_place(&mut data, op), data) }
    }

    /// Starts an [`allreduce_into`](Self::allreduce_into).
    pub fn start_allreduce_into<I, O>(&self, input: I, mut output: O, op: Op) -> Request<'_, (I, O)>
    where
        I: Buffer<Item: Element>,
        O: Buffer<Item = I::Item> + DerefMut,
    {
        // SAFETY: the collective uses only these two.
        unsafe { self.start(out_of_place(&input, &mut output, op), (input, output)) }
    }

    /// # Safety
    /// The collective's buffers must be valid for as long as `buffers` is kept.
    unsafe fn start<B>(&self, collective: Result<Collective>, buffers: B) -> Request<'_, B> {
        let id = match collective {
            // SAFETY: the request keeps the buffers.
            Ok(collective) => unsafe { self.start_raw(&collective) },
            Err(error) => self.engine().drive(|driver| driver.refuse(error)),
        };
        Request::from_raw(self.engine(), id, buffers)
    }

    /// Cancels all that is under way and all that follows, from any thread. Ranks that depend on this one
    /// get an error that names it.
    pub fn abort(&self) {
        self.runner.with(|runner, driver| {
            let fault = Fault {
                error: Error::new(ErrorKind::Cancelled, "the group was aborted"),
                culprit: self.rank,
            };
            driver.close_context(self.context, fault.farewell());
            runner.fail(driver, fault);
        });
    }

    /// Leaves in good order, as dropping does. It does not wait for the other ranks to leave, and what was sent
    /// to them still arrives.
    pub fn leave(self) {}
}

/// For language bindings.
impl Group {
    /// For [`Driver::send`](fishplate_transport::raw::Driver::send).
    #[inline(always)]
    pub fn channel(&self, to: u32) -> Result<ChannelId> {
        self.channels.get(to as usize).copied().ok_or_else(|| self.no_such_rank(to))
    }

    /// For [`Engine::recv`], from a rank or from any.
    #[inline(always)]
    pub fn source(&self, from: Option<u32>) -> Result<Source> {
        from.map_or(Ok(Source::Any(self.context)), |rank| self.channel(rank).map(Source::Channel))
    }

    /// Runs a collective to its end.
    ///
    /// # Safety
    /// Its input must be readable and its output writable, and nothing else may change them, until then.
    #[inline(always)]
    pub unsafe fn run_raw(&self, collective: &Collective) -> Result<()> {
        let may_spin = !self.engine().is_crowded();
        match self.runner.with(|runner, driver| runner.run(driver, collective, may_spin)) {
            Started::Done => Ok(()),
            Started::Pending(id) => self.engine().wait(id).result.map(drop),
        }
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the request has ended.
    pub unsafe fn start_raw(&self, collective: &Collective) -> RequestId {
        self.runner.with(|runner, driver| runner.start(driver, collective))
    }

    #[cold]
    fn no_such_rank(&self, rank: u32) -> Error {
        Error::invalid(format_args!("there is no rank {rank} in a group of {}", self.size()))
    }
}

#[inline(always)]
fn in_place<T: Element>(data: &mut [T], op: Op) -> Result<Collective> {
    let at = data.as_mut_ptr().cast();
    Collective::allreduce(at, at, data.len(), T::TYPE, op)
}

#[inline(always)]
fn out_of_place<T: Element>(input: &[T], output: &mut [T], op: Op) -> Result<Collective> {
    if input.len() != output.len() {
        return Err(Error::invalid(format_args!(
            "the input has {} elements and the output {}",
            input.len(),
            output.len()
        )));
    }
    Collective::allreduce(
        input.as_ptr().cast(),
        output.as_mut_ptr().cast(),
        input.len(),
        T::TYPE,
        op,
    )
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.engine().is_inherited() {
            return;
        }
        if !self.runner.with(|runner, _| runner.is_idle()) {
            self.abort();
            // It fails once all before it have let go of their buffers.
            let _ = self.barrier();
        }
        self.runner.with(|runner, driver| {
            runner.leave(driver);
            driver.close_context(self.context, 0);
            self.channels.iter().for_each(|channel| driver.release_channel(*channel));
        });
        self.engine().wait_until(|driver| (!driver.has_pending_in(self.context)).then_some(()));
    }
}
