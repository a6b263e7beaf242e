//! Transfers in which cards reach the memory of only one end.

use fishplate::Group;

use crate::common::data::{KIB, Memory, test_seed};
use crate::common::gpu::{Gpu, Kind, traffic};
use crate::common::{Job, Rail, cuda};

/// The stand-in lets cards register plain and virtual memory, and no other.
#[test]
#[ignore = "needs an RDMA device"]
fn all_kinds_of_memory_mix() {
    let seed = test_seed();
    Job::new(Rail::Verbs, 2).envs(cuda::gpudirect_variables()).run(|rank| {
        let (gpu, group) = (Gpu::of(rank.number), Group::join().unwrap());
        traffic::random_messages(&group, &gpu, seed, 40, 18);
        let kinds = [Kind::Host(Memory::Plain), Kind::Plain, Kind::Pool];
        for (local, exposed) in kinds.into_iter().flat_map(|local| kinds.map(|it| (local, it))) {
            traffic::write_and_read_back(&group, &gpu, [local, exposed], 140 * KIB, seed);
        }
        rank.meet();
    });
}
