//! One call of a collective, and the library's method that makes it.

use fishplate::{Element, Group, Op, Operation, Result};

use super::{Collective, Shape};

/// The arguments of a collective, besides its buffers.
pub struct Call<'a> {
    pub group: &'a Group,
    pub collective: Collective,
    /// These two have a value even where they mean nothing.
    pub op: Op,
    pub root: u32,
    pub is_variable: bool,
}

impl Call<'_> {
    pub fn can_be_in_place(&self) -> bool {
        !(self.is_variable && self.collective.operation == Operation::Alltoall)
    }
}

/// What carries out a call. Tests have one that gets it wrong.
pub trait Implementation {
    fn run<T: Element>(call: &Call, shape: &Shape, input: &[T], output: &mut [T]) -> Result<()>;

    fn run_in_place<T: Element>(call: &Call, shape: &Shape, data: &mut [T]) -> Result<()>;
}

/// A group has the same methods for host buffers and on a stream. A broadcast's data must be in its output.
macro_rules! out_of_place {
    ($group:ident, $call:ident, $shape:ident, $input:ident, $output:ident) => {{
        use fishplate::Operation;
        let (op, root) = ($call.op, $call.root);
        let (sent, received) = (&$shape.sent_shares, &$shape.received_shares);
        match ($call.collective.operation, $call.is_variable) {
            (Operation::Barrier, _) => $group.barrier(),
            (Operation::Allreduce, _) => $group.allreduce_into($input, $output, op),
            (Operation::Reduce, _) => $group.reduce_into($input, $output, op, root),
            (Operation::Broadcast, _) => $group.broadcast($output, root),
            (Operation::Allgather, false) => $group.allgather_into($input, $output),
            (Operation::Allgather, true) => $group.allgatherv_into($input, $output, received),
            (Operation::ReduceScatter, false) => $group.reduce_scatter_into($input, $output, op),
            (Operation::ReduceScatter, true) => {
                $group.reduce_scatterv_into($input, $output, sent, op)
            }
            (Operation::Alltoall, false) => $group.alltoall_into($input, $output),
            (Operation::Alltoall, true) => $group.alltoallv_into($input, $output, sent, received),
            (Operation::Gather, false) => $group.gather_into($input, $output, root),
            (Operation::Gather, true) => $group.gatherv_into($input, $output, received, root),
            (Operation::Scatter, false) => $group.scatter_into($input, $output, root),
            (Operation::Scatter, true) => $group.scatterv_into($input, $output, sent, root),
            (Operation::Permute, _) => $group.permute_into($input, $output, &$shape.targets),
        }
    }};
}

/// The same, in place.
macro_rules! in_place {
    ($group:ident, $call:ident, $shape:ident, $data:ident) => {{
        use fishplate::Operation;
        let (op, root) = ($call.op, $call.root);
        let (sent, received) = (&$shape.sent_shares, &$shape.received_shares);
        match ($call.collective.operation, $call.is_variable) {
            (Operation::Barrier, _) => $group.barrier(),
            (Operation::Allreduce, _) => $group.allreduce($data, op),
            (Operation::Reduce, _) => $group.reduce($data, op, root),
            (Operation::Broadcast, _) => $group.broadcast($data, root),
            (Operation::Allgather, false) => $group.allgather($data),
            (Operation::Allgather, true) => $group.allgatherv($data, received),
            (Operation::ReduceScatter, false) => $group.reduce_scatter($data, op),
            (Operation::ReduceScatter, true) => $group.reduce_scatterv($data, sent, op),
            (Operation::Alltoall, _) => $group.alltoall($data),
            (Operation::Gather, false) => $group.gather($data, root),
            (Operation::Gather, true) => $group.gatherv($data, received, root),
            (Operation::Scatter, false) => $group.scatter($data, root),
            (Operation::Scatter, true) => $group.scatterv($data, sent, root),
            (Operation::Permute, _) => $group.permute($data, &$shape.targets),
        }
    }};
}

#[cfg(feature = "cuda")]
pub(super) use {in_place, out_of_place};

pub struct Library;

impl Implementation for Library {
    fn run<T: Element>(call: &Call, shape: &Shape, input: &[T], output: &mut [T]) -> Result<()> {
        let group = call.group;
        if call.collective.operation == Operation::Broadcast {
            // As in NCCL, the root's output gets the data too. Elsewhere there is no input.
            output[..input.len()].copy_from_slice(input);
        }
        out_of_place!(group, call, shape, input, output)
    }

    fn run_in_place<T: Element>(call: &Call, shape: &Shape, data: &mut [T]) -> Result<()> {
        let group = call.group;
        in_place!(group, call, shape, data)
    }
}
