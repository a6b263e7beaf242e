//! Messages to and from GPU memory.

use fishplate::{Domain, Handle};

use super::{on_each_rail, pair, pass};
use crate::common::cuda::count;
use crate::common::data::{KIB, MIB, assert_pattern, pattern, test_seed};
use crate::common::gpu::{Kind, Place, assert_counts, traffic};
use crate::common::{Job, Rail};

/// The stand-in's counts show the way that the bytes took.
#[test]
fn each_pair_of_kinds_takes_its_way() {
    on_each_rail(|rank, group, gpu| {
        for (from, to) in Kind::ALL.into_iter().flat_map(|from| Kind::ALL.map(|to| (from, to))) {
            for len in [0, 5, 600 * KIB + 3] {
                let [is_from_gpu, is_to_gpu] = [from, to].map(|it| !matches!(it, Kind::Host(_)));
                let is_lent = rank.rail == Rail::Shm && from == Kind::Plain && is_to_gpu;
                let bytes_if =
                    |number, holds: bool| usize::from(rank.number == number && holds) * len;
                let way = [
                    ("bytes down", bytes_if(0, is_from_gpu && !is_lent)),
                    ("bytes up", bytes_if(1, is_to_gpu && !is_lent)),
                    ("bytes across", bytes_if(1, is_lent)),
                ];
                assert_counts(&way, || pass(group, gpu, [from, to], len, len as u64));
            }
        }
    });
}

#[test]
fn random_messages_of_mixed_kinds_arrive() {
    let seed = test_seed();
    for rail in [Rail::Shm, Rail::Tcp] {
        pair(Job::new(rail, 3).with_gpu(), |_, group, gpu| {
            (0..2).for_each(|round| traffic::random_messages(group, gpu, seed + round, 90, 22));
        });
    }
}

/// After the first message, nothing more is pinned or allocated.
#[test]
fn a_long_message_is_staged_in_bounded_memory() {
    on_each_rail(|_, group, gpu| {
        pass(group, gpu, [Kind::Pool; 2], 1, 1);
        let nothing = [("bytes pinned", 0), ("cuMemAlloc_v2", 0), ("cuCtxSynchronize", 0)];
        assert_counts(&nothing, || pass(group, gpu, [Kind::Pool; 2], 24 * MIB + 1, 2));
        assert!(count("bytes pinned").is_none_or(|bytes| bytes <= 20 << 20));
    });
}

/// The stand-in gives a freed address to the next allocation, and refuses a process its own handles.
#[test]
fn handles_are_opened_once_bounded_and_not_used_once_freed() {
    pair(Job::new(Rail::Shm, 2).with_gpu(), |rank, group, gpu| {
        let opens = |count| [("cuIpcOpenMemHandle_v2", count * rank.number as usize)];
        assert_counts(&opens(3), || {
            (0..3).for_each(|seed| pass(group, gpu, [Kind::Plain; 2], 5000, seed))
        });
        assert!(count("handles open").is_none_or(|open| open == rank.number.into()));

        let mut slices =
            Vec::from_iter((0..70).map(|seed| gpu.pattern(64, seed * u64::from(rank.next()))));
        let mut exchange = |seed: usize| match rank.number {
            0 => group.send_device(&slices[seed], 1, 1, &gpu.stream).unwrap(),
            _ => {
                group.recv_device(&mut slices[0], 0, 1, &gpu.stream).unwrap();
                assert_pattern(&gpu.bytes(&slices[0]), seed as u64);
            }
        };
        assert_counts(&opens(2), || [1, 2, 1, 1, 2].into_iter().for_each(&mut exchange));
        (0..70).for_each(exchange);
        assert!(count("handles open").is_none_or(|open| open <= 64));

        for kind in [Kind::Plain, Kind::Pool, Kind::Virtual] {
            assert_counts(&[("cuIpcOpenMemHandle_v2", 0), ("bytes across", 3 * MIB)], || {
                let send =
                    Place::new(gpu, group, kind, &pattern(3 * MIB, 4)).start_send(rank.number, 2);
                let receive = Place::blank(gpu, group, kind, 3 * MIB).start_recv(None, 2);
                assert_pattern(&receive.wait().1.bytes(), 4);
                send.wait().0.unwrap();
            });
        }
    });
}

#[test]
fn bytes_are_staged_where_the_stand_in_opens_no_handle() {
    pair(Job::new(Rail::Shm, 2).with_stand_in().env("STAND_IN_IPC", "0"), |rank, group, gpu| {
        let staged = [(["bytes down", "bytes up"][rank.number as usize], MIB)];
        assert_counts(&staged, || pass(group, gpu, [Kind::Plain; 2], MIB, 1));
    });
}

/// On the default stream, from a thread that has no context yet, and with a receive from any peer.
#[test]
fn comms_carry_gpu_memory_too() {
    on_each_rail(|rank, _, gpu| {
        let (domain, stream) = (Domain::from_env().unwrap(), gpu.stream.context().default_stream());
        let (first, mut second) =
            (gpu.pattern(MIB, rank.number.into()), gpu.pattern(9, rank.number.into()));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if rank.number == 0 {
                    let listener = domain.listen().unwrap();
                    rank.board.post(0, &listener.handle().to_bytes());
                    assert_pattern(
                        &gpu.bytes(&listener.start_recv_device(first, 1, &stream).wait().1),
                        1,
                    );
                    let comm = listener.accept().unwrap();
                    comm.recv_device(&mut second, 2, &stream).unwrap();
                    assert_pattern(&gpu.bytes(&second), 1);
                    rank.meet();
                } else {
                    let handle = Handle::from_bytes(&rank.board.read(0)).unwrap();
                    let comm = domain.connect(&handle).wait().unwrap();
                    comm.start_send_device(first, 1, &stream).wait().0.unwrap();
                    comm.send_device(&second, 2, &stream).unwrap();
                    rank.meet();
                }
            });
        });
    });
}
