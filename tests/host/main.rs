//! Tests that need no RDMA device. Each runs real processes, joined by shared memory or loopback sockets.

#[path = "../common/mod.rs"]
mod common;
mod confinement;
mod extremes;
mod fork;
mod harness;
mod mismatch;
mod namespaces;
mod short_cuts;

mod shm {
    crate::rail_tests!(Rail::Shm);
}

mod tcp {
    crate::rail_tests!(Rail::Tcp);
}

mod tcp_without_uring {
    crate::rail_tests!(Rail::TcpWithoutUring);
}
