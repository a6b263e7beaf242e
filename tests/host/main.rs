//! Tests that need no RDMA device. Each runs real processes, joined by shared memory or loopback sockets.

mod arguments;
mod broadcast_plan;
mod cliques;
#[path = "../common/mod.rs"]
mod common;
mod confinement;
mod descriptors;
mod endurance;
mod extremes;
#[cfg(feature = "cuda")]
mod gpu;
mod harness;
mod kills;
mod mismatch;
mod objects;
mod rails;
mod recovery;
mod restarts;
mod short_cuts;
mod silent_host;
mod starting;
mod strangers;
mod strategies;
mod watch;

mod shm {
    crate::rail_tests!(Rail::Shm);
}

mod hosts {
    crate::collective_tests!(Rail::Hosts);
    crate::rail_tests! { @files Rail::Hosts, [],
        frugality: [operations_allocate_nothing_after_their_first_use,]
    }
}

mod tcp {
    crate::rail_tests!(Rail::Tcp);
}

mod tcp_without_uring {
    crate::rail_tests!(Rail::TcpWithoutUring);
}
