//! The cores that ranks are bound to.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::server::{CLUSTERED, PHYSICAL_CORES, SERVER, threads};
use crate::topology::Machine;
use crate::topology::shares::share;

fn shares(machine: &Machine, allowed: &[usize], ranks: usize) -> Vec<Vec<usize>> {
    let mut shares = share(&machine.cores_among(allowed), ranks);
    shares.iter_mut().for_each(|share| share.sort());
    shares
}

fn physical(threads: &[usize]) -> BTreeSet<usize> {
    threads.iter().map(|thread| thread % PHYSICAL_CORES).collect()
}

#[test]
fn ranks_that_divide_the_host_get_its_packages_nodes_caches_and_cores() {
    let machine = CLUSTERED.load();
    for ranks in [1, 2, 4, 8, 16, 32] {
        let each = PHYSICAL_CORES / ranks;
        let expected: Vec<_> =
            (0..ranks).map(|rank| threads(rank * each..(rank + 1) * each)).collect();
        assert_eq!(shares(&machine, &threads(0..32), ranks), expected);
    }
    assert_eq!(shares(&machine, &threads(0..32), 64)[..4], [[0], [32], [1], [33]]);
}

#[test]
fn an_odd_rank_does_not_straddle_packages() {
    assert_eq!(shares(&SERVER.load(), &threads(0..32), 3), [0..8, 8..16, 16..24].map(threads));
}

#[test]
fn a_scrap_of_a_package_is_left_alone() {
    assert_eq!(shares(&SERVER.load(), &threads(15..32), 2), [16..24, 24..32].map(threads));
}

#[test]
fn any_number_of_ranks_spreads_evenly_in_rank_order() {
    let machine = CLUSTERED.load();
    for ranks in 4..=64 {
        let mut on_node = [0usize; 4];
        let shares = shares(&machine, &threads(0..32), ranks);
        for share in &shares {
            let node = CLUSTERED.node_of(share[0]);
            assert!(share.iter().all(|&thread| CLUSTERED.node_of(thread) == node), "{shares:?}");
            on_node[node] += 1;
        }
        assert!(on_node.iter().all(|count| count.abs_diff(ranks / 4) <= 1), "{on_node:?}");
        assert!((on_node[0] + on_node[1]).abs_diff(on_node[2] + on_node[3]) <= 1, "{on_node:?}");
        assert!(shares.is_sorted_by_key(|share| share[0] % PHYSICAL_CORES), "{shares:?}");
    }
}

#[test]
fn within_any_cores_shares_are_equal_and_siblings_come_last() {
    let machine = CLUSTERED.load();
    proptest!(|(allowed in prop::sample::subsequence(threads(0..32), 1..=64), ranks: prop::sample::Index)| {
        let ranks = ranks.index(allowed.len()) + 1;
        let shares = shares(&machine, &allowed, ranks);
        let (used, each) = (shares.concat(), physical(&shares[0]).len());
        prop_assert_eq!(shares.len(), ranks);
        prop_assert!(each > 0 && shares.iter().all(|share| physical(share).len() == each));
        prop_assert!(used.iter().all(|thread| allowed.contains(thread)));
        prop_assert_eq!(BTreeSet::from_iter(&used).len(), used.len());
        prop_assert_eq!(physical(&used).len(), (ranks * each).min(physical(&allowed).len()));
    });
}
