//! What ranks that have just joined an epoch do about what some of them lack. All work it out alike.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::{Error, ErrorKind, Result};

use super::placement::{owners_replicated_at, replicas_of};
use crate::join::names_of;
use crate::topology::Topology;

/// What each rank tells the others. All but the first field are 0 for one that holds nothing yet.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Standing {
    pub replicas: u64,
    pub flags: u64,
    pub version: u64,
    /// The number of the call that it waits in.
    pub next: u64,
    /// As in its journal.
    pub known: u64,
    pub log_bytes_max: u64,
}

impl Standing {
    /// It has a journal.
    pub const HAS_JOURNAL: u64 = 1;
    /// It waits in the next checkpoint.
    pub const IS_CHECKPOINTING: u64 = 1 << 1;
    /// Its checkpoint is lazy, and the model has moved on.
    pub const LACKS_GLOBAL: u64 = 1 << 2;
    /// Some rank has a local model in its checkpoint.
    pub const HAS_LOCALS: u64 = 1 << 3;
    pub const DROPPED_PREAMBLE: u64 = 1 << 4;
    pub const DROPPED_RECENT: u64 = 1 << 5;

    fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// Once the checkpoint that it waits in has ended.
    fn commit(&mut self) {
        self.flags &= Self::HAS_JOURNAL | Self::DROPPED_PREAMBLE;
        (self.version, self.next, self.known) = (self.version + 1, self.next + 1, self.next + 1);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Item {
    /// The log from this number on.
    LogIndex(u64),
    Global,
    /// With its owner.
    Local(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Parcel {
    pub from: u32,
    pub to: u32,
    pub item: Item,
}

pub(super) struct Plan {
    /// A rank that has the version before ends its checkpoint.
    pub version: u64,
    pub has_locals: bool,
    /// The first call that some rank has yet to end. Logged collectives from there on that are not shared run again.
    pub earliest: u64,
    pub parcels: Vec<Parcel>,
}

impl Plan {
    pub fn new(mut standings: Vec<Standing>, topology: &Topology) -> Result<Self> {
        let replicas = agreed_replicas(&standings)?;
        let (survivors, newcomers): (Vec<u32>, Vec<u32>) = (0..topology.size())
            .partition(|rank| standings[*rank as usize].has(Standing::HAS_JOURNAL));
        let mut version = standings.iter().map(|it| it.version).max().unwrap_or(0);
        let has_locals =
            standings.iter().any(|it| it.version == version && it.has(Standing::HAS_LOCALS));
        let is_past_saving = |rank: &u32| {
            let standing = &standings[*rank as usize];
            standing.version == version
                && standing.has(Standing::LACKS_GLOBAL)
                && standing.has(Standing::IS_CHECKPOINTING)
        };
        // After a lazy checkpoint comes none with local models, so this one needs nothing from the dead.
        if !survivors.is_empty() && survivors.iter().all(is_past_saving) {
            version += 1;
        }
        for &rank in &survivors {
            catch_up(rank, &mut standings[rank as usize], version)?;
        }
        let earliest = standings.iter().map(|it| it.next).min().unwrap_or(0);
        let mut plan = Self { version, has_locals, earliest, parcels: Vec::new() };
        if survivors.is_empty() {
            return Ok(plan);
        }

        let is_level = |it: &Standing| it.has(Standing::HAS_JOURNAL) && it.known == earliest;
        if !standings.iter().all(is_level) {
            (0..).zip(&standings).try_for_each(check_log)?;
        }

        plan.hand_over_logs(&standings, &survivors);
        if version > 0 {
            plan.hand_over_global(&standings, &survivors, &newcomers)?;
        }
        if has_locals {
            plan.hand_over_locals(topology, replicas, &survivors, &newcomers)?;
        }
        Ok(plan)
    }

    /// From the ranks that know most, to all that know less.
    fn hand_over_logs(&mut self, standings: &[Standing], survivors: &[u32]) {
        let known = standings.iter().map(|it| it.known).max().unwrap_or(0);
        let mut donors = survivors.to_vec();
        donors.retain(|rank| standings[*rank as usize].known == known);
        for (to, standing) in (0..).zip(standings) {
            if standing.known < known || !standing.has(Standing::HAS_JOURNAL) {
                let from = donors[to as usize % donors.len()];
                self.parcels.push(Parcel { from, to, item: Item::LogIndex(standing.known) });
            }
        }
    }

    fn hand_over_global(
        &mut self,
        standings: &[Standing],
        survivors: &[u32],
        newcomers: &[u32],
    ) -> Result<()> {
        let savers =
            survivors.iter().filter(|rank| !standings[**rank as usize].has(Standing::LACKS_GLOBAL));
        let mut savers = savers.cycle();
        for &to in newcomers {
            let Some(&from) = savers.next() else {
                let version = self.version;
                return Err(lost(format_args!(
                    "the model of lazy checkpoint {version} was given up while collectives were under way"
                )));
            };
            self.parcels.push(Parcel { from, to, item: Item::Global });
        }
        Ok(())
    }

    /// A newcomer gets its own model, and those that it keeps a replica of.
    fn hand_over_locals(
        &mut self,
        topology: &Topology,
        replicas: u32,
        survivors: &[u32],
        newcomers: &[u32],
    ) -> Result<()> {
        for &to in newcomers {
            for owner in owners_replicated_at(topology, to, replicas).chain([to]) {
                let holders = || [owner].into_iter().chain(replicas_of(topology, owner, replicas));
                let Some(from) = holders().find(|rank| survivors.binary_search(rank).is_ok())
                else {
                    let names = names_of(Vec::from_iter(holders()).iter());
                    return Err(lost(format_args!(
                        "the local model of rank {owner} is lost with all its replicas: {names} died \
                         together (FISHPLATE_REPLICAS is {replicas})"
                    )));
                };
                self.parcels.push(Parcel { from, to, item: Item::Local(owner) });
            }
        }
        Ok(())
    }
}

fn agreed_replicas(standings: &[Standing]) -> Result<u32> {
    let first = standings[0].replicas;
    match standings.iter().position(|it| it.replicas != first) {
        None => Ok(first as u32),
        Some(rank) => Err(Error::new(
            ErrorKind::Mismatch,
            format_args!(
                "FISHPLATE_REPLICAS is {first} on rank 0, and {} on rank {rank}",
                standings[rank].replicas
            ),
        )),
    }
}

/// A checkpoint ends on a rank only once all have what they need of it. So those that are behind can end it too.
fn catch_up(rank: u32, standing: &mut Standing, version: u64) -> Result<()> {
    if standing.version < version && standing.has(Standing::IS_CHECKPOINTING) {
        standing.commit();
    }
    if standing.version != version {
        let message =
            format!("rank {rank} has checkpoint {}, and another {version}", standing.version);
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    Ok(())
}

fn check_log((rank, standing): (u32, &Standing)) -> Result<()> {
    let when = match standing.has(Standing::DROPPED_PREAMBLE) {
        true => "before its first load of a checkpoint",
        false if standing.has(Standing::DROPPED_RECENT) => "since the last checkpoint",
        false => return Ok(()),
    };
    Err(lost(format_args!(
        "the log of rank {rank} has outgrown its limit of {} bytes (FISHPLATE_REPLAY_MEMORY) {when}",
        standing.log_bytes_max
    )))
}

pub(super) fn lost(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PeerFailed, format_args!("the job cannot recover: {why}"))
}
