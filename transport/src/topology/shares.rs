//! Divides cores among the ranks of a host.

use super::machine::Core;
use super::{Machine, machine_if, sysfs};

/// The parts of a host that a share does not straddle without need, from the largest.
const PARTS: [fn(&Core) -> usize; 4] =
    [|core| core.package, |core| core.node, |core| core.physical, |core| core.number];

/// For launchers: the cores to bind each of `ranks` ranks to, out of `cores`, as the scheduler numbers them.
///
/// Ranks are spread evenly over packages and NUMA nodes, and neighbours in rank order lie side by side. Each
/// gets the same number of physical cores, and two share one only when all are taken. If ranks outnumber
/// `cores`, they get one each in turn.
pub fn share_cores(cores: &[usize], ranks: usize) -> Vec<Vec<usize>> {
    let mut cores = cores.to_vec();
    cores.sort_unstable();
    cores.dedup();
    match ranks {
        0 | 1 => vec![cores; ranks],
        _ if ranks > cores.len() => {
            let mut turns = cores.into_iter().cycle();
            (0..ranks).map(|_| turns.next().into_iter().collect()).collect()
        }
        _ => share(&locate(machine_if(sysfs::has_several_nodes), &cores), ranks),
    }
}

fn locate(machine: Option<&Machine>, numbers: &[usize]) -> Vec<Core> {
    let known = machine.map(|machine| machine.cores_among(numbers));
    known.filter(|known| known.len() == numbers.len()).unwrap_or_else(|| {
        let physical = |number| sysfs::first_sibling(number).unwrap_or(number);
        let core = |&number| Core { number, physical: physical(number), node: 0, package: 0 };
        let mut cores: Vec<_> = numbers.iter().map(core).collect();
        cores.sort_by_key(|core| core.physical);
        cores
    })
}

/// There must be a core for each rank.
pub(super) fn share(cores: &[Core], ranks: usize) -> Vec<Vec<usize>> {
    let shares = divide(cores, ranks, &PARTS);
    // Cores that do not divide evenly stay unused: a collective is as slow as its slowest rank.
    let each = shares.iter().map(|share| physical_cores(share).count()).min().unwrap_or(0);
    let numbers =
        |share| physical_cores(share).take(each).flatten().map(|core| core.number).collect();
    shares.iter().map(|share| numbers(share)).collect()
}

fn divide(cores: &[Core], ranks: usize, levels: &[fn(&Core) -> usize]) -> Vec<Vec<Core>> {
    let (2.., [part_of, lower_levels @ ..]) = (ranks, levels) else {
        return vec![cores.to_vec(); ranks];
    };
    let parts: Vec<_> = cores.chunk_by(|core, next| part_of(core) == part_of(next)).collect();
    let sizes: Vec<_> = parts.iter().map(|part| physical_cores(part).count()).collect();
    let fair_share = sizes.iter().sum::<usize>() / ranks;
    if sizes.iter().all(|size| 2 * size <= fair_share) {
        return parts.chunks(parts.len() / ranks).take(ranks).map(<[_]>::concat).collect();
    }
    // Each rank in turn goes where it would get most.
    let mut seated = vec![0; parts.len()];
    for _ in 0..ranks {
        let offer = |part: &usize| sizes[*part] as f64 / (seated[*part] + 1) as f64;
        let open = (0..parts.len()).filter(|&part| seated[part] < parts[part].len());
        if let Some(best) = open.min_by(|part, other| offer(other).total_cmp(&offer(part))) {
            seated[best] += 1;
        }
    }
    parts.iter().zip(seated).flat_map(|(part, ranks)| divide(part, ranks, lower_levels)).collect()
}

fn physical_cores(cores: &[Core]) -> impl Iterator<Item = &[Core]> {
    cores.chunk_by(|core, next| core.physical == next.physical)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_equal_contiguous_and_disjoint() {
        let cores = [0, 1, 4, 5, 6, 8, 9].map(|number| Core {
            number,
            physical: number,
            node: 0,
            package: 0,
        });
        assert_eq!(share(&cores, 3), [[0, 1], [4, 5], [6, 8]]);
        assert_eq!(share_cores(&[2, 3, 7], 1), [[2, 3, 7]]);
    }

    #[test]
    fn surplus_ranks_take_cores_in_turn() {
        assert_eq!(share_cores(&[2, 3, 7], 5), [[2], [3], [7], [2], [3]]);
    }

    #[test]
    fn odd_lists_of_cores_are_taken_as_sets() {
        assert_eq!(share_cores(&[], 2), [[0; 0]; 2]);
        assert_eq!(share_cores(&[1, 0], 0), [[0; 0]; 0]);
        assert_eq!(share_cores(&[usize::MAX, 9000, 9000], 2), [[9000], [usize::MAX]]);
    }
}
