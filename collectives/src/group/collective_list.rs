//! The collectives that have buffers, once for host memory and GPU memory alike.

/// Calls `$define` for each, with its two names, its parameters and its `Form`. The bound is that of host elements.
#[rustfmt::skip]
macro_rules! each_collective { ($define:ident) => {
    $define! {
        /// Replaces `data` on every rank with `op` over all ranks' `data`, element by element.
        ///
        /// All ranks get the same bits, and so does another run with the same inputs and layout. `f16` and `bf16`
        /// are accumulated in `f32`, and rounded once.
        fn allreduce / start_allreduce<T: Pod>(data; op) { Form::of(Allreduce) }
    }
    $define! {
        /// As [`allreduce`](Self::allreduce), into an `output` of the same length.
        fn allreduce_into / start_allreduce_into<T: Pod>(input, output; op) { Form::of(Allreduce) }
    }
    $define! {
        /// As [`allreduce`](Self::allreduce), but only the `data` of `root` changes.
        fn reduce / start_reduce<T: Pod>(data; op, root: u32) { Form::of(Reduce).at(root) }
    }
    $define! {
        /// As [`reduce`](Self::reduce). The other ranks' `output` is not used, and may be empty.
        fn reduce_into / start_reduce_into<T: Pod>(input, output; op, root: u32) { Form::of(Reduce).at(root) }
    }
    $define! {
        /// Replaces `data` on every rank with that of `root`.
        fn broadcast / start_broadcast<T: Element>(data, root: u32) { Form::of(Broadcast).at(root) }
    }
    $define! {
        /// `data` has one share for each rank, in their order. Every rank fills its own, and gets all the others.
        fn allgather / start_allgather<T: Element>(data) { Form::of(Allgather) }
    }
    $define! {
        /// Fills `output` with every rank's `input`, in their order.
        fn allgather_into / start_allgather_into<T: Element>(input, output) { Form::of(Allgather) }
    }
    $define! {
        /// As [`allgather`](Self::allgather). All ranks pass the same counts.
        fn allgatherv / start_allgatherv<'s, T: Element>(data, shares: impl Into<Shares<'s>>) {
            Form::of(Allgather).split(shares)
        }
    }
    $define! {
        /// As [`allgatherv`](Self::allgatherv), with the shares in `output`.
        fn allgatherv_into / start_allgatherv_into<'s, T: Element>(input, output, shares: impl Into<Shares<'s>>) {
            Form::of(Allgather).split(shares)
        }
    }
    $define! {
        /// `data` has one share for each rank. Replaces each rank's own with `op` over that share of all ranks.
        fn reduce_scatter / start_reduce_scatter<T: Pod>(data; op) { Form::of(ReduceScatter) }
    }
    $define! {
        /// As [`reduce_scatter`](Self::reduce_scatter), into an `output` of one share.
        fn reduce_scatter_into / start_reduce_scatter_into<T: Pod>(input, output; op) { Form::of(ReduceScatter) }
    }
    $define! {
        /// As [`reduce_scatter`](Self::reduce_scatter). All ranks pass the same counts.
        fn reduce_scatterv / start_reduce_scatterv<'s, T: Pod>(data, shares: impl Into<Shares<'s>>; op) {
            Form::of(ReduceScatter).split(shares)
        }
    }
    $define! {
        /// As [`reduce_scatterv`](Self::reduce_scatterv), into an `output` as long as this rank's share.
        fn reduce_scatterv_into / start_reduce_scatterv_into<'s, T: Pod>(input, output, shares: impl Into<Shares<'s>>; op) {
            Form::of(ReduceScatter).split(shares)
        }
    }
    $define! {
        /// `data` has one share for each rank. Each share is replaced with the one that its rank had for us.
        fn alltoall / start_alltoall<T: Element>(data) { Form::of(Alltoall) }
    }
    $define! {
        /// As [`alltoall`](Self::alltoall), into an `output` of the same length.
        fn alltoall_into / start_alltoall_into<T: Element>(input, output) { Form::of(Alltoall) }
    }
    $define! {
        /// Sends each rank its share of `input`, and receives its share of `output`. A rank that is sent another
        /// count than it expects gets a [`Mismatch`](ErrorKind::Mismatch).
        fn alltoallv_into / start_alltoallv_into<'s, T: Element>(
            input, output, sent: impl Into<Shares<'s>>, received: impl Into<Shares<'s>>
        ) { Form::of(Alltoall).split_both(sent, received) }
    }
    $define! {
        /// On `root`, as [`allgather`](Self::allgather). Elsewhere `data` is only the rank's own share.
        fn gather / start_gather<T: Element>(data, root: u32) { Form::of(Gather).at(root) }
    }
    $define! {
        /// Fills the `output` of `root` with every rank's `input`. Elsewhere it is not used, and may be empty.
        fn gather_into / start_gather_into<T: Element>(input, output, root: u32) { Form::of(Gather).at(root) }
    }
    $define! {
        /// As [`gather`](Self::gather). Only the `shares` of `root` are used.
        fn gatherv / start_gatherv<'s, T: Element>(data, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Gather).split(shares).at(root)
        }
    }
    $define! {
        /// As [`gather_into`](Self::gather_into). Only the `shares` of `root` are used.
        fn gatherv_into / start_gatherv_into<'s, T: Element>(input, output, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Gather).split(shares).at(root)
        }
    }
    $define! {
        /// On `root`, `data` has one share for each rank, and does not change. Elsewhere it receives that share.
        fn scatter / start_scatter<T: Element>(data, root: u32) { Form::of(Scatter).at(root) }
    }
    $define! {
        /// Fills `output` with this rank's share of the `input` of `root`. Elsewhere that is not used, and may be empty.
        fn scatter_into / start_scatter_into<T: Element>(input, output, root: u32) { Form::of(Scatter).at(root) }
    }
    $define! {
        /// As [`scatter`](Self::scatter). Only the `shares` of `root` are used.
        fn scatterv / start_scatterv<'s, T: Element>(data, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Scatter).split(shares).at(root)
        }
    }
    $define! {
        /// As [`scatter_into`](Self::scatter_into). Only the `shares` of `root` are used.
        fn scatterv_into / start_scatterv_into<'s, T: Element>(input, output, shares: impl Into<Shares<'s>>, root: u32) {
            Form::of(Scatter).split(shares).at(root)
        }
    }
    $define! {
        /// Moves the `data` of each rank `r` to `targets[r]`. A rank that is nobody's target gets zeros. All ranks
        /// pass the same list, in which no target comes twice.
        fn permute / start_permute<T: Element>(data, targets: &[Option<u32>]) { Form::of(Permute).to(targets) }
    }
    $define! {
        /// As [`permute`](Self::permute), into an `output` of the same length.
        fn permute_into / start_permute_into<T: Element>(input, output, targets: &[Option<u32>]) {
            Form::of(Permute).to(targets)
        }
    }
}}

pub(super) use each_collective;
