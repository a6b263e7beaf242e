//! The calls that join a group.

use std::sync::Arc;
use std::thread::JoinHandle;

use fishplate_transport::raw::spawn;
use fishplate_transport::{Domain, Engine, Result};

use super::Group;
use crate::Rendezvous;
use crate::join::{Waiter, join};

/// Joining.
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
///
/// One thread can so join as several ranks:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (domains, id) = ([Domain::new(settings())?, Domain::new(settings())?], UniqueId::with_settings(settings())?);
/// let first = Group::start_join(&domains[0], Rendezvous::by_id(id, 0, 2))?;
/// let second = Group::start_join(&domains[1], Rendezvous::by_id(id, 1, 2))?;
/// let groups = [first.wait()?, second.wait()?];
/// assert_eq!(groups.each_ref().map(Group::rank), [0, 1]);
/// # Ok::<(), Error>(())
/// ```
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
