//! Sums a range of numbers in steps. Rank 0 is killed halfway, and the others shrink and share its work out:
//! `fishplate run --keep-going -n 4 -- target/release/examples/survivors`.

use fishplate::{Group, Op, Result};

const STEPS: u64 = 100;
const NUMBERS_PER_STEP: u64 = 1000;

/// `totals` has the total before each step so far.
fn carry_on(group: &Group, totals: &mut Vec<u64>, dies_at: Option<u64>) -> Result<()> {
    // A collective can succeed on one rank and fail on another, so go back to what all have.
    let mut known = [totals.len() as u64];
    group.allreduce(&mut known, Op::Min)?;
    totals.truncate(known[0] as usize);

    for step in known[0] - 1..STEPS {
        if dies_at == Some(step) {
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
                .unwrap();
        }
        let numbers = step * NUMBERS_PER_STEP..(step + 1) * NUMBERS_PER_STEP;
        let mut sum =
            [numbers.skip(group.rank() as usize).step_by(group.size() as usize).sum::<u64>()];
        group.allreduce(&mut sum, Op::Sum)?;
        totals.push(totals[step as usize] + sum[0]);
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut group = Group::join()?;
    let (first_rank, mut totals) = (group.rank(), vec![0]);
    while let Err(error) = carry_on(&group, &mut totals, (first_rank == 0).then_some(STEPS / 2)) {
        group = group.shrink()?;
        println!("rank {first_rank}: {error}; going on with ranks {:?}", group.parent_ranks());
    }
    let count = STEPS * NUMBERS_PER_STEP;
    assert_eq!(totals[STEPS as usize], count * (count - 1) / 2);
    println!("rank {first_rank}: the total is {}", totals[STEPS as usize]);
    Ok(())
}
