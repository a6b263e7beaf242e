//! Tells other processes where this one stands with a clique, whatever its own threads are doing.
//!
//! A server is a listener and a sleeping thread on a domain of their own, so they stay out of the devices'
//! engines. Nobody connects to it until a clique is asked for again.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::spawn;
use fishplate_transport::{
    Domain, ErrorKind, Handle, ListenComm, RailChoice, RecvComm, Result, Settings,
};

use crate::UniqueId;
use fishplate_transport::raw::lock;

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
pub(super) struct StandingAddress {
    server: Handle,
    ticket: u64,
}

/// A cache's servers, each opened on first use. Cliques on one host get one that listens on no outside address.
pub(super) struct StandingServers {
    settings: Settings,
    on_host: Mutex<Option<Arc<Server>>>,
    on_network: Mutex<Option<Arc<Server>>>,
}

impl StandingServers {
    pub fn new(settings: Settings) -> Self {
        Self { settings, on_host: Mutex::default(), on_network: Mutex::default() }
    }

    pub fn issue_ticket(&self, needs_network: bool) -> Result<Ticket> {
        let mut place = lock(if needs_network { &self.on_network } else { &self.on_host });
        let server = match &*place {
            Some(server) => server.clone(),
            None => {
                let mut settings = self.settings.clone();
                if !needs_network {
                    settings.rails = vec![RailChoice::Shm];
                }
                place.insert(Arc::new(Server::open(settings)?)).clone()
            }
        };
        let number = server.tickets_issued.fetch_add(1, Relaxed);
        lock(&server.shared.standings).insert(number, Standing::zeroed());
        Ok(Ticket { server, number })
    }
}

struct Server {
    domain: Domain,
    shared: Arc<Shared>,
    tickets_issued: AtomicU64,
    thread: Option<JoinHandle<()>>,
}

/// What the server shares with its thread.
struct Shared {
    listener: ListenComm,
    /// By ticket.
    standings: Mutex<BTreeMap<u64, Standing>>,
}

impl Server {
    fn open(settings: Settings) -> Result<Self> {
        let domain = Domain::new(settings)?;
        let shared = Arc::new(Shared { listener: domain.listen()?, standings: Mutex::default() });
        let served = shared.clone();
        let thread = spawn("fishplate-cache", move || served.serve())?;
        Ok(Self { domain, shared, tickets_issued: AtomicU64::new(0), thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.domain.engine().is_inherited() {
            // The thread is the parent's.
            std::mem::forget(self.thread.take());
        } else if let Some(thread) = self.thread.take() {
            self.shared.listener.close();
            let _ = thread.join();
        }
    }
}

impl Shared {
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
            callers.retain(|_, caller| caller.failure().is_none());
        }
    }
}

/// Keeps this process's standing with one clique at the server.
pub(super) struct Ticket {
    server: Arc<Server>,
    number: u64,
}

impl Ticket {
    pub fn address(&self) -> StandingAddress {
        StandingAddress { server: self.server.shared.listener.handle(), ticket: self.number }
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut Standing) -> R) -> R {
        change(lock(&self.server.shared.standings).entry(self.number).or_insert(Standing::zeroed()))
    }

    /// The standing at each of `addresses`, asked of all at once. `None` is from a server that has no such ticket.
    pub fn ask_around(
        &self,
        addresses: &[StandingAddress],
        deadline: Instant,
    ) -> Vec<Result<Option<Standing>>> {
        let connect = |address: &StandingAddress| self.server.domain.connect(&address.server);
        let calls: Vec<_> = addresses.iter().map(connect).collect();
        let mut questions = Vec::new();
        for (call, address) in calls.into_iter().zip(addresses) {
            questions.push(call.with_deadline(deadline).wait().and_then(|comm| {
                comm.start_send(vec![address.ticket], TAG).with_deadline(deadline).wait().0?;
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
        if !self.server.domain.engine().is_inherited() {
            lock(&self.server.shared.standings).remove(&self.number);
        }
    }
}
