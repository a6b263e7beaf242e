//! Which method of a group makes a call.

use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use fishplate::{Buffer, Element, Group, Op, Operation, Reduce, Request, Result};

use super::layout::Layout;
use crate::common::data::Memory;

/// The middle of an allocation.
pub struct Part<T> {
    pub whole: Box<dyn DerefMut<Target = [T]> + Send>,
    pub range: Range<usize>,
    pub memory: Memory,
}

impl<T> Deref for Part<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.whole[self.range.clone()]
    }
}

impl<T> DerefMut for Part<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.whole[self.range.clone()]
    }
}

// SAFETY: the elements are those of a buffer in a box, and nothing changes the range while a request has it.
unsafe impl<T: Pod + Send + Sync> Buffer for Part<T> {
    type Item = T;
}

pub struct Buffers<P> {
    /// `None` in place.
    pub input: Option<P>,
    pub output: P,
}

pub enum Issued<'a, P> {
    Ended(Result<()>, Buffers<P>),
    Barrier(Request<'a, ()>, Buffers<P>),
    InPlace(Request<'a, P>),
    OutOfPlace(Request<'a, (P, P)>),
    /// This waits for a call on other buffers, and copies them back.
    Wrapped(Box<dyn FnOnce() -> (Result<()>, Buffers<P>) + 'a>),
}

impl<P> Issued<'_, P> {
    pub fn cancel(&self) {
        match self {
            Self::Ended(..) | Self::Wrapped(_) => {
                panic!("only a started call on these buffers can be cancelled")
            }
            Self::Barrier(request, _) => request.cancel(),
            Self::InPlace(request) => request.cancel(),
            Self::OutOfPlace(request) => request.cancel(),
        }
    }

    pub fn wait(self) -> (Result<()>, Buffers<P>) {
        match self {
            Self::Ended(result, buffers) => (result, buffers),
            Self::Wrapped(wait) => wait(),
            Self::Barrier(request, buffers) => (request.wait().0, buffers),
            Self::InPlace(request) => {
                let (result, output) = request.wait();
                (result, Buffers { input: None, output })
            }
            Self::OutOfPlace(request) => {
                let (result, (input, output)) = request.wait();
                (result, Buffers { input: Some(input), output })
            }
        }
    }
}

/// All that a call takes but its reduction.
pub struct Order<'b, G, P> {
    pub group: G,
    pub layout: &'b Layout,
    pub buffers: Buffers<P>,
    pub is_started: bool,
}

/// Calls the one of a method's forms that `$order` asks for.
macro_rules! issue {
    ($order:ident, in_place: $blocking:ident, $started:ident, ($($argument:expr),*)) => {
        if $order.is_started {
            Issued::InPlace($order.group.$started($order.buffers.output, $($argument),*))
        } else {
            let result = $order.group.$blocking(&mut $order.buffers.output, $($argument),*);
            Issued::Ended(result, $order.buffers)
        }
    };
    ($order:ident, into: $blocking:ident, $started:ident, ($($argument:expr),*)) => {
        if $order.is_started {
            let Buffers { input, output } = $order.buffers;
            Issued::OutOfPlace($order.group.$started(input.unwrap(), output, $($argument),*))
        } else {
            let (input, output) = ($order.buffers.input.as_ref().unwrap(), &mut $order.buffers.output);
            Issued::Ended($order.group.$blocking(input, output, $($argument),*), $order.buffers)
        }
    };
    ($order:ident, $blocking:ident $started:ident $blocking_into:ident $started_into:ident, $arguments:tt) => {
        if $order.buffers.input.is_none() {
            issue!($order, in_place: $blocking, $started, $arguments)
        } else {
            issue!($order, into: $blocking_into, $started_into, $arguments)
        }
    };
}

/// A group has the same methods for host buffers and on a stream.
#[rustfmt::skip]
macro_rules! issue_moving { ($order:ident) => {{
    let Layout { call, input, output, targets, .. } = $order.layout;
    let (root, sent, received) = (call.root, input.shares(), output.shares());
    match (call.form.operation, call.form.is_variable) {
        (Operation::Barrier, _) if $order.is_started => Issued::Barrier($order.group.start_barrier(), $order.buffers),
        (Operation::Barrier, _) => Issued::Ended($order.group.barrier(), $order.buffers),
        (Operation::Broadcast, _) => issue!($order, in_place: broadcast, start_broadcast, (root)),
        (Operation::Allgather, false) =>
            issue!($order, allgather start_allgather allgather_into start_allgather_into, ()),
        (Operation::Allgather, true) =>
            issue!($order, allgatherv start_allgatherv allgatherv_into start_allgatherv_into, (received)),
        (Operation::Alltoall, false) =>
            issue!($order, alltoall start_alltoall alltoall_into start_alltoall_into, ()),
        (Operation::Alltoall, true) =>
            issue!($order, into: alltoallv_into, start_alltoallv_into, (sent, received)),
        (Operation::Gather, false) =>
            issue!($order, gather start_gather gather_into start_gather_into, (root)),
        (Operation::Gather, true) =>
            issue!($order, gatherv start_gatherv gatherv_into start_gatherv_into, (received, root)),
        (Operation::Scatter, false) =>
            issue!($order, scatter start_scatter scatter_into start_scatter_into, (root)),
        (Operation::Scatter, true) =>
            issue!($order, scatterv start_scatterv scatterv_into start_scatterv_into, (sent, root)),
        (Operation::Permute, _) =>
            issue!($order, permute start_permute permute_into start_permute_into, (targets)),
        (operation, _) => panic!("{operation} needs a reduction"),
    }
}}}

#[rustfmt::skip]
macro_rules! issue_reducing { ($order:ident, $op:ident) => {{
    let Layout { call, input, .. } = $order.layout;
    match (call.form.operation, call.form.is_variable) {
        (Operation::Allreduce, _) =>
            issue!($order, allreduce start_allreduce allreduce_into start_allreduce_into, ($op)),
        (Operation::Reduce, _) =>
            issue!($order, reduce start_reduce reduce_into start_reduce_into, ($op, call.root)),
        (Operation::ReduceScatter, false) =>
            issue!($order, reduce_scatter start_reduce_scatter reduce_scatter_into start_reduce_scatter_into, ($op)),
        (Operation::ReduceScatter, true) => issue!(
            $order,
            reduce_scatterv start_reduce_scatterv reduce_scatterv_into start_reduce_scatterv_into,
            (input.shares(), $op)
        ),
        (operation, _) => panic!("{operation} takes no reduction"),
    }
}}}

pub(super) use {issue, issue_moving, issue_reducing};

pub fn moving<'a, T: Element>(
    mut order: Order<'_, &'a Group, Part<T>>,
    _: Op,
) -> Issued<'a, Part<T>> {
    issue_moving!(order)
}

pub fn reducing<'a, T: Pod + Send + Sync>(
    mut order: Order<'_, &'a Group, Part<T>>,
    op: impl Reduce<T>,
) -> Issued<'a, Part<T>> {
    issue_reducing!(order, op)
}
