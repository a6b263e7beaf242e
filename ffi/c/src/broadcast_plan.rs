//! The plan of a hierarchical broadcast.

use std::mem::MaybeUninit;

use fishplate::{BroadcastPlan, Error, Result, Subdivision};

use crate::argument::{list, required};
use crate::group::{fishplate_group, group_of};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::status::{boundary, fishplate_status};

/// Who receives a broadcast from whom. With several hosts, subdivision 0 has one leader of each, and subdivision
/// h + 1 has the ranks of host h. With one host there is one subdivision. A plan belongs to no group.
pub struct fishplate_broadcast_plan(Slot<BroadcastPlan>);
handle!(fishplate_broadcast_plan(BroadcastPlan), "plan");

/// The position of a rank that is not in a subdivision, and of the source's parent.
pub const FISHPLATE_NO_POSITION: u32 = 0xffff_ffff;

/// The most children of a position. Only the source has more than two.
pub const FISHPLATE_CHILDREN_MAX: usize = 4;

/// Ranks that pass the data down a binary tree.
#[repr(C)]
pub struct fishplate_subdivision {
    /// The rank at each position. The list is the plan's, and ends with it.
    pub ranks: *const u32,
    /// The number of positions.
    pub size: u32,
    /// The position that has the data first.
    pub source: u32,
}

/// A rank's place in a subdivision. One that is not in it has no position, no parent and no children.
#[repr(C)]
pub struct fishplate_tree_node {
    /// Its own position.
    pub position: u32,
    /// The position that it receives from.
    pub parent: u32,
    /// How many positions it sends to.
    pub child_count: u32,
    /// Those positions, in order.
    pub children: [u32; FISHPLATE_CHILDREN_MAX],
}

fn subdivision_at(plan: Option<&fishplate_broadcast_plan>, index: u32) -> Result<&Subdivision> {
    let all = live(plan)?.subdivisions();
    all.get(index as usize).ok_or_else(|| {
        Error::invalid(format_args!("there is no subdivision {index} in a plan of {}", all.len()))
    })
}

/// Makes the plan for `size` ranks, where rank r is on `hosts[r]`. The list is copied. The caller ends `plan` with
/// `fishplate_broadcast_plan_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_broadcast_plan_create(
    hosts: *const u32,
    size: u32,
    root: u32,
    plan: Option<&mut MaybeUninit<*mut fishplate_broadcast_plan>>,
) -> fishplate_status {
    boundary(|| {
        // SAFETY: the caller's list is that long.
        let hosts = unsafe { list(hosts, size as usize, "hosts") }?;
        fishplate_broadcast_plan::create_in(plan, || BroadcastPlan::new(hosts, root))
    })
}

/// As `fishplate_broadcast_plan_create`, for the group's ranks. It is not collective. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_group_broadcast_plan(
    g: Option<&fishplate_group>,
    root: u32,
    plan: Option<&mut MaybeUninit<*mut fishplate_broadcast_plan>>,
) -> fishplate_status {
    boundary(|| fishplate_broadcast_plan::create_in(plan, || group_of(g)?.broadcast_plan(root)))
}

/// Ends the handle, which no other thread may be using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_broadcast_plan_destroy(
    plan: *mut fishplate_broadcast_plan,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(plan) }.map(drop))
}

/// Sets `count` to the number of subdivisions. A rank goes through its own in order. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_broadcast_plan_count(
    plan: Option<&fishplate_broadcast_plan>,
    count: Option<&mut MaybeUninit<u32>>,
) -> fishplate_status {
    boundary(|| {
        required(count, "count")?.write(live(plan)?.subdivisions().len() as u32);
        Ok(())
    })
}

/// Describes the subdivision at `index`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_broadcast_plan_subdivision(
    plan: Option<&fishplate_broadcast_plan>,
    index: u32,
    subdivision: Option<&mut MaybeUninit<fishplate_subdivision>>,
) -> fishplate_status {
    boundary(|| {
        let found = subdivision_at(plan, index)?;
        required(subdivision, "subdivision")?.write(fishplate_subdivision {
            ranks: found.ranks().as_ptr(),
            size: found.ranks().len() as u32,
            source: found.source(),
        });
        Ok(())
    })
}

/// Describes the place of `rank` in the subdivision at `index`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_broadcast_plan_node(
    plan: Option<&fishplate_broadcast_plan>,
    index: u32,
    rank: u32,
    node: Option<&mut MaybeUninit<fishplate_tree_node>>,
) -> fishplate_status {
    boundary(|| {
        let subdivision = subdivision_at(plan, index)?;
        let position = subdivision.position_of(rank);
        let parent = position.and_then(|position| subdivision.parent(position));
        let node = required(node, "node")?.write(fishplate_tree_node {
            position: position.unwrap_or(FISHPLATE_NO_POSITION),
            parent: parent.unwrap_or(FISHPLATE_NO_POSITION),
            child_count: 0,
            children: [FISHPLATE_NO_POSITION; FISHPLATE_CHILDREN_MAX],
        });
        for child in position.into_iter().flat_map(|position| subdivision.children(position)) {
            node.children[node.child_count as usize] = child;
            node.child_count += 1;
        }
        Ok(())
    })
}
