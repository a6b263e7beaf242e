//! What this user's groups on this host are doing.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use fishplate::{GroupStatus, RailStatus, RankState, RankStatus, Status};

use super::{Keeper, fishplate_report, publish};
use crate::status::fishplate_status;

/// What a rank is doing, in a word.
#[repr(C)]
pub enum fishplate_rank_state {
    /// It is in no collective, and none of its messages is stuck.
    FISHPLATE_STATE_COMPUTING,
    /// It is in a collective that moves.
    FISHPLATE_STATE_COMMUNICATING,
    /// Its operation makes no progress.
    FISHPLATE_STATE_WAITING,
    /// A collective has failed.
    FISHPLATE_STATE_FAILED,
    /// Its process exists but does not run, as when it has been stopped.
    FISHPLATE_STATE_NOT_ANSWERING,
    /// Its host does not answer.
    FISHPLATE_STATE_OUT_OF_REACH,
    /// Its process goes on without this group.
    FISHPLATE_STATE_LEFT,
    /// Its process has ended, or listens no more.
    FISHPLATE_STATE_GONE,
}

/// One rail of a rank.
#[repr(C)]
pub struct fishplate_rail_activity {
    /// As in `fishplate_counters`.
    pub name: *const c_char,
    /// How many ranks it reaches.
    pub peers: u32,
    /// How many it has reached before, and does not now.
    pub peers_down: u32,
    /// How often its work had to move.
    pub failovers: u64,
}

/// What a rank is doing in one group. Of a rank that gives no answer, only the first three are known.
#[repr(C)]
pub struct fishplate_rank_activity {
    /// The name of its host.
    pub host: *const c_char,
    /// Its process id there.
    pub process: u32,
    /// In a word.
    pub state: fishplate_rank_state,
    /// How many collectives it has begun.
    pub collectives: u64,
    /// The last of those, such as `allreduce(sum of 1000 f32)`, or null.
    pub last_collective: *const c_char,
    /// What it is in now, or null.
    pub operation: *const c_char,
    /// For how long that has made no progress, or 0 if only for a moment.
    pub stalled_seconds: f64,
    /// Up to eight of the ranks that it waits for directly.
    pub waits_for: *const u32,
    /// How many there are.
    pub waits_for_count: usize,
    /// Why its collectives have failed, or null.
    pub failure: *const c_char,
    /// What connects it to the group's other ranks.
    pub rails: *const fishplate_rail_activity,
    /// How many there are.
    pub rail_count: usize,
}

/// All ranks of a group, on whichever hosts.
#[repr(C)]
pub struct fishplate_group_activity {
    /// The same on all hosts, for as long as the group lives.
    pub id: u64,
    /// The `id` of the group that was joined: this one, or the one from which it stems by splitting or shrinking.
    pub origin: u64,
    /// By rank.
    pub ranks: *const fishplate_rank_activity,
    /// How many there are.
    pub rank_count: usize,
    /// Who holds up a collective that has stalled, in words, or null.
    pub obstacle: *const c_char,
}

/// The groups that have a rank on this host and belong to this user. An empty list is null.
#[repr(C)]
pub struct fishplate_activity {
    /// Each that was joined is followed by those that were made from it.
    pub groups: *const fishplate_group_activity,
    /// How many there are.
    pub group_count: usize,
    /// Processes here that have a group and do not answer, unless one of `groups` shows them.
    pub silent_processes: *const u32,
    /// How many there are.
    pub silent_process_count: usize,
}

fn state(state: RankState) -> fishplate_rank_state {
    use fishplate_rank_state::*;
    match state {
        RankState::Computing => FISHPLATE_STATE_COMPUTING,
        RankState::Communicating => FISHPLATE_STATE_COMMUNICATING,
        RankState::Failed => FISHPLATE_STATE_FAILED,
        RankState::NotAnswering => FISHPLATE_STATE_NOT_ANSWERING,
        RankState::OutOfReach => FISHPLATE_STATE_OUT_OF_REACH,
        RankState::Left => FISHPLATE_STATE_LEFT,
        RankState::Gone => FISHPLATE_STATE_GONE,
        _ => FISHPLATE_STATE_WAITING,
    }
}

fn rail(keeper: &mut Keeper, rail: &RailStatus) -> fishplate_rail_activity {
    let RailStatus { peers, peers_down, failovers, .. } = *rail;
    fishplate_rail_activity { name: keeper.text(&rail.name), peers, peers_down, failovers }
}

fn rank(keeper: &mut Keeper, rank: &RankStatus) -> fishplate_rank_activity {
    fishplate_rank_activity {
        host: keeper.text(&rank.host),
        process: rank.process,
        state: state(rank.state),
        collectives: rank.collectives,
        last_collective: keeper.text_if(rank.last_collective.as_ref()),
        operation: keeper.text_if(rank.operation.as_ref()),
        stalled_seconds: rank.stalled_for.unwrap_or_default().as_secs_f64(),
        waits_for: keeper.list(&rank.waits_for, |_, rank| *rank),
        waits_for_count: rank.waits_for.len(),
        failure: keeper.text_if(rank.failure.as_ref()),
        rails: keeper.list(&rank.rails, rail),
        rail_count: rank.rails.len(),
    }
}

fn group(keeper: &mut Keeper, group: &GroupStatus) -> fishplate_group_activity {
    fishplate_group_activity {
        id: group.id,
        origin: group.origin.unwrap_or(group.id),
        ranks: keeper.list(&group.ranks, rank),
        rank_count: group.ranks.len(),
        obstacle: keeper.text_if(group.obstacle.as_ref()),
    }
}

/// Asks the ranks, and fills `activity`, whose lists and texts last until the caller passes `report` to
/// `fishplate_report_destroy`. It takes milliseconds, or a few seconds if some rank does not answer. Any thread may
/// call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_report_activity(
    activity: Option<&mut MaybeUninit<fishplate_activity>>,
    report: Option<&mut MaybeUninit<*mut fishplate_report>>,
) -> fishplate_status {
    publish((activity, "activity"), report, |keeper| {
        let found = Status::of_this_host()?;
        Ok(fishplate_activity {
            groups: keeper.list(&found.groups, group),
            group_count: found.groups.len(),
            silent_processes: keeper.list(&found.silent_processes, |_, process| *process),
            silent_process_count: found.silent_processes.len(),
        })
    })
}
