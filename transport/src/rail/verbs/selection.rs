//! Choosing devices and their ports.

use std::fmt;
use std::sync::Arc;

use super::port::{Port, gid_rank};
use super::sys::{Context, DeviceList, ListedDevice};
use crate::wire::CARDS_MAX;
use crate::{Error, ErrorKind, Result, VerbsChoice};

/// The most reads that we let a queue pair have under way. Each takes room on the device.
const READS_MAX: i32 = 16;

/// An open device and the port to use.
pub(super) struct Selection {
    pub name: String,
    pub context: Arc<Context>,
    pub port: Port,
    pub completions_max: u32,
    pub reads_max: u8,
}

impl Selection {
    /// Equal for ports that could reach the same peers.
    fn kind(&self) -> impl PartialEq + use<> {
        (self.name.starts_with("rxe"), self.port.ethernet, gid_rank(&self.port.gid))
    }

    /// Lower is better: cards before Soft-RoCE, then by speed. The name makes all ranks agree on a
    /// tie.
    fn rank(&self) -> impl Ord + use<> {
        let speed = std::cmp::Reverse(self.port.megabits_per_second);
        (self.name.starts_with("rxe"), speed, gid_rank(&self.port.gid), self.name.clone())
    }
}

/// The best port that `choice` allows, and the others on the same kind of network.
pub(super) fn select(choice: &VerbsChoice) -> Result<Vec<Selection>> {
    let wanted = choice.device.as_deref();
    let unavailable = |why: &dyn fmt::Display| match wanted {
        Some(name) => {
            Error::new(ErrorKind::System, format_args!("cannot use RDMA device {name}: {why}"))
        }
        None => Error::new(ErrorKind::System, format_args!("cannot use RDMA: {why}")),
    };
    let list = DeviceList::new().map_err(|cause| match cause.raw_os_error() {
        Some(libc::EOPNOTSUPP) => unavailable(&"libibverbs.so.1 is not installed"),
        Some(libc::ENOSYS) => unavailable(&"this host has no RDMA device"),
        _ => Error::system("list the RDMA devices", cause),
    })?;
    let mut names: Vec<_> = list.iter().map(|device| device.name()).collect();
    names.sort();
    if names.is_empty() {
        return Err(unavailable(&"this host has no RDMA device that libibverbs has a driver for"));
    }
    if let Some(name) = wanted.filter(|wanted| !names.iter().any(|name| name == wanted)) {
        let names = names.join(", ");
        return Err(Error::invalid(format_args!(
            "there is no RDMA device {name}; available: {names}"
        )));
    }

    let (mut usable, mut reasons) = (Vec::new(), Vec::new());
    for device in list.iter().filter(|device| wanted.is_none_or(|name| name == device.name())) {
        for port in open_ports(&device, choice).unwrap_or_else(|reason| vec![Err(reason)]) {
            match port {
                Ok(port) => usable.push(port),
                Err(reason) => reasons.push(reason),
            }
        }
    }
    usable.sort_by_key(Selection::rank);
    let best = usable.first().ok_or_else(|| unavailable(&reasons.join("; ")))?.kind();
    Ok(usable.into_iter().filter(|other| other.kind() == best).take(CARDS_MAX).collect())
}

/// The ports of a device that `choice` allows. The errors say why it, or one of them, cannot be used.
fn open_ports(
    device: &ListedDevice<'_>,
    choice: &VerbsChoice,
) -> Result<Vec<Result<Selection, String>>, String> {
    let name = device.name();
    // EFA and usNIC have no reliable connections, and iWARP makes them only through rdma_cm.
    if !device.has_infiniband_transport() {
        return Err(format!("{name} is neither InfiniBand nor RoCE"));
    }
    let unopened = |cause| Error::system(format_args!("open {name}"), cause).to_string();
    let context = device.open().map_err(unopened)?;
    let attributes = context.attributes().map_err(unopened)?;
    let reads_max = attributes.max_qp_rd_atom.min(attributes.max_qp_init_rd_atom);
    let open = |number| {
        if number > attributes.phys_port_cnt {
            return Err(format!("{name} has no port {number}"));
        }
        let port = Port::query(&context, number, choice)
            .map_err(|why| format!("{name} port {number} {why}"))?;
        Ok(Selection {
            name: name.clone(),
            // Each port reads its own events, and so needs a context of its own.
            context: Arc::new(device.open().map_err(unopened)?),
            port,
            completions_max: attributes.max_cqe as u32,
            reads_max: reads_max.clamp(1, READS_MAX) as u8,
        })
    };
    Ok(choice.port.map_or(1..=attributes.phys_port_cnt, |port| port..=port).map(open).collect())
}
