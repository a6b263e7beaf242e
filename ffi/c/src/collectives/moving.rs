//! Collectives that move equal shares.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::Operation;
use fishplate::raw::Arguments;

use super::{arguments, run_or_start};
use crate::element::{fishplate_type, moved};
use crate::group::{caller_of, fishplate_group};
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

/// A collective that copies the root's `data` to every other rank's. With recovery, a restarted root whose `data`
/// differs gets back what it sent before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_broadcast(
    g: Option<&fishplate_group>,
    data: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Broadcast, data, data, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &Arguments { root, ..call }, request) }
    })
}

/// A collective that sets share r of `out` on every rank to rank r's `in`. In place, `in` is this rank's share of
/// `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allgather(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Allgather, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &call, request) }
    })
}

/// A collective that copies share s of rank r's `in` to share r of rank s's `out`. In place, `in` is `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_alltoall(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Alltoall, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &call, request) }
    })
}

/// A collective that sets share r of the root's `out` to rank r's `in`. Elsewhere `out` is ignored, and may be null.
/// In place, the root's `in` is its share of `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_gather(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Gather, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &Arguments { root, ..call }, request) }
    })
}

/// A collective that sets rank r's `out` to share r of the root's `in`. Elsewhere `in` is ignored, and may be null.
/// In place, the root's `out` is its share of `in`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_scatter(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Scatter, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &Arguments { root, ..call }, request) }
    })
}
