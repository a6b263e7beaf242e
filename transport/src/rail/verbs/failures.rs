//! Hears of failures from the device and from the links' sockets, and reports them.

use std::fmt::Display;

use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::Verbs;
use super::sys::Event;
use crate::rail::{LinkId, PathId, Sink};

impl Verbs {
    /// Reports the links in service that have failed. `stop` brings out what they had received.
    #[cold]
    pub(super) fn report_failures(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        let mut moved = false;
        self.failing = false;
        for link in self.table.links() {
            if let Some(failure) = &link.failure
                && let Some(socket) = link.socket.take()
            {
                self.poller.remove(socket);
                sink.handle_failure(link.path, failure.clone());
                moved = true;
            }
        }
        moved
    }

    #[cold]
    pub(super) fn fail_all(&mut self, cause: impl Display) {
        self.table.links().filter(|link| link.failure.is_none()).for_each(|link| link.fail(&cause));
        self.failing = true;
    }

    pub(super) fn read_events(&mut self) {
        while let Some(event) = self.device.context.next_event() {
            tracing::debug!("{} reports {event:?}", self.device.name);
            match event {
                Event::QueuePairFailed { number, cause } => {
                    let links =
                        self.table.links().filter(|link| link.queue_pair_number() == number);
                    links.for_each(|link| link.fail(cause));
                    self.failing = true;
                }
                Event::DeviceFailed { cause } => self.fail_all(cause),
                // Links ride out a short outage by their retries.
                Event::PortChanged { port } => {
                    self.port_changed |= port == self.device.port().number.into()
                }
                Event::Other => {}
            }
        }
    }

    pub(super) fn read_socket(&mut self, id: LinkId, sink: &mut impl Sink<PathId>) {
        let Some(link) = self.table.get_mut(id) else { return };
        let Some(socket) = &link.socket else { return };
        match rustix::net::recv(socket, &mut [0; 64], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            // The socket may run over another network than the queue pair.
            Err(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH) => {
                self.poller.remove(socket);
                link.is_in_doubt = true;
                link.ping(&mut self.counters);
                return sink.handle_unwatched(link.path);
            }
            Ok((0, _)) => link.fail("the peer closed its connection"),
            Ok(_) => link.fail("the peer sent bytes outside the link"),
            Err(cause) => link.fail(cause),
        }
        self.failing = true;
    }
}
