//! Runs a batch of socket transfers that never wait: through one io_uring call, or else one call each.
//! A transfer that is alone has nothing to share the ring's overhead with, and is quicker as a plain call.
//!
//! With `MSG_DONTWAIT` each transfer ends inside the call that submits it. Nothing stays in flight, so the
//! ring belongs to no thread, and no buffer is ever left with the kernel.

use std::io;
use std::os::fd::RawFd;

use io_uring::{IoUring, Probe, opcode, squeue, types};

use crate::Span;
use crate::survey::hindrances::to_io_uring;

pub(super) const TRANSFERS_MAX: usize = 32;
const SPANS_MAX: usize = 64;
const FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Send,
    Receive,
}

struct Transfer {
    link: usize,
    socket: RawFd,
    message: libc::msghdr,
    spans: [libc::iovec; SPANS_MAX],
    /// Bytes, or a negated error number.
    result: i32,
}

pub(super) struct Batch {
    ring: Option<IoUring>,
    transfers: Box<[Transfer; TRANSFERS_MAX]>,
    len: usize,
}

// SAFETY: the pointers in a transfer are only used by `run`, whose caller vouches for them.
unsafe impl Send for Batch {}

pub(crate) fn open_ring() -> io::Result<IoUring> {
    let ring = IoUring::builder().dontfork().build(TRANSFERS_MAX as u32)?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    let needed =
        [opcode::Send::CODE, opcode::Recv::CODE, opcode::SendMsg::CODE, opcode::RecvMsg::CODE];
    let is_complete = needed.into_iter().all(|code| probe.is_supported(code));
    if is_complete { Ok(ring) } else { Err(io::ErrorKind::Unsupported.into()) }
}

impl Batch {
    pub fn new() -> Self {
        let ring = open_ring().inspect_err(|cause| {
            tracing::warn!("no io_uring, so TCP uses epoll: {}", to_io_uring(cause))
        });
        // SAFETY: a transfer is integers and raw pointers.
        Self { ring: ring.ok(), transfers: Box::new(unsafe { std::mem::zeroed() }), len: 0 }
    }

    pub fn mechanism(&self) -> &'static str {
        if self.ring.is_some() { "io_uring" } else { "epoll" }
    }

    pub fn is_full(&self) -> bool {
        self.len == TRANSFERS_MAX
    }

    /// Adds a transfer of as many of `spans` as one call takes.
    #[inline]
    pub fn push(&mut self, link: usize, socket: RawFd, spans: impl Iterator<Item = Span>) {
        let transfer = &mut self.transfers[self.len];
        (transfer.link, transfer.socket, transfer.message.msg_iovlen) = (link, socket, 0);
        for (place, span) in transfer.spans.iter_mut().zip(spans) {
            *place = libc::iovec { iov_base: span.at.cast(), iov_len: span.len };
            transfer.message.msg_iovlen += 1;
        }
        self.len += 1;
    }

    /// Runs and empties the batch, and yields each link with the bytes that it moved.
    ///
    /// # Safety
    /// The sockets must be open, and the spans readable for sending or writable for receiving.
    #[inline]
    pub unsafe fn run(
        &mut self,
        direction: Direction,
    ) -> impl Iterator<Item = (usize, io::Result<usize>)> {
        let transfers = &mut self.transfers[..std::mem::take(&mut self.len)];
        for transfer in transfers.iter_mut() {
            transfer.message.msg_iov = transfer.spans.as_mut_ptr();
        }
        let mut done = 0;
        if let Some(ring) = self.ring.as_mut().filter(|_| transfers.len() > 1) {
            // SAFETY: passed on from the caller.
            done = unsafe { run_on_ring(ring, transfers, direction) };
            if done < transfers.len() {
                tracing::warn!("io_uring stopped taking requests: TCP uses epoll");
                self.ring = None;
            }
        }
        for transfer in &mut transfers[done..] {
            // SAFETY: passed on from the caller.
            transfer.result = unsafe { transfer.call(direction) };
        }
        transfers.iter().map(|transfer| match usize::try_from(transfer.result) {
            Ok(bytes) => (transfer.link, Ok(bytes)),
            Err(_) => (transfer.link, Err(io::Error::from_raw_os_error(-transfer.result))),
        })
    }
}

/// Returns how many transfers ran. If not all did, the ring must not be entered again.
///
/// # Safety
/// As for [`Batch::run`].
#[inline]
unsafe fn run_on_ring(
    ring: &mut IoUring,
    transfers: &mut [Transfer],
    direction: Direction,
) -> usize {
    let mut queue = ring.submission();
    for (index, transfer) in transfers.iter_mut().enumerate() {
        // SAFETY: every submitted entry completes before we return. The queue holds a whole batch.
        let _ = unsafe { queue.push(&transfer.entry(direction).user_data(index as u64)) };
    }
    drop(queue);
    let (mut submitted, mut completed) = (0, 0);
    while submitted < transfers.len() {
        match ring.submit() {
            Ok(count @ 1..) => submitted += count,
            _ => break,
        }
    }
    loop {
        for completion in ring.completion() {
            transfers[completion.user_data() as usize].result = completion.result();
            completed += 1;
        }
        if completed == submitted {
            return completed;
        }
        // Only a kernel that hands such requests to a worker gets here.
        std::thread::yield_now();
    }
}

impl Transfer {
    #[inline]
    fn entry(&mut self, direction: Direction) -> squeue::Entry {
        let (fd, first) = (types::Fd(self.socket), self.spans[0]);
        let (at, len) = (first.iov_base.cast(), first.iov_len as u32);
        match (direction, self.message.msg_iovlen) {
            (Direction::Send, 1) => opcode::Send::new(fd, at, len).flags(FLAGS).build(),
            (Direction::Receive, 1) => opcode::Recv::new(fd, at, len).flags(FLAGS).build(),
            (Direction::Send, _) => {
                opcode::SendMsg::new(fd, &self.message).flags(FLAGS as u32).build()
            }
            (Direction::Receive, _) => {
                opcode::RecvMsg::new(fd, &mut self.message).flags(FLAGS as u32).build()
            }
        }
    }

    /// # Safety
    /// As for [`Batch::run`].
    #[inline]
    unsafe fn call(&mut self, direction: Direction) -> i32 {
        let (number, data, len_or_flags) = match (direction, self.message.msg_iovlen, self.spans[0])
        {
            (Direction::Send, 1, only) => (libc::SYS_sendto, only.iov_base, only.iov_len),
            (Direction::Receive, 1, only) => (libc::SYS_recvfrom, only.iov_base, only.iov_len),
            (Direction::Send, ..) => {
                (libc::SYS_sendmsg, (&raw mut self.message).cast(), FLAGS as usize)
            }
            (Direction::Receive, ..) => {
                (libc::SYS_recvmsg, (&raw mut self.message).cast(), FLAGS as usize)
            }
        };
        // libc's wrappers are points at which a thread may be cancelled, which costs time and must not happen here.
        // SAFETY: the caller vouches for the socket and the spans. The last two calls take only three arguments.
        let result = unsafe {
            libc::syscall(
                number,
                self.socket as usize,
                data,
                len_or_flags,
                FLAGS as usize,
                0usize,
                0usize,
            )
        };
        if result < 0 {
            -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
        } else {
            result as i32
        }
    }
}
