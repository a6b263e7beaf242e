//! The cards that ranks prefer.

use std::ops::Range;

use super::server::{self, CLUSTERED, SERVER, Server, threads};
use crate::topology::{Card, Machine, Placement, shares};

const RDMA: [&str; 8] =
    ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7"];

fn on_cores(physical: Range<usize>, local_rank: u32) -> Placement {
    Placement { cores: threads(physical), gpu: None, local_rank: Some(local_rank) }
}

/// Its cores are on the second package, whichever the GPU's is.
fn at_gpu(index: u32) -> Placement {
    Placement { gpu: Some(server::gpu(index as usize)), ..on_cores(31..32, index) }
}

fn choose<'a>(machine: &Machine, placement: &Placement, names: &[&'a str]) -> Vec<Card<'a>> {
    placement.choose_on(Some(machine), names, &vec![None; names.len()])
}

/// The places in `names` of the near cards, and of the others.
fn order(machine: &Machine, placement: &Placement, names: &[&str]) -> [Vec<usize>; 2] {
    let cards = choose(machine, placement, names);
    let (near, far) = cards.split_at(cards.iter().filter(|card| card.is_near).count());
    assert!(far.iter().all(|card| !card.is_near));
    [near, far].map(|cards| cards.iter().map(|card| card.index).collect())
}

fn first_choices(machine: &Machine, seats: impl Iterator<Item = Placement>) -> Vec<usize> {
    let mut firsts: Vec<_> =
        seats.map(|placement| choose(machine, &placement, &RDMA)[0].index).collect();
    firsts.sort();
    firsts
}

#[test]
fn cores_prefer_their_node_and_then_their_package() {
    assert_eq!(order(&SERVER.load(), &on_cores(20..22, 0), &RDMA), [[4, 5, 6, 7], [0, 1, 2, 3]]);
    let expected = [vec![6, 7], vec![4, 5, 0, 1, 2, 3]];
    assert_eq!(order(&CLUSTERED.load(), &on_cores(24..26, 0), &RDMA), expected);
}

#[test]
fn an_unbound_rank_has_every_card_near() {
    assert_eq!(
        order(&SERVER.load(), &on_cores(0..32, 3), &RDMA),
        [vec![3, 4, 5, 6, 7, 0, 1, 2], vec![]]
    );
}

#[test]
fn a_gpu_prefers_switch_host_bridge_node_and_package_in_that_order() {
    let names = ["ib7", "ib2", "eno1", "ib0"];
    let reasons = |server: Server| -> Vec<_> {
        choose(&server.load(), &at_gpu(0), &names).iter().map(Card::to_string).collect()
    };
    let expected = [
        "ib0 (near: same PCI switch, node 0)",
        "eno1 (far: same host bridge, node 0)",
        "ib2 (far: same NUMA node, node 0)",
        "ib7 (far: another package, node 1)",
    ];
    assert_eq!(reasons(SERVER), expected);
    assert_eq!(
        reasons(CLUSTERED)[2..],
        ["ib2 (far: same package, node 1)", "ib7 (far: another package, node 3)"]
    );
}

#[test]
fn the_ranks_of_two_gpus_on_a_switch_start_on_different_cards() {
    let machine = SERVER.load();
    for gpu in 0..8 {
        let mut near = order(&machine, &at_gpu(gpu), &RDMA)[0].clone();
        near.sort();
        assert_eq!(near, [gpu as usize & !1, gpu as usize | 1]);
    }
    assert_eq!(first_choices(&machine, (0..8).map(at_gpu)), [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn an_inner_switch_is_nearer_than_an_outer_one() {
    let machine = Server { has_inner_switches: true, ..SERVER }.load();
    for gpu in 0..8 {
        let [near, far] = order(&machine, &at_gpu(gpu), &RDMA);
        assert_eq!((near, far[0]), (vec![gpu as usize], gpu as usize ^ 1));
    }
}

/// Ranks are bound as by `fishplate run`, with and without a local rank, and dealt out to the nodes.
#[test]
fn ranks_spread_evenly_however_they_were_placed() {
    for server in [SERVER, CLUSTERED] {
        let machine = server.load();
        for ranks in [8, 16, 32] {
            let even: Vec<_> = (0..ranks).map(|rank| rank * 8 / ranks).collect();
            for is_told in [true, false] {
                let seats = shares::share(&machine.cores, ranks).into_iter().zip(0..);
                let placement = |(cores, rank)| Placement {
                    cores,
                    gpu: None,
                    local_rank: is_told.then_some(rank),
                };
                assert_eq!(
                    first_choices(&machine, seats.map(placement)),
                    even,
                    "{ranks} ranks, {is_told}"
                );
            }
            let dealt = (0..ranks).map(|rank| {
                let (node, cores) = (rank % server.nodes, server::PHYSICAL_CORES / server.nodes);
                on_cores(node * cores..(node + 1) * cores, rank as u32)
            });
            assert_eq!(first_choices(&machine, dealt), even, "{ranks} ranks dealt out");
        }
    }
}

#[test]
fn unknown_cards_are_equal_and_never_far() {
    let (machine, placement) = (SERVER.load(), on_cores(0..1, 1));
    assert_eq!(order(&machine, &placement, &["rxe0", "rxe1", "rxe2"]), [vec![1, 2, 0], vec![]]);
    assert_eq!(order(&machine, &placement, &["bond0", "ib7", "ib0"]), [vec![2, 0], vec![1]]);
    assert_eq!(order(&machine, &placement, &[]), [[0; 0]; 2]);
    let without_topology = placement.choose_on(None, &RDMA[..2], &[None; 2]);
    let shown: Vec<_> =
        without_topology.iter().map(|card| (card.name, card.is_near, card.node)).collect();
    assert_eq!(shown, [("mlx5_1", true, None), ("mlx5_0", true, None)]);
}

#[test]
fn a_slow_port_nearby_does_not_displace_the_fabric() {
    assert_eq!(order(&SERVER.load(), &on_cores(0..1, 0), &["ib7", "eno1"]), [vec![1, 0], vec![]]);
}

#[test]
fn a_card_is_found_by_its_address_under_any_name() {
    let addresses = [0, 7].map(|index| Some(server::card(index)));
    let cards = at_gpu(7).choose_on(Some(&SERVER.load()), &["left", "right"], &addresses);
    let shown: Vec<_> = cards.iter().map(|card| (card.name, card.is_near, card.node)).collect();
    assert_eq!(shown, [("right", true, Some(1)), ("left", false, Some(0))]);
}

#[test]
fn the_cores_decide_if_the_gpu_is_unknown() {
    let placement = Placement { gpu: Some("ff:00.0".parse().unwrap()), ..on_cores(16..17, 0) };
    assert_eq!(order(&SERVER.load(), &placement, &RDMA)[0], [4, 5, 6, 7]);
}
