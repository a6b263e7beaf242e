//! Collectives on GPU buffers give what those on host buffers give, bit for bit.

use fishplate::cuda::cudarc::driver::DevicePtr;
use fishplate::cuda::{self, Stream};
use fishplate::raw::{Arguments, Items};
use fishplate::{DataType, Group, Op, Operation, bf16};

use crate::common::calls::on_gpu::gpu;
use crate::common::calls::{Call, Dice, Form, Manner, with_each_strategy};
use crate::common::data::{KIB, MIB, Memory, Random, pattern, test_seed};
use crate::common::reference::Reducible;
use crate::common::{self, Job, Rail};

fn run(rail: Rail, size: u32, part: impl FnOnce(&Group, &mut Dice)) {
    Job::new(rail, size).with_gpu().run(|rank| {
        part(&rank.join(), &mut Dice::new(test_seed() + u64::from(size), rank.number));
    });
}

/// Against the serial reference, in any manner. Where the ranks are `mixed`, each may take host buffers instead.
fn check(group: &Group, form: Form, bytes: usize, is_mixed: bool, dice: &mut Dice) {
    let (manner, is_on_host) = (dice.manner(), is_mixed && dice.own.one_in(3));
    let call = Call::drawn(form, bytes / 2, group, &mut dice.plan);
    let op = dice.plan.pick(bf16::OPS);
    match (is_on_host, form.reduces()) {
        (false, _) => call.on_gpu::<bf16>(group, manner, op),
        (true, false) => call.moving::<bf16>(group, manner),
        (true, true) => call.reducing::<bf16, _>(group, manner, op),
    }
    .check();
}

/// Long data is shared out among the ranks, and a ninth rank takes a step of its own.
#[test]
fn every_form_matches_the_reference() {
    for (rail, size) in
        [(Rail::Shm, 1), (Rail::Shm, 2), (Rail::Shm, 3), (Rail::Shm, 9), (Rail::Tcp, 3)]
    {
        run(rail, size, |group, dice| {
            for form in Form::all() {
                let long = 1100 * KIB / size as usize / if form.splits() { 4 } else { 1 };
                for bytes in [0, 14, long + 6] {
                    check(group, form, bytes, false, dice);
                }
            }
        });
    }
}

#[test]
fn ranks_may_mix_host_and_gpu_buffers_under_every_strategy() {
    for (rail, size) in [(Rail::Shm, 3), (Rail::Hosts, 5)] {
        run(rail, size, |group, dice| {
            for form in Form::all() {
                with_each_strategy(group, form.operation, |_| {
                    check(group, form, 100, true, dice);
                    let (bytes, is_mixed) = (dice.plan.length(19), dice.plan.one_in(2));
                    check(group, form, bytes, is_mixed, dice);
                });
            }
        });
    }
}

/// Three segments, so that a lane and its scratch are used again.
#[test]
fn data_may_be_longer_than_the_scratch() {
    run(Rail::Shm, 2, |group, _| {
        for (operation, bytes) in
            [(Operation::Allreduce, 33 * MIB), (Operation::Alltoall, 17 * MIB)]
        {
            let manner = Manner::in_place(Memory::Shared);
            Call::new(operation, bytes / 8).on_gpu::<u64>(group, manner, Op::BitXor).check();
        }
    });
}

/// The host runs ahead through the board, and the GPUs skip it, in any order and with many calls under way.
#[test]
fn calls_on_either_memory_follow_each_other() {
    run(Rail::Shm, 3, |group, dice| {
        let trials = (0..150).map(|_| {
            let (manner, form) = (dice.manner().started(), dice.form());
            let call = Call::drawn(form, 50, group, &mut dice.plan);
            let is_on_host = [false, false, true, dice.own.one_in(2)][dice.plan.below(4)];
            let mut trial = match (is_on_host, form.reduces()) {
                (false, _) => call.on_gpu::<i32>(group, manner, Op::Sum),
                (true, false) => call.moving::<i32>(group, manner),
                (true, true) => call.reducing::<i32, _>(group, manner, Op::Sum),
            };
            trial.issue();
            dice.own.pause_one_in(10);
            trial
        });
        Vec::from_iter(trials).iter_mut().for_each(|trial| trial.conclude());
    });
}

/// Any bits, with many that are zeros, subnormal, near 1, huge, infinite or not a number as floats.
fn awkward_bytes(data_type: DataType, count: usize, random: &mut Random) -> Vec<u8> {
    let mut bytes = pattern(count * data_type.bytes(), random.below(1 << 32) as u64);
    for element in bytes.chunks_mut(data_type.bytes()) {
        match random.below(4) {
            0 => continue,
            1 => element.fill(random.pick(&[0, 0xff])),
            _ => {}
        }
        let (top, rest) = element.split_last_mut().unwrap();
        *top = random.pick(&[0, 0x80])
            | random.pick(&[0, 0, 0x3c, 0x3f, 0x3f, 0x40, 0x7b, 0x7c, 0x7f]);
        if let Some(next) = rest.last_mut().filter(|_| random.one_in(4)) {
            *next = random.pick(&[0, 0x80, 0xf0]);
        }
    }
    bytes
}

/// Runs a reduction on the host and on the GPU, with the input and the output aligned differently.
fn assert_same_bits(
    group: &Group,
    operation: Operation,
    (data_type, op): (DataType, Op),
    count: usize,
    own: &mut Random,
) {
    let (stream, width) = (&gpu().stream, data_type.bytes());
    let shares = if operation.splits_input() { group.size() as usize } else { 1 };
    let (input, mut expected) =
        (awkward_bytes(data_type, count * shares, own), vec![0; count * width]);
    let call = |input, output| {
        Arguments::new(operation, input, output, count, Items::Reduced(data_type, op))
    };
    // SAFETY: both are long enough.
    unsafe { group.run_raw(&call(input.as_ptr(), expected.as_mut_ptr())) }.unwrap();
    let [(mut from, from_offset), (into, into_offset)] = [input.len(), expected.len()].map(|len| {
        let offset = own.pick(&[0, 0, 1, 3, 7]) * width;
        (cuda::alloc::<u8>(stream, offset + len).unwrap(), offset)
    });
    stream.memcpy_htod(&input, &mut from.slice_mut(from_offset..)).unwrap();
    let [from_at, into_at] = [(&from, from_offset), (&into, into_offset)]
        .map(|(buffer, offset)| (buffer.device_ptr(stream).0 as usize + offset) as *mut u8);
    // SAFETY: both are long enough, and outlive the wait.
    let id = unsafe {
        group.start_raw_device(&call(from_at, into_at), Stream::from_raw(stream.cu_stream().cast()))
    };
    group.engine().wait(id.unwrap()).result.unwrap();
    let found = stream.clone_dtoh(&into.slice(into_offset..)).unwrap();
    if found != expected {
        let pairs = found.chunks(width).zip(expected.chunks(width));
        let difference = pairs.enumerate().find(|(_, (found, expected))| found != expected);
        let strategy = group.last_strategy().unwrap();
        panic!("{operation}, {op} of {count} {data_type} by {strategy}: {difference:02x?}");
    }
}

/// One rank only converts, and three go through a partial result.
#[test]
fn every_type_and_operation_gives_the_bits_of_the_processor() {
    for size in [1, 3] {
        run(Rail::Shm, size, |group, dice| {
            for data_type in DataType::ALL {
                let is_float = matches!(
                    data_type,
                    DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64
                );
                for &op in if is_float { f32::OPS } else { u8::OPS } {
                    let count = if is_float { 20_001 } else { 1 + dice.plan.length(10) };
                    assert_same_bits(
                        group,
                        Operation::Allreduce,
                        (data_type, op),
                        count,
                        &mut dice.own,
                    );
                }
            }
        });
    }
}

/// Sums that round show the order of reduction.
#[test]
fn every_strategy_reduces_in_the_order_of_the_processor() {
    for (rail, size) in [(Rail::Shm, 3), (Rail::Hosts, 6)] {
        run(rail, size, |group, dice| {
            for operation in [Operation::Allreduce, Operation::Reduce, Operation::ReduceScatter] {
                let long = if operation.splits_input() { 20_001 } else { 100_001 };
                with_each_strategy(group, operation, |strategy| {
                    assert_same_bits(
                        group,
                        operation,
                        (DataType::F16, Op::Avg),
                        999,
                        &mut dice.own,
                    );
                    if strategy.is_none_or(|it| it.algorithm == fishplate::Algorithm::Ring) {
                        assert_same_bits(
                            group,
                            operation,
                            (DataType::F32, Op::Sum),
                            long,
                            &mut dice.own,
                        );
                    }
                });
            }
        });
    }
}

#[test]
fn on_one_host_the_stand_in_reduces_and_no_data_leaves_it() {
    Job::new(Rail::Shm, 3).with_stand_in().run(|rank| {
        let (group, stream) = (rank.join(), &gpu().stream);
        let mut data = cuda::alloc::<u32>(stream, MIB).unwrap();
        stream.memcpy_htod(&vec![rank.number; MIB], &mut data).unwrap();
        group.on_stream(stream).allreduce(&mut data, Op::Sum).unwrap();
        let counts = ["cuLaunchKernel", "bytes down", "bytes up"].map(common::cuda::count);
        assert_eq!(counts, [2, 0, 0].map(Some));
        assert!(stream.clone_dtoh(&data).unwrap() == vec![3; MIB]);
    });
}
