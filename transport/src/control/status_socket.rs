//! Where a user's own processes on a host can put questions to a domain's watches, without the job's secret.
//!
//! A status socket is an abstract Unix socket: it leaves no file, and no other network namespace sees it. The kernel tells each
//! end who the other is, and both hang up on another user.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Instant;

use super::question_socket::{INDEX, QuestionSocket};
use super::sockets;
use crate::Result;
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::os::poller::any_readable;
use crate::protocol::ContextId;

const PREFIX: &str = "fishplate-status-";
/// An answer may tell of every rank of the largest group.
const ANSWER_BYTES_MAX: usize = 256 << 20;

pub(super) fn open(id: u64) -> rustix::io::Result<Descriptor> {
    sockets::listen_at_name(&format!("{PREFIX}{id:016x}"))
}

/// The process is 0 if our PID namespace lacks it, which rustix's type cannot hold.
fn other_end(socket: &OwnedFd) -> Option<libc::ucred> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
    let place = (&raw mut peer).cast();
    // SAFETY: the kernel writes at most `len` bytes.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len)
    };
    (status == 0).then_some(peer)
}

pub(super) fn is_own_user(socket: &OwnedFd) -> bool {
    let own = rustix::process::geteuid().as_raw();
    other_end(socket).is_some_and(|peer| peer.uid == own) && !stands_for_others(own)
}

/// A user namespace shows all users that it does not know as one.
fn stands_for_others(user: u32) -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    read("/proc/sys/kernel/overflowuid").trim().parse().unwrap_or(65534) == user
        && !read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"])
}

/// The status socket of some domain on this host.
pub struct StatusSocket(String);

/// A question that a [`StatusSocket`] has been asked.
pub struct StatusQuery(QuestionSocket);

impl StatusSocket {
    /// Those of all users.
    pub fn all() -> Result<Vec<Self>> {
        let table = std::fs::read("/proc/net/unix").during("list this host's sockets")?;
        let table = String::from_utf8_lossy(&table);
        let names =
            table.lines().filter_map(|connection| connection.rsplit(' ').next()?.strip_prefix('@'));
        // A connection that the status socket has taken is listed under the same name.
        let names =
            std::collections::BTreeSet::from_iter(names.filter(|it| it.starts_with(PREFIX)));
        Ok(names.into_iter().map(|name| Self(name.to_owned())).collect())
    }

    /// Asks the watch of `context`, or with `None` for the labels of all. Gives `None` if the status socket has closed, or is
    /// another user's.
    pub fn ask(&self, context: Option<ContextId>, question: &[u8]) -> Result<Option<StatusQuery>> {
        let socket = match sockets::dial_name(&self.0) {
            Ok(socket) if is_own_user(&socket) => socket,
            Err(cause @ (rustix::io::Errno::MFILE | rustix::io::Errno::NFILE)) => {
                return Err(sockets::dial_error(cause));
            }
            _ => return Ok(None),
        };
        let mut connection = QuestionSocket::new(socket);
        connection.queue_question(context.unwrap_or(INDEX), question);
        Ok(connection.write().is_ok().then_some(StatusQuery(connection)))
    }
}

impl StatusQuery {
    /// The status socket's process, or 0 if our PID namespace lacks it.
    pub fn process(&self) -> Option<u32> {
        other_end(&self.0.socket).map(|peer| peer.pid as u32)
    }

    /// `None` if there is no answer by `deadline`. It is empty if the status socket or the context has closed.
    pub fn answer(&mut self, deadline: Instant) -> Option<Vec<u8>> {
        loop {
            match self.0.read(ANSWER_BYTES_MAX) {
                Ok(None) => {
                    let left = deadline.checked_duration_since(Instant::now())?;
                    any_readable([self.0.socket.as_fd()], Some(left));
                }
                Ok(answer) => return answer,
                Err(_) => return Some(Vec::new()),
            }
        }
    }
}
