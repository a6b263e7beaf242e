//! What two ends tell each other before they connect.

use std::net::Ipv6Addr;

use bytemuck::{Pod, Zeroable};
use rdma_mummy_sys::{ibv_ah_attr, ibv_gid, ibv_global_route};

use super::geometry::Geometry;
use super::port::Port;
use super::sys::Route;
use crate::VerbsChoice;
use crate::rail::Limits;
use crate::wire::BODY_BYTES_MAX;

/// Queue pair and packet numbers have 24 bits.
const NUMBER_MAX: u32 = (1 << 24) - 1;
/// Frames wait behind a write, so even a device that takes more gets pieces of this size.
const WRITE_BYTES_MAX: u32 = 64 << 20;
/// Seven tries of 0.54 s ride out congestion, and find a dead path in about 4 s.
const TIMEOUT_EXPONENT: u8 = 17;
/// Soft-RoCE takes 7 to mean forever.
const RETRIES: u8 = 6;

/// One end of a link.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Offer {
    gid: [u8; 16],
    queue_pair: u32,
    first_packet: u32,
    payload_bytes_max: u32,
    write_bytes_max: u32,
    lid: u16,
    mtu: u8,
    pub(super) credits: u8,
    ethernet: u8,
    roce_v2: u8,
    needs_global_header: u8,
    /// How many reads may be under way, in either direction.
    reads_max: u8,
}

const _: () = assert!(size_of::<Offer>() <= 64);

impl Offer {
    pub(super) fn new(port: &Port, geometry: &Geometry, queue_pair: u32, reads_max: u8) -> Self {
        // Queue pair numbers are reused, and late packets of an earlier link must not fit this one.
        let random: u32 = crate::trust::random().unwrap_or(0);
        Self {
            gid: port.gid.address.octets(),
            queue_pair,
            first_packet: random & NUMBER_MAX,
            payload_bytes_max: geometry.payload_bytes as u32,
            write_bytes_max: port.message_bytes_max.min(WRITE_BYTES_MAX),
            lid: port.lid,
            mtu: port.mtu,
            credits: geometry.credits,
            ethernet: port.ethernet.into(),
            roce_v2: port.gid.roce_v2.into(),
            needs_global_header: port.needs_global_header.into(),
            reads_max,
        }
    }

    /// Whether `theirs` is well-formed and on our kind of network.
    pub(super) fn check(&self, theirs: &Self) -> Result<(), String> {
        let well_formed = theirs.queue_pair <= NUMBER_MAX
            && theirs.first_packet <= NUMBER_MAX
            && theirs.payload_bytes_max as usize >= BODY_BYTES_MAX
            && theirs.write_bytes_max != 0
            && (1..=5).contains(&theirs.mtu)
            && theirs.credits != 0;
        if !well_formed {
            return Err("the peer's queue pair has impossible parameters".into());
        }
        match (self.network(), theirs.network()) {
            (ours, theirs) if ours == theirs => Ok(()),
            (ours, theirs) => Err(format!("this side uses {ours} and the peer {theirs}")),
        }
    }

    fn network(&self) -> &'static str {
        match (self.ethernet, self.roce_v2, Ipv6Addr::from(self.gid).to_ipv4_mapped()) {
            (0, ..) => "InfiniBand",
            (_, 0, _) => "RoCE v1",
            (.., Some(_)) => "RoCE v2 over IPv4",
            (.., None) => "RoCE v2 over IPv6",
        }
    }

    /// The address, for messages.
    pub(super) fn address(&self) -> String {
        match self.ethernet {
            0 => format!("LID {}", self.lid),
            _ => Ipv6Addr::from(self.gid).to_canonical().to_string(),
        }
    }

    /// The same on both sides.
    pub(super) fn limits(&self, theirs: &Self) -> Limits {
        let payload_bytes = self.payload_bytes_max.min(theirs.payload_bytes_max) as usize;
        Limits {
            eager_bytes_max: payload_bytes,
            data_bytes_max: payload_bytes,
            direct_bytes_max: self.write_bytes_max.min(theirs.write_bytes_max) as usize,
            head_bytes: 0,
        }
    }

    pub(super) fn route(&self, theirs: &Self, port: &Port, choice: &VerbsChoice) -> Route {
        let other_subnet = self.gid[..8] != theirs.gid[..8];
        let global = port.needs_global_header || theirs.needs_global_header != 0 || other_subnet;
        let address = ibv_ah_attr {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: theirs.gid },
                flow_label: 0,
                sgid_index: port.gid.index,
                hop_limit: u8::MAX,
                traffic_class: choice.traffic_class,
            },
            dlid: theirs.lid,
            sl: choice.service_level,
            src_path_bits: 0,
            static_rate: 0,
            is_global: global.into(),
            port_num: port.number,
        };
        Route {
            address,
            mtu: self.mtu.min(theirs.mtu).into(),
            remote_number: theirs.queue_pair,
            remote_first_packet: theirs.first_packet,
            first_packet: self.first_packet,
            timeout_exponent: TIMEOUT_EXPONENT,
            retries: RETRIES,
            reads_max: self.reads_max.min(theirs.reads_max).max(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offer_that_cannot_work_is_refused() {
        let ours = Offer {
            payload_bytes_max: 8192,
            write_bytes_max: 1 << 20,
            mtu: 5,
            credits: 64,
            ..Offer::zeroed()
        };
        assert_eq!(ours.check(&ours), Ok(()));
        for theirs in [
            Offer { queue_pair: 1 << 24, ..ours },
            Offer { first_packet: 1 << 24, ..ours },
            Offer { payload_bytes_max: 31, ..ours },
            Offer { write_bytes_max: 0, ..ours },
            Offer { mtu: 6, ..ours },
            Offer { credits: 0, ..ours },
            Offer { ethernet: 1, ..ours },
        ] {
            assert!(ours.check(&theirs).is_err(), "{theirs:?}");
        }
    }
}
