//! How far a card is from a rank's cores or GPU.

use std::fmt;

use super::machine::{Core, Device};

/// What a card should be near to.
pub(super) enum Anchor<'a> {
    Cores(&'a [Core]),
    Gpu(&'a Device),
}

/// The least part of the host that holds both the card and the anchor. The nearest is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    /// Switches nest, so the bridges between the GPU and this one count.
    Switch {
        bridges: usize,
    },
    HostBridge,
    Node,
    Package,
    Host,
}

impl Anchor<'_> {
    pub fn distance_to(&self, card: &Device) -> Distance {
        let cores = match self {
            Self::Cores(cores) => *cores,
            Self::Gpu(gpu) => match gpu.bridges.iter().position(|it| card.bridges.contains(it)) {
                Some(bridges) if bridges + 1 < gpu.bridges.len() => {
                    return Distance::Switch { bridges };
                }
                Some(_) => return Distance::HostBridge,
                None => &gpu.cores,
            },
        };
        let have_same = |part: fn(&Core) -> usize| {
            cores.iter().any(|ours| card.cores.iter().any(|its| part(its) == part(ours)))
        };
        if have_same(|core| core.node) {
            Distance::Node
        } else if have_same(|core| core.package) {
            Distance::Package
        } else {
            Distance::Host
        }
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Switch { .. } => "same PCI switch",
            Self::HostBridge => "same host bridge",
            Self::Node => "same NUMA node",
            Self::Package => "same package",
            Self::Host => "another package",
        })
    }
}
