//! The variables through which the ranks of a job find and trust each other.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use fishplate::Settings;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::rand::{GetRandomFlags, getrandom};

use super::failure::Failure;

/// One job's identity. Its root port is reserved for as long as this lives.
pub struct Environment {
    pub size: usize,
    pub root: SocketAddrV4,
    secret: String,
    job: String,
    _reservation: OwnedFd,
}

impl Environment {
    pub fn new(size: usize) -> Result<Self, Failure> {
        let (reservation, root) = reserve_port()
            .map_err(|error| Failure::set_up("reserve a port on 127.0.0.1", error))?;
        let no_randomness = |error| Failure::set_up("draw random bytes", error);
        Ok(Self {
            size,
            root,
            secret: random_hex::<32>().map_err(no_randomness)?,
            job: random_hex::<8>().map_err(no_randomness)?,
            _reservation: reservation,
        })
    }

    /// For the job's tracker.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.secret, settings.job) = (Some(self.secret.clone()), Some(self.job.clone()));
        settings
    }

    pub fn variables(&self, rank: usize) -> [(&'static str, String); 6] {
        [
            ("FISHPLATE_RANK", rank.to_string()),
            ("FISHPLATE_LOCAL_RANK", rank.to_string()),
            ("FISHPLATE_SIZE", self.size.to_string()),
            ("FISHPLATE_ROOT", self.root.to_string()),
            ("FISHPLATE_SECRET", self.secret.clone()),
            ("FISHPLATE_JOB", self.job.clone()),
        ]
    }
}

/// The kernel gives a bound port to nobody who asks for any port. Rank 0 or the tracker asks for this one by
/// number, and gets it because both sockets have `SO_REUSEADDR` and ours does not listen.
fn reserve_port() -> io::Result<(OwnedFd, SocketAddrV4)> {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0))?;
    // Set before binding, it would let some kernels pick another job's reserved port.
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    let address = net::getsockname(&socket)?.try_into()?;
    Ok((socket, address))
}

fn random_hex<const BYTES: usize>() -> io::Result<String> {
    const { assert!(BYTES <= 256, "getrandom may cut longer requests short") };
    let mut bytes = [0; BYTES];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
