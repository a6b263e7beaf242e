//! GPU buffers, on the stand-in driver or with `FISHPLATE_TEST_GPU=real` on the host's.

mod collective_faults;
mod collectives;
mod driver;
mod message_faults;
mod messages;
mod one_sided;
mod streams;

use std::time::Duration;

use fishplate::Group;

use crate::common::data::{assert_pattern, pattern};
use crate::common::gpu::{Gpu, Kind, Place};
use crate::common::{Job, Rail, Rank};

const MOMENT: Duration = Duration::from_millis(30);

/// On a real GPU, setting the staging up later might wait for a stream that the test has stalled.
fn prepare(group: &Group, gpu: &Gpu) {
    let (memory, _) = fishplate::cuda::borrow(&gpu.pattern(1, 0), &gpu.aside).unwrap();
    group.engine().drive(|driver| driver.prepare_device(memory)).unwrap();
}

fn pair(job: Job, part: impl Fn(&Rank, &Group, &Gpu)) {
    job.time_limit(Duration::from_secs(120)).run(|rank| {
        let (group, gpu) = (rank.join(), Gpu::of(rank.number));
        prepare(&group, &gpu);
        part(rank, &group, &gpu);
        rank.meet();
    });
}

fn on_each_rail(part: impl Fn(&Rank, &Group, &Gpu)) {
    [Rail::Shm, Rail::Tcp].into_iter().for_each(|rail| pair(Job::new(rail, 2).with_gpu(), &part));
}

/// From rank 0 to rank 1.
fn pass(group: &Group, gpu: &Gpu, [from, to]: [Kind; 2], len: usize, seed: u64) {
    println!("{len} bytes from {from:?} to {to:?}");
    if group.rank() == 0 {
        Place::new(gpu, group, from, &pattern(len, seed)).start_send(1, 1).wait().0.unwrap();
    } else {
        let (received, place) = Place::blank(gpu, group, to, len).start_recv(Some(0), 1).wait();
        assert_eq!(received.unwrap().bytes, len);
        assert_pattern(&place.bytes(), seed);
    }
}
