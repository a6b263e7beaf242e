//! One rank's way through all rows of a sweep.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use fishplate::{DataType, Op, bf16, f16};

use super::measure::Buffers;
use super::plan::Plan;
use super::ranks::Rank;
use super::setup::Setup;
use super::table::{Row, Summary};
use super::{Call, Implementation, Number, Sweep};
use crate::report::{Report, say, share_signal, signal};
use crate::text::in_words;

/// The report, and what it has said so far.
struct Output<'a> {
    report: &'a mut Report,
    summary: Summary<'a>,
    algorithm: Option<String>,
    rows: usize,
    /// 0 if they have no end.
    rows_planned: usize,
}

impl Output<'_> {
    fn add(&mut self, row: Row) {
        // A column more would upset the programs that read the table of nccl-tests.
        if row.algorithm != self.algorithm {
            let name = row.algorithm.as_deref().unwrap_or("none");
            self.report.comment(format_args!("Algorithm: {name}"));
        }
        self.summary.add(&row);
        self.report.row(&row);
        self.report.summary_so_far(&self.summary);
        (self.algorithm, self.rows) = (row.algorithm, self.rows + 1);
    }

    /// All ranks stop together, or the others would report rank 0 as failed.
    fn should_stop(&self, rank: &Rank) -> Result<bool> {
        let mut reasons = [self.report.is_closed().into(), signal().unwrap_or(0)];
        rank.world.allreduce(&mut reasons, Op::Max)?;
        let [is_closed, signal] = reasons;
        if signal != 0 {
            share_signal(signal);
        }
        Ok(is_closed != 0 || signal != 0)
    }
}

pub fn measure_all<P: Implementation>(
    rank: &Rank,
    sweep: &Sweep,
    expected_gb_per_sec: Option<f64>,
    report: &mut Report,
) -> Result<()> {
    let plan = Plan::new(sweep, rank.smallest_group_size()?)?;
    let hosts = rank.world.hosts();
    plan.fits(hosts.iter().filter(|host| **host == hosts[rank.world.rank() as usize]).count())?;
    if plan.strategy.is_some() {
        rank.group().set_strategy(sweep.collective.operation, plan.strategy)?;
    }
    if let (Some(cause), 0) = (&rank.memory.lack_of_gpu, rank.world.rank()) {
        say(&format!("warning: the buffers are in host memory, as there is no GPU: {cause}"));
    }
    report.begin(&Setup::new(sweep, &plan.sizes, rank.members()?));
    let mut output = Output {
        report,
        summary: Summary::new(sweep, expected_gb_per_sec),
        algorithm: None,
        rows: 0,
        rows_planned: plan.rows().saturating_mul(sweep.options.timing.cycles),
    };
    for &data_type in &plan.data_types {
        if measure_any_type::<P>(data_type, rank, sweep, &plan, &mut output)?.is_break() {
            break;
        }
    }
    let Output { report, summary, .. } = output;
    report.summary(&summary);
    let wrong = summary.wrong_elements();
    ensure!(wrong == 0, "{wrong} elements of the results were wrong");
    ensure!(
        rank.world.rank() != 0 || summary.is_fast_enough() != Some(false),
        "the mean bus bandwidth is under nine tenths of NCCL_TESTS_MIN_BW; `fishplate matrix` \
         looks for a slow link"
    );
    Ok(())
}

fn measure_any_type<P: Implementation>(
    data_type: DataType,
    rank: &Rank,
    sweep: &Sweep,
    plan: &Plan,
    output: &mut Output,
) -> Result<ControlFlow<()>> {
    let measure = match data_type {
        DataType::I8 => measure_type::<P, i8>,
        DataType::U8 => measure_type::<P, u8>,
        DataType::I16 => measure_type::<P, i16>,
        DataType::U16 => measure_type::<P, u16>,
        DataType::I32 => measure_type::<P, i32>,
        DataType::U32 => measure_type::<P, u32>,
        DataType::I64 => measure_type::<P, i64>,
        DataType::U64 => measure_type::<P, u64>,
        DataType::F16 => measure_type::<P, f16>,
        DataType::Bf16 => measure_type::<P, bf16>,
        DataType::F32 => measure_type::<P, f32>,
        DataType::F64 => measure_type::<P, f64>,
    };
    measure(rank, sweep, plan, output)
}

fn measure_type<P: Implementation, T: Number>(
    rank: &Rank,
    sweep: &Sweep,
    plan: &Plan,
    output: &mut Output,
) -> Result<ControlFlow<()>> {
    let longest = plan.sizes.last().map_or(0, |bytes| bytes / size_of::<T>());
    let mut buffers = Buffers::<T>::new(rank, &sweep.options, longest.max(1))?;
    measure_rows(rank, sweep, plan, output, &mut |call, bytes| {
        buffers.measure::<P>(call, bytes / size_of::<T>())
    })
}

fn measure_rows(
    rank: &Rank,
    sweep: &Sweep,
    plan: &Plan,
    output: &mut Output,
    measure: &mut dyn FnMut(&Call, usize) -> Result<Row>,
) -> Result<ControlFlow<()>> {
    let Sweep { collective, ref options, .. } = *sweep;
    let cycles = if options.timing.cycles == 0 { usize::MAX } else { options.timing.cycles };
    for (op, root) in plan.ops.iter().flat_map(|&op| plan.roots.clone().map(move |root| (op, root)))
    {
        let call =
            Call { group: rank.group(), collective, op, root, is_variable: options.variable };
        for &bytes in std::iter::repeat_n(&plan.sizes, cycles).flatten() {
            if output.should_stop(rank)? {
                return Ok(ControlFlow::Break(()));
            }
            output.report.progress(output.rows, output.rows_planned, in_words(bytes as u64));
            output.add(measure(&call, bytes)?);
        }
    }
    Ok(ControlFlow::Continue(()))
}

#[cfg(test)]
mod tests {
    use std::process::ExitCode;

    use clap::Parser;
    use fishplate::{Domain, Element, Group, Operation, Rendezvous, Settings, UniqueId};

    use super::*;
    use crate::command::Command;
    use crate::sweep::call::Library;
    use crate::sweep::{Collective, Shape};

    /// Leaves the last element of an allreduce out, or in place clears the first. Out of place, it
    /// swaps the halves of any other output, and lets all ranks straight through a barrier.
    struct Faulty;

    impl Implementation for Faulty {
        fn run<T: Element>(
            call: &Call,
            shape: &Shape,
            input: &[T],
            output: &mut [T],
        ) -> fishplate::Result<()> {
            let last = input.len().saturating_sub(1);
            match call.collective.operation {
                Operation::Barrier => Ok(()),
                Operation::Allreduce => {
                    Library::run(call, shape, &input[..last], &mut output[..last])
                }
                _ => Library::run(call, shape, input, output)
                    .map(|()| output.rotate_left(output.len() / 2)),
            }
        }

        fn run_in_place<T: Element>(
            call: &Call,
            shape: &Shape,
            data: &mut [T],
        ) -> fishplate::Result<()> {
            if call.collective.operation != Operation::Allreduce {
                return Library::run_in_place(call, shape, data);
            }
            data[0] = T::zeroed();
            Ok(())
        }
    }

    fn measure<P: Implementation>(rank: &Rank, line: &str) -> Result<()> {
        let words = ["fishplate"].into_iter().chain(line.split(' '));
        let Command::Sweep(sweep) = Command::parse_from(words) else { unreachable!() };
        measure_all::<P>(rank, &sweep, None, &mut Report::silent(sweep.collective.command))
    }

    fn join(rendezvous: Rendezvous) -> Rank {
        Group::join_on(&Domain::new(Settings::default()).unwrap(), rendezvous).unwrap().into()
    }

    #[test]
    fn wrong_elements_are_counted_and_fail_the_run() {
        let (group, line) = (join(Rendezvous::at_root("", 0, 1)), "allreduce -e 64K -c 3");
        measure::<Library>(&group, line).unwrap();
        let error = measure::<Faulty>(&group, line).unwrap_err();
        assert_eq!(error.to_string(), "6 elements of the results were wrong");
        assert_eq!(Report::silent("").conclude(Err(error)), ExitCode::FAILURE);
    }

    #[test]
    fn every_collective_notices_a_fault() {
        let id = UniqueId::new().unwrap();
        let run_rank = |rank| {
            let group = join(Rendezvous::by_id(id, rank, 2));
            for Collective { command, .. } in Collective::ALL {
                let error = measure::<Faulty>(&group, &format!("{command} -e 1K -n 1 -c 20"));
                assert!(error.unwrap_err().to_string().ends_with("were wrong"), "{command}");
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| run_rank(1));
            run_rank(0);
        });
    }
}
