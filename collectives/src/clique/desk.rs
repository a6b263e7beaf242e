//! Tells other processes where this one stands with a clique, whatever its own threads are doing.
//!
//! A desk is a listener and a sleeping thread on a domain of their own, so they stay out of the devices'
//! engines. Nobody connects to it until a clique is asked for again.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::without_signals;
use fishplate_transport::{
    Domain, Error, ErrorKind, Handle, ListenComm, RailChoice, RecvComm, Result, Settings,
};

use super::thread;
use crate::UniqueId;
use crate::lock;

/// The question is a ticket's number. The answer is its standing, or empty if there is no such ticket.
const TAG: u64 = 0;

/// How far a process has come with a clique. The order of the fields is that of the comparison.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Position {
    pub collectives: u64,
    /// Since the last of those collectives.
    pub asks: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Standing {
    pub position: Position,
    pub has_dropped: u32,
    /// It is making the next clique of this list.
    pub is_asking: u32,
    /// What it does so with, or zeros until its callback has returned.
    pub unique_id: [u8; UniqueId::BYTES],
}

/// Where to ask for one process's standing with one clique.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Contact {
    desk: Handle,
    ticket: u64,
}

/// A cache's desks, each opened on first use. Cliques on one host get one that listens on no outside address.
pub(super) struct Desks {
    settings: Settings,
    on_host: Mutex<Option<Arc<Desk>>>,
    on_network: Mutex<Option<Arc<Desk>>>,
}

impl Desks {
    pub fn new(settings: Settings) -> Self {
        Self { settings, on_host: Mutex::default(), on_network: Mutex::default() }
    }

    pub fn issue_ticket(&self, needs_network: bool) -> Result<Ticket> {
        let mut place = lock(if needs_network { &self.on_network } else { &self.on_host });
        let desk = match &*place {
            Some(desk) => desk.clone(),
            None => {
                let mut settings = self.settings.clone();
                if !needs_network {
                    settings.rails = vec![RailChoice::Shm];
                }
                place.insert(Arc::new(Desk::open(settings)?)).clone()
            }
        };
        let number = desk.tickets_issued.fetch_add(1, Relaxed);
        lock(&desk.counter.standings).insert(number, Standing::zeroed());
        Ok(Ticket { desk, number })
    }
}

struct Desk {
    domain: Domain,
    counter: Arc<Counter>,
    tickets_issued: AtomicU64,
    clerk: Option<JoinHandle<()>>,
}

/// What the desk shares with its thread.
struct Counter {
    listener: ListenComm,
    /// By ticket.
    standings: Mutex<BTreeMap<u64, Standing>>,
}

impl Desk {
    fn open(settings: Settings) -> Result<Self> {
        let domain = Domain::new(settings)?;
        let counter = Arc::new(Counter { listener: domain.listen()?, standings: Mutex::default() });
        let served = counter.clone();
        let clerk = without_signals(|| thread().spawn(move || served.serve()))
            .map_err(|cause| Error::system("start a thread for cliques", cause))?;
        Ok(Self { domain, counter, tickets_issued: AtomicU64::new(0), clerk: Some(clerk) })
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        if self.domain.engine().is_inherited() {
            // The thread is the parent's.
            std::mem::forget(self.clerk.take());
        } else if let Some(clerk) = self.clerk.take() {
            self.counter.listener.close();
            let _ = clerk.join();
        }
    }
}

impl Counter {
    /// Answers until the listener is closed.
    fn serve(&self) {
        let mut callers = BTreeMap::<u32, RecvComm>::new();
        loop {
            let mut ticket = [0u64];
            let from = match self.listener.recv(&mut ticket, TAG) {
                Ok(received) => received.from,
                Err(error) if error.kind() == ErrorKind::Cancelled => return,
                Err(_) => continue,
            };
            while let Ok(Some(caller)) = self.listener.try_accept() {
                callers.insert(caller.id(), caller);
            }
            let standing = lock(&self.standings).get(&ticket[0]).copied();
            if let Some(caller) = callers.remove(&from) {
                let _ = caller.replies().send(standing.as_slice(), TAG);
            }
            callers.retain(|_, caller| {
                caller.engine().drive(|driver| driver.channel_error(caller.channel()).is_none())
            });
        }
    }
}

/// Keeps this process's standing with one clique at the desk.
pub(super) struct Ticket {
    desk: Arc<Desk>,
    number: u64,
}

impl Ticket {
    pub fn contact(&self) -> Contact {
        Contact { desk: self.desk.counter.listener.handle(), ticket: self.number }
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut Standing) -> R) -> R {
        change(lock(&self.desk.counter.standings).entry(self.number).or_insert(Standing::zeroed()))
    }

    /// The standing at each of `contacts`, asked of all at once. `None` is from a desk that has no such ticket.
    pub fn ask_around(
        &self,
        contacts: &[Contact],
        deadline: Instant,
    ) -> Vec<Result<Option<Standing>>> {
        let connect = |contact: &Contact| self.desk.domain.connect(&contact.desk);
        let calls: Vec<_> = contacts.iter().map(connect).collect();
        let mut questions = Vec::new();
        for (call, contact) in calls.into_iter().zip(contacts) {
            questions.push(call.with_deadline(deadline).wait().and_then(|comm| {
                comm.start_send(vec![contact.ticket], TAG).with_deadline(deadline).wait().0?;
                Ok(comm.replies())
            }));
        }
        let answer = |replies: Result<RecvComm>| {
            let replies = replies?;
            let (received, standings) =
                replies.start_recv(vec![Standing::zeroed()], TAG).with_deadline(deadline).wait();
            Ok((received?.bytes > 0).then(|| standings[0]))
        };
        questions.into_iter().map(answer).collect()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.desk.domain.engine().is_inherited() {
            lock(&self.desk.counter.standings).remove(&self.number);
        }
    }
}
