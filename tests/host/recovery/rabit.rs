//! The failure schedules of rabit's own tests.

use std::cell::Cell;

use fishplate::{Error, Group, Op, Result};

use crate::common::children::die;
use crate::common::restarting::set_variable;
use crate::common::{Job, Rail};

/// As rabit's `mock=rank,version,seq,attempt`.
type Mock = [u32; 4];

const MODEL: &[Mock] = &[[0, 0, 1, 0], [1, 1, 1, 0]];

const DIE_SAME: &[Mock] = &[[0, 1, 1, 0], [4, 1, 1, 0], [9, 1, 1, 0]];

const AGAIN: &[Mock] = &[[1, 1, 1, 1]];

const DIE_HARD: &[Mock] = &[[8, 1, 2, 0], [4, 1, 3, 0]];

#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    Global,
    Lazy,
    Local,
}

const COUNT: usize = 10_000;

/// A maximum, broadcasts, a sum and an allgather of each rank's `value`s, checked against their formulas.
fn check_collectives(
    group: &Group,
    value: impl Fn(u32, usize) -> u32,
    before_call: impl Fn(),
) -> Result<()> {
    let (rank, size) = (group.rank(), group.size());
    let own = Vec::from_iter((0..COUNT).map(|place| value(rank, place)));
    let check_allreduce = |op, combine: fn(u32, u32) -> u32| {
        let mut data = vec![0; COUNT];
        before_call();
        group.allreduce_prepared(&mut data, op, |data| data.copy_from_slice(&own))?;
        let result = |place| (0..size).map(|rank| value(rank, place)).fold(0, combine);
        assert!(data.into_iter().eq((0..COUNT).map(result)));
        Ok::<_, Error>(())
    };
    check_allreduce(Op::Max, u32::max)?;
    for root in (0..size).step_by(3) {
        let message = Vec::from_iter((0..COUNT + root as usize).map(|place| (place % 126) as u8));
        let mut data = if rank == root { message.clone() } else { Vec::new() };
        before_call();
        group.broadcast_vec(&mut data, root)?;
        assert_eq!(data, message);
    }
    check_allreduce(Op::Sum, u32::wrapping_add)?;
    let mut all = vec![0; COUNT * size as usize];
    before_call();
    group.allgather_into(&own, &mut all)?;
    assert!(all.iter().enumerate().all(|(at, it)| *it == value((at / COUNT) as u32, at % COUNT)));
    Ok(())
}

/// One life of a rank, through three versions of its model.
fn rabits_model(keeping: Keeping, mocks: &[Mock], attempt: u32) -> Result<()> {
    let group = Group::join()?;
    let (rank, size) = (group.rank(), group.size());
    let mut highest = [rank];
    group.allreduce(&mut highest, Op::Max)?;
    assert_eq!(highest, [size - 1]);

    let (mut model, mut own) = (vec![1u32; COUNT], vec![rank; COUNT]);
    if let Some(saved) = group.load_checkpoint()? {
        model = bytemuck::pod_collect_to_vec(saved.global());
        if keeping == Keeping::Local {
            own = bytemuck::pod_collect_to_vec(saved.local());
        }
    }
    for version in group.version() as u32..3 {
        assert_eq!(model, vec![1 + version * size; COUNT]);
        assert_eq!(own[COUNT - 1], rank + if keeping == Keeping::Local { version } else { 0 });
        let value =
            |rank: u32, place: usize| (place as u32 * (rank + 1)) % 111 + version + model[place];
        let sequence = Cell::new(0);
        check_collectives(&group, value, || {
            if mocks.contains(&[rank, version, sequence.replace(sequence.get() + 1), attempt]) {
                die();
            }
        })?;

        model.iter_mut().for_each(|it| *it += size);
        let global = bytemuck::cast_slice(&model).to_vec();
        match keeping {
            Keeping::Global => group.checkpoint(&global, &[])?,
            Keeping::Lazy => group.lazy_checkpoint(|| Ok(global))?,
            Keeping::Local => {
                own.iter_mut().for_each(|it| *it += 1);
                group.checkpoint(&global, bytemuck::cast_slice(&own))?;
            }
        }
    }
    group.try_leave()
}

#[test]
fn rabits_failure_schedules_pass_with_ten_ranks() {
    let die_same = [MODEL, DIE_SAME].concat();
    let (local, die_hard) = ([&die_same, AGAIN].concat(), [&die_same, AGAIN, DIE_HARD].concat());
    Job::new(Rail::Chosen, 10).run(|rank| {
        for (keeping, mocks, deaths) in [
            (Keeping::Global, MODEL, [1, 1, 0, 0, 0]),
            (Keeping::Global, &die_same, [1, 1, 1, 0, 1]),
            (Keeping::Lazy, &die_same, [1, 1, 1, 0, 1]),
            (Keeping::Global, &die_hard, [1, 2, 1, 1, 1]),
            (Keeping::Lazy, &die_hard, [1, 2, 1, 1, 1]),
            (Keeping::Local, &local, [1, 2, 1, 0, 1]),
        ] {
            let restarts =
                rank.run_tracked(|attempt| rabits_model(keeping, mocks, attempt).unwrap());
            let place = [0, 1, 4, 8, 9].iter().position(|victim| *victim == rank.number);
            assert_eq!(restarts, place.map_or(0, |place| deaths[place]));
        }
        set_variable("FISHPLATE_ALGORITHMS", "allreduce=ring");
        rank.run_tracked(|attempt| rabits_model(Keeping::Global, MODEL, attempt).unwrap());
    });
}
