//! Groups that are made from another: subgroups, and the survivors of a failure.

use std::mem::MaybeUninit;

use fishplate::{Group, Result, ShrinkOptions};

use crate::argument::{duration, list, required};
use crate::group::{GroupState, Held, fishplate_group, group_of};
use crate::handle::{Handle, live};
use crate::status::{boundary, fishplate_status};

/// As `colour`, keeps this rank out of all the subgroups.
pub const FISHPLATE_NO_COLOUR: u32 = 0xffff_ffff;

fn derive(
    g: Option<&fishplate_group>,
    subgroup: Option<&mut MaybeUninit<*mut fishplate_group>>,
    make: impl FnOnce(&Group) -> Result<Option<Group>>,
) -> Result<()> {
    let (parent, subgroup) = (live(g)?, required(subgroup, "subgroup")?);
    subgroup.write(make(&parent.group)?.map_or(std::ptr::null_mut(), |group| {
        let home = parent.resources.domain.home.clone();
        fishplate_group::create(GroupState::new(Held::Owned(group), home)).as_ptr()
    }));
    Ok(())
}

/// A blocking collective that makes a group of the ranks of each colour, ordered by `key` and then by their rank in
/// `g`. With `FISHPLATE_NO_COLOUR`, `subgroup` is set to null.
///
/// The caller ends `subgroup` with `fishplate_leave`, before or after `g`. The two share a domain and its
/// connections, and either may be passed the other's `fishplate_alloc` buffers. But a buffer ends with the group
/// that it came from, so take one that must outlast that from `fishplate_domain_alloc`.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_split(
    g: Option<&fishplate_group>,
    colour: u32,
    key: i64,
    subgroup: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    let colour = (colour != FISHPLATE_NO_COLOUR).then_some(colour);
    boundary(|| derive(g, subgroup, |group| group.split(colour, key)))
}

/// As `fishplate_split`, for a group of the `size` listed ranks, whose positions are their new ranks. All ranks of
/// `g` call it, and may pass different lists that have no rank in common. One that is not in its own list gets null.
/// Members that disagree get `FISHPLATE_MISMATCH`. `ranks` is copied, and may be null if `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_subgroup(
    g: Option<&fishplate_group>,
    ranks: *const u32,
    size: u32,
    subgroup: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    boundary(|| {
        // SAFETY: the caller's list is that long.
        let ranks = unsafe { list(ranks, size as usize, "ranks") }?;
        derive(g, subgroup, |group| group.subgroup(ranks))
    })
}

/// What a shrink does about ranks that are not known to be dead, and do not call it. All zeroes are the defaults.
/// Such ranks are left out only if the rest are more than half of the old group, or half with rank 0.
#[repr(C)]
pub struct fishplate_shrink_options {
    /// Ranks to leave out without waiting. It is enough that one caller names them. It may be null if there are none.
    pub without: *const u32,
    /// How many ranks `without` has.
    pub without_count: u32,
    /// How long to wait for the others, or 0 for the domain's timeout.
    pub wait_seconds: f64,
    /// Go on however few have come. Set it on all ranks, and only if you know that the absent ones will not go on too.
    pub allows_minority: bool,
}

/// Makes a group of the ranks of `g` that are left, in their old order. Each of them calls it, once, whenever it has
/// seen an error. It blocks, and ends `g` as `fishplate_abort` does, which brings the others to their errors. `options`
/// may be null, and is copied.
///
/// All that succeed get the same members. A rank that dies during the call may be among them, and then `subgroup`
/// fails and can be shrunk in turn. A rank that the others have gone on without gets `FISHPLATE_REFUSED`. If too few
/// come, the status is `FISHPLATE_TIMED_OUT`. `fishplate_abort` on `g` from another thread ends the call.
///
/// The caller must still leave `g`. `subgroup` and the buffers of both are as after `fishplate_split`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_shrink(
    g: Option<&fishplate_group>,
    options: Option<&fishplate_shrink_options>,
    subgroup: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    boundary(|| {
        let mut chosen = ShrinkOptions::default();
        if let Some(options) = options {
            // SAFETY: the caller's list is that long.
            chosen.without =
                unsafe { list(options.without, options.without_count as usize, "without") }?
                    .to_vec();
            let wait = duration(options.wait_seconds, "wait_seconds")?;
            (chosen.wait, chosen.allows_minority) =
                ((options.wait_seconds > 0.0).then_some(wait), options.allows_minority);
        }
        derive(g, subgroup, |group| group.shrink_with(&chosen).map(Some))
    })
}

/// For each rank, its number in the group that `g` was shrunk or split from, or its own if `g` was joined. Null if `g`
/// is null or stale. The list is the group's, and ends with `fishplate_leave`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_parent_ranks(g: Option<&fishplate_group>) -> *const u32 {
    group_of(g).map_or(std::ptr::null(), |group| group.parent_ranks().as_ptr())
}
