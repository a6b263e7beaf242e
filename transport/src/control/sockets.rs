//! Binding, accepting and dialling the sockets of handshakes. None blocks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::address::Endpoint;
use crate::cards::all_interfaces;
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::{Error, ErrorKind, Result};

const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 4096;

fn local_name(id: u64) -> String {
    format!("fishplate-{id:016x}")
}

fn stream_socket(family: AddressFamily) -> rustix::io::Result<Descriptor> {
    Descriptor::open(|| net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None))
}

pub(super) fn accept(listener: &OwnedFd) -> rustix::io::Result<Descriptor> {
    Descriptor::open(|| net::accept_with(listener, SOCKET_FLAGS))
}

pub(super) fn listen_locally(id: u64) -> rustix::io::Result<Descriptor> {
    listen_at_name(&local_name(id))
}

/// An abstract name leaves no file behind, and is seen only within one network namespace.
pub(super) fn listen_at_name(name: &str) -> rustix::io::Result<Descriptor> {
    let socket = stream_socket(AddressFamily::UNIX)?;
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

pub(super) fn bind(at: SocketAddr) -> io::Result<(SocketAddr, Descriptor)> {
    let socket = socket_for(at)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    if at.is_ipv6() {
        // All interfaces means both families, whatever the host's default is.
        net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &at)?;
    net::listen(&socket, BACKLOG)?;
    Ok((net::getsockname(&socket)?.try_into()?, socket))
}

fn socket_for(address: SocketAddr) -> rustix::io::Result<Descriptor> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = stream_socket(family)?;
    if address.ip().is_loopback() {
        crate::rail::tcp::tune_for_one_host(&socket);
    }
    Ok(socket)
}

fn connect(
    socket: Descriptor,
    address: &impl net::addr::SocketAddrArg,
) -> rustix::io::Result<Descriptor> {
    match net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(cause) => Err(cause),
    }
}

/// A socket that is connected, or becomes writable when it is.
pub(super) fn dial(endpoint: Endpoint) -> rustix::io::Result<Descriptor> {
    match endpoint {
        Endpoint::Local(id) => dial_name(&local_name(id)),
        Endpoint::Tcp(address) => connect(socket_for(address)?, &address),
    }
}

pub(super) fn dial_name(name: &str) -> rustix::io::Result<Descriptor> {
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
    connect(stream_socket(AddressFamily::UNIX)?, &address)
}

/// As `dial`, from one of our addresses.
pub(super) fn dial_from(local: IpAddr, remote: SocketAddr) -> rustix::io::Result<Descriptor> {
    let socket = socket_for(remote)?;
    net::bind(&socket, &SocketAddr::new(local, 0))?;
    hold_to_interface(&socket, local, Some(remote.ip()));
    connect(socket, &remote)
}

/// The connection has failed, which says nothing of the domain that we want.
pub(super) fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unreachable, cause)
}

/// The way is open, and the domain that we want is not at its end.
pub(super) fn gone(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PeerFailed, cause)
}

pub(super) fn dial_error(cause: Errno) -> Error {
    match cause {
        Errno::MFILE | Errno::NFILE => Error::system("make a socket", cause),
        Errno::CONNREFUSED => gone(cause),
        _ => broken(cause),
    }
}

pub(super) fn local_ip(socket: &OwnedFd) -> Result<IpAddr> {
    let address = net::getsockname(socket).and_then(SocketAddr::try_from);
    Ok(address.during("learn a socket's address")?.ip().to_canonical())
}

pub(super) fn remote_address(socket: &OwnedFd) -> Option<SocketAddr> {
    let address = SocketAddr::try_from(net::getpeername(socket).ok()??).ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

pub(super) fn remote_ip(socket: &OwnedFd) -> Option<IpAddr> {
    remote_address(socket).map(|address| address.ip())
}

/// Ours and the other end's.
pub(super) fn ports(socket: &OwnedFd) -> Option<[u32; 2]> {
    let port = |address| SocketAddr::try_from(address).ok().map(|address| address.port().into());
    Some([port(net::getsockname(socket).ok()?)?, port(net::getpeername(socket).ok()??)?])
}

/// Returns the name of the interface that has `local`. Where several share its subnet, the kernel would route all
/// their sockets through the first, so this ties the socket to its own if that is safe.
pub(super) fn hold_to_interface(
    socket: &OwnedFd,
    local: IpAddr,
    remote: Option<IpAddr>,
) -> Option<String> {
    let all = all_interfaces().ok()?;
    let own = all.iter().find(|it| it.attachment.ip() == local)?;
    if remote.is_some_and(|remote| own.attachment.has_in_subnet(remote))
        && all.iter().any(|other| other.name != own.name && other.attachment.has_in_subnet(local))
        && (local.is_ipv6() || is_found_only_by_its_own_address(&own.name))
    {
        let (name, len) = (own.name.as_ptr().cast(), own.name.len() as libc::socklen_t);
        // SAFETY: the kernel reads `len` bytes of the name.
        unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, len)
        };
    }
    Some(own.name.clone())
}

/// By default every interface answers ARP for all addresses of its host. A packet may then come in at any of them,
/// and a socket that is tied to another would refuse it.
fn is_found_only_by_its_own_address(interface: &str) -> bool {
    ["all", interface].iter().any(|name| {
        let setting = std::fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/arp_ignore"));
        setting.is_ok_and(|value| matches!(value.trim(), "1" | "2"))
    })
}

/// Has the kernel notice within seven seconds that nothing answers at the end of an idle connection. With the
/// time that a bond then waits, a silent host is found within thirty.
pub(super) fn keep_alive(socket: &OwnedFd) -> rustix::io::Result<()> {
    net::sockopt::set_tcp_keepidle(socket, Duration::from_secs(2))?;
    net::sockopt::set_tcp_keepintvl(socket, Duration::from_secs(1))?;
    net::sockopt::set_tcp_keepcnt(socket, 4)?;
    net::sockopt::set_socket_keepalive(socket, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_sockets_never_connect_under_another_congestion_control() {
        let (address, listener) = bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let dialled = dial(Endpoint::Tcp(address)).unwrap();
        for socket in [listener, dialled] {
            assert_eq!(net::sockopt::tcp_congestion(&socket).unwrap(), "reno");
        }
    }
}
