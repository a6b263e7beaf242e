//! K-means that survives the death of any rank:
//! `fishplate run -n 4 --restarts 3 -- target/release/examples/kmeans [ROUNDS [PAUSE_MS]]`.
//!
//! Each rank prints its process id. Give one `kill -9` from another terminal: the last line stays the same.

use std::time::Duration;

use fishplate::{Group, Op, Result};

const CLUSTERS: usize = 8;
const DIMENSIONS: usize = 4;
const POINTS_PER_RANK: usize = 5000;

type Point = [f64; DIMENSIONS];

/// A stand-in for reading this rank's part of a data set. A restarted rank must get the same points.
fn read_points(rank: u32) -> Vec<Point> {
    let mut state = u64::from(rank) + 1;
    let mut uniform = move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1u64 << 53) as f64
    };
    (0..POINTS_PER_RANK).map(|_| std::array::from_fn(|_| uniform())).collect()
}

/// For each cluster: the sum of its points, their number, and their squared distances from its centre.
type Tally = [f64; DIMENSIONS + 2];

fn tally(points: &[Point], centres: &[Point], tallies: &mut [Tally]) {
    for point in points {
        let distance =
            |centre: &Point| point.iter().zip(centre).map(|(x, y)| (x - y).powi(2)).sum();
        let distances = centres.iter().map(distance).enumerate();
        let (nearest, distance): (usize, f64) =
            distances.min_by(|a, b| f64::total_cmp(&a.1, &b.1)).unwrap();
        let terms = point.iter().copied().chain([1.0, distance]);
        tallies[nearest].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
}

fn main() -> Result<()> {
    let argument = |place| std::env::args().nth(place).map(|text| text.parse().expect("a number"));
    let (rounds, pause) =
        (argument(1).unwrap_or(60), Duration::from_millis(argument(2).unwrap_or(500)));
    let group = Group::join()?;
    let points = read_points(group.rank());

    let mut centres: Vec<Point> = points[..CLUSTERS].to_vec();
    match group.load_checkpoint()? {
        Some(saved) => bytemuck::cast_slice_mut(&mut centres).copy_from_slice(saved.global()),
        None => group.broadcast(centres.as_flattened_mut(), 0)?,
    }
    let (rank, process, host) = (group.rank(), std::process::id(), group.host_name());
    group.print(&format!(
        "rank {rank} is process {process} on {host}, from round {}",
        group.version()
    ))?;

    while group.version() < rounds {
        let mut tallies = [Tally::default(); CLUSTERS];
        group.allreduce_prepared(tallies.as_flattened_mut(), Op::Sum, |sums| {
            tally(&points, &centres, sums.as_chunks_mut().0);
            // Time for the reader to kill a rank.
            std::thread::sleep(pause);
        })?;
        for (centre, tally) in
            centres.iter_mut().zip(tallies).filter(|(_, it)| it[DIMENSIONS] > 0.0)
        {
            *centre = std::array::from_fn(|axis| tally[axis] / tally[DIMENSIONS]);
        }
        group.checkpoint(bytemuck::cast_slice(&centres), &[])?;
        if rank == 0 {
            let cost: f64 = tallies.iter().map(|tally| tally[DIMENSIONS + 1]).sum();
            group.print(&format!("round {}: cost {cost:.3}", group.version()))?;
        }
    }
    // Results go out before leaving, while a death can still be made good.
    if rank == 0 {
        group.print(&format!("the first centre is {:?}", centres[0]))?;
    }
    group.try_leave()
}
