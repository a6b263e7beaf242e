//! Listening sockets, and dialling them.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::{Command, Mailbox};
use crate::address::Endpoint;
use crate::error::During;
use crate::fork::Maker;
use crate::{Address, Result};

pub(super) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 4096;

/// Keeps a domain open to the network. Connections that were made through it outlive it.
pub struct Doorway {
    address: Address,
    socket: Option<(Arc<OwnedFd>, SocketAddr)>,
    maker: Maker,
}

impl Doorway {
    pub(crate) fn local_only(address: Address) -> Self {
        Self { address, socket: None, maker: Maker::this_process() }
    }

    pub(crate) fn open(
        control: &Mailbox,
        own: Address,
        at: SocketAddr,
        listener: u32,
    ) -> Result<Self> {
        let bind = || -> io::Result<_> {
            let socket = TcpListener::bind(at)?;
            socket.set_nonblocking(true)?;
            net::listen(&socket, BACKLOG)?;
            Ok((socket.local_addr()?, Arc::new(OwnedFd::from(socket))))
        };
        let (bound, socket) = bind().during(format_args!("listen at {at}"))?;
        let address = own.at(bound)?;
        control.send(Command::Listen { socket: socket.clone(), listener });
        Ok(Self { address, socket: Some((socket, bound)), maker: Maker::this_process() })
    }

    /// How peers reach the domain.
    pub fn address(&self) -> Address {
        self.address
    }

    pub(crate) fn socket_address(&self) -> Option<SocketAddr> {
        self.socket.as_ref().map(|(_, bound)| *bound)
    }

    /// Frees the port at once. The control thread sees the hang-up, and drops its share of the socket.
    pub(crate) fn close(&self) {
        if let Some((socket, _)) = self.socket.as_ref().filter(|_| !self.maker.has_forked()) {
            let _ = net::shutdown(socket, net::Shutdown::Both);
        }
    }
}

impl Drop for Doorway {
    fn drop(&mut self) {
        self.close();
    }
}

/// An abstract name leaves no file behind, and is seen only within one network namespace.
fn local_name(id: u64) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("fishplate-{id:016x}").as_bytes())
}

fn stream_socket(family: AddressFamily) -> rustix::io::Result<OwnedFd> {
    net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None)
}

pub(super) fn listen_locally(id: u64) -> rustix::io::Result<OwnedFd> {
    let socket = stream_socket(AddressFamily::UNIX)?;
    net::bind(&socket, &local_name(id)?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// A socket that is connected, or becomes writable when it is.
pub(super) fn dial(endpoint: Endpoint) -> rustix::io::Result<OwnedFd> {
    let socket = stream_socket(match endpoint {
        Endpoint::Local(_) => AddressFamily::UNIX,
        Endpoint::Tcp(SocketAddr::V4(_)) => AddressFamily::INET,
        Endpoint::Tcp(SocketAddr::V6(_)) => AddressFamily::INET6,
    })?;
    let started = match endpoint {
        Endpoint::Local(id) => net::connect(&socket, &local_name(id)?),
        Endpoint::Tcp(address) => net::connect(&socket, &address),
    };
    match started {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(cause) => Err(cause),
    }
}
