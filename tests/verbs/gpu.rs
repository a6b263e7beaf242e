//! GPUDirect, with a stand-in driver that lets Soft-RoCE pin its memory as a real one does.

use fishplate::Group;

use crate::common::data::{KIB, MIB, assert_pattern, pattern};
use crate::common::gpu::{Gpu, Kind, Place, assert_counts};
use crate::common::{Job, Rail, cuda};

const DMA_BUF: &str = "dma-buf registrations";
const PEER_MEMORY: &str = "peer memory registrations";

/// On one card, so that each buffer is registered once.
fn job() -> Job {
    let job = Job::new(Rail::Verbs, 2).env("FISHPLATE_RAILS", "verbs:rxe0");
    job.envs(cuda::gpudirect_variables())
}

/// Rank 0 sends a fresh buffer to rank 1's, `times` over. Both are then freed.
fn pass(group: &Group, gpu: &Gpu, kind: Kind, len: usize, seed: u64, times: usize) {
    if group.rank() == 0 {
        let mut place = Place::new(gpu, group, kind, &pattern(len, seed));
        for _ in 0..times {
            let (sent, back) = place.start_send(1, 0).wait();
            place = sent.map(|()| back).unwrap();
        }
    } else {
        let mut place = Place::blank(gpu, group, kind, len);
        for _ in 0..times {
            let (received, back) = place.start_recv(Some(0), 0).wait();
            place = received.map(|_| back).unwrap();
        }
        assert_pattern(&place.bytes(), seed);
    }
}

fn staged_bytes() -> u64 {
    cuda::count("bytes up").unwrap() + cuda::count("bytes down").unwrap()
}

/// The stand-in gives each buffer the last one's address, and a stale registration would hold the old pages.
fn each_buffer_is_registered_once_and_never_copied(job: Job, way: &str) {
    job.run(|rank| {
        let (gpu, group) = (Gpu::of(rank.number), Group::join().unwrap());
        let receives = usize::from(rank.number == 1);
        let buffers = [
            (Kind::Plain, 8),
            (Kind::Plain, 100 * KIB),
            (Kind::Plain, 100 * KIB),
            (Kind::Virtual, 2 * MIB),
        ];
        for (seed, (kind, len)) in (0..).zip(buffers) {
            let expected = [
                (way, 1),
                ("cuPointerSetAttribute", usize::from(kind == Kind::Plain)),
                ("cuFlushGPUDirectRDMAWrites", 2 * receives),
            ];
            assert_counts(&expected, || pass(&group, &gpu, kind, len, seed, 2));
        }
        assert_eq!(staged_bytes(), 0);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn dma_bufs_are_cached_and_an_address_that_was_freed_is_registered_anew() {
    each_buffer_is_registered_once_and_never_copied(job(), DMA_BUF);
}

#[test]
#[ignore = "needs an RDMA device"]
fn without_dma_buf_nvidia_peermem_serves() {
    let load_module = r#"mount -t tmpfs tmpfs /sys/module; mkdir /sys/module/nvidia_peermem
        touch /sys/module/nvidia_peermem/version; exec "$@""#;
    let wrapper = ["unshare", "--mount", "sh", "-ec", load_module, "sh"];
    let job = job().env("STAND_IN_ATTRIBUTE_124", "0").wrapped_in(&wrapper);
    each_buffer_is_registered_once_and_never_copied(job, PEER_MEMORY);
}

#[test]
#[ignore = "needs an RDMA device"]
fn what_no_card_can_reach_is_staged_and_a_gpu_that_orders_writes_is_not_flushed() {
    job().env("STAND_IN_ATTRIBUTE_118", "100").run(|rank| {
        let (gpu, group) = (Gpu::of(rank.number), Group::join().unwrap());
        let expected = [(DMA_BUF, 1), (PEER_MEMORY, 0), ("cuFlushGPUDirectRDMAWrites", 0)];
        assert_counts(&expected, || {
            for kind in [Kind::Plain, Kind::Managed, Kind::Pool] {
                pass(&group, &gpu, kind, 64 * KIB, 1, 1);
            }
        });
        assert_eq!(staged_bytes(), 128 * KIB as u64);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn regions_on_a_gpu_are_read_and_written_in_place() {
    job().run(|rank| {
        let (gpu, group, len) = (Gpu::of(rank.number), Group::join().unwrap(), 40 * KIB);
        if rank.number == 1 {
            let mut place = Place::new(&gpu, &group, Kind::Plain, &pattern(len, 1));
            place.expose(|key, _| {
                group.send(&key.to_bytes(), 0, 0).unwrap();
                rank.meet();
            });
            assert_pattern(&place.bytes(), 2);
        } else {
            let mut key = [0; fishplate::RegionKey::BYTES];
            group.recv(&mut key, 1, 0).unwrap();
            let region = group.remote(1, &fishplate::RegionKey::from_bytes(&key).unwrap()).unwrap();
            let all = [fishplate::BatchEntry { local_offset: 0, remote_offset: 0, len }];
            let mut place = Place::blank(&gpu, &group, Kind::Plain, len);
            place.read(&region, &all, None).unwrap();
            assert_pattern(&place.bytes(), 1);
            Place::new(&gpu, &group, Kind::Plain, &pattern(len, 2))
                .write(&region, &all, None)
                .unwrap();
            rank.meet();
        }
        assert_eq!(staged_bytes(), 0);
    });
}
