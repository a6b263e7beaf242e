//! Subgroups.

use std::mem::MaybeUninit;

use fishplate::{Group, Result};

use crate::argument::{list, required};
use crate::group::{GroupState, Held, fishplate_group};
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
        let home = parent.belongings.domain.home.clone();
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
