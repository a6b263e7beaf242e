//! Forming a group.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use fishplate::{Error, Group, Joining, Rendezvous, Result, Settings, UniqueId};

use crate::argument::{required, text};
use crate::domain::{Home, OnDomain, fishplate_domain};
use crate::group::{GroupState, Held, fishplate_group};
use crate::handle::{Handle, Slot, end, handle, live, pinned};
use crate::settings::{fishplate_settings, translate};
use crate::status::{boundary, fishplate_status};

/// Names a group that is about to form, and carries its secret. Pass it to the ranks by a way that you trust.
#[repr(C)]
pub struct fishplate_unique_id {
    /// They may be copied freely.
    pub bytes: [u8; 128],
}

/// Which group to join, and as which rank. Exactly one of `id` and `root` is null.
#[repr(C)]
pub struct fishplate_rendezvous {
    /// The ranks meet where this was made.
    pub id: *const fishplate_unique_id,
    /// Rank 0 listens at this `host:port`, or leaves its address in this shared `/folder`. All ranks need the same
    /// secret and job.
    pub root: *const c_char,
    /// This process's number, from 0.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
}

/// A join under way.
pub struct fishplate_joining(Slot<OnDomain<Joining>>);
handle!(fishplate_joining(OnDomain<Joining>), "joining");

/// # Safety
/// The pointers in `rendezvous` must be null or valid.
unsafe fn prepare(
    domain: Option<&fishplate_domain>,
    rendezvous: Option<&fishplate_rendezvous>,
) -> Result<(Arc<Home>, Rendezvous)> {
    let rendezvous = match rendezvous {
        None => Rendezvous::from_env()?,
        Some(&fishplate_rendezvous { id, root, rank, size }) => {
            // SAFETY: passed on from the caller.
            match unsafe { (id.as_ref(), text(root, "root")?) } {
                (Some(id), None) => Rendezvous::by_id(UniqueId::from_bytes(&id.bytes)?, rank, size),
                (None, Some(root)) => Rendezvous::at_root(root, rank, size),
                _ => return Err(Error::invalid("a rendezvous needs either `id` or `root`")),
            }
        }
    };
    let home = match domain {
        None => Home::new(Settings::from_env()?)?,
        given => live(given)?.home.clone(),
    };
    Ok((home, rendezvous))
}

/// Joins where `rendezvous` says, once `adjust` has changed it.
///
/// # Safety
/// As for `prepare`.
pub(crate) unsafe fn join(
    domain: Option<&fishplate_domain>,
    rendezvous: Option<&fishplate_rendezvous>,
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
    adjust: impl FnOnce(Rendezvous) -> Rendezvous,
) -> Result<()> {
    fishplate_group::create_in(g, || {
        // SAFETY: passed on from the caller.
        let (home, rendezvous) = unsafe { prepare(domain, rendezvous) }?;
        Ok(GroupState::new(Held::Owned(Group::join_on(&home.domain, adjust(rendezvous))?), home))
    })
}

/// Writes an id for one group into the caller's `id`. This process need not be a rank, but must live until the
/// group has formed. `settings` is copied, and may be null. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_unique_id_create(
    settings: Option<&fishplate_settings>,
    id: Option<&mut MaybeUninit<fishplate_unique_id>>,
) -> fishplate_status {
    // SAFETY: passed on from the caller.
    unsafe { create_id(settings, id, UniqueId::with_settings) }
}

/// As `fishplate_unique_id_create`, for ranks that are all on this host. Neither this process nor they listen on an
/// outside address, unless the rails name an interface. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_unique_id_create_for_this_host(
    settings: Option<&fishplate_settings>,
    id: Option<&mut MaybeUninit<fishplate_unique_id>>,
) -> fishplate_status {
    // SAFETY: passed on from the caller.
    unsafe { create_id(settings, id, UniqueId::for_this_host) }
}

/// # Safety
/// As for `translate`.
unsafe fn create_id(
    settings: Option<&fishplate_settings>,
    id: Option<&mut MaybeUninit<fishplate_unique_id>>,
    make: fn(Settings) -> Result<UniqueId>,
) -> fishplate_status {
    boundary(|| {
        let id = required(id, "id")?;
        // SAFETY: passed on from the caller.
        let bytes = make(unsafe { translate(settings) }?)?.to_bytes();
        id.write(fishplate_unique_id { bytes });
        Ok(())
    })
}

/// Joins the group that the launcher's environment describes, on a domain of its own. Returns once all ranks
/// have come. The caller ends `g` with `fishplate_leave`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_join(
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    // SAFETY: there is no rendezvous to read.
    unsafe { fishplate_join_on(None, None, g) }
}

/// As `fishplate_join`, on a domain that other groups and comms may share. A null `domain` stands for a fresh one
/// and a null `rendezvous` for the environment's. `rendezvous` is copied. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_join_on(
    domain: Option<&fishplate_domain>,
    rendezvous: Option<&fishplate_rendezvous>,
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    // SAFETY: the caller's pointers are null or valid.
    boundary(|| unsafe { join(domain, rendezvous, g, |given| given) })
}

/// As `fishplate_join_on` at the environment's meeting place, but with other numbers, such as when each process of a
/// launcher is several ranks. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_join_renumbered(
    domain: Option<&fishplate_domain>,
    rank: u32,
    size: u32,
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    // SAFETY: there is no rendezvous to read.
    boundary(|| unsafe { join(domain, None, g, |launched| launched.renumbered(rank, size)) })
}

/// Starts a `fishplate_join_on`, which goes on by itself on a thread that may run the domain's callbacks. The
/// caller ends `joining` with `fishplate_joining_wait`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_start_join(
    domain: Option<&fishplate_domain>,
    rendezvous: Option<&fishplate_rendezvous>,
    joining: Option<&mut MaybeUninit<*mut fishplate_joining>>,
) -> fishplate_status {
    boundary(|| {
        fishplate_joining::create_in(joining, || {
            // SAFETY: the caller's pointers are null or valid.
            let (home, rendezvous) = unsafe { prepare(domain, rendezvous) }?;
            Ok(home.keep(Group::start_join(&home.domain, rendezvous)?))
        })
    })
}

/// Sets `ready` to whether `fishplate_joining_wait` would return at once. It consumes nothing. Any thread may
/// call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_joining_test(
    joining: Option<&fishplate_joining>,
    ready: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        let ready = required(ready, "ready")?;
        pinned(joining, |state| _ = ready.write(state.value.test()))
    })
}

/// Makes the join end as `FISHPLATE_CANCELLED`, unless it is done first. It must still be waited for. Any thread
/// may call it, even during that wait.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_joining_cancel(
    joining: Option<&fishplate_joining>,
) -> fishplate_status {
    boundary(|| pinned(joining, |state| state.value.cancel()))
}

/// Blocks until the join has ended, and ends `joining` whether it worked or not. The caller ends `g` with
/// `fishplate_leave`. Any one thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_joining_wait(
    joining: *mut fishplate_joining,
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    boundary(|| {
        fishplate_group::create_in(g, || {
            // `Joining::wait` consumes it, which would leave other threads nothing to cancel.
            // SAFETY: the pointer is null or a handle.
            while !live(unsafe { joining.as_ref() })?.value.test() {
                std::thread::sleep(Duration::from_millis(2));
            }
            // SAFETY: the other calls pin the handle.
            let joining = unsafe { end(joining) }?;
            Ok(GroupState::new(Held::Owned(joining.value.wait()?), joining.home))
        })
    })
}
