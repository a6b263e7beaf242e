//! The collectives of a group, in their typed forms.

use std::ops::DerefMut;

use bytemuck::Pod;
use fishplate_transport::raw::Span;
use fishplate_transport::{Buffer, Error, ErrorKind, Request, Result};

use super::Group;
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

    collective! {
        /// Replaces `data` on every rank with `op` over all ranks' `data`, element by element.
        ///
        /// All ranks get the same bits, and so does another run with the same inputs and layout. `f16` and `bf16`
        /// are accumulated in `f32`, and rounded once.
        fn allreduce / start_allreduce<T: Pod>(data; op) { Form::of(Allreduce) }
    }
    collective! {
        /// As [`allreduce`](Self::allreduce), into an `output` of the same length.
        fn allreduce_into / start_allreduce_into<T: Pod>(input, output; op) { Form::of(Allreduce) }
    }
    collective! {
        /// As [`allreduce`](Self::allreduce), but only the `data` of `root` changes.
        fn reduce / start_reduce<T: Pod>(data; op, root: u32) { Form::of(Reduce).at(root) }
    }
    collective! {
        /// As [`reduce`](Self::reduce). The other ranks' `output` is not used, and may be empty.
        fn reduce_into / start_reduce_into<T: Pod>(input, output; op, root: u32) { Form::of(Reduce).at(root) }
    }
    collective! {
        /// Replaces `data` on every rank with that of `root`.
        fn broadcast / start_broadcast<T: Element>(data, root: u32) { Form::of(Broadcast).at(root) }
    }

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

    collective! {
        /// `data` has one share for each rank, in their order. Every rank fills its own, and gets all the others.
        fn allgather / start_allgather<T: Element>(data) { Form::of(Allgather) }
    }
    collective! {
        /// Fills `output` with every rank's `input`, in their order.
        fn allgather_into / start_allgather_into<T: Element>(input, output) { Form::of(Allgather) }
    }
    collective! {
        /// As [`allgather`](Self::allgather). All ranks pass the same counts.
        fn allgatherv / start_allgatherv<'s, T: Element>(data, shares: impl Into<Shares<'s>>) {
            Form::of(Allgather).split(shares)
        }
    }
    collective! {
        /// As [`allgatherv`](Self::allgatherv), with the shares in `output`.
        fn allgatherv_into / start_allgatherv_into<'s, T: Element>(input, output, shares: impl Into<Shares<'s>>) {
            Form::of(Allgather).split(shares)
        }
    }
    collective! {
        /// `data` has one share for each rank. Replaces each rank's own with `op` over that share of all ranks.
        fn reduce_scatter / start_reduce_scatter<T: Pod>(data; op) { Form::of(ReduceScatter) }
    }
    collective! {
        /// As [`reduce_scatter`](Self::reduce_scatter), into an `output` of one share.
        fn reduce_scatter_into / start_reduce_scatter_into<T: Pod>(input, output; op) { Form::of(ReduceScatter) }
    }
    collective! {
        /// As [`reduce_scatter`](Self::reduce_scatter). All ranks pass the same counts.
        fn reduce_scatterv / start_reduce_scatterv<'s, T: Pod>(data, shares: impl Into<Shares<'s>>; op) {
            Form::of(ReduceScatter).split(shares)
        }
    }
    collective! {
        /// As [`reduce_scatterv`](Self::reduce_scatterv), into an `output` as long as this rank's share.
        fn reduce_scatterv_into / start_reduce_scatterv_into<'s, T: Pod>(input, output, shares: impl Into<Shares<'s>>; op) {
            Form::of(ReduceScatter).split(shares)
        }
    }
    collective! {
        /// `data` has one share for each rank. Each share is replaced with the one that its rank had for us.
        fn alltoall / start_alltoall<T: Element>(data) { Form::of(Alltoall) }
    }
    collective! {
        /// As [`alltoall`](Self::alltoall), into an `output` of the same length.
        fn alltoall_into / start_alltoall_into<T: Element>(input, output) { Form::of(Alltoall) }
    }
    collective! {
        /// Sends each rank its share of `input`, and receives its share of `output`. A rank that is sent another
        /// count than it expects gets a [`Mismatch`](ErrorKind::Mismatch).
        fn alltoallv_into / start_alltoallv_into<'s, T: Element>(
            input, output, sent: impl Into<Shares<'s>>, received: impl Into<Shares<'s>>
        ) { Form::of(Alltoall).split_both(sent, received) }
    }
    collective! {
        /// On `root`, as [`allgather`](Self::allgather). Elsewhere `data` is only the rank's own share.
        fn gather / start_gather<T: Element>(data, root: u32) { Form::of(Gather).at(root) }
    }
    collective! {
        /// Fills the `output` of `root` with every rank's `input`. Elsewhere it is not used, and may be empty.
        fn gather_into / start_gather_into<T: Element>(input, output, root: u32) { Form::of(Gather).at(root) }
    }
    collective! {
        /// As [`gather`](Self::gather). Only the `shares` of `root` are used.
        fn gatherv / start_gatherv<'s, T: Element>(data, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Gather).split(shares).at(root)
        }
    }
    collective! {
        /// As [`gather_into`](Self::gather_into). Only the `shares` of `root` are used.
        fn gatherv_into / start_gatherv_into<'s, T: Element>(input, output, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Gather).split(shares).at(root)
        }
    }
    collective! {
        /// On `root`, `data` has one share for each rank, and does not change. Elsewhere it receives that share.
        fn scatter / start_scatter<T: Element>(data, root: u32) { Form::of(Scatter).at(root) }
    }
    collective! {
        /// Fills `output` with this rank's share of the `input` of `root`. Elsewhere that is not used, and may be empty.
        fn scatter_into / start_scatter_into<T: Element>(input, output, root: u32) { Form::of(Scatter).at(root) }
    }
    collective! {
        /// As [`scatter`](Self::scatter). Only the `shares` of `root` are used.
        fn scatterv / start_scatterv<'s, T: Element>(data, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Scatter).split(shares).at(root)
        }
    }
    collective! {
        /// As [`scatter_into`](Self::scatter_into). Only the `shares` of `root` are used.
        fn scatterv_into / start_scatterv_into<'s, T: Element>(input, output, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Scatter).split(shares).at(root)
        }
    }
    collective! {
        /// Moves the `data` of each rank `r` to `targets[r]`. A rank that is nobody's target gets zeros. All ranks
        /// pass the same list, in which no target comes twice.
        fn permute / start_permute<T: Element>(data, targets: &[Option<u32>]) { Form::of(Permute).to(targets) }
    }
    collective! {
        /// As [`permute`](Self::permute), into an `output` of the same length.
        fn permute_into / start_permute_into<T: Element>(input, output, targets: &[Option<u32>]) {
            Form::of(Permute).to(targets)
        }
    }
}
