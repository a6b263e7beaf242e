//! Every operation, in every form, gives what the reference gives.

use fishplate::raw::{Arguments, Items, Lists, PermuteRoute};
use fishplate::{Algorithm, DataType, Group, Op, Operation};

use crate::common::calls::{Call, Dice, Form, Manner, check_every_form, with_each_strategy};
use crate::common::data::{KIB, MIB, Memory, test_seed};
use crate::common::hosts::host_of;
use crate::common::{Job, Rail, Rank};

/// Up to this many bytes, a size is run in every manner.
const SMALL_BYTES_MAX: usize = 64 * KIB;

/// Bytes in a share, around the sizes at which some path begins or takes one more chunk.
fn share_sizes(rank: &Rank, form: Form, dice: &mut Dice) -> Vec<usize> {
    let shares = if form.splits() { rank.size as usize } else { 1 };
    let mut sizes = match rank.rail {
        _ if form.operation == Operation::Barrier => return vec![0],
        Rail::Verbs => return vec![5, 9 * KIB + 1, 300 * KIB / shares + 3],
        Rail::Shm => {
            vec![0, 1, 7, 40, 48, 49, 500, KIB, KIB + 1, 5000, 8 * KIB, 32 * KIB, 64 * KIB]
        }
        _ => vec![0, 7, KIB + 1, 40 * KIB + 3],
    };
    sizes.extend([dice.plan.length(16), 70 * KIB + dice.plan.below(200 * KIB), 256 * KIB + 1]);
    if rank.rail == Rail::Shm {
        sizes.push(256 * KIB);
    }
    sizes.push((9 * MIB / rank.size as usize).min(5 * MIB) / shares + 5);
    sizes
}

/// All ranks' buffers are plain, then all shared, each in place and not. Then each rank draws its own manner.
fn check_manners(rank: &Rank, group: &Group, form: Form, bytes: usize, dice: &mut Dice) {
    let is_thorough = bytes <= SMALL_BYTES_MAX || rank.rail == Rail::Shm && rank.size <= 3;
    if !rank.rail.is_emulated() {
        for output in Memory::ALL {
            let inputs = dice.plan.shuffled([None, Some(output)]);
            for &input in &inputs[..if is_thorough { 2 } else { 1 }] {
                let manner = Manner { input, output, ..Manner::drawn(&mut dice.own) };
                Call::drawn(form, bytes, group, &mut dice.plan).trial(group, manner).check();
            }
        }
    }
    let manner = Manner::drawn(&mut dice.own);
    Call::drawn(form, bytes, group, &mut dice.plan).trial(group, manner).check();
}

fn check_with(rail: Rail, size: u32) {
    Job::new(rail, size).run(|rank| {
        let (group, mut dice) =
            (rank.join(), Dice::new(test_seed() + u64::from(size), rank.number));
        for form in Form::all() {
            for bytes in share_sizes(rank, form, &mut dice) {
                check_manners(rank, &group, form, bytes, &mut dice);
            }
        }
        check_layout(rank, &group);
    });
}

fn check_layout(rank: &Rank, group: &Group) {
    let host = |number| if rank.rail == Rail::Hosts { host_of(number) } else { 0 };
    assert_eq!(group.hosts(), Vec::from_iter((0..rank.size).map(host)));
    for peer in (0..rank.size).filter(|peer| *peer != rank.number) {
        if let Some(description) = group.rail_to(peer) {
            rank.rail.between(rank.number, peer).assert_is(Some(description));
        }
    }
}

/// Every form, size and kind of buffer, on one to three ranks.
pub fn few_ranks_match_the_reference(rail: Rail) {
    [1, 2, 3].into_iter().for_each(|size| check_with(rail, size));
}

/// The same on five and on eight.
pub fn many_ranks_match_the_reference(rail: Rail) {
    rail.fewer(&[5, 8]).iter().for_each(|size| check_with(rail, *size));
}

/// Each strategy is forced on short and long data, and is the one that runs. Only forms whose counts are private
/// may fall back on another.
pub fn every_strategy_matches_the_reference(rail: Rail) {
    for &size in rail.fewer(&[5, 2, 3, 8]) {
        Job::new(rail, size).run(|rank| {
            let (group, mut dice) =
                (rank.join(), Dice::new(test_seed() + u64::from(size), rank.number));
            for form in Form::all() {
                let shares = if form.splits() { size as usize } else { 1 };
                let sizes = [1001, 0, 3, 20 * KIB + 1, 3 * MIB / size as usize / shares + 1];
                let mut has_board = false;
                with_each_strategy(&group, form.operation, |strategy| {
                    let Some(strategy) = strategy else { return };
                    for &bytes in rail.fewer(&sizes) {
                        dice.trial(&group, form, bytes).check();
                        assert!(
                            group.last_strategy() == Some(strategy) || form.has_private_counts(),
                            "{form:?} of {bytes}: not {strategy}"
                        );
                    }
                    has_board |= strategy.algorithm == Algorithm::Shared;
                });
                assert_eq!(has_board, rail == Rail::Shm, "{form:?}");
            }
        });
    }
}

/// Every form runs with null pointers, and then an all-to-all leaves one rank out. All succeed, as do the next.
pub fn nothing_is_a_valid_amount(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let (group, counts) = (rank.join(), [0; 4]);
        for Form { operation, is_variable } in Form::all() {
            let items = match Form::from(operation).reduces() {
                true => Items::Reduced(DataType::F32, Op::Avg),
                false => Items::Moved(DataType::F32),
            };
            let arguments = Arguments {
                root: 1,
                route: PermuteRoute::new(rank.number, 4, (0..4).rev().map(Some)).unwrap(),
                lists: is_variable
                    .then(|| Lists { inputs: (&counts).into(), outputs: (&counts).into() }),
                ..Arguments::new(operation, std::ptr::null(), std::ptr::null_mut(), 0, items)
            };
            // SAFETY: it has no elements to touch.
            unsafe { group.run_raw(&arguments) }.unwrap();
        }
        let peers: &[u32] = if rank.number == 2 { &[] } else { &[0, 1, 3] };
        let counts = [0, 1, 2, 3].map(|peer| usize::from(peers.contains(&peer)));
        let input = Vec::from_iter(peers.iter().map(|to| 10 * rank.number + to));
        let mut output = vec![0; peers.len()];
        group.alltoallv_into(&input, &mut output, &counts, &counts).unwrap();
        assert_eq!(output, Vec::from_iter(peers.iter().map(|from| 10 * from + rank.number)));
        check_every_form(&group, 100);
    });
}

/// Whatever a rank's vector held, it ends as the root's: longer, shorter or empty.
pub fn a_broadcast_vector_takes_the_length_of_the_root(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let (group, mut data) = (rank.join(), vec![7u64; rank.number as usize]);
        for (root, len) in (0..4).cycle().zip([3, 0, 1000, 1, rail.scaled(200_001), 5, 0]) {
            let expected =
                Vec::from_iter((0..len as u64).map(|index| index << 8 | u64::from(root)));
            if rank.number == root {
                data = expected.clone();
            }
            group.broadcast_vec(&mut data, root).unwrap();
            assert!(data == expected, "{} elements, for {len} from rank {root}", data.len());
        }
    });
}
