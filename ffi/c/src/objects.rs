//! The reduction of serialised objects.

use std::ffi::{c_int, c_void};

use fishplate::ErrorKind;
use fishplate::raw::ObjectSlots;

use crate::argument::{list, required, span};
use crate::callback::{Context, succeeded};
use crate::group::{fishplate_group, group_of};
use crate::status::{boundary, fishplate_status};

/// A serialised object, in the caller's memory.
#[repr(C)]
pub struct fishplate_object {
    /// It has room for the reduction's `bytes_max`.
    pub data: *mut c_void,
    /// The object's length.
    pub bytes: usize,
}

/// Merges `other` into `object`, whose room is `bytes_max`, sets `object->bytes` to the new length, and returns 0. If
/// the result does not fit, it only sets the length. Any other return value says that an object makes no sense.
///
/// Neither object is aligned, both are lent for this call only, and `object->data` must not be changed. Objects are
/// merged in any order and grouping. It runs on whichever thread makes progress, and must not call fishplate or throw.
pub type fishplate_merge = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        object: *mut fishplate_object,
        bytes_max: usize,
        other: *const c_void,
        other_bytes: usize,
    ) -> c_int,
>;

/// A blocking collective that replaces each of the `count` objects with the merge of all ranks' objects at its place.
/// All ranks get the same bytes. After an error the objects are unchanged. `objects` may be null if `count` is 0.
/// `context` stays the caller's, and may be null.
///
/// If an object is longer than `bytes_max`, at the start or after a merge, or if `merge` fails, all ranks get
/// `FISHPLATE_INVALID_ARGUMENT` and the group stays usable. Ranks that state different limits get
/// `FISHPLATE_MISMATCH`. Each object travels at its largest size, and unlike other collectives this one allocates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allreduce_objects(
    g: Option<&fishplate_group>,
    objects: *mut fishplate_object,
    count: usize,
    bytes_max: usize,
    merge: fishplate_merge,
    context: *mut c_void,
) -> fishplate_status {
    boundary(|| {
        let (group, merge, context) =
            (group_of(g)?, required(merge, "merge")?, Context::new(context));
        // SAFETY: the caller's list is that long.
        let given = unsafe { list(objects, count, "objects") }?;
        let mut slots = ObjectSlots::new(group, count, bytes_max)?;
        for (index, object) in given.iter().enumerate() {
            span(object.data, bytes_max)?;
            // SAFETY: the caller's object is that long.
            slots.put(group.rank(), index, unsafe {
                list(object.data.cast(), object.bytes, "data")
            }?);
        }
        slots.allreduce(group, move |room, bytes, other| {
            let mut object = fishplate_object { data: room.as_mut_ptr().cast(), bytes };
            // SAFETY: the caller keeps the function and its context usable, from any thread.
            let code = unsafe {
                merge(
                    context.get(),
                    &raw mut object,
                    room.len(),
                    other.as_ptr().cast(),
                    other.len(),
                )
            };
            succeeded(code, "`merge`", ErrorKind::InvalidArgument).map(|()| object.bytes)
        })?;
        for (index, merged) in slots.objects().enumerate() {
            // SAFETY: the caller's list has this entry, whose room is the most that `merged` can be.
            unsafe {
                let object = &mut *objects.add(index);
                object.data.copy_from_nonoverlapping(merged.as_ptr().cast(), merged.len());
                object.bytes = merged.len();
            }
        }
        Ok(())
    })
}
