//! What this host offers, and what keeps a faster way from being used.

mod devices;
pub(crate) mod hindrances;

use std::fmt;

pub use devices::{Gid, Gpu, NetworkInterface, RdmaPort};

use crate::cards::Cards;
use crate::{RailKind, Result, Settings};

/// What a domain with some settings would find on this host.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// let survey = Survey::of_network(&Settings::default())?;
/// for interface in survey.interfaces.iter().filter(|interface| interface.is_used) {
///     println!("{} has {:?}", interface.name, interface.addresses);
/// }
/// assert!(survey.rails.contains(&RailKind::Tcp));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The rails that may carry data.
    pub rails: Vec<RailKind>,
    /// Those that have an address.
    pub interfaces: Vec<NetworkInterface>,
    /// All that the kernel knows, usable or not.
    pub rdma_ports: Vec<RdmaPort>,
    /// NVIDIA's.
    pub gpus: Vec<Gpu>,
    /// On or off.
    pub fast_paths: Vec<FastPath>,
}

/// Something that makes transfers faster, and that they can do without.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FastPath {
    /// Such as `io_uring`.
    pub name: &'static str,
    /// What happens while it is off.
    pub fallback: &'static str,
    /// `None` if it is on.
    pub hindrance: Option<Hindrance>,
}

/// Why a fast path is off.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hindrance {
    /// What was observed.
    pub cause: String,
    /// What to change.
    pub cure: String,
}

impl Hindrance {
    fn new(cause: impl fmt::Display, cure: &str) -> Self {
        Self { cause: cause.to_string(), cure: cure.to_owned() }
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; to fix it, {}", self.cause, self.cure)
    }
}

impl Survey {
    /// Fails as [`Domain::new`](crate::Domain::new) does if a rail that was asked for is missing. It sends nothing.
    pub fn new(settings: &Settings) -> Result<Self> {
        let cards = Cards::open(settings)?;
        let network = Self::of_cards(settings, &cards)?;
        let gpus = devices::gpus(&network.interfaces, &network.rdma_ports);
        let mut fast_paths = hindrances::fast_paths(settings, &cards, &network.rdma_ports);
        fast_paths.extend((!gpus.is_empty()).then(|| hindrances::gpu_direct(&cards)));
        Ok(Self { gpus, fast_paths, ..network })
    }

    /// The same without GPUs and fast paths, so that it does not load CUDA's driver.
    pub fn of_network(settings: &Settings) -> Result<Self> {
        Self::of_cards(settings, &Cards::open(settings)?)
    }

    fn of_cards(settings: &Settings, cards: &Cards) -> Result<Self> {
        let (interfaces, rdma_ports) = (devices::interfaces(cards)?, devices::rdma_ports(cards));
        let rails = cards.usable_rails(settings).collect();
        Ok(Self { rails, interfaces, rdma_ports, gpus: Vec::new(), fast_paths: Vec::new() })
    }
}
