//! Users' own reductions, over structs of any size and alignment.

use std::hint::black_box;

use bytemuck::{Pod, Zeroable};
use fishplate::{ErrorKind, Group, Operation, Reducer};

use crate::common::calls::{Call, Dice, Form, check_every_form, twin, with_each_strategy};
use crate::common::errors::{assert_names, assert_some_rank_says};
use crate::common::reference::Mergeable;
use crate::common::{Job, Rail};

/// Bytes are merged according to their place, so a struct that is cut or shifted comes out wrong.
impl<const BYTES: usize> Mergeable for [u8; BYTES] {
    fn merge(&mut self, other: &Self) {
        let (ours, theirs) = (self.split_at_mut(BYTES / 3), other.split_at(BYTES / 3));
        ours.0.iter_mut().zip(theirs.0).for_each(|(sum, byte)| *sum = sum.wrapping_add(*byte));
        ours.1.iter_mut().zip(theirs.1).for_each(|(parity, byte)| *parity ^= byte);
    }
}

macro_rules! aligned {
    ($($name:ident: $alignment:literal, $bytes:literal;)*) => {$(
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C, align($alignment))]
        pub struct $name([u8; $bytes]);

        impl Mergeable for $name {
            fn merge(&mut self, other: &Self) {
                assert!(black_box(&raw const *self).is_aligned() && black_box(&raw const *other).is_aligned());
                self.0.merge(&other.0);
            }
        }
    )*};
}

aligned! {
    Triple: 4, 12;
    Lines: 128, 384;
    Page: 4096, 4096;
}

fn check<T: Mergeable>(group: &Group, dice: &mut Dice, counts: &[usize]) {
    let reducer = Reducer::new(T::merge);
    for form in Form::reducing() {
        with_each_strategy(group, form.operation, |_| {
            let mut call = Call::drawn(form, dice.plan.pick(counts), group, &mut dice.plan);
            if form.splits() {
                call.count = call.count.div_ceil(group.size() as usize);
            }
            call.reducing::<T, _>(group, dice.manner(), &reducer).check();
        });
    }
}

/// No size here divides a chunk, a fragment or a ring, but the page, which no header may push out of line.
pub fn structs_of_any_size_and_alignment_are_reduced(rail: Rail) {
    for &size in rail.fewer(&[3, 2, 5]) {
        Job::new(rail, size).run(|rank| {
            let (group, dice) = (&rank.join(), &mut Dice::new(size.into(), rank.number));
            for &scale in rail.fewer(&[20, 1, 400]) {
                check::<[u8; 3]>(group, dice, &[scale, 301 * scale]);
                check::<Triple>(group, dice, &[scale, 101 * scale]);
                check::<Lines>(group, dice, &[scale / 10 + 1, 3 * scale]);
                check::<Page>(group, dice, &[1, scale / 4 + 2]);
            }
        });
    }
}

/// One struct is larger than any chunk, and than the board's areas.
pub fn a_struct_of_a_megabyte_is_reduced(rail: Rail) {
    // The reference passes them by value.
    Job::new(rail, 3).env("RUST_MIN_STACK", "64000000").run(|rank| {
        let (group, mut dice) = (rank.join(), Dice::new(1, rank.number));
        if rail.is_emulated() {
            let reducer = Reducer::new(<[u8; 1_000_003]>::merge);
            return Call::new(Operation::Allreduce, 1)
                .reducing(&group, dice.manner(), &reducer)
                .check();
        }
        check::<[u8; 1_000_003]>(&group, &mut dice, &[1, 2]);
    });
}

/// The reducer panics at the last element, which only some ranks may see. No rank gets a result, and all live on.
pub fn a_panic_fails_the_collective_on_every_rank(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let parent = rank.join();
        let reducer = Reducer::<u32>::new(|sum, other| match other {
            0 => *sum += other,
            // Unlike `panic!`, this passes over the hook by which a panic ends a rank.
            _ => std::panic::resume_unwind(Box::new("the last element")),
        });
        for len in [1, 1000, rail.scaled(300_000)] {
            let (group, mut data) = (twin(&parent), vec![0; len]);
            data[len - 1] = 1;
            let error = group.allreduce(&mut data, &reducer).unwrap_err();
            assert_names(&error, ErrorKind::Reducer, &["reducer"]);
            assert_some_rank_says(&parent, &error, &["panic"]);
            group.barrier().unwrap_err();
        }
        check_every_form(&parent, 100);
    });
}
