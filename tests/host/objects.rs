//! Reducing serialised objects, and the quantile sketch that is its example.

#[path = "../../examples/quantiles.rs"]
mod quantiles;

use std::collections::HashSet;

use fishplate::{Error, ErrorKind, Group, Mergeable, Op, Operation, Result};
use quantiles::Sketch;

use crate::common::{Job, Rail};

const RAILS: [Rail; 2] = [Rail::Shm, Rail::Tcp];
/// A bag that has this byte saves, but does not load.
const UNLOADABLE: u8 = 0xff;

/// Merging joins two bags, and shuffles them differently each time.
#[derive(Clone, Debug, PartialEq)]
struct Bag(Vec<u8>);

impl Mergeable for Bag {
    fn save(&self, bytes: &mut Vec<u8>) {
        bytes.extend(&self.0);
    }

    fn load(bytes: &[u8]) -> Result<Self> {
        if bytes.contains(&UNLOADABLE) {
            return Err(Error::invalid("the bag is torn"));
        }
        Ok(Self(bytes.to_vec()))
    }

    fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
        let order: HashSet<usize> = (0..self.0.len().min(32)).collect();
        order.into_iter().enumerate().for_each(|(from, to)| self.0.swap(from, to));
    }
}

fn assert_same_on_all_ranks(group: &Group, bytes: &[u8]) {
    let mut largest = bytes.to_vec();
    group.allreduce(&mut largest, Op::Max).unwrap();
    assert_eq!(largest, bytes);
}

/// Bag `index` has `index * scale` bytes from each rank, so the first is empty and the last just fits.
fn check_bags(group: &Group, count: usize, scale: usize) {
    let bag = |rank: u32, index: usize| vec![rank as u8; index * scale];
    let mut bags: Vec<_> = (0..count).map(|index| Bag(bag(group.rank(), index))).collect();
    let bytes_max = count.saturating_sub(1) * scale * group.size() as usize;
    group.allreduce_objects(&mut bags, bytes_max).unwrap();
    for (index, Bag(mut bytes)) in bags.into_iter().enumerate() {
        assert_same_on_all_ranks(group, &bytes);
        bytes.sort_unstable();
        assert!(bytes.into_iter().eq((0..group.size()).flat_map(|rank| bag(rank, index))));
    }
}

#[test]
fn all_ranks_get_the_same_objects() {
    for (rail, size) in [(Rail::Shm, 1), (Rail::Shm, 2), (Rail::Shm, 5), (Rail::Tcp, 3)] {
        Job::new(rail, size).run(|rank| {
            let group = rank.join();
            for (count, scale) in [(0, 1), (1, 1), (2, 3), (40, 7), (3, 150_001)] {
                check_bags(&group, count, scale);
            }
            for strategy in Operation::Reduce.strategies() {
                if group.set_strategy(Operation::Reduce, strategy).is_ok() {
                    check_bags(&group, 9, 5);
                }
            }
        });
    }
}

/// The second of two bags is the bad one. The first would merge, and must be left as it was.
fn check_refusal(group: &Group, bad: Vec<u8>, bytes_max: usize, expected: &str) {
    let before = [Bag(vec![1]), Bag(bad)];
    let mut bags = before.clone();
    let error = group.allreduce_objects(&mut bags, bytes_max).unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::InvalidArgument, expected));
    assert_eq!(bags, before);
    check_bags(group, 2, 1);
}

#[test]
fn a_bad_object_is_an_error_on_all_ranks() {
    for (rail, size) in [(Rail::Shm, 1), (Rail::Shm, 3), (Rail::Tcp, 3)] {
        Job::new(rail, size).run(|rank| {
            let group = rank.join();
            for culprit in 0..size {
                let only_there = |bytes| if rank.number == culprit { bytes } else { Vec::new() };
                let large =
                    format!("object 1: on rank {culprit} it has 11 bytes, but the limit is 10");
                check_refusal(&group, only_there(vec![0; 11]), 10, &large);
                let torn = "object 1: cannot load 2 bytes (the limit is 10): the bag is torn";
                check_refusal(&group, only_there(vec![UNLOADABLE; 2]), 10, torn);
            }
            if size > 1 {
                let grown = "object 1: after a merge it has 12 bytes, but the limit is 11";
                check_refusal(&group, vec![0; 4], 11, grown);
            }
            let error = group.allreduce_object(&mut Bag(vec![]), usize::MAX).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        });
    }
}

#[test]
fn a_rank_with_no_memory_for_its_objects_leaves_nobody_waiting() {
    #[derive(Clone, Copy)]
    struct Nothing;
    impl Mergeable for Nothing {
        fn save(&self, _: &mut Vec<u8>) {}
        fn load(_: &[u8]) -> Result<Self> {
            Ok(Self)
        }
        fn merge(&mut self, _: Self) {}
    }
    Job::new(Rail::Shm, 2).run(|rank| {
        let group = rank.join();
        // Rank 0's slots would fill more than any address space.
        let objects = &mut [Nothing; 1 << 40][..[1 << 40, 1][rank.number as usize]];
        let error = group.allreduce_objects(objects, 1 << 29).unwrap_err();
        assert!(group.failure().is_some(), "{error}");
        if rank.number == 0 {
            assert_eq!(error.kind(), ErrorKind::System, "{error}");
        } else {
            assert!(error.to_string().contains("rank 0"), "{error}");
        }
    });
}

#[test]
fn different_limits_or_counts_are_a_mismatch() {
    for rail in RAILS {
        Job::new(rail, 3).run(|rank| {
            let group = rank.join();
            for (odd, words) in [
                ((1, 101), "size limits, from 100 to 101"),
                ((1, 3 << 20), "size limits, from 100 to 3145728"),
                ((0, 100), "numbers of objects, from 0 to 1"),
            ] {
                let (count, bytes_max) = if rank.number == 1 { odd } else { (1, 100) };
                let error =
                    group.allreduce_objects(&mut vec![Bag(vec![1]); count], bytes_max).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
                assert!(error.to_string().ends_with(words), "{error}");
            }
            check_bags(&group, 2, 1);
        });
    }
}

/// Values of both signs, with repeats and zeros, that span `octaves` powers of two. Rank 1 has none.
fn values_of(rank: u32, octaves: f64) -> impl Iterator<Item = f64> {
    (0..5000 * rank.abs_diff(1)).map(move |index| {
        let share = (f64::from(index) * 0.618_033_988_749 + f64::from(rank) / 7.0).fract();
        [1.0, 1.0, -1.0, 0.0][index as usize % 4] * (octaves * (share - 0.5)).exp2()
    })
}

#[test]
fn sketched_quantiles_are_within_their_bound() {
    for rail in RAILS {
        Job::new(rail, 4).run(|rank| {
            let group = rank.join();
            for (octaves, bound) in [(14.0, 1.0 / 256.0), (100.0, 1.0 / 32.0), (2000.0, 0.5)] {
                let mut sketch = Sketch::default();
                values_of(rank.number, octaves).for_each(|value| sketch.add(value));
                group.allreduce_object(&mut sketch, Sketch::BYTES_MAX).unwrap();
                assert!(sketch.relative_error() <= bound, "{}", sketch.relative_error());

                let mut all: Vec<_> = (0..4).flat_map(|rank| values_of(rank, octaves)).collect();
                let mut serial = Sketch::default();
                all.iter().for_each(|value| serial.add(*value));
                assert_eq!(sketch, serial);
                all.sort_by(f64::total_cmp);
                for share in (0..=200).map(|step| f64::from(step) / 200.0) {
                    let exact = all[(share * (all.len() - 1) as f64) as usize];
                    let estimate = sketch.quantile(share).unwrap();
                    let allowed = exact.abs() * sketch.relative_error();
                    assert!((estimate - exact).abs() <= allowed, "{estimate} for {exact}");
                }
            }
        });
    }
}

#[test]
fn the_example_succeeds() {
    Job::new(Rail::Shm, 3).run(|_| quantiles::main().unwrap());
}
