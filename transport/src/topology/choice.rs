//! Which of a host's network cards a rank prefers.

use std::fmt;

use rustix::thread::{CpuSet, sched_getaffinity};

use super::machine::Device;
use super::nearness::{Anchor, Distance};
use super::{Machine, PciAddress, description_file, local_rank, machine_if, sysfs};
use crate::{Error, Result, Settings};

/// A card with a PCI link this many times as fast as a nearer one's is used too, so that a port for
/// management does not displace the fabric.
const MUCH_FASTER: f32 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CardKind {
    #[cfg_attr(not(feature = "verbs"), allow(dead_code))]
    Rdma,
    Interface,
}

/// A card as one rank sees it.
pub(crate) struct Card<'a> {
    /// Its place in the list that was given.
    pub index: usize,
    pub name: &'a str,
    /// Whether no card is known to serve better.
    pub is_near: bool,
    pub node: Option<usize>,
    distance: Option<Distance>,
}

/// Where a rank sits on its host.
pub(crate) struct Placement {
    pub(super) cores: Vec<usize>,
    pub(super) gpu: Option<PciAddress>,
    pub(super) local_rank: Option<u32>,
}

impl Placement {
    pub fn of_this_thread(settings: &Settings) -> Result<Self> {
        if let Some(gpu) = settings.gpu
            && description_file().is_none()
            && sysfs::lacks_device(gpu)
        {
            return Err(Error::invalid(format_args!(
                "the GPU {gpu} is no PCI device of this host"
            )));
        }
        // With no cores, all cards are equally far.
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let gpu = settings.gpu;
        #[cfg(feature = "cuda")]
        let gpu = gpu.or_else(crate::cuda::gpu_in_use);
        Ok(Self { cores, gpu, local_rank: settings.local_rank })
    }

    /// The cards of `names` in order of preference, so the near ones first.
    pub fn choose<'a>(&self, kind: CardKind, names: &[&'a str]) -> Vec<Card<'a>> {
        let addresses: Vec<_> = names.iter().map(|name| sysfs::address_of(kind, name)).collect();
        let machine = machine_if(|| match addresses.iter().flatten().count() {
            0 => false,
            // Its node is still wanted, for the queues.
            1 => kind == CardKind::Rdma && sysfs::has_several_nodes(),
            _ => self.gpu.is_some() || sysfs::has_several_nodes(),
        });
        self.choose_on(machine, names, &addresses)
    }

    pub(super) fn choose_on<'a>(
        &self,
        machine: Option<&Machine>,
        names: &[&'a str],
        addresses: &[Option<PciAddress>],
    ) -> Vec<Card<'a>> {
        let cores = machine.map(|machine| machine.cores_among(&self.cores)).unwrap_or_default();
        let anchor = self.gpu_of(machine).map_or(Anchor::Cores(&cores), Anchor::Gpu);
        let locate = |(name, address): (&&str, &Option<PciAddress>)| {
            let device = machine?.device_named(name).or_else(|| machine?.device_at((*address)?))?;
            Some((device, anchor.distance_to(device)))
        };
        let located: Vec<_> = names.iter().zip(addresses).map(locate).collect();
        let card = |(index, place): (usize, &Option<(&Device, Distance)>)| Card {
            index,
            name: names[index],
            is_near: place
                .is_none_or(|card| !located.iter().flatten().any(|&it| displaces(it, card))),
            node: place.and_then(|(device, _)| device.node()),
            distance: place.map(|(_, distance)| distance),
        };
        let mut cards: Vec<_> = located.iter().enumerate().map(card).collect();

        let grade = |card: &Card| (!card.is_near, card.distance.is_none(), card.distance);
        cards.sort_by_key(grade);
        let rank = self.local_rank.map_or_else(
            || {
                let mut physical: Vec<_> = cores.iter().map(|core| core.physical).collect();
                physical.dedup();
                local_rank::from_binding(if physical.is_empty() { &self.cores } else { &physical })
            },
            |rank| rank as usize,
        );
        for equals in cards.chunk_by_mut(|card, next| grade(card) == grade(next)) {
            equals.rotate_left(turn(rank, equals.len(), names.len() / equals.len()));
        }
        cards
    }

    fn gpu_of<'m>(&self, machine: Option<&'m Machine>) -> Option<&'m Device> {
        let address = self.gpu?;
        let gpu = machine?.device_at(address);
        if gpu.is_none() {
            tracing::warn!(
                "hwloc knows no GPU at {address}, so the rank's cores decide on its cards"
            );
        }
        gpu
    }
}

fn displaces(
    (rival, rivals_distance): (&Device, Distance),
    (card, distance): (&Device, Distance),
) -> bool {
    let speed = rival.gigabytes_per_second;
    rivals_distance < distance && (speed == 0.0 || card.gigabytes_per_second < MUCH_FASTER * speed)
}

/// Which of `cards` equal ones a rank puts first, on a host that has `places` such sets.
///
/// Some launchers fill one place after another. Others deal ranks out to the places, and then those of one
/// place would meet on a few cards, were not a card skipped each time that the pattern repeats.
fn turn(rank: usize, cards: usize, places: usize) -> usize {
    let period = (1..places).map(|times| times * cards).find(|ranks| ranks % places == 0);
    (rank + rank / period.unwrap_or(places * cards)) % cards
}

/// Such as "cores 0-3,32-35 and local rank 2".
impl fmt::Display for Placement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.cores.chunk_by(|core, next| core + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        match self.gpu {
            Some(gpu) => write!(out, "GPU {gpu}")?,
            None => write!(out, "cores {}", runs.collect::<Vec<_>>().join(","))?,
        }
        self.local_rank.map_or(Ok(()), |rank| write!(out, " and local rank {rank}"))
    }
}

/// Such as "mlx5_0 (near: same PCI switch, node 0)".
impl fmt::Display for Card<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(distance) = self.distance else {
            return write!(out, "{} (as near as any)", self.name);
        };
        let verdict = if self.is_near { "near" } else { "far" };
        let node = self.node.map(|node| format!(", node {node}")).unwrap_or_default();
        write!(out, "{} ({verdict}: {distance}{node})", self.name)
    }
}
