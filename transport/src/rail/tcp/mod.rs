//! The TCP rail: one two-way stream of frames for each link.

mod batch;
mod stream;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

pub(crate) use batch::open_ring;
use batch::{Batch, Direction};
use rustix::net::sockopt;
use slab::Slab;
use stream::Outbound;
pub(crate) use stream::{COPY_BYTES_MAX, Inbound};

use super::{Backlog, Limits, LinkId, PathId, Rail, RailKind, Sink, Taken, Token};
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::os::poller::{Poller, rail_key};
use crate::wire::Header;
use crate::{Error, ErrorKind, Result, Span};

pub(crate) const LIMITS: Limits = Limits {
    eager_bytes_max: 512 << 10,
    data_bytes_max: 1 << 20,
    direct_bytes_max: 0,
    head_bytes: 190 << 10,
};

/// With more links than this, asking the poller which have input costs less than trying them all.
const BLIND_LINKS_MAX: usize = 2;

/// Every packet to a socket in an epoll set pays for a wake-up. So sockets that we try blindly leave it after
/// this much input with no sleep in between.
const WATCHED_READS: u32 = 64;

pub(crate) struct Tcp {
    links: Slab<Link>,
    /// How many of them are not on standby.
    active: usize,
    /// Made with the first link.
    batch: Option<Batch>,
    /// The links with bytes to send, or tokens to return.
    unflushed: Vec<usize>,
    is_about_to_sleep: bool,
    /// The links that may have input.
    readable: Vec<usize>,
    poller: Arc<Poller>,
    /// How many more times input may come before the sockets leave the poller. At 0 they have.
    watched_for: u32,
}

struct Link {
    socket: Descriptor,
    path: PathId,
    outbound: Outbound,
    inbound: Inbound,
    /// No proxy stands between, so what is acknowledged is in the peer's own socket.
    is_end_to_end: bool,
    watching_output: bool,
    is_readable: bool,
    /// It is read only when the poller names it, so that it costs a busy engine no system call.
    is_on_standby: bool,
}

impl Tcp {
    pub fn new(poller: Arc<Poller>) -> Self {
        Self {
            links: Slab::new(),
            active: 0,
            batch: None,
            unflushed: Vec::new(),
            is_about_to_sleep: false,
            readable: Vec::new(),
            poller,
            watched_for: WATCHED_READS,
        }
    }

    pub fn attach(
        &mut self,
        path: PathId,
        socket: Descriptor,
        same_host: bool,
        is_end_to_end: bool,
    ) -> Result<LinkId> {
        sockopt::set_tcp_nodelay(&socket, true).during("set TCP_NODELAY")?;
        if same_host {
            tune_for_one_host(&socket);
        }
        let id = self.links.vacant_key() as u32;
        self.watch();
        self.poller.add(&socket, rail_key(RailKind::Tcp, 0, id))?;
        self.batch.get_or_insert_with(Batch::new);
        let (outbound, inbound) = (Outbound::new(), Inbound::new());
        self.links.insert(Link {
            socket,
            path,
            outbound,
            inbound,
            is_end_to_end,
            watching_output: false,
            is_readable: false,
            is_on_standby: false,
        });
        self.active += 1;
        self.unflushed.reserve(self.links.len());
        self.readable.reserve(self.links.len());
        Ok(LinkId(id))
    }

    #[inline(always)]
    pub fn has_active_links(&self) -> bool {
        self.active > 0
    }

    pub fn set_standby(&mut self, link: LinkId, is_on_standby: bool) {
        if self.links[link.0 as usize].is_on_standby != is_on_standby {
            self.watch();
            self.links[link.0 as usize].is_on_standby = is_on_standby;
            self.active = if is_on_standby { self.active - 1 } else { self.active + 1 };
        }
    }

    /// Whether `poll` reads only the links that `handle_ready` has named.
    pub fn relies_on_poller(&self) -> bool {
        self.active > BLIND_LINKS_MAX
    }

    pub fn mechanism(&self) -> &'static str {
        self.batch.as_ref().map_or("no connection", Batch::mechanism)
    }

    fn watch(&mut self) {
        if std::mem::replace(&mut self.watched_for, WATCHED_READS) == 0 {
            for (id, link) in self.links.iter().filter(|(_, link)| !link.is_on_standby) {
                if let Err(cause) =
                    self.poller.add(&link.socket, rail_key(RailKind::Tcp, 0, id as u32))
                {
                    tracing::error!("a sleeper will miss a TCP peer: {cause}");
                }
            }
        }
    }

    fn count_blind_input(&mut self) {
        if self.watched_for == 1 {
            for (_, link) in self.links.iter_mut().filter(|(_, link)| !link.is_on_standby) {
                self.poller.remove(&link.socket);
                link.watching_output = false;
            }
        }
        self.watched_for = self.watched_for.saturating_sub(1);
    }

    fn mark_readable(link: &mut Link, id: usize, readable: &mut Vec<usize>) {
        if !std::mem::replace(&mut link.is_readable, true) {
            readable.push(id);
        }
    }

    /// Reads once from each link in `readable`. Those in the middle of a frame stay listed while bytes come.
    fn read(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        let Some(batch) = &mut self.batch else { return false };
        let (mut moved, mut left) = (false, self.readable.len());
        while left > 0 {
            while left > 0 && !batch.is_full() {
                left -= 1;
                let id = self.readable.swap_remove(left);
                let link = &mut self.links[id];
                link.is_readable = false;
                batch.push(id, link.socket.as_raw_fd(), link.inbound.spans(link.path, sink));
            }
            // SAFETY: the links are open, and the protocol keeps a landing writable until it is filled.
            for (id, result) in unsafe { batch.run(Direction::Receive) } {
                let link = &mut self.links[id];
                match result {
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => continue,
                    Ok(bytes @ 1..) => {
                        link.inbound.advance(bytes, link.path, sink);
                        if link.inbound.is_mid_frame() {
                            Self::mark_readable(link, id, &mut self.readable);
                        }
                    }
                    Ok(0) => sink.handle_failure(link.path, broken("its connection closed")),
                    Err(cause) => sink.handle_failure(link.path, broken(cause)),
                }
                moved = true;
            }
        }
        moved
    }
}

/// Nothing is congested within a host, and pacing only holds data back. A socket that has connected under BBR keeps
/// pacing with any other algorithm, so this does more good before that.
pub(crate) fn tune_for_one_host(socket: &OwnedFd) {
    let _ = sockopt::set_tcp_congestion(socket, "reno");
}

/// Sent or not. A reset does not lower it.
fn unacknowledged_bytes(socket: &OwnedFd) -> Option<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request writes one `int`.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    usize::try_from(bytes).ok().filter(|_| status == 0)
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PeerFailed, cause)
}

impl Rail for Tcp {
    type End = PathId;

    #[inline]
    unsafe fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        let outbound = &mut self.links[link.0 as usize].outbound;
        if outbound.is_idle() {
            self.unflushed.push(link.0 as usize);
        }
        // SAFETY: passed on from the caller.
        if unsafe { outbound.push(header, payload, token) } { Taken::Later } else { Taken::No }
    }

    fn flush(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        let Some(batch) = &mut self.batch else { return false };
        let mut moved = false;
        for ids in self.unflushed.chunks(batch::TRANSFERS_MAX) {
            for &id in ids.iter().filter(|id| self.links[**id].outbound.has_unwritten()) {
                batch.push(id, self.links[id].socket.as_raw_fd(), self.links[id].outbound.spans());
            }
            // SAFETY: the links are open, and the payloads are borrowed until their tokens go back.
            for (id, result) in unsafe { batch.run(Direction::Send) } {
                // A broken socket is reported by the read that follows the last of its input.
                let Ok(bytes) = result else { continue };
                let link = &mut self.links[id];
                link.outbound.advance(bytes);
                if !link.outbound.has_unwritten() && std::mem::take(&mut link.watching_output) {
                    self.poller.watch_output(
                        &link.socket,
                        rail_key(RailKind::Tcp, 0, id as u32),
                        false,
                    );
                }
                moved = true;
            }
        }
        let may_wait = !std::mem::take(&mut self.is_about_to_sleep);
        self.unflushed.retain(|id| {
            let Link { outbound, socket, is_end_to_end, .. } = &mut self.links[*id];
            moved |= outbound.return_tokens(
                may_wait,
                || is_end_to_end.then(|| unacknowledged_bytes(socket))?,
                sink,
            );
            !outbound.is_idle()
        });
        moved
    }

    #[inline(never)]
    fn poll(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        if self.relies_on_poller() || self.active == 0 {
            return self.read(sink);
        }
        for (id, link) in self.links.iter_mut().filter(|(_, link)| !link.is_on_standby) {
            Self::mark_readable(link, id, &mut self.readable);
        }
        let moved = self.read(sink);
        if moved {
            self.count_blind_input();
        }
        moved
    }

    fn handle_ready(&mut self, key: u32, _: &mut impl Sink<PathId>) {
        if let Some(link) = self.links.get_mut(key as usize) {
            Self::mark_readable(link, key as usize, &mut self.readable);
        }
    }

    fn arm(&mut self) {
        self.watch();
        self.is_about_to_sleep = true;
        for &id in &self.unflushed {
            let link = &mut self.links[id];
            if link.outbound.has_unwritten() && !std::mem::replace(&mut link.watching_output, true)
            {
                self.poller.watch_output(&link.socket, rail_key(RailKind::Tcp, 0, id as u32), true);
            }
        }
    }

    /// Closing a socket with unread input resets it, which throws away what the peer has not acknowledged.
    fn backlog(&mut self) -> Backlog {
        let mut bytes = self.unflushed.len();
        for (_, link) in &self.links {
            // The peer may be waiting in just this way for an acknowledgement that we have put off.
            let _ = sockopt::set_tcp_quickack(&link.socket, true);
            bytes += unacknowledged_bytes(&link.socket).unwrap_or(0);
        }
        if bytes == 0 { Backlog::None } else { Backlog::Bytes(bytes) }
    }

    /// A peer that only does not read still has its kernel answer.
    fn is_cut_off(&self, link: LinkId) -> bool {
        const UNANSWERED_MAX: u8 = 2;
        // The start of `tcp_info`: its state, its congestion state, and two counts of packets without an answer.
        let (mut info, mut len) = ([0u8; 4], 4);
        let socket = self.links[link.0 as usize].socket.as_raw_fd();
        // SAFETY: the kernel writes at most `len` bytes.
        unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_TCP,
                libc::TCP_INFO,
                info.as_mut_ptr().cast(),
                &mut len,
            )
        };
        let [_, _, retransmits, probes] = info;
        retransmits.max(probes) > UNANSWERED_MAX
    }

    fn stop(&mut self, id: LinkId, sink: &mut impl Sink<PathId>) {
        let (Some(batch), link) = (&mut self.batch, &mut self.links[id.0 as usize]) else { return };
        // Once it is shut both ways, a socket answers new data with a reset. What it holds can still be read.
        let _ = rustix::net::shutdown(&link.socket, rustix::net::Shutdown::Both);
        // What is still unsent will go another way, so the kernel need not keep trying.
        let _ = sockopt::set_socket_linger(&link.socket, Some(std::time::Duration::ZERO));
        loop {
            batch.push(id.0 as usize, link.socket.as_raw_fd(), link.inbound.spans(link.path, sink));
            // SAFETY: as in `read`.
            let Some((_, Ok(bytes @ 1..))) = (unsafe { batch.run(Direction::Receive) }).last()
            else {
                break;
            };
            link.inbound.advance(bytes, link.path, sink);
        }
    }

    fn close(&mut self, link: LinkId) {
        let id = link.0 as usize;
        let link = self.links.remove(id);
        self.active -= usize::from(!link.is_on_standby);
        self.poller.remove(&link.socket);
        let _ = rustix::net::shutdown(&link.socket, rustix::net::Shutdown::Both);
        self.unflushed.retain(|other| *other != id);
        self.readable.retain(|other| *other != id);
    }
}
