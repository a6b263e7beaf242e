//! Checkpoints, and the calls that go with recovery.

use std::sync::Arc;

use bytemuck::Pod;
use fishplate_transport::raw::RequestId;
use fishplate_transport::{Error, Result};

use super::Group;
use crate::call::{Arguments, Call};
use crate::recovery::{Collective, Model, Session, Work, print};
use crate::{Checkpoint, Reduce};
use fishplate_transport::raw::lock;

/// Checkpoints. With [recovery](crate::Rendezvous::with_recovery), a rank that is killed and started again goes on
/// from the last, and the others wait for it. Without, the same program runs, and a death is an error as usual.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # on_ranks(2, |group| {
/// let mut model = group.load_checkpoint()?.map_or(vec![0; 100], |saved| saved.global().to_vec());
/// while group.version() < 10 {
///     group.allreduce_prepared(&mut model, Op::Max, |model| model[group.rank() as usize] += 1)?;
///     group.checkpoint(&model, &[])?;
/// }
/// assert_eq!(model[group.rank() as usize], 10);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
impl Group {
    /// The last checkpoint, or `None` at a fresh start. Call it before the first checkpoint, at the same point on all
    /// ranks. A restarted rank replays the collectives before that point, and then those since the checkpoint.
    pub fn load_checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.engine().check_process()?;
        let held = self.session.as_ref().map(|session| session.load()).transpose()?.flatten();
        if let Some(restored) = held.filter(|held| held.version > self.version()) {
            self.runner.with(|runner, _| runner.chooser.set_overrides(restored.overrides));
            *lock(&self.checkpoint) = Some(restored);
        }
        let latest = lock(&self.checkpoint).clone();
        latest.map(|latest| latest.global.save().map(|()| latest)).transpose()
    }

    /// A collective that keeps copies of the models in memory, and empties the log. `global` must be the same on all
    /// ranks. `local` is this rank's own, and may be empty; other ranks keep replicas of it.
    pub fn checkpoint(&self, global: &[u8], local: &[u8]) -> Result<()> {
        if !local.is_empty() && lock(&self.checkpoint).as_ref().is_some_and(|last| last.is_lazy) {
            return Err(Error::invalid("a checkpoint with a local model cannot follow a lazy one"));
        }
        // The others are about to wait for us.
        let copy = |model| Model::copy_of(model).inspect_err(|_| self.abort());
        self.commit(copy(global)?, copy(local)?, false)
    }

    /// As [`checkpoint`](Self::checkpoint) with no local model, but `save` serialises the global one only if a
    /// restarted rank needs it. It runs at most once, on any thread, while a later collective or `leave` of this
    /// rank waits, and must not call the library.
    ///
    /// So what it reads may change only between the end of the last collective before the next checkpoint, and that
    /// checkpoint.
    pub fn lazy_checkpoint(
        &self,
        save: impl FnOnce() -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<()> {
        self.commit(Model::lazy(save), Model::copy_of(&[])?, true)
    }

    fn commit(&self, global: Arc<Model>, local: Arc<Model>, is_lazy: bool) -> Result<()> {
        self.engine().check_process()?;
        let draft = Checkpoint {
            version: self.version() + 1,
            global,
            is_lazy,
            rank: self.rank,
            locals: [(self.rank, local)].into(),
            overrides: self.runner.with(|runner, _| runner.chooser.overrides()),
        };
        self.session.as_ref().map_or_else(|| self.barrier(), |session| session.commit(&draft))?;
        // Only here does the last go, and its closure with it: outside the engine's lock, and outside this one.
        let _last = lock(&self.checkpoint).replace(draft);
        Ok(())
    }

    /// How many checkpoints the job has taken. On a restarted rank it is 0 until the checkpoint has been loaded.
    pub fn version(&self) -> u64 {
        lock(&self.checkpoint).as_ref().map_or(0, Checkpoint::version)
    }

    /// As [`allreduce`](Self::allreduce), where `prepare` first fills `data`. A restarted rank skips it when the
    /// result is in the log, so it should have no other effect.
    pub fn allreduce_prepared<T: Pod>(
        &self,
        data: &mut [T],
        op: impl Reduce<T>,
        prepare: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        if !self.is_replaying() {
            prepare(data);
        }
        self.allreduce(data, op)
    }

    /// Whether the next collective gets its result from the log and does not read its input. That can hold only for
    /// an allreduce, a broadcast, an allgather, a barrier or a user's reduction.
    pub fn is_replaying(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.replays_next_call())
    }

    /// Whether recovery is on.
    pub fn recovers(&self) -> bool {
        self.session.is_some()
    }

    /// Writes `text` as a line to the tracker's standard output, or without a tracker to this process's. With one,
    /// it has at most 64 KiB.
    pub fn print(&self, text: &str) -> Result<()> {
        self.engine().check_process()?;
        match &self.session {
            Some(session) => session.print(text),
            None => {
                print(text);
                Ok(())
            }
        }
    }

    /// The name of this rank's host.
    pub fn host_name(&self) -> String {
        self.membership.contacts[self.rank as usize].process.host()
    }

    /// # Safety
    /// As for `start_raw`. `call` is what the `arguments` came to.
    #[cold]
    pub(super) unsafe fn start_logged(
        &self,
        session: &Session,
        call: Call<'static>,
        arguments: &Arguments<'_>,
    ) -> Result<RequestId> {
        let overrides = self.runner.with(|runner, _| runner.chooser.overrides());
        let collective = Collective::new(call, arguments, self.rank, overrides)?;
        // SAFETY: passed on from the caller.
        Ok(unsafe { session.start(Work::Collective(Box::new(collective))) })
    }

    /// `what` is plural.
    #[inline]
    pub(super) fn refuse_under_recovery(&self, what: &str) -> Result<()> {
        if self.recovers() { Err(cannot_be_replayed(what)) } else { Ok(()) }
    }
}

#[cold]
fn cannot_be_replayed(what: &str) -> Error {
    Error::invalid(format_args!("{what} cannot be replayed, and are refused while recovery is on"))
}
