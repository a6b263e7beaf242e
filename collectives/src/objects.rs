//! Reducing objects that travel as bytes.
//!
//! Each object lies in a slot of a fixed size: a length, and then its bytes. A slot may hold the text of an
//! error instead, which wins every merge. So all ranks hear of a bad object, and the group stays usable.
//!
//! The slots are reduced to rank 0 and then broadcast. An allreduce would repeat merges on several ranks, and
//! they would disagree if merging or saving involves chance, as the order of a hash map does.

use std::fmt::Display;

use fishplate_transport::{Error, ErrorKind, Result};

use crate::raw::{Arguments, Combiner, Items};
use crate::{Group, Op, Operation};

const LENGTH_BYTES: usize = size_of::<u64>();
/// Set in the length of an error's text.
const IS_ERROR: u64 = 1 << 63;
/// Lets an error's text fit, however small the objects are.
const SPARE_BYTES: usize = 184;
const BYTES_MAX_LIMIT: usize = 1 << 29;
const ROOT: u32 = 0;

/// An object that [`Group::allreduce_objects`] can reduce.
///
/// `load`, `merge` and `save` may run on whichever thread makes progress, which may be the library's own, and
/// must not call the library. A panic there fails the collective as [`ErrorKind::Reducer`].
///
/// On each of two ranks:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # on_ranks(2, |group| {
/// struct Longest(Vec<u8>);
///
/// impl Mergeable for Longest {
///     fn save(&self, bytes: &mut Vec<u8>) {
///         bytes.extend(&self.0);
///     }
///     fn load(bytes: &[u8]) -> Result<Self> {
///         Ok(Self(bytes.to_vec()))
///     }
///     fn merge(&mut self, other: Self) {
///         if other.0.len() > self.0.len() {
///             *self = other;
///         }
///     }
/// }
///
/// let mut word = Longest(["rail", "fishplate"][group.rank() as usize].into());
/// group.allreduce_object(&mut word, 100)?;
/// assert_eq!(word.0, b"fishplate");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub trait Mergeable: Sized + 'static {
    /// Appends the object to `bytes`, which is empty.
    fn save(&self, bytes: &mut Vec<u8>);

    /// The object that [`save`](Self::save) made these from. They have no alignment.
    fn load(bytes: &[u8]) -> Result<Self>;

    /// Takes `other` in. Objects are merged in any order and grouping.
    fn merge(&mut self, other: Self);
}

impl Group {
    /// [`allreduce_objects`](Self::allreduce_objects) for one object.
    pub fn allreduce_object<T: Mergeable>(&self, object: &mut T, bytes_max: usize) -> Result<()> {
        self.allreduce_objects(std::slice::from_mut(object), bytes_max)
    }

    /// Replaces each of `objects` with the merge of all ranks' objects at its place. All ranks load it from the
    /// same bytes.
    ///
    /// No object may save to more than `bytes_max`, at the start or after a merge. If one does, or fails to
    /// load, all ranks get [`ErrorKind::InvalidArgument`] with its size and the limit. If their limits or
    /// counts differ, all get [`ErrorKind::Mismatch`]. Either leaves the group usable, and no error changes
    /// `objects`.
    ///
    /// `bytes_max` is at most 512 MiB. Each object takes up that limit and 192 bytes more, in memory and on the
    /// wire. Unlike other collectives, this allocates on every call.
    pub fn allreduce_objects<T: Mergeable>(
        &self,
        objects: &mut [T],
        bytes_max: usize,
    ) -> Result<()> {
        let mut slots = ObjectSlots::new(self, objects.len(), bytes_max)?;
        for (index, object) in objects.iter().enumerate() {
            slots.put(self.rank(), index, &saved(object));
        }
        slots.allreduce(self, |room, bytes, other| {
            let mut merged: T = load(&room[..bytes], room.len())?;
            merged.merge(load(other, room.len())?);
            let merged = saved(&merged);
            if let Some(place) = room.get_mut(..merged.len()) {
                place.copy_from_slice(&merged);
            }
            Ok(merged.len())
        })?;
        let results = slots
            .objects()
            .enumerate()
            .map(|(index, bytes)| load(bytes, bytes_max).map_err(|cause| in_object(index, cause)));
        objects.swap_with_slice(&mut results.collect::<Result<Vec<T>>>()?);
        Ok(())
    }
}

fn saved(object: &impl Mergeable) -> Vec<u8> {
    let mut bytes = Vec::new();
    object.save(&mut bytes);
    bytes
}

fn load<T: Mergeable>(bytes: &[u8], bytes_max: usize) -> Result<T> {
    T::load(bytes).map_err(|cause| {
        Error::invalid(format_args!(
            "cannot load {} bytes (the limit is {bytes_max}): {cause}",
            bytes.len()
        ))
    })
}

fn in_object(index: usize, cause: impl Display) -> Error {
    Error::invalid(format_args!("object {index}: {cause}"))
}

/// Serialised objects on their way through [`Group::allreduce_objects`], for language bindings.
pub struct ObjectSlots {
    slots: Vec<u8>,
    slot_bytes: usize,
}

impl ObjectSlots {
    /// `count` empty objects, each of which may grow to `bytes_max`. If there is no memory for them, `group` is aborted.
    pub fn new(group: &Group, count: usize, bytes_max: usize) -> Result<Self> {
        if bytes_max > BYTES_MAX_LIMIT {
            return Err(Error::invalid(format_args!(
                "an object may have up to {BYTES_MAX_LIMIT} bytes, not {bytes_max}"
            )));
        }
        let slot_bytes = LENGTH_BYTES + bytes_max + SPARE_BYTES;
        let mut slots = Vec::new();
        let total = slot_bytes.saturating_mul(count);
        slots.try_reserve_exact(total).map_err(|_| {
            // The others are about to wait for us.
            group.abort();
            let message =
                format!("there is no memory for {count} objects of up to {bytes_max} bytes");
            Error::new(ErrorKind::System, message)
        })?;
        slots.resize(total, 0);
        Ok(Self { slots, slot_bytes })
    }

    /// Sets the object at `index`, which is less than the count. If it is too large,
    /// [`allreduce`](Self::allreduce) says so on all ranks, naming `own_rank`.
    pub fn put(&mut self, own_rank: u32, index: usize, object: &[u8]) {
        let mut slot = Slot(&mut self.slots[index * self.slot_bytes..][..self.slot_bytes]);
        if let Some(place) = slot.room().get_mut(..object.len()) {
            place.copy_from_slice(object);
        }
        slot.set_length(object.len(), format_args!("on rank {own_rank} it"));
    }

    /// Reduces the objects over `group`.
    ///
    /// `merge(room, bytes, other)` merges `other` into the object in the first `bytes` of `room`, which is
    /// `bytes_max` long. It returns the result's length, even if that did not fit.
    pub fn allreduce(
        &mut self,
        group: &Group,
        merge: impl Fn(&mut [u8], usize, &[u8]) -> Result<usize> + Send + Sync + 'static,
    ) -> Result<()> {
        let slot_bytes = self.slot_bytes;
        let combiner = Combiner::new(slot_bytes, 1, move |ours: &mut [u8], theirs: &[u8]| {
            for (ours, theirs) in ours.chunks_mut(slot_bytes).zip(theirs.chunks(slot_bytes)) {
                Slot(ours).merge(theirs, &merge);
            }
            Ok(())
        })?;
        let (at, count) = (self.slots.as_mut_ptr(), self.slots.len() / slot_bytes);
        check_agreement(group, count, bytes_max(slot_bytes))?;
        let reduce = Arguments::new(Operation::Reduce, at, at, count, Items::Combined(&combiner));
        // SAFETY: the slots are `count` elements, and their borrow outlasts the call.
        unsafe { group.run_raw(&Arguments { root: ROOT, ..reduce }) }?;
        group.broadcast(&mut self.slots, ROOT)?;
        let mut slots = self.slots.chunks(slot_bytes).enumerate();
        slots.try_for_each(|(index, slot)| match contents(slot) {
            Ok(_) => Ok(()),
            Err(text) => Err(in_object(index, String::from_utf8_lossy(text))),
        })
    }

    /// The objects, once [`allreduce`](Self::allreduce) has succeeded. None is longer than `bytes_max`.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.slots.chunks(self.slot_bytes).map(|slot| contents(slot).unwrap_or_default())
    }
}

/// The collectives' own check would know only the slots' size, and would end the group.
fn check_agreement(group: &Group, count: usize, bytes_max: usize) -> Result<()> {
    let mut extremes = [count, bytes_max].map(|value| [!(value as u64), value as u64]);
    group.allreduce(extremes.as_flattened_mut(), Op::Max)?;
    for (what, [least, most]) in ["numbers of objects", "size limits"].into_iter().zip(extremes) {
        if !least != most {
            let message = format!("the ranks state different {what}, from {} to {most}", !least);
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
    }
    Ok(())
}

fn bytes_max(slot_bytes: usize) -> usize {
    slot_bytes - LENGTH_BYTES - SPARE_BYTES
}

/// A slot's object, or the text of its error. The slot may have come from a peer.
fn contents(slot: &[u8]) -> Result<&[u8], &[u8]> {
    let (length, body) = slot.split_at(LENGTH_BYTES);
    let length: u64 = bytemuck::pod_read_unaligned(length);
    match body.get(..(length & !IS_ERROR) as usize) {
        Some(text) if length & IS_ERROR != 0 => Err(text),
        Some(object) if object.len() <= bytes_max(slot.len()) => Ok(object),
        _ => Err(b"it arrived with a length that is over the limit"),
    }
}

struct Slot<'a>(&'a mut [u8]);

impl Slot<'_> {
    fn room(&mut self) -> &mut [u8] {
        let bytes_max = bytes_max(self.0.len());
        &mut self.0[LENGTH_BYTES..][..bytes_max]
    }

    /// Says how long the object in the room is. `subject` names it, should that be too long.
    fn set_length(&mut self, bytes: usize, subject: impl Display) {
        let limit = self.room().len();
        if bytes > limit {
            let text = format!("{subject} has {bytes} bytes, but the limit is {limit}");
            return self.set_error(text.as_bytes());
        }
        self.0[..LENGTH_BYTES].copy_from_slice(&(bytes as u64).to_ne_bytes());
    }

    fn set_error(&mut self, text: &[u8]) {
        let (length, body) = self.0.split_at_mut(LENGTH_BYTES);
        let kept = text.len().min(body.len());
        body[..kept].copy_from_slice(&text[..kept]);
        length.copy_from_slice(&(kept as u64 | IS_ERROR).to_ne_bytes());
    }

    fn merge(&mut self, theirs: &[u8], merge: impl Fn(&mut [u8], usize, &[u8]) -> Result<usize>) {
        let Ok(bytes) = contents(self.0).map(<[u8]>::len) else { return };
        match contents(theirs).map(|other| merge(self.room(), bytes, other)) {
            Ok(Ok(merged)) => self.set_length(merged, "after a merge it"),
            Ok(Err(error)) => self.set_error(error.to_string().as_bytes()),
            Err(text) => self.set_error(text),
        }
    }
}
