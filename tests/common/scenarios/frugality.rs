//! What the library must not spend: allocations on the data path, and processor time while it waits.

use std::ops::DerefMut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fishplate::{Buffer, Group, Op, Reducer, Rendezvous};

use super::joining::shared_id;
use super::reducers::Triple;
use crate::common::allocations::assert_none_during;
use crate::common::calls::{Call, Dice, Form, Manner, with_each_strategy};
use crate::common::data::{KIB, MIB, Memory};
use crate::common::reference::Mergeable;
use crate::common::usage::processor_time;
use crate::common::{Job, Rail, Rank};

const SIZES: [usize; 7] = [0, 8, 1000, 5000, 40 * KIB, 300 * KIB, 2 * MIB];

/// A rank registers its scratch with the RDMA devices when it first needs that, which depends on the algorithm.
fn settle_and_register(rank: &Rank, group: &Group) {
    rank.settle(group);
    if rank.rail.is_emulated() {
        let mut data = group.domain().alloc::<u8>(2 * MIB).unwrap();
        group.allreduce(&mut data[..300 * KIB], Op::Max).unwrap();
        group.allreduce(&mut data, Op::Max).unwrap();
        std::mem::forget(data);
        rank.meet();
    }
}

/// Counts from the first operation after connecting and registering, with no warm-up, on all threads.
fn assert_no_allocation(rail: Rail, size: u32, work: fn(&Rank, &Group, [&'static mut [u8]; 2])) {
    Job::new(rail, size).run(|rank| {
        let group = rank.join_and_connect();
        let lasting_buffer = |memory: Memory| -> &'static mut [u8] {
            let buffer = group.domain().register(memory.buffer(group.domain(), 2 * MIB)).unwrap();
            &mut Box::leak(Box::new(buffer))[..]
        };
        let buffers = Memory::PAIRS.map(|pair| pair.map(lasting_buffer));
        settle_and_register(rank, &group);
        assert_none_during(|| buffers.into_iter().for_each(|pair| work(rank, &group, pair)));
        rank.meet();
    });
}

/// Sends `data` round the ring, and receives it only once it has arrived unexpected.
fn pass_unexpected(rank: &Rank, group: &Group, data: &'static [u8], buffer: &mut [u8]) {
    let send = group.start_send(data, rank.next(), 1);
    let marker = group.start_send(&data[..0], rank.next(), 2);
    group.recv::<u8>(&mut [], rank.previous(), 2).unwrap();
    group.recv(buffer, None, 1).unwrap();
    send.wait().0.and(marker.wait().0).unwrap();
}

/// Messages of every protocol: blocking, unexpected, in bursts beyond the credit, and with the receiver away.
pub fn messages_allocate_nothing(rail: Rail) {
    assert_no_allocation(rail, 2, |rank, group, [data, buffer]| {
        let data: &'static [u8] = data;
        for bytes in SIZES {
            pass_unexpected(rank, group, &data[..bytes], buffer);
            if rank.number == 1 {
                std::thread::sleep(Duration::from_millis(15));
            }
            for _ in 0..rank.rail.scaled((4 * MIB / bytes.max(1)).min(3000)) {
                if rank.number == 0 {
                    group.send(&data[..bytes], 1, 0).unwrap();
                } else {
                    group.recv(buffer, 0, 0).unwrap();
                }
            }
        }
    });
}

/// Many requests at once, each with a deadline and a callback.
pub fn callbacks_allocate_nothing(rail: Rail) {
    static PENDING: AtomicUsize = AtomicUsize::new(0);
    fn count_down<T, B: Buffer>(result: fishplate::Result<T>, _: B) {
        assert!(result.is_ok());
        PENDING.fetch_sub(1, SeqCst);
    }
    fn start(rank: &Rank, group: &Group, data: &'static [u8], buffer: impl Buffer + DerefMut) {
        let deadline = Instant::now() + rank.rail.hang_time();
        PENDING.fetch_add(2, SeqCst);
        group
            .start_recv(buffer, rank.previous(), 0)
            .with_deadline(deadline)
            .on_complete(count_down);
        group.start_send(data, rank.next(), 0).with_deadline(deadline).on_complete(count_down);
    }
    assert_no_allocation(rail, 2, |rank, group, [data, buffer]| {
        let (data, (large, small)): (&'static [u8], _) = (data, buffer.split_at_mut(MIB));
        start(rank, group, &data[..MIB], large);
        for (index, buffer) in small.chunks_mut(2 * KIB).enumerate() {
            start(rank, group, &data[..index], buffer);
        }
        while PENDING.load(SeqCst) > 0 {
            group.engine().progress();
            group.engine().arm();
        }
    });
}

/// Barriers and allreduces of every algorithm, blocking and not.
pub fn collectives_allocate_nothing(rail: Rail) {
    for size in [2, 3] {
        assert_no_allocation(rail, size, |_, group, [input, output]| {
            for bytes in SIZES {
                group.barrier().unwrap();
                group.allreduce(&mut output[..bytes], Op::Max).unwrap();
                group.allreduce_into(&input[..bytes], &mut output[..bytes], Op::Sum).unwrap();
            }
            let (allreduce, barrier) =
                (group.start_allreduce(output, Op::Min), group.start_barrier());
            allreduce.wait().0.and(barrier.wait().0).unwrap();
        });
    }
}

/// Each form is used once with a few bytes. Then it runs at every size, also with a user's reducer, and then
/// with every strategy.
pub fn operations_allocate_nothing_after_their_first_use(rail: Rail) {
    for &size in rail.fewer(&[2, 5]) {
        Job::new(rail, size).run(|rank| {
            let (group, mut dice) = (rank.join_and_connect(), Dice::new(9, rank.number));
            let reducer = Reducer::new(Triple::merge);
            let mut prepare = |form: Form, bytes: usize| {
                let bytes = if form.splits() { bytes.div_ceil(size as usize) } else { bytes };
                let call = Call::drawn(form, bytes, &group, &mut dice.plan);
                let manner = Manner { is_registered: true, ..dice.manner() };
                let of_triples = Call { count: bytes.div_ceil(size_of::<Triple>()), ..call };
                // One at a time: a buffer that is released takes the registration of its neighbour in a page along.
                let (group, reducer) = (&group, &reducer);
                let custom = form.reduces().then_some(()).into_iter();
                let custom = custom.map(move |()| of_triples.reducing(group, manner, reducer));
                custom.chain(std::iter::once_with(move || call.trial(group, manner)))
            };
            Form::all().flat_map(|form| prepare(form, 8)).for_each(|mut trial| trial.check());
            settle_and_register(rank, &group);
            let mut check = |form, bytes| {
                for mut trial in prepare(form, bytes) {
                    assert_none_during(|| trial.run()).unwrap();
                    trial.verify();
                }
            };
            let sizes = if rail.is_emulated() { &SIZES[3..5] } else { &SIZES };
            for form in Form::all() {
                sizes.iter().for_each(|bytes| check(form, *bytes));
            }
            for form in Form::all().filter(|_| !rail.is_emulated()) {
                with_each_strategy(&group, form.operation, |_| check(form, 100 * KIB));
            }
            rank.meet();
        });
    }
}

/// Both ranks leave four groups idle. One waits ten seconds in a fifth, and the other sleeps outside it.
pub fn waiting_takes_little_processor_time(rail: Rail) {
    const DELAY: Duration = Duration::from_secs(10);
    Job::new(rail, 2).run(|rank| {
        let join = |note| {
            Group::join_on(&rank.domain(), Rendezvous::by_id(shared_id(rank, note), rank.number, 2))
        };
        let idle: Vec<_> = (0..4).map(|note| join(note).unwrap()).collect();
        idle.iter().for_each(|group| group.barrier().unwrap());
        let (group, before) = (rank.join(), processor_time());
        if rank.number == 1 {
            std::thread::sleep(DELAY);
        }
        group.barrier().unwrap();
        let used = processor_time() - before;
        assert!(used < DELAY / 20, "{used:?} of processor time in {DELAY:?}");
    });
}
