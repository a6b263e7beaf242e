//! The collectives of a group, in their typed forms.

use std::ops::DerefMut;

use bytemuck::Pod;
use fishplate_transport::raw::Span;
use fishplate_transport::{Buffer, Error, ErrorKind, Request, Result};

use super::Group;
use super::collective_list::each_collective;
use super::slices::{Form, Slices};
use crate::call::{Arguments, Items, Operation::*, Shares};
use crate::{DataType, Element, Reduce};

macro_rules! items {
    ($element:ty) => {
        Items::Moved(<$element as Element>::TYPE)
    };
    ($element:ty, $op:ident) => {
        $op.items()
    };
}

/// Defines a collective that blocks and its `start_` form, in place on `data` or from `input` to `output`. The
/// bound is the elements', and the braces hold the `Form`.
macro_rules! collective {
    ($(#[$doc:meta])* fn $name:ident / $start:ident <$($life:lifetime,)? T: $bound:ident>
        (data $(, $before:ident: $before_type:ty)* $(; $op:ident $(, $after:ident: $after_type:ty)*)?) $form:block
    ) => {
        $(#[$doc])*
        #[inline]
        pub fn $name<$($life,)? T: $bound>(
            &self, data: &mut [T] $(, $before: $before_type)* $(, $op: impl Reduce<T> $(, $after: $after_type)*)?
        ) -> Result<()> {
            // SAFETY: the borrow outlasts the call.
            unsafe { self.run_on($form, items!(T $(, $op)?), Slices::InPlace(Span::of_mut(data))) }
        }

        #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        pub fn $start<$($life,)? B: Buffer<Item: $bound> + DerefMut>(
            &self, mut data: B $(, $before: $before_type)* $(, $op: impl Reduce<B::Item> $(, $after: $after_type)*)?
        ) -> Request<'_, B> {
            let slices = Slices::InPlace(Span::of_mut(&mut data));
            // SAFETY: the collective uses only `data`.
            unsafe { self.start_on($form, items!(B::Item $(, $op)?), slices, data) }
        }
    };
    ($(#[$doc:meta])* fn $name:ident / $start:ident <$($life:lifetime,)? T: $bound:ident>
        (input, output $(, $before:ident: $before_type:ty)* $(; $op:ident $(, $after:ident: $after_type:ty)*)?) $form:block
    ) => {
        $(#[$doc])*
        #[inline]
        pub fn $name<$($life,)? T: $bound>(
            &self, input: &[T], output: &mut [T] $(, $before: $before_type)*
            $(, $op: impl Reduce<T> $(, $after: $after_type)*)?
        ) -> Result<()> {
            let slices = Slices::Apart { input: Span::of(input), output: Span::of_mut(output) };
            // SAFETY: the borrows outlast the call.
            unsafe { self.run_on($form, items!(T $(, $op)?), slices) }
        }

        #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        pub fn $start<$($life,)? I: Buffer<Item: $bound>, O: Buffer<Item = I::Item> + DerefMut>(
            &self, input: I, mut output: O $(, $before: $before_type)*
            $(, $op: impl Reduce<I::Item> $(, $after: $after_type)*)?
        ) -> Request<'_, (I, O)> {
            let slices = Slices::Apart { input: Span::of(&input), output: Span::of_mut(&mut output) };
            // SAFETY: the collective uses only these two.
            unsafe { self.start_on($form, items!(I::Item $(, $op)?), slices, (input, output)) }
        }
    };
}

/// Collectives. Each works in place, or as its `_into` form from an input to an output. The `v` forms take
/// [`Shares`] of any lengths, and the others split a buffer evenly.
///
/// One that has a root, or permutes, may end on a sender before the receivers have begun. If they fail,
/// the first call that the sender makes after hearing of it fails too.
impl Group {
    /// Returns once every rank has entered the barrier.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: it has no buffers.
        unsafe { self.run_raw(&Arguments::barrier()) }
    }

    /// Starts [`barrier`](Self::barrier).
    pub fn start_barrier(&self) -> Request<'_, ()> {
        // SAFETY: it has no buffers.
        unsafe {
            self.start_on(
                Form::of(Barrier),
                Items::Moved(DataType::U8),
                Slices::InPlace(Span::EMPTY),
                (),
            )
        }
    }

    each_collective!(collective);

    /// As [`broadcast`](Self::broadcast), where only `root` knows the length. It counts as two collectives.
    pub fn broadcast_vec<T: Element>(&self, data: &mut Vec<T>, root: u32) -> Result<()> {
        let mut len = [data.len() as u64];
        self.broadcast(&mut len, root)?;
        let len = len[0] as usize;
        if data.try_reserve_exact(len.saturating_sub(data.len())).is_err() {
            // The others are about to wait for us.
            self.abort();
            let message = format!("cannot allocate the {len} elements that rank {root} broadcasts");
            return Err(Error::new(ErrorKind::System, message));
        }
        data.resize(len, T::zeroed());
        self.broadcast(data, root)
    }
}
