//! Checkpoints, and the calls that go with recovery.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null;

use fishplate::raw::lock;
use fishplate::{Checkpoint, ErrorKind, Group, RecoveryOptions};

use crate::argument::{list, required, required_text, write_name};
use crate::callback::{Context, succeeded};
use crate::domain::fishplate_domain;
use crate::group::{fishplate_group, group_of};
use crate::handle::live;
use crate::join::{fishplate_rendezvous, join};
use crate::status::{boundary, fishplate_status};

/// How a rank recovers.
#[repr(C)]
pub struct fishplate_recovery_options {
    /// How often this rank has been started again.
    pub attempt: u32,
    /// How many other ranks keep a copy of each local model. All ranks must have the same number.
    pub replicas: u32,
    /// How much the log of collectives may hold. Beyond that the job runs on, but cannot recover until its next
    /// checkpoint.
    pub log_bytes_max: usize,
}

/// Serialises a model, sets `global` and `global_bytes` to the result and returns 0. Any other value ends the job. The
/// bytes stay the caller's, and are copied once this has returned. It must not call fishplate or throw.
pub type fishplate_save = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        global: *mut *const c_void,
        global_bytes: *mut usize,
    ) -> c_int,
>;

/// Writes the defaults into the caller's `options`, changed by `FISHPLATE_ATTEMPT`, `FISHPLATE_REPLICAS` and
/// `FISHPLATE_REPLAY_MEMORY`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recovery_options_from_env(
    options: Option<&mut MaybeUninit<fishplate_recovery_options>>,
) -> fishplate_status {
    boundary(|| {
        let RecoveryOptions { attempt, replicas, log_bytes_max, .. } = RecoveryOptions::from_env()?;
        required(options, "options")?.write(fishplate_recovery_options {
            attempt,
            replicas,
            log_bytes_max,
        });
        Ok(())
    })
}

/// As `fishplate_join_on`, with recovery on whatever `FISHPLATE_RECOVER` says. The ranks must meet at a root.
/// `options` is copied. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_join_recovering(
    domain: Option<&fishplate_domain>,
    rendezvous: Option<&fishplate_rendezvous>,
    options: Option<&fishplate_recovery_options>,
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    boundary(|| {
        let (given, mut options) = (required(options, "options")?, RecoveryOptions::default());
        (options.attempt, options.replicas) = (given.attempt, given.replicas);
        options.log_bytes_max = given.log_bytes_max;
        // SAFETY: the caller's pointers are null or valid.
        unsafe { join(domain, rendezvous, g, |place| place.with_recovery(options)) }
    })
}

/// Gives the last checkpoint. Version 0 means a fresh start. A model that is empty or absent is null; any other is
/// aligned as by `malloc`, and is the group's until the next checkpoint has returned. Outputs that are not wanted may
/// be null.
///
/// Call it before the first checkpoint, at the same point among the collectives on all ranks. A restarted rank replays
/// the collectives before that point, and then those since the checkpoint.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_load_checkpoint(
    g: Option<&fishplate_group>,
    version: Option<&mut MaybeUninit<u64>>,
    global: Option<&mut MaybeUninit<*const c_void>>,
    global_bytes: Option<&mut MaybeUninit<usize>>,
    local: Option<&mut MaybeUninit<*const c_void>>,
    local_bytes: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        let g = live(g)?;
        let loaded = g.group.load_checkpoint()?;
        version.map(|version| version.write(loaded.as_ref().map_or(0, Checkpoint::version)));
        let models = loaded.as_ref().map(|it| [it.global(), it.local()]).unwrap_or_default();
        for (model, (at, bytes)) in
            models.into_iter().zip([(global, global_bytes), (local, local_bytes)])
        {
            at.map(|at| at.write(if model.is_empty() { null() } else { model.as_ptr().cast() }));
            bytes.map(|bytes| bytes.write(model.len()));
        }
        *lock(&g.resources.loaded) = loaded;
        Ok(())
    })
}

/// A blocking collective that keeps copies of the models in memory, adds 1 to the version and empties the log.
/// `global` must be the same on all ranks. `local` is this rank's own, and other ranks keep replicas of it. Either may
/// be null if it is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_checkpoint(
    g: Option<&fishplate_group>,
    global: *const c_void,
    global_bytes: usize,
    local: *const c_void,
    local_bytes: usize,
) -> fishplate_status {
    boundary(|| {
        let g = live(g)?;
        // SAFETY: the caller's models are that long.
        let (global, local) = unsafe {
            (
                list(global.cast(), global_bytes, "global")?,
                list(local.cast(), local_bytes, "local")?,
            )
        };
        g.group.checkpoint(global, local).map(|()| *lock(&g.resources.loaded) = None)
    })
}

/// As the collective `fishplate_checkpoint` with no local model, but `save` runs only if a restarted rank needs the
/// model. It does so at most once, on any thread, while a later collective, load or leave of this rank waits.
///
/// So the model may change only between the end of the last collective before the next checkpoint, and that
/// checkpoint. `context` may be null, and must last until that checkpoint or `fishplate_leave` has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_lazy_checkpoint(
    g: Option<&fishplate_group>,
    save: fishplate_save,
    context: *mut c_void,
) -> fishplate_status {
    boundary(|| {
        let (g, save, context) = (live(g)?, required(save, "save")?, Context::new(context));
        let copy = move || {
            let (mut at, mut bytes) = (null(), 0);
            // SAFETY: the caller keeps the function and its context usable, from any thread.
            let code = unsafe { save(context.get(), &raw mut at, &raw mut bytes) };
            succeeded(code, "`save`", ErrorKind::InvalidArgument)?;
            // SAFETY: the function has said that the model is that long.
            unsafe { list(at.cast(), bytes, "global") }.map(<[u8]>::to_vec)
        };
        g.group.lazy_checkpoint(copy).map(|()| *lock(&g.resources.loaded) = None)
    })
}

/// How many checkpoints the job has taken. It is 0 on a restarted rank that has yet to load, and if `g` is null or
/// stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_checkpoint_version(g: Option<&fishplate_group>) -> u64 {
    group_of(g).map_or(0, Group::version)
}

/// Whether recovery is on. It is false if `g` is null or stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recovers(g: Option<&fishplate_group>) -> bool {
    group_of(g).is_ok_and(Group::recovers)
}

/// Whether the next collective gets its result from the log, and does not read its input. It is false if `g` is null
/// or stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_is_replaying(g: Option<&fishplate_group>) -> bool {
    group_of(g).is_ok_and(Group::is_replaying)
}

/// Writes `line` to the tracker's standard output, or without a tracker to this process's. It is UTF-8, of at most
/// 64 KiB, and gets a newline unless it ends in one. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_print(
    g: Option<&fishplate_group>,
    line: *const c_char,
) -> fishplate_status {
    // SAFETY: the caller's text ends in a zero.
    boundary(|| group_of(g)?.print(unsafe { required_text(line, "line") }?))
}

/// Writes the name of this rank's host into the caller's `name`, which needs up to 65 bytes. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_host_name(
    g: Option<&fishplate_group>,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    // SAFETY: the caller has room for `capacity` bytes.
    boundary(|| unsafe { write_name(&group_of(g)?.host_name(), name, capacity) })
}
