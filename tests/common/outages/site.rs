//! A rank on one of the two hosts, and what it can do to the links.

use std::process::Command;

use fishplate::{Domain, Group, Rendezvous};

use crate::common::Rail;

/// Where rank 0 listens: on link 0.
pub const ROOT: &str = "198.18.0.1:29500";

pub fn address(link: usize, host: u32) -> String {
    format!("198.18.{link}.{}", host + 1)
}

/// Runs shell commands on this host, and returns what they print.
#[track_caller]
pub fn shell(script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    let output = Command::new("sh").args(["-ec", &script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// This host takes its interface down.
    DownOn(u32),
    /// Packets vanish in both directions, and neither kernel is told.
    BlackHole,
    /// The same, but only what this host sends.
    BlackHoleFrom(u32),
    /// This host's kernel aborts the link's TCP connections. New ones work.
    ResetBy(u32),
}

impl Fault {
    pub const ALL: [Self; 7] = {
        use Fault::*;
        [
            DownOn(0),
            DownOn(1),
            BlackHole,
            BlackHoleFrom(0),
            BlackHoleFrom(1),
            ResetBy(0),
            ResetBy(1),
        ]
    };
}

/// Even ranks are on host 0, and odd ones on host 1.
pub struct Site<'a> {
    pub rank: u32,
    pub size: u32,
    pub rail: Rail,
    pub is_emulated: bool,
    /// The traffic is reads and writes, and not long messages.
    pub is_one_sided: bool,
    /// A barrier that needs neither the library nor the links.
    pub barrier: &'a (dyn Fn() + Sync),
}

impl Site<'_> {
    pub fn one_sided(&self) -> Self {
        Self { is_one_sided: true, ..*self }
    }

    pub fn host(&self) -> u32 {
        self.rank % 2
    }

    /// This rank's partner on the other host.
    pub fn peer(&self) -> u32 {
        self.rank ^ 1
    }

    pub fn meet(&self) {
        (self.barrier)()
    }

    pub fn join(&self) -> Group {
        let rendezvous = Rendezvous::at_root(ROOT, self.rank, self.size);
        let group = Group::join_on(&Domain::from_env().unwrap(), rendezvous).unwrap();
        self.meet();
        group
    }

    /// What counters call the rail that uses `link`.
    pub fn rail_on(&self, link: usize) -> String {
        match self.rail {
            Rail::Verbs => format!("verbs:rxe{link}"),
            _ => format!("tcp:rail{link}"),
        }
    }

    /// All ranks must call this.
    pub fn cause(&self, fault: Fault, link: usize) {
        println!("causing {fault:?} on link {link}");
        let other = address(link, 1 - self.host());
        self.apply(
            fault,
            &match fault {
                Fault::DownOn(_) => format!("ip link set rail{link} down"),
                // The other host ignores frames for a hardware address that is not its own.
                Fault::BlackHole | Fault::BlackHoleFrom(_) => {
                    format!("ip neighbour replace {other} dev rail{link} lladdr 02:00:00:00:00:00")
                }
                Fault::ResetBy(_) => format!("ss --kill --tcp --numeric dst {other}"),
            },
        );
    }

    /// All ranks must call this.
    pub fn repair(&self, fault: Fault, link: usize) {
        println!("repairing {fault:?} on link {link}");
        let other = address(link, 1 - self.host());
        self.apply(
            fault,
            &match fault {
                Fault::DownOn(_) => format!("ip link set rail{link} up"),
                Fault::BlackHole | Fault::BlackHoleFrom(_) => {
                    format!("ip neighbour delete {other} dev rail{link}")
                }
                Fault::ResetBy(_) => "true".to_owned(),
            },
        );
    }

    /// The first rank of each host that the fault concerns runs `script`.
    fn apply(&self, fault: Fault, script: &str) {
        let host = match fault {
            Fault::DownOn(host) | Fault::BlackHoleFrom(host) | Fault::ResetBy(host) => host,
            Fault::BlackHole => self.host(),
        };
        self.meet();
        if self.rank == host {
            shell(script);
        }
        self.meet();
    }
}
