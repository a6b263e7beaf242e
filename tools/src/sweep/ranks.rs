//! The ranks that one process stands for, their GPUs, and the groups that they join.

use anyhow::{Context, Result};
use fishplate::{Domain, Group, Op, Rendezvous};

use super::Sweep;
use super::setup::Member;
use super::variables::Variables;
#[cfg(feature = "cuda")]
use crate::bench::Gpu;
use crate::bench::GpuChoice;
use crate::host;

pub struct UnjoinedRank {
    domain: Domain,
    rendezvous: Rendezvous,
    colour: Option<u32>,
    memory: BufferPlace,
}

/// Where a rank's buffers lie.
#[derive(Default)]
pub struct BufferPlace {
    #[cfg(feature = "cuda")]
    pub gpu: Option<Gpu>,
    /// Why that is the host, though a GPU would have been taken.
    pub lack_of_gpu: Option<String>,
}

pub struct Rank {
    /// All ranks of the job.
    pub world: Group,
    part: Option<Group>,
    colour: u32,
    pub memory: BufferPlace,
}

impl UnjoinedRank {
    /// All are made before any joins, since one that failed later would leave the others waiting.
    pub fn all(sweep: &Sweep, variables: &Variables, process: Rendezvous) -> Result<Vec<Self>> {
        let count = sweep.ranks_here() as u32;
        let make = |index| {
            let mut settings = sweep.options.settings()?;
            let local_rank = settings.local_rank.unwrap_or(0).saturating_mul(count);
            let local_rank = local_rank.saturating_add(index);
            if count > 1 {
                settings.local_rank = Some(local_rank);
            }
            let choice = sweep.options.common.use_cuda;
            let first_gpu = match choice {
                Some(GpuChoice::Numbered(first)) => Some(first),
                _ => variables.first_gpu,
            };
            // Where -g has become processes, each is still one of its ranks.
            let place = if sweep.is_whole_job() { local_rank } else { index };
            let numbered = first_gpu.map(|first| GpuChoice::Numbered(first.saturating_add(place)));
            let gpu = numbered.unwrap_or(GpuChoice::ByLocalRank);
            // The domain prefers the cards near the GPU that was opened last.
            let memory = match (choice, sweep.prefers_gpu) {
                (Some(_), _) => BufferPlace::on(gpu, local_rank)?,
                (None, true) => match lack_of_gpu() {
                    None => BufferPlace::on(gpu, local_rank)?,
                    lack_of_gpu => BufferPlace {
                        #[cfg(feature = "cuda")]
                        gpu: None,
                        lack_of_gpu,
                    },
                },
                (None, false) => BufferPlace::default(),
            };
            let (rank, size) = (process.rank() * count + index, process.size() * count);
            Ok(Self {
                domain: Domain::new(settings)?,
                rendezvous: process.clone().renumbered(rank, size),
                colour: variables.split.map(|split| split.colour(process.rank())),
                memory,
            })
        };
        (0..count).map(make).collect()
    }

    pub fn join(self) -> Result<Rank> {
        let world = Group::join_on(&self.domain, self.rendezvous)?;
        let part = self.colour.map(|colour| world.split(colour, 0)).transpose()?.flatten();
        Ok(Rank { world, part, colour: self.colour.unwrap_or(0), memory: self.memory })
    }
}

#[cfg(feature = "cuda")]
impl BufferPlace {
    fn on(choice: GpuChoice, local_rank: u32) -> Result<Self> {
        Ok(Self { gpu: Some(Gpu::open(choice, Some(local_rank))?), lack_of_gpu: None })
    }

    /// Its number and its PCI address.
    fn gpu_names(&self) -> Result<Option<(u32, String)>> {
        let Some(Gpu { ordinal, .. }) = self.gpu else { return Ok(None) };
        let address = fishplate::cuda::Context::primary(ordinal)?.pci_address()?;
        Ok(Some((ordinal, address.to_string())))
    }
}

#[cfg(not(feature = "cuda"))]
impl BufferPlace {
    fn on(_: GpuChoice, _: u32) -> Result<Self> {
        anyhow::bail!("this build has no CUDA")
    }

    fn gpu_names(&self) -> Result<Option<(u32, String)>> {
        Ok(None)
    }
}

fn lack_of_gpu() -> Option<String> {
    #[cfg(feature = "cuda")]
    return match fishplate::cuda::device_count() {
        Ok(count) => (count == 0).then(|| "the driver finds none".to_owned()),
        Err(cause) => Some(cause.to_string()),
    };
    #[cfg(not(feature = "cuda"))]
    Some("this build has no CUDA".to_owned())
}

impl Rank {
    /// The ranks with which it runs the collective.
    pub fn group(&self) -> &Group {
        self.part.as_ref().unwrap_or(&self.world)
    }

    pub fn smallest_group_size(&self) -> Result<u32> {
        let mut size = [self.group().size()];
        self.world.allreduce(&mut size, Op::Min)?;
        Ok(size[0])
    }

    /// Who takes part. Only rank 0 hears of the others.
    pub fn members(&self) -> Result<Vec<Member>> {
        const TAG: u64 = 0;
        const TEXT_BYTES: usize = 1024;
        let world = &self.world;
        let (gpu, gpu_pci_address) = self.memory.gpu_names()?.unzip();
        let (rank, group, pid, host) =
            (world.rank(), self.colour, std::process::id(), host::name());
        let own = Member { rank, group, pid, host, gpu, gpu_pci_address, rail: None };
        let mut text = serde_json::to_vec(&own)?;
        text.resize(TEXT_BYTES, b' ');
        let mut texts = text.repeat(if rank == 0 { world.size() as usize } else { 1 });
        // Messages connect rank 0 to all, which shows each rail. With recovery they are refused.
        if world.recovers() {
            world.gather(&mut texts, 0)?;
        } else if rank != 0 {
            world.send(&text, 0, TAG)?;
        }
        let mut members = vec![own];
        for (rank, text) in (0..).zip(texts.chunks_mut(TEXT_BYTES)).skip(1) {
            if !world.recovers() {
                world.recv(text, rank, TAG)?;
            }
            let member = serde_json::from_slice(text)
                .with_context(|| format!("rank {rank} runs another command or version"))?;
            members.push(Member { rail: world.rail_to(rank), ..member });
        }
        Ok(members)
    }
}

#[cfg(test)]
impl From<Group> for Rank {
    fn from(world: Group) -> Self {
        Self { world, part: None, colour: 0, memory: BufferPlace::default() }
    }
}
