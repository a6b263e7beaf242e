//! Cliques, and the handles of their groups.

mod cache;

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::Arc;

use fishplate::{Clique, Error};

use crate::argument::{required, write_list};
use crate::domain::LentDomain;
use crate::group::{GroupState, Held, fishplate_group};
use crate::handle::{Handle, Slot, end, handle, live, pinned};
use crate::status::{boundary, fishplate_status};

/// One user's hold on a clique: this process's ranks among a list of devices.
pub struct fishplate_clique(Slot<Arc<SharedClique>>);
handle!(fishplate_clique(Arc<SharedClique>), "clique");

/// What all users of a clique share.
pub(crate) struct SharedClique {
    clique: Arc<Clique>,
    /// Dropped after `clique`, so that the groups leave before their buffers are freed.
    groups: LentGroups,
}

/// By ordinal.
struct LentGroups(BTreeMap<u32, &'static fishplate_group>);

impl SharedClique {
    fn new(clique: &Arc<Clique>, domains: &BTreeMap<u32, LentDomain>) -> Self {
        let groups = clique.groups().map(|(ordinal, _)| {
            let held = Held::InClique(clique.clone(), ordinal);
            (
                ordinal,
                fishplate_group::create(GroupState::new(held, domains[&ordinal].home.clone())),
            )
        });
        Self { clique: clique.clone(), groups: LentGroups(groups.collect()) }
    }
}

impl Drop for LentGroups {
    fn drop(&mut self) {
        // SAFETY: the handles are lent only for as long as the clique has a user.
        let states = self.0.values().filter_map(|g| unsafe { end(g.as_ptr()) }.ok());
        // The groups leave together, when the last of them lets go of the clique.
        let resources: Vec<_> = states.map(|state| state.resources).collect();
        drop(resources);
    }
}

/// Ends the handle, which no other thread may be using. The last user must have no request pending in the clique.
/// With it the groups leave, their handles end, and their `fishplate_alloc` buffers are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_clique_release(
    clique: *mut fishplate_clique,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(clique) }.map(drop))
}

/// Sets `g` to the group of the local device `ordinal`, which the clique must have. All users get the same handle. It
/// is the clique's: use it until you release that, and do not leave it. A collective needs every rank, so drive each
/// device's group from a thread of its own. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_clique_group(
    clique: Option<&fishplate_clique>,
    ordinal: u32,
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    boundary(|| {
        let group = live(clique)?.groups.0.get(&ordinal).ok_or_else(|| {
            Error::invalid(format_args!("the clique has no local device {ordinal}"))
        })?;
        required(g, "g")?.write(group.as_ptr());
        Ok(())
    })
}

/// Sets `count` to the number of this process's devices in the clique, and writes the ordinals of as many as fit into
/// the caller's `ordinals`, which may be null if `capacity` is 0. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_clique_ordinals(
    clique: Option<&fishplate_clique>,
    ordinals: *mut u32,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        let all = live(clique)?.groups.0.keys().copied();
        // SAFETY: the caller has room for `capacity` entries.
        unsafe { write_list(all, (ordinals, "ordinals"), capacity, count) }
    })
}

/// Sets `global_ids` and `size` to the clique's devices, by rank. The list is the clique's, and lasts until the caller
/// releases that. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_clique_ids(
    clique: Option<&fishplate_clique>,
    global_ids: Option<&mut MaybeUninit<*const u64>>,
    size: Option<&mut MaybeUninit<u32>>,
) -> fishplate_status {
    boundary(|| {
        let (ids, size) = (live(clique)?.clique.ids(), required(size, "size")?);
        required(global_ids, "global_ids")?.write(ids.as_ptr());
        size.write(ids.len() as u32);
        Ok(())
    })
}

/// The first `fishplate_failure` of its groups. The cache hands out and lists no clique that has one. Any thread may
/// call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_clique_failure(clique: Option<&fishplate_clique>) -> fishplate_status {
    boundary(|| live(clique)?.clique.failure().map_or(Ok(()), Err))
}

/// Aborts all its groups, for all its users, who must still release it. The next ask makes a new clique. Any thread
/// may call it, even while others are blocked in the groups or release the handle.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_clique_abort(clique: Option<&fishplate_clique>) -> fishplate_status {
    boundary(|| pinned(clique, |shared| shared.clique.abort()))
}
