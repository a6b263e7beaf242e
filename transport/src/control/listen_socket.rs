//! A domain's listening socket, as its owner holds it. The control thread accepts from it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rustix::net;

use super::sockets::bind;
use super::{Command, Mailbox};
use crate::error::During;
use crate::os::fork::{Descriptor, Maker};
use crate::{Address, Result};

/// Keeps a domain open to the network. Connections that were made through it outlive it.
pub struct ListenSocket {
    address: Address,
    socket: Option<(Arc<Descriptor>, SocketAddr)>,
    maker: Maker,
}

impl ListenSocket {
    pub(crate) fn local_only(address: Address) -> Self {
        Self { address, socket: None, maker: Maker::this_process() }
    }

    pub(crate) fn open(
        control: &Mailbox,
        own: Address,
        at: SocketAddr,
        ips: &[IpAddr],
        listener: u32,
    ) -> Result<Self> {
        let (bound, socket) = bind(at).during(format_args!("listen at {at}"))?;
        let (address, socket) = (own.at(bound, ips)?, Arc::new(socket));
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

impl Drop for ListenSocket {
    fn drop(&mut self) {
        self.close();
    }
}
