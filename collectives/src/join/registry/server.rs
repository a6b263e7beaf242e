//! The registry itself. Its work grows with the number of ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use fishplate_transport::{Domain, Error, ErrorKind, ListenComm, Result, SendComm};
use rustix::process::{Resource, getrlimit};

use super::answer::{
    ANSWER_TAG, Answer, Briefing, PROFILE_TAG, Relative, TABLE_TAG, children_of, encode, parent_of,
};
use crate::join::{
    Contact, JoinTimer, Load, Profile, RANKS_MAX, Waiter, check_overrides, loads_of,
};

/// How often the ranks that have come are checked for deaths.
const CHECK_PERIOD: Duration = Duration::from_millis(200);
const NAMES_MAX: usize = 16;

pub(crate) struct Registry<'a> {
    domain: &'a Domain,
    waiter: &'a Waiter,
    /// Follows the list of missing ranks.
    advice: String,
    /// 0 until the first profile has come.
    size: u32,
    /// With the number of each one's connection. A rank that serves as the registry has none.
    members: BTreeMap<u32, (Profile, Option<u32>)>,
    connections: BTreeMap<u32, SendComm>,
    absent: BTreeSet<u32>,
    /// Absent again, since they gave up. They are not to blame while others have never come.
    withdrawn: BTreeSet<u32>,
}

impl<'a> Registry<'a> {
    pub fn new(domain: &'a Domain, waiter: &'a Waiter, advice: String) -> Self {
        let (members, connections, absent, withdrawn) = Default::default();
        Self { domain, waiter, advice, size: 0, members, connections, absent, withdrawn }
    }

    /// Runs until the group has formed. `own` is the profile of rank 0, if that does so itself. `close` stops
    /// whatever else leads ranks to the listener, before any of them can start its next join.
    pub fn serve(
        mut self,
        listener: &ListenComm,
        own: Option<Profile>,
        close: impl FnOnce(),
    ) -> Result<(Load, Arc<[Contact]>)> {
        own.map_or(Ok(()), |profile| self.enrol(profile, None))?;
        let collected = self.collect(listener, own.map(|profile| profile.rank));
        listener.close();
        close();
        let profiles: Vec<Profile> = self.members.values().map(|(profile, _)| *profile).collect();
        if let Err(error) = collected.and_then(|()| check_overrides(&profiles)) {
            self.connections.values().for_each(|comm| tell(comm, Err(&error)));
            return Err(error);
        }
        Ok(self.hand_out(&profiles))
    }

    fn collect(&mut self, listener: &ListenComm, own_rank: Option<u32>) -> Result<()> {
        let mut timer = JoinTimer::new(own_rank, self.domain.settings());
        let mut next_check_of_members = Instant::now() + CHECK_PERIOD;
        let mut request = listener.start_recv(vec![Profile::zeroed()], PROFILE_TAG);
        loop {
            if self.is_complete() || Instant::now() >= next_check_of_members {
                self.check_members()?;
                self.check_descriptors()?;
                next_check_of_members = Instant::now() + CHECK_PERIOD;
            }
            if self.is_complete() {
                return Ok(());
            }
            timer.check(|| self.facts())?;
            self.waiter.will_wait_for(request.canceller());
            let next_check = timer.next_check();
            let until =
                if self.size == 0 { next_check } else { next_check.min(next_check_of_members) };
            if !request.test_until(until) {
                continue;
            }
            let (result, profiles) = request.wait();
            let profile = profiles[0];
            request = listener.start_recv(profiles, PROFILE_TAG);
            let received = match result {
                Ok(received) => received,
                Err(error) if error.kind() == ErrorKind::Cancelled => {
                    return Err(Error::new(error.kind(), "rank 0 cancelled the join"));
                }
                Err(_) => continue,
            };
            while let Some(comm) = listener.try_accept()? {
                self.connections.insert(comm.id(), comm.replies());
            }
            let Some(comm) = self.connections.get(&received.from) else { continue };
            if received.bytes != size_of::<Profile>() {
                tell(comm, Ok(&Answer::Waiting(self.facts())));
                continue;
            }
            // A unique id may be made long before it is used.
            if self.size == 0 {
                timer = JoinTimer::new(own_rank, self.domain.settings());
            }
            if let Err(error) = self.enrol(profile, Some(received.from)) {
                self.connections.remove(&received.from).inspect(|comm| tell(comm, Err(&error)));
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.size > 0 && self.members.len() == self.size as usize
    }

    fn enrol(&mut self, profile: Profile, connection: Option<u32>) -> Result<()> {
        let Profile { rank, size: theirs, .. } = profile;
        let size = if self.size == 0 { theirs.min(RANKS_MAX) } else { self.size };
        let mismatch = |message: String| Err(Error::new(ErrorKind::Mismatch, message));
        if size != theirs || rank >= size {
            return mismatch(format!(
                "rank {rank} expects {theirs} ranks, but the group has {size}"
            ));
        }
        if let Some((holder, connection)) = self.members.get(&rank)
            && self.end_of(*connection).is_none()
        {
            let process = holder.process;
            return mismatch(format!(
                "rank {rank} has joined already, from another process ({process})"
            ));
        }
        if std::mem::replace(&mut self.size, size) == 0 {
            self.absent = (0..size).collect();
        }
        self.absent.remove(&rank);
        self.withdrawn.remove(&rank);
        if let Some((_, Some(earlier))) = self.members.insert(rank, (profile, connection)) {
            self.connections.remove(&earlier);
        }
        Ok(())
    }

    /// Why a member's connection has ended, if it has.
    fn end_of(&self, connection: Option<u32>) -> Option<Error> {
        self.connections.get(&connection?)?.failure()
    }

    /// A rank that has given up leaves its number to the next that asks. One that has died ends the join.
    fn check_members(&mut self) -> Result<()> {
        let end = |(rank, (_, connection)): (&u32, &(_, Option<u32>))| {
            Some((*rank, *connection, self.end_of(*connection)?))
        };
        for (rank, connection, cause) in Vec::from_iter(self.members.iter().filter_map(end)) {
            if cause.kind() != ErrorKind::Closed {
                let message = format!("rank {rank} was lost while the group formed: {cause}");
                return Err(Error::new(ErrorKind::PeerFailed, message));
            }
            self.members.remove(&rank);
            self.withdrawn.insert(rank);
            connection.and_then(|connection| self.connections.remove(&connection));
        }
        Ok(())
    }

    /// Without this, the ranks that cannot be accepted would seem never to have come.
    fn check_descriptors(&self) -> Result<()> {
        /// Fewer than a domain has, so that no join is refused that could succeed.
        const OTHERS: usize = 8;
        let on_shm =
            self.connections.values().filter(|comm| comm.rail().is_some_and(|it| it == "shm"));
        // Those take two each.
        let needed = (self.size as usize + on_shm.count() + OTHERS) as u64;
        match getrlimit(Resource::Nofile).current.filter(|limit| *limit < needed) {
            Some(limit) if !self.is_complete() => Err(Error::new(
                ErrorKind::System,
                format_args!(
                    "rank 0 or the maker of the unique id needs over {needed} descriptors for {} ranks; \
                     the limit on open files (ulimit -n) is {limit}",
                    self.size
                ),
            )),
            _ => Ok(()),
        }
    }

    fn facts(&self) -> String {
        let (ranks, what) = match self.absent.is_empty() {
            true => (&self.withdrawn, "came and gave up"),
            false => (&self.absent, "did not join"),
        };
        let (count, size, advice) = (ranks.len(), self.size, &self.advice);
        format!("{count} of {size} ranks {what}: {}{advice}", names_of(ranks.iter()))
    }

    fn hand_out(&self, profiles: &[Profile]) -> (Load, Arc<[Contact]>) {
        let contacts: Arc<[Contact]> = profiles.iter().map(|profile| profile.contact).collect();
        let loads = loads_of(profiles);
        let load_of = |profile: &Profile| loads[profile.rank as usize];
        let relative = |rank: u32| {
            let Profile { contact, relay_context, .. } = &profiles[rank as usize];
            Relative { address: contact.address, rank, context: *relay_context }
        };
        let deadline = self.domain.settings().deadline();
        // A rank of this process comes last: once it has joined, the process may exit.
        for is_ours in [false, true] {
            let mut tables = Vec::new();
            for (profile, connection) in self.members.values() {
                let comm = connection.and_then(|connection| self.connections.get(&connection));
                let Some(comm) =
                    comm.filter(|_| (profile.process == std::process::id()) == is_ours)
                else {
                    continue;
                };
                let ranks =
                    parent_of(profile.rank).into_iter().chain(children_of(profile.rank, self.size));
                let briefing =
                    Briefing { load: load_of(profile), relatives: ranks.map(relative).collect() };
                tell(comm, Ok(&Answer::Formed(briefing)));
                if parent_of(profile.rank).is_none() {
                    tables
                        .push(comm.start_send(contacts.clone(), TABLE_TAG).with_deadline(deadline));
                }
            }
            // If a rank has died meanwhile, the others find out when they need it.
            tables.into_iter().for_each(|table| drop(self.waiter.wait(table)));
        }
        (load_of(&profiles[0]), contacts)
    }
}

/// The first few of `ranks`.
pub(crate) fn names_of<'a>(ranks: impl ExactSizeIterator<Item = &'a u32>) -> String {
    let more = if ranks.len() > NAMES_MAX { ", ..." } else { "" };
    Vec::from_iter(ranks.take(NAMES_MAX).map(|rank| format!("rank {rank}"))).join(", ") + more
}

/// An answer is short, and so does not wait for its receive.
fn tell(comm: &SendComm, answer: Result<&Answer, &Error>) {
    let _ = comm.send(&encode(answer), ANSWER_TAG);
}
