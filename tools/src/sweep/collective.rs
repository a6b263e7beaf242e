//! The collectives that have a subcommand, and how nccl-tests counts each.

use fishplate::Operation;

#[derive(Clone, Copy)]
pub struct Collective {
    pub operation: Operation,
    pub command: &'static str,
    /// Its program in nccl-tests, if it has one, and then other spellings.
    pub aliases: &'static [&'static str],
    /// Completes "Measure and check".
    pub subject: &'static str,
}

impl Collective {
    pub const ALL: [Self; 10] = [
        Self::new(Operation::Barrier, "barrier", &[], "a barrier"),
        Self::new(
            Operation::Allreduce,
            "allreduce",
            &["all_reduce_perf", "all_reduce"],
            "a reduction to every rank",
        ),
        Self::new(Operation::Reduce, "reduce", &["reduce_perf"], "a reduction to one rank"),
        Self::new(
            Operation::Broadcast,
            "broadcast",
            &["broadcast_perf"],
            "a broadcast from one rank",
        ),
        Self::new(
            Operation::Allgather,
            "allgather",
            &["all_gather_perf", "all_gather"],
            "a gather to every rank",
        ),
        Self::new(
            Operation::ReduceScatter,
            "reduce-scatter",
            &["reduce_scatter_perf", "reduce_scatter"],
            "a reduction of which each rank gets a share",
        ),
        Self::new(
            Operation::Alltoall,
            "alltoall",
            &["alltoall_perf"],
            "an exchange between all pairs of ranks",
        ),
        Self::new(Operation::Gather, "gather", &["gather_perf"], "a gather to one rank"),
        Self::new(Operation::Scatter, "scatter", &["scatter_perf"], "a scatter from one rank"),
        Self::new(
            Operation::Permute,
            "permute",
            &["sendrecv_perf", "sendrecv"],
            "a shift round a ring of the ranks",
        ),
    ];

    const fn new(
        operation: Operation,
        command: &'static str,
        aliases: &'static [&'static str],
        subject: &'static str,
    ) -> Self {
        Self { operation, command, aliases, subject }
    }

    pub fn program(self) -> &'static str {
        self.aliases.first().unwrap_or(&self.command)
    }

    pub fn has_data(self) -> bool {
        self.operation != Operation::Barrier
    }

    pub fn reduces(self) -> bool {
        use Operation::*;
        matches!(self.operation, Allreduce | Reduce | ReduceScatter)
    }

    pub fn has_root(self) -> bool {
        use Operation::*;
        matches!(self.operation, Reduce | Broadcast | Gather | Scatter)
    }

    /// Whether its larger buffer holds a share for each rank.
    pub fn splits(self) -> bool {
        use Operation::*;
        matches!(self.operation, Allgather | ReduceScatter | Alltoall | Gather | Scatter)
    }

    /// The bytes that cross a rank's link, for each byte of the size.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks - 1) / f64::from(ranks);
        match self.operation {
            Operation::Allreduce => 2.0 * others,
            _ if self.splits() => others,
            _ => 1.0,
        }
    }
}
