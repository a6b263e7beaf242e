//! Makes each clique once, and shares it.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::ThreadId;
use std::time::Duration;

use fishplate_transport::{Domain, Error, ErrorKind, Result, Settings};

use super::Clique;
use super::forming::{LocalRank, form};
use super::repeat_ask::{LastClique, RepeatAsk};
use super::standing::StandingServers;
use crate::{RANKS_MAX, UniqueId};
use fishplate_transport::raw::lock;

const GRACE: Duration = Duration::from_secs(5);

/// A process's cliques, by their lists of devices. Any thread may use it. Keep one for the life of the process.
///
/// Each local device has one [`Domain`], which all its cliques share. Cliques may outlive the cache.
/// [`Clique`] has an example.
///
/// # Asking again
///
/// The first ask for a list waits for the other processes until the settings' timeout. So does a later one, if
/// all of them have dropped the old clique at the same point.
///
/// Otherwise they may never come, so all must be asking within the [grace](Self::with_grace), or the ask fails
/// as [`ErrorKind::TimedOut`], without a call to the callback. That is so when a process
/// - still holds the old clique, be it this process or a failed clique;
/// - has asked for it or used it more than this one: it was handed the old one, or its own ask failed;
/// - has ended. Here the callback is called, since a new process may take its place. After one such error, the
///   next ask waits for that as a first one does.
///
/// It also fails after the grace if the callbacks gave different ids.
///
/// A process that has not yet heard that another has left is handed the old clique. Its next collective fails,
/// and it can then ask again. So that it does, an ask that fails aborts the failed clique that it was to replace.
pub struct CliqueCache {
    /// By global id.
    devices: BTreeMap<u64, Device>,
    grace: Duration,
    servers: StandingServers,
    entries: Mutex<BTreeMap<Box<[u64]>, Entry>>,
}

struct Device {
    ordinal: u32,
    domain: Domain,
}

#[derive(Default)]
struct Entry {
    clique: Weak<Clique>,
    making: Option<Arc<Making>>,
    /// Outlives the clique, for the next ask.
    last_clique: Option<Arc<LastClique>>,
}

struct Making {
    maker: ThreadId,
    outcome: OnceLock<Result<Arc<Clique>>>,
}

/// What an ask has to do, once it has let go of the lock.
enum Task {
    Check(Arc<Clique>),
    Await(Arc<Making>),
    Make(Arc<Making>, Option<Arc<LastClique>>),
}

impl CliqueCache {
    /// A cache for these local devices, each given as its ordinal and its global id.
    pub fn new(settings: Settings, devices: impl IntoIterator<Item = (u32, u64)>) -> Result<Self> {
        let (ordinals, ids): (Vec<u32>, Vec<u64>) = devices.into_iter().unzip();
        if ids.is_empty() {
            return Err(Error::invalid("a clique cache needs at least one local device"));
        }
        if let Some(ordinal) = first_repeat(&ordinals) {
            return Err(Error::invalid(format_args!("local device {ordinal} is given twice")));
        }
        if let Some(id) = first_repeat(&ids) {
            return Err(Error::invalid(format_args!("two local devices have the global id {id}")));
        }
        let device =
            |(id, ordinal)| Ok((id, Device { ordinal, domain: Domain::new(settings.clone())? }));
        Ok(Self {
            devices: ids.into_iter().zip(ordinals).map(device).collect::<Result<_>>()?,
            grace: GRACE.min(settings.timeout),
            servers: StandingServers::new(settings),
            entries: Mutex::default(),
        })
    }

    /// Sets how long [asking again](Self#asking-again) waits for a process that may never come. The default is
    /// 5 seconds, or the settings' timeout if that is less.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// The domain of the local device `ordinal`.
    pub fn domain(&self, ordinal: u32) -> Option<&Domain> {
        let device = self.devices.values().find(|device| device.ordinal == ordinal);
        device.map(|device| &device.domain)
    }

    /// The clique of the devices with these global ids, in which a position is a rank.
    ///
    /// If there is none, or it has failed, this makes one, with a group for each local device in the list. That
    /// returns once every process with a device in it has asked. Threads that ask meanwhile get the same result,
    /// and nothing else in the cache waits for it.
    ///
    /// Only the thread that makes it calls `unique_id`, with the list, and holding no lock. All processes must
    /// get the same id, and an id serves once: one that has formed a clique gives an error.
    ///
    /// If `unique_id` fails or panics, all threads here that wait get an error, and the next ask starts afresh.
    /// The other processes go on waiting, so that ask can join them with the same id. Without it they get
    /// [`ErrorKind::TimedOut`], naming the missing ranks: at the timeout, or after the grace if they have had
    /// this clique before.
    pub fn acquire(
        &self,
        ids: &[u64],
        unique_id: impl FnOnce(&[u64]) -> Result<UniqueId>,
    ) -> Result<Arc<Clique>> {
        let mut failed = Weak::new();
        loop {
            match self.next_task(ids, &failed)? {
                Task::Check(clique) => {
                    clique.note_progress();
                    if clique.failure().is_none() {
                        clique.last_clique.iter().for_each(|known| known.note_ask());
                        return Ok(clique);
                    }
                    failed = Arc::downgrade(&clique);
                }
                Task::Await(making) if making.maker == std::thread::current().id() => {
                    return Err(about(ids, Error::invalid("its own callback asked for it")));
                }
                Task::Await(making) => return making.outcome.wait().clone(),
                Task::Make(making, last_clique) => {
                    let make = || self.make(ids, last_clique.as_deref(), unique_id);
                    let (outcome, panic) = match catch_unwind(AssertUnwindSafe(make)) {
                        Ok(outcome) => (outcome, None),
                        Err(panic) => (Err(panicked()), Some(panic)),
                    };
                    let outcome = outcome.map(Arc::new).map_err(|error| about(ids, error));
                    if outcome.is_err() {
                        // A process that has not heard of the failure may be waiting for us in the old one.
                        failed.upgrade().inspect(|old| old.abort());
                    }
                    self.conclude(ids, outcome.as_ref().ok());
                    let outcome = making.outcome.get_or_init(|| outcome).clone();
                    return panic.map_or(outcome, |panic| resume_unwind(panic));
                }
            }
        }
    }

    /// The cliques that are in use and have not failed, in the order of their lists. The caller is now one of
    /// their users.
    pub fn live(&self) -> Vec<Arc<Clique>> {
        let mut cliques: Vec<_> =
            lock(&self.entries).values().filter_map(|entry| entry.clique.upgrade()).collect();
        cliques.retain(|clique| clique.failure().is_none());
        cliques
    }

    fn next_task(&self, ids: &[u64], failed: &Weak<Clique>) -> Result<Task> {
        let mut entries = lock(&self.entries);
        if let Some(entry) = entries.get(ids) {
            if let Some(making) = &entry.making {
                return Ok(Task::Await(making.clone()));
            }
            if !entry.clique.ptr_eq(failed)
                && let Some(clique) = entry.clique.upgrade()
            {
                return Ok(Task::Check(clique));
            }
        }
        self.check(ids)?;
        let entry = entries.entry(ids.into()).or_default();
        let making = Making { maker: std::thread::current().id(), outcome: OnceLock::new() };
        entry.clique = Weak::new();
        Ok(Task::Make(entry.making.insert(Arc::new(making)).clone(), entry.last_clique.clone()))
    }

    fn check(&self, ids: &[u64]) -> Result<()> {
        let complaint = if !(1..=RANKS_MAX as usize).contains(&ids.len()) {
            format!("a clique has 1 to {RANKS_MAX} devices, not {}", ids.len())
        } else if let Some(id) = first_repeat(ids) {
            format!("the list repeats device {id}")
        } else if !ids.iter().any(|id| self.devices.contains_key(id)) {
            format!("the list has none of the local devices, {:?}", self.devices.keys())
        } else {
            return Ok(());
        };
        Err(about(ids, Error::invalid(complaint)))
    }

    fn make(
        &self,
        ids: &[u64],
        last_clique: Option<&LastClique>,
        unique_id: impl FnOnce(&[u64]) -> Result<UniqueId>,
    ) -> Result<Clique> {
        let local = |(id, rank)| {
            let Device { ordinal, domain } = self.devices.get(id)?;
            Some(LocalRank { ordinal: *ordinal, rank, domain })
        };
        let locals: Vec<_> = ids.iter().zip(0..).filter_map(local).collect();
        let mut repeat_ask = last_clique.map(|known| RepeatAsk::begin(known, self.grace));
        repeat_ask.as_mut().map_or(Ok(()), RepeatAsk::await_askers)?;
        let unique_id = unique_id(ids).map_err(|error| {
            Error::new(error.kind(), format_args!("the callback gave no unique id: {error}"))
        })?;
        repeat_ask.iter_mut().for_each(|repeat_ask| repeat_ask.note_unique_id(unique_id));
        form(ids, unique_id, &locals, &self.servers, || {
            repeat_ask.as_mut().map_or(Ok(()), RepeatAsk::check)
        })
    }

    fn conclude(&self, ids: &[u64], made: Option<&Arc<Clique>>) {
        let mut entries = lock(&self.entries);
        let entry = entries.entry(ids.into()).or_default();
        entry.making = None;
        if let Some(clique) = made {
            entry.clique = Arc::downgrade(clique);
            entry.last_clique.clone_from(&clique.last_clique);
        }
        entries.retain(|_, entry| {
            entry.clique.strong_count() > 0 || entry.making.is_some() || entry.last_clique.is_some()
        });
    }
}

fn first_repeat<T: Ord>(values: &[T]) -> Option<&T> {
    let mut seen = BTreeSet::new();
    values.iter().find(|value| !seen.insert(*value))
}

fn panicked() -> Error {
    Error::new(ErrorKind::Cancelled, "the callback panicked, on the thread that was making it")
}

fn about(ids: &[u64], error: Error) -> Error {
    const SHOWN_MAX: usize = 16;
    let (shown, rest) = ids.split_at(ids.len().min(SHOWN_MAX));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    Error::new(error.kind(), format_args!("cannot make the clique {shown:?}{more}: {error}"))
}
